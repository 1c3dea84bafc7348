import zipfile
from datetime import datetime

import pytest
from reading import contents, values

import basisfit as bf
from basisfit.errors import BasisfitError
from basisfit.io import open_table, read


def test_cells_keep_their_type_and_every_digit(workbook):
    numbers = [0.1234567890123456, 1.234, 1.5e-12, 1e20]
    rows = [[x, datetime(2024, 3, 1 + i, 6), i > 1, "p", "2,5"] for i, x in enumerate(numbers)]
    assert contents(workbook(Data=[["x", "t", "b", "g", "typed"], *rows])) == {
        "x": numbers,
        "t": [f"2024-03-0{day}T06:00" for day in range(1, 5)],
        "b": [False, False, True, True],
        "g": ["p"] * 4,
        "typed": [2.5] * 4,
    }


def test_the_table_is_found_under_headings_and_above_totals(workbook):
    rows = [
        ["Run 1", "Run 1", "Run 2"],
        ["I", "V", "I"],
        [1, 2, 3],
        [None] * 3,
        [4, None, 6],
        ["Total", 2, 9],
    ]
    table = open_table(workbook(Data=[[], ["A title"], *([None, *row] for row in rows)]))
    assert contents(table) == {"I": [1, 4], "V": [2, None], "I_2": [3, 6]}
    assert table.locate(1).startswith("row 7 of sheet 'Data'")
    assert len(table.notes) == 3


def test_a_bad_cell_is_refused_with_its_row(workbook):
    with pytest.raises(BasisfitError, match=r"row 3 of sheet 'Data' .*'12\.\.5'"):
        values(workbook(Data=[["x", "y"], [1, 1], ["12..5", 2], [3, 3]]), "x")


def test_choosing_a_sheet(workbook):
    path = workbook(Notes=[["Read me"]], Empty=[], A=[["x", "y"], [1, 2], [3, 4]], B=[["x"], [5]])
    table = open_table(path)
    assert values(table, "x") == [1, 3]
    assert table.notes == ("used sheet 'A'; --sheet picks another: Notes, Empty, B",)
    assert [values(read(path, sheet=sheet), "x") for sheet in ("B", "b", 4, "4")] == [[5]] * 4
    with pytest.raises(BasisfitError, match=r"no sheet 'C'.*Notes, Empty, A, B"):
        open_table(read(path, sheet="C"))
    with pytest.raises(BasisfitError, match="sheet 'Empty' is empty"):
        open_table(read(path, sheet="Empty"))


def test_limits(workbook, monkeypatch):
    with pytest.raises(BasisfitError, match="row 5,000 and column XFD"):
        open_table(workbook(Data=[["x"], *[[]] * 4998, {"XFD": 1}]))
    monkeypatch.setattr("basisfit.io.sources.archive.MOST_UNPACKED_BYTES", 1 << 20)
    with zipfile.ZipFile(path := workbook(Data=[["x"], [1]]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * (2 << 20))
    with pytest.raises(BasisfitError, match="unpacks to 2 MB, and the limit is 1 MB"):
        open_table(path)


def test_a_damaged_workbook_is_refused(workbook, saved):
    with pytest.raises(BasisfitError, match="as a workbook"):
        open_table(saved(workbook(Data=[["x"], [1]]).read_bytes()[:900], "cut.xlsx"))


LINE = [["x", "y"], [0, 1], [1, 3], [2, 5]]


def test_an_error_cell_is_missing_as_it_is_in_text(workbook, saved):
    book = workbook(Data=[*LINE[:2], ["#REF!", "#REF!"], *LINE[2:], [3, "#DIV/0!"]])
    for path in (book, saved("x,y\n0,1\n#REF!,#REF!\n1,3\n2,5\n3,#DIV/0!\n")):
        fit = bf.fit("y ~ x", path)
        assert fit.coef == pytest.approx([1, 2]) and "2 rows were left out" in fit.summary()
        with pytest.raises(BasisfitError, match=r"no value in (row|line) 3 of"):
            bf.fit("y ~ x", path, missing="error")


def test_a_merged_cell_holds_for_each_of_its_rows(workbook):
    def merge(book):
        for top in range(3, 15, 3):
            book["Data"].merge_cells(f"C{top}:C{top + 2}")

    rows = [[None, None, i // 3, 1 + 2 * (i // 3) + i % 3 - 1] for i in range(12)]
    fit = bf.fit("y ~ x", workbook(merge, Notes=[["Read me"]], Data=[[], [None, None, "x", "y"], *rows]))
    assert fit.n == 12 and fit.coef == pytest.approx([1, 2])


def test_the_sheet_is_the_visible_one_that_holds_the_names(workbook):
    def hide(book):
        book["Old"].sheet_state, book.active = "hidden", 1

    path = workbook(hide, Old=[["x", "y"], [0, 5], [1, 4]], Other=[["a", "b"], [1, 2], [3, 4]], New=LINE)
    assert bf.fit("y ~ x", path).coef == pytest.approx([1, 2])
    assert values(read(path, sheet="Old"), "y") == [5, 4]


@pytest.mark.parametrize("model", ["y ~ x", "x ~ y", "x ~ factor(y)"])
def test_formulas_with_no_stored_value_are_named(workbook, model):
    path = workbook(Data=[["x", "y"], *([i, f"=2*A{i + 2}"] for i in range(4))])
    with pytest.raises(BasisfitError, match=r"row 2 .*formula with no stored value"):
        bf.fit(model, path)


def test_an_open_document_sheet(tmp_path):
    def cell(kind, value, more=""):
        name = "time-value" if kind == "time" else "value"
        return f'<table:table-cell {more} office:value-type="{kind}" office:{name}="{value}"/>'

    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = [
        text("x") + text("t"),
        cell("float", 0.1, 'table:number-rows-spanned="2"') + cell("time", "PT06H00M00S"),
        "<table:covered-table-cell/>" + cell("time", "PT36H00M00S"),
    ]
    spaces = " ".join(
        f'xmlns:{each}="urn:oasis:names:tc:opendocument:xmlns:{each}:1.0"'
        for each in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="A">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert contents(tmp_path / "book.ods") == {"x": [0.1, 0.1], "t": [0.25, 1.5]}
