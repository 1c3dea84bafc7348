"""Kernel spaces as arithmetic. A kernel term never takes its space's constant, so that is left out."""

import math
from collections.abc import Sequence

import numpy as np

from basisfit.basis.kernel.function import MATERN, KernelFunction
from basisfit.basis.kernel.warp import Warp
from basisfit.core import tree
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.tree import Array, Coefficient, Form, Index, Named, Namer, Node, add, call, less, times
from basisfit.data.nodes import level_of


def on_centres(
    function: KernelFunction, centres: Matrix, keys: Sequence[str], x: Sequence[Node], name: Namer
) -> Form:
    """The centres are given as the function's points."""
    counter, u = Index(name("j", *keys), len(centres)), _warped(function, keys, x, name)
    pairs: list[tuple[Node, Node]] = []
    for k, key in enumerate(keys):
        point = Named(name("u", key), tree.mapped(u[k], float(function.origin[k]), float(function.width[k])))
        pairs.append((point, tree.element(Array(name("centre", key), centres[:, k]), (counter,))))
    value = (_stationary if function.stationary else _algebraic)(function, pairs, keys, name)

    def combination(coefficient: Coefficient) -> Node:
        return tree.Total(name("sum", *keys), counter, times(coefficient(counter), value))

    return Form((counter.count,), lambda values: values[1:], combination)


def _warped(function: KernelFunction, keys: Sequence[str], x: Sequence[Node], name: Namer) -> list[Node]:
    u = list(x)
    for warp in function.warps:
        u[warp.position] = _warp(warp, x[warp.position], keys[warp.position], name)
    for k, factor in enumerate(function.factors, function.first_factor):
        level = level_of(factor.levels, x[k], lambda role, key=keys[k]: name(role, key))
        u[k] = tree.element(Array(name("position", keys[k]), np.arange(float(level.count))), (level,))
    return u


def _warp(warp: Warp, x: Node, key: str, name: Namer) -> Node:
    def hypotenuse(t: Node) -> Node:
        return call("sqrt", add(1.0, times(t, t)))

    def asinh(t: Node) -> Node:
        return call("log", add(t, hypotenuse(t)))

    terms = []
    for j in np.flatnonzero(warp.heights):
        t: Node = Named(name("t", key), tree.mapped(x, float(warp.centres[j]), float(warp.scales[j])))
        if j == 1:  # Each side apart, since the sum cancels where t is negative.
            t = less(asinh(call("max", t, 0.0)), asinh(call("max", call("negate", t), 0.0)))
        terms.append(times(float(warp.heights[j]), call("/", t, hypotenuse(t)) if j > 1 else t))
    return add(*terms)


def _stationary(
    function: KernelFunction, pairs: Sequence[tuple[Node, Node]], keys: Sequence[str], name: Namer
) -> Node:
    gaps = [less(*pair) for pair in pairs]
    for k in range(function.first_factor, len(gaps)):
        gaps[k] = call("min", call("abs", gaps[k]), 1 / float(function.width[k]))
    return add(
        *(
            times(variance, _radial(part.kind, list(map(times, to.tolist(), gaps)), keys, name))
            for variance, part, to in function.summands()
        )
    )


def _radial(kind: str, gaps: Sequence[Node], keys: Sequence[str], name: Namer) -> Node:
    squares = add(*(call("^", gap, 2.0) for gap in gaps))
    if kind == "gaussian":
        return call("exp", times(-0.5, squares))
    rate, coefficients = MATERN[kind]
    distance = call("abs", *gaps) if len(gaps) == 1 else call("sqrt", squares)
    r = Named(name("r", *keys), times(rate, distance))
    return times(tree.horner(coefficients, r), call("exp", call("negate", r)))


def _algebraic(
    function: KernelFunction, pairs: Sequence[tuple[Node, Node]], keys: Sequence[str], name: Namer
) -> Node:
    assert function.degree is not None
    if function.kind == "polynomial":
        return call("^", add(1.0, *(times(*pair) for pair in pairs)), float(function.degree))
    products = [Named(name("t", key), times(*pair)) for key, pair in zip(keys, pairs, strict=True)]
    return times(*(tree.horner([1.0] * (function.degree + 1), product) for product in products))


def as_waves(
    function: KernelFunction,
    lengths: Vector,
    lattice: Indices,
    keys: Sequence[str],
    x: Sequence[Node],
    name: Namer,
) -> Form:
    """Coefficient [j, 0] goes with the cosine of frequency j, and [j, 1] with its sine."""
    count, u = len(lattice), _warped(function, keys, x, name)
    counter, phases = Index(name("j", *keys), count), []
    for k, key in enumerate(keys):
        turned = times(math.tau / float(lengths[k]), less(u[k], float(function.origin[k])))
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
