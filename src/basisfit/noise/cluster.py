"""cluster(id): rows that share an id, or a set point of an input, share some of their noise."""

import math
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from basisfit.accumulate.dense import blocks
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.data.recipe import label_key
from basisfit.data.rows import AnyRows
from basisfit.model.terms import Formula
from basisfit.noise.correlation import Columns, Correlation, Places, Range, is_nested, series_numbers

#: A gap parts two set points if it is this much wider than the rows on both sides of it spread.
NEIGHBOURS, WIDER = 4, 1.5
#: Set points hold this many rows each or two at one value, number this many, and hold this share of the rows.
LEAST_ROWS, LEAST_POINTS, LEAST_SHARE = 3, 4, 0.8
NOTHING_SHARED, NOTHING_WHITE = np.array([-30.0]), np.array([27.0])


class ClusterSums(NamedTuple):
    gram: Matrix
    clusters: Indices
    #: (clusters × columns).
    sums: Matrix

    def __add__(self, other: "ClusterSums") -> "ClusterSums":  # type: ignore[override]
        clusters = np.append(self.clusters, other.clusters)
        return ClusterSums(self.gram + other.gram, *_totals(clusters, np.vstack([self.sums, other.sums])))


def _totals(clusters: Indices, rows: Matrix) -> tuple[Indices, Matrix]:
    order = np.argsort(clusters, kind="stable")
    distinct, starts = np.unique(clusters[order], return_index=True)
    return distinct, np.add.reduceat(rows[order], starts) if len(starts) else rows


@record
class Cluster(Correlation):
    column: Expression
    #: Where the column is an input, the values that part its set points, and the middle of each.
    edges: Vector | None = None
    middles: Vector | None = None
    #: The model gives each cluster an intercept, which is all that they would share.
    levelled: bool = False
    #: The pure error: the share of the response's variance that a fit leaves within the clusters.
    pure: float = 1.0

    @property
    def copied(self) -> bool:
        """The rows of a cluster all have one response, and tell no more than one of them."""
        return self.pure == 0

    def __str__(self) -> str:
        return f"cluster({self.column})"

    def words(self) -> str:
        if self.levelled:
            return f"free to be correlated within each {self.column}"
        where = (
            f"with the same {self.column}" if self.edges is None else f"at each set point of {self.column}"
        )
        return f"{1 - self.white:.0%} shared by the rows {where}"

    @property
    def along(self) -> Expression:
        return self.column

    def beside(self, formula: Formula, sample: Batch) -> Self:
        """Levels that lie within the clusters add up to an intercept for each."""
        alone = [term[0] for term in formula.terms if len(term) == 1 and term[0].reads == "label"]
        levels = (sample.values[label_key(basis.inputs[0])].codes for basis in alone)
        return replace(self, levelled=any(is_nested(codes, self.places(sample).series) for codes in levels))

    def places(self, batch: Batch) -> Places:
        if self.edges is None:
            return Places(series_numbers(batch.values[label_key(self.column)]), np.zeros(batch.size))
        points = self.edges.searchsorted(batch.values[self.column.text]).astype(np.uint64)
        return Places(points * np.uint64(0x9E3779B97F4A7C15), np.zeros(batch.size))  # Spread as hashes are.

    def range(self, gaps: Vector) -> Range:
        """The parameter is the logarithm of the odds of the shared part."""
        if self.levelled:
            return Range(NOTHING_SHARED, NOTHING_SHARED, [NOTHING_SHARED])
        if self.copied:
            return Range(NOTHING_WHITE, NOTHING_WHITE, [NOTHING_WHITE])
        # Below the true odds a curve runs through every cluster, and the likelihood is flat. So there are many starts.
        most = min(max(4, -math.log(self.pure)), NOTHING_WHITE[0])
        return Range(
            np.array([-9.0]), np.array([max(12, most)]), list(np.arange(-3, most, 3.0)[:, None]), 4.0
        )

    def at(self, parameters: Vector) -> Self:
        return replace(self, white=1 / (1 + math.exp(parameters[0])))

    def covariance(self, rows: AnyRows, columns: Columns) -> Matrix:
        gram, _, sums = self.sums(rows, columns, with_gram=True)
        return (1 - self.white) * sums.T @ sums + self.white * gram

    def sums(self, rows: AnyRows, columns: Columns, with_gram: bool = False) -> ClusterSums:
        def of_block(batch: Batch) -> ClusterSums:
            values = columns(batch)
            gram = values @ values.T if with_gram else np.empty(0)
            return ClusterSums(gram, *_totals(self.places(batch).series, values.T))

        def summarise(batch: Batch) -> ClusterSums:
            width = len(columns(batch[:1]))
            return reduce(ClusterSums.__add__, (of_block(part) for _, part in blocks(batch, width // 16 + 1)))

        return rows.reduce(summarise, ClusterSums.__add__, "Correlating")


def set_points(x: Vector) -> tuple[Vector, Vector] | None:
    """If these sorted values gather at a few places: the values that part those, and the middle of each."""
    padded, reach = x.take(np.arange(-NEIGHBOURS, len(x) + NEIGHBOURS), mode="clip"), 2 * NEIGHBOURS + 1
    gaps = x[1:] - x[:-1]
    # Sweeps up and down reach one value with different rounding.
    gaps[gaps < max(1e-14 * max(-x[0], x[-1]), 1e-11 * (x[-1] - x[0]))] = 0
    spreads = padded[reach:] - padded[:-reach] - gaps
    parting = gaps > WIDER * spreads
    parting[1:-1] |= (gaps[:-2] == 0) & (gaps[2:] == 0)
    breaks = np.flatnonzero(parting & (gaps > 0))
    if gaps[breaks].sum() < gaps.sum() / 2:
        return None
    bounds = np.concatenate([[0], breaks + 1, [len(x)]])
    counts = np.diff(bounds)
    full = (counts >= LEAST_ROWS) | ((counts > 1) & (x[bounds[:-1]] == x[bounds[1:] - 1]))
    if full.sum() < LEAST_POINTS or counts[full].sum() < LEAST_SHARE * len(x):
        return None
    return x[breaks] + gaps[breaks] / 2, (np.add.reduceat(x, bounds[:-1]) / counts)[full]
