"""Least squares subject to piecewise polynomials being nowhere negative.

That is infinitely many linear constraints. The exchange method meets them all: solve with a finite set,
add the lowest point of each cell that still dips, and repeat. The result is the true optimum, not the
stiffer one that constraints on B-spline coefficients give.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.polynomial import polynomial

from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.solve.problem import Contradiction, Problem, Solution

MOST_ROUNDS = 200
#: A dip of this share of the curve's size counts as rounding.
TOLERANCE = 1e-13
#: Binding points within this share of a cell are one place where the polynomial touches zero.
SAME_PLACE = 0.02


@dataclass(frozen=True, eq=False)
class Nonnegative:
    """For each cell c and every u in [0, 1]: offset + Σₖ uᵏ (table[c, k] @ curve @ θ) ≥ 0."""

    table: Matrix
    curve: Matrix
    offset: float = 0.0

    def lowest(self, theta: Vector) -> tuple[Vector, Vector]:
        """For each cell, the u of the least value, and that value."""
        places, values = _minima((self.table @ (self.curve @ theta)).T)
        return places, values + self.offset

    def rows(self, cells: Vector, places: Vector) -> Matrix:
        powers = polynomial.polyvander(places, self.table.shape[1] - 1)
        return np.einsum("ik,ikj->ij", powers, self.table[cells]) @ self.curve


def _minima(coefficients: Matrix) -> tuple[Vector, Vector]:
    """Where on [0, 1] each column's polynomial is least, by Newton's method from many starts, and its value."""
    degree, count = len(coefficients) - 1, coefficients.shape[1]
    starts = np.linspace(0, 1, 2 if degree < 3 else 4 * degree)[:, None] + np.zeros(count)
    places, slope, bend = starts, polynomial.polyder(coefficients), polynomial.polyder(coefficients, 2)
    for _ in range(0 if degree < 2 else 1 if degree == 2 else 12):
        pull, curvature = (polynomial.polyval(places, each, tensor=False) for each in (slope, bend))
        places = np.clip(places - pull / np.maximum(curvature, np.abs(pull) + 1e-300), 0, 1)
    places = np.vstack([starts, places])
    values = polynomial.polyval(places, coefficients, tensor=False)
    best = values.argmin(axis=0), np.arange(count)
    return places[best], values[best]


@dataclass(eq=False)
class Exchange:
    """Solves problems under the same conditions, each from the points that bound the one before."""

    conditions: list[Nonnegative]
    #: The points that bind, each as (condition, cell + u).
    points: Matrix = field(default_factory=lambda: np.empty((0, 2)))

    def solve(self, problem: Problem, free: Solution) -> Solution:
        """The optimum under the conditions, given the one without. It keeps that one's `root`.

        Raises Contradiction, with the positions of the conditions that pins rule out.
        """
        tolerance = TOLERANCE * max(float(np.abs(each.curve @ free.theta).max()) for each in self.conditions)
        tolerance += 4 * EPSILON * max(abs(each.offset) for each in self.conditions)
        if not len(self._dips(free.theta, tolerance)):
            self.points = self.points[:0]
            return free
        # The cost of θ + root z is ‖z‖². What the data leave undetermined moves at almost no cost.
        root = np.hstack([free.root, free.null * 1e4 * np.abs(free.root).max(initial=1e-100)])
        theta = self._settled(free.theta, root, tolerance)

        step = theta - free.theta
        moved = replace(problem, gram=np.pad(problem.gram[:-1, :-1], (0, 1)), triangle=None)
        rss = free.rss - 2 * float(step @ free.pull) + moved.residual_squares(step)
        if problem.triangle is not None:
            rss = problem.residual_squares(theta)
        return replace(free, theta=theta, rss=max(rss, 0.0), edf=self._edf(problem, free))

    def _settled(self, start: Vector, root: Matrix, tolerance: float) -> Vector:
        theta, points = start, self.points
        for rounds in range(MOST_ROUNDS):
            dips = self._dips(theta, tolerance)
            if rounds and not len(dips):
                return theta
            points = np.unique(np.vstack([points, dips]), axis=0)
            rows, offsets = self._rows(points)
            try:
                shift, binding = _nearest(rows @ root, -(rows @ start + offsets) - tolerance / 4)
            except Contradiction as found:
                raise Contradiction(sorted({int(points[i, 0]) for i in found.args[0]})) from None
            theta, self.points = start + root @ shift, points[binding]
        raise ArithmeticError(
            (rounds, len(points), min(e.lowest(theta)[1].min() for e in self.conditions) / tolerance)
        )

    def _dips(self, theta: Vector, tolerance: float) -> Matrix:
        found = []
        for index, condition in enumerate(self.conditions):
            places, values = condition.lowest(theta)
            cells = np.flatnonzero(values < -tolerance)
            found.append(np.column_stack([np.full(len(cells), index), cells + places[cells]]))
        return np.vstack(found)

    def _rows(self, points: Matrix) -> tuple[Matrix, Vector]:
        """The constraints rows @ θ + offsets ≥ 0 at these sorted points."""
        rows, offsets = [], []
        for index in np.unique(points[:, 0]).astype(int):
            condition, along = self.conditions[index], points[points[:, 0] == index, 1]
            cells = np.minimum(along.astype(int), len(condition.table) - 1)
            rows.append(condition.rows(cells, along - cells))
            offsets.append(np.full(len(along), condition.offset))
        return np.vstack(rows), np.concatenate(offsets)

    def _edf(self, problem: Problem, free: Solution) -> Vector:
        """That of the fit with the binding constraints as equalities (Meyer and Woodroofe 2000)."""
        if not len(self.points) or not free.root.size:
            return free.edf
        gaps = np.diff(self.points, axis=0, prepend=-1)
        rows = self._rows(self.points[(gaps[:, 0] > 0) | (gaps[:, 1] > SAME_PLACE)])[0] @ free.root
        _, values, right = np.linalg.svd(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300), False)
        lost = free.root @ right[values > 1e-9].T
        return free.edf - np.einsum("ij,ij->i", lost, problem.gram[:-1, :-1] @ lost)


import os


def _nearest(rows: Matrix, bounds: Vector) -> tuple[Vector, Vector]:
    """The shortest z with rows @ z ≥ bounds, and which rows bind."""
    norms = np.linalg.norm(rows, axis=1)
    norms = np.maximum(norms, 1e-13 * norms.max() + 1e-300)
    rows, bounds = rows / norms[:, None], bounds / norms
    scale = bounds.max()
    if scale <= 0:
        return np.zeros(rows.shape[1]), np.zeros(len(rows), bool)
    if os.environ.get("QP") == "daqp":
        import daqp

        m = rows.shape[1]
        z, _, flag, info = daqp.solve(
            np.eye(m),
            np.zeros(m),
            rows,
            np.full(len(rows), 1e30),
            bounds / scale,
            primal_tol=1e-14,
            iter_limit=100000,
        )
        if flag < 0:
            raise Contradiction([0])
        return z * scale, info["lam"] != 0
    from scipy.optimize import nnls

    stacked = np.vstack([rows.T, bounds / scale])
    target = np.eye(len(stacked))[-1]
    u, length = nnls(stacked, target, maxiter=30 * len(rows) + 100)
    binding = u > 0
    if length < 1e-11:
        raise Contradiction(np.flatnonzero(binding).tolist())
    z = np.linalg.lstsq(rows[binding], bounds[binding], rcond=1e-15)[0]
    return z, binding
