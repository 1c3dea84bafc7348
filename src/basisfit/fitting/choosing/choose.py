"""Fitting a formula that leaves something open: choose, fit, and say where the choice is in doubt."""

import math
from dataclasses import replace

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.basis.kernel import Kernel
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import EPSILON
from basisfit.data.batch import Batch
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError, held_warnings, warn
from basisfit.fitted import Fit
from basisfit.fitting.choosing import SettledFitter
from basisfit.fitting.choosing.drift import Linearised, at_limit, linearise, with_drift
from basisfit.fitting.choosing.periods import Found, Periods, find_periods, searching
from basisfit.fitting.choosing.reach import LONGEST, Reach
from basisfit.fitting.choosing.sizes import choose_sizes
from basisfit.fitting.job import Job

#: While other terms are chosen, a kernel has this many centres at most.
TRIAL_CENTRES = 150
ROBUST_ROUNDS, MOST_STEPS = 4, 8
#: A searched cycle is in doubt if noise would give one as strong more often than this.
MOST_FALSE_ALARM = 0.01


def fit_open(job: Job, fit_settled: SettledFitter) -> Fit:
    found = _choose(job) if job.options.loss == "squared" else _unsearched(_choose(job))
    # Outliers would make the choice, so a robust fit draws them in and the choice is made again.
    for _ in range(0 if job.options.loss == "squared" else ROBUST_ROUNDS):
        with held_warnings():
            before, found = found, _choose(_tamed(job, fit_settled(job, job.formula.mapped(found.filled))))
        if found.choice.sizes == before.choice.sizes and not found.periods:
            break
    formula = job.formula.mapped(found.filled)
    fit = _fit_periods(job, found, fit_settled) if found.periods else fit_settled(job, formula)
    for basis in found.choice.capped:
        warn(
            f"{basis} stopped growing at {found.filled(basis)}, where the fit was still improving. "
            "Give the size, or use a spline, which suits sharp features better."
        )
    return fit


def _choose(job: Job) -> Found:
    formula = job.formula.mapped(lambda basis: _light(basis, job.survey))
    with held_warnings():
        return find_periods(job, formula) if searching(formula) else Found(choose_sizes(job, formula, {}), {})


def _unsearched(found: Found) -> Found:
    """With arbitrary periods. Harmonics of one that outliers chose would fit those, even under a robust loss."""
    periods: Periods = {reach.basis: reach.span / (math.e + i) for i, reach in enumerate(found.reaches)}
    sizes = {basis: 1 if basis in periods else size for basis, size in found.choice.sizes.items()}
    return found._replace(choice=found.choice._replace(sizes=sizes), periods=periods)


def _light(basis: Basis, survey: Survey) -> Basis:
    if isinstance(basis, Kernel) and basis.count(survey) > TRIAL_CENTRES:
        return replace(basis, centers=TRIAL_CENTRES, modes=None)
    return basis


def _tamed(job: Job, fit: Fit) -> Job:
    """The job with each response drawn in towards a robust fit, so that least squares gives about that fit."""
    if job.options.loss == "squared":
        return job
    curve = engine_for(fit.design, fit.n).curve(fit.theta)

    def scales(batch: Batch) -> float:
        return 1.0 if batch.weights is None else np.sqrt(batch.weights)

    sample = job.survey.sample
    # Huber's threshold, in standard deviations by the median absolute residual.
    limit = 1.345 * np.median(np.abs(sample.y - curve(sample)) * scales(sample)) / 0.6745

    def tame(batch: Batch) -> Batch:
        fitted, reach = curve(batch), limit / scales(batch)
        return replace(batch, y=fitted + np.clip(batch.y - fitted, -reach, reach))

    preview = tame(job.survey.preview)
    mean = float(np.average(preview.y, weights=preview.weights))
    return replace(
        job, survey=replace(job.survey, rows=job.rows.transformed(tame), preview=preview, mean=mean)
    )


def _fit_periods(job: Job, found: Found, fit_settled: SettledFitter) -> Fit:
    """The search saw a sample and plain least squares. Gauss–Newton steps on the real fit finish it."""

    def attempt(found: Found) -> tuple[Linearised, list[str]]:
        with held_warnings() as messages:
            fit = fit_settled(job, job.formula.mapped(found.filled))
        return linearise(_tamed(job, fit), fit, found), messages

    for reach in found.reaches:
        _check_bounded(reach, found.periods[reach.basis])
    state, messages = attempt(found)
    for _ in range(MOST_STEPS):
        distance = state.pull @ state.pull
        if (
            distance <= 1e-8 * state.fit.facts.rss / state.fit.n
            or np.abs(state.root @ state.pull).max() < 4 * EPSILON
        ):
            break
        following, said = attempt(state.stepped())
        if not following.pull @ following.pull < distance:
            break
        state, messages = following, said
    fit = with_drift(state, job.formula)
    doubts = [doubt for reach in found.reaches if (doubt := _doubt(job, fit, state, reach))]
    for message in doubts + messages:
        warn(message)
    notes = [
        f"{reach.basis} fits nearly as well with a period of {' or '.join(f'{p:.6g}' for p in rivals[:3])}"
        for reach, rivals in zip(found.reaches, found.rivals, strict=True)
        if rivals and not doubts
    ]
    return replace(fit, facts=replace(fit.facts, notes=(*fit.facts.notes, *notes)))


def _check_bounded(reach: Reach, period: float) -> None:
    if reach.basis.period == "auto" and period > reach.span and at_limit(reach, period):
        raise BasisfitError(
            f"the data identify no period for {reach.basis}: the fit goes on improving as the period grows past "
            f"{LONGEST} times the span of {reach.key}. That is a trend. Add poly({reach.key}) or "
            f"spline({reach.key}) for it, or give the period."
        )


def _doubt(job: Job, fit: Fit, state: Linearised, reach: Reach) -> str | None:
    period, axis = state.found.periods[reach.basis], state.found.reaches.index(reach)
    pvalues = [
        record.pvalue
        for record, term in zip(fit.terms, job.formula.terms, strict=True)
        if reach.basis in term
    ]
    pvalue = min((p for p in pvalues if not math.isnan(p)), default=0.0)
    share = float(np.linalg.norm(state.root[axis])) * math.sqrt(fit.uncertainty().variance)
    drift = fit.uncertainty().drifts[axis]
    size = max(map(abs, fit.facts.ranges[str(job.formula.response)]))
    if np.abs(drift.slopes).max() * period <= 1e-12 * size:
        reason = "the other terms leave nothing for it to explain. Leave it out"
    elif pvalue > MOST_FALSE_ALARM:
        reason = f"the best, {period:.6g}, could be noise (p = {pvalue:.2g}). Narrow the range, or drop it"
    elif at_limit(reach, period):
        reason = f"the best is at the end of that range, {period:.6g}. Widen the range, or give the period"
    elif share > 0.25 or (period > 2 * reach.span and reach.basis.period == "auto"):
        reason = f"they cover too little of the best, {period:.6g}. Give the period, or fit a trend instead"
    else:
        return None
    return f"the data identify no period {reach} for {reach.basis}: {reason}."
