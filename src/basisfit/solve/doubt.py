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
    #: What averaging over the larger sizes would add of each column, made orthogonal to those before and of length 1.
    averaged: Vector


def nested_doubt(rss: Vector, edf: Vector, chosen: int, variance: float) -> tuple[float, Vector]:
    """`Doubt.edf`, where a coefficient costs 3 as the rivals are few; and the chance of reaching each larger size."""
    added = np.abs(rss - rss[chosen]) / variance + np.maximum(edf - edf[chosen], 0)
    reached = akaike_weights((rss / variance + 2 * edf)[chosen:])[:0:-1].cumsum()[::-1]
    return float(akaike_weights(rss / variance + 3 * edf) @ added), reached
