"""Residuals in order along one input, how noisy they are at each place, and the stretches where they stand out."""

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.cached import cached_property
from basisfit.data.batch import Batch
from basisfit.data.rows import Rows
from basisfit.noise.outliers import RowValues

#: Fewer neighbours than this that stand out together may be outliers.
NARROWEST = 4
#: The noise at a place is judged from this many neighbours, and from four times as many.
NEIGHBOURS = 16


class Stretch(NamedTuple):
    """From `low` to `high`, the mean residual is `z` standard errors from 0."""

    z: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Residuals:
    """Weighted means at rising x."""

    x: Vector
    means: Vector
    weights: Vector
    #: A variance below this is nothing but the error of approximation.
    least: float

    @staticmethod
    def of(x: Vector, residuals: Vector, weights: Vector, least: float) -> "Residuals":
        """With the rows that share an x taken together."""
        order = np.argsort(x)
        x, residuals, weights = x[order], residuals[order], weights[order]
        if (new := x[1:] > x[:-1]).all():
            return Residuals(x, residuals, weights, least)
        starts = np.flatnonzero(np.append(True, new))
        totals = np.add.reduceat(weights, starts)
        return Residuals(x[starts], np.add.reduceat(weights * residuals, starts) / totals, totals, least)

    def of_all(self, rows: Rows, x_of: RowValues, residuals_of: RowValues) -> "Residuals":
        """From a sample's to those of all the rows, in bins that each hold one of the sample's x. It takes a pass."""
        edges, first = (self.x[1:] + self.x[:-1]) / 2, self.x

        def summarise(batch: Batch) -> Vector:
            x, weights = x_of(batch), batch.full_weights
            bins = edges.searchsorted(x)
            parts = weights, weights * (x - first[bins]), weights * residuals_of(batch)
            return np.array([np.bincount(bins, part, len(first)) for part in parts])

        totals, offsets, sums = rows.reduce(summarise, operator.add, "Binning")
        return Residuals(first + offsets / totals, sums / totals, totals, self.least)

    @cached_property
    def precisions(self) -> Vector:
        """1 / the variance of each mean, from differences between neighbours, which a feature hardly affects.

        So where the noise is louder, or a lone row is wild, more is needed to stand out.
        """
        squares = np.diff(self.means) ** 2 / (1 / self.weights[1:] + 1 / self.weights[:-1])
        near, wide = (_running_mean(squares, count) for count in (NEIGHBOURS, 4 * NEIGHBOURS))
        usual = max(1.06 * float(np.median(near[:: NEIGHBOURS // 2])), self.least)
        return self.weights / np.maximum(np.maximum(near / 1.6, wide / 1.25), usual)

    def stretches(self, margin: float) -> list[Stretch]:
        """Those that stand out by `margin` more than pure noise would: the strongest first, and none overlapping."""
        size = len(self.x)
        sums, totals = (
            np.append(0, np.cumsum(each)) for each in (self.precisions * self.means, self.precisions)
        )
        bar, found = math.sqrt(2 * math.log(size)) + margin, []
        width = NARROWEST
        while width <= size // 4:
            stride = width // NARROWEST
            ends, weights = sums[::stride], totals[::stride]
            z = np.abs(ends[NARROWEST:] - ends[:-NARROWEST])
            z /= np.sqrt(np.maximum(weights[NARROWEST:] - weights[:-NARROWEST], 1e-12 * totals[-1]))
            found += [(z[i], i * stride, i * stride + width) for i in np.flatnonzero(z > bar)]
            width *= 2
        taken, apart = np.zeros(size, bool), []
        for strength, start, stop in sorted(found, reverse=True):
            if not taken[start:stop].any():
                taken[start:stop] = True
                apart.append(Stretch(strength, self.x[start], self.x[stop - 1]))
        return apart


def _running_mean(gaps: Vector, count: int) -> Vector:
    """At each point, the mean over the `count` nearest gaps between points."""
    count = min(count, len(gaps))
    means = np.convolve(
        gaps, np.full(count, 1 / count), "valid"
    )  # Running sums would lose the small to the large.
    return np.concatenate([np.full(count // 2, means[0]), means, np.full(count - count // 2, means[-1])])
