"""Fits that use what the user knows: a robust loss, shapes and selection, alone or together."""

from dataclasses import replace
from functools import partial

from basisfit.basis.spline import Spline
from basisfit.core.arrays import Vector
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.errors import held_warnings
from basisfit.fitting.growth import FixedFitter, fit_growing
from basisfit.fitting.informed.robust import Robust, tamed
from basisfit.fitting.informed.selection import fit_selected
from basisfit.fitting.informed.shapes import Shapes, check_shapes
from basisfit.fitting.job import Job
from basisfit.fitting.linear import Solved, fit_fixed, refined, solve_formula, summarise
from basisfit.model.terms import Formula


def solve_informed(job: Job, formula: Formula) -> Solved:
    """Sizes are chosen without the shapes, since what a shape forbids no larger basis could fit."""
    splines = [basis for basis in formula.bases() if isinstance(basis, Spline)]
    if shaped := any(spline.shape for spline in splines):
        check_shapes(formula)
    if job.options.loss != "squared":
        return _solve_robustly(job, formula, shaped, any(s.k is None and s.knots is None for s in splines))
    if job.options.select is None:
        solved = fit_growing(job, formula, fit_fixed)
    else:
        fitter = partial(fit_selected, complete=refined)
        solved = _as_refitted(job, fit_growing(job, formula, fitter), fitter)
    return Shapes(job, solved).imposed(solved) if shaped else solved


def _solve_robustly(job: Job, formula: Formula, shaped: bool, growing: bool) -> Solved:
    """Huber's loss, which has one optimum, chooses the sizes."""
    tame, tukey = tamed(job), job.options.loss == "tukey"
    fitter = partial(_fit_robustly, tame=tame, tukey=tukey, shaped=shaped)
    if growing:
        solved = _grown_robustly(job, tame, formula, partial(fitter, tukey=False, shaped=False))
        formula = solved.learned.formula
    if tukey or shaped or not growing:
        solved = fitter(job, formula, None)
    if tukey or job.options.select is not None:
        solved = _as_refitted(job, solved, fitter)
    return solved if tame is job else replace(solved, sums=summarise(job, solved.learned))


def _grown_robustly(job: Job, tame: Job, formula: Formula, huber: FixedFitter) -> Solved:
    """Among few rows, a peak too narrow for the basis looks like outliers. Least squares still grows for it."""
    solved = fit_growing(job, formula, huber)
    if job.survey.n > SAMPLE_ROWS or job.options.select is not None or solved.smoothing is None:
        return solved
    with held_warnings():
        plain = fit_growing(tame, formula, solve_formula)
    if plain.problem.size <= solved.problem.size:
        return solved
    larger = huber(job, plain.learned.formula, None)
    return larger if larger.smoothing and larger.smoothing.score < solved.smoothing.score else solved


def _fit_robustly(
    job: Job, formula: Formula, start: Vector | None, tame: Job, tukey: bool, shaped: bool
) -> Solved:
    """Least squares on the `tame` job starts Huber's fit, and that starts Tukey's."""

    def complete(_: Job, plain: Solved) -> Solved:
        hold = Shapes(job, plain).hold if shaped else None
        robust = Robust(job, plain, "huber", hold)
        optimum = robust.huber()
        if tukey:
            robust = Robust(job, plain, "tukey", hold)
            optimum = robust.tukey(optimum)
        return robust.solved(optimum)

    if job.options.select is None:
        return complete(tame, solve_formula(tame, formula, start))
    return fit_selected(tame, formula, start, complete)


def _as_refitted(job: Job, solved: Solved, fitter: FixedFitter) -> Solved:
    """Where the optimum depends on the way to it, go the way that `fit.formula` would, penalties given."""
    chosen = solved.smoothing
    if chosen is None or all(penalty.weight is not None for penalty in solved.learned.penalties):
        return solved
    again = fitter(job, solved.learned.weighted(chosen.weights), None)
    assert again.smoothing is not None
    return replace(again, smoothing=again.smoothing._replace(converged=chosen.converged))
