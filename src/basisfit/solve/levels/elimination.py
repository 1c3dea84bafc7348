"""Solving with K = ZᵀWZ + S, where Z has a column for each level of some factors.

No row has two levels of one factor, so its block of K is diagonal, or has a small block for each level if there are
slopes. The largest is eliminated, which leaves the Schur complement of the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.solve.levels.covariance import SparseRows, Staged, Whole, is_dense, row_blocks
from basisfit.solve.levels.iterated import Iterated
from basisfit.solve.problem import IllConditioned

#: The other factors' complement is factorised up to the second of these sizes, unless it is past the first and nested.
QUICK_DENSE, MOST_DENSE = 200, 4_000
#: A column that has less than this share of its squares outside the earlier ones depends on them.
DEPENDENT = 1e-11

#: How many strands a group has, and how many cells.
Shape = tuple[int, int]


def swept(blocks: Matrix) -> tuple[Matrix, Matrix]:
    """The inverse of each of these (size × size × count) blocks, and its pivots.

    A column that depends on the earlier ones is left out, and has the pivot 0.
    """
    work, pivots = blocks.copy(), np.empty(blocks.shape[1:])
    for k in range(len(blocks)):
        pivots[k] = np.where(work[k, k] > DEPENDENT * blocks[k, k], work[k, k], 0.0)
        inverse = np.divide(1, pivots[k], out=np.zeros(blocks.shape[2]), where=pivots[k] > 0)
        if len(blocks) > 1:
            line = work[k] * inverse
            work -= work[k][:, None] * line
            work[k] = work[:, k] = line
        work[k, k] = -inverse
    return -work, pivots


def block_matrix(blocks: Matrix) -> Any:
    """The sparse matrix that has these blocks, with each strand's cells together."""
    strands, _, cells = blocks.shape
    columns = np.tile(
        (np.arange(cells, dtype=np.int32)[:, None] + cells * np.arange(strands, dtype=np.int32)).ravel(),
        strands,
    )
    starts = np.arange(0, blocks.size + 1, strands, dtype=np.int32)
    return sparse.csr_array((blocks.transpose(0, 2, 1).ravel(), columns, starts), (strands * cells,) * 2)


@dataclass(frozen=True, eq=False)
class Blocked:
    """[[D, N], [Nᵀ, C]], where D has the `blocks` of the first group, and C is of the groups with these `shapes`."""

    blocks: Matrix
    between: Any
    rest: Any
    shapes: Sequence[Shape]

    @staticmethod
    def of_groups(within: Sequence[Matrix], upper: Any) -> "Blocked":
        """From each group's blocks, and the upper triangle of what lies between groups, less the first's columns."""
        count, shapes = len(within[0]) * within[0].shape[2], [each.shape[1:] for each in within[1:]]
        if not shapes:
            return Blocked(within[0], sparse.csr_array((count, 0)), sparse.csr_array((0, 0)), [])
        ends, others = upper.indptr[: count + 1], upper[count:]
        arrays = upper.data[: ends[-1]], upper.indices[: ends[-1]], ends
        rest = sparse.block_diag(list(map(block_matrix, within[1:])), "csr") + others + others.T
        return Blocked(within[0], sparse.csr_array(arrays, (count, rest.shape[0])), rest, shapes)

    @staticmethod
    def of(matrix: Any, shapes: Sequence[Shape]) -> "Blocked":
        (strands, cells), count = shapes[0], shapes[0][0] * shapes[0][1]
        own = [slice(i * cells, (i + 1) * cells) for i in range(strands)]
        blocks = np.array([[matrix[a, b].diagonal() for b in own] for a in own])
        return Blocked(blocks, matrix[:count, count:].sorted_indices(), matrix[count:, count:], shapes[1:])

    @property
    def count(self) -> int:
        return int(self.between.shape[0])

    def diagonal(self) -> Vector:
        return np.concatenate([*(self.blocks[k, k] for k in range(len(self.blocks))), self.rest.diagonal()])

    @cached_property
    def is_nested(self) -> bool:
        """Whether each cell of the first group lies within one of the second, whose blocks then stay apart."""
        (strands, cells), count = self.shapes[0], self.blocks.shape[2]
        for rows in (slice(1000), slice(None)):  # Crossed factors show at once.
            entries, outer = self.between[rows, : strands * cells].tocoo(), np.zeros(count, np.intp)
            outer[entries.row % count] = entries.col % cells
            if (outer[entries.row % count] != entries.col % cells).any():
                return False
        return True

    def factorised(self, shrink: Vector) -> "Eliminated":
        """With this added to the diagonal."""
        blocks = self.blocks.copy()
        for k, own in enumerate(shrink[: self.count].reshape(len(blocks), -1)):
            blocks[k, k] += own
        inverses, pivots = swept(blocks)
        if not pivots.all():
            raise IllConditioned
        inverse, between, shrink = block_matrix(inverses), self.between, shrink[self.count :]
        if len(blocks) == 1:
            values = between.data * np.repeat(inverses[0, 0], np.diff(between.indptr))
            pulled = sparse.csr_array((values, between.indices, between.indptr), between.shape)
        else:
            pulled = (inverse @ between).sorted_indices()
        rest: Factorised | Eliminated | Iterated
        if len(shrink) > QUICK_DENSE and self.is_nested:
            rest = Blocked.of((self.rest - between.T @ pulled).tocsr(), self.shapes).factorised(shrink)
        elif len(shrink) > MOST_DENSE:
            rest = Iterated(self.rest + sparse.diags_array(shrink), between, pulled)
        else:
            rest = Factorised.of(self.rest.toarray() + np.diag(shrink), between, pulled)
        return Eliminated(inverse, pulled, rest, float(np.log(pivots).sum()))


@dataclass(frozen=True, eq=False)
class Factorised:
    """A Schur complement, by its upper Cholesky factor."""

    upper: Matrix

    exact = True

    @staticmethod
    def of(matrix: Matrix, between: Any, pulled: Any) -> "Factorised":
        """Of matrix − betweenᵀ pulled."""
        if not len(squares := matrix.diagonal().copy()):
            return Factorised(matrix)
        if is_dense(between):
            for rows in row_blocks(between, len(matrix)):
                matrix -= between[rows].toarray().T @ pulled[rows].toarray()
        else:
            from basisfit.solve.levels.loops import subtract_products

            subtract_products(*SparseRows.of(between).arrays, *SparseRows.of(pulled).arrays, matrix)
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
        half = lapack.dpotri(self.upper)[0]
        whole = np.ascontiguousarray(half + half.T)
        whole.flat[:: len(whole) + 1] /= 2
        return Whole(whole)


@dataclass(frozen=True, eq=False)
class Eliminated:
    """K by D⁻¹, D⁻¹N and the Schur complement C − NᵀD⁻¹N."""

    inverse: Any
    pulled: Any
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

    @property
    def is_diagonal(self) -> bool:
        return bool(self.inverse.nnz == self.count)

    def first_solved(self, values: Matrix, rows: slice) -> Matrix:
        """These rows of D⁻¹ times the first group's rows of a matrix."""
        if self.is_diagonal:
            return values[rows] * self.inverse.data[rows, None]
        return self.inverse[rows] @ values[: self.count]

    def solve(self, values: Matrix) -> Matrix:
        """K⁻¹ times a matrix."""
        count = self.count
        first = self.first_solved(values, slice(0, count))
        if count == len(values):
            return first
        rest = self.rest.solve(values[count:] - self.pulled.T @ values[:count])
        first -= self.pulled @ rest
        return np.vstack([first, rest])

    def rough_variances(self) -> Vector:
        """The diagonal of K⁻¹, well enough for sums over many levels."""
        if not (others := self.pulled.shape[1]):
            return self.inverse.diagonal()
        rest = self.rest.covariance(rough=True)
        own = self.inverse.diagonal() + rest.variances(self.pulled)
        return np.append(own, rest.variances(sparse.eye_array(others, format="csr")))

    def covariance(self, rough: bool = False) -> Staged:
        """K⁻¹. A `rough` one need only give sums over many levels."""
        own, (_, others) = SparseRows.of(self.inverse), self.pulled.shape
        own = SparseRows(np.pad(own.starts, (0, others), "edge"), own.columns, own.values, own.width + others)
        following = sparse.vstack([self.pulled, -sparse.eye_array(others, format="csr")], "csr")
        following.data *= -1
        return Staged(own, SparseRows.of(following), self.rest.covariance(rough))
