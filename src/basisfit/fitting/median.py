"""The exact median of more values than can be held, by narrowing a window around it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector

BINS = 4_096
MOST_KEPT = 100_000


class Window(NamedTuple):
    """From `low` to `high` inclusive, both 0 or more."""

    low: float = 0.0
    high: float = np.inf

    def bins(self) -> tuple[int, int]:
        """The start and the width of a bin in the order of floats, in which even 0 to ∞ has a length."""
        low, high = np.array(self, float).view(np.int64).tolist()
        return low, (high - low) // BINS + 1


@dataclass(frozen=True, eq=False)
class Tally:
    """What a pass saw through a window. It depends on the values alone, not on how they came in chunks."""

    window: Window
    below: int
    counts: Vector
    #: The values inside the window, unless there are too many.
    kept: Vector | None

    @staticmethod
    def of(values: Vector, window: Window) -> "Tally":
        reaching = values >= window.low
        inside = values[reaching & (values <= window.high)]
        start, width = window.bins()
        counts = np.bincount((inside.view(np.int64) - start) // width, minlength=BINS)
        below = len(values) - int(np.count_nonzero(reaching))
        return Tally(window, below, counts, inside if len(inside) <= MOST_KEPT else None)

    def __add__(self, other: "Tally") -> "Tally":
        kept = None
        if self.kept is not None and other.kept is not None and len(self.kept) + len(other.kept) <= MOST_KEPT:
            kept = np.concatenate([self.kept, other.kept])
        return Tally(self.window, self.below + other.below, self.counts + other.counts, kept)

    def bracket(self, n: int) -> Window | None:
        """Where the median of all n values lies: a single point if that is known. None if the window missed."""
        ranks = self._ranks(n)
        if ranks[0] < 0 or ranks[1] >= self.counts.sum():
            return None
        if self.kept is None:
            return Window(*self._middle_bins(n).mean(axis=1).tolist())
        median = float(np.partition(self.kept, ranks)[ranks].mean())
        return Window(median, median)

    def around(self, n: int) -> Window:
        """A narrower window that holds both middle values, as this one must."""
        bins = self._middle_bins(n)
        return Window(float(bins[0, 0]), float(bins[1, 1]))

    def _ranks(self, n: int) -> Vector:
        return np.array([(n - 1) // 2, n // 2]) - self.below

    def _middle_bins(self, n: int) -> Matrix:
        """The starts of the bins of the two middle values, and their ends."""
        start, width = self.window.bins()
        starts = start + np.cumsum(self.counts).searchsorted(self._ranks(n), "right") * width
        return np.array([starts, starts + (width - 1)], np.int64).view(float)
