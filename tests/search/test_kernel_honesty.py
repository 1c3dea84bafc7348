"""Tuning does not take noise for signal, and what is said of a tuned kernel allows for the tuning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import basisfit as bf
from dense_kernels import few_tuning_rows, gaussian, rms, surface, truth

pytestmark = pytest.mark.filterwarnings("ignore:predicting beyond")


def covered(fit, new, values, kind="mean"):
    lower, upper = fit.interval(new, kind)
    return np.mean((lower <= values) & (values <= upper))


@pytest.mark.parametrize(("rows", "inputs", "runs"), [(100, 5, 25), (100, 20, 25), (300, 10, 4)])
def test_noise_gets_a_flat_fit(rows, inputs, runs):
    rng = np.random.default_rng(inputs)
    tables = [(rng.normal(size=(rows, inputs)), rng.normal(size=rows)) for _ in range(runs)]
    fits = [bf.fit("kernel(.)", x, y) for x, y in tables]
    flat = [fit.r2 < 1e-4 for fit in fits]
    assert np.mean(flat) >= 0.88
    assert np.mean([fit.terms[0].pvalue < 0.05 for fit in fits]) <= 0.08
    assert_allclose([fit.residual_sd for fit in fits], [y.std(ddof=1) for _, y in tables], rtol=0.15)
    assert "Tuning found no more in kernel(x1, …" in str(fits[flat.index(True)])


def test_an_idle_kernel_is_flat_beside_one_that_is_not():
    x, y = surface(120, 6)
    fit = bf.fit("kernel(x1, x2) + kernel(x3, x4, x5, x6)", x, y)
    assert fit.terms[0].pvalue < 1e-10
    assert fit.terms[1].pvalue > 0.05
    assert fit.terms[1].edf < 0.01


def test_a_wild_row_is_no_evidence():
    x = np.append(np.linspace(0, 1, 80), 3)
    y = np.append(np.random.default_rng(0).normal(size=80), 12)
    assert bf.fit("kernel(x)", x, y).terms[0].pvalue > 0.05


def test_all_the_rows_show_what_the_tuning_rows_cannot(monkeypatch):
    few_tuning_rows(monkeypatch, 60)
    x, noise = np.random.default_rng(0).uniform(-2, 2, 12_000), np.random.default_rng(1).normal(size=12_000)
    fit = bf.fit("kernel(x, centers=50)", x, 0.1 * np.sin(2 * x) + noise)
    assert "Tuning found no more" in str(fit)
    assert fit.terms[0].pvalue < 1e-6
    assert rms(fit.predict(x) - 0.1 * np.sin(2 * x)) < 0.035
    assert bf.fit("kernel(x, centers=50)", x, noise).terms[0].pvalue > 0.05


@pytest.mark.parametrize("rows", [8, 14, 30])
def test_few_rows_keep_a_curve_and_some_noise(rows):
    rng, x, new = np.random.default_rng(rows), np.linspace(0, 1, rows), np.linspace(0, 1, 50)
    fits = [bf.fit("kernel(x)", x, np.sin(6 * x) + rng.normal(0, 0.1, rows)) for _ in range(15)]
    assert max(rms(fit.predict(new) - np.sin(6 * new)) for fit in fits) < 0.2
    assert max(fit.edf for fit in fits) < rows - 1.5
    assert np.mean([covered(fit, new, np.sin(6 * new)) for fit in fits]) > 0.9


def test_bands_allow_for_many_widths(tmp_path):
    rng, shares = np.random.default_rng(0), []
    for _ in range(8):
        x, new = np.split(rng.uniform(size=(280, 20)), [80])
        fit = bf.fit("kernel(.)", x, x.sum(axis=1) + rng.normal(size=80))
        shares.append(covered(fit, new, new.sum(axis=1)))
    assert 0.9 < np.mean(shares) < 0.99
    fit.save(tmp_path / "fit")
    assert_allclose(bf.load(tmp_path / "fit").interval(new), fit.interval(new))


def test_noise_of_many_levels_is_not_interpolated():
    rng = np.random.default_rng(3)
    x = rng.lognormal(0, 0.8, (500, 1)) * rng.lognormal(0, 0.3, (500, 8))
    y = x[:, 0] * rng.lognormal(0, 0.4, 500)
    fit = bf.fit("kernel(.)", x[:200], y[:200])
    assert fit.edf < 130
    assert covered(fit, x[200:], y[200:], "observation") > 0.88


@pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")
@pytest.mark.parametrize("sigma", [1e-2, 1e-6])
def test_a_sigma_far_too_small_gives_the_curve_of_the_right_one(sigma):
    x, y = surface(150, 1)
    fit, right = (bf.fit("kernel(x)", x, y, sigma=np.full(150, each)) for each in (sigma, 0.1))
    assert rms(fit.predict(x) - right.predict(x)) < 0.005
    assert rms(fit.predict(x) - truth(x)) < 0.04


@pytest.mark.parametrize("side", ["z", "g", "kernel"])
def test_the_band_of_a_product_is_that_of_its_gaussian_process(side, tmp_path):
    rng, far = np.random.default_rng(0), np.array([0.5, 3, 9])
    x, z = np.append(rng.uniform(0, 1, 12), far), np.append(np.linspace(0, 1, 12), far[::-1] + far)
    g = np.array(["p", "q", "r"] * 5)
    other, likeness, penalty = {
        "z": ("z", np.outer(z, z), 0.3),
        "g": ("g", g[:, None] == g, 0.3),
        "kernel": ("kernel(z, width=0.2, penalty=0.2)", gaussian(z[:, None], z[:, None], 0.2), 0.5),
    }[side]
    table = {"x": x[:12], "z": z[:12], "g": g[:12], "y": rng.normal(size=12)}
    fit = bf.fit(f"y ~ {other}:kernel(x, width=0.2, penalty=0.3) - 1", table, sigma=np.ones(12))
    prior = gaussian(x[:, None], x[:, None], 0.2) * likeness / penalty
    after = prior[12:, 12:] - prior[12:, :12] @ np.linalg.solve(prior[:12, :12] + np.eye(12), prior[:12, 12:])
    fit.save(tmp_path / "fit")
    found = bf.load(tmp_path / "fit").predict({"x": far, "z": z[12:], "g": g[12:]}, stderr=True)[1]
    assert_allclose(found**2, after.diagonal(), rtol=1e-4)


@pytest.mark.parametrize("model", ["kernel(x, width=0.5, penalty=0.01)", "kernel(x)"])
def test_a_point_to_pass_through_narrows_the_band_only_near_it(model):
    x, y = surface(60, 1)
    free, pinned = bf.fit(model, x, y), bf.fit(model, x, y, through=[(0.0, 3.0)])
    errors = pinned.predict([0.0, 30.0], stderr=True)[1]
    assert errors[0] < 1e-5
    assert errors[1] == pytest.approx(free.predict([30.0], stderr=True)[1][0], rel=0.1)


@pytest.mark.parametrize(
    ("model", "most_edf", "right"), [("kernel(t)", 5, "t"), ("kernel(t, x)", 20, "t + sin(2 * x)")]
)
def test_a_kernel_does_not_follow_serial_noise(model, most_edf, right):
    """Its bands cover about as often as those of the right model do on the same rows."""
    rng, shares = np.random.default_rng(1), []
    for _ in range(4):
        table = {"t": np.arange(250.0), "x": rng.normal(size=250)}
        curve = 0.02 * table["t"] + np.sin(2 * table["x"]) * ("x" in model)
        y = curve + lfilter([0.6], [1, -0.8], rng.normal(size=250))
        fit = bf.fit(model, table, y)
        assert fit.noise == "serial(t)"
        assert fit.edf < most_edf
        shares.append([covered(each, table, curve) for each in (fit, bf.fit(right, table, y))])
    ours, its = np.mean(shares, axis=0)
    assert ours > its - 0.1


def test_a_varying_level_keeps_what_tuning_found():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(200, 4))
    fit = bf.fit("kernel(.)", x, np.sin(5 * x[:, 0]) + (0.02 + 0.5 * x[:, 1] ** 2) * rng.normal(size=200))
    assert fit.noise.startswith("varying")
    assert "Inputs that count" in str(fit)


def test_a_point_to_pass_through_far_from_the_rows_is_a_row_without_noise():
    x, y = surface(40, 1)
    y, model, new = 10 * y, "kernel(x, width=0.5, penalty=0.01)", np.linspace(-3, 12, 31)
    pinned = bf.fit(model, x, y, through=[(8.0, 1.0)], sigma=np.ones(40))
    exact = bf.fit(model, np.append(x, 8.0), np.append(y, 1.0), sigma=np.append(np.ones(40), 1e-3))
    assert_allclose(pinned.predict(new, stderr=True), exact.predict(new, stderr=True), rtol=0.01, atol=2e-3)


def test_kernels_that_multiply_are_tuned_together():
    """Neither input has any effect alone."""
    rng = np.random.default_rng(0)
    x, new = np.split(rng.uniform(-1, 1, (400, 2)), [100])
    y, expected = np.split(np.sin(np.pi * np.vstack([x, new])).prod(axis=1), [100])
    fit = bf.fit("kernel(x1) * kernel(x2)", x, y + rng.normal(0, 0.05, 100))
    assert rms(fit.predict(new) - expected) < 0.05
    assert covered(fit, new, expected) > 0.85
    assert fit.terms[2].pvalue < 1e-6


def test_a_peak_that_the_tuning_rows_miss_is_found():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=9_000)
    y = 3 * np.exp(-(((x - 0.45) / 0.002) ** 2)) + rng.normal(0, 0.1, len(x))
    assert bf.fit('kernel(x, kind="gaussian", centers=20)', x, y).terms[0].width < 0.004


@pytest.mark.parametrize("seed", range(4))
def test_a_few_wild_rows_among_many_inputs_are_not_fitted_as_signal(seed):
    rng = np.random.default_rng(seed)
    x = rng.gamma(3, size=(300, 30))
    y = x[:, 0] / 5 + rng.normal(0, 0.1, 300)
    y[:4] += [12, 9, -10, 7]
    assert bf.fit("kernel(.)", x, y, noise="independent").edf < 10


def test_weights_on_rows_of_0_and_1_tune_a_kernel_as_repeated_rows_do():
    rng = np.random.default_rng(6)
    x, weights = rng.uniform(0, 4, 200), rng.integers(1, 5, 200)
    y = (rng.logistic(size=200) < 2 * np.sin(1.5 * x)) * 1.0
    weighted = bf.fit("kernel(x)", x, y, weights=weights, family="binomial")
    repeated = bf.fit("kernel(x)", x.repeat(weights), y.repeat(weights), family="binomial")
    assert rms(weighted.predict(x) - repeated.predict(x)) < 0.05


def test_the_error_of_tuning_reaches_the_slopes_of_a_wide_kernel():
    x, covered = np.linspace(0, 1, 50), []
    for rng in map(np.random.default_rng, range(12)):
        fit = bf.fit("kernel(x)", x, np.log1p(8 * x) + rng.normal(0, 0.1, 50))
        slopes, errors = fit.derivative(x, stderr=True)
        covered.append(abs(slopes - 8 / (1 + 8 * x)) < 2 * errors)
    assert np.mean(covered) > 0.87


def test_slopes_allow_for_the_bends_that_tuning_left_out(tmp_path):
    x, covered = np.linspace(0, 1, 150), []
    for rng in map(np.random.default_rng, range(16)):
        fit = bf.fit("kernel(x)", x, np.exp(2 * x) / 3 + rng.normal(0, 0.1, 150))
        slopes, errors = fit.derivative(x, stderr=True)
        covered.append(abs(slopes - np.exp(2 * x) / 1.5) < 2 * errors)
    assert np.mean(covered) > 0.92
    assert np.mean(covered, axis=0)[-1] > 0.8
    fit.save(tmp_path / "slopes.fit")
    assert_allclose(bf.load(tmp_path / "slopes.fit").derivative(x, stderr=True)[1], errors, rtol=1e-6)


def test_a_kernel_keeps_its_size_beside_a_product_that_is_faint():
    rng = np.random.default_rng(0)
    x, z = np.r_[0:10:60j, 18:28:60j], rng.uniform(-1, 1, 120)
    table = {"x": x, "z": z, "y": np.sin(x) + np.cos(2.3 * x) + rng.normal(0, 0.1, 120)}
    models = "y ~ kernel(x) * poly(z, 2)", "y ~ kernel(x)"
    product, alone = (np.ptp(bf.fit(model, table).interval({"x": [14], "z": [0]})) for model in models)
    assert product > 0.6 * alone


@pytest.mark.parametrize("seed", [2, 12])
def test_a_trend_is_kept_under_serial_noise_beside_a_wave_that_does_not_change(seed):
    rng = np.random.default_rng([7, seed])
    table = {"t": np.arange(400.0), "x": rng.normal(size=400)}
    curve = 0.01 * table["t"] + np.sin(2 * table["x"])
    noise = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=600))[200:]
    fit = bf.fit("y ~ kernel(t, x)", table | {"y": curve + noise})
    assert rms(fit.predict(table) - curve) < 0.7
    assert covered(fit, table, curve) > 0.9


def test_the_slope_is_covered_where_a_curve_steepens_to_its_last_row():
    rng, x, covered = np.random.default_rng(6), np.linspace(0, 1, 80), 0
    for _ in range(12):
        fit = bf.fit("kernel(x)", x, np.tan(1.2 * x) + rng.normal(0, 0.08, 80))
        slope, error = fit.derivative(1.0, stderr=True)
        covered += abs(slope - 1.2 / np.cos(1.2) ** 2) < 2 * error
    assert covered >= 9


def test_the_height_of_a_sharp_peak_is_covered(tmp_path):
    rng, x, covered = np.random.default_rng(8), np.linspace(0, 1, 100), 0
    for _ in range(25):
        fit = bf.fit("kernel(x)", x, 1 / (1 + ((x - 0.6) / 0.08) ** 2) + rng.normal(0, 0.08, 100))
        top = fit.maximum()
        covered += abs(top.value - 1) < 2 * top.stderr
    assert covered >= 22
    fit.save(tmp_path / "peak.fit")
    assert bf.load(tmp_path / "peak.fit").maximum().stderr == pytest.approx(top.stderr, rel=1e-6)


@pytest.mark.parametrize(("inputs", "sd"), [(1, 1e-4), (2, 1e-2)])
def test_errors_stay_near_the_truth_for_precise_rows_between_the_centres(inputs, sd):
    rng = np.random.default_rng(400)
    x = rng.random((400, inputs))
    curve = np.sin(5 * x[:, 0]) + np.exp(-30 * (x[:, -1] - 0.5) ** 2)
    values, errors = bf.fit("kernel(.)", x, curve + sd * rng.normal(size=400)).predict(x, stderr=True)
    assert 0.7 < np.sqrt(np.mean(errors**2) / np.mean((values - curve) ** 2)) < 2.5


@pytest.mark.parametrize(
    ("curve", "rows"), [(lambda x: 1 / (1 + (16 * x - 8) ** 2), 12_000), (lambda x: np.log(x + 0.1), 20_000)]
)
def test_many_precise_rows_leave_little_bias(curve, rows):
    grid, ratios = np.linspace(0.02, 0.98, 200), []
    for seed in range(3):
        rng = np.random.default_rng([seed, 14])
        fit = bf.fit("kernel(x)", x := rng.random(rows), curve(x) + rng.normal(0, 2e-3, rows))
        ratios.append(rms(fit.predict(grid) - curve(grid)) / (2e-3 * np.sqrt(fit.edf / rows)))
    assert np.mean(ratios) < 1.4  # The noise alone gives about 1.
