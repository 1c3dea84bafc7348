"""Each search allows for an offset or a random term as the fit itself does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import basisfit as bf


def table(levels, each, seed=0):
    rng, g = np.random.default_rng(seed), np.arange(levels).repeat(each)
    t, u, noise = rng.uniform(0, 10, len(g)), rng.uniform(0, 1, len(g)), rng.normal(size=len(g))
    return {"t": t, "u": u, "g": g}, noise, rng.normal(size=levels)[g]


@pytest.mark.parametrize(
    ("term", "curve", "offset"),
    [
        ("decay(t)", lambda t: 5 * np.exp(-2 * t) + np.exp(-t / 3.5), lambda t: 2 * np.exp(-t / 4)),
        ('fourier(t, 1, period="auto")', lambda t: np.sin(2 * t) / 2, lambda t: np.sin(2 * t)),
        ("kernel(t)", lambda t: np.sin(2 * t) / 2, lambda t: np.sin(2 * t)),
    ],
)
def test_an_offset_like_the_curve_is_as_good_as_subtracted(term, curve, offset):
    rows, noise, _ = table(1, 150)
    y, rows["z"] = curve(rows["t"]) + 0.02 * noise, offset(rows["t"])
    fit = bf.fit(f"{term} + offset(z)", rows, y + rows["z"], noise="independent")
    plain = bf.fit(term, rows, y, noise="independent")
    assert_allclose(fit.predict(rows) - rows["z"], plain.predict(rows), atol=1e-4)
    for name in plain.params:
        assert_allclose(fit.params.interval(name), plain.params.interval(name), rtol=1e-4)


@pytest.mark.parametrize(
    ("term", "curve", "spread"),
    [
        ("sigmoid(t)", lambda t, u: 0.3 * np.tanh(3 * (t - 7)), 5),
        ("lowrank(t, u)", lambda t, u: 10 * np.sin(0.6 * t) * np.cos(5 * u) + 0.03 * t * u * u, 0.3),
    ],
)
def test_random_levels_hide_no_component(term, curve, spread):
    rows, noise, effects = table(30, 15)
    y = curve(rows["t"], rows["u"]) + spread * effects + 0.02 * noise
    assert bf.fit(f"{term} + random(g)", rows, y, noise="independent").residual_sd < 0.023


@pytest.mark.filterwarnings("ignore:g has levels that the fit has not seen")
@pytest.mark.parametrize(
    ("term", "family"), [("kernel(t)", None), ("kernel(t)", "poisson"), ("lowrank(t, u)", None)]
)
def test_a_curve_of_the_sites_positions_is_told_from_their_random_effects(term, family):
    rows, noise, effects = table(60, 5)
    rows |= {name: rows[name][::5].repeat(5) for name in "tu"}
    eta = 1 + np.sin(rows["t"]) + 0.2 * effects
    y = np.random.default_rng(1).poisson(np.exp(eta)) if family else eta + 0.2 * noise
    fit = bf.fit(f"{term} + random(g)", rows, y, family=family)
    new = {"t": np.linspace(1, 9, 30), "u": np.full(30, 0.5), "g": np.full(30, -1)}
    assert np.std(fit.predict(new, scale="link") - np.sin(new["t"])) < 0.15


def test_given_centres_keep_every_input():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(100, 10))
    fit = bf.fit(bf.kernel(".", centers=x[:30]), x, np.sin(5 * x[:, 0]) + 0.05 * rng.normal(size=100))
    assert len(fit.coef) == 31
    assert fit.r2 > 0.95


def test_a_drifting_offset_takes_nothing_from_serial_noise():
    rng = np.random.default_rng(3)
    y, z = lfilter([1], [1, -0.8], rng.normal(size=300)), rng.normal(size=300).cumsum()
    rows = {"t": np.arange(300.0), "z": z}
    assert_allclose(bf.fit("t + offset(z)", rows, y + z).stderr[:2], bf.fit("t", rows, y).stderr, rtol=1e-6)


@pytest.mark.parametrize("options", [{"select": "forward"}, {"through": [(1, 1), (2, 2)]}])
def test_a_trend_is_named_whatever_else_is_asked(options):
    rows, noise, _ = table(1, 100)
    with pytest.raises(bf.BasisfitError, match="That is a trend"):
        bf.fit('fourier(t, 1, period="auto")', rows, rows["t"] ** 2 / 10 + 0.01 * noise, **options)
