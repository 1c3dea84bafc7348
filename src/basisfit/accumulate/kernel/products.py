"""Choosing how products with K are worked out: on the CPU or on a GPU."""

from typing import Any

import numpy as np

from basisfit.accumulate.kernel.gpu.card import card_for
from basisfit.accumulate.kernel.gpu.products import OnGpu
from basisfit.accumulate.kernel.gpu.summed import Summed
from basisfit.basis.kernel.function import KernelFunction
from basisfit.basis.kernel.products import on_cpu
from basisfit.basis.kernel.products.base import Products
from basisfit.core.arrays import Matrix


def products_for(
    function: KernelFunction, centres: Matrix, rows: int, real: Any = np.float64, device: str = "cpu"
) -> Products:
    """The fastest way for this many rows in all."""
    if device != "cpu":
        return (OnGpu if function.euclidean else Summed)(function, centres, real, card=card_for(device))
    return on_cpu(function, centres, rows, real)
