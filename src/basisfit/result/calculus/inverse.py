"""Calibration: every x at which the curve has a value, each with its interval."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.expression import quoted
from basisfit.data.table import listed
from basisfit.errors import BasisfitError
from basisfit.result.bands import noise_variances, quantile, sigma_follows_curve, stated_variances
from basisfit.result.calculus.path import Path, boundary
from basisfit.result.calculus.roots import Roots, monotone_beyond, roots_among
from basisfit.result.calculus.segments import nodes
from basisfit.result.curve import Curve
from basisfit.result.estimate import Estimate
from basisfit.result.functionals import Functional, variances
from basisfit.result.intervals import check_kind, unknown_noise
from basisfit.result.observations import check_sigma
from basisfit.result.scale import Scale, scale_of, sigma_rates

#: An interval that is still open this many ranges beyond the data is unbounded.
FARTHEST = 1e6
#: Where the data hold no root, the curve is followed this share of their span beyond each end.
BEYOND = 0.5


def inverse(
    estimate: Estimate, y: Any, level: float, kind: str, weights: Any, sigma: Any, scale: str | None
) -> list[Any]:
    """The interval is the stretch round the root on which the band holds y (Fieller 1954)."""
    # What is asked of a quantile is where the curve itself reaches y.
    check_kind(kind := "mean" if estimate.facts.quantile and kind == "observation" else kind, weights, sigma)
    path, readings = _only_path(estimate), _readings(y, scale_of(estimate, scale))
    low, high = estimate.facts.ranges[quoted(path.column)]
    if low == high:
        raise BasisfitError(f"every fitted row has the same {path.column}, so the curve cannot be inverted.")
    noise = _noise(estimate, readings, kind, weights, sigma)
    points = path.turns(low, high)
    roots = _roots(path, points, readings)
    band = _Band(path, quantile(estimate, level), *(each[roots.readings] for each in (readings, *noise)))
    grid = points if estimate.facts.noiseless else np.union1d(points, nodes(points[:-1], points[1:]))
    found = band.intervals(roots, _extended(grid))

    origin = estimate.recipe.origins.get(path.column)
    missing = np.flatnonzero(np.isnan(readings))
    found = np.hstack([found + 0.0, np.full((3, len(missing)), np.nan)])
    entries = zip(*(found.tolist() if origin is None else origin.instants(found)), strict=True)
    lists: list[list[Any]] = [[] for _ in readings]
    for reading, entry in zip([*roots.readings, *missing], entries, strict=True):
        lists[reading].append(entry)
    return lists if np.ndim(y) else lists[0]


def _roots(path: Path, points: Vector, readings: Vector) -> Roots:
    """Within the data, or for a reading that has none there, just beyond them."""
    present = np.flatnonzero(~np.isnan(readings))
    found = [roots_among(path, points, readings, present)]
    if len(lost := np.setdiff1d(present, found[0].readings)):
        reach = BEYOND * (points[-1] - points[0])
        for end, far in [(points[0], points[0] - reach), (points[-1], points[-1] + reach)]:
            found.append(roots_among(path, monotone_beyond(path, end, far), readings, lost))
        if len(beyond := np.append(found[1].starts, found[2].starts)):
            path.warn_beyond(beyond)
    return Roots.joined(found)


@record
class _Band:
    """The band along the path, with a reading for each root."""

    path: Path
    width: float
    readings: Vector
    #: A reading's variance is `shares` of that of a row of weight 1, plus what is `known`.
    shares: Vector
    known: Vector

    def intervals(self, roots: Roots, grid: Vector) -> Matrix:
        """(3 × roots): each with its lower and upper end."""
        middles = roots.starts + (roots.ends - roots.starts) / 2
        lower, upper = (self._reach(grid, roots, way) for way in (-1, 1))
        found = np.array([middles, lower, upper])
        unknown = np.isnan(self._excess(self._at(middles[:, None]), slice(None))[:, 0])
        found[1:, unknown] = np.where(roots.ends > roots.starts, roots[1:], np.nan)[:, unknown]
        return found

    def _at(self, x: Matrix) -> Matrix:
        """The curve, its variance, and that of an observation of weight 1."""
        curve = self.path.curve

        def measured(batch: Batch) -> Matrix:
            noise = noise_variances(curve.estimate, replace(batch, weights=np.ones(batch.size)))
            return np.array([curve(batch), variances(Functional.at(curve, batch)), noise])

        try:
            return self.path.values(x, measured, (3,))
        except BasisfitError:  # A custom function is undefined at some of these, or a kernel overflows.
            if x.size == 1:
                return np.full((3, *x.shape), np.nan)
            return np.hstack(list(map(self._at, np.array_split(x.ravel(), 2)))).reshape(3, *x.shape)

    def _excess(self, measured: Matrix, roots: Indices | slice) -> Matrix:
        """How far the reading lies outside the band, given what is `_at` a row of points for each root."""
        (centre, variance, noise), own = measured, (roots, None)
        with np.errstate(invalid="ignore", over="ignore"):
            spread = np.sqrt(variance + self.shares[own] * noise + self.known[own])
            return np.abs(centre - self.readings[own]) - self.width * spread

    def _reach(self, grid: Vector, roots: Roots, way: int) -> Vector:
        """How far up or down from each root the band holds its reading. The grid is walked only as is needed."""
        grid, starts = way * grid[::way], way * (roots.ends if way > 0 else roots.starts)
        following = grid.searchsorted(starts, "right")
        # A walk that comes to the reading's next root ends where that one's does. A faint wave may have thousands.
        order, last = np.lexsort([starts, roots.readings]), np.full(len(starts), len(grid) - 1)
        shared = np.flatnonzero(np.diff(roots.readings[order]) == 0)
        last[order[shared]] = following[order[shared + 1]] - 1
        first_outside, waiting, done, count = np.full(len(starts), len(grid)), np.arange(len(starts)), 0, 4
        while len(waiting):
            places = np.minimum(following[waiting, None] + done + np.arange(count), len(grid) - 1)
            distinct, position = np.unique(places, return_inverse=True)
            measured = self._at(way * grid[distinct])[:, position.reshape(places.shape)]
            outside = ~(self._excess(measured, waiting) <= 0)
            left = outside.any(axis=1)
            first_outside[waiting[left]] = places[left, outside[left].argmax(axis=1)]
            waiting = waiting[~left & (places[:, -1] < last[waiting])]
            done, count = done + count, min(2 * count, max(4, 1_000_000 // len(starts)))
        apart = roots.readings[order] * (len(grid) + 1)
        first_outside[order] = np.minimum.accumulate((first_outside[order] + apart)[::-1])[::-1] - apart
        reach, bounded = np.full(len(starts), np.inf), np.flatnonzero(first_outside < len(grid))
        inside = np.maximum(grid[first_outside[bounded] - 1], starts[bounded])
        reach[bounded] = boundary(
            lambda x: self._excess(self._at(way * x), bounded) <= 0, inside, grid[first_outside[bounded]]
        )
        return way * reach


def _only_path(estimate: Estimate) -> Path:
    recipe = estimate.recipe
    columns = recipe.number_columns
    if len(columns) != 1 or recipe.labels:
        inputs = listed([*columns, *(x.text for x in recipe.labels)]) or "none"
        raise BasisfitError(
            f"inverse needs a curve of one number or date, and this fit's inputs are: {inputs}. Fit that input "
            "alone, or one curve for each group with fit_groups."
        )
    return Path(Curve(estimate), columns[0], {})


def _numbers(value: Any, name: str, least: float = -math.inf) -> Vector:
    """One or a list of them. In a list, NaN is a missing value."""
    given = np.asarray(value)
    if given.ndim <= 1 and given.dtype.kind in "fiu":
        missing = np.isnan(given) & (given.ndim == 1)
        if (missing | ((least < given) & (given < math.inf))).all():
            return np.array(given, float, ndmin=1)
    above = " above 0" * (least == 0)
    raise BasisfitError(f"{name} must be one finite number{above}, or a list of them, not {value!r:.80}.")


def _readings(y: Any, scale: Scale) -> Vector:
    """On the scale of the left side."""
    given = _numbers(y, "y")
    readings = scale.applied(given)
    if (undefined := ~np.isfinite(readings) & ~np.isnan(given)).any():
        raise BasisfitError(
            f"{scale.curve_text} is undefined at the reading {given[undefined][0]:g}, so the curve never "
            "reaches it. Leave that reading out."
        )
    return readings


def _noise(estimate: Estimate, readings: Vector, kind: str, weights: Any, sigma: Any) -> Matrix:
    """(2 × readings): `_Band.shares` and `_Band.known`."""
    out = np.zeros((2, len(readings)))
    family = estimate.facts.family
    # A share that comes without its trials is a probability, as in a dose that is lethal to half.
    if kind == "mean" or (estimate.family == "binomial" and weights is None and sigma is None):
        return out
    check_sigma(estimate, sigma)
    if weights is None and sigma is None and sigma_follows_curve(estimate):
        out[1] = stated_variances(estimate, readings)
        return out
    name, given = ("weights", weights) if sigma is None else ("sigma", sigma)
    if given is None and (given := estimate.facts.common_weight) is None:
        raise unknown_noise(estimate, "the reading")
    if len(values := _numbers(given, name, 0)) not in (1, len(readings)):
        raise BasisfitError(
            f"{name} has {len(values):,} values for {len(readings):,} readings. Give one for each."
        )
    if sigma is None:
        out[0] = 1 / values / (1.0 if family is None else family.model.working(readings, readings)[1])
    else:
        out[1] = (values * sigma_rates(estimate, readings)) ** 2
    return out


def _extended(grid: Vector) -> Vector:
    """With ever longer steps beyond each end."""
    steps = (grid[-1] - grid[0]) * np.geomspace(1 / len(grid), FARTHEST, 160)
    return np.concatenate([grid[0] - steps[::-1], grid, grid[-1] + steps])
