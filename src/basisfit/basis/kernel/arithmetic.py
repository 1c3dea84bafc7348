"""Kernel spaces as arithmetic. A kernel term never takes its space's constant, so that is left out."""

import math
from collections.abc import Sequence

import numpy as np

from basisfit.basis.kernel.function import MATERN, KernelFunction
from basisfit.core import tree
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.tree import Array, Coefficient, Form, Index, Named, Namer, Node, add, call, less, times


def on_centres(
    function: KernelFunction, centres: Matrix, keys: Sequence[str], x: Sequence[Node], name: Namer
) -> Form:
    """The centres are given as the function's points."""
    counter, pairs = Index(name("j", *keys), len(centres)), []
    for k, key in enumerate(keys):
        point = Named(name("u", key), tree.mapped(x[k], float(function.origin[k]), float(function.width[k])))
        pairs.append((point, tree.element(Array(name("centre", key), centres[:, k]), (counter,))))
    value = _kernel(function, pairs, keys, name)

    def combination(coefficient: Coefficient) -> Node:
        return tree.Total(name("sum", *keys), counter, times(coefficient(counter), value))

    return Form((counter.count,), lambda values: values[1:], combination)


def _kernel(
    function: KernelFunction, pairs: Sequence[tuple[Node, Node]], keys: Sequence[str], name: Namer
) -> Node:
    if function.stationary:
        gaps = [less(*pair) for pair in pairs]
        squares = add(*(call("^", gap, 2.0) for gap in gaps))
        if function.kind == "gaussian":
            return call("exp", times(-0.5, squares))
        rate, coefficients = MATERN[function.kind]
        distance = call("abs", *gaps) if len(gaps) == 1 else call("sqrt", squares)
        r = Named(name("r", *keys), times(rate, distance))
        return times(tree.horner(coefficients, r), call("exp", call("negate", r)))
    assert function.degree is not None
    if function.kind == "polynomial":
        return call("^", add(1.0, *(times(*pair) for pair in pairs)), float(function.degree))
    products = [Named(name("t", key), times(*pair)) for key, pair in zip(keys, pairs, strict=True)]
    return times(*(tree.horner([1.0] * (function.degree + 1), product) for product in products))


def as_waves(
    origin: Vector, lengths: Vector, lattice: Indices, keys: Sequence[str], x: Sequence[Node], name: Namer
) -> Form:
    """Coefficient [j, 0] goes with the cosine of frequency j, and [j, 1] with its sine."""
    count = len(lattice)
    counter, phases = Index(name("j", *keys), count), []
    for k, key in enumerate(keys):
        turned = times(math.tau / float(lengths[k]), less(x[k], float(origin[k])))
        angle = Named(name("angle", key), call("clip", Named(name("u", key), turned), math.pi))
        modes = Array(name("mode", key), lattice[:, k].astype(float))
        phases.append(times(tree.element(modes, (counter,)), angle))
    phase = Named(name("phase", *keys), add(*phases))

    def convert(values: Matrix) -> Matrix:
        return np.stack([values[1 : count + 1], np.pad(values[count + 1 :], ((1, 0), (0, 0)))], axis=1)

    def combination(coefficient: Coefficient) -> Node:
        waves = (
            times(coefficient(counter, side), call(wave, phase)) for side, wave in enumerate(("cos", "sin"))
        )
        return tree.Total(name("sum", *keys), counter, add(*waves))

    return Form((count, 2), convert, combination)
