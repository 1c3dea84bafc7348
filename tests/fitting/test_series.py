"""Rows that are a series by a date that the model does not use, in runs whose time starts again, or just in order."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import basisfit as bf
from basisfit.data.runs import Numbered
from basisfit.fitting.groups import held
from basisfit.io import open_table
from basisfit.sklearn import BasisRegressor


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


def test_runs_with_slopes_of_their_own_get_the_error_of_a_mean_of_those():
    rng, t, ratios = np.random.default_rng(6), np.arange(10.0), []
    for _ in range(10):
        y = rng.normal(1, 0.2, (15, 1)) * t + rng.normal(0, 0.3, (15, 10))
        fit = bf.fit("y ~ t", {"t": np.tile(t, 15), "y": y.ravel()})
        ratios.append(fit.stderr[1] / (np.polyfit(t, y.T, 1)[0].std(ddof=1) / np.sqrt(15)))
    assert_allclose(ratios, 1, atol=0.1)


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
    chunks = Numbered(open_table({"t": t}), "t").chunks([("run_of_t", "label"), ("t", "number")], size)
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
    gappy = bf.fit("y ~ x", rows.assign(day=rows.day.mask(rows.index == 9)))
    assert (gappy.n, gappy.noise) == (400, "serial(row_number)")
    shuffled = rows.sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "shuffled.csv", index=False)
    as_text = shuffled.assign(day=shuffled.day.dt.strftime("%d/%m/%Y"))
    for data in (
        shuffled,
        as_text,
        pl.from_pandas(shuffled),
        tmp_path / "shuffled.csv",
        rows.sort_values("y"),
    ):
        assert_allclose(bf.fit("y ~ x", data).stderr, fit.stderr, rtol=1e-6)
    assert bf.fit("x", shuffled[["day", "x"]], shuffled.y).noise == "serial(day)"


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
        chunks = Numbered(open_table(rows), "t").chunks([("run_of_t", "label")], size)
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


def log(seed, n=300):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"t": 2.5 * np.arange(n), "x": drifts(rng, n), "y": drifts(rng, n)})


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"quantile": 0.5}, {"family": "gamma"}])
def test_a_log_with_no_time_in_the_model(options):
    rows = log(6).assign(y=lambda rows: rows.y + 6)
    fit = bf.fit("y ~ x", rows, **options)
    assert fit.noise == "serial(row_number)"
    for noise in (fit.noise, "serial(t)"):
        assert_allclose(bf.fit("y ~ x", rows, noise=noise, **options).stderr, fit.stderr, rtol=1e-3)


def test_outliers_do_not_hide_a_log_from_a_robust_fit():
    rows = log(14).assign(y=lambda rows: rows.y + 60 * (rows.index % 23 == 0))
    assert bf.fit("y ~ x", rows, loss="huber").noise == "serial(row_number)"


def test_a_log_is_found_in_any_source_and_needs_no_time_later(tmp_path):
    import dask.dataframe as dd

    rows = log(7).assign(x=lambda rows: rows.x.mask(rows.index % 40 == 3))
    rows.to_parquet(tmp_path / "log.parquet", row_group_size=70)
    bf.fit("x", rows.x.to_numpy(), rows.y.to_numpy()).save(tmp_path / "log.fit")
    fit = bf.load(tmp_path / "log.fit")
    assert fit.noise == "serial(row_number)" and fit.predict([0.0]) == pytest.approx(fit.coef[0])
    for data in (rows, tmp_path / "log.parquet", dd.from_pandas(rows, npartitions=3)):
        assert_allclose(bf.fit("y ~ x", data).stderr, fit.stderr, rtol=1e-6)
    estimator = BasisRegressor("x", missing="drop").fit(rows[["x"]], rows.y)
    assert estimator.fit_.noise == fit.noise and estimator.predict(rows[["x"]][:2]).shape == (2,)
    assert bf.fit("y ~ x", rows.assign(row_number=0)).noise == "serial(row_number_)"
    assert "along row_number" in str(bf.compare(["y ~ x", "y ~ 1"], rows))


def test_noise_that_carries_on_past_midnight_is_one_series():
    hour, noise = np.arange(480) % 24, lfilter([1], [1, -0.97], np.random.default_rng(8).normal(size=480))
    assert bf.fit("y ~ hour", {"hour": hour, "y": noise}).noise == "serial(row_number)"


def test_sorted_tables_and_misfits_are_no_logs():
    rng = np.random.default_rng(9)
    z, noise, g = *rng.normal(size=(2, 300)), rng.integers(0, 4, 300)
    rows = pd.DataFrame({"z": z, "g": g, "x": z + rng.normal(size=300)})
    for y, by in ((2 * z + noise, "z"), (3 * (g % 3) + noise, "g"), (noise, ["g", "y"])):
        assert bf.fit("y ~ x", rows.assign(y=y).sort_values(by)).noise == "independent"
    assert "serial" not in bf.fit("y ~ x", log(9).assign(y=lambda rows: rows.x**2 + 0.2 * noise)).noise
    day = np.datetime64("2024") + rng.integers(0, 365, 300).astype("m8[D]")
    season = np.sin(day.astype(float) / 58) + noise
    assert bf.fit("y ~ x", rows.assign(day=day, y=season)).noise == "independent"
    dose = np.arange(6).repeat(30)
    died = np.arange(180) % 30 < 4 * dose + 3
    assert bf.fit("died ~ dose", {"dose": dose, "died": 1.0 * died}, family="binomial").noise == "independent"


def test_a_look_at_an_unused_date_leaves_no_note():
    rng = np.random.default_rng(10)
    days = pd.date_range("2024", periods=60).strftime("%d/%m/%y")
    rows = {"x": rng.random(60), "y": rng.random(60)}
    assert str(bf.fit("y ~ x", rows | {"day": rng.permutation(days)})) == str(bf.fit("y ~ x", rows))


@pytest.mark.parametrize("time", ["none", "date", "shuffled"])
def test_groups_and_curves_get_the_noise_of_their_own_fits(time):
    rng, count, n = np.random.default_rng(11), 60, 120
    rows = pd.DataFrame(
        {"x": drifts(rng, n)} | ({} if time == "none" else {"day": pd.date_range("2024", periods=n)})
    )
    curves = rng.normal(size=(n, count))
    curves[:, 5] = drifts(rng, n)
    order = rng.permutation(n) if time == "shuffled" else np.arange(n)
    rows, curves = rows.iloc[order], curves[order]
    alone = bf.fit("y ~ x", rows.assign(y=curves[:, 5]))
    assert alone.noise == ("serial(row_number)" if time == "none" else "serial(day)")
    long = rows.iloc[np.arange(n).repeat(count)].assign(g=np.tile(np.arange(count), n), y=curves.ravel())
    gappy = np.where(np.eye(n, count, dtype=bool) & (np.arange(count) != 5), np.nan, curves)
    for fits in (
        bf.fit_groups("y ~ x", long, by="g"),
        bf.fit_many("x", rows, curves),
        bf.fit_many("x", rows, gappy),
    ):
        assert fits[5].noise == alone.noise
        assert_allclose(fits[5].stderr, alone.stderr, rtol=1e-6)


def test_a_streamed_group_may_be_a_log(tmp_path, monkeypatch):
    monkeypatch.setattr(held, "STREAMED_VALUES", 10)
    pd.concat([log(12).assign(g="a"), log(13).assign(g="b")]).to_csv(tmp_path / "logs.csv", index=False)
    fit = bf.fit_groups("y ~ x", tmp_path / "logs.csv", by="g")["b"]
    assert_allclose(fit.stderr, bf.fit("y ~ x", log(13)).stderr, rtol=1e-6)


def test_a_table_whose_zeros_come_last_is_no_log():
    rng = np.random.default_rng(2)
    x = rng.normal(size=900)
    y = rng.poisson(np.exp(0.4 * x - 1.3))
    rows = np.argsort(y == 0, kind="stable")
    assert "serial" not in bf.fit("y ~ x", {"x": x[rows], "y": y[rows]}, family="poisson").noise


def test_a_log_that_is_long_idle_is_still_one():
    rows = log(3)
    rows.loc[: len(rows) // 2, "y"] = 0.0
    assert bf.fit("y ~ x", rows).noise.startswith("serial(row_number)")
