"""What a family is: a distribution of the response about its mean, and a link from the curve η to that mean."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.cached import cached_property
from basisfit.data.batch import Batch, Range, bounds
from basisfit.noise.families.links import Link

#: Whole numbers up to this are counted, so that a costly function is evaluated once for each.
MOST_COUNTED = 10_000


@dataclass(frozen=True)
class Family(ABC):
    """A row of weight w has the variance dispersion · `variance(mean)` / w."""

    link: Link
    #: Where the family has a `parameter_range`: its value. Larger is always less variable.
    parameter: float | None = None

    name: ClassVar[str]
    #: As a sentence names it.
    title: ClassVar[str]
    #: The links that it takes, the usual one first, and the one under which scoring is Newton's method.
    links: ClassVar[tuple[str, ...]]
    canonical: ClassVar[str | None] = None
    #: The least and greatest response, and what to tell someone whose response is outside them.
    support: ClassVar[Range]
    rule: ClassVar[str]
    #: Means are held within these, so that no weight is 0 or infinite.
    usable: ClassVar[Range]
    #: The response is a count, so the dispersion is 1 unless the rows show more.
    discrete: ClassVar[bool] = True

    @abstractmethod
    def variance(self, mean: Vector) -> Vector:
        """It may be `mean` itself, not a copy."""

    @abstractmethod
    def deviances(self, y: Vector, mean: Any) -> Vector:
        """Of rows of weight 1: twice the log likelihood that is lost by this mean in place of y."""

    @abstractmethod
    def saturated(self, batch: Batch) -> float:
        """The rows' share of what `log_likelihood` needs beside the deviance."""

    @abstractmethod
    def distribution(self, mean: Vector, weights: Vector, dispersion: Vector) -> tuple[Any, Any]:
        """A SciPy distribution of each new observation, and for each row what to divide its values by."""

    def log_likelihood(self, deviance: float, saturated: float, n: int, total_weight: float) -> float:
        """As R has it: at the mean deviance, where the dispersion is not 1."""
        return saturated - deviance / 2

    def start(self, batch: Batch, average: float) -> Vector:
        """Means near each row's own y that are safely inside the support."""
        return batch.y + min(0.1, average)

    def skewness(self, mean: Vector) -> Any:
        """Of a count: the slope of `variance`, which is the third cumulant over the second."""
        return 0.0

    def parameter_range(self, average: float) -> Range | None:
        """None unless the family has a parameter to estimate."""
        return None

    def parameter_sums(self, batch: Batch, mean: Vector) -> Vector:
        """Two derivatives of the log likelihood in the parameter's logarithm, and Σ w ∂ log variance likewise."""
        raise NotImplementedError

    @property
    def is_canonical(self) -> bool:
        return self.link.name == self.canonical

    def is_counted(self, sample: Batch) -> bool:
        """Whether the response is made of whole counts, without which a dispersion of 1 has no meaning."""
        counts = sample.weighted(sample.y)
        nearly = np.abs(counts - counts.round()) <= np.minimum(0.02 * counts, 0.2)  # A share may be rounded.
        whole = (sample.y == sample.y.round()).all() or (sample.weights is not None and nearly.all())
        return self.discrete and bool(whole)

    def is_binary(self, sample: Batch) -> bool:
        """Weights then count rows that are alike, and say nothing of a dispersion."""
        return bool(np.isin(sample.y, self.support).all())

    @cached_property
    def limits(self) -> Range:
        """Of η, for the `usable` means."""
        return self._linked(self.usable)

    @cached_property
    def domain(self) -> Range:
        """Of η, for any mean that the family can have."""
        return self._linked((max(self.support[0], 0.0), self.support[1]))

    @cached_property
    def edges(self) -> tuple[tuple[float, float], ...]:
        """The ends of the mean's range that a response can have and the link can reach, each with its η."""
        means = [mean for mean in (0.0, self.support[1]) if self.support[0] <= mean < math.inf]
        with np.errstate(all="ignore"):
            ends = zip(means, self.link(np.array(means)).tolist(), strict=True)
        return tuple((mean, eta) for mean, eta in ends if math.isfinite(eta))

    def _linked(self, means: Range) -> Range:
        with np.errstate(all="ignore"):
            low, high = sorted(self.link(np.array(means)).tolist())
        return low, high

    def mean(self, eta: Vector) -> Vector:
        """Among the `usable` ones."""
        return self.link.mean(self._held(eta))

    def working(self, y: Vector, eta: Vector) -> tuple[Vector, Vector]:
        """Residuals on the scale of η, and their inverse variances for rows of weight 1."""
        held = self._held(eta)
        mean = self.link.mean(held)
        slope = self.link.slope(held, mean)
        residuals = y - mean
        residuals /= slope
        weights = slope if self.is_canonical else slope / self.variance(mean) * slope
        if held is not eta and self.link.unitless:
            # Rows far beyond a limit, and on their own side of it, must not hold the curve where it is.
            weights = weights / (1 + np.abs(eta - held) * (np.abs(residuals) < 2)) ** 4
        return residuals, weights

    def deviances_at(self, y: Vector, eta: Vector) -> Vector:
        """Beyond the `limits` they go on at the slope that they have there."""
        held = self._held(eta)
        found = self.deviances(y, self.link.mean(held))
        if held is not eta and self.link.unitless:
            found -= 2 * np.multiply(*self.working(y, eta)) * (eta - held)
        return found

    def _held(self, eta: Vector) -> Vector:
        (low, high), (least, most) = self.limits, bounds(eta.ravel())
        return eta if low <= least and most <= high else eta.clip(low, high)


def total(values: Vector, batch: Batch) -> float:
    """Σ w · values."""
    return float(values.sum() if batch.weights is None else values @ batch.weights)


def total_by_value(function: Callable[[Vector], Vector], batch: Batch) -> float:
    """Σ w · function(y)."""
    y = batch.y
    if batch.size > MOST_COUNTED and y.min() >= 0 and y.max() < MOST_COUNTED:
        whole = y.astype(np.intp)
        if (whole == y).all():
            counts = np.bincount(whole, batch.weights)
            seen = np.flatnonzero(counts)
            return float(function(seen.astype(float)) @ counts[seen])
    return total(function(y), batch)


def log_ratio(y: Any, mean: Any) -> Vector:
    """y log(y / mean), which is 0 at y = 0."""
    return y * np.log(y / mean + math.ldexp(1, -1000))
