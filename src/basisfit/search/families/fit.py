"""A family's fit from start to end, with its dispersion and what is reported of it."""

from dataclasses import replace

from basisfit.errors import held_warnings, warn
from basisfit.loop.inference import Inference, under_noise
from basisfit.loop.job import Job
from basisfit.loop.reweighting.likelihood import Totals, totals_of
from basisfit.loop.reweighting.scoring import Round, Scoring
from basisfit.loop.reweighting.separation import (
    at_limit,
    is_separating,
    warn_if_held_by_penalty,
)
from basisfit.noise.model import INDEPENDENT, Noise, NoiseRequest
from basisfit.noise.varying import TRIALS
from basisfit.result.records import FamilyRecord
from basisfit.search.families.choice import Choice
from basisfit.search.families.dispersion import as_well_known, dispersion_inputs, is_overdispersed
from basisfit.search.families.edge import off_edge, weighed_at
from basisfit.search.families.modes import at_modes
from basisfit.search.families.rounds import MOST_ROUNDS, SETTLED, chosen, chosen_under, converged, from_sample
from basisfit.search.families.shared import shared_noise
from basisfit.search.families.variances import variance_doubt
from basisfit.search.noise.choose import Search


def with_family(job: Job, search: Search) -> Inference:
    family, asked = job.family, job.asked
    assert family is not None
    counted = family.is_counted(job.survey.sample) or (family.discrete and asked is INDEPENDENT)
    survey = job.survey
    trials = max(round(survey.total_weight), survey.n) if family.is_binary(survey.sample) else None
    scoring = Scoring(replace(job.with_rounds(trials=trials), asked=INDEPENDENT), counted or job.known_scale)
    with held_warnings():
        start = from_sample(scoring, search) or scoring.starting(family)
        before, last, choice = _fitted(asked, scoring, start, search)
        shared = shared_noise(scoring, last, search) if asked.auto and not is_separating(last) else None
        if isinstance(shared, NoiseRequest):
            asked, job = shared, replace(job, asked=shared)
            before, last, choice = _fitted_under(asked, scoring, last, choice)
        totals = totals_of(scoring, last)
        known = scoring.known_scale and not is_overdispersed(job, last.fitted, totals)
        if scoring.known_scale and not known and last.fitted.solved.learned.random_penalties:
            # The levels' variance is told from the noise's, which is then not what it was taken for.
            scoring = replace(scoring, known_scale=False)
            before, last, choice = _fitted(asked, scoring, last, search)
            totals = totals_of(scoring, last)
        if asked.auto and family.discrete and not known and (inputs := dispersion_inputs(scoring, last)):
            scoring = replace(scoring, by_trials=TRIALS in inputs)
            before, last, choice = _fitted_under(NoiseRequest(varying=inputs), scoring, last, choice)
            totals = totals_of(scoring, last)
        doubt = None if is_separating(last) else variance_doubt(scoring, last, choice)
    inside = off_edge(scoring, last)
    with held_warnings():
        inference = last.fitted if inside is None else weighed_at(inside, scoring, last, choice)
    inference = replace(inference, known_scale=known, variance_doubt=doubt)
    if (noise := shared if isinstance(shared, Noise) else choice.inference.noise) is not None:
        rows = scoring.rows_at(inside or before, "expected")
        inference = under_noise(rows, inference, as_well_known(noise, rows.survey.sample, last.eta))
    for message in choice.warnings:
        warn(message)
    if is_separating(last):
        inference = at_limit(job, before.fitted, inference, last)
    else:
        warn_if_held_by_penalty(job, last)
        if last.blur is not None:
            last, inference = at_modes(scoring, last, inference)
            totals = totals_of(scoring, last)
    found = choice.inference.solved
    solved = replace(
        inference.solved,
        notes=(*found.notes, *_notes(job, counted or job.known_scale, last, known)),
        allowances=found.allowances,
        largest=totals.largest_residual,
        method=f"{inference.solved.method}, reweighted",
    )
    record = _record(scoring, last, totals, search)
    return replace(inference, written=job.formula, solved=solved, family=record)


def _fitted(
    asked: NoiseRequest, scoring: Scoring, start: Round, search: Search
) -> tuple[Round, Round, Choice]:
    """The last two rounds, and what was chosen."""
    last, choice = chosen(scoring, start, search)
    if not asked.auto and asked is not INDEPENDENT:
        return _fitted_under(asked, scoring, last, choice)
    return *converged(scoring, last, choice), choice


def _fitted_under(
    asked: NoiseRequest, scoring: Scoring, last: Round, choice: Choice
) -> tuple[Round, Round, Choice]:
    """The same, from a choice that was made without this noise model."""
    last, choice = chosen_under(asked, scoring, last, choice)
    return *converged(scoring, last, choice), choice


def _notes(job: Job, counted: bool, last: Round, known: bool) -> list[str]:
    family, notes = last.family, []
    if family.discrete and not known and (job.asked.auto or counted):
        cause = f"vary more than {family.title} counts do" if counted else "are not whole counts"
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
    if not (offsets := formula.offsets):
        return None
    null = replace(
        scoring, job=replace(scoring.job.plain(), formula=replace(formula, terms=offsets, intercept=True))
    )
    last = replace(from_sample(null, search) or null.starting(last.family), family=last.family)
    for _ in range(MOST_ROUNDS):
        last = null.advanced(last, search, "observed")
        if last.is_unbarred and (last.length < SETTLED or last.usual_move < 1e-5):
            break
    return totals_of(null, last).deviance
