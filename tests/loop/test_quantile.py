"""Quantile fits reach the optimum of the linear programme, however the rows are held."""

from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import basisfit as bf
from basisfit.loop.quantile import exact, near

pytestmark = pytest.mark.filterwarnings("ignore:about .* rows lie beyond")

RESPONSES = {
    "varying": lambda rng, x: x + (0.05 + x) * rng.normal(size=len(x)),
    "cauchy": lambda rng, x: 1e6 + rng.standard_cauchy(len(x)),
    "counts": lambda rng, x: rng.poisson(2, len(x)) * 1.0,
    "mostly_zero": lambda rng, x: np.maximum(0, x - 1 + rng.normal(size=len(x))),
}


def table(kind, n, seed=0):
    """One level has a single row, which a sample will miss."""
    rng = np.random.default_rng(seed)
    x, g = rng.uniform(0, 1, n), rng.choice(list("abc"), n)
    g[5] = "d"
    return {"x": x, "g": g, "w": rng.uniform(0.5, 2, n), "y": RESPONSES[kind](rng, x)}


def pinball(residuals, tau, costs=1.0):
    return np.sum(costs * residuals * (tau - (residuals < 0)))


def least(matrix, y, tau, costs=1.0):
    """By the dual programme."""
    bounds = np.broadcast_to(np.outer(costs, [tau - 1, tau]), (len(y), 2))
    return -linprog(np.median(y) - y, A_eq=matrix.T, b_eq=np.zeros(matrix.shape[1]), bounds=bounds).fun


@pytest.mark.parametrize(
    ("kind", "n"), [*product(RESPONSES, [9, 400]), ("varying", 12_000), ("counts", 12_000)]
)
@pytest.mark.parametrize(("model", "tau", "weights"), [("poly(x, 3)", 0.5, None), ("x + g", 0.93, "w")])
def test_the_loss_is_least(model, tau, weights, kind, n):
    data = table(kind, n)
    fit, costs = bf.fit(f"y ~ {model}", data, quantile=tau, weights=weights), data.get(weights, 1.0)
    expected = least(fit.matrix(data), data["y"], tau, costs)
    assert pinball(fit.residuals(data), tau, costs) == pytest.approx(expected, rel=1e-8, abs=1e-9)
    assert fit.loss == pytest.approx(expected, rel=1e-8, abs=1e-9)


def test_a_row_counts_by_one_over_its_sigma():
    data = table("varying", 200)
    fit = bf.fit("y ~ x", data, quantile=0.3, sigma="w")
    assert fit.loss == pytest.approx(least(fit.matrix(data), data["y"], 0.3, 1 / data["w"]), rel=1e-9)


def test_a_wide_spline_is_summed_by_the_compiled_loops():
    data = table("varying", 4_200)
    fit = bf.fit("y ~ spline(x, k=120, penalty=0)", data, quantile=0.2)
    assert fit.loss == pytest.approx(least(fit.matrix(data), data["y"], 0.2), rel=1e-9)


@pytest.mark.parametrize("n", [300, 12_000])
def test_how_far_a_row_lies_beyond_the_curve_is_of_no_account(n):
    data = table("varying", n)
    fits = [
        bf.fit("poly(x, 2)", data["x"], np.append(far, data["y"][1:]), quantile=0.7) for far in (50, 9.9e37)
    ]
    assert_allclose(fits[1].coef, fits[0].coef, rtol=1e-8)
    assert_allclose(fits[1].stderr, fits[0].stderr, rtol=0.02)


def test_groups_of_very_different_sizes_each_get_their_own_quantile():
    rng, g = np.random.default_rng(1), np.repeat([0, 1], [201, 31])
    y = rng.lognormal(size=len(g)) * 1e8**g
    fit = bf.fit("y ~ factor(g)", {"g": g, "y": y}, quantile=0.5)
    assert_allclose(fit.predict({"g": [0, 1]}), [np.median(y[:201]), np.median(y[201:])], rtol=1e-6)


@pytest.mark.parametrize("kind", ["varying", "counts"])
def test_the_rows_that_are_kept_are_bounded(kind, monkeypatch):
    data, sizes, merged = table(kind, 150_000), [], near.Near.thinned
    whole = bf.fit("y ~ x + g", data, quantile=0.75)
    monkeypatch.setattr(exact, "MOST_NUMBERS", 30 * 1_500)
    monkeypatch.setattr(near.Near, "thinned", lambda *given: sizes.append(found := merged(*given)) or found)
    assert bf.fit("y ~ x + g", data, quantile=0.75).loss == pytest.approx(whole.loss, rel=1e-10)
    assert max(each.rows.size for each in sizes) <= 1_500
    assert any(each.limit < 1 for each in sizes)


def test_dask_and_a_file_give_the_same_fit(tmp_path):
    frame = pd.DataFrame(table("varying", 25_000))
    frame.loc[::50, "x"] = np.nan
    frame.to_parquet(tmp_path / "rows.parquet")
    sources = frame, dd.from_pandas(frame, npartitions=3), tmp_path / "rows.parquet"
    first, *others = (bf.fit("y ~ poly(x, 2) + g", each, quantile=0.9) for each in sources)
    for fit in others:
        assert_allclose([fit.coef, fit.stderr], [first.coef, first.stderr], rtol=1e-7)


def test_a_shape_is_held_at_the_least_loss():
    x = np.linspace(0, 1, 150)
    y = np.sin(9 * x) + 2 * x + np.random.default_rng(2).normal(0, 0.3, 150)
    fit = bf.fit('spline(x, k=8, penalty=0, shape="increasing")', x, y, quantile=0.8)
    places = np.linspace(0, 1 - 1e-7, 1000)
    slopes, rows = (fit.matrix(places + 1e-7) - fit.matrix(places)) / 1e-7, fit.matrix(x)
    assert fit.derivative(places).min() > -1e-11
    found = linprog(
        np.append(-y, np.zeros(1000)),
        A_eq=np.vstack([rows, slopes]).T,
        b_eq=np.zeros(8),
        bounds=[(-0.2, 0.8)] * 150 + [(0, None)] * 1000,
    )
    assert pinball(fit.residuals(x, y), 0.8) == pytest.approx(-found.fun, rel=1e-5)
    assert "The shape binds" in fit.summary()


@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_a_shape_is_held_alike_in_any_units(unit):
    x = np.linspace(0, 1, 600)
    y = np.sin(9 * x) + 2 * x + np.random.default_rng(3).normal(0, 0.3, 600)
    model = 'spline(x, k=45, penalty=0, shape="increasing")'
    plain, scaled = (
        pinball(bf.fit(model, x, y * each, sigma=0.3 * each, quantile=0.8).residuals(x, y * each), 0.8) / each
        for each in (1.0, unit)
    )
    assert scaled == pytest.approx(plain, rel=1e-6)
