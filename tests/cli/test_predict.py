"""`basisfit predict`."""

import csv
import io
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import basisfit as bf
from basisfit.cli import main
from models import fitted, table
from support import D


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives (status, rows of the output, standard error). The folder holds a line, saved as line.fit."""
    monkeypatch.chdir(tmp_path)
    bf.fit("y ~ x", D).save("line.fit")

    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["predict", *arguments])
        out, err = capsys.readouterr()
        return stop.value.code, list(csv.reader(io.StringIO(out))), err

    return command


def test_intervals_gaps_and_kept_columns(run, tmp_path):
    (tmp_path / "new.csv").write_text("id,other,x\n007,b,1.5\n008,c,\n009,d,9\n")
    status, rows, err = run("line.fit", "new.csv", "--interval", "observation", "--keep", "id")
    assert status == 0 and rows[0] == ["id", "x", "predicted", "lower", "upper"]
    assert list(map(float, rows[1][1:])) == pytest.approx([1.5, 4, -0.563652, 8.563652], abs=1e-6)
    assert rows[1][0] == "007" and rows[2] == ["008", "", "", "", ""]
    assert "Warning: predicting beyond the data" in err


@pytest.mark.parametrize("name", ["factors", "dates", "computed"])
def test_it_prints_what_predict_gives(run, name):
    fitted(name).save("a.fit")
    new = pd.DataFrame(table(20, reach=-0.1))
    new.to_parquet("new.parquet")
    assert run("a.fit", "new.parquet", "-o", "out.tsv")[:2] == (0, [])
    printed = pd.read_csv("out.tsv", sep="\t")
    np.testing.assert_allclose(printed["predicted"], fitted(name).predict(new), rtol=1e-13)
    np.testing.assert_array_equal(fitted(name).predict("out.tsv"), fitted(name).predict(new))


def test_kept_columns_of_any_type(run):
    columns = {"id": [2**60 + 1], "day": pd.to_datetime(["2024-03-01"]), "ok": [True], "x": [1.5]}
    pd.DataFrame(columns).to_parquet("new.parquet")
    _, rows, _ = run("line.fit", "new.parquet", "--keep", "id", "--keep", "day", "--keep", "ok")
    assert rows[1][:4] == [str(2**60 + 1), "2024-03-01", "True", "1.5"]


def test_a_short_file_needs_no_compiled_loops(run, tmp_path):
    (tmp_path / "new.csv").write_text("x\n1\n2\n")
    code = (
        "import sys, basisfit; basisfit.load('line.fit').predict('new.csv'); print('llvmlite' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_nothing_becomes_a_formula(run):
    levels = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "-5", 'a,"b"\nc']
    data = pd.DataFrame({"=HYPERLINK(1)": levels * 2, "predicted": range(-6, 6), "y": np.arange(12.0) ** 2})
    bf.fit("y ~ .", data).save("a.fit")
    data.to_parquet("new.parquet")
    _, rows, _ = run("a.fit", "new.parquet")
    assert rows[0] == ["'=HYPERLINK(1)", "predicted", "predicted_"]
    assert [row[0] for row in rows[1:7]] == ["'=1+1", "'+cmd|x", "'-2+3", "'@SUM(A1)", *levels[4:]]
    assert float(rows[1][1]) == -6


def test_many_chunks_keep_their_order(run):
    x = np.linspace(0, 3, 300_000)
    pd.DataFrame({"x": x}).to_parquet("new.parquet")
    assert run("line.fit", "new.parquet", "-o", "out.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("out.csv"), np.column_stack([x, 0.7 + 2.2 * x]), rtol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("line.fit bad.csv -o old.csv", "line 3"),
        ("line.fit old.csv", "no column 'x'"),
        ("bad.csv line.fit", "not a saved fit"),
        ("line.fit bad.csv -o ./bad.csv", "would overwrite the data"),
        ("line.fit *.csv -o old.csv", "would overwrite the data"),
        ("line.fit bad.csv -o line.fit", "would overwrite the saved fit"),
        ("line.fit bad.csv -o out.parquet", "plain text"),
        ("line.fit bad.csv -o absent/out.csv", "cannot write"),
        ("line.fit bad.csv --interval both", "mean or observation"),
        ("line.fit bad.csv --interval mean --level 95", "between 0 and 1"),
        ("line.fit bad.csv --sigma x", "add --interval observation"),
    ],
)
def test_a_refusal_leaves_nothing_behind(run, tmp_path, arguments, message):
    (tmp_path / "bad.csv").write_text("x\n1\n12..5\n2\n3\n")
    (tmp_path / "old.csv").write_text("a\n1\n")
    status, rows, err = run(*arguments.split())
    assert (status, rows) == (2, []) and message in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.csv", "line.fit", "old.csv"]
    assert (tmp_path / "old.csv").read_text() == "a\n1\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_leaves_no_partial_output(tmp_path):
    fitted("cubic").save(tmp_path / "a.fit")
    pd.DataFrame({"x": np.full(5_000_000, 2, np.int8)}).to_parquet(tmp_path / "new.parquet")
    command = [
        sys.executable,
        "-m",
        "basisfit",
        "predict",
        "a.fit",
        "new.parquet",
        "--interval",
        "mean",
        "-o",
        "out.csv",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(path.stat().st_size for path in tmp_path.glob(".*.tmp")):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.fit", "new.parquet"]


def test_a_simultaneous_band_in_natural_units(run):
    fit = bf.fit("log(y) ~ x", D)
    fit.save("log.fit")
    pd.DataFrame(D).to_csv("new.csv", index=False)
    expected = [fit.predict(D, scale="original"), *fit.interval(D, simultaneous=True, scale="original")]
    for more, count in [([], 1), (["--simultaneous"], 3)]:
        _, rows, _ = run("log.fit", "new.csv", "--scale", "original", *more)
        np.testing.assert_allclose(np.array(rows[1:], float).T[1:], expected[:count])
