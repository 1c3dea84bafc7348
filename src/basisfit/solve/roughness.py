"""The error of a smoothed curve, averaged over how rough the true one may be.

Where information and penalty are both diagonal, the data give each component as zⱼ = θⱼ + noise of variance 1, and the
fit keeps the share sⱼ of it. The Bayesian variance of its error is sⱼ. That takes the penalty's weight as known, and
θⱼ² to fall as 1 / roughness, though a smooth curve's fall far faster. Here they fall as a power of it, and both the
power and the roughness at which they sink into the noise are averaged over by their likelihood.

That bias is spread evenly, but a curve's own lies where it bends. Few rows cannot tell a sharp bend from a corner, so
errors that the components share are added there, and at the ends. Their sizes are calibrated by simulation.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, upper_triangle

#: The first is the penalty's own, and the odds are those before the data are seen.
POWERS, ODDS = np.array([1, 1.5, 2, 3]), np.array([1, 3, 3, 3])
#: In logarithms, how far the cut-off may lie beyond the smoothest and the roughest component.
MARGIN = 2.0
#: Where the data or the penalty have less than this share in a component, it is lost in rounding.
LEAST_SHARE = 1e-11
#: This share of the bias stays spread evenly, once the curve's bends have so many degrees of freedom.
EVEN, CURVED = 0.25, 3.0
#: A component with less than this share of the usual information is poorly seen.
SEEN = 0.25
#: Corners are allowed for in full once the first of the powers is this likely. Short of that they fade quickly.
LIKELY = 0.21
#: A cell's squared bend is 1 on average. For each unit that it has between the first two of these, the variance of its
#: bias grows by the third times the Bayesian one.
BENT, CORNERED, CORNER_BIAS = 1.5, 3.5, 15.0
#: The slope at an end may be off by about this many times what a penalty so many times smaller would give back.
UNSEEN, LOOSER = 13.0, 8.0
#: Where corners are likely, a band that is to hold the whole curve is wider by this share. That fades slowly.
WORST_PLACE = 0.5


class Line(NamedTuple):
    """The way along a spline's input."""

    #: (places × functions): their slopes, at each knot and half way between.
    slopes: Matrix
    #: It has ends, as a cycle does not.
    ends: bool
    #: Its stiffness follows sharp features.
    sharpened: bool

    def of(self, functions: Matrix) -> "Line":
        """For these combinations of its functions."""
        return self._replace(slopes=self.slopes @ functions)


class Errors(NamedTuple):
    """Of each sz, as an estimate of θ."""

    #: (components × curves), each component's own.
    variances: Matrix
    #: Each column is an error that the components share, in the curve that `owners` gives. Those are in order.
    shared: Matrix
    owners: Indices
    #: For each curve, from 0 to 1: the suspicion of corners.
    cornered: Vector


class Components(NamedTuple):
    """Of one smooth. The last axis of `kept` and `z` runs over curves."""

    #: Each one's penalty, and its information, for a function of size 1.
    roughness: Vector
    information: Vector
    #: s and z.
    kept: Matrix
    z: Matrix

    def errors(self, lines: list[Line]) -> Errors:
        (squares, rough), kept = self.mean_square_errors(), self.kept
        cornered = np.minimum(rough / LIKELY + any(each.sharpened for each in lines), 1)
        # What lies in a gap of the data, or could be another term's, shows nothing of where the curve bends.
        seen = np.minimum(self.information / (SEEN * np.median(self.information)), 1)[:, None] ** 2
        placed = (1 - EVEN) * seen * np.minimum(kept.sum(axis=0) / CURVED, 1)
        # A bend over one cell leaves a bias along s × its row of these, and is seen in the same sum of z.
        bends = np.vstack([each.slopes[2:] - each.slopes[:-2] for each in lines])
        information = bends**2 @ (kept**2 / (1 - kept)) + 1e-300
        bent = (bends @ (kept * self.z)) ** 2 / information
        edf = information / (bends**2 @ (kept / (1 - kept)) + 1e-300)
        edf *= kept.sum(axis=0) / edf.sum(axis=0)
        sizes = CORNER_BIAS * cornered**4 * (bent.clip(BENT, CORNERED) - BENT) * edf / information
        # The penalty straightens a curve at its ends, however smooth it is, so one that steepens there is far off.
        # The rows in the last cell still limit how much it can bend.
        freed = seen * self.z * kept * LOOSER * (1 - kept) / (1 + (LOOSER - 1) * (1 - kept))
        for slopes, at in _ends(lines):
            wanted, moved = (UNSEEN * slopes @ freed) ** 2, (slopes * bends[at] @ kept) ** 2
            sizes[at] += wanted / (moved + wanted * information[at] / (1 + bent[at]) + 1e-300)
        owners, places = np.nonzero(sizes.T)
        shared = bends[places].T * kept[:, owners] * np.sqrt(sizes[places, owners])
        return Errors(squares - placed * (squares - kept**2), shared, owners, cornered)

    def mean_square_errors(self) -> tuple[Matrix, Vector]:
        """Of each sz if the curve is evenly rough, and for each curve the probability of the first power."""
        logs, squares = np.log(self.roughness), self.z**2
        # The more components, the more sharply they can place the cut-off.
        cutoffs = np.arange(logs.min() - MARGIN, logs.max() + MARGIN, min(0.7, 3 / math.sqrt(len(logs))))
        falls = np.multiply.outer(POWERS, logs - cutoffs[:, None]).reshape(-1, len(logs))
        # (priors × components). What lies in a gap of the data is poorly known, but no smaller for that.
        precisions = np.exp(falls.clip(-200, 200)) * (self.information.mean() / self.information)
        # Under each prior, θ is normal with mean (1 − lost) z and variance 1 − lost.
        lost = precisions / (1 + precisions)
        constants = np.log(lost).sum(axis=1) / 2 + np.repeat(np.log(ODDS), len(cutoffs))
        weights = -lost / 2 @ squares + constants[:, None]
        np.exp(weights - weights.max(axis=0), out=weights)
        totals = weights.sum(axis=0)
        mean, square = np.vsplit(np.hstack([lost, lost**2]).T @ weights / totals, 2)
        bias = np.maximum(square - mean**2, 0) + (1 - mean - self.kept) ** 2
        return np.maximum(1 - mean, 0) + bias * squares, weights[: len(cutoffs)].sum(axis=0) / totals


def _ends(lines: list[Line]) -> Iterator[tuple[Vector, int]]:
    """The slopes at each, and the position of its cell among the bends of all the lines."""
    first = 0
    for line in lines:
        after = first + len(line.slopes) - 2
        if line.ends:
            yield from [(line.slopes[0], first), (line.slopes[-1], after - 1)]
        first = after


def error_map(
    theta: Vector, root: Matrix, penalty: Vector, lines: list[Line], inflated: Callable[[Matrix], Matrix]
) -> tuple[Matrix, Matrix, float]:
    """D and C, such that I + DCᵀ takes the Bayesian errors of one smooth to the averaged ones, and a band's widening.

    It acts on the columns of a root of the inverse, of which `root` has the smooth's rows. θ is in units of the noise,
    and `inflated` is the posterior's.
    """
    scales = np.sqrt(penalty)
    scaled = scales[:, None] * root
    lost, vectors = np.linalg.eigh(scaled @ scaled.T)
    usable = np.minimum(lost, 1 - lost) > LEAST_SHARE
    lost, vectors = lost[usable], vectors[:, usable]
    directions = scaled.T @ vectors / np.sqrt(lost)
    if not usable.any():
        return directions, directions, 1.0
    kept, noise = 1 - lost, np.sum(inflated(directions) ** 2, axis=0)
    z = scales * theta @ vectors / np.sqrt(kept * lost * noise)
    roughness = 1 / (1 / penalty @ vectors**2)
    found = Components(roughness, roughness * kept / lost, kept[:, None], z[:, None])
    sizes = np.sqrt(found.kept)
    functions = root @ directions / sizes.T
    errors = found.errors([each.of(functions) for each in lines])
    upper = upper_triangle((np.hstack([np.diagflat(np.sqrt(errors.variances)), errors.shared]) / sizes).T)
    upper *= np.sign(upper.diagonal())[:, None]
    return (
        directions,
        directions @ (upper - np.eye(len(kept))),
        1 + WORST_PLACE * math.sqrt(errors.cornered[0]),
    )
