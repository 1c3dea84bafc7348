"""Penalised fits with many coefficients: the short cuts that keep them quick must not change their answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import basisfit as bf
from basisfit.basis.spline import BSplines
from basisfit.solve import direct, factors, reml
from basisfit.solve.problem import Problem


def table(x, y):
    return {f"x{i}": each for i, each in enumerate(x)} | {"y": y}


@pytest.mark.parametrize("power", [1, 2.5])
@pytest.mark.parametrize("cells", [20, 200])
def test_the_modes_make_both_the_mass_and_the_curvature_diagonal(cells, power):
    edges = np.linspace(0, 1, cells + 1) ** power
    coding = BSplines(("x",), edges, 3, None).coding(whole=True)
    modes, (points, weights) = (
        BSpline(np.pad(edges, 3, "edge"), coding.free, 3),
        np.polynomial.legendre.leggauss(4),
    )
    x = (edges[:-1, None] + np.diff(edges)[:, None] * (points + 1) / 2).ravel()
    values, bends = modes(x), modes(x, 2)[:, 2:] / np.sqrt(coding.penalty[2:])
    assert_allclose(values.T * np.tile(weights / 2 / cells, cells) @ values, np.eye(cells + 3), atol=1e-9)
    assert_allclose(
        bends.T * np.outer(np.diff(edges), weights / 2).ravel() @ bends, np.eye(cells + 1), atol=1e-5
    )


def test_a_wide_search_ends_within_a_sliver_of_a_standard_error(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.beta(2, 3, (3, 4000))
    rows = table(x, np.sin(14 * x[0] * x[1]) + x[2] + rng.normal(0, 0.2, 4000))
    model, made = "y ~ spline(x0, k=26) * spline(x1, k=26) + spline(x2, k=10)", []
    cholesky = factors._cholesky
    monkeypatch.setattr(factors, "_cholesky", lambda m, **how: made.append(len(m)) or cholesky(m, **how))
    quick = bf.fit(model, rows, noise="independent")
    assert made.count(len(quick.coef)) <= 8

    monkeypatch.setattr(reml, "LEAST_GAIN", 0)
    monkeypatch.setattr(factors, "SINGLE", np.inf)
    lower, upper = bf.fit(model, rows, noise="independent").interval(rows)
    assert np.max(np.abs(quick.predict(rows) - (lower + upper) / 2) / (upper - lower)) < 0.03
    again = bf.fit(quick.formula, rows, noise="independent")
    assert_allclose(again.coef, quick.coef, atol=1e-9)
    assert again.edf == pytest.approx(quick.edf, rel=1e-10)


@pytest.mark.parametrize("fault", [None, "twice", "rounding"])
def test_qr_stands_in_for_the_svd_only_at_full_rank(fault):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(90, 121))
    rows[:, 1] = {None: rows[:, 1], "twice": rows[:, 0], "rounding": 1e-17 * rows[:, 1]}[fault]
    shrink = np.append(np.zeros(5), np.geomspace(1e-6, 1e6, 115))
    problem = Problem(rows.T @ rows, rows, 90, 90.0, noise=1e-15)
    found, expected = direct.solve(problem, shrink), direct._by_svd(problem, shrink)
    assert found.null.shape[1] == (fault is not None)
    assert_allclose(found.theta, expected.theta, atol=1e-9)
    assert_allclose(found.edf, expected.edf, atol=1e-9)


def test_the_size_that_is_kept_is_refined():
    rng = np.random.default_rng(2)
    x = rng.uniform(size=3000)
    rows = table([x, x + rng.normal(0, 1e-4, 3000)], np.sin(90 * x) + rng.normal(0, 0.1, 3000))
    fit = bf.fit("y ~ spline(x0) + spline(x1)", rows, noise="independent")
    assert len(fit.coef) > 70
    assert "refined" in fit.summary()


@pytest.mark.filterwarnings("ignore:predicting beyond")
def test_a_product_of_six_on_few_rows_starts_from_parabolas():
    rng = np.random.default_rng(4)
    x = rng.uniform(size=(6, 1300))
    truth = np.sin(5 * x[3]) + x[1] * x[2]
    rows = table(x[:, :300], truth[:300] + rng.normal(0, 0.2, 300))
    fit = bf.fit("y ~ " + " * ".join(f"spline(x{i})" for i in range(6)), rows, noise="independent")
    assert len(fit.coef) <= 1700
    assert np.std(fit.predict(table(x, truth)) - truth) < 0.2
    assert_allclose(bf.fit(fit.formula, rows, noise="independent").coef, fit.coef, atol=1e-6)
