"""The part of the uncertainty of very many levels that no dense root could hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.sparse import SparseRows
from basisfit.solve.levels.covariance import Staged


@record
class LevelErrors:
    """What θ's covariance has beyond that of `Posterior.root`: that of the levels, were the other terms known."""

    #: Of the cells, and the column of each in the design, or −1.
    covariance: Staged
    columns: Indices
    #: What turns each level's θ into its textbook coefficient. It is 0 for the other columns.
    scales: Vector
    #: How many coefficients the data do not determine, which are held at 0.
    undetermined: int = 0

    @cached_property
    def _placing(self) -> Any:
        """(columns × cells), with a 1 where they are the same."""
        from scipy.sparse import csr_array

        cells = np.flatnonzero(self.columns >= 0)
        return csr_array(
            (np.ones(len(cells)), (self.columns[cells], cells)), (len(self.scales), len(self.columns))
        )

    def _times(self, values: Matrix) -> Matrix:
        return self._placing @ self.covariance.times(self._placing.T @ values)

    def variances(self, rows: Any, centrings: Sequence[tuple[Vector, Vector]]) -> Vector:
        """Of each row of a sparse matrix times θ, less its own multiple of each of some means times θ."""
        found = self.covariance.variances(SparseRows.of(rows @ self._placing))
        if centrings:
            means, multiples = (np.column_stack(each) for each in zip(*centrings, strict=True))
            pushed = self._times(means)
            found += np.vecdot(multiples @ (means.T @ pushed) - 2 * (rows @ pushed), multiples)
        return np.maximum(found, 0)

    def coef_variances(self) -> Vector:
        found = np.zeros(len(self.scales) + 1)
        found[self.columns] = self.covariance.diagonal()
        return self.scales**2 * found[:-1]

    def coef_covariance(self) -> Matrix:
        return self.scales[:, None] * self._times(np.diag(self.scales))
