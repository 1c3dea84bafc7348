"""y = a * exp(-t / tau) + c: any arithmetic on columns and parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from basisfit.basis.parametric import INTERCEPT_VARIABLE, Outline, Parametric
from basisfit.basis.parametric.template import Template, input_name
from basisfit.core.cached import cached_property
from basisfit.data.algebra import ONE, REST, linear_parts, substituted
from basisfit.data.batch import Range
from basisfit.data.expression import COMPARISONS, EXTREMES, Expression, quoted
from basisfit.data.survey import Survey

MOST_PARAMETERS = 100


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
    def _parts(self) -> dict[str, Expression]:
        """The function that each linear parameter multiplies. Of a * b * x only one is linear, so each gets a turn."""
        variables = {"pi": Expression.of(math.pi)}
        variables |= {x.name: Expression.column(input_name(i)) for i, x in enumerate(self.inputs)}
        right, found = substituted(self.right, variables), list[dict[str, Expression]]()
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
        bounded = [name.partition("[")[0] for name, _ in self.bounds]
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

    def draft(self, ranges: Sequence[Range], constant: bool) -> Outline:
        parts = {name: part for name, part in self._parts.items() if name != self.constant}
        searched = tuple([name for name in self.names if name not in self._parts])
        reported = {n: Expression.column(INTERCEPT_VARIABLE if n == self.constant else n) for n in self.names}
        return Outline(Template(tuple(parts.values()), tuple(parts), searched, separate=True), reported)

    def reading(self, columns: Sequence[str]) -> "Equation":
        """With these of its names as its inputs."""
        return replace(self, inputs=tuple(map(Expression.column, columns)))


def _has_kink(x: Expression) -> bool:
    return x.operation in ("abs", *EXTREMES, *COMPARISONS) or any(map(_has_kink, x.operands))
