"""Compiled loops for the moments of one Chebyshev series."""

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.jit import loop, summing_loop
from basisfit.core.simd import fused

#: One sweep along a block of rows takes this many steps of the recurrence, which stay in registers.
STEPS = 5
#: Four vectors of this many rows stay in the nearest cache.
BLOCK = 768


@loop
def moments(
    x: Vector,
    shift: float,
    scale: float,
    y: Vector,
    centre: float,
    weights: Vector,
    degree: int,
    work: Matrix,
) -> Vector:
    """Σ w Tₖ up to twice the degree, Σ w r Tₖ up to the degree, and Σ w r², where r = y − centre.

    The recurrence is linear, so starting it from w gives each w Tₖ. `weights` is empty where there are none.
    """
    plain, response, squares = np.zeros(2 * degree + STEPS), np.zeros(degree + STEPS), 0.0
    for start in range(0, len(y), BLOCK):
        these_x, these_y = x[start : start + BLOCK], y[start : start + BLOCK]
        given, count = weights[start : start + BLOCK], len(these_y)
        twice, r, before, current = work[0, :count], work[1, :count], work[2, :count], work[3, :count]
        for i in range(count):
            t, w = (these_x[i] - shift) * scale, given[i] if len(given) else 1.0
            twice[i], r[i], before[i], current[i] = 2 * t, these_y[i] - centre, w * t, w  # T₋₁ = T₁.
        squares += _add_constant(r, current, plain, response)
        for k in range(1, 2 * degree + 1, STEPS):
            if k <= degree:
                _advance(twice, before, current, plain[k:], r, response[k:])
            else:
                _advance(twice, before, current, plain[k:], None, response)
    return np.concatenate((plain[: 2 * degree + 1], response[: degree + 1], np.full(1, squares)))


@summing_loop
def _add_constant(r: Vector, weights: Vector, plain: Vector, response: Vector) -> float:
    total = weighted = squares = 0.0
    for i in range(len(r)):
        total += weights[i]
        weighted += weights[i] * r[i]
        squares += weights[i] * r[i] * r[i]
    plain[0] += total
    response[0] += weighted
    return squares


@summing_loop
def _advance(
    twice: Vector, before: Vector, current: Vector, plain: Vector, r: Vector | None, response: Vector
) -> None:
    """Add the sums of the next functions. `fused` keeps the recurrence itself from being reordered."""
    sa = sb = sc = sd = se = ra = rb = rc = rd = re = 0.0
    for i in range(len(twice)):
        a = fused(twice[i], current[i], -before[i])
        b = fused(twice[i], a, -current[i])
        c = fused(twice[i], b, -a)
        d = fused(twice[i], c, -b)
        e = fused(twice[i], d, -c)
        before[i], current[i] = d, e
        sa, sb, sc, sd, se = sa + a, sb + b, sc + c, sd + d, se + e
        if r is not None:
            ra, rb, rc, rd, re = ra + r[i] * a, rb + r[i] * b, rc + r[i] * c, rd + r[i] * d, re + r[i] * e
    for k, total in enumerate((sa, sb, sc, sd, se)):
        plain[k] += total
    if r is not None:
        for k, total in enumerate((ra, rb, rc, rd, re)):
            response[k] += total
