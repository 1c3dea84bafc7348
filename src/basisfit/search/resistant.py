"""Choosing sizes, periods and parameters under a robust loss, by least squares on rows that are drawn in."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.basis.fourier import unknown_cycles
from basisfit.basis.parametric import parametric_among
from basisfit.core.arrays import Vector
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.data.survey import Survey
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.noise.loss import NORMAL_MEDIAN, Tukey
from basisfit.noise.outliers import despiked, winsorised
from basisfit.search.found import Found, stiffest
from basisfit.search.sizes import trial
from basisfit.search.smooths import solve_smooths

#: It may be told what was found on much the same rows, and go on from there.
Finder = Callable[[Job, Found | None], Found]

ROBUST_ROUNDS = 5
#: A row is taken for a spike if it stands out from this many around it.
SPIKE_WINDOWS = 5, 15


def resistantly(job: Job, search: Finder) -> Found:
    """Outliers would make the choice, so a robust fit draws them in.

    That begins with the stiffest model. Unknown parameters have none, and begin with the rows' neighbours.
    """
    spans = {b: np.ptp(job.survey.ranges[b.inputs[0].text]) or 1 for b in unknown_cycles(job.formula.bases())}
    found, convex = stiffest(job, job.formula), job.with_options(loss=job.loss.convex())
    if parametric := parametric_among(job.formula.bases()):
        # A varying level was found beside this start, so the search for it is known already.
        plain = (
            replace(job, noise=None)
            if job.noise and job.noise.correlation is None and job.asked.auto
            else job
        )
        found = _beside_spikes(plain, [x.text for x in parametric[0].inputs], search)
    for count in range(bool(parametric), ROBUST_ROUNDS):
        solved = solve_smooths(convex, job.formula.mapped(found.filled))
        before, found = found, search(_drawn_in(job, solved), found)
        moved = (abs(1 / found.periods[b] - 1 / before.periods[b]) * span > 0.02 for b, span in spans.items())
        recounted = (basis.blank() != before.fitted[b].blank() for b, basis in found.fitted.items())
        # Without outliers the rows were hardly drawn in, and a count would only wander from round to round.
        unsettled = any(moved) or (any(recounted) and _has_outliers(job, solved))
        if count and found.choice.sizes == before.choice.sizes and not unsettled:
            break
    return found


class _Filtered(NamedTuple):
    """A search on despiked rows, with its residuals' sizes on the rows as they are, and BIC's charge for it."""

    found: Found
    sizes: Vector
    charge: float

    @staticmethod
    def of(job: Job, survey: Survey, search: Finder) -> "_Filtered":
        filtered, sample = replace(job, survey=survey), job.survey.sample
        found = search(filtered, None)
        solved = trial(filtered, job.formula.mapped(found.filled))
        counted = [basis for written, basis in found.fitted.items() if written.sizing()]
        count = solved.smooth_edf() + sum(len(basis.values or ()) for basis in counted)
        looks = sum(math.log(basis.looks(sample.size)) for basis in counted)
        return _Filtered(found, _sizes(job, solved), count * math.log(sample.size) + looks)

    @property
    def scale(self) -> float:
        return float(np.median(self.sizes)) / NORMAL_MEDIAN


def _beside_spikes(job: Job, inputs: list[str], search: Finder) -> Found:
    """A short filter lets a run of outliers through, and a long one cuts off a narrow peak. Tukey's loss decides."""
    short, long = (despiked(job.survey, inputs, list(job.survey.levels), each) for each in SPIKE_WINDOWS)
    first, loss = _Filtered.of(job, short, search), Tukey().value
    cut = np.abs(short.sample.y - long.sample.y) * short.sample.root_weights
    disputed = cut > Tukey.reach * first.scale
    # A second search is not worth its time if giving up the rows that the first follows would cost more than it saves.
    followed = np.count_nonzero(disputed & (first.sizes < cut / 3))
    if not disputed.any() or followed * loss(np.array(Tukey.reach)) > first.charge:
        return first.found
    trials = first, _Filtered.of(job, long, search)
    scale = min(each.scale for each in trials) or 1.0
    return min(trials, key=lambda each: loss(each.sizes / scale).sum() + each.charge).found


def _sizes(job: Job, solved: Solved) -> Vector:
    """Of the sample's residuals."""
    sample = job.survey.sample
    return np.abs(sample.y - solved.fitted(sample)) * sample.root_weights


def _has_outliers(job: Job, solved: Solved) -> bool:
    assert solved.robust is not None
    return bool(_sizes(job, solved).max() > Tukey.reach * solved.robust.found.scale)


def _drawn_in(job: Job, solved: Solved) -> Job:
    assert solved.robust is not None
    leverage = solved.leverage if job.survey.n <= SAMPLE_ROWS else None
    curve, scale = solved.curve(job.survey.n), solved.robust.found.scale
    return replace(job, survey=winsorised(job.survey, curve, scale, leverage))
