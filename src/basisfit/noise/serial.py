"""serial(t): a first-order autoregression in continuous time, with white noise on top, as loggers have."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from basisfit.accumulate.dense import blocks
from basisfit.accumulate.passes import COMPILED_ENTRIES
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.data.rows import AnyRows, label_key
from basisfit.noise.correlation import Columns, Correlation, Places, Range, running, series_numbers

#: The white part is at least this share, which keeps two rows at one time apart.
LEAST_WHITE = 1e-4


@dataclass(frozen=True, eq=False)
class Serial(Correlation):
    time: Expression
    by: Expression | None = None

    def __str__(self) -> str:
        return f"serial({self.time})" if self.by is None else f"serial({self.time}, by={self.by})"

    def words(self) -> str:
        within = "" if self.by is None else f" within each {self.by}"
        return f"{1 - self.white:.0%} correlated along {self.time}{within}, with a time constant of {self.memory:.3g}"

    @property
    def along(self) -> Expression:
        return self.time

    def places(self, batch: Batch) -> Places:
        series = (
            np.zeros(batch.size, np.uint64)
            if self.by is None
            else series_numbers(batch.values[label_key(self.by)])
        )
        return Places(series, batch.values[self.time.text])

    def range(self, gaps: Vector) -> Range:
        """The parameters are the logarithms of the memory and of the odds of the shared part."""
        steps = gaps[np.isfinite(gaps) & (gaps > 0)]
        shortest = math.log(np.quantile(steps, 0.25) if len(steps) else 1.0) - 1.5
        longest = max(math.log((steps.sum() or 1) / np.isinf(gaps).sum()), shortest + 3)
        memories = np.linspace(shortest + 1.5, longest - 1, min(5, 2 + int((longest - shortest) / 2)))
        starts = [np.array([memory, odds]) for memory in memories for odds in (-1.0, 2.0)]
        return Range(np.array([shortest, -7]), np.array([longest, -math.log(LEAST_WHITE)]), starts)

    def at(self, parameters: Vector) -> Self:
        return replace(self, memory=math.exp(parameters[0]), white=1 / (1 + math.exp(parameters[1])))

    def covariance(self, rows: AnyRows, columns: Columns) -> Matrix:
        def summarise(batch: Batch) -> _Stretch | None:
            if not batch.size:
                return None
            order = self.places(batch).order()
            ordered = batch if (order[1:] > order[:-1]).all() else batch[order]
            width = len(columns(batch[:1]))
            compiled = batch.size * width >= COMPILED_ENTRIES
            return reduce(
                self._joined, (self._stretch(part, columns, compiled) for _, part in blocks(ordered, width))
            )

        def merge(a: _Stretch | None, b: _Stretch | None) -> _Stretch | None:
            return self._joined(a, b) if a and b else a or b

        try:
            found = rows.reduce(summarise, merge, "Correlating")
        except _OutOfOrder:  # Chunks that overlap in time cannot be joined, so the rows are sorted in memory.
            found = summarise(rows.collect())
        assert found is not None
        return (1 - self.white) * (found.lagged + found.lagged.T - found.gram) + self.white * found.gram

    def _stretch(self, batch: Batch, columns: Columns, compiled: bool) -> "_Stretch":
        places, values = self.places(batch), columns(batch)
        gaps = places.gaps()
        starts = np.flatnonzero(np.isinf(gaps))
        ends, sums = np.append(starts[1:], batch.size) - 1, running(values, self.links(gaps[1:]), compiled)
        since = places.times - np.repeat(places.times[starts], ends + 1 - starts)
        fading = self.links(np.minimum(since, 100 * self.memory))  # Underflow is slow.
        heads = (
            values @ fading[:, None] if len(starts) == 1 else np.add.reduceat(values * fading, starts, axis=1)
        )
        firsts, lasts = places.times[starts], places.times[ends]
        return _Stretch(
            sums @ values.T, values @ values.T, places.series[starts], firsts, lasts, heads.T, sums[:, ends].T
        )

    def _joined(self, a: "_Stretch", b: "_Stretch") -> "_Stretch":
        _, i, j = np.intersect1d(a.series, b.series, assume_unique=True, return_indices=True)
        both = [np.concatenate(pair) for pair in zip(a[2:], b[2:], strict=True)]
        _, firsts, lasts, heads, tails = both
        j += len(a.series)
        forward = lasts[i] <= firsts[j]
        if not (forward | (lasts[j] <= firsts[i])).all():
            raise _OutOfOrder
        early, late = np.where(forward, i, j), np.where(forward, j, i)
        lagged = (
            a.lagged + b.lagged + (tails[early].T * self.links(firsts[late] - lasts[early])) @ heads[late]
        )
        heads[early] += heads[late] * self.links(firsts[late] - firsts[early])[:, None]
        tails[early] = tails[late] + tails[early] * self.links(lasts[late] - lasts[early])[:, None]
        lasts[early] = lasts[late]
        kept = np.ones(len(firsts), bool)
        kept[late] = False
        return _Stretch(lagged, a.gram + b.gram, *(each[kept] for each in both))


class _Stretch(NamedTuple):
    """What a run of rows adds to the covariance, and what joins it to the runs before and after."""

    #: Σ cᵢcⱼᵀ times their link, over each pair of rows with i no later than j; and over i = j alone.
    lagged: Matrix
    gram: Matrix
    #: For each series: its first and last time, and its columns summed as they fade from each of those.
    series: Indices
    firsts: Vector
    lasts: Vector
    heads: Matrix
    tails: Matrix


class _OutOfOrder(Exception):
    pass
