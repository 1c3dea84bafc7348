"""device="cuda": refused without a GPU, right under the simulator, and right on a GPU where there is one."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from kernels import on_gpu

import basisfit as bf
from basisfit.accumulate.kernel.gpu import why_no_gpu
from basisfit.accumulate.kernel.gpu_loops import device_loops
from basisfit.accumulate.kernel.products import shape_of
from basisfit.basis.kernel.function import KINDS
from dense_kernels import surface


def test_the_device_code_under_the_simulator():
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    run = subprocess.run([sys.executable, on_gpu.__file__], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_the_device_code_compiles_and_keeps_to_float32(kind, monkeypatch):
    pytest.importorskip("numba_cuda")
    card = SimpleNamespace(compute_capability=(8, 0))  # Compiling needs no GPU, but asks for its generation.
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    loops = device_loops(kind, tuple(shape_of(kind).tolist()), 2, 8, np.float32)
    matrix = numba.float32[:, ::1]
    signature = (matrix, matrix, numba.float32[::1], numba.int64, numba.float64[:, ::1])
    code, _ = numba.cuda.compile_ptx(loops.product.py_func, signature, fastmath=True, cc=(8, 0))
    assert "f32" in code
    assert "mul.f64" not in code
    assert "fma.rn.f64" not in code
    assert numba.cuda.compile_ptx(loops.fill.py_func, (matrix,) * 3, cc=(8, 0))[0]


@pytest.mark.skipif(bool(why_no_gpu()), reason="there is no GPU")
def test_on_a_gpu():
    on_gpu.check_products(3001, 517)
    on_gpu.check_tuning(300)
    on_gpu.check_fits(2000, 100)


@pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")
def test_without_a_gpu_it_is_refused():
    with pytest.raises(bf.BasisfitError, match=r'device="cuda" cannot be used.*basisfit\[cuda\]'):
        bf.fit("kernel(.)", *surface(20), device="cuda")


@pytest.mark.parametrize(
    ("model", "message"), [("poly(x1, 2)", "has no kernel"), ("kernel(x1) + kernel(x2)", "fits one kernel")]
)
def test_models_that_the_gpu_cannot_help_are_refused(model, message):
    with pytest.raises(bf.BasisfitError, match=message):
        bf.fit(model, *surface(20), device="cuda")
