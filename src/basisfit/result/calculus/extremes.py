"""The highest and lowest point of the curve within the data, and how sure its place is."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.jets import Jets
from basisfit.errors import BasisfitError
from basisfit.result.calculus.path import Path
from basisfit.result.curve import Curve, where_defined
from basisfit.result.domain import Domain
from basisfit.result.estimate import Estimate, response_spread
from basisfit.result.functionals import Functional, variances
from basisfit.result.new_rows import value_text
from basisfit.result.scale import rises, scale_of

#: With several inputs, the search climbs from the best few of many points.
POINTS, STARTS, MOST_SWEEPS = 4_000, 6, 10
#: Heights that differ by this share of the response's spread are equal.
TIE = 1e-11
#: A top is part of a level stretch to the edge if it is within this share, which allows for a shape's solver.
LEVEL = 1e-8
#: A curve that goes this many spreads beyond its rows has a pole.
FARTHEST = 1e9
#: A smooth's slope is followed over so many points each way from a top, until it is this many standard errors from 0.
RIDGE_POINTS, SURE = 100, 1.96


@dataclass(frozen=True)
class Extreme:
    """A maximum or minimum. `at` and `at_stderr` are by input, and a date's error is in days."""

    at: dict[str, Any]
    #: NaN for a level, at a corner of the curve, and for an input that is at an end of its range.
    at_stderr: dict[str, float]
    value: float
    stderr: float
    #: Some input is at an end of its range, so the curve has not turned there and may go farther beyond the data.
    on_edge: bool


def extreme(estimate: Estimate, sign: int, scale: str | None = None) -> Extreme:
    """The maximum of the curve on this scale, times `sign`."""
    if not estimate.recipe.inputs:
        raise BasisfitError(f"{estimate.formula} has no inputs, so it is the same everywhere. Use predict.")
    shown = scale_of(estimate, scale)
    search = _Search(Curve(estimate), Domain.of(estimate), sign if rises(estimate, shown) else -sign)
    domain, point = search.domain, search.best()
    rows, count = domain.rows(point[:, None]), len(domain.columns)
    at: dict[str, Any] = dict(zip(domain.columns, point.tolist(), strict=False))
    height = search.curve(rows)
    low, high = estimate.facts.ranges[str(estimate.recipe.response)]
    if not abs(scale_of(estimate, None).undone(height)[0] - low) <= FARTHEST * (high - low or abs(low) or 1):
        where = (f"{name} = {value_text(x, estimate.recipe.origins.get(name))}" for name, x in at.items())
        raise BasisfitError(
            f"the curve is unbounded near {', '.join(where)}. Use a model with no pole there."
        )
    for name in at.keys() & estimate.recipe.origins.keys():
        at[name] = estimate.recipe.origins[name].instants(at[name])[()]
    for (key, levels), code in zip(domain.factors.items(), point[count:], strict=True):
        at.setdefault(estimate.recipe.inputs[key].title, levels[int(code)])
    inside = search.inside(point)
    places = dict(zip([domain.columns[i] for i in inside], search.stderr(point).tolist(), strict=True))
    with np.errstate(all="ignore"):
        # A curve may go past all that the left side can reach, as 1 / y does at 0.
        value = float(shown.ends(height, height)[0][0] if scale == "original" else shown.undone(height)[0])
    # The curve is level there, so a small error in the place adds none to the value.
    stderr = float((np.sqrt(variances(Functional.at(search.curve, rows))) / shown.rates(height))[0])
    return Extreme(at, dict.fromkeys(at, math.nan) | places, value, stderr, len(inside) < count)


@record
class _Search:
    curve: Curve
    domain: Domain
    sign: int

    def heights(self, points: Matrix) -> Vector:
        return np.nan_to_num(self.sign * where_defined(self.curve, self.domain.rows(points)), nan=-np.inf)

    @property
    def tie(self) -> float:
        return TIE * response_spread(self.curve.estimate)

    def best(self) -> Vector:
        several = len(self.domain.columns) + len(self.domain.factors) > 1
        points = self.domain.scattered(POINTS if several else 1)
        starts = points[:, np.argsort(-self.heights(points))[:STARTS]]
        tops = np.array([self._climbed(start) for start in starts.T.copy()]).T
        return self._polished(tops[:, self.heights(tops).argmax()])

    def _climbed(self, point: Vector) -> Vector:
        """The best along each input in turn, which no narrow peak escapes, and then along all at once."""
        height = -np.inf
        for _ in range(MOST_SWEEPS if len(point) > 1 else 1):
            for axis in range(len(point)):
                point = self._best_along(point, axis)
            if len(self.domain.columns) > 1:
                point = self._ascended(point)
            before, height = height, self.heights(point[:, None])[0]
            if height <= before + 1e3 * self.tie:
                break
        return point

    def _best_along(self, point: Vector, axis: int) -> Vector:
        domain, count = self.domain, len(self.domain.columns)
        slack: Any = self.tie
        if axis >= count:
            values = np.arange(len(list(domain.factors.values())[axis - count]), dtype=float)
        else:
            low, high, column = domain.lows[axis], domain.highs[axis], domain.columns[axis]
            if low == high:
                return point
            held = domain.rows(point[:, None]).values
            moving = {x.text for x in domain.recipe.numbers if column in x.columns}
            path = Path(self.curve, column, {key: x for key, x in held.items() if key not in moving})
            inner = path.turns(low, min(high, low + 1.5 * (path.period() or math.inf)))[1:-1]
            # Of equal heights the first wins. A cycle's top is better seen inside.
            values = np.append(inner, [low, high]) if path.period() else np.append([low, high], inner)
            if not path.period():
                slack = np.append(np.full(2, LEVEL / TIE), np.ones(len(inner))) * self.tie
        points = np.repeat(point[:, None], len(values), axis=1)
        points[axis] = values
        heights = self.heights(points)
        return points[:, np.argmax(heights >= heights.max() - slack)]

    def _ascended(self, point: Vector) -> Vector:
        from scipy.optimize import minimize

        lows, highs, count = self.domain.lows, self.domain.highs, len(self.domain.columns)
        steps = 1e-6 * np.hstack([np.zeros((count, 1)), np.eye(count), -np.eye(count)])
        base, spread = self.heights(point[:, None])[0], response_spread(self.curve.estimate)

        def placed(shares: Matrix) -> Matrix:
            numbers = np.where(shares == 1, highs[:, None], lows[:, None] + (highs - lows)[:, None] * shares)
            return np.vstack([numbers, np.repeat(point[count:, None], shares.shape[1], axis=1)])

        def fall(shares: Vector) -> tuple[float, Vector]:
            falls = np.minimum(base - self.heights(placed(shares[:, None] + steps)), 1e9 * spread) / spread
            return falls[0], (falls[1 : count + 1] - falls[count + 1 :]) / 2e-6

        start = (point[:count] - lows) / np.where(highs > lows, highs - lows, 1)
        found = minimize(fall, start, jac=True, method="L-BFGS-B", bounds=[(0, 1)] * count, tol=1e-13)
        return placed(found.x[:, None])[:, 0] if found.fun < 0 else point

    def _polished(self, point: Vector) -> Vector:
        """Heights place a smooth top to only half the digits. Newton's step on the slopes gives the rest."""
        inside, moved = self.inside(point), point.copy()
        if (bend := self._bend(point)) is None:
            return point
        slopes = [self._derivative(point, i) for i in inside]
        moved[inside] -= np.linalg.solve(bend, [each.of(each.curve)[0] for each in slopes])
        new, old = self.heights(np.column_stack([moved, point]))
        return moved if new >= old - self.tie and len(self.inside(moved)) == len(inside) else point

    def inside(self, point: Vector) -> list[int]:
        """The numbers that are not at an end of their range."""
        numbers, margin = point[: len(self.domain.columns)], 1e-9 * (self.domain.highs - self.domain.lows)
        inner = (self.domain.lows + margin < numbers) & (numbers < self.domain.highs - margin)
        return np.flatnonzero(inner).tolist()

    def stderr(self, point: Vector) -> Vector:
        """The slopes are 0 at the top, so an error e in them moves it by −H⁻¹e, with H the second derivatives."""
        inside = self.inside(point)
        if (bend := self._bend(point)) is None:
            return np.full(len(inside), np.nan)
        slopes = [self._derivative(point, i) for i in inside]
        values = np.array([each.of(each.curve)[0] for each in slopes])
        inverse, widths = np.linalg.inv(bend), (self.domain.highs - self.domain.lows)[inside]
        if (np.abs(inverse @ values) > 1e-5 * widths).any():  # It is a corner, where the slopes are not 0.
            return np.full(len(inside), np.nan)
        moves = self._moves(np.repeat(point[:, None], len(inside), axis=1), inside, inverse)
        errors = np.sqrt(variances(*moves))
        if not any(term.penalty for term in self.curve.estimate.terms):
            return errors
        return np.array([self._followed(point, inverse, i, error) for i, error in enumerate(errors)])

    def _moves(self, points: Matrix, inside: list[int], inverse: Matrix) -> list[Functional]:
        """The parts of H⁻¹ times the slopes, with a row of H⁻¹ for each point."""
        slopes = [self._derivative(points, i) for i in inside]
        return [
            replace(each, weights=each.weights * row) for each, row in zip(slopes, inverse.T, strict=True)
        ]

    def _followed(self, point: Vector, inverse: Matrix, axis: int, error: float) -> float:
        """From the longer side of the ridge's stretch on which the slope might be 0 (Fieller 1954).

        A smooth's H is noisy, and it is often the noise that sharpens a top, so the first-order `error` is too small.
        The slope's error is at most that of the top, since on the flanks it also allows for a flattened peak.
        """
        if not error > 0:
            return error
        inside, ridge, sides = self.inside(point), inverse[axis] / inverse[axis, axis], []
        for way in (ridge, -ridge):
            ends = np.where(way > 0, self.domain.highs[inside], self.domain.lows[inside]) - point[inside]
            room = np.min(ends[way != 0] / way[way != 0])
            steps = np.geomspace(min(error, room) / 4, room, RIDGE_POINTS)
            points = np.repeat(point[:, None], len(steps), axis=1)
            points[inside] += np.outer(way, steps * (1 - 1e-9))
            moves = self._moves(points, inside, np.tile(inverse[axis] * way[axis], (len(steps), 1)))
            with np.errstate(all="ignore"):
                errors = np.minimum(np.sqrt(variances(*moves)), error)
                falls = sum(each.of(each.curve) for each in moves) / errors
            falls = np.maximum.accumulate(np.append(0, np.nan_to_num(falls)))
            unbounded = max(room, SURE * error)
            sides.append(np.interp(SURE, falls, np.append(0, steps), right=unbounded))
        return float(max(sides)) / SURE

    def _bend(self, point: Vector) -> Matrix | None:
        """The second derivatives along the numbers that are inside their range, if the curve falls along all."""
        inside = self.inside(point)
        bend = np.empty((len(inside),) * 2)
        for i, j in zip(*np.triu_indices(len(inside)), strict=True):
            second = self._derivative(point, inside[i], inside[j])
            bend[i, j] = bend[j, i] = second.of(second.curve)[0]
        widths = (self.domain.highs - self.domain.lows)[inside]
        scaled = -self.sign * bend * np.outer(widths, widths)
        sound = inside and np.isfinite(scaled).all() and np.linalg.eigvalsh(scaled)[0] > 1e2 * self.tie
        return bend if sound else None

    def _derivative(self, point: Vector | Matrix, *axes: int) -> Functional:
        """At one point, or at each column."""
        counts = Counter(self.domain.columns[axis] for axis in axes)
        curve = replace(self.curve, jets=Jets(tuple(counts), tuple(counts.values())))
        exact = Functional.at(curve, self.domain.rows(point.reshape(len(point), -1)))
        try:
            curve(exact.rows)
        except BasisfitError:  # A custom basis has no derivative.
            return exact.by_differences()
        return exact
