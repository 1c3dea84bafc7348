"""The rows that tune a kernel.

The likelihood costs the cube of the rows, so many are cut into blocks that count as independent. Most blocks hold
neighbours, which show fine detail, and some are spread over the data, which show the broad shape.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from basisfit.basis.kernel import Kernel, columns
from basisfit.basis.kernel.function import STATIONARY
from basisfit.basis.kernel.neighbours import neighbourhoods, row_keys
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.sample import sample_positions
from basisfit.loop.job import Job

#: Up to the first count the rows are one block. Beyond it there are two, or else blocks of about the second.
WHOLE_ROWS, BLOCK_ROWS = 600, 300
#: The search starts on the first count of rows, and ends on the second. They are drawn from a pool.
FIRST_ROWS, MOST_ROWS, POOL_ROWS = 1_200, 3_000, 50_000
#: The fewer rows a block has, the narrower the widths that it asks for. A long fit can afford blocks of this many.
LARGE_BLOCK_ROWS = 1_000
#: A sample has at least the first count of blocks, and one in about the second is spread over the data.
LEAST_BLOCKS, SPREAD_EVERY = 4, 6
#: So many inputs take so many steps that most are best taken on halves, even of a series.
HALVED_INPUTS = 6
#: The product kind also costs the square of the rows for each input, and this bounds that.
PRODUCT_ENTRIES = 6e7
#: Under this share, the rows that repeat the inputs of another say little of the noise.
FEW_REPEATS = 0.1


class Sample(NamedTuple):
    batch: Batch
    #: For each row, the number of its block.
    blocks: Indices


def pool_of(job: Job, kernels: Sequence[Kernel]) -> Batch:
    """A row that is entered twice would pass for proof that there is no noise, unless other repeats show some."""
    survey = job.survey
    batch = survey.sample if survey.sample.size == survey.n else survey.draw(POOL_ROWS)
    inputs = np.hstack([columns(batch, k.keys, k.settled(survey).function(survey)) for k in kernels])
    places = _firsts(inputs)
    if len(places) == batch.size:
        return batch
    first = _firsts(np.column_stack([inputs, batch.y]))
    return batch[np.sort(first)] if len(first) - len(places) < FEW_REPEATS * len(places) else batch


def are_distinct(inputs: Matrix) -> bool:
    """Whether too few rows share their inputs to show the noise."""
    return len(inputs) - len(_firsts(inputs)) < FEW_REPEATS * len(inputs)


def _firsts(values: Matrix) -> Indices:
    """Where each distinct row first appears."""
    return np.unique(row_keys(values), return_index=True)[1]


def may_cut(job: Job, kernels: Sequence[Kernel]) -> bool:
    """Blocks are nearly independent only if K and the noise's covariance both fall with distance in the inputs.

    Nor can the rows be halved along serial noise, as most of what shows a trend is the difference between the halves.
    """
    return job.noise is None and _are_stationary(kernels)


def halves(job: Job, kernels: Sequence[Kernel], batch: Batch) -> Indices | None:
    """Blocks for most of a long search under a noise model. Each keeps the rows of a series together."""
    many = sum(len(kernel.keys) for kernel in kernels) >= HALVED_INPUTS
    if job.noise is None or not many or batch.size <= WHOLE_ROWS or not _are_stationary(kernels):
        return None
    order = np.arange(batch.size) if (line := job.noise.correlation) is None else line.places(batch).order()
    return 2 * np.argsort(order) // batch.size


def _are_stationary(kernels: Sequence[Kernel]) -> bool:
    return all(kernel.kind in (None, *STATIONARY) for kernel in kernels)


def first_count(kernels: Sequence[Kernel]) -> int:
    inputs = sum(len(kernel.keys) for kernel in kernels if kernel.kind == "product")
    return min(FIRST_ROWS, max(300, int(math.sqrt(PRODUCT_ENTRIES / max(1, inputs)))))


def blocks_of(points: Matrix, caps: Vector, most: int, size: int, cut: bool) -> Indices:
    """For each of the points, its block, or −1 for all but about `most`. The `caps` are as for `neighbourhoods`.

    They are taken in blocks of about this `size`, which count as one unless they are to be `cut`.
    """
    n = len(points)
    if n <= (min(most, WHOLE_ROWS) if cut else most):
        return np.zeros(n, np.intp)
    taken = min(most, n)
    count = 2 if n <= min(most, 2 * WHOLE_ROWS) else max(LEAST_BLOCKS, math.ceil(taken / size))
    size, spread, blocks = math.ceil(taken / count), round(count / SPREAD_EVERY), np.full(n, -1)
    if spread:
        blocks[sample_positions(n, spread * size)] = np.arange(spread * size) % spread
    rest = np.flatnonzero(blocks < 0)
    groups = neighbourhoods(points[rest], caps, math.ceil(len(rest) / size))
    for number, chosen in enumerate(sample_positions(len(groups), count - spread), spread):
        blocks[rest[groups[chosen]]] = number
    return blocks if cut else blocks.clip(max=0)
