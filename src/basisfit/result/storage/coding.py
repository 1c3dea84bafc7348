"""Between objects and JSON with arrays beside it, by the schema."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from basisfit.core.arrays import Matrix
from basisfit.core.lazy import Lazy
from basisfit.result.storage.checks import Damaged, check, require
from basisfit.result.storage.schema import KINDS, LAZY

#: The dimensions and the letter of the dtype.
_ARRAYS = {"vector": (1, "f"), "matrix": (2, "f"), "indices": (2, "i"), "positions": (1, "i")}
_SCALARS: dict[str, Any] = {
    "null": type(None),
    "text": str,
    "flag": bool | np.bool_,
    "integer": int | np.integer,
    "number": int | float | np.number,
}


class Encoder:
    """Gathers the arrays as it goes, each once."""

    def __init__(self) -> None:
        self.arrays: dict[int, tuple[str, Matrix]] = {}

    def encode(self, value: Any, types: str) -> Any:
        if types == "[text]":  # There may be millions of names.
            return list(value)
        if types[0] == "[":
            return [self.encode(item, types[1:-1]) for item in value]
        if types[0] == "{":
            return {key: self.encode(item, types[1:-1]) for key, item in value.items()}
        for name in types.split("|"):
            if name == "value":
                return self._plain(value)
            if name in _SCALARS and isinstance(value, _SCALARS[name]):
                return self._plain(float(value) if name == "number" else value)
            if name in _ARRAYS and isinstance(value, np.ndarray):
                member, _ = self.arrays.setdefault(id(value), (f"arrays/{len(self.arrays)}.npy", value))
                return {"is": "array", "member": member}
            if name in KINDS and isinstance(value, KINDS[name].holder):
                return {"is": name} | {field: self._field(value, name, field) for field in KINDS[name].fields}
        raise TypeError(f"the schema has {types}, not {type(value).__name__}")

    def _field(self, holder: Any, kind: str, field: str) -> Any:
        value = getattr(holder, field)
        return self.encode(value() if (kind, field) in LAZY else value, KINDS[kind].fields[field])

    def _plain(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, list | tuple):
            return list(map(self._plain, value))
        if isinstance(value, Mapping):
            return {"is": "mapping", "items": self.encode(value, "{value}")}
        if isinstance(value, float) and not math.isfinite(value):
            return {"is": "number", "value": repr(value)}  # JSON has no spelling for these.
        if not isinstance(value, str | int | float | None):
            raise TypeError(f"{type(value).__name__} is not a plain value")
        return value


class Decoder:
    """Builds nothing that the schema does not list, and checks each object as it is built."""

    def __init__(self, read_array: Callable[[str], Matrix], holders: Mapping[str, type]) -> None:
        self._read_array, self._holders = read_array, holders

    def decode(self, data: Any, types: str) -> Any:
        if types[0] == "[":
            require(isinstance(data, list), "a list is missing")
            if types == "[text]" and set(map(type, data)) <= {str}:
                return tuple(data)
            return tuple([self.decode(item, types[1:-1]) for item in data])
        if types[0] == "{":
            require(isinstance(data, dict), "a mapping is missing")
            return {key: self.decode(item, types[1:-1]) for key, item in data.items()}
        tag = data.get("is") if isinstance(data, dict) else None
        for name in types.split("|"):
            if name == "value" or (name == "number" and tag == "number"):
                return self._plain(data)
            if name in _SCALARS and isinstance(data, _SCALARS[name]):
                return float(data) if name == "number" else data
            if name in _ARRAYS and tag == "array":
                array = self._read_array(data["member"])
                require((array.ndim, array.dtype.kind) == _ARRAYS[name], f"an array is not a {name}")
                return array
            if name in KINDS and tag == name:
                return self._object(name, data)
        raise Damaged(f"something is not of the type {types}")

    def _object(self, name: str, data: dict[str, Any]) -> Any:
        holder, fields = KINDS[name]
        require(data.keys() <= {"is", *fields}, f"a {name} has unknown fields")
        values = {field: self.decode(data[field], types) for field, types in fields.items() if field in data}
        values |= {field: Lazy.of(values[field]) for kind, field in LAZY if kind == name and field in values}
        built = (
            slice(values["start"], values["stop"])
            if holder is slice
            else self._holders.get(name, holder)(**values)
        )
        check(built)
        return built

    def _plain(self, data: Any) -> Any:
        if isinstance(data, dict):
            return self.decode(data["items"], "{value}") if data["is"] == "mapping" else float(data["value"])
        return tuple(map(self._plain, data)) if isinstance(data, list) else data
