"""Fitting with errors in the inputs: the search goes round on moved rows until the curve settles."""

import math
import operator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.basis.parametric import Parametric, parametric_among
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch, RowValues
from basisfit.errors import BasisfitError, held_warnings, warn
from basisfit.loop.inference import Inference
from basisfit.loop.input_errors import allowing_for, spurious_share
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.model.terms import Formula
from basisfit.noise.inputs import Projection
from basisfit.noise.model import INDEPENDENT
from basisfit.search.noise.choose import Search, choose_under_noise

#: Sizes and penalties are chosen afresh for this many rounds, after which they could only go round in a cycle.
CHOOSING_ROUNDS, MOST_ROUNDS = 4, 100
#: The curve has settled when it is within this many standard errors of its limit. A few rows, whose
#: answers people check against other programs, are held to more digits.
SETTLED, SETTLED_FEW, FEW_ROWS = 1e-2, 1e-6, 1_000
#: In the first round, a row is moved to within this many standard deviations of its nearest point.
ROUGHLY = 0.1
#: The rows keep less than this share of their weight only on a curve that is running off to the vertical.
UPRIGHT = 1e-100
#: A step is taken to be at most this share of the one before.
SLOWEST = 0.95
#: Beyond this many times the variance that sigma states, a curve would gain by winding towards the rows.
EXCESS = 2.0
#: A wiggle feeds on itself where the errors in x account for more than the rows say of it. Beyond this share,
#: a chosen penalty is raised by this factor, up to so many times.
WINDING, STIFFER, MOST_STIFFENINGS = 1.2, 2.0, 4


class _Settled(NamedTuple):
    #: The job on the rows as this projection has moved them, and its fit.
    moved: Job
    projection: Projection
    solved: Solved
    converged: bool
    #: As it was written, but for a count that went to and fro.
    written: Formula


def with_input_errors(job: Job, search: Search) -> Inference:
    """The noise model is looked for once the curve has settled. If it changes a choice, the curve settles again."""
    written = job.formula
    with held_warnings():
        solved = search(replace(job, asked=INDEPENDENT)).solved
        if any(map(_is_open_spline, written.bases())):
            solved = _as_read(job, search, solved)
            job = replace(job, formula=written.merged(solved.formula, _spline_as_found))
        understated = _is_understated(job, solved)
        last = _settled(job, search, solved, solved.solution.rss / job.survey.n or 1.0, understated)
    with held_warnings() as said:
        found = choose_under_noise(replace(last.moved, formula=last.written), search)
    change = _distance(found.solved, last.solved.curve(20 * job.survey.n), last.moved, last.projection)
    if understated or change > _enough(job):
        with held_warnings():
            chosen = replace(job, formula=_with_choices(last.written, found.solved), noise=found.noise)
            last = _settled(chosen, search, found.solved, last.projection.variance)
        with held_warnings() as said:
            again = choose_under_noise(replace(last.moved, noise=None), search)
        found = replace(again, solved=replace(again.solved, size_doubt=found.solved.size_doubt))
    if not last.converged:
        warn("the fit with sigma_x did not settle, so it is only near the best. Use a smaller model.")
    for message in said:
        warn(message)
    survey = last.moved.survey
    found = replace(found, written=written, total_log_weight=survey.total_log_weight)
    return allowing_for(found, last.projection, survey, estimated=not job.known_scale)


def _as_read(job: Job, search: Search, solved: Solved) -> Solved:
    """The fit of the rows where they are, weighted for their errors in x.

    Moved rows bear out any wiggle that they were moved to, so a smoothness that is chosen from them winds ever more.
    """
    unmoved = Projection(job.rows.recipe, solved.curve(20 * job.survey.n), 1.0, math.inf)
    unmoved = replace(unmoved, variance=_variance_of_y(job, solved, unmoved))
    weighted = _moved(job, unmoved)
    found = choose_under_noise(weighted, search)
    held = job.formula.merged(found.solved.formula, _spline_as_found)
    share = spurious_share(found, unmoved, weighted.survey)
    for _ in range(MOST_STIFFENINGS):
        if not share > WINDING:
            break
        held = job.formula.merged(held, partial(_stiffer, job))
        stiffer = search(replace(weighted, formula=held, asked=INDEPENDENT))
        if (less := spurious_share(stiffer, unmoved, weighted.survey)) > 0.9 * share:
            break  # It is not in a spline's wiggles.
        found, share = stiffer, less
    return found.solved


def _stiffer(job: Job, written: Basis, found: Basis) -> Basis:
    columns = {name for x in written.inputs for name in x.columns}
    if not _is_open_spline(written) or columns.isdisjoint(job.rows.recipe.sigma_x):
        return found
    weight = found.weight() or 0.0
    return found.weighted(
        tuple(STIFFER * each for each in weight) if isinstance(weight, tuple) else STIFFER * weight
    )


def _is_open_spline(basis: Basis) -> bool:
    return basis.singly_smooth and basis.weight() is None


def _spline_as_found(basis: Basis, found: Basis) -> Basis:
    return found if _is_open_spline(basis) else basis


def _is_understated(job: Job, solved: Solved) -> bool:
    """Whether there are choices to make, and the rows scatter far more than sigma and sigma_x say.

    Sizes would then grow with every round, so they are chosen under the scatter that is seen, and held.
    """
    if not job.known_scale or _is_flexible(job) or _with_choices(job.formula, solved) == job.formula:
        return False
    seen = solved.solution.rss / job.survey.n
    projection = Projection(job.rows.recipe, solved.curve(20 * job.survey.n), seen, ROUGHLY)
    return seen > EXCESS and _variance_of_y(job, solved, projection) > 1


def _variance_of_y(job: Job, solved: Solved, projection: Projection) -> float:
    """Where sigma states it, that and whatever scatter there is beyond the `EXCESS`."""
    sample = job.survey.sample
    dof = sample.size * max(1 - solved.smooth_edf() / job.survey.n, 1e-3)
    variance = projection.variance_of_y(sample, dof, job.loss.robust)
    return 1 + max(variance - EXCESS, 0.0) if job.known_scale else variance


def _is_flexible(job: Job) -> bool:
    """Such a curve can wind even at a given size and penalty, so its rows are always moved as they scatter."""
    return any(basis.smooth for basis in job.formula.bases())


def _enough(job: Job) -> float:
    costly = any(basis.parameters() or basis.jointly_smooth for basis in job.formula.bases())
    return SETTLED if job.survey.n > FEW_ROWS or costly or job.loss.robust else SETTLED_FEW


def _settled(
    job: Job, search: Search, solved: Solved, variance: float, understated: bool = False
) -> _Settled:
    """From this fit and this guess at the variance of y."""
    survey, formula, enough, move = job.survey, job.formula, _enough(job), 0.0
    estimated = understated or not job.known_scale or _is_flexible(job)
    variance, again, chosen = variance if estimated else 1.0, search, [solved.formula]
    for count in range(MOST_ROUNDS):
        # Each row is evaluated many times, which pays for the compiled loops. The first curve is only a guess.
        tolerance = enough / 10 if count else ROUGHLY
        projection = Projection(job.rows.recipe, solved.curve(20 * survey.n), variance, tolerance)
        if estimated:
            variance = _variance_of_y(job, solved, projection)
            projection = replace(projection, variance=variance)
        if count == CHOOSING_ROUNDS:
            job = replace(job, formula=_with_wavering_counts(job.formula, chosen))
            formula = _with_choices(job.formula, solved).merged(solved.formula, _counted)
        moved = _moved(replace(job, formula=formula), projection)
        if not moved.survey.total_weight > UPRIGHT * survey.total_weight:
            raise BasisfitError(
                f"with sigma_x, {formula} turns ever more upright to reach the rows, which scatter far more than the "
                "stated errors allow. Check sigma and sigma_x, or leave out sigma."
            )
        found = again(replace(moved, asked=INDEPENDENT))
        if count >= CHOOSING_ROUNDS and found.searched and found.resume:
            again = found.resume  # The rows now move little, so parameters need only be polished.
        solved = found.solved
        chosen.append(solved.formula)
        earlier, move = move, _distance(solved, projection.curve, moved, projection)
        rate = min(move / earlier, SLOWEST) if earlier else SLOWEST  # The steps shrink by about this.
        # Rounding, or two equally good selections in turn, can keep the steps from shrinking any further.
        stalled = count > 2 * CHOOSING_ROUNDS and rate == SLOWEST and (move < SETTLED or job.options.select)
        if count and (move * rate / (1 - rate) <= enough or stalled):
            return _Settled(moved, projection, solved, True, job.formula)
    return _Settled(moved, projection, solved, False, job.formula)


def _moved(job: Job, projection: Projection) -> Job:
    survey = job.survey.transformed(projection)
    if survey.sample.size == survey.n or survey.rows.held is not None:
        total, logs = survey.rows.reduce(_weight_sums, operator.add)
    else:  # These bear only on the AIC and on tolerances, which are not worth a pass.
        total, logs = _weight_sums(survey.preview) * survey.n / survey.preview.size
    moved = replace(survey, total_weight=float(total), total_log_weight=float(logs), unmoved=job.survey)
    return replace(job, survey=moved)


def _weight_sums(batch: Batch) -> Vector:
    return np.array([batch.weights.sum(), np.log(batch.weights).sum()])


def _distance(solved: Solved, curve: RowValues, moved: Job, projection: Projection) -> float:
    """From one curve to another, in standard errors."""
    rows, n = moved.survey.preview, moved.survey.n
    change = solved.curve(20 * n)(rows) - curve(rows)
    return math.sqrt(n / rows.size * float(change**2 @ rows.weights) / projection.variance)


def _with_choices(written: Formula, solved: Solved) -> Formula:
    """With everything as it was chosen, but for parameters, which are part of the fit itself."""
    return written.merged(solved.formula, lambda basis, found: basis if basis.parameters() else found)


def _counted(written: Basis, found: Basis) -> Basis:
    """With the count of components that was found, and their parameters open."""
    return found.blank() if isinstance(found, Parametric) and written.sizing() else written


def _with_wavering_counts(written: Formula, chosen: list[Formula]) -> Formula:
    """With the upper median of the counts that were `chosen` on moved rows, if they both rose and fell.

    One that fits well can weight the rows so unevenly that it seems to rest on too few, and is then dropped.
    """
    counts = [sum(len(basis.values or ()) for basis in parametric_among(each.bases())) for each in chosen]
    changes, usual = np.diff(counts), 1 + np.argsort(counts[1:])[(len(counts) - 1) // 2]
    return written.merged(chosen[usual], _counted) if changes.min() < 0 < changes.max() else written
