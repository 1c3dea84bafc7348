"""What the solvers take and give."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from basisfit.core.arrays import Matrix, Vector

#: The normal equations are trusted, after one step of refinement, up to this `Solution.condition`.
MOST_CONDITION = 1e9


@dataclass(frozen=True, eq=False)
class Problem:
    """Least squares in summary: ‖√W (y − Φθ)‖² = vᵀ gram v, where v = (θ, −1)."""

    gram: Matrix
    #: R with RᵀR = gram, where it is known more accurately than from `gram`.
    triangle: Matrix | None
    n: int
    total_weight: float
    #: How far rounding in the inputs can move a column of size 1.
    noise: float = 0.0
    #: The weights are true inverse variances, so the noise level is 1 and is not estimated.
    known_scale: bool = False

    @property
    def size(self) -> int:
        return len(self.gram) - 1

    @cached_property
    def squares(self) -> Vector:
        """Each column's sum of squares, but no less than the error of `gram` makes meaningful."""
        return np.maximum(self.gram.diagonal()[:-1], 1e-6 * self.total_weight)

    def residual_squares(self, theta: Vector) -> float:
        if self.triangle is not None:
            residuals = self.triangle[:, :-1] @ theta - self.triangle[:, -1]
            return float(residuals @ residuals)
        gram = self.gram
        return max(0.0, float(gram[-1, -1] - theta @ (2 * gram[-1, :-1] - gram[:-1, :-1] @ theta)))

    def transformed(self, basis: Matrix) -> "Problem":
        """The problem in φ, where θ = basis @ φ."""
        whole = np.zeros((self.size + 1, basis.shape[1] + 1))
        whole[:-1, :-1], whole[-1, -1] = basis, 1.0
        triangle = None if self.triangle is None else self.triangle @ whole
        return Problem(
            whole.T @ self.gram @ whole, triangle, self.n, self.total_weight, self.noise, self.known_scale
        )


@dataclass(frozen=True, eq=False)
class Solution:
    """The θ that minimises ‖√W (y − Φθ)‖² + θᵀSθ."""

    theta: Vector
    #: root @ root.T is the inverse of ΦᵀWΦ + S, on what the data determine.
    root: Matrix
    #: The directions of θ that nothing determines, as columns.
    null: Matrix
    rss: float
    #: About how much the normal equations magnify rounding error.
    condition: float
    #: Each coefficient's share of the effective degrees of freedom.
    edf: Vector
    #: Sθ, by which the penalty pulls θ away from plain least squares.
    pull: Vector

    @property
    def rank(self) -> int:
        return len(self.theta) - self.null.shape[1]


class IllConditioned(Exception):
    """The normal equations cannot be trusted here. A better basis or a QR pass is needed."""
