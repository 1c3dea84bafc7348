"""The inverse of a large sparse matrix, in forms that take memory in proportion to that matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, read_only, spans
from basisfit.core.cached import cached_property
from basisfit.core.threads import ordered_map

#: A sparse matrix with more than this share of its entries is quicker to multiply as a dense one.
DENSE_SHARE = 0.25
BLOCK_ENTRIES = 1_000_000


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A sparse matrix as plain arrays, which can be saved."""

    starts: Indices
    columns: Indices
    values: Vector
    width: int

    @staticmethod
    def of(matrix: Any) -> "SparseRows":
        matrix = matrix.tocsr()
        return SparseRows(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])

    @cached_property
    def matrix(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.starts), (len(self.starts) - 1, self.width))

    @property
    def arrays(self) -> tuple[Indices, Indices, Vector]:
        return read_only(self.starts), read_only(self.columns), read_only(self.values)


def is_dense(matrix: Any) -> bool:
    return bool(matrix.nnz > DENSE_SHARE * matrix.shape[0] * matrix.shape[1])


def row_blocks(matrix: Any, width: int) -> list[slice]:
    return spans(matrix.shape[0], max(1, BLOCK_ENTRIES // max(width, 1)))


@dataclass(frozen=True, eq=False)
class Whole:
    """A small one, as it is."""

    matrix: Matrix

    @property
    def size(self) -> int:
        return len(self.matrix)

    def variances(self, rows: Any) -> Vector:
        """aᵀCa for each row a of a sparse matrix."""
        out = np.zeros(rows.shape[0])
        if is_dense(rows):
            for span in row_blocks(rows, self.size):
                block = rows[span].toarray()
                out[span] = np.vecdot(block @ self.matrix, block)
        elif rows.nnz:
            from basisfit.solve.levels.loops import quadratic_forms

            (starts, *entries), matrix = SparseRows.of(rows).arrays, read_only(self.matrix)

            def fill(span: slice) -> None:
                quadratic_forms(starts[span.start :], *entries, matrix, out[span])

            list(ordered_map(fill, spans(len(out), 1 << 14)))
        return out

    def times(self, values: Matrix) -> Matrix:
        return self.matrix @ values


@dataclass(frozen=True, eq=False)
class Drawn:
    """An estimate, D + XXᵀ − ZZᵀ. D is the inverse of the diagonal, and Z and X are one set of random draws,
    scaled to have the covariances D and the true one. It is the closer, the nearer the matrix is to diagonal.
    """

    guess: Vector
    draws: Matrix
    controls: Matrix

    @property
    def size(self) -> int:
        return len(self.guess)

    def variances(self, rows: Any) -> Vector:
        guessed, out = rows.power(2) @ self.guess, np.empty(rows.shape[0])
        for span in row_blocks(rows, self.draws.shape[1]):
            drawn, control = rows[span] @ self.draws, rows[span] @ self.controls
            out[span] = np.vecdot(drawn - control, drawn + control)
        return np.maximum(guessed + out, 0.1 * guessed)

    def times(self, values: Matrix) -> Matrix:
        return (
            (self.guess * values.T).T
            + self.draws @ (self.draws.T @ values)
            - self.controls @ (self.controls.T @ values)
        )


@dataclass(frozen=True, eq=False)
class Staged:
    """E + H C Hᵀ. E is of some coefficients given the `rest`, whose covariance is C, and H is how all follow those."""

    own: SparseRows
    following: SparseRows
    rest: "Whole | Drawn | Staged"

    @property
    def size(self) -> int:
        return self.own.width

    def diagonal(self) -> Vector:
        return self.own.matrix.diagonal() + self.rest.variances(self.following.matrix)

    def variances(self, rows: Any) -> Vector:
        own = (rows @ self.own.matrix).multiply(rows).sum(axis=1)
        return own + self.rest.variances(rows @ self.following.matrix)

    def times(self, values: Matrix) -> Matrix:
        following = self.following.matrix
        return self.own.matrix @ values + following @ self.rest.times(following.T @ values)

    def mapped(self, matrix: Any) -> "Staged":
        """The covariance of a sparse matrix times the coefficients."""
        own = SparseRows.of(matrix @ self.own.matrix @ matrix.T)
        return Staged(own, SparseRows.of(matrix @ self.following.matrix), self.rest)
