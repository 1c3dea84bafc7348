"""Instructions for the separable loops: which functions to evaluate on a block of rows, and which to sum."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from basisfit.accumulate.separable import ONE, WEIGHT
from basisfit.basis.structure import Axis, Recurrence
from basisfit.core.arrays import Indices, Matrix, Vector, aligned, read_only, spans
from basisfit.core.cached import cached_property

#: The loops take this many left and right rows at a time, which keeps their sums in registers.
TILE = 2, 4
STACKED_ENTRIES = 160_000


class Program:
    """Numbers the rows of a workspace: ONE, RESPONSE and WEIGHT, each axis's functions, then products of rows."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = axes
        self.starts = (WEIGHT + 1 + np.cumsum([0, *(axis.size - 1 for axis in axes)])).tolist()
        self.products: dict[tuple[int, int], int] = {}
        self.tiles: Indices = np.zeros((0, sum(TILE)), np.intp)

    def product(self, a: int, b: int) -> int:
        """The row that holds row a times row b."""
        if ONE in (a, b):
            return a + b
        return self.products.setdefault((a, b), self.starts[-1] + len(self.products))

    def rows(self, functions: Indices) -> Indices:
        """The row that holds each function, given as its index on each axis."""
        rows = [ONE] * len(functions)
        which, axes = np.nonzero(functions)
        for j, axis, index in zip(
            which.tolist(), axes.tolist(), functions[which, axes].tolist(), strict=True
        ):
            rows[j] = self.product(rows[j], self.starts[axis] + index - 1)
        return np.array(rows, np.intp)

    def pair(self, left: Any, right: Any, i: Indices, j: Indices) -> Indices:
        """Ask for the dot product of rows left[i] and right[j]. Returns where `dots` will put each."""
        (high, wide), bands = TILE, -(-len(left) // TILE[0])
        used, tile = np.unique(j // wide * bands + i // high, return_inverse=True)
        left, right = np.pad(left, (0, -len(left) % high)), np.pad(right, (0, -len(right) % wide))
        self.tiles = np.hstack([left.reshape(-1, high)[used % bands], right.reshape(-1, wide)[used // bands]])
        return (tile * high + i % high) * wide + j % wide

    def cost(self) -> float:
        """Multiply-adds for each row, counting a stored value as four."""
        return len(self.tiles) * TILE[0] * TILE[1] + 4 * (self.starts[-1] + len(self.products))

    def dots(self, x: list[Vector], y: Vector, centre: float, weights: Vector | None) -> Vector:
        from basisfit.accumulate.separable.loops import dots

        products, tiles = self._weighted if weights is not None else self._unweighted
        weights = read_only(np.empty(0) if weights is None else weights)
        y, work = read_only(y), self._workspace()
        return sum(  # type: ignore[return-value]
            dots(part, y[rows], centre, weights[rows], *self._steps, products, tiles, work)
            for rows, part in _stacked(x)
        )

    def combine(self, x: list[Vector], rows: Indices, coefficients: Vector) -> Vector:
        from basisfit.accumulate.separable.loops import combine

        out, work, coefficients = np.empty(len(x[0])), self._workspace(), read_only(coefficients)
        for span, part in _stacked(x):
            combine(part, *self._steps, self._weighted[0], rows, coefficients, work, out[span])
        return out

    def _workspace(self) -> Matrix:
        """Rows start on cache lines, and are padded so that they do not all share a cache set."""
        rows = self.starts[-1] + len(self.products)
        stride = (256 if rows < 20 or rows > 100 else 512) + 8
        return aligned(rows, stride)

    @cached_property
    def _steps(self) -> tuple[Indices, Vector, Matrix]:
        """Each axis's first row, its period or 0, and each row's (shift, scale, back)."""
        steps = np.zeros((self.starts[-1], 3))
        for axis, start in zip(self.axes, self.starts, strict=False):
            if isinstance(axis, Recurrence):
                steps[start : start + axis.size - 1] = list(axis.steps())
        periods = [0.0 if isinstance(axis, Recurrence) else axis.period for axis in self.axes]
        return np.array(self.starts, np.intp), np.array(periods), steps

    @cached_property
    def _weighted(self) -> tuple[Indices, Indices]:
        products = [(row, a, b) for (a, b), row in self.products.items()]
        return np.array(products, np.intp).reshape(-1, 3), self.tiles

    @cached_property
    def _unweighted(self) -> tuple[Indices, Indices]:
        """The same, without the multiplications by a weight of 1."""
        same = np.arange(self.starts[-1] + len(self.products))
        same[WEIGHT] = ONE
        products = []
        for (a, b), row in self.products.items():
            if ONE in (same[a], same[b]):
                same[row] = same[a] + same[b]
            else:
                products.append((row, same[a], same[b]))
        return np.array(products, np.intp).reshape(-1, 3), same[self.tiles]


def _stacked(x: list[Vector]) -> Iterator[tuple[slice, Matrix]]:
    """Several inputs must be copied side by side, which is done in parts that stay in cache."""
    if len(x) == 1:
        yield slice(None), read_only(x[0][None])
        return
    for rows in spans(len(x[0]), max(2048, STACKED_ENTRIES // len(x))):
        yield rows, read_only(np.concatenate([each[rows] for each in x]).reshape(len(x), -1))
