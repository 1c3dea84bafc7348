"""Ranking many models at the cost of few fits: fold after fold of a sample, each for those still in the running."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.progress import Advance
from basisfit.data.batch import Batch
from basisfit.data.rows import Rows
from basisfit.data.sample import thinned
from basisfit.errors import BasisfitError, held_warnings
from basisfit.fitted import Fit
from basisfit.fitting.compare import Entry
from basisfit.fitting.fit import fit_job
from basisfit.fitting.folds import USUAL_FOLDS, folds_for
from basisfit.fitting.request import Request, job_for
from basisfit.fitting.suggest.candidates import Candidate
from basisfit.fitting.suggest.columns import Input
from basisfit.fitting.suggest.pairs import interacting_pairs
from basisfit.fitting.suggest.ties import HeldOut, behind, complexity, simplest_first
from basisfit.fitting.validation import Validation, held_out_error
from basisfit.loop.job import Job
from basisfit.noise.model import INDEPENDENT, NoiseRequest

#: The race is run on at most this many rows, and this many values.
MOST_ROWS, MOST_VALUES = 30_000, 3_000_000
#: Every model is fitted to at most the first number of rows. The finalists of a larger table get up to the second.
FIRST_ROWS, FINAL_ROWS = 2_500, 10_000
MOST_FINALISTS = 3
#: A finalist's error is within this ratio of the best, since models do not gain alike from more rows.
NEAR = 1.12
#: Likewise the parts of a sum.
PARTS_NEAR = 1.2
#: No more folds are run once so many rows were held out.
ENOUGH_HELD = 1_500
#: A model drops out this many standard errors behind the leader, or behind a simpler one after so many rows.
HOPELESS, PROVEN_ROWS = 2.0, 100
MOST_HEATS = USUAL_FOLDS
_ERROR = operator.attrgetter("loo")


@dataclass(eq=False)
class Runner(Entry):
    candidate: Candidate = field(kw_only=True)
    #: Its loss and the weight of the rows, in each heat that it ran.
    sums: list[Vector] = field(default_factory=list)
    found_pairs: bool = False

    @property
    def is_twin(self) -> bool:
        """Whether, for want of pairs, it has only repeated the additive model."""
        return self.candidate.paired and not self.found_pairs

    def error_in(self, heats: slice) -> float:
        assert self.fit is not None
        return held_out_error(np.sum(self.sums[heats], axis=0), self.fit)


class Race:
    """`whole` is a job that reads every input. `request` gives that of a model's right side."""

    def __init__(
        self,
        whole: Job,
        inputs: Sequence[Input],
        request: Callable[[str], Request],
        candidates: Sequence[Candidate],
    ) -> None:
        self._whole, self._inputs, self._request = whole, inputs, request
        self._runners = [Runner(each.name, candidate=each) for each in candidates]
        self._sample = _sample(whole)
        # The noise that the additive model finds says which rows may be held out. The folds are laid over them all.
        job, self._pilot = self._first_fit([*(each.side for each in candidates if each.paired), "1"])
        folds = folds_for([(replace(job, survey=whole.survey), self._pilot)], None, refitted=True)[1]
        assert folds is not None
        self.folds = folds
        self._noise = whole.asked if self._pilot.facts.correlated or not whole.asked.auto else INDEPENDENT

    def ranked(self, advance: Advance) -> list[Runner]:
        """Those that could be fitted, best first."""
        running, held = self._runners, HeldOut(0, 1)
        for rows, tested in islice(self._splits(), MOST_HEATS):
            held = HeldOut(held.rows + tested.size, min(rows.size, FIRST_ROWS))
            running = self._heat(running, thinned(rows, FIRST_ROWS), tested, advance)
            if rows.size > 2 * FIRST_ROWS:
                # Under correlated noise, each finalist would take many times as long as the whole race.
                if len(running := _finalists(running, held)) > 1 and not self._pilot.facts.correlated:
                    held = HeldOut(tested.size, min(rows.size, FINAL_ROWS))
                    running = self._heat(running, thinned(rows, FINAL_ROWS), tested, advance, afresh=True)
                break
            if held.rows >= ENOUGH_HELD or len(running := _still_running(running, held)) < 2:
                break
        if not (running := sorted((each for each in running if each.fit), key=_ERROR)):
            first = self._runners[0]
            raise BasisfitError(f"none of the models could be fitted. {first.name}: {first.error}")
        out = [_rescaled(each, running[0]) for each in self._runners if each.fit and each not in running]
        best, *others = simplest_first(running, held)
        return [best, *sorted((each for each in [*others, *out] if not each.is_twin), key=_ERROR)]

    def side_for(self, candidate: Candidate, rows: Batch | None = None) -> str:
        """With the pairs that these rows show, or else all the rows."""
        if not candidate.paired:
            return candidate.side
        n, rows = (self._whole.survey.n, self._sample) if rows is None else (rows.size, rows)
        with held_warnings():
            additive = fit_job(self._job(candidate.side, rows, INDEPENDENT))
        return " + ".join([candidate.side, *interacting_pairs(additive, self._inputs, rows, n)])

    def _first_fit(self, sides: list[str]) -> tuple[Job, Fit]:
        try:
            with held_warnings():
                job = self._job(sides[0], thinned(self._sample, FINAL_ROWS), self._whole.asked)
                return job, fit_job(job)
        except BasisfitError:
            if len(sides) == 1:
                raise
            return self._first_fit(sides[1:])

    def _splits(self) -> Iterator[tuple[Batch, Batch]]:
        """Rows to fit and rows to predict, from the last fold to the first."""
        fold_of, allowed = self.folds.fold_of(self._sample), np.less if self.folds.forward else np.not_equal
        for fold in reversed(range(self.folds.count)):
            rows, tested = np.flatnonzero(allowed(fold_of, fold)), np.flatnonzero(fold_of == fold)
            if len(rows) and len(tested):
                yield self._sample[rows], self._sample[tested]

    def _job(self, side: str, rows: Batch, noise: NoiseRequest) -> Job:
        request, whole = self._request(side), self._whole
        recipe, read = request.recipe, whole.rows.recipe
        origins = {name: read.origins[name] for name, _ in recipe.wanted if name in read.origins}
        unused = read.inputs.keys() - recipe.inputs.keys() - recipe.underlying.keys()
        values = {key: column for key, column in rows.values.items() if key not in unused}
        own = Rows(whole.rows.table, replace(recipe, origins=origins), held=replace(rows, values=values))
        return job_for(request.formula, own, whole.options, request.columns, noise, request.source)

    def _heat(
        self, running: list[Runner], rows: Batch, tested: Batch, advance: Advance, afresh: bool = False
    ) -> list[Runner]:
        """Those that can be fitted to the rows, with their errors so far, or else in this heat."""
        facts = self._pilot.facts
        scale = facts.robust.scale if facts.robust else 1.0
        family = facts.family.model if facts.family else None
        for runner in running:
            parts = [
                each.loo
                for each in running
                if each.candidate.side in runner.candidate.parts and not each.candidate.paired
            ]
            if not runner.sums and parts and not max(parts) < PARTS_NEAR * min(parts):
                continue
            with runner.attempt():
                side = self.side_for(runner.candidate, rows)
                runner.found_pairs |= side != runner.candidate.side
                job = self._job(side, rows, self._noise)
                runner.fit = fit_job(job)
                runner.sums.append(Validation(job, runner.fit, scale, family).of_other_rows(tested))
                runner.loo = runner.error_in(slice(-1 if afresh else 0, None))
            advance(1)
        return [runner for runner in running if runner.fit is not None]


def _sample(job: Job) -> Batch:
    survey = job.survey
    size = max(FIRST_ROWS, min(MOST_ROWS, MOST_VALUES // len(job.rows.recipe.inputs)))
    return job.rows.collect() if survey.n <= size else survey.draw(size)


def _rescaled(runner: Runner, leader: Runner) -> Runner:
    """One that dropped out gets the leader's error, times their ratio in the heats that both ran."""
    if 0 < (theirs := leader.error_in(slice(len(runner.sums)))) < math.inf:
        runner.loo *= leader.loo / theirs
    return runner


def _still_running(running: list[Runner], held: HeldOut) -> list[Runner]:
    def stays(runner: Runner) -> bool:
        outdone = any(each.loo <= runner.loo and complexity(each) < complexity(runner) for each in running)
        if outdone and len(runner.sums) > 1 and held.rows >= PROVEN_ROWS:
            return False
        return behind(runner, min(running, key=_ERROR), held) <= (1 if outdone else HOPELESS)

    return list(filter(stays, running))


def _finalists(running: list[Runner], held: HeldOut) -> list[Runner]:
    """The choice so far, and the larger models near it. More rows will not help a smaller one to catch up."""
    if not running:
        return []
    best, *others = simplest_first(sorted(running, key=_ERROR), held)
    rivals = [each for each in others if each.loo <= NEAR * best.loo and complexity(each) > complexity(best)]
    return [best, *rivals][:MOST_FINALISTS]
