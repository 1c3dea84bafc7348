"""The first pass: counts, ranges, levels and a sample. Bases learn from this and nothing else."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.cached import cached_property, changed
from basisfit.core.record import record
from basisfit.data.batch import Batch, Range, bounds
from basisfit.data.codes import check_codes
from basisfit.data.columns import Labels
from basisfit.data.expression import Expression, quoted
from basisfit.data.levels import LevelTally
from basisfit.data.recipe import Recipe
from basisfit.data.rows import Rows
from basisfit.data.sample import SAMPLE_ROWS, sampled, thinned
from basisfit.errors import BasisfitError

#: Squares and products of numbers within 1 / LARGEST and LARGEST stay in range.
LARGEST = 1e100
#: A sample with fewer distinct values than this may be too poor to place knots by.
FEW_VALUES = 50
HEAD_ROWS = 2_000


@dataclass(eq=False)
class _Tally:
    """What a survey knows of a run of chunks."""

    #: Usable rows in each chunk, by the chunk's start.
    counts: dict[int, int]
    n: int
    incomplete: int
    skipped: bool
    ranges: dict[str, Range]
    levels: dict[str, LevelTally]
    #: Σw, Σwy and Σ log w.
    sums: Vector
    samples: list[Batch]
    only: Batch | None
    #: Of the columns that are read as numbers, by name.
    extremes: dict[str, Range]
    head: Batch


@record
class Survey:
    """What the usable rows hold."""

    rows: Rows
    n: int
    #: Rows left out for lack of a value.
    incomplete: int
    #: By key: the inputs, the response and the weights column.
    ranges: Mapping[str, Range]
    #: The levels in use, in declared or else sorted order.
    levels: Mapping[str, Sequence[str]]
    total_weight: float
    mean: float
    total_log_weight: float
    #: A bounded sample that cost no pass of its own.
    preview: Batch
    #: The first rows, which show how neighbours are related.
    head: Batch
    _counts: Mapping[int, int]
    _preview_is_exact: bool
    #: The length of the chunks that were counted.
    _chunk: int
    _distinct: dict[str, Vector] = field(default_factory=dict)
    #: Each row is a count, which tells its own noise.
    counts: bool = False
    #: What bases have learned of the levels, and the latest splines, which are too slow to learn for each trial.
    of_levels: dict[Any, Any] = field(default_factory=dict)
    splines: dict[Any, Any] = field(default_factory=dict)
    #: What searches for parameters and products have found. Under a noise model they pose the same problems again.
    optima: dict[Any, Any] = field(default_factory=dict)
    #: How many rows its ranges are from, where it has only a sample of those.
    ranged_rows: int | None = None
    #: Where errors in the inputs have moved the rows: the survey of them as they were read. Bases learn from that.
    unmoved: "Survey | None" = None

    @cached_property
    def sample(self) -> Batch:
        """A bounded sample that is the same however the rows were stored, cut or interleaved with gaps."""
        return self.preview if self._preview_is_exact else self.draw(SAMPLE_ROWS)

    @cached_property
    def spread(self) -> Batch:
        """As many rows as the head, from all over the table."""
        return (self.rows.held or self.preview) if self.n <= HEAD_ROWS else thinned(self.preview, HEAD_ROWS)

    def draw(self, size: int) -> Batch:
        """Such a sample of any size, at the cost of a pass."""
        before = np.cumsum([0, *self._counts.values()]).tolist()
        offsets, n = dict(zip(self._counts, before, strict=False)), self.n
        parts = self.rows.reduce(
            lambda b: [sampled(b, offsets[b.start], n, size)], operator.add, "Sampling", self._chunk
        )
        return Batch.join(parts)

    def with_response(self, response: Callable[[Batch], Vector]) -> "Survey":
        """The same rows with another y, of about the same range."""
        return self.transformed(lambda batch: replace(batch, y=response(batch)))

    def transformed(self, changed: Callable[[Batch], Batch]) -> "Survey":
        """For a search: the same rows with another y or other weights, of about the same size."""
        preview = changed(self.preview)
        mean = float(np.average(preview.y, weights=preview.weights))
        return replace(self, rows=self.rows.transformed(changed), preview=preview, mean=mean)

    def working(self, changed: Callable[[Batch], Batch], seen: Batch) -> "Survey":
        """The same rows with a y and weights of any size, given what the sample is `seen` as.

        Totals and ranges are from that. They set only centres and tolerances, which are not worth a pass.
        """
        whole, weights, response = seen.size == self.n, seen.weights, str(self.rows.recipe.response)
        total, multiple = float(weights.sum()), self.n / seen.size
        return replace(
            self,
            rows=replace(self.rows, held=seen) if whole else self.rows.transformed(changed),
            ranges={**self.ranges, response: bounds(seen.y), WEIGHTS_KEY: bounds(weights)},
            total_weight=total * multiple,
            mean=float(weights @ seen.y) / total,
            total_log_weight=float(np.log(weights).sum()) * multiple,
            preview=seen,
            head=seen[:HEAD_ROWS] if whole else changed(self.head),
            _preview_is_exact=True,
        )

    def of_sample(self) -> "Survey":
        """As if the sample were all the rows, with the same ranges and levels."""
        sample, share = self.sample, self.sample.size / self.n
        return replace(
            self,
            rows=replace(self.rows, held=sample),
            n=sample.size,
            ranged_rows=self.ranged_rows or self.n,
            total_weight=self.total_weight * share,
            total_log_weight=self.total_log_weight * share,
            preview=sample,
            head=sample[:HEAD_ROWS],
            _counts={sample.start: sample.size},
            _preview_is_exact=True,
        )

    def distinct(self, key: str) -> Vector:
        """A bounded sample of the distinct values, sorted, with the least and greatest of all."""
        if key not in self._distinct:
            values, counts = np.unique(
                np.append(self.sample.values[key], self.ranges[key]), return_counts=True
            )
            # Where a few values fill nearly every row, one that is seen just once stands for many unseen.
            if len(values) < FEW_VALUES and counts.min() == 1 and self.sample.size < self.n:
                found = self.rows.reduce(
                    lambda batch: _some_distinct(batch.values[key]), _some_distinct, "Sampling"
                )
                values = np.union1d(values, found)
            self._distinct[key] = values
        return self._distinct[key]

    @property
    def lopsided(self) -> bool:
        """Whether a few weights are so large that sums over the rows lose the others to rounding."""
        return math.log(self.total_weight / self.n) - self.total_log_weight / self.n > math.log(1e5)

    def is_date(self, expression: Expression) -> bool:
        return expression.name in self.rows.recipe.origins


def survey(rows: Rows) -> Survey:
    """Go over the rows once, refusing any that are bad."""
    total, recipe = rows.table.rows if rows.held is None else rows.held.size, rows.recipe
    response = None if recipe.response is None else recipe.response.text
    weights_column = quoted(recipe.weights) if recipe.weights and not recipe.sigma else WEIGHTS_KEY

    def tally(batch: Batch) -> _Tally:
        ranges, levels = {}, {}
        for key, column in batch.values.items():
            if key in recipe.identifiers:
                continue
            if isinstance(column, Labels):
                levels[key] = LevelTally.of(key, column)
            else:
                ranges[key] = batch.range(key)
        if response is not None:
            ranges[response] = batch.ranges.get(response) or bounds(batch.y)
        if batch.weights is not None:
            ranges[WEIGHTS_KEY] = batch.ranges.get(weights_column) or bounds(batch.weights)
        sample = sampled(batch, batch.start, total, SAMPLE_ROWS) if total else thinned(batch, SAMPLE_ROWS)
        skipped, counts = batch.kept is not None, {batch.start: batch.size}
        only, head = (
            batch if batch.start == 0 else None,
            batch if batch.size <= HEAD_ROWS else batch[:HEAD_ROWS].trimmed(),
        )
        sums = _sums(batch, ranges)
        extremes = {name: batch.ranges[key] for key, name in recipe.numeric.items() if key in batch.ranges}
        return _Tally(
            counts,
            batch.size,
            batch.incomplete,
            skipped,
            ranges,
            levels,
            sums,
            [sample],
            only,
            extremes,
            head,
        )

    found = rows.reduce(tally, lambda a, b: _merged(a, b, thin=not total), "Surveying", rows.long_chunk)
    if found.n == 0:
        raise BasisfitError(_why_empty(found, recipe))
    check_codes(rows.table, found.extremes)
    for key, (low, high) in found.ranges.items():
        if key not in recipe.underlying:
            _check_magnitude(key, low, high)
    for name in recipe.response.columns if recipe.response else ():  # Undoing the left side needs these.
        if name in found.extremes:
            found.ranges.setdefault(quoted(name), found.extremes[name])
    weight, weighted_y, log_weight = found.sums.tolist()
    exact = (total or found.n) <= SAMPLE_ROWS or (bool(total) and not found.skipped)
    return Survey(
        changed(rows, checked=not found.skipped, held=found.only),
        found.n,
        found.incomplete,
        found.ranges,
        {key: levels.texts() for key, levels in found.levels.items()},
        weight,
        weighted_y / weight,
        log_weight,
        Batch.join(found.samples),
        found.head,
        found.counts,
        exact,
        rows.long_chunk,
    )


#: The key in `ranges` of the weights. No expression is spelled like it.
WEIGHTS_KEY = "the weight"


def _sums(batch: Batch, ranges: Mapping[str, Range]) -> Vector:
    y, w = batch.y, batch.weights
    with np.errstate(all="ignore"):  # Magnitudes that overflow are refused once the ranges are known.
        if w is None:
            return np.array([batch.size, 0.0 if y is None else np.add.reduce(y), 0.0])
        return np.array([w.sum(), 0.0 if y is None else w @ y, _log_product(w, *ranges[WEIGHTS_KEY])])


def _log_product(w: Vector, least: float, greatest: float) -> float:
    """Σ log w. Logarithms are slow, so they are taken of products of 16 wherever those stay in range."""
    whole = len(w) // 16 * 16
    if whole > 1000 and least > 1e-18 and greatest < 1e18:
        w = np.append(np.multiply.reduce(w[:whole].reshape(16, -1)), w[whole:])
    return float(np.log(w).sum())


def _some_distinct(*parts: Vector) -> Vector:
    """The distinct values of least hash, which do not depend on how the rows are cut."""
    values = np.unique(np.concatenate(parts) + 0.0)  # Adding 0 turns −0 into 0.
    return values[np.argsort(values.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15))[:SAMPLE_ROWS]]


def _merged(a: _Tally, b: _Tally, thin: bool) -> _Tally:
    n = a.n + b.n
    ranges, extremes = _widened(a.ranges, b.ranges), _widened(a.extremes, b.extremes)
    levels = {key: earlier + b.levels[key] for key, earlier in a.levels.items()}
    samples = a.samples + b.samples
    if thin and n > SAMPLE_ROWS:  # The total was unknown, so each side gives way in proportion.
        samples = [thinned(Batch.join(part.samples), max(1, SAMPLE_ROWS * part.n // n)) for part in (a, b)]
    incomplete, skipped = a.incomplete + b.incomplete, a.skipped or b.skipped
    head = a.head if a.head.size == HEAD_ROWS else Batch.join([a.head, b.head])[:HEAD_ROWS]
    return _Tally(
        a.counts | b.counts,
        n,
        incomplete,
        skipped,
        ranges,
        levels,
        a.sums + b.sums,
        samples,
        None,
        extremes,
        head,
    )


def _widened(a: Mapping[str, Range], b: Mapping[str, Range]) -> dict[str, Range]:
    return {key: (min(low, b[key][0]), max(high, b[key][1])) for key, (low, high) in a.items()}


def _check_magnitude(key: str, low: float, high: float) -> None:
    largest = max(abs(low), abs(high))
    if largest > LARGEST or 0 < largest < 1 / LARGEST or math.isnan(largest):
        raise BasisfitError(
            f"{key} reaches {largest:g} in size, outside the range {1 / LARGEST:g} to {LARGEST:g} that can be "
            "fitted. Change its units, or clear the cell if that number marks a missing value."
        )


def _why_empty(found: _Tally, recipe: Recipe) -> str:
    if found.incomplete:
        return (
            f"no rows are left to fit: all {found.incomplete:,} lack a value in a column that is used. "
            'To see which, use missing="error" (--missing error).'
        )
    if found.skipped and recipe.weights is not None:
        return "no rows are left to fit: every weight is zero."
    return "the data have no rows."
