"""loss="huber" and "tukey"."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.loop.reweighting import median
from basisfit.result.bands import row_weights
from support import any_sigma

LOSSES = ["huber", "tukey"]


def spoilt(n, seed=0, curve=lambda x: np.sin(6 * x), noise=0.1, shift=30):
    """(x, y, the true curve), with the first tenth of y shifted."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, n)
    return x, curve(x) + rng.normal(0, noise, n) + shift * (np.arange(n) < n // 10), curve(x)


def rlm(columns, y, loss):
    from statsmodels.robust import norms
    from statsmodels.robust.robust_linear_model import RLM

    norm = norms.HuberT() if loss == "huber" else norms.TukeyBiweight()
    return RLM(y, columns, norm).fit(conv="coefs", tol=1e-11, maxiter=500)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("n", "weighted"), [(41, False), (300, True), (12_000, True)])
def test_agrees_with_statsmodels(loss, n, weighted):
    x, y, _ = spoilt(n, curve=np.square)
    w = np.random.default_rng(1).uniform(0.2, 3, n) if weighted else np.ones(n)
    fit = bf.fit("poly(x, 2)", x, y, loss=loss, weights=w if weighted else None)
    peer = rlm(np.vander(x, 3, True) * np.sqrt(w)[:, None], y * np.sqrt(w), loss)
    assert_allclose(fit.coef, peer.params, atol=1e-7)
    assert_allclose(fit.stderr, peer.bse, rtol=1e-6)
    assert fit.residual_sd == pytest.approx(peer.scale, rel=1e-6)
    assert fit.loss == pytest.approx(w @ fit.residuals(x, y) ** 2 / 2)
    assert fit.facts.options["discounted"] == np.sum(peer.weights < 0.5)
    assert f"discounted {fit.facts.options['discounted']:,} of {n:,} rows" in fit.summary()
    if n < 1000:
        assert_allclose(row_weights(fit, fit.sample), peer.weights, atol=1e-6)


@pytest.mark.parametrize(("n", "seed"), [(50, 25), (100, 25), (200, 0), (1000, 1)])
def test_tukey_spline_is_as_good_as_a_fit_to_the_clean_rows(n, seed):
    """With the first two seeds, outliers lie side by side at the very end."""
    x, y, truth = spoilt(n, seed)
    clean = slice(n // 10, None)
    fit, ideal = bf.fit("spline(x)", x, y, loss="tukey"), bf.fit("spline(x)", x[clean], y[clean])
    errors = [np.linalg.norm(each.predict(x[clean]) - truth[clean]) for each in (fit, ideal)]
    assert errors[0] < 1.25 * errors[1]
    assert fit.facts.options["ignored"] == n // 10
    assert_allclose(bf.fit(fit.formula, x, y, loss="tukey").predict(x), fit.predict(x), atol=1e-9)


def test_a_spline_grows_in_spite_of_outliers():
    x, y, truth = spoilt(1000, curve=lambda x: np.sin(70 * x))
    assert np.std(bf.fit("spline(x)", x, y, loss="huber").predict(x) - truth) < 0.06


def test_a_true_peak_is_not_taken_for_outliers():
    x, y, truth = spoilt(200, curve=lambda x: 10 * np.exp(-(((x - 0.5) / 0.03) ** 2)), shift=0)
    assert np.std(bf.fit("spline(x)", x, y, loss="huber").predict(x) - truth) < 0.1


def test_tukey_resists_outliers_with_leverage():
    x, y, _ = spoilt(100, curve=lambda x: 1 + 2 * x, shift=0)
    x[:25], y[:25] = x[:25] + 20, y[:25] - 10
    fit, ideal = bf.fit("x", x, y, loss="tukey"), bf.fit("x", x[25:], y[25:])
    assert_allclose(fit.coef, ideal.coef, atol=0.02)
    assert_allclose(fit.stderr, ideal.stderr, rtol=0.25)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shift", [0, 50, 9.9e37])
def test_exact_data(loss, shift):
    x, y, _ = spoilt(40, curve=lambda x: 1 + 2 * x, noise=0, shift=shift)
    fit = bf.fit("x", x, y, loss=loss)
    assert_allclose(fit.coef, [1, 2], atol=1e-10)
    assert fit.facts.options["discounted"] == (4 if shift else 0)
    assert_allclose(bf.fit("x", x, 0 * x + 3, loss=loss).coef, [3, 0], atol=1e-13)


@any_sigma
def test_with_sigma_the_noise_is_not_rescaled():
    x, y, _ = spoilt(200, curve=np.square)
    narrow, wide = (bf.fit("poly(x, 2)", x, y, loss="tukey", sigma=np.full(200, s)) for s in (0.1, 1))
    assert_allclose(narrow.coef, wide.coef, atol=1e-8)
    assert_allclose(10 * narrow.stderr, wide.stderr, rtol=1e-6)


def test_ridge_and_a_point_meet_their_equations():
    x, y, _ = spoilt(100, curve=np.square)
    fit = bf.fit("poly(x, 3)", x, y, loss="huber", ridge=0.5, through=[(0, 0)])
    r, limit = fit.residuals(x, y), 1.345 * fit.residual_sd
    assert fit.coef[0] == 0
    assert_allclose(np.clip(r, -limit, limit) @ np.vander(x, 4, True)[:, 1:], 0.5 * fit.coef[1:], atol=1e-7)


def test_collinear_columns_and_a_level_that_is_all_outliers():
    x, y, _ = spoilt(60, curve=lambda x: x, shift=0)
    y[:2] += [50, -50]
    data = {"x": x, "twice": 2 * x, "g": ["q"] * 2 + ["p"] * 58, "y": y}
    with pytest.warns(bf.BasisfitWarning, match="collinear"):
        fit = bf.fit("y ~ x + twice + g", data, loss="tukey")
    assert fit.coef[1] + 2 * fit.coef[2] == pytest.approx(np.polyfit(x[2:], y[2:], 1)[0], abs=0.03)
    assert np.isnan(fit.stderr[3])  # No row that counts says anything of that level.


def test_partitions_give_the_same_fit():
    frames, pandas = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    x, y, _ = spoilt(60_000)
    whole = pandas.DataFrame({"x": x, "y": y})
    one, many = (
        bf.fit("y ~ poly(x, 3)", each, loss="tukey") for each in (whole, frames.from_pandas(whole, 3))
    )
    assert_allclose(many.coef, one.coef, atol=1e-9)
    assert one.residual_sd == pytest.approx(np.median(np.abs(one.residuals(whole))) / 0.6744897502, rel=1e-6)


@pytest.mark.parametrize("n", [1, 2, 1001, 5000])
@pytest.mark.parametrize("ties", [False, True])
def test_median_by_passes_is_exact(n, ties, monkeypatch):
    monkeypatch.setattr(median, "MOST_KEPT", 20)
    values = np.random.default_rng(n).lognormal(0, 3, n)
    values = values.round() if ties else values

    def tally(window):
        first, *others = (median.Tally.of(part, window) for part in np.array_split(values, 4))
        return sum(others, first)

    assert median.find_median(tally, n).middle == np.median(values)


@pytest.mark.parametrize("model", ["poly(x, 7)", "spline(x, k=8, penalty=0)"])
def test_a_flexible_tukey_fit_survives_a_third_of_the_rows_shifted(model):
    found = 0
    for rng in map(np.random.default_rng, range(30)):
        x = rng.uniform(size=400)
        y = np.sin(3 * x) + rng.normal(0, 0.1, 400) + (np.arange(400) < 130)
        found += np.mean((bf.fit(model, x, y, loss="tukey").predict(x) - np.sin(3 * x)) ** 2) < 0.01
    assert found >= 27


def test_a_spline_is_reweighted_without_a_search_at_each_step(monkeypatch):
    from basisfit.solve.factors import Factor

    made, make = [], Factor.__init__
    monkeypatch.setattr(Factor, "__init__", lambda *arguments: made.append(1) or make(*arguments))
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 300)
    y = np.sin(40 * x) + 0.1 * rng.standard_t(2, len(x))
    fit = bf.fit("spline(x, k=100)", x, y, loss="huber", noise="independent")
    assert np.std(fit.predict(x) - np.sin(40 * x)) < 0.08
    assert len(made) < 60, len(made)
