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
        shrink = np.zeros(problem.size) if shrink is None else shrink
        return _without_plain_null(problem, shrink) or _by_svd(problem, shrink)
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


def _without_plain_null(problem: Problem, shrink: Vector) -> Solution | None:
    """Where only the columns that have no penalty are collinear, only those few need an SVD."""
    assert problem.triangle is not None
    plain, rows = np.flatnonzero(shrink == 0), problem.triangle
    if problem.size <= SMALL or not 0 < len(plain) < problem.size / 2:
        return None

    def of(columns: Matrix) -> Problem:
        triangle = np.column_stack([columns, rows[:, -1]])
        return replace(problem, gram=triangle.T @ triangle, triangle=triangle, pins=None, meat=None)

    alone = _by_svd(of(rows[:, plain]), shrink[plain])
    norms, rank = np.linalg.norm(rows[:, plain], axis=0), alone.root.shape[1]
    basis = alone.root * (problem.total_weight**0.5 / np.linalg.norm(norms[:, None] * alone.root, axis=0))
    rest = np.flatnonzero(shrink)
    fewer, own = of(np.hstack([rows[:, plain] @ basis, rows[:, rest]])), np.pad(shrink[rest], (rank, 0))
    if rank == len(plain) or not _has_full_rank(fewer, own):
        return None
    found = solve(fewer, own)
    both = np.empty((problem.size, 1 + fewer.size))
    reduced = np.column_stack([found.theta, found.root])
    both[plain], both[rest] = basis @ reduced[:rank], reduced[rank:]
    null = np.zeros((problem.size, len(plain) - rank))
    null[plain] = alone.null
    condition = np.vecdot(both[:, 1:], both[:, 1:]) @ (problem.squares + shrink)
    return _deficient(problem, shrink, both[:, 0].copy(), both[:, 1:].copy(), null, float(condition))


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
    return _deficient(problem, shrink, theta, root, null, float(np.sum(1 / values[:rank] ** 2)))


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
    theta, condition = root @ (problem.gram[-1, :-1] @ root), float(np.sum(1 / values[kept]))
    solution = _deficient(problem, shrink, theta, root, directions[:, ~kept], condition)
    if solution.condition > MOST_CONDITION:
        raise IllConditioned
    return solution


def _deficient(
    problem: Problem, shrink: Vector, theta: Vector, root: Matrix, null: Matrix, condition: float
) -> Solution:
    null = null / np.linalg.norm(null, axis=0)
    determined = 1 - np.sum(np.linalg.qr(null)[0] ** 2, axis=1)
    edf = determined - shrink * np.sum(root**2, axis=1)
    return Solution(theta, null, problem.residual_squares(theta), root, condition, edf, shrink * theta)
