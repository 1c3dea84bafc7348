"""The error of a smoothed curve: its noise, and the bias that the data show.

Where information and penalty are both diagonal, the data give each component as zⱼ = θⱼ + noise of variance 1, and the
fit keeps the share sⱼ of it. Its error has the variance sⱼ² and the bias (1 − sⱼ) θⱼ. The Bayesian variance, sⱼ, is for
a curve that is as rough everywhere as the penalty expects. Most are far smoother, and are biased only where they bend
most and at their ends. So those biases are estimated from the fit, with sizes that were calibrated by simulation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector, upper_triangle

#: Where the data or the penalty have less than this share in a component, it is lost in rounding.
LEAST_SHARE, TINY = 1e-11, 1e-300
#: A component with less than this share of the mean information is poorly seen, and has this many Bayesian biases.
SEEN, UNSEEN = 0.4, 2.0
#: A product, or a stiffness that varies, is tuned more closely to the noise. It keeps this share of the Bayesian bias.
EVEN = 0.4
#: The estimates of bias have noise of their own, so this many times s²(1 − s) would be counted twice.
TWICE = 0.4
#: The noise may hide this much θ² in the smoothest component. The jth has z² + 1 less this many times log j.
HIDDEN, STANDS_OUT = 1.2, 3.0
#: In logarithms, how far beyond the smoothest and the roughest component θ may sink into the noise.
MARGIN = 2.0
#: The suspicion of corners goes from 0 to 1 between these log odds.
CORNERED = -0.8, 1.2
#: A squared bend is 1 on average. It begins to stand out at `BENT`, and does so in full at `ABOVE` more. These and the
#: size of its bias are given for a suspicion of 0 and of 1.
BENT, ABOVE, BEND_BIAS = (2.4, 0.7), (1.0, 1.4), (1.0, 4.0)
#: The weight of the bias that lies beyond the roughest component, once the fit keeps all of that.
BEYOND = 0.33
#: Two signs of bias in the slope at an end: a bend there, and a bend that changes. Each weighs what the components lose
#: of that slope by c₁ sᵖ + c₂ s^q, given as {p: c₁, q: c₂}, and counts beyond so many variances of its noise.
END_SIGNS = ({7.5: 70.0, 1: -6.4}, 0.15), ({2.3: 110.0, 30: -275.0}, 2.5)
#: Corners ask for a weak penalty, which biases the ends less. Under full suspicion their variance keeps this share.
BESIDE_CORNERS = 0.2
#: A band must hold the whole curve at its worst place. Between these log odds of corners it widens by these factors.
WORST_PLACE = (-3.0, 0.0), (1.0, 1.5)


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
    """Of each sz, as an estimate of θ. The last axis runs over curves."""

    #: Each component's own.
    variances: Matrix
    #: (errors × components × curves), which the components share.
    shared: Matrix
    #: The factor for a simultaneous band.
    band: Vector


class Components(NamedTuple):
    """Of one smooth. The last axis of `kept` and `z` runs over curves."""

    #: Each one's penalty, and its information, for a function of size 1.
    roughness: Vector
    information: Vector
    #: s and z.
    kept: Matrix
    z: Matrix

    def errors(self, lines: list[Line]) -> Errors:
        kept, lost = self.kept, 1 - self.kept
        # What lies in a gap of the data, or could be another term's, does not show its bias.
        seen = np.minimum(self.information / (SEEN * self.information.mean()), 1)[:, None] ** 2
        even = UNSEEN * (1 - seen) + EVEN * seen * (len(lines) > 1 or lines[0].sharpened)
        variances = kept**2 + (even - TWICE * kept) * kept * lost + self._smoothed_over() * lost**2
        cornered = np.interp(odds := self.odds_of_corners(), CORNERED, (0, 1))
        bends, ends = seen * self._bias_at_bends(lines, cornered), self._biases_at_ends(lines, seen, cornered)
        return Errors(variances, np.vstack([bends[None], ends]), np.interp(odds, *WORST_PLACE))

    def _smoothed_over(self) -> Matrix:
        """θ² of a faint bend that the noise may hide, and of any component that stands out from the noise."""
        stiffness = (self.roughness / self.information)[:, None]
        bar = STANDS_OUT * np.log1p(stiffness.argsort(axis=0).argsort(axis=0))
        return np.maximum(HIDDEN * (stiffness.min() / stiffness) ** 3, self.z**2 + 1 - bar)

    def odds_of_corners(self) -> Vector:
        """In logarithms, that θ² falls as 1 / roughness, as at a corner, rather than as its square.

        Each likelihood is averaged over the roughness at which θ sinks into the noise.
        """
        logs = np.log(self.roughness)
        # The more components, the more sharply they can place that.
        cutoffs = np.arange(logs.min() - MARGIN, logs.max() + MARGIN, min(0.7, 3 / math.sqrt(len(logs))))
        falls = np.multiply.outer([1, 2], logs - cutoffs[:, None]).clip(-200, 200)
        # What lies in a gap of the data is poorly known, but no smaller for that.
        precisions = 1 / (1 + np.exp(-falls) * (self.information / self.information.mean()))
        scores = (np.log(precisions).sum(axis=2, keepdims=True) - precisions @ self.z**2) / 2
        best = scores.max(axis=1)
        rough, smooth = best + np.log(np.exp(scores - best[:, None]).sum(axis=1))
        return rough - smooth

    def _bias_at_bends(self, lines: list[Line], cornered: Vector) -> Matrix:
        """That of the bends which stand out."""
        kept, lost = self.kept, 1 - self.kept
        # (places × components), scaled so that the penalty is the sum of their squares and expects as much of each.
        bends = np.vstack([each.slopes[2:] - each.slopes[:-2] for each in lines])
        bends *= np.sqrt(self.information / self.roughness)
        for axis in (1, 0):
            bends /= np.linalg.norm(bends, axis=axis, keepdims=True) + TINY
        found = bends @ (np.sqrt(kept * lost) * self.z)
        least, above, size = (a + (b - a) * cornered for a, b in (BENT, ABOVE, BEND_BIAS))
        found *= ((found**2 / (bends**2 @ kept + TINY) - least) / above).clip(0, 1)
        # The bias has every rough component. A band of them alone would ring, far into where the curve is straight.
        return size * (kept**0.08 * lost + BEYOND * kept * kept.min(axis=0)) * (bends.T @ found)

    def _biases_at_ends(self, lines: list[Line], seen: Matrix, cornered: Vector) -> Matrix:
        """The penalty straightens a curve there, so one that goes on bending is far off."""
        kept, lost = self.kept, 1 - self.kept
        ends = np.vstack([each.slopes[[0, -1] if each.ends else []] for each in lines])
        noise, shapes, signs = ends**2 @ kept**2 + TINY, kept**0.8, 0.0
        for powers, bar in END_SIGNS:
            weights = seen * lost * sum(size * kept**power for power, size in powers.items())
            signs += np.maximum((ends @ (weights * self.z)) ** 2 - bar * ends**2 @ weights**2, 0)
        # A strong sign needs less of a margin, and so does a fit that keeps some of even its roughest component.
        squares = signs / (1 + signs / noise) ** 0.25 * np.exp(-3 * np.sqrt(kept.min(axis=0)))
        sizes = np.sqrt(squares * BESIDE_CORNERS ** (cornered**3)) / (ends**2 @ shapes + TINY)
        return ends[:, :, None] * shapes * sizes[:, None]


def error_map(
    theta: Vector, root: Matrix, penalty: Vector, lines: list[Line], inflated: Callable[[Matrix], Matrix]
) -> tuple[Matrix, Matrix, float]:
    """D and C, such that I + DCᵀ takes the Bayesian errors of one smooth to its `Errors`, and a band's widening.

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
    upper = upper_triangle(
        np.vstack([np.diagflat(np.sqrt(errors.variances)), errors.shared[..., 0]]) / sizes.T
    )
    upper *= np.sign(upper.diagonal())[:, None]
    return directions, directions @ (upper - np.eye(len(kept))), float(errors.band[0])
