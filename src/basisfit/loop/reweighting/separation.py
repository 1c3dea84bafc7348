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


def is_separating(last: Round) -> bool:
    """Whether its step is a direction along which no row fits worse (Albert and Anderson 1984)."""
    step = last.step
    if step is None or not last.verified or last.length > SPENT or not last.family.link.unitless:
        return False
    return step.longest > RUNNING and step.longest_inward < STILL * step.longest


def at_limit(job: Job, before: Inference, last: Inference, deviance: float) -> Inference:
    """The coefficients that are running away get no standard error. The others have reached their limits."""
    design, moves = last.solved.learned.design, np.abs(last.theta - before.theta)
    names = [
        name
        for term, name in enumerate(job.formula.term_names)
        if moves[design.span_of(term)].max(initial=0) > 1e-4 * moves.max()
    ]
    cause, response = listed(names) or "the intercept", job.formula.response
    if deviance < 1e-6 and not job.may_separate:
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
        f"{'perfect' if deviance < 1e-6 else 'quasi-complete'} separation: {cause} can predict some rows of "
        f"{response} without error, so these coefficients are infinite and have no standard error: "
        f"{which or 'those of that term'}. Any others stand. Merge rare levels, use a smaller model, or give ridge=1."
    )
    return replace(last, determined=~running if last.determined is None else last.determined & ~running)
