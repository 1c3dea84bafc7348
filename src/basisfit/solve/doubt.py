"""What a choice among models adds to the error of the one that was chosen.

Each rival counts by its Akaike weight (Buckland, Burnham and Augustin 1997). It adds the square of its distance
from the chosen curve, and the variance along whatever it can do that the chosen model cannot.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector


class Doubt(NamedTuple):
    #: More columns for the root of θ's covariance.
    root: Matrix
    #: What they add to the sum of the curve's variances over the rows, in degrees of freedom.
    edf: float
    #: The weight of each set of candidates, the chosen one included.
    weights: Mapping[tuple[int, ...], float]


def akaike_weights(scores: Vector) -> Vector:
    weights = np.exp((scores.min() - scores) / 2)
    return weights / weights.sum()


class Steps(NamedTuple):
    """Of the choice among some nested models."""

    #: As `Doubt.edf`.
    edf: float
    #: For each size above the chosen, the mean square of a coefficient that it adds, for a column of length 1.
    squares: Vector
    #: Of the noise, which is the unit of both.
    variance: float


def nested_doubt(rss: Vector, edf: Vector, chosen: int, variance: float) -> Steps:
    """With a few rivals, each coefficient costs 3 rather than 2."""
    weights = akaike_weights(rss / variance + 3 * edf)
    added = weights @ (np.abs(rss - rss[chosen]) / variance + np.maximum(edf - edf[chosen], 0))
    gains, counts = -np.diff(rss[chosen:]) / variance, np.diff(edf[chosen:])
    reached = weights[:chosen:-1].cumsum()[::-1]
    return Steps(float(added), reached * (gains + counts) / np.maximum(counts, 1), variance)
