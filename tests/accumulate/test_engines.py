"""Every engine gives what the dense expressions give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from basisfit.accumulate import passes
from basisfit.accumulate.dense import Dense
from basisfit.accumulate.local.engine import LocalEngine
from support import learned

SEPARABLE = [
    "a",
    "a + b + c",
    "poly(a, 3)",
    "poly(a, 5)",
    "poly(a, 6)",
    "poly(a, 10)",
    "poly(a, 31)",
    "poly(a, 9) - 1",
    "poly(a, powers=[4, 2])",
    "fourier(t, 7, period=3.3)",
    "poly(a, 6) * poly(b, 5)",
    "poly(a, 4) * fourier(t, 3)",
    "fourier(a, 3) * fourier(t, 2, period=7)",
    "poly(a, b, c, t, 3)",
    "poly(a, b, c, 4, interactions=2)",
    "poly(a, 3) + fourier(t, 2) + a:b",
    "poly(a, 2):poly(b, 2) - 1",
]
LOCAL = [
    "spline(a, k=30)",
    "spline(skewed, k=60)",
    "spline(a, k=30, degree=1)",
    "spline(a, k=50, degree=5) - 1",
    "spline(t, k=40, period=5)",
    "spline(a, k=40) + spline(b, k=30) + g + poly(c, 5)",
    "spline(a, k=12) * spline(b, k=9)",
    "spline(a, k=25) * spline(b, k=25)",
    "spline(a, k=20, by=g)",
    "spline(a, k=40):poly(b, 5) + c",
    "g * h + g:a",
    "h:spline(a, k=8):g",
]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    n = 3001
    columns = {name: rng.uniform(-2, 5, n) for name in "abcy"}
    labels = {"g": rng.choice(list("pqrstuv"), n), "h": rng.choice(list("ABCDEF"), n)}
    others = {"t": rng.uniform(0, 1e4, n), "skewed": rng.lognormal(0, 3, n), "w": rng.uniform(0.5, 2, n)}
    return columns | labels | others


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("model", SEPARABLE + LOCAL)
def test_compiled_engines_match_dense_products(table, model, weights):
    job, found = learned(f"y ~ {model}", table, weights=weights)
    design, batch = found.design, job.rows.collect()
    engine = passes.engine_for(design, rows=10**9)
    assert isinstance(engine, LocalEngine) == (model in LOCAL)
    assert not isinstance(engine, Dense)

    columns = design.evaluate(batch)
    whole = np.vstack([columns, batch.y - 1.5])
    expected = (whole * (1 if weights is None else batch.weights)) @ whole.T
    sums = engine.sums(batch[:1000], 1.5) + engine.sums(batch[1000:], 1.5) + engine.sums(batch[:0], 1.5)
    assert_allclose(engine.gram(sums), expected, atol=1e-12 * np.abs(expected).max())
    theta = np.random.default_rng(1).normal(size=design.size)
    assert_allclose(engine.curve(theta)(batch), theta @ columns, atol=1e-10)
    assert_allclose(engine.project(batch, batch.y), columns @ batch.y, atol=1e-8)


def test_compiled_spline_continues_beyond_the_data(table):
    job, found = learned("y ~ spline(a, k=30)", table)
    batch = job.rows.collect()[:6]
    low, high = job.survey.ranges["a"]
    batch.values = {"a": np.array([-1e18, low - 1, low, high, high + 1, 1e18])}
    theta = np.random.default_rng(1).normal(size=found.design.size)
    curve = passes.engine_for(found.design, rows=10**9).curve(theta)
    assert_allclose(curve(batch), theta @ found.design.evaluate(batch), rtol=1e-9)
