"""A noise level that varies by orders of magnitude."""

import numpy as np
import pytest

import basisfit as bf


def covered(fit, rows, y):
    low, high = fit.interval(rows, kind="observation")
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("terms", ["x", "spline(x)"])
@pytest.mark.parametrize("quiet", [0.4, 0.8])
def test_rows_with_next_to_no_noise_do_not_hide_the_level(terms, quiet):
    rng = np.random.default_rng(21)
    x = np.append([0, 1], rng.uniform(size=2598))
    y = 2 * x + rng.normal(size=2600) * np.where(x > quiet, 1, 0.002)
    fit, noisy = bf.fit(f"y ~ {terms}", x[:600], y[:600]), 600 + np.flatnonzero(x[600:] > quiet)
    assert fit.noise.startswith("varying") and covered(fit, x[noisy], y[noisy]) > 0.88


def test_one_large_residual_among_tiny_ones_leaves_the_level_finite():
    for seed in range(25):
        rng = np.random.default_rng(seed)
        x = rng.uniform(size=150)
        y = x + rng.normal(size=150) * np.exp(5 * x) / 100
        y[x.argmin()] += 0.5
        assert covered(bf.fit("y ~ x", {"x": x, "y": y}, noise="varying(x)"), x, y) > 0.9
