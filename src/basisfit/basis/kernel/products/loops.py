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
LOG2_E = 1.4426950408889634


@loop
def _exp2_double(x: Any) -> Any:
    """2ˣ for x ≤ 0, as 2ᵏ times Chebyshev's interpolant at x − k. The library's exp does not vectorise."""
    shifted = np.float64(x + 6755399441055744.0)  # Its lowest bits now hold k.
    r = x - (shifted - 6755399441055744.0)
    q = r * r
    low = (0.24022650695910097 + r * 0.0555041086648216) + q * (
        0.009618129107606888 + r * 0.0013333558146416936
    )
    middle = (1.540353044173605e-4 + r * 1.525273382983612e-5) + q * (
        1.321544258792169e-6 + r * 1.0178062445845774e-7
    )
    high = 7.072585949269223e-9 + r * 4.4549605981865186e-10
    series = np.float64(1 + r * (0.6931471805599453 + r * (low + q * q * (middle + q * q * high))))
    value = np.int64(series.view(np.int64) + (shifted.view(np.int64) << 52)).view(np.float64)
    return value if x > -433 else 0.0  # Products of smaller values would be subnormal, and slow.


@loop
def _exp2_single(x: Any) -> Any:
    shifted = single(x + single(12582912))
    r = x - (shifted - single(12582912))
    q = r * r
    high = (single(0.24022349) + r * single(0.05550381)) + q * (single(0.0096663685) + r * single(0.00133813))
    series = single((single(1) + r * single(0.69314718)) + q * high)
    value = np.int32(series.view(np.int32) + (shifted.view(np.int32) << 23)).view(np.float32)
    return value if x > single(-43) else single(0)


@loop
def _exp2(x: Any) -> Any:
    if isinstance(x, np.float32):
        return _exp2_single(x)
    return _exp2_double(x)


@loop
def _squares(point: Array, tile: Array, out: Array) -> None:
    real, odd = out.dtype.type, len(tile) % 8
    if odd:
        x0, x1, x2, x3 = point[0], point[1], point[2], point[3]
        for j in range(len(out)):
            a, b, c, d = x0 - tile[0, j], x1 - tile[1, j], x2 - tile[2, j], x3 - tile[3, j]
            out[j] = a * a + b * b + c * c + d * d
    for k in range(odd, len(tile), 8):
        x, z = point[k : k + 8], tile[k : k + 8]
        x0, x1, x2, x3, x4, x5, x6, x7 = x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]
        for j in range(len(out)):
            a, b, c, d = x0 - z[0, j], x1 - z[1, j], x2 - z[2, j], x3 - z[3, j]
            e, f, g, h = x4 - z[4, j], x5 - z[5, j], x6 - z[6, j], x7 - z[7, j]
            out[j] = ((out[j] if k else real(0)) + a * a + b * b + c * c + d * d) + (
                e * e + f * f + g * g + h * h
            )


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
            out[j] = _exp2(real(-LOG2_E / 2) * out[j])
    else:
        for j in range(len(out)):
            t = rate * np.sqrt(out[j] if out[j] < real(1e12) else real(1e12))
            out[j] = (p0 + t * (p1 + t * p2)) * _exp2(real(-LOG2_E) * t)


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
def fill(shapes: Array, metrics: Array, points: Array, tiles: Array, out: Array, mirrored: bool) -> None:
    """out[i, j] = K(point i, centre j). If the points are the centres, the upper half may be `mirrored`."""
    length = tiles.shape[2]
    spare = np.empty(length, tiles.dtype)
    for start in range(0, len(points), 32):
        stop = min(start + 32, len(points))
        end = stop if mirrored else out.shape[1]
        for t in range(-(-end // length)):
            for i in range(start, stop):
                values = out[i, t * length : min((t + 1) * length, end)]
                _values(shapes, metrics, points[i], tiles[t], values, spare)
        for j in range(start * mirrored):
            for i in range(start, stop):
                out[j, i] = out[i, j]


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
