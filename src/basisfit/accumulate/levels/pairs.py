"""Summing the entries of ZᵀWZ between factors, one for each distinct pair of levels.

Those may be nearly as many as the rows. So they are summed in runs, which beyond a budget go to temporary files and are
merged from there, as in an external sort.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from basisfit.accumulate.levels import loops
from basisfit.core.arrays import Indices, Vector, read_only
from basisfit.core.record import record
from basisfit.core.scratch import is_stowed, release, stowed
from basisfit.core.sparse import BLOCK_ENTRIES, SparseRows, even_spans

#: Entries are listed as they come until they are the first number. Memory holds up to the second number of sums.
MOST_LOOSE, MOST_HELD = 1 << 20, 1 << 21
#: Runs in files are merged once they are so many, or the later ones have the second number times the first's entries.
MOST_RUNS, MOST_GROWTH = 48, 3

#: Rows, columns and values, whose places may repeat.
Loose = tuple[Indices, Indices, Vector]


@record
class Pairs:
    """A sparse matrix, as the sum of its parts."""

    shape: tuple[int, int]
    loose: tuple[Loose, ...] = ()
    runs: tuple[SparseRows, ...] = ()

    def __add__(self, other: "Pairs") -> "Pairs":
        both = Pairs(self.shape, self.loose + other.loose, self.runs + other.runs)
        if sum(len(each[0]) for each in both.loose) < MOST_LOOSE and len(both.runs) < MOST_RUNS:
            return both
        first, *later = runs = both._all_runs()
        grown = sum(len(run.values) for run in later) > MOST_GROWTH * len(first.values)
        if not is_stowed(first.values) or grown or len(runs) >= MOST_RUNS:
            return Pairs(self.shape, (), (_merged(runs),))
        return Pairs(self.shape, (), tuple(run if is_stowed(run.values) else _stowed(run) for run in runs))

    def total(self) -> SparseRows:
        runs = self._all_runs()
        return _merged(runs) if runs else SparseRows.empty(*self.shape)

    def _all_runs(self) -> list[SparseRows]:
        return [*self.runs, _summed(self.loose, *self.shape)] if self.loose else [*self.runs]


def _summed(loose: Sequence[Loose], height: int, width: int) -> SparseRows:
    starts, count = np.zeros(height + 2, np.intp), sum(len(each[0]) for each in loose)
    for rows, _, _ in loose:
        loops.count_rows(read_only(rows), starts[2:])
    np.cumsum(starts, out=starts)
    columns, values = np.empty(count, np.int32), np.empty(count)
    for each in loose:
        loops.deal_rows(*map(read_only, each), starts[1:], columns, values)
    loops.add_repeats(starts := starts[:-1], columns, values, np.full(width, -1, np.intp))
    kept = slice(starts[-1])
    if 2 * starts[-1] < count:
        return SparseRows(starts, columns[kept].copy(), values[kept].copy(), width)
    return SparseRows(starts, columns[kept], values[kept], width)


def _stowed(run: SparseRows) -> SparseRows:
    arrays = run.arrays
    starts, columns, values = stowed([arrays], [each.dtype for each in arrays], list(map(len, arrays)))
    return SparseRows(starts, columns, values, run.width)


def _merged(runs: list[SparseRows]) -> SparseRows:
    """In a file, if any of them is, or if they have too many entries to hold."""
    if len(runs) == 1:
        return runs[0]
    width, before = runs[0].width, np.zeros(runs[0].height + 1, np.intp)
    for run in runs:
        before += run.starts
        release(run.values)
    counts = np.zeros_like(before)

    def bands() -> Iterator[tuple[Indices, Vector]]:
        for rows in even_spans(before, max(BLOCK_ENTRIES, width)):
            height = rows.stop - rows.start
            band = _summed([_loosened(run, rows) for run in runs], height, width)
            counts[1:][rows] = np.diff(band.starts)
            yield band.columns, band.values

    most = int(before[-1])
    if any(is_stowed(run.values) for run in runs):
        columns, values = stowed(bands(), (np.int32, float), (most, most))
        return SparseRows(counts.cumsum(), columns, values, width)
    columns, values, end = np.empty(most, np.int32), np.empty(most), 0
    for band in bands():
        entries = slice(end, end := end + len(band[0]))
        columns[entries], values[entries] = band
    found = SparseRows(counts.cumsum(), columns[:end], values[:end], width)
    return _stowed(found) if end > MOST_HELD else found


def _loosened(run: SparseRows, rows: slice) -> Loose:
    part = run[rows]
    found = np.arange(part.height, dtype=np.int32).repeat(np.diff(part.starts))
    columns, values = part.columns.copy(), part.values.copy()
    release(run.values)
    return found, columns, values
