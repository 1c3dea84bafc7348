"""The kernel fit on every row, without factoring K: it is kept in float32, and only multiplied.

The rows come in groups of neighbours. The preconditioner is K as a few of its columns span it, but exact within each
group (Quiñonero-Candela and Rasmussen 2005), so it has both the broad shape and the detail.
"""

from functools import partial

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.threads import ordered_map, serial_blas
from basisfit.data.sample import sample_positions
from basisfit.solve.dual import Dual, DualSolution, Preconditioner, iterated
from basisfit.solve.triangles import cholesky, inverse_transpose, nudged_cholesky, solved

#: A tile of K between two groups of this many rows stays in cache for both its products.
GROUP_ROWS = 400
RANK = 600
#: The curve ends within this share of the residuals' size of the exact one.
TOLERANCE = 5e-3


@serial_blas()
def solve_tiled(dual: Dual, groups: list[Indices]) -> DualSolution:
    """Raises NotConverged or IllConditioned if the penalty is too small for float32."""

    def strip(i: int) -> list[Matrix]:
        own, rows = groups[i], np.concatenate(groups[: i + 1])
        ends = np.cumsum([len(group) for group in groups[:i]], dtype=int)
        return np.split(dual.block(own, rows, np.float32).T, ends)

    strips = list(ordered_map(strip, range(len(groups))))

    def times(theta: Vector) -> Vector:
        size = np.abs(theta).max() or 1.0
        parts = [(theta[group] / size).astype(np.float32) for group in groups]

        def of_strips(start: int) -> Vector:
            out = np.zeros(len(theta))
            for i in range(start, len(groups), 8):
                own = np.zeros(len(parts[i]))
                for j, tile in enumerate(strips[i]):
                    own += parts[j] @ tile
                    if j < i:
                        out[groups[j]] += tile @ parts[i]
                out[groups[i]] += own
            return out

        return size * np.sum(list(ordered_map(of_strips, range(8))), axis=0)

    return iterated(dual, _inverse(dual, groups), "tiles in float32", times, TOLERANCE)


def _inverse(dual: Dual, groups: list[Indices]) -> Preconditioner:
    """Of FFᵀ + B, by Woodbury's identity, where B is block diagonal with the inverse RRᵀ."""
    chosen, noise = sample_positions(len(dual.y), RANK), dual.noise
    whitening = inverse_transpose(nudged_cholesky(partial(dual.block, chosen, chosen, np.float64), 1e-8))

    def parts(group: Indices) -> tuple[Matrix, Matrix]:
        """R, and RᵀF."""
        factor = dual.block(group, chosen, np.float64) @ whitening
        left = np.asfortranarray(dual.block(group, group, np.float64) - factor @ factor.T)
        root = inverse_transpose(cholesky(left, noise[group]))
        return root, root.T @ factor

    roots, factors = zip(*ordered_map(parts, groups), strict=True)
    inner = cholesky(sum(ordered_map(lambda f: f.T @ f, factors), np.zeros((len(chosen),) * 2)).T, 1.0)

    def inverse(values: Matrix) -> Matrix:
        whitened = [root.T @ values[group] for root, group in zip(roots, groups, strict=True)]
        broad = solved(inner, np.sum([f.T @ w for f, w in zip(factors, whitened, strict=True)], axis=0))
        out = np.empty(values.shape)
        for group, root, factor, part in zip(groups, roots, factors, whitened, strict=True):
            out[group] = root @ (part - factor @ broad)
        return out

    return inverse
