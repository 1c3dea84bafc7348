"""Whether a model has so many levels that they are to be eliminated."""

import math

from basisfit.basis.kernel import kernels_among
from basisfit.basis.lowrank import lowranks_among
from basisfit.basis.parametric import parametric_among
from basisfit.core.arrays import Vector
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.loop.systems.direct import Direct
from basisfit.model.design import MANY_LEVELS
from basisfit.model.learning import count_coefficients, count_levels
from basisfit.model.terms import MOST_COEFFICIENTS, Formula


def solved_by_levels(job: Job, formula: Formula, start: Vector | None = None) -> Direct | None:
    """None where the model is one for the direct system."""
    if not (levels := _count(job, formula)) or _obstacle(job):
        return None
    if 2 * levels < count_coefficients(formula, job.survey) <= MOST_COEFFICIENTS:
        return None
    from basisfit.loop.systems.levels.system import solve_levels

    return solve_levels(job, formula, start)


def check_levels(job: Job) -> None:
    """Refuse, before any search begins, what cannot be fitted with these levels."""
    survey = job.survey
    if survey.levels and (job.noiseless or job.options.tol) and any(b.random for b in job.formula.bases()):
        raise BasisfitError(
            'a random term is told from the noise, but loss="max" and tol= take the rows to have none. Use factor().'
        )
    for basis in job.formula.bases() if survey.levels and job.family is None and not job.known_scale else ():
        if basis.random and basis.count(survey) == survey.n:
            raise BasisfitError(
                f"{basis.inputs[0]} has a different value in each of the {survey.n:,} rows, so {basis} cannot be "
                "told from the noise. Leave it out, or give each row's known noise as sigma=."
            )
    if (levels := _count(job, job.formula)) > MOST_COEFFICIENTS and (obstacle := _obstacle(job)):
        raise BasisfitError(
            f"the model's factors have {levels:,} coefficients, and with {obstacle} the limit is "
            f"{MOST_COEFFICIENTS:,}. Do without that, merge rare levels, or fit each level apart with fit_groups."
        )


def _count(job: Job, formula: Formula) -> int:
    few = math.prod(map(len, job.survey.levels.values())) * len(formula.terms) <= MANY_LEVELS
    return 0 if few else count_levels(formula, job.survey)


def _obstacle(job: Job) -> str | None:
    """What the job has that needs every column at once."""
    options, bases = job.options, list(job.formula.bases())
    found = {
        f'loss="{job.loss.name}"': job.loss.name != "squared",
        "quantile=": options.quantile is not None,
        "through=": job.points,
        "select=": options.select,
        "ridge=": options.ridge != 0,
        "tol=": options.tol is not None,
        "sigma_x=": job.rows.recipe.sigma_x,
        "a covariance matrix": job.covariance is not None,
        "a shape": job.formula.has_shapes(),
        "a kernel": kernels_among(bases),
        "lowrank": lowranks_among(bases),
        "unknown parameters": parametric_among(bases) or any(basis.parameters() for basis in bases),
    }
    return next((name for name, present in found.items() if present), None)
