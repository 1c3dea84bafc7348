"""Whatever a formula leaves open that is not a penalty: degrees, harmonics and periods."""

from collections.abc import Callable

from basisfit.basis.fourier import Fourier
from basisfit.basis.polynomial import Poly
from basisfit.fitted import Fit
from basisfit.fitting.job import Job
from basisfit.model.terms import Formula

#: Fits a formula whose sizes and periods are all given.
SettledFitter = Callable[[Job, Formula], Fit]


def is_open(formula: Formula) -> bool:
    for term in formula.terms:
        for basis in term:
            if type(basis) is Poly and basis.degree is None:
                return True
            if type(basis) is Fourier and (basis.harmonics is None or basis.searches):
                return True
    return False


def fit_choosing(job: Job, fit_settled: SettledFitter) -> Fit:
    if not is_open(job.formula):
        return fit_settled(job, job.formula)
    from basisfit.fitting.choosing.choose import fit_open

    return fit_open(job, fit_settled)
