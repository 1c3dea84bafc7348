"""Serial noise that one time constant does not describe. Each form starts from the best that has only one."""

import math
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.record import record
from basisfit.noise.correlation import Range
from basisfit.noise.serial import LEAST_ODDS, MOST_ODDS, Serial, memory_range, outlasting, white_share

#: A long memory is a sum of parts whose time constants are about this far apart, as a logarithm.
SPACING = 1.9
#: Where the parts do not die away, this many more are taken to follow the longest.
UNSEEN_PARTS = 2.0
#: A series must span this many of its shortest memories to tell one form from another, as a logarithm.
LEAST_SPAN = 5.0
#: Beyond the shortest by this logarithm, a memory leaves room for a lag that is a small share of it.
FAR_LONGER = 4.4


@record
class Rival(Serial):
    #: What it must add to twice the log likelihood. It is small where the form widens the errors.
    cost: ClassVar[float]

    @classmethod
    def like(cls, simple: Serial) -> Self:
        """It has no shares of its own until it is set `at` some parameters."""
        return cls(simple.time, simple.by, white=simple.white, memories=simple.memories)

    @property
    def odds(self) -> float:
        return math.log(1 / self.white - 1)


class LongMemory(Rival):
    """The correlation falls as a power of the time, as in flicker (1/f) noise and river flows."""

    cost = -2.0

    def fading(self) -> str:
        return f"with a long memory, on every scale up to {self.memories[-2]:.3g}"

    def range(self, gaps: Vector) -> Range:
        """The parameters are four times that power, and the logarithm of the odds of the shared part."""
        starts = [np.array([power, min(self.odds, 3) + 1]) for power in (0.0, 1.5)]
        return Range(np.array([-3, LEAST_ODDS]), np.array([5, MOST_ODDS]), starts)

    def at(self, parameters: Vector) -> Self:
        shares = (np.array(self.memories) / self.memories[0]) ** (-parameters[0] / 4)
        # The last part stands for all that are longer than the series. The rows cannot show those, yet share them.
        shares[-1] /= max(1 - shares[-1] / shares[-2], 1 / UNSEEN_PARTS)
        return replace(self, shares=tuple(shares / shares.sum()), white=white_share(parameters[1]))


class TwoScales(Rival):
    """A quick fluctuation on a slow drift."""

    cost = 3.5

    def fading(self) -> str:
        return f"with time constants of {min(self.memories):.3g} and {max(self.memories):.3g}"

    def range(self, gaps: Vector) -> Range:
        """The parameters are the logarithms of the memories, and of the odds of the second and of both."""
        shortest, longest = memory_range(gaps)
        low = np.array([shortest, shortest, -7, LEAST_ODDS])
        high = np.array([longest, longest + outlasting(gaps), 7, MOST_ODDS])
        memory, odds = math.log(self.memories[0]), min(self.odds, 3)
        starts = [(memory - 0.5, memory + 2.5, -1, odds + 0.5), (memory - 2, memory + 0.7, 0.5, odds + 1)]
        # A faint drift may be slower by any factor.
        starts += [
            (memory - 0.2, slow, -2.5, min(self.odds, 5)) for slow in np.arange(longest - 2, memory + 3, -2.5)
        ]
        return Range(low, high, [np.clip(start, low, high) for start in starts])

    def at(self, parameters: Vector) -> Self:
        first = white_share(parameters[2])
        memories, white = tuple(np.exp(parameters[:2])), white_share(parameters[3])
        return replace(self, memories=memories, shares=(first, 1 - first), white=white)


class Lagged(Rival):
    """A drift that is read through a sensor's lag or a filter, which makes it smooth from row to row."""

    cost = 12.0

    def fading(self) -> str:
        return f"with a time constant of {self.memories[0]:.3g} and a lag of {self.memories[1]:.3g}"

    def range(self, gaps: Vector) -> Range:
        """The parameters are the logarithms of the memory, and of the odds of the lag's share of it and of both."""
        shortest, longest = memory_range(gaps)
        low, high = (
            np.array([shortest, min(-7, shortest - longest), LEAST_ODDS]),
            np.array([longest, 3, MOST_ODDS]),
        )
        memory = math.log(self.memories[0])
        starts = [(memory - 1.1, 1.0, min(self.odds, 5)), (memory - 0.7, -2.0, min(self.odds, 5))]
        return Range(low, high, [np.clip(start, low, high) for start in starts])

    def at(self, parameters: Vector) -> Self:
        memory, ratio = math.exp(parameters[0]), white_share(-parameters[1])
        shares = 1 / (1 - ratio), -ratio / (1 - ratio)
        return replace(
            self, memories=(memory, memory * ratio), shares=shares, white=white_share(parameters[2])
        )


class BrieflyLagged(Lagged):
    """Its lag may be only a row or two beside a long memory, as where the steps of a walk are alike."""

    def range(self, gaps: Vector) -> Range:
        usual, memory = super().range(gaps), math.log(self.memories[0])
        if (room := memory - usual.low[0]) <= FAR_LONGER:
            return usual
        start = np.clip((memory - 0.7, 2.4 - room, self.odds), usual.low, usual.high)
        return usual._replace(starts=[*usual.starts, start])


def rivals(simple: Serial, gaps: Vector, brief_lags: bool) -> list[Rival]:
    shortest, longest = memory_range(gaps)
    if longest - shortest < LEAST_SPAN:
        return []
    scales = np.exp(np.linspace(shortest + 1.2, longest, 1 + round((longest - shortest - 1.2) / SPACING)))
    return [
        replace(LongMemory.like(simple), memories=(*scales, scales[-1] * math.exp(SPACING))),
        TwoScales.like(simple),
        (BrieflyLagged if brief_lags else Lagged).like(simple),
    ]
