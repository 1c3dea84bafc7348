"""What a kernel that has found a signal may take on: a rougher kind, warps, and detail. Each must earn its place."""

import math
from dataclasses import replace

import numpy as np

from basisfit.basis.kernel import spreads
from basisfit.basis.kernel.warp import ingredients
from basisfit.core.arrays import Matrix, Vector
from basisfit.loop.systems.kernel.exact import TILED_ROWS
from basisfit.search.kernels.problem import Problem, Stage
from basisfit.solve.marginal import orthonormal

#: The kinds that are tried, and widths that make each about as wide as the others.
RELATIVE_WIDTHS = {"gaussian": 1.0, "matern52": 1.6, "matern32": 2.4}
#: A rougher kind, a set of warps or a trend must raise twice the log posterior by the first, and detail by the second.
LEAST_GAIN, LEAST_DETAIL_GAIN = 2.0, 6.0
#: A warp closes a hole of this share of the range, which no row can contradict. It must then gain this much more.
HOLE_SHARE, HOLE_CHARGE = 0.2, 8.0
#: Warps that gain this much more have changed the curve for which the kind was chosen. In few inputs it is revisited.
RESHAPING_GAIN, FEW_INPUTS = 20.0, 3
#: Fewer rows than these cannot tell a warp, or a second set of widths: in all, or for each width.
WARP_ROWS, DETAIL_ROWS, DETAIL_ROWS_EACH = 20, 150, 15
#: Only this many inputs are tried with a warp: those that count the most.
MOST_WARPS = 40
#: A warp that keeps this share of its input as it is, is tried without.
NEARLY_STRAIGHT = 0.6
#: Where its search starts, the detail has this share of the broad kernel's variance.
FIRST_DETAIL = 0.1
#: Residuals that are alike within stretches of an input, by this many standard errors, show detail along it.
TELLING = 4.0
#: Such detail is on a scale of its own if its log width is this far below the broad kernel's.
FAR_FINER = 4.0
#: A trend starts at this log width, and the first kernel that much wider in time than it was.
FIRST_WIDENING = 1.0
#: It is tried where a parabola has this χ² beside the first kernel. Elsewhere it would only follow the noise.
LEAST_LEFT = 5.0


def best_kind(stage: Stage, index: int) -> Stage:
    """Ever rougher kinds for one kernel, for as long as that helps."""
    kinds = list(RELATIVE_WIDTHS)
    for kind in kinds[kinds.index(stage.marginal.covariances[index].function.kind) + 1 :]:
        covariance, own, trial = stage.marginal.covariances[index], stage.own(index), stage.trial
        widening = math.log(RELATIVE_WIDTHS[kind] / RELATIVE_WIDTHS[covariance.function.kind])
        covariance.named(own).widths[covariance.free] += widening
        found = stage.changed(index, covariance.of_kind(kind), own).minimised(trial.score)
        # The prior on the widths must not choose the kind: a rougher one is wider for the same curve.
        if not min(trial.likelihood - found.trial.likelihood, trial.score - found.trial.score) > LEAST_GAIN:
            break
        stage = found
    return stage


def warped(problem: Problem, stage: Stage, index: int) -> Stage:
    """With a warp for each input, but for those that are better straight, if they gain enough together."""
    survey, kernel, plain = problem.job.survey, problem.kernels[index], stage.marginal.covariances[index]
    narrowest = np.argsort(plain.named(stage.own(index)).widths[: len(kernel.inputs)], kind="stable")
    chosen = sorted(narrowest[:MOST_WARPS].tolist())
    warps = tuple(filter(None, (ingredients(survey, kernel.keys[k], k) for k in chosen)))
    if not warps or stage.marginal.dof < WARP_ROWS:
        return stage
    # A warp has its input's standard deviation, which wild values may have made far larger than its spread.
    width, spread = plain.function.width.copy(), spreads(survey, kernel.keys)
    for line, *_ in warps:
        width[line.position] *= max(1.0, line.scales[0] / spread[line.position])
    covariance = replace(plain, function=replace(plain.function, width=width), warps=warps)
    own, rival = np.append(stage.own(index), np.zeros(2 * len(warps))), stage.trial.score - LEAST_GAIN
    found = stage.changed(index, covariance, own).minimised(rival)
    found = _straightened(found, index)
    if any(_has_hole(plain.x[:, k]) for k in found.marginal.covariances[index].positions):
        rival -= HOLE_CHARGE
    if not found.trial.score < rival:
        return stage
    reshaped = found.trial.score < rival - RESHAPING_GAIN and len(kernel.inputs) <= FEW_INPUTS
    return best_kind(found, index) if reshaped else found


def _has_hole(x: Vector) -> bool:
    """Whether a wide stretch with many rows on either side has none."""
    x, side = np.sort(x), int(HOLE_SHARE * len(x))
    return bool(np.diff(x[side : len(x) - side]).max() > HOLE_SHARE * np.ptp(x))


def _straightened(stage: Stage, index: int) -> Stage:
    covariance = stage.marginal.covariances[index]
    own = covariance.named(stage.own(index))
    if (kept := own.shares[:, 0] < NEARLY_STRAIGHT).all():
        return stage
    fewer = replace(covariance, warps=tuple(covariance.warps[i] for i in np.flatnonzero(kept)))
    parameters = np.concatenate(own._replace(odds=own.odds[kept.repeat(2)]))
    found = stage.changed(index, fewer, parameters).minimised(stage.trial.score)
    return found if found.trial.score < stage.trial.score else stage


def detailed(problem: Problem, stage: Stage, index: int) -> Stage:
    """At its optimum, with a second, narrower kernel added if that gains enough."""
    kernel, plain = problem.kernels[index], stage.marginal.covariances[index]
    if stage.marginal.dof < max(DETAIL_ROWS, DETAIL_ROWS_EACH * plain.free.sum()) or plain.free.sum() < 2:
        return stage.minimised() if problem.has_more else stage
    own = plain.named(stage.own(index))
    surprises = stage.marginal.surprises(stage.trial.parameters)
    numbers = plain.points(own)[:, : plain.function.first_factor]
    finest = _finest(numbers, surprises, len(own.widths))
    fine = np.minimum(np.minimum(own.widths, 1) - 1, finest)
    if (finest < own.widths - FAR_FINER).any():
        # If it began narrow in the others too it would look like noise, and the search would widen the one that counts.
        fine = np.minimum(own.widths.clip(-1, 1), finest - 0.5)
    broad = np.maximum(own.widths, own.widths / 2) + 0.3
    start = own._replace(widths=broad, detail=np.log([FIRST_DETAIL]), detail_widths=fine)
    # The detail is rough, which leaves the broad kernel free to be smooth.
    kind = "gaussian" if plain.function.kind == "gaussian" else "matern52"
    both = stage.changed(index, replace(plain.of_kind(kind), detailed=True), np.concatenate(start))
    if problem.has_more:  # The detail has other neighbours, and both must be judged on the same blocks.
        both = problem.resampled(both)
        rows = both.marginal.covariances[index]
        stage = both.changed(index, replace(plain, x=rows.x, sides=rows.sides), stage.own(index))
    both = both.minimised(stage.trial.score - LEAST_DETAIL_GAIN)
    rival = both.trial.score + LEAST_DETAIL_GAIN
    # One that is nowhere narrower only roughens the curve between rows. Fewer centres than rows cannot follow that,
    # and its kinks spoil their columns for the smooth part.
    narrower = both.marginal.covariances[index].named(both.own(index)).detail_widths < own.widths.clip(max=0)
    if not narrower.any() and problem.job.survey.n >= TILED_ROWS.stop and kernel.centers is None:
        rival = math.inf
    if problem.has_more:
        stage = stage.minimised(rival)
    return both if rival < stage.trial.score else stage


def with_trend(problem: Problem, stage: Stage, index: int) -> Stage:
    """With a second kernel of the time alone, if the first leaves a trend and that gains enough.

    Serial noise blurs a trend far more than it does a change in the other inputs' effects. One kernel ties the two
    together, and would give up the trend where it sees no such change.
    """
    inputs, plain = problem.kernels[index].inputs, stage.marginal.covariances[index]
    if (time := problem.time) is None or time not in inputs or plain.free.sum() < 2:
        return stage
    along, own = inputs.index(time), plain.named(stage.own(index))
    marginal, t = stage.marginal, plain.points(own)[:, along]
    slow = stage.batch.whitened(np.array([t, t**2])).T
    beside = replace(marginal, fixed=orthonormal(np.hstack([marginal.fixed, slow]))).at(
        stage.trial.parameters
    )
    if not marginal.dof * (1 - beside.deviance / stage.trial.deviance) > LEAST_LEFT:
        return stage
    own.widths[along] += FIRST_WIDENING
    start = own._replace(detail=np.zeros(1), detail_widths=np.full(len(own.widths), FIRST_WIDENING))
    both = stage.changed(index, replace(plain, detailed=True, along=along), np.concatenate(start))
    both = both.minimised(rival := stage.trial.score - LEAST_GAIN)
    return both if both.trial.score < rival else stage


def _finest(points: Matrix, residuals: Vector, count: int) -> Vector:
    """For each of `count` inputs: the log of a width at which the residuals show detail along it, or infinity.

    The likelihood is level in a width until that is nearly right, so Newton's method cannot find one from afar.
    """
    residuals = residuals.clip(*np.quantile(residuals, [0.02, 0.98]))
    residuals = residuals - residuals.mean()
    best, widths = (TELLING, 0, np.inf), np.full(count, np.inf)
    for k, column in enumerate(points.T):
        order = np.argsort(column, kind="stable")
        u, r, cells = column[order] - column[order[0]], residuals[order], 0
        for log_width in np.arange(-2.0, -8.5, -1):
            starts = np.flatnonzero(np.diff(np.floor(u / math.exp(log_width)), prepend=-1))
            if len(starts) == cells:
                continue
            cells, (sums, squares, fourths) = len(starts), np.add.reduceat([r, r**2, r**4], starts, axis=1)
            # The sum of the products of residuals in one cell, over its standard error if their signs are random.
            score = np.sum(sums**2 - squares) / math.sqrt(2 * max(np.sum(squares**2 - fourths), 0) + 1e-300)
            best = max(best, (score, k, log_width))
    widths[best[1]] = best[2]
    return widths
