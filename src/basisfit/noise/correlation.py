"""What a model of correlated noise is.

Each row's noise is a white part, and a part that it shares with the other rows of its series. The shared part is a
sum of a few that fade exponentially with the time between two rows, so along a series it is a Markov chain.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np

from basisfit.accumulate.engine import Engine
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop
from basisfit.core.record import record
from basisfit.data.batch import Batch, RowValues
from basisfit.data.columns import Labels, level_text
from basisfit.data.expression import Expression
from basisfit.data.rows import AnyRows
from basisfit.model.terms import Formula

#: From a batch to (columns × rows).
Columns = Callable[[Batch], Matrix]
#: The logarithm of a correlation that is as good as none. Any less would underflow, which is slow.
FADED = -100.0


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
    labels = labels.trimmed()
    digests = b"".join(
        blake2b(level_text(each).encode(errors="replace"), digest_size=8).digest() for each in labels.levels
    )
    return np.frombuffer(digests, "<u8")[labels.codes]


def is_nested(inner: Indices, outer: Indices) -> bool:
    """Whether rows that share the first label always share the second."""
    _, firsts, places = np.unique(inner, return_index=True, return_inverse=True)
    return bool((outer[firsts][places] == outer).all())


class Range(NamedTuple):
    """Of a model's parameters: bounds, and the points at which to begin a search."""

    low: Vector
    high: Vector
    starts: Sequence[Vector]
    #: A weak prior draws them to the middle of the starts, but is flat above this.
    flat: float = math.inf
    #: A step to try from the best start, along which Newton's would be short.
    leap: Vector | None = None


@record
class Correlation(ABC):
    _: KW_ONLY
    #: The white part's share of the variance.
    white: float = 0.5
    #: The time in which each of the shared parts fades by a factor of e, and their shares, which add up to 1.
    memories: tuple[float, ...] = (1.0,)
    shares: tuple[float, ...] = (1.0,)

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

    def meat(self, rows: AnyRows, engine: Engine, scale: RowValues) -> Matrix:
        """The `covariance` of the engine's columns, each row times its scale."""
        return self.covariance(rows, lambda batch: engine.design.evaluate(batch) * scale(batch))

    def beside(self, formula: Formula, sample: Batch) -> Self:
        """Less whatever of it the model's own terms take."""
        return self

    def parts(self) -> "Sequence[tuple[float, Correlation]]":
        """It is the sum of these chains, each with its share."""
        return [(1.0, self)]

    def links(self, gaps: Vector) -> Matrix:
        """(parts × rows): the correlation of each shared part with itself across these gaps."""
        return np.exp(np.maximum(gaps / -np.array(self.memories)[:, None], FADED))

    def whitened(self, values: Matrix, gaps: Vector) -> tuple[Matrix, float]:
        """Each of the `values`, along rows that are in order, with its correlation undone; and log|R|."""
        white, variances = np.array(values.T, float, order="C"), np.empty(len(gaps))
        _innovate(white, self.links(gaps), (1 - self.white) * np.array(self.shares), self.white, variances)
        return white.T, float(np.log(variances).sum())

    def running(self, values: Matrix, gaps: Vector) -> tuple[Matrix, Matrix]:
        """Sums over the rows so far, each times its correlation with the latest, had the noise no white part.

        Also each part's own sums at the last row of every series, as (series × parts × columns).
        """
        sums, ends = np.zeros(values.shape), np.append(np.flatnonzero(np.isinf(gaps[1:])), len(gaps) - 1)
        tails = np.empty((len(ends), len(self.shares), len(values)))
        _run(np.ascontiguousarray(values), self.links(gaps), np.array(self.shares), ends, sums, tails)
        return sums, tails

    def spreads(self, values: Matrix, gaps: Vector) -> Matrix:
        """(parts × columns): vRvᵀ for each of the `values`, where R is the correlation of that part alone."""
        lagged = np.zeros((len(self.memories), len(values)))
        _lag(np.ascontiguousarray(values.T), self.links(gaps), lagged)
        return np.asarray(2 * lagged - np.vecdot(values, values))


@loop
def _innovate(values: Matrix, links: Matrix, shares: Vector, white: float, variances: Vector) -> None:
    """Kalman's filter: each row of `values` becomes what the earlier ones do not predict of it, over its sd."""
    parts, width = len(shares), values.shape[1]
    states, known, gains = np.zeros((parts, width)), np.zeros((parts, parts)), np.zeros(parts)
    for i in range(len(values)):
        row, variance = values[i], white
        for a in range(parts):
            link, state, gain = links[a, i], states[a], shares[a]
            for b in range(parts):
                known[a, b] = (known[a, b] + gains[a] * gains[b]) * link * links[b, i]
                gain -= known[a, b]
            for j in range(width):
                state[j] *= link
                row[j] -= state[j]
            variance += gain
        scale = 1 / np.sqrt(variance)
        variances[i] = variance
        for j in range(width):
            row[j] *= scale
        for a in range(parts):
            state, gain = states[a], shares[a]
            for b in range(parts):
                gain -= known[a, b]
            gains[a] = gain = gain * scale
            for j in range(width):
                state[j] += gain * row[j]


@loop
def _lag(values: Matrix, links: Matrix, lagged: Matrix) -> None:
    """Σ vᵢvⱼ times their link, over each pair of rows with i no later than j."""
    for part in range(len(links)):
        state, total = np.zeros(values.shape[1]), lagged[part]
        for i in range(len(values)):
            link, row = links[part, i], values[i]
            for j in range(len(row)):
                state[j] = row[j] + link * state[j]
                total[j] += state[j] * row[j]


@loop
def _run(values: Matrix, links: Matrix, shares: Vector, ends: Indices, sums: Matrix, tails: Matrix) -> None:
    """Each step waits for the last, so four columns go side by side."""
    last = len(values) - 1
    for part in range(len(shares)):
        share, fading = shares[part], links[part]
        for j in range(0, len(values), 4):
            k, m, n = min(j + 1, last), min(j + 2, last), min(j + 3, last)
            a, b, c, d, start = values[j], values[k], values[m], values[n], 0
            e, f, g, h = sums[j], sums[k], sums[m], sums[n]
            for series in range(len(ends)):
                p = q = r = s = 0.0
                for i in range(start, ends[series] + 1):
                    link = fading[i]
                    p, q, r, s = a[i] + link * p, b[i] + link * q, c[i] + link * r, d[i] + link * s
                    e[i], f[i], g[i], h[i] = (
                        e[i] + share * p,
                        f[i] + share * q,
                        g[i] + share * r,
                        h[i] + share * s,
                    )
                tail, start = tails[series, part], ends[series] + 1
                tail[j], tail[k], tail[m], tail[n] = p, q, r, s
