"""The curve along one column, with any others held still."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from basisfit.basis.protocol import Space
from basisfit.core.arrays import Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression, quoted
from basisfit.result.calculus.segments import Segments, check_count, cubics, resolved
from basisfit.result.curve import Curve, RowFunction, rows_at, where_defined
from basisfit.result.estimate import response_spread
from basisfit.result.new_rows import warn_beyond

#: A segment starts out no longer than this many cycles of the fastest wave.
CYCLES = 2


@record
class Path:
    curve: Curve
    column: str
    #: One row of the other columns and of the labels, by their keys in a batch.
    held: Mapping[str, Any]

    def batch(self, x: Vector) -> Batch:
        return rows_at(self.curve.estimate.recipe, {**self.held, quoted(self.column): x.ravel()})

    def values(self, x: Vector, function: RowFunction | None = None, shape: tuple[int, ...] = ()) -> Any:
        """The curve, or another function, at each x. It is NaN where a computed column is undefined."""
        return where_defined(function or self.curve, self.batch(x), shape).reshape(*shape, *x.shape)

    def rates(self, rows: Batch) -> Any:
        """How fast its values change with the curve."""
        return 1.0

    def _computed(self, expression: Expression, x: Vector) -> Vector:
        others = {name: self.held[quoted(name)] for name in expression.columns if name != self.column}
        return expression.evaluate(others | {self.column: x})

    def moving(self) -> list[tuple[Space, int, Expression]]:
        """Each input that changes along the path, with its space and its position there."""
        inputs = self.curve.estimate.recipe.inputs
        return [
            (space, position, inputs[key])
            for space in self.curve.design.spaces
            for position, key in enumerate(space.inputs)
            if self.column in inputs[key].columns and key == inputs[key].text
        ]

    def warn_beyond(self, x: Vector) -> None:
        """As `predict` does, if any of these lie beyond the data."""
        estimate, rows = self.curve.estimate, self.batch(x)
        keys = [*estimate.recipe.underlying, *map(str, estimate.recipe.numbers)]
        warn_beyond(estimate, estimate.recipe, {key: rows.range(key) for key in keys})

    def period(self) -> float | None:
        """The period with which the curve repeats along the path, if it has one."""
        periods = {space.cycle() if x.operation == "column" else None for space, _, x in self.moving()}
        return periods.pop() if len(periods) == 1 else None

    def turns(self, low: float, high: float) -> Vector:
        """Rising values from low to high, between which the curve is monotone."""
        segments = self.segments(low, high)
        return np.unique(np.concatenate([segments.lows, [high], segments.turning_points().clip(low, high)]))

    def segments(self, low: float, high: float) -> Segments:
        """The curve from low to high. Segments start where it is smooth and has no narrow feature."""
        found = [np.array([low, high])]
        for space, position, x in self.moving():
            if x.operation == "column":
                found.append(_landmarks(space, position, low, high))
            else:
                found.append(self._through(x, space, position, low, high))
        edges = np.unique(np.concatenate(found).clip(low, high))
        cubic = [
            space.is_cubic_between_landmarks() and x.operation == "column" for space, _, x in self.moving()
        ]
        if cubic == [True]:
            return cubics(self.values, edges)
        return resolved(self.values, edges, response_spread(self.curve.estimate))

    def _through(self, x: Expression, space: Space, position: int, low: float, high: float) -> Vector:
        """Where a computed input passes its space's landmarks."""
        grid = np.linspace(low, high, 1025)
        u = self._computed(x, grid)
        if not np.isfinite(u).any():
            return grid[:0]
        marks = np.sort(_landmarks(space, position, u[np.isfinite(u)].min(), u[np.isfinite(u)].max()))
        passed = marks.searchsorted(u)
        first, counts = np.minimum(passed[:-1], passed[1:]), np.abs(np.diff(passed))
        check_count(counts.sum())
        steps = np.repeat(np.arange(len(counts)), counts)
        targets = marks[first[steps] + np.arange(len(steps)) - (counts.cumsum() - counts)[steps], None]
        side = u[steps, None] > targets
        return boundary(lambda t: (self._computed(x, t) > targets) == side, grid[steps], grid[steps + 1])


def _landmarks(space: Space, position: int, low: float, high: float) -> Vector:
    """Knots, centres and the like, in the units of one of the space's inputs."""
    marks, period = space.landmarks(position), space.cycle()
    if period is None:
        return marks
    if len(marks):
        first, last = (math.floor((end - marks[0]) / period) for end in (low, high))
        check_count((last - first + 1) * len(marks))
        return (marks[:-1] + period * np.arange(first, last + 1.0)[:, None]).ravel()
    segments = (high - low) / period * (space.size // 2) / CYCLES  # Each harmonic takes two functions.
    check_count(segments)
    return np.linspace(low, high, math.ceil(segments) + 1)


def boundary(holds: Callable[[Vector], Vector], inside: Vector, outside: Vector) -> Vector:
    """The last point at which a condition holds, on the way from each `inside` to its `outside`.

    `holds` takes one row of points for each pair. A few pairs get many points at once, since calls cost the most.
    """
    bits = 4 if len(inside) < 100 else 1
    shares, rows = np.linspace(0, 1, 2**bits + 1), np.arange(len(inside))
    for _ in range(72 // bits):
        if (np.nextafter(inside, outside) == outside).all():
            break
        points = inside[:, None] + (outside - inside)[:, None] * shares
        points[:, -1] = outside
        last = np.column_stack([holds(points[:, 1:-1]), np.zeros(len(rows), bool)]).argmin(axis=1)
        inside, outside = points[rows, last], points[rows, last + 1]
    return inside
