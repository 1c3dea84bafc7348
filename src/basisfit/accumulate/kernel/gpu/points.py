"""Points on a GPU, as they are and split for its tensor cores.

Tensor cores only multiply matrices, and r² = ‖x‖² + ‖z‖² − 2x·z cancels. So each input is split into a coarse
part on a fixed grid and a small remainder, all in float16. The coarse parts' sums are whole multiples of UNIT²,
few enough for float32 to hold, and so they cancel exactly. What the remainders add is small, and so is its
rounding. The result is as accurate as differences in float32.
"""

import math
from typing import Any

import numpy as np

from basisfit.accumulate.kernel.gpu.card import DeviceArray
from basisfit.core.arrays import Matrix
from basisfit.core.cached import cached_property
from basisfit.core.record import record

#: Points are stored in blocks of this many, which every tile of the loops divides.
BLOCK = 256
#: A split point's columns are stored in slabs of this many, which is what a tensor core takes at once.
SLAB = 16
#: Points are multiplied by this before they are split, which makes the Gaussian kernel 2^(−r²).
SCALE = math.sqrt(0.5 / math.log(2))
#: The spacing of the grid.
UNIT = 1 / 32
#: The coarse sums are exact within the first distance of the origin. Centres must be within the second, so that
#: K is below 1e-13 at any point beyond the first.
REACH, CENTRES_REACH = 62.0, 42.0
#: What stands for ‖x‖² at such a point.
FAR = 60_000.0


def can_split(centres: Matrix) -> bool:
    return bool(SCALE * np.linalg.norm(centres, axis=1).max() <= CENTRES_REACH)


def coarse_slabs(inputs: int) -> int:
    return -(-(inputs + 4) // SLAB)


@record
class DevicePoints:
    #: The module that stands in for NumPy.
    arrays: Any
    #: (blocks × inputs × BLOCK) in float64, padded with zeros.
    blocks: DeviceArray
    count: int
    #: One side of each product is the centres, and that side is split differently.
    are_centres: bool = False

    @staticmethod
    def of(arrays: Any, columns: DeviceArray, are_centres: bool = False) -> "DevicePoints":
        """From (inputs × points)."""
        inputs, count = columns.shape
        padded = arrays.zeros((inputs, -(-count // BLOCK) * BLOCK))
        padded[:, :count] = columns
        blocks = arrays.ascontiguousarray(padded.reshape(inputs, -1, BLOCK).transpose(1, 0, 2))
        return DevicePoints(arrays, blocks, count, are_centres)

    @property
    def padded(self) -> int:
        return len(self.blocks) * BLOCK

    @cached_property
    def split(self) -> DeviceArray:
        """(blocks × slabs × BLOCK × SLAB). Inner products over the coarse slabs, plus UNIT times the rest, are r²."""
        arrays, x = self.arrays, SCALE * self.blocks
        near = _inner(x, x) <= REACH**2
        x = arrays.where(near, x, 0.0)
        grid = arrays.rint(x / UNIT) * UNIT
        rest = (x - grid) / UNIT
        h, (m, s) = grid.astype(np.float16), _halves(rest)
        # With x = h + UNIT (m + s), x·x′ − h·h′ is all but UNIT (s·h′ + h·s′ + UNIT m·m′ + m·h′ + h·m′).
        fine = [h, s, UNIT * m, h, m] if self.are_centres else [s, h, m, m, h]
        columns = [
            *self._columns([h], arrays.where(near, _inner(grid, grid), FAR)),
            *self._columns(fine, _inner(rest, x + grid)),
        ]
        slabs = arrays.concatenate(columns, axis=1).reshape(len(x), -1, SLAB, BLOCK)
        return arrays.ascontiguousarray(slabs.transpose(0, 1, 3, 2))

    def _columns(self, parts: list[DeviceArray], squares: DeviceArray) -> list[DeviceArray]:
        """Whole slabs, whose inner product with the other side's is both sides' squares less twice the parts'."""
        ones, count = self.arrays.ones(squares.shape, np.float16), len(parts) * parts[0].shape[1] + 4
        padding = self.arrays.zeros((len(squares), -count % SLAB, BLOCK), np.float16)
        if self.are_centres:
            return [*(-2 * part for part in parts), ones, ones, *_halves(squares), padding]
        return [*parts, *_halves(squares), ones, ones, padding]


def _inner(a: DeviceArray, b: DeviceArray) -> DeviceArray:
    return (a * b).sum(axis=1, keepdims=True)


def _halves(values: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    """The nearest float16, and the nearest to what that leaves."""
    high = values.astype(np.float16)
    return high, (values - high).astype(np.float16)
