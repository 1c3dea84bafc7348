"""The searches in their order: parameters, nested sizes and periods, then the smooth terms. Each runs the loop."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.basis.fourier import unknown_cycles
from basisfit.basis.kernel import kernels_among
from basisfit.basis.lowrank import lowranks_among
from basisfit.basis.parametric import parametric_among
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Vector
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError, held_warnings, warn
from basisfit.loop.inference import Inference, infer
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.loop.systems.levels.choice import check_levels
from basisfit.model.terms import Formula
from basisfit.noise.loss import NORMAL_MEDIAN, Tukey
from basisfit.noise.outliers import despiked, winsorised
from basisfit.search.found import Found, stiffest
from basisfit.search.noise.choose import choose_under_noise
from basisfit.search.sizes import choose_sizes, trial, unsized
from basisfit.search.smooths import solve_smooths

#: While other terms are chosen, a kernel has this many centres at most.
TRIAL_CENTRES = 150
ROBUST_ROUNDS = 5
#: A row is taken for a spike if it stands out from this many around it.
SPIKE_WINDOWS = 5, 15


def choose(job: Job) -> Inference:
    """Choose the noise model and whatever the formula leaves open, and fit it."""
    check_levels(job)
    if job.family is not None:
        from basisfit.search.families.fit import with_family

        return with_family(job, _search)
    if job.options.quantile is not None:
        from basisfit.search.quantile import at_quantile

        return at_quantile(job, _search)
    if job.options.tol is not None or job.noiseless:
        if job.rows.recipe.sigma_x or job.covariance is not None:
            raise BasisfitError(
                'sigma_x and a covariance matrix describe noise, but an interpolant, loss="max" and tol= go by each '
                "row's own residual. Leave out one or the other."
            )
        from basisfit.search.tolerance import approximated

        return approximated(job, _search)
    if job.rows.recipe.sigma_x:
        from basisfit.search.noise.inputs import with_input_errors

        return with_input_errors(job, _search)
    found = choose_under_noise(job, _search)
    if job.options.select and not found.curves:
        from basisfit.search.reselection import reselected

        return reselected(job, found, _search)
    return found


def _search(job: Job) -> Inference:
    if not lowranks_among(job.formula.bases()):
        return _with_curves_held(job)
    from basisfit.search.lowrank.find import with_curves

    return with_curves(job, _with_curves_held)


def _with_curves_held(job: Job) -> Inference:
    bases = list(job.formula.bases())
    if not unsized(job.formula) and not unknown_cycles(bases) and not parametric_among(bases):
        return infer(job, solve_smooths(job, job.formula))
    with held_warnings():
        found = _resistantly(job) if job.loss.robust else _by_least_squares(job)
    return _as_found(found, job)


def _as_found(found: Found, job: Job) -> Inference:
    if found.periods or found.fitted:
        from basisfit.search.finishing import finished

        inference = finished(job, found, solve_smooths)
    else:
        inference = infer(job, solve_smooths(job, job.formula.mapped(found.filled)))
    for basis in found.choice.capped:
        warn(
            f"{basis} stopped growing at {found.filled(basis)}, where the fit was still improving. "
            "Give the size, or use a spline, which suits sharp features better."
        )
    solved = replace(inference.solved, size_doubt=found.choice.doubt)
    return replace(inference, solved=solved, resume=partial(_as_found, found))


def _by_least_squares(job: Job) -> Found:
    def light(basis: Basis) -> Basis:
        large = [kernel for kernel in kernels_among([basis]) if kernel.count(job.survey) > TRIAL_CENTRES]
        return replace(large[0], centers=TRIAL_CENTRES, modes=None) if large else basis

    formula = job.formula.mapped(light)
    if not parametric_among(formula.bases()):
        return _sizes_and_periods(job, formula)
    from basisfit.search.parameters.find import find_parameters

    return find_parameters(job, formula, _sizes_and_periods)


def _sizes_and_periods(job: Job, formula: Formula) -> Found:
    if not unknown_cycles(formula.bases()):
        return Found(choose_sizes(job, formula, {}), {})
    from basisfit.search.noise.prewhiten import as_if_independent
    from basisfit.search.periods.find import find_periods

    return as_if_independent(job, formula, find_periods)


def _resistantly(job: Job) -> Found:
    """Outliers would make the choice, so a robust fit draws them in.

    That begins with the stiffest model. Unknown parameters have none, and begin with the rows' neighbours.
    """
    spans = {b: np.ptp(job.survey.ranges[b.inputs[0].text]) or 1 for b in unknown_cycles(job.formula.bases())}
    found, convex = stiffest(job, job.formula), job.with_options(loss=job.loss.convex())
    if parametric := parametric_among(job.formula.bases()):
        found = _beside_spikes(job, [x.text for x in parametric[0].inputs])
    for count in range(bool(parametric), ROBUST_ROUNDS):
        solved = solve_smooths(convex, job.formula.mapped(found.filled))
        before, found = found, _by_least_squares(_drawn_in(job, solved))
        moved = (abs(1 / found.periods[b] - 1 / before.periods[b]) * span > 0.02 for b, span in spans.items())
        recounted = (basis.blank() != before.fitted[b].blank() for b, basis in found.fitted.items())
        if count and found.choice.sizes == before.choice.sizes and not any(moved) and not any(recounted):
            break
    return found


class _Filtered(NamedTuple):
    """A search on despiked rows, with its residuals' sizes on the rows as they are, and BIC's charge for it."""

    found: Found
    sizes: Vector
    charge: float

    @staticmethod
    def of(job: Job, survey: Survey) -> "_Filtered":
        filtered, sample = replace(job, survey=survey), job.survey.sample
        found = _by_least_squares(filtered)
        solved = trial(filtered, job.formula.mapped(found.filled))
        sizes = np.abs(sample.y - solved.curve(sample.size)(sample)) * sample.root_weights
        counted = [basis for written, basis in found.fitted.items() if written.sizing()]
        count = solved.smooth_edf() + sum(len(basis.values or ()) for basis in counted)
        looks = sum(math.log(basis.looks(sample.size)) for basis in counted)
        return _Filtered(found, sizes, count * math.log(sample.size) + looks)

    @property
    def scale(self) -> float:
        return float(np.median(self.sizes)) / NORMAL_MEDIAN


def _beside_spikes(job: Job, inputs: list[str]) -> Found:
    """A short filter lets a run of outliers through, and a long one cuts off a narrow peak. Tukey's loss decides."""
    short, long = (despiked(job.survey, inputs, list(job.survey.levels), each) for each in SPIKE_WINDOWS)
    first, loss = _Filtered.of(job, short), Tukey().value
    cut = np.abs(short.sample.y - long.sample.y) * short.sample.root_weights
    disputed = cut > Tukey.reach * first.scale
    # A second search is not worth its time if giving up the rows that the first follows would cost more than it saves.
    followed = np.count_nonzero(disputed & (first.sizes < cut / 3))
    if not disputed.any() or followed * loss(np.array(Tukey.reach)) > first.charge:
        return first.found
    trials = first, _Filtered.of(job, long)
    scale = min(each.scale for each in trials) or 1.0
    return min(trials, key=lambda each: loss(each.sizes / scale).sum() + each.charge).found


def _drawn_in(job: Job, solved: Solved) -> Job:
    assert solved.robust is not None
    leverage = solved.leverage if job.survey.n <= SAMPLE_ROWS else None
    curve, scale = solved.curve(job.survey.n), solved.robust.found.scale
    return replace(job, survey=winsorised(job.survey, curve, scale, leverage))
