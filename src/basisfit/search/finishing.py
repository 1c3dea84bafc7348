"""From what the searches for periods and parameters found to an inference, with the doubts that are due."""

from collections.abc import Callable
from dataclasses import replace

from basisfit.errors import held_warnings, warn
from basisfit.loop.inference import Inference, infer
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.model.terms import Formula
from basisfit.search.found import Found
from basisfit.search.parameters.review import parameter_doubts, unknown_parameters, within_bounds
from basisfit.search.periods.review import period_doubts, rival_notes, unknown_period
from basisfit.search.polish import polish


def finished(job: Job, found: Found, solve: Callable[[Job, Formula], Solved]) -> Inference:
    unknowns = [
        *(unknown_period(job, found, reach) for reach in found.reaches),
        *unknown_parameters(job, found),
    ]
    if unknowns:
        state, messages = polish(job, found.filled, unknowns, solve)
        inference = infer(job, state.solved, state)
    else:
        with held_warnings() as messages:
            inference = infer(job, solve(job, job.formula.mapped(found.filled)))
    if (held := within_bounds(inference, found)) is not None:
        return finished(job, held, solve)
    doubts = period_doubts(job, inference, found)
    for message in doubts + (parameter_doubts(job, inference) if found.fitted else []) + messages:
        warn(message)
    notes = [] if doubts else rival_notes(found)
    return replace(inference, solved=inference.solved.noting(notes)) if notes else inference
