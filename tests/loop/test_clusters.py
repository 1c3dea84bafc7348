"""Clustered errors where the model has coefficients that single clusters decide."""

import numpy as np
import pytest
from scipy import stats

import basisfit as bf


def panel(count, size):
    rng = np.random.default_rng(count)
    id, x = np.repeat(np.arange(count), size), rng.normal(size=count * size)
    y = x * rng.normal(1, 0.1, count)[id] + rng.normal(size=count)[id] + rng.normal(size=len(x))
    return {"id": id, "x": x, "y": y, "treated": id % 2}


@pytest.mark.parametrize(("count", "size"), [(40, 8), (40, 400), (450, 4)])
def test_a_slope_beside_fixed_effects_has_the_within_estimators_error(count, size):
    table = panel(count, size)
    fit = bf.fit("y ~ x + factor(id)", table, noise="cluster(id)")
    x, y = (each - each.mean(axis=1, keepdims=True) for each in (table[k].reshape(count, -1) for k in "xy"))
    stderr = np.linalg.norm(np.sum(x * (y - fit.coef[1] * x), axis=1)) / np.sum(x * x)
    assert fit.stderr[1] == pytest.approx(stderr, rel=0.04)
    t = fit.coef[1] / fit.stderr[1]
    assert np.log(fit.pvalues[1]) == pytest.approx(np.log(2 * stats.t.sf(t, count - 1)))


@pytest.mark.parametrize("model", ["y ~ treated + x + random(id)", "y ~ factor(id) + x"])
def test_a_clusters_level_is_not_counted_again_as_shared_noise(model):
    table = panel(60, 8)
    clustered, plain = (bf.fit(model, table, noise=each) for each in ("cluster(id)", "independent"))
    assert clustered.stderr[1] == pytest.approx(plain.stderr[1], rel=0.05)
    widths = [np.diff(fit.interval(table, "observation"), axis=0).mean() for fit in (clustered, plain)]
    assert widths[0] == pytest.approx(widths[1], rel=0.05)


def test_a_level_that_the_sample_lacks_keeps_its_error():
    table = panel(20, 3_000)
    table["id"][[7, 8]] = 99
    clustered, plain = (
        bf.fit("y ~ x + factor(id)", table, noise=each) for each in ("cluster(id)", "independent")
    )
    assert clustered.stderr[-1] == pytest.approx(plain.stderr[-1], rel=0.05)
