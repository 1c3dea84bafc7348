"""Looking through the rest of the pool for a narrow feature that none of the tuning rows touched."""

import math

import numpy as np

from basisfit.basis.kernel.neighbours import neighbourhoods
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.threads import serial_blas
from basisfit.search.kernels.problem import Problem, Tuning
from basisfit.search.kernels.rows import Sample

#: The pool is judged in blocks of this many rows, by the residuals of each row and so many of its nearest.
BLOCK_ROWS, NEAREST = 150, 5
#: In a block with a feature those are alike by this many standard errors, and by the second times the usual block's.
DECISIVE, UNUSUAL = 6.0, 3.0
#: More other columns than this would leave too little of a block.
MOST_BESIDE = 50


@serial_blas()
def misfit_rows(problem: Problem, marginal: Tuning, parameters: Vector) -> Indices | None:
    """The positions in the pool of the block that these kernels fit worst, if it stands out."""
    pool = problem.pool
    if not problem.has_more or pool.size <= len(marginal.y) or marginal.fixed.shape[1] > MOST_BESIDE:
        return None
    if any(each.detailed for each in marginal.covariances):  # That follows what varies between neighbours.
        return None
    points, caps = problem.places(marginal.covariances, marginal.split(parameters))
    whole = problem.on(Sample(pool, np.zeros(pool.size, np.intp)), marginal.covariances)[1]

    def likeness(rows: Indices) -> float:
        residuals = whole.on(rows).at(parameters).residuals
        return 0.0 if residuals is None else _likeness(points[rows], residuals)

    blocks = neighbourhoods(points, caps, math.ceil(pool.size / BLOCK_ROWS))
    scores = np.array([likeness(rows) for rows in blocks])
    return (
        blocks[scores.argmax()] if scores.max() > max(DECISIVE, UNUSUAL * np.quantile(scores, 0.9)) else None
    )


def _likeness(points: Matrix, residuals: Vector) -> float:
    """The sum of the products of neighbours' residuals, over its standard error if their signs are random."""
    points = points - points.mean(axis=0)
    distances = np.vecdot(points, points) - 2 * points @ points.T
    np.fill_diagonal(distances, np.inf)
    products = residuals[:, None] * residuals[distances.argpartition(NEAREST, axis=1)[:, :NEAREST]]
    return float(products.sum() / math.sqrt(2 * np.vdot(products, products) + 1e-300))
