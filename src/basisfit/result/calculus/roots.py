"""Where the curve along one column has given values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import EPSILON, Indices, Matrix, Vector
from basisfit.errors import BasisfitError
from basisfit.result.calculus.path import Path, boundary
from basisfit.result.estimate import response_spread

#: The curve touches y where it comes within this share of the response's spread.
TOUCH = 1e-13
#: It is flat at y where it stays within this share, which allows for the solver of a shape constraint.
FLAT = 1e-10


class Roots(NamedTuple):
    """The position of each one's reading, and where it starts and ends. Those differ where the curve is flat."""

    readings: Indices
    starts: Vector
    ends: Vector

    @staticmethod
    def joined(parts: "Sequence[Roots]") -> "Roots":
        """In rising order."""
        readings, starts, ends = map(np.concatenate, zip(*parts, strict=True))
        order = starts.argsort()
        return Roots(readings[order], starts[order], ends[order])


def roots_among(path: Path, points: Vector, readings: Vector, wanted: Indices) -> Roots:
    """Of the `wanted` readings. The curve is monotone between the points."""
    spread, steps = response_spread(path.curve.estimate), np.diff(points)
    found, brackets = [Roots(wanted[:0], points[:0], points[:0])], [np.empty((3, 0), np.intp)]
    if not len(steps):
        return found[0]
    heights, middles = path.values(points), path.values(points[:-1] + steps / 2)
    # A curve that only turns or crosses is close to y for a much shorter way than a flat one.
    long = steps > 1e-3 * np.convolve(steps, np.ones(5))[2:-2]
    for reading, y in zip(wanted.tolist(), readings[wanted].tolist(), strict=True):
        touch, close = (share * spread + 8 * EPSILON * abs(y) for share in (TOUCH, FLAT))
        touched, pairs = _located(points, heights - y, long & (np.abs(middles - y) <= close), touch, close)
        found.append(Roots(np.full(touched.shape[1], reading), *touched))
        brackets.append(np.vstack([np.full(pairs.shape[1], reading), pairs]))

    owners, before, after = np.hstack(brackets)
    ys = readings[owners]
    side = np.sign(heights[before] - ys)[:, None]
    crossings = boundary(lambda x: (path.values(x) - ys[:, None]) * side >= 0, points[before], points[after])
    # The sign also changes at a pole, where the gap grows as it is approached.
    least = np.minimum(abs(heights[before] - ys), abs(heights[after] - ys))
    real = np.abs(path.values(crossings) - ys) <= least + FLAT * spread
    return Roots.joined([*found, Roots(owners[real], crossings[real], crossings[real])])


def _located(
    points: Vector, gaps: Vector, level: Vector, touch: float, close: float
) -> tuple[Matrix, Indices]:
    """Where each touch of 0 starts and ends, and the points before and after each crossing: both (2 × count).

    `level` marks the steps whose middle is `close` to 0.
    """
    near = np.abs(gaps) <= close
    if not near.any():
        changes = np.flatnonzero(np.sign(gaps[:-1]) * np.sign(gaps[1:]) < 0)
        return np.empty((2, 0)), np.array([changes, changes + 1])
    flat = near[:-1] & near[1:] & level
    runs = np.cumsum(~near)  # A flat stretch takes in the tiny turns at its ends.
    touching = (np.abs(gaps) <= touch) | (near & np.isin(runs, runs[:-1][flat]))
    signs = np.where(touching, 0, np.sign(gaps))

    firsts, stops = np.flatnonzero(np.diff(touching, prepend=False, append=False)).reshape(-1, 2).T
    beside = np.pad(signs, 1)
    is_flat = np.array(
        [flat[first : stop - 1].any() for first, stop in zip(firsts, stops, strict=True)], bool
    )
    crosses = (beside[firsts] * beside[stops + 1] < 0) & ~is_flat & (gaps[firsts] != 0)
    starts, ends = points[firsts], points[stops - 1]
    touched = np.where(is_flat, [starts, ends], starts + (ends - starts) / 2)[:, ~crosses]
    changes = np.flatnonzero(signs[:-1] * signs[1:] < 0)
    return touched, np.array(
        [np.append(changes, firsts[crosses] - 1), np.append(changes + 1, stops[crosses])]
    )


def monotone_beyond(path: Path, end: float, far: float) -> Vector:
    """Rising points between an end of the data and `far`, as far from the end as the curve goes one way."""
    try:
        outward = path.turns(*sorted([end, far]))[:: 1 if far > end else -1]
        heights = path.values(outward)
    except BasisfitError:  # A custom function is undefined somewhere there.
        nearer = end + (far - end) / 2
        return monotone_beyond(path, end, nearer) if end != nearer != far else np.array([end])
    with np.errstate(invalid="ignore"):
        rises = np.diff(heights)
    rounding = TOUCH * response_spread(path.curve.estimate)
    way = np.sign(next((rise for rise in rises if abs(rise) > rounding), 0.0))
    onward = np.isfinite(rises) & (way * rises >= -rounding)
    return np.sort(outward[: 1 + np.append(onward, False).argmin()])
