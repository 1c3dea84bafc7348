"""The dataclass for what users never hold."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

Record = TypeVar("Record")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record(cls: type[Record]) -> type[Record]:
    """A dataclass that is compared by identity, and that mypy holds frozen.

    Freezing one at run time would make it four times as slow to import, and every small fit 5% slower.
    """
    return dataclass(eq=False, repr=False)(cls)
