"""Each check finds the fault that was planted, agrees with statsmodels, and is quiet on sound fits."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.signal import lfilter

import basisfit as bf
from support import P


def flagged(fit, data=None):
    return {each.name: str(each) for each in fit.check(data=data) if not each.ok}


def draws(n=300, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(0, 1, n), rng.uniform(0, 1, n), rng.normal(0, 0.1, n)


@pytest.mark.parametrize(
    ("model", "options"),
    [("poly(x, 3) + z", {}), ("spline(x) + z", {}), ("poly(x, 3) + z", {"weights": "w"})],
)
def test_sound_fits_seldom_raise_a_flag(model, options):
    count = 0
    for seed in range(30):
        x, z, noise = draws(150, seed)
        w = 1 + 20 * z if options else 1
        count += len(
            flagged(bf.fit(model, {"x": x, "z": z, "w": w}, x**3 + z + noise / np.sqrt(w), **options))
        )
    assert count <= 5  # Of 150 checks, each meant to err once in 100.


@pytest.mark.parametrize("model", ["spline(x) + spline(z)", "spline(x) * spline(z)"])
def test_what_a_penalty_shrinks_is_no_pattern_along_the_fitted_values(model):
    for seed in range(5):
        x, z, noise = draws(seed=seed)
        fit = bf.fit(model, {"x": x, "z": z}, np.sin(9 * x) + np.sin(9 * z) + 5 * noise)
        assert "Pattern left in the residuals" not in flagged(fit)


def test_smooths_that_act_together_leave_a_pattern_along_the_fitted_values():
    x, z, noise = draws()
    fit = bf.fit(
        "spline(x) + spline(z)", {"x": x, "z": z}, np.exp((np.sin(9 * x) + np.sin(9 * z)) / 2) + noise
    )
    assert "depend on the fitted" in flagged(fit)["Pattern left in the residuals"]


def test_a_missing_bend_is_traced_to_its_input():
    x, z, noise = draws()
    found = flagged(bf.fit("x + z", {"x": x, "z": z}, x + 2 * (z - 0.5) ** 2 + noise))
    assert "depend on z" in found["Pattern left in the residuals"]
    assert "depend on x" in flagged(bf.fit("y ~ x", P))["Pattern left in the residuals"]


def test_the_share_of_a_pattern_is_what_a_larger_fit_would_gain():
    x, _, noise = draws(200)
    x = np.argsort(x) / 200  # Evenly spaced, so that polynomials in its ranks are polynomials in x.
    y, w = np.sin(5 * x) + 3 * noise, 1 + x
    small, large = (sm.WLS(y, np.polynomial.legendre.legvander(2 * x - 1, d), w).fit().ssr for d in (1, 10))
    assert (
        f"{1 - large / small:.0%} of"
        in flagged(bf.fit("x", x, y, weights=w))["Pattern left in the residuals"]
    )


def test_unequal_variance_is_found_until_weights_allow_for_it():
    x, _, noise = draws()
    y = x + noise * (0.2 + 3 * x)
    assert "where x is near 0.9" in flagged(bf.fit("x", x, y, noise="independent"))["Unequal variance"]
    assert not flagged(bf.fit("x", x, y, sigma=0.1 * (0.2 + 3 * x)))
    assert "sigma is too small" in flagged(bf.fit("x", x, y, sigma=0.07 * (0.2 + 3 * x)))["Size of sigma"]


@pytest.mark.parametrize("n", [300, 300_000])
def test_serial_correlation(n):
    x, _, noise = draws(n)
    y = x + noise + np.roll(noise, 1)
    fit = bf.fit("x", x, y, noise="independent")
    expected = sm.tsa.acf(fit.residuals(x, y), nlags=1)[1]
    assert f"is {expected:.2f}." in flagged(fit, (x, y))["Serial correlation"]
    assert ("Serial correlation" in flagged(fit)) == (n == 300)  # A sample has no neighbours to compare.


def test_serial_correlation_follows_the_dates_and_not_the_rows():
    x, _, noise = draws()
    order = np.argsort(x)
    data = {"day": np.datetime64("2020-01-01") + order, "y": (noise + np.roll(noise, 1))[order]}
    assert (
        "from one day to the next"
        in flagged(bf.fit("y ~ day", data, noise="independent"))["Serial correlation"]
    )


def test_cooks_distance_is_that_of_statsmodels():
    x, _, noise = draws(50)
    y = x + noise
    x[7], y[7] = 4, 2
    expected = sm.OLS(y, sm.add_constant(x)).fit().get_influence().cooks_distance[0].max()
    text = flagged(bf.fit("x", x, y))["Influential rows"]
    assert "(x = 4, y = 2)" in text
    assert float(re.search(r"up to ([\d.]+)", text)[1]) == pytest.approx(expected, rel=5e-3)


def test_an_outlier_is_found_among_many_rows_and_a_robust_fit_owns_up_to_it():
    x, _, noise = draws(200_000)
    y = x + noise
    y[150_001] = 9
    assert "y = 9)" in flagged(bf.fit("x", x, y), (x, y))["Outliers"]
    few = slice(150_000, 150_100)
    assert "y = 9)" in flagged(bf.fit("x", x[few], y[few], loss="huber"))["Influential rows"]


def test_what_the_noise_model_allows_for_is_no_doubt():
    x, _, noise = draws(600)
    x.sort()
    varying, serial = x + noise * (0.2 + 3 * x), x + lfilter([1], [1, -0.9], noise)
    for y, kind, name in [(varying, "varying", "Unequal variance"), (serial, "serial", "Serial correlation")]:
        assert name in flagged(bf.fit("x", x, y, noise="independent"))
        assert (fit := bf.fit("x", x, y)).noise.startswith(kind) and not flagged(fit)
    bent = bf.fit("x", x, varying + 0.3 * np.sin(6 * x), noise="varying(x)")
    assert "Pattern left in the residuals" in flagged(bent)


def test_what_cannot_be_checked_is_not_called_fine():
    assert [each.checked for each in bf.fit("y ~ poly(x, 2)", P).check()] == [False]
    x, z, noise = draws()
    checked = {each.name: each.checked for each in bf.fit("x", x, x + noise).check(data=(z, z + noise))}
    assert not checked["Influential rows"]


def test_few_sound_rows_seldom_raise_a_doubt():
    x, rng = np.arange(7.0), np.random.default_rng(0)
    assert sum(bool(flagged(bf.fit("x", x, x + rng.normal(size=7)))) for _ in range(100)) <= 6


def test_outliers_that_a_robust_loss_discounts_are_no_pattern():
    count = 0
    for seed in range(60):
        x, z, noise = draws(150, seed)
        y = x + z + 10 * noise + 25 * (np.arange(150) % 15 == 0)
        count += "Pattern left in the residuals" in flagged(
            bf.fit("x + z", {"x": x, "z": z}, y, loss="huber")
        )
    assert count <= 2


def test_lack_of_fit_is_the_analysis_of_variance():
    x, w = np.repeat(np.arange(6.0), 4), np.tile([1, 2, 3, 4], 6)
    y = x + 0.05 * x**2 + draws(24)[2] / np.sqrt(w)
    line, means = sm.WLS(y, sm.add_constant(x), w).fit(), sm.WLS(y, x[:, None] == np.arange(6), w).fit()
    ratio, pvalue, _ = means.compare_f_test(line)
    fit = bf.fit("x", x, y, weights=w)
    assert f"Lack of fit: F {ratio:.3g} on 4 and 18 degrees of freedom, p-value {pvalue:.3g}" in fit.summary()
    assert "Lack of fit" in flagged(fit)
    assert "Lack of fit" not in flagged(bf.fit("poly(x, 2)", x, y, weights=w))


def test_warnings_are_among_the_doubts_and_a_saved_fit_keeps_them_but_no_rows(tmp_path):
    x, _, noise = draws(60)
    y = np.append(x[1:] + noise[1:], 7.654321)
    with pytest.warns(bf.BasisfitWarning) as said:
        fit = bf.fit("x + x2", {"x": x, "x2": 2 * x}, y)
    warning, outlier = (each for each in fit.check() if each.name in ("Warning", "Outliers"))
    assert not warning.ok and warning.message == str(said[0].message)
    assert fit.check()[0] is warning and fit.summary().startswith(f"Warning: {warning.message[:40]}")
    fit.save(tmp_path / "fit")
    assert [each.message for each in bf.load(tmp_path / "fit").check()] == [
        each.message for each in fit.check()
    ]
    assert "7.654321" in outlier.rows and b"7.654321)" not in (tmp_path / "fit").read_bytes()


def test_what_a_penalty_smooths_under_a_varying_level_is_no_pattern():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=500)
    fit = bf.fit("spline(x)", x, np.sin(2 * np.pi * x) + rng.normal(0, 0.05 + x**2))
    assert fit.noise == "varying(x)"
    assert next(each for each in fit.check() if each.name.startswith("Pattern")).ok


def test_a_slow_drift_beside_a_rigid_model_may_be_a_pattern_that_it_misses():
    t, name = np.repeat(np.linspace(0, 5, 15), 2), "Pattern left in the residuals"
    table = {"t": t, "N": np.random.default_rng(6).poisson(500 * np.exp(-t) + 12)}
    fit = bf.fit("log(N) ~ t", table, sigma="sqrt(N)")
    assert fit.noise == "serial(t)" and "may miss a smooth pattern along t" in flagged(fit)[name]
    said = {each.name: each.message for each in fit.check()}
    assert "noise that was found" in said["Size of sigma"] and "may be chance" in said["Lack of fit"]
    assert name not in flagged(bf.fit("log(N) ~ t", table, sigma="sqrt(N)", noise=fit.noise))


def test_ordinary_serial_noise_is_seldom_taken_for_a_pattern():
    t = np.arange(100.0)
    fits = [bf.fit("x", t, t + lfilter([1], [1, -0.9], draws(100, seed)[2])) for seed in range(8)]
    assert all(fit.noise.startswith("serial") for fit in fits)
    assert sum("Pattern left in the residuals" in flagged(fit) for fit in fits) <= 1
