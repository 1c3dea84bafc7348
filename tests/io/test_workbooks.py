import zipfile
from datetime import datetime

import openpyxl
import pytest
from reading import contents, values

from basisfit.errors import BasisfitError
from basisfit.io import open_table, read


@pytest.fixture
def workbook(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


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
    monkeypatch.setattr("basisfit.io.sources.archive.MAX_UNPACKED_BYTES", 1 << 20)
    with zipfile.ZipFile(path := workbook(Data=[["x"], [1]]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * (2 << 20))
    with pytest.raises(BasisfitError, match="unpacks to 2 MB, and the limit is 1 MB"):
        open_table(path)


def test_a_damaged_workbook_is_refused(workbook, saved):
    with pytest.raises(BasisfitError, match="as a workbook"):
        open_table(saved(workbook(Data=[["x"], [1]]).read_bytes()[:900], "cut.xlsx"))
