"""What machine code assumes of its arguments. It checks nothing, so each kind of argument has its own code."""

from typing import Any, NamedTuple

import numpy as np

#: Bits of `ndarray.flags.num`, from NumPy's C API.
_C_ORDER, _F_ORDER, _ALIGNED, _WRITEABLE = 0x1, 0x2, 0x100, 0x400
_FLAGS = _C_ORDER | _F_ORDER | _ALIGNED | _WRITEABLE


class ArrayKind(NamedTuple):
    dtype: str
    ndim: int
    layout: Any
    readonly: bool
    aligned: bool


class TupleKind(NamedTuple):
    type: type
    members: tuple[Any, ...]


def kinds_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """A key that is quick to make, since every call needs one."""
    return tuple(
        [
            (value.dtype, value.ndim, value.flags.num & _FLAGS)
            if isinstance(value, np.ndarray)
            else (type(value), kinds_of(value))
            if isinstance(value, tuple)
            else type(value)
            for value in arguments
        ]
    )


def described(kind: Any) -> Any:
    """One part of that key as an `ArrayKind`, a `TupleKind`, None or the name of a number's dtype."""
    match kind:
        case (dtype, ndim, flags):
            layout = "C" if flags & _C_ORDER else "F" if flags & _F_ORDER else "A"
            return ArrayKind(_number(dtype), ndim, layout, not flags & _WRITEABLE, bool(flags & _ALIGNED))
        case (container, members):
            return TupleKind(container, tuple(map(described, members)))
    if kind is type(None):
        return None
    if not issubclass(kind, int | float | complex | np.number | np.bool_):
        raise TypeError(f"a compiled loop takes arrays, numbers, None and tuples, not {kind.__name__}.")
    return _number(np.dtype(kind))


def _number(dtype: np.dtype[Any]) -> str:
    if dtype.kind not in "biufc" or not dtype.isnative:
        raise TypeError(f"a compiled loop takes numbers in the machine's byte order, not {dtype}.")
    return dtype.name
