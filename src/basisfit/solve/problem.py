"""What the solvers take and give."""

from dataclasses import field, replace
from typing import Any

import numpy as np

from basisfit.core.arrays import Matrix, Vector, upper_triangle
from basisfit.core.cached import cached_property
from basisfit.core.record import record

#: The normal equations are trusted, after one step of refinement, up to this `Solution.condition`.
MOST_CONDITION = 1e9
#: In a search, a pin counts as a row this much longer than all the others together.
PIN_WEIGHT = 1e4


@record
class Problem:
    """Least squares in summary: ‖√W (y − Φθ)‖² = vᵀ gram v, where v = (θ, −1)."""

    gram: Matrix
    #: R with RᵀR = gram, where it is known more accurately than from `gram`.
    triangle: Matrix | None
    n: int
    total_weight: float
    #: How far rounding in the inputs can move a column of size 1.
    rounding: float = 0.0
    #: The weights are true inverse variances, so the noise level is 1 and is not estimated.
    known_scale: bool = False
    #: Rows [c d], for each of which c·θ = d must hold exactly.
    pins: Matrix | None = None
    #: The covariance of ΦᵀWy, where the noise is not independent and of one level.
    meat: Matrix | None = None
    #: Some penalties' weights are answers in themselves, as variances are, and so are wanted to more digits.
    exacting: bool = False
    #: Every penalty is a random term's.
    only_random: bool = False
    #: The latest `Factor` of it. A search for the penalty ends with the one that the solution needs.
    latest: list[Any] = field(default_factory=list, init=False, repr=False)

    @property
    def size(self) -> int:
        return len(self.gram) - 1

    @cached_property
    def squares(self) -> Vector:
        """Each column's sum of squares, but no less than the error of `gram` makes meaningful."""
        return np.maximum(self.gram.diagonal()[:-1], 1e-6 * self.total_weight)

    @cached_property
    def upper(self) -> Matrix:
        """The `triangle` as a square upper one, which it is not once rows are added or columns combined."""
        assert self.triangle is not None
        upper, rows = np.zeros(self.gram.shape, order="F"), self.triangle
        rows = upper_triangle(rows) if len(rows) > len(upper) or np.tril(rows, -1).any() else rows
        upper[: len(rows)] = rows
        return upper

    def residual_squares(self, theta: Vector) -> float:
        if self.triangle is not None:
            residuals = self.triangle[:, :-1] @ theta - self.triangle[:, -1]
            return float(residuals @ residuals)
        gram = self.gram
        return max(0.0, float(gram[-1, -1] - theta @ (2 * gram[-1, :-1] - np.vecdot(gram[:-1, :-1], theta))))

    def transformed(self, basis: Matrix) -> "Problem":
        """The problem in φ, where θ = basis @ φ."""
        whole = np.zeros((self.size + 1, basis.shape[1] + 1))
        whole[:-1, :-1], whole[-1, -1] = basis, 1.0
        triangle = None if self.triangle is None else self.triangle @ whole
        pins = None if self.pins is None else self.pins @ whole
        meat = None if self.meat is None else basis.T @ self.meat @ basis
        return replace(self, gram=whole.T @ self.gram @ whole, triangle=triangle, pins=pins, meat=meat)

    def factorised(self) -> "Problem":
        """With a triangle. One made from `gram` is no more accurate than that, which `rounding` then says."""
        if self.triangle is not None:
            return self
        norms = np.sqrt(np.append(self.squares, self.gram[-1, -1] or 1))
        values, vectors = np.linalg.eigh(self.gram / np.outer(norms, norms))
        triangle = (vectors * np.sqrt(values.clip(0))).T * norms
        return replace(self, triangle=triangle, rounding=max(self.rounding, 1e-7))

    def stacked(self, shrink: Vector) -> Matrix:
        """Rows whose plain least squares is this problem with that penalty. A pin far outweighs the others."""
        assert self.triangle is not None
        rows = [self.triangle, np.diag(np.sqrt(np.append(shrink, 0)))[np.flatnonzero(shrink)]]
        if self.pins is not None:
            sizes = np.abs(self.pins[:, :-1]).max(axis=1, keepdims=True, initial=1)
            rows.append(self.pins * (PIN_WEIGHT * np.sqrt(self.total_weight) / sizes))
        return np.vstack(rows)

    def edf_shares(self, root: Matrix, total: float) -> Vector:
        """The diagonal of root rootᵀ ΦᵀWΦ, corrected for rounding so that it adds up to `total`."""
        pushed = self.gram[:-1, :-1] @ root
        shares = np.einsum("ij,ij->i", root, pushed)
        if self.gram[0, 0] == self.total_weight:
            # The first column is the constant. Centre the others, or pins would give it any share at all.
            means = self.gram[0, :-1] / self.total_weight
            shares -= means * (root @ pushed[0])
            shares[0] = pushed[0] @ pushed[0] / self.total_weight
        return shares + (total - shares.sum()) / len(shares)


@record
class Optimum:
    """The θ that minimises ‖√W (y − Φθ)‖² + θᵀSθ."""

    theta: Vector
    #: The directions of θ that nothing determines, as columns.
    null: Matrix
    rss: float


@record
class Solution(Optimum):
    """With what a direct method finds on the way."""

    #: root @ root.T is the inverse of ΦᵀWΦ + S, on what the data determine and the pins leave free.
    root: Matrix
    #: About how much the normal equations magnify rounding error.
    condition: float
    #: Each coefficient's share of the effective degrees of freedom.
    edf: Vector
    #: Sθ.
    penalty_gradient: Vector
    #: The columns that pins took from `root`: the directions in which θ follows their values.
    pinned: Matrix | None = None


class IllConditioned(Exception):
    """The normal equations cannot be trusted here. A better basis or a QR pass is needed."""

    #: Those that a search had chosen for the penalties by then. They are seldom far from right.
    weights: Vector | None = None


class Contradiction(Exception):
    """No θ meets the constraints. The argument lists the positions of some that cannot hold together."""
