"""Products with K(points, centres) that never hold it whole: by NumPy, by compiled loops or on a GPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from basisfit.basis.kernel.function import MATERN, KernelFunction
from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.core.cached import cached_property
from basisfit.core.threads import ordered_map

#: Below this many values of K in all, NumPy is done before numba could be imported.
COMPILED_ENTRIES = 2_000_000
#: A thread takes about this many values of K at a time.
TASK_ENTRIES = 4_000_000
#: The bytes of one input in a tile of centres, and of the block of K that waits between its two products.
TILE_BYTES, BLOCK_BYTES = 2_048, 200_000


@dataclass(frozen=True, eq=False)
class Products:
    """By NumPy, in float64 whatever `real` allows. Points and centres are those of `function`."""

    function: KernelFunction
    centres: Matrix
    #: The least precision that K may have.
    real: Any = np.float64

    def matrix(self, points: Matrix) -> Matrix:
        """K itself, as `real`."""
        out = np.empty((len(points), len(self.centres)), self.real)
        for _ in ordered_map(lambda rows: self._fill(points[rows], out[rows]), self._tasks(points)):
            pass
        return out

    def times(self, points: Matrix, theta: Vector) -> Vector:
        """Kθ."""
        return -self.residuals(points, theta, np.zeros(len(points)), None)[0]

    def symmetric(self, theta: Vector) -> Vector:
        """Kθ at the centres themselves."""
        return self.times(self.centres, theta)

    def transposed(self, points: Matrix, values: Vector) -> Vector:
        """Kᵀ values."""
        return self.residuals(points, np.zeros(len(self.centres)), values, np.ones(len(points)))[1]

    def residuals(
        self, points: Matrix, theta: Vector, target: Vector, weights: Vector | None
    ) -> tuple[Vector, Vector]:
        """r = target − Kθ, and KᵀWr if there are weights."""
        # With sizes of about 1, nothing leaves the range of float32.
        size = max(np.abs(theta).max(initial=0), np.abs(target).max(initial=0)) or 1.0
        heaviest = 1.0 if weights is None else weights.max(initial=0) or 1.0
        left, theta = target / size, theta / size

        def part(rows: slice) -> Vector:
            return self._subtract(
                points[rows], theta, left[rows], np.empty(0) if weights is None else weights[rows] / heaviest
            )

        total = sum(ordered_map(part, self._tasks(points)), np.zeros(len(self.centres)))
        return left * size, total * (size * heaviest)

    def _tasks(self, points: Matrix) -> Iterator[slice]:
        return iter(spans(len(points), max(1, TASK_ENTRIES // len(self.centres))) if len(points) else ())

    def _fill(self, points: Matrix, out: Matrix) -> None:
        out[:] = self.function.matrix(points, self.centres)

    def _subtract(self, points: Matrix, theta: Vector, left: Vector, weights: Vector) -> Vector:
        """left −= Kθ. Returns KᵀW left, or zeros if `weights` is empty."""
        block = self.function.matrix(points, self.centres)
        left -= block @ theta
        return (weights * left) @ block if len(weights) else np.zeros(len(theta))


def shape_of(kind: str) -> Vector:
    """(a, p₀, p₁, p₂) for the Matérn kernel p(ar) exp(−ar), and zeros for the others."""
    rate, coefficients = MATERN.get(kind, (0.0, ()))
    return np.array([rate, *coefficients, 0, 0, 0][:4])


@dataclass(frozen=True, eq=False)
class Compiled(Products):
    """For the stationary kinds."""

    @cached_property
    def _tiles(self) -> Matrix:
        count, longest = len(self.centres), TILE_BYTES // np.dtype(self.real).itemsize
        tiles = -(-count // longest)
        length = -(-count // (32 * tiles)) * 32
        padded = self._padded(np.pad(self.centres, [(0, tiles * length - count), (0, 0)]))
        return np.ascontiguousarray(padded.reshape(tiles, length, -1).transpose(0, 2, 1))

    def _padded(self, points: Matrix) -> Matrix:
        padded = np.zeros((len(points), -(-points.shape[1] // 4) * 4), self.real)
        padded[:, : points.shape[1]] = points
        return padded

    def _fill(self, points: Matrix, out: Matrix) -> None:
        from basisfit.accumulate.kernel.loops import fill

        fill(shape_of(self.function.kind).astype(self.real), self._padded(points), self._tiles, out)

    def _subtract(self, points: Matrix, theta: Vector, left: Vector, weights: Vector) -> Vector:
        tiled = self._tiled(theta)
        return self._run(points, slice(None), tiled, left, weights, chained=True).ravel()[: len(theta)]

    def symmetric(self, theta: Vector) -> Vector:
        """Each value below the diagonal serves for its mirror image too."""
        size = np.abs(theta).max() or 1.0
        tiled, length = self._tiled(theta / size), self._tiles.shape[2]

        def strip(t: int) -> Vector:
            rows, out = slice(t * length, (t + 1) * length), np.zeros(len(theta))
            points, own = self.centres[rows], out[rows]
            self._run(points, slice(t, t + 1), tiled, own, np.empty(0), chained=False)
            out[: rows.start] -= self._run(
                points, slice(t), tiled, own, theta[rows] / size, chained=False
            ).ravel()
            return out

        return -size * sum(ordered_map(strip, reversed(range(len(tiled)))), np.zeros(len(theta)))

    def _tiled(self, theta: Vector) -> Matrix:
        tiled = np.zeros(self._tiles.shape[::2], self.real)
        tiled.ravel()[: len(theta)] = theta
        return tiled

    def _run(
        self, points: Matrix, which: slice, tiled: Matrix, left: Vector, weights: Vector, chained: bool
    ) -> Matrix:
        """The loop `products` over these tiles. Returns its total."""
        from basisfit.accumulate.kernel.loops import products

        tiles, theta, shape = self._tiles[which], tiled[which], shape_of(self.function.kind).astype(self.real)
        rows = min(64, max(8, BLOCK_BYTES // max(1, theta.nbytes)))
        block, total = np.empty((len(tiles), rows, theta.shape[1]), self.real), np.zeros(theta.shape)
        products(shape, self._padded(points), tiles, theta, left, weights, total, block, chained)
        return total


def products_for(
    function: KernelFunction, centres: Matrix, rows: int, real: Any = np.float64, device: str = "cpu"
) -> Products:
    """The fastest way for this many rows in all."""
    if device == "cuda":
        from basisfit.accumulate.kernel.gpu import OnGpu

        return OnGpu(function, centres, real)
    compiled = function.stationary and rows * len(centres) >= COMPILED_ENTRIES
    return (Compiled if compiled else Products)(function, centres, real)
