"""A sparse matrix as plain arrays, which can be saved, or lie in a temporary file and be used a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, read_only
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.scratch import is_stowed, release
from basisfit.core.threads import ordered_map

BLOCK_ENTRIES = 1 << 17


def even_spans(starts: Indices, entries: int) -> list[slice]:
    """Runs of rows that have about so many entries each, given where each row starts."""
    cuts = starts.searchsorted(np.arange(int(starts[0]) + entries, int(starts[-1]), entries))
    return [slice(*each) for each in pairwise(sorted({0, *cuts.tolist(), len(starts) - 1}))]


@record
class SparseRows:
    """A row has no column twice, but its columns are in any order."""

    starts: Indices
    columns: Indices
    values: Vector
    width: int

    @staticmethod
    def of(matrix: Any) -> "SparseRows":
        matrix = matrix.tocsr()
        return SparseRows(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])

    @staticmethod
    def empty(height: int, width: int) -> "SparseRows":
        return SparseRows(np.zeros(height + 1, np.int32), np.empty(0, np.int32), np.empty(0), width)

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    @property
    def arrays(self) -> tuple[Indices, Indices, Vector]:
        """For compiled loops, which are compiled again for each new type."""
        starts, columns = self.starts.astype(np.intp, copy=False), self.columns.astype(np.int32, copy=False)
        return read_only(starts), read_only(columns), read_only(self.values)

    @cached_property
    def matrix(self) -> Any:
        """SciPy's. It is read-only, since some of its methods would sort the columns in place."""
        from scipy.sparse import csr_array

        starts = self.starts.astype(np.int32, copy=False) if len(self.values) < 2**31 else self.starts
        return csr_array((read_only(self.values), read_only(self.columns), starts), (self.height, self.width))

    def __getitem__(self, rows: slice) -> "SparseRows":
        first, end, _ = rows.indices(self.height)
        starts = self.starts[first : end + 1]
        entries = slice(starts[0], starts[-1])
        return SparseRows(starts - starts[0], self.columns[entries], self.values[entries], self.width)

    def blocks(self) -> Iterator[tuple[slice, "SparseRows"]]:
        """Its rows in turn: all at once, unless they are in a file."""
        if not is_stowed(self.values):
            yield slice(0, self.height), self
            return
        for rows in even_spans(self.starts, max(BLOCK_ENTRIES, 2 * self.width)):
            yield rows, self[rows]
            release(self.values)

    def times(self, values: Matrix) -> Matrix:
        found = [block.matrix @ values for _, block in self.blocks()]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def transposed_times(self, values: Matrix) -> Matrix:
        return np.asarray(sum(block.matrix.T @ values[rows] for rows, block in self.blocks()))

    def after(
        self, left: Any, use: Callable[["SparseRows"], Any] = lambda block: block
    ) -> Iterator[tuple[slice, Any]]:
        """The product of a SciPy matrix with this, or what `use` makes of it, some rows at a time."""
        lengths = self.starts[1:].take(left.indices) - self.starts.take(left.indices)
        # Wider indices would make SciPy copy all of ours.
        factors = SparseRows(left.indptr, left.indices.astype(np.int32, copy=False), left.data, self.height)

        def product(rows: slice) -> tuple[slice, Any]:
            own = factors[rows]
            if (np.diff(own.starts) == 1).all() and (
                np.diff(own.columns) == 1
            ).all():  # It only scales some rows.
                block = self[own.columns[0] : own.columns[-1] + 1]
                block = replace(block, values=block.values * own.values.repeat(np.diff(block.starts)))
            else:
                block = SparseRows.of(own.matrix @ self.matrix)
            found = use(block)
            release(self.values)
            return rows, found

        return ordered_map(product, even_spans(np.append(0, lengths.cumsum())[left.indptr], BLOCK_ENTRIES))
