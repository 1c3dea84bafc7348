"""The three kinds of column, as a table hands them over."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from basisfit.core.arrays import Indices, Vector

Kind = Literal["number", "label", "time"]
Level = str | bool | int | float


def level_text(level: Level) -> str:
    """The spelling by which levels are matched between tables: 1, 1.0 and '1' are one level."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


@dataclass(frozen=True, slots=True, eq=False)
class Labels:
    """Row i holds levels[codes[i]], or nothing where the code is -1.

    Levels may be unused, and may differ from chunk to chunk. `declared` means that the user gave their order.
    """

    codes: Indices
    levels: tuple[Level, ...]
    declared: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Indices) -> "Labels":
        return Labels(self.codes[rows], self.levels, self.declared)

    def missing(self) -> Vector:
        return self.codes < 0


@dataclass(frozen=True, slots=True, eq=False)
class Times:
    """Instants as datetime64 in any unit, NaT where missing. With a `zone`, they are in UTC."""

    instants: Vector
    zone: str | None = None

    def __len__(self) -> int:
        return len(self.instants)

    def __getitem__(self, rows: slice | Indices) -> "Times":
        return Times(self.instants[rows], self.zone)

    def missing(self) -> Vector:
        return np.isnat(self.instants)


#: Numbers are contiguous float64, NaN where missing. They may be views of the caller's data: never write.
Column = Vector | Labels | Times
