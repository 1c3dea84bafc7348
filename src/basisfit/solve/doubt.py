"""What a choice among models adds to the error of the one that was chosen.

Each rival counts by its Akaike weight (Buckland, Burnham and Augustin 1997). It adds the square of its distance
from the chosen curve, and the variance along whatever it can do that the chosen model cannot.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector

#: A series is as likely to fade as to stop where its last coefficients have this mean square, in units of the noise.
FADING = 100.0
#: The choice stops where the next size looks small, so in a fading series that has this many times more than is seen.
HIDDEN = 3.0
#: Of what larger sizes add, this share lies in their own shapes. All three were calibrated by simulation.
SHAPED = 2 / 3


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
    #: The part of `edf` that the squares stand for.
    shaped: float = 0.0


def nested_doubt(rss: Vector, edf: Vector, chosen: int, variance: float, last: float) -> Steps:
    """With a few rivals, each coefficient costs 3 rather than 2. `last` is the mean square of the chosen size's own.

    A series whose last coefficients are near the noise is likely to go on beneath it. One that ends on large ones has
    likely stopped, as a true polynomial does.
    """
    weights = akaike_weights(rss / variance + 3 * edf)
    added = weights * (np.abs(rss - rss[chosen]) / variance + np.maximum(edf - edf[chosen], 0))
    gains, counts = -np.diff(rss[chosen:]) / variance, np.diff(edf[chosen:])
    reached, several = weights[:chosen:-1].cumsum()[::-1], np.maximum(counts, 1)
    seen, fading = reached * (gains + counts) / several, 1 / (1 + (last / variance / FADING) ** 2)
    squares = seen * ((1 + fading) / 2 + HIDDEN * fading / np.sqrt(several))
    return Steps(float(added.sum()), squares, variance, SHAPED * float(added[chosen:].sum()))
