"""The least-squares problem that behaves as a quantile fit does (Koenker 2005, chapter 3).

Near its optimum, 2 Σ c ρ(r) is a sum of squares with weights c · d, where d is the density of y at the curve. Each
row pulls with the variance c² τ (1 − τ), whatever the noise is like.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import EPSILON, Vector, typical_size
from basisfit.core.record import record
from basisfit.data.batch import Batch, RowValues
from basisfit.data.expression import Expression
from basisfit.noise.model import Noise
from basisfit.noise.pinball import Pinball
from basisfit.noise.varying import Level

#: The key in a working batch of each row's variance, had it a weight of 1. No expression is spelled like it.
VARIANCE_KEY = "the variance"
#: A response is taken for rounded if less than this share of its values are distinct.
DISTINCT = 0.7


class Residuals(NamedTuple):
    """Those of a sample that say something of the density: a quantile curve passes through some rows."""

    batch: Batch
    values: Vector
    #: No residual below this is told from 0.
    rounding: float

    @staticmethod
    def of(curve: RowValues, sample: Batch) -> "Residuals":
        values, distinct = sample.y - curve(sample), np.unique(sample.y)
        rounding = 64 * EPSILON * (typical_size(sample.y) or 1.0)
        if 1 < len(distinct) < DISTINCT * sample.size:  # Counts have no density until they are jittered.
            values += np.random.default_rng(0).uniform(-0.5, 0.5, sample.size) * np.median(np.diff(distinct))
        off = np.flatnonzero(
            np.abs(values) > rounding + 1e-7 * np.quantile(np.abs(values), 0.9, method="lower")
        )
        return Residuals(sample[off], values[off], rounding)

    def follow_weights(self) -> bool:
        """Whether their size goes as 1 / √w. It is taken to, unless they show that the weights mean something else."""
        if self.batch.weights is None or self.batch.size < 20:
            return self.batch.weights is not None
        sizes = np.log(np.abs(self.values))
        return bool(np.var(sizes + np.log(self.batch.root_weights)) < np.var(sizes) * (1 + 4 / len(sizes)))


@record
class Spread:
    """How thinly rows lie about the quantile, relative to one another: the root of a product of levels."""

    #: The middle of the rows, which a level may vary with.
    centre: RowValues
    by_weights: bool
    levels: tuple[Level, ...] = ()
    #: What they vary with, where None is the centre, and their degrees of freedom for each row that they had.
    inputs: tuple[Expression | None, ...] = ()
    doubt: float = 0.0

    def __call__(self, batch: Batch) -> Vector | float:
        spread = 1 / batch.root_weights if self.by_weights else 1.0
        centre = self.centre(batch) if None in self.inputs else batch.y
        for level in self.levels:
            spread = spread * np.sqrt(level.variances(batch, centre))
        return spread

    def times(self, level: Level, inputs: Sequence[Expression | None], doubt: float) -> "Spread":
        both = tuple(dict.fromkeys([*self.inputs, *inputs]))
        return replace(self, levels=(*self.levels, level), inputs=both, doubt=self.doubt + doubt)


@record
class Working:
    """Turns rows into working rows, on which least squares takes one Newton step from the `curve`."""

    pinball: Pinball
    curve: RowValues
    spread: Spread
    #: In units of the spread: the quantile, the ends of a window about it, and the mean residual held within those.
    middle: float
    low: float
    high: float
    mean: float
    #: The share of the rows in the window, and their number in the sample.
    share: float
    count: float
    #: Each row pulls as it does in the loss itself. Otherwise those in the window pull less, which steadies a search.
    exact: bool

    @staticmethod
    def of(
        pinball: Pinball,
        curve: RowValues,
        spread: Spread,
        sample: Batch,
        exact: bool,
        is_quantile: bool = True,
    ) -> "Working":
        """Unless the curve `is_quantile`, it is first moved there."""
        residuals = Residuals.of(curve, sample)
        u, tau = residuals.values / spread(residuals.batch), pinball.tau
        if len(u) < 2 or not np.ptp(u) > 0:
            size = max(residuals.rounding, float(np.abs(u).max(initial=0)))
            return Working(pinball, curve, spread, 0.0, -size, size, 0.0, 1.0, len(u), exact)
        rank, half = float(np.mean(u < 0)) if is_quantile else tau, _bandwidth(tau, len(u), exact)
        while True:
            first, last = max(0.0, rank - half), min(1.0, rank + half)
            low, middle, high = np.quantile(u, [first, rank, last]).tolist()
            if high - low > 1e-7 * typical_size(u) or last - first == 1:
                break
            half *= 2
        mean, share = float(u.clip(low, high).mean()), last - first
        share *= _crowding(first, rank, last, len(u)) if exact else 1.0
        middle = 0.0 if is_quantile else middle
        return Working(pinball, curve, spread, middle, low, high, mean, share, share * len(u), exact)

    def __call__(self, batch: Batch) -> Batch:
        tau, curve = self.pinball.tau, self.curve(batch)
        spread, costs = self.spread(batch), self.pinball.scale * self.pinball.costs(batch)
        u, width = (batch.y - curve) / spread, self.high - self.low
        if self.exact:
            pulls = (tau - (u < 0)) * (np.abs(u) > 1e-6 * width) * (width / self.share)
        else:
            pulls = self.middle + (u.clip(self.low, self.high) - self.mean) / self.share
        sparsity = spread * (width / self.share)
        values = {**batch.values, VARIANCE_KEY: costs * (tau * (1 - tau) * sparsity)}
        return replace(batch, values=values, y=curve + spread * pulls, weights=costs / sparsity)


def _bandwidth(tau: float, n: int, for_errors: bool) -> float:
    """Half the window, as a share of the rows: Hall and Sheather's (1988) for intervals, or else Bofinger's (1975)."""
    z = NormalDist().inv_cdf(tau)
    height, bend = NormalDist().pdf(z), 2 * z * z + 1
    half = (5.76 * height**2 / bend / n) ** (1 / 3) if for_errors else (4.5 * height**4 / bend**2 / n) ** 0.2
    return max(min(half, 0.7 * min(tau, 1 - tau)), 2 / n)


def _crowding(first: float, rank: float, last: float, n: int) -> float:
    """A normal density at this rank, over its mean between those two. In a tail, a window reaches thinner rows."""
    normal, edge = NormalDist(), 0.5 / n
    low, middle, high = (normal.inv_cdf(edge + each * (1 - 2 * edge)) for each in (first, rank, last))
    return max(1.0, normal.pdf(middle) * (high - low) / (last - first))


@record
class WorkingNoise(Noise):
    """That of working rows, which carry their own variances."""

    def variances(self, batch: Batch) -> Vector:
        own = batch.values.get(VARIANCE_KEY)
        return np.full(batch.size, self.variance) if own is None else own
