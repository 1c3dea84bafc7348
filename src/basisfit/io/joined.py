"""A streamed table with more columns from memory, matched by position."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from basisfit.data.columns import Kind
from basisfit.data.table import CHUNK_ROWS, Chunk, Overlay, Piece, Table, Wanted
from basisfit.io.memory.stored import Reader
from basisfit.io.memory.table import from_columns, unequal_lengths
from basisfit.io.memory.values import is_single


class JoinedTable(Overlay):
    def __init__(self, table: Table, columns: Mapping[str, Any]) -> None:
        super().__init__(table, columns)
        self.extra = from_columns(columns, table)
        #: A column whose length the table must have.
        self.measure = next((name for name, values in columns.items() if not is_single(values)), None)
        self.singles = {name: values for name, values in columns.items() if is_single(values)}

    def kind(self, name: str) -> Kind:
        return (self.extra if name in self.extra.names else self.table).kind(name)

    def pieces(self, wanted: Wanted, rows: int = CHUNK_ROWS) -> Iterator[Piece]:
        readers = [self._reader(name, kind) for name, kind in wanted]
        for piece in self.table.pieces([key for key in wanted if key[0] not in self.extra.names], rows):
            yield partial(self._join, piece, readers)
        if self.measure and self.table.rows != self.extra.rows:
            raise unequal_lengths(self.measure, self.extra.rows, "the data", self.table.rows or 0)
        self.rows = self.table.rows
        self.note(*self.extra.notes)

    def _reader(self, name: str, kind: Kind) -> Reader | None:
        if name in self.singles:
            single = from_columns({name: self.singles[name]}).readers([(name, kind)])[0](slice(0, 1))
            return lambda span: single[np.zeros(span.stop - span.start, np.intp)]
        return self.extra.readers([(name, kind)])[0] if name in self.extra.names else None

    def _join(self, piece: Piece, readers: list[Reader | None]) -> Chunk:
        chunk = piece()
        span = slice(chunk.start, chunk.start + chunk.size)
        if self.measure and span.stop > self.extra.rows:
            rows = self.table.rows or f"{span.stop} or more"
            raise unequal_lengths(self.measure, self.extra.rows, "the data", rows)
        own = iter(chunk.columns)
        return Chunk([read(span) if read else next(own) for read in readers], chunk.start, chunk.size)
