"""How sure a fit is of its coefficients."""

from dataclasses import dataclass, replace

import numpy as np

from basisfit.accumulate.dense import Dense
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.model.design import INTERCEPT, Design, Piece
from basisfit.result.kernel_gaps import Gap


@dataclass(frozen=True, eq=False)
class Drift:
    """A searched parameter that is larger by s moves the curve by s Ψ slopes, where Ψ is the tangent `design`.

    For a period, s is a share of itself, and Ψ is −(x − pivot) Φ.
    """

    #: For a period, the key of x in a batch.
    key: str | None
    pivot: float
    slopes: Vector
    #: The row that s would have in `Posterior.root`.
    root: Vector
    #: The fit's design, with the parameter's space replaced by its tangent.
    design: Design | None = None
    #: The mean of each column of Ψ over the fitted rows, which centres an effect. Format 1 lacks it.
    means: Vector | None = None

    def lever(self, batch: Batch) -> Vector:
        assert self.key is not None
        return self.pivot - batch.values[self.key]

    def moves(self, values: Matrix, batch: Batch, columns: Indices | slice = slice(None)) -> Vector:
        """The motion of the share of the curve that has these `columns` of Φᵀ, which hold these `values`."""
        if self.design is None:
            return self.lever(batch) * (self.slopes[columns] @ values)
        design, slopes = self.tangent(columns)
        return slopes @ design.evaluate(batch)

    def tangent(self, columns: Indices | slice = slice(None)) -> tuple[Design, Vector]:
        """The pieces of its `design` that move those columns, and their coefficients."""
        assert self.design is not None
        slopes = np.zeros(len(self.slopes))
        slopes[columns] = self.slopes[columns]
        moving = [(piece, span) for piece, span in self.design.placed() if slopes[span].any()]
        if not moving:
            return Design((), (Piece(INTERCEPT, (), ()),)), np.zeros(1)
        design = self.design.restricted([piece for piece, _ in moving])
        return design, np.concatenate([slopes[span] for _, span in moving])

    def centred_on(self, design: Design, rows: Batch) -> "Drift":
        """With its `means`, given the fit's design."""
        shares = rows.full_weights / rows.full_weights.sum()
        if self.design is None:
            shares *= self.lever(rows)
        return replace(self, means=Dense(self.design or design).project(rows, shares))

    def scaled(self, factor: float) -> "Drift":
        return replace(self, root=self.root * factor)


@dataclass(frozen=True, eq=False)
class Posterior:
    """θ has the covariance variance · inflation² · root rootᵀ, and `coef` has variance · coef_root coef_rootᵀ."""

    #: Of the inverse of ΦᵀWΦ + S, for the rows' own weights.
    root: Matrix
    #: Its rows are NaN for coefficients that the data do not determine.
    coef_root: Matrix
    #: The directions of θ that the data do not determine, as columns of length 1.
    null: Matrix
    edf: float
    #: The noise variance of a row of weight 1, and its degrees of freedom: infinite if it is known.
    variance: float
    dof: float
    #: One for each parameter that was searched for.
    drifts: tuple[Drift, ...] = ()
    #: What kernels add to the variance of the curve, beyond that of their coefficients.
    gaps: tuple[Gap, ...] = ()
    #: How much less sure the fit is than least squares on independent noise would be.
    inflation: float = 1.0

    def coordinates(
        self,
        values: Matrix,
        batch: Batch,
        columns: Indices | slice = slice(None),
        means: Vector | None = None,
    ) -> Matrix:
        """The curve at each row in terms of independent errors, given these `columns` of Φᵀ less any `means`."""
        found = self.root[columns].T @ (values if means is None else values - means[:, None])
        for drift in self.drifts:
            if drift.slopes[columns].any():
                moves = drift.moves(values, batch, columns)
                if means is not None and drift.means is not None:
                    moves -= drift.slopes[columns] @ drift.means[columns]
                found += np.outer(drift.root, moves)
        return found

    def variances(self, coordinates: Matrix) -> Vector:
        """Of the quantities that have these coordinates."""
        return self.variance * self.inflation**2 * np.einsum("ij,ij->j", coordinates, coordinates)
