"""Random values for a template's parameters, at which its functions do something on the data.

Values are drawn from the top of the tree down. The argument of exp or tanh should vary by about 1 over the rows.
Summands should be of like size, and a shift should bring its sum through 0 at or near some row. Each such wish
becomes a value by inverting the arithmetic below it. Nothing else sets a scale, so the draws follow the data
into any units and to any origin.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.data.algebra import WAVES, call
from basisfit.data.expression import COMPARISONS, EXTREMES, LINE_SHAPES, Expression

_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0, "log1p": math.e}


@dataclass(eq=False)
class Drawing:
    """Many draws at once. A `want` is a (draws × 1) array of the values or sizes that a node should have, or None."""

    random: np.random.Generator
    #: The inputs at a few rows for each draw: one of interest, one at some distance from it, and then the ends.
    inputs: Mapping[str, Matrix]
    #: Of each parameter.
    limits: Mapping[str, Vector]
    #: For each draw, a number of cycles over the data that is worth trying.
    cycles: Matrix
    #: The parameters that have their values.
    known: dict[str, Any] = field(default_factory=dict)
    #: How many shifts have been drawn. The first puts the row of interest at 0, which then has no size.
    _shifts: int = 0
    #: Within a wave, a shift beyond the data gives no curve that one among them does not.
    _in_wave: bool = False

    def draw(self, x: Expression, want: Matrix | None = None, angle: bool = False) -> None:
        """Give a value to each parameter in x that has none."""
        if self._is_known(x):
            return
        match x.operation:
            case "column":
                self.known[x.name] = self._limited(
                    x.name, self._signed(0.1, 10, 0.2) if want is None else want
                )
            case "negate":
                self.draw(x.operands[0], None if want is None else -want, angle)
            case "+" | "-":
                signs = [1.0, *[1.0 if x.operation == "+" else -1.0] * (len(x.operands) - 1)]
                self._sum(list(zip(signs, x.operands, strict=True)), want, angle)
            case "*" | "/":
                powers = [1.0, *[1.0 if x.operation == "*" else -1.0] * (len(x.operands) - 1)]
                self._product(list(zip(powers, x.operands, strict=True)), want, angle)
            case "^":
                self._power(x.operands[0], x.operands[1], want)
            case "sqrt":
                self._power(x.operands[0], Expression.of(0.5), want)
            case "abs":
                self.draw(x.operands[0], want)
            case name if name in EXTREMES or name in COMPARISONS:
                self._sum([(1.0, x.operands[0]), *((-1.0, other) for other in x.operands[1:])], None, False)
            case name if name in _BASES and want is not None and not self._varies(x):
                self.draw(x.operands[0], _BASES[name] ** want)
            case name if name in _BASES and name != "log1p":
                self.draw(x.operands[0], np.abs(self._signed(0.05, 20)) if self._varies(x) else None)
            case "exp" if want is not None and not self._varies(x):
                self.draw(x.operands[0], np.log(np.abs(want)))
            case name if name in WAVES:
                turns = self.cycles if self._varies(x) else self.random.uniform(-0.5, 0.5, self.cycles.shape)
                outer, self._in_wave = self._in_wave, True
                self.draw(x.operands[0], math.tau * turns, angle=True)
                self._in_wave = outer
            case name:
                for operand in x.operands:
                    self.draw(
                        operand, self._signed(0.1, 3, 0) if name in LINE_SHAPES else self._signed(0.05, 20)
                    )

    def _sum(self, terms: list[tuple[float, Expression]], want: Matrix | None, angle: bool) -> None:
        terms = [(sign, term) for sign, term in terms if not term.equals(0)]
        while unknown := [each for each in terms if not self._is_known(each[1])]:
            sign, term = min(unknown, key=lambda each: self._turn(each[1]))
            known = [(s, t) for s, t in terms if self._is_known(t)]
            varying = any(self._varies(t) for _, t in known)
            rest: Any = sum(s * self._value(t) for s, t in known)
            if not known or (angle and self._varies(term)):
                target = want
            elif angle and varying:
                target = self._phase(rest, math.tau * self.cycles if want is None else want)
            elif varying and not self._varies(term):
                target = self._shift(rest)
            else:
                target = self._size(rest) * self._either(0.25, self._signed(1, 1), self._signed(0.02, 50))
            self.draw(term, None if target is None else sign * target, angle and self._varies(term))

    def _phase(self, rest: Matrix, sweep: Matrix) -> Matrix:
        """Anywhere in one turn of values that `sweep` through all the cycles: at 0, or if that is far, at a row."""
        start = np.where(np.abs(rest[:, :1]) > 100 * np.abs(sweep), rest[:, :1], 0.0)
        return sweep / self.cycles * self.random.uniform(-0.5, 0.5, self.cycles.shape) - start

    def _shift(self, rest: Matrix) -> Matrix:
        """What to add to values that vary, to bring them through 0 at a row or beyond an end."""
        finite = np.where(np.isfinite(rest), rest, np.nan)
        low, high = (
            np.fmin.reduce(finite, axis=1, keepdims=True),
            np.fmax.reduce(finite, axis=1, keepdims=True),
        )
        first, second = rest[:, :1], rest[:, 1:2]
        if self._shifts:
            inside = self._either(0.6, second, low + (high - low) * self.random.random(low.shape))
            share = 0.4
        else:
            inside, share = first + (second - first) * self._signed(1e-3, 0.3), 0.65
        self._shifts += 1
        away = (high - low) * self._signed(0.01, 30)
        outside = self._either(
            0.5, np.where(away > 0, high, low) + away, self._size(rest) * self._signed(0.2, 5, 0.7)
        )
        return -self._either(1.0 if self._in_wave else share, inside, outside)

    def _product(self, factors: list[tuple[float, Expression]], want: Matrix | None, angle: bool) -> None:
        """The last factor to be drawn gives the product its size."""
        while unknown := [each for each in factors if not self._is_known(each[1])]:
            power, factor = min(unknown, key=lambda each: self._turn(each[1]))
            if want is None or any(self._lacking(other) - self._lacking(factor) for _, other in unknown):
                self.draw(factor)
                continue
            rest = math.prod(self._value(f) ** p for p, f in factors if self._is_known(f))
            self.draw(factor, (want / self._size(rest, angle)) ** power, angle and self._varies(factor))

    def _power(self, base: Expression, exponent: Expression, want: Matrix | None) -> None:
        if not self._is_known(exponent):
            if self._varies(exponent):  # a^x is exp(x log a).
                return self.draw(call("exp", exponent * call("log", base)))
            target = self._signed(0.2, 6, 0.4)
            if self._is_known(base) and self._varies(base):
                steep = self._signed(0.1, 10) / self._size(np.log(np.abs(self._value(base))), spread=True)
                target = self._either(0.5, target, steep)
            self.draw(exponent, target)
        if self._varies(exponent):
            return self.draw(base, np.exp(self._signed(0.05, 20) / self._size(self._value(exponent))))
        if want is not None:
            want = np.abs(want) ** (1 / self._value(exponent)) * self._signed(1, 1, 0.1)
        return self.draw(base, want)

    def _turn(self, x: Expression) -> tuple[bool, bool]:
        """Operands go first if they need no wish to have a size, and then if they vary."""
        return not self._has_scale(x), not self._varies(x)

    def _has_scale(self, x: Expression) -> bool:
        if self._is_known(x) or not self._varies(x):
            return self._is_known(x)
        if x.operation in ("*", "/"):
            return all(map(self._has_scale, x.operands))
        if x.operation in ("+", "-", *EXTREMES):
            return any(map(self._has_scale, x.operands))
        return self._has_scale(x.operands[0]) if x.operation in ("^", "sqrt", "abs", "negate") else True

    def _size(self, values: Any, spread: bool = False) -> Any:
        """Of values that vary: at a row, or from one row to another, so that it holds wherever their origin is."""
        if np.ndim(values) < 2 or values.shape[1] == 1:
            return values
        finite = np.where(np.isfinite(values), values, np.nan)
        whole = np.fmax.reduce(finite, axis=1, keepdims=True) - np.fmin.reduce(finite, axis=1, keepdims=True)
        if spread:
            return whole
        first, second = values[:, :1], values[:, 1:2]
        size = np.abs(
            second if self._shifts else self._either(0.6, first, self._either(0.5, second - first, whole))
        )
        return np.where((size > 0) & (size < np.inf), size, whole)

    def _limited(self, name: str, values: Any) -> Matrix:
        low, high = self.limits[name]
        values = np.broadcast_to(values, self.cycles.shape)
        if math.isfinite(high - low):
            shares = self.random.random(values.shape)
            other = low + (high - low) * shares
            other = self._either(0.5, other, low * (high / low) ** shares) if low * high > 0 else other
        else:
            other = low + np.abs(values) if math.isfinite(low) else high - np.abs(values)
        for candidate in (-values, values):
            other = np.where((low <= candidate) & (candidate <= high), candidate, other)
        return other

    def _signed(self, least: float, most: float, negative: float = 0.5) -> Matrix:
        """Even in the logarithm of their size."""
        sizes, signs = self.random.random((2, *self.cycles.shape))
        return least * (most / least) ** sizes * np.where(signs < negative, -1.0, 1.0)

    def _either(self, share: float, first: Any, second: Any) -> Matrix:
        return np.where(self.random.random(self.cycles.shape) < share, first, second)

    def _lacking(self, x: Expression) -> set[str]:
        return {name for name in x.columns if name not in self.known and name not in self.inputs}

    def _is_known(self, x: Expression) -> bool:
        return not self._lacking(x)

    def _varies(self, x: Expression) -> bool:
        return not self.inputs.keys().isdisjoint(x.columns)

    def _value(self, x: Expression) -> Any:
        return np.asarray(x.evaluate({**self.inputs, **self.known}), float)


def cycles_in(x: Vector, residuals: Vector, random: np.random.Generator, count: int) -> Vector:
    """Numbers of cycles over the range of x: half from peaks of the periodogram, and all below the Nyquist limit."""
    distinct = len(np.unique(x))
    most, cells = max(distinct - 1, 2) / 2, 16 * distinct
    places = np.rint((x - x.min()) / (np.ptp(x) or 1) * cells).astype(np.intp)
    power = np.abs(np.fft.rfft(np.bincount(places, residuals), 4 * cells))[: int(4 * most) + 1]
    peaks = 1 + np.flatnonzero((power[1:-1] >= power[:-2]) & (power[1:-1] >= power[2:]))
    anywhere = 0.1 * (10 * most) ** random.random(count)
    if not len(peaks):
        return anywhere
    strongest = peaks[np.argsort(-power[peaks], kind="stable")[:6]] / 4
    near = strongest[(len(strongest) * random.random(count) ** 2).astype(np.intp)] + 0.15 * random.normal(
        size=count
    )
    return np.where(random.random(count) < 0.5, np.minimum(np.abs(near), most), anywhere)
