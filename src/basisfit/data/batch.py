"""Rows that are ready to fit: complete, finite, and with computed columns worked out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.columns import FEW_LEVELS, Labels, Level, Times, WholeNumbers, level_text, number_labels

Range = tuple[float, float]


def bounds(values: Vector) -> Range:
    """The least and greatest value. Either is NaN if any value is."""
    low, high = np.minimum.reduce(values, initial=np.inf), np.maximum.reduce(values, initial=-np.inf)
    return float(low), float(high)


@dataclass(slots=True, eq=False)
class Batch:
    """`values` maps each input's key to float64 numbers or to Labels. No weights means all ones."""

    values: Mapping[str, Any]
    size: int
    y: Any = None
    weights: Any = None
    #: The position in the table of the chunk that these rows came from, and which of its rows they are.
    start: int = 0
    kept: Indices | None = None
    #: How many of the chunk's rows lacked a value.
    incomplete: int = 0
    #: Ranges that checking found on the way, by key.
    ranges: dict[str, Range] = field(default_factory=dict)
    #: Of a few rows, the last design to be evaluated on them and its values. A small fit needs those three times.
    evaluated: tuple[object, Matrix] | None = field(default=None, init=False, repr=False)
    #: Likewise the last coefficients whose residuals were screened on them, and their curve.
    screened: tuple[object, Vector] | None = field(default=None, init=False, repr=False)

    def __getitem__(self, rows: slice | Indices) -> "Batch":
        """Some of the rows: views for a slice, copies for an array of positions."""
        size = len(range(self.size)[rows]) if isinstance(rows, slice) else len(rows)
        y, weights = (None if column is None else column[rows] for column in (self.y, self.weights))
        return Batch({key: column[rows] for key, column in self.values.items()}, size, y, weights)

    def copied(self) -> "Batch":
        """The inputs and the response, safe from whatever the user does to their arrays later."""
        values = {
            key: replace(x, codes=x.codes.copy()) if isinstance(x, Labels) else x.copy()
            for key, x in self.values.items()
        }
        return Batch(values, self.size, self.y.copy())

    def trimmed(self) -> "Batch":
        """For a few rows that are kept, which must not hold on to every level of their chunk."""
        if not any(isinstance(x, Labels) and len(x.levels) > FEW_LEVELS for x in self.values.values()):
            return self
        return replace(
            self, values={key: x.trimmed() if isinstance(x, Labels) else x for key, x in self.values.items()}
        )

    @property
    def root_weights(self) -> Vector:
        return np.ones(self.size) if self.weights is None else np.sqrt(self.weights)

    @property
    def full_weights(self) -> Vector:
        return np.ones(self.size) if self.weights is None else self.weights

    def weighted(self, values: Matrix) -> Matrix:
        """Times each row's weight, along the last axis. Without weights it is `values` itself, not a copy."""
        return values if self.weights is None else values * self.weights

    def whitened(self, values: Matrix) -> Matrix:
        """Likewise with the root of each weight, which gives every row the noise of a row of weight 1."""
        return values if self.weights is None else values * np.sqrt(self.weights)

    def take(self, keys: Sequence[str]) -> list[Any]:
        return [self.values[key] for key in keys]

    def range(self, key: str) -> Range:
        return self.ranges.get(key) or bounds(self.values[key])

    def positions(self) -> Indices:
        """Where these rows lie in the table."""
        return self.start + (np.arange(self.size) if self.kept is None else self.kept)

    def lots(self) -> Vector:
        """From 0 to 1 for each row. Multiples of the golden ratio are spread evenly, however the chunks are cut."""
        turns = self.positions() * 0.6180339887498949
        return turns - np.floor(turns)

    @staticmethod
    def join(batches: "Sequence[Batch]") -> "Batch":
        if len(batches) == 1:
            return batches[0]
        values = {key: joined([batch.values[key] for batch in batches]) for key in batches[0].values}
        y, weights = joined([batch.y for batch in batches]), joined([batch.weights for batch in batches])
        return Batch(values, sum(batch.size for batch in batches), y, weights)


RowValues = Callable[[Batch], Vector]


def joined(parts: Sequence[Any]) -> Any:
    """A new column of any kind, from its parts. Parts that are None give None."""
    first = parts[0]
    if isinstance(first, Times):
        return replace(first, instants=np.concatenate([part.instants for part in parts]))
    if not isinstance(first, Labels):
        return None if first is None else np.concatenate(parts)
    if all(part.levels is first.levels for part in parts):
        return replace(first, codes=np.concatenate([part.codes for part in parts]))
    if all(isinstance(part.levels, WholeNumbers) and not part.missing().any() for part in parts):
        return number_labels(
            np.concatenate([part.levels.values[part.codes].astype(np.int64) for part in parts])
        )
    index: dict[str, tuple[int, Level]] = {}
    codes = []
    for part in parts:
        known = [index.setdefault(level_text(level), (len(index), level))[0] for level in part.levels]
        codes.append(np.array([*known, -1])[part.codes])
    return Labels(np.concatenate(codes), tuple(level for _, level in index.values()), first.declared)
