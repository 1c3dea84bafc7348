"""A NumPy array, of any type or of Python's own values, as a `Stored`."""

import sys
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from numbers import Complex, Number, Real
from typing import Any

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.columns import Level, relabelled
from basisfit.data.dates import CLOCK_DAY, zone_name
from basisfit.errors import BasisfitError
from basisfit.io.memory.stored import Stored, Typed, unusable
from basisfit.io.memory.text import Text


def library(value: Any) -> str:
    """The package that defines the value's type or a base of it, found without importing any."""
    for base in type(value).__mro__:
        package = base.__module__.partition(".")[0]
        if package in ("numpy", "pandas", "polars", "pyarrow", "dask"):
            return package
    return ""


def is_single(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def as_array(data: Any, what: str) -> Vector:
    """An array of the data, in which numbers beside text stay numbers."""
    if isinstance(data, np.ndarray):
        return data if type(data) is np.ndarray or np.ma.isMaskedArray(data) else np.asarray(data)
    if hasattr(data, "toarray"):
        raise BasisfitError(f"{what} is a sparse matrix. Pass its .toarray().")
    try:
        array = np.asarray(data)
    except (ValueError, TypeError, RuntimeError) as error:
        raise BasisfitError(f"{what} is not an array with rows of equal length: {error}") from None
    if array.ndim == 0 and array.dtype == object and (isinstance(data, Iterable) or callable(data)):
        raise BasisfitError(
            f"{what} is a {type(data).__name__} object. Give its values as a list or an array."
        )
    return np.array(data, dtype=object) if array.dtype.kind in "US" else array


def stored_array(name: str, values: Vector) -> Stored:
    if values.dtype.kind not in "OUST":
        return Typed(name, values.dtype, values.__getitem__)
    cells = values.tolist()
    types = set(map(type, cells))
    if types <= {str}:
        return _text(name, cells)
    if any(issubclass(held, list | tuple | dict | set | np.ndarray) for held in types):
        raise unusable(name, "nested")
    cells = [None if _is_missing(cell) else cell for cell in cells]
    types = set(map(type, cells)) - {type(None)}

    def only(*bases: Any) -> bool:
        return all(issubclass(held, bases) for held in types)

    if any(issubclass(held, Complex) and not issubclass(held, Real) for held in types):
        raise unusable(name, "complex")
    if types and only(timedelta, np.timedelta64):
        typed = np.array([_exact(cell) for cell in cells], "m8")
    elif types and only(bool, np.bool_):
        typed = np.ma.array([bool(cell) for cell in cells], mask=[cell is None for cell in cells])
    elif only(Number, np.bool_):
        typed = _numbers(name, cells, whole=only(int, np.integer))
    elif only(date, time, np.datetime64):
        return _times(name, cells)
    else:
        return _text(name, [None if cell is None else str(as_level(cell)) for cell in cells])
    return Typed(name, typed.dtype, typed.__getitem__)


def as_level(value: Any) -> Level:
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if type(value) in (str, bool, int, float) else str(value)


def _is_missing(cell: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return cell is None or cell is np.ma.masked or (pandas is not None and cell is pandas.NA) or cell != cell


def _text(name: str, cells: list[Any]) -> Text:
    position = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter(map(position.__getitem__, cells), np.intp, len(cells))
    return Text(name, relabelled(codes, list(position)))


def _numbers(name: str, cells: list[Any], whole: bool) -> Vector:
    if whole and all(cell is None or abs(cell) < 2**63 for cell in cells):
        return np.ma.array([cell or 0 for cell in cells], np.int64, mask=[cell is None for cell in cells])
    try:
        return np.array([np.nan if cell is None else float(cell) for cell in cells])
    except OverflowError:
        raise BasisfitError(f"column {name!r} holds a number too large for float64. Rescale it.") from None


def _exact(cell: Any) -> Any:
    """NumPy would cut the nanoseconds off pandas' own scalars."""
    return cell.to_numpy() if hasattr(cell, "to_numpy") else cell


def _times(name: str, cells: list[Any]) -> Typed:
    day, clock = date.fromisoformat(CLOCK_DAY), any(isinstance(cell, time) for cell in cells)
    cells = [datetime.combine(day, cell) if isinstance(cell, time) else cell for cell in cells]
    zones = {getattr(cell, "tzinfo", None) is not None for cell in cells if cell is not None}
    zone = None
    if len(zones) > 1:
        raise BasisfitError(f"column {name!r} has times with and without a time zone. Give each one a zone.")
    if zones == {True}:
        names = {zone_name(cell.tzinfo) for cell in cells if cell is not None}
        zone = names.pop() if len(names) == 1 else "UTC"
        cells = [cell and cell.astimezone(UTC).replace(tzinfo=None) for cell in cells]
    instants = np.array([_exact(cell) for cell in cells], "M8")
    return Typed(name, instants.dtype, instants.__getitem__, zone, clock)
