"""The curve as a short sum that a person can read, with no more digits than it needs."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import chain, product

import numpy as np

from basisfit.basis.protocol import Space
from basisfit.basis.recurrences import power_coefficients
from basisfit.basis.structure import Indicators, Recurrence, Rotation, Separable
from basisfit.core.arrays import EPSILON, Matrix
from basisfit.core.tree import Node, Words, call, less, shortest, times
from basisfit.model.design import along, space_coefficients
from basisfit.present.arithmetic.arguments import as_written
from basisfit.present.arithmetic.written import written
from basisfit.result.estimate import Estimate, response_spread

#: Rounding one number may move the curve by this share of its spread.
TOLERANCE = 5e-7
#: Summands this many times larger than their sum mislead: a reader who rounds them gets another curve.
MISLEADING = 1e4
LEAST_DIGITS = 4
#: A summand below this share of the spread of y is rounding error.
DUST = 1e-10

#: A function as a product, and the most that it reaches on the data.
Product = tuple[tuple[Node, ...], float]
#: Each product's coefficient and reach.
Sum = dict[tuple[Node, ...], tuple[float, float]]


class ShortSum:
    """At most `most` `summands`, and the positions of the `hidden` pieces that they leave out."""

    def __init__(self, estimate: Estimate, most: int) -> None:
        design, spread = estimate.design, response_spread(estimate)
        # Dust is swept from the inner basis first, since turning it into powers magnifies it.
        sizes = np.abs(estimate.theta)
        self._dust = DUST * spread + 8 * EPSILON * (sizes[0] if design.has_intercept else 0)
        self._swept = bool((sizes <= self._dust).any())
        self._estimate = replace(estimate, theta=np.where(sizes <= self._dust, 0.0, estimate.theta))
        self._spaces = [[design.spaces[margin] for margin in piece.margins] for piece in design.pieces]
        self._with_powers = {
            index for index, spaces in enumerate(self._spaces) if any(s.powers() is not None for s in spaces)
        }
        # Equal factors are one node, so that like summands add up.
        self._factor: Callable[..., Node] = cache(lambda make, key, *rest: make(self._input(key), *rest))
        #: The function, harmonic, key and period of each sine and cosine.
        self._waves: dict[Node, tuple[str, int, str, float]] = {}
        shown = self._shortest_pieces(most)
        # Where a term is the whole model it takes in the constant, which makes a ratio of polynomials one fraction.
        constant = float(estimate.theta[0]) if design.has_intercept and len(design.pieces) == 2 else 0.0
        pieces = range(len(design.pieces))
        whole = {i: x for i in pieces if (x := written(estimate, i, constant, 10 * TOLERANCE * spread))}
        if whole and constant:
            shown, whole[0] = [], []
        with np.errstate(all="ignore"):
            found = self._best_sum(shown, spread)
            if not _swing(found) * EPSILON <= TOLERANCE * spread:  # No float could carry the digits.
                shown = [index for index in shown if index not in self._with_powers]
                found = self._best_sum(shown, spread)
        if not whole:  # Noise in y must not cost digits.
            spread = min(spread, max(_swing(found) or spread, 1e-6 * spread))
        self.summands = [*self._rounded(found, TOLERANCE * spread), *chain(*whole.values())]
        self.hidden = sorted(set(range(len(design.pieces))).difference(shown, whole))

    def _input(self, key: str) -> Node:
        return as_written(self._estimate.recipe.inputs[key])

    def _shortest_pieces(self, most: int) -> list[int]:
        """As many as fit, of the pieces whose functions have names."""
        counts = {i: self._length(i) for i, spaces in enumerate(self._spaces) if all(map(_has_names, spaces))}
        shown = []
        for index in sorted(counts, key=lambda index: counts[index] * bool(self._spaces[index])):
            if (most := most - counts[index]) >= 0:
                shown.append(index)
        return sorted(shown)

    def _length(self, index: int) -> int:
        """About how many summands a piece has. One inner polynomial brings every lower power."""
        span = self._estimate.design.spans[index]
        used = np.flatnonzero(self._estimate.theta[span])
        inner = used.max(initial=-1) + 1 if index in self._with_powers else len(used)
        return int(min(inner, np.count_nonzero(self._estimate.coef[span])))

    def _best_sum(self, shown: list[int], spread: float) -> Sum:
        """Powers of x itself unless they cancel, and powers of x less its middle do much better."""
        # `coef` will not do if it holds the constants of polynomials that are hidden.
        sums = [self._sum(shown, textbook=True)] if self._with_powers.issubset(shown) else []
        plain = min([*sums, self._sum(shown)] if self._swept or not sums else sums, key=len)
        if _swing(plain) <= MISLEADING * spread:
            return plain
        centred = self._sum(shown, centred=True)
        return plain if _swing(plain) < 10 * _swing(centred) else centred

    def _sum(self, shown: list[int], textbook: bool = False, centred: bool = False) -> Sum:
        """From `coef`, or else multiplied out from the inner basis, since `coef` may have lost the digits."""
        design = self._estimate.design
        found: Sum = {} if textbook else {(): (0.0, 1.0)}
        for index in shown:
            margins = [self._products(space, centred) for space in self._spaces[index]]
            if textbook:
                values = self._estimate.coef[design.spans[index]]
                margins = [
                    own[len(own) - n :] for own, n in zip(margins, design.pieces[index].shape, strict=True)
                ]
            else:
                values = space_coefficients(design, index, self._estimate.theta)
                for axis, space in enumerate(self._spaces[index]):
                    if space.powers() is not None:
                        values = along(_to_powers(space, self._centres(space, centred)), values, axis)
                    elif named := space.named_functions():
                        values = along(np.diag([1, *(scale for _, scale in named)]), values, axis)
            for products, value in zip(product(*margins), values.ravel().tolist(), strict=True):
                if value:
                    factors = tuple(factor for own, _ in products for factor in own)
                    found[factors] = found.get(factors, (0.0,))[0] + value, math.prod(r for _, r in products)
        return {factors: each for factors, each in found.items() if not abs(each[0]) * each[1] <= self._dust}

    def _centres(self, space: Space, centred: bool) -> list[float]:
        """A round number near the middle of each input."""
        ranges = [self._estimate.facts.ranges[key] for key in space.inputs]
        if not (centred and space.coding().spills):
            return [0.0] * len(ranges)
        return [
            0.0 if abs(low + high) < (high - low) / 5 else shortest((low + high) / 2, (high - low) / 20)
            for low, high in ranges
        ]

    def _products(self, space: Space, centred: bool) -> list[Product]:
        """The textbook function for each of the space's own."""
        keys, one = space.inputs, ((), 1.0)
        if (powers := space.powers()) is not None:
            centres, ranges = self._centres(space, centred), self._estimate.facts.ranges
            reaches = (
                np.abs(np.transpose([ranges[key] for key in keys]) - centres).max(axis=0) ** powers
            ).prod(1)
            rows = (zip(keys, centres, row, strict=True) for row in powers.tolist())
            return [
                (tuple(self._factor(_power, *each) for each in row if each[2]), reach or 1.0)
                for row, reach in zip(rows, reaches.tolist(), strict=True)
            ]
        match space.structure():
            case Indicators(_, levels):
                return [((self._factor(_level, keys[0], level),), 1.0) for level in levels]
            case Separable((Rotation(period, harmonics),), _):
                waves = {
                    self._factor(_wave, keys[0], name, k, period): (name, k, keys[0], period)
                    for k, name in product(range(1, harmonics + 1), ("sin", "cos"))
                }
                self._waves |= waves
                return [one, *(((wave,), 1.0) for wave in waves)]
        return [one, *(((Words(name),), 1 / scale) for name, scale in space.named_functions())]

    def _rounded(self, found: Sum, step: float) -> list[Node]:
        """The more cycles lie between 0 and the data, the more digits a period needs."""
        slopes: dict[tuple[str, float], float] = {}
        for factors, (coefficient, reach) in found.items():
            for _, k, key, period in (self._waves[factor] for factor in factors if factor in self._waves):
                turns = k * max(map(abs, self._estimate.facts.ranges[key])) / period
                slope = abs(coefficient) * reach * math.tau * max(turns, 1) / period
                slopes[key, period] = slopes.get((key, period), 0.0) + slope
        waves = {
            wave: _wave(
                self._input(key), name, k, shortest(period, min(step / slopes[key, period], 1e-7 * period))
            )
            for wave, (name, k, key, period) in self._waves.items()
            if (key, period) in slopes and period != math.tau
        }
        return [
            times(
                shortest(coefficient, min(step / reach, abs(coefficient) * 10.0**-LEAST_DIGITS)),
                *(waves.get(factor, factor) for factor in factors),
            )
            for factors, (coefficient, reach) in found.items()
        ]


def _has_names(space: Space) -> bool:
    # Random coefficients are not read one by one.
    if any(levels.open for levels in space.factors().values()):
        return False
    return isinstance(space.structure(), Separable | Indicators) or bool(space.named_functions())


def _swing(found: Sum) -> float:
    """The total size of the summands that vary. It is NaN or infinite if one overflows."""
    return sum(abs(coefficient) * reach for factors, (coefficient, reach) in found.items() if factors)


def _to_powers(space: Space, centres: list[float]) -> Matrix:
    """Entry [j, k] is the coefficient of monomial j, in x − centre, in function k."""
    matrix, structure = np.ones((space.size, space.size)), space.structure()
    assert isinstance(structure, Separable)
    for axis, centre, powers in zip(structure.axes, centres, structure.indices.T, strict=True):
        assert isinstance(axis, Recurrence)
        moved = replace(axis, shift=tuple(shift - centre for shift in axis.shift))
        matrix *= power_coefficients(moved).high[powers[:, None], powers]
    return matrix


def _power(x: Node, centre: float, power: int) -> Node:
    return less(x, centre) if power == 1 else call("^", less(x, centre), float(power))


def _level(x: Node, level: str) -> Node:
    return call("is", x, Words(level))


def _wave(x: Node, function: str, harmonic: int, period: float) -> Node:
    if period == math.tau:
        return call(function, times(float(harmonic), x))
    return call(function, call("/", times(call("pi", 2.0 * harmonic), x), period))
