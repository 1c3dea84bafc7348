"""Penalised fits with many coefficients: the short cuts that keep them quick must not change their answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import basisfit as bf
from basisfit.accumulate.dense import merge_triangles
from basisfit.basis.spline import BSplines
from basisfit.core.arrays import congruent, times_triangle
from basisfit.data.expression import Expression
from basisfit.loop import sandwich
from basisfit.noise.serial import Serial
from basisfit.search.noise import likelihood
from basisfit.solve import direct, factors, reml
from basisfit.solve.efficiency import effective
from basisfit.solve.problem import Problem
from basisfit.solve.significance import smooth_statistics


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
    cholesky = factors.cholesky
    monkeypatch.setattr(factors, "cholesky", lambda m, **how: made.append(len(m)) or cholesky(m, **how))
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
    problem = Problem(rows.T @ rows, rows, 90, 90.0, rounding=1e-15)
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


def test_beside_a_margin_with_many_knots_the_others_start_as_lines():
    rng = np.random.default_rng(5)
    x = rng.uniform(size=(5, 400))
    rows = table(x, np.sin(9 * x[0]) + x[1] + rng.normal(0, 0.2, 400))
    model = "y ~ spline(x0, k=12) * " + " * ".join(f"spline(x{i})" for i in range(1, 5))
    assert len(bf.fit(model, rows, noise="independent").coef) <= 750


@pytest.mark.filterwarnings("ignore:predicting beyond")
def test_a_product_of_six_on_few_rows_starts_from_parabolas():
    rng = np.random.default_rng(4)
    x = rng.uniform(size=(6, 1300))
    truth = np.sin(5 * x[3]) + x[1] * x[2]
    rows = table(x[:, :300], truth[:300] + rng.normal(0, 0.2, 300))
    fit = bf.fit("y ~ " + " * ".join(f"spline(x{i})" for i in range(6)), rows, noise="independent")
    assert len(fit.coef) <= 750
    assert np.std(fit.predict(table(x, truth)) - truth) < 0.2
    assert_allclose(bf.fit(fit.formula, rows, noise="independent").coef, fit.coef, atol=1e-6)


@pytest.mark.filterwarnings("ignore:predicting beyond")
@pytest.mark.parametrize("count", [2, 3])
def test_idle_margins_make_room_for_the_one_that_needs_it(count):
    rng = np.random.default_rng(5)
    x = rng.uniform(size=(count, 1500))
    truth = np.sin(130 * x[0]) + x[1]
    rows = table(x[:, :500], truth[:500] + rng.normal(0, 0.05, 500))
    fit = bf.fit("y ~ " + " * ".join(f"spline(x{i})" for i in range(count)), rows)
    assert len(fit.coef) <= 750
    assert np.median(np.abs(fit.predict(table(x, truth)) - truth)) < 0.03
    assert_allclose(bf.fit(fit.formula, rows).coef, fit.coef, atol=1e-6)


def test_levels_that_share_a_fine_curve_get_more_coefficients_than_rows():
    rng = np.random.default_rng(6)
    x, g = rng.uniform(size=600), rng.integers(0, 12, 600)
    rows = {"x": x, "g": g.astype(str), "y": np.sin(190 * x) + rng.normal(0, 0.05, 600)}
    assert np.std(bf.fit("y ~ g * spline(x)", rows).predict(rows) - np.sin(190 * x)) < 0.04


@pytest.mark.parametrize(
    "shape", [np.triu, np.tril, np.asarray, lambda root: root[:, :430] * (root[0, :430] > 0)]
)
def test_products_that_skip_a_triangles_zeros_are_the_plain_ones(shape):
    values, root = np.random.default_rng(7).normal(size=(2, 470, 470))
    values, root = values + values.T, shape(root)
    assert_allclose(times_triangle(values, root), values @ root, atol=1e-10)
    assert_allclose(congruent(values, root), root.T @ values @ root, atol=1e-9)


@pytest.mark.parametrize("size", [20, 150])
def test_the_effective_problem_has_the_information_of_generalised_least_squares(size):
    """With more functions than rows, the sums tell all that the rows do."""
    rng, n = np.random.default_rng(8), size // 2
    rows, covariance = rng.normal(size=(n, size + 1)), 0.7 ** np.abs(np.subtract.outer(range(n), range(n)))
    meat = rows[:, :-1].T @ covariance @ rows[:, :-1]
    found = effective(Problem(rows.T @ rows, None, n, n, meat=meat)).gram
    assert_allclose(found, rows.T @ np.linalg.solve(covariance, rows), atol=1e-5 * size)


def test_a_test_of_more_functions_than_rows_is_that_of_the_fitted_values():
    rng = np.random.default_rng(9)
    columns, root, theta = rng.normal(size=(40, 130)), rng.normal(size=(130, 140)), rng.normal(size=130)
    left, values, _ = np.linalg.svd(columns @ root)
    expected = np.sum((columns @ theta @ left / values)[:7] ** 2)
    assert smooth_statistics(theta, root, columns.T @ columns, 7.0) == ([pytest.approx(expected)], 7)


@pytest.mark.parametrize(("n", "loudest", "tolerance"), [(1500, 1.6, 0.1), (1500, 30, 1e-9), (180, 30, 1e-3)])
def test_the_bias_of_a_wide_fit_follows_a_level_that_varies_much(monkeypatch, n, loudest, tolerance):
    rng = np.random.default_rng(10)
    x = rng.uniform(size=(2, n))
    rows = table(x, np.sin(9 * x[0] * x[1]) + rng.normal(0, 0.02, n) * loudest ** x[0])

    def errors(many):
        monkeypatch.setattr(sandwich, "MANY_FUNCTIONS", many)
        fit = bf.fit("y ~ spline(x0, k=16) * spline(x1, k=16)", rows, noise="varying(x0)")
        return fit.predict(rows, stderr=True)[1]

    assert np.quantile(np.abs(errors(100) / errors(1000) - 1), 0.95) < tolerance


def test_a_robust_surface_settles_on_steps_without_noise():
    x = np.array([np.arange(450) / 450, np.random.default_rng(11).gamma(3, size=450)])
    rows = table(x, np.floor(7 * x[0]) % 3)
    fit = bf.fit("y ~ spline(x0) * spline(x1)", rows, loss="huber")
    assert fit.noise == "independent"
    assert np.median(np.abs(fit.residuals(rows))) < 1e-3


def test_a_curve_through_every_row_has_their_degrees_of_freedom_however_ill_conditioned():
    rows = np.exp(-3000 * np.subtract.outer(np.linspace(0, 1, 100), np.linspace(0, 1, 201)) ** 2)
    root = factors.Factor(Problem(rows.T @ rows, rows, 100, 100.0), np.full(200, 1e-18)).root
    assert np.sum(1 - 1e-18 * np.vecdot(root, root)) == pytest.approx(100, abs=1e-6)


def test_held_weights_find_the_correlation_that_a_search_at_every_trial_does(monkeypatch):
    rng, n = np.random.default_rng(0), 100
    t, z, ranks = np.linspace(0, 1, n), rng.uniform(size=n), np.arange(1, 81)
    columns = np.vstack([np.ones(n), *(np.cos(np.pi * np.outer(ranks, x)) for x in (t, z))])
    y = np.sin(6 * z) + np.abs(z - 0.5) + 0.1 * rng.normal(size=n).cumsum()
    diagonals = np.pad(np.kron(np.eye(2), ranks**4.0), ((0, 0), (1, 0)))
    found = []
    for costly in likelihood.COSTLY_COLUMNS, 1000:
        monkeypatch.setattr(likelihood, "COSTLY_COLUMNS", costly)
        rows = likelihood.Likelihood(np.vstack([columns, y]), diagonals, np.append(np.inf, np.ones(n - 1)))
        found.append(rows.best(Serial(Expression.column("t"))))
    (held, held_dof), (searched, dof) = found
    assert held.score == pytest.approx(searched.score, abs=0.3)
    assert held_dof == pytest.approx(dof, abs=1.5)


@pytest.mark.parametrize("count", [110, 120])
def test_a_wide_triangle_or_fewer_plain_rows_merge_with_further_rows(count):
    a, b = np.split(np.random.default_rng(1).normal(size=(150, 120)), [count])
    a = np.triu(a) if count == 120 else a
    merged = merge_triangles(a, b)
    assert not np.tril(merged, -1).any()
    assert_allclose(merged.T @ merged, a.T @ a + b.T @ b, atol=1e-10)
