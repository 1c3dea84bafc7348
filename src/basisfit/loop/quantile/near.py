"""One pass of a quantile fit. It keeps the rows near the curve, and of the others only their pull."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.accumulate.engine import Engine
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.columns import Labels
from basisfit.data.rows import Rows
from basisfit.data.sample import scrambled
from basisfit.noise.correlation import series_numbers
from basisfit.noise.pinball import Pinball

#: Beyond this importance, a plain sample would hold too few such rows to bound the curve where they lie.
HIGH_LEVERAGE = 8.0


class Near(NamedTuple):
    """Distinct rows, with their costs for weights.

    If there are too many, each is kept with the chance `limit` · its importance. Its hash decides, not its chunk.
    """

    rows: Batch
    #: In [0, 1).
    hashes: Vector
    importance: Vector
    limit: float = math.inf

    def thinned(self, most: int) -> "Near":
        hashes, first, inverse = np.unique(self.hashes, return_index=True, return_inverse=True)
        keys, costs = hashes / self.importance[first], np.bincount(inverse, self.rows.weights, len(hashes))
        limit = self.limit if len(keys) <= most else min(self.limit, float(np.partition(keys, most)[most]))
        first, costs = first[keys < limit], costs[keys < limit]
        return Near(
            replace(self.rows[first], weights=costs), self.hashes[first], self.importance[first], limit
        )

    def merged(self, other: "Near", most: int) -> "Near":
        hashes, importance = (
            np.append(self.hashes, other.hashes),
            np.append(self.importance, other.importance),
        )
        both = Near(Batch.join([self.rows, other.rows]), hashes, importance, min(self.limit, other.limit))
        return both.thinned(most) if len(hashes) > 2 * most else both

    def standing_for_all(self) -> Batch:
        return replace(self.rows, weights=self.rows.weights / np.minimum(1, self.limit * self.importance))


class Totals(NamedTuple):
    """Sums over the rows."""

    #: Of the curve, and of a constant.
    loss: float
    null_loss: float
    #: What the last step cost beyond its first-order change: Σ c |r| over the rows that it took across the curve.
    crossed: float


class Gathered(NamedTuple):
    #: With their residuals for y.
    near: Near
    #: Φᵀ c ρ′(r).
    pull: Vector
    totals: Totals


@record
class Gatherer:
    """It holds no rows, as its methods are sent to wherever those are."""

    engine: Engine
    pinball: Pinball
    centre: float
    #: The constant of least loss.
    null: float
    #: A row that is below the curve by no more than this counts as on it.
    rounding: float
    #: How many near rows are kept.
    most: int
    #: Random moves of θ, each of which moves the curve by a mean square of 1 / their number.
    draws: Matrix

    def slopes(self, residuals: Vector) -> Vector:
        """ρ′(r)."""
        return self.pinball.tau - (residuals < -self.rounding)

    def importance(self, batch: Batch) -> Vector:
        """About 1 plus each row's leverage over the mean."""
        return sum((self.engine.curve(draw)(batch) ** 2 for draw in self.draws), np.ones(batch.size))

    def seen(
        self, batch: Batch, theta: Vector, step: Vector | None, width: float
    ) -> tuple[Vector, Vector, Vector]:
        """The residuals, what they were before the last `step`, and which rows are near or were passed by it."""
        residuals = batch.y - self.centre
        residuals -= self.engine.curve(theta)(batch)
        if step is None:
            return residuals, residuals, np.abs(residuals) <= width
        change = self.engine.curve(step)(batch)
        return residuals, residuals + change, np.abs(residuals) - np.abs(change) <= width

    def stand_ins(self, rows: Rows, few: Batch, n: int) -> Batch:
        """Rows with costs that stand for all n: a `few` of the usual ones, and from a pass as many of high leverage."""

        def summarise(batch: Batch) -> Near:
            importance = self.importance(batch)
            own = batch[high := np.flatnonzero(importance > HIGH_LEVERAGE)]
            return Near(replace(own, weights=self.pinball.costs(own)), _hashes(own), importance[high])

        most = few.size
        found = rows.reduce(summarise, lambda a, b: a.merged(b, most), "Sampling", self.engine.chunk_rows())
        usual = replace(few, weights=self.pinball.costs(few) * (n / most))
        usual = usual[np.flatnonzero(self.importance(few) <= HIGH_LEVERAGE)]
        return Batch.join([usual, found.thinned(most).standing_for_all()])

    def gather(self, rows: Rows, theta: Vector, step: Vector | None, width: float) -> Gathered:
        def summarise(batch: Batch) -> Gathered:
            residuals, before, near = self.seen(batch, theta, step, width)
            costs, kept = self.pinball.costs(batch), np.flatnonzero(near)
            pulls, own = costs * self.slopes(residuals), batch[kept]
            turned = costs[kept] * (self.slopes(residuals[kept]) - self.slopes(before[kept]))
            totals = Totals(
                float(pulls @ residuals),
                float(costs @ self.pinball.value(batch.y - self.null)),
                float(turned @ residuals[kept]),
            )
            found = Near(
                replace(own, y=residuals[kept], weights=costs[kept]), _hashes(own), self.importance(own)
            )
            return Gathered(found, self.engine.project(batch, pulls), totals)

        def merge(a: Gathered, b: Gathered) -> Gathered:
            return Gathered(
                a.near.merged(b.near, self.most), a.pull + b.pull, Totals(*np.add(a.totals, b.totals))
            )

        return rows.reduce(summarise, merge, "Fitting the quantile", self.engine.chunk_rows())


def _hashes(batch: Batch) -> Vector:
    """Of each row's values. Rounding is no part of it, so equal rows have equal hashes on any machine."""
    hashes = np.zeros(batch.size, np.uint64)
    for column in [batch.y, *batch.values.values()]:
        bits = series_numbers(column) if isinstance(column, Labels) else (column + 0.0).view(np.uint64)
        hashes = scrambled(hashes + (bits ^ (bits >> np.uint64(32)))).astype(np.uint64)
    return hashes * 2.0**-53
