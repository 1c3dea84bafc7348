"""Intervals, and reading a curve backwards."""

import math

import numpy as np
import pytest
from scipy import stats

import basisfit as bf
from models import MODELS, fitted, quietly, table
from support import D, P

LINE = {"x": [0, 1, 2, 3, 4], "y": [0.1, 2, 3.9, 6.1, 7.9]}


def roots(fit, y):
    return [x for x, _, _ in fit.inverse(y)]


@pytest.mark.parametrize("weights", [None, [100] * 4])
def test_intervals(weights):
    fit = bf.fit("y ~ x", D, weights=weights)
    assert np.ravel(fit.interval([1.5])) == pytest.approx([1.959073, 6.040927], abs=1e-6)
    assert np.ravel(fit.interval([1.5], "observation")) == pytest.approx([-0.563652, 8.563652], abs=1e-6)


def test_unequal_weights_need_that_of_the_new_observation():
    fit = bf.fit("y ~ x", LINE, weights=[1, 2, 3, 4, 5])
    for call in (lambda: fit.interval([1.5], "observation"), lambda: fit.inverse(5)):
        with pytest.raises(bf.BasisfitError, match="Give weights="):
            call()
    for noise in ({"weights": 2}, {"sigma": 0.3}):
        [(_, lower, upper)] = fit.inverse(5, 0.9, **noise)
        below, above = fit.interval([lower, upper], "observation", 0.9, **noise)
        assert [above[0], below[1]] == pytest.approx([5, 5], rel=1e-12)


def test_a_line():
    assert bf.fit("y ~ x", LINE).inverse(5) == [pytest.approx((2.507614, 2.326925, 2.691048), abs=1e-6)]


@pytest.mark.parametrize("name", MODELS)
def test_every_root_and_the_ends_of_its_interval(name):
    fit = fitted(name)
    columns = fit.recipe.number_columns
    if len(columns) != 1 or fit.recipe.labels:
        with pytest.raises(bf.BasisfitError, match="one number or date"):
            fit.inverse(1)
        return
    x = table()[columns[0]]
    values = fit.predict(x.min() + (x.max() - x.min()) * np.linspace(0, 1, 20_001))
    y = 0.55 * values.min() + 0.45 * values.max()
    found = np.array(fit.inverse(y))
    assert len(found) == np.count_nonzero(np.diff(values > y))
    np.testing.assert_allclose(fit.predict(found[:, 0]), y, atol=1e-7)

    narrow = np.array(fit.inverse(y, level=0.02))
    assert (narrow[:, 1] < narrow[:, 0]).all() and (narrow[:, 0] < narrow[:, 2]).all()
    ends = narrow[:, 1:][np.isfinite(narrow[:, 1:])]
    bounds = np.array(quietly(fit.interval, ends, "observation", 0.02))
    assert len(ends) and np.abs(bounds - y).min(axis=0).max() < 1e-7


def test_a_tangent_once_and_a_close_pair_twice():
    fit, top = bf.fit("y ~ poly(x, 2)", P), 57 / 0.86
    peak = fit.predict([top])[0]
    assert roots(fit, peak) == pytest.approx([top], abs=1e-6)
    half = math.sqrt(1e-9 / 0.43)
    assert roots(fit, peak - 1e-9) == pytest.approx([top - half, top + half], abs=1e-8)
    assert roots(fit, peak + 1e-9) == []
    assert roots(fit, 216) == pytest.approx([40])


@pytest.mark.parametrize("power", [2, 3, 4, 5, 6])
def test_a_multiple_root_once(power):
    x = np.linspace(-1, 2, 40)
    assert roots(bf.fit(f"poly(x, {power})", x, (x - 0.3) ** power), 0) == pytest.approx([0.3], abs=0.01)


def test_random_polynomials_with_known_roots():
    random, x = np.random.default_rng(7), np.linspace(-1, 1, 60)
    for _ in range(15):
        known = np.sort(random.choice(np.arange(-9, 10), 5, replace=False)) / 10
        known = np.sort(np.append(known, known[2] + 1e-4))
        fit = bf.fit("poly(x, 6)", x, np.prod(x[:, None] - known, axis=1))
        assert roots(fit, 0) == pytest.approx(known, abs=1e-7)


def test_a_stray_x_hides_no_root():
    x = np.append(np.linspace(0, 1, 199), 1000)
    fit = bf.fit("poly(x, 8)", x, np.sin(9 * x))
    found = roots(fit, 0.5)[:4]
    assert found == pytest.approx(np.array([1, 5, 13, 17]) * math.pi / 54, abs=0.01)
    assert fit.predict(found) == pytest.approx(0.5, abs=1e-12)


def test_hundreds_of_cycles():
    x = np.append(np.random.default_rng(0).uniform(0, 300, 200), [0, 300])
    found = roots(bf.fit("fourier(x, 1, period=1)", x, np.cos(math.tau * x)), 0)
    np.testing.assert_allclose(found, 0.25 + np.arange(600) / 2, atol=1e-11)


def test_a_flat_stretch_is_one_entry():
    model = "spline(x, degree=1, knots=[1, 2, 3], penalty=0{})"
    assert bf.fit(model.format(""), range(5), [1, 2, 2, 2, 5]).inverse(2) == [pytest.approx((2, 1, 3))]
    [(x, lower, upper)] = bf.fit(model.format(", shape='increasing'"), range(5), [1, 3, 2, 4, 5]).inverse(2.5)
    assert lower <= 1 < x < 2 <= upper


def test_an_interval_that_never_closes_is_infinite():
    [(_, lower, upper)] = bf.fit("x", range(6), [1, -1, 1, -1, 1, -0.9]).inverse(0)
    assert (lower, upper) == (-math.inf, math.inf)


def test_thousands_of_roots_of_a_faint_wave_share_one_interval():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2000, 60)
    fit = bf.fit("fourier(x, 1, period=1)", x, 0.2 * np.sin(2 * np.pi * x) + rng.normal(size=60))
    roots = fit.inverse(fit.coef[0])
    assert len(roots) > 3500 and {each[1:] for each in roots} == {(-math.inf, math.inf)}


def test_an_interval_may_pass_the_end_of_the_data():
    [(x, _, upper)] = bf.fit("y ~ x", LINE).inverse(7.9)
    assert x < 4 < upper < 4.5


def test_a_pole_is_not_a_root():
    x = np.array([-2, -1, -0.5, 0.7, 1, 3])
    fit = bf.fit("I(1 / x)", x, 1 / x)
    assert roots(fit, 0.5) == pytest.approx([2])
    assert roots(fit, 0) == []
    assert roots(fit, -100) == pytest.approx([-0.01])


def test_computed_and_custom_columns():
    x = np.array([1, 2, 5, 10, 100])
    for model in ("poly(log(x), 2)", bf.custom("x", {"log": np.log})):
        assert roots(bf.fit(model, x, np.log(x)), 1) == pytest.approx([math.e], rel=1e-13)
    [(_, lower, _)] = bf.fit(bf.custom("x", {"root": np.sqrt}), x, [3, -1, 4, 1, 9]).inverse(2)
    assert lower == pytest.approx(0, abs=1e-12)


def test_dates_come_back_as_dates():
    fit = bf.fit("y ~ t", {"t": ["2024-03-01", "2024-03-03", "2024-03-08"], "y": [10, 14, 24]})
    assert roots(fit, 17) == [np.datetime64("2024-03-04T12:00")]


@pytest.mark.parametrize("y", [math.nan, math.inf, "5", [[1, 2]], [1, math.inf], None])
def test_y_must_be_numbers(y):
    with pytest.raises(bf.BasisfitError, match="one finite number"):
        fitted("line").inverse(y)


def test_a_monotone_spline_has_one_inverse_at_the_level_of_a_flat_end():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, 400)
        y = (x > 0) + rng.normal(0, 0.05, 400)
        fit = bf.fit('spline(x, k=40, shape="increasing")', x, y, through=[(x.min(), 0.05)])
        assert [len(fit.inverse(level)) for level in fit.predict([x.min(), -0.7, x.max()])] == [1, 1, 1]


def test_readings_just_beyond_the_standards():
    fit = bf.fit("x", range(5), [2.1, 4, 5.9, 8.1, 9.9])
    for y, x in [(2.05, -0.0051), (0, -1.0457)]:
        with pytest.warns(bf.BasisfitWarning, match="beyond the data: x reaches -"):
            [(found, lower, upper)] = fit.inverse(y)
        assert found == pytest.approx(x, abs=5e-5) and lower < found < upper
    assert fit.inverse(-1.9) == fit.inverse(13.9) == []  # Over half the span away.


def test_the_curve_is_followed_only_while_it_is_monotone_and_defined():
    x = np.linspace(0, 4, 20)
    assert quietly(roots, bf.fit("poly(x, 2)", x, (x - 5) ** 2), 0.25) == pytest.approx([4.5])
    assert quietly(roots, bf.fit("poly(x, 2)", x, (x - 2) ** 2), 9) == pytest.approx([-1, 5])
    for model in ("log(x)", bf.custom("x", {"log": np.log})):
        assert quietly(roots, bf.fit(model, x + 1, np.log(x + 1)), -0.5) == pytest.approx([math.exp(-0.5)])
    assert roots(bf.fit("I(1 / x)", x + 1, 1 / (x + 1)), -2) == []  # That lies past a pole.


def test_many_readings_at_once():
    fit, readings, weights = fitted("spline"), [1.0, 0.5, 99, 2.0], [1, 2, 3, 4]
    found = quietly(fit.inverse, readings, weights=weights)
    for own, y, weight in zip(found, readings, weights, strict=True):
        np.testing.assert_allclose(own, quietly(fit.inverse, y, weights=weight), rtol=1e-12)
    assert fit.inverse([]) == [] and np.isnan(fit.inverse([math.nan])).all()
    with pytest.raises(bf.BasisfitError, match="2 values for 4 readings"):
        fit.inverse(readings, sigma=[1, 2])


def test_the_mean_has_fieller_s_interval():
    fit = bf.fit("y ~ x", LINE, weights=[1, 2, 3, 4, 5])
    [(_, *ends)] = fit.inverse(5, kind="mean")
    gap = np.array([fit.coef[0] - 5, fit.coef[1]])
    form = np.outer(gap, gap) - stats.t.isf(0.025, 3) ** 2 * fit.cov
    assert ends == pytest.approx(np.sort(np.roots([form[1, 1], 2 * form[0, 1], form[0, 0]])))
