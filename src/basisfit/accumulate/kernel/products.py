"""Choosing how products with K are worked out: by NumPy, by compiled loops or on a GPU."""

from typing import Any

import numpy as np

from basisfit.accumulate.kernel.base import Products
from basisfit.accumulate.kernel.compiled import Compiled
from basisfit.accumulate.kernel.gpu.card import card_for
from basisfit.accumulate.kernel.gpu.products import OnGpu
from basisfit.accumulate.kernel.gpu.summed import Summed
from basisfit.basis.kernel.function import KernelFunction
from basisfit.core.arrays import Matrix

#: Below this many values of K in all, of up to so many inputs, NumPy is done before the compiled loops could be loaded.
COMPILED_ENTRIES, FEW_INPUTS = 1_000_000, 4


def products_for(
    function: KernelFunction, centres: Matrix, rows: int, real: Any = np.float64, device: str = "cpu"
) -> Products:
    """The fastest way for this many rows in all."""
    if device != "cpu":
        return (OnGpu if function.euclidean else Summed)(function, centres, real, card=card_for(device))
    entries = rows * len(centres) * max(1, len(function.width) / FEW_INPUTS)
    compiled = function.stationary and entries >= COMPILED_ENTRIES
    return (Compiled if compiled else Products)(function, centres, real)
