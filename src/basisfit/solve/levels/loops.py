"""Compiled loops over the rows of a sparse matrix, given as where each `starts`, its `columns` and its values."""

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop


@loop
def subtract_squares(starts: Indices, columns: Indices, values: Vector, out: Matrix) -> None:
    """Take AᵀA from the lower triangle of `out`."""
    for row in range(len(starts) - 1):
        first = np.uint64(starts[row])
        for a in range(first, np.uint64(starts[row + 1])):
            own, value = np.uint32(columns[a]), values[a]
            for b in range(first, a + np.uint64(1)):
                other = np.uint32(columns[b])
                out[max(own, other), min(own, other)] -= value * values[b]


@loop
def quadratic_forms(starts: Indices, columns: Indices, values: Vector, matrix: Matrix, out: Vector) -> None:
    """aᵀMa for each row a, where M is symmetric. Reading only its lower triangle halves what the cache must hold."""
    for row in range(len(out)):
        first, total = np.uint64(starts[row]), 0.0
        for a in range(first, np.uint64(starts[row + 1])):
            own, inner = np.uint32(columns[a]), 0.0
            for b in range(first, a):
                other = np.uint32(columns[b])
                inner += matrix[max(own, other), min(own, other)] * values[b]
            total += values[a] * (2 * inner + values[a] * matrix[own, own])
        out[row] = total


@loop
def connect(
    starts: Indices, columns: Indices, first: int, offset: int, low: int, high: int, roots: Indices
) -> None:
    """Join the rows, which count from `first`, with their columns from `low` to `high`, which come after them.

    The `columns` count from the `offset`.
    `roots` starts as each one's own number, and ends as the greatest in its connected set.
    """
    for row in range(len(starts) - 1):
        own = first + row
        for a in range(starts[row], starts[row + 1]):
            other = columns[a] + offset
            if low <= other < high:
                while roots[other] != other:
                    roots[other] = roots[roots[other]]
                    other = int(roots[other])
                roots[min(own, other)] = own = max(own, other)
    for node in range(len(roots) - 1, -1, -1):
        roots[node] = roots[roots[node]]
