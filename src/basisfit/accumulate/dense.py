"""The method for any design: evaluate a cache-sized block of Φ, and hand it to BLAS."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from basisfit.accumulate.engine import Engine
from basisfit.basis.structure import Piecewise
from basisfit.core.arrays import Matrix, Vector, products, spans, upper_triangle
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.model.design import Design

#: Beyond this many, it pays to import SciPy's QR, which skips the zeros of a triangle.
MANY_COLUMNS = 100
#: So few rows are one block at any width, since each block pays for a call to every space.
WHOLE_ROWS = 1_000


def blocks(batch: Batch, width: int) -> Iterator[tuple[slice, Batch]]:
    """The batch in parts small enough that `width` columns of each stay in cache."""
    parts = spans(
        batch.size, WHOLE_ROWS if batch.size <= WHOLE_ROWS else max(512, min(8192, 100_000 // width))
    )
    return iter([(parts[0], batch)]) if len(parts) == 1 else ((rows, batch[rows]) for rows in parts)


@record
class Dense(Engine):
    design: Design

    method = "dense blocks"

    def sums(self, batch: Batch, centre: float) -> Matrix:
        total = np.zeros((self.design.size + 1,) * 2)
        for block in self._weighted_blocks(batch, centre, self.design.size):
            total += products(block, block)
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
        """Each is written over the last, since fresh memory costs as much as the arithmetic."""
        columns, room = self.design.size + 1, None
        for _, part in blocks(batch, width):
            room = np.empty(columns * (part.size + 1)) if room is None else room  # Parts differ by a row.
            block = room[: columns * part.size].reshape(columns, part.size)
            self.design.evaluate(part, block[:-1])
            np.subtract(part.y, centre, out=block[-1])
            if part.weights is not None:
                block *= np.sqrt(part.weights)
            yield block

    def curve(self, theta: Vector) -> Callable[[Batch], Vector]:
        # Combining a space's functions costs far less in θ than on every row.
        design, pieces, parts, splines = self.design, [], [], []
        for piece, span in design.placed():
            part = theta[span]
            if len(piece.free) == 1 and not isinstance(free := piece.free[0], slice):
                piece, part = replace(piece, free=(slice(0, len(free)),)), free @ part
                if isinstance(cells := (space := design.spaces[piece.margins[0]]).structure(), Piecewise):
                    splines.append((cells, space.inputs[0], part))
                    continue
            pieces.append(piece)
            parts.append(part)
        if tuple(pieces) != design.pieces:
            design = Design(design.spaces, tuple(pieces))
        coefficients = np.concatenate(parts) if parts else None

        def values(batch: Batch) -> Vector:
            out = np.zeros(batch.size)
            for rows, part in blocks(batch, 1 if coefficients is None else design.size):
                for cells, key, own in splines:
                    out[rows] += cells.combine(part.values[key], own)
                if coefficients is not None:
                    out[rows] += coefficients @ design.evaluate(part)
            return out

        return values

    def project(self, batch: Batch, values: Vector) -> Vector:
        total = np.zeros(self.design.size)
        for rows, part in blocks(batch, self.design.size):
            total += self.design.evaluate(part) @ values[rows]
        return total


def merge_triangles(a: Matrix, b: Matrix) -> Matrix:
    """R of their rows together. If a is square it must be a triangle."""
    if not len(a) == a.shape[1] > MANY_COLUMNS:
        return upper_triangle(np.vstack([a, b]))
    from scipy.linalg import lapack

    return np.asarray(lapack.dtpqrt(0, 32, a, b)[0])
