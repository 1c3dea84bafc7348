"""Compiled loops over one input. On each of its cells a curve is a cubic in the row's offset."""

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop
from basisfit.core.simd import load, splat, store, times, times_plus

#: Stands for a curve's 0, so that the curve can be divided out of its product again.
TINY = 1e-30
#: Rows are taken so many at a time that their values stay in the first cache.
TILE = 256


@loop
def _evaluate(cells: Indices, offsets: Vector, cubics: Matrix, out: Vector) -> None:
    for i in range(len(cells)):
        cell, u = np.uint32(cells[i]), offsets[i]
        value = cubics[cell, 0] + u * (cubics[cell, 1] + u * (cubics[cell, 2] + u * cubics[cell, 3]))
        out[i] = value if abs(value) > TINY else TINY


@loop
def scale(cells: Indices, offsets: Vector, cubics: Matrix, products: Matrix, dividing: bool) -> None:
    """Multiplies or divides each of the `products` (rank × rows) by its curve. `cubics` is (rank × cells × 4)."""
    values = np.empty(TILE)
    for start in range(0, len(cells), TILE):
        for r in range(len(products)):
            _evaluate(cells[start : start + TILE], offsets[start : start + TILE], cubics[r], values)
            own = products[r, start : start + TILE]
            for i in range(len(own)):
                own[i] = own[i] / values[i] if dividing else own[i] * values[i]


@loop
def moments(
    cells: Indices, offsets: Vector, rests: Matrix, y: Vector, weights: Vector, pairs: Matrix, sides: Matrix
) -> None:
    """Adds Σ w qᵣ qₛ uᵏ to pairs[cell, r (r + 1) / 2 + s, k < 8], and Σ w qᵣ y uᵏ to sides[cell, r, k < 4]."""
    rank, n, unit = len(rests), len(cells), np.eye(4)
    first, second, third, fourth = load(unit, 0), load(unit, 4), load(unit, 8), load(unit, 12)
    q, stride = rests.ravel(), np.uint64(n)
    for i in range(n):
        u, square, cell = splat(offsets[i]), splat(offsets[i] * offsets[i]), np.intp(cells[i])
        low = times_plus(times_plus(fourth, u, third), square, times_plus(second, u, first))
        low = times(low, splat(weights[i]))
        high = times(low, times(square, square))
        place, side = cell * 4 * rank * (rank + 1), cell * 4 * rank
        for r in range(rank):
            own = splat(q[np.uint64(r) * stride + np.uint64(i)])
            lower, higher = times(own, low), times(own, high)
            store(sides, side + 4 * r, times_plus(splat(y[i]), lower, load(sides, side + 4 * r)))
            for s in range(r + 1):
                other = splat(q[np.uint64(s) * stride + np.uint64(i)])
                store(pairs, place, times_plus(other, lower, load(pairs, place)))
                store(pairs, place + 4, times_plus(other, higher, load(pairs, place + 4)))
                place += 8
