"""The least largest residual, as a linear programme, by Mehrotra's interior-point method (1992).

Where many curves share the least value, as with splines, this ends in the midst of them. The simplex method
would end at a corner, with residuals as large as they may be wherever they can.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from basisfit.core.arrays import Matrix, Vector

MOST_STEPS = 60


class Minimax(NamedTuple):
    z: Vector
    #: The largest residual.
    level: float


def minimax(columns: Any, y: Vector, accuracy: float) -> Minimax:
    """The z of least max |y − columns @ z|, to this share of that. `columns` is dense, or sparse and banded."""
    scale, signs = float(np.abs(y).max()) or 1.0, np.array([[1.0], [-1.0]])
    y, z, level = y / scale, np.zeros(columns.shape[1]), 1.5
    # Each row has two constraints, level ∓ residual ≥ 0. Both sides start feasible, and stay so.
    slacks, duals = level - signs * y, np.full((2, len(y)), 0.5 / len(y))
    for _ in range(MOST_STEPS):
        if (gap := float(np.vdot(slacks, duals))) <= accuracy * level + 1e-14:
            break
        if (solve := _newton(columns, duals / slacks)) is None:
            break
        target = np.zeros_like(slacks)
        for correcting in (False, True):
            pull = target / slacks
            step = solve(np.append(columns.T @ (pull[0] - pull[1]), pull.sum() - 1))
            slack_step = step[-1] + signs * (columns @ step[:-1])
            dual_step = pull - duals * (1 + slack_step / slacks)
            primal, dual = _longest(slacks, slack_step), _longest(duals, dual_step)
            if not correcting:
                hoped = np.vdot(slacks + primal * slack_step, duals + dual * dual_step)
                target = (hoped / gap) ** 3 * gap / slacks.size - slack_step * dual_step
        z, level = z + primal * step[:-1], level + primal * step[-1]
        slacks, duals = slacks + primal * slack_step, duals + dual * dual_step
    return Minimax(z * scale, float(np.abs(y - columns @ z).max()) * scale)


def _newton(columns: Any, weights: Matrix) -> Callable[[Vector], Vector] | None:
    """The solver of Newton's equations in z and the level. The rows need not determine every direction."""
    both, size = weights[0] + weights[1], columns.shape[1]
    rooted, across = columns * np.sqrt(both)[:, None], columns.T @ (weights[0] - weights[1])
    products = rooted.T @ rooted
    if banded := sparse.issparse(products):
        width = int(np.diff(columns.indptr).max())
        products = np.array([np.pad(products.diagonal(k), (0, k)) for k in range(width)])
    diagonal = (0, slice(None)) if banded else np.diag_indices(size)
    factorise, divide = (lapack.dpbtrf, lapack.dpbtrs) if banded else (lapack.dpotrf, lapack.dpotrs)
    for nudge in (1e-14, 1e-11, 1e-8):
        products[diagonal] += nudge * (products[diagonal] + both.min())
        factor, failed = factorise(products, lower=True)
        if not failed:
            break
    else:
        return None
    follows = divide(factor, across, lower=True)[0]
    # What is left of the level's own equation once z is eliminated, as a sum of squares so that nothing cancels.
    moved = columns @ follows
    pivot = weights[0] @ (1 - moved) ** 2 + weights[1] @ (1 + moved) ** 2

    def solve(right: Vector) -> Vector:
        level = (right[-1] - follows @ right[:-1]) / pivot
        return np.append(divide(factor, right[:-1], lower=True)[0] - level * follows, level)

    return solve


def _longest(values: Matrix, step: Matrix) -> float:
    """The share of the step, 1 at most, that keeps the values positive."""
    return 1 / max(1.0, float((-step / values).max()) / 0.995)
