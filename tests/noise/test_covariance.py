"""The noise models' algebra against dense matrices."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.accumulate.local.engine import local_engine
from basisfit.data.batch import Batch
from basisfit.data.columns import Labels
from basisfit.data.expression import Expression
from basisfit.fitting.request import request
from basisfit.loop.job import Options
from basisfit.noise.cluster import Cluster, set_points
from basisfit.noise.serial import Serial
from basisfit.search.choose import choose

T, ID = Expression.column("t"), Expression.column("id")


def dense(correlation, t, ids):
    same = ids[:, None] == ids
    parts = zip(correlation.shares, correlation.memories, strict=True)
    fading = sum(share * np.exp(-abs(t[:, None] - t) / memory) for share, memory in parts)
    fading = 1 if isinstance(correlation, Cluster) else fading
    return correlation.white * np.eye(len(t)) + (1 - correlation.white) * same * fading


class Chunked:
    def __init__(self, batch, size):
        self.batch, self.size = batch, size

    def reduce(self, summarise, merge, stage):
        parts = [summarise(self.batch[i : i + self.size]) for i in range(0, self.batch.size, self.size)]
        while len(parts) > 1:  # As a tree, which is how a cluster merges.
            parts = [
                merge(*parts[i : i + 2]) if i + 1 < len(parts) else parts[i] for i in range(0, len(parts), 2)
            ]
        return parts[0]

    def collect(self):
        return self.batch


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    series=st.integers(1, 5),
    order=st.sampled_from(["rising", "falling", "shuffled"]),
    chunk=st.sampled_from([1, 7, 100]),
    clustered=st.booleans(),
    parts=st.sampled_from([{0.01: 1.0}, {2: 1.0}, {500: 1.0}, {1: 0.5, 6: 0.3, 40: 0.2}, {4: 2.0, 2: -1.0}]),
)
def test_whitening_and_sums_agree_with_the_dense_matrix(seed, series, order, chunk, clustered, parts):
    rng = np.random.default_rng(seed)
    t, ids = np.sort(rng.uniform(0, 30, 50).round()), rng.integers(series, size=50)
    t = {"rising": t, "falling": t[::-1], "shuffled": rng.permutation(t)}[order]
    x = rng.normal(size=50)
    batch = Batch({"t": t, "x": x, "factor(id)": Labels(ids, tuple("abcde"))}, 50)
    serial = Serial(T, ID, white=0.3, memories=tuple(parts), shares=tuple(parts.values()))
    correlation = Cluster(ID, white=0.3) if clustered else serial
    matrix, values = dense(correlation, t, ids), np.array([np.ones(50), t, x])

    found = correlation.covariance(
        Chunked(batch, chunk), lambda b: np.array([np.ones(b.size), *b.take(["t", "x"])])
    )
    assert_allclose(found, values @ matrix @ values.T, rtol=1e-10, atol=1e-8)
    rows = correlation.places(batch).order()
    white, determinant = correlation.whitened(values[:, rows], correlation.places(batch[rows]).gaps())
    assert_allclose(white @ white.T, values @ np.linalg.solve(matrix, values.T), rtol=1e-9, atol=1e-8)
    assert determinant == pytest.approx(np.linalg.slogdet(matrix)[1])


def drifting(n, seed=0):
    from scipy.signal import lfilter

    rng = np.random.default_rng(seed)
    t, x = np.arange(float(n)), rng.uniform(size=n)
    noise = lfilter([0.5], [1, -0.85], rng.normal(size=n)) + rng.normal(0, 0.5, n)
    return {
        "t": t,
        "x": x,
        "w": rng.uniform(0.5, 2, n),
        "id": t // 25,
        "y": t / n + x + noise * np.exp(t / n),
    }


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "noise", ["serial(t)", "serial(t, by=id)", "varying(t)", "serial(t) + varying(t, x)"]
)
def test_the_covariance_is_the_dense_sandwich(noise, weights):
    table, model = drifting(300), "y ~ poly(t, 2) + x"
    fit, plain = (bf.fit(model, table, weights=weights, noise=each) for each in (noise, "independent"))
    assert fit.noise == noise
    assert_allclose(fit.coef, plain.coef, rtol=1e-12)

    job = request(model, table, weights=weights, noise=noise).surveyed(Options())
    found, batch = choose(job).noise, job.rows.collect()
    sd = found.sd(batch) / batch.root_weights * np.sqrt(fit.posterior().variance / found.variance)
    ids = table["id"] * ("by=" in noise)
    correlation = np.eye(300) if found.correlation is None else dense(found.correlation, table["t"], ids)
    solver = np.linalg.pinv(fit.matrix(table) * batch.root_weights[:, None]) * batch.root_weights
    assert_allclose(fit.cov, solver @ (correlation * np.outer(sd, sd)) @ solver.T, rtol=1e-6)


@pytest.mark.parametrize("order", ["rising", "falling"])
@pytest.mark.parametrize(
    "terms", ["spline(t, k=200) + x", "spline(t, k=12) * spline(x, k=12) - 1", "id * spline(t)"]
)
def test_sums_over_the_local_functions_alone_are_the_dense_ones(terms, order):
    table = drifting(6000) | {"id": np.array(["a", "b", "c"])[np.arange(6000) % 3]}
    table["t"] = table["t"] if order == "rising" else -table["t"]
    job = request(f"y ~ {terms}", table, noise="independent").surveyed(Options())
    design, batch = choose(job).solved.learned.design, job.rows.collect()
    serial = Serial(T, white=0.3, memories=(5.0, 900.0), shares=(0.6, 0.4), common=(0.2, 50.0))
    engine = local_engine(design)
    found = serial.meat(Chunked(batch, 2500), engine, lambda part: 1 + part.values["t"] / 1e4)
    expected = serial.covariance(job.rows, lambda part: design.evaluate(part) * (1 + part.values["t"] / 1e4))
    assert_allclose(found, expected, atol=1e-11 * abs(expected).max())


@pytest.mark.parametrize("noise", ["auto", "serial(t, by=id)", "cluster(id) + varying(x)"])
def test_streams_and_dask_agree_with_memory(noise, tmp_path, monkeypatch):
    frame, model = pd.DataFrame(drifting(24_000)), "y ~ spline(t, k=8) + x"
    pl.from_pandas(frame).write_parquet(tmp_path / "rows.parquet", row_group_size=5_000)
    expected = bf.fit(model, frame, noise=noise)
    assert expected.noise != "independent"
    for source in (tmp_path / "rows.parquet", dd.from_pandas(frame, npartitions=5)):
        fit = bf.fit(model, source, noise=noise)
        assert fit.noise == expected.noise
        assert_allclose(fit.interval(frame[::999]), expected.interval(frame[::999]), rtol=1e-5)


def test_the_order_of_the_rows_does_not_matter():
    frame = pd.DataFrame(drifting(400))
    fit, shuffled = (
        bf.fit("y ~ t", rows, noise="serial(t)") for rows in (frame, frame.sample(frac=1, random_state=0))
    )
    assert_allclose(shuffled.stderr, fit.stderr, rtol=1e-6)


def test_set_points_are_found_on_any_scale_and_not_in_spread_values():
    rng = np.random.default_rng(0)
    x = np.sort(np.repeat([0.1, 1, 10, 100, 1000], 12) * rng.normal(1, 0.01, 60))
    assert_allclose(set_points(x)[1], [0.1, 1, 10, 100, 1000], rtol=0.02)
    assert not any(set_points(np.sort(draw(size=200))) for draw in (rng.uniform, rng.normal, rng.lognormal))


@pytest.mark.parametrize("columns", [1, 4, 7])
def test_the_compiled_recurrence_is_the_plain_one(columns):
    rng = np.random.default_rng(columns)
    values, links = rng.normal(size=(columns, 50)), rng.uniform(size=49)
    expected = values.copy()
    for i, link in enumerate(links):
        expected[:, i + 1] += link * expected[:, i]
    gaps = np.append(np.inf, -np.log(links))
    assert_allclose(Serial(T).running(values, gaps)[0], expected, rtol=1e-12)
