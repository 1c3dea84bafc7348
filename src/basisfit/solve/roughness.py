"""The error of a smoothed curve, averaged over how rough the true one may be.

Where information and penalty are both diagonal, the data give each component as zⱼ = θⱼ + noise of variance 1, and the
fit keeps the share sⱼ of it. The Bayesian variance of its error is sⱼ. That takes the penalty's weight as known, and
θⱼ² to fall as 1 / roughness, though a smooth curve's fall far faster. Here they fall as a power of it, and both the
power and the roughness at which they sink into the noise are averaged over by their likelihood.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector, upper_triangle

#: The first is the penalty's own, and the odds are those before the data are seen.
POWERS, ODDS = np.array([1, 1.5, 2, 3]), np.array([1, 3, 3, 3])
#: In logarithms, how far the cut-off may lie beyond the smoothest and the roughest component.
MARGIN = 2.0
#: Where the data or the penalty have less than this share in a component, it is lost in rounding.
LEAST_SHARE = 1e-11
#: The fit that shows the bias at an end has a penalty so many times smaller. Its gap counts for what its square has
#: beyond this many of its variances, and times this for the bias that it has itself.
LOOSER, CHANCE, UNSEEN = 4.0, 0.5, 7.0


class Components(NamedTuple):
    """Of one smooth. The last axis of `kept` and `z` runs over curves."""

    #: Each one's penalty, and its information, for a function of size 1.
    roughness: Vector
    information: Vector
    #: s and z.
    kept: Matrix
    z: Matrix

    def mean_square_errors(self) -> Matrix:
        """Of each sz, as an estimate of θ."""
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
        mean, square = np.vsplit(np.hstack([lost, lost**2]).T @ weights / weights.sum(axis=0), 2)
        bias = np.maximum(square - mean**2, 0) + (1 - mean - self.kept) ** 2
        return np.maximum(1 - mean, 0) + bias * squares

    def end_errors(self, variances: Matrix, slopes: Matrix) -> list[Matrix]:
        """Errors that the components share, one for each column of their `slopes` at an end of the curve.

        The penalty straightens a curve at its ends, however smooth it is, and there the biases of all the components
        add up. So those slopes get back what these `variances` take from the Bayesian ones. A curve that
        steepens to its end has more bias still, which shows as a gap to the slope of a fit with less smoothing.
        """
        taken = np.maximum(self.kept - variances, 0)
        freed, found = LOOSER * self.kept / (1 + (LOOSER - 1) * self.kept) - self.kept, []
        # What lies in a gap of the data, or could be another term's, says nothing of the ends.
        freed *= np.minimum(self.information / np.median(self.information), 1)[:, None] ** 2
        for each in slopes.T:
            gap, chance = each @ (freed * self.z), each**2 @ freed**2
            excess = UNSEEN**2 * np.maximum(gap**2 - CHANCE * chance, 0)
            found.append(taken * each[:, None] / np.sqrt(each**2 @ taken + 1e-300))
            found.append(freed * each[:, None] * np.sqrt(excess) / (each**2 @ freed + 1e-300))
        return found


def error_map(
    theta: Vector, root: Matrix, penalty: Vector, slopes: Matrix, inflated: Callable[[Matrix], Matrix]
) -> tuple[Matrix, Matrix]:
    """D and C, such that I + DCᵀ takes the Bayesian errors of one smooth to the averaged ones.

    It acts on the columns of a root of the inverse, of which `root` has the smooth's rows. θ is in units of the noise,
    `slopes` are those of its functions at its ends, and `inflated` is the posterior's.
    """
    scales = np.sqrt(penalty)
    scaled = scales[:, None] * root
    lost, vectors = np.linalg.eigh(scaled @ scaled.T)
    usable = np.minimum(lost, 1 - lost) > LEAST_SHARE
    lost, vectors = lost[usable], vectors[:, usable]
    directions = scaled.T @ vectors / np.sqrt(lost)
    if not usable.any():
        return directions, directions
    kept, noise = 1 - lost, np.sum(inflated(directions) ** 2, axis=0)
    z = scales * theta @ vectors / np.sqrt(kept * lost * noise)
    roughness = 1 / (1 / penalty @ vectors**2)
    found = Components(roughness, roughness * kept / lost, kept[:, None], z[:, None])
    variances, sizes = found.mean_square_errors(), np.sqrt(found.kept)
    shared = found.end_errors(variances, directions.T @ (root.T @ slopes) / sizes)
    upper = upper_triangle((np.hstack([np.diagflat(np.sqrt(variances)), *shared]) / sizes).T)
    upper *= np.sign(upper.diagonal())[:, None]
    return directions, directions @ (upper - np.eye(len(kept)))
