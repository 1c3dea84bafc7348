"""Choosing polynomials that are well conditioned on the data, and turning them into powers exactly."""

import math
from collections.abc import Iterator

import numpy as np

from basisfit.basis.structure import Recurrence
from basisfit.core.arrays import Vector
from basisfit.core.double import Double
from basisfit.data.batch import Range
from basisfit.data.survey import Survey


def chebyshev(span: Range, degree: int, shiftable: bool) -> Recurrence:
    """Tₖ on the range of the data. Where no constant may enter, x Tₖ₋₁ instead."""
    low, high = span
    centre, scale = (low + high) / 2, _short(2 / (high - low)) if high > low else 1 / (abs(low) or 1)
    if shiftable:
        return Recurrence.chebyshev(centre, scale, degree)
    rest, first = Recurrence.chebyshev(centre, scale, degree - 1), powers(span, 1)
    return Recurrence(first.shift + rest.shift, first.scale + rest.scale, first.back + rest.back)


def powers(span: Range, degree: int) -> Recurrence:
    """The powers of x itself, scaled to at most 1 on the data."""
    return Recurrence.powers(_short(1 / (max(abs(span[0]), abs(span[1])) or 1)), degree)


def newton(survey: Survey, key: str, degree: int, shiftable: bool) -> Recurrence:
    """Newton's basis on Leja points of the data: Pₖ vanishes at k of them, and is at most 1 on all.

    It stays well conditioned with heavy tails or a stray x, where Chebyshev's does not. With too few
    distinct values the higher polynomials are exactly zero on the data.
    """
    low, high = survey.ranges[key]
    start = (low if abs(low) < abs(high) else high) if shiftable else 0.0

    def points(x: Vector) -> Vector:
        return np.array([point for point, _ in _leja(x, start, degree)]) if len(x) else x

    candidates = survey.rows.reduce(lambda b: points(b.values[key]), np.append, "Surveying")
    steps = list(_leja(candidates, start, degree))
    shifts = (start, *(point for point, _ in steps[:-1]))
    scales = tuple(1 / (peak or high - low or abs(low) or 1) for _, peak in steps)
    return Recurrence(shifts, scales, (0.0,) * degree)


def _leja(x: Vector, start: float, count: int) -> Iterator[tuple[float, float]]:
    """Each x in turn that maximises the product of distances to those before, and the product's growth."""
    point, product, distance = start, np.ones(len(x)), np.empty(len(x))
    for _ in range(count):
        product *= np.abs(np.subtract(x, point, out=distance), out=distance)
        best = product.argmax()
        point, peak = float(x[best]), float(product[best])
        yield point, peak
        product *= 1 / (peak or 1)


def _short(scale: float) -> float:
    """Rounded down to 20 bits, which keeps the exact conversion to powers short."""
    fraction, exponent = math.frexp(scale)
    return math.ldexp(math.floor(fraction * 2**20), exponent - 20)


def precise_values(axis: Recurrence, x: Vector) -> Double:
    """axis.evaluate(x) to twice the precision: each step's rounding error, carried through the later steps."""
    values = axis.evaluate(x)
    shift, scale, back = np.array([axis.shift, axis.scale, axis.back])[:, :, None]
    factors = Double.sum(x, -shift) * scale
    two_before = back * values[np.arange(-1, axis.size - 2)]
    errors = np.zeros(values.shape)
    exact = factors * values[:-1] - two_before
    errors[1:] = (exact.high - values[1:]) + exact.low
    for k in range(1, axis.size - 1):
        errors[k + 1] += factors.high[k] * errors[k] - axis.back[k] * errors[k - 1]
    return Double.sum(values, errors)


def power_coefficients(axis: Recurrence) -> Double:
    """Entry [j, k] is the coefficient of xʲ in Pₖ.

    Every float is a ratio of integers with a power of two below, so the recurrence runs without rounding.
    """
    size = axis.size
    high, low = [1.0] + [0.0] * (size * size - 1), [0.0] * (size * size)
    # Pₖ has the coefficients `current` / 2 ** `places`, and Pₖ₋₁ has `previous` over the same.
    previous, current, places = [0, 0], [1, 0], 0
    for k, (shift, scale, back) in enumerate(axis.steps(), start=1):
        shift_top, shift_bottom = shift.as_integer_ratio()
        scale_top, scale_bottom = scale.as_integer_ratio()
        grown, lower = shift_bottom * scale_bottom, 0
        places += grown.bit_length() - 1
        for j in range(k + 1):
            same = current[j]
            exact = scale_top * (shift_bottom * lower - shift_top * same) - (
                grown * previous[j] if back else 0
            )
            previous[j], current[j], lower = grown * same, exact, same
            high[j * size + k], low[j * size + k] = _rounded(exact, places)
        previous.append(0)
        current.append(0)
    both = np.array([high, low]).reshape(2, size, size)
    return Double(both[0], both[1])


def _rounded(numerator: int, places: int) -> tuple[float, float]:
    """numerator / 2 ** places, as the sum of two floats."""
    if (spare := numerator.bit_length() - 1000) > 0:
        numerator, places = numerator >> spare, places - spare
    high = float(numerator)
    try:
        return math.ldexp(high, -places), math.ldexp(numerator - int(high), -places)
    except OverflowError:
        return math.nan, 0.0
