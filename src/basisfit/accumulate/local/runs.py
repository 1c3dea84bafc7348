"""Rows of Φ as runs of four neighbouring values, and how each kind of space gives them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from basisfit.accumulate.local import RUN
from basisfit.basis.protocol import Space
from basisfit.basis.structure import Indicators, Piecewise
from basisfit.core.arrays import Indices, Matrix, aligned, read_only
from basisfit.core.record import record
from basisfit.data.batch import Batch


class Runs(NamedTuple):
    """On row i, functions starts[r, i] + k have the values[r, i, k]. Only widths[r] of them can be nonzero."""

    starts: Indices
    values: Matrix
    widths: Indices

    @staticmethod
    def empty(count: int, rows: int) -> "Runs":
        return Runs(np.empty((count, rows), np.int32), aligned(count, rows, RUN), np.empty(count, np.intp))

    def shortened(self, rows: int) -> "Runs":
        """The same memory, for fewer rows."""
        count = len(self.widths)
        starts, values = self.starts.ravel()[: count * rows], self.values.ravel()[: count * rows * RUN]
        return Runs(starts.reshape(count, rows), values.reshape(count, rows, RUN), self.widths)

    def after(self, used: int) -> "Runs":
        return Runs(self.starts[used:], self.values[used:], self.widths[used:])

    def fill(self, margins: "Sequence[Margin]", batch: Batch, offset: int) -> int:
        """Write the products of these margins' functions, numbered from `offset`. Returns how many runs."""
        from basisfit.accumulate.local.loops import multiply

        *leading, last = margins
        last.write(batch, offset, self)
        count, stride = -(-last.width // RUN), last.space.size
        for margin in reversed(leading):
            factor = Runs.empty(-(-margin.width // RUN), batch.size)
            margin.write(batch, 0, factor)
            multiply(*factor[:2], margin.width, stride, *self, count)
            count, stride = count * margin.width, stride * margin.space.size
        return count


@record
class Margin(ABC):
    space: Space
    #: How many neighbouring functions can be nonzero on a row.
    width: int

    @abstractmethod
    def write(self, batch: Batch, offset: int, runs: Runs) -> None:
        """Fill the first runs with the space's functions, numbered from `offset`."""


def margin_of(space: Space) -> Margin:
    structure = space.structure()
    if isinstance(structure, Piecewise):
        return _PiecewiseMargin(space, structure.polynomials.shape[2], structure)
    if isinstance(structure, Indicators):
        return _IndicatorMargin(space, 1, structure)
    return _DenseMargin(space, space.size)


def dense_runs(values: Matrix, offset: int, runs: Runs) -> None:
    from basisfit.accumulate.local.loops import transpose

    transpose(read_only(values), offset, *runs)


class _DenseMargin(Margin):
    def write(self, batch: Batch, offset: int, runs: Runs) -> None:
        dense_runs(self.space.evaluate(batch.take(self.space.inputs)), offset, runs)


@record
class _IndicatorMargin(Margin):
    indicators: Indicators

    def write(self, batch: Batch, offset: int, runs: Runs) -> None:
        from basisfit.accumulate.local.loops import indicate

        indicate(self.indicators.codes(batch.values[self.space.inputs[0]]), offset, *runs)


@record
class _PiecewiseMargin(Margin):
    piecewise: Piecewise

    def write(self, batch: Batch, offset: int, runs: Runs) -> None:
        from basisfit.accumulate.local.loops import evaluate_cells

        x = read_only(self.piecewise.wrapped(batch.values[self.space.inputs[0]]))
        if (tables := _tables.get(self.piecewise)) is None:
            tables = _tables[self.piecewise] = _polynomials(self.piecewise), _lookup(self.piecewise)
        for r, polynomials in enumerate(tables[0]):
            runs.widths[r] = RUN
            evaluate_cells(x, *tables[1], polynomials, offset + r * RUN, runs.starts[r], runs.values[r])


_Lookup = tuple[float, float, Indices, Matrix]
#: A search makes many engines of the same spaces.
_tables: WeakKeyDictionary[Piecewise, tuple[list[Matrix], _Lookup]] = WeakKeyDictionary()


def _polynomials(piecewise: Piecewise) -> list[Matrix]:
    """For each run, (cells × powers × 4), with at least the four powers that the loop unrolls."""
    cells, powers, width = piecewise.polynomials.shape
    runs = list(aligned(-(-width // RUN), cells, max(powers, 4), RUN, zeros=True))
    for run, start in zip(runs, range(0, width, RUN), strict=True):
        run[:, :powers, : width - start] = piecewise.polynomials[:, :, start : start + RUN]
    return runs


def _lookup(piecewise: Piecewise) -> _Lookup:
    """Equal bins over the edges, the first cell that each can hold, and a row of facts for each cell."""
    edges, bins = piecewise.edges, 16 * len(piecewise.edges)
    upper = np.concatenate([edges[:-1], [np.nextafter(edges[-1], np.inf), np.inf]])
    low, scale = edges[0], bins / (edges[-1] - edges[0])
    # The loop's own arithmetic bins the edges, so rounding cannot put a cell out of its reach.
    binned = np.clip((upper[:-1] - low) * scale, 0, bins).astype(np.intp)
    first_cells = binned.searchsorted(np.arange(bins + 2)).astype(np.int32)
    cells = np.column_stack([upper, piecewise.origins, piecewise.scales, piecewise.first])
    return low, scale, first_cells, cells
