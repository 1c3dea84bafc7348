"""Fitting a formula that is linear in its unknowns, by the method that the options ask for."""

from basisfit.fitted import Fit
from basisfit.fitting.finish import finish
from basisfit.fitting.growth import fit_growing
from basisfit.fitting.job import Job
from basisfit.fitting.linear import fit_fixed
from basisfit.model.terms import Formula


def fit_linear(job: Job, formula: Formula) -> Fit:
    return finish(job, fit_growing(job, formula, fit_fixed))
