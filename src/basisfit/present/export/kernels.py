"""Kernel spaces as arithmetic. A kernel term never takes its space's constant, so that is left out."""

import math

import numpy as np

from basisfit.basis.kernel import KernelColumns
from basisfit.basis.kernel.function import MATERN, KernelFunction
from basisfit.basis.kernel.waves import Modes
from basisfit.core.arrays import Matrix
from basisfit.present.export.scope import Coefficient, Margin, Scope
from basisfit.present.export.tree import (
    Index,
    Named,
    Node,
    Table,
    Total,
    add,
    call,
    entry,
    horner,
    less,
    mapped,
    times,
)


def on_centres(scope: Scope, space: KernelColumns) -> Margin:
    function, keys = space.function, space.inputs
    points = [
        Named(scope.name("u", key), mapped(scope.value(key), origin, width))
        for key, origin, width in zip(keys, function.origin.tolist(), function.width.tolist(), strict=True)
    ]
    counter = Index(scope.name("j", *keys), len(space.centres))
    centres = [
        entry(Table(scope.name("centre", key), column), (counter,))
        for key, column in zip(keys, space.points.T, strict=True)
    ]
    value = _kernel(scope, keys, function, list(zip(points, centres, strict=True)))

    def combination(coefficient: Coefficient) -> Node:
        return Total(scope.name("sum", *keys), counter, times(coefficient(counter), value))

    return Margin((counter.count,), lambda values: values[1:], combination)


def _kernel(
    scope: Scope, keys: tuple[str, ...], function: KernelFunction, pairs: list[tuple[Node, Node]]
) -> Node:
    if function.stationary:
        gaps = [less(*pair) for pair in pairs]
        squares = add(*(call("^", gap, 2.0) for gap in gaps))
        if function.kind == "gaussian":
            return call("exp", times(-0.5, squares))
        rate, coefficients = MATERN[function.kind]
        distance = call("abs", *gaps) if len(gaps) == 1 else call("sqrt", squares)
        r = Named(scope.name("r", *keys), times(rate, distance))
        return times(horner(coefficients, r), call("exp", call("negate", r)))
    assert function.degree is not None
    if function.kind == "polynomial":
        return call("^", add(1.0, *(times(*pair) for pair in pairs)), float(function.degree))
    products = [Named(scope.name("t", key), times(*pair)) for key, pair in zip(keys, pairs, strict=True)]
    return times(*(horner([1.0] * (function.degree + 1), product) for product in products))


def as_waves(scope: Scope, space: Modes) -> Margin:
    """Coefficient [j, 0] goes with the cosine of frequency j, and [j, 1] with its sine."""
    keys, count = space.inputs, len(space.lattice)
    counter, phases = Index(scope.name("j", *keys), count), []
    for k, key in enumerate(keys):
        turned = times(
            math.tau / float(space.lengths[k]), less(scope.value(key), float(space.function.origin[k]))
        )
        angle = Named(scope.name("angle", key), call("clip", Named(scope.name("u", key), turned), math.pi))
        modes = Table(scope.name("mode", key), space.lattice[:, k].astype(float))
        phases.append(times(entry(modes, (counter,)), angle))
    phase = Named(scope.name("phase", *keys), add(*phases))

    def convert(values: Matrix) -> Matrix:
        return np.stack([values[1 : count + 1], np.pad(values[count + 1 :], ((1, 0), (0, 0)))], axis=1)

    def combination(coefficient: Coefficient) -> Node:
        waves = (
            times(coefficient(counter, side), call(name, phase)) for side, name in enumerate(("cos", "sin"))
        )
        return Total(scope.name("sum", *keys), counter, add(*waves))

    return Margin((count, 2), convert, combination)
