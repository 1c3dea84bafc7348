"""`basisfit fit`."""

import json
import os
import subprocess
import sys

import pytest

from basisfit.cli import main
from support import ROOT, public

POINTS = str(ROOT / "examples" / "points.csv")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(["fit", *arguments])
        return ending.value.code, *capsys.readouterr()

    return command


def test_the_main_job_from_standard_input(tmp_path):
    command = [sys.executable, "-m", "basisfit", "fit", "-", "y ~ poly(x, 2)", "--plot", "fit.png"]
    with open(POINTS) as points:
        done = subprocess.run(command, stdin=points, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert done.stdout.splitlines()[0] == "y = -1376 + 57 x - 0.43 x^2"
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_json_is_one_strict_object(run):
    status, out, _ = run(POINTS, "y ~ poly(x, 5)", "--json")
    record = json.loads(out, parse_constant=pytest.fail)
    assert status == 0
    assert (record["formula"], record["n"], record["r2"]) == ("y ~ poly(x, 5)", 6, 1)
    assert record["coef"][:3] == [-1376, 57, -0.43]
    assert record["stderr"] == [None] * 6


def test_warnings_and_notes_go_to_standard_error(run, tmp_path):
    (tmp_path / "few.csv").write_text("Run 7\n\nx,y\n1,1\n1,3\n2,4\n2,6\n3,\n")
    status, out, err = run("few.csv", "y ~ poly(x, 2)", "--json")
    assert (status, json.loads(out)["n"]) == (0, 4)
    assert "Warning: 2 distinct values of x" in err
    assert "1 row was left out" in err


def test_options_reach_the_fit(run, tmp_path):
    (tmp_path / "d.csv").write_text("x,y,s\n0,1,.5\n1,3,.5\n2,4,.5\n3,8,.5\n")
    assert json.loads(run("d.csv", "y ~ .", "--sigma", "s", "--json")[1])["stderr"][1] == pytest.approx(
        0.05**0.5
    )
    assert json.loads(run("d.csv", "y ~ x", "--ridge", "5", "--json")[1])["coef"][1] == pytest.approx(1.1)
    assert json.loads(run("d.csv", "y ~ x", "--through", "0,1", "--json")[1])["coef"][1] == pytest.approx(
        29 / 14
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((POINTS, "y ~ poly(x, 2"), "cannot read the model"),
        ((POINTS, "y ~ z"), "no column 'z'"),
        ((POINTS, "poly(x, 2)"), "'y ~ poly(x, 2)'"),
        (("absent.csv", "y ~ x"), "absent.csv"),
        (("bad.csv", "y ~ x"), "y is infinite in line 3"),
        (("bad.csv", "y ~ x", "--save", "./bad.csv"), "would overwrite the data"),
        (("~/bad.csv", "y ~ x", "--save", "bad.csv"), "would overwrite the data"),
        ((".", "y ~ x", "--report", "bad.csv"), "would overwrite the data"),
        ((POINTS, "y ~ x", "--plot", "nowhere/fit.png"), "no folder nowhere"),
        ((POINTS, "y ~ x", "--ridge", "lots"), "ridge"),
        ((POINTS, "y ~ x", "--loss", "l1"), '"huber"'),
    ],
)
def test_a_refusal_is_one_line_and_status_2(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "bad.csv").write_text("x,y\n1,2\n2,inf\n3,4\n")
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("Error: ")
    assert message in err


def test_only_the_star_is_wild_among_curves(run, tmp_path):
    (tmp_path / "d.csv").write_text("x,I [mA] 1,I [mA] 2,I A 3\n1,2,3,4\n2,3,5,7\n3,5,6,9\n")
    found = json.loads(run("d.csv", "x", "--curves", "I [mA] *", "--json")[1])["groups"]
    assert [row["curve"] for row in found] == ["I [mA] 1", "I [mA] 2"]


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "basisfit", "fit", POINTS, "y ~ x"]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=buffered, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
def test_closed_streams_count_as_empty(tmp_path):
    (tmp_path / "p.csv").write_text("x,y\n0,1\n1,3\n2,4\n")

    def status(arguments):
        command = ["sh", "-c", f'"$0" -m basisfit fit {arguments}', sys.executable]
        return subprocess.run(command, cwd=tmp_path, check=False).returncode

    assert status("- 'y ~ x' <&-") == 2
    assert status("p.csv 'y ~ x' --save p.fit >&- 2>&-") == 0 and (tmp_path / "p.fit").exists()


def test_a_point_is_read_in_the_date_format(run, tmp_path):
    (tmp_path / "t.csv").write_text("t,y\n01/01/2024,1\n03/01/2024,2\n05/01/2024,3\n")
    out = run("t.csv", "y ~ t", "--through", "02/01/2024,5", "--date-format", "%d/%m/%Y", "--json")[1]
    assert sum(json.loads(out)["coef"]) == pytest.approx(5)


def test_reading_options_reach_the_file(run, tmp_path):
    (tmp_path / "d.csv").write_text("0,5\n1,2\n0,1\n1,3\n2,-999\n3,M\n")
    status, out, _ = run("d.csv", "`2` ~ `1`", "--header", "2", "--na", "-999", "--na", "2=M", "--json")
    assert (status, json.loads(out)["coef"]) == (0, [1, 2])
    (tmp_path / "d.csv").write_text("x,y\n0,1\n1,3\n2,-999\n")
    assert [run("d.csv", "y ~ x", *na)[0] for na in ([], ["--na", ""])] == [2, 0]


def test_a_glob_is_not_expanded_for_us_on_windows(monkeypatch):
    options = {}
    monkeypatch.setattr("basisfit.cli.app", lambda *_, **given: options.update(given))
    main(["fit", "*.csv"])
    assert options["windows_expand_args"] is False


def test_an_export_is_utf8_whatever_the_system_uses(tmp_path):
    (tmp_path / "t.csv").write_text("T °C,y\n0,1\n1,3\n2,5\n", "utf-8")
    command = [sys.executable, "-m", "basisfit", "fit", tmp_path / "t.csv", "y ~ .", "--export", "python"]
    code = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    exec(code, scope := {})
    assert "°C" in code.decode() and scope["predict"](3) == pytest.approx(7)


@pytest.mark.parametrize("odd", ["\x1b[2J", "\u202e", "\x9b2J"])
def test_control_characters_never_reach_the_terminal(run, tmp_path, capsys, odd):
    rows = "".join(f"{level},{x},{x * x}\n" for level in ("a", f"b{odd}c") for x in range(4))
    (tmp_path / "d.csv").write_text(f"Title{odd}\ng{odd}h,x,y\n{rows}", "utf-8")
    calls = [("y ~ .", "--save", "d.fit"), ("y ~ x", "--by", f"g{odd}h"), ("y ~ z",), (), ("y ~ .", "--json")]
    calls += [("y ~ .", "--export", language) for language in ("python", "c", "excel", "latex")]
    shown = ["".join(run("d.csv", *arguments)[1:]) for arguments in calls]
    for command in (["compare", "d.csv", "y ~ .", "y ~ x"], ["predict", "d.fit", "d.csv"]):
        with pytest.raises(SystemExit, match="0"):
            main(command)
        shown.append("".join(capsys.readouterr()))
    assert [text for text in shown if odd[0] in text] == []
    assert all(f"b{ascii(odd)[1:-1]}c" in text for text in (shown[0], shown[-1]))


def test_start_and_bounds(run):
    model = "y = a * exp(-((x - m) / s)^2)"
    code, out, err = run(
        POINTS, model, "--start", "m=60,s=20", "--bounds", "s=0,25", "--bounds", "a=0,", "--json"
    )
    assert code == 0 and "ended on a bound: s = 25" in err
    assert json.loads(out)["params"]["s"] == {"value": 25, "stderr": None}
    code, _, err = run(POINTS, model, "--bounds", "s=25")
    assert code == 2 and "--bounds tau=0,10" in err


def test_a_time_constant_and_two_peaks_from_files_as_they_were_saved(run):
    model = "`Aktuell: Potenzial 1 (V)` ~ decay(`Aktuell: Zeit (s)`, 1)"
    params = json.loads(run(str(public("as-saved/bom_quoted_units.csv")), model, "--json")[1])["params"]
    assert params["tau1"]["value"] == pytest.approx(1.10, abs=0.01)
    path, model = (
        public("as-saved/xray_hash_comments_latin1.dat"),
        "`N [Imp/s]` ~ peaks(`theta/°`, 2) + spline(`theta/°`)",
    )
    params = json.loads(run(str(path), model, "--encoding", "latin-1", "--json")[1])["params"]
    assert [params[name]["value"] for name in ("center1", "center2")] == pytest.approx([20.3, 22.6], abs=0.05)


#: Each costs a plain fit time that it has no use for. Import such a module in the function that needs it.
NOT_FOR_A_PLAIN_FIT = """
    numba llvmlite scipy pandas pyarrow dask matplotlib jinja2 rich finufft fastexcel sklearn
    numpy.ma numpy.random numpy.fft
    .accumulate.kernel.products .accumulate.local .accumulate.separable
    .basis.parametric.components .basis.parametric.rational .cli.compare .cli.groups .cli.predict
    .dictionary.learning .fitting.folds .fitting.groups.run .fitting.many.run .io.cluster .io.sources.workbook
    .loop.reweighting .loop.shapes .loop.systems.interpolation .loop.systems.kernel
    .present.plot .present.report .result.calculus .result.storage
    .search.features .search.kernels .search.parameters .search.periods .search.subsets .search.tolerance
"""
#: A module takes about a millisecond, and a small fit in all about four hundred.
MOST_MODULES = 240


def test_a_plain_fit_imports_only_what_it_needs(tmp_path):
    rows = "".join(f"{x},{x * x + x * 37 % 11}\n" for x in range(50))
    (path := tmp_path / "rows.csv").write_text(f"x,y\n{rows}")
    code = (
        "import atexit, sys, basisfit.cli; atexit.register(lambda: print(*sys.modules)); basisfit.cli.run()"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, "fit", path, "y ~ poly(x, 2)"], text=True)
    imported = {name.removeprefix("basisfit") for name in printed.splitlines()[-1].split()}
    assert ".present.summary" in imported
    assert imported & set(NOT_FOR_A_PLAIN_FIT.split()) == set()
    assert sum(name.startswith(".") for name in imported) <= MOST_MODULES
