"""Fisher's scoring: each round is least squares on the working rows of the last curve.

It knows no family, and no system: a round is whatever `fit` makes of a job.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.cached import cached_property
from basisfit.data.batch import Batch, RowValues
from basisfit.loop.inference import Inference
from basisfit.loop.job import Job
from basisfit.loop.reweighting.blur import Blur, averaged, blur_of
from basisfit.loop.reweighting.working import Information, Working, between, working_job
from basisfit.noise.families import Family
from basisfit.noise.families.protocol import total

Fitter = Callable[[Job], Inference]

#: A step is cut back at most this many times. After half of them, no row moves by more than 1.
MOST_CUTS = 12
#: No row can have overshot, in or beyond the sample, if neither it nor any inner coefficient moved by this much.
SAFE_MOVE = 0.7
#: A curve that leaves its domain by less than this has only been rounded.
ROUNDING = 1e-9
#: The blur is left as it is after a usual move of less than this.
STILL = 1e-4
#: Among many rows, a move of η beyond this must lower the deviance.
FAR_MOVE = 3.0


class Step(NamedTuple):
    """From one curve to the next. A move is in η, or as a share of η where that has units."""

    #: Σ w (Δη)², Σ w move² and Σ w, for the working weights.
    squares: float
    moves: float
    weight: float
    #: At each end, or 0 where they were not worked out.
    deviance_before: float
    deviance: float
    #: The most by which a mean lies from its row's y, if every y is on the edge of its range, and otherwise 1.
    doubt: float
    #: The longest move, and the longest that was not of a row on the edge of its range towards that edge.
    longest: float
    longest_inward: float

    def __add__(self, other: "Step") -> "Step":  # type: ignore[override]
        return Step(*map(operator.add, self[:5], other[:5]), *map(max, self[5:], other[5:]))

    @property
    def usual(self) -> float:
        return math.sqrt(self.moves / self.weight)


def measured(
    family: Family,
    batch: Batch,
    before: Vector,
    after: Vector,
    deviances: bool = True,
    blur: Blur | None = None,
) -> Step:
    change, (least, most) = after - before, family.support
    moves = change if family.link.unitless else change / (np.maximum(np.abs(before), np.abs(after)) + 1e-300)
    with np.errstate(all="ignore"):
        weights = batch.weighted(family.working(batch.y, before)[1])
        first, last = [deviance(family, batch, eta, blur) if deviances else 0.0 for eta in (before, after)]
    sizes = np.abs(moves)
    outward = batch.y == np.where((change > 0) == family.link.rising, most, least)
    binary = deviances and not ((batch.y > least) & (batch.y < most)).any()
    doubt = float(np.abs(batch.y - family.mean(after)).max(initial=0)) if binary else 1.0
    longest = (float(each.max(initial=0)) for each in (sizes, sizes * ~outward))
    return Step(weights @ change**2, weights @ moves**2, weights.sum(), first, last, doubt, *longest)


def deviance(family: Family, batch: Batch, eta: Vector, blur: Blur | None) -> float:
    """Infinite where the curve gives a mean that the family cannot have."""
    low, high = family.domain
    if not (low - ROUNDING <= eta.min(initial=low) and eta.max(initial=high) <= high + ROUNDING):
        return math.inf
    return total(averaged(blur, batch)(lambda eta: family.deviances(batch.y, family.mean(eta)), eta), batch)


@dataclass(frozen=True, eq=False)
class Round:
    """A curve η, with its values on the sample."""

    family: Family
    curve: RowValues
    eta: Vector
    #: What gave it, and the step there. Neither is known of a start.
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

    @property
    def fitted(self) -> Inference:
        assert self.inference is not None
        return self.inference

    @property
    def usual_move(self) -> float:
        return math.inf if self.step is None or self.length == math.inf else self.step.usual

    @property
    def longest_move(self) -> float:
        return math.inf if self.step is None else self.step.longest


@dataclass(frozen=True, eq=False)
class Scoring:
    job: Job
    #: The dispersion is 1, unless the rows decisively show more.
    known_scale: bool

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

    def rows_at(self, last: Round, information: Information) -> Job:
        """A start that follows every row leaves residuals that are not of the family's variance."""
        working = Working(last.family, last.curve, information, self.job.survey.n, last.blur)
        known = self.known_scale and last.inference is not None
        job = self.job.with_rounds(starting=last.inference is None)
        return working_job(job, working, self.sample, last.eta, known)

    def advanced(self, last: Round, fit: Fitter, information: Information, verify: bool = False) -> Round:
        """The next round. A step that the sample cannot vouch for is checked on every row, and cut back."""
        inference = fit(self.rows_at(last, information))
        solved, n = inference.solved, self.job.survey.n
        curve = solved.curve(n)
        edf = 0.0 if solved.smoothing is None else solved.smooth_edf()
        found = Round(last.family, curve, curve(self.sample), inference)
        found = replace(found, edf=last.edf if information == "observed" else edf, blur=last.blur)
        step = measured(last.family, self.sample, last.eta, found.eta, self.whole, last.blur)
        moved = _coefficient_move(last.inference, inference) if last.family.link.unitless else math.inf
        if self.whole or (max(moved, step.longest) < SAFE_MOVE and not verify):
            squares, verified = step.squares * n / self.sample.size, self.whole or moved < 1e-3
        else:
            step = self._measured(last, found)
            squares, verified = step.squares, True
        least = min(1.0, self.job.survey.total_weight / n) if self.known_scale else 1e-12 * solved.tss / n
        variance = max(solved.solution.rss / n, least, 1e-300)
        # A penalty may ask for more deviance, by about its degrees of freedom. A start has none to compare.
        slack = 0.1 * step.deviance_before + 10 * min(variance, step.deviance_before / n + 1)
        many = not self.whole and last.inference and last.family.link.unitless
        if many and step.longest > FAR_MOVE and step.deviance > step.deviance_before + 0.01:
            # Rows in a sparse tail can swing ever further and hardly show in the deviance of so many.
            return self._part_way(last, found, FAR_MOVE / 2 / step.longest)
        ceiling = 1e300 if last.inference is None else step.deviance_before + slack
        if step.deviance <= ceiling:
            if (
                last.inference
                and last.family.link.unitless
                and information != "observed"
                and step.usual > STILL
            ):
                found = replace(found, blur=blur_of(solved, self.sample, n, last.blur))
            return replace(found, step=step, length=math.sqrt(squares / variance), verified=verified)
        return self._cut_back(last, found, step, ceiling)

    def _cut_back(self, last: Round, found: Round, step: Step, ceiling: float) -> Round:
        if last.inference is None:  # The constant is a curve that every row allows.
            level = float(last.family.link(self.job.survey.mean))
            last = self.starting(last.family, lambda batch: np.full(batch.size, level))
        cut = min(0.5, (step.longest + 1e-300) ** (-2 / MOST_CUTS))
        for share in cut ** np.arange(1, MOST_CUTS + 1):
            trial = self._part_way(last, found, share)
            assert trial.step is not None
            if (step := trial.step).deviance <= ceiling:
                return trial
        return replace(last, inference=found.inference, step=step, length=math.inf)

    def _part_way(self, last: Round, found: Round, share: float) -> Round:
        """This share of the step from one round to the other, measured on every row."""
        curve, eta = between(last.curve, found.curve, share), last.eta + share * (found.eta - last.eta)
        trial = replace(found, curve=curve, eta=eta)
        return replace(trial, step=self._measured(last, trial))

    def _measured(self, last: Round, found: Round) -> Step:
        family, before, after, blur = last.family, last.curve, found.curve, last.blur
        if self.whole:
            return measured(family, self.sample, last.eta, found.eta, blur=blur)
        return self.job.rows.reduce(
            lambda batch: measured(family, batch, before(batch), after(batch), blur=blur),
            operator.add,
            "Reweighting",
        )

    def summed(
        self, last: Round, summarise: Callable[[Batch, Vector], Vector], merge: Callable = operator.add
    ) -> Vector:
        """A pass over the rows with their η."""
        if self.whole:
            return summarise(self.sample, last.eta)
        curve = last.curve
        return self.job.rows.reduce(lambda batch: summarise(batch, curve(batch)), merge, "Reweighting")

    def with_parameter(self, last: Round) -> Round:
        """With the family's parameter nearer its best for this curve, and that move added to the step's length.

        Beside penalties it maximises the restricted likelihood, for which each row has the mean leverage.
        The blur stands for that of random terms.
        """
        family, survey = last.family, self.job.survey
        if (limits := family.parameter_range(survey.mean)) is None or last.inference is None:
            return last
        leverage = max(last.edf - (last.blur.edf if last.blur else 0.0), 0.0) / survey.total_weight
        first = value = math.log(family.parameter or 1.0)
        for _ in range(MOST_CUTS):
            family = replace(family, parameter=math.exp(value))
            slope, bend, widening = self.summed(last, _parameter_sums(family, last.blur)).tolist()
            slope += leverage * widening / 2
            step = slope / max(-bend, abs(slope) / 1.5, 1e-300)
            earlier, value = value, float(np.clip(value + step, *np.log(limits)))
            if abs(value - earlier) < 0.05:
                break
        length = math.hypot(last.length, (value - first) * math.sqrt(abs(bend)))
        return replace(last, family=replace(family, parameter=math.exp(value)), length=length)


def _parameter_sums(family: Family, blur: Blur | None) -> Callable[[Batch, Vector], Vector]:
    return lambda batch, eta: averaged(blur, batch)(
        lambda eta: family.parameter_sums(batch, family.mean(eta)), eta
    )


def _coefficient_move(before: Inference | None, after: Inference) -> float:
    """The inner functions are of about size 1, so this shows a move of rows that a sample may lack."""
    if before is None or len(before.theta) != len(after.theta):
        return math.inf
    return float(np.abs(after.theta - before.theta).max())
