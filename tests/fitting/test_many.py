"""Each of many curves gets what an ordinary fit gives it alone."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import basisfit as bf
from basisfit.cli import main

ROWS = 240


def table(seed=0):
    rng = np.random.default_rng(seed)
    x, days = np.sort(rng.uniform(1, 3, ROWS)), np.datetime64("2024-01-01") + np.arange(ROWS)
    return {
        "x": x,
        "z": rng.normal(size=ROWS),
        "g": rng.choice(["a", "b", "c"], ROWS),
        "w": rng.uniform(0.5, 2, ROWS),
        "t": days,
    }


def noisy(truth, seed=1):
    rng = np.random.default_rng(seed)
    return truth + rng.normal(size=truth.shape) * rng.uniform(0.18, 0.22, truth.shape[1])


def lines(x, count):
    return noisy(np.linspace(5, 9, count) + np.outer(x, np.linspace(-1, 1, count)))


def waves(x, count, fastest=12):
    return noisy(5 + np.sin(np.outer(x, np.linspace(1, fastest, count))))


def assert_as_alone(fits, model, data, Y, curves, tolerance=1e-7, **options):
    new = {name: values[20:-20:9] for name, values in data.items()}
    predicted, rows = fits.predict(new), list(fits.table())
    for j in curves:
        alone = bf.fit(model, data, Y[:, j], **options)
        assert_allclose(predicted[:, j], alone.predict(new), atol=tolerance)
        assert_allclose(fits[j].stderr, alone.stderr, rtol=tolerance)
        found = [rows[j][name] for name in ("n", "r2", "residual_sd")]
        assert_allclose(found, [alone.n, alone.r2, alone.residual_sd], tolerance, 1e-12)
        if "edf" in rows[j]:
            assert rows[j]["edf"] == pytest.approx(alone.terms[0].edf, rel=tolerance)
        elif "poly(x)" not in str(model) and "spline" not in str(model):
            assert_allclose(fits.coef[j], alone.coef, rtol=tolerance, atol=tolerance)
            assert_allclose(fits.stderr[j], alone.stderr, rtol=tolerance)


def fitted_alone(fits):
    return len(fits) - sum(len(part.estimates.groups) for part in fits._parts)


@pytest.mark.parametrize("weights", [{}, {"weights": "w"}, {"sigma": 0.2}], ids=str)
@pytest.mark.parametrize(
    "model",
    [
        "poly(x, 5)",
        "g + x - 1",
        "poly(x, 2) * g + z",
        "t + fourier(t, 2, period='30d')",
        "spline(x, k=9)",
        "spline(x, k=9, penalty=0.01) - 1",
        "spline(x, k=7, penalty=0)",
        "spline(x) + z + g",
        "poly(x)",
    ],
)
def test_curves_share_one_factorisation(model, weights):
    data = table()
    Y = waves(data["x"], 30, 4) if "spline" in model else lines(data["x"], 30)
    fits = bf.fit_many(model, data, Y, noise="independent", **weights)
    assert fitted_alone(fits) <= 3 and list(fits) == list(range(30))
    assert_as_alone(fits, model, data, Y, range(1, 30, 7), 1e-6, noise="independent", **weights)


def test_it_is_polyfit_with_errors():
    x = table()["x"]
    coef, cov = np.polyfit(x, Y := lines(x, 2000), 3, cov=True)
    fits = bf.fit_many("poly(x, 3)", x, Y)
    assert fitted_alone(fits) < 10 and type(fits) is type(bf.fit_groups("z ~ x", table(), by="g"))
    assert_allclose(fits.coef, coef[::-1].T, atol=1e-9)
    assert np.isclose(fits.stderr, np.sqrt(cov.diagonal())[:, ::-1], rtol=1e-7).all(axis=1).mean() > 0.995


def test_each_spline_has_its_own_size_and_smoothness():
    data = {"x": np.linspace(1, 3, 600)}
    Y = waves(data["x"], 60, 40)
    Y[:, 5] += 4 * np.exp(-(((data["x"] - 2) / 0.02) ** 2))
    fits = bf.fit_many("spline(x)", data, Y, noise="independent")
    assert fitted_alone(fits) < 10 and "knots" in fits[5].formula
    assert len({len(fits[j].coef) for j in (0, 25, 40, 50, 59)}) > 1
    assert_as_alone(fits, "spline(x)", data, Y, [*range(0, 60, 9), 5], 1e-5, noise="independent")
    with pytest.raises(bf.BasisfitError, match="do not have the same columns"):
        _ = fits.coef


def test_each_has_its_own_degree():
    x, rng = np.linspace(-1, 1, 200), np.random.default_rng(5)
    Y = noisy(
        np.polynomial.legendre.legvander(x, 9)
        @ (rng.normal(size=(10, 90)) * (np.arange(10)[:, None] <= np.arange(90) % 10))
    )
    fits = bf.fit_many("poly(x)", x, Y, noise="independent")
    assert fitted_alone(fits) < 10
    degrees = [bf.fit("poly(x)", x, y, noise="independent").terms[0].degree for y in Y.T]
    assert [row["degree"] for row in fits.table()] == degrees and len(set(degrees)) > 7
    for j in range(0, 90, 7):
        assert list(fits.table())[j]["se(x)"] == pytest.approx(fits[j].stderr[1])


@pytest.mark.parametrize("model", ["poly(x, 2)", "spline(x, k=8)"])
def test_each_has_its_own_noise(model):
    data, rng = {"x": np.linspace(1, 3, 500)}, np.random.default_rng(2)
    Y = lines(data["x"], 2000)
    Y[:, 7] = lfilter([1], [1, -0.7], rng.normal(size=500))
    Y[:, 8] = rng.normal(size=500) * data["x"] ** 2
    fits = bf.fit_many(model, data, Y)
    assert fitted_alone(fits) < 20
    assert [fits[j].noise for j in (6, 7, 8)] == ["independent", "serial(x)", "varying(x)"]
    assert_as_alone(fits, model, data, Y, [6, 7, 8], 1e-6)


@pytest.mark.parametrize("model", ["poly(x, 3)", "log(y) ~ poly(x, 2)", "spline(x, k=8)"])
def test_each_has_its_own_gaps(model):
    data, rng = table(), np.random.default_rng(3)
    Y = lines(data["x"], 40)
    data["x"][3], Y[-9:, 10:25] = np.nan, np.nan
    Y[:, 25:][rng.random((ROWS, 15)) < 0.1] = np.nan
    fits = bf.fit_many(model, data, Y, noise="independent")
    assert fitted_alone(fits) == 15 * ("spline" in model)
    assert_as_alone(fits, model, data, Y, [1, 12, 30, 39], 1e-6, noise="independent")


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("1", {}),
        ("x", {"loss": "huber"}),
        ("x", {"sigma": "0.1 * log(y)"}),
        ("log(y) ~ x", {"sigma": 0.2}),
        ("x", {"sigma_x": 0.1, "sigma": 0.2}),
        ("x", {"through": [(2, 7)]}),
        ("spline(x, k=5) + spline(z, k=5)", {}),
        ("y = a * exp(-x / tau) + 5", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*χ²")
def test_any_model(model, options):
    data = table()
    Y = noisy(5 + np.outer(np.exp(-data["x"]), np.linspace(8, 20, 9)))
    options |= {"noise": "independent"}
    assert_as_alone(bf.fit_many(model, data, Y, **options), model, data, Y, [0, 8], 1e-4, **options)


def test_a_learned_basis():
    data = {"x": table()["x"]}
    Y = noisy(np.sin(np.outer(data["x"], [1, 4, 9])) @ np.random.default_rng(4).normal(size=(3, 80)))
    basis = bf.learn_basis(data["x"], Y)
    fits = bf.fit_many(basis.term("x") - 1, data, Y, noise="independent")
    assert fitted_alone(fits) == 0
    assert_allclose(fits.coef.T, basis.encode(Y), atol=1e-10)


@pytest.mark.parametrize("model", ["poly(x, 2)", "spline(x, k=6)"])
def test_one_bad_curve_does_not_stop_the_rest(model):
    x = table()["x"]
    Y = lines(x, 70)
    Y[:, 0], Y[:, 1], Y[5, 2], Y[:, 3], Y[:, 4], Y[:, 5] = 0, np.nan, np.inf, 1e200, 2.5, 3 * x
    with pytest.warns(bf.BasisfitWarning, match="3 of 70 curves could not be fitted"):
        fits = bf.fit_many(model, x, Y)
    assert list(fits.failures) == [1, 2, 3] and "row 5" in fits.failures[2] and len(fits) == 67
    assert (
        np.isnan(fits.coef[1:4]).all() and not fits.coef[0].any() and np.isnan(fits.predict(x)[:, 1:4]).all()
    )
    assert_allclose(fits.predict(x)[:, [0, 4, 5]], Y[:, [0, 4, 5]], atol=1e-9)
    assert_allclose(fits.coef[6:], [bf.fit(model, x, y).coef for y in Y.T[6:]], atol=1e-6)


def test_a_wrong_sigma_is_noted():
    x = table()["x"]
    Y = lines(x, 20)
    Y[:, 11:] *= 3
    with pytest.warns(bf.BasisfitWarning, match="9 of 20 curves gave a warning. In 11: χ²"):
        bf.fit_many("x", x, Y, sigma=0.2, noise="independent")


def test_it_keeps_its_own_copy():
    x = table()["x"]
    Y = np.asfortranarray(lines(x, 60), np.float32)
    fits, alone = bf.fit_many("x", x, Y, noise="independent"), bf.fit("x", x, Y[:, 9], noise="independent")
    x[:], Y[:] = 0, 0
    assert_allclose([fits[9].coef, fits.coef[9]], [alone.coef] * 2)


@pytest.fixture
def wide(tmp_path):
    x = table()["x"]
    frame = pd.DataFrame({"x": x} | {f"s{j}": y for j, y in enumerate(lines(x, 12).T)})
    frame.to_csv(tmp_path / "wide.csv", index=False)
    return frame, tmp_path / "wide.csv"


def test_wide_tables(wide):
    frame, path = wide
    names, alone = list(frame.columns[1:]), bf.fit("s3 ~ x", frame)
    for data, Y in [
        (frame, names),
        (path, names),
        (pl.from_pandas(frame), names),
        (frame.x, frame[names]),
        (frame, frame.columns[1:]),
    ]:
        fits = bf.fit_many("x", data, Y)
        assert list(fits) == names and fits["s3"].formula == alone.formula
        assert_allclose(fits.coef[3], alone.coef)
    assert bf.fit_many(".", frame, names)["s3"].formula == "s3 ~ x"
    assert bf.fit_many("log(y) ~ x", frame, names)["s3"].formula == "log(s3) ~ x"
    with pytest.raises(bf.BasisfitError, match="different pandas indexes"):
        bf.fit_many("x", frame, frame[names][::-1])


def test_a_bad_column_of_a_file(wide):
    frame, path = wide
    frame.loc[4, "s2"], frame["s5"] = -999, "text"
    frame.to_csv(path, index=False)
    with pytest.warns(bf.BasisfitWarning, match="2 of 12 curves"):
        fits = bf.fit_many("x", path, list(frame.columns[1:]))
    assert "-999" in fits.failures["s2"] and "text" in fits.failures["s5"] and len(fits) == 10


@pytest.mark.parametrize(("model", "curves", "count"), [("x", "*", 12), ("y ~ x", "s3,s1*", 4)])
def test_the_command(wide, capsys, model, curves, count):
    frame, path = wide
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(path), model, "--curves", curves, "--json"])
    rows = {row["curve"]: row for row in json.loads(capsys.readouterr().out)["groups"]}
    assert len(rows) == count and rows["s3"]["x"] == pytest.approx(np.polyfit(frame.x, frame.s3, 1)[0])


X = np.linspace(0, 1, 20)


@pytest.mark.parametrize(
    ("data", "Y", "message"),
    [
        (X, np.ones((9, 20)), "Y has 9 rows, but the data has 20.*Pass Y.T"),
        (X, np.ones((20, 0)), "Y has shape"),
        (X, np.ones((20, 2, 2)), "Y has shape"),
        (X, None, "Y has shape"),
        (X, [[1, 2], [3]], "rows of equal length"),
        (X, np.full((20, 9), np.nan), "no curve could be fitted"),
        (X + np.inf, np.ones((20, 9)), "^x is infinite"),
        ({"x": X, "a": X}, ["a", "x"], "both a curve and an input"),
        ({"x": X, "a": X}, ["a", "b"], "no column 'b'"),
    ],
)
def test_refusals(data, Y, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit_many("x", data, Y)


def test_very_many_levels_are_not_formed_as_columns():
    rng = np.random.default_rng(0)
    data, Y = {"x": rng.uniform(size=9000), "g": np.arange(9000) % 3000}, rng.normal(size=(9000, 8))
    tracemalloc.start()
    fits = bf.fit_many("x + factor(g)", data, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    x, y = (each.reshape(3, 3000, -1) - each.reshape(3, 3000, -1).mean(axis=0) for each in (data["x"], Y))
    assert_allclose(fits.coef[:, 1], np.sum(x * y, axis=(0, 1)) / np.sum(x * x))
    assert peak < 8 * 9000 * 3000 / 2
