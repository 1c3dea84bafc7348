"""The errors of a spline whose smoothness was chosen."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import basisfit as bf
from basisfit.solve.roughness import MARGIN, Components
from support import public

AT = np.linspace(0.05, 0.95, 19)


def table(seed, n=200):
    rng = np.random.default_rng(seed)
    x, z = np.append([0, 1], rng.random(n - 2)), rng.random(n)
    y = np.sin(2 * np.pi * x) + rng.normal(0, 0.2, n)
    return {"x": x, "z": (x + z) / 2, "g": np.resize(["a", "b"], n), "y": y}


@pytest.mark.parametrize("power", [2, 4])
def test_the_odds_of_corners_are_the_ratio_of_two_marginal_likelihoods(power):
    rng, roughness = np.random.default_rng(power), np.arange(1.5, 19) ** 4
    information = rng.uniform(0.2, 1.8, len(roughness))
    z = rng.normal(0, np.sqrt(1 + (6 / np.arange(1.5, 19)) ** (2 * power)))
    cutoffs = np.geomspace(roughness[0] / np.exp(MARGIN), roughness[-1] * np.exp(MARGIN), 500)[:, None]
    sizes = [(cutoffs / roughness) ** each * information / information.mean() for each in (1, 2)]
    rough, smooth = (stats.norm.pdf(z, 0, np.sqrt(1 + each)).prod(axis=1).mean() for each in sizes)
    found = Components(roughness, information, z[:, None] * 0, z[:, None]).odds_of_corners()
    assert found == pytest.approx(np.log(rough / smooth), abs=0.1)


@pytest.mark.parametrize(
    "curve", [lambda x: np.sin(2 * np.pi * x), lambda x: 2 * np.exp(-4 * x)], ids=["wave", "decay"]
)
def test_slopes_of_a_smooth_curve_are_not_over_covered(curve):
    x, truth = np.linspace(0, 1, 200), (curve(AT + 1e-6) - curve(AT)) / 1e-6
    curves = curve(x) + np.random.default_rng(0).normal(0, 0.2, (80, 200))
    fits = [bf.fit("spline(x)", x, y, noise="independent") for y in curves]
    slopes, errors = np.moveaxis([fit.derivative(AT, stderr=True) for fit in fits], 1, 0)
    assert 0.94 < np.mean(abs(slopes - truth) < 1.97 * errors) < 0.98


def test_errors_of_slopes_are_near_their_scatter_where_the_curve_is_straight():
    x = np.linspace(0, 1, 200)
    curves = 2 / (1 + np.exp(6 - 24 * x)) + np.random.default_rng(1).normal(0, 0.2, (40, 200))
    fits = [bf.fit("spline(x)", x, y, noise="independent") for y in curves]
    slopes, errors = np.moveaxis([fit.derivative(AT[11:17], stderr=True) for fit in fits], 1, 0)
    assert 0.9 < np.median(errors) / np.sqrt(np.mean(slopes**2)) < 1.15


def test_a_faint_curve_that_is_left_straight_stays_in_the_band():
    x, covered = np.linspace(0, 1, 100), []
    truth = 0.08 * np.cos(2 * np.pi * x)
    for seed in range(60):
        fit = bf.fit("spline(x)", x, truth + np.random.default_rng(seed).normal(0, 0.3, 100))
        lower, upper = fit.interval(x)
        covered.append(np.mean((lower < truth) & (truth < upper)))
    assert np.mean(covered) > 0.9


def test_a_given_penalty_has_the_bayesian_covariance():
    data = table(0)
    light, heavy = (bf.fit(f"y ~ spline(x, k=12, penalty={weight})", data) for weight in (1e-3, 2e-3))
    precisions = [np.linalg.inv(fit.cov) * fit.residual_sd**2 for fit in (light, heavy)]
    matrix = light.matrix(data)
    assert_allclose(2 * precisions[0] - precisions[1], matrix.T @ matrix, atol=1e-6)


@pytest.mark.parametrize("model", ["spline(x)", "g + spline(x, by=g)"])
def test_slopes_get_smaller_errors_but_at_an_end_that_goes_on_bending(model):
    data, new = table(3, 2000), {"x": [*AT, 1] * 2, "g": np.repeat(["a", "b"], len(AT) + 1)}
    data["y"] += 8 * data["x"] ** 4
    fit = bf.fit(f"y ~ {model}", data)
    chosen, given = (each.derivative(new, "x", stderr=True)[1] for each in (fit, bf.fit(fit.formula, data)))
    ratios = (chosen / given).reshape(2, -1)
    assert (ratios[:, :-1].mean(axis=1) < 0.9).all()
    assert (ratios[:, -1] > 0.98).all()


def test_the_start_of_a_noisy_logarithm_stays_in_the_band():
    x, covered = np.linspace(0, 1, 120), 0
    for y in 0.7 * np.log1p(25 * x) + np.random.default_rng(2).normal(0, 0.3, (40, 120)):
        lower, upper = bf.fit("spline(x)", x, y, noise="independent").interval(0.0)
        covered += lower < 0 < upper
    assert covered >= 35


@pytest.mark.parametrize("curve", [lambda x: np.tanh(9 * x), lambda x: np.log1p(25 * x) / 3])
def test_the_initial_rate_of_a_saturating_curve_is_covered(curve):
    x, covered = np.linspace(0, 1, 150), 0
    for rng in map(np.random.default_rng, range(500, 520)):
        slope, stderr = bf.fit("spline(x)", x, curve(x) + rng.normal(0, 0.03, 150)).derivative(
            0.0, stderr=True
        )
        covered += abs(slope - curve(1e-7) / 1e-7) < 2 * stderr
    assert covered >= 16


@pytest.mark.parametrize(
    "curve",
    [lambda x: 4 * np.maximum(0.58 - x, 0), lambda x: 3 * abs(x - 0.37) + x**2],
    ids=["hinge", "kink"],
)
def test_slopes_and_the_whole_curve_are_covered_at_a_corner(curve):
    x, slopes, whole = np.linspace(0, 1, 200), [], []
    for rng in map(np.random.default_rng, range(700, 720)):
        fit = bf.fit("spline(x)", x, curve(x) + rng.normal(0, 0.2, 200), noise="independent")
        found, stderr = fit.derivative(x, stderr=True)
        slopes.append(abs(found - (curve(x + 1e-6) - curve(x)) / 1e-6) < 1.97 * stderr)
        lower, upper = fit.interval(x, simultaneous=True)
        whole.append(((lower < curve(x)) & (curve(x) < upper)).all())
    assert np.mean(slopes) > 0.92
    assert np.mean(whole) >= 0.9


@pytest.mark.parametrize(("corner", "low", "high"), [(0, 0.97, 1.3), (3, 1.45, 1.55)])
def test_a_band_is_wider_than_its_errors_ask_mostly_where_there_may_be_corners(corner, low, high, tmp_path):
    data, x = table(4), np.linspace(0, 1, 200)
    data["y"] += corner * abs(3 * data["x"] % 2 - 1)
    bf.fit("y ~ spline(x)", data).save(tmp_path / "fit.bf")
    fit = bf.load(tmp_path / "fit.bf")
    value, stderr = fit.predict(x, stderr=True)
    draws = np.random.default_rng(0).multivariate_normal(0 * fit.coef, fit.cov, 4000) @ fit.matrix(x).T
    expected = np.quantile(abs(draws / stderr).max(axis=1), 0.95)
    assert low < np.mean((fit.interval(x, simultaneous=True)[1] - value) / stderr) / expected < high


def test_the_band_in_a_gap_stays_wide():
    data = table(1, 400)
    data = {name: values[abs(data["x"] - 0.5) > 0.2] for name, values in data.items()}
    fit = bf.fit("y ~ spline(x)", data)
    inside, beside = fit.predict([0.5, 0.15], stderr=True)[1]
    assert inside > 2 * beside


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"noise": "serial(x)"}], ids=str)
@pytest.mark.parametrize("model", ["spline(x) + z", "spline(x, by=g) + z", "spline(x) * spline(z) + g"])
def test_one_covariance_serves_every_answer(model, options):
    data = table(2)
    fit = bf.fit(f"y ~ {model}", data, **options)
    matrix = fit.matrix(data)
    assert_allclose(fit.predict(data, stderr=True)[1] ** 2, np.vecdot(matrix @ fit.cov, matrix), rtol=1e-7)
    assert fit.terms[-1].pvalue == pytest.approx(fit.pvalues[-1], rel=1e-6)


def test_the_height_of_a_sharp_peak_is_covered():
    x, covered = np.linspace(0, 1, 150), []
    for y in 1 / (1 + ((x - 0.57) / 0.06) ** 2) + np.random.default_rng(3).normal(0, 0.1, (100, 150)):
        height, stderr = bf.fit("spline(x)", x, y, noise="independent").predict(0.57, stderr=True)
        covered.append(abs(height - 1) < 1.98 * stderr)
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize(
    ("curve", "slope"),
    [(lambda x: np.sin(6 * np.pi * x), 6 * np.pi), (lambda x: 110 * x**2 * np.exp(-6 * x), 0)],
    ids=["straight", "turning"],
)
def test_the_error_of_an_end_slope_is_near_its_miss(curve, slope):
    x = np.linspace(0, 1, 150)
    curves = curve(x) + np.random.default_rng(4).normal(0, 0.15, (20, 150))
    found = [bf.fit("spline(x)", x, y, noise="independent").derivative(0.0, stderr=True) for y in curves]
    slopes, errors = np.squeeze(found).T
    assert 0.7 < np.median(errors) / np.sqrt(np.mean((slopes - slope) ** 2)) < 2.5


def test_the_bias_of_the_crash_does_not_widen_the_band_among_the_quiet_rows_before_it():
    fit = bf.fit("accel ~ spline(times)", public("real/mcycle.csv"))
    assert fit.predict(np.linspace(2.4, 9, 30), stderr=True)[1].max() < 4
