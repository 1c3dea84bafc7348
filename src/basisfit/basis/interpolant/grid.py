"""The functions that interpolate one input or a grid: products of B-splines, one along each input."""

import math
from collections.abc import Sequence

import numpy as np

from basisfit.basis.interpolant.sparse import Entries, SparseSpace
from basisfit.basis.structure import Piecewise, Tensor
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record


@record
class Knots:
    """B-splines on knots that may repeat, as each end does degree + 1 times. Beyond the ends they are straight."""

    knots: Vector
    degree: int

    @property
    def size(self) -> int:
        return len(self.knots) - self.degree - 1

    @cached_property
    def edges(self) -> Vector:
        return np.unique(self.knots)

    def nonzero(self, x: Vector, order: int) -> tuple[Indices, Matrix]:
        """At each x, the first function that is nonzero, and (degree + 1 × rows): it and those after it."""
        inside = x.clip(self.knots[0], self.knots[-1])
        cells = np.minimum(self.knots.searchsorted(inside, "right"), self.size) - 1
        values, beyond = self._in_cells(cells, inside, order), np.flatnonzero(x != inside)
        if len(beyond) and order == 0:
            values[:, beyond] += self._in_cells(cells[beyond], inside[beyond], 1) * (x - inside)[beyond]
        elif order > 1:
            values[:, beyond] = 0.0
        return cells - self.degree, values

    def _in_cells(self, cells: Indices, x: Vector, order: int) -> Matrix:
        """The Cox–de Boor recurrence, whose last `order` steps differentiate."""
        degree = self.degree
        near = self.knots[cells + np.arange(1 - degree, degree + 1)[:, None]]
        values = np.full((1, len(x)), float(order <= degree))
        for level in range(1, degree + 1):
            left, right = near[degree - level : degree], near[degree : degree + level]
            falling, rising = (-level, level) if level > degree - order else (right - x, x - left)
            lower, values = values, np.zeros((level + 1, len(x)))
            values[:-1] = lower * (falling / (right - left))
            values[1:] += lower * (rising / (right - left))
        return values

    def piecewise(self) -> Piecewise:
        """Each cell's polynomials, from the derivatives at its start."""
        origins, widths = np.append(self.edges[0], self.edges), np.pad(np.diff(self.edges), 1, "edge")
        found = [self.nonzero(origins, order) for order in range(self.degree + 1)]
        taylor = [values * widths**order / math.factorial(order) for order, (_, values) in enumerate(found)]
        polynomials = np.transpose(taylor, (2, 0, 1))
        polynomials[[0, -1], 2:] = 0.0
        return Piecewise(self.edges, origins, 1 / widths, found[0][0], polynomials)


@record
class GridSplines(SparseSpace):
    """Every product of one B-spline along each input, the last varying fastest."""

    inputs: tuple[str, ...]
    axes: tuple[Knots, ...]

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def width(self) -> int:
        return math.prod(axis.degree + 1 for axis in self.axes)

    def entries(self, x: Sequence[Vector], orders: Sequence[int]) -> Entries:
        count = len(x[0])
        functions, values = np.zeros((1, count), np.intp), np.ones((1, count))
        for axis, along, order in zip(self.axes, x, orders, strict=True):
            first, own = axis.nonzero(along, order)
            shape = len(values) * len(own), count
            functions = (functions[:, None] * axis.size + first + np.arange(len(own))[:, None]).reshape(shape)
            values = (values[:, None] * own).reshape(shape)
        return Entries(np.arange(count), functions.T, values.T)

    def structure(self) -> Tensor:
        return Tensor(tuple(axis.piecewise for axis in self.axes))

    def landmarks(self, position: int) -> Vector:
        return self.axes[position].edges

    def is_cubic_between_landmarks(self) -> bool:
        return all(axis.degree <= 3 for axis in self.axes)
