"""Tests of whether a term is zero."""

import math

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.solve.factors import SMALL, pivoted_root


def wald_statistic(coefficients: Vector, root: Matrix) -> tuple[float, int]:
    """cᵀ (root rootᵀ)⁺ c, and the rank."""
    norms = np.linalg.norm(root, axis=1)
    free = norms > 0
    if not free.any():
        return math.nan, 0
    whitened, _, rank, _ = np.linalg.lstsq(
        root[free] / norms[free, None], coefficients[free] / norms[free], 1e-13
    )
    return float(whitened @ whitened), int(rank)


def smooth_statistics(theta: Vector, root: Matrix, gram: Matrix, rank: float) -> tuple[list[float], float]:
    """The Wald statistic of a penalised term's fitted values, at a fractional rank (Wood 2013).

    Only the directions that the penalty leaves free enter. The last of them enters in part, coupled to the
    one before so that the statistic has the mean and variance of χ² on `rank` degrees of freedom. The
    coupling's sign is arbitrary, so both statistics are returned, with the rank that was used.
    """
    if len(gram) > 2 * SMALL:  # With more functions than rows, what follows has the size of the rows.
        half = pivoted_root(gram, 1e-14 * gram.diagonal().max())[0].T
    else:
        values, vectors = np.linalg.eigh(gram)
        half = (vectors * np.sqrt(values.clip(0))).T
    spread = half @ root
    variances, directions = np.linalg.eigh(spread @ spread.T)
    usable = np.flatnonzero(variances > 1e-14 * variances.max(initial=0))[::-1]
    if not len(usable):
        return [math.nan], 1.0
    z = (half @ theta @ directions)[usable] / np.sqrt(variances[usable])
    rank = min(max(rank, 1.0), len(z))
    whole, part = int(rank), rank % 1
    statistic = float(z[:whole] @ z[:whole])
    if part == 0:
        return [statistic], rank
    coupling = 2 * math.sqrt(part * (1 - part) / 2) * z[whole - 1] * z[whole]
    return [max(0.0, statistic + part * z[whole] ** 2 + sign * coupling) for sign in (1, -1)], rank
