"""The products with K, for points on the host or already on the GPU."""

import math
from collections.abc import Iterable
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np

from basisfit.accumulate.kernel.gpu.card import Card, DeviceArray
from basisfit.accumulate.kernel.gpu.points import BLOCK, SCALE, DevicePoints, can_split, coarse_slabs
from basisfit.basis.kernel.products.base import Products, shape_of
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record

#: A thread sends the GPU this many numbers at a time.
SENT_ENTRIES = 1 << 21
#: The other side is cut into ranges until there are this many programs, which keeps a large GPU evenly busy.
LEAST_PROGRAMS = 4_096
#: A range has at most this many blocks where its sum is kept in float32.
MOST_BLOCKS = 32

#: Some rows: their points, the other terms' (columns × rows), y and the weights.
Part = tuple[Matrix, Matrix, Vector, Vector]


def _tile(inputs: int, real: Any) -> dict[str, Any]:
    """This and `_split_tile` were tuned on an H100."""
    if inputs * np.dtype(real).itemsize <= 128:
        return {"OWN": 256, "STEP": 4, "HELD": True, "warps": 2, "stages": 1}
    return {"OWN": 256, "STEP": 8, "HELD": inputs <= 32, "warps": 4, "stages": 1}


def _split_tile(slabs: int) -> dict[str, Any]:
    if slabs <= 5:
        return {"OWN": 64, "STEP": 64, "HELD": True, "warps": 4, "stages": 3}
    if slabs <= 11:
        return {"OWN": 128, "STEP": 64, "HELD": True, "warps": 4, "stages": 3}
    return {"OWN": 128, "STEP": 128, "HELD": False, "warps": 8, "stages": 5}


@record
class OnGpu(Products):
    """Methods that take or give device arrays need the card selected, and vectors within the range of `real`."""

    card: Card = field(kw_only=True)

    def __reduce__(self) -> Any:
        """A cluster's worker makes its own copy of the centres on its own GPU."""
        return partial(type(self), card=self.card), (self.function, self.centres, self.real)

    def placed(self, points: Matrix) -> DevicePoints:
        return DevicePoints.of(self.card.arrays, self.card.arrays.asarray(points).T)

    def device_times(self, points: DevicePoints, theta: DeviceArray) -> DeviceArray:
        """Kθ."""
        return self._product(points, self._centres, theta)

    def device_transposed(self, points: DevicePoints, values: DeviceArray) -> DeviceArray:
        """Kᵀ values."""
        return self._product(self._centres, points, values)

    def device_matrix(self, points: DevicePoints) -> DeviceArray:
        """K itself."""
        from basisfit.accumulate.kernel.gpu import loops

        sides = [side.blocks.astype(self.real, copy=False) for side in (points, self._centres)]
        rows, columns = points.padded, self._centres.padded
        out, grid = self.card.arrays.empty((rows, columns), self.real), (rows // 16, columns // 128)
        self.card.run(loops.fill, grid, *sides, out, columns, **self._unsplit, OWN=16, STEP=128)
        return out[: points.count, : len(self.centres)]

    def whitened_gram(self, lower: Matrix, parts: Iterable[Part]) -> tuple[Matrix, Vector]:
        """ΦᵀWΦ as `real` in Fortran order, and ΦᵀWy, where Φ is the other columns and then KL⁻ᵀ."""
        card, send = self.card, self.card.arrays.asarray
        gram: DeviceArray = 0
        right: DeviceArray = 0
        with card.selected():
            factor = send(lower)
            for points, beside, y, weights in parts:
                whitened = card.divided(factor, self.device_matrix(self.placed(points)).T)
                block, roots = card.arrays.concatenate([send(beside, self.real), whitened]), np.sqrt(weights)
                block *= send(roots, self.real)
                gram += block @ block.T
                right += block @ send(roots * y, self.real)
            return card.to_host(gram).T, card.to_host(right)

    def _checked(self, values: Matrix) -> Matrix:
        return values if self.function.stationary else self.function.check_range(values)

    def _task_rows(self) -> int:
        return SENT_ENTRIES // self.centres.shape[1]

    def _fill(self, points: Matrix, out: Matrix) -> None:
        with self.card.selected():
            out[:] = self._checked(self.card.to_host(self.device_matrix(self.placed(points))))

    def _subtract(self, points: Matrix, theta: Vector, left: Vector, weights: Vector) -> Vector:
        card, send = self.card, self.card.arrays.asarray
        with card.selected():
            placed = self.placed(points)
            if theta.any():
                left -= self._checked(card.to_host(self.device_times(placed, send(theta))))
            if not len(weights):
                return np.zeros(len(theta))
            return self._checked(card.to_host(self.device_transposed(placed, send(weights * left))))

    @cached_property
    def _centres(self) -> DevicePoints:
        arrays = self.card.arrays
        return DevicePoints.of(arrays, arrays.asarray(self.centres).T, are_centres=True)

    @cached_property
    def _splits(self) -> bool:
        """Whether the tensor cores are used. The exponential kind's corner at r = 0 would magnify their error."""
        smooth = self.function.stationary and self.function.kind != "exponential"
        return smooth and self.real == np.float32 and can_split(self.centres)

    def _kind(self, scale: float) -> dict[str, Any]:
        """The loops' constants, for points that were multiplied by `scale`."""
        kind, (rate, _, p1, p2) = self.function.kind, shape_of(self.function.kind).tolist()
        rate /= scale
        return {"KIND": kind, "SHAPE": ((rate or 0.5 / scale**2) / math.log(2), p1 * rate, p2 * rate**2)}

    @cached_property
    def _unsplit(self) -> dict[str, Any]:
        return {"INPUTS": self.centres.shape[1], **self._kind(1), "DEGREE": self.function.degree or 0}

    def _product(self, points: DevicePoints, others: DevicePoints, theta: DeviceArray) -> DeviceArray:
        from basisfit.accumulate.kernel.gpu import loops

        arrays, inputs, rows, columns = self.card.arrays, self.centres.shape[1], points.padded, others.padded
        if self._splits:
            loop, sides, slabs = loops.split_product, [points.split, others.split], points.split.shape[1]
            layout = {"COARSE": coarse_slabs(inputs), "SLABS": slabs}
            constants = layout | self._kind(SCALE) | _split_tile(slabs)
        else:
            loop, constants = loops.product, self._unsplit | _tile(inputs, self.real)
            sides = [side.blocks.astype(self.real, copy=False) for side in (points, others)]
        factors = arrays.zeros(columns, self.real)
        factors[: others.count] = theta
        programs = rows // constants["OWN"]
        ranges = max(LEAST_PROGRAMS / programs, len(others.blocks) / MOST_BLOCKS if self._splits else 1)
        reach = BLOCK * math.ceil(len(others.blocks) / math.ceil(ranges))
        out = arrays.empty((math.ceil(columns / reach), rows))
        self.card.run(loop, (programs, len(out)), *sides, factors, out, rows, columns, reach, **constants)
        return (out.sum(axis=0) if len(out) > 1 else out[0])[: points.count]
