"""Compiled loops that run a `Program`. Each inner loop runs along a block of rows, so that it vectorises."""

import math
from typing import Any

import numpy as np

from basisfit.accumulate.separable import ONE, RESPONSE, WEIGHT
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop
from basisfit.core.simd import LANES, fused, load, splat, store, times_plus

PADDING = 8
#: Taylor series in t², highest power first, of sin(t)/t and cos t. They are exact to rounding up to π/2.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(10, -1, -1))


@loop
def _horner(coefficients: Any, t: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * t + coefficient
    return total


@loop
def _rotate(x: Vector, period: float, work: Matrix, first: int, last: int) -> None:
    sine, cosine = work[first], work[first + 1]
    frequency = 1 / period
    for i in range(len(x)):
        turns = fused(-np.rint(x[i] * frequency), period, x[i]) * frequency  # The remainder is exact.
        half = math.pi * (turns - np.rint(turns))
        s, c = half * _horner(_SINE, half * half), _horner(_COSINE, half * half)
        sine[i], cosine[i] = 2 * s * c, (c - s) * (c + s)
    for row in range(first + 2, last, 2):
        last_sine, last_cosine, next_sine, next_cosine = (
            work[row - 2],
            work[row - 1],
            work[row],
            work[row + 1],
        )
        for i in range(len(x)):
            s, c = last_sine[i], last_cosine[i]
            next_sine[i], next_cosine[i] = s * cosine[i] + c * sine[i], c * cosine[i] - s * sine[i]


@loop
def _recur(x: Vector, steps: Matrix, work: Matrix, first: int, last: int) -> None:
    row = first
    while row < last:
        shift, scale, back = steps[row, 0], steps[row, 1], steps[row, 2]
        out, one_before = work[row], work[row - 1 if row > first else ONE]
        two_before = work[row - 2 if row > first + 1 else ONE]
        if back and row + 2 < last:  # Chebyshev's steps are all alike from here, so three stay in registers.
            second, third = work[row + 1], work[row + 2]
            for i in range(len(x)):
                factor, a = (x[i] - shift) * scale, one_before[i]
                b = factor * a - two_before[i]
                c = factor * b - a
                out[i], second[i], third[i] = b, c, factor * c - b
            row += 3
        else:
            for i in range(len(x)):
                out[i] = (x[i] - shift) * scale * one_before[i] - back * two_before[i]
            row += 1


@loop
def _fill(
    x: Matrix,
    start: int,
    count: int,
    starts: Indices,
    periods: Vector,
    steps: Matrix,
    products: Indices,
    work: Matrix,
) -> None:
    for axis in range(len(periods)):
        if periods[axis]:
            _rotate(x[axis, start : start + count], periods[axis], work, starts[axis], starts[axis + 1])
        else:
            _recur(x[axis, start : start + count], steps, work, starts[axis], starts[axis + 1])
    for k in range(len(products)):
        out, a, b = work[products[k, 0]], work[products[k, 1]], work[products[k, 2]]
        for i in range(count):
            out[i] = a[i] * b[i]


@loop
def _add_tiles(work: Matrix, count: int, tiles: Indices, sums: Matrix) -> None:
    """Each sum is kept in four lanes from block to block, so that a block can be short and stay in cache."""
    stride = work.shape[1]
    for t in range(len(tiles)):
        a, b = tiles[t, 0] * stride, tiles[t, 1] * stride
        p, q, r, s = tiles[t, 2] * stride, tiles[t, 3] * stride, tiles[t, 4] * stride, tiles[t, 5] * stride
        ap = aq = ar = as_ = bp = bq = br = bs = splat(0.0)
        for i in range(0, count, LANES):
            left, other, right = load(work, a + i), load(work, b + i), load(work, p + i)
            ap, bp = times_plus(left, right, ap), times_plus(other, right, bp)
            right = load(work, q + i)
            aq, bq = times_plus(left, right, aq), times_plus(other, right, bq)
            right = load(work, r + i)
            ar, br = times_plus(left, right, ar), times_plus(other, right, br)
            right = load(work, s + i)
            as_, bs = times_plus(left, right, as_), times_plus(other, right, bs)
        at = t * 8 * LANES
        for lanes in (ap, aq, ar, as_, bp, bq, br, bs):
            store(sums, at, times_plus(splat(1.0), lanes, load(sums, at)))
            at += LANES


@loop
def dots(
    x: Matrix,
    y: Vector,
    centre: float,
    weights: Vector,
    starts: Indices,
    periods: Vector,
    steps: Matrix,
    products: Indices,
    tiles: Indices,
    work: Matrix,
) -> Vector:
    """The dot products in each tile. `weights` is empty where there are none."""
    sums, block = np.zeros((8 * len(tiles), LANES)), work.shape[1] - PADDING
    work[ONE] = 1.0
    for start in range(0, len(y), block):
        count = min(block, len(y) - start)
        these_y, these_weights = y[start : start + count], weights[start : start + count]
        for i in range(count):
            work[RESPONSE, i] = these_y[i] - centre
        for i in range(len(these_weights)):
            work[WEIGHT, i] = these_weights[i]
        _fill(x, start, count, starts, periods, steps, products, work)
        if count % LANES:
            work[:, count : count + LANES] = 0.0
        _add_tiles(work, count, tiles, sums)
    return (sums[:, 0] + sums[:, 1]) + (sums[:, 2] + sums[:, 3])


@loop
def combine(
    x: Matrix,
    starts: Indices,
    periods: Vector,
    steps: Matrix,
    products: Indices,
    rows: Indices,
    coefficients: Vector,
    work: Matrix,
    out: Vector,
) -> None:
    """out = Σ coefficientⱼ · rowⱼ, the constant last so that a large one rounds only once."""
    block = work.shape[1] - PADDING
    work[ONE] = 1.0
    for start in range(0, len(out), block):
        count = min(block, len(out) - start)
        _fill(x, start, count, starts, periods, steps, products, work)
        total = out[start : start + count]
        total[:] = 0.0
        for j in range(len(rows) - 1, -1, -1):
            row, coefficient = work[rows[j]], coefficients[j]
            for i in range(count):
                total[i] += coefficient * row[i]


@loop
def add_line(x: Vector, shift: float, slope: float, out: Vector) -> None:
    for i in range(len(out)):
        out[i] += (x[i] - shift) * slope
