"""The three kinds of column, as a table hands them over."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.errors import BasisfitError

Kind = Literal["number", "label", "time"]
Level = str | bool | int | float

#: Up to this many levels, it costs little to go over them in Python.
FEW_LEVELS = 400


def level_text(level: Level) -> str:
    """The spelling by which levels are matched between tables: 1, 1.0 and '1' are one level."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


class WholeNumbers(Sequence[Level]):
    """Rising levels that stay in their array, since many Python numbers would cost more than a pass over the rows."""

    def __init__(self, values: Vector) -> None:
        self.values = values

    @staticmethod
    def can_hold(level: Any) -> bool:
        return type(level) in (int, float) and abs(level) < 2**62 and level == int(level)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, place: Any) -> Any:
        return self.values[place].tolist()

    def __iter__(self) -> Iterator[Level]:
        return iter(self.values.tolist())


@dataclass(frozen=True, slots=True, eq=False)
class Labels:
    """Row i holds levels[codes[i]], or nothing where the code is -1.

    Levels may be unused, and may differ from chunk to chunk. `declared` means that the user gave their order.
    """

    codes: Indices
    levels: Sequence[Level]
    declared: bool = False
    #: How a text file spells the levels that it reads as numbers: the level 3.1 may be written 3.10.
    written: Mapping[Level | None, str] | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Indices) -> "Labels":
        return Labels(self.codes[rows], self.levels, self.declared, self.written)

    def missing(self) -> Vector:
        return self.codes < 0

    def trimmed(self) -> "Labels":
        """Without the levels that no row has, where those are very many."""
        if len(self.levels) <= max(FEW_LEVELS, 2 * len(self)):
            return self
        used, codes = np.unique(self.codes, return_inverse=True)
        if len(used) and used[0] < 0:
            used, codes = used[1:], codes - 1
        if isinstance(self.levels, WholeNumbers):
            return Labels(codes, WholeNumbers(self.levels.values[used]))
        levels = tuple([self.levels[code] for code in used.tolist()])
        written = self.written and {level: self.written[level] for level in levels}
        return Labels(codes, levels, self.declared, written)

    def as_among(self, known: Collection[str]) -> Sequence[Level]:
        """The levels, each as it is written if that is one of the `known` levels, and else as it was read."""
        if self.written is None:
            return self.levels
        known = frozenset(known)
        return [text if (text := self.written[level]) in known else level for level in self.levels]


@dataclass(frozen=True, slots=True, eq=False)
class Times:
    """Instants as datetime64 in any unit, NaT where missing. With a `zone`, they are in UTC."""

    instants: Vector
    zone: str | None = None
    #: They had no dates, and count from the start of 1970.
    clock: bool = False
    #: Where they were unwrapped past midnight, the whole log's first and last time in days.
    log: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self.instants)

    def __getitem__(self, rows: slice | Indices) -> "Times":
        return replace(self, instants=self.instants[rows])

    def missing(self) -> Vector:
        return np.isnat(self.instants)


#: Numbers are contiguous float64, NaN where missing. They may be views of the caller's data: never write.
Column = Vector | Labels | Times


def relabelled(codes: Vector, levels: list[Level | None], declared: bool = False) -> Labels:
    """Labels from levels that may repeat, or be None for a missing value."""
    order = {level: None for level in levels if level is not None}
    if len(order) == len(levels):
        return Labels(codes.astype(np.intp, copy=False), tuple(order), declared)
    position: dict[Level | None, int] = {level: index for index, level in enumerate(order)}
    recode = np.array([*(position.get(level, -1) for level in levels), -1], np.intp)
    return Labels(recode[codes], tuple(order), declared)


def wrong_kind(name: str, held: Kind, asked: Kind) -> BasisfitError:
    if asked == "time":
        holds = "numbers" if held == "number" else "labels"
        return BasisfitError(
            f"column {name!r} holds {holds}, but dates are needed. Give dates, such as '2024-03-11'."
        )
    return BasisfitError(f"column {name!r} holds dates, but numbers are needed. Convert it to numbers first.")


def close_together(values: Vector) -> tuple[int, Indices, Vector] | None:
    """Whole numbers that lie so need no sorting: the least, each one's offset from it, and which offsets occur."""
    if values.dtype.kind not in "iu" or not len(values):
        return None
    lowest, highest = values.min(), int(values.max())
    if highest - int(lowest) >= 16 * len(values) or highest >= 2**62:
        return None
    offsets = np.subtract(values, lowest, dtype=np.intp, casting="unsafe")
    present = np.zeros(highest - int(lowest) + 1, bool)
    present[offsets] = True
    return int(lowest), offsets, present


def number_labels(values: Vector) -> Labels:
    """A factor whose levels are the distinct numbers, as Python values."""
    if values.dtype.kind == "b":
        return Labels(values.astype(np.intp), (False, True))
    if (close := close_together(values)) is not None:
        lowest, codes, present = close
        if len(steps := np.flatnonzero(present)) < len(present):
            places = np.empty(len(present), np.intp)
            places[steps] = np.arange(len(steps))
            codes = places.take(codes)
        return Labels(codes, _levels_of(steps + lowest))
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) and distinct[-1] != distinct[-1]:
        distinct = distinct[:-1]
        codes[codes == len(distinct)] = -1
    if distinct.dtype.kind == "f" and distinct.itemsize != 8:  # 0.1 in float32 is the level 0.1.
        distinct = distinct.astype(str).astype(float)
    return Labels(codes, _levels_of(distinct))


def _levels_of(rising: Vector) -> Sequence[Level]:
    many = len(rising) > FEW_LEVELS and rising[0] > -(2**62) and rising[-1] < 2**62
    return (
        WholeNumbers(rising)
        if many and (rising.dtype.kind != "f" or not (rising % 1).any())
        else tuple(rising.tolist())
    )
