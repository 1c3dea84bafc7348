"""Least squares with very many levels, and the variances of the random ones by REML.

With the levels Z eliminated, the other columns X make an ordinary `Problem`, whose own penalties are chosen as ever.
Around that, the levels' penalties are found by the average information (Gilmour, Thompson and Cullis 1995).
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.solve import direct
from basisfit.solve.levels.elimination import Blocked, Eliminated
from basisfit.solve.newton import Newton
from basisfit.solve.penalised import Penalties, solve_penalised
from basisfit.solve.pins import observed
from basisfit.solve.problem import IllConditioned, Problem, Solution
from basisfit.solve.reml import LONGEST_STEP, RestrictedFit, Smoothing, restricted_fit

#: In log λ: how far below and above the levels' own squares a penalty may lie.
LOWEST, HIGHEST = 23, 16
#: The search ends once it has less to gain than this for each level, or the second number if its score is estimated.
GAIN_EACH, ESTIMATED_GAIN = 1e-10, 0.02
#: Once the levels are taken out, the other columns may have lost this much of their size.
MOST_CANCELLATION = 1e13


class Ridge(NamedTuple):
    """weight · size · ‖u‖² on these cells. A weight of None is to be chosen."""

    cells: slice
    size: float
    weight: float | None


@dataclass(frozen=True, eq=False)
class LevelProblem:
    #: Of [X y] with nothing eliminated, but with a row fewer for each fixed level.
    others: Problem
    penalties: Penalties
    #: ZᵀWZ and ZᵀW[X y].
    blocked: Blocked
    crossed: Matrix
    #: The cells whose coefficients are held at 0.
    held: Vector
    ridges: list[Ridge]

    @cached_property
    def squares(self) -> Vector:
        return self.blocked.diagonal()

    def holding(self, cells: slice) -> "LevelProblem":
        held = self.held.copy()
        held[cells] = True
        return replace(self, held=held)

    def at(self, weights: Vector, start: Vector | None = None) -> "LevelFit":
        """At these weights of the ridges. `start` is a guess at those of the other penalties."""
        shrink = self.held * (1e30 * self.squares.max())
        for ridge, weight in zip(self.ridges, weights, strict=True):
            shrink[ridge.cells] += weight * ridge.size
        factor = self.blocked.factorised(shrink)
        following = factor.solve(self.crossed)
        taken = self.crossed.T @ following
        gram = self.others.gram - (taken + taken.T) / 2
        gram[-1, -1] = max(gram[-1, -1], 1e-16 * self.others.gram[-1, -1])
        problem = replace(self.others, gram=gram)
        solution, smoothing = solve_penalised(problem, self.penalties, direct.solve, start)
        if np.vecdot(solution.root, solution.root) @ self.others.squares > MOST_CANCELLATION:
            raise IllConditioned
        return LevelFit(self, weights, shrink, factor, following, problem, solution, smoothing)

    def range(self, ridge: Ridge) -> tuple[float, float, float]:
        """For log λ: its ends, and between them where the term varies as much as the noise."""
        squares = self.squares[ridge.cells] / ridge.size + 1e-290
        usual = squares.sum() / (self.others.n + np.count_nonzero(~self.held))
        return math.log(squares.mean()) - LOWEST, math.log(usual), math.log(squares.max()) + HIGHEST

    def best(self, guess: Vector | None = None, start: Vector | None = None) -> "LevelFit":
        """From a `guess` at the ridges' weights, and a `start` for the others."""
        free = np.array([ridge.weight is None for ridge in self.ridges], bool)
        weights = np.array([ridge.weight or 0.0 for ridge in self.ridges])
        if not free.any():
            return self.at(weights, start)
        low, usual, high = np.array(list(map(self.range, self.ridges)))[free].T
        # The score is flat near a variance of 0, so a search must not begin there.
        first = usual if guess is None else np.log(guess[free]).clip(low, high - HIGHEST + 2)

        def trial(logs: Vector) -> _Trial:
            nonlocal start
            (tried := weights.copy())[free] = np.exp(logs)
            with suppress(IllConditioned):
                fit = self.at(tried, start)
                start = None if fit.smoothing is None else fit.smoothing.weights
                return _Trial(logs, fit.score, fit, free)
            return _Trial(logs, math.inf, None, free)

        if (point := trial(first)).fit is None:
            raise IllConditioned
        fewest = min(ridge.cells.stop - ridge.cells.start for ridge in self.ridges)
        least = GAIN_EACH * (100 + fewest) if point.fit.factor.exact else ESTIMATED_GAIN
        newton = Newton(
            trial, low, high, LONGEST_STEP, lambda _, gradient, promised: promised < least, most_cuts=4
        )
        point, promised = newton.minimised(point)
        assert point.fit is not None
        if promised > 1 and point.fit.rss > 1e-9 * self.others.gram[-1, -1]:
            return replace(point.fit, converged=False)
        return point.fit


@dataclass(frozen=True, eq=False)
class LevelFit:
    """The solution at some weights of the ridges."""

    whole: LevelProblem
    weights: Vector
    #: The diagonal of the levels' penalty S, and K = ZᵀWZ + S.
    shrink: Vector
    factor: Eliminated
    #: K⁻¹ZᵀW[X y].
    following: Matrix
    #: Of X, with the levels eliminated.
    problem: Problem
    solution: Solution
    smoothing: Smoothing | None
    converged: bool = True

    @cached_property
    def levels(self) -> Vector:
        """Their coefficients."""
        return np.where(self.whole.held, 0.0, self.following @ np.append(-self.solution.theta, 1))

    def root(self) -> Matrix:
        """The rows that the levels add to the solution's root. Given X's coefficients, their covariance is K⁻¹."""
        return self.following @ np.pad(-self.solution.root, ((0, 1), (0, 0)))

    @cached_property
    def _given_others(self) -> Vector:
        """The diagonal of K⁻¹."""
        return self.factor.covariance(rough=True).diagonal()

    def _ridge_edf(self, cells: slice) -> float:
        """The sum of their `edf`, without forming the root."""
        own, root = self.following[cells], self.solution.root
        variances = self._given_others[cells].sum() + np.vdot((own.T @ own)[:-1, :-1] @ root, root)
        return float(len(own) - self.shrink[cells.start] * variances)

    def edf(self, root: Matrix) -> Vector:
        """Each level's share, given their `root`."""
        found = 1.0 - self.whole.held
        if self.whole.ridges:
            variances = self._given_others + np.einsum("ij,ij->i", root, root)
            found *= 1 - self.shrink * variances
        return found

    @property
    def rss(self) -> float:
        return max(self.solution.rss - float(self.shrink @ self.levels**2), 0.0)

    @property
    def deviance(self) -> float:
        """With every penalty."""
        return self.solution.rss + float(self.solution.theta @ self.solution.penalty_gradient)

    @cached_property
    def _restricted(self) -> RestrictedFit:
        problem, diagonals = self.problem, self.whole.penalties.diagonals
        fixed = None if self.smoothing is None else self.smoothing.weights @ diagonals
        return restricted_fit(problem if problem.pins is None else observed(problem), diagonals[:0], fixed)

    @property
    def variance(self) -> float:
        """Of the noise."""
        return 1 / self._restricted.misfit.precision

    @property
    def score(self) -> float:
        """−2 log restricted likelihood."""
        priors = sum(np.log(self.shrink[ridge.cells]).sum() for ridge in self.whole.ridges)
        return self._restricted.score + self.factor.log_determinant - float(priors)

    def squared_size(self, ridge: int) -> float:
        """Of a ridge's variance in its standard errors, allowing for the other ridges."""
        information = self.derivatives()[1] / 2
        own = information[ridge]
        others = np.delete(np.delete(information, ridge, 0), ridge, 1)
        return float(own[ridge] - np.delete(own, ridge) @ np.linalg.pinv(others) @ np.delete(own, ridge))

    def derivatives(self) -> tuple[Vector, Matrix]:
        """Of the score in the logarithms of the weights: the gradient, and the average information."""
        ridges, (_, precision, inverse_dof) = self.whole.ridges, self._restricted.misfit
        pulls = np.zeros((len(self.levels), len(ridges)))
        for column, ridge in zip(pulls.T, ridges, strict=True):
            column[ridge.cells] = self.shrink[ridge.cells] * self.levels[ridge.cells]
        strains, through = (
            precision * (self.levels @ pulls),
            self.solution.root.T @ (pulls.T @ self.following).T[:-1],
        )
        gradient = strains - [self._ridge_edf(ridge.cells) for ridge in ridges]
        spread = pulls.T @ self.factor.solve(pulls) + through.T @ through
        return gradient, np.diag(strains) - precision * spread - inverse_dof * np.outer(strains, strains)


@dataclass(frozen=True, eq=False)
class _Trial:
    parameters: Vector
    score: float
    fit: LevelFit | None
    free: Vector

    def derivatives(self) -> tuple[Vector, Matrix]:
        assert self.fit is not None
        gradient, hessian = self.fit.derivatives()
        return gradient[self.free], hessian[np.ix_(self.free, self.free)]
