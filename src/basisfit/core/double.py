"""Arrays with about 30 digits, each entry the sum of two floats. `longdouble` is not portable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]


class Double:
    """The numbers high + low, where low is below the rounding error of high."""

    __slots__ = ("high", "low")
    __array_ufunc__ = None  # Keeps NumPy from treating a Double as one object.

    def __init__(self, high: Floats, low: Floats) -> None:
        self.high, self.low = high, low

    @staticmethod
    def of(values: "Double | Floats") -> "Double":
        return values if isinstance(values, Double) else Double(values, np.zeros(values.shape))

    @staticmethod
    def sum(a: Any, b: Any) -> "Double":
        """a + b without error (Knuth)."""
        high = a + b
        part = high - a
        return Double(high, (a - (high - part)) + (b - part))

    @staticmethod
    def join(parts: "Sequence[Double]", axis: int = 0) -> "Double":
        highs, lows = [part.high for part in parts], [part.low for part in parts]
        return Double(np.concatenate(highs, axis), np.concatenate(lows, axis))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.high.shape

    @property
    def T(self) -> "Double":
        return Double(self.high.T, self.low.T)

    def reshape(self, *shape: Any) -> "Double":
        return Double(self.high.reshape(*shape), self.low.reshape(*shape))

    def transpose(self, axes: tuple[int, ...]) -> "Double":
        return Double(self.high.transpose(axes), self.low.transpose(axes))

    def __len__(self) -> int:
        return len(self.high)

    def __getitem__(self, index: Any) -> "Double":
        return Double(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: "Double") -> None:
        self.high[index], self.low[index] = value.high, value.low

    def __neg__(self) -> "Double":
        return Double(-self.high, -self.low)

    def __add__(self, other: Any) -> "Double":
        if not isinstance(other, Double):
            total = Double.sum(self.high, other)
            return _normalised(total.high, total.low + self.low)
        total = Double.sum(self.high, other.high)
        return _normalised(total.high, total.low + self.low + other.low)

    def __sub__(self, other: Any) -> "Double":
        return self + -other

    def __mul__(self, other: Any) -> "Double":
        """Dekker's product."""
        a, b = self.high, other.high if isinstance(other, Double) else other
        (a1, a2), (b1, b2) = _halves(a), _halves(b)
        high = a * b
        low = ((a1 * b1 - high) + a1 * b2 + a2 * b1) + a2 * b2 + self.low * b
        return _normalised(high, low + a * other.low if isinstance(other, Double) else low)

    def __matmul__(self, other: "Double") -> "Double":
        return Sliced(self, axis=-1).times(Sliced(other, axis=-2))


class Sliced:
    """A matrix cut into slices of so few bits that BLAS multiplies the leading ones without rounding.

    This is Ozaki's scheme. The slices are aligned along `axis`, which the product sums over, or
    everywhere if that is None, so that the transpose can share them.
    """

    __slots__ = ("first", "rest", "second", "whole")

    def __init__(self, matrix: Double, axis: int | None) -> None:
        length = max(matrix.shape) if axis is None else matrix.shape[axis]
        bits = (51 - length.bit_length()) // 2
        largest = np.maximum.reduce(np.abs(matrix.high), axis, keepdims=True, initial=0.0)
        pivot = np.ldexp(1.5, np.frexp(largest)[1] + (52 - bits))
        self.whole = matrix.high
        self.first = (matrix.high + pivot) - pivot
        remainder = matrix.high - self.first
        pivot *= 2.0**-bits
        self.second = (remainder + pivot) - pivot
        self.rest = (remainder - self.second) + matrix.low

    def times(self, other: "Sliced", transposed: bool = False) -> Double:
        a1, a2, a3 = self.first, self.second, self.rest
        if transposed:
            a1, a2, a3 = a1.T, a2.T, a3.T
        exact = Double.sum(a1 @ other.first, a1 @ other.second + a2 @ other.first)
        small = a1 @ other.rest + a2 @ (other.second + other.rest) + a3 @ other.whole
        return Double.sum(exact.high, exact.low + small)


def _halves(a: Any) -> tuple[Any, Any]:
    scaled = a * 134217729.0  # 2²⁷ + 1
    high = scaled - (scaled - a)
    return high, a - high


def _normalised(high: Floats, low: Floats) -> Double:
    total = high + low
    return Double(total, low - (total - high))
