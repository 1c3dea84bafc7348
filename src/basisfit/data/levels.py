"""Which levels of a factor are in use. There may be a million, so little is done for each in Python."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.columns import Labels, Level, WholeNumbers, close_together, level_text
from basisfit.errors import BasisfitError

MOST_LEVELS = 2_000_000


class Texts(Sequence[str]):
    """Levels, or the names of their columns, spelt out only once they are all asked for. It equals their tuple."""

    def __init__(self, values: Vector | Sequence[str], before: str = "", after: str = "") -> None:
        #: Rising whole numbers, or text.
        self.values: Any = values.values if isinstance(values, Texts) else values
        self.before, self.after = before, after

    @cached_property
    def _spelt(self) -> tuple[str, ...]:
        values = self.values.tolist() if isinstance(self.values, np.ndarray) else self.values
        before, after = self.before, self.after
        return tuple([f"{before}{value}{after}" for value in values])

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return Texts(self.values[place], self.before, self.after)
        return f"{self.before}{self.values[place]}{self.after}"

    def __iter__(self) -> Iterator[str]:
        return iter(self._spelt)

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Texts | tuple) and self._spelt == tuple(other))

    def __hash__(self) -> int:
        return hash(self._spelt)


@record
class LevelTally:
    """The levels that a run of chunks lists, which of them it uses, and whether their order is declared."""

    key: str
    levels: Sequence[Level]
    used: Vector
    declared: bool

    @staticmethod
    def of(key: str, labels: Labels) -> "LevelTally":
        used = np.zeros(len(labels.levels), bool)
        used[labels.codes] = True
        return LevelTally(key, labels.levels, used, labels.declared)

    def __add__(self, other: "LevelTally") -> "LevelTally":
        levels: Sequence[Level]
        if self.levels is other.levels:
            levels, used = self.levels, self.used | other.used
        elif (numbers := self._numbers_with(other)) is not None:
            levels = WholeNumbers(_distinct(numbers))
            used = np.ones(len(levels), bool)
        else:
            found = dict.fromkeys([*self.levels, *other.levels] if self.declared else (), False)
            found |= dict.fromkeys([*self._in_use(), *other._in_use()], True)
            levels, used = tuple(found), np.fromiter(found.values(), bool, len(found))
        return LevelTally(self.key, levels, used, self.declared)._checked()

    def texts(self) -> Sequence[str]:
        """Those in use, in declared or else sorted order."""
        if isinstance(self._checked().levels, WholeNumbers):
            return Texts(self._whole())
        levels: list[Any] = self._in_use()
        words = [level for level in levels if isinstance(level, str)]
        if len(words) == len(levels):
            return tuple(words if self.declared else sorted(words))
        if not self.declared:
            levels = sorted(level for level in levels if not isinstance(level, str)) + sorted(words)
        return tuple(dict.fromkeys(map(level_text, levels)))

    def _in_use(self) -> list[Level]:
        return list(compress(self.levels, self.used.tolist()))

    def _whole(self) -> Vector:
        if not isinstance(self.levels, WholeNumbers):
            return np.asarray(self._in_use(), np.int64)
        return np.asarray(self.levels.values if self.used.all() else self.levels.values[self.used], np.int64)

    def _numbers_with(self, other: "LevelTally") -> Vector | None:
        """The levels that either uses, if one holds them in an array and the other's can join them there."""
        listed = [each for each in (self, other) if not isinstance(each.levels, WholeNumbers)]
        if len(listed) == 2 or not all(WholeNumbers.can_hold(x) for each in listed for x in each._in_use()):
            return None
        return np.concatenate([self._whole(), other._whole()])

    def _checked(self) -> "LevelTally":
        if len(self.used) > MOST_LEVELS and np.count_nonzero(self.used) > MOST_LEVELS:
            raise BasisfitError(
                f"{self.key} has more than {MOST_LEVELS:,} levels, which is the limit. If it only names the rows, "
                "leave it out of the model. Otherwise merge rare levels."
            )
        return self


def _distinct(numbers: Vector) -> Vector:
    """Sorted, from two rising runs."""
    if (close := close_together(numbers)) is not None:
        lowest, _, present = close
        return np.flatnonzero(present) + lowest
    numbers.sort(kind="stable")
    return numbers[np.append(True, numbers[1:] != numbers[:-1])[: len(numbers)]]
