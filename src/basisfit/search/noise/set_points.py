"""A flexible curve on rows that gather at set points: between them, and through errors that they have of their own."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.tails import tail
from basisfit.data.batch import Batch
from basisfit.loop.inference import Inference
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.model.terms import Formula
from basisfit.noise.cluster import Cluster
from basisfit.noise.correlation import Correlation
from basisfit.noise.model import INDEPENDENT, Noise, no_curve
from basisfit.search.growth import with_knots
from basisfit.search.noise.suspects import Seen, is_flexible_in

#: A spline swings between set points if one with a knot at each differs from it there by this many of its
#: residual sd, and yet leaves no more than this many times its sum of squares.
SWING, AS_CLOSE = 10.0, 4.0
#: Or by half as many sd, however close it comes to the rows, if it bends this many times as much between them.
CONTORTED = 5.0

#: Beyond this many, they lie close enough for a spline to need no knots of theirs.
MOST_SET_POINTS = 40
#: Beyond this many, errors of their own are either decisive or absent.
MOST_IN_DOUBT = 16
#: The variance of a smooth curve's polynomial components falls by one of these factors with each degree.
FALLS = np.array([0.5, 0.25, 0.1, 0.03, 0.01, 1e-3, 1e-6])
#: The rows must favour errors of their own by these odds.
LEAST_ODDS = 1.2
#: The means are on a line if white noise would leave them as far from it with this probability.
STRAIGHT = 0.01
#: Set points are spaced by factors if their gaps differ by this one. A curve meets their means within this mean χ².
UNEVEN, MET = 8.0, 2.0
#: Errors of this share of the means' range would disorder them. Of fewer means than this, many have one peak by chance.
DISORDERING, LEAST_FOR_PEAK = 1 / 15, 6


def knotted(formula: Formula, cluster: Cluster) -> Formula:
    """With one knot at each set point, for each spline of their input whose size is open."""
    if cluster.middles is None or len(cluster.middles) > MOST_SET_POINTS:
        return formula
    return with_knots(formula, cluster.column, tuple(float(f"{x:.12g}") for x in cluster.middles[1:-1]))


def if_swinging(
    job: Job, solved: Solved, cluster: Cluster, search: Callable[[Job], Inference]
) -> tuple[Job, Solved] | None:
    """The fit with a knot at each set point, if a spline follows detail within them and so swings between them."""
    if (formula := knotted(job.formula, cluster)) == job.formula:
        return None
    plain = search(job := replace(job, formula=formula, asked=INDEPENDENT)).solved
    return (job, plain) if _swings(job, solved, plain, cluster) else None


def _swings(job: Job, solved: Solved, plain: Solved, cluster: Cluster) -> bool:
    assert cluster.middles is not None
    sample, x = job.survey.sample, np.linspace(cluster.middles[:-1], cluster.middles[1:], 20).ravel()
    curves = np.array([_curve_along(job, each, cluster, x).reshape(20, -1) for each in (solved, plain)])
    swing, bends = np.abs(curves[0] - curves[1]).max(), np.abs(np.diff(curves, 2, axis=1)).sum(axis=(1, 2))
    own, other = (
        np.mean(Seen.of(each, sample).bounded(each) ** 2) / np.mean(sample.root_weights**2)
        for each in (solved, plain)
    )
    if bends[0] > CONTORTED * bends[1]:
        return bool(swing > SWING / 2 * np.sqrt(other))
    return bool(other < AS_CLOSE * own and swing > SWING * np.sqrt(other))


def _curve_along(job: Job, solved: Solved, cluster: Cluster, x: Vector) -> Vector:
    """With the other inputs as in the first row."""
    usual = job.survey.sample[np.zeros(len(x), np.intp)]
    return solved.curve(0)(Batch({**usual.values, cluster.column.text: x}, len(x)))


def errors_in_doubt(
    job: Job, solved: Solved, suspects: list[Correlation], level: Noise | None
) -> Noise | None:
    """Errors of a few set points that a flexible curve may have run through, beside any varying `level`.

    Any few means lie on some curve, so such errors are seldom decisive, and are no reason to choose another curve.
    But a smooth curve's components dwindle with their degree, and those of errors do not.
    """
    for cluster in suspects:
        if isinstance(cluster, Cluster) and (found := _own_errors(job, solved, cluster, level)):
            cluster, variance = found
            text, words = (
                str(cluster),
                f"perhaps {cluster.words()}, which are too few to tell it from the curve",
            )
            if level is None:
                return Noise(text, words, variance, math.inf, cluster, None, no_curve)
            text, words = f"{text} + {level.text}", f"{words}, and {level.words}"
            return replace(level, text=text, words=words, variance=variance, correlation=cluster)
    return None


def are_smooth_doses(job: Job, solved: Solved, cluster: Cluster) -> bool:
    """Whether exact set points that are spaced by factors lie on the curve, and are smooth in their rank.

    A likelihood that expects one smoothness all along x takes the quick bend at their close end for errors.
    """
    if (found := _Means.of(job, solved, cluster, None)) is None:
        return False
    gaps = np.diff(found.middles)
    return bool(
        gaps.max() > UNEVEN * gaps.min()
        and len(np.unique(job.survey.sample.values[cluster.column.text])) == len(found.middles)
        and np.mean(found.missed**2 * found.totals) < MET * found.white
        and _floor(found.components())[0] < LEAST_ODDS
    )


class _Means(NamedTuple):
    """Of the rows at each of a few set points, beside a flexible curve."""

    middles: Vector
    means: Vector
    #: How far they are from the curve, and their weights.
    missed: Vector
    totals: Vector
    #: The variance about them, and its degrees of freedom.
    white: float
    dof: int

    @staticmethod
    def of(job: Job, solved: Solved, cluster: Cluster, level: Noise | None) -> "_Means | None":
        flexible = is_flexible_in(job, cluster.column)
        if not flexible or cluster.edges is None or len(cluster.edges) >= MOST_IN_DOUBT:
            return None
        seen = Seen.of(solved, job.survey.sample)
        x, roots = seen.batch.values[cluster.column.text], seen.batch.root_weights
        weights = roots**2 * (1 if level is None else level.variance / level.variances(seen.batch))
        points, residuals = cluster.edges.searchsorted(x), seen.bounded(solved) / roots
        totals = np.bincount(points, weights)
        middles, missed = (np.bincount(points, weights * each) / totals for each in (x, residuals))
        dof = len(x) - len(totals)
        white = float(weights @ (residuals - missed[points]) ** 2) / dof
        means = _curve_along(job, solved, cluster, middles) + missed
        noisy = white > 1e-24 * np.mean(means**2 * weights.mean())
        # Pairs measure it too loosely for anything but decisive evidence.
        return _Means(middles, means, missed, totals, white, dof) if noisy and dof > len(totals) else None

    def components(self) -> Matrix:
        """Set points are often spaced so that the curve is smooth in their rank, or in their logarithm."""
        spacings = [self.middles, np.arange(float(len(self.middles)))]
        if self.middles[0] > 0 and (gaps := np.diff(self.middles)).max() > UNEVEN * gaps.min():
            spacings.append(np.log(self.middles))
        return np.array([_components(each, self.means, self.totals / self.white) for each in spacings])


def _own_errors(
    job: Job, solved: Solved, cluster: Cluster, level: Noise | None
) -> tuple[Cluster, float] | None:
    """With the variance of a usual row."""
    if (found := _Means.of(job, solved, cluster, level)) is None:
        return None
    z, totals, white = found.components(), found.totals, found.white
    if tail(float(z[0] @ z[0]), z.shape[1], found.dof) > STRAIGHT:
        return None
    odds, shared = _floor(z)
    if odds < LEAST_ODDS or _is_plain_shape(found.means, white / totals, shared * white / totals.mean()):
        return None
    shared *= len(totals) / (found.dof + len(totals))
    return replace(cluster, white=1 / (1 + shared)), white * (1 + shared)


def _is_plain_shape(means: Vector, variances: Vector, shared: float) -> bool:
    """Whether they rise or peak in an order that errors of this variance would seldom leave, as a sigmoid does."""
    steps = np.diff(means)
    signs = np.sign(steps[steps**2 > 9 * (variances[1:] + variances[:-1])])
    turns = np.count_nonzero(np.diff(signs))
    return bool(turns <= (len(means) >= LEAST_FOR_PEAK) and math.sqrt(shared) > DISORDERING * np.ptp(means))


def _components(x: Vector, means: Vector, precisions: Vector) -> Vector:
    """Along the orthogonal polynomials beyond the line, each in its standard errors."""
    columns = np.polynomial.legendre.legvander(2 * (x - x[0]) / (x[-1] - x[0]) - 1, len(x) - 1)
    roots = np.sqrt(precisions)
    return (roots * (means - means.mean()) @ np.linalg.qr(columns * roots[:, None])[0])[2:]


def _floor(z: Vector) -> tuple[float, float]:
    """The odds that the components share a variance beyond their own 1, and its size. Each row is one view of them."""
    sizes = np.geomspace(2, 30 * np.max(z**2) + 30, 24)
    curves = np.multiply.outer(np.append(0, sizes), FALLS[:, None] ** np.arange(z.shape[1]))
    variances = 1 + np.add.outer(np.append(0, sizes), curves.reshape(-1, z.shape[1]))
    logs = -(np.log(variances).sum(axis=2)[:, :, None] + (1 / variances) @ (z**2).T) / 2
    likelihoods = np.exp(logs - logs.max()).sum(axis=(1, 2))
    with_floor = likelihoods[1:]
    if not with_floor.any():
        return 0.0, 0.0
    return with_floor.mean() / (likelihoods[0] + 1e-300), float(
        np.exp(np.average(np.log(sizes), weights=with_floor))
    )
