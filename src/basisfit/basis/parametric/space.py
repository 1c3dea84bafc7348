"""A template's functions at given values of its parameters."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from basisfit.basis.parametric.template import Template, input_name
from basisfit.basis.protocol import Coding, Space, Tangent
from basisfit.basis.structure import Indicators
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.record import record
from basisfit.data.algebra import REST, substituted
from basisfit.data.expression import Expression

if TYPE_CHECKING:
    from basisfit.core.tree import Form, Namer, Node

#: The textbook name of the part of an equation that no parameter multiplies.
OFFSET_NAME = "Offset"
#: Landmarks lie at these shares of an input's range from each place where the curve may change quickly.
_LADDER = np.outer([-1, 1], 4.0 ** np.arange(-10, 11)).ravel()


@record
class Parametrised(Space):
    """1 and the functions, each scaled to about 1 by a power of two. With `by`, the last input is its labels."""

    inputs: tuple[str, ...]
    template: Template
    values: Vector
    scales: Vector
    #: (numeric inputs × 2): the least and greatest in the data.
    ranges: Matrix
    #: For each function, its textbook coefficient if that is not free, and otherwise NaN.
    known: Vector
    #: If this is a tangent: the position of the parameter along which each function is differentiated.
    along: int | None = None

    @property
    def size(self) -> int:
        return len(self.scales) + 1

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        x, plain = self.template.arrays(x), self.along is None and not any(orders or ())
        out = np.empty((self.size, len(x[0])))
        out[0] = plain
        with np.errstate(all="ignore"):
            if plain:
                functions = self.template.at(x, self.values)[0]
            else:
                functions = self.template.derivatives(x, self.values, orders or (), self.along)
            for row, function, scale in zip(out[1:], functions, self.scales, strict=True):
                np.multiply(function, scale, out=row)
        return out

    def textbook(self, x: Sequence[Any], whole: bool = False) -> Matrix:
        return self.evaluate(x)[1:] / self.scales[:, None]

    def coding(self, whole: bool = False) -> Coding:
        names = tuple(
            [OFFSET_NAME if slot.name == REST else slot.name for slot in self.template.coefficients]
        )
        known = None if np.isnan(self.known).all() else self.known
        return Coding(names, slice(1, self.size), np.diag(self.scales), known=known)

    def tangent(self, parameter: str) -> Tangent:
        names = [slot.name for slot in self.template.parameters]
        return Tangent(space=replace(self, along=names.index(parameter)))

    def factors(self) -> Mapping[str, Indicators]:
        return {} if self.template.by is None else {self.inputs[-1]: self.template.by}

    def components(self) -> list[Indices]:
        template = self.template
        used = [set(template.functions[slot.position].columns) for slot in template.coefficients]
        sets = template.components if template.separate else []
        return [np.flatnonzero([not names.isdisjoint(own) for names in used]) for own in sets]

    def takes_logarithm(self) -> bool:
        def shielded(x: Expression) -> bool:
            if x.operation in ("log", "log10", "log2") and not x.operands[0].operands:
                return True
            return x.name != input_name(0) and all(map(shielded, x.operands))

        return (
            len(self.ranges) == 1
            and bool(self.ranges[0, 0] > 0)
            and all(map(shielded, self.template.functions))
        )

    def landmarks(self, position: int) -> Vector:
        """A narrow peak or a kink lies at the value of some parameter, and a quick decay at an end."""
        low, high = self.ranges[position]
        places = np.append(self.values[(low < self.values) & (self.values < high)], (low, high))
        around = places[:, None] + (high - low) * _LADDER
        return np.unique(np.concatenate([places, around.ravel(), np.linspace(low, high, 33)]))

    def arithmetic(self, x: "Sequence[Node]", name: "Namer") -> "Form":
        from basisfit.basis.parametric.arithmetic import template_form

        return template_form(self.template, self.values, self.scales, x, name)

    def written(
        self, x: Sequence[Expression], coefficients: Vector, rounded: Callable[[float], float]
    ) -> list[Expression]:
        if self.template.by is not None:
            return []
        given = dict(zip(self.template.searched, map(Expression.of, self.values.tolist()), strict=True))
        given |= {input_name(position): column for position, column in enumerate(x)}
        summands = [Expression.of(rounded(coefficients[0]))] * bool(coefficients[0])
        for function, value in zip(
            self.template.functions, (coefficients[1:] * self.scales).tolist(), strict=True
        ):
            part = _scaled(_tidied(substituted(function, given), rounded), abs(rounded(value)))
            summands.append(-part if value < 0 else part)
        return summands


def _tidied(x: Expression, rounded: Callable[[float], float]) -> Expression:
    """With arithmetic on numbers done, and no minus sign after another operator."""
    if not x.columns or not x.operands:
        return x if x.columns else Expression.of(rounded(float(x.evaluate({}))))
    first, *others = (_tidied(operand, rounded) for operand in x.operands)
    if x.operation in ("+", "-"):
        return reduce(operator.add if x.operation == "+" else operator.sub, others, first)
    if x.operation in ("*", "/"):
        first = -first if sum(other.operation == "negate" for other in others) % 2 else first
        others = [-other if other.operation == "negate" else other for other in others]
    return -first if x.operation == "negate" else Expression(x.operation, (first, *others))


def _scaled(x: Expression, factor: float) -> Expression:
    """factor · x, with the factor first, and a / b in place of a · (1 / b)."""
    if x.operation in ("*", "/"):
        return Expression(x.operation, (_scaled(x.operands[0], factor), *x.operands[1:]))
    return factor * x
