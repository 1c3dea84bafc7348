"""Choosing what the smooth terms leave open, and the columns to keep, in a formula whose other sizes are given."""

from dataclasses import replace

from basisfit.basis.kernel import kernels_among
from basisfit.core.arrays import Vector
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.errors import BasisfitError, held_warnings, warn
from basisfit.loop.job import Job
from basisfit.loop.settle import first_round, solve_directly
from basisfit.loop.solved import Solved
from basisfit.loop.systems.direct import Direct, solve_direct
from basisfit.loop.systems.refinement import refined
from basisfit.model.terms import Formula
from basisfit.search.growth import growing
from basisfit.search.splines import FINE, grow_splines, improves

#: Each step of a robust fit is slow beyond this many coefficients, so only the size that is chosen settles closely.
ROUGH_BEYOND = 70


def solve_smooths(job: Job, formula: Formula) -> Solved:
    if kernels_among(formula.bases()):
        from basisfit.search.kernels.routes import solve_kernels

        return solve_kernels(job, formula, solve_splines)
    if job.options.device != "cpu":
        raise BasisfitError('device="cuda" is for kernel fits, and this model has no kernel. Leave it out.')
    return solve_splines(job, formula)


def solve_splines(job: Job, formula: Formula) -> Direct:
    if formula.has_shapes():
        from basisfit.loop.shapes import check_shapes

        check_shapes(formula)
    solved = _grown(job, formula) if growing(formula) else _solve(job, formula)
    return solved if job.loss.convex() == job.loss and not job.options.select else _repeatable(job, solved)


def _solve(job: Job, formula: Formula, start: Vector | None = None) -> Direct:
    if job.options.select is None:
        return solve_directly(job, formula, start)
    from basisfit.search.subsets import solve_selected

    return solve_selected(job, formula, start)


def _grown(job: Job, formula: Formula) -> Direct:
    """Sizes are chosen under a loss that has one optimum, and without the shapes."""
    from basisfit.search.features.find import resolve_features

    trial = replace(job.with_options(loss=job.loss.convex()), shaped=False, rough_beyond=ROUGH_BEYOND)
    with held_warnings() as messages:
        even = _evenly_grown(trial, formula)
    solved = resolve_features(job, formula, even, _solve)
    if solved.learned is not even.learned:  # The feature was the pattern that the warnings speak of.
        return solved
    for message in messages:
        warn(message)
    is_rough = solved.robust is not None and ROUGH_BEYOND < solved.problem.size <= job.rough_beyond
    if not is_rough and trial.loss == job.loss and not formula.has_shapes():
        return refined(job, solved) if solved.unrefined else solved
    start = solved.smoothing and solved.smoothing.weights
    return _solve(job, solved.learned.formula, start).holding_back(solved.held_back)


def _evenly_grown(job: Job, formula: Formula) -> Direct:
    """Among few rows, a peak too narrow for the basis looks like outliers. Least squares still grows for it."""
    tried = set()

    def solve(job: Job, formula: Formula, start: Vector | None) -> Direct:
        tried.add(formula)
        return _solve(job, formula, start)

    solved = grow_splines(job, formula, solve)
    if not job.loss.robust or job.survey.n > SAMPLE_ROWS or job.options.select or solved.smoothing is None:
        return solved
    if solved.problem.size > FINE * len(growing(formula)):  # It has seen its peaks.
        return solved
    with held_warnings():
        plain = grow_splines(first_round(job), formula, solve_direct)
    if plain.problem.size <= solved.problem.size or plain.learned.formula in tried:
        return solved
    larger = _solve(job, plain.learned.formula)
    return (larger if improves(larger, solved) else solved).holding_back(plain.held_back)


def _repeatable(job: Job, solved: Direct) -> Direct:
    """Refit with the chosen penalties fixed, so that refitting `fit.formula` finds the same local optimum."""
    if solved.smoothing is None or all(penalty.weight is not None for penalty in solved.learned.penalties):
        return solved
    again = _solve(job, solved.formula).holding_back(solved.held_back)
    assert again.smoothing is not None
    return replace(again, smoothing=again.smoothing._replace(converged=solved.smoothing.converged))
