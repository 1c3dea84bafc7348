"""Products with K on the CPU: by NumPy, or by compiled loops."""

from typing import Any

import numpy as np

from basisfit.basis.kernel.function import KernelFunction
from basisfit.basis.kernel.products.base import Products
from basisfit.basis.kernel.products.compiled import Compiled
from basisfit.core.arrays import Matrix

#: Below this many values of K in all, of up to so many inputs, NumPy is done before the compiled loops could be loaded.
COMPILED_ENTRIES, FEW_INPUTS = 1_000_000, 4


def on_cpu(function: KernelFunction, centres: Matrix, rows: int, real: Any = np.float64) -> Products:
    """The fastest way for this many rows in all."""
    entries = rows * len(centres) * max(1, len(function.width) / FEW_INPUTS)
    compiled = function.stationary and entries >= COMPILED_ENTRIES
    return (Compiled if compiled else Products)(function, centres, real)
