"""The three products with Φ that every fit needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.table import CHUNK_ROWS
from basisfit.model.design import Design


class Nonzero(NamedTuple):
    """Of `size` functions, those that are not 0 on every row of a batch."""

    size: int
    positions: Indices | slice
    #: (functions × rows).
    values: Matrix

    @staticmethod
    def all_of(values: Matrix) -> "Nonzero":
        return Nonzero(len(values), slice(None), values)


class Engine(ABC):
    """One way to work with a design's Φ, a batch at a time."""

    design: Design
    #: Its name in the summary.
    method: ClassVar[str]

    def chunk_rows(self) -> int:
        """How many rows make the fixed cost of one batch's sums small."""
        return CHUNK_ROWS

    @abstractmethod
    def sums(self, batch: Batch, centre: float) -> Matrix:
        """What `gram` needs of these rows. Sums of batches add."""

    @abstractmethod
    def gram(self, sums: Matrix) -> Matrix:
        """AᵀWA, where A = [Φ  y − centre]."""

    @abstractmethod
    def curve(self, theta: Vector) -> Callable[[Batch], Vector]:
        """The function that gives Φθ."""

    @abstractmethod
    def project(self, batch: Batch, values: Vector) -> Vector:
        """Φᵀ values."""

    def nonzero(self, batch: Batch) -> Nonzero:
        """Functions that span Φ's columns. Where they are local, neighbouring rows need few of them."""
        return Nonzero.all_of(self.design.evaluate(batch))

    def from_nonzero(self, half: Matrix) -> Matrix:
        """ΦᵀRΦ, where `half` plus its transpose is the same for those functions."""
        return half + half.T
