"""What a model of correlated noise is.

Each row's noise is a white part, and a part that it shares with the other rows of its series. The shared part
fades exponentially with the time between two rows, so along a series it is a Markov chain.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop
from basisfit.data.batch import Batch
from basisfit.data.columns import Labels, level_text
from basisfit.data.expression import Expression
from basisfit.data.rows import AnyRows

#: From a batch to (columns × rows).
Columns = Callable[[Batch], Matrix]


class Places(NamedTuple):
    """Where each row lies. A series has the same number in every batch."""

    series: Indices
    times: Vector

    def order(self) -> Indices:
        """By series, and then by time."""
        if self.series[0] == self.series[-1] and (self.series == self.series[0]).all():
            return np.argsort(self.times, kind="stable")
        return np.lexsort((self.times, self.series))

    def gaps(self) -> Vector:
        """For rows in order, the time since the row before. It is infinite where a series starts."""
        gaps = np.diff(self.times, prepend=-np.inf)
        gaps[1:][self.series[1:] != self.series[:-1]] = np.inf
        return gaps


def series_numbers(labels: Labels) -> Indices:
    """A hash of each row's label, which is the same on any machine."""
    digests = b"".join(
        blake2b(level_text(each).encode(errors="replace"), digest_size=8).digest() for each in labels.levels
    )
    return np.frombuffer(digests, "<u8")[labels.codes]


class Range(NamedTuple):
    """Of a model's parameters: bounds, and the points at which to begin a search."""

    low: Vector
    high: Vector
    starts: Sequence[Vector]


@dataclass(frozen=True, eq=False, kw_only=True)
class Correlation(ABC):
    #: The white part's share of the variance.
    white: float = 0.5
    #: The time in which the shared part fades by a factor of e.
    memory: float = 1.0

    @abstractmethod
    def __str__(self) -> str:
        """As `noise=` takes it."""

    @abstractmethod
    def words(self) -> str:
        """What follows "the noise is" in the summary."""

    @property
    @abstractmethod
    def along(self) -> Expression:
        """The column along which a lack of fit would look like this noise."""

    @abstractmethod
    def places(self, batch: Batch) -> Places: ...

    @abstractmethod
    def range(self, gaps: Vector) -> Range:
        """For a sample with these gaps."""

    @abstractmethod
    def at(self, parameters: Vector) -> Self: ...

    @abstractmethod
    def covariance(self, rows: AnyRows, columns: Columns) -> Matrix:
        """CRCᵀ over all the rows, where R is their correlation matrix. It takes one pass."""

    def links(self, gaps: Vector) -> Vector:
        """The correlation of each row's shared part with that of the row before."""
        return np.exp(gaps / -self.memory)

    def whitened(self, values: Matrix, gaps: Vector, compiled: bool = False) -> tuple[Matrix, float]:
        """Each of the `values`, along rows that are in order, with its correlation undone; and log|R|.

        Taking each row's link times the row before from it leaves a tridiagonal covariance (Ansley 1979).
        """
        from scipy.linalg import lapack

        links = self.links(gaps)
        variances = (1 - self.white) * (1 - links**2) + self.white * (1 + links**2)
        pivots, below, _ = lapack.dpttrf(variances, -self.white * links[1:])
        differences = np.empty_like(values)
        differences[:, 0] = 0
        np.multiply(values[:, :-1], -links[1:], out=differences[:, 1:])
        differences += values
        white = running(differences, -below, compiled)
        white *= 1 / np.sqrt(pivots)
        return white, float(np.log(pivots).sum())


def running(values: Matrix, links: Vector, compiled: bool = False) -> Matrix:
    """uᵢ = valuesᵢ + linksᵢ₋₁ uᵢ₋₁ along the last axis."""
    if compiled:
        sums = np.array(values, order="C")
        _run_together(sums, np.ascontiguousarray(links))
        return sums
    from scipy.linalg import lapack

    bands = np.ones((2, values.shape[1]), order="F")
    bands[1, :-1] = -links
    return lapack.dtbtrs(bands, values.T, uplo="L", diag="U")[0].T


@loop
def _run_together(sums: Matrix, links: Vector) -> None:
    """Each step waits for the last, so four columns go side by side. LAPACK takes one at a time."""
    last = len(sums) - 1
    for j in range(0, len(sums), 4):
        a, b, c, d = sums[j], sums[min(j + 1, last)], sums[min(j + 2, last)], sums[min(j + 3, last)]
        p, q, r, s = a[0], b[0], c[0], d[0]
        for i in range(1, len(a)):
            link = links[i - 1]
            p, q, r, s = a[i] + link * p, b[i] + link * q, c[i] + link * r, d[i] + link * s
            a[i], b[i], c[i], d[i] = p, q, r, s
