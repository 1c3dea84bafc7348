import gzip
import io
import random
import sys

import numpy as np
import pytest
from reading import contents, values

import basisfit as bf
from basisfit.errors import BasisfitError
from basisfit.io import open_table, read
from basisfit.io.sources.delimited import Delimited

XY = {"x": [0.5, 1.5, 2], "y": [-1, 1200.25, 3]}
FORMS = {
    "plain": "x,y\n0.5,-1\n1.5,1200.25\n2,3\n",
    "no last line end": "x,y\n0.5,-1\n1.5,1200.25\n2,3",
    "windows": "\ufeffx,y\r\n0.5,-1\r\n1.5,1200.25\r\n2,3\r\n\r\n\x1a",
    "old mac": "x,y\r0.5,-1\r1.5,1200.25\r2,3\r",
    "padded": ' x , "y" \n 0.5 , "-1"\n1.5, "1,200.25" \n2 ,3\n',
    "semicolons": "sep=;\nx; y\n0,5;-1\n1,5;1.200,25\n2;3\n",
    "quoted decimal commas": 'x,y\n"0,5",-1\n"1,5","1\u00a0200,25"\n2,3\n',
    "tabs": "x\ty\n0,5\t-1\n1,5\t1200,25\n2\t3\n",
    "doubled tabs": "#x\t\t#y\n0.5\t\t-1\n1.5\t\t1200.25\n2\t\t3\n",
    "uneven tabs": "#x\t#y\n0.5\t\t-1\n1.5\t1200.25\n2\t\t\t3\n",
    "more tabs in the header": "#x\t\t#y\n0.5\t-1\n1.5\t1200.25\n2\t3\n",
    "aligned": "   x        y\n ---  -------\n 0.5       -1\n 1.5  1200.25\n   2        3\n",
    "spaces and decimal commas": "x y\n0,5 -1\n1,5 1200,25\n2 3\n",
    "markdown": "| x | y |\n|---|---|\n| 0.5 | -1 |\n| 1.5 | 1200.25 |\n| 2 | 3 |\n",
    "fenced": "```csv\nx,y\n0.5,-1\n1.5,1200.25\n2,3\n```\n",
    "title": "Run 7, Monday\n\nx,y\n0.5,-1\n1.5,1200.25\n2,3\n",
    "details": 'Points,3\nGain,2.5\nProbe,5" rod\nx,y\n0.5,-1\n1.5,1200.25\n2,3\n',
    "numbers in the preamble": "Logger\n100,2\n\nx,y\n0.5,-1\n1.5,1200.25\n2,3\n",
    "comments": "# by hand\n# x y\n#\n0.5 -1\n# 9 9\n1.5 1200.25\n2 3\n",
    "comment under the header": "x,y\n# first, second\n0.5,-1\n1.5,1200.25\n2,3\n",
    "percent comments": "% x y\n0.5 -1\n1.5 1200.25\n2 3\n",
    "hash as a cell": "# x # y\n0.5 -1\n1.5 1200.25\n2 3\n",
    "bracketed units": "x,y\n[s],(mV)\n0.5,-1\n1.5,1200.25\n2,3\n",
    "bare units": "x,y\nm/s,°C\n0.5,-1\n1.5,1200.25\n2,3\n",
    "groups": "Input,Output\nx,y\n0.5,-1\n1.5,1200.25\n2,3\n",
    "no header": "0.5,-1\n1.5,1200.25\n2,3\n",
    "no header under a title": "Results\n0.5;-1\n1.5;1200.25\n2;3\n",
    "empty rows": "\n\nx,y,\n,,\n0.5,-1,\n\n  \n1.5,1200.25,\n2,3,\n,,\n",
    "offset": ",,\n,x,y\n,0.5,-1\n,1.5,1200.25\n,2,3\n",
    "trailing separators on data only": "x,y\n0.5,-1,\n1.5,1200.25,\n2,3,\n",
    "totals": "x,y\n0.5,-1\n1.5,1200.25\n2,3\nTotal,1202.25\n\nSource: a lab\n",
    "other spellings": "x,y\n5E-1,−1\n+1.5,$1200.25\n2.,0.3D+01\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_the_table_is_found(saved, form):
    for expected in ((), ("y",), ("x", "y")):
        table = open_table(saved(FORMS[form]), expected=expected)
        assert contents(table) == XY
        assert table.rows == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 2 3\n4 5 6\n", {"c1": [1, 4], "c2": [2, 5], "c3": [3, 6]}),
        ("x\n1,5\n2,5\n", {"x": [1.5, 2.5]}),
        ("g\nNew York\nOslo\n", {"g": ["New York", "Oslo"]}),
        ("g,h\np,q\nr,s\n", {"g": ["p", "r"], "h": ["q", "s"]}),
        ("x,y\n", {"x": [], "y": []}),
        ("a,a,a_2\n1,2,3\n", {"a": [1], "a_3": [2], "a_2": [3]}),
        (",x\n0,5\n1,6\n", {"c1": [0, 1], "x": [5, 6]}),
        ('"g" "y"\n"1" "a b" 2\n"2" "c" NA\n', {"c1": [1, 2], "g": ["a b", "c"], "y": [2, None]}),
        ("air temp  y\n1.5  2\n2.5  3\n", {"air temp": [1.5, 2.5], "y": [2, 3]}),
        ("t (s) U [V]\n1 2\n", {"t (s)": [1], "U [V]": [2]}),
        ("A long title\n1 2\n3 4\n", {"x": [1, 3], "y": [2, 4]}),
        ("t y\n2024-03-01 06:00 2\n", {"t": ["2024-03-01T06:00"], "y": [2]}),
        ("x\ty\tz\n1\t\t3\n4\t5\t6\n", {"x": [1, 4], "y": [None, 5], "z": [3, 6]}),
        (
            "x,y\nNA,NA\n1,\n-,2\n#N/A,null\n3\n",
            {"x": [None, 1, None, None, 3], "y": [None, None, 2, None, None]},
        ),
        ("a,b,c\n1\n2,3,4\n5,6,7\n", {"a": [1, 2, 5], "b": [None, 3, 6], "c": [None, 4, 7]}),
        ("id,y\n#1,2\n#2,3\n", {"id": ["#1", "#2"], "y": [2, 3]}),
        ('g,y\n5" pipe,1\nrod,2\n', {"g": ['5" pipe', "rod"], "y": [1, 2]}),
        ('g,y\n"a,\nb",1\n"c ""d""",2\n', {"g": ["a,\nb", 'c "d"'], "y": [1, 2]}),
        ("g,y\nNone,1\n Some ,2\nNA,3\n", {"g": ["None", "Some", None], "y": [1, 2, 3]}),
        ("g,y\ntotal,1\npart,2\ntotal,3\n", {"g": ["total", "part", "total"], "y": [1, 2, 3]}),
        ("b,y\nTRUE,1\nfalse,2\n", {"b": [True, False], "y": [1, 2]}),
        ("x;y\n1.234;0,5\n2.345;1\n", {"x": [1234, 2345], "y": [0.5, 1]}),
        ('x,y\n"1,234",0.5\n"2,345",1\n', {"x": [1234, 2345], "y": [0.5, 1]}),
        ("x,y\n1.234,1\n2.345,inf\n", {"x": [1.234, 2.345], "y": [1, np.inf]}),
    ],
)
def test_other_tables(saved, text, expected):
    assert contents(saved(text)) == expected


def test_what_was_skipped_is_said(saved):
    table = open_table(saved("A title\nx,y\n1,2\n# 5,5\n2,3\nTotal,5\n"))
    assert values(table, "x") == [1, 2]
    assert table.notes[0] == "skipped line 1 above the data: 'A title'"
    assert "start with #" in table.notes[1]
    assert table.notes[2] == "skipped line 6 below the data: 'Total 5'"


def test_either_header_row_names_a_column(saved):
    assert values(
        open_table(saved("Length,Yield\nfurlongs,bushels\n1,2\n"), expected=["yield"]), "yield"
    ) == [2]
    assert values(open_table(saved("# measured today\n1 2\n3 4\n"), expected=["y"]), "y") == [2, 4]


def test_numbers_as_levels(saved):
    path = saved("g,y\n10,1\n2.0,1\n2.5,1\nNA,1\n12345678901234567891,1\nother,1\n")
    assert values(path, "g", "label") == [10, 2, 2.5, None, 12345678901234567891, "other"]


@pytest.mark.parametrize("mark", ".,")
def test_decimals_are_rounded_correctly(saved, mark):
    rng = random.Random(0)
    texts = [f"{rng.getrandbits(60)}.{rng.getrandbits(90)}e{rng.randint(-320, 280)}" for _ in range(2000)]
    texts += ["9007199254740993.0000000001", "2.2250738585072011e-308", "0.1"]
    path = saved("x;y\n" + "".join(f"{text.replace('.', mark)};1\n" for text in texts))
    assert values(path, "x") == [float(text) for text in texts]


@pytest.mark.parametrize("text", ['x,y\n"1,234",1\n12,2\n', "x\ty\n1,234\t1\n", "x;y\n1.234;1\n980;2\n"])
def test_a_doubtful_separator_is_refused_until_it_is_named(saved, text):
    with pytest.raises(BasisfitError, match=r"'1[.,]234' could have a decimal mark or a thousands"):
        values(saved(text), "x")
    assert {values(read(saved(text), decimal=mark), "x")[0] for mark in ".,"} == {1.234, 1234}


def test_a_late_cell_settles_the_decimal_mark(saved, small_blocks):
    assert values(saved("x\ty\n" + "1,234\t1\n" * 2000 + "1,5\t1\n"), "x")[0] == 1.234


@pytest.mark.parametrize("cell", ["12..5", "about 3", "ND", "5%", '"1,5"', "{row}"])
@pytest.mark.parametrize("line", [2, 3, 5])
def test_a_bad_cell_is_refused_wherever_it_is(saved, cell, line):
    lines = ["x,y", "1.5,1", "2.5,2", "3.5,3", "4.5,4"]
    lines[line - 1] = f"{cell},9"
    path = saved("\n".join(lines))
    with pytest.raises(BasisfitError, match=f"line {line} of .*: column 'x' holds '{cell.strip(chr(34))}'"):
        values(path, "x")
    assert len(values(path, "y")) == 4


def test_lines_are_counted_through_a_large_untidy_file(saved, small_blocks):
    record = 'é,1,2\n\n"two\nlines",3,4\n# "note\n,,\n'
    text = "Title\ng,x,y\n" + record * 1500
    table = open_table(saved(text))
    assert table.locate(2001).startswith("line 6005 of")
    assert values(table, "x") == [1, 3] * 1500
    with pytest.raises(BasisfitError, match=r"line 9003 of .*'12\.\.5'"):
        values(saved(text + "g,12..5,1\n" + record * 10), "x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n3,1,200.5\n4,5\n6,7\n", r"line 3 .*'3,1,200.5', has more cells"),
        ("x y z\n1 2 3\n4 6\n7 8 9\n", r"line 3 .*'4 6', has fewer cells"),
        ('x,g\n1,a\n2,"b\n3,c\n', "line 3 .* quotes"),
        ("x,y\n1,5,2,5\n2,5,3,5\n", "no column 'x'.*skipped line 1"),
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("x," * 20_000 + "\n" + "1," * 20_000, "limit is 16,384"),
        ("x," * 200_000, "limit is 16,384"),
        ("1 " * 1_000_000, "limit is 16,384"),
        ("x" * (5 << 20), "longer than the limit"),
        ("x,y\n1,2\n°,3\n".encode("latin-1"), r"not UTF-8 text \(see line 3\).*--encoding"),
        ("x,y\n1,2\n".encode("utf-16"), "--encoding"),
        ("x,y\n1,2\n".encode("utf-16-le"), "--encoding"),
        (gzip.compress(b"x,y\n1,2\n", mtime=0)[:-6], "cannot read"),
        (b"PAR1\x15\x00", "cannot read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faulty_files_are_refused(saved, text, message):
    with pytest.raises(BasisfitError, match=message):
        values(saved(text), "x")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_named_encoding(saved, encoding):
    assert contents(read(saved("θ,y\r\n1,2\r\n".replace("θ", "°").encode(encoding)), encoding=encoding)) == {
        "°": [1],
        "y": [2],
    }


def test_gzip_standard_input_and_open_files(saved, monkeypatch):
    text = FORMS["semicolons"]
    assert contents(saved(gzip.compress(text.encode()), "data.csv.gz")) == XY
    assert contents(io.StringIO(text)) == XY
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    source = read("-")
    assert contents(source) == contents(source) == XY


def test_wrong_paths_and_options(saved):
    path = saved("x,y\n1,2\n")
    with pytest.raises(BasisfitError, match=r"no file .*Did you mean .*data\.csv"):
        open_table(path.with_name("dta.csv"))
    for option in ({"encoding": "klingon"}, {"decimal": ";"}, {"date_format": "dd/mm"}, {"sheet": "A"}):
        with pytest.raises(BasisfitError):
            open_table(read(path, **option))


def test_a_file_that_fits_in_memory_is_parsed_once(saved, monkeypatch):
    reads = []
    blocks = Delimited.blocks
    monkeypatch.setattr(Delimited, "blocks", lambda *args: reads.append(1) or blocks(*args))
    table = open_table(saved(FORMS["plain"]))
    list(table.chunks([("x", "number"), ("y", "number")]))
    assert contents(table) == XY and len(reads) == 1


def test_statistics_below_a_mean_are_skipped_but_not_otherwise(saved):
    rows = "id,x\n" + "".join(f"s{i},{i}\n" for i in range(8))
    assert values(saved(rows + "Mean,3.5\nStd dev,2.4\nN,8\n"), "x") == list(range(8))
    assert values(saved(rows + "SD,8\n"), "x") == list(range(9))
    assert values(saved(rows + "SD,8\nTotal,36\n"), "x") == list(range(9))


@pytest.mark.parametrize("top", ["Mean,3.5", "Average:,3.5\nSD,2.4\n", "N,8\nTotal,28", "Min,0\nMax,7"])
@pytest.mark.parametrize("label", ["s{}", "{}"])
def test_a_summary_on_top_is_skipped(saved, top, label):
    path = saved(f"id,x\n{top}\n" + "".join(f"{label.format(i)},{i}\n" for i in range(8)))
    assert values(path, "x") == list(range(8))
    assert "above the data" in bf.fit("x ~ 1", path).summary()


@pytest.mark.parametrize(
    "layout",
    [
        "{a}{b}3.5,9.7,Mean\n",
        "3.5,9.7,Overall mean\n{a}{b}",
        "{a}2,2.33,Mean\n{b}5,17,Mean\n",
        "{a}2,2.33,Average of a\n{b}5,17,Average of b\n",
        "{a}{b}3.5,9.67,Moyenne\n",
        "21,58,All\n{a}{b}",
        "3.5,9.67,\n{a}{b}",
    ],
)
def test_a_row_that_sums_up_others_is_known_by_its_numbers(saved, layout):
    text = layout.format(a="1,1,p\n2,2,q\n3,4,r\n", b="4,7,s\n5,11,t\n6,33,u\n")
    assert values(saved(f"x,y,id\n{text}"), "y") == [1, 2, 4, 7, 11, 33]


def test_a_mean_that_is_one_of_several_statistics_stays(saved):
    text = "x,stat,y\n" + "".join(f"{x},low,{x}\n{x},high,{x + 9}\n{x},mean,{x + 4.5}\n" for x in range(1, 4))
    assert len(values(saved(text), "y")) == 9


def test_a_label_on_top_that_is_no_summary_stays(saved):
    assert values(saved("id,x\nSD,0\nNE,1\nKS,2\n"), "x") == [0, 1, 2]
    assert values(saved("id,x\nmean,0\npeak,1\nmean,2\npeak,3\n"), "x") == [0, 1, 2, 3]


@pytest.mark.parametrize("stamp", ["2024-03-1{} 10:00:00 CET", "Sun Mar 1{} 10:00:00 2024"])
def test_spaces_inside_an_odd_time_do_not_separate(saved, stamp):
    text = "time,temp\n" + "".join(f"{stamp.format(i)},{i}.5\n" for i in range(4))
    assert values(saved(text), "temp") == [0.5, 1.5, 2.5, 3.5]


@pytest.mark.parametrize("twins", [("3.1", "3.10"), ("1E1", "1D1")])
def test_codes_that_spell_one_number_are_not_pooled(saved, twins):
    assert len(set(values(saved("v,y\n{},1\n3.9,2\n{},3\n".format(*twins)), "v", "label"))) == 3


def test_codes_with_leading_zeros_match_between_formats(saved):
    frame = {"g": ["01", "02", "A3"] * 2, "y": [1, 2, 3] * 2}
    path = saved("g,y\n" + "01,1\n02,2\nA3,3\n" * 2)
    for fitted, new in ((frame, path), (path, frame)):
        assert bf.fit("y ~ factor(g)", fitted).predict(new) == pytest.approx(frame["y"])
