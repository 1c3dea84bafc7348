"""Products with K on an NVIDIA GPU. Only this differs from the CPU: the solvers are the same."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from basisfit.accumulate.kernel.products import Products, shape_of
from basisfit.core.arrays import Matrix, Vector, spans

if TYPE_CHECKING:
    from basisfit.accumulate.kernel.gpu_loops import DeviceLoops

#: One launch works out about this many values of K, or an eighth of that if it stores them.
LAUNCH_ENTRIES = 1 << 30


def why_no_gpu() -> str | None:
    """What is lacking, if anything."""
    try:
        from numba import cuda

        return None if cuda.is_available() else "no NVIDIA GPU with a working driver was found"
    except Exception as error:  # A broken driver or toolkit fails in many ways.
        return f"numba-cuda could not be loaded ({error})"


@dataclass(frozen=True, eq=False)
class OnGpu(Products):
    def _tasks(self, points: Matrix) -> Iterator[slice]:
        return iter(spans(len(points), max(1, LAUNCH_ENTRIES // len(self.centres))) if len(points) else ())

    def _fill(self, points: Matrix, out: Matrix) -> None:
        for rows in spans(len(points), max(1, LAUNCH_ENTRIES // 8 // len(self.centres))):
            out[rows] = self._checked(self._loops().matrix(points[rows], self.centres))

    def _subtract(self, points: Matrix, theta: Vector, left: Vector, weights: Vector) -> Vector:
        loops = self._loops()
        rows, centres = loops.upload(points), loops.upload(self.centres)
        if theta.any():
            left -= self._checked(loops.times(rows, centres, theta))
        # K is symmetric, so its transpose is the same product with the two sides exchanged.
        return self._checked(loops.times(centres, rows, weights * left)) if len(weights) else 0 * theta

    def _loops(self) -> "DeviceLoops":
        from basisfit.accumulate.kernel.gpu_loops import device_loops

        function = self.function
        shape = tuple(shape_of(function.kind).tolist())
        return device_loops(function.kind, shape, function.degree or 0, len(function.width), self.real)

    def _checked(self, values: Matrix) -> Matrix:
        return values if self.function.stationary else self.function.check_range(values)
