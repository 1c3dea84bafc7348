"""Fitting a formula that is linear in its unknowns, by the method that the options ask for."""

from basisfit.basis.spline import Spline
from basisfit.fitted import Fit
from basisfit.fitting.finish import finish
from basisfit.fitting.growth import fit_growing
from basisfit.fitting.job import Job
from basisfit.fitting.linear import Solved, fit_fixed
from basisfit.model.terms import Formula


def fit_linear(job: Job, formula: Formula) -> Fit:
    return finish(job, solve_linear(job, formula))


def solve_linear(job: Job, formula: Formula) -> Solved:
    shaped = any(isinstance(basis, Spline) and basis.shape for basis in formula.bases())
    if shaped or job.options.loss != "squared" or job.options.select is not None:
        from basisfit.fitting.informed.combine import solve_informed

        return solve_informed(job, formula)
    return fit_growing(job, formula, fit_fixed)
