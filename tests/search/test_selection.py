"""select="forward"."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from support import P


def sparse(seed, n=500, low=-1, noise=0.01):
    """(inputs, y, the 165 textbook columns, their true coefficients)."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(low, low + 2, (n, 8))
    columns, coef = bf.design_matrix("poly(., 3)", x).matrix, np.zeros(165)
    coef[[0, *rng.choice(np.arange(1, 165), 4, replace=False)]] = rng.uniform(1, 3, 5) * rng.choice(
        [-1, 1], 5
    )
    return x, columns @ coef + rng.normal(0, noise, n), columns, coef


@pytest.mark.parametrize(
    ("n", "low", "noise"), [(500, -1, 0.01), (500, 1, 0.01), (500, 0, 0), (70, -1, 0.01)]
)
def test_recovers_the_true_terms(n, low, noise):
    cases = [sparse(seed, n, low, noise) for seed in range(10)]
    fits = [bf.fit("poly(., 3)", x, y, select="forward") for x, y, _, _ in cases]
    assert sum(np.array_equal(f.coef != 0, case[3] != 0) for f, case in zip(fits, cases, strict=True)) >= 9


def test_is_least_squares_on_the_chosen_columns():
    x, y, columns, coef = sparse(0)
    w = np.random.default_rng(1).uniform(0.5, 2, 500)
    fit = bf.fit("poly(., 3)", x, y, select="forward", weights=w)
    plain = bf.fit(".", columns[:, coef != 0][:, 1:], y, weights=w)
    assert_allclose(fit.coef[coef != 0], plain.coef, rtol=1e-12)
    assert (fit.stderr[coef != 0] >= plain.stderr).all()
    assert_allclose(fit.stderr[coef != 0][1:], plain.stderr[1:], rtol=0.1)  # No rival moves these far.
    assert not fit.stderr[coef == 0].any()
    assert (fit.edf, fit.terms[0].edf) == (5, 4)
    assert_allclose(fit.predict(x), columns @ fit.coef, atol=1e-12)
    assert fit.equation().count(" + ") + fit.equation().count(" - ") == 4
    assert "allow for the selection" in fit.summary()


@pytest.mark.parametrize("noise", [0.05, 0.2])
def test_bands_and_p_values_allow_for_the_selection(noise):
    rng, covered, false = np.random.default_rng(7), [], []
    for _ in range(60):
        x = rng.uniform(size=100)
        truth = 1 + x - 2 * x**2
        fit = bf.fit("poly(x, 5)", x, truth + rng.normal(0, noise, 100), select="forward")
        lower, upper = fit.interval(x)
        covered.append((lower < truth) & (truth < upper))
        false.append(fit.pvalues[3:] < 0.05)
        assert fit.terms[0].pvalue < 1e-4
    assert 0.9 < np.mean(covered) < 0.99
    assert np.mean(false) < 0.05


def test_a_term_that_a_near_copy_could_replace_is_not_significant():
    rng = np.random.default_rng(0)
    a = rng.normal(size=200)
    table = {"a": a, "b": a + rng.normal(0, 0.001, 200), "y": a + rng.normal(size=200)}
    fit = bf.fit("y ~ a + b", table, select="forward")
    assert np.count_nonzero(fit.coef[1:]) == 1
    assert np.nanmin([term.pvalue for term in fit.terms]) > 0.2
    assert np.ptp(fit.interval({"a": [1], "b": [1]})) < 0.7


def test_columns_that_only_help_together():
    assert_allclose(
        bf.fit("y ~ poly(x, 5)", P, select="forward").coef, [-1376, 57, -0.43, 0, 0, 0], rtol=1e-13
    )


@pytest.mark.parametrize("origin", [2000, 1.7e9])
def test_far_from_the_origin(origin):
    t = np.arange(200) / 8
    y = (t - 7) ** 3 + np.random.default_rng(0).normal(0, 0.01, 200)
    fit = bf.fit("poly(x, 6)", origin + t, y, select="forward")
    assert_allclose(fit.coef, [*bf.fit("poly(x, 3)", origin + t, y).coef, 0, 0, 0], rtol=1e-9)


def test_noise_stays_out():
    rng = np.random.default_rng(0)
    fits = [
        bf.fit("poly(., 2)", rng.normal(size=(n, 5)), rng.normal(size=n), select="forward")
        for n in [15, 100] * 10
    ]
    assert sum(fit.coef[1:].any() for fit in fits) <= 2


def test_beside_a_spline_which_stays():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (300, 4))
    y = np.sin(4 * x[:, 0]) + x[:, 1] * x[:, 2] + rng.normal(0, 0.05, 300)
    fit = bf.fit("spline(x1) + poly(x2, x3, x4, 2)", x, y, select="forward")
    assert [name for name, c in zip(fit.names[-9:], fit.coef[-9:], strict=True) if c] == ["x2:x3"]
    assert_allclose(bf.fit(fit.formula, x, y, select="forward").predict(x), fit.predict(x), atol=1e-10)
    with pytest.raises(bf.BasisfitError, match="nothing to choose from"):
        bf.fit("spline(x1)", x, y, select="forward")


def test_with_every_other_option_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 200)
    y = 2 * x - 3 * x**4 + rng.normal(0, 0.01, 200) + 20 * (np.arange(200) < 20)
    options = {
        "loss": "tukey",
        "through": [(0, 0), (1, -1)],
        "ridge": 1e-6,
        "weights": rng.uniform(1, 2, 200),
    }
    fit = bf.fit("poly(x, 7)", x, y, select="forward", **options)
    assert np.flatnonzero(fit.coef).tolist() == [1, 4]
    assert fit.coef.sum() == pytest.approx(-1, abs=1e-13)
    assert_allclose(fit.coef[[1, 4]], [2, -3], atol=0.01)
    assert json.loads(json.dumps(fit.facts.options))["through"][1] == {"x": 1, "y": -1}

    fit.save(tmp_path / "fit.bf")
    loaded, exported = bf.load(tmp_path / "fit.bf"), {}
    assert loaded.summary() == fit.summary()
    exec(loaded.export("python"), exported)
    assert exported["predict"](0.5) == pytest.approx(fit.predict([0.5])[0], abs=1e-12)
