"""Bounded samples of rows that depend on the rows' order alone, never on how they were cut into chunks."""

from functools import lru_cache

import numpy as np

from basisfit.core.arrays import Indices
from basisfit.data.batch import Batch

SAMPLE_ROWS = 10_000


@lru_cache(maxsize=8)
def sample_positions(total: int, size: int) -> Indices:
    """One position from each of `size` equal stretches, jittered so as not to lock on to a cycle."""
    if total <= size:
        return np.arange(total)
    edges = (np.arange(size + 1) * (total / size)).astype(np.int64)
    edges[-1] = total
    return edges[:-1] + (scrambled(np.arange(1, size + 1)) * 2.0**-53 * np.diff(edges)).astype(np.int64)


def scrambled(numbers: Indices) -> Indices:
    """For each, a number below 2⁵³ that looks random."""
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(11)).astype(np.int64)


def sampled(batch: Batch, offset: int, total: int, size: int) -> Batch:
    """The batch's share of a sample of `total` rows, of which it holds those from `offset` on."""
    if total <= size:
        return thinned(batch, size)
    positions = sample_positions(total, size)
    first, last = positions.searchsorted((offset, offset + batch.size))
    return batch[positions[first:last] - offset].trimmed()


def thinned(batch: Batch, size: int) -> Batch:
    """A copy of at most `size` of the batch's rows."""
    return batch[sample_positions(batch.size, size)].trimmed()
