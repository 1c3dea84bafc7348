"""tol= on tables."""

import numpy as np
import pytest

import basisfit as bf
from basisfit.sklearn import BasisRegressor

X = np.linspace(0, 2, 400)
TABLE = {"x": X, "y": np.exp(np.sin(3 * X))}


@pytest.mark.parametrize("loss", ["squared", "max", "huber"])
@pytest.mark.parametrize("tol", [0.3, 1e-2, 1e-5])
def test_the_degree_is_the_least_that_is_within_it(tol, loss):
    fit = bf.fit("y ~ poly(x)", TABLE, tol=tol, loss=loss)
    smaller = [f"y ~ poly(x, {n})" for n in range(1, fit.terms[0].degree)]
    lower = [bf.fit(model, TABLE, loss=loss, noise="independent").max_error for model in smaller[-4:]]
    assert np.abs(fit.residuals(TABLE)).max() <= tol < min(lower)
    assert fit.terms[0].name == "poly(x)" and fit.facts.options["tol"] == tol


@pytest.mark.parametrize("loss", ["squared", "max"])
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_a_spline_moves_its_knots_and_its_formula_refits(degree, loss):
    fit = bf.fit(f"y ~ spline(x, degree={degree})", TABLE, tol=2e-3, loss=loss)
    even = bf.fit(f"y ~ spline(x, degree={degree}, k={len(fit.coef) - 1}, penalty=0)", TABLE, loss=loss)
    assert np.abs(fit.residuals(TABLE)).max() <= 2e-3 < even.max_error
    np.testing.assert_array_equal(bf.fit(fit.formula, TABLE, loss=loss).coef, fit.coef)


def test_a_lookup_table_is_nearly_as_small_as_can_be():
    """A chord of length h, moved half way, is off by h² |f″| / 16."""
    x = np.geomspace(1, 100, 5000)
    cells = np.trapezoid(np.sqrt(1 / x**2 / 16e-4), x)
    assert len(bf.fit("spline(x, degree=1)", x, np.log(x), tol=1e-4, loss="max").coef) - 1 <= 1.03 * cells


def test_several_sizes_each_get_what_they_need():
    a, b = np.meshgrid(np.linspace(-1, 1, 25), np.linspace(0, 1, 20, endpoint=False))
    fit = bf.fit("poly(x1) * fourier(x2, period=1)", (a, b), a**5 * np.cos(4 * np.pi * b), tol=1e-9)
    assert (fit.terms[0].degree, fit.terms[1].harmonics) == (5, 2)


def test_with_a_shape_and_a_point():
    y = np.tanh(6 * (X - 1))
    fit = bf.fit('spline(x, degree=1, shape="increasing")', X, y, tol=0.01, through=[(1, 0)])
    assert fit.max_error <= 0.01 and np.diff(fit.predict(X)).min() >= -1e-12
    assert fit.predict([1]) == pytest.approx(0, abs=1e-12)


def test_it_works_wherever_options_do():
    degree = bf.fit("y ~ poly(x)", TABLE, tol=0.01, loss="max").terms[0].degree
    grouped = bf.fit_groups("y ~ poly(x)", TABLE | {"g": "a"}, by="g", tol=0.01, loss="max")["a"]
    compared = bf.compare(["y ~ poly(x)"], TABLE, tol=0.01, loss="max").best
    estimator = BasisRegressor("poly(x1)", tol=0.01, loss="max").fit(X[:, None], TABLE["y"]).fit_
    assert {each.terms[0].degree for each in (grouped, compared, estimator)} == {degree}


@pytest.mark.parametrize("model", ["poly(x)", "spline(x)", "poly(x, 3)"])
def test_one_that_cannot_be_met_says_what_was_reached(model):
    x, y = np.repeat(X[::10], 2), np.tile([0.0, 0.5], 40)
    with pytest.raises(
        bf.BasisfitError, match=r"cannot reach tol=0\.1: at best its largest error was 0\.25,"
    ):
        bf.fit(model, x, y, tol=0.1)


@pytest.mark.parametrize("model", ["poly(x)", "spline(x)", "rational(x)"])
def test_a_curve_may_rise_and_fall_in_a_gap(model):
    x = np.append(X[:80], X[-80:])
    assert bf.fit(model, x, np.sin(4.5 * x), tol=1e-3, loss="max").max_error <= 1e-3


def test_a_polynomial_may_not_meet_it_by_swinging_between_the_rows():
    with pytest.raises(bf.BasisfitError, match="cannot reach"):
        bf.fit("poly(x)", X[::16], np.random.default_rng(0).normal(size=25), tol=1e-3)


@pytest.mark.parametrize("tol", [0, -1, np.nan, "0.1"])
def test_it_must_be_a_positive_number(tol):
    with pytest.raises(bf.BasisfitError, match="tol must be a number above 0"):
        bf.fit("y ~ poly(x)", TABLE, tol=tol)


@pytest.mark.parametrize("tol", [1e-2, 1e-4])
def test_a_lookup_table_has_one_entry_for_each_corner(tol):
    x = np.linspace(-3, 9, 2000)
    y = np.interp(x, [-3, -1.234, 4.1, 9], [2, 2, -5, 1])
    fit = bf.fit("spline(x, degree=1)", x, y, tol=tol, loss="max")
    assert len(fit.coef) == 4
    assert np.abs(fit.predict(x) - y).max() <= tol
