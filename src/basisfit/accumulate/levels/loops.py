"""Compiled loops that add rows to the sums of their levels."""

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop
from basisfit.core.simd import LANES, load, splat, store, times_plus


@loop
def add_columns(places: Indices, weights: Vector, values: Matrix, table: Matrix) -> None:
    """Add each row of the values, times its weight, to the row of the table that is its place.

    Both have whole quads in each row.
    """
    width = table.shape[1]
    for i in range(len(places)):
        weight, at = splat(weights[i]), places[i] * width
        for j in range(0, width, LANES):
            store(table, at + j, times_plus(weight, load(values, i * width + j), load(table, at + j)))


@loop
def add_runs(places: Indices, weights: Vector, starts: Indices, values: Matrix, table: Matrix) -> None:
    """Likewise for rows that are held as `Runs`."""
    width, count = table.shape[1], len(places)
    for r in range(len(starts)):
        these = starts[r]
        for i in range(count):
            at = places[i] * width + these[i]
            store(
                table,
                at,
                times_plus(splat(weights[i]), load(values, (r * count + i) * LANES), load(table, at)),
            )
