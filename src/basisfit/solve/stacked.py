"""Many small systems at once. The last axis runs over the systems, so each step is one long vector operation."""

from typing import Any

import numpy as np

from basisfit.core.arrays import Matrix


def stacked_cholesky(gram: Matrix, least: Any) -> Matrix:
    """L with LLᵀ = gram, in place, from and to the lower triangle. The last pivot is left as it is.

    A column whose pivot is not above `least` depends on those before it, and becomes zero.
    For the Gram matrix of [Φ y], the squares of L's last row are what each column of Φ explains.
    """
    for j in range(len(gram) - 1):
        column = gram[j:, j]
        if j:
            column -= np.einsum("ikm,km->im", gram[j:, :j], gram[j, :j])
        column *= 1 / np.sqrt(np.where(column[0] > least, column[0], np.inf))
    return gram


def inverse_lower(lower: Matrix) -> Matrix:
    """The inverse of each lower triangle."""
    inverse = np.zeros(lower.shape)
    for j in range(len(lower)):
        inverse[j, j] = 1 / lower[j, j]
        inverse[j, :j] = -np.einsum("km,kim->im", lower[j, :j], inverse[:j, :j]) * inverse[j, j]
    return inverse
