"""The arrays of a meshgrid as a table, with a row for each point of the grid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.memory.table import MemoryTable, array_names, from_columns
from basisfit.io.memory.values import is_single


def from_meshgrid(data: Any, names: Sequence[str] | None) -> MemoryTable | None:
    """None unless the data are what np.meshgrid or np.mgrid gives, or such arrays by name."""
    if not isinstance(data, Mapping) and not (len(data) and _is_array(data[0])):
        return None
    arrays = [each for each in (data.values() if isinstance(data, Mapping) else data) if not is_single(each)]
    if len(arrays) < 2 or not all(map(_is_array, arrays)):
        return None
    if not isinstance(data, Mapping) and any(each.ndim != len(data) for each in arrays):
        return None
    if isinstance(data, np.ndarray) and not all(map(_varies_along_one_axis, arrays)):
        return None
    try:
        shape = np.broadcast_shapes(*(each.shape for each in arrays))
    except ValueError:
        return None
    if isinstance(data, Mapping) and shape[1:] == (1,):  # These are columns.
        return None
    columns = (
        data if isinstance(data, Mapping) else dict(zip(array_names(len(data), names), data, strict=True))
    )
    table = from_columns(flattened(columns, shape))
    table.mesh, table.named = shape, isinstance(data, Mapping)
    return table


def flattened(columns: Mapping[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    """With each array that lies on a grid of this shape as one column."""

    def column(name: str, values: Any) -> Any:
        if np.ndim(values) < 2:
            return values
        values = np.asanyarray(values)
        if values.ndim != len(shape) or any(
            own not in (1, n) for own, n in zip(values.shape, shape, strict=True)
        ):
            raise BasisfitError(
                f"{name!r} has shape {values.shape}, but the meshgrid has shape {shape}. Transpose it, or change "
                "the meshgrid's indexing=."
            )
        return (values if values.shape == shape else np.broadcast_to(values, shape)).ravel()

    return {name: column(name, values) for name, values in columns.items()}


def _is_array(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.ndim > 1


def _varies_along_one_axis(values: Any) -> bool:
    return sum(bool((values != values.take([0], axis)).any()) for axis in range(values.ndim)) == 1
