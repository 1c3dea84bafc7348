"""What random terms add to the uncertainty: levels that were not fitted, and fewer degrees of freedom."""

from dataclasses import dataclass, replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.model.design import Design

#: Satterthwaite's approximation can fall below this, where Student's t has no usable quantiles.
LEAST_DOF = 1.0


@dataclass(frozen=True)
class Component:
    """One random term, whose inner coefficients run from `start` to `stop`."""

    term: int
    start: int
    stop: int
    #: Of each coefficient before the data are seen: its variance, and its penalty in the units of `Posterior.root`.
    variance: float
    penalty: float


@record
class RandomEffects:
    components: tuple[Component, ...]
    #: The covariance of the logarithms of their variances, and last of the noise's.
    spread: Matrix
    #: The degrees of freedom of each coefficient's standard error.
    dofs: Vector

    def shares(self, root: Matrix) -> list[Matrix]:
        """For each component, M such that cᵀMc is its part of cᵀc, the variance that has the coordinates c."""
        return [c.penalty * (root[c.start : c.stop].T @ root[c.start : c.stop]) for c in self.components]

    def freedoms(self, parts: Matrix, totals: Vector) -> Vector:
        """Of variances with these totals, of which these (components × variances) are due to the random terms.

        They are those of the χ² that varies as much as the estimated variance does (Satterthwaite 1946).
        """
        with np.errstate(all="ignore"):
            slopes = np.vstack([parts, totals - parts.sum(axis=0)]) / totals
            found = 2 / np.einsum("ij,ij->j", slopes, self.spread @ slopes)
        return np.maximum(np.where(found > 0, found, np.inf), LEAST_DOF)


@record
class Unfitted:
    """The variance of a random term at levels that the fit has not seen, were its coefficients' variance 1."""

    term: int
    #: The term's own.
    design: Design

    def variance(self, batch: Batch) -> Vector:
        return self._sizes(batch) ** 2

    def covariance(self, batch: Batch) -> Matrix:
        """Rows at one new level share its coefficient."""
        sizes = self._sizes(batch)
        found = np.outer(sizes, sizes)
        for key in self.design.factors():
            found *= batch.values[key].codes[:, None] == batch.values[key].codes
        return found

    def _sizes(self, batch: Batch) -> Vector:
        (piece,), factors = self.design.pieces, self.design.factors()
        unfitted = np.any([levels.codes(batch.values[key]) < 0 for key, levels in factors.items()], axis=0)
        slope = replace(self.design, pieces=(self.design.without_levels(piece),)).evaluate(batch)[0]
        return unfitted * slope
