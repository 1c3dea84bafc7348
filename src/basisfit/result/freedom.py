"""Degrees of freedom that differ from one answer to another, as some rest on few clusters or on a few noisy rows."""

from dataclasses import field, replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record

#: A variance that is hardly known is still bounded by the rows' own spread, which Student's t would forget.
LEAST_DOF = 2.0
#: The doubts hold at most so many numbers in all.
MOST_DOUBTS = 50_000


@record
class Freedom:
    """An answer with the coordinates c has a variance of about cᵀ whole c.

    The estimate of that has independent errors, each with the standard deviation √2 cᵀMc.
    """

    whole: Matrix
    #: Each M, one below the other. The first `scatters` are of sums of outer products, and the rest of one factor.
    doubts: Matrix
    scatters: int
    #: No answer has more.
    most: float
    #: Of each coefficient's standard error.
    coef_dofs: Vector = field(default_factory=lambda: np.empty(0))

    def through(self, bread: Matrix) -> "Freedom":
        """For errors that this symmetric matrix multiplies."""
        doubts = bread @ self.doubts.reshape(-1, *bread.shape) @ bread
        return replace(self, whole=bread @ self.whole @ bread, doubts=doubts.reshape(self.doubts.shape))

    def of(self, coordinates: Matrix) -> Vector:
        """Satterthwaite's, for each column."""
        size, count = len(self.whole), coordinates.shape[1]
        own, squares = coordinates[:size], np.zeros(count)
        for doubt in self.doubts.reshape(-1, size, size):
            squares += np.einsum("ij,ij->j", own, doubt @ own) ** 2
        with np.errstate(all="ignore"):
            found = np.einsum("ij,ij->j", own, self.whole @ own) ** 2 / squares
        return np.where(found > 0, found, np.inf).clip(LEAST_DOF, self.most)

    def joint(self, coordinates: Matrix, rank: int) -> tuple[float, float]:
        """For a test of the `rank` widest combinations of these: what multiplies its χ², and its degrees of freedom.

        They are those of Hotelling's T² for the Wishart matrix that varies as much (Pustejovsky and Tipton 2018).
        """
        size = len(self.whole)
        own = np.linalg.svd(coordinates[:size], full_matrices=False)[0][:, :rank]
        sizes, turn = np.linalg.eigh(own.T @ self.whole @ own)
        felt = sizes > 1e-14 * sizes.max(initial=0)  # The noise has no part in the others.
        own, rank = own @ turn[:, felt] / np.sqrt(sizes[felt]), int(felt.sum())
        doubts = own.T @ self.doubts.reshape(-1, size, size) @ own
        squares, traces = np.sum(doubts**2, axis=(1, 2)), np.trace(doubts, axis1=1, axis2=2)
        varied = 2 * squares.sum() + np.sum((traces**2 - squares)[: self.scatters])
        if not varied > 0:
            return 1.0, self.most
        dof = max(rank * (rank + 1) / varied - rank + 1, LEAST_DOF)
        return dof / (dof + rank - 1), min(dof, self.most)
