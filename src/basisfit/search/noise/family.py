"""Fitting a family: the searches choose on working rows, and scoring settles each choice, until they agree."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from basisfit.basis.parametric import parametric_among
from basisfit.basis.protocol import Basis
from basisfit.errors import BasisfitError, held_warnings, warn
from basisfit.loop.inference import Inference, under_noise
from basisfit.loop.job import Job
from basisfit.loop.reweighting.likelihood import Totals, totals_of
from basisfit.loop.reweighting.scoring import Round, Scoring, measured
from basisfit.loop.reweighting.separation import (
    RUNNING,
    SPENT,
    at_limit,
    is_separating,
    warn_if_held_by_penalty,
)
from basisfit.loop.reweighting.working import Information
from basisfit.model.terms import Formula
from basisfit.noise.model import INDEPENDENT, NoiseRequest
from basisfit.result.records import FamilyRecord
from basisfit.search.noise.choose import Search, choose_under_noise

#: The searches run at most this often, or the second number where they tune a kernel or seek parameters.
MOST_CHOICES, MOST_COSTLY_CHOICES = 5, 3
#: A choice stands if the curve that it was made from is within this of the one that it leads to, as a usual move.
NEAR = 0.15
#: Before choosing again, scoring goes on for so many rounds, or to a usual move of the second number.
ROUGH_ROUNDS, ROUGH = 5, 0.05
#: The penalties are left as they are after so many rounds, or at a usual move of the second number.
SMOOTHING_ROUNDS, SMOOTH = 15, 0.01
MOST_ROUNDS = 100
#: A dispersion follows the curve if it rises with it by this many standard errors, among this many rows.
SPREADING, LEAST_FOR_SPREAD = 2.5, 50
#: The last step, in standard errors: where a round takes long, and among few rows by whether the model is costly.
SETTLED, SETTLED_FEW, FEW_ROWS = 1e-3, {False: 1e-8, True: 1e-5}, 1_000
#: Among many rows a move as small as this will do too. It leaves about its square as the error in η.
SETTLED_MOVE = 1e-4
#: Beyond this many rows the sample is fitted first, if it has the second number of rows for each coefficient.
MANY_ROWS, ROWS_PER_COEFFICIENT = 50_000, 20


def with_family(job: Job, search: Search) -> Inference:
    family, asked = job.family, job.asked
    assert family is not None
    counted = family.is_counted(job.survey.sample) or (family.discrete and asked is INDEPENDENT)
    scoring = Scoring(replace(job, asked=INDEPENDENT), counted or job.known_scale)
    with held_warnings():
        last, choice = _chosen(scoring, _from_sample(scoring, search) or scoring.starting(family), search)
        if not asked.auto and asked is not INDEPENDENT:
            last, choice = _under(asked, scoring, last, choice)
        before, last = _converged(scoring, last, choice)
        totals = totals_of(scoring, last)
        known = scoring.known_scale and not _is_overdispersed(job, last.fitted, totals)
        if asked.auto and family.discrete and not known and _spreads_with_curve(scoring, last):
            last, choice = _under(NoiseRequest(varying=(None,)), scoring, last, choice)
            before, last = _converged(scoring, last, choice)
            totals = totals_of(scoring, last)
    inference = replace(last.fitted, known_scale=known)
    if (noise := choice.inference.noise) is not None:
        inference = under_noise(scoring.rows_at(before, "expected"), inference, noise)
    for message in choice.warnings:
        warn(message)
    if is_separating(last):
        inference = at_limit(job, before.fitted, inference, last)
    else:
        warn_if_held_by_penalty(job, last)
    chosen = choice.inference.solved
    solved = replace(
        inference.solved,
        notes=(*chosen.notes, *_notes(job, scoring, last, known)),
        allowances=chosen.allowances,
        largest=totals.largest_residual,
        method=f"{inference.solved.method}, reweighted",
    )
    record = _record(scoring, last, totals, search)
    return replace(inference, written=job.formula, solved=solved, family=record)


@dataclass(frozen=True, eq=False)
class _Choice:
    """What the searches chose, and how to fit other working rows with the same."""

    inference: Inference
    warnings: list[str]
    search: Search

    @property
    def resume(self) -> Search:
        return self.inference.resume or self.search

    @property
    def key(self) -> tuple[Formula, tuple[int, ...] | None]:
        return self.inference.solved.formula.mapped(lambda basis: basis.weighted(None)), self._selected

    @property
    def _selected(self) -> tuple[int, ...] | None:
        subset = self.inference.solved.subset
        return None if subset is None else tuple(np.flatnonzero(subset.kept[subset.candidates]).tolist())

    def smoothed(self, last: Round, job: Job) -> Inference:
        """From far off, the last weights may lie on a plateau that REML would not leave."""
        smoothing, job = last.fitted.solved.smoothing, self.smoothing(job, last.fitted)
        near = last.usual_move < NEAR or job.survey.n > MANY_ROWS
        return self.resume(replace(job, guess=smoothing.weights) if smoothing and near else job)

    def smoothing(self, job: Job, last: Inference) -> Job:
        """With the penalties still open. Those that were chosen under a noise model would be lost without it."""
        if self.inference.noise is not None:
            return self.fixed(job, self.inference)
        return replace(job, formula=_kept(job.formula, last, False), selected=self._selected)

    def fixed(self, job: Job, last: Inference) -> Job:
        smoothing, count = last.solved.smoothing, len(last.solved.learned.penalties)
        if job.options.ridge is None and smoothing is not None:
            job = job.with_options(ridge=float(smoothing.weights[count:].sum()))
        return replace(job, formula=_kept(job.formula, last, True), selected=self._selected)


def _kept(written: Formula, last: Inference, penalties: bool) -> Formula:
    """As fitted, but for sizes and parameters, which `Inference.resume` fills in by the bases as written."""

    def kept(basis: Basis, fitted: Basis) -> Basis:
        if basis.parameters() or parametric_among([basis]) or ((how := basis.sizing()) and how.nested):
            return basis
        return fitted if penalties or (basis.joint and basis.smooth) else fitted.weighted(basis.weight())

    pairs = zip(written.terms, last.solved.formula.terms, strict=True)
    return replace(written, terms=tuple(tuple(map(kept, *terms)) for terms in pairs))


def _is_costly(formula: Formula) -> bool:
    return any(b.parameters() or parametric_among([b]) or (b.smooth and b.joint) for b in formula.bases())


def _chosen(scoring: Scoring, last: Round, search: Search) -> tuple[Round, _Choice]:
    """Where choices go round in a cycle, or run out of turns, that of least BIC is taken."""
    job = scoring.job
    tried: dict[object, tuple[Round, _Choice]] = {}
    costly = _is_costly(job.formula)
    for _ in range(MOST_COSTLY_CHOICES if costly else MOST_CHOICES):
        with held_warnings() as said:
            first, last = last, scoring.with_parameter(scoring.advanced(last, search, "tempered"))
        choice = _Choice(last.fitted, said, search)
        if not (
            costly or job.options.select or last.fitted.noise or any(b.sizing() for b in job.formula.bases())
        ):
            return last, choice
        repeated = choice.key in tried
        if repeated and choice.key == list(tried)[-1]:
            return last, choice
        last = _roughly(scoring, last, choice)
        if first.inference and measured(last.family, scoring.sample, last.eta, first.eta, False).usual < NEAR:
            return last, choice
        tried[choice.key] = last, choice
        if repeated:
            break
    return (last, choice) if costly else min(tried.values(), key=lambda each: _bic(scoring, each[0]))


def _under(asked: NoiseRequest, scoring: Scoring, last: Round, choice: _Choice) -> tuple[Round, _Choice]:
    """Chosen again, with that noise model found on the working rows."""

    def search(rows: Job) -> Inference:
        return choose_under_noise(replace(rows, asked=asked, unit_noise=False), choice.search)

    last, found = _chosen(scoring, _roughly(scoring, last, choice), search)
    return last, replace(found, search=choice.search)


def _bic(scoring: Scoring, last: Round) -> float:
    n, totals = scoring.job.survey.n, totals_of(scoring, last)
    misfit = totals.deviance if scoring.known_scale else n * math.log(totals.deviance + 1e-300)
    return misfit - 2 * totals.saturated + math.log(n) * last.fitted.inverse.edf


def _smoothed(scoring: Scoring, last: Round, choice: _Choice, rounds: int, enough: float) -> Round:
    """Rounds that each choose the penalties again, by REML on the working rows (Wood and others 2017)."""
    for _ in range(rounds):
        if last.usual_move < enough:
            break
        last = scoring.advanced(last, partial(choice.smoothed, last), "tempered")
        last = scoring.with_parameter(last)
    return last


def _roughly(scoring: Scoring, last: Round, choice: _Choice) -> Round:
    return _smoothed(scoring, last, choice, ROUGH_ROUNDS, ROUGH)


def _converged(scoring: Scoring, last: Round, choice: _Choice) -> tuple[Round, Round]:
    """The last two rounds."""
    job = scoring.job
    if choice.smoothing(job, last.fitted).formula != last.fitted.solved.formula or job.options.ridge is None:
        last = _smoothed(scoring, last, choice, SMOOTHING_ROUNDS * bool(last.fitted.solved.smoothing), SMOOTH)
    fitted = last.fitted
    # Parameters are polished only so far, and a kernel's system may be iterative.
    costly = _is_costly(job.formula)
    enough = SETTLED if job.survey.n > (FEW_ROWS if costly else MANY_ROWS) else SETTLED_FEW[costly]
    for count in range(MOST_ROUNDS):
        before, near = last, last.family.is_canonical or last.length < math.sqrt(enough)
        information: Information = "expected" if near else "observed"
        last = scoring.advanced(
            last, lambda rows: choice.resume(choice.fixed(rows, fitted)), information, count > 4
        )
        last = scoring.with_parameter(last)
        stalled = count > 3 and before.length / 2 < last.length < 100 * enough  # By rounding.
        # Rows that carry no weight may still be on their way, out or to a limit.
        arrived = last.longest_move < RUNNING or last.length < SPENT / 1e3
        short = last.length <= enough or (job.survey.n > MANY_ROWS and last.longest_move < SETTLED_MOVE)
        settled = near and last.verified and (short or stalled) and arrived
        if settled or is_separating(last):
            return before, last
    raise _unsettled(job, last)


def _unsettled(job: Job, last: Round) -> BasisfitError:
    family = last.family
    advice = "Use a smaller model, or give ridge=1."
    if min(map(abs, family.domain)) < 1:
        advice = (
            f'Under link="{family.link.name}" the best curve may give some rows a mean that they cannot have. '
            "Leave out link=."
        )
    return BasisfitError(
        f"the {family.title} fit of {job.formula} did not converge in {MOST_ROUNDS} rounds. {advice}"
    )


def _from_sample(scoring: Scoring, search: Search) -> Round | None:
    """A start that leaves few passes to make over many rows."""
    job, sample, survey = scoring.job, scoring.sample, scoring.job.survey
    if (
        survey.n <= MANY_ROWS
        or _is_costly(job.formula)
        or sum(map(len, survey.levels.values())) * ROWS_PER_COEFFICIENT > sample.size
    ):
        return None
    small = replace(scoring, job=replace(job, survey=survey.of_sample()))
    assert job.family is not None
    try:
        last, choice = _chosen(small, small.starting(job.family), search)
        last = _smoothed(small, last, choice, 2 * ROUGH_ROUNDS, ROUGH)
    except BasisfitError:
        return None
    solved = last.fitted.solved
    if solved.solution.null.size or last.length > 10 or last.longest_move > 0.5:
        return None  # Some rows are not determined by the sample, or are separated in it.
    return Round(last.family, solved.curve(survey.n), last.eta, last.fitted)


def _is_overdispersed(job: Job, inference: Inference, totals: Totals) -> bool:
    assert job.family is not None
    if job.asked.varying:
        return True
    if job.asked is INDEPENDENT or not job.family.discrete or job.family.is_binary(job.survey.sample):
        return False
    if job.family.parameter_range(job.survey.mean):  # That has taken it up.
        return False
    solved, n = inference.solved, job.survey.n
    edf = solved.smooth_edf() or inference.inverse.edf
    return totals.shows_overdispersion(n, edf) and solved.solution.rss > n - edf


def _spreads_with_curve(scoring: Scoring, last: Round) -> bool:
    """Whether the dispersion rises with the mean, as it does where rows differ by factors that are not in the model."""
    rows = scoring.rows_at(last, "expected").survey.sample
    squares = rows.weighted((rows.y - last.eta) ** 2)
    parts = (squares - squares.mean()) * (last.eta - last.eta.mean())
    return rows.size >= LEAST_FOR_SPREAD and bool(parts.sum() > SPREADING * np.linalg.norm(parts))


def _notes(job: Job, scoring: Scoring, last: Round, known: bool) -> list[str]:
    family, notes = last.family, []
    if family.discrete and not known and (job.asked.auto or scoring.known_scale):
        cause = f"vary more than {family.title} counts do" if scoring.known_scale else "are not whole counts"
        notes.append(
            f"The rows {cause}, so the dispersion is estimated, and standard errors, intervals and p-values allow "
            'for it. noise="independent" gives the textbook.'
        )
    limits = family.parameter_range(job.survey.mean)
    if limits and family.parameter and family.parameter > limits[1] / 2:
        notes.append('θ is at its limit, as the counts vary no more than Poisson ones. Use family="poisson".')
    return notes


def _record(scoring: Scoring, last: Round, totals: Totals, search: Search) -> FamilyRecord:
    family, survey = last.family, scoring.job.survey
    likelihood = family.log_likelihood(totals.deviance, totals.saturated, survey.n, survey.total_weight)
    null = _null_deviance(scoring, last, search) or totals.null_deviance
    return FamilyRecord(
        family.name, family.link.name, family.parameter, max(totals.deviance, 0.0), null, likelihood
    )


def _null_deviance(scoring: Scoring, last: Round, search: Search) -> float | None:
    """Of the intercept and the offsets, where there are any."""
    formula = scoring.job.formula
    if not (offsets := tuple(term for term in formula.terms if term[0].is_offset)):
        return None
    null = replace(
        scoring, job=replace(scoring.job.plain(), formula=replace(formula, terms=offsets, intercept=True))
    )
    last = null.starting(last.family)
    for _ in range(MOST_ROUNDS):
        if (last := null.advanced(last, search, "observed")).length < SETTLED:
            break
    return totals_of(null, last).deviance
