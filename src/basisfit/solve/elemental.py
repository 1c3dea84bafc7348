"""A start that outliers cannot drag: the least median of squares over exact fits to a few rows (Rousseeuw 1984)."""

import numpy as np

from basisfit.core.arrays import Matrix, Vector

TRIALS = 400


def least_median(columns: Matrix, y: Vector) -> Vector:
    """The z, of 0 and the fits to random sets of as many rows as columns, with the least median |y − columns z|."""
    n, size = columns.shape
    picks = np.random.default_rng(0).integers(n, size=(TRIALS, size))
    rows = columns[picks]
    grams = rows.transpose(0, 2, 1) @ rows
    # The slight ridge lets a set that misses a level, or repeats a row, give an answer all the same.
    grams += np.eye(size) * (1e-12 * np.trace(grams, axis1=1, axis2=2)[:, None, None] + 1e-300)
    fits = np.linalg.solve(grams, rows.transpose(0, 2, 1) @ y[picks][:, :, None])[:, :, 0]
    fits = np.vstack([np.zeros(size), fits])
    middle = min((n + size) // 2, n - 1)
    return fits[np.partition(np.abs(y - fits @ columns.T), middle, axis=1)[:, middle].argmin()]
