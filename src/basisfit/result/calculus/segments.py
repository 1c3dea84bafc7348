"""A function as one Chebyshev series on each of many segments, right to its own rounding error.

The series of a polynomial or a spline's cell is that polynomial. Segments are halved until the series of
anything else has converged (Trefethen, "Approximation Theory and Approximation Practice", 2013).
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.core.record import record
from basisfit.errors import BasisfitError

POINTS = 32
#: The mean of each Chebyshev polynomial on [−1, 1].
MEANS = np.array([0.0 if k % 2 else 1 / (1 - k**2) for k in range(POINTS)])
#: A series has converged when its last terms are this share of the function's size.
TOLERANCE = 4e-15
#: Last terms up to this share are rounding noise, if halving the segment shrinks them in neither half.
MOST_NOISE = 1e-6
#: A segment on which the function grows more than this is halved, so that its small values keep their digits.
MOST_GROWTH = 1e3
MOST_HALVINGS = 200
MOST_SEGMENTS = 200_000


@record
class Segments:
    """In no order. A series is NaN where the function is undefined."""

    lows: Vector
    highs: Vector
    series: Matrix
    #: The size of the series' last terms, and whether that is as small as it can be.
    errors: Vector
    converged: Vector

    def areas(self) -> Vector:
        return self.series @ MEANS[: self.series.shape[1]] * (self.highs - self.lows)

    def nodes(self) -> Matrix:
        return nodes(self.lows, self.highs, self.series.shape[1])

    def weights(self) -> Matrix:
        """The areas of any function that these segments resolve are its values at the nodes times these."""
        means = np.broadcast_to(MEANS[: self.series.shape[1]], self.series.shape)
        return (
            _interpolated(self.lows, self.highs, means, transposed=True) * (self.highs - self.lows)[:, None]
        )

    def turning_points(self) -> Vector:
        """Where the slope is 0, and perhaps a few places where it nearly is."""
        found = [np.empty(0)]
        clean = np.where(np.abs(self.series) > 2 * self.errors[:, None], self.series, 0)
        slopes = chebyshev.chebder(clean, axis=1)
        may_turn = np.abs(slopes[:, 0]) < np.abs(slopes[:, 1:]).sum(axis=1)
        if slopes.shape[1] == 3:  # Parabolas, which may be too many to take one at a time.
            roots, lows, highs = _parabola_roots(slopes[may_turn]), self.lows[may_turn], self.highs[may_turn]
            return (lows + (highs - lows) * (roots + 1) / 2)[np.abs(roots) < 1]
        for low, high, slope in zip(self.lows[may_turn], self.highs[may_turn], slopes[may_turn], strict=True):
            roots = chebyshev.chebroots(chebyshev.chebtrim(slope, 1e-14 * np.abs(slope).max()))
            real = roots.real[(np.abs(roots.imag) < 1e-3) & (np.abs(roots.real) < 1)]
            found.append(low + (high - low) * (real + 1) / 2)
        return np.concatenate(found)


def _parabola_roots(series: Matrix) -> Matrix:
    """(2 × series), NaN where there are none, by the formula in which nothing cancels."""
    a, b, c = 2 * series[:, 2], series[:, 1], series[:, 0] - series[:, 2]
    with np.errstate(all="ignore"):
        q = -(b + np.copysign(np.sqrt(b * b - 4 * a * c), b)) / 2
        return np.array([q / a, c / q])


def check_count(segments: float) -> None:
    if not segments <= MOST_SEGMENTS:
        raise BasisfitError(
            f"the curve has more than {MOST_SEGMENTS:,} cycles or pieces in this range, too many to follow. "
            "Use a shorter range or a longer period."
        )


def nodes(lows: Vector, highs: Vector, count: int = POINTS) -> Matrix:
    """Chebyshev's points. They leave out the ends, where a function such as log may be undefined."""
    return lows[:, None] + (highs - lows)[:, None] * ((chebyshev.chebpts1(count) + 1) / 2)


def cubics(function: Callable[[Matrix], Matrix], edges: Vector) -> Segments:
    """For a function that is known to be a cubic between these edges."""
    lows, highs = edges[:-1], edges[1:]
    values = function(nodes(lows, highs, 4))
    errors = TOLERANCE / 4 * np.abs(values).max(axis=1)
    return Segments(lows, highs, _interpolated(lows, highs, values), errors, np.isfinite(errors))


def resolved(function: Callable[[Matrix], Matrix], edges: Vector, scale: float) -> Segments:
    """Segments that cover these edges. Errors far below `scale` are of no interest."""
    lows, highs, parents = edges[:-1], edges[1:], None
    done = []
    for depth in range(MOST_HALVINGS + 1):
        check_count(len(lows))
        values = function(nodes(lows, highs))
        defined = np.isfinite(values)
        values = np.where(defined, values, np.nan)
        series = _interpolated(lows, highs, values)
        errors, sizes = np.abs(series[:, -4:]).max(axis=1), np.maximum(np.abs(values).max(axis=1), scale)
        converged = errors <= TOLERANCE * sizes
        if parents is not None:
            stuck = np.minimum(*np.split(errors, 2)) > parents / 8
            converged |= np.tile(stuck, 2) & (errors <= MOST_NOISE * sizes)
        level = sizes <= MOST_GROWTH * np.maximum(np.abs(values).min(axis=1), scale)
        kept = (converged & level) | _narrow(lows, highs) | ~defined.any(axis=1) | (depth == MOST_HALVINGS)
        done.append((lows[kept], highs[kept], series[kept], errors[kept], converged[kept]))
        if kept.all():
            break
        lows, highs, parents = lows[~kept], highs[~kept], errors[~kept]
        middles = lows + (highs - lows) / 2
        lows, highs = np.append(lows, middles), np.append(middles, highs)
    return Segments(*map(np.concatenate, zip(*done, strict=True)))


def _narrow(lows: Vector, highs: Vector) -> Vector:
    return highs - lows < 4096 * np.spacing(np.maximum(abs(lows), abs(highs)))


def _interpolated(lows: Vector, highs: Vector, values: Matrix, transposed: bool = False) -> Matrix:
    """The series through these values at the nodes. Those were rounded, which matters far from 0."""
    count = values.shape[1]
    fallen = 2 * (nodes(lows, highs, count) - lows[:, None]) / (highs - lows)[:, None] - 1
    places, series = (
        np.where(_narrow(lows, highs)[:, None], chebyshev.chebpts1(count), fallen),
        np.empty(values.shape),
    )
    for rows in spans(len(lows), 2048):
        matrices = chebyshev.chebvander(places[rows], count - 1)
        series[rows] = np.linalg.solve(matrices.mT if transposed else matrices, values[rows, :, None])[..., 0]
    return series
