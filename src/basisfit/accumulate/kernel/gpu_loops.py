"""The device code: a fused product that never stores K, compiled for each kind, precision and input count.

Each thread keeps a few points in registers. Its block goes over a range of centres, a tile at a time
through shared memory. The ranges' sums are added in a fixed order, so results are repeatable.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numba.cuda
import numpy as np

from basisfit.core.arrays import Matrix, Vector

#: Its attributes exist only in device code, where the type checker cannot follow.
cuda: Any = numba.cuda

THREADS = 128
#: A tile of centres takes at most this much shared memory, and a thread's points this much in registers.
TILE_BYTES, POINT_BYTES = 16_384, 256
#: The centres are cut into ranges until there are this many blocks, enough to fill a large GPU.
LEAST_BLOCKS = 1_024


@dataclass(frozen=True, eq=False)
class DeviceLoops:
    real: Any
    #: The points of one block, and the centres of one tile.
    block: int
    tile: int
    product: Any
    fill: Any

    def upload(self, points: Matrix) -> Any:
        """(inputs × points) on the device, so that neighbouring threads read neighbouring addresses."""
        return cuda.to_device(np.ascontiguousarray(points.T, self.real))

    def times(self, points: Any, centres: Any, theta: Vector) -> Vector:
        """Kθ, for uploaded points and centres."""
        blocks, tiles = -(-points.shape[1] // self.block), -(-centres.shape[1] // self.tile)
        reach = -(-tiles // -(-LEAST_BLOCKS // blocks)) * self.tile
        ranges = -(-centres.shape[1] // reach)
        out = cuda.device_array((ranges, points.shape[1]), np.float64)
        self.product[(blocks, ranges), THREADS](
            points, centres, cuda.to_device(theta.astype(self.real)), reach, out
        )
        return np.asarray(out.copy_to_host().sum(axis=0))

    def matrix(self, points: Matrix, centres: Matrix) -> Matrix:
        out = cuda.device_array((len(points), len(centres)), self.real)
        self.fill[len(points), THREADS](self.upload(points), self.upload(centres), out)
        return np.asarray(out.copy_to_host())


def _kernel_steps(kind: str, shape: tuple[float, ...], degree: int, real: Any) -> tuple[Any, Any, Any]:
    """(start, step, end): K is end(step(… step(start, x₁, z₁) …, xₙ, zₙ))."""
    rate, p0, p1, p2 = map(real, shape)
    one, half, far = real(1), real(0.5), real(1e12)

    def add_square(total: Any, x: Any, z: Any) -> Any:
        return total + (x - z) * (x - z)

    def add_product(total: Any, x: Any, z: Any) -> Any:
        return total + x * z

    def times_series(total: Any, x: Any, z: Any) -> Any:
        series = one
        for _ in range(degree):
            series = series * (x * z) + one
        return total * series

    def gaussian(total: Any) -> Any:
        return math.exp(-half * total)

    def matern(total: Any) -> Any:
        t = rate * math.sqrt(min(total, far))
        return (p0 + t * (p1 + t * p2)) * math.exp(-t)

    def power(total: Any) -> Any:
        result = total
        for _ in range(degree - 1):
            result = result * total
        return result

    def same(total: Any) -> Any:
        return total

    start, step, end = {
        "gaussian": (0, add_square, gaussian),
        "polynomial": (1, add_product, power),
        "product": (1, times_series, same),
    }.get(kind, (0, add_square, matern))
    return real(start), cuda.jit(device=True)(step), cuda.jit(device=True)(end)


@lru_cache(maxsize=32)
def device_loops(kind: str, shape: tuple[float, ...], degree: int, inputs: int, real: Any) -> DeviceLoops:
    start, step, end = _kernel_steps(kind, shape, degree, real)
    size, zero = np.dtype(real).itemsize, real(0)
    own = max(1, min(4, POINT_BYTES // (inputs * size)))
    tile = max(1, min(THREADS, TILE_BYTES // (inputs * size)))
    element = numba.from_dtype(np.dtype(real))

    def product(points: Any, centres: Any, theta: Any, reach: Any, out: Any) -> None:
        shared_centres = cuda.shared.array((tile, inputs), element)
        shared_theta = cuda.shared.array(tile, element)
        mine = cuda.local.array((own, inputs), element)
        parts = cuda.local.array(own, element)
        totals = cuda.local.array(own, numba.float64)
        thread = cuda.threadIdx.x
        first = cuda.blockIdx.x * (THREADS * own) + thread
        for i in range(own):
            totals[i] = 0.0
            for k in range(inputs):
                mine[i, k] = points[k, min(first + i * THREADS, points.shape[1] - 1)]
        stop = min((cuda.blockIdx.y + 1) * reach, centres.shape[1])
        for base in range(cuda.blockIdx.y * reach, stop, tile):
            count = min(tile, stop - base)
            if thread < count:
                shared_theta[thread] = theta[base + thread]
                for k in range(inputs):
                    shared_centres[thread, k] = centres[k, base + thread]
            cuda.syncthreads()
            for i in range(own):
                parts[i] = zero
            for j in range(count):
                for i in range(own):
                    total = start
                    for k in range(inputs):
                        total = step(total, mine[i, k], shared_centres[j, k])
                    parts[i] += end(total) * shared_theta[j]
            for i in range(own):
                totals[i] += parts[i]
            cuda.syncthreads()
        for i in range(own):
            if first + i * THREADS < points.shape[1]:
                out[cuda.blockIdx.y, first + i * THREADS] = totals[i]

    def fill(points: Any, centres: Any, out: Any) -> None:
        row = cuda.blockIdx.x
        for j in range(cuda.threadIdx.x, centres.shape[1], THREADS):
            total = start
            for k in range(inputs):
                total = step(total, points[k, row], centres[k, j])
            out[row, j] = end(total)

    # In float32 this selects the hardware's own exp and square root.
    compiled = cuda.jit(fastmath=size == 4)
    return DeviceLoops(real, THREADS * own, tile, compiled(product), compiled(fill))
