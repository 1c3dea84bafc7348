"""How an input's fitted values are distributed, in few numbers and without the rows."""

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.record import record

#: Each bin of this many distinct values or more gives way to this many nodes.
LEAST_VALUES, NODES = 8, 4


@record
class Marginal:
    """Rising values, or the positions of levels, and the share of the rows that each stands for."""

    values: Vector
    shares: Vector

    @staticmethod
    def counted(values: Vector) -> "Marginal":
        distinct, counts = np.unique(values, return_counts=True)
        return Marginal(distinct.astype(float), counts / len(values))

    @staticmethod
    def of(values: Vector, bins: int) -> "Marginal":
        """Settings that repeat stay as they are. Otherwise each bin gets Gauss's rule, which keeps 7 moments."""
        found = Marginal.counted(values)
        count = len(found.values)
        if count <= max(NODES, min(NODES * bins, len(values) // 2)):
            return found
        bins = max(1, min(bins, count // LEAST_VALUES))
        edges = np.arange(bins + 1) * count // bins
        places = edges[:-1, None] + np.arange(np.diff(edges).max())
        inside, places = places < edges[1:, None], np.minimum(places, edges[1:, None] - 1)
        x, roots = found.values[places], np.sqrt(found.shares[places] * inside)
        low, width = x[:, :1], x[:, -1:] - x[:, :1]
        u = (x - low) / width
        # The nodes are the eigenvalues of x among the orthonormal polynomials (Golub and Welsch 1969).
        basis = np.linalg.qr(np.polynomial.chebyshev.chebvander(2 * u - 1, NODES - 1) * roots[..., None])[0]
        nodes, vectors = np.linalg.eigh(basis.mT @ (u[..., None] * basis))
        shares = vectors[:, 0] ** 2 * np.vecdot(roots, roots)[:, None]
        return Marginal((low + width * nodes.clip(0, 1)).ravel(), shares.ravel())
