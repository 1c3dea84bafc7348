"""The kinds of table that Dask can work on: its frames and arrays, files, and those with more columns."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np

from basisfit.data.columns import Kind, Labels
from basisfit.data.table import CHUNK_ROWS, Overlay, Piece, Table, Wanted, distinct_names
from basisfit.errors import BasisfitError
from basisfit.io.cells.shapes import SAMPLE_CELLS
from basisfit.io.cluster.passes import ClusterTable, Partitions, constant, task
from basisfit.io.joined import JoinedTable
from basisfit.io.memory import table as memory
from basisfit.io.memory.table import MemoryTable, array_names, from_array, from_columns, from_frame
from basisfit.io.memory.text import Text
from basisfit.io.memory.values import as_array, is_single, library


class DaskArray(ClusterTable):
    named = False

    def __init__(self, array: Any, names: Sequence[str] | None) -> None:
        if array.ndim not in (1, 2):
            raise BasisfitError(f"the data have shape {array.shape}. Reshape them to (rows, columns).")
        self.array = _measured(array).rechunk({1: -1}) if array.ndim == 2 else _measured(array)
        self.names = tuple(array_names(self.array.shape[1] if array.ndim == 2 else None, names))
        self.rows = len(self.array)

    def kind(self, name: str) -> Kind:
        if self.array.dtype.kind in "OUS":
            return from_array(self.array[:SAMPLE_CELLS].compute(), self.names).kind(name)
        return from_columns({name: np.empty(0, self.array.dtype)}).kind(name)

    def partitions(self, wanted: Wanted) -> Partitions:
        blocks = self.array.to_delayed().ravel()
        return Partitions([task(from_array, block, self.names) for block in blocks], self.array.chunks[0])


class DaskFrame(ClusterTable):
    def __init__(self, frame: Any) -> None:
        self.names, self.notes = distinct_names(frame.columns)
        self.frame, self.rows = frame, None
        self._labels = dict(zip(self.names, frame.columns, strict=True))
        self._parts: dict[tuple[str, ...], tuple[list[Any], list[int]]] = {}
        self._heads: dict[str, MemoryTable] = {}
        self._spellings: dict[str, Any] = {}
        self._parser = cache(lambda name, kind: self._spelling(name).parser(kind))

    def kind(self, name: str) -> Kind:
        kind = self._head(name := self.find(name)).kind(name)
        if kind == "label" and self._categories(name) is None and self._is_text(name):
            return self._spelling(name).kind  # Digits are codes only if no later partition holds a slip.
        return kind

    def partitions(self, wanted: Wanted) -> Partitions:
        names = tuple(dict.fromkeys(name for name, _ in wanted)) or self.names[:1]
        # Dask may cut the frame differently for each choice of columns, so each is counted.
        if (known := next((key for key in self._parts if set(names) <= set(key)), None)) is None:
            frames = self.frame[[self._labels[name] for name in names]].to_delayed()
            self._parts[known := names] = frames, self.count([task(from_frame, f, "pandas") for f in frames])
        frames, sizes = self._parts[known]
        parsers = {n: self._parser(n, kind) for n, kind in wanted if kind != "label" and self._is_text(n)}
        self.note(*(note for spelling in self._spellings.values() for note in spelling.notes))
        unordered = [name for name in names if not getattr(self._categories(name), "known", True)]
        opener = constant(partial(_open_partition, parsers, unordered))
        return Partitions([task(_call, opener, frame) for frame in frames], sizes)

    def _categories(self, name: str) -> Any:
        column = self.frame[self._labels[name]]
        return column.cat if column.dtype == "category" else None

    def _filled(self, name: str, most: int | None) -> Iterator[Any]:
        """The column's values, one partition at a time."""
        for part in self.frame[self._labels[name]].dropna().to_delayed():
            (values,) = self.compute([part.head(most) if most else part.drop_duplicates()])
            if len(values):
                yield values

    def _head(self, name: str) -> MemoryTable:
        """Enough of the column to tell its kind."""
        if name not in self._heads:
            values = self.frame._meta[self._labels[name]]
            if values.dtype.kind in "OU" and self._categories(name) is None:
                values = next(self._filled(name, SAMPLE_CELLS), values)
            self._heads[name] = from_columns({name: values})
        return self._heads[name]

    def _is_text(self, name: str) -> bool:
        return isinstance(self._head(name).stored(name), Text)

    def _spelling(self, name: str) -> Any:
        """For text, that of the whole column: one partition may leave it in doubt."""
        if name not in self._spellings:
            import polars as pl

            from basisfit.io.cells.spelling import Spelling

            def batches() -> Iterator[pl.Series]:
                for values in chain(islice(self._filled(name, SAMPLE_CELLS), 1), self._filled(name, None)):
                    yield pl.Series(values.astype(str).tolist(), dtype=pl.String)

            self._spellings[name] = Spelling(name, batches)
        return self._spellings[name]


class FilesOnCluster(Overlay, ClusterTable):
    """Files that the workers see at the same path. Their layout and spelling are settled here."""

    table: Any

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.parts = self.table.source.split()
        self._sizes = [part.rows for part in self.parts if part.rows is not None]

    def pieces(self, wanted: Wanted, rows: int = CHUNK_ROWS) -> Iterator[Piece]:
        return self.table.pieces(wanted, rows)

    def partitions(self, wanted: Wanted) -> Partitions:
        opener: Any = type(self.table)
        parsers = self.table.parsers(wanted)
        tables = [task(_call, constant(partial(opener, part, self.options, parsers))) for part in self.parts]
        if len(self._sizes) < len(tables):
            self._sizes = self.count(tables)
        self.table.rows = self.rows
        self.note()
        return Partitions(tables, self._sizes)


class JoinedOnCluster(Overlay, ClusterTable):
    """More columns, from Dask or from memory, cut as the table is and matched by position."""

    table: ClusterTable

    def __init__(self, table: ClusterTable, columns: Mapping[str, Any]) -> None:
        super().__init__(table, columns)
        self.client, self.columns = table.client, {name: _sliceable(name, v) for name, v in columns.items()}
        self._check_lengths()

    def kind(self, name: str) -> Kind:
        if name not in self.columns:
            return self.table.kind(name)
        values = self.columns[name]
        alone = DaskArray(values, [name]) if library(values) == "dask" else from_columns({name: values})
        return alone.kind(name)

    def partitions(self, wanted: Wanted) -> Partitions:
        own = self.table.partitions([key for key in wanted if key[0] not in self.columns])
        self.rows = sum(own.sizes)
        self._check_lengths()
        names = [name for name in self.columns if name in dict(wanted)]
        cuts = [_cut(self.columns[name], own) for name in names]
        tables = [task(_join, names, *parts) for parts in zip(own.tables, *cuts, strict=True)]
        return Partitions(tables, own.sizes)

    def _check_lengths(self) -> None:
        for name, values in self.columns.items():
            if self.rows is not None and not is_single(values) and len(values) != self.rows:
                raise memory.unequal_lengths(name, len(values), "the data", self.rows)


def open_dask(data: Any, names: Sequence[str] | None) -> ClusterTable:
    if hasattr(data, "to_dask_array"):
        if data.ndim == 2:
            return DaskFrame(data)
        table = DaskFrame(data.to_frame(array_names(None, names)[0]))
        table.named = False
        return table
    if not hasattr(data, "rechunk"):
        raise BasisfitError(f"cannot fit a Dask {type(data).__name__}. Give a Dask DataFrame or array.")
    return DaskArray(data, names)


def _call(function: Any, *arguments: Any) -> Table | BasisfitError:
    try:
        return function(*arguments)
    except BasisfitError as error:
        return error


def _open_partition(parsers: Mapping[str, Any], unordered: Sequence[str], frame: Any) -> Table:
    table = from_frame(frame, "pandas")
    for name in (*parsers, *unordered):
        if isinstance(column := table.stored(name), Text):
            column.parser = parsers.get(name)
            if name in unordered:  # Each partition found its own categories, so their order means nothing.
                column.labels = Labels(column.labels.codes, column.labels.levels)
    return table


def _join(names: Sequence[str], table: Table | BasisfitError, *values: Any) -> Table | BasisfitError:
    if isinstance(table, BasisfitError):
        return table
    columns = dict(zip(names, values, strict=True))
    return memory.extended(table, columns) if isinstance(table, MemoryTable) else JoinedTable(table, columns)


def _measured(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _sliceable(name: str, values: Any) -> Any:
    if library(values) != "dask":
        return values if is_single(values) else as_array(values, repr(name))
    array = values.to_dask_array(lengths=True) if hasattr(values, "to_dask_array") else _measured(values)
    if array.shape[1:] not in ((), (1,)):
        raise BasisfitError(f"{name!r} has shape {array.shape}, but must be one column.")
    return array.compute() if array.ndim == 0 else array.reshape(-1)


def _cut(values: Any, like: Partitions) -> Sequence[Any]:
    if is_single(values):
        return [constant(values)] * len(like.sizes)
    if library(values) == "dask":
        return list(values.rechunk((tuple(like.sizes),)).to_delayed())
    return [constant(part) for part in np.split(values, like.starts[1:])]
