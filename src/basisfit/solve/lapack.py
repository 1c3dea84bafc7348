"""SciPy's BLAS and LAPACK, called so that other threads can run meanwhile. Its Python wrappers hold the GIL."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

#: The library's integers have 32 or 64 bits. Where the low half comes first, a wide one serves for both.
Integer = ctypes.c_int64 if sys.byteorder == "little" else ctypes.c_int
KINDS: dict[type, tuple[str, Any]] = {np.float32: ("s", ctypes.c_float), np.float64: ("d", ctypes.c_double)}


def call(name: str, *arguments: str | int | float | np.ndarray) -> int:
    """The routine for the last argument's precision. It gives LAPACK's `info`, or 0.

    A matrix stands for its address and its leading dimension, so its columns must be contiguous.
    """
    last, info, passed = arguments[-1], Integer(0), list[Any]()
    assert isinstance(last, np.ndarray)
    prefix, real = KINDS[last.dtype.type]
    for each in arguments:
        if isinstance(each, np.ndarray):
            assert each.dtype == last.dtype
            assert len(each) < 2 or each.strides[0] == each.itemsize
            leading = max(each.strides[1] // each.itemsize, len(each), 1)
            passed += [ctypes.c_void_p(each.ctypes.data), ctypes.byref(Integer(leading))]
        elif isinstance(each, str):
            passed.append(each.encode())
        else:
            passed.append(ctypes.byref(Integer(each) if isinstance(each, int) else real(each)))
    routine, informs = _routine(prefix + name)
    routine(*passed, *[ctypes.byref(info)] * informs)
    return info.value


@cache
def _routine(name: str) -> tuple[Callable[..., None], bool]:
    """And whether it is LAPACK's."""
    lapack, blas = (vars(module)["__pyx_capi__"] for module in (cython_lapack, cython_blas))
    capsule, text, held = (lapack | blas)[name], ctypes.c_char_p, ctypes.py_object
    signature = ctypes.PYFUNCTYPE(text, held)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, held, text)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.CFUNCTYPE(None)(address(capsule, signature)), name in lapack
