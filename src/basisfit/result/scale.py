"""Undoing a computed left side, such as log(y) or I(1 / T).

The left side is monotone, so undoing it carries quantiles over: the curve becomes the median, and not the mean.
"""

import math
from dataclasses import KW_ONLY
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.record import record
from basisfit.data.algebra import call, slope
from basisfit.data.expression import Expression, quoted
from basisfit.data.recipe import Recipe
from basisfit.errors import BasisfitError
from basisfit.noise.families import Family
from basisfit.result.estimate import Estimate

#: What each step of undoing is applied to.
VALUE = Expression.column("value")


class Step(NamedTuple):
    """The inverse of one operation, which is monotone where VALUE lies between these."""

    inverse: Expression
    low: float = -math.inf
    high: float = math.inf

    def __call__(self, values: Any) -> Any:
        return self.inverse.evaluate({VALUE.name: values})


@record
class Scale:
    """What results are given as: `quantity`, which the `steps` make of the formula's `left` side."""

    left: Expression
    quantity: Expression
    steps: tuple[Step, ...] = ()

    #: What the steps make the curve of the quantity.
    statistic: ClassVar[str] = "median"

    @property
    def curve_text(self) -> str:
        """What the curve itself is of."""
        return self.left.arithmetic()

    def undone(self, values: Vector) -> Vector:
        return reduce(lambda values, step: step(values), self.steps, values)

    def ends(self, lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
        """An interval. An end that the left side can never reach becomes the column's own limit."""
        for step in self.steps:
            a, b = (step(np.clip(end, step.low, step.high)) for end in (lower, upper))
            lower, upper = np.minimum(a, b), np.maximum(a, b)
        return lower, upper

    def applied(self, values: Vector) -> Vector:
        return self.left.evaluate({self.quantity.name: values}) if self.steps else values

    def rates(self, values: Vector) -> Any:
        """How fast the left side changes with the quantity, where the left side has these values."""
        if not self.steps:
            return 1.0
        name = self.quantity.name
        return np.abs(slope(self.left, name).evaluate({name: self.undone(values)}))


@record
class MeanScale(Scale):
    """A family's mean, which is what its link makes of the curve."""

    _: KW_ONLY
    family: Family

    statistic = "mean"

    @property
    def curve_text(self) -> str:
        return self.family.link.of(self.left.arithmetic())

    def undone(self, values: Vector) -> Vector:
        with np.errstate(all="ignore"):
            return self.family.link.mean(values)

    def ends(self, lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
        a, b = (self.undone(np.clip(end, *self.family.domain)) for end in (lower, upper))
        return np.minimum(a, b), np.maximum(a, b)

    def applied(self, values: Vector) -> Vector:
        with np.errstate(all="ignore"):
            return self.family.link(values)

    def rates(self, values: Vector) -> Any:
        with np.errstate(all="ignore"):
            return 1 / np.abs(self.family.link.slope(values, self.undone(values)))


def scale_of(estimate: Estimate, name: str | None) -> Scale:
    """The scale that a user names. None is that of the left side."""
    left, family = estimate.left_side, estimate.facts.family
    if name is not None and not (isinstance(name, str) and name in ("original", "link")):
        raise BasisfitError(
            f'scale must be "original", "link", or None for that of the left side, not {name!r}.'
        )
    if family is not None and name != "link":
        if name is not None and left.operation != "column":
            raise BasisfitError(
                f"a family fits the mean of {left.arithmetic()}, which cannot be undone. Leave out scale=."
            )
        return MeanScale(left, left, (Step(family.model.link.written(VALUE)),), family=family.model)
    if name != "original" or left.operation == "column":
        return Scale(left, left)
    try:
        return _original(estimate, left)
    except _Irreversible as reason:
        raise BasisfitError(
            f"the left side {left.arithmetic()} cannot be undone, since {reason}. Leave out scale=, or fit a left "
            "side that rises or falls steadily with one column, such as its logarithm."
        ) from None


def curve_text(estimate: Estimate) -> str:
    """What the curve is of: the left side, within any link."""
    return scale_of(estimate, None).curve_text


def meaning(estimate: Estimate, scale: Scale) -> str:
    """Words for what undoing the curve gives."""
    name, classes = scale.quantity.title, estimate.recipe.classes
    return (
        f"the probability that {name} is {classes[1]!r}"
        if classes
        else f"the {statistic(estimate, scale)} of {name}"
    )


def statistic(estimate: Estimate, scale: Scale) -> str:
    """What the curve is of its quantity. Undoing a left side that falls turns one tail into the other."""
    if (quantile := estimate.facts.quantile) is None:
        return scale.statistic
    tau = quantile.tau if rises(estimate, scale) else 1 - quantile.tau
    return "median" if tau == 0.5 else f"{tau:g} quantile"


def rises(estimate: Estimate, scale: Scale) -> bool:
    """Whether the quantity rises with the curve."""
    if isinstance(scale, MeanScale):
        return scale.family.link.rising
    low, high = scale.undone(np.array(estimate.facts.ranges[scale.left.text]))
    return bool(low <= high)


def mean_scale(estimate: Estimate, name: str | None) -> MeanScale | None:
    """For an answer that is of the curve itself, unless that stands for a family's mean."""
    if name is not None and not (isinstance(name, str) and name == "link"):
        raise BasisfitError(f'here scale must be "link" or None, not {name!r}.')
    scale = scale_of(estimate, name)
    return scale if isinstance(scale, MeanScale) else None


def can_undo(estimate: Estimate) -> bool:
    try:
        return estimate.facts.family is None and bool(scale_of(estimate, "original").steps)
    except BasisfitError:
        return False


def sigma_units(recipe: Recipe) -> str:
    """Words for the units that the fit's sigma was taken in, where a computed left side leaves a doubt."""
    if (left := recipe.response) is None or left.operation == "column":
        return ""
    if recipe.propagated:
        return f"in the units of {left.columns[0]}, and carried to {left.arithmetic()} to first order"
    return f"in the units of {left.arithmetic()}"


def sigma_rates(estimate: Estimate, values: Vector) -> Any:
    """What carries the sigma of a new observation to the left side, where that has these values."""
    recipe, left = estimate.recipe, estimate.left_side
    if estimate.facts.family is not None:
        return scale_of(estimate, None).rates(values)
    # Format 1 took sigma in the left side's own units.
    if len(left.columns) > 1 or (recipe.sigma and not recipe.propagated):
        return 1.0
    try:
        return _original(estimate, left).rates(values)
    except _Irreversible as reason:
        raise BasisfitError(
            f"sigma cannot be carried to {left.arithmetic()} at new rows, since {reason}. Give weights= instead."
        ) from None


class _Irreversible(Exception):
    """Says why."""


def _original(estimate: Estimate, left: Expression) -> Scale:
    if len(left.columns) > 1:
        raise _Irreversible("it has several columns")
    (name,), ranges = left.columns, estimate.facts.ranges
    # The fitted rows tell which branch is meant. A fit saved in format 1 knows the left side's range alone.
    column = {name: np.array(ranges.get(quoted(name), (math.nan, math.nan)))}
    steps: list[Step] = []
    node, reached = left, np.array(ranges[left.text])
    while node.operation != "column":
        step, node = _peeled(node, reached, column)
        steps, reached = [*steps, step], step(reached)
    return Scale(left, node, tuple(steps))


def _peeled(node: Expression, reached: Vector, column: dict[str, Vector]) -> tuple[Step, Expression]:
    """The inverse of the outermost operation, whose result has `reached` these ends, and what that acts on."""
    if node.operation in _INVERSES:
        return _INVERSES[node.operation], node.operands[0]
    if node.operation in _ARITHMETIC:
        return _fraction(node, reached)
    if node.operation != "^":
        raise _Irreversible(f"{node.arithmetic()} has no simple inverse")
    base, exponent = node.operands
    if not base.columns and 0 < (number := base.evaluate({})) != 1:
        return Step(call("log", VALUE) / math.log(number), 0), exponent
    if exponent.columns or not (power := float(exponent.evaluate({}))):
        raise _Irreversible(f"{node.arithmetic()} has no simple inverse")
    if power < 0:
        return _fraction(1 / base**-power, reached)
    above, below = (call("max", value, 0) ** (1 / power) for value in (VALUE, -VALUE))
    if power % 2 == 1:
        return Step(above - below), base
    if power % 2 or (base.evaluate(column) >= 0).all():
        return Step(above), base
    if (base.evaluate(column) <= 0).all():
        return Step(-above), base
    raise _Irreversible(f"{node.arithmetic()} loses the sign of {base.arithmetic()}")


def _fraction(node: Expression, reached: Vector) -> tuple[Step, Expression]:
    """For arithmetic that comes to (a u + b) / (c u + d), as the odds p / (1 − p) do."""
    cores: set[Expression] = set()
    top, bottom = (part.trim().coef for part in _as_ratio(node, cores))
    if len(cores) > 1 or max(len(top), len(bottom)) > 2:
        raise _Irreversible(f"{node.arithmetic()} has no simple inverse")
    (b, a), (d, c) = (np.append(part, 0)[:2].tolist() for part in (top, bottom))
    if a * d == b * c:
        raise _Irreversible(f"{node.arithmetic()} is constant")
    if c == 0:
        return Step((d * VALUE - b) / a), cores.pop()
    if (pole := a / c) >= reached.min() and pole <= reached.max():
        raise _Irreversible(f"{node.arithmetic()} has a pole among the fitted rows")
    inverse = (d * VALUE - b) / (a - c * VALUE) if a else b / c / VALUE - d / c
    near = math.nextafter(pole, reached[0])
    return Step(inverse, near) if pole < reached[0] else Step(inverse, high=near), cores.pop()


def _as_ratio(node: Expression, cores: set[Expression]) -> tuple[Any, Any]:
    """As a ratio of polynomials in the parts that are not arithmetic, which are added to `cores`."""
    from numpy.polynomial import Polynomial

    one = Polynomial([1.0])
    if not node.columns:
        return one * float(node.evaluate({})), one
    if node.operation not in _ARITHMETIC:
        cores.add(node)
        return Polynomial([0.0, 1.0]), one
    (p, q), *others = (_as_ratio(operand, cores) for operand in node.operands)
    for r, s in others:
        if node.operation in ("+", "-"):
            p, q = p * s + (r if node.operation == "+" else -r) * q, q * s
        else:
            p, q = (p * r, q * s) if node.operation == "*" else (p * s, q * r)
    return (-p if node.operation == "negate" else p), q


_ARITHMETIC = ("+", "-", "*", "/", "negate")
_INVERSES = {
    "log": Step(call("exp", VALUE)),
    "log10": Step(call("^", 10, VALUE)),
    "log2": Step(call("^", 2, VALUE)),
    "log1p": Step(call("exp", VALUE) - 1),
    "exp": Step(call("log", VALUE), 0),
    "sqrt": Step(call("max", VALUE, 0) ** 2),
    "atan": Step(call("tan", VALUE), -math.pi / 2, math.pi / 2),
    "tanh": Step(call("log", (1 + VALUE) / (1 - VALUE)) / 2, -1, 1),
}
