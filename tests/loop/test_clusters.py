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
    # Bell and McCaffrey's degrees of freedom. Many clusters need not have theirs exactly.
    shares = np.sum(x * x, axis=1) / np.sum(x * x)
    kept = (np.diag(shares) - np.outer(shares, shares)) / np.sqrt(np.outer(1 - shares, 1 - shares))
    t, dof = fit.coef[1] / fit.stderr[1], min(kept.trace() ** 2 / np.sum(kept**2), 100)
    assert fit.pvalues[1] < 2 * stats.t.sf(t, 0.97 * dof)
    assert fit.pvalues[1] > 2 * stats.t.sf(t, 1.03 * (dof if dof < 100 else count))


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


def false_alarms(model, table, column, count, **options):
    fits = (bf.fit(model, table(np.random.default_rng([8, seed])), **options) for seed in range(count))
    return sum(fit.pvalues[column] < 0.05 for fit in fits)


def test_a_dummy_on_part_of_one_cluster_has_all_of_its_shared_error():
    rng, id = np.random.default_rng(0), np.arange(2_000) // 10
    table = {
        "id": id,
        "d": 1.0 * (np.arange(2_000) < 3),
        "y": rng.normal(0, 2, 200)[id] + rng.normal(size=2_000),
    }
    assert bf.fit("y ~ d", table, noise="cluster(id)").stderr[1] == pytest.approx(np.sqrt(4 + 1 / 3), rel=0.1)


def test_each_answer_has_the_freedom_of_the_clusters_that_it_rests_on(tmp_path):
    table = panel(40, 8) | {"treated": 1.0 * (np.arange(320) < 24)}
    bf.fit("y ~ treated", table, noise="cluster(id)").save(tmp_path / "a.fit")
    fit, rows = bf.load(tmp_path / "a.fit"), {"treated": [0.0, 1.0]}
    values, errors = fit.predict(rows, stderr=True)
    many, few = (fit.interval(rows)[1] - values) / errors
    assert many == pytest.approx(stats.t.ppf(0.975, 36), rel=0.01) and 2.7 < few < stats.t.ppf(0.975, 2)


def test_a_term_of_many_columns_among_few_clusters():
    id, t = np.arange(72) // 12, np.tile(np.linspace(-1, 1, 12), 6)
    noises = (np.random.default_rng(seed).normal(size=(6, 12)).cumsum(axis=1).ravel() for seed in range(60))
    fits = (bf.fit("y ~ poly(t, 4)", {"id": id, "t": t, "y": y}, noise="cluster(id)") for y in noises)
    assert sum(fit.terms[0].pvalue < 0.05 for fit in fits) <= 5


@pytest.mark.parametrize("levels", [120, 600])
def test_random_levels_within_clusters_are_not_counted_twice(levels):
    rng, g = np.random.default_rng(1), np.arange(levels * 5) // 5
    means, v = rng.normal(0, 2, levels // 4)[g // 4] + rng.normal(0, 0.5, levels)[g], rng.normal(size=levels)
    table = {"g": g, "r": g // 4, "v": v[g], "y": means + rng.normal(size=len(g))}
    fit = bf.fit("y ~ v + random(g)", table, noise="cluster(r)")
    fitted, errors = fit.predict(table, stderr=True)
    assert np.std((fitted - means) / errors) == pytest.approx(1, abs=0.15)
    # With levels of one size the slope is that of their means.
    of_levels = {"r": np.arange(levels) // 4, "v": v, "y": table["y"].reshape(-1, 5).mean(axis=1)}
    assert fit.stderr[:2] == pytest.approx(bf.fit("y ~ v", of_levels, noise="cluster(r)").stderr, rel=0.03)


@pytest.mark.parametrize(("loss", "quiet"), [("huber", 100), ("squared", 300)])
def test_a_small_noisy_group(loss, quiet):
    g = np.repeat(["a", "b"], [quiet, 10])

    def table(rng):
        return {"g": g, "x": rng.random(len(g)), "y": rng.normal(0, np.where(g == "a", 1, 10))}

    assert false_alarms("y ~ g * x", table, 3, 60, loss=loss) <= 6
