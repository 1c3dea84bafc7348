"""The best few atoms: singular vectors, and how many of them stand above the noise."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from basisfit.core.arrays import EPSILON, Matrix, Vector, spans, upper_triangle
from basisfit.core.record import record
from basisfit.core.threads import ordered_map

BLOCK_ENTRIES = 1 << 20
#: Singular values below this share of the largest lose too many digits in the Gram matrix.
LEAST_FROM_GRAM = 1e-4
#: Noise levels are taken to lie within this factor of their median. What stands out more is signal.
NOISE_RANGE = 10
#: A level is measured from this many residuals or more.
LEAST_FREEDOM = 8
#: Smooth noise shows as this many singular values within a factor of 2, and as at most this share of how curves differ.
PLATEAU, MOST_SMOOTH_NOISE = 5, 0.2


@record
class Decomposition:
    """The SVD of the curves, which are the rows of a matrix, without the vectors of its longer side."""

    curves: Matrix
    values: Vector
    vectors: Matrix

    @staticmethod
    def of(curves: Matrix, size: int | None, levels: Vector | None = None) -> "Decomposition":
        """Accurate up to `size` values, or else up to the median. The longer side is divided by any `levels`."""
        width = min(curves.shape)
        squares, vectors = np.linalg.eigh(reduce(np.add, _mapped(lambda part: part.T @ part, curves, levels)))
        values = np.sqrt(np.maximum(squares[::-1], 0))
        if values[min(size or width // 2, width - 1)] > LEAST_FROM_GRAM * values[0]:
            return Decomposition(curves, values, vectors.T[::-1])
        triangles = _mapped(upper_triangle, curves, levels)
        triangle = reduce(lambda a, b: upper_triangle(np.vstack([a, b])), triangles)
        return Decomposition(curves, *np.linalg.svd(triangle)[1:])

    def rank(self) -> int:
        """How many values are above rounding error."""
        unit = np.finfo(self.curves.dtype).eps / 4 if self.curves.dtype.kind == "f" else 0
        rounding = max(EPSILON * max(self.curves.shape), float(unit)) * self.values[0]
        return int(np.sum(self.values > rounding))

    def above_noise(self) -> int:
        """How many values stand above the noise, whose level may vary among the curves and along them."""
        count = self._standing()
        # Vectors that are only noise hide the levels of the noisiest, so each lower count measures them better.
        while 1 < count < min(self.rank(), len(self.values) - LEAST_FREEDOM):
            levels = self._levels_beyond(count)
            if np.std(np.log(levels)) < (len(self.values) - count) ** -0.5:  # Little more than chance.
                break
            if (fewer := Decomposition.of(self.curves, None, levels)._standing()) >= count:
                break
            count = fewer
        return self._above_smooth_noise(count)

    def _above_smooth_noise(self, count: int) -> int:
        """Smoothed noise has a run of like values, which fall through the threshold with no gap. Atoms end at one."""
        values = self.values[: max(self.rank(), 1)]
        steps = -np.diff(np.log(values))
        for size in range(2, min(count, len(steps) - PLATEAU) - 1):
            run, later = steps[size : size + PLATEAU - 1], steps[size : count + 1]
            if (
                run.sum() < np.log(2)
                and steps[size - 1] > 0.2 + 2 * run.mean()
                and (later[1:] < 0.2 + 2 * np.maximum.accumulate(later)[:-1]).all()
                and np.sum(values[size:] ** 2) < MOST_SMOOTH_NOISE * np.sum(values[1:] ** 2)
                and self._is_smooth_noise(size, count)
            ):
                return size
        return count

    def _is_smooth_noise(self, start: int, stop: int) -> bool:
        """Whether the first of those atoms are smooth, and all together about as large in each part of the curves."""
        atoms = self.atoms(stop)[start:]
        alike = np.sum(atoms[:PLATEAU, 1:] * atoms[:PLATEAU, :-1], axis=1).mean()
        powers = [part.mean() for part in np.array_split(self.values[start:stop] ** 2 @ atoms**2, 4)]
        return bool(alike > 0.5 and max(powers) < NOISE_RANGE * min(powers))

    def _levels_beyond(self, count: int) -> Vector:
        """Along the longer side: the relative size of what that many vectors leave."""
        top = self.vectors[:count]
        rests = _mapped(lambda part: np.linalg.norm(part - part @ top.T @ top, axis=1), self.curves)
        return _relative(np.concatenate(list(rests)))

    def _standing(self) -> int:
        """By the threshold of Gavish and Donoho (2014) for noise of an unknown level, and 1 at least."""
        live = np.linalg.norm(self.vectors.T * self.values, axis=1) > 1e-12 * self.values[0]
        count, rank = int(live.sum()), self.rank()
        if rank <= count / 2 or rank < count <= 8:  # There is no noise to measure.
            return rank
        shape = count / max(self.curves.shape)
        values = self._evened(self.vectors[:rank, live], self.values[:rank])
        threshold = np.polyval([0.56, -0.95, 1.82, 1.43], shape) * np.median(values)
        return max(1, int(np.sum(values > threshold)))

    @staticmethod
    def _evened(vectors: Matrix, values: Vector) -> Vector:
        """The singular values once the noise has one level all along the shorter side.

        A point's noise is what the others cannot predict of it (Bioucas-Dias and Nascimento 2008).
        """
        levels = (vectors.T**2 @ (1 / (values**2 + np.median(values) ** 2 / NOISE_RANGE**2))) ** -0.5
        return np.linalg.svd(vectors * values[:, None] / _relative(levels), compute_uv=False)

    def atoms(self, size: int) -> Matrix:
        """(size × rows), orthonormal."""
        count, rows = self.curves.shape
        if count >= rows:
            return self.vectors[:size]
        parts = [
            self.vectors[:size] @ self.curves[:, span] for span in spans(rows, 1 + BLOCK_ENTRIES // count)
        ]
        return np.linalg.qr(np.hstack(parts).T)[0].T


def _mapped(
    function: Callable[[Matrix], Matrix], curves: Matrix, levels: Vector | None = None
) -> Iterator[Matrix]:
    """The function of each block along the longer side."""
    tall = curves if len(curves) >= curves.shape[1] else curves.T

    def of_block(span: slice) -> Matrix:
        return function(np.asarray(tall[span], float) if levels is None else tall[span] / levels[span, None])

    return ordered_map(of_block, spans(len(tall), max(2 * tall.shape[1], BLOCK_ENTRIES // tall.shape[1])))


def _relative(levels: Vector) -> Vector:
    return np.clip(levels / np.median(levels[levels > 0]), 1 / NOISE_RANGE, NOISE_RANGE)
