"""The exact route: every row is a centre."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from basisfit.accumulate.kernel_products import products_for
from basisfit.basis.kernel import Kernel, Sections, columns
from basisfit.basis.kernel_waves import kernel_label
from basisfit.core.arrays import Matrix, Vector
from basisfit.errors import warn
from basisfit.fitting.job import Job
from basisfit.fitting.kernels.others import Others
from basisfit.fitting.kernels.outcome import Outcome, check_memory
from basisfit.fitting.kernels.sampled import posterior, standing_for
from basisfit.solve.dual import Dual, solve_dual, solve_singular_dual
from basisfit.solve.problem import IllConditioned

FEWER = "Give centers= a count, or leave it out to have one chosen."


def check_exact(n: int) -> None:
    check_memory(n * n, f'centers="all" on {n:,} rows', FEWER)


def fit_exact(job: Job, kernel: Kernel, others: Others) -> Outcome:
    assert kernel.penalty is not None
    survey, batch, device = job.survey, job.rows.collect(), job.options.device
    family = Sections(kernel.keys, kernel.function(survey), columns(batch, kernel.keys), device)
    function, points, n = family.function, family.points, batch.size
    weights, y = np.ones(n) if batch.weights is None else batch.weights, batch.y - others.centre
    products, beside = products_for(function, points, n, device=device), others.columns(batch).T

    with job.rows.progress.stage("Solving") as advance:

        def block(rows: Any, columns: Any, real: Any) -> Matrix:
            advance(1)
            return products_for(function, points[rows], n, real, device).matrix(points[columns]).T

        def times(theta: Vector) -> Vector:
            advance(1)
            return products.symmetric(theta)

        diagonal = function.diagonal(points)
        dual = Dual(block, times, diagonal, kernel.penalty, weights, y, beside, others.shrink)
        try:
            solution = solve_dual(dual)
        except IllConditioned:
            solution = None
        if solution is None:  # Outside the handler, whose traceback holds the failed factor.
            check_memory(
                3 * n * n, f"a singular K on {n:,} rows", "Give a larger penalty, or fewer centers=."
            )
            solution = solve_singular_dual(dual)
    if solution.lost and kernel.penalty == 0:
        warn(_why_singular(family, n - solution.lost))

    residuals = solution.residuals
    mean = float(weights @ (y - beside @ solution.gamma - residuals)) / survey.total_weight
    sample = standing_for(survey.sample, survey.total_weight)
    return Outcome(
        replace(kernel, centers="all"),
        family,
        solution.theta,
        solution.gamma,
        float(weights @ residuals**2),
        mean,
        f"exact kernel fit by {solution.method}",
        partial(posterior, family, kernel.penalty, others, sample, n),
    )


def _why_singular(family: Sections, rank: int) -> str:
    _, first, places = np.unique(family.centres, axis=0, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(first[places.ravel()] != np.arange(len(family.centres)))
    cause = f"K has rank {rank:,} on these {len(family.centres):,} rows"
    if len(repeats):
        values = zip(family.inputs[:4], family.centres[repeats[0]], strict=False)
        where = " and ".join(f"{key} is {value:.10g}" for key, value in values)
        cause = f"the row where {where} is repeated" + (
            f", as are {len(repeats) - 1:,} more" * (len(repeats) > 1)
        )
    return (
        f"{cause}, so with penalty=0 the data do not determine the coefficients of {kernel_label(family.inputs)}; "
        "this is the minimum-norm fit. Give a penalty above 0, or leave it out to have one chosen."
    )
