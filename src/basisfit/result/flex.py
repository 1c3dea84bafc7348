"""The uncertainty of a low-rank term's curves, which its few coefficients cannot express."""

import numpy as np

from basisfit.basis.lowrank import ProductColumns
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch


@record
class Tangents:
    """How the term moves as a mode is added to one of its curves: by that mode times the product's other curves."""

    space: ProductColumns
    #: For each input: the modes, as (tangents × its space's functions), and the product of each.
    modes: tuple[Matrix, ...]
    products: tuple[tuple[int, ...], ...]

    @property
    def size(self) -> int:
        return sum(map(len, self.modes))

    def evaluate(self, batch: Batch) -> Matrix:
        """(size × rows)."""
        space, x = self.space, batch.take(self.space.inputs)
        curves = np.array([space.curves_at(position, column) for position, column in enumerate(x)])
        others = np.ones_like(curves)
        np.cumprod(curves[:-1], axis=0, out=others[1:])
        others[:-1] *= np.cumprod(curves[:0:-1], axis=0)[::-1]
        out, start = np.empty((self.size, batch.size)), 0
        for j, modes in enumerate(self.modes):
            if len(modes):
                own = out[start : (start := start + len(modes))]
                np.multiply(
                    modes @ space.spaces[j].evaluate([x[j]]), others[j, list(self.products[j])], out=own
                )
        return out


@record
class Flex:
    """As `Drift` is for one searched parameter, for all those of one term's curves."""

    #: The position of the term's first column in the design.
    column: int
    tangents: Tangents
    #: The rows that the tangents' coefficients would have in `Posterior.root`.
    root: Matrix
    #: Of the tangents over the fitted rows, which centres an effect.
    means: Vector

    def coordinates(self, batch: Batch, centred: bool) -> Matrix:
        moves = self.tangents.evaluate(batch)
        return self.root.T @ (moves - self.means[:, None] if centred else moves)
