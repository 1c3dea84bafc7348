"""Algebra on expressions: building them, their slopes, the names that they are linear in, and quick evaluation.

Here a column is any variable. Results share nodes with what they came from, so nodes are remembered by identity.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from basisfit.data.expression import OPERATIONS, Expression

ZERO, ONE = Expression.of(0), Expression.of(1)
#: The key, among `linear_parts`, of the part that no name multiplies.
REST = ""
WAVES = ("sin", "cos", "tan")


def call(function: str, *operands: Expression | float) -> Expression:
    return Expression(function, tuple(map(Expression.of, operands)))


def substituted(x: Expression, values: Mapping[str, Expression]) -> Expression:
    if x.operation == "column":
        return values.get(x.name, x)
    if values.keys().isdisjoint(x.columns):
        return x
    return Expression(x.operation, tuple([substituted(operand, values) for operand in x.operands]))


def slope(x: Expression, name: str) -> Expression:
    """∂x / ∂name. At a kink it is the slope on one side, and a step has none."""
    known: dict[int, Expression] = {}

    def of(node: Expression) -> Expression:
        if name not in node.columns:
            return ZERO
        if id(node) not in known:
            known[id(node)] = _chain_rule(node, list(map(of, node.operands))) if node.operands else ONE
        return known[id(node)]

    return of(x)


def gradient(x: Expression, names: Sequence[str]) -> list[Expression]:
    """The slope along each name, from the top down, so that what the names share is worked out once."""
    below: dict[int, Expression] = {}

    def visit(node: Expression) -> None:
        if id(node) not in below and not set(names).isdisjoint(node.columns):
            for operand in node.operands:
                visit(operand)
            below[id(node)] = node

    visit(x)
    along, found = {id(x): ONE}, dict.fromkeys(names, ZERO)
    for node in reversed(below.values()):
        if node.operation == "column":
            found[node.name] += along[id(node)]
        for i, operand in enumerate(node.operands):
            if id(operand) in below:
                alone = [along[id(node)] if k == i else ZERO for k in range(len(node.operands))]
                along[id(operand)] = along.get(id(operand), ZERO) + _chain_rule(node, alone)
    return list(found.values())


def _chain_rule(x: Expression, slopes: list[Expression]) -> Expression:
    (u, *others), (du, *d_others) = x.operands, slopes
    match x.operation:
        case "negate":
            return -du
        case "+" | "-":
            return du + sum(d_others, ZERO) if x.operation == "+" else du - sum(d_others, ZERO)
        case "*":
            factors = x.operands
            return sum(
                (math.prod((*factors[:i], *factors[i + 1 :]), start=d) for i, d in enumerate(slopes)), ZERO
            )
        case "/":
            falls = sum((d / v for v, d in zip(others, d_others, strict=True)), ZERO)
            return reduce(Expression.__truediv__, others, du) - falls * x
        case "^":
            (v,), (dv,) = others, d_others
            lower = Expression.of(v.value - 1) if v.operation == "number" else v - 1
            return v * du * u**lower + dv * call("log", u) * x
        case "min" | "max":
            for v, dv in zip(others, d_others, strict=True):
                first = call("<" if x.operation == "min" else ">", u, v)
                u, du = call(x.operation, u, v), du * first + dv * (1 - first)
            return du
        case "voigt" | "dispersion":  # w′ = 2i / √π − 2zw, at z = u + iv.
            (v,), (dv,) = others, d_others
            real, imaginary = call("voigt", u, v), call("dispersion", u, v)
            a, b = 2 * (v * imaginary - u * real), 2 / math.sqrt(math.pi) - 2 * (u * imaginary + v * real)
            return du * a - dv * b if x.operation == "voigt" else du * b + dv * a
    return _SLOPES[x.operation](u, du, x) if x.operation in _SLOPES else ZERO


#: The slope of f = function(u), given that of u.
_SLOPES: dict[str, Callable[[Expression, Expression, Expression], Expression]] = {
    "log": lambda u, du, f: du / u,
    "log10": lambda u, du, f: du / math.log(10) / u,
    "log2": lambda u, du, f: du / math.log(2) / u,
    "log1p": lambda u, du, f: du / (1 + u),
    "sqrt": lambda u, du, f: du / 2 / f,
    "exp": lambda u, du, f: du * f,
    "abs": lambda u, du, f: du * (call(">", u, 0) - call("<", u, 0)),
    "sin": lambda u, du, f: du * call("cos", u),
    "cos": lambda u, du, f: -du * call("sin", u),
    "tan": lambda u, du, f: du * (1 + f**2),
    "atan": lambda u, du, f: du / (1 + u**2),
    "tanh": lambda u, du, f: du * (1 - f**2),
    "erf": lambda u, du, f: 2 / math.sqrt(math.pi) * du * call("exp", -(u**2)),
}


def linear_parts(x: Expression, names: Collection[str]) -> dict[str, Expression] | None:
    """x as Σ name · part + the REST, where no part holds any of the names. None if it is not of that form."""
    holds = [any(name in names for name in operand.columns) for operand in x.operands]
    if x.operation == "column" and x.name in names:
        return {x.name: ONE}
    if not any(holds):
        return {REST: x}
    if x.operation in ("+", "-", "negate"):
        total: dict[str, Expression] = {}
        for i, operand in enumerate(x.operands):
            if (parts := linear_parts(operand, names)) is None:
                return None
            added = x.operation == "+" or (x.operation == "-" and i == 0)
            for name, part in parts.items():
                total[name] = total.get(name, ZERO) + part if added else total.get(name, ZERO) - part
        return total
    place = holds.index(True)
    if sum(holds) > 1 or not (x.operation == "*" or (x.operation == "/" and place == 0)):
        return None
    if (parts := linear_parts(x.operands[place], names)) is None:
        return None
    join = Expression.__mul__ if x.operation == "*" else Expression.__truediv__
    before, after = x.operands[:place], x.operands[place + 1 :]
    return {name: reduce(join, [*before, part, *after]) for name, part in parts.items()}


class Tape:
    """Lists of expressions as one run of NumPy calls, in which nothing is worked out twice."""

    def __init__(self, *stages: Sequence[Expression]) -> None:
        self._slots: dict[Any, int] = {}
        self._blank: list[Any] = []
        self._variables: dict[str, int] = {}
        self._steps: list[list[tuple[int, Any, tuple[int, ...]]]] = []
        self._results: list[list[int]] = []
        seen: dict[int, int] = {}
        for stage in stages:
            self._steps.append([])
            self._results.append([self._slot_of(x, seen) for x in stage])

    def _slot_of(self, x: Expression, seen: dict[int, int]) -> int:
        if id(x) in seen:
            return seen[id(x)]
        if x.operation == "column":
            slot = self._variables[x.name] = self._slot(x.name, None)
        elif x.operation == "number":
            slot = self._slot(x.value, np.float64(x.value))
        else:
            slot, *others = [self._slot_of(operand, seen) for operand in x.operands]
            if x.operation == "^" and x.operands[1] == Expression.of(2):
                slot = self._step("*", slot, slot)
            elif others:
                slot = reduce(lambda a, b: self._step(x.operation, a, b), others, slot)
            else:
                slot = self._step(x.operation, slot)
        seen[id(x)] = slot
        return slot

    def _slot(self, key: Any, value: Any) -> int:
        if key not in self._slots:
            self._slots[key] = len(self._blank)
            self._blank.append(value)
        return self._slots[key]

    def _step(self, operation: str, *operands: int) -> int:
        if (key := (operation, *operands)) not in self._slots:
            self._steps[-1].append((self._slot(key, None), OPERATIONS[operation], operands))
        return self._slots[key]

    def blank(self) -> list[Any]:
        """The memory of one run."""
        return self._blank.copy()

    def run(self, stage: int, memory: list[Any], variables: Mapping[str, Any]) -> list[Any]:
        """The values of a stage, after those before it. The caller silences NumPy's warnings."""
        for name, value in variables.items():
            if name in self._variables:
                memory[self._variables[name]] = value
        for slot, function, operands in self._steps[stage]:
            memory[slot] = function(*[memory[operand] for operand in operands])
        return [memory[slot] for slot in self._results[stage]]
