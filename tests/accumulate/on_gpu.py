"""Checks of the device code. test_gpu.py runs them on a GPU, and simulated_gpu.py without one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import basisfit as bf
from basisfit.accumulate.kernel.products import products_for
from basisfit.basis.kernel.function import Detail, KernelFunction
from basisfit.basis.structure import Indicators


def on_gpu(kind, centres, real, degree=3):
    inputs = centres.shape[1]
    return products_for(
        KernelFunction(kind, np.zeros(inputs), np.ones(inputs), degree), centres, 0, real, "cuda"
    )


def check_products(kind, real, rows, count, inputs):
    rng = np.random.default_rng(rows)
    points, centres = (rng.normal(size=(size, inputs)) / np.sqrt(inputs) for size in (rows, count))
    points[0] = centres[-1]
    theta, y, weights = rng.normal(size=count), rng.normal(size=rows), rng.random(rows)
    products = on_gpu(kind, centres, real)
    # NumPy's own sums over many rows would round more than ours.
    k, close = products.function.matrix(points, centres).astype(np.longdouble), 20 * np.finfo(real).eps
    left, total = products.residuals(points, theta, y, weights)
    assert_allclose(products.matrix(points), k, atol=close * np.abs(k).max(), rtol=0)
    assert np.abs(left - (y - k @ theta)).max() <= close * np.linalg.norm(k * theta, axis=1).max() + 1e-15
    assert np.abs(total - (weights * left) @ k).max() <= close * (np.abs(weights * left) @ np.abs(k)).max()
    assert_array_equal(products.residuals(points, theta, y, weights)[1], total)


def check_factors_and_detail(real):
    rng, factors = np.random.default_rng(0), (Indicators("g", ("p", "q", "r")),)
    detail = Detail(0.3, np.array([0.2, 4.0]))
    function = KernelFunction("matern52", np.array([0.0, 1]), np.array([1, 0.7]), None, (), factors, detail)
    points, centres = (function.points([rng.normal(size=n), rng.integers(0, 3, n)]) for n in (40, 30))
    products, k, theta = (
        products_for(function, centres, 0, real, "cuda"),
        function.matrix(points, centres),
        rng.normal(size=30),
    )
    left, total = products.residuals(points, theta, np.zeros(40), np.ones(40))
    close = {"rtol": 0, "atol": 5_000 * np.finfo(real).eps}
    assert_allclose(products.matrix(points), k, **close)
    assert_allclose(left, -k @ theta, **close)
    assert_allclose(total, left @ k, **close)


def check_far_from_the_origin(kind, distance):
    """r² does not cancel, on either side of the tensor cores' reach, and far rows get nothing."""
    rng = np.random.default_rng(0)
    middle = distance * np.array([0.6, 0, -0.8, 0, 0])
    # Both precisions hold these numbers, so all of the error is the loops'.
    points, centres = (
        (middle + rng.normal(size=(size, 5))).astype(np.float32).astype(float) for size in (300, 200)
    )
    points[:4, 1] = 72, 74, -1e6, 1e30
    theta, products = rng.normal(size=200), on_gpu(kind, centres, np.float32)
    expected = products.function.matrix(points, centres) @ theta
    found = products.times(points, theta)
    assert np.linalg.norm(found - expected) <= 6e-7 * np.linalg.norm(expected)
    assert np.abs(found[:4]).max() < 1e-12


def check_overflow_is_refused():
    with pytest.raises(bf.BasisfitError, match="overflows"), np.errstate(all="ignore"):
        on_gpu("polynomial", np.full((3, 2), 1e40), np.float64).times(np.full((3, 2), 1e40), np.ones(3))


def check_whitened_gram(real):
    rng = np.random.default_rng(0)
    points, centres, beside, weights = (
        rng.normal(size=(700, 4)),
        rng.normal(size=(30, 4)),
        rng.normal(size=(2, 700)),
        rng.random(700),
    )
    products = on_gpu("matern32", centres, real)
    lower = np.linalg.cholesky(products.function.matrix(centres, centres))
    whole = np.vstack([beside, np.linalg.solve(lower, products.function.matrix(centres, points))])
    y = points[:, 0]
    parts = [
        (points[rows], beside[:, rows], y[rows], weights[rows]) for rows in (slice(400), slice(400, None))
    ]
    # Only the lower triangle of a factor counts.
    found = products.whitened_gram(np.asfortranarray(lower + np.triu(lower.T, 1), real), parts)
    for ours, expected in zip(found, [whole * weights @ whole.T, whole * weights @ y], strict=True):
        assert_allclose(ours, expected, atol=700 * 10 * np.finfo(real).eps, rtol=0)


def check_fit(model, rows, inputs, tolerance, weighted=False):
    """A whole fit and its predictions, beside the CPU's. Returns the fit."""
    rng = np.random.default_rng(rows)
    table = {f"x{k}": rng.uniform(size=rows) for k in range(1, inputs + 1)}
    table["g"] = rng.integers(3, size=rows)
    table["y"] = np.sin(5 * table["x1"]) + table["x2"] + (table["g"] == 1) + rng.normal(0, 0.1, rows)
    weights = rng.uniform(0.5, 2, rows) if weighted else None
    model = model.replace("(.", "(" + ", ".join(list(table)[:inputs]))
    fit, expected = (
        bf.fit(f"y ~ {model}", table, weights=weights, device=device) for device in ("cuda", "cpu")
    )
    assert np.sqrt(np.mean((fit.predict(table) - expected.predict(table)) ** 2)) <= tolerance
    assert_allclose(fit.residual_sd, expected.residual_sd, rtol=1e-3)
    return fit
