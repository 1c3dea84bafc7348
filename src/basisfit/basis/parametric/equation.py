"""y = a * exp(-t / tau) + c: any arithmetic on columns and parameters."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from basisfit.basis.parametric import INTERCEPT_VARIABLE, Outline, Parametric
from basisfit.basis.parametric.origins import ORIGIN, moved
from basisfit.basis.parametric.template import Template, input_name, without_level
from basisfit.core.cached import cached_property
from basisfit.data.algebra import ONE, REST, linear_parts, substituted
from basisfit.data.batch import Range
from basisfit.data.expression import COMPARISONS, EXTREMES, Expression, quoted
from basisfit.data.survey import Survey

MOST_PARAMETERS = 100
#: An input that lies this many times its range from 0 is counted from its least value, where the equation allows.
FAR = 4


@dataclass(frozen=True, kw_only=True)
class Equation(Parametric):
    """Every name on the `right` that is neither an input nor `pi` is a parameter."""

    right: Expression
    #: The parameters that are written with a level, as in a[g].
    indexed: tuple[str, ...] = ()

    joint = equates = arbitrary = True

    def __str__(self) -> str:
        marked = {name: Expression("text", name=f"{quoted(name)}[{self.by}]") for name in self.indexed}
        return substituted(self.right, marked).arithmetic(1)

    @cached_property
    def names(self) -> tuple[str, ...]:
        inputs = {x.name for x in self.inputs}
        return tuple([name for name in self.right.columns if name not in inputs and name != "pi"])

    @cached_property
    def _arithmetic(self) -> Expression:
        """The right side in a template's names."""
        variables = {x.name: Expression.column(input_name(i)) for i, x in enumerate(self.inputs)}
        return substituted(self.right, {"pi": Expression.of(math.pi), **variables})

    @cached_property
    def _parts(self) -> dict[str, Expression]:
        """The function that each linear parameter multiplies. Of a * b * x only one is linear, so each gets a turn."""
        right, found = self._arithmetic, list[dict[str, Expression]]()
        alone = [name for name in self.names if linear_parts(right, [name]) is not None]
        for first in alone:
            if not any(first in parts for parts in found):
                chosen = [first]
                for name in alone:
                    if name != first and linear_parts(right, [*chosen, name]) is not None:
                        chosen.append(name)
                found.append(linear_parts(right, chosen) or {})
        return max(found, key=lambda parts: len(parts) - 1.5 * (REST in parts), default={REST: right})

    @cached_property
    def constant(self) -> str | None:
        """The parameter that is simply added, and so is the model's intercept."""
        bounded = [without_level(name) for name, _ in self.bounds]
        apart = {REST, *self.indexed, *bounded}
        return next((name for name, part in self._parts.items() if part == ONE and name not in apart), None)

    @property
    def kinked(self) -> bool:  # type: ignore[override]
        return any(map(_has_kink, self._parts.values()))

    def intercept(self) -> bool:
        return self.constant is not None

    def count(self, survey: Survey | None) -> int:
        if survey is None:
            return len(self._parts) - self.intercept()
        return len(self.outline(survey, True).template.coefficients)

    def accepts(self, name: str) -> bool:
        return name in self.names

    def varying(self, template: Template) -> tuple[str, ...]:
        return self.indexed

    def origin(self, low: Any, high: Any) -> Any:
        return np.where(np.minimum(np.abs(low), np.abs(high)) > FAR * (high - low), low, 0.0)

    def _may_absorb(self, name: str, depends: Collection[Expression], scales: bool) -> bool:
        """A bound holds for the parameter as it is written. Only one on its sign outlasts a scaling."""
        ends = {end for key, pair in self.bounds if without_level(key) == name for end in pair}
        by_level = any(not set(self.indexed).isdisjoint(x.columns) for x in depends)
        return ends <= ({0, -math.inf, math.inf} if scales else set()) and (
            name in self.indexed or not by_level
        )

    def draft(self, ranges: Sequence[Range], constant: bool) -> Outline:
        right, inner = self._arithmetic, dict[str, Expression]()
        reported = {name: Expression.column(name) for name in self.names}
        for position, ends in enumerate(ranges):
            if origin := float(self.origin(*ends)):
                right, written = moved(right, input_name(position), self._may_absorb)
                right = _at(right, origin)
                onward, back = ({n: _at(x, sign * origin) for n, x in written.items()} for sign in (1, -1))
                reported = {name: substituted(x, onward) for name, x in reported.items()}
                inner |= {name: substituted(x, inner) for name, x in back.items()}
        # A change of origin leaves the same parameters linear.
        parts = linear_parts(right, self._parts.keys() - {REST}) or {} if inner else self._parts
        parts = {name: parts[name] for name in self._parts if name != self.constant}
        searched = tuple([name for name in self.names if name not in self._parts])
        intercept = {self.constant: Expression.column(INTERCEPT_VARIABLE)} if self.constant else {}
        return Outline(
            Template(tuple(parts.values()), tuple(parts), searched, separate=True),
            {name: substituted(x, intercept) for name, x in reported.items()},
            inner=inner,
        )

    def reading(self, columns: Sequence[str]) -> "Equation":
        """With these of its names as its inputs."""
        return replace(self, inputs=tuple(map(Expression.column, columns)))


def _at(x: Expression, origin: float) -> Expression:
    return substituted(x, {ORIGIN: Expression.of(origin)})


def _has_kink(x: Expression) -> bool:
    return x.operation in ("abs", *EXTREMES, *COMPARISONS) or any(map(_has_kink, x.operands))
