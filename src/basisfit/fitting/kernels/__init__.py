"""Models with a kernel: tuning, and the routes for more columns than the normal equations can take."""

from basisfit.basis.kernel import Kernel
from basisfit.errors import BasisfitError
from basisfit.fitted import Fit
from basisfit.fitting.job import Job
from basisfit.fitting.methods import fit_linear
from basisfit.model.terms import MOST_COEFFICIENTS, Formula

#: The kernel routes take more columns than other fits, and a design matrix may hold this many of them.
MOST_KERNEL_COLUMNS = 20_000


def most_columns(job: Job) -> int:
    """The limit on the width of this model's design matrix."""
    counts = [
        basis.settled(job.survey).count(job.survey)
        for basis in job.formula.bases()
        if isinstance(basis, Kernel)
    ]
    return MOST_COEFFICIENTS + min(sum(counts), MOST_KERNEL_COLUMNS)


def fit_with_kernels(job: Job, formula: Formula) -> Fit:
    """`fit_linear`, or where the formula has a kernel, the route that suits it."""
    if any(isinstance(basis, Kernel) for basis in formula.bases()):
        from basisfit.fitting.kernels.routes import fit_kernels

        return fit_kernels(job, formula)
    if job.options.device != "cpu":
        raise BasisfitError(
            f'device="{job.options.device}" is for kernel fits, and this model has no kernel. Leave it out.'
        )
    return fit_linear(job, formula)
