"""Choosing a plain least-squares fit when the noise is not independent and of one level.

The fit depends on the rows only through b = ΦᵀWy, which is normal with the mean ΦᵀWΦ θ and the covariance
`Problem.meat`. So every choice can be made by the likelihood of b, as though that were the data.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.solve.factors import inverse_root
from basisfit.solve.pins import observed
from basisfit.solve.problem import MOST_CONDITION, IllConditioned, Problem
from basisfit.solve.reml import Smoothing, choose_weights

#: A direction of θ that the rows see less than this share of is left out.
UNSEEN = 1e-11


def effective(problem: Problem, factorised: bool = False) -> Problem:
    """The problem with independent noise of variance 1 that tells as much of θ as b does."""
    assert problem.meat is not None
    orthonormal = _orthonormal(problem)
    covariance = orthonormal.T @ problem.meat @ orthonormal
    covariance.flat[:: len(covariance) + 1] += 1e-9 * covariance.diagonal().max(initial=0)
    rows = (orthonormal @ inverse_root(covariance)).T @ problem.gram[:-1]
    # The rest of the rows are as their noise model says.
    rows = np.vstack(
        [rows, np.eye(1, problem.size + 1, problem.size) * np.sqrt(max(problem.n - len(rows), 0))]
    )
    gram = rows.T @ rows
    weight = problem.total_weight * gram[:-1, :-1].trace() / problem.gram[:-1, :-1].trace()
    # The sums lose the residuals to rounding under a large trend.
    triangle = rows if factorised or gram[-1, -1] > 1e9 * problem.n else None
    return replace(problem, gram=gram, triangle=triangle, total_weight=weight, known_scale=True, meat=None)


def _orthonormal(problem: Problem) -> Matrix:
    """The directions of θ that the rows see, each of length 1 on them."""
    gram, norms = problem.gram[:-1, :-1], np.sqrt(problem.squares)
    with suppress(IllConditioned):
        root = inverse_root(gram)
        if np.vecdot(root, root) @ problem.squares < MOST_CONDITION:
            return root
    values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
    seen = values > UNSEEN * values[-1]
    return np.asarray(vectors[:, seen] / np.sqrt(values[seen]) / norms[:, None])


def choose_plain_weights(problem: Problem, diagonals: Matrix, given: Sequence[float | None]) -> Smoothing:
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
    found = choose_weights(whole if whole.pins is None else observed(whole), diagonals, scaled)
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
    root = inverse_root(gram + np.diag(weights @ diagonals + 1e-11 * problem.squares))
    inverse = root @ root.T
    noisy, plain = (diagonals @ np.vecdot(inverse @ each, inverse) for each in (problem.meat, gram))
    usual = problem.meat.trace() / gram.trace()
    return np.divide(noisy, plain, out=np.full(len(plain), usual), where=(noisy > 0) & (plain > 0))
