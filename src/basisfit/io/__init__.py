"""Whatever holds the user's rows, opened as a `Table`. Polars and Dask are imported only where needed."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from basisfit.data.table import ReadOptions, Table
from basisfit.errors import BasisfitError
from basisfit.io.cells.shapes import is_value
from basisfit.io.files import File, read
from basisfit.io.joined import JoinedTable
from basisfit.io.memory.meshgrid import flattened, from_meshgrid
from basisfit.io.memory.table import MemoryTable, extended, from_array, from_columns, from_frame
from basisfit.io.memory.values import library

__all__ = ["File", "on_cluster", "open_table", "read", "with_columns"]

CONNECT_SECONDS = 10


def open_table(data: Any, *, names: Sequence[str] | None = None, expected: Iterable[str] = ()) -> Table:
    """The data as a table. Columns without names are x, or x1, x2, …, unless `names` gives theirs.

    In a file, the line that holds the `expected` names, or else those `names`, is the header.
    """
    may_be_mesh = isinstance(data, Mapping | list | tuple) or (type(data) is np.ndarray and data.ndim > 2)
    if may_be_mesh and (mesh := from_meshgrid(data, names)):
        return mesh
    if type(data) is np.ndarray:
        return from_array(data, names)
    if isinstance(data, Mapping):
        return from_columns(data)
    if isinstance(data, Table):
        return data
    if isinstance(data, File):
        return data.open(names or expected)
    if isinstance(data, str) and names and is_value(data) and not os.path.exists(data):
        return from_array(data, names)  # One date to predict at.
    if isinstance(data, str | os.PathLike | io.IOBase):
        return File(data, ReadOptions()).open(names or expected)
    if isinstance(data, list | tuple):
        if data and isinstance(data[0], Mapping):
            fields = dict.fromkeys(field for record in data for field in record)
            return from_columns({field: [record.get(field) for record in data] for field in fields})
        return from_array(data, names)
    return _from_library(data, names)


def with_columns(table: Table, columns: Mapping[str, Any]) -> Table:
    """The table with these columns, given as arrays or single values, added or put in place of its own."""
    if not columns:
        return table
    if hasattr(table, "partitions"):
        from basisfit.io.cluster.tables import JoinedOnCluster

        return JoinedOnCluster(table, columns)  # type: ignore[arg-type]
    columns = {name: v.compute() if hasattr(v, "__dask_graph__") else v for name, v in columns.items()}
    columns = columns if table.mesh is None else flattened(columns, table.mesh)
    return extended(table, columns) if isinstance(table, MemoryTable) else JoinedTable(table, columns)


@contextmanager
def on_cluster(path: Any, scheduler: str, expected: Iterable[str] = ()) -> Iterator[Table]:
    """The file, folder or glob as a table that the workers of the Dask scheduler at this address read."""
    file = path if isinstance(path, File) else File(path, ReadOptions())
    if file.is_stream:
        raise BasisfitError(f"workers cannot read {file.label}. Save it where they can.")
    try:
        from distributed import Client
    except ImportError:
        raise BasisfitError("--scheduler needs Dask. Run: pip install 'basisfit[dask]'") from None
    from basisfit.io.cluster.tables import FilesOnCluster

    table = FilesOnCluster(file.open(expected))
    try:
        table.client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise BasisfitError(f"no Dask scheduler answers at {scheduler}. Run `dask scheduler`.") from None
    with table.client:
        try:
            table.client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise BasisfitError(f"the scheduler has no workers. Run `dask worker {scheduler}`.") from None
        yield table


def _from_library(data: Any, names: Sequence[str] | None) -> Table:
    source = library(data)
    if source == "dask":
        from basisfit.io.cluster.tables import open_dask

        return open_dask(data, names)
    if source == "polars" and hasattr(data, "collect"):
        from basisfit.io.sources.lazy import LazySource
        from basisfit.io.streamed import StreamedTable

        return StreamedTable(LazySource(data))
    if source in ("pandas", "polars", "pyarrow") and len(getattr(data, "shape", ())) == 2:
        return from_frame(data, source)
    if source == "pandas" and names and hasattr(data, "iloc") and all(name in data.index for name in names):
        return from_columns({name: data[name] for name in names})  # One row of a frame.
    if hasattr(data, "__arrow_c_stream__") and not source:
        import polars as pl

        return from_frame(pl.DataFrame(data), "polars")
    if data is None or isinstance(data, set | Iterator):
        raise BasisfitError(f"cannot use {type(data).__name__} as data. Give a path, frame, dict or array.")
    return from_array(data, names)
