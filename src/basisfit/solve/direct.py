"""Least squares with a diagonal penalty: by Cholesky where that is safe, and by the SVD where not."""

from dataclasses import replace

import numpy as np

from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.solve.problem import MOST_CONDITION, IllConditioned, Problem, Solution

#: Up to this size NumPy's general inverse costs less than importing SciPy's triangular one.
SMALL = 48
#: A penalised fit is read through its curve, which rounding affects far less than its coefficients.
MOST_PENALISED_CONDITION = 1e11


def solve(problem: Problem, shrink: Vector | None = None) -> Solution:
    """Minimise ‖√W (y − Φθ)‖² + Σ shrinkⱼ θⱼ². Without a triangle, this may raise IllConditioned."""
    if problem.triangle is not None:
        return _by_svd(problem, np.zeros(problem.size) if shrink is None else shrink)
    if shrink is None:
        root, squares = inverse_root(problem.gram[:-1, :-1]), problem.squares
    else:
        root, squares = Cholesky.of(problem, shrink).root, problem.squares + shrink
    variances = np.vecdot(root, root)
    condition = float(variances @ squares)
    if not condition <= (MOST_CONDITION if shrink is None else MOST_PENALISED_CONDITION):
        raise IllConditioned
    theta = root @ (problem.gram[-1, :-1] @ root)
    edf = np.ones(len(theta)) if shrink is None else 1 - shrink * variances
    pull = np.zeros(len(theta)) if shrink is None else shrink * theta
    return Solution(
        theta, np.empty((len(theta), 0)), problem.residual_squares(theta), root, condition, edf, pull
    )


class Cholesky:
    """LLᵀ = ΦᵀWΦ + diag(shrink). The inverse costs as much again, so it waits until it is asked for."""

    def __init__(self, gram: Matrix, shrink: Vector) -> None:
        matrix = gram[:-1, :-1].copy()
        matrix.flat[:: len(gram)] += shrink
        self.shrink, self._lower = shrink, _lower(matrix, overwrite=True)
        self.log_determinant = 2 * np.log(self._lower.diagonal()).sum()
        if len(matrix) <= SMALL:
            #: L⁻¹ΦᵀWy.
            self.explained = gram[-1, :-1] @ self.root
        else:
            from scipy.linalg import blas

            self.explained = blas.dtrsv(self._lower, gram[-1, :-1], lower=True)

    @staticmethod
    def of(problem: Problem, shrink: Vector) -> "Cholesky":
        if problem.size <= SMALL:
            return Cholesky(problem.gram, shrink)
        if not any(np.all(abs(each.shrink - shrink) <= 4 * EPSILON * shrink) for each in problem.latest):
            problem.latest[:] = [Cholesky(problem.gram, shrink)]
        return problem.latest[0]

    @cached_property
    def root(self) -> Matrix:
        return _inverted(self._lower)


def inverse_root(matrix: Matrix) -> Matrix:
    """The upper triangle W with WWᵀ = matrix⁻¹."""
    return _inverted(_lower(matrix))


def _lower(matrix: Matrix, overwrite: bool = False) -> Matrix:
    if len(matrix) <= SMALL:
        try:
            return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            raise IllConditioned from None
    from scipy.linalg import lapack

    lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=overwrite)
    if failed:
        raise IllConditioned
    return lower


def _inverted(lower: Matrix) -> Matrix:
    """L⁻ᵀ, which may be written over L."""
    if len(lower) <= SMALL:
        return np.linalg.inv(lower.T)
    from scipy.linalg import lapack

    return lapack.dtrtri(lower, lower=True, overwrite_c=True)[0].T


def _by_svd(problem: Problem, shrink: Vector) -> Solution:
    stacked = replace(problem, pins=None).stacked(shrink)
    norms = np.linalg.norm(stacked[:, :-1], axis=0)
    # Scaling would magnify a column that is nothing but rounding, such as sin(πx) at whole x.
    live = norms > problem.noise * np.sqrt(problem.total_weight)
    left, values, right = np.linalg.svd(stacked[:, :-1][:, live] / norms[live], full_matrices=False)
    rank = int(np.sum(values > max(problem.noise, 4e-14) * values.max(initial=0)))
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
