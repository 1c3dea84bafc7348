"""Polynomials as nested products: c₀ + f₀ (c₁ + f₁ (c₂ + …)), where each f is linear in x.

With every f the same this is Horner's rule. Where that would cancel, the roots of the f are Leja points of
the data's range, which is stable at any degree (Reichel, "Newton interpolation at Leja points", 1990).
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from basisfit.basis.structure import Recurrence
from basisfit.core import tree
from basisfit.core.arrays import Indices, Matrix
from basisfit.core.record import record
from basisfit.core.tree import Coefficient, Form, Named, Namer, Node, shortest
from basisfit.data.batch import Range


@record
class Nesting:
    factors: list[Node]
    #: Entry [j, k] is the coefficient of f₀ … fⱼ₋₁ in the recurrence's polynomial k.
    matrix: Matrix


def polynomial_form(nestings: Sequence[Nesting], exponents: Indices) -> Form:
    return Form(
        (len(exponents),), partial(_converted, nestings, exponents), partial(_nested, nestings, exponents)
    )


def nesting_of(axis: Recurrence, x: Node, name: Namer, span: Range, plain: bool) -> Nesting:
    degree, (low, high) = axis.size - 1, span
    if degree == 1 and abs(axis.shift[0] * axis.scale[0]) < 100:
        return Nesting([x], _matrix(axis, 0.0, 1.0, [0.0]))
    if degree > 1 and not any(axis.back):  # It is nested as it stands.
        steps = {step: tree.times(step[1], tree.less(x, step[0])) for step in axis.steps()}
        if len(steps) == 1:
            steps = {step: Named(name("u"), node) for step, node in steps.items()}
        return Nesting([steps[step] for step in axis.steps()], np.eye(axis.size))
    half = (high - low) / 2 or 1 / axis.scale[-1]
    centre, half = shortest((low + high) / 2, half / 100), shortest(half, half / 100)
    # On [−2, 2] products over Leja points neither grow nor shrink.
    unit = half if plain else half / 2
    u = Named(name("u"), tree.mapped(x, centre, unit))
    roots = [0.0] * degree if plain else _leja_points(degree)
    return Nesting([tree.less(u, root) for root in roots], _matrix(axis, centre, unit, roots))


def _leja_points(count: int) -> list[float]:
    """Each maximises the product of its distances to those before."""
    candidates = np.unique(np.round(2 * np.cos(np.linspace(0, np.pi, 2001)), 5))
    points, product = [], np.abs(candidates)
    for _ in range(count):
        points.append(float(candidates[product.argmax()]))
        product = np.abs(candidates - points[-1]) * (product if len(points) > 1 else 1)
    return points


def _matrix(axis: Recurrence, centre: float, unit: float, roots: Sequence[float]) -> Matrix:
    """The recurrence run on coefficients, where fⱼ = u − rootⱼ and u = (x − centre) / unit."""
    matrix = np.eye(axis.size)
    for k, (shift, scale, back) in enumerate(axis.steps()):
        last = matrix[:-1, k] * (scale * unit)
        matrix[:, k + 1] = np.append(0, last) + np.append(last * np.add(roots, (centre - shift) / unit), 0)
        if back:
            matrix[:, k + 1] -= matrix[:, k - 1]
    return matrix


def _converted(nestings: Sequence[Nesting], exponents: Indices, values: Matrix) -> Matrix:
    """Coefficients on the nested products, from those on the recurrences. One input is changed at a time."""
    positions = {row.tobytes(): j for j, row in enumerate(exponents)}
    for i, nesting in enumerate(nestings):
        new = np.where(exponents[:, i, None] == 0, values, 0.0)
        for j in np.flatnonzero(exponents[:, i]):
            row, column = exponents[j].copy(), nesting.matrix[:, exponents[j, i]]
            for power in np.flatnonzero(column):
                row[i] = power
                new[positions[row.tobytes()]] += column[power] * values[j]
        values = new
    return values


def _nested(nestings: Sequence[Nesting], exponents: Indices, coefficient: Coefficient) -> Node:
    """Σⱼ coefficient(j) Πᵢ f₀ … f of input i, with exponents[j, i] factors of each."""

    def part(rows: Indices, start: int) -> Node:
        """The sum over these rows, without the factors of the inputs before `start`."""
        sums = []
        for i in (start + np.flatnonzero(exponents[rows, start:].any(axis=0))).tolist():
            powers = exponents[rows, i]
            inner = [part(rows[powers == power], i + 1) for power in range(1, powers.max() + 1)]
            sums.append(tree.horner([0.0, *inner], nestings[i].factors))
            rows = rows[powers == 0]
        return tree.add(*(coefficient(int(j)) for j in rows), *sums)

    return part(np.arange(len(exponents)), 0)
