"""An equation with its input counted from another origin, wherever a parameter can take up the difference.

Far from x = 0, the a of a·exp(−x / tau) overflows, and the p of sin(w·x + p) follows w so closely that neither can
be found. Their like at the first row have no such trouble, and give the same curves.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from basisfit.data.algebra import REST, WAVES, ZERO, call, linear_parts, slope, substituted
from basisfit.data.expression import Expression

#: In the formulas of a `Moved`, this stands for the origin.
ORIGIN = "#origin"
_ORIGIN, _PRODUCTS = Expression.column(ORIGIN), ("*", "/", "negate")

#: Whether a name may take up a difference that depends on these expressions, and whether that only scales it.
MayAbsorb = Callable[[str, Collection[Expression], bool], bool]


class Moved(NamedTuple):
    right: Expression
    #: Each parameter that has a new meaning, in terms of the new ones. The opposite origin undoes this.
    written: Mapping[str, Expression]


def moved(right: Expression, x: str, may_absorb: MayAbsorb) -> Moved:
    """Shifts go first, since an exponent that has one needs no factor."""
    written: dict[str, Expression] = {}
    for rule in (_shifted, _scaled):
        for node in dict.fromkeys(node for node in _nodes(right) if node.operands and x in node.columns):
            elsewhere = {x, ORIGIN, *_replaced(right, node, ZERO).columns}
            own = [name for name in node.columns if name not in elsewhere]
            if own and node in _nodes(right) and (found := rule(node, x, own, may_absorb)):
                step = {name: _wrapped(value, name, right) for name, value in found.written.items()}
                written = step | {name: substituted(value, step) for name, value in written.items()}
                right = _replaced(right, node, found.right)
    return Moved(right, written)


def _shifted(node: Expression, x: str, own: list[str], may_absorb: MayAbsorb) -> Moved | None:
    """w·x + p. In x − m and the like the slope is known, and nothing is gained."""
    for name in own if node.operation in ("+", "-") else ():
        parts = linear_parts(node, [x, name]) or {}
        if (
            parts.get(x, ZERO).columns
            and not parts[name].columns
            and _through_zero(node, x)
            and may_absorb(name, [parts[x]], False)
        ):
            return Moved(
                _counted(node, x), {name: Expression.column(name) - parts[x] * _ORIGIN / parts[name]}
            )
    return None


def _scaled(node: Expression, x: str, own: list[str], may_absorb: MayAbsorb) -> Moved | None:
    """A product of exp(k·x) or b^x and of a factor such as a, (a − c) or (a·cos(w·x) + b·sin(w·x))."""
    factors = list(_factors(node, 1))
    if not (rates := [rate * power for f, power in factors if (rate := _rate(f, x)) is not None]):
        return None
    for factor, power in factors:
        alone = [name for name in own if sum(name in f.columns for f, _ in factors) == 1]
        names = [n for n in alone if n in factor.columns and linear_parts(factor, [n]) is not None]
        if not names or (parts := linear_parts(factor, names)) is None:
            continue
        rest = parts.get(REST, ZERO) / parts[names[0]]
        gain, pure = call("exp", -sum(rates, ZERO) * power * _ORIGIN), rest == ZERO
        fixed = pure or (len(names) == 1 and x not in rest.columns)
        if fixed and all(may_absorb(name, [gain, rest], pure) for name in names):
            written = {name: (Expression.column(name) + rest) * gain - rest for name in names}
            return Moved(_with_rates_counted(node, x), written)
    return None


def _with_rates_counted(node: Expression, x: str) -> Expression:
    if node.operation in _PRODUCTS:
        return Expression(node.operation, tuple([_with_rates_counted(each, x) for each in node.operands]))
    return node if _rate(node, x) is None else _counted(node, x)


def _factors(node: Expression, power: int) -> Iterator[tuple[Expression, int]]:
    if node.operation not in _PRODUCTS:
        yield node, power
        return
    for i, operand in enumerate(node.operands):
        yield from _factors(operand, -power if i and node.operation == "/" else power)


def _rate(factor: Expression, x: str) -> Expression | None:
    """k, if the factor is exp(k·x)."""
    if factor.operation not in ("exp", "^") or set(linear_parts(factor.operands[-1], [x]) or ()) != {x}:
        return None
    *base, exponent = factor.operands
    if any(x in each.columns for each in base):
        return None
    return math.prod((call("log", each) for each in base), start=slope(exponent, x))


def _through_zero(node: Expression, x: str) -> bool:
    """Whether no part of a sum counts x from a place of its own already."""
    if node.operation in ("+", "-"):
        return all(_through_zero(operand, x) for operand in node.operands)
    return x not in node.columns or set(linear_parts(node, [x]) or ()) == {x}


def _wrapped(value: Expression, name: str, right: Expression) -> Expression:
    """A phase goes within half a turn of 0."""
    angles = {node.operands[0] for node in _nodes(right) if node.operation in WAVES and name in node.columns}
    if len(angles) != 1 or name in _replaced(right, angle := angles.pop(), ZERO).columns:
        return value
    rate = slope(angle, name)
    return value if rate.columns else 2 * call("atan", call("tan", rate * value / 2)) / rate


def _counted(node: Expression, x: str) -> Expression:
    return substituted(node, {x: Expression.column(x) - _ORIGIN})


def _nodes(x: Expression) -> Iterator[Expression]:
    """From the leaves up."""
    for operand in x.operands:
        yield from _nodes(operand)
    yield x


def _replaced(x: Expression, old: Expression, new: Expression) -> Expression:
    if x == old:
        return new
    if not x.operands:
        return x
    return Expression(x.operation, tuple([_replaced(operand, old, new) for operand in x.operands]))
