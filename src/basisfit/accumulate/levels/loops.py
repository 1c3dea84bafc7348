"""Compiled loops that add rows to the sums of their levels, and of their pairs of levels."""

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop
from basisfit.core.simd import LANES, load, prefetch, splat, store, times_plus

#: The table is far larger than the cache, so each row's place in it is fetched this many rows early.
AHEAD = 24


@loop
def add_columns(places: Indices, weights: Vector, values: Matrix, table: Matrix) -> None:
    """Add each column of the values, times its weight, to the row of the table that is its place."""
    width, count = table.shape[1], len(places)
    for i in range(count):
        weight, line, coming = (
            weights[i],
            table[np.uint32(places[i])],
            places[min(i + AHEAD, count - 1)] * width,
        )
        for j in range(0, width, 2 * LANES):
            prefetch(table, coming + j)
        prefetch(table, coming + width - 1)
        for j in range(width):
            line[j] += weight * values[j, i]


@loop
def add_runs(places: Indices, weights: Vector, starts: Indices, values: Matrix, table: Matrix) -> None:
    """Likewise for rows that are held as `Runs`."""
    width, count = table.shape[1], len(places)
    for r in range(len(starts)):
        these = starts[r]
        for i in range(count):
            at, coming = places[i] * width + these[i], min(i + AHEAD, count - 1)
            prefetch(table, places[coming] * width + these[coming])
            prefetch(table, places[coming] * width + these[coming] + LANES - 1)
            store(
                table,
                at,
                times_plus(splat(weights[i]), load(values, (r * count + i) * LANES), load(table, at)),
            )


@loop
def count_rows(rows: Indices, counts: Indices) -> None:
    for i in range(len(rows)):
        counts[np.uint32(rows[i])] += 1


@loop
def deal_rows(
    rows: Indices, columns: Indices, values: Vector, ends: Indices, to_columns: Indices, to_values: Vector
) -> None:
    """Put each entry at the end of its row so far."""
    for i in range(len(rows)):
        at = np.uint64(ends[np.uint32(rows[i])])
        to_columns[at], to_values[at] = columns[i], values[i]
        ends[np.uint32(rows[i])] += 1


@loop
def add_repeats(starts: Indices, columns: Indices, values: Vector, latest: Indices) -> None:
    """Leave each row one entry in any column, in place. `latest` starts as −1 for each column."""
    end = first = 0
    for row in range(len(starts) - 1):
        for a in range(np.uint64(first), np.uint64(starts[row + 1])):
            column = np.uint32(columns[a])
            if latest[column] >= starts[row]:
                values[np.uint64(latest[column])] += values[a]
            else:
                latest[column], columns[np.uint64(end)], values[np.uint64(end)] = end, columns[a], values[a]
                end += 1
        first, starts[row + 1] = starts[row + 1], end
