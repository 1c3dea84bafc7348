"""The inverse of a large sparse matrix, in forms that take memory in proportion to that matrix."""

from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector, read_only, spans
from basisfit.core.record import record
from basisfit.core.sparse import SparseRows

#: A sparse matrix with more than this share of its entries is quicker to multiply as a dense one.
DENSE_SHARE = 0.25
BLOCK_ENTRIES = 1_000_000


def is_dense(matrix: SparseRows) -> bool:
    return len(matrix.values) > DENSE_SHARE * matrix.height * matrix.width


def row_blocks(matrix: SparseRows, width: int) -> list[slice]:
    return spans(matrix.height, max(1, BLOCK_ENTRIES // max(width, 1)))


@record
class Whole:
    """A small one, as it is."""

    matrix: Matrix

    @property
    def size(self) -> int:
        return len(self.matrix)

    def variances(self, rows: SparseRows) -> Vector:
        """aᵀCa for each row a of a sparse matrix."""
        out = np.zeros(rows.height)
        if is_dense(rows):
            for span in row_blocks(rows, self.size):
                block = rows[span].matrix.toarray()
                out[span] = np.vecdot(block @ self.matrix, block)
        elif len(rows.values):
            from basisfit.solve.levels.loops import quadratic_forms

            quadratic_forms(*rows.arrays, read_only(self.matrix), out)
        return out

    def times(self, values: Matrix) -> Matrix:
        return self.matrix @ values


@record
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

    def variances(self, rows: SparseRows) -> Vector:
        guessed, out = replace(rows, values=rows.values**2).times(self.guess), np.empty(rows.height)
        for span in row_blocks(rows, self.draws.shape[1]):
            drawn, control = rows[span].times(self.draws), rows[span].times(self.controls)
            out[span] = np.vecdot(drawn - control, drawn + control)
        return np.maximum(guessed + out, 0.1 * guessed)

    def times(self, values: Matrix) -> Matrix:
        return (
            (self.guess * values.T).T
            + self.draws @ (self.draws.T @ values)
            - self.controls @ (self.controls.T @ values)
        )


@record
class Staged:
    """E + H C Hᵀ. E is of the first coefficients given the `rest`, whose covariance is C.

    H = [−D⁻¹N; I] is how all follow those. It is never formed, so N may stay in its file.
    """

    #: E and D⁻¹, which are the same under independent noise.
    own: SparseRows
    inverse: SparseRows
    between: SparseRows
    rest: "Whole | Drawn | Staged"
    #: What a noise model multiplies C by.
    widening: float = 1.0

    @property
    def size(self) -> int:
        return self.own.width + self.rest.size

    def diagonal(self) -> Vector:
        through = np.concatenate(
            [each for _, each in self.between.after(self.inverse.matrix, self.rest.variances)]
        )
        count = self.rest.size
        each = SparseRows(np.arange(count + 1), np.arange(count, dtype=np.int32), np.ones(count), count)
        found = self.widening * np.append(through, self.rest.variances(each))
        found[: len(through)] += self.own.matrix.diagonal()
        return found

    def variances(self, rows: SparseRows) -> Vector:
        first, second = rows.matrix[:, : self.own.width], rows.matrix[:, self.own.width :]
        found = (first @ self.own.matrix).multiply(first).sum(axis=1)
        for span, pulled in self.between.after(first @ self.inverse.matrix) if self.rest.size else ():
            found[span] += self.widening * self.rest.variances(SparseRows.of(second[span] - pulled.matrix))
        return found

    def times(self, values: Matrix) -> Matrix:
        first, second = np.split(values, [self.own.width])
        found = self.followed(
            self.rest.times(second - self.between.transposed_times(self.inverse.times(first)))
        )
        found *= self.widening
        found[: len(first)] += self.own.times(first)
        return found

    def followed(self, rest: Matrix) -> Matrix:
        """H times a matrix."""
        return np.concatenate([-self.inverse.times(self.between.times(rest)), rest])
