"""A table that is read block by block on each pass, or just once if its used columns are small enough."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from basisfit.core.arrays import spans
from basisfit.data.columns import Column, Kind, Labels, Times
from basisfit.data.table import CHUNK_ROWS, Chunk, Piece, RowError, Table, Wanted
from basisfit.errors import BasisfitError
from basisfit.io.parsing import LabelParser, NumberParser, Parser
from basisfit.io.series import stored_polars
from basisfit.io.settling import Spelling
from basisfit.io.source import Block, Places, Source

Key = tuple[str, Kind]


class StreamedTable(Table):
    #: Whatever must live as long as the table, such as the temporary copy of a stream.
    owner: object = None

    def __init__(self, source: Source, parsers: dict[Key, Parser] | None = None) -> None:
        """`parsers` come from the whole table, where this is one part of it."""
        self.source, self.names, self.rows = source, source.names, source.rows
        self.notes = tuple(source.notes)
        self._parsers = parsers or {}
        self._budget = source.worth_keeping if parsers is None else -1
        self._spellings: dict[str, Spelling] = {}
        #: Each block's size and, for some columns, each block's values, once a pass has finished.
        self._sizes: list[int] | None = None
        self._kept: dict[Key, list[Column]] = {}
        #: The places of the blocks seen so far, by their first row, and the row after them.
        self._places: dict[int, Places] = {}
        self._seen = 0

    def find(self, name: str) -> str:
        try:
            return super().find(name)
        except BasisfitError as error:
            for alias, known in self.source.aliases.items():
                if alias.casefold() == name.strip().casefold():
                    return known
            # A missing name is most often the sign of a header that was not found.
            raise BasisfitError(
                " ".join([str(error), *(f"Reading {note}." for note in self.source.notes)])
            ) from None

    def kind(self, name: str) -> Kind:
        if (dtype := self.source.dtype(name := self.find(name))) == pl.String:
            return self._spelling(name).kind
        return stored_polars(name, pl.Series(dtype=dtype)).kind

    def parsers(self, wanted: Wanted) -> dict[Key, Parser]:
        """A parser for each wanted column of text."""
        for name, kind in wanted:
            if (name, kind) not in self._parsers and self.source.dtype(name) == pl.String:
                self._parsers[name, kind] = self._spelling(name).parser(kind)
                for note in self._spelling(name).notes:
                    self.note(note)
        return self._parsers

    def keep_as_written(self, name: str) -> None:
        self._parsers[name, "label"], self._kept = LabelParser(from_file=False), {}

    def pieces(self, wanted: Wanted, rows: int = CHUNK_ROWS) -> Iterator[Piece]:
        wanted = [(name if name in self.names else self.find(name), kind) for name, kind in wanted]
        start = 0
        for size, columns in self._columns(wanted):
            for span in spans(size, rows) if size else ():
                yield partial(_chunk, columns, span, start)
            start += size
        if not start:
            nothing = [pl.Series(dtype=self.source.dtype(name)) for name, _ in wanted]
            yield partial(Chunk, self._converted(wanted, Block(nothing, 0), 0), 0, 0)

    def locate(self, row: int) -> str:
        if place := self.source.locate(row):
            return place
        if row >= self._seen:
            next((start for start, block in self._blocks([], ()) if row < start + block.size), None)
        starts = sorted(self._places)
        if not starts or row >= self._seen:
            return super().locate(row)
        start = starts[bisect_right(starts, row) - 1]
        return self._places[start].name(row - start)

    def _spelling(self, name: str) -> Spelling:
        if name not in self._spellings:
            self._spellings[name] = Spelling(name, partial(_cells, self.source, name), self.source.hints)
        return self._spellings[name]

    def _blocks(self, names: Sequence[str], numbers: Sequence[str]) -> Iterator[tuple[int, Block]]:
        start = 0
        for block in self.source.blocks(names, numbers):
            if block.places and block.size:
                self._places[start] = block.places
            self._seen = max(self._seen, start + block.size)
            for note in block.notes:
                self.note(note)
            yield start, block
            start += block.size
        if self.rows not in (None, start):
            raise BasisfitError(
                f"the data changed from {self.rows} rows to {start} between passes. Fit a copy."
            )
        self.rows = start

    def _columns(self, wanted: Wanted) -> Iterator[tuple[int, list[Column]]]:
        if self._sizes is not None and all(key in self._kept for key in wanted):
            yield from ((size, [self._kept[key][i] for key in wanted]) for i, size in enumerate(self._sizes))
            return
        parsers = self.parsers(wanted)
        as_text = {name for name, kind in wanted if parsers.get((name, kind)) != NumberParser(name)}
        names = [name for name, _ in wanted]
        self._kept = {}
        sizes, kept, spent = [], [], 0 if 8 * len(wanted) * (self.rows or 0) <= self._budget else np.inf
        for start, block in self._blocks(names, [name for name in names if name not in as_text]):
            columns = self._converted(wanted, block, start)
            sizes.append(block.size)
            kept.append(columns)
            spent += sum(map(_weight, columns))
            if spent > self._budget:
                kept.clear()
            yield block.size, columns
        self._sizes = sizes
        if spent <= self._budget:
            self._kept = {key: [columns[i] for columns in kept] for i, key in enumerate(wanted)}

    def _converted(self, wanted: Wanted, block: Block, start: int) -> list[Column]:
        columns = []
        for (name, kind), cells in zip(wanted, block.columns, strict=True):
            try:
                if cells.dtype == pl.String and (name, kind) in self._parsers:
                    columns.append(self._parsers[name, kind](cells))
                    continue
                stored = stored_polars(name, cells)
                columns.append(stored.reader(kind)(slice(0, block.size)))
            except RowError as error:
                raise error.moved(start) from None
            if stored.note:
                self.note(stored.note)
        return columns


def _chunk(columns: Sequence[Column], span: slice, start: int) -> Chunk:
    return Chunk([column[span] for column in columns], start + span.start, span.stop - span.start)


def _cells(source: Source, name: str) -> Iterator[pl.Series]:
    yield pl.Series(source.head(name), dtype=pl.String)
    for block in source.blocks([name]):
        yield block.columns[0]


def _weight(column: Column) -> int:
    """About how many bytes it takes."""
    if isinstance(column, Labels):
        return column.codes.nbytes + 64 * len(column.levels)
    return (column.instants if isinstance(column, Times) else column).nbytes
