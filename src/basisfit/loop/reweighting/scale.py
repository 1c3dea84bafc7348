"""The robust scale, the median absolute residual over that of normal noise, at no pass of its own."""

from dataclasses import dataclass

import numpy as np

from basisfit.core.arrays import EPSILON, Vector
from basisfit.data.batch import Batch
from basisfit.data.rows import Rows
from basisfit.loop.reweighting.median import Window, find_median
from basisfit.loop.reweighting.passes import Weighed, Weigher
from basisfit.loop.reweighting.ties import Ties
from basisfit.noise.loss import NORMAL_MEDIAN

#: With this many coefficients for each row, the scale is wholly that of the rows that the curve cannot pass through.
CROWDED = 0.4
#: On exact rows, the least penalty that REML resolves and rounding beside it may leave this share of the spread of y.
UNRESOLVED = 1e-9


@dataclass(eq=False)
class Scaler:
    """Weighs the n rows at the scale of their residuals.

    Where the sample is not all of them, it predicts the scale up to a ratio, and the pass finds what the
    ratio should have been. The ratio is then one more unknown of the iteration.
    """

    weigher: Weigher
    rows: Rows
    n: int
    sample: Batch
    ties: Ties
    #: The degrees of freedom that no penalty holds back.
    free: int
    #: From `Weigher.jitter`.
    jitter: float
    #: From the last pass: the sizes of the sample's residuals, and where the median of all lay.
    last: tuple[Vector, Window] | None = None

    def least(self, theta: Vector) -> float:
        """Residuals below this are rounding error, which makes no row an outlier."""
        size = 1e-13 * float(np.abs(theta).sum()) + 2 * EPSILON * abs(self.weigher.centre)
        unresolved = UNRESOLVED * self.ties.spread if self.ties.smooth else 0.0
        return size * self.ties.root_weight + unresolved + 100 * self.jitter + 1e-140

    def of_sample(self, theta: Vector, skipped: int = 0) -> float:
        """The scale of the sample's residuals, the `skipped` smallest aside."""
        sizes, last = self.sizes(theta), self.sample.size - 1
        ordered, ends = np.sort(sizes), min(skipped, last) + last
        median = float(ordered[ends // 2] + ordered[(ends + 1) // 2]) / 2
        # A curve can pass through `free` rows whatever they are. As that nears half, only the others can tell.
        others = min(1, self.free / self.n / CROWDED) * float(ordered[min((last + self.free) // 2, last)])
        return max(max(median, others) / NORMAL_MEDIAN, self.ties.least_scale(sizes, self.least(theta)))

    def sizes(self, theta: Vector) -> Vector:
        """Of the sample's residuals."""
        return self.weigher.sizes(theta, self.sample)

    def weigh(self, theta: Vector, ratio: float, by_qr: bool, skipped: int) -> tuple[Weighed, float]:
        """The pass, and the true ratio. Among many rows, a few `skipped` would make no difference."""
        if self.n == self.sample.size:
            return self.weigher.weigh(self.rows, theta, self.of_sample(theta, skipped), by_qr, None), 1.0
        sizes = self.sizes(theta)
        least = self.ties.least_scale(sizes, self.least(theta))
        # The mean of the middle fifth moves smoothly with θ, where the sample's median would jump.
        middle = np.sort(sizes)[2 * len(sizes) // 5 : 3 * len(sizes) // 5]
        predicted = max(float(middle.mean()) / NORMAL_MEDIAN, least)
        window = Window(middle[len(middle) // 3], middle[2 * len(middle) // 3])
        if self.last is not None:  # The median moves no further than the residuals do.
            reach, (low, high) = 2 * np.abs(sizes - self.last[0]).max() + least, self.last[1]
            if reach < (window.high - window.low) / 2 or window.high <= least:
                window = Window(max(low - reach, 0.0), high + reach)
        weighed = self.weigher.weigh(self.rows, theta, max(ratio * predicted, least), by_qr, window)
        assert weighed.tally is not None
        found = weighed.tally.narrowed(self.n) or find_median(
            lambda each: self.weigher.tally(self.rows, theta, each), self.n
        )
        self.last = sizes, found
        return weighed, max(found.middle / NORMAL_MEDIAN, least) / predicted
