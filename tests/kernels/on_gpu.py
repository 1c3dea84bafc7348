"""Checks of the device code. test_gpu.py runs them on a GPU, and under numba's simulator."""

import sys
from unittest.mock import patch

import numpy as np
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.accumulate import passes
from basisfit.accumulate.kernel import gpu_loops
from basisfit.accumulate.kernel.gpu import OnGpu
from basisfit.basis.kernel.function import KINDS, KernelFunction
from basisfit.loop.systems.kernel import centres
from basisfit.search.kernels.covariances import KernelCovariance


def check_products(rows, count):
    rng = np.random.default_rng(0)
    points, others = rng.normal(size=(rows, 3)) / 2, rng.normal(size=(count, 3)) / 2
    theta, y, weights = rng.normal(size=count), rng.normal(size=rows), rng.random(rows)
    for kind in KINDS:
        function = KernelFunction(kind, np.zeros(3), np.ones(3), 2)
        k = function.matrix(points, others)
        for real in (np.float32, np.float64):
            products, close = OnGpu(function, others, real), 50 * np.finfo(real).eps
            left, total = products.residuals(points, theta, y, weights)
            found = [products.matrix(points), left, total]
            for ours, expected in zip(found, [k, y - k @ theta, (weights * left) @ k], strict=True):
                assert_allclose(ours, expected, atol=close * np.abs(expected).max(), rtol=0)


def check_tuning(rows):
    points = np.random.default_rng(0).normal(size=(rows, 2))
    given = KernelFunction("matern52", np.zeros(2), np.ones(2)), points, None, None, np.ones(2, bool)
    with patch.object(OnGpu, "_fill", autospec=True, side_effect=OnGpu._fill) as fill:
        found = KernelCovariance(*given, "cuda").at(np.ones(3))[0]
    assert fill.called
    assert_allclose(found, KernelCovariance(*given).at(np.ones(3))[0], atol=1e-14)


def check_fits(rows, count):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(rows, 2))
    y = np.sin(5 * x[:, 0]) + x[:, 1] + 0.1 * rng.normal(size=rows)
    for model, tolerance in [
        ("kernel(.)", 1e-6),
        (f"kernel(., width=0.3, penalty=0.1, centers={count})", 5e-3),
    ]:
        fit = bf.fit(model, x, y, device="cuda")
        assert "GPU" in fit.facts.method
        assert isinstance(passes.engine_for(fit.design, 10**9).products, OnGpu)
        found = passes.engine_for(fit.design, 10**9).curve(fit.theta)(fit.sample)
        assert_allclose(found, bf.fit(model, x, y).predict(x), atol=tolerance)


def share_memory_safely():
    """The simulator allocates shared arrays without a lock, so two threads of a block can each get their own."""
    from numba.cuda.simulator.kernelapi import FakeCUDAShared

    def array(self, shape, dtype):
        line = sys._getframe(1).f_lineno
        return self._allocations.setdefault(line, np.full(shape, np.nan, str(dtype)))

    FakeCUDAShared.array = array


if __name__ == "__main__":
    share_memory_safely()
    # The simulator starts a thread for each of the GPU's, so blocks are tiny, yet several and ragged.
    gpu_loops.THREADS, gpu_loops.LEAST_BLOCKS = 2, 4
    centres.EXACT_WORK, centres.SAMPLE_FACTOR = 0, 3
    sys.setswitchinterval(1e-5)
    check_products(11, 7)
    check_tuning(5)
    check_fits(16, 4)
