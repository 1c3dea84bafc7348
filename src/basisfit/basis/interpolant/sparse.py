"""Spaces of very many functions, of which few are nonzero on any row."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from basisfit.basis.protocol import Coding, Space
from basisfit.core.arrays import Indices, Matrix, Vector, spans
from basisfit.core.memory import check_memory
from basisfit.core.record import record

#: Rows are taken so many at a time that their nonzero values stay near this count.
BLOCK_ENTRIES = 60_000


class Entries(NamedTuple):
    """On row rows[i], function functions[i, j] has the value values[i, j]. A row may come more than once."""

    rows: Indices
    functions: Indices
    values: Matrix


class SparseSpace(Space):
    """A term takes all of its functions as they are."""

    @property
    @abstractmethod
    def width(self) -> int:
        """About how many functions are nonzero on a row."""

    @abstractmethod
    def entries(self, x: Sequence[Vector], orders: Sequence[int]) -> Entries:
        """What `evaluate` would give, without the zeros."""

    def matrix(self, x: Sequence[Vector], scales: Vector) -> Any:
        """(rows × size), sparse: each row's values times its scale."""
        from scipy.sparse import csr_array

        rows, functions, values = self.entries(x, [0] * len(x))
        places = rows.repeat(values.shape[1]), functions.ravel()
        return csr_array(((values * scales[rows, None]).ravel(), places), shape=(len(scales), self.size))

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        count = len(x[0])
        check_memory(self.size * count, f"{self.size:,} columns on {count:,} rows", "Give fewer rows.")
        rows, functions, values = self.entries(x, orders or [0] * len(x))
        out = np.zeros((self.size, count))
        out[functions, rows[:, None]] = values
        return out

    def coding(self, whole: bool = True) -> Coding:
        label = f"interpolant({', '.join(self.inputs)})"
        return Coding(tuple([f"{label}[{j}]" for j in range(1, self.size + 1)]), slice(0, self.size))

    def textbook_coding(self) -> Coding:
        return self.coding()

    def textbook(self, x: Sequence[Any], whole: bool = True) -> Matrix:
        return self.evaluate(x)

    def summed(self, coefficients: Vector) -> "Summed":
        return Summed(self, coefficients)


@record
class Summed(Space):
    """One function: a sparse space's, each times its coefficient. It is evaluated, and never fitted."""

    whole: SparseSpace
    coefficients: Vector

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", self.whole.inputs)

    @property
    def size(self) -> int:
        return 1

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        out = np.empty((1, len(x[0])))
        for part in spans(len(x[0]), max(8, BLOCK_ENTRIES // self.whole.width)):
            rows, functions, values = self.whole.entries([each[part] for each in x], orders or [0] * len(x))
            sums = np.einsum("ij,ij->i", self.coefficients[functions], values)
            out[0, part] = np.bincount(rows, sums, part.stop - part.start)
        return out

    def coding(self, whole: bool = True) -> Coding:
        return Coding(("the interpolant",), slice(0, 1))

    def landmarks(self, position: int) -> Vector:
        return self.whole.landmarks(position)

    def is_cubic_between_landmarks(self) -> bool:
        return self.whole.is_cubic_between_landmarks()
