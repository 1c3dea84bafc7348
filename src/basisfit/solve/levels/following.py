"""K⁻¹C, where C = ZᵀW[X y]: how the levels' coefficients follow the other columns.

It would be as large as C, which is most of a fit's memory, so it is formed a block at a time.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, spans
from basisfit.core.record import record
from basisfit.core.threads import ordered_map
from basisfit.solve.levels.elimination import Eliminated, rows_times

BLOCK_ENTRIES = 300_000
#: Levels are taken in sets if those hold this many times fewer numbers.
SHRINKAGE = 8


class Alike(NamedTuple):
    """The levels of a lone factor in sets of one total weight, which any penalty draws in alike.

    Rows without weights make few such sets, and each trial of the penalty then needs no product over the levels.
    """

    #: One level of each set, and TᵀT for its rows of the table.
    firsts: Indices
    squares: Matrix

    @staticmethod
    def of(totals: Vector, table: Matrix) -> "Alike | None":
        """None unless that makes far less of the table."""
        distinct, counts = np.unique(totals, return_counts=True)
        if SHRINKAGE * len(distinct) * table.shape[1] > len(table):
            return None
        order = totals.argsort()
        sets = np.split(order, counts.cumsum()[:-1])

        def squares(levels: Indices) -> Matrix:
            blocks = (table.take(levels[rows], axis=0) for rows in _blocks(0, len(levels), table))
            return np.asarray(sum(block.T @ block for block in blocks))

        return Alike(np.array([each[0] for each in sets]), np.array(list(ordered_map(squares, sets))))

    def weighted(self, weights: Vector) -> Matrix:
        """TᵀWT, for a weight on each level that is the same throughout each set."""
        return np.tensordot(weights[self.firsts], self.squares, 1)


class Crossed(NamedTuple):
    """C is table @ conversion, which is never formed."""

    table: Matrix
    conversion: Matrix
    alike: Alike | None = None

    def projected(self, values: Matrix) -> Matrix:
        """Cᵀ times values."""
        parts = ordered_map(
            lambda rows: values[rows].T @ self.table[rows], _blocks(0, len(values), self.table)
        )
        return (sum(parts) @ self.conversion).T


@record
class Following:
    factor: Eliminated
    crossed: Crossed
    #: The rows of K⁻¹ table for the cells after those of the first group.
    rest: Matrix
    #: CᵀK⁻¹C.
    taken: Matrix

    @staticmethod
    def of(factor: Eliminated, crossed: Crossed) -> "Following":
        (table, conversion, alike), count = crossed, factor.count
        if alike is not None:
            return Following(
                factor,
                crossed,
                table[count:],
                conversion.T @ alike.weighted(factor.inverse.data) @ conversion,
            )

        def sums(rows: slice) -> tuple[Matrix, Matrix]:
            half = rows_times(factor.root, rows, table)
            if count == len(table):
                return half.T @ half, table[count:]
            return half.T @ half, factor.between[rows].transposed_times(
                rows_times(factor.inverse, rows, table)
            )

        taken, rest = np.zeros((table.shape[1],) * 2), table[count:].copy()
        for squares, pulled in ordered_map(sums, _blocks(0, count, table, len(rest))):
            taken += squares
            rest -= pulled
        if len(rest):
            taken += rest.T @ (rest := factor.rest.solve(rest))
        return Following(factor, crossed, rest, conversion.T @ taken @ conversion)

    def times(self, values: Vector) -> Vector:
        factor, table, values = self.factor, self.crossed.table, self.crossed.conversion @ values
        parts = ordered_map(lambda rows: table[rows] @ values, _blocks(0, factor.count, table))
        first, rest = np.concatenate(list(parts)), self.rest @ values
        return np.append(factor.inverse @ (first - factor.between.times(rest) if len(rest) else first), rest)

    def blocks_times(self, values: Matrix) -> Iterator[tuple[slice, Matrix]]:
        """Its product with a matrix, some rows at a time."""
        values = self.crossed.conversion @ values
        return self._solved(0, len(self.crossed.table), lambda block: block @ values)

    def squares(self, cells: slice) -> Matrix:
        """FᵀF, where F is its rows for these cells."""
        if (alike := self.crossed.alike) is not None:
            found = alike.weighted(self.factor.inverse.data**2)
        else:
            parts = self._solved(cells.start, cells.stop, lambda block: block.T @ block)
            found = np.asarray(sum(each for _, each in parts))
        return self.crossed.conversion.T @ found @ self.crossed.conversion

    def _solved(
        self, start: int, stop: int, use: Callable[[Matrix], Matrix]
    ) -> Iterator[tuple[slice, Matrix]]:
        """What `use` makes of these rows of K⁻¹ table, a block at a time."""
        factor, table, count = self.factor, self.crossed.table, self.factor.count
        yield from ordered_map(
            lambda rows: (rows, use(factor.first_solved(rows, table, self.rest))),
            _blocks(start, min(stop, count), table),
        )
        if stop > count:
            yield slice(max(start, count), stop), use(self.rest[max(start - count, 0) : stop - count])


def _blocks(start: int, stop: int, table: Matrix, least: int = 0) -> list[slice]:
    found = spans(stop - start, max(BLOCK_ENTRIES // table.shape[1], 512, least)) if stop > start else []
    return [slice(start + each.start, start + each.stop) for each in found]
