"""A known covariance matrix of y, and whitening rows by its Cholesky factor."""

from dataclasses import field

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, spans
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.errors import BasisfitError

#: The key in a batch of each row's position in the matrix. No expression is spelled like it.
POSITION_KEY = "the position"
MOST_ROWS = 20_000
#: Correlations may differ from their mirror images by this much, as those printed to six digits do.
ASYMMETRY = 1e-5
#: A row's variance, given the rows before it, must be this share of its own, or rounding would decide the fit.
LEAST_LEFT = 1e-13


@record
class Covariance:
    """D R D. The rows' weights carry D, and each row knows its position in R."""

    correlation: Matrix
    #: The column that holds the positions.
    column: str
    #: The factor of R for the rows that were last asked for, by their positions.
    _last: dict[bytes, Matrix] = field(default_factory=dict)

    @staticmethod
    def checked(given: Matrix, column: str) -> "tuple[Vector, Covariance]":
        """The standard deviations, and the rest."""
        rows, columns = given.shape
        if rows != columns or rows > MOST_ROWS:
            raise BasisfitError(
                f"sigma is {rows:,} × {columns:,}, but a covariance matrix has a row and a column for each row of "
                f"the data, and {MOST_ROWS:,} at most. For independent noise, give one standard deviation a row."
            )
        if given.dtype.kind not in "fiu" or not np.isfinite(given).all():
            raise _refusal("does not hold a finite number in every place")
        if (variances := given.diagonal().astype(float)).min() <= 0:
            row = int(variances.argmin())
            raise _refusal(f"is not positive definite: the variance of row {row} is {variances[row]:g}")
        deviations = np.sqrt(variances)
        correlation = given / deviations
        correlation /= deviations[:, None]
        for part in spans(rows, 256):
            gaps = np.abs(correlation[part] - correlation[:, part].T)
            if gaps.max() > ASYMMETRY:
                i, j = np.add(np.unravel_index(gaps.argmax(), gaps.shape), (part.start, 0))
                raise _refusal(
                    f"is not symmetric: [{i}, {j}] is {given[i, j]:g}, but [{j}, {i}] is {given[j, i]:g}"
                )
        (covariance := Covariance(correlation, column))._factor(np.arange(rows))
        return deviations, covariance

    def whitened(self, batch: Batch, values: Matrix) -> Matrix:
        """These (columns × rows), as they would be with independent noise of variance 1."""
        from scipy.linalg import solve_triangular

        scaled = (values * batch.root_weights).T
        return solve_triangular(self._factor_for(batch), scaled, lower=True, check_finite=False).T

    def log_determinant(self, batch: Batch) -> float:
        """Of R for these rows."""
        return 2 * float(np.log(self._factor_for(batch).diagonal()).sum())

    def _factor_for(self, batch: Batch) -> Matrix:
        return self._factor(batch.values[POSITION_KEY].astype(np.intp))

    def _factor(self, positions: Indices) -> Matrix:
        from scipy.linalg.lapack import dpotrf

        if (lower := self._last.get(key := positions.tobytes())) is None:
            own = self.correlation[np.ix_(positions, positions)].T
            lower, failed = dpotrf(own, lower=True, overwrite_a=True)
            if failed or lower.diagonal().min() ** 2 < LEAST_LEFT:
                row = positions[failed - 1 if failed else lower.diagonal().argmin()]
                raise _refusal(f"is not positive definite: the rows before it leave row {row} no variance")
            self._last.clear()
            self._last[key] = lower
        return lower


def _refusal(fault: str) -> BasisfitError:
    return BasisfitError(
        f"the covariance matrix in sigma {fault}. It must be symmetric and positive definite, with the variances "
        "on its diagonal."
    )
