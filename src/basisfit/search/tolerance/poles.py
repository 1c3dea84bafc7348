"""The poles of the rational function that is nearest to rows without noise.

With the last denominator as Q₀, both P / Q₀ and Q / Q₀ are combinations of well-conditioned functions. Least squares
on P − yQ moves the poles roughly into place (Berljafa and Güttel, "The RKFIT algorithm", 2017). Steps of Gauss and
Newton, or for the largest error of Osborne and Watson (1969), then reach the optimum.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.basis.parametric.quotients import Quotient, Quotients
from basisfit.basis.parametric.rational import Rational
from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.core.record import record
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.model.terms import Formula
from basisfit.solve.minimax import minimax

MOST_MOVES, MOST_STEPS = 15, 25
#: A pole this many widths away is as good as absent.
FAR = 1e13
#: The linear programmes take this many of the rows at most, beside those where the error peaks.
PROGRAMME_ROWS = 400


def is_rational(formula: Formula) -> bool:
    """Whether the model is one rational function and nothing else."""
    return len(bases := list(formula.bases())) == 1 and isinstance(bases[0], Rational | Quotient)


def with_poles(job: Job, formula: Formula) -> Formula:
    """Such a model with its poles found. Any that it has already are the start."""
    (basis,) = formula.bases()
    assert (
        isinstance(basis, Rational | Quotient)
        and basis.numerator is not None
        and basis.denominator is not None
    )
    if job.points is not None:
        raise BasisfitError(
            f"{basis} takes no through= where it is judged by its largest error. Leave that out."
        )
    sample = job.survey.sample
    order = np.argsort(x := sample.values[basis.inputs[0].text])
    rows = _Rows(x[order], sample.y[order], sample.root_weights[order], basis.numerator, basis.denominator)
    with np.errstate(all="ignore"):
        poles = (
            np.array(basis.poles, complex)
            if isinstance(basis, Quotient)
            else rows.polished(rows.placed(), False)
        )
        poles = rows.polished(poles, True) if job.loss.minimax else poles
    found = Quotient(basis.inputs, numerator=rows.above, denominator=rows.below, poles=tuple(poles.tolist()))
    return replace(formula, terms=((found,),), intercept=False)


class _Ratio(NamedTuple):
    poles: Vector
    curve: Vector
    #: The weighted residuals' length, or the largest.
    error: float


@record
class _Rows:
    """Sorted by x, with the degrees of the numerator and denominator."""

    x: Vector
    y: Vector
    scales: Vector
    above: int
    below: int

    def placed(self) -> Vector:
        """The best of the poles that are met on the way from infinity, less any among the rows."""
        poles = np.empty(0, complex)
        best, stale = self._fitted(poles, False), 0
        for _ in range(MOST_MOVES):
            numerators, denominators = (self._columns(poles, degree) for degree in (self.above, self.below))
            if not np.isfinite(denominators).all() or not np.isfinite(numerators).all():
                break
            span, heights = np.linalg.qr(numerators * self.scales[:, None])[0], np.linalg.qr(denominators)[0]
            left = heights * (self.y * self.scales)[:, None]
            least = np.linalg.svd(left - span @ (span.T @ left), full_matrices=False)[2][-1]
            poles = self._roots(poles, heights @ least)
            trial = self._fitted(poles[~self._among(poles)], False)
            stale = 0 if trial.error < 0.9 * best.error else stale + 1
            best = min(best, trial, key=lambda each: each.error)
            if stale > 3 or self._is_rounding(best):
                break
        return best.poles

    def polished(self, poles: Vector, largest: bool) -> Vector:
        """The ratio moves by (δP − ratio δQ) / Q. A step is halved until it helps, with no pole among the rows."""
        best = self._fitted(poles, largest)
        for _ in range(MOST_STEPS if largest else 3):
            if self._is_rounding(best):
                break
            numerators, denominators = (self._columns(best.poles, d) for d in (self.above, self.below))
            step = self._solved(
                np.hstack([numerators, -best.curve[:, None] * denominators[:, 1:]]), best.curve, largest
            )
            change, trial = denominators[:, 1:] @ step[self.above + 1 :], best
            for share in (1, 0.5, 0.2, 0.05):
                moved = self._roots(best.poles, 1 + share * change)
                if (
                    not self._among(moved).any()
                    and (trial := self._fitted(moved, largest)).error < best.error
                ):
                    break
            gain, best = 1 - trial.error / best.error, min(best, trial, key=lambda each: each.error)
            if gain < 1e-5:
                break
        return best.poles

    def _is_rounding(self, ratio: _Ratio) -> bool:
        return bool(np.abs(self.y - ratio.curve).max() <= 8 * EPSILON * np.abs(self.y).max())

    def _among(self, poles: Vector) -> Vector:
        """Which poles lie on the rows' range, or so near it that the rows could not show the spike."""
        after = self.x.searchsorted(poles.real).clip(1, len(self.x) - 1)
        within = (self.x[0] <= poles.real) & (poles.real <= self.x[-1])
        return within & (np.abs(poles.imag) <= (self.x[after] - self.x[after - 1]) / 4)

    def _columns(self, poles: Vector, degree: int) -> Matrix:
        return Quotients.on("x", self.x, poles, degree).evaluate([self.x]).T

    def _fitted(self, poles: Vector, largest: bool) -> _Ratio:
        columns = self._columns(poles, self.above)
        if not np.isfinite(columns).all():
            return _Ratio(poles, np.zeros(len(self.x)), np.inf)
        curve = columns @ self._solved(columns, np.zeros(len(self.x)), False)
        curve = curve + columns @ self._solved(columns, curve, largest)
        return _Ratio(
            poles, curve, float(np.linalg.norm((self.y - curve) * self.scales, np.inf if largest else 2))
        )

    def _solved(self, columns: Matrix, curve: Vector, largest: bool) -> Vector:
        """The combination that best fits what the curve leaves."""
        left, values, right = np.linalg.svd(columns * self.scales[:, None], full_matrices=False)
        kept, residuals = values > EPSILON * values[0], (self.y - curve) * self.scales
        left, found = left[:, kept], left[:, kept].T @ residuals
        if largest:
            found = _least_largest(left, residuals, found)
        return right[kept].T @ (found / values[kept])

    def _roots(self, poles: Vector, heights: Vector) -> Vector:
        """Of Q, given Q / Q₀ at the rows, where Q₀ has these poles. They are those of its barycentric form."""
        columns = self._columns(poles, self.below)
        places = np.abs(columns).argmax(axis=0)
        nodes, count = self.x[places], self.below + 1
        both = np.append(poles, poles[poles.imag != 0].conjugate())
        gaps, apart = nodes[:, None] - both, nodes[:, None] - nodes + np.eye(count)
        logs = np.log(np.abs(gaps)).sum(axis=1) - np.log(np.abs(apart)).sum(axis=1)
        signs = np.prod(gaps / np.abs(gaps), axis=1).real * np.prod(np.sign(apart), axis=1)
        weights = heights[places] * signs * np.exp(logs - logs.max())
        if not np.isfinite(weights).all() or not weights.any():
            return poles
        origin, width = nodes[np.abs(nodes).argmin()], self.x[-1] - self.x[0]
        u, sizes = (nodes - origin) / width, np.sqrt(np.abs(weights / np.abs(weights).max()))
        arrow = np.diag(np.append(0, u))
        arrow[0, 1:], arrow[1:, 0] = sizes * np.sign(weights), sizes
        from scipy.linalg import eigvals

        roots = eigvals(arrow, np.diag(np.append(0, np.ones(count))))
        roots = roots[(np.abs(roots) < FAR) & (roots.imag >= 0)]
        for _ in range(2):  # Newton's method gives small roots their own digits.
            parts = weights / (roots[:, None] - u)
            step = parts.sum(axis=1) / (parts / (roots[:, None] - u)).sum(axis=1)
            roots = np.where(
                np.abs(step) < 1e-2 * np.abs(roots[:, None] - u).min(axis=1), roots + step, roots
            )
        roots = roots[np.argsort(np.abs(roots))]
        return origin + width * roots[np.cumsum(1 + (roots.imag != 0)) <= self.below]


def _least_largest(columns: Matrix, y: Vector, found: Vector) -> Vector:
    """Minimax on some of the sorted rows, which the peaks of the residuals join until none is higher."""
    rows, level = np.arange(len(y)) % math.ceil(len(y) / PROGRAMME_ROWS) == 0, None
    while True:
        sizes = np.pad(np.abs(y - columns @ found), 1)
        peaks = (sizes[1:-1] >= np.maximum(sizes[:-2], sizes[2:])) & (sizes[1:-1] > (level or 0) * (1 + 1e-6))
        if level is not None and not (peaks & ~rows).any():
            return found
        rows |= peaks
        found, level = minimax(columns[rows], y[rows], 1e-7)
