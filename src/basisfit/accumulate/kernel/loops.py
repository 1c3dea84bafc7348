"""Compiled products with a stationary kernel's matrix, in float32 or float64.

The centres come in tiles, each (inputs × a few hundred), so that a tile stays in the nearest cache and
every inner loop runs along it. The inputs are padded with zeros to a multiple of four. A shape is
(a, p₀, p₁, p₂) for the Matérn kernel p(ar) exp(−ar), and all zeros for the Gaussian.

A kernel with detail has a second row of `shapes`. With that or with factors it has two rows of `metrics`: the most
that each input can add to r², and what that is multiplied by in the detail's r². Any other kernel has none.
"""

from typing import Any

import numpy as np

from basisfit.core.jit import loop, summing_loop

Array = Any
single = np.float32


@loop
def _exp_double(x: Any) -> Any:
    """exp(x) for x ≤ 0, as 2ᵏ exp(r) with |r| ≤ ½ log 2. The library's exp does not vectorise."""
    shifted = np.float64(x * 1.4426950408889634 + 6755399441055744.0)  # Its lowest bits now hold k.
    k = shifted - 6755399441055744.0
    r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600)
    series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)))
    power = np.int64((shifted.view(np.int64) + 1023) << 52).view(np.float64)
    return series * power if x > -300 else 0.0  # Products of smaller values would be subnormal, and slow.


@loop
def _exp_single(x: Any) -> Any:
    shifted = single(x * single(1.442695) + single(12582912))
    k = shifted - single(12582912)
    r = (x - k * single(0.69314575)) - k * single(1.4286068e-6)
    r2 = r * r
    low = single(1 / 2) + r * single(1 / 6)
    high = (single(1 / 24) + r * single(1 / 120)) + r2 * single(1 / 720)
    series = single(1) + (r + r2 * (low + r2 * high))
    power = np.int32((shifted.view(np.int32) + 127) << 23).view(np.float32)
    return series * power if x > single(-30) else single(0)


@loop
def _exp(x: Any) -> Any:
    if isinstance(x, np.float32):
        return _exp_single(x)
    return _exp_double(x)


@loop
def _squares(point: Array, tile: Array, out: Array) -> None:
    real = out.dtype.type
    for k in range(0, len(tile), 4):
        x0, x1, x2, x3 = point[k], point[k + 1], point[k + 2], point[k + 3]
        z0, z1, z2, z3 = tile[k], tile[k + 1], tile[k + 2], tile[k + 3]
        for j in range(len(out)):
            a, b, c, d = x0 - z0[j], x1 - z1[j], x2 - z2[j], x3 - z3[j]
            out[j] = (out[j] if k else real(0)) + a * a + b * b + c * c + d * d


@loop
def _both_squares(metrics: Array, point: Array, tile: Array, out: Array, spare: Array) -> None:
    """r² for the kernel, and for its detail in `spare`."""
    real, caps, factors = out.dtype.type, metrics[0], metrics[1]
    for k in range(0, len(tile), 4):
        x0, x1, x2, x3 = point[k], point[k + 1], point[k + 2], point[k + 3]
        z0, z1, z2, z3 = tile[k], tile[k + 1], tile[k + 2], tile[k + 3]
        c0, c1, c2, c3 = caps[k], caps[k + 1], caps[k + 2], caps[k + 3]
        f0, f1, f2, f3 = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for j in range(len(out)):
            a, b, c, d = x0 - z0[j], x1 - z1[j], x2 - z2[j], x3 - z3[j]
            a, b, c, d = min(a * a, c0), min(b * b, c1), min(c * c, c2), min(d * d, c3)
            out[j] = (out[j] if k else real(0)) + ((a + b) + (c + d))
            spare[j] = (spare[j] if k else real(0)) + f0 * a + f1 * b + f2 * c + f3 * d


@loop
def _radial(shape: Array, out: Array) -> None:
    """K in place of r²."""
    real = out.dtype.type
    rate, p0, p1, p2 = shape[0], shape[1], shape[2], shape[3]
    if rate == 0:
        for j in range(len(out)):
            out[j] = _exp(real(-0.5) * out[j])
    else:
        for j in range(len(out)):
            t = rate * np.sqrt(out[j] if out[j] < real(1e12) else real(1e12))
            out[j] = (p0 + t * (p1 + t * p2)) * _exp(-t)


@loop
def _values(shapes: Array, metrics: Array, point: Array, tile: Array, out: Array, spare: Array) -> None:
    """K between one point and a tile of centres."""
    if len(metrics):
        _both_squares(metrics, point, tile, out, spare)
    else:
        _squares(point, tile, out)
    _radial(shapes[0], out)
    if len(shapes) > 1:
        _radial(shapes[1], spare)
        for j in range(len(out)):
            out[j] += spare[j]


@summing_loop
def _dot(a: Array, b: Array) -> Any:
    total = a.dtype.type(0)
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@loop
def fill(shapes: Array, metrics: Array, points: Array, tiles: Array, out: Array) -> None:
    """out[i, j] = K(point i, centre j)."""
    length = tiles.shape[2]
    spare = np.empty(length, tiles.dtype)
    for start in range(0, len(points), 32):
        for t in range(len(tiles)):
            for i in range(start, min(start + 32, len(points))):
                _values(shapes, metrics, points[i], tiles[t], out[i, t * length : (t + 1) * length], spare)


@loop
def products(
    shapes: Array,
    metrics: Array,
    points: Array,
    tiles: Array,
    theta: Array,
    left: Array,
    weights: Array,
    total: Array,
    block: Array,
    chained: bool,
) -> None:
    """left −= Kθ and then, if there are weights, total += KᵀW left. Each value of K is worked out once.

    Unless `chained`, that is total += Kᵀ weights.
    `theta` and `total` are (tiles × length). `block` is room for (tiles × some rows × length) values.
    """
    real, rows = tiles.dtype.type, block.shape[1]
    keep = min(1, len(weights))  # Values that are not needed again all go to one place.
    part = np.empty(tiles.shape[2], tiles.dtype)
    for start in range(0, len(points), rows):
        count = min(rows, len(points) - start)
        for t in range(len(tiles)):
            for i in range(count):
                values = block[t * keep, i * keep]
                _values(shapes, metrics, points[start + i], tiles[t], values, part)
                left[start + i] -= _dot(values, theta[t])
        for t in range(len(tiles) * keep):
            part[:] = 0
            for i in range(count):
                factor, values = real(weights[start + i] * (left[start + i] if chained else 1)), block[t, i]
                for j in range(len(part)):
                    part[j] += factor * values[j]
            for j in range(len(part)):
                total[t, j] += part[j]
