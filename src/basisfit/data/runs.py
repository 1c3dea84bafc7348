"""Runs that are stacked in one table, with nothing to part them but a time that starts again."""

from collections.abc import Callable
from functools import partial

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.data.columns import Kind, Times, number_labels
from basisfit.data.table import Chunk, Rewritten, Table, Wanted

#: The column of each row's run is named by this and the name of the time.
RUN_OF = "run_of_"
#: For each restart a time takes over this many steps forward.
LEAST_STEPS = 1.9
#: It usually goes back by over this many of them, and this share of its range. Less is rows out of place.
LEAST_RETURN, LEAST_SHARE = 1.5, 0.2


def restarts(times: Vector) -> bool:
    """Whether these times go one way in runs of three or more, and then jump back."""
    steps = times[1:] - times[:-1]
    fewer, more = sorted([np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)])
    if not fewer or more <= LEAST_STEPS * fewer:
        return False
    back, forth = sorted([steps[steps > 0], -steps[steps < 0]], key=len)
    return bool(np.median(back) > max(LEAST_RETURN * np.median(forth), LEAST_SHARE * np.ptp(times)))


class WithRuns(Rewritten):
    """A table with one more column, which counts how often the `time` has gone back. That takes a pass."""

    def __init__(self, table: Table, time: str) -> None:
        self.name = RUN_OF + time
        super().__init__(table, [self.name])
        self.starts = _starts(table, time)

    def kind(self, name: str) -> Kind:
        return "label" if name == self.name else self.table.kind(name)

    def rewriting(self, wanted: Wanted) -> tuple[Wanted, Callable[[Chunk], Chunk]]:
        added = [name == self.name for name, _ in wanted]
        return [key for key in wanted if key[0] != self.name], partial(_numbered, added, self.starts)


def _numbered(added: list[bool], starts: Indices, chunk: Chunk) -> Chunk:
    if not any(added):
        return chunk
    runs = number_labels(starts.searchsorted(chunk.start + np.arange(chunk.size), "right"))
    own = iter(chunk.columns)
    return Chunk([runs if each else next(own) for each in added], chunk.start, chunk.size)


def _starts(table: Table, time: str) -> Indices:
    """The first row of each run but the first. The first chunk with any step tells which way is forward."""
    starts, last, direction = [np.empty(0, np.intp)], np.empty(0), 0.0
    for chunk in table.chunks([(time, "time" if table.kind(time) == "time" else "number")]):
        column = chunk.columns[0]
        if isinstance(column, Times):
            column = (column.instants - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        assert isinstance(column, np.ndarray)
        rows = np.flatnonzero(np.isfinite(column))
        times = np.append(last, column[rows])
        steps = np.sign(np.diff(times))
        direction = direction or np.sign(steps.sum())
        starts.append(chunk.start + rows[1 - len(last) :][direction * steps < 0])
        last = times[-1:]
    return np.concatenate(starts)
