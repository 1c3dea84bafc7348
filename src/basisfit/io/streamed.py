"""A table that is read block by block on each pass, or just once if its used columns are small enough."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from basisfit.core.arrays import spans
from basisfit.core.forks import require_polars
from basisfit.data.columns import Column, Kind, Labels
from basisfit.data.table import CHUNK_ROWS, Chunk, Piece, ReadOptions, RowError, Table, Wanted
from basisfit.errors import BasisfitError
from basisfit.io.cells.numbers import LabelParser
from basisfit.io.cells.shapes import are_shuffled_dates
from basisfit.io.cells.spelling import Parser, Spelling
from basisfit.io.memory.series import stored_polars
from basisfit.io.memory.table import read_chunk
from basisfit.io.sources.source import Block, Source, stamp

Key = tuple[str, Kind]
Parsers = dict[Key, Parser]


class StreamedTable(Table):
    #: Whatever must live as long as the table, such as the temporary copy of a stream.
    owner: object = None

    def __init__(
        self, source: Source, options: ReadOptions | None = None, parsers: Parsers | None = None
    ) -> None:
        """`parsers` come from the whole table, where this is one part of it."""
        self.source, self.names, self.rows = source, source.names, source.rows
        self.notes, self.options = tuple(source.notes), options
        self._parsers = parsers or {}
        self._budget = source.worth_keeping if parsers is None else -1
        self._spellings: dict[str, Spelling] = {}
        #: Each block's size and, for some columns, the values of all or the first blocks, once a pass has finished.
        self._sizes: list[int] | None = None
        self._kept: dict[Key, list[Column]] = {}
        #: The last block that was searched for a row's place, after its first row.
        self._located = 0, Block([], 0)
        self._marks = [(name and self.find(name), mark) for name, mark in (options and options.na) or ()]

    def find(self, name: str) -> str:
        try:
            return super().find(name)
        except BasisfitError as error:
            # A missing name is most often the sign of a header that was not found.
            notes = "".join(f" Reading {note}." for note in self.source.notes)
            way = " --header (header= in bf.read) gives the header's line." if "the data" in notes else ""
            raise BasisfitError(f"{error}{notes}{way}") from None

    def kind(self, name: str) -> Kind:
        if (dtype := self.source.dtype(name := self.find(name))) == pl.String:
            return self._spelling(name).kind
        return stored_polars(name, pl.Series(dtype=dtype)).kind

    def unsorted(self, names: Sequence[str]) -> Sequence[str]:
        return [name for name in names if not (head := self.source.head(name)) or are_shuffled_dates(head)]

    def parsers(self, wanted: Wanted) -> Parsers:
        """A parser for each wanted column of text. Each pass starts here."""
        self._check_unchanged()
        for name, kind in wanted:
            if (name, kind) not in self._parsers and self.source.dtype(name) == pl.String:
                self._parsers[name, kind] = self._spelling(name).parser(kind)
                self.note(*self._spelling(name).notes)
        return self._parsers

    def keep_as_written(self, name: str) -> None:
        self._parsers[name, "label"], self._kept = LabelParser(from_file=False), {}

    def pieces(self, wanted: Wanted, rows: int = CHUNK_ROWS) -> Iterator[Piece]:
        wanted = [(name if name in self.names else self.find(name), kind) for name, kind in wanted]
        start = 0
        for size, columns in self._columns(wanted):
            for span in spans(size, rows) if size else ():
                yield partial(read_chunk, [column.__getitem__ for column in columns], span, start)
            start += size
        if not start:
            nothing = [pl.Series(dtype=self.source.dtype(name)) for name, _ in wanted]
            yield partial(Chunk, self._converted(wanted, Block(nothing, 0), 0), 0, 0)

    def locate(self, row: int) -> str:
        if place := self.source.locate(row):
            return place
        if not 0 <= row - self._located[0] < self._located[1].size:
            holding = ((start, block) for start, block in self._blocks([], ()) if row < start + block.size)
            self._located = next(holding, (0, Block([], 0)))
        start, block = self._located
        return block.place(row - start) if block.place else super().locate(row)

    def _spelling(self, name: str) -> Spelling:
        def cells() -> Iterator[pl.Series]:
            yield self._unmarked(name, pl.Series(source.head(name), dtype=pl.String))
            yield from (self._unmarked(name, block.columns[0]) for block in source.blocks([name]))

        source, options = self.source, self.options or ReadOptions()
        if name not in self._spellings:
            self._spellings[name] = Spelling(name, cells, options, source.separator, source.decimal)
        return self._spellings[name]

    def _unmarked(self, name: str, cells: pl.Series) -> pl.Series:
        """With null where the text is one of the user's marks. Numbers are also matched once they are parsed."""
        if cells.dtype.is_float() or not (marks := self._marks_of(name)):
            return cells
        return cells.clone().scatter(cells.cast(pl.String).str.strip_chars().is_in(marks).arg_true(), None)

    def _marks_of(self, name: str) -> list[str]:
        return [mark for column, mark in self._marks if column in (None, name)]

    def _check_unchanged(self) -> None:
        """A log that is still being written can be read, so long as one pass does."""
        for path, then in self.source.stamps.items() if self.rows is not None else ():
            if stamp(path) != then:
                raise BasisfitError(f"{path} changed between passes over its rows. Fit a copy.")

    def _blocks(
        self, names: Sequence[str], numbers: Sequence[str], start: int = 0
    ) -> Iterator[tuple[int, Block]]:
        require_polars()
        for block in (self.source.after(start) if start else self.source).blocks(names, numbers):
            self.note(*block.notes)
            yield start, replace(block, columns=list(map(self._unmarked, names, block.columns)))
            start += block.size
        self._check_unchanged()
        if self.rows not in (None, start):
            raise BasisfitError(f"the data went from {self.rows} rows to {start} between passes. Fit a copy.")
        self.rows = start

    def _columns(self, wanted: Wanted) -> Iterator[tuple[int, list[Column]]]:
        if self._sizes is None or not all(key in self._kept for key in wanted):
            yield from self._read_and_kept(wanted)
            return
        sizes = self._sizes[: len(self._kept[wanted[0]])] if wanted else self._sizes
        yield from ((size, [self._kept[key][i] for key in wanted]) for i, size in enumerate(sizes))
        if len(sizes) < len(self._sizes):
            yield from self._read(wanted, sum(sizes))

    def _read_and_kept(self, wanted: Wanted) -> Iterator[tuple[int, list[Column]]]:
        """Past the budget, the first blocks are still worth keeping if the source can skip them."""
        self._kept, skips = {}, self.source.can_skip
        hopeless = not skips and 8 * len(wanted) * (self.rows or 0) > self._budget
        sizes, kept, spent = [], [], np.inf if hopeless else 0
        for size, columns in self._read(wanted):
            sizes.append(size)
            spent += sum(map(_weight, columns))
            if spent <= self._budget:
                kept.append(columns)
            elif not skips:
                kept.clear()
            yield size, columns
        self._sizes = sizes
        if kept or spent <= self._budget:
            self._kept = {key: [columns[i] for columns in kept] for i, key in enumerate(wanted)}

    def _read(self, wanted: Wanted, first: int = 0) -> Iterator[tuple[int, list[Column]]]:
        parsers = self.parsers(wanted)
        as_text = {key[0] for key in wanted if not getattr(parsers.get(key), "is_plain", False)}
        names = [name for name, _ in wanted]
        for start, block in self._blocks(names, [name for name in names if name not in as_text], first):
            yield block.size, self._converted(wanted, block, start)

    def _converted(self, wanted: Wanted, block: Block, start: int) -> list[Column]:
        columns = []
        for (name, kind), cells in zip(wanted, block.columns, strict=True):
            try:
                if cells.dtype == pl.String and (name, kind) in self._parsers:
                    column = self._parsers[name, kind](cells)
                else:
                    column = (stored := stored_polars(name, cells)).reader(kind)(slice(0, block.size))
                    self.note(*stored.notes)
            except RowError as error:
                raise error.moved(start) from None
            if isinstance(column, np.ndarray) and (marks := self._marks_of(name)):
                codes = pl.Series(marks).str.replace(",", ".").cast(pl.Float64, strict=False)
                codes = codes.cast(cells.dtype) if cells.dtype.is_float() else codes
                column = np.where(np.isin(column, codes.to_numpy()), np.nan, column)
            columns.append(column)
        return columns


def _weight(column: Column) -> int:
    """About how many bytes it takes."""
    return 8 * len(column) + (64 * len(column.levels) if isinstance(column, Labels) else 0)
