"""Recovering the digits that a direct solution lost to rounding."""

import math
from dataclasses import replace

import numpy as np

from basisfit.accumulate.passes import residual_sums
from basisfit.core.arrays import EPSILON, row_lengths
from basisfit.core.cached import changed
from basisfit.core.double import Double
from basisfit.data.survey import WEIGHTS_KEY
from basisfit.loop.job import Job
from basisfit.loop.systems.direct import Direct
from basisfit.solve.factors import SMALL
from basisfit.solve.refine import corrected, needs_refinement, refine_precisely

#: Up to this many rows and entries of Φ, residuals are taken to 30 digits.
PRECISE_ROWS, PRECISE_ENTRIES = 4_000, 200_000
#: That is skipped where float64 should leave no more than this relative error, but never for a few rows,
#: whose answers people check by hand.
FLOAT_ERROR, FEW_ROWS = 1e-14, 30


def refined(job: Job, solved: Direct) -> Direct:
    """Small problems are refined to 30 digits. Others get one more pass if they may have lost some."""
    if job.covariance is not None:  # It was solved by QR, and the rows' own weights would undo that.
        return solved
    design, problem, solution, rows = solved.learned.design, solved.problem, solved.solution, job.rows
    method = f"{solved.method}, refined"
    small = problem.n <= PRECISE_ROWS and problem.n * problem.size <= PRECISE_ENTRIES
    exact_basis = all(isinstance(free, slice) for piece in design.pieces for free in piece.free)
    if small and exact_basis and solved.smoothing is None and solution.root.size:
        batch = rows.collect()
        if _float64_suffices(job, solved):
            columns = design.evaluate(batch)
            residuals = (batch.y - solved.centre) - solution.theta @ columns
            weighted = batch.weighted(residuals)
            solution = corrected(problem, solution, columns @ weighted, float(weighted @ residuals))
            return changed(solved, solution=solution, method=method, float64_suffices=True)
        y = Double.sum(batch.y, -solved.centre)
        solution, theta, root = refine_precisely(problem, solution, design.precise(batch), y, batch.weights)
        return replace(solved, solution=solution, precise_theta=theta, precise_root=root, method=method)
    # Converting to powers magnifies the error in θ. Converting to B-splines does not.
    if not needs_refinement(problem, solution, 4 if exact_basis else 6):
        # θ has lost more in the sums than its conversion would lose in float64.
        quick = (
            exact_basis and problem.size <= SMALL and solved.smoothing is None and _converts_plainly(solved)
        )
        return changed(solved, float64_suffices=True) if quick else solved
    if problem.size > job.rough_beyond and solution.rss > 1e-6 * problem.gram[-1, -1]:
        return replace(solved, unrefined=True)
    sums = residual_sums(design, rows, problem.n, solved.centre, solution.theta)
    return replace(solved, solution=corrected(problem, solution, *sums), method=method, unrefined=False)


def _converts_plainly(solved: Direct) -> bool:
    """Whether one matrix of ordinary floats takes a full-rank, unconstrained θ to the textbook coefficients."""
    problem = solved.problem
    if problem.pins is not None or problem.triangle is not None or solved.subset is not None:
        return False
    largest = np.maximum.reduce(np.abs(solved.learned.textbook.matrix), axis=None)
    return bool(largest < 1e100) and not solved.solution.null.size


def _float64_suffices(job: Job, solved: Direct) -> bool:
    """Whether one step of refinement in float64 leaves 13 digits or more in each coefficient and standard error."""
    problem, solution = solved.problem, solved.solution
    if problem.n <= FEW_ROWS or solution.condition > 100 or not _converts_plainly(solved):
        return False
    # Rounding acts as independent noise on each row, so it reaches the coefficients as their standard errors do.
    theta, heaviest = solution.theta, job.survey.ranges.get(WEIGHTS_KEY, (1, 1))[1]
    sizes = [abs(value) * math.sqrt(k) for k, value in enumerate(theta.tolist(), start=1)]
    size = math.sqrt(heaviest) * (sum(sizes) + abs(solved.centre))
    noise = EPSILON * (size + math.sqrt(solution.rss) * (problem.n**-0.5 + 0.1))  # Long sums round more.
    if noise > FLOAT_ERROR * math.sqrt(solution.rss):
        return False
    matrix, plain = solved.learned.textbook.matrix, theta.copy()
    plain[0] += solved.centre
    # The conversion adds up a term for each of θ, and rounds each.
    errors = noise * row_lengths(matrix @ solution.root) + EPSILON * (np.abs(matrix) @ np.abs(plain))
    errors[0] += EPSILON * abs(solved.centre)
    return np.count_nonzero(errors <= 5 * FLOAT_ERROR * np.abs(matrix @ plain)) == len(errors)
