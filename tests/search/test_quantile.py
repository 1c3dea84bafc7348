"""What is chosen for a quantile, how sure it is, and what it shows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import norm

import basisfit as bf

GRID = np.linspace(0.02, 0.98, 25)


def fan(n, seed, mean=lambda x: x):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, n)
    return {"x": x, "y": mean(x) + (0.1 + x) * rng.normal(size=n)}


def test_bands_follow_a_varying_level():
    truth, covered = GRID + (0.1 + GRID) * norm.ppf(0.8), []
    for seed in range(60):
        lower, upper = bf.fit("y ~ x", fan(300, 100 + seed), quantile=0.8).interval(GRID)
        covered.append((lower < truth) & (truth < upper))
    assert np.mean(covered, axis=0).min() > 0.87
    assert np.mean(covered) < 0.99


def test_standard_errors_are_the_asymptotic_ones():
    data = fan(40_000, 0)
    fit, rows = bf.fit("y ~ x", data, quantile=0.9), np.vander(data["x"], 2, increasing=True)
    bread = np.linalg.inv(rows.T * norm.pdf(norm.ppf(0.9)) / (0.1 + data["x"]) @ rows)
    assert_allclose(fit.stderr, np.sqrt(np.diag(0.09 * bread @ rows.T @ rows @ bread)), rtol=0.12)
    assert fit.noise == "varying(x)"


def test_errors_follow_a_tail_that_changes_while_the_middle_does_not():
    rng, g = np.random.default_rng(0), np.arange(8_000) % 2
    y = rng.normal(size=8_000)
    y += 5 * g * (y - 1).clip(0)
    errors = bf.fit("y ~ factor(g)", {"g": g, "y": y}, quantile=0.95).predict({"g": [0, 1]}, stderr=True)[1]
    assert_allclose(errors, np.array([1, 6]) * np.sqrt(0.0475 / 4_000) / norm.pdf(norm.ppf(0.95)), rtol=0.3)


def test_serial_noise_widens_the_errors_and_is_not_followed():
    rng, noise = np.random.default_rng(1), np.zeros(600)
    for i in range(1, 600):
        noise[i] = 0.85 * noise[i - 1] + rng.normal()
    data = {"t": np.arange(600.0), "y": 0.01 * np.arange(600) + noise}
    fit, textbook = (bf.fit("y ~ t", data, quantile=0.7, noise=each) for each in ("auto", "independent"))
    assert fit.noise == "serial(t)"
    assert fit.stderr[1] > 2 * textbook.stderr[1]
    assert_allclose(fit.coef, textbook.coef)
    assert bf.fit("y ~ spline(t)", data, quantile=0.7).edf < 5


def test_smoothness_is_chosen_for_the_quantile_and_in_any_units():
    """The mean is flat, and only the spread has waves."""
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 1, 2_000)
    y = (1.2 + np.sin(12 * x)) * rng.normal(size=2_000)
    fit = bf.fit("spline(x)", x, y, quantile=0.9)
    assert np.std(fit.predict(GRID) - (1.2 + np.sin(12 * GRID)) * norm.ppf(0.9)) < 0.25
    assert_allclose(
        bf.fit(fit.formula, x, 1e9 * y, quantile=0.9).predict(GRID), 1e9 * fit.predict(GRID), rtol=1e-7
    )
    assert bf.fit("spline(x)", x, y, quantile=0.5).edf < 4


def test_a_degree_and_a_parameter_are_found_under_heavy_tails():
    rng = np.random.default_rng(3)
    x, noise = rng.uniform(0, 1, 500), 0.1 * rng.standard_cauchy(500)
    assert bf.fit("poly(x)", x, 8 * (x - 0.5) ** 2 + noise, quantile=0.75).terms[0].degree == 2
    value, error = bf.fit("decay(x, 1)", x, 5 * np.exp(-x / 0.3) + noise, quantile=0.75).params["tau1"]
    assert abs(value - 0.3) < 3 * error < 0.1


def test_compare_ranks_by_the_pinball_loss_of_held_out_rows():
    data = fan(300, 4, lambda x: 0 * x)
    ranking = bf.compare(["y ~ 1", "y ~ x"], data, quantile=0.9)
    assert list(ranking.fits) == ["y ~ x", "y ~ 1"]
    assert 1 < ranking["loo"][0] / (ranking.best.loss / 300) < 1.1


def test_the_check_finds_where_the_share_below_is_wrong():
    data = fan(1_000, 5, lambda x: 6 * (x - 0.5) ** 2)
    doubts = [
        [each.name for each in bf.fit(m, data, quantile=0.9).check() if not each.ok]
        for m in ("y ~ x", "y ~ poly(x, 2)")
    ]
    assert doubts == [["Share below the curve"], []]


def test_it_says_which_quantile_it_is(tmp_path):
    fit = bf.fit("I(1 / (y + 9)) ~ x", fan(200, 6), quantile=0.8)
    fit.save(tmp_path / "fit")
    again = bf.load(tmp_path / "fit")
    assert (again.quantile, again.loss, again.summary()) == (0.8, fit.loss, fit.summary())
    assert "the 0.8 quantile of 1 / (y + 9)" in fit.export("c")
    assert "the 0.2 quantile of y" in fit.export("c", scale="original")
    assert fit.plot().axes[0].get_legend().texts[0].get_text() == "0.8 quantile, 95% interval"
    assert len(fit.plot(kind="residuals").axes) == 2


def test_groups_and_scikit_learn_take_it():
    from basisfit.sklearn import BasisRegressor

    data = fan(200, 7) | {"g": np.arange(200) % 2}
    x, y = data["x"][::2], data["y"][::2]
    expected = bf.fit("x", x, y, quantile=0.25).coef
    assert_allclose(bf.fit_groups("y ~ x", data, by="g", quantile=0.25)[0].coef, expected)
    assert_allclose(BasisRegressor("x", quantile=0.25).fit(x[:, None], y).coef_, expected[1:])
    assert_allclose(bf.fit_many("x", x, np.column_stack([y, -y]), quantile=0.25).coef[0], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantile": 90}, "above 0 and below 1"),
        ({"quantile": [0.1, 0.9]}, "one number"),
        ({"quantile": 0.5, "loss": "huber"}, 'does not go with loss="huber"'),
        ({"quantile": 0.5, "sigma_x": 0.1}, "does not go with sigma_x"),
        ({"quantile": 0.5, "family": "gamma"}, "quantile="),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit("exp(y) ~ x", fan(50, 8), **options)


def test_it_has_no_band_for_an_observation_and_warns_of_too_few_rows():
    with pytest.warns(bf.BasisfitWarning, match="of the 50 rows lie beyond"):
        fit = bf.fit("y ~ x", fan(50, 9), quantile=0.99)
    with pytest.raises(bf.BasisfitError, match="does not say where a new observation falls"):
        fit.interval(GRID, "observation")


def test_a_narrow_peak_among_outliers_is_followed():
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 1, 300)
    truth = x + 2 * np.exp(-(((x - 0.4) / 0.02) ** 2))
    fit = bf.fit("spline(x)", x, truth + 0.1 * rng.standard_t(2, len(x)), quantile=0.5)
    assert np.std(fit.predict(x) - truth) < 0.08


def test_serial_noise_beside_a_step_is_kept():
    t = np.arange(400) / 400
    noise = lfilter([0.43], [1, -0.5], np.random.default_rng(4).normal(size=450))[50:]
    assert bf.fit("y ~ spline(t)", {"t": t, "y": 6.0 * (t > 0.55) + noise}, quantile=0.8).noise == "serial(t)"


def test_a_random_walk_is_not_followed():
    rows = {"t": np.arange(500) / 500, "y": np.random.default_rng(2).normal(size=500).cumsum()}
    assert bf.fit("y ~ spline(t)", rows, quantile=0.9).edf < 25
