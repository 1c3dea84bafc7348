"""Columns that follow from the order of the rows: their numbers, and the runs in which a time starts again."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.data.columns import Column, Kind, Times, number_labels
from basisfit.data.table import Chunk, Rewritten, Table, Wanted, folded

#: The column of each row's run is named by this and the name of the time.
RUN_OF = "run_of_"
ROW_NUMBER = "row_number"
#: So many rows show whether they are shuffled.
FIRST_ROWS = 12
#: For each restart a time takes over this many steps forward.
LEAST_STEPS = 1.9
#: It usually goes back by over this many of them, and this share of its range. Less is rows out of place.
LEAST_RETURN, LEAST_SHARE = 1.5, 0.2
#: A sweep that turns back usually takes this many steps, over this share of the range.
SWEEP_STEPS, SWEEP_SHARE = 5, 0.5


def is_shuffled(first: Sequence[Any]) -> bool:
    """A quick look at a column's first values, by which they take several steps each way."""
    return 2 < sum(map(operator.lt, first, first[1:])) < sum(map(operator.ne, first, first[1:])) - 2


def restarts(times: Vector) -> bool:
    """Whether these times go one way in runs of three or more, and then jump back. Or sweep up and down."""
    steps = times[1:] - times[:-1]
    fewer, more = sorted([np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)])
    if not fewer:
        return False
    if _sweeps(times, steps):
        return True
    if more <= LEAST_STEPS * fewer:
        return False
    back, forth = sorted([steps[steps > 0], -steps[steps < 0]], key=len)
    return bool(np.median(back) > max(LEAST_RETURN * np.median(forth), LEAST_SHARE * np.ptp(times)))


def _sweeps(times: Vector, steps: Vector) -> bool:
    moves = steps.nonzero()[0]
    rising = steps[moves] > 0
    turns = (rising[1:] != rising[:-1]).nonzero()[0] + 1
    if SWEEP_STEPS * (len(turns) + 1) > len(moves):
        return False
    ends = times[np.concatenate([[0], moves[turns], [-1]])]
    return bool(np.quantile(np.abs(np.diff(ends)), 0.3, method="lower") > SWEEP_SHARE * np.ptp(times))


def row_number(table: Table) -> str:
    """The name of the column that numbers the rows, which none of the table's own has."""
    taken, name = set(map(folded, table.names)), ROW_NUMBER
    while name in taken:
        name += "_"
    return name


class Numbered(Rewritten):
    """A table with one more column, which numbers its rows, or else the runs of a `time`. That takes a pass."""

    def __init__(self, table: Table, time: str | None = None) -> None:
        self.name = row_number(table) if time is None else RUN_OF + time
        super().__init__(table, [self.name])
        self.starts = None if time is None else _starts(table, time)

    def kind(self, name: str) -> Kind:
        return self.table.kind(name) if name != self.name else "number" if self.starts is None else "label"

    def rewriting(self, wanted: Wanted) -> tuple[Wanted, Callable[[Chunk], Chunk]]:
        added = [kind if name == self.name else None for name, kind in wanted]
        return [key for key in wanted if key[0] != self.name], partial(_numbered, added, self.starts)


def _numbered(added: list[Kind | None], starts: Indices | None, chunk: Chunk) -> Chunk:
    own = iter(chunk.columns)

    def column(kind: Kind | None) -> Column:
        if kind is None:
            return next(own)
        rows = np.arange(chunk.start, chunk.start + chunk.size, dtype=float)
        numbers = rows if starts is None else starts.searchsorted(rows, "right")
        return number_labels(numbers) if kind == "label" else np.asarray(numbers, float)

    return Chunk(list(map(column, added)), chunk.start, chunk.size)


def _starts(table: Table, time: str) -> Indices:
    """The first row of each run but the first. A run lasts while the time goes the way of its first step."""
    turns, rows_of_turns = [np.empty(0, np.intp)], [np.empty(0, np.intp)]
    last, way, moved = np.empty(0), np.empty(0, bool), 0
    for chunk in table.chunks([(time, "time" if table.kind(time) == "time" else "number")]):
        column = chunk.columns[0]
        if isinstance(column, Times):
            column = (column.instants - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        assert isinstance(column, np.ndarray)
        rows = np.flatnonzero(np.isfinite(column))
        times = np.append(last, column[rows])
        moves = np.flatnonzero(steps := np.diff(times))
        rising = np.append(way, steps[moves] > 0)
        turned = np.flatnonzero(np.diff(rising)) + 1 - len(way)
        turns.append(moved + turned)
        rows_of_turns.append(chunk.start + rows[moves[turned] + 1 - len(last)])
        last, way, moved = times[-1:], rising[-1:], moved + len(moves)
    # Of turns at successive moves, every other one is the first step of the run that has just started.
    at = np.concatenate(turns)
    first = np.maximum.accumulate(np.where(np.diff(at, prepend=-2) > 1, at, 0))
    return np.concatenate(rows_of_turns)[(at - first) % 2 == 0]
