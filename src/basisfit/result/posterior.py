"""How sure a fit is of its coefficients."""

from dataclasses import dataclass, replace

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.result.kernel_gaps import Gap


@dataclass(frozen=True, eq=False)
class Drift:
    """A searched parameter that is larger by a small share s moves the curve by −s (x − pivot) Φ slopes."""

    #: The key of x in a batch.
    key: str
    pivot: float
    slopes: Vector
    #: The row that s would have in `Posterior.root`.
    root: Vector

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
    #: One for each kernel on centres that is a term of its own.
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
            if (slopes := drift.slopes[columns]).any():
                found -= np.outer(drift.root, (batch.values[drift.key] - drift.pivot) * (slopes @ values))
        return found

    def variances(self, coordinates: Matrix) -> Vector:
        """Of the quantities that have these coordinates."""
        return self.variance * self.inflation**2 * np.einsum("ij,ij->j", coordinates, coordinates)
