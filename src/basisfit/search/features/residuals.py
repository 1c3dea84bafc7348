"""Residuals in order along one input, how noisy they are at each place, and the stretches where they stand out."""

import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch, RowValues
from basisfit.data.rows import Rows
from basisfit.noise.loss import NORMAL_MEDIAN
from basisfit.search.noise.signal import is_signal

#: Fewer neighbours than this that stand out together may be outliers.
NARROWEST = 4
#: The noise at a place is judged from this many neighbours, and from four times as many.
NEIGHBOURS = 16
#: Correlation is judged from windows so narrow that this many fit side by side.
FEWEST_WINDOWS = 10
#: Neighbours are alike at this correlation.
ALIKE = 0.2
#: Rows are binned through a grid that is so many times finer.
CELLS_PER_BIN = 8


class Stretch(NamedTuple):
    """From `low` to `high`, the mean residual is `z` standard errors from 0."""

    z: float
    low: float
    high: float


@record
class Residuals:
    """Weighted means at rising x."""

    x: Vector
    means: Vector
    weights: Vector
    #: A variance below this is nothing but the error of approximation.
    least: float
    #: They are shares of a mean, as a family's are, so a large one is far likelier than normal noise would make it.
    skewed: bool = False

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
            bins = bins_of(edges, x)
            parts = weights, weights * (x - first[bins]), weights * residuals_of(batch)
            return np.array([np.bincount(bins, part, len(first)) for part in parts])

        binned = rows.reduce(summarise, operator.add, "Binning")
        # With errors in x, a row of the sample may be moved a little otherwise in the pass, and leave its bin empty.
        totals, offsets, sums = binned[:, filled := binned[0] > 0]
        return replace(self, x=first[filled] + offsets / totals, means=sums / totals, weights=totals)

    @cached_property
    def precisions(self) -> Vector:
        """1 / the variance of each mean, from differences between neighbours, which a feature hardly affects.

        So where the noise is louder, or correlated, or a lone row is wild, more is needed to stand out.
        """
        local, factor = self._local, self._long_run
        # Correlation multiplies the level of the noise, and not what a feature adds to the differences.
        return self.weights / (local if factor == 1 else np.maximum(local, factor * self._level))

    def is_correlated_noise(self) -> bool:
        """Whether they are correlated in every quarter, yet hold no feature or wave once their level is allowed for."""
        scaled = self.means * np.sqrt(self.weights / self._level)
        alike = all(part[1:] @ part[:-1] > ALIKE * (part @ part) for part in np.array_split(scaled, 4))
        return alike and self._long_run > 1 and not is_signal(scaled)

    @cached_property
    def _squares(self) -> Vector:
        return np.diff(self.means) ** 2 / (1 / self.weights[1:] + 1 / self.weights[:-1])

    @cached_property
    def _near(self) -> Vector:
        return _running_mean(self._squares, NEIGHBOURS)

    @cached_property
    def _local(self) -> Vector:
        """The variance at weight 1: the usual one, or that of the neighbours where they are clearly noisier."""
        usual = max(1.06 * float(np.median(self._near[:: NEIGHBOURS // 2])), self.least)
        wide = _running_mean(self._squares, 4 * NEIGHBOURS)
        return np.maximum(np.maximum(self._near / 1.6, wide / 1.25), usual)

    @cached_property
    def _level(self) -> Vector:
        """A running median of it, which no narrow feature moves."""
        step = NEIGHBOURS // 2
        padded = np.pad(np.maximum(self._near[::step], self._local.min()), step, "reflect")
        medians = np.median(np.lib.stride_tricks.sliding_window_view(padded, 2 * step + 1), axis=1)
        return medians.repeat(step)[: len(self.x)]

    @cached_property
    def _long_run(self) -> float:
        return _long_run_factor(self.means, self.weights / self._local)

    def stretches(self, margin: float) -> list[Stretch]:
        """Those that stand out by `margin` more than pure noise would: the strongest first, and none overlapping."""
        bar, found = math.sqrt(2 * math.log(len(self.x))) + margin, []
        for width, z in _windows(self.means, self.precisions, self.skewed):
            found += [(z[i], i * width // NARROWEST, width) for i in np.flatnonzero(z > bar)]
        taken, apart = np.zeros(len(self.x), bool), []
        for strength, start, width in sorted(found, reverse=True):
            if not taken[start : start + width].any():
                taken[start : start + width] = True
                apart.append(Stretch(strength, self.x[start], self.x[start + width - 1]))
        return apart


def bins_of(edges: Vector, x: Vector) -> Indices:
    """`edges.searchsorted(x)`. Most rows lie in a cell of an even grid that holds no edge, and need no search."""
    count = CELLS_PER_BIN * len(edges)
    if len(x) < 4 * len(edges) or not (len(edges) and 1e-290 < edges[-1] - edges[0] < 1e290):
        return edges.searchsorted(x)
    low, scale = edges[0], count / (edges[-1] - edges[0])
    own, cells = (((each.clip(low, edges[-1]) - low) * scale).astype(np.intp) for each in (edges, x))
    held = np.bincount(own, minlength=count + 1)
    bins = np.where(held, -1, held.cumsum()).take(cells, mode="clip")
    unsure = np.flatnonzero(bins < 0)
    bins[unsure] = edges.searchsorted(x[unsure])
    return bins


def _windows(means: Vector, precisions: Vector, skewed: bool = False) -> Iterator[tuple[int, Vector]]:
    """For each width, the size in standard errors of the mean over windows that start a quarter of it apart."""
    sums, totals = (np.append(0, np.cumsum(each)) for each in (precisions * means, precisions))
    width, least = NARROWEST, 1e-12 * totals[-1]
    while width <= len(means) // 4:
        weights = np.maximum(totals[NARROWEST:] - totals[:-NARROWEST], least)
        sizes = np.abs(sums[NARROWEST:] - sums[:-NARROWEST]) / weights
        if skewed:  # The root of the deviance, for the longest tail that a family has.
            sizes = np.sqrt(2 * np.maximum(sizes - np.log1p(sizes), 0))
        yield width, sizes * np.sqrt(weights)
        sums, totals, width = sums[::2], totals[::2], 2 * width


def _long_run_factor(means: Vector, precisions: Vector) -> float:
    """The most by which correlation multiplies the variance of a window's mean, or 1 if it shows none.

    Correlated noise moves most windows and a feature only a few, so the median tells them apart.
    """
    factor, correlated = 1.0, False
    for width, z in _windows(means, precisions):
        if (count := len(means) // width) >= FEWEST_WINDOWS:
            ratio = float(np.partition(z, len(z) // 2)[len(z) // 2] / NORMAL_MEDIAN) ** 2
            factor, correlated = max(factor, ratio), correlated or ratio > 1.2 + 8 / math.sqrt(count)
    return factor if correlated else 1.0


def _running_mean(gaps: Vector, count: int) -> Vector:
    """At each point, the mean over the `count` nearest gaps between points."""
    count = min(count, len(gaps))
    means = np.convolve(
        gaps, np.full(count, 1 / count), "valid"
    )  # Running sums would lose the small to the large.
    return np.concatenate([np.full(count // 2, means[0]), means, np.full(count - count // 2, means[-1])])
