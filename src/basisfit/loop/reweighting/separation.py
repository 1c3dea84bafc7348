"""Separation: the likelihood rises for ever as the mean of some rows goes to the edge of its range."""

from dataclasses import replace

import numpy as np

from basisfit.data.table import listed
from basisfit.errors import BasisfitError, warn
from basisfit.loop.inference import Inference
from basisfit.loop.job import Job
from basisfit.loop.reweighting.scoring import Round

#: The fit has stopped gaining once a step is shorter than this many standard errors.
SPENT = 1e-5
#: Rows that still move by this much then are on their way out, if no other row moves by the second share of that.
RUNNING, STILL = 0.01, 1e-7
#: A row of 0 or 1 whose mean is as near as this is in no doubt.
PERFECT = 1e-5


def is_separating(last: Round) -> bool:
    """Whether its step is a direction along which no row fits worse (Albert and Anderson 1984)."""
    step = last.step
    if step is None or not last.verified or not last.family.link.unitless or step.longest < RUNNING:
        return False
    return _is_perfect(last) or (last.length < SPENT and step.longest_inward < STILL * step.longest)


def _is_perfect(last: Round) -> bool:
    """Every row is 0 or 1, and has been given nearly all the probability."""
    step = last.step
    return step is not None and step.doubt < PERFECT


def warn_if_held_by_penalty(job: Job, reached: Round) -> None:
    """A penalty that was chosen from rows that never disagree has nothing to go by."""
    chosen = job.options.ridge is None or any(b.smooth and b.weight() is None for b in job.formula.bases())
    if chosen and reached.step is not None and reached.step.doubt < 0.5:
        warn(
            f"perfect separation: the curve puts every row of {job.formula.response} on its own side, so only the "
            "penalty keeps it finite. The classes stand, but the probabilities and the errors are not to be trusted."
        )


def at_limit(job: Job, before: Inference, last: Inference, reached: Round) -> Inference:
    """The coefficients that are running away get no standard error. The others have reached their limits."""
    design, moves = last.solved.learned.design, np.abs(last.theta - before.theta)
    names = [
        name
        for term, name in enumerate(job.formula.term_names)
        if moves[design.span_of(term)].max(initial=0) > 1e-4 * moves.max()
    ]
    cause, response = listed(names) or "the intercept", job.formula.response
    if _is_perfect(reached) and not job.rounds.may_separate:
        raise BasisfitError(
            f"perfect separation: {response} is predicted without error by {cause}, so the likelihood has no "
            "maximum and the coefficients would be infinite. Use a smaller model, or give ridge=1 to hold plain "
            "terms back."
        )
    change = np.abs(last.coef - before.coef)
    running = (change > 1e-3 * np.abs(last.coef)) & (change > 1e-9)
    which = listed(
        [name for name, runs in zip(last.solved.learned.textbook.names, running, strict=True) if runs]
    )
    warn(
        f"{'perfect' if _is_perfect(reached) else 'quasi-complete'} separation: {cause} can predict some rows of "
        f"{response} without error, so these coefficients are infinite and have no standard error: "
        f"{which or 'those of that term'}. Any others stand. Merge rare levels, use a smaller model, or give ridge=1."
    )
    return replace(last, determined=~running if last.determined is None else last.determined & ~running)
