"""Calibration: every x at which the curve has a value, each with its interval for one new observation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.data.expression import quoted
from basisfit.data.table import listed
from basisfit.errors import BasisfitError
from basisfit.result.bands import band, quantile
from basisfit.result.calculus.derivatives import number_columns
from basisfit.result.calculus.path import Path, boundary
from basisfit.result.calculus.segments import nodes
from basisfit.result.curve import Curve
from basisfit.result.estimate import Estimate, response_spread
from basisfit.result.prediction import unknown_noise

#: The curve touches y where it comes within this share of the response's spread.
TOUCH = 1e-13
#: It is flat at y where it stays within this share, which allows for the solver of a shape constraint.
FLAT = 1e-10
#: An interval that is still open this many ranges beyond the data is unbounded.
FARTHEST = 1e6

Function = Callable[[Matrix], Matrix]


def inverse(
    estimate: Estimate, y: float, level: float, weights: float | None, sigma: float | None
) -> list[tuple[Any, Any, Any]]:
    """The interval is the stretch round the root on which the band for an observation holds y."""
    y, path = _number(y, "y"), _only_path(estimate)
    factor, noise = quantile(estimate, level), _noise(estimate, weights, sigma)
    low, high = estimate.facts.ranges[quoted(path.column)]
    if low == high:
        raise BasisfitError(f"every fitted row has the same {path.column}, so the curve cannot be inverted.")

    def gap(x: Matrix) -> Matrix:
        return path.values(x) - y

    def excess(x: Matrix) -> Matrix:
        """How far y lies outside the band."""
        try:
            centre, variance = path.values(x, lambda batch: band(estimate, batch), (2,))
        except BasisfitError:  # A custom function is undefined at some of these, or a kernel overflows.
            return np.reshape([excess(one) for one in x.reshape(-1, 1)] if x.size > 1 else np.nan, x.shape)
        with np.errstate(invalid="ignore"):
            return np.abs(centre - y) - factor * np.sqrt(variance + noise)

    segments = path.segments(low, high)
    points = np.unique(np.concatenate([segments.lows, [high], segments.turning_points().clip(low, high)]))
    starts, ends = _roots(gap, points, response_spread(estimate), 8 * EPSILON * abs(y))
    if not len(starts):
        return []
    grid = _extended(np.union1d(points, nodes(segments.lows, segments.highs)))
    roots = starts + (ends - starts) / 2
    found = np.array([roots, -_reach(lambda x: excess(-x), -grid[::-1], -starts), _reach(excess, grid, ends)])
    unknown = np.isnan(excess(roots))
    found[1:, unknown] = np.where(ends > starts, [starts, ends], np.nan)[:, unknown]
    if (origin := estimate.recipe.origins.get(path.column)) is not None:
        return list(zip(*origin.instants(found), strict=True))
    return list(zip(*(found + 0.0).tolist(), strict=True))


def _only_path(estimate: Estimate) -> Path:
    recipe = estimate.recipe
    columns = number_columns(recipe)
    if len(columns) != 1 or recipe.labels:
        inputs = listed([*columns, *(x.text for x in recipe.labels)]) or "none"
        raise BasisfitError(
            f"inverse needs a curve of one number or date, and this fit's inputs are: {inputs}. Fit that input "
            "alone, or one curve for each group with fit_groups."
        )
    return Path(Curve(estimate), columns[0], {})


def _number(value: Any, name: str, least: float = -math.inf) -> float:
    given = np.asarray(value)
    if given.size != 1 or given.dtype.kind not in "fiu" or not least < given.item() < math.inf:
        raise BasisfitError(
            f"{name} must be one finite number{' above 0' * (least == 0)}, not {value!r:.80}."
        )
    return float(given.item())


def _noise(estimate: Estimate, weights: float | None, sigma: float | None) -> float:
    """The variance of the new observation."""
    facts = estimate.facts
    if weights is not None and sigma is not None:
        raise BasisfitError("give weights or sigma, not both.")
    if sigma is not None:
        return _number(sigma, "sigma", 0) ** 2
    if (weight := facts.common_weight if weights is None else _number(weights, "weights", 0)) is None:
        raise unknown_noise(estimate, "the reading")
    return estimate.posterior().variance / weight


def _roots(gap: Function, points: Vector, spread: float, rounding: float) -> Matrix:
    """(2 × roots): where each starts and ends. The gap is monotone between the points."""
    gaps = gap(points)
    touching = np.abs(gaps) <= TOUCH * spread + rounding
    close = np.abs(gaps) <= FLAT * spread + rounding
    # A curve that only turns or crosses is this close to y for a much shorter way.
    long = np.diff(points) > 1e-3 * np.convolve(np.diff(points), np.ones(5))[2:-2]
    flat = (
        close[:-1]
        & close[1:]
        & long
        & (np.abs(gap(points[:-1] + np.diff(points) / 2)) <= FLAT * spread + rounding)
    )
    runs = np.cumsum(~close)  # A flat stretch takes in the tiny turns at its ends.
    touching |= close & np.isin(runs, runs[:-1][flat])
    signs = np.where(touching, 0, np.sign(gaps))

    firsts, stops = np.flatnonzero(np.diff(touching, prepend=False, append=False)).reshape(-1, 2).T
    beside = np.pad(signs, 1)
    is_flat = np.array(
        [flat[first : stop - 1].any() for first, stop in zip(firsts, stops, strict=True)], bool
    )
    crosses = (beside[firsts] * beside[stops + 1] < 0) & ~is_flat & (gaps[firsts] != 0)
    starts, ends = points[firsts], points[stops - 1]
    starts, ends = (np.where(is_flat, end, starts + (ends - starts) / 2)[~crosses] for end in (starts, ends))

    changes = np.flatnonzero(signs[:-1] * signs[1:] < 0)
    before, after = np.append(changes, firsts[crosses] - 1), np.append(changes + 1, stops[crosses])
    crossings = boundary(lambda x: gap(x) * signs[before, None] >= 0, points[before], points[after])
    # The sign also changes at a pole, where the gap grows as it is approached.
    crossings = crossings[
        np.abs(gap(crossings)) <= np.minimum(abs(gaps[before]), abs(gaps[after])) + FLAT * spread
    ]
    found = np.array([np.append(starts, crossings), np.append(ends, crossings)])
    return found[:, found[0].argsort()]


def _extended(grid: Vector) -> Vector:
    """With ever longer steps beyond each end."""
    steps = (grid[-1] - grid[0]) * np.geomspace(1 / len(grid), FARTHEST, 160)
    return np.concatenate([grid[0] - steps[::-1], grid, grid[-1] + steps])


def _reach(excess: Function, grid: Vector, starts: Vector) -> Vector:
    """How far above each start the excess stays at most 0. The grid is walked only as far as is needed."""
    following = grid.searchsorted(starts, "right")
    first_outside, waiting, done, count = np.full(len(starts), len(grid)), np.arange(len(starts)), 0, 4
    while len(waiting):
        places = np.minimum(following[waiting, None] + done + np.arange(count), len(grid) - 1)
        distinct, position = np.unique(places, return_inverse=True)
        outside = ~(excess(grid[distinct]) <= 0)[position.reshape(places.shape)]
        left = outside.any(axis=1)
        first_outside[waiting[left]] = places[left, outside[left].argmax(axis=1)]
        waiting = waiting[~left & (places[:, -1] < len(grid) - 1)]
        done, count = done + count, min(2 * count, max(4, 1_000_000 // len(starts)))
    reach, bounded = np.full(len(starts), np.inf), first_outside < len(grid)
    inside = np.maximum(grid[first_outside[bounded] - 1], starts[bounded])
    reach[bounded] = boundary(lambda x: excess(x) <= 0, inside, grid[first_outside[bounded]])
    return reach
