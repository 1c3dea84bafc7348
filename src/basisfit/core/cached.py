"""Remembering what a frozen object works out, and copying one without that."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

Record = TypeVar("Record")

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """As in functools, but without the lock that Python 3.11 holds across every instance and thread."""

        def __init__(self, function: Callable[[Any], Any]) -> None:
            self.function, self.name, self.__doc__ = function, function.__name__, function.__doc__

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.name] = self.function(instance)
            return value


def changed(record: Record, **values: Any) -> Record:
    """A quicker `dataclasses.replace`, for a record with no slots and nothing to do when it is made."""
    new, fields = object.__new__(type(record)), record.__dataclass_fields__  # type: ignore[attr-defined]
    own = new.__dict__
    own.update(record.__dict__, **values)
    for name in own.keys() - fields:  # What it had cached.
        del own[name]
    return new


__all__ = ["cached_property", "changed"]
