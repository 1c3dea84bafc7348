"""Finding the levels of some rows among those that were fitted."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from basisfit.core.arrays import Indices
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.columns import Labels, Level, WholeNumbers, level_text
from basisfit.data.levels import Texts


@record
class Matcher:
    levels: Sequence[str]

    @cached_property
    def _positions(self) -> dict[str, int]:
        """A text file reads the code 01 as the level 1, so that spelling counts too where it is unambiguous."""
        if not any(level.startswith("0") and len(level) > 1 for level in self.levels):
            return dict(zip(self.levels, range(len(self.levels)), strict=True))
        plain = Counter(map(_without_leading_zeros, self.levels))
        short = {
            s: j for j, level in enumerate(self.levels) if plain[s := _without_leading_zeros(level)] == 1
        }
        return short | {level: j for j, level in enumerate(self.levels)}

    def _position(self, level: str) -> int:
        position = self._positions.get(level)
        return self._positions.get(_without_leading_zeros(level), -1) if position is None else position

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.levels)

    @cached_property
    def _numbers(self) -> tuple[Indices, Indices] | None:
        """If the levels are distinct whole numbers: those, rising, and their positions."""
        if isinstance(self.levels, Texts):
            return self.levels.values, np.arange(len(self.levels), dtype=np.int32)
        text = " ".join(self.levels)
        if not text.isascii() or not text.replace("-", "").replace(" ", "").isdecimal():
            return None
        try:
            numbers = np.fromiter(map(int, self.levels), np.int64, len(self.levels))
        except (ValueError, OverflowError):
            return None
        order = np.argsort(numbers, kind="stable").astype(np.int32)
        return (rising, order) if np.diff(rising := numbers[order]).all() else None

    @cached_property
    def _by_number(self) -> Indices | None:
        """The position of each number from just below the least level to just above the greatest, if they are few."""
        assert self._numbers is not None
        rising, order = self._numbers
        if (span := int(rising[-1]) - int(rising[0])) > 16 * len(rising):
            return None
        positions = np.full(span + 3, -1, np.int32)
        positions[rising - rising[0] + 1] = order
        return positions

    @cached_property
    def _latest(self) -> list[tuple[Sequence[Level], Indices]]:
        """The chunks of a column in memory all list the same levels, which are then matched once."""
        return [((), np.empty(0, np.int32))]

    def positions(self, labels: Labels) -> Indices:
        """Of each row's level, or −1."""
        if isinstance(labels.levels, WholeNumbers) and self._numbers is not None:
            (rising, order), numbers = self._numbers, labels.levels.values
            few = len(labels) < len(numbers)
            numbers = (numbers.take(labels.codes) if few else numbers).astype(np.int64, copy=False)
            if self._by_number is not None:
                known = self._by_number.take(numbers - (rising[0] - 1), mode="clip")
            else:
                places = rising.searchsorted(numbers).clip(max=len(rising) - 1)
                known = np.where(rising[places] == numbers, order[places], np.int32(-1))
            return known if few else known.take(labels.codes)
        levels, known = self._latest[0]
        if labels.levels is self.levels:
            return labels.codes.astype(np.int32)
        if levels is not labels.levels:
            trimmed = labels.trimmed() if 16 * len(labels) < len(labels.levels) else labels
            spelt = trimmed.as_among(self._known if trimmed.written else ())
            known = np.array([self._position(level_text(level)) for level in spelt], np.int32)
            if trimmed is not labels:
                return known.take(trimmed.codes)
            self._latest[0] = labels.levels, known
        return known.take(labels.codes)


def _without_leading_zeros(level: str) -> str:
    return (level.lstrip("0") or "0") if level.isdecimal() else level
