"""Compiled loops over `Runs`. They update four neighbouring sums at once."""

import numpy as np

from basisfit.accumulate.local import RUN
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop, summing_loop
from basisfit.core.simd import load, splat, store, times, times_plus, total

#: The runs of this many rows are paired with each other while they are in cache.
TILE = 1024


@loop
def evaluate_cells(
    x: Vector,
    low: float,
    scale: float,
    first_cells: Indices,
    cells: Matrix,
    polynomials: Matrix,
    offset: int,
    starts: Indices,
    values: Matrix,
) -> None:
    """Find each x's cell, and evaluate its four polynomials. A cell is (upper edge, origin, scale, first)."""
    bins, powers, one = float(len(first_cells) - 2), polynomials.shape[1], np.uint64(1)
    final, facts, four = np.uint64(len(cells) - 1), cells.ravel(), np.uint64(4)
    for i in range(len(x)):
        position = (x[i] - low) * scale
        starts[i] = np.int32(min(position, bins) if position > 0.0 else 0.0)  # NaN must find a cell too.
    for i in range(len(x)):
        place = np.uint64(starts[i])
        cell, last = np.uint64(first_cells[place]), np.uint64(first_cells[place + one])
        while last > cell + one:  # Rare, unless the knots crowd together.
            middle = (cell + last) >> one
            cell, last = (middle + one, last) if x[i] >= facts[four * middle] else (cell, middle)
        starts[i] = min(
            cell + np.uint64(x[i] >= facts[four * cell]), final
        )  # Infinity is past the last edge.
    for i in range(len(x)):  # Short loops let the processor work on many rows at once.
        cell = np.uint64(starts[i])
        u, base = splat((x[i] - cells[cell, 1]) * cells[cell, 2]), np.intp(cell) * powers * RUN
        value = load(polynomials, base + (powers - 1) * RUN)
        if powers > 4:
            for power in range(powers - 2, 2, -1):
                value = times_plus(value, u, load(polynomials, base + power * RUN))
        for power in (2, 1, 0):
            value = times_plus(value, u, load(polynomials, base + power * RUN))
        store(values, i * RUN, value)
        starts[i] = offset + np.int32(cells[cell, 3])


@loop
def indicate(codes: Indices, offset: int, starts: Indices, values: Matrix, widths: Indices) -> None:
    """A code of −1 gives a run of zeros."""
    widths[0], first = 1, load(np.array([1.0, 0.0, 0.0, 0.0]), 0)
    for i in range(len(codes)):
        starts[0, i] = offset + max(codes[i], 0)
        store(values, i * RUN, first if codes[i] >= 0 else splat(0.0))


@loop
def transpose(columns: Matrix, offset: int, starts: Indices, values: Matrix, widths: Indices) -> None:
    """Dense (functions × rows) as runs."""
    for r in range((len(columns) + RUN - 1) // RUN):
        widths[r] = min(RUN, len(columns) - r * RUN)
        starts[r] = offset + r * RUN
        for k in range(RUN):
            for i in range(columns.shape[1]):
                values[r, i, k] = columns[r * RUN + k, i] if k < widths[r] else 0.0


@loop
def spread_out(starts: Indices, values: Matrix, rows: Indices, columns: Matrix) -> None:
    """Add runs to dense (functions × rows), in which function j is `rows[j]`."""
    for r in range(len(starts)):
        for i in range(columns.shape[1]):
            first = rows[starts[r, i]]
            for k in range(RUN):
                columns[first + k, i] += values[r, i, k]


@loop
def multiply(
    factor_starts: Indices,
    factor_values: Matrix,
    width: int,
    stride: int,
    starts: Indices,
    values: Matrix,
    widths: Indices,
    count: int,
) -> None:
    """Replace the first `count` runs by their products with each of the factor's `width` functions."""
    for j in range(width - 1, -1, -1):  # The originals are overwritten last.
        lead, factors, k = factor_starts[0], factor_values[j // RUN], j % RUN
        for r in range(count):
            to = j * count + r
            widths[to], old_starts, new_starts, old, new = (
                widths[r],
                starts[r],
                starts[to],
                values[r],
                values[to],
            )
            for i in range(len(lead)):
                new_starts[i] = old_starts[i] + (lead[i] + j) * stride
                store(new, i * RUN, times(splat(factors[i, k]), load(old, i * RUN)))


@loop
def add_sums(
    starts: Indices,
    values: Matrix,
    widths: Indices,
    y: Vector,
    centre: float,
    weights: Vector,
    table: Vector,
    across: int,
    down: int,
    own: Matrix,
) -> float:
    """Add to the products and the projections of y − centre, and return its squares. No weights is all ones.

    Those of a run with itself, and then with y, lie together in `own`, which is (starts × 5 × 4).
    """
    these_weights, weighted, squares = np.ones(TILE), np.empty(TILE), 0.0
    for start in range(0, len(y), TILE):
        these_y, given = y[start : start + TILE], weights[start : start + TILE]
        for i in range(len(given)):
            these_weights[i] = given[i]
        squares += _weigh(these_y, centre, these_weights, weighted)
        _add_products(starts, values, widths, start, these_weights[: len(these_y)], table, across, down)
        _add_own(starts, values, widths, start, these_weights, weighted[: len(these_y)], own)
    return squares


@loop
def _add_own(
    starts: Indices, values: Matrix, widths: Indices, start: int, weights: Vector, y: Vector, own: Matrix
) -> None:
    for r in range(len(starts)):
        these_starts, these, wide = starts[r, start:], values[r, start:].ravel(), widths[r] > 1
        for i in range(len(y)):
            at, run = these_starts[i] * (RUN + 1) * RUN, load(these, i * RUN)
            weighted = times(splat(weights[i]), run)
            store(own, at + RUN * RUN, times_plus(splat(y[i]), run, load(own, at + RUN * RUN)))
            store(own, at, times_plus(splat(these[i * RUN]), weighted, load(own, at)))
            if wide:
                for k in range(1, RUN):
                    factor = splat(these[np.uint64(i * RUN + k)])
                    store(own, at + k * RUN, times_plus(factor, weighted, load(own, at + k * RUN)))


@summing_loop
def _weigh(y: Vector, centre: float, weights: Vector, weighted: Vector) -> float:
    for i in range(len(y)):
        weighted[i] = y[i] - centre
    squares = 0.0
    for i in range(len(y)):
        squares += weights[i] * weighted[i] * weighted[i]
        weighted[i] *= weights[i]
    return squares


@loop
def _add_products(
    starts: Indices,
    values: Matrix,
    widths: Indices,
    start: int,
    weights: Vector,
    table: Vector,
    across: int,
    down: int,
) -> None:
    """Add the products of each two runs, in one order only, for the rows from `start`.

    The sums of function i with the run that starts at j lie at table[i · down + j · across].
    """
    places = np.empty(len(weights), np.intp)
    for first in range(len(widths)):
        for second in range(first + 1, len(widths)):
            a, b = (first, second) if widths[first] <= widths[second] else (second, first)
            a_starts, b_starts = starts[a, start:], starts[b, start:]
            a_values, b_values = values[a, start:].ravel(), values[b, start:]
            for i in range(len(weights)):
                places[i] = a_starts[i] * down + b_starts[i] * across
            if widths[a] == 1:
                for i in range(len(weights)):
                    at, factor = places[i], splat(weights[i] * a_values[np.uint64(i * RUN)])
                    store(table, at, times_plus(factor, load(b_values, i * RUN), load(table, at)))
                continue
            for i in range(len(weights)):
                at, run = places[i], times(splat(weights[i]), load(b_values, i * RUN))
                for k in range(RUN):
                    factor = splat(a_values[np.uint64(i * RUN + k)])
                    store(table, at + k * down, times_plus(factor, run, load(table, at + k * down)))


@loop
def fold(table: Matrix, sums: Matrix) -> None:
    """From sums for each start of a run to sums for each function, transposed."""
    for start in range(len(table) - RUN + 1):
        for i in range(len(table)):
            for k in range(RUN):
                sums[start + k, i] += table[start, i, k]


@loop
def add_projections(starts: Indices, values: Matrix, start: int, y: Vector, by_start: Matrix) -> None:
    for r in range(len(starts)):
        these_starts, these = starts[r, start:], values[r, start:]
        for i in range(len(y)):
            at = these_starts[i] * RUN
            store(by_start, at, times_plus(splat(y[i]), load(these, i * RUN), load(by_start, at)))


@loop
def combine(starts: Indices, values: Matrix, coefficients: Vector, out: Vector) -> None:
    for i in range(len(out)):
        value = splat(0.0)
        for r in range(len(starts)):
            value = times_plus(
                load(values, (r * len(out) + i) * RUN), load(coefficients, starts[r, i]), value
            )
        out[i] = total(value)
