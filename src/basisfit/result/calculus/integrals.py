"""The integral of the curve along one column."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from basisfit.data.batch import Batch
from basisfit.data.columns import level_text
from basisfit.data.expression import quoted
from basisfit.errors import BasisfitError
from basisfit.result.calculus.means import MeanPath
from basisfit.result.calculus.path import Path
from basisfit.result.calculus.segments import Segments
from basisfit.result.curve import Curve
from basisfit.result.estimate import Estimate
from basisfit.result.functionals import Functional, variances
from basisfit.result.new_rows import inputs_only, open_new, value_text, wanted_from
from basisfit.result.prediction import checked_rows
from basisfit.result.scale import MeanScale, mean_scale, scale_of


class Stretch(NamedTuple):
    """Some pieces of the curve over a range, which counts so many times towards an integral."""

    path: Path
    segments: Segments
    times: float
    #: How far along the path the range really lies from its segments.
    shift: float

    def area(self) -> float:
        return self.times * math.fsum(self.segments.areas())

    def functional(self) -> Functional:
        """The area as a sum over rows in rising order. They are in their true place, as an error in a period needs."""
        order = np.argsort(self.segments.lows)
        rows = self.path.batch(self.segments.nodes()[order] + self.shift)
        weights = self.times * self.segments.weights()[order].ravel() * self.path.rates(rows)
        return Functional(self.path.curve, rows, weights[:, None])


def integral(estimate: Estimate, a: Any, b: Any, stderr: bool, scale: str | None) -> Any:
    mean = mean_scale(estimate, scale)
    if estimate.recipe.inputs:
        parts = stretches(estimate, a, b, mean)
        area = math.fsum(stretch.area() for stretch in parts)
        sums = [stretch.functional() for stretch in parts if stderr]
    elif all(isinstance(end, int | float | np.number) and math.isfinite(end) for end in (a, b)):
        shown, level = scale_of(estimate, scale), estimate.theta[:1]
        area = float(shown.undone(level)[0] * (b - a))
        sums = [
            Functional(Curve(estimate), Batch({}, 1), np.full((1, 1), (b - a) / shown.rates(level), float))
        ]
    else:
        raise BasisfitError(f"the ends of the integral must be finite numbers, not {a!r} and {b!r}.")
    return (area, math.sqrt(variances(*sums)[0]) if sums else 0.0) if stderr else area


def stretches(estimate: Estimate, a: Any, b: Any, mean: MeanScale | None = None) -> list[Stretch]:
    """The parts of an integral. With several inputs, a and b are rows that differ in one of them."""
    recipe = estimate.recipe
    start, end = _point(estimate, a), _point(estimate, b)
    columns = recipe.number_columns
    moved = [name for name in columns if start[quoted(name)] != end[quoted(name)]]
    labels = recipe.inputs.keys() - {x.text for x in recipe.numbers}
    if len(moved) > 1 or any(_level(start[key]) != _level(end[key]) for key in labels):
        raise BasisfitError(
            "an integral runs along one number or date. Give every other input the same value at both ends."
        )
    if not moved:
        return []
    path, key = Path(Curve(estimate), moved[0], start), quoted(moved[0])
    low, high = sorted([float(start[key][0]), float(end[key][0])])
    groups: dict[float | None, list[int]] = {}
    if mean is not None:
        path = MeanPath(path.curve, path.column, path.held, mean)
    for index in range(len(estimate.design.pieces)):  # A mean is not the sum of its pieces' means.
        groups.setdefault((path if mean else _part(path, [index])).period(), []).append(index)
    found = [
        _stretch(_part(path, pieces), first, last, times if start[key] < end[key] else -times, shift)
        for period, pieces in groups.items()
        for first, last, times, shift in _ranges(period, low, high)
        if last > first
    ]
    path.warn_beyond(np.array([low, high]))
    if estimate.facts.deficient:
        with checked_rows(estimate, path.curve) as checked:
            path.values(np.linspace(low, high, 9), checked)
    return found


def _point(estimate: Estimate, given: Any) -> dict[str, Any]:
    """One row, by the keys of a batch. Computed numbers are left out: they may be undefined, as log is at 0."""
    recipe = inputs_only(estimate.recipe)
    if len(recipe.wanted) > 1 and np.isscalar(given):
        example = ", ".join(f"{name!r}: …" for name, _ in recipe.wanted[:3])
        raise BasisfitError(
            f"this fit has several inputs, so each end of an integral is a row, such as {{{example}}}. "
            "The two rows differ in the input to integrate along."
        )
    table = open_new(estimate, given)
    chunk = next(table.chunks(wanted_from(table, recipe)))
    if chunk.size != 1:
        raise BasisfitError(f"each end of an integral is one point, not {chunk.size:,}.")
    computed = {x.text for x in recipe.numbers if x.operation != "column"}
    values = {key: x for key, x in recipe.batch(chunk, checked=True).values.items() if key not in computed}
    for key, column in values.items():
        if key in recipe.inputs and recipe.inputs[key].operation != "column":
            continue
        if not (np.isfinite(column).all() if isinstance(column, np.ndarray) else column.codes[0] >= 0):
            raise BasisfitError(f"{key} is missing or infinite at an end of the integral. Give it a value.")
    return values


def _level(labels: Any) -> str:
    return level_text(labels.levels[labels.codes[0]])


def _part(path: Path, pieces: list[int]) -> Path:
    return replace(path, curve=replace(path.curve, pieces=tuple(pieces)))


def _ranges(period: float | None, low: float, high: float) -> list[tuple[float, float, float, float]]:
    """Each with how many times it counts, and how far it was moved back, by whole cycles, to keep its digits.

    Whole cycles are counted, so a long range costs no more than a short one.
    """
    if period is None or high - low <= period:
        return [(low, high, 1, 0)]
    start, rest = math.fmod(low, period), math.fmod(high - low, period)
    cycles = round((high - low - rest) / period, 0)
    middle = low - start + cycles // 2 * period
    return [(start, start + period, cycles, middle), (start, start + rest, 1, high - rest - start)]


def _stretch(path: Path, low: float, high: float, times: float, shift: float) -> Stretch:
    segments = path.segments(low, high)
    sizes, widths = np.abs(segments.areas()), segments.highs - segments.lows
    doubt = np.where(segments.converged, 0, sizes + segments.errors * widths)
    if not doubt.sum() <= 1e-7 * sizes.sum():
        where = value_text(segments.lows[doubt.argmax()], path.curve.estimate.recipe.origins.get(path.column))
        raise BasisfitError(
            f"the curve is undefined or unbounded near {path.column} = {where}, so this integral does not exist. "
            "Choose ends on one side of that."
        )
    return Stretch(path, segments, times, shift)
