"""A floor for the robust scale where half the rows or more lie on the curve, so that their median is no guide."""

import math
from dataclasses import dataclass

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.cached import cached_property
from basisfit.data.batch import Batch
from basisfit.noise.loss import NORMAL_MEDIAN, Huber

#: Rounding alone leaves a median residual of a quarter of a step. One below this comes from ties.
BELOW_ROUNDING = 0.2
#: Rows off the curve are outliers from exact data if they are fewer than this, or than these shares of all:
#: where they are one step of the readings away, and where they are scattered.
FEWEST_ROWS, FEWEST_STEPPED, FEWEST_SCATTERED = 3, 0.01, 0.2
#: Residuals under this share of the spread of y may be a smooth curve's misfit, of which the floor is a share.
SMALL_MISFIT, MISFIT_SHARE = 0.02, 0.2


@dataclass(eq=False)
class Ties:
    """Watches the sample's residuals. Their `sizes` allow for the rows' weights."""

    sample: Batch
    #: The model has a penalty.
    smooth: bool
    #: The y of any points that the curve must pass through.
    pinned: Vector
    #: Once ties have shown themselves it stays, or the iteration would go round in a cycle.
    floor: float = 0.0
    #: Likewise, from `hold_misfit`.
    misfit: float = 0.0

    def least_scale(self, sizes: Vector, rounding: float) -> float:
        """For any step of the iteration. Ties in y itself show long before the scale has collapsed."""
        values, counts = self._values
        if values[-1] - values[0] < SMALL_MISFIT * (gap := np.abs(self.pinned - values[0]).max(initial=0)):
            # Beside a point so far from them the rows all agree, and none is an outlier.
            self.floor = float(gap * self.sample.root_weights.max())
        if not self.floor and 1 < len(values) <= len(sizes) / 2:
            self.floor = self._of_steps(sizes)
        if not self.floor and counts.max() > len(sizes) / 2:
            rest = self._of_scatter(sizes[self.sample.y != values[counts.argmax()]])
            self.floor = rest if np.median(sizes) < rest / 20 else 0.0
        return max(self.floor, self.misfit, rounding, self.of_misfit(sizes, rounding) if self.smooth else 0.0)

    def raised(self, sizes: Vector, rounding: float) -> bool:
        """Whether the iteration has ended with most rows exactly on the curve, and now has a floor to go on with."""
        if self.floor or np.median(sizes) > 1e3 * rounding or len(self._values[0]) == 1:
            return False
        self.floor = self._of_steps(sizes) or self._of_scatter(sizes[sizes > 1e5 * rounding])
        return self.floor > 0

    def hold_misfit(self, sizes: Vector, rounding: float) -> None:
        """For an iteration that does not settle. That floor swings with the smallest residuals, so now only rises."""
        if self.smooth:
            self.misfit = max(self.misfit, self.of_misfit(sizes, rounding))

    def _of_steps(self, sizes: Vector) -> float:
        """If most rows tie and others read one step more or less, the scale that gives those their full weight."""
        step = float(np.diff(self._values[0]).min())
        steps = sizes / self.sample.root_weights / step
        stepped = np.count_nonzero(np.abs(steps - 1) < 0.5) >= max(FEWEST_ROWS, FEWEST_STEPPED * len(sizes))
        return step * self.root_weight / Huber.reach if stepped and np.median(steps) < BELOW_ROUNDING else 0.0

    def _of_scatter(self, rest: Vector) -> float:
        """The scale of the rows that do not tie, if they are many and reach down to the curve as noise does."""
        if len(rest) < max(2 * FEWEST_ROWS, FEWEST_SCATTERED * self.sample.size):
            return 0.0
        low, median = np.quantile(rest, [0.1, 0.5]).tolist()
        return median / NORMAL_MEDIAN if low < median / 2 else 0.0

    def of_misfit(self, sizes: Vector, rounding: float) -> float:
        """Without noise, a closer fit to the easy half of the rows lowers the scale, which asks for a closer fit.

        The residuals then fade away from each sharp place, over many powers of ten. Those of noise have a median
        under four times their lowest fifth, even among outliers, and get no floor.
        """
        ordered = np.sort(sizes)
        fading = ordered[len(sizes) // 2] / max(ordered[len(sizes) // 5] - rounding, 1e-100 * rounding)
        if fading < 5:
            return 0.0
        small = ordered[: ordered.searchsorted(SMALL_MISFIT * self.spread)]
        return min(fading / 5 - 1, 1) * MISFIT_SHARE * math.sqrt(small @ small / len(sizes))

    @cached_property
    def root_weight(self) -> float:
        """That of a typical row."""
        return math.sqrt(np.median(self.sample.full_weights))

    @cached_property
    def _values(self) -> tuple[Vector, Vector]:
        return np.unique(self.sample.y, return_counts=True)

    @cached_property
    def spread(self) -> float:
        """Of y, outliers aside."""
        return float(np.ptp(np.quantile(self.sample.y, [0.1, 0.9]))) * self.root_weight
