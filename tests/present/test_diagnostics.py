"""Each check finds the fault that was planted, agrees with statsmodels, and is quiet on sound fits."""

import re

import numpy as np
import pytest
import statsmodels.api as sm

import basisfit as bf
from basisfit.present.report.diagnostics import diagnose
from basisfit.present.scene import Scene
from support import P


def flagged(fit, data=None):
    return {each.topic: each.text for each in diagnose(Scene.of(fit, data)) if each.verdict == "look"}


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
    assert "where x is near 0.9" in flagged(bf.fit("x", x, y))["Unequal variance"]
    assert not flagged(bf.fit("x", x, y, sigma=0.1 * (0.2 + 3 * x)))
    assert "sigma is too small" in flagged(bf.fit("x", x, y, sigma=0.05 * (0.2 + 3 * x)))["Size of sigma"]


@pytest.mark.parametrize("n", [300, 300_000])
def test_serial_correlation(n):
    x, _, noise = draws(n)
    y = x + noise + np.roll(noise, 1)
    fit = bf.fit("x", x, y)
    expected = sm.tsa.acf(fit.residuals(x, y), nlags=1)[1]
    assert f"is {expected:.2f}." in flagged(fit, (x, y))["Serial correlation"]
    assert ("Serial correlation" in flagged(fit)) == (n == 300)  # A sample has no neighbours to compare.


def test_serial_correlation_follows_the_dates_and_not_the_rows():
    x, _, noise = draws()
    order = np.argsort(x)
    data = {"day": np.datetime64("2020-01-01") + order, "y": (noise + np.roll(noise, 1))[order]}
    assert "from one day to the next" in flagged(bf.fit("y ~ day", data))["Serial correlation"]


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


def test_what_cannot_be_checked_is_not_called_fine():
    assert [each.verdict for each in diagnose(Scene(bf.fit("y ~ poly(x, 2)", P)))] == ["unchecked"]
    x, z, noise = draws()
    verdicts = {
        each.topic: each.verdict for each in diagnose(Scene.of(bf.fit("x", x, x + noise), (z, z + noise)))
    }
    assert verdicts["Influential rows"] == "unchecked"
