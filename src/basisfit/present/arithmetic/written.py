"""Equations and named terms as the user would write them, with numbers in place of their parameters."""

from functools import partial

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.tree import Node, call
from basisfit.data.expression import Expression
from basisfit.model.design import space_coefficients
from basisfit.present.arithmetic.arguments import as_written
from basisfit.result.estimate import Estimate

MOST_CHARACTERS = 600


def written(estimate: Estimate, index: int, constant: float, tolerance: float) -> list[Node]:
    """A piece plus a constant, if its space can write them, with the fewest digits from 6 that are near enough."""
    design, inputs = estimate.design, estimate.recipe.inputs
    if len(margins := design.pieces[index].margins) != 1:
        return []
    space, coefficients = design.spaces[margins[0]], space_coefficients(design, index, estimate.theta)
    coefficients[:1] += constant
    names = [Expression.column(key) for key in space.inputs]
    with np.errstate(all="ignore"):
        if not space.written(names, coefficients, float):
            return []
        x = {
            key: _places(space.landmarks(i), *estimate.facts.ranges[key])
            for i, key in enumerate(space.inputs)
        }
        curve = coefficients @ space.evaluate(list(x.values()))
        for rounded in (partial(_rounded, digits) for digits in range(6, 18)):
            errors = sum(each.evaluate(x) for each in space.written(names, coefficients, rounded)) - curve
            if (np.abs(errors) <= tolerance)[np.isfinite(curve)].all():
                found = space.written([inputs[key] for key in space.inputs], coefficients, rounded)
                return list(map(_signed, found)) * (
                    sum(len(each.arithmetic()) for each in found) <= MOST_CHARACTERS
                )
    return []


def _places(landmarks: Vector, low: float, high: float) -> Vector:
    return np.resize(landmarks[(low <= landmarks) & (landmarks <= high)], 2048)


def _rounded(digits: int, value: float) -> float:
    return float(f"{value:.{digits}g}")


def _signed(x: Expression) -> Node:
    return call("negate", as_written(x.operands[0])) if x.operation == "negate" else as_written(x)
