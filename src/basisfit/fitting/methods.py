"""Fitting a formula that is linear in its unknowns, by the method that the options ask for."""

from dataclasses import replace

from basisfit.basis.spline import Spline
from basisfit.core.arrays import Vector
from basisfit.fitted import Fit
from basisfit.fitting.finish import finish
from basisfit.fitting.growth import fit_growing
from basisfit.fitting.job import Job
from basisfit.fitting.linear import Solved, fit_fixed, refined, solve_formula, summarise
from basisfit.fitting.robust import Robust, tamed
from basisfit.fitting.selection import fit_selected
from basisfit.fitting.shapes import Shapes, check_shapes
from basisfit.model.terms import Formula


def fit_linear(job: Job, formula: Formula) -> Fit:
    return finish(job, solve_linear(job, formula))


def solve_linear(job: Job, formula: Formula) -> Solved:
    """Sizes are chosen without the shapes, since what a shape forbids no larger basis could fit."""
    shaped = any(isinstance(basis, Spline) and basis.shape for basis in formula.bases())
    if shaped:
        check_shapes(formula)
    if job.options.loss != "squared":
        return _solve_robustly(job, formula, shaped)
    solved = fit_growing(job, formula, fit_fixed if job.options.select is None else _fit_selected)
    return Shapes(job, solved).imposed(solved) if shaped else solved


def _fit_selected(job: Job, formula: Formula, start: Vector | None) -> Solved:
    return fit_selected(job, formula, start, refined)


def _solve_robustly(job: Job, formula: Formula, shaped: bool) -> Solved:
    """Huber's loss, which has one optimum, chooses the sizes and starts Tukey's."""
    tame, loss = tamed(job), job.options.loss

    def fitted(formula: Formula, start: Vector | None, loss: str, shaped: bool) -> Solved:
        def complete(asked: Job, plain: Solved, shaped: bool = False) -> Solved:
            true = replace(job, options=asked.options)
            hold = Shapes(true, plain).hold if shaped else None
            robust = Robust(true, plain, "huber", hold)
            optimum = robust.huber()
            if loss == "tukey":
                robust = Robust(true, plain, "tukey", hold)
                optimum = robust.tukey(optimum)
            return robust.solved(optimum)

        if job.options.select is None:
            return complete(tame, solve_formula(tame, formula, start), shaped)
        return fit_selected(tame, formula, start, lambda asked, plain: complete(asked, plain, shaped))

    if any(
        isinstance(basis, Spline) and basis.k is None and basis.knots is None for basis in formula.bases()
    ):
        solved = fit_growing(job, formula, lambda _, sized, start: fitted(sized, start, "huber", False))
        if loss == "tukey" or shaped:
            solved = fitted(solved.learned.formula, None, loss, shaped)
    else:
        solved = fitted(formula, None, loss, shaped)
    return solved if tame is job else replace(solved, sums=summarise(job, solved.learned))
