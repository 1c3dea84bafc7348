"""Products with K(points, centres) that never hold it whole. These are by NumPy, and faster ways extend them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from basisfit.basis.kernel.function import MATERN, KernelFunction
from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.core.record import record
from basisfit.core.threads import ordered_map

#: A thread takes about this many values of K at a time.
TASK_ENTRIES = 4_000_000


@record
class Products:
    """By NumPy, in float64 whatever `real` allows. Points and centres are those of `function`."""

    function: KernelFunction
    centres: Matrix
    #: The least precision that K may have.
    real: Any = np.float64

    def matrix(self, points: Matrix) -> Matrix:
        """K itself, as `real`."""
        out = np.empty((len(points), len(self.centres)), self.real)
        tasks = _tasks(points, TASK_ENTRIES // len(self.centres))
        for _ in ordered_map(lambda rows: self._fill(points[rows], out[rows]), tasks):
            pass
        return out

    def square(self) -> Matrix:
        """K among the centres, on one thread."""
        return self.function.matrix(self.centres, self.centres)

    def times(self, points: Matrix, theta: Vector) -> Vector:
        """Kθ."""
        return -self.residuals(points, theta, np.zeros(len(points)), None)[0]

    def symmetric(self, theta: Vector) -> Vector:
        """Kθ at the centres themselves."""
        return self.times(self.centres, theta)

    def transposed(self, points: Matrix, values: Vector) -> Vector:
        """Kᵀ values."""
        return self.residuals(points, np.zeros(len(self.centres)), values, np.ones(len(points)))[1]

    def residuals(
        self, points: Matrix, theta: Vector, target: Vector, weights: Vector | None
    ) -> tuple[Vector, Vector]:
        """r = target − Kθ, and KᵀWr if there are weights."""
        # With sizes of about 1, nothing leaves the range of float32.
        size = max(np.abs(theta).max(initial=0), np.abs(target).max(initial=0)) or 1.0
        heaviest = 1.0 if weights is None else weights.max(initial=0) or 1.0
        left, theta = target / size, theta / size

        def part(rows: slice) -> Vector:
            return self._subtract(
                points[rows], theta, left[rows], np.empty(0) if weights is None else weights[rows] / heaviest
            )

        total = sum(ordered_map(part, _tasks(points, self._task_rows())), np.zeros(len(self.centres)))
        return left * size, total * (size * heaviest)

    def _task_rows(self) -> int:
        """How many rows a thread takes at a time, where K is not kept."""
        return TASK_ENTRIES // len(self.centres)

    def _fill(self, points: Matrix, out: Matrix) -> None:
        out[:] = self.function.matrix(points, self.centres)

    def _subtract(self, points: Matrix, theta: Vector, left: Vector, weights: Vector) -> Vector:
        """left −= Kθ. Returns KᵀW left, or zeros if `weights` is empty."""
        block = self.function.matrix(points, self.centres)
        left -= block @ theta
        return (weights * left) @ block if len(weights) else np.zeros(len(theta))


def _tasks(points: Matrix, rows: int) -> Iterable[slice]:
    return spans(len(points), max(1, rows)) if len(points) else ()


def shape_of(kind: str) -> Vector:
    """(a, p₀, p₁, p₂) for the Matérn kernel p(ar) exp(−ar), and zeros for the others."""
    rate, coefficients = MATERN.get(kind, (0.0, ()))
    return np.array([rate, *coefficients, 0, 0, 0][:4])
