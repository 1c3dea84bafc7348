"""Serial noise is found where a kernel or a low-rank term has other inputs beside the time, and only if it is there."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import basisfit as bf
from support import public

OTHERS = "x0, x1, x2, x3"


def drift(rng, shape, memory):
    """Of variance 1."""
    shocks = rng.normal(size=(shape[0] + 300, *shape[1:]))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, axis=0)[300:]


def table_of(x):
    return {"t": np.arange(len(x)) / len(x)} | {f"x{j}": column for j, column in enumerate(x.T)}


def covered(fit, table, curve):
    lower, upper = fit.interval(table, "mean")
    return np.mean((lower <= curve) & (curve <= upper))


@pytest.mark.parametrize(
    "model", ["kernel(.)", "lowrank(.)", f"kernel({OTHERS}) + spline(t)", f"kernel({OTHERS}) + poly(t)"]
)
@pytest.mark.parametrize("shape", ["plane", "ridge"])
def test_bands_allow_for_a_slow_drift(model, shape):
    shares = []
    for seed in range(2):
        rng = np.random.default_rng([21, seed])
        table = table_of(x := rng.random((350, 4)))
        curve = x @ [3, -2, 1, 0] if shape == "plane" else 3 * np.tanh(2 * (x.sum(axis=1) - 2))
        fit = bf.fit(f"y ~ {model}", table | {"y": curve + drift(rng, (350,), 0.97)})
        assert "serial(t)" in fit.noise
        shares.append(covered(fit, table, curve))
    assert np.mean(shares) > 0.8


@pytest.mark.parametrize("model", ["kernel(t, x0)", "kernel(.)", "lowrank(.)"])
@pytest.mark.parametrize("seed", range(2))
def test_interplay_of_time_with_a_slow_input_is_no_noise(model, seed):
    rng = np.random.default_rng([22, seed])
    table = table_of(0.3 * drift(rng, (400, 3), 0.95))
    curve = np.sin(9 * table["t"]) * (1 + 2 * np.sin(4 * table["x0"]))
    fit = bf.fit(f"y ~ {model}", table | {"y": curve + rng.normal(0, 0.1, 400)})
    assert "serial" not in fit.noise
    assert np.std(fit.predict(table) - curve) < 0.05


def test_a_trend_is_kept_among_many_idle_inputs():
    rng = np.random.default_rng(23)
    table = table_of(rng.random((640, 24)))
    curve = np.sin(14 * table["x0"]) + table["x1"] + 1.2 * np.sin(5 * table["t"])
    fit = bf.fit("y ~ kernel(.)", table | {"y": curve + 0.4 * drift(rng, (640,), 0.85)}, noise="serial(t)")
    assert np.std(fit.predict(table) - curve) < 0.25


@pytest.mark.parametrize(
    "model", ["kernel(.)", f"kernel({OTHERS}) + spline(t)", f"kernel({OTHERS}) + poly(t)"]
)
def test_noise_is_found_that_a_kernel_of_drifting_inputs_can_follow(model):
    shares = []
    for seed in range(4):
        rng = np.random.default_rng([24, seed])
        table = table_of(x := 0.25 * drift(rng, (260, 4), 0.96))
        curve = x @ [3, -2, 0, 1]
        fit = bf.fit(f"y ~ {model}", table | {"y": curve + 0.5 * drift(rng, (260,), 0.96)})
        assert "serial(t)" in fit.noise
        shares.append(covered(fit, table, curve))
    assert np.mean(shares) > 0.85


@pytest.mark.parametrize("model", ["kernel(.)", f"kernel({OTHERS}) + spline(t)"])
@pytest.mark.parametrize("seed", range(2))
def test_a_wave_in_time_is_kept_beside_drifting_inputs(model, seed):
    rng = np.random.default_rng([25, seed])
    table = table_of(x := 0.5 + 0.3 * drift(rng, (400, 4), 0.94))
    curve = np.sin(60 * table["t"]) + 2 * x[:, 0] * x[:, 1]
    fit = bf.fit(f"y ~ {model}", table | {"y": curve + rng.normal(0, 0.3, 400)})
    assert np.std(fit.predict(table) - curve) < 0.2


@pytest.mark.filterwarnings("ignore:predicting beyond")
def test_a_daily_cycle_is_kept_where_the_weather_shares_it():
    rows = pd.read_csv(public("real/bike_hourly.csv.gz"))[12_000:12_900]
    taken = np.random.default_rng(0).random(900) < 0.75
    fit = bf.fit("log(cnt) ~ kernel(instant, temp, hum, windspeed)", rows[taken])
    assert np.std(fit.predict(rows[~taken]) - np.log(rows.cnt[~taken])) < 0.5


def test_low_rank_bands_allow_for_a_wave_that_its_curves_cannot_follow():
    rng = np.random.default_rng(26)
    table = table_of(x := rng.random((500, 3)))
    curve = np.sin(100 * table["t"]) + np.cos(5 * table["t"]) + 2 * x[:, 0] * x[:, 1]
    fit = bf.fit("y ~ lowrank(.)", table | {"y": curve + 0.2 * drift(rng, (500,), 0.9)})
    assert covered(fit, table, curve) > 0.85


def walks(rng):
    a, b = np.cumsum(rng.normal([[0.1], [0]], 1, (2, 300)), axis=1) / 10
    return {"t": np.arange(300.0), "a": a, "b": b}, a + np.sin(b)


@pytest.mark.parametrize("model", ["kernel(a, b) + t", "spline(a) + spline(b) + t", "kernel(t, a, b)"])
@pytest.mark.parametrize("seed", range(3))
def test_the_plain_effect_of_a_drifting_input_is_no_noise(model, seed):
    table, curve = walks(rng := np.random.default_rng([27, seed]))
    fit = bf.fit(f"y ~ {model}", table | {"y": curve + 0.01 * drift(rng, (300,), 0.7)})
    assert "serial(t)" in fit.noise
    assert np.median(fit.predict(table, stderr=True)[1]) < 0.015


@pytest.mark.parametrize("seed", range(3))
def test_a_term_that_goes_with_a_kernels_inputs_is_no_bias_at_its_bends(seed):
    table, curve = walks(rng := np.random.default_rng([28, seed]))
    fit = bf.fit("y ~ kernel(a, b) + t", table | {"y": curve + rng.normal(0, 1e-4, 300)}, noise="independent")
    assert np.median(fit.predict(table, stderr=True)[1]) < 1e-4


def test_a_low_rank_term_of_the_time_and_a_constant():
    rows = {"t": np.arange(300.0), "one": np.ones(300), "y": drift(np.random.default_rng(29), (300,), 0.95)}
    assert "serial(t)" in bf.fit("y ~ lowrank(t, one)", rows).noise
