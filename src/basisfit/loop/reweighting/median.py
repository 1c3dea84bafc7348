"""The exact median of more values than can be held, by narrowing a window around it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.record import record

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

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2


@record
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

    def narrowed(self, n: int) -> Window | None:
        """Holds the two middle values of all n, and has them as its ends if they were kept. None is a miss."""
        ranks, running = np.array([(n - 1) // 2, n // 2]) - self.below, np.cumsum(self.counts)
        if ranks[0] < 0 or ranks[1] >= running[-1]:
            return None
        if self.kept is not None:
            return Window(*np.partition(self.kept, ranks)[ranks].tolist())
        start, width = self.window.bins()
        ends = start + running.searchsorted(ranks, "right") * width + [0, width - 1]
        return Window(*ends.view(float).tolist())


def find_median(tally: Callable[[Window], Tally], n: int) -> Window:
    """The two middle values, from nothing but passes through windows."""
    window = Window()
    while True:
        seen = tally(window)
        narrower = seen.narrowed(n)
        assert narrower is not None
        if seen.kept is not None or narrower.bins()[1] > window.bins()[1] // 2:
            return narrower
        window = narrower
