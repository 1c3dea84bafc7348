"""Choosing a plain least-squares fit when the noise is not independent and of one level.

The fit depends on the rows only through b = ΦᵀWy, which is normal with the mean ΦᵀWΦ θ and the covariance
`Problem.meat`. So every choice can be made by the likelihood of b, as though that were the data.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.solve.factors import SMALL, inverse_root, pivoted_root
from basisfit.solve.pins import observed
from basisfit.solve.problem import Problem
from basisfit.solve.reml import Smoothing, choose_weights

#: A direction of θ in which b has less than this share of the largest variance is left out.
UNSEEN = 1e-12


def effective(problem: Problem, factorised: bool = False) -> Problem:
    """The problem with independent noise of variance 1 that tells as much of θ as b does."""
    assert problem.meat is not None
    rows = _whitened(problem)
    # The rest of the rows are as their noise model says.
    rows = np.vstack(
        [rows, np.eye(1, problem.size + 1, problem.size) * np.sqrt(max(problem.n - len(rows), 0))]
    )
    gram = rows.T @ rows
    weight = problem.total_weight * gram[:-1, :-1].trace() / problem.gram[:-1, :-1].trace()
    # The sums lose the residuals to rounding under a large trend.
    triangle = rows if factorised or gram[-1, -1] > 1e9 * problem.n else None
    return replace(problem, gram=gram, triangle=triangle, total_weight=weight, known_scale=True, meat=None)


def _whitened(problem: Problem) -> Matrix:
    """Independent combinations of variance 1 of the rows of ΦᵀW[Φ y], one for each direction that the rows see."""
    assert problem.meat is not None
    gram, norms = problem.gram[:-1, :-1], np.sqrt(problem.squares)
    loudest = np.max(problem.meat.diagonal() / problem.squares) or 1.0
    covariance = (problem.meat / loudest + 1e-9 * gram) / np.outer(norms, norms)
    scaled = problem.gram[:-1] / (norms[:, None] * np.sqrt(loudest))
    if problem.size <= SMALL:
        values, vectors = np.linalg.eigh(covariance)
        seen = values > UNSEEN
        return np.asarray((vectors[:, seen] / np.sqrt(values[seen])).T @ scaled)
    from scipy.linalg import solve_triangular

    half, seen = pivoted_root(covariance, UNSEEN)
    return np.asarray(solve_triangular(half[seen], scaled[seen], lower=True, check_finite=False))


def choose_plain_weights(
    problem: Problem, diagonals: Matrix, given: Sequence[float | None], start: Vector | None = None
) -> Smoothing:
    """The penalties that smooth the plain fit as much as REML would smooth the effective one.

    Each is REML's times the variance of the noise along the functions that it is partly holding back.
    """
    assert problem.meat is not None
    whole, slack = (
        effective(problem),
        np.divide(1, diagonals, out=np.zeros_like(diagonals), where=diagonals > 0),
    )
    variances = (slack @ problem.meat.diagonal() + 1e-300) / (slack @ problem.squares + 1e-300)
    scaled = [
        None if weight is None else weight / each for weight, each in zip(given, variances, strict=True)
    ]
    # A small search is quick enough to look at every mode.
    start = (
        start / variances
        if start is not None and len(start) == len(given) and problem.size > 4 * SMALL
        else None
    )
    found = choose_weights(whole if whole.pins is None else observed(whole), diagonals, scaled, start)
    for _ in range(2):
        variances = smoothed_variances(problem, diagonals, found.weights * variances)
    pairs = zip(given, (found.weights * variances).tolist(), strict=True)
    return found._replace(
        weights=np.array([chosen if weight is None else weight for weight, chosen in pairs])
    )


def smoothed_variances(problem: Problem, diagonals: Matrix, weights: Vector) -> Vector:
    """For each penalty at these weights, the variance of the noise along what it is partly holding back."""
    assert problem.meat is not None
    gram = problem.gram[:-1, :-1]
    shrink = weights @ diagonals + 1e-11 * problem.squares
    root = inverse_root(gram + np.diag(shrink))
    inverse = root @ root.T
    noisy = diagonals @ np.vecdot(inverse @ problem.meat, inverse)
    plain = diagonals @ (inverse.diagonal() - inverse**2 @ shrink)  # VΦᵀWΦV = V − VSV.
    usual = problem.meat.trace() / gram.trace()
    return np.divide(noisy, plain, out=np.full(len(plain), usual), where=(noisy > 0) & (plain > 0))
