"""Reweighting few rows. Their columns are held, and one factorisation serves for as long as the weights stay near."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, upper_triangle
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.rows import Rows
from basisfit.loop.reweighting.median import Window
from basisfit.loop.reweighting.passes import Weighed, Weigher, weighted_rows
from basisfit.solve import direct
from basisfit.solve.problem import IllConditioned, Problem, Solution

#: A factorisation is used again until the weight of some row or penalty has changed by this factor.
STALE = 1.4
#: Only rows of less weight than this are taken out of the least-squares matrix.
NEARLY_WHOLE = 0.9
#: The stiffest functions are each stepped alone, as far as their degrees of freedom add up to less than this.
ALONE = 1e-3


@record
class HeldWeigher(Weigher):
    """For a sample that is all the rows. It sums the products of their columns only if they are asked for."""

    sample: Batch

    @cached_property
    def columns(self) -> Matrix:
        """√W Φ, as (columns × rows)."""
        return weighted_rows(self.engine, self.sample, self.centre).T[int(not self.has_intercept) : -1]

    @cached_property
    def _y(self) -> Vector:
        return self.sample.whitened(self.sample.y - self.centre)

    def sizes(self, theta: Vector, batch: Batch) -> Vector:
        return np.abs(self._y - theta @ self.columns)

    def weigh(self, rows: Rows, theta: Vector, scale: float, by_qr: bool, window: Window | None) -> Weighed:
        residuals = self._y - theta @ self.columns
        weights, totals = self.weights_and_totals(np.abs(residuals), scale)

        def summed() -> tuple[Matrix, Matrix | None]:
            weighted = (np.vstack([self.columns, residuals]) * np.sqrt(weights)).T
            root = upper_triangle(weighted) if by_qr else weighted
            return root.T @ root, root if by_qr else None

        return Weighed(theta, scale, self.columns @ (weights * residuals), totals, summed, weights=weights)


class _Factor(NamedTuple):
    #: The weights of the rows and then of the functions' penalties, at which it was made.
    weights: Vector
    #: The functions that are solved together, and their solution.
    together: Indices
    solution: Solution


@dataclass(eq=False)
class Stepper:
    """Steps from the exact gradient, so an inexact matrix changes the way there and not where it ends."""

    columns: Matrix
    base: Problem
    factor: _Factor | None = None

    def step(self, weighed: Weighed, shrink: Vector, anchor: float) -> Solution:
        """Its `root` and `rss` are not to be used. It may raise IllConditioned."""
        assert weighed.weights is not None
        now, factor = np.append(weighed.weights + anchor, shrink), self.factor
        if factor is None or (now > STALE * factor.weights).any() or (factor.weights > STALE * now).any():
            factor = self.factor = self._factorised(weighed.weights + anchor, shrink)
        _, together, solution = factor
        slope = weighed.gradient - shrink * weighed.theta
        step, edf = slope / (self.base.squares + shrink), np.zeros(len(shrink))
        step[together], edf[together] = solution.root @ (slope[together] @ solution.root), solution.edf
        theta = weighed.theta + step
        return replace(solution, theta=theta, edf=edf, penalty_gradient=shrink * theta)

    def _factorised(self, weights: Vector, shrink: Vector) -> _Factor:
        freedom = self.base.squares / (self.base.squares + shrink)
        order = freedom.argsort()
        together = np.sort(order[np.cumsum(freedom[order]) > min(ALONE, freedom.max() / 2)])
        lighter = np.flatnonzero(weights < NEARLY_WHOLE)
        lost = self.columns[:, lighter][together] * np.sqrt(1 - weights[lighter])
        kept = np.append(together, -1)
        gram = self.base.gram[kept][:, kept]
        gram[:-1, :-1] -= lost @ lost.T
        problem = Problem(gram, None, self.base.n, self.base.total_weight)
        solution = direct.solve(problem, shrink[together] if shrink.any() else None)
        # The subtraction leaves the rounding of the whole matrix, however little is left of that.
        if (
            np.vecdot(solution.root, solution.root) @ self.base.squares[together]
            > direct.MOST_PENALISED_CONDITION
        ):
            raise IllConditioned
        return _Factor(np.append(np.where(weights < NEARLY_WHOLE, weights, 1.0), shrink), together, solution)
