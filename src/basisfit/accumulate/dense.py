"""The method for any design: evaluate a cache-sized block of Φ, and hand it to BLAS."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from basisfit.accumulate.engine import Engine
from basisfit.core.arrays import Matrix, Vector, spans, upper_triangle
from basisfit.data.batch import Batch
from basisfit.model.design import Design


def blocks(batch: Batch, width: int) -> Iterator[tuple[slice, Batch]]:
    """The batch in parts small enough that `width` columns of each stay in cache."""
    parts = spans(batch.size, max(512, min(8192, 100_000 // width)))
    return iter([(parts[0], batch)]) if len(parts) == 1 else ((rows, batch[rows]) for rows in parts)


@dataclass(frozen=True, eq=False)
class Dense(Engine):
    design: Design

    method = "dense blocks"

    def sums(self, batch: Batch, centre: float) -> Matrix:
        total = np.zeros((self.design.size + 1,) * 2)
        for block in self._weighted_blocks(batch, centre, self.design.size):
            total += block @ block.T
        return total

    def gram(self, sums: Matrix) -> Matrix:
        return sums

    def triangle(self, batch: Batch, centre: float) -> Matrix:
        """R of the QR factorisation of √W [Φ y]. It does not square the condition number."""
        triangle = np.zeros((self.design.size + 1,) * 2)
        for block in self._weighted_blocks(batch, centre, min(self.design.size, 25)):
            triangle = merge_triangles(triangle, block.T)
        return triangle

    def _weighted_blocks(self, batch: Batch, centre: float, width: int) -> Iterator[Matrix]:
        for _, part in blocks(batch, width):
            block = np.empty((self.design.size + 1, part.size))
            self.design.evaluate(part, block[:-1])
            np.subtract(part.y, centre, out=block[-1])
            if part.weights is not None:
                block *= np.sqrt(part.weights)
            yield block

    def curve(self, theta: Vector) -> Callable[[Batch], Vector]:
        # Combining a space's functions costs far less in θ than on every row.
        pieces, parts = list(self.design.pieces), [theta[span] for span in self.design.spans]
        for index, piece in enumerate(pieces):
            if len(piece.free) == 1 and not isinstance(free := piece.free[0], slice):
                pieces[index], parts[index] = replace(piece, free=(slice(0, len(free)),)), free @ parts[index]
        design, coefficients = self.design, np.concatenate(parts)
        if any(new is not old for new, old in zip(pieces, design.pieces, strict=True)):
            design = Design(design.spaces, tuple(pieces))

        def values(batch: Batch) -> Vector:
            out = np.empty(batch.size)
            for rows, part in blocks(batch, design.size):
                out[rows] = coefficients @ design.evaluate(part)
            return out

        return values

    def project(self, batch: Batch, values: Vector) -> Vector:
        total = np.zeros(self.design.size)
        for rows, part in blocks(batch, self.design.size):
            total += self.design.evaluate(part) @ values[rows]
        return total


def merge_triangles(a: Matrix, b: Matrix) -> Matrix:
    return upper_triangle(np.vstack([a, b]))
