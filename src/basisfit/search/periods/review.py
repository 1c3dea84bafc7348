"""What the polish needs to know of the periods, and where they are in doubt afterwards."""

import math
from functools import partial

import numpy as np

from basisfit.errors import Trend
from basisfit.loop.inference import Inference
from basisfit.loop.job import Job
from basisfit.search.found import Found
from basisfit.search.polish import Unknown
from basisfit.search.reach import LONGEST, Reach

#: A searched cycle is in doubt if noise would give one as strong more often than this.
MOST_FALSE_ALARM = 0.01


def unknown_period(job: Job, found: Found, reach: Reach) -> Unknown:
    def is_free(period: float) -> bool:
        pinned = reach.is_pinned(period) and found.choice.sizes.get(reach.basis) == reach.most_harmonics(
            period
        )
        return not (pinned or reach.at_limit(period))

    period = found.periods[reach.basis]
    false_alarm = partial(reach.false_alarm, found.filled(reach.basis).details()["harmonics"])
    longest = period / (4 * max(reach.span / period, 1))  # A longer step could leave the peak.
    return Unknown(
        reach.basis, "period", period, 1 / reach.high, 1 / reach.low, is_free, false_alarm, longest
    )


def period_doubts(job: Job, inference: Inference, found: Found) -> list[str]:
    """The periods come first among the parameters."""
    return [
        doubt for axis, reach in enumerate(found.reaches) if (doubt := _doubt(job, inference, axis, reach))
    ]


def rival_notes(found: Found) -> list[str]:
    return [
        f"{reach.basis} fits nearly as well with a period of {' or '.join(f'{p:.6g}' for p in rivals[:3])}"
        for reach, rivals in zip(found.reaches, found.rivals, strict=True)
        if rivals
    ]


def _check_bounded(reach: Reach, period: float) -> None:
    if reach.basis.period == "auto" and period > reach.span and reach.at_limit(period):
        raise Trend(
            f"the data identify no period for {reach.basis}: the fit goes on improving as the period grows past "
            f"{LONGEST} times the span of {reach.key}. That is a trend. Add poly({reach.key}) or "
            f"spline({reach.key}) for it, or give the period."
        )


def _doubt(job: Job, inference: Inference, axis: int, reach: Reach) -> str | None:
    parameter, error = list(inference.errors.items())[axis]
    terms, period = zip(inference.records, job.formula.terms, strict=True), parameter.value
    pvalues = [record.pvalue for record, term in terms if reach.basis in term]
    pvalue = min((p for p in pvalues if not math.isnan(p)), default=0.0)
    if job.noise is None and pvalue <= MOST_FALSE_ALARM:  # Neither a drift nor chance is a trend.
        _check_bounded(reach, period)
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
