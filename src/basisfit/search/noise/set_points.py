"""Rows that gather at a few set points: a flexible curve between them, and errors that they have of their own."""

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
from basisfit.noise.serial import Serial
from basisfit.search.growth import with_knots
from basisfit.search.noise.find import Finding
from basisfit.search.noise.screen import likeness
from basisfit.search.noise.suspects import Seen, is_flexible_in

#: A spline swings between set points if one with a knot at each differs from it there by this many of its
#: residual sd, and yet leaves no more than this many times its sum of squares.
SWING, AS_CLOSE = 10.0, 4.0
#: Or by half as many sd, however close it comes to the rows, if it bends this many times as much between them.
CONTORTED = 5.0

#: Beyond this many, they lie close enough for a spline to need no knots of theirs.
MOST_SET_POINTS = 40
#: A run of them is one if it spans under these shares of the narrower and of the wider gap beside it.
CLOSE = 0.5, 0.07
#: Beyond this many, errors of their own about a fixed model are either decisive or absent.
MOST_IN_DOUBT = 16
#: A smooth curve bends over one of these shares of the span, and has one of these shares of the means' variance.
LENGTHS, SIZES = (
    np.array([0.03, 0.045, 0.065, 0.09, 0.12, 0.17, 0.25, 0.35, 0.5, 0.8, 1.5, 3]),
    np.array([0.2, 1, 5]),
)
#: It may be smooth in log(1 + cu) for these c, as one that saturates is.
SATURATIONS = (6, 40)
#: It bends over no fewer set points than this, unless that is more than this share.
FINEST, USUAL_LENGTH = 1.0, 0.12
#: A local feature lies so many set points from the sharpest bend, and is so many wide. It has these prior odds,
#: and less among few set points, where any one error would pass for it.
SHIFTS, WIDTHS, LOCAL = (-1.5, -0.5, 0, 0.5, 1.5), (0.03, 0.4, 1.5), 0.5
#: The rows must favour errors of their own by these odds. These do where other evidence says so too.
LEAST_ODDS, EVEN_ODDS = 2.7, 1.0
#: Below these odds the means are smooth, even where the curve has not yet met them.
UNMET_ODDS = 0.1
#: Noise has taken some of the curve if it has this many times their likely variance, or if it leaves neighbouring means
#: alike by this many standard errors.
OVERSTATED, SMOOTH_MEANS = 4.0, 1.5
#: The means are on a curve if white noise would leave them as far from it with this probability.
BY_CHANCE = 0.01
#: A curve meets the means within this mean χ², and does so easily with this many degrees of freedom for each.
MET, EASILY = 2.0, 0.6


def knotted(job: Job, formula: Formula, cluster: Cluster) -> Formula:
    """With one knot at each set point, for each spline of their input whose size is open."""
    if cluster.middles is None or cluster.edges is None or len(cluster.middles) > MOST_SET_POINTS:
        return formula
    # Exact ones were chosen, however close they lie.
    exact = len(np.unique(job.survey.sample.values[cluster.column.text])) <= len(cluster.edges) + 1
    middles = list(cluster.middles) if exact else _merged(cluster.middles)
    return with_knots(formula, cluster.column, tuple(float(f"{x:.12g}") for x in middles[1:-1]))


def _merged(middles: Vector) -> list[float]:
    """Rounded readings may split one set point into several. Their slope would be carried across the next gap."""
    gaps, merged, first = np.diff(middles, prepend=np.nan, append=np.nan), [], 0
    while first < len(middles):
        widths, before, after = middles[first:] - middles[first], gaps[first], gaps[first + 1 :]
        close = (widths < CLOSE[0] * np.fmin(before, after)) & (widths < CLOSE[1] * np.fmax(before, after))
        # Doses that rise by powers of ten are as close, but only at their start.
        count = 1 + np.flatnonzero(close).max(initial=0) * bool(first)
        merged.append(float(middles[first : first + count].mean()))
        first += count
    return merged


def if_swinging(
    job: Job, solved: Solved, cluster: Cluster, search: Callable[[Job], Inference]
) -> tuple[Job, Solved] | None:
    """The fit with a knot at each set point, if a spline follows detail within them and so swings between them."""
    if (formula := knotted(job, job.formula, cluster)) == job.formula:
        return None
    plain = search(job := replace(job, formula=formula, asked=INDEPENDENT)).solved
    return (job, plain) if _swings(job, solved, plain, cluster) else None


def _swings(job: Job, solved: Solved, plain: Solved, cluster: Cluster) -> bool:
    assert cluster.middles is not None
    sample, x = job.survey.sample, np.linspace(cluster.middles[:-1], cluster.middles[1:], 20).ravel()
    curves = np.array([each.curve(0)(_along(job, cluster, x)).reshape(20, -1) for each in (solved, plain)])
    swing, bends = np.abs(curves[0] - curves[1]).max(), np.abs(np.diff(curves, 2, axis=1)).sum(axis=(1, 2))
    own, other = (
        np.mean(Seen.of(each, sample).bounded(each) ** 2) / np.mean(sample.root_weights**2)
        for each in (solved, plain)
    )
    if bends[0] > CONTORTED * bends[1]:
        return bool(swing > SWING / 2 * np.sqrt(other))
    return bool(other < AS_CLOSE * own and swing > SWING * np.sqrt(other))


def _along(job: Job, cluster: Cluster, x: Vector) -> Batch:
    """With the other inputs as in the first row."""
    usual = job.survey.sample[np.zeros(len(x), np.intp)]
    return Batch({**usual.values, cluster.column.text: x}, len(x))


def errors_in_doubt(
    job: Job, solved: Solved, suspects: list[Correlation], level: Noise | None, missed: bool
) -> Noise | None:
    """Errors of a few set points that are likely but not decisive, beside any varying `level`.

    Any few means lie on some curve, so such errors are seldom decisive, and are no reason to choose another curve.
    They widen the errors if no smooth curve explains the means as well. A pattern may have been found `missed`.
    """
    for cluster in suspects:
        if isinstance(cluster, Cluster) and (found := _own_errors(job, solved, cluster, level, missed)):
            cluster, variance = found
            text, words = (
                str(cluster),
                f"perhaps {cluster.words()}, which are too few to tell it from the curve",
            )
            if level is None:
                return Noise(text, words, variance, math.inf, cluster, None, no_curve, in_doubt=True)
            text, words = f"{text} + {level.text}", f"{words}, and {level.words}"
            return replace(
                level, text=text, words=words, variance=variance, correlation=cluster, in_doubt=True
            )
    return None


def are_on_smooth_curve(job: Job, solved: Solved, cluster: Cluster) -> bool:
    """Whether exact set points lie on a flexible curve, and are smoother than errors of their own would leave them.

    A likelihood that expects one smoothness all along x takes a quick bend at one end for errors, as among doses.
    """
    if not is_flexible_in(job, cluster.column) or (found := _Means.of(job, solved, cluster, None)) is None:
        return False
    bar = EVEN_ODDS if found.misfit < MET else UNMET_ODDS
    return found.exact and (found.are_met_easily or found.own_errors()[0] < bar)


def has_taken_curve(job: Job, solved: Solved, suspects: list[Correlation], finding: Finding) -> bool:
    """Whether the noise that was found is far larger or smoother than errors of a few exact set points can be.

    A likelihood that expects one smoothness all along x would sooner flatten a few sharp peaks, as of rush hours.
    """
    noise, trial, _ = finding
    if not (noise and trial and is_flexible_in(job, x := (found := trial.correlation).along)):
        return False
    cluster = next((each for each in suspects if isinstance(each, Cluster) and each.column == x), None)
    if cluster is None or (isinstance(found, Serial) and found.by is not None):
        return False
    if (means := _Means.of(job, solved, cluster, None)) is None or not means.exact:
        return False
    points = np.unique(trial.seen.batch.values[x.text], return_inverse=True)[1]
    left = np.bincount(points, trial.likelihood.residuals(trial.found)) / np.sqrt(np.bincount(points))
    return bool(
        (isinstance(found, Cluster) and likeness(left) > SMOOTH_MEANS)
        or noise.variance * (1 - found.white) > OVERSTATED * means.own_errors()[1] * means.white
    )


class _Means(NamedTuple):
    """Of the rows at each of a few set points."""

    middles: Vector
    means: Vector
    #: How far they are from the curve, and their weights.
    missed: Vector
    totals: Vector
    #: The variance about them, and its degrees of freedom.
    white: float
    dof: int
    #: The curve's degrees of freedom.
    edf: float
    #: The rows of each have one value of x.
    exact: bool

    @staticmethod
    def of(job: Job, solved: Solved, cluster: Cluster, level: Noise | None) -> "_Means | None":
        if cluster.edges is None or len(cluster.edges) >= MOST_SET_POINTS:
            return None
        seen = Seen.of(solved, job.survey.sample)
        x, roots = seen.batch.values[cluster.column.text], seen.batch.root_weights
        weights = roots**2 * (1 if level is None else level.variance / level.variances(seen.batch))
        points, residuals = cluster.edges.searchsorted(x), seen.bounded(solved) / roots
        totals = np.bincount(points, weights)
        middles, missed = (np.bincount(points, weights * each) / totals for each in (x, residuals))
        dof = len(x) - len(totals)
        white = float(weights @ (residuals - missed[points]) ** 2) / dof
        means = solved.curve(0)(_along(job, cluster, middles)) + missed
        noisy = white > 1e-24 * np.mean(means**2 * weights.mean())
        # Pairs measure it too loosely for anything but decisive evidence.
        if not noisy or dof <= len(totals):
            return None
        return _Means(
            middles, means, missed, totals, white, dof, solved.smooth_edf(), len(np.unique(x)) == len(totals)
        )

    @property
    def rows_each(self) -> float:
        return self.dof / len(self.means) + 1

    @property
    def misfit(self) -> float:
        """Their mean χ² about the curve."""
        return float(np.mean(self.missed**2 * self.totals) / self.white)

    @property
    def are_met_easily(self) -> bool:
        """Within their white noise, by a curve with far too few bends to follow errors of their own."""
        count = len(self.means)
        return count > MOST_IN_DOUBT and self.edf < EASILY * count and self.misfit < 1 - self.edf / count / 2

    def own_errors(self) -> tuple[float, float]:
        """The odds that they have such errors beside a smooth curve, and the variance of those over the white noise's.

        The curve is any of several Gaussian processes, in any of the `views`.
        """
        roots = np.sqrt(self.totals / self.white)
        views, priors = self.views()
        apart = (views[:, :, None] - views[:, None]) / np.ptp(views, axis=1)[:, None, None]
        lengths = LENGTHS[min(USUAL_LENGTH, FINEST / len(roots)) <= LENGTHS]
        # Contrasts of the means, each of which white noise gives a variance of 1.
        contrasts = np.linalg.qr(roots[:, None], "complete")[0][:, 1:] * roots[:, None]
        z = (self.means - self.means.mean()) @ contrasts
        kernels = contrasts.T @ np.expm1(-((apart[:, None] / lengths[:, None, None]) ** 2) / 2) @ contrasts
        shares, axes = np.linalg.eigh(kernels.reshape(-1, len(z), len(z)))
        total = z @ z + 10
        curves = np.multiply.outer(total * SIZES, shares.clip(0) / shares.sum(axis=1, keepdims=True))
        errors = np.geomspace(1.5, total, 4 + int(math.log(total)))
        variances = 1 + np.add.outer(np.append(0, errors), curves)
        logs = -np.sum(np.log(variances) + (z @ axes) ** 2 / variances, axis=3) / 2
        likelihoods = np.exp(logs - logs.max()).sum(axis=1) @ priors.repeat(len(lengths)) + 1e-300
        variance = math.exp(np.average(np.log(errors), weights=likelihoods[1:])) / self.rows_each
        return likelihoods[1:].mean() / likelihoods[0], variance

    def views(self) -> tuple[Matrix, Vector]:
        """Scales of x on which a curve may be smooth, and the prior weight of each.

        Set points are often spaced to suit the curve, so their rank is one. Others stretch the place where the means
        bend most, since a peak, a corner or a step is in one place, and errors are everywhere.
        """
        x, ranks = self.middles, np.arange(len(self.middles), dtype=float)
        u = (x - x[0]) / np.ptp(x)
        usual = [u, ranks, *(np.log1p(c * u) for c in SATURATIONS), np.log(x) if x[0] > 0 else u]
        bent = 1 + np.abs(np.diff(self.means, 2)).argmax()
        local = [np.arcsinh((ranks - bent - shift) / width) for shift in SHIFTS for width in WIDTHS]
        each = LOCAL * min(len(x) / MOST_IN_DOUBT, 1) ** 2 / (len(x) * len(WIDTHS))
        return np.array(usual + local), np.repeat([1 / len(usual), each], [len(usual), len(local)])


def _own_errors(
    job: Job, solved: Solved, cluster: Cluster, level: Noise | None, missed: bool
) -> tuple[Cluster, float] | None:
    """With the variance of a usual row."""
    if (found := _Means.of(job, solved, cluster, level)) is None:
        return None
    x, totals, white = found.middles, found.totals, found.white
    if flexible := is_flexible_in(job, cluster.column):  # It can always be a line.
        if found.are_met_easily:
            return None
        left, spare = (
            found.means - np.polynomial.Polynomial.fit(x, found.means, 1, w=totals**0.5)(x),
            len(x) - 2,
        )
    elif solved.is_direct and len(x) <= MOST_IN_DOUBT:
        left, columns = found.missed, solved.learned.design.evaluate(_along(job, cluster, x))
        searched = sum(len(basis.parameters()) for basis in job.formula.bases())
        spare = len(x) - int(np.linalg.matrix_rank(columns)) - searched
    else:
        return None
    if spare < 1 or tail(squares := float(totals @ left**2) / white, spare, found.dof) > BY_CHANCE:
        return None
    shared = (squares / spare - 1) / found.rows_each
    if flexible or missed:
        odds, likely = found.own_errors()
        if odds < (LEAST_ODDS if flexible else EVEN_ODDS):
            return None
        shared = likely if flexible else shared
    return replace(cluster, white=1 / (1 + shared)), white * (1 + shared)
