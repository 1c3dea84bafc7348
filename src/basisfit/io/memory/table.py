"""Tables in memory. A column is not looked at until it is asked for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from basisfit.core.arrays import spans
from basisfit.data.columns import Kind
from basisfit.data.table import CHUNK_ROWS, Chunk, Piece, Table, Wanted, distinct_names, listed
from basisfit.errors import BasisfitError
from basisfit.io.cells.shapes import are_shuffled_dates
from basisfit.io.memory.series import stored
from basisfit.io.memory.stored import Reader, Stored
from basisfit.io.memory.values import as_array, is_single, library


class MemoryTable(Table):
    """`column(i)` gives the i-th column in any form that `stored` takes, or as a `Stored`."""

    rows: int
    #: Gives each column's type, where taking the column would be slow.
    dtypes: Callable[[], Sequence[Any]] | None = None
    #: The table that this one adds columns to.
    base: "MemoryTable | None" = None

    def __init__(
        self, names: Iterable[Any], rows: int, column: Callable[[int], Any], index: Any = None
    ) -> None:
        self.names, self.notes = distinct_names(names)
        self.rows, self.column = rows, column
        #: The pandas index of the rows, if they have one.
        self.index = index
        self._stored: dict[str, Stored] = {}

    def stored(self, name: str) -> Stored:
        if name not in self._stored:
            values = self.column(self.names.index(self.find(name)))
            self._stored[name] = values if isinstance(values, Stored) else stored(name, values, self.rows)
        return self._stored[name]

    def kind(self, name: str) -> Kind:
        return self.stored(name).kind

    def unsorted(self, names: Sequence[str]) -> Sequence[str]:
        if self.base is not None:
            return self.base.unsorted([name for name in names if name in self.base.names])
        dtypes = self.dtypes and self.dtypes()
        places = [i for i in map(self.names.index, names) if not (dtypes and _is_numeric(dtypes[i]))]
        return [self.names[i] for i in places if are_shuffled_dates(_cells(self.column(i)))]

    def readers(self, wanted: Wanted) -> list[Reader]:
        readers = [self.stored(name).reader(kind) for name, kind in wanted]
        self.note(*(note for name, _ in wanted for note in self.stored(name).notes))
        return readers

    def pieces(self, wanted: Wanted, rows: int = CHUNK_ROWS) -> Iterator[Piece]:
        readers = self.readers(wanted)
        for span in spans(self.rows, rows):
            yield partial(read_chunk, readers, span)


def _is_numeric(dtype: Any) -> bool:
    return bool(dtype.is_numeric()) if library(dtype) == "polars" else getattr(dtype, "kind", "O") in "fiub"


def _cells(values: Any) -> Any:
    """By position. There are none if they are plainly no dates."""
    if is_single(values) or _is_numeric(getattr(values, "dtype", None)):
        return ()
    return getattr(values, "array", values) if library(values) or isinstance(values, list | tuple) else ()


def read_chunk(readers: Sequence[Reader], span: slice, start: int = 0) -> Chunk:
    return Chunk([read(span) for read in readers], start + span.start, span.stop - span.start)


def from_columns(columns: Mapping[Any, Any], beside: Table | None = None) -> MemoryTable:
    """A table of columns of one length, that of the table `beside` them if known. Single values repeat."""
    rows = beside.rows if beside else None
    index = beside.index if isinstance(beside, MemoryTable) else None
    measure = indexed = "the data"
    for name, values in columns.items():
        if is_single(values):
            continue
        if rows is None:
            rows, measure = len(values), repr(name)
        elif len(values) != rows:
            raise unequal_lengths(name, len(values), measure, rows)
        if (own := values.index if hasattr(values, "iloc") else None) is None:
            continue
        if index is None:
            index, indexed = own, repr(name)
        elif not index.equals(own):
            raise BasisfitError(
                f"{name!r} and {indexed} have different pandas indexes, so their rows may not correspond. "
                "Align them with .reindex(), or pass .to_numpy() to match rows by position."
            )
    return MemoryTable(columns, 1 if rows is None else rows, list(columns.values()).__getitem__, index)


def unequal_lengths(name: str, length: int, other: str, rows: int | str) -> BasisfitError:
    return BasisfitError(f"{name!r} has length {length}, but {other} has length {rows}. Make them equal.")


def from_frame(frame: Any, source: str) -> MemoryTable:
    if source == "pandas":
        labels = frame.columns.tolist()
        column = (lambda i: frame[labels[i]]) if frame.columns.is_unique else (lambda i: frame.iloc[:, i])
        table = MemoryTable(labels, len(frame), column, frame.index)
        table.dtypes = lambda: frame.dtypes.tolist()
        return table
    if source == "polars":
        return MemoryTable(frame.columns, frame.height, frame.to_series)
    return MemoryTable(frame.schema.names, frame.num_rows, frame.column)


def from_array(data: Any, names: Sequence[str] | None) -> MemoryTable:
    """A structured array, or else data whose columns have no names."""
    is_series = library(data) in ("pandas", "polars", "pyarrow") and not is_single(data)
    if is_series and (names is None or len(names) <= 1):
        table = from_columns({array_names(None, names)[0]: data})
    else:
        array = as_array(data, "the data")
        if fields := array.dtype.names:
            return MemoryTable(fields, array.size, lambda i: array.reshape(-1)[fields[i]])
        if array.ndim > 2:
            raise BasisfitError(f"the data have shape {array.shape}. Reshape them to (rows, columns).")
        if array.ndim < 2 and names is not None and len(names) == array.size > 1:
            array = array.reshape(1, -1)
        width = array.shape[1] if array.ndim == 2 else None
        grid = array if array.ndim == 2 else array.reshape(-1, 1)
        table = MemoryTable(array_names(width, names), len(grid), lambda i: grid[:, i])
    table.named = False
    return table


def array_names(width: int | None, names: Sequence[str] | None) -> Sequence[str]:
    """Names for the columns of an array; `width` is None if it has one dimension."""
    if not names:
        return ("x",) if width is None else [f"x{i + 1}" for i in range(width)]
    if len(names) != (count := 1 if width is None else width):
        raise BasisfitError(
            f"the array has {count} column{'s' * (count != 1)}, but the model takes {len(names)}: "
            f"{listed(names)}. Give an array of shape (rows, {len(names)}), or a table with those names."
        )
    return names


def extended(table: MemoryTable, columns: Mapping[str, Any]) -> MemoryTable:
    extra = from_columns(columns, table)
    names = (*(name for name in table.names if name not in columns), *columns)
    owners = [extra if name in columns else table for name in names]
    whole = MemoryTable(names, table.rows, lambda i: owners[i].stored(names[i]), extra.index)
    whole.named, whole.notes, whole.mesh, whole.base = table.named, table.notes, table.mesh, table
    return whole
