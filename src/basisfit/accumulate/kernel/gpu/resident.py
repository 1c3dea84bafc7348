"""Rows that stay on the GPU between passes. Reading and sending them takes far longer than a pass there."""

import operator
from collections import deque
from collections.abc import Callable

import numpy as np

from basisfit.accumulate.kernel.gpu.card import DeviceArray, card_for
from basisfit.accumulate.kernel.gpu.points import DevicePoints
from basisfit.accumulate.kernel.gpu.products import SENT_ENTRIES, OnGpu
from basisfit.basis.kernel import KernelColumns
from basisfit.basis.kernel.products.base import Products
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.rows import Rows
from basisfit.data.table import CHUNK_ROWS

#: The rows may take this share of the GPU's free memory.
MEMORY_SHARE = 0.5
#: The other terms are held as dense columns, which is worth while for this many.
MOST_BESIDE = 256
#: Chunks are joined into blocks of about this many numbers, beside whose work a launch costs little.
BLOCK_ENTRIES = 1 << 24


@record
class _Block:
    points: DevicePoints
    #: (the other terms' columns × rows).
    beside: DeviceArray
    y: DeviceArray
    weights: DeviceArray


@record
class ResidentRows:
    blocks: list[_Block]

    def sums(self, products: Products, gamma: Vector, theta: Vector, with_y: bool) -> Vector:
        """Σwr², ΣwKθ, BᵀWr and KᵀWr in a row, where B is the other columns and r = y − Bγ − Kθ."""
        assert isinstance(products, OnGpu)
        card, arrays = products.card, products.card.arrays
        with card.selected():
            gamma, theta, total = arrays.asarray(gamma), arrays.asarray(theta), 0
            for block in self.blocks:
                own = _in_range(products.device_times, block.points, theta)
                left = (block.y if with_y else 0) - gamma @ block.beside - own
                weighted = block.weights * left
                squares = arrays.stack([weighted @ left, block.weights @ own])
                projected = _in_range(products.device_transposed, block.points, weighted)
                total += arrays.concatenate([squares, block.beside @ weighted, projected])
            return card.to_host(total)


def _in_range(product: Callable[..., DeviceArray], points: DevicePoints, vector: DeviceArray) -> DeviceArray:
    """With a size of 1, nothing leaves the range of float32."""
    size = abs(vector).max() + 1e-300
    return size * product(points, vector / size)


def resident_rows(
    rows: Rows, n: int, space: KernelColumns, centre: float, beside: Callable[[Batch], Matrix], count: int
) -> ResidentRows | None:
    """The n rows on the space's GPU, with y less `centre`, or None if they cannot be kept there.

    `beside` gives the `count` other columns, as (columns × rows).
    """
    if space.device == "cpu" or rows.table.remote or count > MOST_BESIDE or not space.function.euclidean:
        return None
    card, function, keys = card_for(space.device), space.function, space.inputs
    arrays = card.arrays
    # Each input takes 8 bytes as it is, and 12 more when it is split for the tensor cores.
    if n * (20 * len(keys) + 8 * count + 96) > MEMORY_SHARE * card.free_bytes():
        return None

    def send(batch: Batch) -> list[DeviceArray]:
        if not batch.size:
            return []
        weights = np.ones(batch.size) if batch.weights is None else batch.weights
        with card.selected():
            return [
                arrays.asarray(
                    np.vstack([*function.warped(batch.take(keys)), beside(batch), batch.y - centre, weights])
                )
            ]

    chunk_rows = min(CHUNK_ROWS, SENT_ENTRIES // (len(keys) + count))
    chunks, blocks = deque(rows.reduce(send, operator.add, "Sending rows to the GPU", chunk_rows)), []
    with card.selected():
        origin, width = arrays.asarray(function.origin[:, None]), arrays.asarray(function.width[:, None])
        while chunks:
            group, entries = [], 0
            while chunks and entries < BLOCK_ENTRIES:
                group.append(chunks.popleft())
                entries += group[-1].size
            x, rest = arrays.split(arrays.concatenate(group, axis=1), [len(keys)])
            points = DevicePoints.of(arrays, (x - origin) / width)
            blocks.append(_Block(points, rest[:-2].copy(), rest[-2].copy(), rest[-1].copy()))
    return ResidentRows(blocks)
