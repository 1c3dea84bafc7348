"""A value worked out on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Lazy(Generic[Value]):
    """Calls `compute` when first called, then lets go of it. Copying or pickling forces the value."""

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute: Callable[[], Value] | None = compute

    @staticmethod
    def of(value: Value) -> "Lazy[Value]":
        return Lazy(lambda: value)

    def __call__(self) -> Value:
        if (compute := self._compute) is not None:  # Two threads may both compute it, which is harmless.
            self._value = compute()
            self._compute = None
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return Lazy.of, (self(),)


class Deferred(Generic[Value]):
    """A field of a dataclass that reads as a plain value, and may be given as a `Lazy` one."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Value:
        if instance is None:
            raise AttributeError(self._name)  # So the field has no default.
        value = vars(instance)[self._name]
        return value() if isinstance(value, Lazy) else value

    def __set__(self, instance: object, value: Value | Lazy[Value]) -> None:
        vars(instance)[self._name] = value
