"""The functions that interpolate scattered points: polyharmonic splines on patches, blended into one surface.

Space is halved again and again into cells. A cell's weight is 1 on the cell, and falls smoothly to 0 across a
margin round it. The surface is the weighted mean of the cells' splines, each of which meets every row within its
margin, so the surface meets them all (Wendland, "Fast evaluation of radial basis functions", 2002).
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product

import numpy as np

from basisfit.basis.interpolant import radial
from basisfit.basis.interpolant.sparse import Entries, SparseSpace
from basisfit.core import tree
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.tree import Array, Coefficient, Form, Index, Named, Namer, Node, add, call, less, times

#: A weight reaches this many half-widths from the middle of its cell.
REACH = 1.5
#: Falls from 1 to 0 on [0, 1], with two continuous derivatives.
FALL = np.polynomial.Polynomial([1, 0, 0, -10, 15, -6])

Orders = tuple[int, ...]


@record
class Patches(SparseSpace):
    """Each patch has a function for each of its centres, and then its monomials. All are times its share."""

    inputs: tuple[str, ...]
    #: Everything below is in terms of (x − origin) / unit.
    origin: Vector
    unit: Vector
    power: int
    #: (cells × inputs): the middle and half-width of the whole box, and then of every part that it was cut into.
    middles: Matrix
    halves: Matrix
    #: (cells × 2): the two parts of each, or 0 for a cell that was not cut. Those are the patches, in order.
    parts: Indices
    points: Matrix
    #: (patches × centres): which of the points each has.
    members: Indices

    @cached_property
    def cells(self) -> Indices:
        """Of each patch."""
        return np.flatnonzero(self.parts[:, 0] == 0)

    @cached_property
    def radii(self) -> Vector:
        """The unit of each patch's own coordinates."""
        return self.halves[self.cells].max(axis=1)

    @property
    def width(self) -> int:
        return self.members.shape[1] + len(radial.exponents(len(self.inputs), self.power))

    @property
    def size(self) -> int:
        return len(self.members) * self.width

    def centres(self, patches: Indices | slice) -> Matrix:
        """(patches × centres × inputs), in each patch's own coordinates."""
        gaps = self.points[self.members[patches]] - self.middles[self.cells[patches], None]
        return gaps / self.radii[patches, None, None]

    def entries(self, x: Sequence[Vector], orders: Sequence[int]) -> Entries:
        points = (np.column_stack(x) - self.origin) / self.unit
        boxed = points.clip(self.middles[0] - self.halves[0], self.middles[0] + self.halves[0])
        rows, cells = self._covering(boxed)
        patches = self.cells.searchsorted(cells)
        radii = self.radii[patches, None]
        u = (points[rows] - self.middles[cells]) / radii
        gaps = [u[:, i, None] - own[patches] for i, own in enumerate(self._centres)]
        share = _shares(rows, boxed[rows] - self.middles[cells], self.halves[cells])
        values = np.zeros((len(rows), self.width))
        for count, own, rest in _leibniz(tuple(orders)):
            spline = np.hstack([radial.radial(gaps, self.power, own), radial.polynomial(u, self.power, own)])
            values += spline * (count * share(rest)[:, None] / radii ** sum(own))
        if any(orders):
            values /= np.prod(self.unit**orders)
        return Entries(rows, patches[:, None] * self.width + np.arange(self.width), values)

    @cached_property
    def _centres(self) -> Matrix:
        return np.moveaxis(self.centres(slice(None)), -1, 0).copy()

    def _covering(self, points: Matrix) -> tuple[Indices, Indices]:
        """Each pair of a point and an uncut cell that has weight there."""
        rows, cells = np.arange(len(points)), np.zeros(len(points), np.intp)
        found: list[tuple[Indices, Indices]] = []
        while not found or len(rows):
            whole = self.parts[cells, 0] == 0
            found.append((rows[whole], cells[whole]))
            rows, cells = rows[~whole].repeat(2), self.parts[cells[~whole]].ravel()
            near = reaches(points[rows], self.middles[cells], self.halves[cells])
            rows, cells = rows[near], cells[near]
        return np.concatenate([rows for rows, _ in found]), np.concatenate([cells for _, cells in found])

    def landmarks(self, position: int) -> Vector:
        middles, halves = self.middles[self.cells, position], self.halves[self.cells, position]
        marks = np.unique(middles + np.outer([-REACH, -1, 0, 1, REACH], halves))
        return marks * self.unit[position] + self.origin[position]

    def arithmetic(self, x: Sequence[Node], name: Namer) -> Form:
        """Every patch is summed, though most have no weight."""
        keys, count = self.inputs, self.members.shape[1]
        patch, centre = Index(name("i", *keys), len(self.members)), Index(name("j", *keys), count)

        def own(role: str, key: str, values: Matrix, *place: Index) -> Node:
            return tree.element(Array(name(role, key), values), (patch, *place))

        radius, local, gaps, falls = own("radius", keys[0], self.radii), [], [], []
        for i, key in enumerate(keys):
            point = Named(name("w", key), tree.mapped(x[i], float(self.origin[i]), float(self.unit[i])))
            middle = own("middle", key, self.middles[self.cells, i])
            local.append(Named(name("u", key), call("/", less(point, middle), radius)))
            gaps.append(less(local[-1], own("centre", key, self._centres[i], centre)))
            # The whole box has its middle at 0.
            boxed = call("abs", less(call("clip", point, float(self.halves[0, i])), middle))
            away = call("/", boxed, own("half", key, self.halves[self.cells, i] * (REACH - 1)))
            away = Named(name("a", key), add(away, -0.5 - 1 / (REACH - 1)))
            t = Named(name("t", key), add(call("clip", away, 0.5), 0.5))
            falls.append(tree.horner(list(map(float, FALL.coef)), t))
        weight = Named(name("weight", *keys), times(*falls))
        squares = Named(name("s", *keys), add(*(call("^", gap, 2.0) for gap in gaps), radial.TINY))
        function = times(call("sqrt" if self.power % 2 else "log", squares), *[squares] * (self.power // 2))

        def combination(coefficient: Coefficient) -> Node:
            spline = [tree.Total(name("sum", *keys), centre, times(coefficient(patch, centre), function))]
            for j, row in enumerate(radial.exponents(len(keys), self.power).tolist()):
                factors = [u for u, power in zip(local, row, strict=True) for _ in range(power)]
                spline.append(times(coefficient(patch, count + j), *factors))  # type: ignore[arg-type]
            blend = tree.Total(name("blend", *keys), patch, times(weight, add(*spline)))
            return call("/", blend, tree.Total(name("weights", *keys), patch, weight))

        return Form((patch.count, self.width), lambda values: values, combination)


def reaches(points: Matrix, middles: Matrix, halves: Matrix) -> Vector:
    """Whether each cell has weight at its point."""
    return (np.abs(points - middles) < REACH * halves).all(axis=1)


def _leibniz(orders: Orders) -> list[tuple[int, Orders, Orders]]:
    """The summands of a product's derivative: how many there are of each, and the orders of the two factors."""
    firsts = product(*[range(order + 1) for order in orders])
    return [
        (math.prod(map(math.comb, orders, own)), own, tuple(np.subtract(orders, own).tolist()))
        for own in firsts
    ]


def _shares(rows: Indices, offsets: Matrix, halves: Matrix) -> Callable[[Orders], Vector]:
    """The derivatives of each weight over the sum of its row's weights."""
    margins = (REACH - 1) * halves
    t = ((np.abs(offsets) - halves) / margins).clip(0, 1)

    @cache
    def weight(orders: Orders) -> Vector:
        slopes = np.sign(offsets) * (t > 0) / margins
        return np.prod([FALL.deriv(k)(t[:, i]) * slopes[:, i] ** k for i, k in enumerate(orders)], axis=0)

    def total(orders: Orders) -> Vector:
        return np.bincount(rows, weight(orders))[rows]

    @cache
    def share(orders: Orders) -> Vector:
        *lower, (_, _, none) = _leibniz(orders)
        return (weight(orders) - sum(n * share(own) * total(rest) for n, own, rest in lower)) / total(none)

    return share
