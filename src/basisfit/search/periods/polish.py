"""Finishing the periods on the real fit, and saying where they are in doubt."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.errors import BasisfitError, held_warnings, warn
from basisfit.loop.inference import Inference, infer
from basisfit.loop.job import Job
from basisfit.loop.linearised import Linearised, Parameter, linearise
from basisfit.loop.solved import Solved
from basisfit.model.terms import Formula
from basisfit.search.found import Found
from basisfit.search.periods.reach import LONGEST, Reach
from basisfit.solve.newton import Newton

MOST_STEPS = 12
#: A searched cycle is in doubt if noise would give one as strong more often than this.
MOST_FALSE_ALARM = 0.01


class _AtPeriods(NamedTuple):
    parameters: Vector
    state: Linearised
    warnings: list[str]

    @property
    def score(self) -> float:
        """The squared distance from the optimum. The objective itself changes with the scale and the penalties."""
        return float(np.sum((self.state.gradient @ self.state.root) ** 2))

    def derivatives(self) -> tuple[Vector, Matrix]:
        periods = self.parameters
        return self.state.gradient / periods, self.state.information / np.outer(periods, periods)


def polish(job: Job, found: Found, solve: Callable[[Job, Formula], Solved]) -> Inference:
    """The search saw a sample and plain least squares. Newton's method on every row, with every option, ends it."""

    def at(periods: Vector) -> _AtPeriods:
        moved = found._replace(
            periods=dict(zip([r.basis for r in found.reaches], periods.tolist(), strict=True))
        )
        with held_warnings() as messages:
            solved = solve(job, job.formula.mapped(moved.filled))
        return _AtPeriods(
            periods, linearise(job, solved, [_parameter(moved, r) for r in found.reaches]), messages
        )

    def enough(trial: _AtPeriods, gradient: Vector, promised: float) -> bool:
        solved, root = trial.state.solved, trial.state.root
        variance = (
            solved.solution.rss / job.survey.n if solved.robust is None else solved.robust.found.scale**2
        )
        return (
            trial.score <= 1e-8 * variance or np.abs(root @ (trial.state.gradient @ root)).max() < 4 * EPSILON
        )

    for reach in found.reaches:
        _check_bounded(reach, found.periods[reach.basis])
    periods, low, high, spans = np.array(
        [(found.periods[r.basis], 1 / r.high, 1 / r.low, r.span) for r in found.reaches]
    ).T
    longest = periods / (4 * np.maximum(spans / periods, 1))  # A longer step could leave the peak.
    newton = Newton(at, low, high, longest, enough, secant=True, most_steps=MOST_STEPS, most_cuts=1)
    _, state, messages = newton.minimised(at(periods))[0]
    inference = infer(job, state.solved, state)
    doubts = [
        doubt for axis, reach in enumerate(found.reaches) if (doubt := _doubt(job, inference, axis, reach))
    ]
    for message in doubts + messages:
        warn(message)
    notes = [
        f"{reach.basis} fits nearly as well with a period of {' or '.join(f'{p:.6g}' for p in rivals[:3])}"
        for reach, rivals in zip(found.reaches, found.rivals, strict=True)
        if rivals and not doubts
    ]
    return replace(inference, solved=state.solved.noting(notes)) if notes else inference


def _parameter(found: Found, reach: Reach) -> Parameter:
    period, fitted = found.periods[reach.basis], found.filled(reach.basis)
    pinned = reach.is_pinned(period) and found.choice.sizes.get(reach.basis) == reach.most_harmonics(period)
    false_alarm = partial(reach.false_alarm, fitted.details()["harmonics"])
    return Parameter(
        reach.basis, fitted, "period", period, not (pinned or reach.at_limit(period)), false_alarm
    )


def _check_bounded(reach: Reach, period: float) -> None:
    if reach.basis.period == "auto" and period > reach.span and reach.at_limit(period):
        raise BasisfitError(
            f"the data identify no period for {reach.basis}: the fit goes on improving as the period grows past "
            f"{LONGEST} times the span of {reach.key}. That is a trend. Add poly({reach.key}) or "
            f"spline({reach.key}) for it, or give the period."
        )


def _doubt(job: Job, inference: Inference, axis: int, reach: Reach) -> str | None:
    parameter, error = list(inference.errors.items())[axis]
    terms, period = zip(inference.records, job.formula.terms, strict=True), parameter.value
    pvalues = [record.pvalue for record, term in terms if reach.basis in term]
    pvalue = min((p for p in pvalues if not math.isnan(p)), default=0.0)
    size = max(map(abs, job.response_range))
    if np.abs(inference.posterior.drifts[axis].slopes).max() * period <= 1e-12 * size:
        reason = "the other terms leave nothing for it to explain. Leave it out"
    elif pvalue > MOST_FALSE_ALARM:
        reason = f"the best, {period:.6g}, could be noise (p = {pvalue:.2g}). Narrow the range, or drop it"
    elif reach.at_limit(period):
        reason = f"the best is at the end of that range, {period:.6g}. Widen the range, or give the period"
    elif error > 0.25 * period or (period > 2 * reach.span and reach.basis.period == "auto"):
        reason = f"they cover too little of the best, {period:.6g}. Give the period, or fit a trend instead"
    else:
        return None
    return f"the data identify no period {reach} for {reach.basis}: {reason}."
