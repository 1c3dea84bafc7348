"""Fits that are judged by their largest residual: interpolants, loss="max" and tol=."""

from collections.abc import Callable
from dataclasses import replace

from basisfit.errors import BasisfitError, held_warnings
from basisfit.loop.inference import Inference, infer
from basisfit.loop.job import Job, Options
from basisfit.loop.largest import largest_residual
from basisfit.loop.settle import solve_directly
from basisfit.noise.model import INDEPENDENT
from basisfit.search.tolerance.poles import is_rational, with_poles
from basisfit.search.tolerance.smallest import check_options, smallest, unmet, unpenalised
from basisfit.search.tolerance.subject import Subject


def approximated(job: Job, chosen: Callable[[Job], Inference]) -> Inference:
    """`chosen` fits a job as if its residuals were noise."""
    if not (job.asked.auto or job.asked is INDEPENDENT):
        raise BasisfitError(
            'an interpolant, loss="max" and tol= judge a curve by its largest error, and have no noise model. '
            "Leave out noise=."
        )
    job = replace(job, asked=INDEPENDENT)
    tol, bases = job.options.tol, list(job.formula.bases())
    open_sizes = any(basis.sizing() for basis in bases)
    if job.interpolates:
        from basisfit.loop.systems.interpolation.interpolant import interpolate

        inference = infer(job, interpolate(job, job.formula))
    elif tol is not None and open_sizes:
        return infer(job, smallest(Subject(job), tol).solved)
    elif job.loss.minimax:
        check_options(job)
        formula = job.formula
        if open_sizes:
            with held_warnings():
                formula = chosen(job.with_options(loss=Options().loss)).solved.learned.formula
        formula = with_poles(job, formula) if is_rational(formula) else unpenalised(formula)
        inference = infer(job, solve_directly(job, formula))
    else:
        inference = chosen(replace(job, formula=unpenalised(job.formula)))
    solved = inference.solved
    solved = replace(
        solved, largest=largest_residual(job, solved) if solved.largest is None else solved.largest
    )
    if tol is not None and not (solved.largest or 0) <= tol:
        raise unmet(job, solved)
    return replace(inference, solved=solved, written=job.formula)
