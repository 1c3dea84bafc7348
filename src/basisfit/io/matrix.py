"""Many curves on the same rows, as one array with a column for each."""

from typing import Any

import numpy as np

from basisfit.core.arrays import Matrix
from basisfit.errors import BasisfitError
from basisfit.io.memory.values import as_array


def as_numbers(data: Any, what: str) -> Matrix:
    """With NaN where a value is missing. An array of real numbers is not copied."""
    array = as_array(data, what)
    if array.dtype.kind in "fiub" and not np.ma.isMaskedArray(array):
        return array
    try:
        if array.dtype.kind in "fiubO":
            return np.ma.filled(array.astype(float), np.nan)
    except (TypeError, ValueError):
        pass
    raise BasisfitError(f"{what} must be an array of real numbers, with NaN where a value is missing.")


def as_curves(data: Any, rows: int | None, measure: str) -> Matrix:
    """(rows × curves). `measure` names what has that many rows."""
    curves = as_numbers(data, "Y")
    if curves.ndim not in (1, 2) or not curves.size:
        raise BasisfitError(
            f"Y has shape {curves.shape}. It needs a row for each x, and a column for each curve."
        )
    if rows is not None and len(curves) != rows:
        way = "Pass Y.T" if curves.shape[-1] == rows else "Give one row for each x"
        raise BasisfitError(
            f"Y has {len(curves):,} rows, but {measure} has {rows:,}. Curves are columns. {way}."
        )
    return curves.reshape(len(curves), -1)
