"""The exact system: every row is a centre."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from basisfit.accumulate.kernel.products import products_for
from basisfit.basis.kernel import Kernel, KernelColumns, columns
from basisfit.basis.kernel.neighbours import neighbourhoods
from basisfit.basis.kernel.waves import kernel_label
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.memory import check_memory
from basisfit.core.progress import Advance
from basisfit.core.threads import blas_for
from basisfit.data.batch import Batch
from basisfit.data.sample import thinned
from basisfit.errors import BasisfitError, warn
from basisfit.loop.job import Job
from basisfit.loop.systems.kernel.others import Others
from basisfit.loop.systems.kernel.sampled import sampled_inverse, standing_for
from basisfit.loop.systems.kernel.solved import KernelSolution
from basisfit.solve.dual import Dual, DualSolution, solve_dual, solve_singular_dual
from basisfit.solve.iterative import NotConverged
from basisfit.solve.problem import IllConditioned
from basisfit.solve.tiled import GROUP_ROWS, solve_tiled

FEWER = "Give centers= a count, or leave it out to have one chosen."


#: Between these counts of rows, tiles are the quickest way to a kernel with detail, and take under 1 GB.
TILED_ROWS = range(3_000, 19_001)


def is_tiled(kernel: Kernel, n: int) -> bool:
    """Unlike centers="all", a count that takes in every row asks for no exact answer."""
    return (
        isinstance(kernel.centers, int)
        and kernel.centers >= n
        and n in TILED_ROWS
        and bool(kernel.detail and kernel.penalty)
    )


def check_exact(n: int) -> None:
    check_memory(n * n, f'centers="all" on {n:,} rows', FEWER)


def solve_exact(job: Job, kernel: Kernel, others: Others) -> KernelSolution:
    assert kernel.penalty is not None
    survey, penalty = job.survey, kernel.penalty
    rows = standing_for(thinned(job.rows.collect(), survey.n), survey.total_weight)  # A copy, for later.
    function = kernel.function(survey)
    space = KernelColumns(kernel.keys, function, columns(rows, kernel.keys, function), job.options.device)
    weights, y = rows.weights, rows.y - others.centre
    tiled = is_tiled(kernel, survey.n)
    solve = partial(_solve, space, penalty, others, rows, tiled)
    with job.rows.progress.stage("Solving") as advance, blas_for(survey.n):
        solution = solve(y, advance)
    if solution.lost and penalty == 0:
        warn(_why_singular(space, survey.n - solution.lost))

    def explained(probe: Vector) -> float:
        return float(weights * probe @ (probe - solve(probe).residuals))

    own = y - solution.gamma @ others.columns(rows) - solution.residuals
    return KernelSolution(
        space,
        solution.theta,
        solution.gamma,
        float(weights @ solution.residuals**2),
        float(weights @ own) / survey.total_weight,
        f"{'kernel on every row' if tiled else 'exact kernel fit'} by {solution.method}",
        partial(sampled_inverse, space, penalty, others, rows, explained),
        at_centres=own,
    )


def _solve(
    space: KernelColumns,
    penalty: float,
    others: Others,
    rows: Batch,
    tiled: bool,
    y: Vector,
    advance: Advance = lambda amount: None,
) -> DualSolution:
    function, points, n = space.function, space.points, rows.size
    products = products_for(function, points, n, device=space.device)

    def block(down: Any, across: Any, real: Any) -> Matrix:
        advance(1)
        return products_for(function, points[down], n, real, space.device).matrix(points[across]).T

    def times(theta: Vector) -> Vector:
        advance(1)
        return products.symmetric(theta)

    beside = others.columns(rows).T
    dual = Dual(block, times, function.diagonal(points), penalty, rows.weights, y, beside, others.shrink)
    if tiled:
        try:
            return solve_tiled(dual, _groups(space))
        except (IllConditioned, NotConverged):
            raise BasisfitError(
                f"the iteration for {kernel_label(space.inputs)} on {n:,} centres did not converge. Give a "
                f'penalty above {penalty:.3g}, fewer centers= or centers="all".'
            ) from None
    with suppress(IllConditioned):
        return solve_dual(dual)
    check_memory(3 * n * n, f"a singular K on {n:,} rows", "Give a larger penalty, or fewer centers=.")
    return solve_singular_dual(dual)


def _groups(space: KernelColumns) -> list[Indices]:
    """Of rows that are neighbours to the kernel's detail."""
    _, detail, to = space.function.summands()[-1]
    return neighbourhoods(space.points * to, detail.caps, -(-len(space.points) // GROUP_ROWS))


def _why_singular(space: KernelColumns, rank: int) -> str:
    _, first, places = np.unique(space.centres, axis=0, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(first[places.ravel()] != np.arange(len(space.centres)))
    cause = f"K has rank {rank:,} on these {len(space.centres):,} rows"
    if len(repeats):
        values = zip(space.inputs[:4], space.centres[repeats[0]], strict=False)
        where = " and ".join(f"{key} is {value:.10g}" for key, value in values)
        cause = f"the row where {where} is repeated" + (
            f", as are {len(repeats) - 1:,} more" * (len(repeats) > 1)
        )
    return (
        f"{cause}, so with penalty=0 the data do not determine the coefficients of {kernel_label(space.inputs)}; "
        "this is the minimum-norm fit. Give a penalty above 0, or leave it out to have one chosen."
    )
