"""The rounds of scoring in their order: those that choose everything, then the penalties alone, then nothing."""

import math
from dataclasses import replace
from functools import partial

from basisfit.errors import BasisfitError, held_warnings
from basisfit.loop.inference import Inference
from basisfit.loop.job import Job
from basisfit.loop.reweighting.likelihood import totals_of
from basisfit.loop.reweighting.scoring import Round, Scoring
from basisfit.loop.reweighting.separation import (
    RUNNING,
    SPENT,
    is_separating,
)
from basisfit.loop.reweighting.step import measured
from basisfit.loop.reweighting.working import Information
from basisfit.noise.cluster import Cluster
from basisfit.noise.model import NoiseRequest
from basisfit.search.families.choice import Choice, is_costly
from basisfit.search.noise.choose import Search, choose_under_noise

#: The searches run at most this often, or the second number where they tune a kernel or seek parameters.
MOST_CHOICES, MOST_COSTLY_CHOICES = 5, 3
#: A choice stands if the curve that it was made from is within this of the one that it leads to, as a usual move.
NEAR = 0.15
#: Before choosing again, scoring goes on for so many rounds, or to a usual move of the second number.
ROUGH_ROUNDS, ROUGH = 5, 0.05
#: The penalties are left as they are after so many rounds, or at a usual move of the second number.
SMOOTHING_ROUNDS, SMOOTH = 15, 0.01
#: A random term's variance and its blur feed each other, so more is left after a move of a given size.
RANDOM_ROUNDS, SMOOTH_RANDOM = 40, 0.001
#: Once they are, a blur that has not come to rest in the first number of rounds is left as it is.
BLURRING_ROUNDS, MOST_ROUNDS = 25, 100
#: A curve that has not settled in so many may be creeping towards the edge of its domain.
UNBARRED_ROUNDS = 10
#: The last step, in standard errors: where a round takes long, and among few rows by whether the model is costly.
SETTLED, SETTLED_FEW, FEW_ROWS = 1e-3, {False: 1e-8, True: 1e-5}, 1_000
#: Or at the least under a blur with a shape, as each round then gains a digit at best.
SETTLED_SHAPED = 1e-4
#: Among many rows a move as small as this will do too. It leaves about its square as the error in η.
SETTLED_MOVE = 1e-4
#: Beyond this many rows the sample is fitted first, if it has the second number of rows for each coefficient.
MANY_ROWS, ROWS_PER_COEFFICIENT = 50_000, 20
#: Tempered weights depend on y. Within a cluster that would let the intercept explain the rows' own scatter.
CLUSTERED: Information = "expected"


def chosen(
    scoring: Scoring, last: Round, search: Search, information: Information = "tempered"
) -> tuple[Round, Choice]:
    """Where choices go round in a cycle, or run out of turns, that of least BIC is taken."""
    job = scoring.job
    tried: dict[object, tuple[Round, Choice]] = {}
    costly = is_costly(job.formula)
    for _ in range(MOST_COSTLY_CHOICES if costly else MOST_CHOICES):
        with held_warnings() as said:
            first, last = last, scoring.with_parameter(scoring.advanced(last, search, information))
        choice = Choice(last.fitted, said, search)
        if not (
            costly or job.options.select or last.fitted.noise or any(b.sizing() for b in job.formula.bases())
        ):
            return last, choice
        repeated = choice.key in tried
        if repeated and choice.key == list(tried)[-1]:
            return last, choice
        last = _roughly(scoring, last, choice)
        if (
            first.inference
            and measured(last.family, scoring.sample, last.eta, first.eta, whole=False).usual < NEAR
        ):
            return last, choice
        tried[choice.key] = last, choice
        if repeated:
            break
    return (last, choice) if costly else min(tried.values(), key=lambda each: _bic(scoring, each[0]))


def chosen_under(asked: NoiseRequest, scoring: Scoring, last: Round, choice: Choice) -> tuple[Round, Choice]:
    """Chosen again, with that noise model found on the working rows."""

    def search(rows: Job) -> Inference:
        return choose_under_noise(replace(rows.with_rounds(known_scale=False), asked=asked), choice.search)

    information = CLUSTERED if isinstance(asked.correlation, Cluster) else "tempered"
    last, found = chosen(scoring, _roughly(scoring, last, choice), search, information)
    return last, replace(found, search=choice.search)


def _bic(scoring: Scoring, last: Round) -> float:
    n, totals = scoring.job.survey.n, totals_of(scoring, last)
    misfit = totals.deviance if scoring.known_scale else n * math.log(totals.deviance + 1e-300)
    return misfit - 2 * totals.saturated + math.log(n) * last.fitted.inverse.edf


def _smoothed(scoring: Scoring, last: Round, choice: Choice, rounds: int, enough: float) -> Round:
    """Rounds that each choose the penalties again, by REML on the working rows (Wood and others 2017)."""
    recent: list[Round] = []
    for _ in range(rounds):
        if last.usual_move < enough:
            break
        if len(recent := [*recent[-2:], last]) == 3:
            last = recent[-1] = scoring.ahead(*recent)
        near = last.usual_move < NEAR or scoring.job.survey.n > MANY_ROWS
        last = scoring.advanced(last, partial(choice.smoothed, last.fitted, near), "tempered")
        last = scoring.with_parameter(last)
    return last


def _roughly(scoring: Scoring, last: Round, choice: Choice) -> Round:
    return _smoothed(scoring, last, choice, ROUGH_ROUNDS, ROUGH)


def converged(scoring: Scoring, last: Round, choice: Choice) -> tuple[Round, Round]:
    """The last two rounds."""
    job = scoring.job
    if choice.smoothing(job, last.fitted).formula != last.fitted.solved.formula or job.options.ridge is None:
        solved = last.fitted.solved
        if solved.learned.random_penalties:
            last = _smoothed(scoring, last, choice, RANDOM_ROUNDS, SMOOTH_RANDOM)
        elif solved.smoothing:
            last = _smoothed(scoring, last, choice, SMOOTHING_ROUNDS, SMOOTH)
    fitted = last.fitted
    # Parameters are polished only so far, and a kernel's system may be iterative.
    costly = is_costly(job.formula)
    enough = SETTLED if job.survey.n > (FEW_ROWS if costly else MANY_ROWS) else SETTLED_FEW[costly]
    stalled = False
    for count in range(MOST_ROUNDS):
        if last.blur and last.blur.shape:
            enough = max(enough, SETTLED_SHAPED)
        if count == BLURRING_ROUNDS and last.blur is not None:
            last = replace(last, blur=last.blur.freezing())
        if count == UNBARRED_ROUNDS and last.blur is None:
            last = scoring.barred(last)
        # Scoring may circle an optimum that Newton's method finds, so a slow fit keeps to that while it gains.
        slow = last.barrier is not None or (count >= UNBARRED_ROUNDS and last.blur is None)
        close = enough if slow and not stalled else math.sqrt(enough)
        before, near = last, last.family.is_canonical or (last.length < close and last.is_unbarred)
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
    advice = "Use a smaller model" + (
        ", or give ridge=1." if family.link.unitless else ", or leave out link=."
    )
    return BasisfitError(
        f"the {family.title} fit of {job.formula} did not converge in {MOST_ROUNDS} rounds. {advice}"
    )


def from_sample(scoring: Scoring, search: Search) -> Round | None:
    """A start that leaves few passes to make over many rows."""
    job, sample, survey = scoring.job, scoring.sample, scoring.job.survey
    if (
        survey.n <= MANY_ROWS
        or is_costly(job.formula)
        or sum(map(len, survey.levels.values())) * ROWS_PER_COEFFICIENT > sample.size
    ):
        return None
    trials = job.rounds.trials and job.rounds.trials * sample.size // survey.n
    small = replace(scoring, job=replace(job.with_rounds(trials=trials), survey=survey.of_sample()))
    assert job.family is not None
    try:
        last, choice = chosen(small, small.starting(job.family), search)
        last = _smoothed(small, last, choice, 2 * ROUGH_ROUNDS, ROUGH)
    except BasisfitError:
        return None
    solved = last.fitted.solved
    if solved.solution.null.size or last.length > 10 or last.longest_move > 0.5:
        return None  # Some rows are not determined by the sample, or are separated in it.
    return Round(last.family, solved.curve(survey.n), last.eta, last.fitted)
