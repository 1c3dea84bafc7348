"""A fit as a tree of arithmetic."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.model.design import INTERCEPT, space_coefficients
from basisfit.present.export.margins import margins_of
from basisfit.present.export.scope import Margin, Scope
from basisfit.present.export.tree import Index, Input, Node, Table, add, entry, summands
from basisfit.result.estimate import Estimate


@dataclass(frozen=True, eq=False)
class Curve:
    """The curve is the constant plus each part."""

    inputs: tuple[Input, ...]
    constant: float
    #: Each with the name of the term that it comes from.
    parts: list[tuple[str, Node]]
    #: A free name for the result.
    result: str

    def nodes(self) -> list[Node]:
        return [node for _, node in self.parts]


def describe(estimate: Estimate, reserved: Iterable[str], most: int, too_long: str) -> Curve:
    """The curve, in names that are not `reserved`. With over `most` coefficients it is refused as `too_long`."""
    design, scope = estimate.design, Scope(estimate, reserved)
    result = scope.names.new("y")
    constant, parts = 0.0, []
    for index, piece in enumerate(design.pieces):
        spaces = [design.spaces[margin] for margin in piece.margins]
        margins, values = margins_of(scope, spaces, space_coefficients(design, index, estimate.theta), most)
        if values is None or (most := most - values.size) < 0:
            raise BasisfitError(too_long)
        if not np.isfinite(values).all():
            raise BasisfitError("a coefficient is too large for a float. Change the units, and fit again.")
        node = _contracted(margins, Table(scope.coefficients_name(spaces), values), ())
        constant += sum(each for each in summands(node) if isinstance(each, float))
        node = add(*(each for each in summands(node) if not isinstance(each, float)))
        if piece.term != INTERCEPT and node != 0:
            parts.append((estimate.term_names[piece.term], node))
    return Curve(scope.inputs, constant, parts, result)


def _contracted(margins: list[Margin], table: Table, place: tuple[int | Index, ...]) -> Node:
    """The sum of the table's entries, each times one function of each margin."""
    if not margins:
        return entry(table, place)
    return margins[0].combination(lambda *index: _contracted(margins[1:], table, place + index))
