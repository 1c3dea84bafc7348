"""The rows that are left out of a kernel's tuning, since the widths would be tuned to set them apart."""

import math

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.noise.outliers import inliers
from basisfit.search.kernels.overfitting import left_out, tame_rows
from basisfit.search.kernels.problem import Tuning

#: Even least squares is tuned without lone rows, if the first share of all rows holds the second of the variance.
FEW_SHARE, SPIKY_SHARE = 0.03, 0.5
#: With fewer widths than this, such rows are as likely to be a narrow peak.
SPIKY_WIDTHS = 3


def usual_rows(marginal: Tuning, parameters: Vector, least_share: float) -> Vector:
    """Which rows are no outliers. All are, unless those hold this share of the squared errors."""
    places = [c.function.points(c.x.T) * math.sqrt(len(c.free)) for c in marginal.covariances]
    surprises = marginal.surprises(parameters)
    usual = inliers(surprises, np.hstack(places))
    return usual | (np.sum(surprises[~usual] ** 2) < least_share * np.sum(surprises**2))


def beside_spikes(marginal: Tuning, parameters: Vector) -> Indices | None:
    """The other rows, if a few lone ones hold most of the variance."""
    squares, widths = marginal.y**2, sum(int(each.free.sum()) for each in marginal.covariances)
    most, few = SPIKY_SHARE * squares.sum(), int(FEW_SHARE * len(squares))
    if widths < SPIKY_WIDTHS or not few or np.sort(squares)[-few:].sum() < most:
        return None
    usual = usual_rows(marginal, parameters, 0.0)
    lone = squares[~usual].sum()
    if lone <= most or np.minimum(squares, left_out(marginal.at(parameters)) ** 2)[~usual].sum() <= lone / 2:
        return None  # The top of a steep rise is largely foreseen by the rows below it.
    # The widths may already have made two such rows neighbours, so that each vouches for the other.
    return np.intersect1d(np.flatnonzero(usual), tame_rows(squares, few))
