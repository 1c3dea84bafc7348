"""Splines and factors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import make_lsq_spline, make_smoothing_spline

import basisfit as bf
from basisfit.solve import reml


def test_beyond_the_data_it_is_a_straight_line():
    x = np.random.default_rng(0).permutation(10)
    fit = bf.fit("spline(x, k=6, penalty=0)", x, x**2)
    assert fit.predict(2.5) == pytest.approx(6.25)
    with pytest.warns(bf.BasisfitWarning, match="x reaches 11, but the data run from 0 to 9"):
        assert fit.predict(11) == pytest.approx(117)


def test_a_gap_is_bridged():
    x = np.append(np.linspace(0, 2, 9), np.linspace(8, 10, 9))
    assert bf.fit("spline(x)", x, 2 * x + 1).predict(5) == pytest.approx(11)


def test_the_units_of_x_do_not_matter():
    k = np.arange(40)
    y = np.sin(0.15 * k) + 0.3 * (-1) ** k
    fitted = [bf.fit("spline(x)", c * k, y).predict(c * k) for c in (1e-3, 1, 1e5)]
    assert_allclose(fitted[1:], fitted[:2], atol=1e-9)
    assert np.std(fitted[0] - np.sin(0.15 * k)) < 0.1


@pytest.mark.parametrize("values", [2, 3, 4])
def test_the_basis_shrinks_to_the_distinct_values(values):
    x = np.repeat(np.arange(1, values + 1), 3)
    fit = bf.fit("spline(x)", x, 2 * x + 1)
    assert len(fit.coef) == 4
    assert fit.predict(values - 0.5) == pytest.approx(2 * values)


def test_a_periodic_spline_joins_up():
    h = np.arange(24)
    fit = bf.fit("y ~ spline(h, period=24)", {"h": h, "y": np.sin(2 * np.pi * h / 24)})
    at = fit.predict([0, 24, 23, -1, 23.5])
    assert_allclose(at, [at[1], 0, -0.259, at[2], -0.1305], atol=1e-3)
    assert at[0] == at[1]


def test_a_factor_and_an_unseen_level():
    fit = bf.fit("y ~ g", {"g": list("pqpq"), "y": [1, 4, 3, 6]})
    assert fit.predict({"g": ["p", "q"]}).tolist() == [2, 5]
    assert fit.names == ("Intercept", "g[q]")
    with pytest.raises(bf.BasisfitError, match="g has the level 'r'"):
        fit.predict({"g": ["r"]})


@pytest.mark.parametrize(
    "model", ["g + spline(x, by=g)", "spline(x, by=g)", "g + g:x", "g * x", "g * spline(x)"]
)
def test_a_curve_for_each_group(model):
    x = np.arange(10)
    fit = bf.fit(
        f"y ~ {model}", {"x": np.tile(x, 2), "g": np.repeat(["p", "q"], 10), "y": np.append(x, 9 - x)}
    )
    assert_allclose(fit.predict({"x": [2, 2], "g": ["p", "q"]}), [2, 7], atol=1e-7)


def test_numbers_as_levels_sort_as_numbers():
    fit = bf.fit("y ~ factor(n) - 1", {"n": [10, 9, 10.0, 9], "y": [1, 4, 3, 6]})
    assert (fit.names, fit.coef.tolist()) == (("n[9]", "n[10]"), [5, 2])


def test_a_level_for_every_row_is_refused():
    with pytest.raises(bf.BasisfitError, match=r"id has a different value in each .* `\. - id`"):
        bf.fit("y ~ .", {"id": list("abcd"), "x": [1, 2, 3, 5], "y": [1, 4, 3, 6]})


@pytest.fixture
def wave():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(2, 7, 60))
    return x, np.sin(2 * x) + 0.2 * rng.normal(size=60)


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_least_squares_on_given_knots_matches_scipy(wave, degree):
    x, y = wave
    fit = bf.fit(bf.spline("x", knots=[3, 4.5, 5, 6], degree=degree, penalty=0) - 1, x, y)
    peer = make_lsq_spline(x, y, np.pad([x[0], 3, 4.5, 5, 6, x[-1]], degree, "edge"), degree)
    assert_allclose(fit.coef, peer.c, atol=1e-11)


@pytest.mark.parametrize(
    "model",
    [
        "spline(a, k=7, penalty={}) * spline(b, k=6, penalty=0.01)",
        "spline(a, k=7, period=1, penalty={})",
        "spline(a, k=7, penalty={}) + spline(a, k=7, penalty=0.01):b",
    ],
)
def test_no_penalty_is_the_limit_of_a_small_one(model):
    table = dict(zip("aby", np.random.default_rng(0).random((3, 300)), strict=True))
    none, small = (bf.fit("y ~ " + model.format(weight), table) for weight in (0, 1e-20))
    assert_allclose([none.coef, none.stderr], [small.coef, small.stderr], atol=1e-9)


def test_the_penalty_is_the_integrated_curvature_on_the_unit_interval(wave):
    x, y = wave
    fit = bf.fit(bf.spline("x", knots=x[1:-1], penalty=1e-4), x, y)
    assert_allclose(fit.predict(x), make_smoothing_spline(x, y, lam=1e-4 * np.ptp(x) ** 3)(x), atol=1e-7)


def test_reml_minimises_the_dense_restricted_likelihood(wave):
    x, y = wave
    fit = bf.fit("spline(x, k=12)", x, y)
    columns = fit.design.evaluate(fit.sample).T
    penalty = fit.design.spaces[0].coding(whole=True).penalty
    contrasts = np.linalg.svd(columns[:, :2])[0][:, 2:]

    def score(weight):
        mixed = (
            contrasts.T
            @ (np.eye(60) + columns[:, 2:] / (weight * penalty[2:]) @ columns[:, 2:].T)
            @ contrasts
        )
        return (
            58 * np.log(y @ contrasts @ np.linalg.solve(mixed, y @ contrasts)) + np.linalg.slogdet(mixed)[1]
        )

    best = fit.terms[0].penalty
    assert score(best) < min(score(best * 1.02), score(best / 1.02))


def test_reml_that_does_not_converge_says_so(wave, monkeypatch):
    monkeypatch.setattr(reml, "MOST_STEPS", 1)
    with pytest.warns(bf.BasisfitWarning, match="REML did not converge"):
        bf.fit("spline(x, k=12)", *wave)


@pytest.mark.parametrize("truth", [lambda x: np.sin(70 * x**2), lambda x: np.sin(250 * x)])
def test_the_basis_grows_until_it_resolves_the_signal(truth):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=20_000)
    fit = bf.fit("spline(x)", x, truth(x) + 0.2 * rng.normal(size=len(x)))
    assert 80 <= len(fit.coef) <= 640
    assert np.std(fit.predict(x) - truth(x)) < 0.03


def test_the_basis_stays_small_for_a_gentle_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=2000)
    assert len(bf.fit("spline(x)", x, x**2 + 0.2 * rng.normal(size=2000)).coef) == 20


@pytest.mark.parametrize("stray", [1e2, 1e4, 1e7])
def test_a_stray_x_does_not_spoil_the_rest(stray):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=500)
    fit = bf.fit("spline(x)", np.append(x, stray), np.append(np.sin(9 * x) + 0.1 * rng.normal(size=500), 0))
    assert np.std(fit.predict(x) - np.sin(9 * x)) < 0.025


def test_skewed_x_is_resolved_in_the_bulk_and_the_tail():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 1.5, 5000)
    fit = bf.fit("spline(x)", x, np.log(x) + 0.1 * rng.normal(size=5000))
    assert np.std(fit.predict(x) - np.log(x)) < 0.04


def test_heavy_weights_pin_the_curve_without_spoiling_it(wave):
    x, y = wave
    weights = np.where(np.isin(np.arange(60), [10, 40]), 1e12, 1)
    fit = bf.fit("spline(x)", x, y, weights=weights)
    assert_allclose(fit.predict(x[[10, 40]]), y[[10, 40]], atol=1e-8)
    assert np.std(fit.predict(x) - np.sin(2 * x)) < 0.15


@pytest.mark.parametrize("more", ["", ", period=4", ", degree=1, penalty=0"])
def test_splines_are_centred_on_the_fitted_rows(more):
    rng = np.random.default_rng(4)
    x, g = np.round(rng.exponential(size=600), 1), rng.choice(["a", "b"], 600)
    table = {"x": x, "g": g, "y": np.sin(x) + (g == "b") * x + rng.normal(0, 0.1, 600)}
    fit = bf.fit(f"y ~ spline(x{more})", table)
    assert_allclose(fit.coef[0] + fit.effect(0, table), fit.predict(table), atol=1e-10)
    fit = bf.fit(f"y ~ g + spline(x, by=g{more})", table)
    gaps, _ = fit.difference({"x": x, "g": ["b"] * 600}, {"x": x, "g": ["a"] * 600})
    assert fit.coef[1] == pytest.approx(gaps.mean(), rel=1e-9)
    assert fit.coef[0] == pytest.approx(fit.predict({"x": x, "g": ["a"] * 600}).mean(), rel=1e-9)
    fitted = fit.predict(table)
    assert_allclose(fitted.mean() + fit.effect(0, table) + fit.effect(1, table), fitted, atol=1e-10)


def test_effects_are_centred_and_add_up():
    rng = np.random.default_rng(0)
    table = {"a": rng.uniform(size=300), "b": rng.uniform(size=300), "g": rng.choice(list("pq"), 300)}
    table["y"] = np.sin(6 * table["a"]) + table["b"] ** 2 + (table["g"] == "q") + 0.05 * rng.normal(size=300)
    fit = bf.fit("y ~ spline(a) + poly(b, 2) + g", table)
    effects = [fit.effect(term, table) for term in ("spline(a)", "poly(b,2)", 2)]
    assert_allclose(np.mean(effects, axis=1), 0, atol=1e-12)
    assert_allclose(sum(effects) + table["y"].mean(), fit.predict(table))
    assert_allclose(
        fit.effect("a", {"a": table["a"]}), np.sin(6 * table["a"]) - np.sin(6 * table["a"]).mean(), atol=0.06
    )
    with pytest.raises(bf.BasisfitError, match=r"no term 'z'.*spline\(a\), poly\(b, 2\), g"):
        fit.effect("z", table)


def test_bands_cover_and_p_values_hold_their_level():
    rng = np.random.default_rng(0)
    covered, pvalues = [], []
    for _ in range(300):
        table = {"a": rng.uniform(size=200), "idle": rng.uniform(size=200)}
        truth = np.sin(7 * table["a"])
        fit = bf.fit("y ~ spline(a) + spline(idle)", table | {"y": truth + 0.4 * rng.normal(size=200)})
        lower, upper = fit.interval(table)
        covered.append(np.mean((lower < truth) & (truth < upper)))
        pvalues.append([term.pvalue for term in fit.terms])
    active, idle = np.transpose(pvalues)
    assert 0.93 < np.mean(covered) < 0.98
    assert active.max() < 1e-10
    assert 0.025 < np.mean(idle < 0.05) < 0.085


def test_a_small_fast_cycle_on_a_large_trend_is_found():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 44, 2200)
    truth = 0.03 * x**2 + 3 * np.sin(2 * np.pi * x)
    assert np.std(bf.fit("spline(x)", x, truth + 0.3 * rng.normal(size=2200)).predict(x) - truth) < 0.2


def test_a_cycle_too_fast_for_the_largest_basis_is_reported():
    x = np.arange(9000)
    with pytest.warns(bf.BasisfitWarning, match="tried up to k=640.*Fourier"):
        bf.fit("spline(x)", x, np.sin(x / 3) + np.random.default_rng(0).normal(0, 0.1, 9000))


@pytest.mark.parametrize("n", range(5, 11))
def test_a_few_rows_leave_freedom_to_estimate_the_noise(n):
    x = np.arange(n)
    fit = bf.fit("spline(x)", x, np.sin(x) + np.random.default_rng(n).normal(0, 0.1, n))
    lower, upper = fit.interval(x)
    assert n - fit.edf >= 1
    assert (upper - lower).max() < 10


def test_a_spline_that_as_good_as_interpolates_has_no_noise_estimate():
    x = np.arange(4)
    fit = bf.fit("spline(x)", x, x**2)
    assert fit.predict(1.5) == pytest.approx(2.25, abs=1e-3)
    assert np.isnan([fit.residual_sd, fit.terms[0].pvalue, *fit.interval(1.5)[0]]).all()
    assert "noise and the standard errors are undefined" in fit.summary()


def test_the_design_matrix_allows_a_level_that_never_has_a_response():
    data = {"g": list("pqpqr"), "x": [0, 1, 2, 4, 3], "y": [1, 4, 3, 7, np.nan]}
    fit = bf.fit("y ~ g + x", data)
    assert_allclose(bf.design_matrix(fit.formula, data).matrix @ fit.coef, data["y"])


def test_the_formula_gives_the_same_curve_with_a_chosen_ridge():
    rng = np.random.default_rng(0)
    data = {"x": rng.random(60), "g": rng.choice(list("pqr"), 60)}
    data["y"] = np.sin(6 * data["x"]) + rng.normal(0, 0.3, 60)
    fit = bf.fit("y ~ g + spline(x, by=g)", data, ridge="auto")
    assert_allclose(bf.fit(fit.formula, data, ridge="auto").predict(data), fit.predict(data), atol=1e-9)


@pytest.mark.parametrize(("model", "offset", "slope"), [("spline(x)", 0, 1e7), ("spline(x) - 1", 1e9, 0)])
def test_a_huge_trend_does_not_hide_the_detail(model, offset, slope):
    rng = np.random.default_rng(0)
    x = rng.random(3000)
    truth = offset + slope * x + np.sin(6 * x)
    assert np.std(bf.fit(model, x, truth + rng.normal(0, 0.1, 3000)).predict(x) - truth) < 0.012


def test_values_too_rare_for_the_sample_still_get_knots():
    rng = np.random.default_rng(0)
    x = np.append(rng.random(150), np.zeros(300_000))
    fit = bf.fit("spline(x)", x, np.sin(12 * x) + rng.normal(0, 0.1, len(x)))
    assert np.std(fit.predict(x[:150]) - np.sin(12 * x[:150])) < 0.05


def test_the_design_matrix_can_leave_out_the_rows_that_the_weights_did(wave):
    table = {"x": wave[0], "y": wave[1], "w": np.arange(60) // 5}
    fit = bf.fit("y ~ spline(x)", table, weights="w")
    assert_allclose(
        (bf.design_matrix(fit.formula, table, weights="w").matrix @ fit.coef)[5:], fit.predict(wave[0][5:])
    )


def test_many_splines_on_few_rows_some_of_them_entered_twice():
    rng = np.random.default_rng(3)
    x, new = rng.uniform(-2, 2, (70, 30)), rng.uniform(-1.6, 1.6, (200, 30))
    y = x[:, 0] + np.abs(x[:, 1]) + rng.normal(0, 0.3, 70)
    fit = bf.fit("spline(.)", np.vstack([x, x[:8]]), np.append(y, y[:8]))
    assert len(fit.coef) < 250
    assert fit.residual_sd > 0.05
    assert np.std(fit.predict(new) - new[:, 0] - np.abs(new[:, 1])) < 0.6


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_table_pasted_twice_is_still_smoothed(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=15)
    y = np.sin(5 * x) + rng.normal(0, 0.2, 15)
    assert bf.fit("spline(x)", np.tile(x, 2), np.tile(y, 2)).edf == pytest.approx(
        bf.fit("spline(x)", x, y).edf, abs=1
    )


def test_a_tail_beyond_the_sample_gets_knots():
    rng = np.random.default_rng(1)
    x = rng.gamma(4, 2, 500_000)
    fit = bf.fit("y ~ spline(x, k=60)", {"x": x, "y": np.sin(x) + rng.normal(0, 0.05, len(x))})
    far = np.sort(x)[-100:-10]
    assert np.abs(fit.predict(far) - np.sin(far)).max() < 0.2  # One cell for them all misses by 1.25.


def wiggling(rows, waves, height, noise, seeds):
    """x, a table's y for each seed, and the true curve."""

    def curve(x):
        return 2 * np.cos(3 * x) + height * np.sin(2 * np.pi * waves * x)

    x = np.random.default_rng(rows).random(rows)
    return x, curve(x) + np.random.default_rng(1).normal(0, noise, (seeds, rows)), curve


@pytest.mark.parametrize(("rows", "waves", "height", "noise"), [(70, 8, 1, 0.35), (200, 11, 0.7, 0.5)])
def test_wiggles_that_the_first_size_smooths_away_are_found(rows, waves, height, noise):
    x, ys, curve = wiggling(rows, waves, height, noise, 12)
    alone = np.array([bf.fit("spline(x)", x, y).predict(x) for y in ys])
    assert np.std(alone - curve(x), axis=1).max() < 0.5 * height
    assert_allclose(bf.fit_many("spline(x)", x, ys.T).predict(x).T, alone, atol=1e-4)


def test_a_saturated_basis_gives_way_so_that_slopes_are_covered():
    x, ys, curve = wiggling(200, 6, 1, 0.2, 12)
    at = np.linspace(0.05, 0.95, 50)
    for y in ys:
        slopes, errors = bf.fit("spline(x)", x, y).derivative(at, stderr=True)
        assert np.mean(abs(slopes - (curve(at + 1e-6) - curve(at)) / 1e-6) < 2 * errors) > 0.8


@pytest.mark.parametrize("options", [{}, {"quantile": 0.5}, {"noise": "varying(x)"}])
@pytest.mark.parametrize("rounding", [1e-11, 1e-13, 1e-17])
def test_values_that_differ_only_by_rounding_count_as_one(rounding, options):
    rng = np.random.default_rng(13)
    x = rng.uniform(-1, 1, 300).round(1)
    y = np.sin(3 * x) + rng.normal(0, 0.1, 300)
    clean, fit = (
        bf.fit("spline(x)", each, y, **options) for each in (x, x + rounding * rng.normal(size=300))
    )
    assert np.abs(fit.predict(x) - clean.predict(x)).max() < 0.01
