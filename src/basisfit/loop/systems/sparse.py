"""Solutions on a sparse space, whose cost grows only as fast as its functions do. They have no inverse."""

import math
import operator
from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np

from basisfit.basis.interpolant.grid import GridSplines, Knots
from basisfit.basis.interpolant.sparse import SparseSpace
from basisfit.basis.protocol import Basis, Setting
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch, RowValues
from basisfit.loop.job import Job, Options
from basisfit.loop.solved import Inverse, Solved
from basisfit.model.learning import learn
from basisfit.model.terms import Formula
from basisfit.solve.problem import Optimum


@record
class Sparse(Solved):
    _: KW_ONLY
    written: Formula
    space: SparseSpace
    rank: int

    @staticmethod
    def of(
        job: Job, formula: Formula, space: SparseSpace, theta: Vector, rss: float, **fields: Any
    ) -> "Sparse":
        (basis,) = formula.bases()
        return Sparse(
            # The functions hold the constant themselves.
            learned=learn(replace(formula, intercept=False), job.survey, as_written=(basis.bare(), space)),
            centre=0.0,
            solution=Optimum(theta, np.empty((len(theta), 0)), rss),
            # Only the mean of the whole curve is ever asked for.
            means=theta * (job.survey.mean / (theta @ theta or 1)),
            written=formula,
            space=space,
            **fields,
        )

    @property
    def formula(self) -> Formula:
        return self.written

    def inverse(self) -> Inverse:
        size = self.space.size
        return Inverse(np.empty((size, 0)), self.rank, np.full(size, self.rank / size))

    def smooth_test(self, term: int, theta: Vector, root: Matrix) -> tuple[list[float], float]:
        return [math.nan], self.rank

    def curve(self, rows: int) -> RowValues:
        summed = self.space.summed(self.solution.theta)
        return lambda batch: summed.evaluate(batch.take(summed.inputs))[0]


def is_unconstrained(job: Job) -> bool:
    """Whether its options ask for no more than a small error."""
    return replace(job.options, loss=Options().loss, tol=None) == Options() and not job.loss.robust


def lone_spline(job: Job, formula: Formula) -> Basis | None:
    """The model's only basis, if that is a plain spline which nothing holds back."""
    if not is_unconstrained(job) or len(bases := list(formula.bases())) != 1:
        return None
    basis = bases[0]
    return (
        basis
        if basis.absorbs and basis.weight() == 0 and not (basis.shapes() or basis.details()["period"])
        else None
    )


def solve_banded(job: Job, formula: Formula) -> Sparse | None:
    """Least squares on a lone spline, as a search's trial. None if it is not one, or the rows barely determine it."""
    from scipy.linalg import lapack

    if (basis := lone_spline(job, formula)) is None:
        return None
    dense, degree = basis.settled(job.survey).learn(job.survey, Setting()), basis.details()["degree"]
    space = GridSplines(dense.inputs, (Knots(np.pad(dense.landmarks(0), degree, "edge"), degree),))
    theta, size = np.zeros(space.size), space.size

    def summarise(batch: Batch) -> Vector:
        """The bands of ΦᵀWΦ, then ΦᵀWr and rᵀWr."""
        columns = space.matrix(batch.take(space.inputs), batch.root_weights)
        residuals, gram = batch.y * batch.root_weights - columns @ theta, columns.T @ columns
        bands = [np.pad(gram.diagonal(k), (0, k)) for k in range(degree + 1)]
        return np.concatenate([*bands, columns.T @ residuals, [residuals @ residuals]])

    for _ in range(2):  # The second pass refines.
        sums = job.rows.reduce(summarise, operator.add)
        bands, gradient = sums[: -size - 1].reshape(-1, size), sums[-size - 1 : -1]
        factor, failed = lapack.dpbtrf(bands, lower=True)
        if failed or not (factor[0] ** 2 > 1e-7 * bands[0]).all():
            return None
        theta = theta + (step := lapack.dpbtrs(factor, gradient, lower=True)[0])
    rss = max(0.0, sums[-1] - step @ gradient)
    return Sparse.of(
        job, formula, space, theta, rss, rank=size, tss=math.nan, method="banded normal equations"
    )
