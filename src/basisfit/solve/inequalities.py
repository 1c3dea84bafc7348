"""Least squares subject to piecewise polynomials being nowhere negative.

That is infinitely many linear constraints. The exchange method meets them all: solve with a finite set,
add the lowest point of each cell that still dips, and repeat. The result is the true optimum, not the
stiffer one that constraints on B-spline coefficients give.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.polynomial import polynomial

from basisfit.core.arrays import EPSILON, Matrix, Vector, upper_triangle
from basisfit.core.record import record
from basisfit.solve.problem import Contradiction, Problem, Solution

#: The search ends after this many rounds, or this many that do not halve the deepest dip.
MOST_ROUNDS, MOST_IDLE = 200, 5
#: A dip of this share of the curve's size counts as rounding.
TOLERANCE = 1e-13
#: A value that θ can move by only this share of the most is fixed by pins.
IMMOVABLE = 1e-14
#: No part of the curve moves more than this many times as cheaply as most do.
MOST_UNEVEN = 1e6
#: Filling the last dips moves the curve by at most this many times rounding.
LONGEST_FILL = 1e7
#: Where this share of the cells dip, holding those would only push the dips along, so every knot is held at once.
WIDESPREAD = 0.1
#: Binding points within this share of a cell are one place where the polynomial touches zero.
SAME_PLACE = 0.02


@record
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
    #: Points, each as (condition, cell + u), where pins may fix the value. Rounds would only creep up on them.
    pinned: Matrix
    #: The points that bind.
    points: Matrix = field(default_factory=lambda: np.empty((0, 2)))

    def solve(self, problem: Problem, free: Solution) -> Solution:
        """The optimum under the conditions, given the one without. It keeps that one's `root`.

        Raises Contradiction, with the positions of the conditions that pins rule out.
        """
        if not len(self._dips(free.theta, -1.0)[0]):
            self.points = self.points[:0]
            return free
        # The cost of θ + root z is ‖z‖². What the data leave undetermined moves at almost no cost.
        seen = self._tempered(free.root)
        root = np.hstack([seen, free.null * 1e4 * np.abs(seen).max(initial=1e-100)])
        theta = None
        if problem.pins is None:  # Aiming just past zero leaves few dips to fill.
            with suppress(Contradiction):
                theta, self.points = self._nearest_meeting(free.theta, root, self.points, -30.0, 6.0)
        if theta is None:
            theta, self.points = self._nearest_meeting(free.theta, root, self.points, -30.0, -0.25)
        theta = self._filled(theta, np.linalg.qr(root)[0])

        step = theta - free.theta
        rss = free.rss - 2 * float(step @ free.penalty_gradient) + float(step @ problem.gram[:-1, :-1] @ step)
        if problem.triangle is not None:
            rss = problem.residual_squares(theta)
        return replace(free, theta=theta, rss=max(rss, 0.0), edf=self._edf(problem, seen, free.edf))

    def tightened(self, points: Matrix, theta: Vector) -> Matrix:
        """For a solver of its own: these points and the dips of θ. With the first dip come several in every cell."""
        if not len(dips := self._dips(theta, -1e5)[0]):
            return points
        return np.unique(np.vstack([points if len(points) else self._spaced(4), dips]), axis=0)

    def _spaced(self, count: int) -> Matrix:
        """So many points to a cell, from its edge on."""
        return np.array(
            [
                (index, place)
                for index, condition in enumerate(self.conditions)
                for place in np.arange(count * len(condition.table) + 1) / count
            ]
        )

    def touches(self, theta: Vector) -> bool:
        """Whether a condition comes within a millionth of the curve's size of 0."""
        return bool(len(self._dips(theta, 1e-6 / TOLERANCE)[0]))

    def _tempered(self, root: Matrix) -> Matrix:
        """With a slight cost on moving the curve where the rows hardly see it. Such moves would take all the digits."""
        reach = np.vstack([each.curve for each in self.conditions]) @ root
        lengths = np.linalg.norm(reach, axis=1)
        longest = MOST_UNEVEN * np.quantile(lengths[lengths > 0], 0.25) if lengths.any() else 0.0
        if lengths.max(initial=0) <= longest:
            return root
        return root @ np.linalg.inv(upper_triangle(np.vstack([reach / longest, np.eye(root.shape[1])])))

    def _filled(self, theta: Vector, directions: Matrix) -> Vector:
        """An ill-conditioned root leaves small dips, which a step in orthonormal directions fills.

        It goes just past zero, so that rounding cannot undo the shape, unless pins make that a long way.
        """
        with suppress(Contradiction):
            strict = self._nearest_meeting(theta, directions, self.points[:0], 1.0, 2.0)[0]
            moved = max(np.abs(each.curve @ (strict - theta)).max() for each in self.conditions)
            if moved <= LONGEST_FILL * self._rounding(theta):
                return strict
        return self._nearest_meeting(theta, directions, self.points[:0], -1.0, -0.25)[0]

    def _nearest_meeting(
        self, start: Vector, root: Matrix, points: Matrix, least: float, aim: float
    ) -> tuple[Vector, Matrix]:
        """The start + root z of least ‖z‖ that is nowhere below `least`, and the points that bind.

        At those it equals `aim`. Both are in units of rounding: an aim below 0 keeps pins that only just
        allow the shape from seeming to forbid it.
        """
        theta, binding, shallowest, idle, length = start, points, math.inf, 0, 0.0
        points, widest, is_level = np.vstack([points, self.pinned]), np.abs(root).max(initial=0), False
        for _ in range(MOST_ROUNDS):
            dips, depth = self._dips(theta, least)
            shallowest, idle = (depth, 0) if depth < shallowest / 2 else (shallowest, idle + 1)
            is_first_search = least < -1  # What it leaves is filled afterwards.
            if not len(dips) or (depth < 1e5 and (idle > MOST_IDLE or (is_first_search and is_level))):
                break
            if theta is start and is_first_search and len(dips) > WIDESPREAD * len(knots := self._spaced(1)):
                dips = np.vstack([dips, knots])
            count, points = len(points), np.unique(np.vstack([points, dips]), axis=0)
            if len(points) == count and theta is not start:
                break
            rows, offsets = self.rows(points)
            bounds = aim * self._rounding(start) - (rows @ start + offsets)
            reach = rows @ root
            reach[np.abs(reach).max(axis=1, initial=0) <= IMMOVABLE * np.abs(rows).max(axis=1) * widest] = 0
            try:
                shift, binds = _shortest(reach, bounds, length)
            except Contradiction as found:
                raise Contradiction(sorted({int(points[i, 0]) for i in found.args[0]})) from None
            is_level = bool(np.linalg.norm(shift) <= length * (1 + 1e-12))
            theta, binding, length = start + root @ shift, points[binds], float(np.linalg.norm(shift))
        else:
            raise Contradiction(np.unique(dips[:, 0]).astype(int).tolist())
        return theta, binding

    def _dips(self, theta: Vector, least: float) -> tuple[Matrix, float]:
        """The lowest point of each cell that is below `least` times rounding, and by how many at most."""
        rounding, found, depth = self._rounding(theta), [], 0.0
        for index, condition in enumerate(self.conditions):
            places, values = condition.lowest(theta)
            cells = np.flatnonzero(values < least * rounding)
            found.append(np.column_stack([np.full(len(cells), index), cells + places[cells]]))
            depth = max(depth, least - values.min() / rounding)
        return np.vstack(found), depth

    def _rounding(self, theta: Vector) -> float:
        size = max(np.abs(each.curve @ theta).max() for each in self.conditions)
        return float(
            TOLERANCE * size + 4 * EPSILON * max(abs(each.offset) for each in self.conditions) + 1e-150
        )

    def rows(self, points: Matrix) -> tuple[Matrix, Vector]:
        """The constraints rows @ θ + offsets ≥ 0 at these sorted points."""
        rows, offsets = [], []
        for index in np.unique(points[:, 0]).astype(int):
            condition, along = self.conditions[index], points[points[:, 0] == index, 1]
            cells = np.minimum(along.astype(int), len(condition.table) - 1)
            rows.append(condition.rows(cells, along - cells))
            offsets.append(np.full(len(along), condition.offset))
        return np.vstack(rows), np.concatenate(offsets)

    def _edf(self, problem: Problem, root: Matrix, free: Vector) -> Vector:
        """That of the fit with the binding constraints as equalities (Meyer and Woodroofe 2000)."""
        if not len(self.points) or not root.size:
            return free
        gaps = np.diff(self.points, axis=0, prepend=-1)
        rows = self.rows(self.points[(gaps[:, 0] > 0) | (gaps[:, 1] > SAME_PLACE)])[0] @ root
        _, values, right = np.linalg.svd(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300), False)
        lost = root @ right[values > 1e-9].T
        shares = free - np.einsum("ij,ij->i", lost, problem.gram[:-1, :-1] @ lost)
        return shares if shares.sum() > 0 else np.zeros(len(shares))  # Any less is rounding.


def _shortest(rows: Matrix, bounds: Vector, guess: float) -> tuple[Vector, Vector]:
    """The shortest z with rows @ z ≥ bounds, and which rows bind. `guess` is at most its length.

    Lawson and Hanson (1974, chapter 23) reduce this to nonnegative least squares. That works by QR, so it
    copes with the nearly parallel rows that a flat stretch or a heavy penalty gives.
    """
    from scipy.linalg import lstsq
    from scipy.optimize import nnls

    norms = np.linalg.norm(rows, axis=1)
    norms = np.maximum(norms, 1e-13 * norms.max() + 1e-100)
    rows, bounds = rows / norms[:, None], bounds / norms
    if bounds.max() <= 0:
        return np.zeros(rows.shape[1]), np.zeros(len(rows), bool)
    target = np.append(np.zeros(rows.shape[1]), 1.0)
    length = max(bounds.max(), guess)
    for _ in range(4):  # The reduction is accurate once the bounds are in units of the answer's length.
        multipliers, miss = nnls(np.vstack([rows.T, bounds / length]), target, maxiter=50 * len(rows) + 100)
        binding = multipliers > 0
        if miss > 0.1:
            return lstsq(rows[binding], bounds[binding], 1e-15, lapack_driver="gelsy")[0], binding
        if miss < 1e-11:
            break
        length /= miss
    raise Contradiction(np.flatnonzero(multipliers > 1e-9 * multipliers.max()).tolist())
