"""serial(t): a first-order autoregression in continuous time, with white noise on top, as loggers have."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from basisfit.accumulate.dense import WHOLE_ROWS, blocks
from basisfit.accumulate.engine import Engine, Nonzero
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch, RowValues
from basisfit.data.expression import Expression
from basisfit.data.recipe import label_key
from basisfit.data.rows import AnyRows
from basisfit.noise.correlation import Columns, Correlation, Places, Range, series_numbers

#: Of the shared part, as logarithms. Some white noise keeps two rows at one time apart.
LEAST_ODDS, MOST_ODDS = -7.0, math.log(1e4)
#: So many rows show how many columns a block will need.
FIRST_ROWS = 256


def usual_step(gaps: Vector) -> float:
    """Of uneven times, one of the shorter."""
    steps = gaps[np.isfinite(gaps) & (gaps > 0)]
    return float(np.partition(steps, len(steps) // 4)[len(steps) // 4]) if len(steps) else 1.0


def memory_range(gaps: Vector) -> tuple[float, float]:
    """The logarithms of the shortest and longest memory that rows with these gaps can show."""
    shortest, starts = math.log(usual_step(gaps)) - 1.5, np.isinf(gaps)
    return shortest, max(math.log((gaps[~starts].sum() or 1) / starts.sum()), shortest + 3)


def outlasting(gaps: Vector) -> float:
    """Several series show a memory that is longer than each, as levels of their own: by this logarithm at most."""
    return min(math.log(np.isinf(gaps).sum()), 3.0)


def white_share(log_odds: float) -> float:
    return 1 / (1 + math.exp(log_odds))


@record
class Serial(Correlation):
    time: Expression
    by: Expression | None = None
    #: The share of the variance that is a drift of all the series together, and its memory. Whitening leaves it.
    common: tuple[float, float] | None = None

    def __str__(self) -> str:
        return f"serial({self.time})" if self.by is None else f"serial({self.time}, by={self.by})"

    def words(self) -> str:
        within = "" if self.by is None else f" within each {self.by}"
        together = (
            "" if self.common is None else f"{self.common[0]:.0%} common to every {self.by}, and otherwise "
        )
        return f"{together}{1 - self.white:.0%} correlated along {self.time}{within}, {self.fading()}"

    def fading(self) -> str:
        """It ends in a time, so that a unit can follow."""
        return f"with a time constant of {self.memories[0]:.3g}"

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
        shortest, longest = memory_range(gaps)
        memories = np.linspace(shortest + 1.5, longest - 1, min(5, 2 + int((longest - shortest) / 2)))
        starts = [np.array([memory, odds]) for memory in memories for odds in (-1.0, 2.0)]
        low, high = np.array([shortest, LEAST_ODDS]), np.array([longest + outlasting(gaps), MOST_ODDS])
        return Range(low, high, starts, leap=np.array([0, 2.5]))  # Much noise has next to no white part.

    def at(self, parameters: Vector) -> Self:
        memories, white = (math.exp(parameters[0]),), white_share(parameters[1])
        return replace(self, memories=memories, shares=(1.0,), white=white)

    def parts(self) -> "Sequence[tuple[float, Serial]]":
        if self.common is None:
            return [(1.0, self)]
        share, memory = self.common
        return [
            (1 - share, replace(self, common=None)),
            (share, Serial(self.time, white=0, memories=(memory,))),
        ]

    def covariance(self, rows: AnyRows, columns: Columns) -> Matrix:
        half = self._half(rows, lambda batch: Nonzero.all_of(columns(batch)))
        return half + half.T

    def meat(self, rows: AnyRows, engine: Engine, scale: RowValues) -> Matrix:
        def columns(batch: Batch) -> Nonzero:
            found = engine.nonzero(batch)
            found.values[:] *= scale(batch)
            return found

        return engine.from_nonzero(self._half(rows, columns))

    def _half(self, rows: AnyRows, columns: Callable[[Batch], Nonzero]) -> Matrix:
        """Its sum with its transpose is the covariance."""
        if self.common is not None:
            return np.asarray(sum(share * part._half(rows, columns) for share, part in self.parts()))

        def summarise(batch: Batch) -> _Stretch | None:
            if not batch.size:
                return None
            order = self.places(batch).order()
            ordered = batch if (order[1:] > order[:-1]).all() else batch[order]
            is_whole = batch.size <= WHOLE_ROWS
            size, _, first = known = columns(ordered if is_whole else ordered[:FIRST_ROWS])
            half, found = np.zeros((size, size)), None
            for _, part in blocks(ordered, len(first)):
                own = known if is_whole else columns(part)
                stretch = self._stretch(part, own, half)
                found = stretch if found is None else self._joined(found, stretch, own.positions)
            return found

        def merge(a: _Stretch | None, b: _Stretch | None) -> _Stretch | None:
            return self._joined(a._replace(half=a.half + b.half), b) if a and b else a or b

        try:
            found = rows.reduce(summarise, merge, "Correlating")
        except _OutOfOrder:  # Chunks that overlap in time cannot be joined, so the rows are sorted in memory.
            found = summarise(rows.collect())
        assert found is not None
        return found.half

    def _stretch(self, batch: Batch, columns: Nonzero, half: Matrix) -> "_Stretch":
        """It adds the pairs of these rows to `half`."""
        places, (size, at, values) = self.places(batch), columns
        gaps = places.gaps()
        starts = np.flatnonzero(np.isinf(gaps))
        ends, (sums, lasts) = np.append(starts[1:], batch.size) - 1, self.running(values, gaps)
        sums *= 1 - self.white
        sums += (self.white - 0.5) * values  # A row's product with itself is in both halves.
        half[(at, at) if isinstance(at, slice) else np.ix_(at, at)] += sums @ values.T
        fading = self.links(places.times - np.repeat(places.times[starts], ends + 1 - starts))
        heads, tails = np.zeros((2, *lasts.shape[:2], size))
        tails[:, :, at], heads[:, :, at] = (
            lasts,
            (
                (fading @ values.T)[None]
                if len(starts) == 1
                else np.stack([np.add.reduceat(values * each, starts, axis=1).T for each in fading], axis=1)
            ),
        )
        return _Stretch(half, places.series[starts], places.times[starts], places.times[ends], heads, tails)

    def _joined(self, a: "_Stretch", b: "_Stretch", at: Indices | slice = slice(None)) -> "_Stretch":
        """It adds the pairs with a row in each to `a.half`. Only the columns `at` are not 0 in b."""
        _, i, j = np.intersect1d(a.series, b.series, assume_unique=True, return_indices=True)
        both = [np.concatenate(pair) for pair in zip(a[1:], b[1:], strict=True)]
        _, firsts, lasts, heads, tails = both
        j += len(a.series)
        forward = lasts[i] <= firsts[j]
        if not (forward | (lasts[j] <= firsts[i])).all():
            raise _OutOfOrder
        early, late = np.where(forward, i, j), np.where(forward, j, i)

        def across(gaps: Vector) -> Matrix:
            return self.links(gaps).T[:, :, None]

        shares = (1 - self.white) * np.array(self.shares)[:, None]
        reaching = tails[early] * across(firsts[late] - lasts[early]) * shares
        at = at if forward.all() else slice(None)
        a.half[at] += np.tensordot(heads[late][:, :, at], reaching, ((0, 1), (0, 1)))
        heads[early] += heads[late] * across(firsts[late] - firsts[early])
        tails[early] = tails[late] + tails[early] * across(lasts[late] - lasts[early])
        lasts[early] = lasts[late]
        kept = np.ones(len(firsts), bool)
        kept[late] = False
        return _Stretch(a.half, *(each[kept] for each in both))


class _Stretch(NamedTuple):
    """What a run of rows adds to the covariance, and what joins it to the runs before and after."""

    #: Σ cᵢcⱼᵀ times their correlation, over each pair of rows once, and half of that for i = j.
    half: Matrix
    #: For each series: its first and last time, and for each part its columns summed as they fade from those.
    series: Indices
    firsts: Vector
    lasts: Vector
    heads: Matrix
    tails: Matrix


class _OutOfOrder(Exception):
    pass
