"""Least squares with very many levels, and the variances of the random ones by REML.

With the levels Z eliminated, the other columns X make an ordinary `Problem`, whose own penalties are chosen as ever.
Around that, the levels' penalties are found by the average information (Gilmour, Thompson and Cullis 1995).
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.solve import direct
from basisfit.solve.levels.elimination import Blocked, Eliminated
from basisfit.solve.levels.following import Alike, Crossed, Following
from basisfit.solve.newton import Newton
from basisfit.solve.penalised import Penalties, solve_penalised
from basisfit.solve.pins import observed
from basisfit.solve.problem import IllConditioned, Problem, Solution
from basisfit.solve.reml import LONGEST_STEP, RestrictedFit, Smoothing, restricted_fit

#: In log λ: how far below and above the levels' own squares a penalty may lie.
LOWEST, HIGHEST = 23, 16
#: A search whose score is estimated ends once it has less than this to gain.
ESTIMATED_GAIN = 0.02
#: Once the levels are taken out, the other columns may have lost this much of their size.
MOST_CANCELLATION = 1e13


class Ridge(NamedTuple):
    """weight · size · ‖u‖² on these cells. A weight of None is to be chosen."""

    cells: slice
    size: float
    weight: float | None


@record
class LevelProblem:
    #: Of [X y] with nothing eliminated, but with a row fewer for each fixed level.
    others: Problem
    penalties: Penalties
    #: ZᵀWZ and ZᵀW[X y].
    blocked: Blocked
    crossed: Crossed
    #: The cells whose coefficients are held at 0.
    held: Vector
    ridges: list[Ridge]

    @cached_property
    def squares(self) -> Vector:
        return self.blocked.diagonal()

    @cached_property
    def _crossed(self) -> Crossed:
        if len(self.ridges) != 1 or len(self.held) > self.blocked.blocks.shape[2] or self.held.any():
            return self.crossed
        return self.crossed._replace(alike=Alike.of(self.squares, self.crossed.table))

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
        following = Following.of(factor, self._crossed)
        gram = self.others.gram - (following.taken + following.taken.T) / 2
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

    def best(self, guess: Vector | None = None, start: Vector | None = None, digits: int = 5) -> "LevelFit":
        """From a `guess` at the ridges' weights, and a `start` for the others, to about so many `digits`."""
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
        least = 100.0**-digits * (100 + fewest) if point.fit.factor.exact else ESTIMATED_GAIN
        newton = Newton(
            trial, low, high, LONGEST_STEP, lambda _, gradient, promised: promised < least, most_cuts=4
        )
        point, promised = newton.minimised(point)
        assert point.fit is not None
        if promised > 1 and point.fit.rss > 1e-9 * self.others.gram[-1, -1]:
            return replace(point.fit, converged=False)
        return point.fit


@record
class LevelFit:
    """The solution at some weights of the ridges."""

    whole: LevelProblem
    weights: Vector
    #: The diagonal of the levels' penalty S, and K = ZᵀWZ + S.
    shrink: Vector
    factor: Eliminated
    following: Following
    #: Of X, with the levels eliminated.
    problem: Problem
    solution: Solution
    smoothing: Smoothing | None
    converged: bool = True

    @cached_property
    def levels(self) -> Vector:
        """Their coefficients."""
        return np.where(self.whole.held, 0.0, self.following.times(np.append(-self.solution.theta, 1)))

    @cached_property
    def _shares_given_others(self) -> Vector:
        """Each level's share of the degrees of freedom, were X's coefficients known."""
        free = 1.0 - self.whole.held
        return free * (1 - self.shrink * self.factor.rough_variances()) if self.whole.ridges else free

    @cached_property
    def _ridge_edf(self) -> list[float]:
        root, found = self.solution.root, []
        for cells, _, _ in self.whole.ridges:
            through = np.vdot(self.following.squares(cells)[:-1, :-1] @ root, root)
            found.append(float(self._shares_given_others[cells].sum() - self.shrink[cells.start] * through))
        return found

    def edf(self) -> Vector:
        """Each level's share. What the other columns take from a ridge is spread over its levels."""
        found = self._shares_given_others.copy()
        for ridge, total in zip(self.whole.ridges, self._ridge_edf, strict=True):
            found[ridge.cells] *= total / (found[ridge.cells].sum() or 1)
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
        strains, moves = precision * (self.levels @ pulls), self.factor.solve(pulls)
        through = self.solution.root.T @ self.whole.crossed.projected(moves)[:-1]
        gradient, spread = strains - self._ridge_edf, pulls.T @ moves + through.T @ through
        return gradient, np.diag(strains) - precision * spread - inverse_dof * np.outer(strains, strains)


@record
class _Trial:
    parameters: Vector
    score: float
    fit: LevelFit | None
    free: Vector

    def derivatives(self) -> tuple[Vector, Matrix]:
        assert self.fit is not None
        gradient, hessian = self.fit.derivatives()
        return gradient[self.free], hessian[np.ix_(self.free, self.free)]
