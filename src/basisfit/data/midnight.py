"""Times of day in a log that runs past midnight."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.data.columns import Column, Kind, Labels, Times, level_text
from basisfit.data.dates import CLOCK_DAY, DAY_SECONDS, Origin, is_clock, wall_clock
from basisfit.data.table import Chunk, Rewritten, Table, Wanted
from basisfit.errors import BasisfitError

_DAY = DAY_SECONDS * 10**6
#: Of a wider table, only this many columns are searched for dates and labels that mark the days.
MOST_COLUMNS = 100


@dataclass(frozen=True)
class _Log:
    #: The first row past each midnight.
    midnights: Indices
    #: 1, or −1 if the newest row comes first.
    direction: int
    #: Its first and last time, in days.
    span: tuple[float, float]


def unwrapped(table: Table, names: Collection[str], factors: Collection[str]) -> Table:
    """The table with a day added at each midnight, in those of these columns that read as one log."""
    if table.options and is_clock(table.options.date_format):
        return table
    for name in names:
        log = _log(table, name, 1) or _log(table, name, -1)
        if log and not _starts_anew(table, name, factors, log.midnights):
            table.note(
                f"the times in column {name!r} pass midnight at {table.locate(int(log.midnights[0]))}, so they "
                "were read as one log. To keep them as times of day, give their format with --date-format "
                "(date_format= in bf.read), such as '%H:%M:%S'"
            )
            table = _Unwrapped(table, name, log)
    return table


def _log(table: Table, name: str, direction: int) -> _Log | None:
    """None unless each step against this direction is, modulo a day, at most twice the median step in it."""
    forward: Counter[int] = Counter()
    midnights: list[int] = []
    longest, first, last = 0, None, np.empty(0, np.int64)
    for chunk in table.chunks([(name, "time")]):
        times = chunk.columns[0]
        if not isinstance(times, Times) or not times.clock or times.log:
            return None
        rows = np.flatnonzero(~times.missing())
        ticks = np.append(last, times.instants[rows].astype("M8[us]").view(np.int64))
        steps, rows = direction * np.diff(ticks), rows[1 - len(last) :]
        longest = max(longest, (steps[steps < 0] + _DAY).max(initial=0))
        # Shuffled times step so far that their median would excuse anything.
        if 2 * longest > _DAY or (ticks > _DAY).any():
            return None
        midnights += (chunk.start + rows[steps < 0]).tolist()
        sizes, counts = np.unique(steps[steps > 0], return_counts=True)
        forward.update(dict(zip(sizes.tolist(), counts.tolist(), strict=True)))
        first, last = (ticks[0] if first is None and len(ticks) else first), ticks[-1:]
    if not midnights or not forward:
        return None
    sizes, counts = np.array(sorted(forward.items())).T
    middle = np.cumsum(counts).searchsorted([(counts.sum() + 1) // 2, counts.sum() // 2 + 1])
    if longest > sizes[middle].sum():
        table.note(
            f"the times in column {name!r} go back at {table.locate(midnights[0])}, but not as a steady log does "
            "at midnight, so they were read as times of one day. If they are not, give their dates too"
        )
        return None
    start, end = np.array([first, last[0]])[::direction]
    ends = Origin(CLOCK_DAY).days(Times(np.array([start, end + _DAY * len(midnights)]).astype("M8[us]")))
    return _Log(np.array(midnights), direction, (float(ends[0]), float(ends[1])))


def _starts_anew(table: Table, clock: str, factors: Collection[str], midnights: Indices) -> bool:
    """Whether a date or a label changes at a midnight, and not at most other rows too."""
    kinds: dict[str, Kind] = dict.fromkeys(factors, "label")
    for name in [name for name in table.names[:MOST_COLUMNS] if name != clock and name not in kinds]:
        try:
            if (kind := table.kind(name)) != "number":
                kinds[name] = kind
        except BasisfitError:
            continue  # A column that the model does not use may hold anything.
    for name, kind in kinds.items():
        try:
            there, elsewhere, rows = _changes(table, name, kind, midnights)
        except BasisfitError:  # Dates such as 01/02/2024 are in doubt, but still change.
            there, elsewhere, rows = _changes(table, name, "label", midnights)
        if there and 2 * elsewhere < rows - len(midnights):
            return True
    return False


def _changes(table: Table, name: str, kind: Kind, midnights: Indices) -> tuple[int, int, int]:
    """How often the column changes at these rows and at the others, and how many rows there are."""
    there = total = rows = 0
    last = np.empty(0, np.int64)
    for chunk in table.chunks([(name, kind)]):
        keys = np.append(last, _keys(chunk.columns[0]))
        changed = chunk.start + 1 - len(last) + np.flatnonzero(np.diff(keys))
        there, total = there + int(np.isin(changed, midnights).sum()), total + len(changed)
        rows, last = rows + chunk.size, keys[-1:]
    return there, total - there, rows


def _keys(column: Column) -> Vector:
    """Numbers that are equal where the label or the day is."""
    if isinstance(column, Labels):
        return np.array([*(hash(level_text(level)) for level in column.levels), 0])[column.codes]
    assert isinstance(column, Times)
    return wall_clock(column).astype("M8[D]").view(np.int64)


class _Unwrapped(Rewritten):
    def __init__(self, table: Table, name: str, log: _Log) -> None:
        super().__init__(table)
        self.name, self.log = name, log

    def rewriting(self, wanted: Wanted) -> tuple[Wanted, Callable[[Chunk], Chunk]]:
        return wanted, _shifter(wanted, self.name, self.log)


def _shifter(wanted: Wanted, name: str, log: _Log) -> Callable[[Chunk], Chunk]:
    def shift(chunk: Chunk) -> Chunk:
        passed = log.midnights.searchsorted(chunk.start + np.arange(chunk.size), "right")
        days = (passed if log.direction > 0 else len(log.midnights) - passed).astype("m8[D]")
        columns: Sequence[Column] = [
            replace(column, instants=column.instants + days, log=log.span)
            if isinstance(column, Times) and key[0] == name
            else column
            for key, column in zip(wanted, chunk.columns, strict=True)
        ]
        return replace(chunk, columns=columns)

    return shift
