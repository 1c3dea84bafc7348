"""Least squares with a diagonal penalty: by Cholesky where that is safe, and by the SVD where not."""

from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.solve.factors import SMALL, Factor, inverse_root
from basisfit.solve.problem import MOST_CONDITION, IllConditioned, Problem, Solution

#: A singular value under this share of the largest is rounding.
LEAST_ROUNDING = 4e-14
#: A penalised fit is read through its curve, which rounding affects far less than its coefficients.
MOST_PENALISED_CONDITION = 1e11


def solve(problem: Problem, shrink: Vector | None = None) -> Solution:
    """Minimise ‖√W (y − Φθ)‖² + Σ shrinkⱼ θⱼ². Without a triangle, this may raise IllConditioned."""
    if problem.triangle is not None and (shrink is None or not _has_full_rank(problem, shrink)):
        return _by_svd(problem, np.zeros(problem.size) if shrink is None else shrink)
    if shrink is None:
        root, squares = inverse_root(problem.gram[:-1, :-1]), problem.squares
        theta = root @ (problem.gram[-1, :-1] @ root)
    else:
        factor, squares = Factor.of(problem, shrink), problem.squares + shrink
        root, theta = factor.root, factor.theta
    variances = np.vecdot(root, root)
    condition = float(variances @ squares)
    most = MOST_CONDITION if shrink is None else MOST_PENALISED_CONDITION
    if problem.triangle is None and not condition <= most:
        raise IllConditioned
    edf = np.ones(len(theta)) if shrink is None else 1 - shrink * variances
    pull = np.zeros(len(theta)) if shrink is None else shrink * theta
    return Solution(
        theta, np.empty((len(theta), 0)), problem.residual_squares(theta), root, condition, edf, pull
    )


def _has_full_rank(problem: Problem, shrink: Vector) -> bool:
    """Whether QR alone shows that a slow SVD would find no singular value small enough to drop."""
    if problem.size <= SMALL:
        return False
    factor, rounding = Factor.of(problem, shrink), max(problem.rounding, LEAST_ROUNDING)
    squares = problem.squares + shrink
    if not np.all(factor.pivots > rounding * np.sqrt(np.maximum(squares, problem.total_weight))):
        return False
    return bool(np.vecdot(factor.root, factor.root) @ squares * problem.size * rounding**2 < 1)


def _by_svd(problem: Problem, shrink: Vector) -> Solution:
    stacked = replace(problem, pins=None).stacked(shrink)
    norms = np.linalg.norm(stacked[:, :-1], axis=0)
    # Scaling would magnify a column that is nothing but rounding, such as sin(πx) at whole x.
    live = norms > problem.rounding * np.sqrt(problem.total_weight)
    left, values, right = np.linalg.svd(stacked[:, :-1][:, live] / norms[live], full_matrices=False)
    rank = int(np.sum(values > max(problem.rounding, LEAST_ROUNDING) * values.max(initial=0)))
    directions = np.zeros((problem.size, len(values)))
    directions[live] = right.T / norms[live, None]
    root = directions[:, :rank] / values[:rank]
    null = np.hstack([directions[:, rank:], np.eye(problem.size)[:, ~live]])
    theta = root @ (stacked[:, -1] @ left[:, :rank])
    return _deficient(problem, shrink, theta, root, null, values[:rank] ** 2)


def solve_singular(problem: Problem, shrink: Vector | None) -> Solution:
    """For a Φ too wide for QR, whose columns are either independent or, to all appearances, exactly not.

    The normal equations cannot tell an exact dependence from a near one: the caller must check `null`.
    """
    shrink = np.zeros(problem.size) if shrink is None else shrink
    norms = np.sqrt(problem.squares + shrink)
    values, vectors = np.linalg.eigh((problem.gram[:-1, :-1] + np.diag(shrink)) / np.outer(norms, norms))
    kept = values > 1e-12 * values[-1]
    directions = vectors / norms[:, None]
    root = directions[:, kept] / np.sqrt(values[kept])
    solution = _deficient(
        problem, shrink, root @ (problem.gram[-1, :-1] @ root), root, directions[:, ~kept], values[kept]
    )
    if solution.condition > MOST_CONDITION:
        raise IllConditioned
    return solution


def _deficient(
    problem: Problem, shrink: Vector, theta: Vector, root: Matrix, null: Matrix, eigenvalues: Vector
) -> Solution:
    null = null / np.linalg.norm(null, axis=0)
    determined = 1 - np.sum(np.linalg.qr(null)[0] ** 2, axis=1)
    edf = determined - shrink * np.sum(root**2, axis=1)
    condition = float(np.sum(1 / eigenvalues))
    return Solution(theta, null, problem.residual_squares(theta), root, condition, edf, shrink * theta)
