"""The part of the uncertainty of very many levels that no dense root could hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.solve.levels.covariance import Staged


@dataclass(frozen=True, eq=False)
class LevelErrors:
    """What θ's covariance has beyond that of `Posterior.root`: that of the levels, were the other terms known."""

    covariance: Staged
    #: What turns each level's θ into its textbook coefficient. It is 0 for the other columns.
    scales: Vector
    #: How many coefficients the data do not determine, which are held at 0.
    undetermined: int = 0

    def variances(self, rows: Any, centrings: Sequence[tuple[Vector, Vector]]) -> Vector:
        """Of each row of a sparse matrix times θ, less its own multiple of each of some means times θ."""
        found = self.covariance.variances(rows)
        if centrings:
            means, multiples = (np.column_stack(each) for each in zip(*centrings, strict=True))
            pushed = self.covariance.times(means)
            found += np.vecdot(multiples @ (means.T @ pushed) - 2 * (rows @ pushed), multiples)
        return np.maximum(found, 0)

    def coef_variances(self) -> Vector:
        return self.scales**2 * self.covariance.diagonal()

    def coef_covariance(self) -> Matrix:
        return self.scales[:, None] * self.covariance.times(np.diag(self.scales))
