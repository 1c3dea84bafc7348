"""Smoothing parameters by restricted maximum likelihood: Newton's method in log λ (Wood 2011).

Every penalty is diagonal, so its determinant and all the traces are sums over coefficients.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.solve.factors import SMALL, Factor, inverse_root
from basisfit.solve.likelihood import Misfit, misfit
from basisfit.solve.newton import Newton
from basisfit.solve.pins import Conditioned, conditioned
from basisfit.solve.problem import MOST_CONDITION, IllConditioned, Problem

MOST_STEPS, LONGEST_STEP, MOST_CUTS = 100, 5.0, 7
#: On the gradient of −2 log likelihood, which is in degrees of freedom.
TOLERANCE, EXACTING_TOLERANCE = 5e-3, 1e-5
#: A search for several weights also ends when the score has under this much left to lose for each, where 1 is what
#: moving one by its standard error costs. Below the second number of coefficients, it falls with a step's time.
LEAST_GAIN, COSTLY_SIZE = 0.125, 1_500
#: More weights than the first number need the second of spare rows each.
FEW_WEIGHTS, ROWS_PER_WEIGHT = 4, 8
#: Keeps λ within the range of a float.
LARGEST_LOG = 600


class Smoothing(NamedTuple):
    weights: Vector
    #: −2 log restricted likelihood, up to a constant that depends on the rows alone.
    score: float
    converged: bool
    #: The variance of the noise that the score took.
    variance: float = 1.0


def choose_weights(
    problem: Problem, diagonals: Matrix, given: Sequence[float | None], start: Vector | None = None
) -> Smoothing:
    """The weight of each row of `diagonals` that is not `given`. The search begins at what `start` has above 0."""
    free = np.array([weight is None for weight in given], bool) & diagonals.any(axis=1)
    weights = np.array([weight or 0.0 for weight in given])
    start = None if start is None or len(start) != len(free) else start[free]
    point = restricted_fit(problem, diagonals[free], weights @ diagonals, start)
    weights[free] = np.exp(point.parameters)
    return Smoothing(weights, point.score, point.converged, 1 / point.misfit.precision)


def restricted_fit(
    problem: Problem, diagonals: Matrix, fixed: Vector | None = None, start: Vector | None = None
) -> "RestrictedFit":
    """At the best weight for each of the `diagonals`, beside a `fixed` penalty."""
    likelihood = _Likelihood(problem, diagonals, np.zeros(problem.size) if fixed is None else fixed)
    if not len(diagonals):
        return likelihood.at(np.zeros(0))
    low, middle, high = likelihood.range()
    # The likelihood can have several modes, so Newton's method starts from the best of a few guesses.
    if start is not None and start.all():
        # A larger basis may resolve what the smaller one smoothed away as noise.
        earlier = np.log(start)
        guesses = [np.minimum(earlier, middle - 2)] * bool((earlier > middle + 2).any()) + [earlier]
    else:
        thorough = problem.size <= SMALL or problem.triangle is not None
        guesses = [middle + step for step in first_steps(low - middle, high - middle, thorough)]
        if start is not None:
            guesses = [np.log(start, out=guess, where=start > 0) for guess in guesses]
    point = _least(likelihood.at, [np.clip(guess, low, high) for guess in guesses])

    def enough(point: "RestrictedFit", gradient: Vector, promised: float) -> bool:
        return point.is_settled or not np.any(np.abs(gradient) > likelihood.tolerance)

    newton = Newton(
        likelihood.at,
        low,
        high,
        LONGEST_STEP,
        enough,
        flat=likelihood.tolerance / 4,
        most_steps=MOST_STEPS,
        most_cuts=MOST_CUTS,
    )
    point, promised = newton.minimised(point)
    # It has converged too if what was left to gain is lost in rounding.
    return point if promised <= max(1e-3, point.score_error) else replace(point, converged=False)


def refitted(problem: Problem, shrink: Vector, like: "RestrictedFit") -> "RestrictedFit":
    """With a penalty whose weights were found for a problem much like it."""
    return _Likelihood(problem, np.empty((0, problem.size)), shrink, len(like.parameters)).at(np.zeros(0))


def _least(at: Callable[[Vector], "RestrictedFit"], rising: list[Vector]) -> "RestrictedFit":
    """The best of these guesses, by branch and bound.

    As λ rises the misfit rises and the determinants fall, so two guesses bound the score of all that lie between.
    """
    best, last = at(rising[-1]), len(rising) - 1
    misfits, determinants = {last: best.misfit.score}, {last: best.score - best.misfit.score}
    # Each has a bound, and the guesses on either side of it. The lowest guess has none below, so is tried first.
    gaps = [(-np.inf, -1, last)] * bool(last)
    while gaps and gaps[0][0] <= best.score:
        _, below, above = heappop(gaps)
        point = at(rising[k := 0 if below < 0 else (below + above) // 2])
        misfits[k], determinants[k] = point.misfit.score, point.score - point.misfit.score
        best = min(best, point, key=lambda each: each.score)
        for i, j in (below, k), (k, above):
            if j > i + 1:
                heappush(gaps, (misfits[i] + determinants[j], i, j))
    return best


def weight_range(squares: Vector, diagonal: Vector, factorised: bool) -> Vector:
    """For log λ: where the penalty is negligible, where it damps half the functions, and all."""
    ratios = np.sort(np.log(squares[diagonal > 0]) - np.log(diagonal[diagonal > 0]))
    # A few huge weights dominate the sums of squares, yet the light rows still matter.
    slack = 45 if factorised else 18
    middle = (ratios[len(ratios) // 2] + ratios[~(len(ratios) // 2)]) / 2
    return np.array([ratios[0] - slack, middle, ratios[-1] + 16]).clip(-LARGEST_LOG, LARGEST_LOG)


def first_steps(below: Vector, above: Vector, thorough: bool) -> Vector:
    """Guesses at log λ, measured like the ends of its range from the middle."""
    first = below.max() + 12
    return np.arange(first, max(above.min() - 10, first + 1), 3) if thorough else np.array([-3, 1, 5])


@record
class _Likelihood:
    problem: Problem
    diagonals: Matrix
    #: The penalties whose weights were given, added up.
    fixed: Vector
    #: How many of those weights were tuned on the same rows.
    tuned: int = 0

    @property
    def tolerance(self) -> float:
        return EXACTING_TOLERANCE if self.problem.exacting else TOLERANCE

    @property
    def least_gain(self) -> float:
        if self.problem.exacting or len(self.diagonals) < 2 or self.problem.size <= 4 * SMALL:
            return 0.0
        return LEAST_GAIN * len(self.diagonals) * min(1, self.problem.size / COSTLY_SIZE) ** 3

    @cached_property
    def penalised(self) -> Vector:
        return self.diagonals.any(axis=0) | (self.fixed > 0)

    @cached_property
    def dof(self) -> float:
        """Many weights on few rows can be tuned to follow the noise, so they then count as coefficients do."""
        dof = max(self.problem.n - int(np.count_nonzero(~self.penalised)), 1)
        count = len(self.diagonals) + self.tuned
        if count <= FEW_WEIGHTS or self.problem.known_scale:
            return dof
        return dof - min(count, dof / 2) * max(0, 1 - dof / (ROWS_PER_WEIGHT * count))

    def range(self) -> tuple[Vector, Vector, Vector]:
        squares, factorised = self.problem.squares, self.problem.triangle is not None
        return tuple(np.array([weight_range(squares, each, factorised) for each in self.diagonals]).T)

    @cached_property
    def floor(self) -> Vector:
        """The least penalty on each column. It gives a Φ that lacks rank a determinant, whatever λ is.

        A wide problem goes without where it can, so that the solution may share the search's last factor.
        """
        problem, plain = self.problem, np.flatnonzero(~self.penalised)
        least = (1e-12 if problem.triangle is None else 1e-24) * problem.squares
        if problem.size > max(2 * SMALL, 2 * len(plain)):
            with suppress(IllConditioned):
                root = inverse_root(problem.gram[np.ix_(plain, plain)])
                if np.vecdot(root, root) @ problem.squares[plain] < MOST_CONDITION:
                    return least * self.penalised
        return least

    def at(self, log_weights: Vector) -> "RestrictedFit":
        problem = self.problem
        parts = np.exp(log_weights)[:, None] * self.diagonals
        shrink = self.fixed + parts.sum(axis=0)
        factor = Factor.of(problem, np.maximum(shrink, self.floor))
        deviance = factor.deviance
        error = (30 * EPSILON if problem.triangle is None else 1e-24) * problem.gram[-1, -1]
        if not np.isfinite(deviance):
            raise IllConditioned
        determinants, pinned = 2 * np.log(factor.pivots).sum() - np.log(shrink[self.penalised]).sum(), None
        if problem.pins is not None:  # Their likelihood is that of rows without noise.
            pinned = conditioned(factor.theta, factor.root, problem.pins)
            deviance, determinants = deviance + pinned.cost, determinants + pinned.log_determinant
        deviance = max(deviance, 0) + 30 * error + 1e-290  # Exact data would otherwise send the log to −∞.
        if problem.known_scale and problem.only_random:  # Whatever scatter is left over is theirs to take up.
            found = Misfit(float(deviance), 1.0, 0.0)
        else:
            found = misfit(float(deviance), self.dof, problem.known_scale)
        score, score_error = float(found.score + determinants), 100 * found.precision * error
        return RestrictedFit(
            log_weights,
            score,
            score_error,
            parts,
            shrink,
            factor,
            pinned,
            found,
            self.tolerance,
            self.least_gain,
        )


@record
class RestrictedFit:
    #: log λ.
    parameters: Vector
    score: float
    score_error: float
    #: λⱼ times each penalty's diagonal, and the whole penalty's diagonal.
    parts: Matrix
    shrink: Vector
    factor: Factor
    pinned: Conditioned | None
    misfit: Misfit
    tolerance: float
    least_gain: float
    converged: bool = True

    @property
    def root(self) -> Matrix:
        return (self.pinned or self.factor).root

    @cached_property
    def theta(self) -> Vector:
        return (self.pinned or self.factor).theta

    @cached_property
    def variances(self) -> Vector:
        return np.vecdot(self.root, self.root)

    @property
    def edf(self) -> float:
        return float(self.root.shape[1] - self.shrink @ self.variances)

    @cached_property
    def _balance(self) -> tuple[Matrix, Vector, Vector]:
        """Each penalty's share of each column's, its value over σ², and its edf. The last two meet at the best λ."""
        shares = np.divide(self.parts, self.shrink, out=np.zeros_like(self.parts), where=self.shrink > 0)
        strains = self.misfit.precision * (self.parts @ self.theta**2)
        return shares, strains, shares.sum(axis=1) - self.parts @ self.variances

    @cached_property
    def is_settled(self) -> bool:
        """Whether the score is level, or has too little left to lose for a step to be worth its time."""
        _, strains, edf = self._balance
        gradient = strains - edf
        if not (sloping := np.abs(gradient) > self.tolerance / 4).any() or not self.least_gain:
            return bool(np.abs(gradient).max() <= self.tolerance)
        # A term with next to no freedom may have much to gain from a lower λ, but no more than that from a higher.
        gains = (gradient / edf.clip(1e-12)) ** 2 * edf.clip(1)
        gains = np.where(gradient < 0, np.minimum(gains, -gradient), gains)
        return bool(np.abs(gradient).max() <= self.tolerance or gains[sloping].sum() < self.least_gain)

    def derivatives(self) -> tuple[Vector, Matrix]:
        """Of misfit + log|ΦᵀWΦ + S| − log|S|₊ in log λ. For several weights, the Hessian is so only at the best.

        Their steps are Newton's on log(strain / edf) = 0, which is nearly linear both where the rows fix a term and
        where its penalty has all but removed it. On the score itself, log λ would move by 1 a step there.
        """
        (shares, strains, edf), (_, precision, inverse_dof) = self._balance, self.misfit
        gradient = strains - edf
        if self.is_settled:  # The search ends here, so the costly part is spared.
            return gradient, np.eye(len(gradient))
        parts, root = self.parts, self.root
        if len(root) > 2 * SMALL and self.pinned is None:
            pulled, squared = self.factor.products(
                parts * self.theta, parts / self.factor.shrink.clip(1e-300)
            )
        else:
            moves = (parts * self.theta) @ root
            pulled, squared = moves @ moves.T, parts @ (root @ root.T) ** 2 @ parts.T
        of_edf = shares @ shares.T - squared
        of_strains = 2 * precision * pulled + inverse_dof * np.outer(strains, strains)
        if len(gradient) == 1:
            return gradient, gradient + of_edf - of_strains
        logs = np.log(strains.clip(1e-12) / edf.clip(1e-12)) + 1e-30
        a, b = np.sqrt(np.expm1(logs) / logs), np.sqrt(-np.expm1(-logs) / logs)
        hessian = of_edf * np.outer(a, a) - of_strains * np.outer(b, b)
        # A λ rises only until its slope is negligible. Any further, and a later search could not find the way back.
        least = -gradient / np.log((-2 * gradient / self.tolerance).clip(np.e))
        return gradient, hessian + np.diag(np.where(gradient < 0, (least - hessian.diagonal()).clip(0), 0))
