"""REML for one penalty and many responses. One eigendecomposition serves them all (Demmler and Reinsch 1975)."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import EPSILON, Vector
from basisfit.solve.factors import inverse_root
from basisfit.solve.likelihood import misfit
from basisfit.solve.problem import Problem
from basisfit.solve.reml import TOLERANCE, RestrictedFit, restricted_fit, weight_range

#: In log λ: the spacing of the grid, and how far from the middle of the range the eigenvalues can be trusted.
SPACING, TRUSTED = 0.5, 30.0
#: A fit that leaves less than this share of the sum of squares is scored from a factor of its own.
CLOSE = 1e-6


class Scanned(NamedTuple):
    """A fit's score and degrees of freedom, and what gives the rest of it."""

    score: float
    edf: float
    fit: Callable[[], RestrictedFit]

    @staticmethod
    def of(fit: RestrictedFit) -> "Scanned":
        return Scanned(fit.score, fit.edf, lambda: fit)


def scanned_fit(problem: Problem, diagonal: Vector) -> Scanned:
    """`restricted_fit` for one penalty and an unknown noise level, with a score that is smooth in the problem."""
    spectrum = Spectrum(problem, diagonal)
    if (weight := spectrum.best_weight(problem, flat=1e-7)) is None:
        return Scanned.of(restricted_fit(problem, diagonal[None]))
    fit = partial(restricted_fit, problem, np.empty((0, problem.size)), weight * diagonal)
    sizes = 1 + (weight / math.exp(spectrum.middle) - 1) * spectrum.stiffness
    total = problem.gram[-1, -1]
    deviance = total - (problem.gram[-1, :-1] @ spectrum.root @ spectrum.directions) ** 2 @ (1 / sizes)
    if deviance <= CLOSE * total:
        return Scanned.of(fit())
    determinants = (
        np.log(sizes / spectrum.root.diagonal() ** 2).sum() - np.log(weight * diagonal[diagonal > 0]).sum()
    )
    score = misfit(float(deviance), spectrum.dof, known_scale=False).score + float(determinants)
    return Scanned(score, float((1 - spectrum.stiffness) @ (1 / sizes)), fit)


class Spectrum:
    """The directions in which both a problem's ΦᵀWΦ and a penalty are diagonal."""

    def __init__(self, problem: Problem, diagonal: Vector) -> None:
        low, self.middle, high = weight_range(problem.squares, diagonal, factorised=False)
        shrink, rank = math.exp(self.middle) * diagonal, int(np.count_nonzero(diagonal))
        root = inverse_root(problem.gram[:-1, :-1] + np.diag(shrink + 1e-12 * problem.squares))
        stiffness, directions = np.linalg.eigh((root.T * shrink) @ root)
        self.root, self.directions, self.stiffness = root, directions, stiffness.clip(0, 1)
        self.stiffness[:-rank] = 0
        self.rank, self.dof = rank, max(problem.n - problem.size + rank, 1)
        self.total_weight = problem.total_weight
        self.steps = np.arange(max(low - self.middle, -TRUSTED), min(high - self.middle, TRUSTED), SPACING)
        sizes = 1 - self.stiffness + np.exp(self.steps)[:, None] * self.stiffness
        self.kept, self.determinants = 1 / sizes, np.log(sizes).sum(axis=1) - rank * self.steps

    def best_weight(
        self, problem: Problem, start: float | None = None, flat: float = TOLERANCE
    ) -> float | None:
        """For the same rows with any response, their weights times any one number, and an unknown noise level.

        It is the optimum downhill of `start`, or else the best of all. None if that lies out of reach. A slope
        of the score below `flat` counts as none.
        """
        multiple, total = problem.total_weight / self.total_weight, problem.gram[-1, -1]
        squares = (problem.gram[-1, :-1] @ self.root @ self.directions) ** 2 / multiple
        floor, middle = 900 * EPSILON * total + 1e-290, self.middle + math.log(multiple)
        scores = self.dof * np.log((total - self.kept @ squares).clip(0) + floor) + self.determinants
        if start is None:  # On a plateau, the least weight that is as good as any.
            at = int(np.argmax(scores <= scores.min() + flat))
        else:
            at = int(np.abs(self.steps + middle - math.log(start)).argmin())
        for way in 1, -1:
            while 0 <= at + way < len(scores) and scores[at + way] < scores[at] - flat * SPACING:
                at += way
        step, is_inside = self.steps[at], 0 < at < len(scores) - 1
        if abs(step) >= TRUSTED - SPACING and abs(scores[at] - scores[at - 1 if at else 1]) > TOLERANCE:
            return None
        for _ in range(3 if is_inside else 0):
            sizes = 1 - self.stiffness + (stiff := math.exp(step) * self.stiffness)
            shares, fitted = stiff / sizes, squares / sizes
            deviance = max(total - fitted.sum(), 0) + floor
            strain = fitted @ shares / deviance
            slope = self.dof * strain + shares.sum() - self.rank
            if abs(slope) <= flat:
                break
            bend = (fitted * shares) @ (1 - 2 * shares) / deviance - strain**2
            step -= slope / max(self.dof * bend + shares @ (1 - shares), abs(slope) / SPACING)
        return math.exp(middle + step)
