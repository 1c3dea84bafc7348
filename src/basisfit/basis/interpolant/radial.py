"""Polyharmonic splines: powers of the distance from each centre, with a polynomial beside them.

An odd power p gives rᵖ, and an even one rᵖ log r. Power 2 is the thin-plate spline (Duchon 1977).
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product

import numpy as np

from basisfit.basis.polynomial import monomials
from basisfit.core.arrays import Indices, Matrix

#: Added to each squared distance, so that the logarithm is finite at a centre.
TINY = 1e-36


def exponents(inputs: int, power: int) -> Indices:
    """Of the monomials. Their degree is one more than an odd power needs, which serves the edges better."""
    degree = (power + 1) // 2 if inputs <= 3 else max(1, power // 2)
    return monomials(inputs, degree, inputs).astype(np.intp)


def of_squares(squares: Matrix, power: int, order: int = 0) -> Matrix:
    """The function of s = r², differentiated along s. It is s^(p/2), times log s if p is even."""
    squares, exponent = squares + TINY, power / 2
    with_log, plain = (0.0, 1.0) if power % 2 else (1.0, 0.0)
    for _ in range(order):
        with_log, plain, exponent = with_log * exponent, plain * exponent + with_log, exponent - 1
    values = np.sqrt(squares) * plain if power % 2 else np.log(squares) * with_log + plain
    for _ in range(math.floor(exponent)):
        values *= squares
    return values if exponent >= 0 else values * squares ** math.floor(exponent)


def radial(gaps: Sequence[Matrix], power: int, orders: Sequence[int]) -> Matrix:
    """At these differences from the centres, one array for each input, by Faà di Bruno's formula."""
    squares = reduce(np.add, [gap * gap for gap in gaps])
    if not any(orders):
        return of_squares(squares, power)
    total = np.zeros(gaps[0].shape)
    for pairs in product(*[range(order // 2 + 1) for order in orders]):
        part = of_squares(squares, power, sum(orders) - sum(pairs))
        for gap, order, paired in zip(gaps, orders, pairs, strict=True):
            part *= math.perm(order, 2 * paired) / math.factorial(paired) * (2 * gap) ** (order - 2 * paired)
        total += part
    return total


def polynomial(u: Matrix, power: int, orders: Sequence[int] | None = None) -> Matrix:
    """(… × monomials) at these points, whose last axis runs over the inputs."""
    table = exponents(u.shape[-1], power)
    values = np.ones((*u.shape[:-1], len(table)))
    for i, order in enumerate(orders or [0] * u.shape[-1]):
        powers = np.polynomial.polynomial.polyvander(u[..., i], table.max())
        values *= powers[..., (table[:, i] - order).clip(0)] * [math.perm(e, order) for e in table[:, i]]
    return values
