"""Solving with K = ZᵀWZ + S, where Z has a column for each level of some factors.

No row has two levels of one factor, so its block of K is diagonal, or has a small block for each level if there are
slopes. The largest is eliminated, which leaves the Schur complement of the others.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.sparse import BLOCK_ENTRIES, SparseRows
from basisfit.core.threads import WIDE_IN_FIT, ordered_map, serial_blas
from basisfit.solve.levels.covariance import Staged, Whole, is_dense, row_blocks
from basisfit.solve.levels.iterated import Iterated
from basisfit.solve.problem import IllConditioned

#: The other factors' complement is factorised up to the second of these sizes, unless it is past the first and nested.
QUICK_DENSE, MOST_DENSE = 200, 4_000
#: A column that has less than this share of its squares outside the earlier ones depends on them.
DEPENDENT = 1e-11
#: Its inverse is formed so many rows at a time.
STRIP = 128

#: How many strands a group has, and how many cells.
Shape = tuple[int, int]


def swept(blocks: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """Of each of these (size × size × count) blocks: its inverse, an R for which that is RᵀR, and its pivots.

    A column that depends on the earlier ones is left out, and has the pivot 0.
    """
    work, roots, pivots = blocks.copy(), np.zeros(blocks.shape), np.empty(blocks.shape[1:])
    for k in range(len(blocks)):
        pivots[k] = np.where(work[k, k] > DEPENDENT * blocks[k, k], work[k, k], 0.0)
        inverse = np.divide(1, pivots[k], out=np.zeros(blocks.shape[2]), where=pivots[k] > 0)
        roots[k, k] = np.sqrt(inverse)
        if len(blocks) > 1:
            roots[k, :k], line = -work[k, :k] * roots[k, k], work[k] * inverse
            work -= work[k][:, None] * line
            work[k] = work[:, k] = line
        work[k, k] = -inverse
    return -work, roots, pivots


def block_matrix(blocks: Matrix) -> Any:
    """The sparse matrix that has these blocks, with each strand's cells together."""
    strands, _, cells = blocks.shape
    columns = np.tile(
        (np.arange(cells, dtype=np.int32)[:, None] + cells * np.arange(strands, dtype=np.int32)).ravel(),
        strands,
    )
    starts = np.arange(0, blocks.size + 1, strands, dtype=np.int32)
    return sparse.csr_array((blocks.transpose(0, 2, 1).ravel(), columns, starts), (strands * cells,) * 2)


def rows_times(blocks: Any, rows: slice, values: Matrix) -> Matrix:
    """These rows of the product of a `block_matrix` with the first rows of a matrix."""
    count = blocks.shape[0]
    return values[rows] * blocks.data[rows, None] if blocks.nnz == count else blocks[rows] @ values[:count]


@record
class Blocked:
    """[[D, N], [Nᵀ, C]], where D has the `blocks` of the first group, and C is of the groups with these `shapes`.

    C is rest + among + amongᵀ.
    """

    blocks: Matrix
    between: SparseRows
    rest: Any
    among: SparseRows
    shapes: Sequence[Shape]

    @staticmethod
    def of_groups(within: Sequence[Matrix], upper: SparseRows) -> "Blocked":
        """From each group's blocks, and the upper triangle of what lies between groups, less the first's columns."""
        count, shapes = len(within[0]) * within[0].shape[2], [each.shape[1:] for each in within[1:]]
        rest = sparse.block_diag([sparse.csr_array((0, 0)), *map(block_matrix, within[1:])], "csr")
        return Blocked(within[0], upper[:count], rest, upper[count:], shapes)

    @staticmethod
    def of(matrix: Any, shapes: Sequence[Shape]) -> "Blocked":
        (strands, cells), count = shapes[0], shapes[0][0] * shapes[0][1]
        own = [slice(i * cells, (i + 1) * cells) for i in range(strands)]
        blocks = np.array([[matrix[a, b].diagonal() for b in own] for a in own])
        between, rest = SparseRows.of(matrix[:count, count:]), matrix[count:, count:]
        return Blocked(blocks, between, rest, SparseRows.empty(*rest.shape), shapes[1:])

    @property
    def count(self) -> int:
        return self.between.height

    def diagonal(self) -> Vector:
        return np.concatenate([*(self.blocks[k, k] for k in range(len(self.blocks))), self.rest.diagonal()])

    @cached_property
    def is_nested(self) -> bool:
        """Whether each cell of the first group lies within one of the second, whose blocks then stay apart."""
        (strands, cells), count = self.shapes[0], self.blocks.shape[2]
        for some in (self.between[:1000], self.between):  # Crossed factors show at once.
            outer = np.full(count, -1)
            for rows, block in some.blocks():
                kept = block.columns < strands * cells
                inner = np.arange(rows.start, rows.stop).repeat(np.diff(block.starts))[kept] % count
                found = block.columns[kept] % cells
                outer[inner] = np.where(outer[inner] < 0, found, outer[inner])
                if (outer[inner] != found).any():
                    return False
        return True

    def factorised(self, shrink: Vector) -> "Eliminated":
        """With this added to the diagonal."""
        blocks = self.blocks.copy()
        for k, own in enumerate(shrink[: self.count].reshape(len(blocks), -1)):
            blocks[k, k] += own
        inverses, roots, pivots = swept(blocks)
        if not pivots.all():
            raise IllConditioned
        root, between, shrink = block_matrix(roots), self.between, shrink[self.count :]
        root.eliminate_zeros()
        rest: Factorised | Eliminated | Iterated
        if len(shrink) > QUICK_DENSE and self.is_nested:
            left = self.rest + self.among.matrix + self.among.matrix.T
            left -= sum(half.matrix.T @ half.matrix for _, half in between.after(root))
            rest = Blocked.of(left.tocsr(), self.shapes).factorised(shrink)
        elif len(shrink) > MOST_DENSE:
            rest = Iterated(self.rest + sparse.diags_array(shrink), self.among, between, root)
        else:
            lower = (self.rest + sparse.diags_array(shrink) + self.among.matrix.T).toarray(order="C")
            rest = Factorised.of(lower, between, root)
        return Eliminated(block_matrix(inverses), root, between, rest, float(np.log(pivots).sum()))


def _less_squares(matrix: Matrix, root: Any, between: SparseRows) -> Matrix:
    """Take AᵀA from its lower triangle, in place, for A = root · between."""
    for _, half in between.after(root):
        if is_dense(half):
            for rows in row_blocks(half, len(matrix)):
                blas.dsyrk(-1.0, half[rows].matrix.toarray().T, 1.0, matrix.T, overwrite_c=True)
        else:
            from basisfit.solve.levels.loops import subtract_squares

            subtract_squares(*half.arrays, matrix)
    return matrix


@record
class Factorised:
    """A Schur complement, by its upper Cholesky factor."""

    upper: Matrix

    exact = True

    @staticmethod
    def of(matrix: Matrix, between: SparseRows, root: Any) -> "Factorised":
        """Of a matrix, given by its lower triangle, less AᵀA for A = root · between."""
        if not len(squares := matrix.diagonal().copy()):
            return Factorised(matrix)
        # Where it repays a second matrix, two threads each take half of the pairs.
        if matrix.size / 2 < len(between.values) > BLOCK_ENTRIES and len(matrix) < WIDE_IN_FIT:
            middle = int(between.starts.searchsorted(len(between.values) // 2))
            shares = [(matrix, root[:middle]), (np.zeros_like(matrix), root[middle:])]
            _, second = ordered_map(lambda share: _less_squares(share[0], share[1], between), shares)
            matrix += second
        else:
            _less_squares(matrix, root, between)
        upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        if failed or not (upper.diagonal() ** 2 > DEPENDENT * squares).all():
            raise IllConditioned
        return Factorised(upper)

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.upper.diagonal()).sum())

    def solve(self, values: Matrix) -> Matrix:
        return lapack.dpotrs(self.upper, values)[0]

    def covariance(self, rough: bool = False) -> Whole:
        if not self.upper.size:
            return Whole(self.upper)
        with (
            serial_blas() if len(self.upper) < WIDE_IN_FIT else nullcontext()
        ):  # Its threads would go on spinning.
            whole = lapack.dtrtri(self.upper)[0]

        def fill(rows: slice) -> None:
            """These rows of U⁻¹U⁻ᵀ up to the diagonal, where no other rows read U⁻¹."""
            whole[rows, : rows.stop] = whole[rows, rows.start :] @ whole[: rows.stop, rows.start :].T

        strips = spans(len(whole), STRIP)
        list(ordered_map(fill, strips))
        for rows in strips:
            whole[: rows.start, rows] = whole[rows, : rows.start].T
        return Whole(whole.T)


@record
class Eliminated:
    """K by D⁻¹ and its root, N and the Schur complement C − NᵀD⁻¹N."""

    inverse: Any
    root: Any
    between: SparseRows
    rest: "Factorised | Eliminated | Iterated"
    own_log_determinant: float

    @property
    def exact(self) -> bool:
        """Its determinant and covariance are not estimated from random draws."""
        return self.rest.exact

    @property
    def log_determinant(self) -> float:
        return self.own_log_determinant + self.rest.log_determinant

    @property
    def count(self) -> int:
        """Of the first group's cells."""
        return int(self.inverse.shape[0])

    def first_solved(self, rows: slice, values: Matrix, rest: Matrix) -> Matrix:
        """These rows of K⁻¹ times a matrix, given those after the first group's."""
        if len(rest) and self.inverse.nnz == self.count:
            found = self.between[rows].times(-rest)
            found += values[rows]
            return np.multiply(found, self.inverse.data[rows, None], out=found)
        found = rows_times(self.inverse, rows, values)
        for some, pulled in self.between.after(self.inverse[rows]) if len(rest) else ():
            found[some] -= pulled.times(rest)
        return found

    def solve(self, values: Matrix) -> Matrix:
        """K⁻¹ times a matrix."""
        first = self.inverse @ values[: self.count]
        if self.count == len(values):
            return first
        rest = self.rest.solve(values[self.count :] - self.between.transposed_times(first))
        first -= self.inverse @ self.between.times(rest)
        return np.vstack([first, rest])

    def rough_variances(self) -> Vector:
        """The diagonal of K⁻¹, well enough for sums over many levels."""
        return self.covariance(rough=True).diagonal() if self.between.width else self.inverse.diagonal()

    def covariance(self, rough: bool = False) -> Staged:
        """K⁻¹. A `rough` one need only give sums over many levels."""
        inverse = SparseRows.of(self.inverse)
        return Staged(inverse, inverse, self.between, self.rest.covariance(rough))
