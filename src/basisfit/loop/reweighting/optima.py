"""Where the iteration starts, and which of its fixed points is kept."""

import math
from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.sample import thinned
from basisfit.loop.job import Job
from basisfit.loop.reweighting.iteration import FixedPoint, Hold, Iteration
from basisfit.loop.reweighting.passes import weighted_rows
from basisfit.loop.systems.direct import Direct
from basisfit.noise.loss import Tukey
from basisfit.solve.elemental import least_median

#: Random exact fits are tried as starts up to this many coefficients. Beyond it, few would miss every outlier.
MOST_ELEMENTAL = 40
#: A curve through every row has no rival in a stiff one whose scale is this many times its own.
EXACT_LEAD = 1e3
#: A stiffer curve that is this far behind, in twice the log likelihood, is not worth settling.
HOPELESS = 50.0
#: Beside a jump, rounding may leave a residual of this many times what it leaves elsewhere.
ROUNDING_REACH = 30


def reweighted(job: Job, plain: Direct, hold: Hold | None) -> Direct:
    """Least squares starts a convex loss, and that starts one that is not."""
    loop = Iteration(job, plain, job.loss.convex(), hold)
    if (exact := _through_every_row(loop)) is not None:
        return exact
    best = _convex_optimum(loop)
    if loop.loss != job.loss:
        ties, loop = loop.scaler.ties, replace(loop, loss=job.loss)
        loop.scaler.ties = ties
        best = _resistant_optimum(loop, best)
    return loop.solved(best)


def _through_every_row(loop: Iteration) -> Direct | None:
    """A penalised curve that leaves only rounding is the optimum of every loss. Each step would draw that afresh."""
    plain, theta = loop.plain, loop.plain.solution.theta
    if loop.hold or not (plain.is_exact and loop.scaler.ties.smooth and loop.base.n == loop.sample.size):
        return None
    sizes, least = loop.scaler.sizes(theta), loop.scaler.least(theta)
    if np.median(sizes) > least or sizes.max() > ROUNDING_REACH * least:
        return None
    loop = replace(loop, loss=loop.job.loss)
    loop.scaler.ties.misfit = float(sizes.max())
    weighed = loop.scaler.weigh(theta, 1.0, loop.by_qr, 0)[0]
    return loop.solved(FixedPoint(plain.solution, weighed, plain.smoothing, True))


def _convex_optimum(loop: Iteration) -> FixedPoint:
    """From least squares. Many rows are spared the first steps, which the sample can take."""
    theta = loop.plain.solution.theta
    if loop.base.n > 5 * loop.sample.size:
        nearer = loop.on_sample(theta, loop.plain.smoothing, 1.0)
        theta = nearer if loop.scaler.of_sample(nearer) < 0.95 * loop.scaler.of_sample(theta) else theta
    best = loop.iterate(theta)
    if best.smoothing is None or None not in loop.penalties.weights or loop.base.n > loop.sample.size:
        return best
    # An outlier at the end of the data can draw the curve to it, bit by bit, and the smoothness down.
    # Tukey's loss from a stiff curve never lets that begin, but may miss a true peak. So try both.
    stiff = loop.on_sample(theta, best.smoothing._replace(weights=_stiff_weights(loop)), 1.0)
    if loop.plain.is_exact and loop.scaler.of_sample(stiff) > EXACT_LEAD * best.weighed.scale:
        return best
    wary = replace(loop, loss=Tukey()).iterate(stiff, roughly=True)
    assert wary.smoothing is not None
    if np.all(wary.smoothing.weights <= 10 * best.smoothing.weights):
        return best
    if loop.student_reml(wary) > (score := loop.student_reml(best)) + HOPELESS:
        return best
    other = loop.iterate(wary.solution.theta, wary.smoothing)
    return other if loop.student_reml(other) < score else best


def _resistant_optimum(loop: Iteration, huber: FixedPoint) -> FixedPoint:
    """From Huber's fit, unless outliers dragged that so far that a resistant start does clearly better."""
    best = loop.iterate(huber.solution.theta)
    n, edf = loop.base.n, float(huber.solution.edf.sum())
    if n < 3 * edf:
        return best
    # By chance alone, some curve lies this much closer to half of the rows.
    bar = best.weighed.scale / (1.05 + 3 * math.sqrt(edf / n) + 10 * edf / n + (8 * edf / n) ** 4)
    starts = [loop.on_sample(theta, huber.smoothing, 1 / 3) for theta in _resistant_starts(loop, huber)]
    scales = [loop.scaler.of_sample(start) for start in starts]
    if min(scales) >= bar:
        return best
    other = loop.iterate(starts[np.argmin(scales)])
    return other if other.weighed.scale < bar else best


def _stiff_weights(loop: Iteration) -> Vector:
    """The given weights of the penalties, and for the others ones that leave next to nothing free."""
    heaviest = [
        loop.base.total_weight / each[each > 0].min(initial=math.inf) for each in loop.penalties.diagonals
    ]
    return np.array([h if w is None else w for h, w in zip(heaviest, loop.penalties.weights, strict=True)])


def _resistant_starts(loop: Iteration, huber: FixedPoint) -> list[Vector]:
    """An elemental fit escapes outliers far out in x, but with many columns it is often wild itself."""
    theta, root = huber.solution.theta, loop.plain.solution.root
    if not 0 < root.shape[1] <= MOST_ELEMENTAL or loop.plain.learned.penalties:
        return [theta]
    rows = weighted_rows(loop.weigher.engine, thinned(loop.sample, 1000), loop.plain.centre)
    columns = rows[:, -1 - len(theta) : -1]
    return [theta + root @ least_median(columns @ root, rows[:, -1] - columns @ theta), theta]
