"""The curve as a short sum that a person can read, with no more digits than it needs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from basisfit.basis.custom import Functions
from basisfit.basis.factor import Levels
from basisfit.basis.fourier import Waves
from basisfit.basis.polynomial import Polynomials
from basisfit.basis.protocol import Space
from basisfit.basis.recurrences import power_coefficients
from basisfit.basis.structure import Recurrence
from basisfit.core.arrays import EPSILON, Matrix
from basisfit.data.expression import Expression
from basisfit.model.design import along, space_coefficients
from basisfit.result.estimate import Estimate, response_spread

#: Summands this many times larger than their sum mislead: a reader who rounds them gets another curve.
MISLEADING = 1e4
LEAST_DIGITS = 4
#: A summand below this share of the spread of y is rounding error.
DUST = 1e-10


class Power(NamedTuple):
    """(x − centre)^power."""

    x: Expression
    centre: float
    power: int


class Wave(NamedTuple):
    """sin or cos of 2π harmonic x / period."""

    function: str
    harmonic: int
    x: Expression
    period: float


class Level(NamedTuple):
    """1 where x is this level."""

    x: Expression
    level: str


#: Text is the name of a custom function.
Factor = Power | Wave | Level | str


class Summand(NamedTuple):
    coefficient: float
    factors: tuple[Factor, ...]


#: A function as a product, and the most that it reaches on the data.
Column = tuple[tuple[Factor, ...], float]
#: Each product's coefficient and reach.
Sum = dict[tuple[Factor, ...], tuple[float, float]]


def written_out(estimate: Estimate, tolerance: float, most: int) -> tuple[list[Summand], list[int]]:
    """At most `most` summands, and the positions of the pieces that they leave out.

    Rounding one number moves the curve by at most `tolerance` times its spread.
    """
    design, spread = estimate.design, response_spread(estimate)
    # Dust is swept from the inner basis first, since turning it into powers magnifies it.
    sizes = np.abs(estimate.theta)
    dust = DUST * spread + 8 * EPSILON * (sizes[0] if design.has_intercept else 0)
    if swept := bool((sizes <= dust).any()):
        estimate = replace(estimate, theta=np.where(sizes <= dust, 0.0, estimate.theta))
    shown = _shortest_pieces(estimate, most)
    with np.errstate(all="ignore"):
        found = _best_form(estimate, shown, spread, dust, swept)
        if not _swing(found) * EPSILON <= tolerance * spread:  # No float could carry the digits.
            shown = [index for index in shown if not _has_powers(estimate, index)]
            found = _best_form(estimate, shown, spread, dust, swept)
    spread = min(spread, max(_swing(found) or spread, 1e-6 * spread))  # Noise in y must not cost digits.
    step = tolerance * spread
    periods = _rounded_periods(estimate, found, step)
    summands = [
        Summand(
            shortest(coefficient, min(step / reach, abs(coefficient) * 10.0**-LEAST_DIGITS)),
            tuple(f._replace(period=periods[f.x, f.period]) if isinstance(f, Wave) else f for f in factors),
        )
        for factors, (coefficient, reach) in found.items()
    ]
    return summands, sorted(set(range(len(design.pieces))).difference(shown))


def shortest(value: float, error: float) -> float:
    """The number of fewest digits within `error` of the value."""
    roundings = (float(f"{value:.{digits}e}") for digits in range(16))
    return next((rounded for rounded in roundings if abs(rounded - value) <= error), value)


def _shortest_pieces(estimate: Estimate, most: int) -> list[int]:
    """As many as fit, of the pieces whose functions have names."""
    design = estimate.design
    counts = {
        index: _length(estimate, index)
        for index, piece in enumerate(design.pieces)
        if all(isinstance(design.spaces[m], Polynomials | Waves | Levels | Functions) for m in piece.margins)
    }
    shown = []
    for index in sorted(counts, key=lambda index: counts[index] * bool(design.pieces[index].margins)):
        if (most := most - counts[index]) >= 0:
            shown.append(index)
    return sorted(shown)


def _length(estimate: Estimate, index: int) -> int:
    """About how many summands a piece has. One inner polynomial brings every lower power."""
    span = estimate.design.spans[index]
    used = np.flatnonzero(estimate.theta[span])
    inner = used.max(initial=-1) + 1 if _has_powers(estimate, index) else len(used)
    return int(min(inner, np.count_nonzero(estimate.coef[span])))


def _has_powers(estimate: Estimate, index: int) -> bool:
    design = estimate.design
    return any(isinstance(design.spaces[margin], Polynomials) for margin in design.pieces[index].margins)


def _best_form(estimate: Estimate, shown: list[int], spread: float, dust: float, swept: bool) -> Sum:
    """Powers of x itself unless they cancel, and powers of x less its middle do much better."""

    def without_dust(found: Sum) -> Sum:
        return {factors: each for factors, each in found.items() if not abs(each[0]) * each[1] <= dust}

    # `coef` will not do if it holds the constants of polynomials that are hidden.
    hidden = set(range(len(estimate.design.pieces))).difference(shown)
    forms = [] if any(_has_powers(estimate, index) for index in hidden) else [_textbook(estimate, shown)]
    if swept or not forms:
        forms.append(_expanded(estimate, shown, centred=False))
    plain = min(map(without_dust, forms), key=len)
    if _swing(plain) <= MISLEADING * spread:
        return plain
    centred = without_dust(_expanded(estimate, shown, centred=True))
    return plain if _swing(plain) < 10 * _swing(centred) else centred


def _swing(found: Sum) -> float:
    """The total size of the summands that vary. It is NaN or infinite if one overflows."""
    return sum(abs(coefficient) * reach for factors, (coefficient, reach) in found.items() if factors)


def _textbook(estimate: Estimate, shown: list[int]) -> Sum:
    design = estimate.design
    found: Sum = {}
    for index in shown:
        piece = design.pieces[index]
        margins = [
            _columns(estimate, design.spaces[margin], centred=False)[-count:] if count else []
            for margin, count in zip(piece.margins, piece.shape, strict=True)
        ]
        _add(found, margins, estimate.coef[design.spans[index]])
    return found


def _expanded(estimate: Estimate, shown: list[int], centred: bool) -> Sum:
    """The sum multiplied out from the inner basis, since `coef` may have lost the digits."""
    design = estimate.design
    found: Sum = {(): (0.0, 1.0)}
    for index in shown:
        spaces = [design.spaces[margin] for margin in design.pieces[index].margins]
        values = space_coefficients(design, index, estimate.theta)
        for axis, space in enumerate(spaces):
            if isinstance(space, Polynomials):
                values = along(_to_powers(space, _centres(estimate, space, centred)), values, axis)
            elif isinstance(space, Functions):
                values = along(np.diag([1, *space.scales]), values, axis)
        _add(found, [_columns(estimate, space, centred) for space in spaces], values)
    return found


def _add(found: Sum, margins: list[list[Column]], values: Matrix) -> None:
    for columns, value in zip(product(*margins), values.ravel().tolist(), strict=True):
        if value:
            factors = tuple(factor for its_factors, _ in columns for factor in its_factors)
            found[factors] = found.get(factors, (0.0,))[0] + value, math.prod(reach for _, reach in columns)


def _centres(estimate: Estimate, space: Polynomials, centred: bool) -> list[float]:
    """A round number near the middle of each input."""
    ranges = [estimate.facts.ranges[key] for key in space.inputs]
    if not (centred and space.shifted):
        return [0.0] * len(ranges)
    return [
        0.0 if abs(low + high) < (high - low) / 5 else shortest((low + high) / 2, (high - low) / 20)
        for low, high in ranges
    ]


def _to_powers(space: Polynomials, centres: Sequence[float]) -> Matrix:
    """Entry [j, k] is the coefficient of monomial j, in x − centre, in function k."""
    matrix = np.ones((space.size, space.size))
    for axis, centre, powers in zip(space.axes, centres, space.exponents.T, strict=True):
        moved = Recurrence(tuple(shift - centre for shift in axis.shift), axis.scale, axis.back)
        matrix *= power_coefficients(moved).high[powers[:, None], powers]
    return matrix


def _columns(estimate: Estimate, space: Space, centred: bool) -> list[Column]:
    """The textbook function for each of the space's own."""
    inputs = [estimate.recipe.inputs[key] for key in space.inputs]
    if isinstance(space, Polynomials):
        centres = _centres(estimate, space, centred)
        ranges = np.array([estimate.facts.ranges[key] for key in space.inputs])
        reaches = (np.abs(ranges.T - centres).max(axis=0) ** space.exponents).prod(axis=1)
        return [
            (tuple(Power(*each) for each in zip(inputs, centres, row, strict=True) if each[2]), reach or 1.0)
            for row, reach in zip(space.exponents.tolist(), reaches.tolist(), strict=True)
        ]
    if isinstance(space, Levels):
        return [((Level(inputs[0], level),), 1.0) for level in space.levels]
    columns: list[Column] = [((), 1.0)]
    if isinstance(space, Waves):
        waves = product(range(1, space.harmonics + 1), ("sin", "cos"))
        return columns + [((Wave(name, k, inputs[0], space.period),), 1.0) for k, name in waves]
    assert isinstance(space, Functions)
    scales = space.scales.tolist()
    return columns + [((name,), 1 / scale) for (name, _), scale in zip(space.functions, scales, strict=True)]


def _rounded_periods(estimate: Estimate, found: Sum, step: float) -> dict[tuple[Expression, float], float]:
    """The more cycles lie between 0 and the data, the more digits a period needs."""
    slopes: dict[tuple[Expression, float], float] = {}
    for factors, (coefficient, reach) in found.items():
        for wave in factors:
            if isinstance(wave, Wave):
                turns = wave.harmonic * max(map(abs, estimate.facts.ranges[wave.x.text])) / wave.period
                slope = abs(coefficient) * reach * math.tau * max(turns, 1) / wave.period
                slopes[wave.x, wave.period] = slopes.get((wave.x, wave.period), 0.0) + slope
    return {
        (x, period): period if period == math.tau else shortest(period, min(step / slope, 1e-7 * period))
        for (x, period), slope in slopes.items()
    }
