"""How far rounding can move a tree's value in float32, by running error analysis (Higham 2002, section 3.3).

Each operation passes on the errors of its operands, and adds half a unit in its own last place. So the bound holds
whether or not a compiler fuses multiplications with additions.
"""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from basisfit.core import tree
from basisfit.core.arrays import Vector, spans
from basisfit.core.tree import Apply, Branch, Cell, Element, Index, Level, Named, Node, Total
from basisfit.data.expression import OPERATIONS, quoted
from basisfit.present.arithmetic.arguments import Argument, undone
from basisfit.present.arithmetic.stable import StableSum
from basisfit.result.estimate import Estimate
from basisfit.result.scale import Scale

#: The bound is the largest at this many points, or at fewer where they would take more operations than this.
POINTS, MOST_WORK = 50_000, 3e7
#: A library's functions may be off by this many half-units in the last place.
LIBRARY_ERROR = 4


class Rounded(NamedTuple):
    value: Any
    error: Any


def error_bounds(estimate: Estimate, curve: StableSum, scale: Scale, error: float) -> tuple[float, float]:
    """The most that rounding adds, and the most with the curve's own `error`, on this scale.

    They hold over the fitted range of each input, whose own rounding counts too. An overflow makes them infinite.
    """
    whole = tree.add(curve.constant, *(node for _, node in curve.parts))
    left, work = Argument("left side"), _work(whole)
    count = int(np.clip(MOST_WORK / work, 50, POINTS))
    points, worst = _points(estimate, curve.inputs, count), np.zeros(2)
    with np.errstate(all="ignore"):
        for part in spans(count, max(1, 4_000_000 // work)):
            inputs = {x: Rounded(at[part], _half_unit(at[part])) for x, at in points.items()}
            value, rounding = _Analysis(inputs).of(whole, {})
            for i, added in enumerate((0.0, error)):
                errors = _Analysis({left: Rounded(value, rounding + added)}).of(undone(scale, left), {}).error
                # A computed column need not be defined all over the box.
                errors = np.where(np.isnan(value), 0, np.where(np.isnan(errors), np.inf, errors))
                worst[i] = max(worst[i], errors.max())
    return float(worst[0]), float(worst[1])


def _work(node: Node) -> int:
    """About how many operations one value takes."""
    counters = {each.counter for each in tree.walk([node]) if isinstance(each, Total)}
    return 1 + sum(math.prod(i.count for i in each.indices if i in counters) for each in tree.walk([node]))


def _points(estimate: Estimate, inputs: tuple[Argument, ...], count: int) -> dict[Argument, Vector]:
    """Corners of the box, points by the knots, and the rest at random. A text level is its position."""
    rng, points = np.random.default_rng(0), {}
    for x in inputs:
        if x.kind == "label":
            points[x] = rng.choice(len(x.levels) if x.is_text else np.array(x.levels, float), count)
            continue
        low, high = estimate.facts.ranges.get(key := quoted(x.name), (0.0, 0.0))
        marks = [s.landmarks(s.inputs.index(key)) for s in estimate.design.spaces if key in s.inputs]
        special = rng.choice([low, high], count // 8), rng.choice(np.concatenate([[low], *marks]), count // 8)
        below = np.nextafter(special[1], -np.inf)  # A cell's polynomial rounds most at its far end.
        points[x] = np.concatenate([*special, below, rng.uniform(low, high, count)])[:count].clip(low, high)
    return points


def _half_unit(value: Any) -> Any:
    return np.spacing(np.abs(value).astype(np.float32)).astype(float) / 2


def _stored(value: Any) -> Rounded:
    return Rounded(value, np.abs(np.asarray(value, np.float32) - np.asarray(value, float)))


class _Analysis:
    """Rows lie along the last axis, and the counter of each open sum along one before it."""

    def __init__(self, inputs: Mapping[Argument, Rounded]) -> None:
        self._inputs, self._known = inputs, dict[Any, Rounded]()

    def of(self, node: Node, axes: Mapping[Index, int]) -> Rounded:
        if not isinstance(node, Branch):
            return _stored(np.float64(node))
        if (key := (node, *map(axes.get, node.indices))) not in self._known:
            self._known[key] = self._branch(node, axes)
        return self._known[key]

    def _branch(self, node: Branch, axes: Mapping[Index, int]) -> Rounded:
        match node:
            case Argument():
                return self._inputs[node]
            case Named(_, value):
                return self.of(value, axes)
            case Cell():
                return Rounded(node.edges.values.searchsorted(self.of(node.x, axes).value, "right"), 0.0)
            case Level():
                x, levels = self.of(node.x, axes).value, node.levels.values
                return Rounded(x if levels.dtype == object else np.abs(x[..., None] - levels).argmin(-1), 0.0)
            case Index(_, count):
                return Rounded(np.arange(count).reshape(-1, *[1] * axes[node]), 0.0)
            case Element(array, place):
                return _stored(
                    array.values[tuple(self.of(i, axes).value if isinstance(i, Index) else i for i in place)]
                )
            case Total(_, counter, body):
                return self._total(counter, body, {**axes, counter: len(axes) + 1})
        assert isinstance(node, Apply)
        operands = [self.of(operand, axes) for operand in node.operands]
        if node.operation in ("+", "-", "*", "/"):
            return reduce(lambda a, b: _arithmetic(node.operation, a, b), operands)
        return _function(node.operation, operands)

    def _total(self, counter: Index, body: Node, axes: Mapping[Index, int]) -> Rounded:
        values, errors, _ = np.broadcast_arrays(*self.of(body, axes), self.of(counter, axes).value)
        running = values.cumsum(axis=0)
        return Rounded(running[-1], (errors + np.minimum(_half_unit(running), np.abs(values))).sum(axis=0))


def _arithmetic(operation: str, a: Rounded, b: Rounded) -> Rounded:
    value = OPERATIONS[operation](a.value, b.value)
    if operation == "*":
        error = np.abs(a.value) * b.error + (np.abs(b.value) + b.error) * a.error
    elif operation == "/":
        error = (a.error + np.abs(value) * b.error) / np.maximum(np.abs(b.value) - b.error, 0)
    else:
        error = a.error + b.error
    return Rounded(value, error + _half_unit(value))


def _function(name: str, operands: list[Rounded]) -> Rounded:
    a, b = operands[0], operands[-1]
    if name == "negate":
        return Rounded(-a.value, a.error)
    if name == "clip":
        return Rounded(
            np.clip(a.value, -b.value, b.value), (np.abs(a.value) < b.value + a.error) * a.error + b.error
        )
    if name in ("fmod", "mod"):  # The period's error counts once for each turn.
        error = (
            a.error + b.error * (np.abs(a.value / b.value) + 2) + _half_unit(2 * b.value) * (name == "mod")
        )
        return Rounded(getattr(np, name)(a.value, b.value), error)
    function: Any = OPERATIONS[name]
    values = [each.value for each in operands]
    value = function(*values)
    error = LIBRARY_ERROR * _half_unit(value)
    for i, each in enumerate(operands):
        up, down = (
            function(*values[:i], each.value + move, *values[i + 1 :]) for move in (each.error, -each.error)
        )
        error = error + np.fmax(np.abs(up - value), np.abs(down - value))
    return Rounded(value, error)
