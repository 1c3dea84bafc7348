"""The dataclass for what users never hold."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

Record = TypeVar("Record")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record(cls: type[Record]) -> type[Record]:
    """A dataclass that is compared by identity, and that mypy holds frozen.

    One that is frozen at run time compiles more methods on import, and makes a small fit about 4% slower.
    """
    return dataclass(eq=False, repr=False)(cls)
