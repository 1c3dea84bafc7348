"""The integral of the curve along one column."""

import math
from typing import Any

import numpy as np

from basisfit.basis.fourier import Waves
from basisfit.basis.spline import BSplines
from basisfit.data.columns import level_text
from basisfit.data.expression import quoted
from basisfit.errors import BasisfitError
from basisfit.result.calculus.derivatives import Partial, number_columns
from basisfit.result.calculus.path import Path
from basisfit.result.calculus.segments import resolved
from basisfit.result.estimate import Estimate, response_spread
from basisfit.result.new_rows import inputs_only, open_new, value_text, wanted_from, warn_beyond
from basisfit.result.prediction import checked_rows


def integral(estimate: Estimate, a: Any, b: Any) -> float:
    """With several inputs, a and b are rows that differ in one of them."""
    recipe = estimate.recipe
    if not recipe.inputs:
        if not all(isinstance(end, int | float | np.number) and math.isfinite(end) for end in (a, b)):
            raise BasisfitError(f"the ends of the integral must be finite numbers, not {a!r} and {b!r}.")
        return float(estimate.theta[0] * (b - a))
    start, end = _point(estimate, a), _point(estimate, b)
    columns = number_columns(recipe)
    moved = [name for name in columns if start[quoted(name)] != end[quoted(name)]]
    labels = recipe.inputs.keys() - {x.text for x in recipe.numbers}
    if len(moved) > 1 or any(_level(start[key]) != _level(end[key]) for key in labels):
        raise BasisfitError(
            "an integral runs along one number or date. Give every other input the same value at both ends."
        )
    if not moved:
        return 0.0
    path, key = Path(estimate, moved[0], start), quoted(moved[0])
    low, high = sorted([float(start[key][0]), float(end[key][0])])
    groups: dict[float | None, list[int]] = {}
    for index in range(len(estimate.design.pieces)):
        groups.setdefault(_period(path, index), []).append(index)
    total = math.fsum(_area_of_cycles(path, pieces, period, low, high) for period, pieces in groups.items())
    ends = path.batch(np.array([low, high]))
    warn_beyond(
        estimate, recipe, {key: ends.range(key) for key in [*recipe.underlying, *map(str, recipe.numbers)]}
    )
    if estimate.facts.deficient:
        with checked_rows(estimate, Partial(estimate)) as curve:
            path.values(curve, np.linspace(low, high, 9))
    return total if start[key] < end[key] else -total


def _point(estimate: Estimate, given: Any) -> dict[str, Any]:
    """One row, by the keys of a batch. A computed column may be undefined at it, as log is at 0."""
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
    values = dict(recipe.batch(chunk, checked=True).values)
    for key, column in values.items():
        if key in recipe.inputs and recipe.inputs[key].operation != "column":
            continue
        if not (np.isfinite(column).all() if isinstance(column, np.ndarray) else column.codes[0] >= 0):
            raise BasisfitError(f"{key} is missing or infinite at an end of the integral. Give it a value.")
    return values


def _level(labels: Any) -> str:
    return level_text(labels.levels[labels.codes[0]])


def _spaces(path: Path, pieces: list[int]) -> list[Any]:
    design = path.estimate.design
    return [design.spaces[m] for m in dict.fromkeys(m for i in pieces for m in design.pieces[i].margins)]


def _period(path: Path, index: int) -> float | None:
    """The period with which a piece repeats along the path, if it has one."""
    periods = {
        space.period if isinstance(space, Waves | BSplines) and x.operation == "column" else None
        for space, _, x in path.moving(_spaces(path, [index]))
    }
    return periods.pop() if len(periods) == 1 else None


def _area_of_cycles(path: Path, pieces: list[int], period: float | None, low: float, high: float) -> float:
    """Whole cycles are counted, so a long range costs no more than a short one."""
    if period is None or high - low <= period:
        return _area(path, pieces, low, high)
    start, rest = math.fmod(low, period), math.fmod(high - low, period)
    cycles = round((high - low - rest) / period)
    return cycles * _area(path, pieces, start, start + period) + _area(path, pieces, start, start + rest)


def _area(path: Path, pieces: list[int], low: float, high: float) -> float:
    if low == high:
        return 0.0
    estimate = path.estimate
    curve = Partial(estimate, pieces=pieces)
    edges = path.edges(_spaces(path, pieces), low, high)
    segments = resolved(lambda x: path.values(curve, x), edges, response_spread(estimate))
    areas = segments.areas()
    doubt = np.where(
        segments.converged, 0, np.abs(areas) + segments.errors * (segments.highs - segments.lows)
    )
    if not doubt.sum() <= 1e-7 * np.abs(areas).sum():
        where = value_text(segments.lows[doubt.argmax()], estimate.recipe.origins.get(path.column))
        raise BasisfitError(
            f"the curve is undefined or unbounded near {path.column} = {where}, so this integral does not exist. "
            "Choose ends on one side of that."
        )
    return math.fsum(areas)
