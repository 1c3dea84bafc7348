"""Ranking models, in Python and from the command."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import basisfit as bf
from basisfit.cli import main
from support import P, public


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 40)
    noise, z, w = rng.normal(0, 0.1, 40), rng.normal(size=40), rng.uniform(0.5, 2, 40)
    return pd.DataFrame({"x": x, "z": z, "w": w, "y": x**2 + noise})


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as ending:
        main(list(map(str, arguments)))
    return ending.value.code, *capsys.readouterr()


@pytest.mark.filterwarnings("ignore:predicting beyond")
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("model", "ridge"), [("y ~ poly(x, 3) + z", 0), ("y ~ x * z - 1", 0), ("y ~ x + z", 5)]
)
def test_leave_one_out_error_is_that_of_refitting(frame, model, ridge, weights):
    options = {"weights": weights, "ridge": ridge}
    errors = [bf.fit(model, frame.drop(i), **options).residuals(frame.loc[[i]])[0] for i in frame.index]
    (row,), fit = bf.compare([model], frame, **options), bf.fit(model, frame, **options)
    assert row["loo"] == pytest.approx(np.average(np.square(errors), weights=weights and frame.w) ** 0.5)
    assert (row["aic"], row["bic"], row["n"]) == (fit.aic, fit.bic, 40)


@pytest.mark.filterwarnings("ignore:predicting beyond")
def test_leave_one_out_error_of_a_kernel(frame, monkeypatch):
    model = "y ~ kernel(x, width=1, penalty=0.05)"
    errors = [bf.fit(model, frame.drop(i)).residuals(frame.loc[[i]])[0] for i in frame.index]
    assert bf.compare([model], frame)["loo"] == pytest.approx([np.mean(np.square(errors)) ** 0.5])
    monkeypatch.setattr("basisfit.fitting.validation.MOST_KERNEL_ROWS", 0)
    assert bf.compare([model], frame)["loo"] == pytest.approx([np.mean(np.square(errors)) ** 0.5], rel=0.3)


def test_ranking(frame):
    models = ["y ~ x", "y ~ poly(x, 9)", "y ~ poly(x)", "y ~ spline(x)", "y ~ kernel(x)", "y ~ 1"]
    ranking = bf.compare(models, frame)
    assert ranking["model"][0] == "y ~ poly(x)"
    assert ranking["model"][-2:] == ["y ~ x", "y ~ 1"]
    assert (np.diff(ranking["loo"]) >= 0).all()
    assert ranking.best.formula == "y ~ poly(x, 2)"
    assert list(ranking.fits) == ranking["model"]


def test_leverage_from_a_sample_is_close(monkeypatch):
    x, noise = np.random.default_rng(0).normal(size=(2, 30_000))
    (exact,) = bf.compare(["poly(x, 2)"], x, noise)["loo"]
    monkeypatch.setattr("basisfit.fitting.validation.MOST_WORK", 0)
    assert bf.compare(["poly(x, 2)"], x, noise)["loo"] == pytest.approx([exact], rel=1e-4)


def test_exact_fits_tie_and_interpolation_predicts_nothing():
    ranking = bf.compare({"five": "y ~ poly(x, 5)", "three": "y ~ poly(x, 3)", "two": "y ~ poly(x, 2)"}, P)
    assert ranking["model"] == ["two", "three", "five"]
    assert ranking["loo"][2] == np.inf


def test_every_model_gets_the_same_rows(frame):
    frame["t"] = pd.date_range("2024-01-01", periods=40)
    frame.loc[:2, "z"], frame.loc[5, "t"] = np.nan, pd.NaT
    ranking = bf.compare(["y ~ x", "y ~ x + z", "y ~ t"], frame)
    assert ranking["n"] == [36] * 3
    line = ranking.fits["y ~ x"]
    assert line.coef == pytest.approx(bf.fit("y ~ x", frame.dropna()).coef)
    assert line.predict([1.0]) == pytest.approx([line.coef.sum()])
    assert len(line.residuals(frame[["x", "y"]])) == 40
    assert "lack of a value that one of them uses: 4" in str(ranking)


def test_a_failure_is_reported_and_costs_the_others_no_rows(frame):
    frame["id"] = [None, *map("row {}".format, range(39))]
    with pytest.warns(bf.BasisfitWarning, match="not fitted"):
        ranking = bf.compare(["y ~ log(z)", "y ~ id", "y ~ x", "y ~ poly(", "y ~ xx"], frame)
    assert ranking["n"] == [40, None, None, None, None]
    assert "log(z) is undefined" in ranking.failures["y ~ log(z)"]
    assert "y ~ xx: not fitted: no column 'xx'" in str(ranking)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["y ~ x", "log(w) ~ x"], {}, "different left sides"),
        ("y ~ x", {}, "list of models"),
        ([], {}, "at least one"),
        (["y ~ q"], {}, "none of the models"),
        (["y ~ x"], {"weight": "w"}, "no option weight="),
        (["y ~ x"], {"cv": 1}, 'cv, unless it is "forward"'),
        (["y ~ x"], {"cv": "back"}, 'cv, unless it is "forward"'),
        (["y ~ x"], {"cv": 41}, "more folds than the 40 rows"),
    ],
)
def test_refusals(frame, models, options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.compare(models, frame, **options)


def test_the_table_converts_and_escapes(frame):
    frame = frame.rename(columns={"x": "<b>\x1b"})
    ranking = bf.compare([bf.poly("<b>\x1b", 2), bf.poly("z", 1)], frame, "y")
    for converted in (pd.DataFrame(ranking), pl.DataFrame(ranking), ranking.to_pandas(), ranking.to_polars()):
        assert list(converted.columns) == list(ranking.columns)
        assert list(converted["loo"]) == list(ranking["loo"])
    assert "&lt;b&gt;" in ranking._repr_html_()
    assert "<b>" not in ranking._repr_html_()
    assert "\x1b" not in str(ranking)


def test_the_command(frame, tmp_path, capsys):
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    code, out, _ = run(capsys, "compare", path, "y ~ x", "y ~ poly(x, 2)", "y ~ nothing")
    assert code == 0
    assert out.splitlines()[1].startswith("y ~ poly(x, 2)")
    assert "no column 'nothing'" in out
    rows = json.loads(run(capsys, "compare", path, "y ~ x", "y ~ poly(x)", "--json")[1])["models"]
    assert [row["formula"] for row in rows] == ["y ~ poly(x, 2)", "y ~ x"]


@pytest.mark.parametrize(
    ("curve", "term"),
    [
        (lambda x: x**3, "poly(x, 3)"),
        (np.log, "log(x)"),
        (lambda x: np.sin(30 * x), "fourier(x, 1, period=0.209"),
    ],
)
def test_fit_with_no_model(tmp_path, capsys, curve, term):
    rng = np.random.default_rng(1)
    x = rng.uniform(0.01, 3, 120)
    pd.DataFrame({"x": x, "y": curve(x) + rng.normal(0, 0.01, 120)}).to_csv(tmp_path / "a.csv", index=False)
    code, out, err = run(capsys, "fit", tmp_path / "a.csv", "--json")
    assert code == 0
    assert term in json.loads(out)["formula"]
    assert "\nspline(x) " in err
    assert "Warning" not in err


def test_fit_with_no_model_leaves_out_names_and_weights(frame, tmp_path, capsys):
    frame.insert(0, "name", [f"row {i}" for i in range(40)])
    frame[["name", "x", "z", "y", "w"]].assign(w=frame.w).to_csv(tmp_path / "a.csv", index=False)
    code, out, err = run(capsys, "fit", tmp_path / "a.csv", "--json", "--weights", "w")
    assert (code, json.loads(out)["formula"][:4]) == (0, "y ~ ")
    assert "left out name, which has too many levels" in err
    frame[["x", "name"]].to_csv(tmp_path / "b.csv", index=False)
    code, _, err = run(capsys, "fit", tmp_path / "b.csv")
    assert (code, "does not hold numbers" in err) == (2, True)


def test_a_far_better_model_is_kept_in_spite_of_its_warning(capsys):
    out = run(capsys, "fit", public("real/seattle_temps_hourly.csv"), "--json")[1]
    assert json.loads(out)["terms"][1]["period"] == pytest.approx(1, rel=1e-3)


def test_fits_are_not_models(frame):
    with pytest.raises(bf.BasisfitError, match="Give each fit's formula"):
        bf.compare([bf.fit("y ~ x", frame)], frame)


def test_the_motorcycle_gets_a_spline(capsys):
    assert "spline(times" in json.loads(run(capsys, "fit", public("real/mcycle.csv"), "--json")[1])["formula"]
