"""Compiled loops over the rows of a sparse matrix, given as where each `starts`, its `columns` and its values."""

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop


@loop
def subtract_products(
    starts: Indices,
    columns: Indices,
    values: Vector,
    other_starts: Indices,
    other_columns: Indices,
    other_values: Vector,
    out: Matrix,
) -> None:
    """Take AᵀB from the lower triangle of `out`. The columns of each row must rise."""
    for row in range(len(starts) - 1):
        first, end, last = (
            np.uint64(other_starts[row]),
            np.uint64(other_starts[row]),
            np.uint64(other_starts[row + 1]),
        )
        for a in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            while end < last and other_columns[end] <= columns[a]:
                end += np.uint64(1)
            line, value = out[np.uint32(columns[a])], values[a]
            for b in range(first, end):
                line[np.uint32(other_columns[b])] -= value * other_values[b]


@loop
def quadratic_forms(starts: Indices, columns: Indices, values: Vector, matrix: Matrix, out: Vector) -> None:
    """aᵀMa for each row a, where M is symmetric."""
    for row in range(len(out)):
        first, total = np.uint64(starts[row]), 0.0
        for a in range(first, np.uint64(starts[row + 1])):
            line, inner = matrix[np.uint32(columns[a])], 0.0
            for b in range(first, a):
                inner += line[np.uint32(columns[b])] * values[b]
            total += values[a] * (2 * inner + values[a] * line[np.uint32(columns[a])])
        out[row] = total


@loop
def connect(
    starts: Indices, columns: Indices, offset: int, first: int, last: int, low: int, high: int, roots: Indices
) -> None:
    """Join the rows from `first` to `last` with their columns from `low` to `high`, which come after them.

    The `columns` count from the `offset`.
    `roots` starts as each one's own number, and ends as the greatest in its connected set.
    """
    for row in range(first, last):
        own = row
        for a in range(starts[row], starts[row + 1]):
            other = columns[a] + offset
            if low <= other < high:
                while roots[other] != other:
                    roots[other] = roots[roots[other]]
                    other = int(roots[other])
                roots[min(own, other)] = own = max(own, other)
    for node in range(len(roots) - 1, -1, -1):
        roots[node] = roots[roots[node]]
