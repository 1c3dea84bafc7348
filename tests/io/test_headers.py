"""The header, and rows that are not data."""

import pytest
from reading import contents, values

import basisfit as bf
from basisfit.io import open_table

ROWS = "0,1\n1,3\n2,5\n"


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("Number of rows:  3\n\nData:  y  x\n1 0\n3 1\n5 2\n", "y ~ x"),
        ("t,a,b\ns,V,V\n,Avg,Avg\n0,1,1\n1,2,3\n2,4,5\n", "b ~ t"),
        ("t,b\nfortnights,furlongs\nraw,smoothed\n" + ROWS, "b ~ t"),
        ('"x","y"\n"1",10,21\n"2",20,41\n"3",40,81\n', "y ~ x"),
        ('"x"\t"y"\n"a"\t10\t21\n"b"\t20\t41\n"c"\t40\t81\n', "y ~ x"),
        ("wave,10\n" + ROWS, "`10` ~ wave"),
        ("400,500\n" + ROWS, "`500` ~ `400`"),
        ("x,y\n(1),(2)\n" + ROWS, "y ~ x"),
        ("# y,x\n# first\n# second\n# third\n# fourth\n1,0\n3,1\n5,2\n", "y ~ x"),
        ("a,b,c\n" + "7,8,9\n" * 200 + "\nx,y\n" + ROWS, "y ~ x"),
        ("x,y\nTotal,9\n" + ROWS, "y ~ x"),
        ("g,x,y\nTotal,7,9\na,0,1\nb,1,3\nc,2,5\n", "y ~ x"),
        ("g,x,y\na,0,1\na,1,3\nSubtotal,1,4\nb,2,5\nSubtotal,2,5\nGrand Total,3,9\n", "y ~ x"),
        ("g,x,y\na,0,1\na,1,3\na Total,1,4\nb,2,5\nb Total,2,5\n", "y ~ x"),
        ("g,x,y\na,0,1\na,1,3\nTotal,1,4\nb,2,5\nTotal,2,5\n", "y ~ x"),
        ("x\ty\tComment\n0\t1\n1\t3\n2\t5\n", "y ~ x"),
        ("x y\n0 1\n1 3*\n2 5#  Provisional\n", "y ~ x"),
        (
            "UNITS,nm\nFIRST,0\nPOINTS,3\nLEAST,1\nMOST,5\nDATA\n0.0,1\n1.0,3\n2.0,5\n"
            + "\n[More]\nLamp,D2\nGain,2\n",
            "y ~ x",
        ),
        ("x,y\n0,1\nMean,1\n1,3\n2,5\n", "y ~ x"),
        ("x,y\n0,1\nx,y\n1,3\n\ufeffx,y\n2,5\n", "y ~ x"),
        ("Started 10:00\nRate,5\nx,y\ns,V\n0,1\n\x1aStarted 11:15\nRate,6\nx,y\ns,V\n1,3\n2,5\n", "y ~ x"),
        ("x,y\n\x020,1\x03\n" + "\0" * 4096 + "1,3\n\f2,5\n\0\0", "y ~ x"),
        ("x,y\n\x010,1\x04\n\x1b[32m1,3\x1b[0m\r2,5\a\r\n\x04", "y ~ x"),
        ('"Sweep"\n7,1,0\n3\n"  Time (s)   y   Range"\n0, 1, 5\n1, 3, 5\n2, 5, 5\n', "y ~ `Time (s)`"),
        ("~Curves\n y.M  : 1 height\n x.S  : 2 time\n~A  y  x\n1 0\n3 1\n5 2\n", "y ~ x"),
        ('VARIABLES = "y", "x"\n1 0\n3 1\n5 2\n', "y ~ x"),
        ("# Columns: y, x\n1,0\n3,1\n5,2\n", "y ~ x"),
        ("%y x\n1 0\n3 1\n5 2\n", "y ~ x"),
        ("y,x\n1\t0\n3\t1\n5\t2\n", "y ~ x"),
        ("y;x\n1.0,0.0\n3.0,1.0\n5.0,2.0\n", "y ~ x"),
        ("# y versus x\n" + ROWS, "y ~ x"),
        ("x,y,z\n0,1,7\n1,3,7\n2,5,7\nGain,2\nSweep\nx,f,re,im\ns,Hz,V,V\n0,9,9,9\n1,8,8,8\n", "y ~ x"),
        ("x,y\n" + ROWS + "\nslope,2\nintercept,1\n", "y ~ x"),
        ("g,x,y\na,0,1\nb,1,3\nc,2,5\n,3,9\n", "y ~ x"),
        ("g,x,y\na,0,1\nb,1,3\nc,2,5\nAll,3,9\n", "y ~ x"),
        ("g,x,y\na,0,1\nb,1,3\nc,2,5\nMin,0,1\nMax,2,5\nAvg,1,3\n", "y ~ x"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_only_the_data_are_fitted(saved, text, model):
    fit = bf.fit(model, saved(text))
    assert fit.n == 3 and fit.coef == pytest.approx([1, 2])


def test_every_way_in_finds_the_header_by_its_names(saved):
    path = saved("t,b,g\nday,reading,site\nraw,smoothed,code\n" + ROWS.replace("\n", ",a\n"))
    fits = [
        bf.fit(bf.poly("t", 1), path, "b"),
        bf.compare(["b ~ t", "b ~ 1"], path).best,
        bf.fit_groups("b ~ t", path, by="g")["a"],
    ]
    for fit in fits:
        assert fit.predict(path) == pytest.approx([1, 3, 5])
    assert bf.design_matrix("t", path).matrix[:, 1].tolist() == [0, 1, 2]


def test_skipped_rows_are_reported(saved):
    summary = bf.fit("y ~ x", saved("x,y\n0,1\nSubtotal,1\n1,3\n2,5\n")).summary()
    assert "Skipped line 3 among the data: 'Subtotal 1'" in summary


@pytest.mark.parametrize(
    "labels",
    [
        ("Poor", "Average", "Good"),
        ("a", "Total Recall", "b"),
        ("mean", "max", "mean"),
        ("g2", "g3", "g4"),
        ("Sam", "Min", "Al"),
    ],
)
def test_labels_that_only_look_like_totals_are_kept(saved, labels):
    assert tuple(values(saved("g,y\n{},1\n{},2\n{},3\n".format(*labels)), "g")) == labels


def test_header_gives_the_line(saved):
    path = saved("Run 7\n1,2\n3,4\n5,6\n")
    assert contents(bf.read(path, header=2)) == {"1": [3, 5], "2": [4, 6]}
    assert contents(bf.read(saved("# y,x\n1,2\n"), header=0)) == {"x": [1], "y": [2]}
    for header in (-1, 1.5, True, 50):
        with pytest.raises(bf.BasisfitError, match="header"):
            open_table(bf.read(path, header=header))


@pytest.mark.parametrize("line", ["A remark", "# a remark", "gain: 5", "gain,5"])
def test_a_preamble_past_the_limit_is_named(saved, line):
    path = saved(f"{line}\n" * 2500 + "x,y\n" + ROWS)
    with pytest.raises(bf.BasisfitError, match=r"limit of 2,000 lines.*--header 2501"):
        bf.fit("y ~ x", path)
    assert bf.fit("y ~ x", bf.read(path, header=2501)).coef == pytest.approx([1, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,note\n0,1,\n1,3,\n2,1,800,\n", "line 4 .* more cells"),
        ('x,y,note\r\n0,1,"a, b"\r\n2,1,800,\r\n1,3,b\r\n', "line 3 .* more cells"),
        ("x,y\n0,1\n1\0\0\0002,3\n3,4\n", "line 3 .* not a number"),
        ("x,y\n0,1\n1,3\n2,5\ny,x\n7,3\n9,4\n", "line 5 .* not a number"),
        ("g,x,y\na,M,M\na,0,1\na,1,3\na,2,5\n", "line 2 .* not a number"),
        ("y,x,a1,a2\n1,0,5,6\n3,1,5,6\ny,x,a2,a1\n5,2,6,5\n", "line 4 .* not a number"),
        ("# x y\n0 1\n1 3\n2 5\n# y x\n7 3\n", "line 5 .* another order"),
        ("x,y\n0,1\n1,3\n2,5\nx,y,z\n3,7,0\n", "line 5 .* more cells"),
        ("x,y\n0,1\n1,3\nTotal,4\n2,5\n3,1,800\n", "line 6 .* more cells"),
        ("y x\n1,5\n2,5\n3,5\n", "no column 'y'"),
        ("x,y\n1,2,5\n2,3,5\n3,4,5\n", "no column 'y'"),
    ],
)
def test_rows_that_have_slipped_are_refused(saved, text, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit("y ~ x", saved(text))


def test_a_last_row_with_no_label_is_kept_unless_it_adds_up(saved):
    assert values(saved("g,x,y\na,1,1\nb,2,3\n,3,5\n"), "y") == [1, 3, 5]


def test_a_folder_may_hold_an_empty_file_and_names_in_another_case(saved):
    saved("x,y\n0,1\n1,3\n", "logs/1.csv"), saved("Y,X\n5,2\n", "logs/2.csv")
    fit = bf.fit("y ~ x", saved("", "logs/3.csv").parent)
    assert fit.n == 3 and fit.coef == pytest.approx([1, 2]) and "3.csv" in fit.summary()


READINGS = [f"{t},{23.4 + 0.07 * (t * 7 % 5):.2f}" for t in range(1, 10)]
DESCRIBED = ["count,9", "mean,23.5", "std,0.1", "min,23.4", "25%,23.5", "50%,23.5", "75%,23.6", "max,23.7"]


@pytest.mark.parametrize(
    "lines",
    [
        [*READINGS, "10,2"],
        [*READINGS, "45,212.00", ""],
        [*DESCRIBED, *READINGS],
        [*READINGS, *DESCRIBED],
    ],
)
def test_a_broken_line_a_bare_total_and_quartiles_are_skipped_and_reported(saved, lines):
    fit = bf.fit("y ~ x", saved("\n".join(["x,y", *lines])))
    assert fit.n == 9 and "Skipped" in fit.summary()


@pytest.mark.parametrize(
    "lines",
    [
        [*READINGS, "10,2", ""],
        [*READINGS, "10,23.5"],
        [f"{t},{18 - t}" for t in range(10)],
        [f"{x},{2 * x}" for x in [1, 1, 2, 4, 8, 16, 32, 64, 128, 256]],
    ],
)
def test_a_last_row_that_only_resembles_those_is_data(saved, lines):
    assert bf.fit("y ~ x", saved("\n".join(["x,y", *lines]))).n == 10
