"""The user's columns, which are the leaves of a tree."""

from dataclasses import dataclass
from functools import reduce
from typing import Literal

from basisfit.core.tree import Branch, Named, Node
from basisfit.data.columns import level_text
from basisfit.data.dates import Origin
from basisfit.data.expression import Expression
from basisfit.data.nodes import tree_of
from basisfit.data.recipe import label_key
from basisfit.result.estimate import Estimate
from basisfit.result.scale import Scale


@dataclass(frozen=True)
class Argument(Branch):
    """One input column of a fit. A date is in days from its origin."""

    name: str
    kind: Literal["number", "label", "date"] = "number"
    levels: tuple[str, ...] = ()
    origin: Origin | None = None
    #: Its name in code.
    variable: str = ""
    #: It may have other levels too.
    open: bool = False

    @property
    def is_text(self) -> bool:
        """A label whose levels are all numbers is passed as a number."""
        return self.kind == "label" and not all(map(_is_number, self.levels))


class Computed(Named):
    """A computed column, named by the user's own arithmetic."""


def undone(scale: Scale, left: Node) -> Node:
    """What the scale makes of the formula's left side."""
    return reduce(lambda node, step: tree_of(step.inverse, lambda _: node), scale.steps, left)


def as_written(x: Expression) -> Node:
    return Argument(x.name) if x.operation == "column" else Computed(x.arithmetic(), tree_of(x, Argument))


def arguments(estimate: Estimate) -> tuple[Argument, ...]:
    """The columns that the curve reads: in the order of the array that was fitted, or else of the model."""
    recipe, factors = estimate.recipe, estimate.design.factors()
    computed = [label for label in recipe.labels if label.operation != "column"]
    found = [
        Argument(name, "date" if name in recipe.origins else "number", origin=recipe.origins.get(name))
        for name in dict.fromkeys(name for x in [*recipe.numbers, *computed] for name in x.columns)
    ]
    for x in recipe.labels:
        if x.operation == "column":
            label = Argument(
                x.name, "label", tuple(factors[label_key(x)].levels), open=factors[label_key(x)].open
            )
            if label.is_text or Argument(x.name) not in found:
                found.append(label)
    order = {name: position for position, name in enumerate(estimate.columns)}
    return tuple(sorted(found, key=lambda argument: order.get(argument.name, 0)))


def _is_number(level: str) -> bool:
    try:
        return level_text(float(level)) == level and abs(float(level)) < 2**53
    except ValueError:
        return False
