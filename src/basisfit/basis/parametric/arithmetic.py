"""A template's functions as a tree, for exports."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from basisfit.basis.parametric.template import Template, input_name
from basisfit.core import tree
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.tree import Array, Coefficient, Form, Named, Namer, Node, Position
from basisfit.data.algebra import REST
from basisfit.data.expression import LINE_SHAPES, Expression
from basisfit.data.nodes import level_of, tree_of


def template_form(template: Template, given: Vector, scales: Vector, x: Sequence[Node], name: Namer) -> Form:
    """Coefficient [0] is the constant, and [j] goes with function j − 1. With `by` there is one for each level."""
    level = () if template.by is None else (level_of(template.by.levels, x[-1], name),)
    variables = {input_name(position): node for position, node in enumerate(x)}
    for position, parameter in enumerate(template.searched):
        values = given[[slot.position == position for slot in template.parameters]]
        if parameter in template.varying:
            variables[parameter] = tree.Element(Array(name(parameter), values), level)
        else:
            variables[parameter] = Named(name(parameter), Position(values[0]))
    known = dict(zip([slot.name for slot in template.parameters], given.tolist(), strict=True))
    functions = [
        1.0,
        *(
            tree_of(_shortened(function, known), variables.__getitem__, name)
            for function in template.functions
        ),
    ]
    shape = (len(functions), *(index.count for index in level))

    def convert(values: Matrix) -> Matrix:
        out = np.zeros((*shape, values.shape[1]))
        out[0] = values[0]
        for (position, at, linear), row in zip(
            template.coefficients, values[1:] * scales[:, None], strict=True
        ):
            out[position + 1, slice(None) if at is None else at] = row.round(14) if linear == REST else row
        return out

    def combination(coefficient: Coefficient) -> Node:
        return tree.add(
            *(tree.times(coefficient(j, *level), function) for j, function in enumerate(functions))
        )

    return Form(shape, convert, combination)


def _shortened(x: Expression, known: dict[str, float]) -> Expression:
    """With a number for each line shape that no input moves, since those take long to spell out."""
    if x.operation in LINE_SHAPES and known.keys() >= set(x.columns):
        return Expression.of(float(x.evaluate(known)))
    return replace(x, operands=tuple([_shortened(operand, known) for operand in x.operands]))
