"""Compiled loops that add rows to the sums of their levels."""

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop


@loop
def renumber(cells: Indices, count: int, places: Indices, present: Indices) -> int:
    """List the cells that are `present`, rising, and give each row the place of its own there. Returns how many."""
    numbers = np.zeros(count, np.int32)
    for cell in cells:
        numbers[cell] = 1
    found = 0
    for cell in range(count):
        present[found], used = cell, numbers[cell]
        numbers[cell] = found
        found += used
    for i in range(len(cells)):
        places[i] = numbers[cells[i]]
    return found


@loop
def add_columns(places: Indices, weights: Vector, values: Matrix, table: Matrix) -> None:
    """Add each column of the values, times its weight, to the row of the table that is its place."""
    for i in range(len(places)):
        row, weight = table[places[i]], weights[i]
        for j in range(len(row)):
            row[j] += weight * values[j, i]


@loop
def add_rows(places: Indices, values: Matrix, table: Matrix) -> None:
    for i in range(len(places)):
        row, added = table[places[i]], values[i]
        for j in range(len(row)):
            row[j] += added[j]
