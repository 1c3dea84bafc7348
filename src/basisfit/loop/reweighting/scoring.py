"""Fisher's scoring: each round is least squares on the working rows of the last curve.

It knows no family, and no system: a round is whatever `fit` makes of a job.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch, RowValues
from basisfit.data.table import CHUNK_ROWS
from basisfit.loop.inference import Inference
from basisfit.loop.job import Job
from basisfit.loop.reweighting.barrier import Barrier
from basisfit.loop.reweighting.blur import Blur, blur_of
from basisfit.loop.reweighting.step import Step, measured, rises, shares_to_try
from basisfit.loop.reweighting.working import Information, Working, between, working_job
from basisfit.noise.families import Family

Fitter = Callable[[Job], Inference]
Sum = TypeVar("Sum", Step, Vector)

#: No row can have overshot, in or beyond the sample, if neither it nor any inner coefficient moved by this much.
SAFE_MOVE = 0.7
#: A step may raise the penalised deviance by this much, in units of the dispersion.
SLACK = 0.01
#: The blur is left as it is after a usual move of less than this.
STILL = 1e-4
#: Steps are carried on if each is over this share of the last, at this cosine to it, and by at most so many more.
SLOW, PARALLEL, MOST_AHEAD = 0.5, 0.95, 20
MOST_PARAMETER_STEPS = 12
#: A barrier starts from a curve that is drawn this share of the way to the constant.
CLEAR = 0.02


@record
class Round:
    """A curve η, with its values on the sample."""

    family: Family
    curve: RowValues
    eta: Vector
    #: What gave it, and the step there. Neither is known of a start, nor a step that was cut back.
    inference: Inference | None = None
    step: Step | None = None
    #: The step's length in standard errors, or infinite if it was cut back, so that the curve is no fit's.
    length: float = math.inf
    #: The step was measured on every row, or is known to be short on all.
    verified: bool = False
    #: What smooth terms have taken, by the latest weights that were not observed ones.
    edf: float = 0.0
    #: Of its random terms, for the next round to average over.
    blur: Blur | None = None
    #: For the next round, once the curve has met the edge of its domain.
    barrier: Barrier | None = None

    @property
    def fitted(self) -> Inference:
        assert self.inference is not None
        return self.inference

    @property
    def usual_move(self) -> float:
        """Of the curve, or of its blur, which shows the rows that have little weight."""
        return math.inf if self.step is None else max(self.step.usual, self.blur.move if self.blur else 0.0)

    @property
    def is_unbarred(self) -> bool:
        """No barrier is left that would move the curve."""
        return self.barrier is None or self.barrier.is_spent

    @property
    def longest_move(self) -> float:
        return math.inf if self.step is None else self.step.longest


@record
class Scoring:
    job: Job
    #: The dispersion is 1, unless the rows decisively show more.
    known_scale: bool
    #: The dispersion varies with the rows' weights.
    by_trials: bool = False

    @cached_property
    def sample(self) -> Batch:
        survey = self.job.survey
        return (
            survey.rows.held
            if survey.rows.held and survey.rows.held.size <= survey.sample.size
            else survey.sample
        )

    @property
    def whole(self) -> bool:
        return self.sample.size == self.job.survey.n

    def starting(self, family: Family, curve: RowValues | None = None) -> Round:
        """By default, from each row's own y."""
        average = self.job.survey.mean
        curve = curve or (lambda batch: family.link(family.start(batch, average)))
        return Round(family, curve, curve(self.sample))

    def working(self, last: Round, information: Information) -> Working:
        n = self.job.survey.n
        return Working(last.family, last.curve, information, n, last.blur, self.by_trials, last.barrier)

    def rows_at(self, last: Round, information: Information) -> Job:
        """A start that follows every row leaves residuals that are not of the family's variance."""
        known = self.known_scale and last.inference is not None
        job = self.job.with_rounds(starting=last.inference is None)
        return working_job(job, self.working(last, information), self.sample, last.eta, known)

    def advanced(self, last: Round, fit: Fitter, information: Information, verify: bool = False) -> Round:
        """The next round. A step that the sample cannot vouch for is measured on every row, and may be cut back."""
        if information == "tempered" and last.barrier and last.barrier.height < last.barrier.first:
            last = self.barred(replace(last, barrier=None))  # A new choice needs room to move.
        inference = fit(self.rows_at(last, information))
        solved, family, n = inference.solved, last.family, self.job.survey.n
        curve = solved.curve(n)
        edf = 0.0 if solved.smoothing is None else solved.smooth_edf()
        found = Round(family, curve, curve(self.sample), inference)
        found = replace(
            found, edf=last.edf if information == "observed" else edf, blur=last.blur, barrier=last.barrier
        )
        # A start that follows every row has a deviance that no curve can match.
        working = self.working(last, information) if last.inference else None
        measure = partial(measured, family, working=working)
        moved = _coefficient_move(last.inference, inference) if family.link.unitless else math.inf
        step = None if self.whole else measured(family, self.sample, last.eta, found.eta, whole=False)
        if step is not None and max(moved, step.longest) < SAFE_MOVE and not (verify or last.barrier):
            squares, verified = step.squares * n / self.sample.size, moved < 1e-3
        else:
            step = self._along(last, found, measure)
            squares, verified = step.squares, True
        least = min(1.0, self.job.survey.total_weight / n) if self.known_scale else 1e-12 * solved.tss / n
        variance = max(solved.solution.rss / n, least, 1e-300)
        if not step.rise <= min(SLACK * min(variance, 1), last.barrier.height if last.barrier else math.inf):
            found = self._cut_back(last, found, information, max(step.longest, step.approach))
            return self.barred(found) if math.isinf(step.rise) and last.inference else found
        if last.barrier is not None:
            found = replace(found, barrier=last.barrier.after(step.approach, information != "tempered"))
        found = replace(found, step=step, length=math.sqrt(squares / variance), verified=verified)
        if last.barrier is not None or (last.blur is not None and last.blur.frozen):
            return found
        if last.inference and family.link.unitless and information != "observed" and found.usual_move > STILL:
            found = replace(found, blur=blur_of(solved, self.sample, n, last.blur))
        return self._shaped(found)

    def barred(self, last: Round) -> Round:
        """With a barrier, if the link needs one, and drawn towards the constant to start clear of it.

        A blur would reach beyond the edge, so it has none.
        """
        if last.barrier is not None or (barrier := Barrier.of(last.family, self.job.survey)) is None:
            return last
        level = self._level(last.family)
        curve, eta = between(last.curve, level.curve, CLEAR), last.eta + CLEAR * (level.eta - last.eta)
        return replace(last, curve=curve, eta=eta, step=None, length=math.inf, blur=None, barrier=barrier)

    def _level(self, family: Family) -> Round:
        """The constant is a curve that every row allows."""
        level = float(family.link(self.job.survey.mean))
        return self.starting(family, lambda batch: np.full(batch.size, level))

    def _shaped(self, last: Round) -> Round:
        """A wide blur takes its shape at this curve, from a pass."""
        if (blur := last.blur) is None or blur.frozen or not blur.shaped_nodes:
            return last
        sums = self.summed(last, partial(blur.level_sums, last.family), rows=blur.levels)
        return replace(last, blur=blur.shaped(sums))

    def ahead(self, first: Round, second: Round, last: Round) -> Round:
        """Where three rounds in turn are heading, if each step is the one before in small (Aitken 1926).

        Large variances and their effects feed each other, and would take dozens of rounds to settle.
        """
        if last.blur is None or second.blur is None or last.step is None or second.step is None:
            return last
        earlier, later = second.eta - first.eta, last.eta - second.eta
        ratio = (earlier @ later) / (earlier @ earlier + 1e-300)
        if ratio < SLOW or ratio * (earlier @ later) < PARALLEL**2 * (later @ later):
            return last
        share = 1 + min(ratio / max(1 - ratio, 1 / MOST_AHEAD), 1 / last.step.longest)
        curve, eta = between(second.curve, last.curve, share), second.eta + share * later
        found = replace(last, curve=curve, eta=eta, step=None, length=math.inf)
        return self._shaped(replace(found, blur=last.blur.beyond(second.blur, share)))

    def _cut_back(self, last: Round, found: Round, information: Information, longest: float) -> Round:
        """The line search: one pass tries every share of the step."""
        if last.inference is None:
            last = self._level(last.family)
        shares = shares_to_try(longest)
        tried = self._along(last, found, partial(rises, self.working(last, information), shares))
        share = shares[np.nan_to_num(tried, nan=math.inf).argmin()] if np.isfinite(tried).any() else 0.0
        curve, eta = between(last.curve, found.curve, share), last.eta + share * (found.eta - last.eta)
        return self._shaped(replace(found, curve=curve, eta=eta))

    def _along(self, last: Round, found: Round, summarise: Callable[[Batch, Vector, Vector], Sum]) -> Sum:
        """A pass over the rows with their η at both ends of a step."""
        if self.whole:
            return summarise(self.sample, last.eta, found.eta)
        before, after = last.curve, found.curve
        return self.job.rows.reduce(
            lambda batch: summarise(batch, before(batch), after(batch)), operator.add, "Reweighting"
        )

    def summed(
        self,
        last: Round,
        summarise: Callable[[Batch, Vector], Vector],
        merge: Callable = operator.add,
        rows: int = 0,
    ) -> Vector:
        """A pass over the rows with their η, in chunks of at least so many `rows`."""
        if self.whole:
            return summarise(self.sample, last.eta)
        curve = last.curve
        return self.job.rows.reduce(
            lambda batch: summarise(batch, curve(batch)), merge, "Reweighting", rows=max(rows, CHUNK_ROWS)
        )

    def with_parameter(self, last: Round) -> Round:
        """With the family's parameter nearer its best for this curve, and that move added to the step's length.

        Beside penalties it maximises the restricted likelihood, for which each row has the mean leverage.
        The blur stands for that of random terms.
        """
        family, survey = last.family, self.job.survey
        if (limits := family.parameter_range(survey.mean)) is None or last.step is None:
            return last
        leverage = max(last.edf - (last.blur.edf if last.blur else 0.0), 0.0) / survey.total_weight
        first = value = math.log(family.parameter or 1.0)
        for _ in range(MOST_PARAMETER_STEPS):
            family = replace(family, parameter=math.exp(value))
            slope, bend, widening = self.summed(last, partial(_parameter_sums, family, last.blur)).tolist()
            slope += leverage * widening / 2
            step = slope / max(-bend, abs(slope) / 1.5, 1e-300)
            earlier, value = value, float(np.clip(value + step, *np.log(limits)))
            if abs(value - earlier) < 0.05:
                break
        length = math.hypot(last.length, (value - first) * math.sqrt(abs(bend)))
        return replace(last, family=replace(family, parameter=math.exp(value)), length=length)


def _parameter_sums(family: Family, blur: Blur | None, batch: Batch, eta: Vector) -> Vector:
    if blur is None:
        return family.parameter_sums(batch, family.mean(eta))
    parts = (
        family.parameter_sums(replace(batch, weights=batch.full_weights * share), family.mean(each))
        for each, share in blur.at_nodes(batch, eta)
    )
    return np.asarray(sum(parts))


def _coefficient_move(before: Inference | None, after: Inference) -> float:
    """The inner functions are of about size 1, so this shows a move of rows that a sample may lack."""
    if before is None or len(before.theta) != len(after.theta):
        return math.inf
    return float(np.abs(after.theta - before.theta).max())
