"""sigma as an expression, in the units of a transformed column, and as a covariance matrix."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import curve_fit

import basisfit as bf

T = np.linspace(0, 4, 50)
COUNTS = {"t": T, "N": np.random.default_rng(0).poisson(1e4 * np.exp(-T)).astype(float)}
COVARIANCE = 0.01 * np.outer(1 + T / 4, 1 + T / 4) * (0.7 ** abs(np.subtract.outer(range(50), range(50))))
NOISE = np.linalg.cholesky(COVARIANCE) @ np.random.default_rng(1).normal(size=50)


@pytest.mark.parametrize("sigma", ["sqrt(N)", np.sqrt(COUNTS["N"]), np.diag(COUNTS["N"])])
def test_sigma_is_in_the_units_of_the_column(sigma):
    fit = bf.fit("log(N) ~ t", COUNTS, sigma=sigma)
    peer = sm.WLS(np.log(COUNTS["N"]), sm.add_constant(T), COUNTS["N"]).fit(cov_type="fixed scale")
    assert fit.coef == pytest.approx(peer.params) and fit.stderr == pytest.approx(peer.bse)
    assert fit.coef[1] == pytest.approx(-1, abs=0.01) and 0.003 < fit.stderr[1] < 0.005
    assert "in the units of N" in fit.summary()


def test_so_is_that_of_a_new_reading():
    fit = bf.fit("log(N) ~ t", COUNTS, sigma="sqrt(N)")
    (value,), (stderr,) = fit.predict([2], stderr=True)
    half = 1.959964 * math.hypot(stderr, 30 / math.exp(value))
    assert np.ravel(fit.interval([2], "observation", sigma=30)) == pytest.approx([value - half, value + half])
    assert fit.interval({"t": [2], "N": [900]}, "observation") == fit.interval([2], "observation", sigma=30)
    expected = fit.inverse(math.log(900), weights=900)
    np.testing.assert_allclose(fit.inverse(900, sigma=30, scale="original"), expected)


@pytest.mark.parametrize("model", ["log(N) ~ t", "N = a * exp(-k * t)"])
def test_a_sigma_that_follows_the_response_is_known_for_new_ones(model):
    fit = bf.fit(model, COUNTS, sigma="sqrt(N)")
    sigma = np.sqrt(fit.predict([1, 3], scale="original"))
    np.testing.assert_allclose(
        fit.interval([1, 3], "observation"), fit.interval([1, 3], "observation", sigma=sigma)
    )
    np.testing.assert_allclose(
        fit.inverse([900, 400], scale="original"), fit.inverse([900, 400], sigma=[30, 20], scale="original")
    )
    band = [
        line
        for line in fit.plot(interval="observation", scale="original").axes[0].lines
        if line.get_ls() == ":"
    ]
    ends = [np.nanmax(line.get_ydata()) for line in band]
    assert max(ends) == pytest.approx(fit.interval([0], "observation", scale="original")[1][0])


def test_with_several_columns_it_is_the_left_side_s_own_and_a_misreading_warns():
    data = COUNTS | {"live": np.ones(50)}
    fit = bf.fit("log(N / live) ~ t", data, sigma="1 / sqrt(N)")
    assert fit.stderr == pytest.approx(bf.fit("log(N) ~ t", data, sigma="sqrt(N)").stderr)
    assert "in the units of log(N / live)" in fit.summary()
    for model, sigma in [("log(N) ~ t", "1 / sqrt(N)"), ("log(N / live) ~ t", "sqrt(N)")]:
        with pytest.warns(bf.BasisfitWarning, match="χ² is .* in the units of"):
            assert not bf.fit(model, data, sigma=sigma).check()[0].ok


def test_expressions_in_groups_and_as_weights():
    frame = pd.concat(pd.DataFrame(COUNTS).assign(g=g) for g in range(9))
    alone = bf.fit("log(N) ~ t", COUNTS, weights="N")
    assert bf.fit("log(N) ~ t", COUNTS, weights="2 * N").stderr == pytest.approx(alone.stderr)
    assert bf.fit_groups("log(N) ~ t", frame, by="g", sigma="sqrt(N)").table()["t"] == pytest.approx(
        [alone.coef[1]] * 9
    )
    with pytest.raises(bf.BasisfitError, match=r"N - 500 is -\d+ in row .* above 0"):
        bf.fit("N ~ t", COUNTS, sigma="N - 500")


def test_a_covariance_matrix_is_generalised_least_squares_on_the_rows_that_are_kept():
    y = np.where(np.arange(50) == 7, np.nan, 1 + T + NOISE)
    fit, kept = bf.fit("poly(x, 2)", T, y, sigma=COVARIANCE), ~np.isnan(y)
    covariance = COVARIANCE[np.ix_(kept, kept)]
    peer = sm.GLS(y[kept], np.vander(T[kept], 3, True), covariance).fit(cov_type="fixed scale")
    np.testing.assert_allclose(fit.coef, peer.params, rtol=1e-10)
    np.testing.assert_allclose(fit.cov, peer.cov_params(), rtol=1e-10)
    assert fit.aic == pytest.approx(peer.ssr + np.linalg.slogdet(math.tau * covariance)[1] + 6)
    assert fit.noise == "independent" and all(each.ok for each in fit.check())

    groups = bf.fit_groups("poly(x, 1)", T, 1 + T + NOISE, by=np.arange(50) % 2, sigma=COVARIANCE)
    assert groups[1].coef == pytest.approx(
        bf.fit("x", T[1::2], (1 + T + NOISE)[1::2], sigma=COVARIANCE[1::2, 1::2]).coef
    )


def test_an_equation_under_a_covariance_matrix():
    y = 5 * np.exp(-T / 1.5) + NOISE
    fit = bf.fit("y = a * exp(-t / tau)", {"t": T, "y": y}, sigma=COVARIANCE)
    values, cov = curve_fit(
        lambda t, a, tau: a * np.exp(-t / tau), T, y, [5, 1], COVARIANCE, True, ftol=1e-14
    )
    np.testing.assert_allclose(
        list(fit.params.values()), np.transpose([values, cov.diagonal() ** 0.5]), rtol=1e-5
    )


@pytest.mark.parametrize("model", ["poly(x)", "spline(x)", "kernel(x)"])
def test_choices_do_not_follow_noise_that_is_known_to_be_correlated(model):
    assert bf.fit(model, T, 1 + T + NOISE, sigma=COVARIANCE).edf < 5


@pytest.mark.parametrize(
    ("sigma", "options", "message"),
    [
        (np.tril(COVARIANCE), {}, "not symmetric"),
        (np.ones((50, 50)), {}, "not positive definite"),
        (2 * np.ones((50, 50)) - np.eye(50), {}, "not positive definite"),
        (-COVARIANCE, {}, "not positive definite"),
        (COVARIANCE * np.nan, {}, "finite number"),
        (COVARIANCE[:, :3], {}, "a row and a column for each row"),
        (COVARIANCE[:9, :9], {}, "the data have 50"),
        (COVARIANCE, {"loss": "huber"}, "independent rows"),
        (COVARIANCE, {"noise": "serial(x)"}, "says all there is"),
    ],
)
def test_refusals(sigma, options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit("x", T, NOISE, sigma=sigma, **options)
