"""Particular combinations of options, each with the answer that it must give."""

from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import basisfit as bf
from grid.axes import Case

pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")


def generators(count):
    return map(np.random.default_rng, range(count))


def wavy(n=60):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 6, (2, n))
    return {"x": x, "z": z, "y": np.sin(x) + z + rng.normal(0, 0.1, n)}


@pytest.mark.parametrize("loss", ["tukey", "huber"])
def test_a_robust_period_beside_a_trend_is_as_good_as_that_of_least_squares(loss):
    model, covered = "y ~ poly(t, 3) + fourier(t, 1, period=(3, 12))", 0
    for rng in generators(8):
        t = np.sort(rng.uniform(0, 12, 300))
        table = {"t": t, "y": np.sin(2 * np.pi * t / 7) + 0.05 * t + rng.normal(0, 0.1, 300)}
        plain, robust = bf.fit(model, table).terms[1], bf.fit(model, table, loss=loss).terms[1]
        assert robust.period == pytest.approx(plain.period, abs=plain.period_stderr)
        assert robust.period_stderr == pytest.approx(plain.period_stderr, rel=0.3)
        covered += abs(robust.period - 7) < 1.96 * robust.period_stderr
    assert covered >= 6


def test_compare_ranks_by_the_loss_that_was_asked_for():
    for rng in generators(8):
        x = rng.uniform(0, 2, 200)
        y = x**2 + rng.normal(0, 0.05, 200)
        y[:10] += 50
        ranking = bf.compare(["y ~ x", "y ~ poly(x, 2)"], {"x": x, "y": y}, loss="tukey")
        assert ranking.best.formula == "y ~ poly(x, 2)"


def test_an_outlier_at_the_end_does_not_raise_a_robust_degree():
    x, degrees = np.linspace(0, 1, 100), []
    for rng in generators(10):
        y = 1 - np.exp(-3 * x) + rng.normal(0, 0.1, 100)
        y[-1] += 5
        fit = bf.fit("poly(x)", x, y, loss="tukey")
        assert fit.predict([1.0])[0] == pytest.approx(0.95, abs=0.3)
        degrees.append(fit.terms[0].degree)
    assert sum(degree in (2, 3) for degree in degrees) >= 8, degrees


def test_a_known_noise_level_counts_in_the_choice_of_degree():
    x, sigma = np.linspace(-1, 1, 6), np.full(6, 0.001)
    for rng in generators(20):
        y = np.polyval(rng.normal(size=5), x) + rng.normal(0, sigma)
        fit = bf.fit("poly(x)", x, y, sigma=sigma)
        assert np.sum((fit.residuals(x, y) / sigma) ** 2) < 50


def test_a_known_noise_level_counts_in_aic():
    table, sigma = wavy(), np.full(60, 0.1)
    line, cubic = (bf.fit(f"y ~ poly(x, {degree}) + z", table, sigma=sigma) for degree in (1, 3))
    chi2 = [np.sum((fit.residuals(table) / sigma) ** 2) for fit in (line, cubic)]
    assert line.aic - cubic.aic == pytest.approx(chi2[0] - chi2[1] - 2 * 2)


def test_a_kernel_on_few_rows_has_a_sensible_interval_or_none():
    for rng in generators(20):
        x = rng.uniform(size=8)
        fit = bf.fit("kernel(x)", x, np.sin(6 * x) + rng.normal(0, 0.1, 8))
        lower, upper = fit.interval(np.linspace(x.min(), x.max(), 30))
        assert np.isnan([lower, upper]).all() or ((lower < upper) & (upper - lower < 100)).all()


def test_an_interpolating_kernel_has_no_standard_errors():
    x = np.arange(11.0)
    fit = bf.fit("kernel(x, penalty=0)", x, np.sin(x))
    assert np.isnan(fit.stderr).all()
    assert np.isnan(fit.interval([2.5, 7.5])).all()


def test_no_fixed_points_are_the_same_as_none():
    table, new = wavy(), {"x": np.linspace(-3, 9, 25)}
    empty, plain = bf.fit("y ~ kernel(x)", table, through=[]), bf.fit("y ~ kernel(x)", table)
    assert empty.formula == plain.formula
    assert_array_equal(empty.interval(new), plain.interval(new))


@pytest.mark.parametrize("ridge", [1, "auto"])
@pytest.mark.parametrize("slope", [0, 1])
def test_selection_combines_with_a_ridge_and_a_spline_that_grows(ridge, slope):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 6, (2, 400))
    table = {"x": x, "z": z, "y": np.sin(8 * x) + slope * z + rng.normal(0, 0.1, 400)}
    fit = bf.fit("y ~ spline(x) + z", table, select="forward", ridge=ridge)
    assert fit.coef[-1] == pytest.approx(slope, rel=0.02)
    assert fit.residual_sd == pytest.approx(0.1, rel=0.2)


def test_a_factor_of_one_level_times_a_spline_is_the_spline():
    table = wavy() | {"g": np.full(60, "a")}
    expected = bf.fit("y ~ spline(x)", table).predict(table)
    assert_allclose(bf.fit("y ~ g * spline(x)", table).predict(table), expected, atol=1e-6)


def test_a_group_with_one_level_is_fitted_with_the_rest():
    table = wavy(120) | {"g": np.array(["a"] * 90 + ["b"] * 30), "site": np.repeat([1, 2], 60)}
    groups = bf.fit_groups("y ~ g * spline(x)", table, by="site")
    assert [groups[site].n for site in groups] == [60, 60]


@pytest.mark.parametrize("loss", ["huber", "tukey"])
def test_a_robust_kernel_on_constant_y_is_flat_or_refused(loss):
    table = wavy() | {"y": np.full(60, 3.0)}
    with suppress(bf.BasisfitError):
        assert_allclose(bf.fit("y ~ kernel(x)", table, loss=loss).predict(table), 3)


def test_a_period_search_on_huge_y_is_right_or_refused():
    table, model = wavy(), 'y ~ z + fourier(x, 1, period="auto")'
    expected = bf.fit(model, table).terms[1].period
    with suppress(bf.BasisfitError):
        assert bf.fit(model, table | {"y": 1e90 * table["y"]}).terms[1].period == pytest.approx(expected)


@pytest.mark.parametrize(("basis", "degree"), [("spline(x,", 1), ("kernel(x, width=1,", 0), ("kernel(x,", 0)])
def test_the_largest_penalty_leaves_what_it_does_not_touch_or_is_refused(basis, degree):
    table = wavy()
    expected = np.polyval(np.polyfit(table["x"], table["y"], degree), table["x"])
    with suppress(bf.BasisfitError):
        assert_allclose(bf.fit(f"y ~ {basis} penalty=1e308)", table).predict(table), expected)


def test_a_chosen_ridge_beside_unpenalised_curves_is_found_again(tmp_path):
    case = Case(
        (
            "spline_unpenalised",
            "by_factor",
            "unweighted",
            "squared",
            "independent",
            "ridge_chosen",
            "dict",
            "dozen",
            "ordinary",
        ),
        2,
    )
    fit = case.fit(tmp_path)
    assert bf.fit(fit.formula, case.table(), ridge="auto").facts.ridge == pytest.approx(
        fit.facts.ridge, rel=1e-9
    )


@pytest.mark.parametrize(
    "name",
    [
        "spline_unpenalised-times_factor-weights-tukey-auto-concave_through-dict-three-tiny",
        "kernel_centres-sum-sigma-huber-auto-select_ridge-csv-three-ordinary",
    ],
)
def test_a_robust_fit_with_no_freedom_left_is_finite(name, tmp_path):
    fit = Case(tuple(name.split("-")), 11).fit(tmp_path)
    assert np.isfinite(fit.coef).all()
    assert 0 <= fit.edf <= fit.n
