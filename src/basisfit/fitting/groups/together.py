"""What every way of fitting many small groups at once has in common: blocks of groups, padded to one length."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.memory import reuse_freed_memory
from basisfit.core.record import record
from basisfit.core.threads import ordered_map
from basisfit.data.batch import Batch
from basisfit.data.columns import Labels, Times
from basisfit.data.recipe import Recipe
from basisfit.data.survey import LARGEST
from basisfit.errors import BasisfitError
from basisfit.fitting.groups.held import Held
from basisfit.fitting.groups.suspects import DATES_KEY


class Estimates(NamedTuple):
    """The last axis runs over the groups."""

    groups: Indices
    n: Indices
    coef: Matrix
    stderr: Matrix
    r2: Vector
    residual_sd: Vector
    #: How far its residuals are from independent noise of one level.
    surprise: Vector
    #: Of `fit.params`.
    param_values: Matrix
    param_stderr: Matrix

    @staticmethod
    def joined(parts: "Sequence[Estimates]") -> "Estimates":
        return Estimates(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))

    def only(self, which: Vector) -> "Estimates":
        return Estimates(*(each[..., which] for each in self))


@record
class Together(ABC):
    recipe: Recipe
    #: How many numbers each group's fit finds.
    size: int
    #: Groups are screened for other noise.
    screens: bool

    #: A block has about this many entries of Φ, so that it stays in cache. A longer group is fitted alone.
    block_entries: ClassVar[int] = 200_000

    @abstractmethod
    def solve(
        self, batch: Batch, weights: Matrix | None, groups: Indices, n: Indices
    ) -> tuple[Vector, Estimates]:
        """Which of the groups are safe, and the estimates of all. The batch has the same number of rows for each."""

    def fit(self, held: Held) -> Estimates | None:
        """The groups that could be fitted safely, if any."""
        held = held if self.recipe.refuse_missing else self._complete(held)
        blocks = self._blocks(np.diff(held.starts))
        reuse_freed_memory()
        parts = [part for part in ordered_map(lambda groups: self._block(held, groups), blocks) if part]
        return Estimates.joined(parts) if parts else None

    def _complete(self, held: Held) -> Held:
        """Without the rows that a fit leaves out. Those that it refuses stay, and make their group's sums NaN."""
        gaps: Any = False
        infinite: Any = False
        deleted: Any = False
        for (name, _), column in zip(held.wanted, held.columns, strict=True):
            if isinstance(column, Labels | Times):
                gaps = gaps | column.missing()
                continue
            if not np.isfinite(column).all():
                gaps, infinite = gaps | np.isnan(column), infinite | np.isinf(column)
            if name == self.recipe.weights:
                infinite = infinite | (column <= 0 if self.recipe.sigma else column < 0)
                deleted = not self.recipe.sigma and column == 0
        dropped = gaps & np.logical_not(infinite) | deleted
        return held.without(dropped) if np.any(dropped) else held

    def _blocks(self, sizes: Indices) -> Iterator[Indices]:
        """Groups of like size go together, so that little padding is needed."""
        most = self.block_entries // (self.size + 1)
        groups = np.flatnonzero((sizes > self.size) & (sizes <= most))
        groups = groups[np.argsort(sizes[groups], kind="stable")]
        ordered, start = sizes[groups], 0
        while start < len(groups):
            alike = int(ordered.searchsorted(1.5 * ordered[start], "right"))
            blocks = math.ceil((alike - start) / (most // int(ordered[alike - 1])))
            stop = start + math.ceil((alike - start) / blocks)  # Blocks of one size keep the threads busy.
            yield groups[start:stop]
            start = stop

    def _block(self, held: Held, groups: Indices) -> Estimates | None:
        starts = held.starts[groups]
        sizes = held.starts[groups + 1] - starts
        shape = len(groups), int(sizes[-1])
        places: slice | Indices = slice(starts[0], starts[0] + math.prod(shape))
        if sizes[0] < shape[1] or starts[-1] + shape[1] != starts[0] + math.prod(shape):
            # A short group repeats its last row, with no weight.
            places = (starts[:, None] + np.minimum(np.arange(shape[1]), sizes[:, None] - 1)).ravel()
        chunk = held.chunk(places)
        with np.errstate(all="ignore"):  # What overflows or is undefined fails the checks.
            batch = self.recipe.batch(chunk, checked=True)
            dates = [date.instants[held.positions(places)] for date in held.dates.values() if date]
            batch.values = {**batch.values, DATES_KEY: dates}
            weights = None if batch.weights is None else batch.weights.reshape(shape)
            if sizes[0] < shape[1]:
                weights = (np.arange(shape[1]) < sizes[:, None]) * (1.0 if weights is None else weights)
            try:
                safe, estimates = self.solve(batch, weights, groups, sizes)
            except BasisfitError:  # A level that the typical group lacks, or a custom function that fails.
                return None
        for (name, _), column in zip(held.wanted, chunk.columns, strict=True):
            if isinstance(column, Labels):
                safe &= column.codes.reshape(shape).min(axis=1) >= 0
            elif name == self.recipe.weights and isinstance(column, np.ndarray):
                safe &= column.reshape(shape).min(axis=1) > 0
        return estimates.only(safe)


def in_range(*values: Vector) -> Vector:
    """Well within the magnitudes that a fit accepts, and not NaN."""
    sizes = np.abs(values)
    return ((sizes == 0) | ((sizes < LARGEST**0.5) & (sizes > LARGEST**-0.5))).all(axis=0)
