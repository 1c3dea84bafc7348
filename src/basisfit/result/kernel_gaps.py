"""The uncertainty that a kernel's centres cannot express.

Far from every centre all the columns are 0, and so is the variance that the coefficients give. The
Gaussian process that the kernel stands for has more there: what the centres do not span of K(x, x).
"""

from dataclasses import dataclass
from typing import cast

import numpy as np

from basisfit.accumulate.kernel.products import products_for
from basisfit.basis.kernel import KernelColumns, kernels_among
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.data.batch import Batch
from basisfit.model.design import Design
from basisfit.model.terms import Formula

#: K's diagonal is raised by this share, so that centres which all but coincide have a Cholesky factor.
NUDGE = 1e-13


def centre_factor(space: KernelColumns) -> Matrix:
    """The lower Cholesky factor L of K among the centres. L⁻¹K(centres, x) has the identity for its penalty."""
    from basisfit.solve.triangles import nudged_cholesky

    products = products_for(space.function, space.points, len(space.points))
    return nudged_cholesky(lambda: products.matrix(space.points).T, NUDGE)


@dataclass(frozen=True, eq=False)
class Gap:
    term: int
    space: KernelColumns
    penalty: float

    @cached_property
    def lower(self) -> Matrix:
        return centre_factor(self.space)

    def variance(self, batch: Batch) -> Vector:
        """At each row, with a noise level of 1."""
        points, spanned = self._spanned(batch)
        whole = (1 - 10 * NUDGE) * self.space.function.diagonal(points)
        return np.maximum(whole - np.einsum("ij,ij->j", spanned, spanned), 0) / self.penalty

    def covariance(self, batch: Batch) -> Matrix:
        """Between each two rows, likewise. Rounding may leave it slightly indefinite."""
        points, spanned = self._spanned(batch)
        whole = (1 - 10 * NUDGE) * self.space.function.matrix(points, points)
        return (whole - spanned.T @ spanned) / self.penalty

    def _spanned(self, batch: Batch) -> tuple[Matrix, Matrix]:
        from basisfit.solve.triangles import divided

        function = self.space.function
        points = function.points(batch.take(self.space.inputs))
        return points, divided(self.lower, function.matrix(points, self.space.points).T, overwrite=True)


def gaps_of(formula: Formula, design: Design) -> tuple[Gap, ...]:
    """One for each penalised kernel on centres that is a term of its own."""
    gaps = []
    for piece in design.pieces[design.has_intercept :]:
        kernels = kernels_among(formula.terms[piece.term])
        if len(piece.margins) == 1 and kernels and kernels[0].penalty and not kernels[0].modes:
            gaps.append(
                Gap(piece.term, cast(KernelColumns, design.spaces[piece.margins[0]]), kernels[0].penalty)
            )
    return tuple(gaps)
