"""A penalty that varies along a curve: one weight for each bend, by penalised REML.

The logarithms of neighbouring stiffnesses are tied by a heavy-tailed prior, so they stay alike except where the
likelihood pays for a change. The noise level is 1.
"""

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.solve.factors import SMALL
from basisfit.solve.newton import Newton

#: A change c in log stiffness from one bend to the next costs TIE · (√(GRADUAL² + c²) − GRADUAL).
TIE, GRADUAL = 2.0, 2.0
#: A bend's penalty stays between these multiples of the weight of all the rows.
SOFTEST, STIFFEST = 1e-14, 1e6
#: The search ends when a step promises less than this. Beyond so many bends, that grows with a step's time.
LEAST_GAIN, QUICK_BENDS = 0.1, 100


@record
class Bending:
    """Least squares in θ, with the penalty Σ stiffnessⱼ (bends @ θ)ⱼ² / lengthsⱼ."""

    #: R of √W [Φ y].
    triangle: Matrix
    bends: Matrix
    lengths: Vector
    #: The last bend neighbours the first, and they all add up to 0.
    cyclic: bool

    @cached_property
    def balanced(self) -> Vector:
        """The log stiffness at which a bend's penalty is as heavy as the rows around it."""
        squares = np.sum(self.triangle[:, :-1] ** 2, axis=0)
        around = np.abs(self.bends) @ (squares + 1e-9 * squares.max()) / np.abs(self.bends).sum(axis=1)
        return np.log(around * self.lengths / np.sum(self.bends**2, axis=1))

    def uniform(self) -> "Bent":
        """The best of a coarse range of stiffnesses that are the same everywhere, and then of a finer one."""
        best = self.at(np.full(len(self.lengths), np.median(self.balanced)))
        for step in 4.0, 4 / 3, 4 / 9:
            for move in step, -step:
                while (trial := self.at(best.parameters + move)).score < best.score - 0.1:
                    best = trial
        return best

    def varying(self, start: Vector) -> "Bent":
        """The best log stiffnesses downhill of these."""
        whole = np.sum(self.triangle[:, :-1] ** 2) * self.lengths / np.sum(self.bends**2, axis=1)
        low, high = np.log(SOFTEST * whole), np.log(STIFFEST * whole)
        gain = LEAST_GAIN * max(1, len(start) / QUICK_BENDS) ** 2
        newton = Newton(
            self.at,
            low,
            high,
            4.0,
            lambda *found: found[2] < gain,
            least_gain=gain / 5,
            most_steps=30,
            many=SMALL,
        )
        return newton.minimised(self.at(start.clip(low, high)))[0]

    def at(self, log_stiffness: Vector) -> "Bent":
        from scipy.linalg import lapack

        weights = np.exp(log_stiffness) / self.lengths
        rows = np.sqrt(weights)[:, None] * self.bends
        # The rows of the bends are upper triangular too, unless they wrap round.
        size, count = self.triangle.shape[1], len(rows)
        square, below = np.zeros((size, size), order="F"), np.zeros((count, size), order="F")
        square[: len(self.triangle)], below[:, :-1] = self.triangle, rows
        upper = lapack.dtpqrt(0 if self.cyclic else count, min(32, size), square, below, True, True)[0]
        prior = np.log(weights).sum() + (np.log(np.sum(1 / weights)) if self.cyclic else 0)
        score = upper[-1, -1] ** 2 + 2 * np.log(np.abs(upper.diagonal()[:-1])).sum() - prior
        score += TIE * np.sum(np.hypot(GRADUAL, np.subtract(*log_stiffness[self.neighbours])) - GRADUAL)
        return Bent(self, log_stiffness, float(score), rows, upper)

    @cached_property
    def involved(self) -> Indices:
        """(3 × bends): the coefficients that each bend is made of."""
        return np.argpartition(self.bends == 0, 2, axis=1)[:, :3].T

    @cached_property
    def neighbours(self) -> Indices:
        """(2 × pairs): each bend, and the one before it."""
        each = np.arange(len(self.lengths))
        return np.array([each, np.roll(each, 1)])[:, 0 if self.cyclic else 1 :]


@record
class Bent:
    bending: Bending
    #: Log stiffnesses, and −2 log of their restricted likelihood times their prior.
    parameters: Vector
    score: float
    #: The root of the penalty, and R of that stacked on the problem.
    rows: Matrix
    upper: Matrix

    @cached_property
    def _root(self) -> Matrix:
        from scipy.linalg import lapack

        return lapack.dtrtri(self.upper[:-1, :-1])[0]

    @cached_property
    def theta(self) -> Vector:
        return self._root @ self.upper[:-1, -1]

    @cached_property
    def _learned(self) -> Matrix:
        """The prior covariance of the standardised bends, less their posterior one."""
        each, root = np.arange(len(self.rows)), np.ascontiguousarray(self._root)
        spread = np.zeros(self.rows.shape)
        for at in self.bending.involved:
            spread += self.rows[each, at, None] * root[at]
        prior = np.eye(len(each))
        if self.bending.cyclic:
            deviations = np.sqrt(self.bending.lengths / np.exp(self.parameters))
            prior -= np.outer(deviations, deviations) / (deviations @ deviations)
        return prior - spread @ spread.T

    @property
    def edf(self) -> Vector:
        """Each bend's share of the effective degrees of freedom."""
        return self._learned.diagonal()

    @property
    def stiffness_edf(self) -> float:
        """The degrees of freedom that choosing the stiffnesses has taken."""
        hessian = self.derivatives()[1]
        return float(np.trace(np.linalg.solve(hessian + 1e-10 * np.eye(len(hessian)), self._learned**2)))

    def derivatives(self) -> tuple[Vector, Matrix]:
        """The gradient, and the expected Hessian."""
        later, earlier = self.bending.neighbours
        steps = self.parameters[later] - self.parameters[earlier]
        ties = TIE / np.hypot(GRADUAL, steps)
        gradient, hessian = (self.rows @ self.theta) ** 2 - self.edf, self._learned**2
        for own, other, sign in (later, earlier, 1), (earlier, later, -1):
            gradient[own] += sign * ties * steps
            hessian[own, own] += ties
            hessian[own, other] -= ties
        return gradient, hessian
