"""Searching for periods."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import curve_fit
from scipy.stats import t as student

import basisfit as bf
from basisfit.solve.periodogram import Series, gains
from support import any_sigma, public

AUTO = 'fourier(x, 1, period="auto")'


def wave(x, period, phase=0.0):
    return np.cos(2 * np.pi * x / period - phase)


def periods(fit):
    return [term.period for term in fit.terms if term.period_stderr is not None]


def uneven(n, span=100, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    return np.sort(rng.uniform(0, span, n)), rng.normal(0, noise, n)


@pytest.mark.parametrize("period", [(2.5, 10), "auto"])
def test_ten_uneven_times(period):
    t = np.array([0, 0.7, 1.9, 3.1, 4, 5.6, 7.3, 8.2, 9.9, 11.5])
    fit = bf.fit(bf.fourier("t", 1, period=period), {"t": t}, 4 + 3 * wave(t, 5, 0.6))
    (term,) = fit.terms
    assert (term.period, fit.coef[0], term.amplitude, term.phase) == pytest.approx((5, 4, 3, 0.6), rel=1e-12)


@pytest.mark.parametrize("harmonics", ["1, ", "2, ", ""])
def test_a_trend_has_no_period(harmonics):
    t = np.arange(10.0)
    with pytest.raises(bf.BasisfitError, match="identify no period"):
        bf.fit(f'y ~ fourier(t, {harmonics}period="auto")', {"t": t, "y": t**2})


def test_nist_enso():
    certified = json.loads(public("nist/certified.json").read_text())["ENSO"]
    coef, stderr = (np.array(certified[key], float) for key in ("coef", "se"))
    fit = bf.fit(
        f"y ~ fourier(x, 1, period=12) + {AUTO} + {AUTO}", public("nist/ENSO.csv"), noise="independent"
    )
    linear = [0, 2, 1, 5, 4, 8, 7]
    assert periods(fit) == pytest.approx(coef[[3, 6]], rel=1e-8)
    assert [term.period_stderr for term in fit.terms[1:]] == pytest.approx(stderr[[3, 6]], rel=1e-7)
    assert fit.coef == pytest.approx(coef[linear], rel=1e-6)
    assert fit.stderr == pytest.approx(stderr[linear], rel=1e-7)
    assert fit.residual_sd == pytest.approx(float(certified["residual_sd"]), rel=1e-10)
    assert (fit.edf, [term.edf for term in fit.terms]) == (9, [2, 3, 3])
    assert fit.aic == pytest.approx(168 * (np.log(2 * np.pi * float(certified["rss"]) / 168) + 1) + 20)


@pytest.fixture
def star():
    return pd.read_csv(public("real/rrlyrae_1013184.csv")).query("band == 'g'")


@pytest.mark.parametrize("term", ["4, period=(0.2, 1.2)", "period=(0.2, 1.2)", "4, period=(0.2, 5)"])
def test_rr_lyrae(star, term):
    fit = bf.fit(f"mag ~ fourier(mjd, {term})", star)
    assert round(fit.terms[0].period, 5) == 0.61432
    assert "nearly as well" not in str(fit)


def test_a_close_alias_is_named(star):
    """With these weights the daily alias of the star's period is the least-squares optimum."""
    weights = star.mag_err**-2
    fit = bf.fit("mag ~ fourier(mjd, 4, period=(0.2, 1.2))", star, weights=weights)
    assert fit.loss < bf.fit("mag ~ fourier(mjd, 4, period=0.6143217)", star, weights=weights).loss
    assert "nearly as well with a period of 0.61432" in str(fit)


@pytest.mark.parametrize("harmonics", ["", "2, ", "4, "])
@any_sigma
def test_scatter_beyond_sigma_does_not_choose_the_alias(star, harmonics):
    fit = bf.fit(f"mag ~ fourier(mjd, {harmonics}period=(0.2, 1.2))", star, sigma="mag_err")
    assert fit.terms[0].period == pytest.approx(0.614318, abs=1e-5)


@pytest.mark.parametrize("known", [False, True])
@any_sigma
def test_errors_and_intervals_are_those_of_nonlinear_least_squares(known, tmp_path):
    x, noise = uneven(80)
    x, sigma = x + 300, np.linspace(0.5, 2, 80)

    def curve(x, c, slope, a, b, period):
        return c + slope * x + a * np.sin(2 * np.pi * x / period) + b * np.cos(2 * np.pi * x / period)

    y = curve(x, 1, 0.02, 1, 2, 7.7) + noise * sigma
    fit = bf.fit(f"x + {AUTO}", x, y, **({"sigma": sigma} if known else {"weights": sigma**-2}))
    best, cov = curve_fit(curve, x, y, [1, 0.02, 1, 2, 7.7], sigma, known, xtol=1e-15, ftol=1e-15)
    assert [*fit.coef, *periods(fit)] == pytest.approx(best, rel=1e-5)
    assert fit.cov == pytest.approx(cov[:4, :4], rel=2e-3)
    assert fit.terms[1].period_stderr == pytest.approx(cov[4, 4] ** 0.5, rel=1e-3)

    new = np.array([302.0, 350, 395])
    slopes = np.array([(curve(new, *best + h) - curve(new, *best - h)) / 2e-6 for h in 1e-6 * np.eye(5)])
    half = student.ppf(0.975, 1e9 if known else 75) * np.sqrt(np.einsum("in,ij,jn->n", slopes, cov, slopes))
    lower, upper = fit.interval(new)
    assert (upper - lower) / 2 == pytest.approx(half, rel=1e-3)

    fit.save(tmp_path / "fit")
    assert np.array_equal(bf.load(tmp_path / "fit").interval(new), (lower, upper))


def test_the_formula_gives_the_same_curve():
    x, noise = uneven(100)
    y = wave(x, 3.3) + noise
    fit = bf.fit(AUTO, x, y)
    assert fit.terms[0].name == AUTO
    assert np.array_equal(bf.fit(fit.formula, x, y).predict(x), fit.predict(x))


@pytest.mark.parametrize("period", ['"auto"', "(0.05, 50)"])
@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("harmonics", [1, 3])
def test_no_alias_on_even_times(period, noise, harmonics):
    rng = np.random.default_rng(0)
    x = np.sort(rng.choice(200, 150, replace=False))
    for true in (2.3, 7.3, 31):
        fit = bf.fit(
            f"fourier(x, {harmonics}, period={period})", x, wave(x, true, 1) + rng.normal(0, noise, 150)
        )
        assert periods(fit) == pytest.approx([true], rel=0.02)


def test_no_alias_on_the_first_of_each_month():
    dates = np.arange("2000-01", "2010-01", dtype="M8[M]").astype("M8[D]")
    for seed in range(8):
        y = wave(dates.astype(float), 365.25) + np.random.default_rng(seed).normal(0, 0.7, 120)
        assert periods(bf.fit(AUTO, {"x": dates}, y)) == pytest.approx([365.25], rel=0.02)


@pytest.mark.parametrize("term", ["4, ", "12, ", ""])
@pytest.mark.parametrize("amplitudes", [[1], [0.3, 1], [0, 1, 1], [1, 0.5, 0.3, 0.2]])
def test_no_subharmonic(term, amplitudes):
    x, noise = uneven(200, noise=0.05)
    y = sum(a * wave(x, 6.1 / k, k) for k, a in enumerate(amplitudes, 1)) + noise
    (found,) = bf.fit(f"fourier(x, {term}period=(1.5, 40))", x, y).terms
    assert found.period == pytest.approx(6.1, rel=1e-3)
    assert term or found.harmonics == len(amplitudes)


def test_narrow_pulses():
    x, noise = uneven(1500, noise=0.02)
    (term,) = bf.fit("fourier(x, period=(2, 30))", x, np.exp(60 * (wave(x, 9.3) - 1)) + noise).terms
    assert term.period == pytest.approx(9.3, rel=1e-4)
    assert term.harmonics > 15


def test_several_terms_at_once():
    x, noise = uneven(300)
    y = 3 * wave(x, 10) + 2 * wave(x, 10.9, 1) + 0.4 * wave(x, 2.2) + noise
    term = bf.fourier("x", 1, period="auto")
    assert sorted(periods(bf.fit(term + term + term, x, y))) == pytest.approx([2.2, 10, 10.9], rel=3e-3)


def test_each_term_takes_the_cycle_that_suits_it():
    x, noise = uneven(300)
    y = 2 * wave(x, 11) + wave(x, 5.5) + wave(x, 11 / 3) + 1.2 * wave(x, 4.3) + noise
    assert periods(bf.fit(f'{AUTO} + fourier(x, 3, period="auto")', x, y)) == pytest.approx(
        [4.3, 11], rel=2e-3
    )


@pytest.mark.parametrize("trend", ["poly(x, 4)", "poly(x)", "spline(x)", "kernel(x)"])
@pytest.mark.parametrize("period", [2.7, 13])
def test_jointly_with_a_trend(trend, period):
    x, noise = uneven(300)
    y = 30 * (x / 50 - 1) ** 4 + 0.5 * wave(x, period) + noise
    fit = bf.fit(f"{trend} + {AUTO}", x, y)
    assert abs(fit.terms[1].period - period) < 4 * fit.terms[1].period_stderr < 0.02 * period
    assert trend != "poly(x)" or fit.terms[0].degree == 4


def test_a_product_shares_one_period():
    x, noise = uneven(200)
    g = np.tile(["p", "q"], 100)
    fit = bf.fit(f"y ~ g * {AUTO}", {"x": x, "g": g, "y": np.where(g == "p", 1, -1) * wave(x, 4.4) + noise})
    assert periods(fit) == pytest.approx([4.4, 4.4], rel=1e-3)
    assert fit.edf == 7


def test_durations():
    hours, noise = uneven(400, span=2000)
    times = np.datetime64("2024-01-01T00:00:00") + (hours * 3600).astype("m8[s]")
    fit = bf.fit('y ~ fourier(t, 1, period=("10h", "1d"))', {"t": times, "y": wave(hours, 12.42) + noise})
    assert 24 * fit.terms[0].period == pytest.approx(12.42, rel=1e-4)


def test_the_seasons_of_carbon_dioxide():
    fit = bf.fit('co2 ~ spline(date, k=30) + fourier(date, period="auto")', public("real/co2_weekly.csv"))
    assert periods(fit) == pytest.approx([365.24], abs=0.3)


@pytest.mark.parametrize("loss", ["squared", "tukey"])
def test_a_few_cycles_beside_a_trend_are_not_taken_for_harmonics_of_a_long_one(loss):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = rng.uniform(1, 10, 120)
        fit = bf.fit(
            'x + fourier(x, period="auto")', x, x + np.sin(2 * x) + rng.normal(0, 0.2, 120), loss=loss
        )
        assert (fit.terms[1].period, fit.terms[1].harmonics) == (pytest.approx(np.pi, rel=0.02), 1)


def test_a_robust_search():
    x, noise = uneven(200)
    y = wave(x, 5.2) + noise + (np.arange(200) % 25 == 0) * 300
    assert periods(bf.fit(AUTO, x, y, loss="huber")) == pytest.approx([5.2], rel=1e-3)


def test_outliers_that_recur_do_not_choose_the_period():
    x = np.linspace(0, 10, 300)
    y = wave(x, 0.804) + np.random.default_rng(0).normal(0, 0.02, 300) + (np.arange(300) % 15 == 3) * 100
    fit = bf.fit('fourier(x, period="auto")', x, y, loss="tukey")
    assert periods(fit) == pytest.approx([0.804], rel=1e-3)


def test_more_rows_than_the_sample_and_more_cycles_than_one_scan(monkeypatch):
    monkeypatch.setattr("basisfit.search.periods.find.MOST_ROWS", 11_000)
    monkeypatch.setattr("basisfit.search.reach.SCAN_CYCLES", 1_000)
    x = 1e6 + np.arange(60_000.0)
    y = wave(x, 3.21) + np.random.default_rng(0).normal(size=len(x))
    fit = bf.fit(AUTO, x, y)
    (period,), error = periods(fit), fit.terms[0].period_stderr
    assert abs(period - 3.21) < 4 * error
    for other in (period - error / 50, period + error / 50):
        assert bf.fit(bf.fourier("x", 1, period=other), x, y).loss > fit.loss


def test_noise_has_no_period():
    said = 0
    for seed in range(40):
        with pytest.warns(bf.BasisfitWarning, match="identify no period"):
            said += bf.fit("fourier(x, 1, period=(1, 20))", *uneven(60, seed=seed)).terms[0].pvalue < 0.25
    assert 3 <= said <= 16


def test_no_harmonics_beyond_nyquist():
    """The aliases of high harmonics could follow the slow change of amplitude."""
    x = np.arange(1500.0)
    (term,) = bf.fit('fourier(x, period="auto")', x, (2 + np.sin(x / 300)) * wave(x, 12)).terms
    assert term.harmonics < 6


def test_alternation_is_the_shortest_period():
    with pytest.warns(bf.BasisfitWarning):
        fit = bf.fit(AUTO, np.arange(30), (-1.0) ** np.arange(30))
    assert fit.terms[0].period == pytest.approx(2)


def test_streams_agree_with_memory():
    x, noise = uneven(500)
    frame, model = pl.DataFrame({"x": x, "y": wave(x, 3) + noise}), f"y ~ poly(x) + {AUTO}"
    assert bf.fit(model, frame.lazy()).coef == pytest.approx(bf.fit(model, frame).coef)


def test_doubts_are_told():
    x, noise = uneven(100)
    with pytest.warns(bf.BasisfitWarning, match="at the end of that range, 20"):
        fit = bf.fit("fourier(x, 1, period=(5, 20))", x, wave(x, 21) + noise)
    assert np.isnan(fit.terms[0].period_stderr)
    with pytest.warns(bf.BasisfitWarning, match="nothing for it to explain"):
        bf.fit("x + fourier(x, 1, period=(5, 20))", x, 2 * x + 1)


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        ("fourier(x, 1, period=(9, 3))", np.arange(20), "from a shorter period to a longer"),
        ('fourier(x, 1, period=("1d", "9d"))', np.arange(20), "not a date column"),
        ("fourier(x, 1, period=(1e-9, 3))", np.sqrt(np.arange(20)), "Raise the shortest period"),
        (AUTO, np.zeros(20), "y is the same in every row"),
        (AUTO, np.arange(4), "4 rows are too few"),
        (AUTO, np.arange(20) % 2, "fewer than 4 distinct"),
        (" + ".join([AUTO] * 13), np.arange(200), "the limit is 12"),
    ],
)
def test_refusals(model, x, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(model, x, np.sin(x))


def test_the_periodogram_is_least_squares():
    rng = np.random.default_rng(0)
    times, root = rng.uniform(50, 90, 40), rng.uniform(0.5, 2, 40)
    others = np.linalg.qr((root * np.array([times**0, times])).T)[0].T
    y = rng.normal(size=40)
    y -= others @ y @ others
    found = gains(Series(times, y, others, others[:1]), 0.3, 0.013, 25, 3)
    for (level, place), gain in np.ndenumerate(found):
        angles = 2 * np.pi * (0.3 + 0.013 * place) * np.outer(np.arange(1, level + 2), times)
        matrix = np.vstack([others, root * np.sin(angles), root * np.cos(angles)]).T
        assert gain == pytest.approx(y @ y - np.linalg.lstsq(matrix, y)[1][0], abs=1e-5)


@pytest.mark.filterwarnings("ignore:.*minimum-norm")
@pytest.mark.parametrize("pattern", [[100, 110, 105, 140], [0, 1, 2, 1, 0, 1, 2, 3, 2, 1, 4, 12]])
@pytest.mark.parametrize("trend", ["", "poly(x) + "])
def test_a_pattern_may_need_the_harmonic_at_two_steps(pattern, trend):
    x = np.arange(20.0 * len(pattern))
    y = np.tile(pattern, 20) + np.random.default_rng(0).normal(0, 0.2, len(x))
    fit = bf.fit(trend + 'fourier(x, period="auto")', x, y)
    assert (fit.terms[-1].period, fit.terms[-1].harmonics) == (len(pattern), len(pattern) // 2)
    assert fit.predict(x) == pytest.approx(np.tile(pattern, 20), abs=0.2)
    assert np.ptp(fit.interval(x), axis=0).max() < 0.4


@pytest.mark.parametrize("seed", [100, 101, 102])
def test_a_quick_cycle_is_found_beside_a_trend_that_needs_a_large_spline(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.random(500))
    y = 2 * np.sin(45 * x**1.6) + 0.4 * np.sin(2 * np.pi * x / 0.017) + rng.normal(0, 0.3, 500)
    fit = bf.fit('spline(x) + fourier(x, 1, period="auto")', x, y)
    assert fit.terms[1].period == pytest.approx(0.017, rel=0.01)
