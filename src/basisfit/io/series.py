"""The columns of pandas, Polars and Arrow. A library is imported only if the user's data came from it."""

from typing import Any

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.columns import Column, Kind, Labels
from basisfit.errors import BasisfitError
from basisfit.io.spelling import SAMPLE_CELLS, text_kind
from basisfit.io.stored import Stored, Typed, relabelled, unusable
from basisfit.io.text import Text
from basisfit.io.values import as_level, stored_array, zone_name


class PolarsText(Text):
    """Left as text until labels are asked for: dates are nearly all distinct, and slow to factorise."""

    def __init__(self, name: str, series: Any) -> None:
        self.name, self.series, self._whole = name, series, {}
        filled = series.drop_nulls()
        self.kind = text_kind(filled.head(SAMPLE_CELLS).to_list(), filled.unique)

    def _convert(self, kind: Kind) -> Column:
        return polars_labels(self.series) if kind == "label" else self._parse(self.series, kind)


def stored_series(name: str, series: Any, library: str) -> Stored:
    shape: tuple[int, ...] = getattr(series, "shape", ())
    if len(shape) == 2:
        if shape[1] != 1:
            raise BasisfitError(f"{name!r} has shape {shape}, but must be one column.")
        series = series.column(0) if library == "pyarrow" else getattr(series, "iloc", series)[:, 0]
    return {"pandas": _pandas, "polars": stored_polars, "pyarrow": _arrow}[library](name, series)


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
    return Typed(name, held, fetch, getattr(dtype, "time_zone", None))


def polars_labels(series: Any) -> Labels:
    import polars as pl

    declared = isinstance(series.dtype, pl.Enum)
    if not declared:
        series = series.cast(pl.Enum(series.drop_nulls().unique(maintain_order=True).cast(pl.String)))
    codes = series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    return Labels(codes, tuple(series.dtype.categories.to_list()), declared)
