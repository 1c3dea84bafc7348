"""A copy of the used columns, with the rows of each group."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import partial
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Vector, spans
from basisfit.core.record import record
from basisfit.data.batch import joined
from basisfit.data.codes import check_codes, extremes
from basisfit.data.columns import Column, Kind, Labels, Level, Times
from basisfit.data.table import CHUNK_ROWS, Chunk, Piece, Table, Wanted
from basisfit.errors import BasisfitError
from basisfit.io.memory import MemoryTable

#: Past this many values, a table that is not in memory is read again for each group, if those are few.
STREAMED_VALUES, FEW_GROUPS = 25_000_000, 50
MOST_VALUES = 500_000_000

#: A level, or with several columns one of each.
Key = Level | tuple[Level, ...]


@record
class Held:
    """Group i is keys[i], and has the rows order[starts[i] : starts[i + 1]]. No order is 0, 1, 2, …."""

    wanted: Wanted
    columns: Sequence[Column]
    keys: Sequence[Key]
    order: Indices | None
    starts: Indices
    #: Dates that the model does not use, as far as a search for noise has read them. None where that failed.
    dates: dict[str, Times | None] = field(default_factory=dict)

    @property
    def unlabelled(self) -> int:
        return len(self.columns[0]) - int(self.starts[-1])

    def positions(self, places: slice | Indices) -> slice | Indices:
        return places if self.order is None else self.order[places]

    def chunk(self, places: slice | Indices, start: int = 0) -> Chunk:
        rows = self.positions(places)
        columns = [column[rows] for column in self.columns]
        return Chunk(columns, start, len(columns[0]))

    def read_date(self, name: str, source: Table | None) -> Times | None:
        if name not in self.dates and source is not None:
            self.dates[name] = None
            with suppress(BasisfitError):
                self.dates[name] = joined([chunk.columns[0] for chunk in source.chunks([(name, "time")])])
        return self.dates.get(name)

    def without(self, dropped: Vector) -> "Held":
        order = np.arange(len(dropped)) if self.order is None else self.order
        kept = ~dropped[order]
        return replace(self, order=order[kept], starts=np.append(0, np.cumsum(kept))[self.starts])


class GroupTable(Table):
    """One group's rows. If the `source` is still at hand, it names their places and has their unused dates."""

    rows: int

    def __init__(self, held: Held, group: int, source: Table | None = None) -> None:
        self.held, self.source, self.first = held, source, int(held.starts[group])
        self.rows = int(held.starts[group + 1]) - self.first
        self.kinds: dict[str, Kind] = {**dict.fromkeys(held.dates, "time"), **dict(held.wanted)}
        self.names = tuple(dict.fromkeys([*(source.names if source else ()), *self.kinds]))

    def kind(self, name: str) -> Kind:
        """Of the unused columns only dates can be read, so the rest pass for numbers, which nothing seeks."""
        return self.kinds.get(name) or (
            "time" if self.source and self.source.kind(name) == "time" else "number"
        )

    def unsorted(self, names: Sequence[str]) -> Sequence[str]:
        return (
            names
            if self.source is None
            else self.source.unsorted([n for n in names if n in self.source.names])
        )

    def _column(self, key: tuple[str, Kind]) -> Column:
        if key in self.held.wanted:
            return self.held.columns[self.held.wanted.index(key)]
        if (date := self.held.read_date(key[0], self.source)) is None:
            raise BasisfitError(f"column {key[0]!r} cannot be read as dates.")
        return date

    def pieces(self, wanted: Wanted, rows: int = CHUNK_ROWS) -> Iterator[Piece]:
        held = replace(self.held, columns=list(map(self._column, wanted)))
        for span in spans(self.rows, rows):
            yield partial(held.chunk, slice(self.first + span.start, self.first + span.stop), span.start)

    def locate(self, row: int) -> str:
        position = self.first + row if self.held.order is None else int(self.held.order[self.first + row])
        return super().locate(position) if self.source is None else self.source.locate(position)


def hold(table: Table, wanted: Wanted, by: Sequence[str]) -> Held | None:
    """None if the table is better read again for each group."""
    in_memory, chunks, values = isinstance(table, MemoryTable), [], 0
    every = [*wanted, *labels_of(by)]
    for chunk in table.chunks(every, max(table.rows or 0, CHUNK_ROWS) if in_memory else CHUNK_ROWS):
        chunks.append(chunk)
        before, values = values, values + chunk.size * len(every)
        if not in_memory and before <= STREAMED_VALUES < values and len(keys_in(table, by)) <= FEW_GROUPS:
            return None
        if not in_memory and values > MOST_VALUES:
            raise BasisfitError(
                f"with more than {FEW_GROUPS} groups the used columns are held in memory, and the limit is "
                f"{MOST_VALUES:,} values. Split the data by group, and fit a part at a time."
            )
    parts = list(zip(*(chunk.columns for chunk in chunks), strict=True))
    keys, codes = _numbered([each[0] if len(each) == 1 else joined(each) for each in parts[len(wanted) :]])
    order = None
    if len(codes) and (codes[0] < 0 or (codes[1:] < codes[:-1]).any()):
        # NumPy sorts 16-bit keys by radix, which is several times faster.
        order = np.argsort(codes.astype(np.int16) if len(keys) < 2**15 else codes, kind="stable")
        ends = np.cumsum(np.bincount(codes + 1, minlength=len(keys) + 1))
        order, starts = order[ends[0] :], ends - ends[0]
    else:
        starts = codes.searchsorted(np.arange(len(keys) + 1))
    if not (present := np.diff(starts) > 0).all():
        keys, starts = [keys[i] for i in np.flatnonzero(present)], np.append(0, starts[1:][present])
    # Even one part is copied: it may be a view of the caller's data, which can change before a fit is asked for.
    columns = list(map(joined, parts[: len(wanted)]))
    check_codes(table, extremes(wanted, columns))
    return Held(wanted, columns, keys, order, starts)


def labels_of(by: Sequence[str]) -> Wanted:
    return [(name, "label") for name in by]


def keys_in(table: Table, by: Sequence[str]) -> list[Key]:
    """The groups, in order, from a pass that holds no rows."""

    def distinct(columns: Sequence[Any]) -> list[Any]:
        codes = _numbered(columns)[1]
        first = np.unique(codes, return_index=True)[1]
        return [column[first[codes[first] >= 0]] for column in columns]

    def merge(a: list[Any], b: list[Any]) -> list[Any]:
        return distinct([joined(pair) for pair in zip(a, b, strict=True)])

    keys, codes = _numbered(
        table.reduce(labels_of(by), lambda chunk: distinct(chunk.columns), merge, lambda _: None)
    )
    return [keys[code] for code in codes.tolist()]


def _numbered(columns: Sequence[Labels]) -> tuple[list[Any], Indices]:
    """The keys in sorted or declared order, some perhaps unused, and which each row has, or −1."""
    keys, codes = _in_order(columns[0])
    if len(columns) > 1:
        keys = [(key,) for key in keys]
    for levels, inner in map(_in_order, columns[1:]):
        labelled = (codes >= 0) & (inner >= 0)
        pairs, combined = np.unique((codes * len(levels) + inner)[labelled], return_inverse=True)
        keys = [(*keys[pair // len(levels)], levels[pair % len(levels)]) for pair in pairs.tolist()]
        codes = np.full(len(inner), -1)
        codes[labelled] = combined
    return keys, codes


def _in_order(labels: Labels) -> tuple[list[Any], Indices]:
    levels: list[Any] = list(labels.levels)
    mixed = len(set(map(type, levels))) > 1
    ordered = (
        levels
        if labels.declared
        else sorted(levels, key=(lambda v: (isinstance(v, str), v)) if mixed else None)
    )
    if ordered == levels:
        return levels, labels.codes.astype(np.intp, copy=False)
    ranks = {level: rank for rank, level in enumerate(ordered)}
    return ordered, np.array([*map(ranks.__getitem__, levels), -1])[labels.codes]
