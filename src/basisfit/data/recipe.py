"""Which columns a fit reads, and how a chunk of them becomes a checked batch."""

import math
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.algebra import call, slope
from basisfit.data.batch import Batch, Range, bounds
from basisfit.data.columns import Kind, Labels, Times, level_text, number_labels
from basisfit.data.covariance import POSITION_KEY, Covariance
from basisfit.data.dates import Origin
from basisfit.data.deviations import positive_values, sigma_key
from basisfit.data.expression import Expression, quoted
from basisfit.data.table import Chunk, RowError


def label_key(expression: Expression) -> str:
    """The key in a batch of an input that is read as labels."""
    return f"factor({expression})"


@record
class Recipe:
    """Which columns make a batch, and how."""

    numbers: tuple[Expression, ...]
    labels: tuple[Expression, ...] = ()
    response: Expression | None = None
    #: A column's name, or the text of `computed_weights`.
    weights: str | None = None
    #: The `weights` column holds standard deviations.
    sigma: bool = False
    #: The date columns, and the origin that each counts days from.
    origins: Mapping[str, Origin] = field(default_factory=dict)
    refuse_missing: bool = False
    #: The keys of the inputs that only the noise model reads, and of its ids, whose levels are not counted.
    for_noise: frozenset[str] = frozenset()
    identifiers: frozenset[str] = frozenset()
    computed_weights: Expression | None = None
    #: Sigma is in the units of the response's one column, and is carried to the left side to first order.
    propagated: bool = False
    #: The standard deviation of each of these columns.
    sigma_x: Mapping[str, Expression] = field(default_factory=dict)
    covariance: Covariance | None = None
    #: The labels that stand for 0 and 1, where the response is text.
    classes: tuple[str, ...] = ()

    def weighted_by(self, weights: Expression, sigma: bool) -> "Recipe":
        computed = None if weights.operation == "column" else weights
        return replace(self, weights=weights.title, computed_weights=computed, sigma=sigma)

    @cached_property
    def weight_columns(self) -> tuple[str, ...]:
        if self.computed_weights is not None:
            return self.computed_weights.columns
        return () if self.weights is None else (self.weights,)

    @cached_property
    def number_columns(self) -> list[str]:
        """The columns that the curve varies smoothly with."""
        return list(dict.fromkeys([name for x in self.numbers for name in x.columns]))

    @property
    def level_is_stated(self) -> bool:
        """The user has said how the noise differs from row to row."""
        return self.weights is not None or bool(self.sigma_x)

    @cached_property
    def inputs(self) -> dict[str, Expression]:
        """Each input, by its key in a batch."""
        return {x.text: x for x in self.numbers} | {label_key(x): x for x in self.labels}

    @cached_property
    def wanted(self) -> list[tuple[str, Kind]]:
        """The columns to read, and the kind of each."""
        computed = [label for label in self.labels if label.operation != "column"]
        numeric = [
            *self.numbers,
            *computed,
            *([self.response] if self.response and not self.classes else []),
            *self.sigma_x.values(),
        ]
        names = [name for expression in numeric for name in expression.columns]
        names += [*self.weight_columns, *([self.covariance.column] if self.covariance else [])]
        wanted: list[tuple[str, Kind]] = [
            (name, "time" if name in self.origins else "number") for name in dict.fromkeys(names)
        ]
        labels = [*self.labels, *([self.response] if self.response and self.classes else [])]
        return wanted + [(label.name, "label") for label in labels if label.operation == "column"]

    @cached_property
    def underlying(self) -> dict[str, str]:
        """By key, the columns that are only used inside computed inputs. Batches carry them for plots."""
        plain = {x.name for x in self.numbers}
        return {quoted(name): name for x in self.numbers for name in x.columns if name not in plain}

    def for_new_rows(self) -> "Recipe":
        """Without whatever only picked out the rows to fit, or described their noise."""
        if not self.for_noise and self.covariance is None:
            return self
        numbers = tuple(x for x in self.numbers if x.text not in self.for_noise)
        labels = tuple(x for x in self.labels if label_key(x) not in self.for_noise)
        origins = {
            name: each for name, each in self.origins.items() if any(name in x.columns for x in numbers)
        }
        none: frozenset[str] = frozenset()
        return replace(
            self,
            numbers=numbers,
            labels=labels,
            origins=origins,
            for_noise=none,
            identifiers=none,
            covariance=None,
        )

    def moved(self, batch: Batch, moves: Mapping[str, Any]) -> Batch:
        """The rows with these columns, by name, moved so far, and the inputs that read them computed again."""
        values = {**batch.values} | {
            quoted(name): batch.values[quoted(name)] + by for name, by in moves.items()
        }
        for x in self.numbers:
            if x.operands and x.text in values and not moves.keys().isdisjoint(x.columns):
                values[x.text] = x.evaluate({name: values[quoted(name)] for name in x.columns})
        return Batch(values, batch.size, batch.y, batch.weights)

    @cached_property
    def numeric(self) -> dict[str, str]:
        """By key, the columns that are read as numbers. A batch that is screened has their ranges."""
        return {quoted(name): name for name, kind in self.wanted if kind == "number"}

    def batch(self, chunk: Chunk, checked: bool = False) -> Batch:
        """The chunk's usable rows. `checked` says that an earlier pass found every row usable."""
        batch = Batch({}, chunk.size, start=chunk.start)
        columns = chunk.columns
        if not checked:
            batch.kept, batch.incomplete, batch.ranges = self.screen(chunk)
        if batch.kept is not None:
            columns, batch.size = [column[batch.kept] for column in columns], len(batch.kept)
        numbers: dict[str, Vector] = {}
        labels: dict[str, Labels] = {}
        for (name, _), column in zip(self.wanted, columns, strict=True):
            if isinstance(column, Labels):
                labels[name] = column
            else:
                numbers[name] = self.origins[name].days(column) if isinstance(column, Times) else column

        if batch.kept is not None:
            batch.ranges = {key: bounds(numbers[name]) for key, name in self.numeric.items()}

        def compute(expression: Expression) -> Vector:
            values = expression.evaluate(numbers)
            if not checked and expression.operation != "column":
                batch.ranges[expression.text] = _check_defined(expression, values, numbers, batch)
            return values

        values: dict[str, Any] = {expression.text: compute(expression) for expression in self.numbers}
        for key, name in self.underlying.items():
            values[key] = numbers[name]
        for label in self.labels:
            values[label_key(label)] = labels.get(label.name) if label.name else number_labels(compute(label))
        batch.values = values
        if self.response is not None:
            batch.y = (
                self._outcomes(labels[self.response.name], batch) if self.classes else compute(self.response)
            )
        for name, sigma in self.sigma_x.items():
            values[sigma_key(name)] = positive_values(
                sigma, f"The sigma of {name}", numbers, batch, checked, or_zero=True
            )
        if self.covariance is not None:
            values[POSITION_KEY] = numbers[self.covariance.column]
        if self.weights is not None:
            batch.weights = self._weights(self.weights, numbers, batch, checked)
        return batch

    def _outcomes(self, labels: Labels, batch: Batch) -> Vector:
        texts = list(map(level_text, labels.as_among(self.classes)))
        y = np.array([self.classes.index(text) if text in self.classes else np.nan for text in texts], float)
        y = y[labels.codes]
        if (row := _first(np.isnan(y))) is not None:
            known = " or ".join(map(repr, self.classes))
            message = f"{self.response} is {texts[labels.codes[row]]!r} in {{row}}, but it must be {known}."
            raise RowError(int(batch.positions()[row]), message)
        return y

    def _weights(self, name: str, numbers: dict[str, Vector], batch: Batch, checked: bool) -> Vector:
        if self.computed_weights is None:
            given = numbers[name]
        else:
            given = positive_values(
                self.computed_weights, "Sigma" if self.sigma else "A weight", numbers, batch, checked
            )
        if self.propagated and (left := self.response):
            rate = call("abs", slope(left, left.columns[0]))
            what = f"To carry sigma to {left.arithmetic()}, its slope"
            given = given * positive_values(rate, what, numbers, batch, checked)
        return 1 / (given * given) if self.sigma else given

    def screen(self, chunk: Chunk) -> tuple[Indices | None, int, dict[str, Range]]:
        """The rows to keep (None for all), how many were incomplete, and the ranges if all are kept."""
        ranges: dict[str, Range] = {}
        gaps: dict[str, Vector] = {}
        unbounded: dict[str, Vector] = {}
        deleted: Any = False
        for (name, _), column in zip(self.wanted, chunk.columns, strict=True):
            if isinstance(column, Labels | Times):
                if (missing := column.missing()).any():
                    gaps[name] = missing
                continue
            low, high = ranges[quoted(name)] = bounds(column)
            if not math.isfinite(high - low):
                gaps[name], unbounded[name] = np.isnan(column), column
            if name == self.weights and not low > 0:
                deleted = self._zero_weights(column, chunk.start)
        if not gaps and deleted is False:
            return None, 0, ranges

        present = np.ones(chunk.size, bool) & ~np.asarray(deleted)
        for name, column in unbounded.items():
            if (row := _first(np.isinf(column) & present)) is not None:
                message = f"{name} is infinite in {{row}}. Correct the value, or leave it empty."
                raise RowError(chunk.start + row, message)
        complete = present.copy()
        for name, missing in gaps.items():
            if self.refuse_missing and (row := _first(missing & present)) is not None:
                message = f'{name} has no value in {{row}}. Fill it in, or use missing="drop".'
                raise RowError(chunk.start + row, message)
            complete &= ~missing
        kept = np.flatnonzero(complete)
        return kept, int(np.count_nonzero(present)) - len(kept), {}

    def _zero_weights(self, column: Vector, start: int) -> Vector:
        if (row := _first(column <= 0 if self.sigma else column < 0)) is not None:
            rule = "A standard deviation must be above 0" if self.sigma else "A weight must be 0 or more"
            raise RowError(start + row, f"{self.weights} is {column[row]:g} in {{row}}. {rule}.")
        return column == 0


def _first(mask: Vector) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def _check_defined(expression: Expression, values: Vector, numbers: dict[str, Vector], batch: Batch) -> Range:
    low, high = bounds(values)
    if not math.isfinite(high - low) and (row := _first(~np.isfinite(values))) is not None:
        where = " and ".join(f"{name} is {numbers[name][row]:g}" for name in expression.columns)
        message = f"{expression} is undefined in {{row}}, where {where}. Remove the row, or change the model."
        raise RowError(int(batch.positions()[row]), message)
    return low, high
