"""Compiled loops over the inputs, which come as `Inputs`. On each of its cells a curve is a cubic in the row's offset.

A whole sweep is one loop, since on a small table a call to NumPy takes longer than an input's arithmetic.
"""

from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop, summing_loop
from basisfit.core.simd import load, splat, store, times, times_plus, total

#: Stands for a curve's 0, so that the curve can be divided out of its product again.
TINY = 1e-30
#: Rows are taken so many at a time that their values stay in the first cache.
TILE = 256
#: Where the rows have no say, a sweep changes a curve's mean by about this much at most.
MEAN_STEP = 0.1


@loop
def _evaluate(cells: Indices, offsets: Vector, cubics: Matrix, out: Vector) -> None:
    for i in range(len(cells)):
        cell, u = np.uint32(cells[i]), offsets[i]
        value = cubics[cell, 0] + u * (cubics[cell, 1] + u * (cubics[cell, 2] + u * cubics[cell, 3]))
        out[i] = value if abs(value) > TINY else TINY


@loop
def _scale(inputs: Any, j: int, curves: Matrix, products: Matrix, dividing: bool) -> None:
    """Multiplies or divides each of the `products` (rank × rows) by its curve of input j."""
    cells, offsets, first, count = inputs.cells[j], inputs.offsets[j], inputs.firsts[j], inputs.counts[j]
    cubics, values = np.zeros((len(products), count, 4)), np.empty(TILE)
    for r in range(len(products)):
        for k in range(inputs.sizes[j]):
            share, mode = splat(curves[r, j, k]), 4 * (k * inputs.modes.shape[1] + first)
            for cell in range(count):
                place = 4 * (r * count + cell)
                store(
                    cubics, place, times_plus(share, load(inputs.modes, mode + 4 * cell), load(cubics, place))
                )
    for start in range(0, len(cells), TILE):
        for r in range(len(products)):
            _evaluate(cells[start : start + TILE], offsets[start : start + TILE], cubics[r], values)
            own = products[r, start : start + TILE]
            for i in range(len(own)):
                own[i] = own[i] / values[i] if dividing else own[i] * values[i]


@loop
def multiply(inputs: Any, positions: Indices, curves: Matrix, products: Matrix) -> None:
    """Each of the `products` by its curves of these inputs."""
    for j in positions:
        _scale(inputs, j, curves, products, False)


@loop
def _moments(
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


@loop
def normal_equations(inputs: Any, j: int, rests: Matrix, y: Vector, weights: Vector) -> tuple[Matrix, Vector]:
    """For the columns restᵣ · modeₖ of input j, with k varying fastest. Only the lower triangle is complete."""
    rank, size, count, modes = len(rests), inputs.sizes[j], inputs.counts[j], inputs.modes
    pairs, sides = np.zeros((count, rank * (rank + 1) // 2, 8)), np.zeros((count, rank, 4))
    _moments(inputs.cells[j], inputs.offsets[j], rests, y, weights, pairs, sides)
    gram, side, pushed = np.zeros((rank * size, rank * size)), np.empty(rank * size), np.empty((count, 4))
    for k in range(size):
        own = modes[k, inputs.firsts[j] :]
        for r in range(rank):
            side[r * size + k] = _with_mode(inputs, j, k, sides, 4 * r, 4 * rank)
            for s in range(r + 1):
                for cell in range(count):  # The moments make a Hankel matrix.
                    place, sums = 8 * (cell * pairs.shape[1] + r * (r + 1) // 2 + s), splat(0.0)
                    for power in range(4):
                        sums = times_plus(splat(own[cell, power]), load(pairs, place + power), sums)
                    store(pushed, 4 * cell, sums)
                for m in range(k + 1):
                    value = _with_mode(inputs, j, m, pushed, 0, 4)
                    gram[r * size + k, s * size + m] = gram[r * size + m, s * size + k] = value
    return gram, side


@loop
def _with_mode(inputs: Any, j: int, k: int, sums: Matrix, start: int, stride: int) -> float:
    """The product of mode k's cubics with four of the `sums` for each cell."""
    mode, found = 4 * (k * inputs.modes.shape[1] + inputs.firsts[j]), splat(0.0)
    for cell in range(inputs.counts[j]):
        found = times_plus(load(inputs.modes, mode + 4 * cell), load(sums, start + stride * cell), found)
    return float(total(found))


@summing_loop
def _dot(a: Matrix, i: int, b: Matrix, j: int, start: int, stop: int) -> float:
    found = 0.0
    for k in range(np.uint64(start), np.uint64(stop)):
        found += a[i, k] * b[j, k]
    return found


@loop
def _inverse_root(gram: Matrix, added: Vector) -> tuple[Matrix, float]:
    """For gram + diag(added): the upper U with UUᵀ its inverse, and its log determinant. It overwrites the `gram`."""
    size, determinant = len(gram), 0.0
    root = np.zeros((size, size))
    for i in range(size):
        for k in range(i):
            gram[i, k] = (gram[i, k] - _dot(gram, i, gram, k, 0, k)) * root[k, k]
        pivot = max(gram[i, i] - _dot(gram, i, gram, i, 0, i), 0.0) + added[i]
        root[i, i] = 1 / np.sqrt(pivot)
        determinant += np.log(pivot)
        for k in range(i):
            root[k, i] = -_dot(gram, i, root, k, k, i) * root[i, i]
    return root, determinant


@loop
def sweep(
    inputs: Any,
    positions: Indices,
    y: Vector,
    weights: Vector,
    noise: float,
    variances: Matrix,
    curves: Matrix,
    products: Matrix,
    says: Any,
) -> None:
    """Solves for the curves of each of these inputs in turn. The `curves`, `products` and `says` change in place."""
    rank = len(curves)
    for j in positions:
        size = inputs.sizes[j]
        _scale(inputs, j, curves, products, True)
        gram, side = normal_equations(inputs, j, products, y, weights)
        added, means, anchors = np.empty(rank * size), np.empty((rank, rank)), np.empty(rank)
        for r in range(rank):
            # A pull towards the old curves, which moves no optimum, holds products that the rows cannot tell apart.
            damping = 1e-290
            for i in range(r * size, (r + 1) * size):
                damping = max(damping, 1e-11 * gram[i, i])
            anchors[r] = damping + noise / MEAN_STEP**2
            for k in range(size):
                added[r * size + k] = damping + noise / variances[r, j, k - 1] if k else anchors[r]
                side[r * size + k] += (damping if k else anchors[r]) * curves[r, j, k]
            for s in range(r + 1):
                means[r, s] = gram[r * size, s * size]
        root, determinant = _inverse_root(gram, added)
        says.overlaps[j] = determinant - _inverse_root(means, anchors)[1]
        half = np.zeros((1, len(side)))
        for i in range(len(side)):
            for k in range(i, len(side)):
                half[0, k] += side[i] * root[i, k]
        for i in range(len(side)):
            r, k = i // size, i % size
            curves[r, j, k] = found = _dot(root, i, half, 0, i, len(side))
            if k:
                spread, penalty = _dot(root, i, root, i, i, len(side)), noise / variances[r, j, k - 1]
                informed = 1 / spread - penalty > 1e-10 * penalty
                says.precisions[r, j, k - 1] = 1 / spread - penalty if informed else 0.0
                says.pulls[r, j, k - 1] = found / spread if informed else 0.0
                says.overlaps[j] += np.log(spread)
        _scale(inputs, j, curves, products, False)
