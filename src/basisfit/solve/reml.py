"""Smoothing parameters by restricted maximum likelihood: Newton's method in log λ (Wood 2011).

Every penalty is diagonal, so its determinant and all the traces are sums over coefficients.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import EPSILON, Matrix, Vector, upper_triangle
from basisfit.core.cached import cached_property
from basisfit.solve.direct import SMALL, inverse_root
from basisfit.solve.pins import conditioned
from basisfit.solve.problem import IllConditioned, Problem

MOST_STEPS = 100
LONGEST_STEP = 5.0
#: On the gradient of −2 log likelihood, which is in degrees of freedom.
TOLERANCE = 5e-3


class Smoothing(NamedTuple):
    weights: Vector
    #: −2 log restricted likelihood, up to a constant that depends on the rows alone.
    score: float
    converged: bool


def choose_weights(
    problem: Problem, diagonals: Matrix, given: Sequence[float | None], start: Vector | None = None
) -> Smoothing:
    """The weight of each row of `diagonals` that is not `given`. The search begins at `start` if there is one."""
    free = np.array([weight is None for weight in given])
    weights = np.array([weight or 0.0 for weight in given])
    likelihood = _Likelihood(problem, diagonals[free], weights @ diagonals)
    if not free.any():
        return Smoothing(weights, likelihood.at(np.zeros(0)).score, True)
    low, middle, high = likelihood.range()
    # The likelihood can have several modes, so Newton's method starts from the best of a few guesses.
    if start is not None:  # A larger basis may resolve what the smaller one smoothed away as noise.
        earlier = np.log(start[free])
        guesses = [earlier] + [np.minimum(earlier, middle - 2)] * bool((earlier > middle + 2).any())
    elif problem.size <= SMALL or problem.triangle is not None:
        guesses = [
            middle + step for step in np.arange((low - middle).max() + 12, (high - middle).min() - 10, 3)
        ]
    else:
        guesses = [middle + step for step in (-3, 1, 5)]
    point = min((likelihood.at(np.clip(guess, low, high)) for guess in guesses), key=lambda each: each.score)

    converged = False
    for _ in range(MOST_STEPS):
        gradient, hessian = point.derivatives()
        blocked = np.where(gradient > 0, point.log_weights <= low, point.log_weights >= high)
        moving = ~blocked & (np.abs(gradient) > TOLERANCE / 4)
        if converged := not np.any(moving & (np.abs(gradient) > TOLERANCE)):
            break
        step = np.zeros(len(gradient))
        step[moving] = _newton_step(gradient[moving], hessian[np.ix_(moving, moving)])
        trials = (likelihood.at(np.clip(point.log_weights + step / 3**k, low, high)) for k in range(8))
        better = next((trial for trial in trials if trial.score < point.score), None)
        if better is None:  # That is convergence if what was left to gain is lost in rounding.
            converged = bool(-gradient @ step <= max(1e-3, point.score_error))
            break
        point = better
    weights[free] = np.exp(point.log_weights)
    return Smoothing(weights, point.score, converged)


def _newton_step(gradient: Vector, hessian: Matrix) -> Vector:
    """Downhill even where the likelihood is not convex."""
    values, vectors = np.linalg.eigh(hessian)
    slopes = gradient @ vectors
    step = -vectors @ (slopes / np.maximum(np.abs(values), np.abs(slopes) / LONGEST_STEP + 1e-12))
    return step * min(1, LONGEST_STEP / np.abs(step).max())


@dataclass(frozen=True, eq=False)
class _Likelihood:
    problem: Problem
    diagonals: Matrix
    #: The penalties whose weights were given, added up.
    fixed: Vector

    @cached_property
    def penalised(self) -> Vector:
        return self.diagonals.any(axis=0) | (self.fixed > 0)

    def range(self) -> tuple[Vector, Vector, Vector]:
        """For each log λ: where the penalty is negligible, where it damps half the functions, and all."""
        marks = []
        for diagonal in self.diagonals:
            ratios = np.log(self.problem.squares[diagonal > 0] / diagonal[diagonal > 0])
            # A few huge weights dominate the sums of squares, yet the light rows still matter.
            slack = 18 if self.problem.triangle is None else 45
            marks.append((ratios.min() - slack, np.median(ratios), ratios.max() + 16))
        return tuple(np.array(marks).T)

    def at(self, log_weights: Vector) -> "_Point":
        problem, size = self.problem, self.problem.size
        parts = np.exp(log_weights)[:, None] * self.diagonals
        shrink = self.fixed + parts.sum(axis=0)
        total = problem.gram[-1, -1]
        # The tiny ridge gives a Φ that lacks rank a determinant, by a factor that λ does not affect.
        if problem.triangle is None:
            matrix = problem.gram[:-1, :-1].copy()
            matrix.flat[:: size + 1] += shrink + 1e-12 * problem.squares
            root = inverse_root(matrix)
            explained = problem.gram[-1, :-1] @ root
            deviance, error = total - explained @ explained, 30 * EPSILON * total
        else:
            ridge = np.diag(np.sqrt(np.append(shrink + 1e-24 * problem.squares, 0)))
            upper = upper_triangle(np.vstack([problem.triangle, ridge]))
            root, explained = np.linalg.inv(upper[:-1, :-1]), upper[:-1, -1]
            deviance, error = upper[-1, -1] ** 2, 1e-24 * total
        if not np.isfinite(deviance):
            raise IllConditioned
        theta = root @ explained
        determinants = -2 * np.log(np.abs(root.diagonal())).sum() - np.log(shrink[self.penalised]).sum()
        if problem.pins is not None:  # Their likelihood is that of rows without noise.
            theta, root, cost, log_determinant = conditioned(theta, root, problem.pins)
            deviance, determinants = deviance + cost, determinants + log_determinant
        deviance = max(deviance, 0) + 30 * error + 1e-290  # Exact data would otherwise send the log to −∞.
        dof = max(problem.n - int(np.count_nonzero(~self.penalised)), 1)
        misfit = deviance if problem.known_scale else dof * np.log(deviance / dof) + dof
        precision = 1.0 if problem.known_scale else dof / deviance
        return _Point(
            log_weights,
            float(misfit + determinants),
            100 * precision * error,
            parts,
            shrink,
            root,
            theta,
            precision,
            0.0 if problem.known_scale else 1 / dof,
        )


@dataclass(frozen=True, eq=False)
class _Point:
    log_weights: Vector
    score: float
    score_error: float
    #: λⱼ times each penalty's diagonal, and the whole penalty's diagonal.
    parts: Matrix
    shrink: Vector
    root: Matrix
    theta: Vector
    #: 1 / σ², and 1 / its degrees of freedom if it is estimated.
    precision: float
    inverse_dof: float

    def derivatives(self) -> tuple[Vector, Matrix]:
        """Of misfit + log|ΦᵀWΦ + S| − log|S|₊ in log λ."""
        parts, covariance = self.parts, self.root @ self.root.T
        shares = np.divide(parts, self.shrink, out=np.zeros_like(parts), where=self.shrink > 0)
        pulls = parts * self.theta
        misfit = self.precision * (pulls @ self.theta)
        gradient = misfit + parts @ covariance.diagonal() - shares.sum(axis=1)
        hessian = np.diag(gradient) + shares @ shares.T - parts @ covariance**2 @ parts.T
        hessian -= 2 * self.precision * (pulls @ covariance @ pulls.T) + self.inverse_dof * np.outer(
            misfit, misfit
        )
        return gradient, hessian
