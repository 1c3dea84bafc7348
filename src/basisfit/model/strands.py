"""A design with very many levels, in a form whose rows stay short."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from basisfit.basis.structure import Indicators
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.model.design import Design, Piece


@record
class Strand:
    """A piece that has one column for each level, of which one at most is not 0 on any row.

    Its *cells* are all the combinations of its factors' levels, among them the first levels, which may lack columns.
    """

    term: int
    #: Its columns in the design, and the one that stands for them all in the `Compact` design.
    span: slice
    row: int
    #: By their keys in a batch, each with the first level that has a column.
    factors: dict[str, Indicators]
    firsts: tuple[int, ...]
    #: Something multiplies the levels.
    sloped: bool

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple([len(levels.levels) for levels in self.factors.values()])

    @cached_property
    def has_column(self) -> Vector:
        """For each cell."""
        found = np.zeros(self.shape, bool)
        found[tuple([slice(first, None) for first in self.firsts])] = True
        return found.ravel()

    def cells(self, batch: Batch) -> Indices:
        """Of rows that were fitted."""
        codes = [levels.codes(batch.values[key]) for key, levels in self.factors.items()]
        return codes[0] if len(codes) == 1 else np.ravel_multi_index(codes, self.shape)

    def columns(self, batch: Batch) -> tuple[Indices, Vector]:
        """Each row's column in the design, and whether it has one at all."""
        offsets: Any = 0
        found: Any = True
        for (key, levels), first in zip(self.factors.items(), self.firsts, strict=True):
            codes = levels.codes(batch.values[key]).astype(np.intp) - first
            offsets, found = offsets * (len(levels.levels) - first) + codes, found & (codes >= 0)
        return self.span.start + offsets * found, found


@record
class Compact:
    """Some pieces of a design, with each strand as one column that holds whatever multiplies its levels.

    Its `values` on rows are those of its own `design`, or a derivative of them.
    """

    design: Design
    strands: tuple[Strand, ...]
    #: The other columns: where they lie in its own design and in the whole, which has this `size`.
    rows: Indices
    columns: Indices
    size: int

    @staticmethod
    def of(whole: Design, pieces: Sequence[int] | None = None) -> "Compact":
        own, strands, rows, columns = list[Piece](), list[Strand](), list[int](), list[int]()
        for index in range(len(whole.pieces)) if pieces is None else pieces:
            piece, span, row = whole.pieces[index], whole.spans[index], len(rows) + len(strands)
            if index not in whole.strands:
                own.append(piece)
                rows += range(row, row + piece.size)
                columns += range(span.start, span.stop)
                continue
            own.append(whole.without_levels(piece))
            factors, firsts = {}, []
            for margin, free in zip(piece.margins, piece.free, strict=True):
                if isinstance(levels := whole.spaces[margin].structure(), Indicators) and isinstance(
                    free, slice
                ):
                    factors[whole.spaces[margin].inputs[0]] = levels
                    firsts.append(free.start)
            strands.append(Strand(piece.term, span, row, factors, tuple(firsts), bool(own[-1].margins)))
        places = np.array(rows, np.intp), np.array(columns, np.intp)
        return Compact(whole.restricted(own), tuple(strands), *places, whole.size)

    @cached_property
    def groups(self) -> list[list[Strand]]:
        """The strands that have the same cells, those with the most first."""
        found: dict[tuple[str, ...], list[Strand]] = {}
        for strand in self.strands:
            found.setdefault(tuple(strand.factors), []).append(strand)
        return sorted(found.values(), key=lambda group: -len(group) * math.prod(group[0].shape))

    def times(self, values: Matrix, batch: Batch, matrix: Matrix) -> Matrix:
        """matrixᵀ Φᵀ, where the matrix or vector has a row for each column of the whole design."""
        found = matrix[self.columns].T @ values[self.rows]
        for columns, entries in self._entries(values, batch):
            found += matrix[columns].T * entries
        return found

    def sparse(self, values: Matrix, batch: Batch) -> Any:
        """(rows × size): the strands' part of Φ."""
        from scipy.sparse import csr_array

        columns, entries = (
            np.zeros((batch.size, len(self.strands)), np.intp),
            np.zeros((batch.size, len(self.strands))),
        )
        for j, found in enumerate(self._entries(values, batch)):
            columns[:, j], entries[:, j] = found
        starts = np.arange(batch.size + 1) * len(self.strands)
        return csr_array((entries.ravel(), columns.ravel(), starts), (batch.size, self.size))

    def formed(self, batch: Batch, kept: Vector) -> Matrix:
        """The rows of Φᵀ that are `kept`, by a mask over the whole design."""
        values = self.design.evaluate(batch)
        found = self.sparse(values, batch)[:, np.flatnonzero(kept)].toarray().T
        own = kept[self.columns]
        found[(np.cumsum(kept) - 1)[self.columns[own]]] = values[self.rows[own]]
        return found

    def _entries(self, values: Matrix, batch: Batch) -> Iterator[tuple[Indices, Vector]]:
        for strand in self.strands:
            columns, found = strand.columns(batch)
            yield columns, values[strand.row] * found
