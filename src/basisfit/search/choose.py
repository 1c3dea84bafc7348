"""The searches in their order: parameters, nested sizes and periods, then the smooth terms. Each runs the loop."""

from dataclasses import replace
from functools import partial

from basisfit.basis.fourier import unknown_cycles
from basisfit.basis.kernel import kernels_among
from basisfit.basis.lowrank import lowranks_among
from basisfit.basis.parametric import parametric_among
from basisfit.basis.protocol import Basis
from basisfit.errors import BasisfitError, held_warnings, warn
from basisfit.loop.inference import Inference, infer
from basisfit.loop.job import Job
from basisfit.loop.systems.levels.choice import check_levels
from basisfit.model.terms import Formula
from basisfit.search.found import Found
from basisfit.search.noise.choose import choose_under_noise
from basisfit.search.resistant import resistantly
from basisfit.search.sizes import choose_sizes, unsized
from basisfit.search.smooths import solve_smooths

#: While other terms are chosen, a kernel has this many centres at most.
TRIAL_CENTRES = 150


def choose(job: Job) -> Inference:
    """Choose the noise model and whatever the formula leaves open, and fit it."""
    check_levels(job)
    if job.family is not None:
        from basisfit.search.families.fit import with_family

        return with_family(job, _search)
    if job.options.quantile is not None:
        from basisfit.search.quantile import at_quantile

        return at_quantile(job, _search)
    if job.options.tol is not None or job.noiseless:
        if job.rows.recipe.sigma_x or job.covariance is not None:
            raise BasisfitError(
                'sigma_x and a covariance matrix describe noise, but an interpolant, loss="max" and tol= go by each '
                "row's own residual. Leave out one or the other."
            )
        from basisfit.search.tolerance import approximated

        return approximated(job, _search)
    if job.rows.recipe.sigma_x:
        from basisfit.search.noise.inputs import with_input_errors

        return with_input_errors(job, _search)
    found = choose_under_noise(job, _search)
    if job.options.select and not found.curves:
        from basisfit.search.reselection import reselected

        return reselected(job, found, _search)
    return found


def _search(job: Job) -> Inference:
    if not lowranks_among(job.formula.bases()):
        return _with_curves_held(job)
    from basisfit.search.lowrank.find import with_curves

    return with_curves(job, _with_curves_held)


def _with_curves_held(job: Job) -> Inference:
    bases = list(job.formula.bases())
    if not unsized(job.formula) and not unknown_cycles(bases) and not parametric_among(bases):
        return infer(job, solve_smooths(job, job.formula))
    with held_warnings():
        found = resistantly(job, _by_least_squares) if job.loss.robust else _by_least_squares(job)
    return _as_found(found, job)


def _as_found(found: Found, job: Job) -> Inference:
    if found.periods or found.fitted:
        from basisfit.search.finishing import finished

        inference = finished(job, found, solve_smooths)
    else:
        inference = infer(job, solve_smooths(job, job.formula.mapped(found.filled)))
    for basis in found.choice.capped:
        warn(
            f"{basis} stopped growing at {found.filled(basis)}, where the fit was still improving. "
            "Give the size, or use a spline, which suits sharp features better."
        )
    # The trials of a search for periods or parameters have other terms and rows than the fit.
    omitted = () if found.periods or found.fitted else found.choice.omitted
    solved = replace(inference.solved, size_doubt=found.choice.doubt, omitted=omitted)
    return replace(inference, solved=solved, resume=partial(_as_found, found))


def _by_least_squares(job: Job, earlier: Found | None = None) -> Found:
    def light(basis: Basis) -> Basis:
        large = [kernel for kernel in kernels_among([basis]) if kernel.count(job.survey) > TRIAL_CENTRES]
        return replace(large[0], centers=TRIAL_CENTRES, modes=None) if large else basis

    formula = job.formula.mapped(light)
    if not parametric_among(formula.bases()):
        return _sizes_and_periods(job, formula)
    from basisfit.search.parameters.find import find_parameters

    return find_parameters(job, formula, _sizes_and_periods, earlier)


def _sizes_and_periods(job: Job, formula: Formula) -> Found:
    if not unknown_cycles(formula.bases()):
        return Found(choose_sizes(job, formula, {}), {})
    from basisfit.search.noise.prewhiten import as_if_independent
    from basisfit.search.periods.find import find_periods

    return as_if_independent(job, formula, find_periods)
