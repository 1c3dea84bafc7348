"""Rows that are a series by a date that the model does not use, or in runs whose time starts again."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import basisfit as bf
from basisfit.data.runs import WithRuns
from basisfit.io import open_table


def drifts(rng, *shape):
    return lfilter([0.5], [1, -0.85], rng.normal(size=(*shape[:-1], shape[-1] + 50)))[..., 50:].ravel()


def stacked(noise, runs):
    t = np.tile(np.arange(len(noise) / runs), runs)
    return pd.DataFrame({"t": t, "y": 5 + 0.02 * t + noise})


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"quantile": 0.5}, {"family": "gamma"}])
def test_stacked_runs_are_as_if_they_were_named(options):
    rows = stacked(drifts(np.random.default_rng(0), 5, 80), 5)
    fit = bf.fit("y ~ t", rows, **options)
    named = bf.fit("y ~ t", rows.assign(run=np.arange(400) // 80), noise="serial(t, by=run)", **options)
    assert fit.noise == "serial(t, by=run_of_t)"
    assert_allclose(bf.fit("y ~ t", rows, noise=fit.noise, **options).stderr, named.stderr, rtol=1e-6)
    # Only "auto" also allows for a drift that is common to the runs.
    assert (fit.stderr > 0.98 * named.stderr).all() and (fit.stderr < 1.5 * named.stderr).all()


def test_runs_with_levels_of_their_own_are_left_out_whole(tmp_path):
    rng = np.random.default_rng(1)
    levels = rng.normal(size=12)
    rows = stacked(levels.repeat(15) + rng.normal(0, 0.3, 180), 12)
    bf.fit("y ~ t", rows).save(tmp_path / "runs.fit")
    fit = bf.load(tmp_path / "runs.fit")
    assert fit.noise == "cluster(run_of_t)"
    assert fit.predict({"t": [7]}, stderr=True)[1] == pytest.approx(levels.std(ddof=1) / 12**0.5, rel=0.15)
    assert "whole clusters" in str(bf.compare(["y ~ t", "y ~ poly(t, 3)"], rows))


@pytest.mark.parametrize("size", [2, 3, 100])
@pytest.mark.parametrize("direction", [1, -1])
def test_runs_are_counted_across_chunks_and_gaps(size, direction):
    t = direction * np.array([0, 1, 2, np.nan, 0, 0, 2, 3, 1, np.nan, 2, 4])
    chunks = WithRuns(open_table({"t": t}), "t").chunks([("run_of_t", "label"), ("t", "number")], size)
    found = [each.columns[0].levels[code] for each in chunks for code in each.columns[0].codes]
    assert found == [0] * 4 + [1] * 4 + [2] * 4


def test_a_date_that_the_model_does_not_use(tmp_path):
    rng = np.random.default_rng(2)
    rows = pd.DataFrame(
        {"day": pd.date_range("2024", periods=400), "x": drifts(rng, 400), "y": drifts(rng, 400)}
    )
    rows.to_csv(tmp_path / "log.csv", index=False)
    fit = bf.fit("y ~ x", tmp_path / "log.csv")
    assert fit.noise == "serial(day)"
    assert_allclose(fit.stderr, bf.fit("y ~ x", rows, noise="serial(day)").stderr, rtol=1e-6)
    assert fit.predict({"x": [0]}) == pytest.approx(fit.coef[0])
    assert "along day" in str(bf.compare(["y ~ x", "y ~ 1"], rows))
    # A column that the model does not use costs it no row.
    assert bf.fit("y ~ x", rows.assign(day=rows.day.mask(rows.index == 9))).n == 400


def test_sorted_responses_and_grids_keep_the_textbook():
    rng = np.random.default_rng(3)
    rows = pd.DataFrame(
        {"day": pd.date_range("2024", periods=300), "x": rng.random(300), "y": rng.random(300)}
    )
    assert bf.fit("y ~ x", rows.sort_values("y")).noise == "independent"
    assert bf.fit("y ~ x", rows.assign(y=(4 * rows.y).round()).sort_values(["y", "x"])).noise == "independent"
    a, b = (each.ravel() for each in np.meshgrid(np.linspace(0, 1, 20), np.linspace(0, 1, 20)))
    grid = {"a": a, "b": b, "y": np.sin(5 * a * b) + rng.normal(0, 0.05, 400)}
    assert "run_of" not in bf.fit("y ~ poly(a, b, 2)", grid).noise
    white = stacked(rng.normal(size=300), 6)
    assert_array_equal(bf.fit("y ~ t", white).stderr, bf.fit("y ~ t", white, noise="independent").stderr)


def test_sweeps_up_and_down_are_runs():
    up = np.arange(60.0)
    t = np.tile([*up, *up[::-1]], 3)
    rows = pd.DataFrame({"t": t, "y": 0.02 * t + drifts(np.random.default_rng(4), 6, 60)})
    fit = bf.fit("y ~ t", rows)
    assert fit.noise == "serial(t, by=run_of_t)"
    assert (fit.stderr > 2 * bf.fit("y ~ t", rows, noise="independent").stderr).all()
    assert "whole clusters" in str(bf.compare(["y ~ t", "y ~ 1"], rows))
    for size in (1, 7, 400):
        chunks = WithRuns(open_table(rows), "t").chunks([("run_of_t", "label")], size)
        found = [each.columns[0].levels[code] for each in chunks for code in each.columns[0].codes]
        assert np.bincount(found).tolist() == [61, 60, 60, 60, 60, 59]  # A row that ties stays in its run.


def test_the_date_is_one_that_tells_the_rows_apart():
    rng, days = np.random.default_rng(5), pd.date_range("2024", periods=300)
    rows = {"made": days[[0] * 300], "mended": days.where(np.arange(300) % 9 == 0), "day": days}
    rows = pd.DataFrame(rows).assign(x=drifts(rng, 300), y=drifts(rng, 300))
    assert bf.fit("y ~ x", rows).noise == "serial(day)"


def test_an_idle_date_does_not_turn_a_misfit_into_noise():
    x, days = np.linspace(0, 3, 160), pd.date_range("2024", periods=160)
    for seed in range(5):
        y = x**2 + np.random.default_rng(seed).normal(0, 0.2, 160)
        fit = bf.fit("y ~ x", pd.DataFrame({"day": days, "x": x, "y": y}))
        assert fit.noise == "independent" and "misses a smooth pattern" in str(fit)
