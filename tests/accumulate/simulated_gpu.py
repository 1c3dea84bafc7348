"""Runs the checks of on_gpu.py on two mock GPUs: NumPy holds the arrays, and Triton interprets the loops.

Triton must be told so before it is imported, so this needs a process of its own.
"""

import os
import sys
import threading
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import numpy as np
import scipy.linalg

from basisfit.accumulate.kernel.gpu.card import Card

current, interpreting, launches = threading.local(), threading.Lock(), []


class Device:
    """As in CuPy, each thread starts on device 0."""

    compute_capability, mem_info = "80", (1 << 30, 1 << 30)

    def __init__(self, index=None):
        self.id = getattr(current, "id", 0) if index is None else index

    def __enter__(self):
        self.earlier, current.id = Device().id, self.id
        return self

    def __exit__(self, *error):
        current.id = self.earlier


def interpret(card, loop, grid, *arguments, warps=None, stages=None, **constants):
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    def pointer(array):
        assert array.flags.c_contiguous
        kind = tl.pointer_type(getattr(tl, array.dtype.name))
        return tl.tensor(TensorHandle(np.array([array.ctypes.data], np.uint64), kind), kind)

    launches.append(Device().id)
    with interpreting, np.errstate(over="ignore"):
        loop[grid](*[a if isinstance(a, int) else pointer(a) for a in arguments], **constants)


def install():
    os.environ["TRITON_INTERPRET"] = "1"
    cupy = sys.modules["cupy"] = ModuleType("cupy")
    cupy.__getattr__ = lambda name: getattr(np, name)
    cupy.cuda = SimpleNamespace(Device=Device, runtime=SimpleNamespace(getDeviceCount=lambda: 2))
    cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=lambda: 0)
    Card.run, Card.to_host = interpret, lambda card, array: np.array(array)
    Card.divided = lambda card, lower, values: scipy.linalg.solve_triangular(lower, values, lower=True)


if __name__ == "__main__":
    install()
    import on_gpu

    from basisfit.accumulate.kernel.gpu import products, why_no_gpu
    from basisfit.accumulate.kernel.gpu.resident import ResidentRows
    from basisfit.accumulate.passes import engine_for
    from basisfit.basis.kernel.function import KINDS
    from basisfit.loop.systems.kernel import centres

    assert why_no_gpu("cuda:1") is None
    assert why_no_gpu("cuda:2") == "the last GPU here is cuda:1"
    products.LEAST_PROGRAMS = 8
    products._tile = lambda inputs, real: {
        "OWN": 256,
        "STEP": 128,
        "HELD": inputs < 3,
    }  # Each step is slow here.
    products._split_tile = lambda slabs: {"OWN": 256, "STEP": 128, "HELD": slabs < 5}
    with Device(1):
        for kind, real in zip(KINDS, [np.float64, np.float32, np.float64] * 2, strict=True):
            on_gpu.check_products(kind, real, 9, 7, 2)
        on_gpu.check_far_from_the_origin("gaussian", 43)
        on_gpu.check_far_from_the_origin("matern32", 1000)
        on_gpu.check_overflow_is_refused()
        on_gpu.check_whitened_gram(np.float32)
        on_gpu.check_factors_and_detail(np.float32)
        products.SENT_ENTRIES = 30 * 290  # So that other threads take part.
        on_gpu.check_products("gaussian", np.float32, 300, 260, 30)
        centres.EXACT_WORK = 0
        model = 'kernel(., kind="matern32", width=0.5, penalty=0.1, centers=20) + factor(g)'
        with patch.object(ResidentRows, "sums", autospec=True, side_effect=ResidentRows.sums) as sums:
            fit = on_gpu.check_fit(model, 250, 2, 1e-3, weighted=True)
        assert sums.called
    # The fit keeps to its card, whichever is current.
    engine_for(fit.design, 10**9).curve(fit.theta)(fit.sample)
    assert set(launches) == {1}
