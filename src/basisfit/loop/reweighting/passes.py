"""One pass of a robust fit: residuals, their weights, the weighted sums and the median, all at once."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.accumulate.dense import Dense, merge_triangles
from basisfit.accumulate.engine import Engine
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.rows import Rows
from basisfit.data.sample import thinned
from basisfit.loop.reweighting.median import Tally, Window
from basisfit.noise.loss import DISCOUNTED, Loss
from basisfit.solve.problem import Problem

JITTER_ROWS = 300


class Totals(NamedTuple):
    """Sums over the rows. Residuals r are times the root of the row's own weight, and z = r / scale."""

    rows: float
    #: Σ ψ(z) / z, Σ ψ′, Σ ψ′², Σ (scale · ψ)² and Σ r².
    weights: float
    slopes: float
    slope_squares: float
    influence_squares: float
    rss: float
    discounted: float
    ignored: float

    @property
    def mean_slope(self) -> float:
        return max(self.slopes / self.rows, 0.1)


@record
class Weighed:
    """The rows as seen from θ, each weighted by ψ(z) / z too."""

    theta: Vector
    scale: float
    #: ΦᵀWr.
    gradient: Vector
    totals: Totals
    #: Gives the Gram matrix of [Φ r], and its triangle if the pass is by QR.
    summed: Callable[[], tuple[Matrix, Matrix | None]]
    tally: Tally | None = None
    #: Each row's ψ(z) / z, where the rows are held.
    weights: Vector | None = None

    def reweighted(self, base: Problem, share: float = 1.0, anchor: float = 1e-14) -> Problem:
        """The weighted problem whose solution is the next θ, where these rows are this `share` of all.

        A trace of the `base` problem anchors at θ whatever the rows no longer determine.
        """
        gram, triangle = self.summed()
        gram = gram / share
        gram[:-1, :-1] += anchor * base.gram[:-1, :-1]
        if triangle is not None:
            held = _design_root(base) * np.sqrt(anchor)
            triangle = np.vstack([triangle / np.sqrt(share), np.pad(held, ((0, 0), (0, 1)))])
        return self._in_response(base, gram, triangle)

    def pseudo(self, base: Problem) -> Problem:
        """Least squares on the pseudo-data Φθ + scale · ψ(z) / m with weights m, the mean of ψ′ (Cox 1983).

        It has the robust fit's solution and variance, so REML, tests and selection apply to it as they are.
        """
        m, squares, gradient = self.totals.mean_slope, self.totals.influence_squares, self.gradient
        gram, triangle = base.gram * m, None
        gram[-1] = gram[:, -1] = np.append(gradient, squares / m)
        if base.triangle is not None:
            root, norms = base.triangle[:, :-1] * np.sqrt(m), np.sqrt(base.squares)
            explained = np.linalg.lstsq((root / norms).T, gradient / norms, rcond=1e-13)[0]
            triangle = np.pad(np.column_stack([root, explained]), ((0, 1), (0, 0)))
            triangle[-1, -1] = np.sqrt(max(squares / m - explained @ explained, 0))
        meat = None if base.meat is None else base.meat * m**2
        return self._in_response(replace(base, total_weight=base.total_weight * m, meat=meat), gram, triangle)

    def _in_response(self, base: Problem, gram: Matrix, triangle: Matrix | None) -> Problem:
        """The problem in [Φ  Φθ + r], from the sums of [Φ r]. Both are changed in place."""
        gram[-1] += self.theta @ gram[:-1]
        gram[:, -1] += gram[:, :-1] @ self.theta
        if triangle is not None:
            triangle[:, -1] += triangle[:, :-1] @ self.theta
        return replace(base, gram=gram, triangle=triangle, known_scale=False)


def _design_root(problem: Problem) -> Matrix:
    if problem.triangle is not None:
        return problem.triangle[:, :-1]
    return np.diag(np.sqrt(problem.squares))


@record
class Weigher:
    """Makes the passes. It holds no rows, as its methods are sent to wherever those are."""

    #: Of the design with an intercept, which is left out again if the model is without.
    engine: Engine
    has_intercept: bool
    centre: float
    loss: Loss

    def residuals(self, theta: Vector, batch: Batch) -> tuple[Vector, Vector]:
        """Each row's residual, and its size allowing for the row's weight."""
        residuals = batch.y - self.centre
        residuals -= self.engine.curve(theta if self.has_intercept else np.append(0.0, theta))(batch)
        return residuals, batch.whitened(np.abs(residuals))

    def sizes(self, theta: Vector, batch: Batch) -> Vector:
        return self.residuals(theta, batch)[1]

    def jitter(self, theta: Vector, sample: Batch) -> float:
        """The root mean square by which rounding sets the curve apart from Φθ. No step can be trusted below it.

        A kernel that interpolates has huge coefficients that cancel, and then this is far above a float's rounding.
        """
        batch = thinned(sample, JITTER_ROWS)
        columns = weighted_rows(self.engine, batch, self.centre)[:, -1 - len(theta) :]
        apart = columns @ np.append(-theta, 1) - batch.whitened(self.residuals(theta, batch)[0])
        return float(np.sqrt(np.mean(apart**2)))

    def weigh(self, rows: Rows, theta: Vector, scale: float, by_qr: bool, window: Window | None) -> Weighed:
        """One pass. It tallies the residuals' sizes too, if there is a window."""

        def summarise(batch: Batch) -> tuple[Matrix, Totals, Tally | None]:
            residuals, size = self.residuals(theta, batch)
            weights, totals = self.weights_and_totals(size, scale)
            part = replace(batch, y=residuals, weights=batch.weighted(weights))
            sums = self._triangle(part) if by_qr else self.engine.sums(part, 0.0)
            return sums, totals, None if window is None else Tally.of(size, window)

        def merge(a: tuple, b: tuple) -> tuple:
            totals = Totals(*map(operator.add, a[1], b[1]))
            return merge_triangles(a[0], b[0]) if by_qr else a[0] + b[0], totals, a[2] and a[2] + b[2]

        sums, totals, tally = rows.reduce(summarise, merge, "Reweighting", self.engine.chunk_rows())
        first = 0 if self.has_intercept else 1
        triangle = sums[:, first:] if by_qr else None
        gram = self.engine.gram(sums)[first:, first:] if triangle is None else triangle.T @ triangle
        return Weighed(theta, scale, gram[-1, :-1], totals, lambda: (gram, triangle), tally)

    def weights_and_totals(self, sizes: Vector, scale: float) -> tuple[Vector, Totals]:
        weights = self.loss.weights(sizes / scale)
        slopes, influence = self.loss.slopes(weights), sizes * weights
        sums = weights.sum(), slopes.sum(), slopes @ slopes, influence @ influence, sizes @ sizes
        counts = np.count_nonzero(weights < DISCOUNTED), np.count_nonzero(weights == 0)
        return weights, Totals(*map(float, (len(sizes), *sums, *counts)))

    def tally(self, rows: Rows, theta: Vector, window: Window) -> Tally:
        """A pass for the median alone."""
        return rows.reduce(
            lambda batch: Tally.of(self.sizes(theta, batch), window), Tally.__add__, "Reweighting"
        )

    @cached_property
    def _dense(self) -> Dense:
        return Dense(self.engine.design)

    def _triangle(self, batch: Batch) -> Matrix:
        if batch.size > self.engine.design.size:
            return self._dense.triangle(batch, 0.0)
        return weighted_rows(self._dense, batch, 0.0)


def weighted_rows(engine: Engine, batch: Batch, centre: float) -> Matrix:
    """√W [Φ  y − centre]. With fewer rows than columns, it serves as a triangle and is the smaller."""
    return batch.whitened(np.vstack([engine.design.evaluate(batch), batch.y - centre])).T
