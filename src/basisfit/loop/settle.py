"""The loop: accumulate, solve with the penalties, reweight until the weights settle, constrain, refine."""

from dataclasses import replace

import numpy as np

from basisfit.basis.kernel import kernels_among
from basisfit.core.arrays import Vector
from basisfit.data.columns import Labels
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.loop.job import Job
from basisfit.loop.largest import least_largest
from basisfit.loop.solved import Solved
from basisfit.loop.systems.direct import QUICK_QR, Direct, solve_direct, solve_sums, sum_of_squares, summarise
from basisfit.loop.systems.levels.choice import solved_by_levels
from basisfit.loop.systems.refinement import refined
from basisfit.model.terms import Formula
from basisfit.noise.outliers import within_range


def solve(job: Job, formula: Formula) -> Solved:
    """Fit a formula whose sizes and parameters are all given, by the system that suits it."""
    if (term := lone_kernel(job, formula)) is None:
        return solve_directly(job, formula)
    from basisfit.loop.systems.kernel.systems import solve_kernel

    return solve_kernel(job, formula, term)


def lone_kernel(job: Job, formula: Formula) -> int | None:
    """The position of a kernel that the kernel systems can take: a term alone, under plain least squares."""
    found = [i for i, term in enumerate(formula.terms) if kernels_among(term)]
    if len(found) != 1 or len(formula.terms[found[0]]) != 1:
        return None
    constrained = job.points or job.options.select or formula.has_shapes()
    constrained = constrained or any(basis.is_offset or basis.random for basis in formula.bases())
    # They may centre on the rows that they are given, and rows that sigma_x has moved are not the user's.
    constrained = constrained or job.survey.unmoved is not None
    # Their inverse comes from a sample, which cannot show how neighbouring rows are correlated.
    correlated = job.noise is not None and job.noise.correlation is not None and job.survey.n > SAMPLE_ROWS
    correlated |= job.covariance is not None
    return None if constrained or correlated or job.loss.robust or job.options.ridge != 0 else found[0]


def solve_directly(job: Job, formula: Formula, start: Vector | None = None) -> Direct:
    """By the direct system, once very many levels are eliminated. `start` is a guess at the penalties' weights."""
    if (absorbed := solved_by_levels(job, formula, start)) is not None:
        return absorbed
    first = first_round(job)
    solved = solve_direct(first, formula, job.rounds.guess if start is None else start)
    problem, chosen = solved.problem, any(penalty.weight is None for penalty in solved.learned.penalties)
    work = (problem.n + 100 * problem.size) * problem.size**2  # Each of REML's trials is a QR too.
    if chosen and problem.triangle is None and work <= QUICK_QR and solved.is_exact:
        # Under a huge trend the sums of squares lose the noise to rounding, and REML would smooth too much.
        solved = solve_sums(first, solved.learned, summarise(first, solved.learned, by_qr=True))
    if (
        chosen
        and problem.n <= min(SAMPLE_ROWS, 10 * problem.size)
        and solved.solution.rss < 1e-3 * solved.tss
    ):
        solved = _counting_repeats_once(first, solved)
    return settled(job, first, solved)


def _counting_repeats_once(job: Job, solved: Direct) -> Direct:
    """To a model that can pass through any rows, one entered twice would pass for proof that there is no noise."""
    sample, problem = job.survey.sample, solved.problem
    columns = [each.codes if isinstance(each, Labels) else each for each in sample.values.values()]
    distinct = len(np.unique(np.column_stack([*columns, sample.y]), axis=0))
    # The degrees of freedom of an exact fit are lost in rounding.
    if distinct == problem.n or distinct > (problem.size if solved.is_exact else solved.smooth_edf() + 2):
        return solved
    fewer = solve_sums(replace(job, survey=replace(job.survey, n=distinct)), solved.learned, solved.sums)
    return replace(fewer, problem=problem, has_copies=True)


def first_round(job: Job) -> Job:
    """The job whose least-squares solution starts the loop."""
    if not job.loss.robust:
        return job
    survey = within_range(job.survey, str(job.formula.response))
    return job if survey is job.survey else replace(job, survey=survey)


def settled(job: Job, first: Job, solved: Direct) -> Direct:
    """The rest of the loop, given the solution of its `first` round."""
    shapes = None
    if job.shaped and solved.learned.formula.has_shapes():
        from basisfit.loop.shapes import Shapes

        shapes = Shapes(job, solved)
    if job.loss.minimax:
        return least_largest(job, refined(job, solved))
    if not job.loss.robust:
        return refined(job, solved) if shapes is None else shapes.imposed(refined(job, solved))

    from basisfit.loop.reweighting.optima import reweighted

    solved = reweighted(job, solved, None if shapes is None else shapes.hold)
    if first is job:
        return solved
    return replace(solved, tss=sum_of_squares(solved.learned, summarise(job, solved.learned)))
