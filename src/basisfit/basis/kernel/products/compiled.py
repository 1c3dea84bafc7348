"""Products with K by compiled loops on the CPU."""

from dataclasses import replace

import numpy as np

from basisfit.basis.kernel.function import moves
from basisfit.basis.kernel.products.base import Products, shape_of
from basisfit.core.arrays import Matrix, Vector, aligned
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.threads import ordered_map

#: The bytes of one input in a tile of centres, and of the block of K that waits between its two products.
TILE_BYTES, BLOCK_BYTES = 2_048, 200_000


@record
class Compiled(Products):
    """For the stationary kinds."""

    #: The loops pass these inputs by.
    idle: tuple[int, ...] = ()

    @cached_property
    def _stretch(self) -> Vector:
        """The most that any summand magnifies each input."""
        return np.max([to for _, _, to in self.function.summands()], axis=0)

    @cached_property
    def _narrowed(self) -> "Compiled":
        """Without the inputs along which the centres do not move. Tuning leaves most of a wide table so."""
        idle = np.flatnonzero(~moves(self.centres * self._stretch))
        return replace(self, idle=tuple(idle.tolist()) if len(idle) < self.centres.shape[1] else ())

    def _for(self, points: Matrix) -> "Compiled":
        idle = list(self._narrowed.idle)
        return self._narrowed if idle and not moves(points[:, idle] * self._stretch[idle]).any() else self

    @cached_property
    def _tiles(self) -> Matrix:
        count, longest = len(self.centres), TILE_BYTES // np.dtype(self.real).itemsize
        tiles = -(-count // longest)
        length = -(-count // (32 * tiles)) * 32
        padded = self._padded(self.centres, tiles * length)
        out = aligned(tiles, padded.shape[1], length, real=self.real)
        out[:] = padded.reshape(tiles, length, -1).transpose(0, 2, 1)
        return out

    @cached_property
    def _kernel(self) -> tuple[Matrix, Matrix]:
        """The loops' shapes and metrics."""
        function, summands = self.function, self.function.summands()
        shapes = np.array([shape_of(part.kind) * [1, v, v, v] for v, part, _ in summands], self.real)
        metrics = self._padded(np.array([function.caps, summands[-1][2] ** 2]).clip(1e-37, 1e37))
        return shapes, metrics[: 0 if function.euclidean else None]

    def _padded(self, points: Matrix, rows: int = 0) -> Matrix:
        points = np.delete(points, self.idle, axis=1) if self.idle else points
        padded = np.zeros((rows or len(points), -(-points.shape[1] // 4) * 4), self.real)
        padded[: len(points), : points.shape[1]] = points
        return padded

    def square(self) -> Matrix:
        self._fill(self.centres, out := np.empty((len(self.centres),) * 2, self.real), mirrored=True)
        return out

    def _fill(self, points: Matrix, out: Matrix, mirrored: bool = False) -> None:
        from basisfit.basis.kernel.products.loops import fill

        own = self._for(points)
        fill(*own._kernel, own._padded(points), own._tiles, out, mirrored)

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
        tiled = aligned(*self._tiles.shape[::2], zeros=True, real=self.real)
        tiled.ravel()[: len(theta)] = theta
        return tiled

    def _run(
        self, points: Matrix, which: slice, tiled: Matrix, left: Vector, weights: Vector, chained: bool
    ) -> Matrix:
        """The loop `products` over these tiles. Returns its total."""
        from basisfit.basis.kernel.products.loops import products

        own = self._for(points)
        tiles, theta = own._tiles[which], tiled[which]
        rows = min(64, max(8, BLOCK_BYTES // max(1, theta.nbytes)))
        block, total = aligned(len(tiles), rows, theta.shape[1], real=self.real), np.zeros(theta.shape)
        products(*own._kernel, own._padded(points), tiles, theta, left, weights, total, block, chained)
        return total
