"""The families."""

import math
from typing import Any

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch, Range
from basisfit.noise.families.protocol import Family, log_ratio, total, total_by_value


class Gaussian(Family):
    """Under the identity link this is least squares, which does not come here."""

    name, title, links, discrete = "gaussian", "Gaussian", ("identity", "log", "inverse", "sqrt"), False
    support, rule, usable = (-math.inf, math.inf), "", (1e-100, 1e100)

    def variance(self, mean: Vector) -> Vector:
        return np.ones_like(mean)

    def deviances(self, y: Vector, mean: Any) -> Vector:
        return (y - mean) ** 2

    def saturated(self, batch: Batch) -> float:
        return float(np.log(batch.full_weights).sum()) / 2

    def log_likelihood(self, deviance: float, saturated: float, n: int, total_weight: float) -> float:
        return saturated - n * (math.log(math.tau * deviance / n) + 1) / 2 if deviance > 0 else math.inf

    def start(self, batch: Batch, average: float) -> Vector:
        return np.maximum(batch.y, 0.1 * abs(average))

    def distribution(self, mean: Vector, weights: Vector, dispersion: Vector) -> tuple[Any, Any]:
        from scipy.stats import norm

        return norm(mean, np.sqrt(dispersion / weights)), 1.0


class Binomial(Family):
    """y is the share of a row's trials that succeeded, and its weight is their number."""

    name, title, canonical = "binomial", "binomial", "logit"
    links = ("logit", "probit", "cloglog", "log", "identity")
    support, usable = (0.0, 1.0), (1e-15, 1 - 1e-14)
    rule = (
        "A binomial response lies between 0 and 1. For successes among trials, fit their share, as in "
        'I(successes / trials) ~ x with weights="trials"'
    )

    def variance(self, mean: Vector) -> Vector:
        return mean * (1 - mean)

    def skewness(self, mean: Vector) -> Vector:
        return 1 - 2 * mean

    def deviances(self, y: Vector, mean: Any) -> Vector:
        return 2 * (log_ratio(y, mean) + log_ratio(1 - y, 1 - mean))

    def saturated(self, batch: Batch) -> float:
        if not len(mixed := np.flatnonzero((batch.y > 0) & (batch.y < 1))):
            return 0.0
        from scipy.special import gammaln

        trials, y = batch.full_weights[mixed], batch.y[mixed]
        ways = gammaln(trials + 1) - gammaln(trials * y + 1) - gammaln(trials * (1 - y) + 1)
        return float(ways.sum() + trials @ (log_ratio(y, 1) + log_ratio(1 - y, 1)))

    def start(self, batch: Batch, average: float) -> Vector:
        """Rows of 0 and 1 start alike whatever their weights, so that a row of weight 2 is two rows."""
        trials = np.maximum(batch.weighted((batch.y > 0) & (batch.y < 1)), 1)
        return (trials * batch.y + 0.5) / (trials + 1)

    def distribution(self, mean: Vector, weights: Vector, dispersion: Vector) -> tuple[Any, Any]:
        """With overdispersion, the beta-binomial of that variance."""
        from scipy.stats import betabinom, binom

        trials = np.maximum(np.round(weights), 1)
        if (dispersion <= 1).all():
            return binom(trials, mean), trials
        spread = np.maximum((trials - 1) / np.maximum(dispersion - 1, 1e-6) - 1, 0.01)
        return betabinom(trials, mean * spread, (1 - mean) * spread), trials


class Poisson(Family):
    name, title, links, canonical = "poisson", "Poisson", ("log", "identity", "sqrt"), "log"
    support, usable = (0.0, math.inf), (1e-15, 1e100)
    rule = "A count cannot be negative. Correct the value, or leave it empty"

    def variance(self, mean: Vector) -> Vector:
        return mean

    def skewness(self, mean: Vector) -> Any:
        return 1.0

    def deviances(self, y: Vector, mean: Any) -> Vector:
        return 2 * (log_ratio(y, mean) - (y - mean))

    def saturated(self, batch: Batch) -> float:
        from scipy.special import gammaln

        return total_by_value(lambda y: log_ratio(y, 1) - y - gammaln(y + 1), batch)

    def distribution(self, mean: Vector, weights: Vector, dispersion: Vector) -> tuple[Any, Any]:
        """y is a count over the row's weight. With overdispersion, the negative binomial of that variance."""
        from scipy.stats import nbinom, poisson

        counts = mean * weights
        excess = dispersion * self.variance(mean) / mean - 1
        if np.all(excess <= 0):
            return poisson(counts), weights
        excess = np.maximum(excess, 1e-9)
        return nbinom(counts / excess, 1 / (1 + excess)), weights


class NegativeBinomial(Poisson):
    """Its parameter is θ in the variance mean + mean² / θ."""

    name, title, canonical = "negbin", "negative binomial", None  # type: ignore[assignment]

    @property
    def theta(self) -> float:
        return self.parameter or 1.0

    def variance(self, mean: Vector) -> Vector:
        return mean + mean * mean / self.theta

    def skewness(self, mean: Vector) -> Any:
        return 1 + 2 * mean / self.theta

    def deviances(self, y: Vector, mean: Any) -> Vector:
        with np.errstate(divide="ignore"):  # A mean that has run away has an infinite one.
            return 2 * (log_ratio(y, mean) - (y + self.theta) * np.log1p((y - mean) / (mean + self.theta)))

    def saturated(self, batch: Batch) -> float:
        from scipy.special import betaln

        def each(y: Vector) -> Vector:
            ways = -betaln(y + 1, theta) - np.log(y + theta)
            return ways + log_ratio(y, y + theta) - theta * np.log1p(y / theta)

        theta = self.theta
        return total_by_value(each, batch)

    def parameter_range(self, average: float) -> Range:
        """At the top it is Poisson's to within a part in 10,000 of the variance."""
        return 1e-4, 1e4 * max(average, 1)

    def parameter_sums(self, batch: Batch, mean: Vector) -> Vector:
        from scipy.special import digamma, zeta

        theta, y = self.theta, batch.y
        inverse = 1 / (mean + theta)
        first = total_by_value(lambda y: digamma(y + theta) - digamma(theta), batch)
        first += total((mean - y) * inverse - np.log1p(mean / theta), batch)
        second = total_by_value(lambda y: zeta(2, y + theta) - zeta(2, theta), batch)
        second += total((mean / theta - (mean - y) * inverse) * inverse, batch)
        return np.array([theta * first, theta * (first + theta * second), -total(mean * inverse, batch)])


class Gamma(Family):
    name, title, links, discrete = "gamma", "gamma", ("log", "inverse", "identity"), False
    support, usable = (math.ulp(0), math.inf), (1e-70, 1e70)
    rule = 'A gamma response is above 0. For amounts that can be 0, use family="poisson", which fits the same mean'

    def variance(self, mean: Vector) -> Vector:
        return mean * mean

    def deviances(self, y: Vector, mean: Any) -> Vector:
        ratio = y / mean
        return 2 * (ratio - 1 - np.log(ratio))

    def saturated(self, batch: Batch) -> float:
        return -total(np.log(batch.y), batch)

    def log_likelihood(self, deviance: float, saturated: float, n: int, total_weight: float) -> float:
        if not deviance > 0:
            return math.inf
        shape = total_weight / deviance
        return saturated + total_weight * (shape * (math.log(shape) - 1) - math.lgamma(shape) - 0.5)

    def start(self, batch: Batch, average: float) -> Vector:
        return batch.y

    def distribution(self, mean: Vector, weights: Vector, dispersion: Vector) -> tuple[Any, Any]:
        from scipy.stats import gamma

        shape = weights / dispersion
        return gamma(shape, scale=mean / shape), 1.0
