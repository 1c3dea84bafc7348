"""Whatever holds the user's rows, opened as a `Table`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from basisfit.data.sources.memory import MemoryTable, extended, from_array, from_columns, from_frame
from basisfit.data.sources.values import library
from basisfit.data.table import Table

__all__ = ["open_table", "with_columns"]


def open_table(data: Any, *, names: Sequence[str] | None = None) -> Table:
    """The data as a table. Columns without names are x, or x1, x2, …, unless `names` gives theirs."""
    if type(data) is np.ndarray:
        return from_array(data, names)
    if isinstance(data, Table):
        return data
    if isinstance(data, Mapping):
        return from_columns(data)
    source = library(data)
    if source in ("pandas", "polars", "pyarrow") and len(getattr(data, "shape", ())) == 2:
        return from_frame(data, source)
    return from_array(data, names)


def with_columns(table: Table, columns: Mapping[str, Any]) -> Table:
    """The table with these columns, given as arrays or single values, added or put in place of its own."""
    if not columns:
        return table
    assert isinstance(table, MemoryTable)
    return extended(table, columns)
