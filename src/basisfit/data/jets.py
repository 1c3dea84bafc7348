"""The chain rule to any order, by arithmetic on truncated Taylor series."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from basisfit.data.expression import COMPARISONS, EXTREMES, FUNCTIONS, LINE_SHAPES, Expression, faddeeva

#: The coefficient, on each row, of each product of powers of the steps along the columns. Absent ones are 0.
Jet = dict[tuple[int, ...], Any]


@dataclass(frozen=True)
class Jets:
    """Series in these columns, each cut off above its order."""

    columns: tuple[str, ...]
    orders: tuple[int, ...]

    @property
    def zero(self) -> tuple[int, ...]:
        return (0,) * len(self.orders)

    def moves(self, x: Expression) -> bool:
        return not set(x.columns).isdisjoint(self.columns)

    def of(self, x: Expression, columns: Mapping[str, Any]) -> Jet:
        if not self.moves(x) or x.operation in COMPARISONS:
            return {self.zero: x.evaluate(columns)}
        if x.operation == "column":
            return {self.zero: columns[x.name], tuple(int(name == x.name) for name in self.columns): 1.0}
        first, *others = (self.of(operand, columns) for operand in x.operands)
        match x.operation:
            case "negate":
                return _scaled(first, -1.0)
            case "+" | "-":
                return _sum([first, *(_scaled(other, float(f"{x.operation}1")) for other in others)])
            case "*":
                return reduce(self.product, others, first)
            case "/":
                return reduce(self.product, (self._power(other, -1.0) for other in others), first)
            case "^" if len(others[0]) == 1:
                return self._power(first, others[0][self.zero])
            case "^":
                return self._function("exp", self.product(others[0], self._function("log", first)))
            case name if name in EXTREMES:
                return reduce(lambda a, b: self._extreme(name, a, b), others, first)
            case name if name in LINE_SHAPES:
                w = self.composed(_sum([first, _scaled(others[0], 1j)]), _faddeeva_derivative)
                return {powers: (np.real if name == "voigt" else np.imag)(v) for powers, v in w.items()}
        return self._function(x.operation, first)

    def derivative(self, x: Expression, columns: Mapping[str, Any]) -> Any:
        """Of x, to each of the orders at once."""
        return self.of(x, columns).get(self.orders, 0.0) * math.prod(map(math.factorial, self.orders))

    def _extreme(self, name: str, a: Jet, b: Jet) -> Jet:
        first = EXTREMES[name](a[self.zero], b[self.zero]) != b[self.zero]
        return {powers: np.where(first, a.get(powers, 0.0), b.get(powers, 0.0)) for powers in a | b}

    def product(self, a: Jet, b: Jet) -> Jet:
        found: Jet = {}
        for i, left in a.items():
            for j, right in b.items():
                powers = tuple(map(sum, zip(i, j, strict=True)))
                if all(power <= order for power, order in zip(powers, self.orders, strict=True)):
                    found[powers] = found.get(powers, 0.0) + left * right
        return found

    def change(self, jet: Jet) -> Jet:
        """The series less its value."""
        return {powers: value for powers, value in jet.items() if any(powers)}

    def chain_rule(
        self, changes: list[Jet], so_far: Jet | None = None
    ) -> Iterator[tuple[tuple[int, ...], Any]]:
        """Each α with the weight of ∂^α f in the wanted derivative of f, whose inputs have these changes."""
        if so_far is None:
            so_far = {self.zero: float(math.prod(map(math.factorial, self.orders)))}
        if not changes:
            if self.orders in so_far:
                yield (), so_far[self.orders]
            return
        order = 0
        while so_far:
            for orders, weight in self.chain_rule(changes[1:], so_far):
                yield (order, *orders), weight / math.factorial(order)
            order, so_far = order + 1, self.product(so_far, changes[0])

    def composed(self, jet: Jet, derivative: Callable[[Any, int], Any]) -> Jet:
        """f(jet), given f's derivative of each order at a value."""
        change, value = self.change(jet), np.asarray(jet[self.zero] + 0.0)
        parts: list[Jet] = []
        power: Jet = {self.zero: 1.0}
        while power:
            parts.append(_scaled(power, derivative(value, len(parts)) / math.factorial(len(parts))))
            power = self.product(power, change)
        return _sum(parts)

    def _power(self, jet: Jet, exponent: Any) -> Jet:
        return self.composed(jet, lambda u, n: _power_derivative(u, exponent, n))

    def _function(self, name: str, jet: Jet) -> Jet:
        return self.composed(jet, lambda u, n: _DERIVATIVES[name](u, n) if n else FUNCTIONS[name](u))


NO_JETS = Jets((), ())


def _scaled(jet: Jet, factor: Any) -> Jet:
    return {powers: value * factor for powers, value in jet.items()}


def _sum(jets: list[Jet]) -> Jet:
    return {
        powers: sum(jet.get(powers, 0.0) for jet in jets) for powers in {p: 0 for jet in jets for p in jet}
    }


def _power_derivative(u: Any, exponent: Any, n: int) -> Any:
    falling = math.prod(exponent - k for k in range(n))
    return np.where(falling == 0, 0.0, falling * u ** (exponent - n))  # x² has a third derivative at 0.


def _sine_derivative(u: Any, n: int) -> Any:
    return (np.cos(u) if n % 2 else np.sin(u)) * (-1) ** (n // 2)


def _tangent_derivative(t: Any, sign: int, n: int) -> Any:
    """Of tan or tanh, whose value is t and whose slope is 1 ± t²."""
    polynomial = np.polynomial.Polynomial([0, 1])
    for _ in range(n):
        polynomial = polynomial.deriv() * np.polynomial.Polynomial([1, 0, sign])
    return polynomial(t)


def _faddeeva_derivative(z: Any, n: int) -> Any:
    found = [w := faddeeva(z), 2j / math.sqrt(math.pi) - 2 * z * w]
    for k in range(1, n):
        found.append(-2 * (z * found[k] + k * found[k - 1]))
    return found[n]


#: The derivative of order n ≥ 1.
_DERIVATIVES: dict[str, Callable[[Any, int], Any]] = {
    "log": lambda u, n: _power_derivative(u, -1.0, n - 1),
    "log10": lambda u, n: _power_derivative(u, -1.0, n - 1) / math.log(10),
    "sqrt": lambda u, n: _power_derivative(u, 0.5, n),
    "exp": lambda u, n: np.exp(u),
    "abs": lambda u, n: np.sign(u) if n == 1 else 0.0,
    "sin": _sine_derivative,
    "cos": lambda u, n: _sine_derivative(u, n + 1),
    "tan": lambda u, n: _tangent_derivative(np.tan(u), 1, n),
    "tanh": lambda u, n: _tangent_derivative(np.tanh(u), -1, n),
    "atan": lambda u, n: _power_derivative(u - 1j, -1, n - 1).imag,
    "erf": lambda u, n: np.polynomial.Hermite.basis(n - 1)(-u) * np.exp(-u * u) * (2 / math.sqrt(math.pi)),
    "log1p": lambda u, n: _power_derivative(1 + u, -1.0, n - 1),
    "log2": lambda u, n: _power_derivative(u, -1.0, n - 1) / math.log(2),
}
