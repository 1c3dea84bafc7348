"""Any one column as a `Stored`. A library is imported only if the user's data came from it."""

from typing import Any

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.columns import Labels, relabelled
from basisfit.data.dates import zone_name
from basisfit.errors import BasisfitError
from basisfit.io.memory.stored import Stored, Typed, unusable
from basisfit.io.memory.text import PolarsText, Text
from basisfit.io.memory.values import as_array, as_level, is_single, library, stored_array


def stored(name: str, values: Any, rows: int) -> Stored:
    """An array, list or Series, or a single value repeated over `rows`."""
    source = "" if type(values) is np.ndarray or is_single(values) else library(values)
    if (convert := {"pandas": _pandas, "polars": stored_polars, "pyarrow": _arrow}.get(source)) is None:
        values = as_array(values, f"column {name!r}")
        values = values if values.ndim else np.broadcast_to(values, rows, subok=True)
    shape: tuple[int, ...] = getattr(values, "shape", ())
    if shape[1:] == (1,):
        values = values.column(0) if source == "pyarrow" else getattr(values, "iloc", values)[:, 0]
    elif shape[1:]:
        raise BasisfitError(f"{name!r} has shape {shape}, but must be one column.")
    return (convert or stored_array)(name, values)


def _pandas(name: str, series: Any) -> Stored:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return stored_array(name, series.to_numpy())

    import pandas as pd

    array = getattr(series, "array", series)
    if isinstance(dtype, pd.CategoricalDtype):
        levels = [as_level(level) for level in dtype.categories.tolist()]
        return Text(name, relabelled(array.codes, list(levels), declared=True), categorical=True)
    if isinstance(dtype, pd.StringDtype):
        codes, distinct = array.factorize()
        return Text(name, Labels(codes, tuple(distinct.tolist())))
    if isinstance(dtype, pd.ArrowDtype):
        return _arrow(name, array.__arrow_array__())
    if isinstance(dtype, pd.DatetimeTZDtype):
        plain = np.dtype(f"M8[{dtype.unit}]")
        return Typed(name, plain, lambda rows: array[rows].to_numpy(plain), zone_name(dtype.tz))
    if isinstance(dtype, pd.PeriodDtype):
        return stored_array(name, array.to_timestamp().to_numpy())
    if isinstance(dtype, pd.SparseDtype) or dtype.kind not in "fiub":
        return stored_array(name, np.asarray(array))

    def fetch(rows: slice) -> Vector:
        part = array[rows]
        return np.ma.array(part.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0)), mask=part.isna())

    return Typed(name, dtype.numpy_dtype, fetch)


def _arrow(name: str, array: Any) -> Stored:
    import polars as pl
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        whole = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        codes = whole.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        levels = [None if level is None else as_level(level) for level in whole.dictionary.to_pylist()]
        return Text(name, relabelled(codes, levels, array.type.ordered), categorical=True)
    return stored_polars(name, pl.Series(array))


def stored_polars(name: str, series: Any) -> Stored:
    import polars as pl

    from basisfit.io.cells.numbers import polars_labels

    dtype = series.dtype
    if isinstance(dtype, pl.String):
        return PolarsText(name, series)
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return Text(name, polars_labels(series), categorical=True)
    if isinstance(dtype, pl.Object | pl.Binary):
        return stored_array(name, series.to_numpy())
    if dtype.is_nested():
        raise unusable(name, str(dtype))

    def fetch(rows: slice) -> Vector:
        part = series.slice(rows.start, rows.stop - rows.start)
        if isinstance(dtype, pl.Decimal | pl.Int128 | pl.UInt128 | pl.Null):
            return part.cast(pl.String).cast(pl.Float64).to_numpy()  # Through text, to round correctly.
        if isinstance(dtype, pl.Time):
            return part.cast(pl.Int64).cast(pl.Datetime("ns")).to_numpy()
        if part.has_nulls() and (dtype.is_integer() or isinstance(dtype, pl.Boolean)):
            return np.ma.array(part.fill_null(strategy="zero").to_numpy(), mask=part.is_null().to_numpy())
        return part.to_numpy()

    held = np.dtype(float) if isinstance(dtype, pl.Float64) else fetch(slice(0, 0)).dtype
    return Typed(name, held, fetch, getattr(dtype, "time_zone", None), isinstance(dtype, pl.Time))
