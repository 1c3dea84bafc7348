"""K⁻¹C, where C = ZᵀW[X y]: how the levels' coefficients follow the other columns.

It would be as large as C, which is most of a fit's memory, so it is formed a block at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.solve.levels.elimination import Eliminated

BLOCK_ENTRIES = 200_000


class Crossed(NamedTuple):
    """C is table @ conversion, which is never formed."""

    table: Matrix
    conversion: Matrix

    def projected(self, values: Matrix) -> Matrix:
        """Cᵀ times values."""
        return (values.T @ self.table @ self.conversion).T


@dataclass(frozen=True, eq=False)
class Following:
    factor: Eliminated
    crossed: Crossed
    #: The rows of K⁻¹ table for the cells after those of the first group.
    rest: Matrix
    #: CᵀK⁻¹C.
    taken: Matrix

    @staticmethod
    def of(factor: Eliminated, crossed: Crossed) -> "Following":
        (table, conversion), count = crossed, factor.count
        taken, rest = np.zeros((table.shape[1],) * 2), table[count:]
        for rows in _blocks(0, count, table):
            if factor.is_diagonal:  # A symmetric product takes half the work.
                half = table[rows] * np.sqrt(factor.inverse.data[rows, None])
                taken += half.T @ half
            else:
                taken += table[rows].T @ factor.first_solved(table, rows)
        if len(rest):
            left = rest - factor.pulled.T @ table[:count]
            taken += left.T @ (rest := factor.rest.solve(left))
        return Following(factor, crossed, rest, conversion.T @ taken @ conversion)

    def times(self, values: Vector) -> Vector:
        factor, values = self.factor, self.crossed.conversion @ values
        first, rest = self.crossed.table[: factor.count] @ values, self.rest @ values
        return np.append(factor.inverse @ first - factor.pulled @ rest, rest)

    def blocks_times(self, values: Matrix) -> Iterator[tuple[slice, Matrix]]:
        """Its product with a matrix, some rows at a time."""
        values = self.crossed.conversion @ values
        return ((rows, block @ values) for rows, block in self._solved(0, len(self.crossed.table)))

    def squares(self, cells: slice) -> Matrix:
        """FᵀF, where F is its rows for these cells."""
        found = np.asarray(sum(block.T @ block for _, block in self._solved(cells.start, cells.stop)))
        return self.crossed.conversion.T @ found @ self.crossed.conversion

    def _solved(self, start: int, stop: int) -> Iterator[tuple[slice, Matrix]]:
        """These rows of K⁻¹ table."""
        factor, table, count = self.factor, self.crossed.table, self.factor.count
        for rows in _blocks(start, min(stop, count), table):
            block = factor.first_solved(table, rows)
            yield rows, block - factor.pulled[rows] @ self.rest if len(self.rest) else block
        if stop > count:
            yield slice(max(start, count), stop), self.rest[max(start - count, 0) : stop - count]


def _blocks(start: int, stop: int, table: Matrix) -> list[slice]:
    found = spans(stop - start, max(BLOCK_ENTRIES // table.shape[1], 512)) if stop > start else []
    return [slice(start + each.start, start + each.stop) for each in found]
