"""What harmonics of each frequency on a grid would add to a least-squares fit, at uneven times.

The normal equations of every frequency need only the sums Σ c exp(2πi k f t), and for each k one
non-uniform FFT gives those on the whole grid.
"""

import math
from collections.abc import Callable

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, spans
from basisfit.core.record import record
from basisfit.core.threads import ordered_map
from basisfit.solve.stacked import stacked_cholesky

#: Grid points across the peak of the highest harmonic.
OVERSAMPLING = 4
#: The accuracy of the sums, and the share of a wave that must be new for it to count.
ACCURACY, LEAST_NEW = 1e-8, 1e-6
#: The most sums held at a time by one thread, and the frequencies solved at a time, which stay in cache.
MOST_SUMS, SOLVED_TOGETHER = 1_500_000, 2_048


@record
class Series:
    """Rows that are multiplied by √w already."""

    times: Vector
    residuals: Vector
    #: (columns × rows), orthonormal: the rest of the model, which is fitted again at each frequency.
    others: Matrix
    #: (functions × rows), orthonormal: what the waves are multiplied by. For a term alone it is √w.
    envelopes: Matrix

    @property
    def span(self) -> float:
        return float(np.ptp(self.times))

    def within(self, rows: Indices) -> "Series":
        """Some of the rows, with only the envelopes fitted again."""
        envelopes = np.linalg.qr(self.envelopes[:, rows].T)[0].T
        residuals = self.residuals[rows]
        return Series(self.times[rows], residuals - envelopes @ residuals @ envelopes, envelopes, envelopes)


def peaks(
    series: Series, low: float, high: float, harmonics: int, rank: Callable[[Matrix], Vector], count: int
) -> Matrix:
    """(3 × peaks): the frequency, number of harmonics and gain of the `count` peaks of least `rank`.

    The gain is the fall in the residual sum of squares. Each number of harmonics has peaks of its own.
    """
    steps = max(8, math.ceil((high - low) * series.span * harmonics * OVERSAMPLING))
    step = (high - low) / steps
    width = min(max(1 << 15, len(series.times)), MOST_SUMS // (harmonics * (len(series.others) + 3)))

    def best(found: Matrix) -> Matrix:
        return found[:, np.argsort(rank(found), kind="stable")[:count]]

    def search(part: slice) -> Matrix:
        # One more point on each side tells whether the first and last are peaks.
        first, size = low + (part.start - 1) * step, part.stop - part.start + 2
        heights = gains(series, first, step, size, harmonics)
        levels, places, tops = _summits(heights, part.start == 0, part.stop > steps)
        return best(np.array([np.clip(first + places * step, low, high), levels + 1, tops]))

    return best(np.hstack(list(ordered_map(search, spans(steps + 1, width)))))


def _summits(heights: Matrix, at_start: bool, at_end: bool) -> tuple[Vector, Vector, Vector]:
    """The row, place and height of each local maximum. An end of the whole grid can be one."""
    before, middle, after = heights[:, :-2], heights[:, 1:-1], heights[:, 2:]
    rising, falling = middle > before, middle >= after
    rising[:, 0] |= at_start
    falling[:, -1] |= at_end
    where = np.nonzero(rising & falling)
    before, middle, after = before[where], middle[where], after[where]
    # A parabola through three points finds the top between them.
    bend = np.where((middle > before) & (middle >= after), 2 * middle - before - after, np.inf)
    shift = (after - before) / (2 * np.maximum(bend, 1e-300))
    return where[0], where[1] + 1 + shift, middle + shift * (after - before) / 4


def gains(series: Series, first: float, step: float, size: int, harmonics: int) -> Matrix:
    """(harmonics × size): the gain from 1, 2, … harmonics of the frequencies first, first + step, ….

    It is exact for one envelope. The gains of several are added, as if their waves were orthogonal.
    """
    import finufft

    plan = finufft.Plan(1, (size,), eps=ACCURACY, isign=1, nthreads=1, upsampfac=2.0)
    times = series.times - series.times.min()
    turn = np.exp(2j * np.pi * ((first + size // 2 * step) * times % 1))  # The plan's modes centre on 0.
    columns = np.vstack([series.others, series.residuals])
    total = np.zeros((harmonics, size))
    for envelope in series.envelopes:
        squares = np.empty((2 * harmonics + 1, size), complex)
        products = np.empty((harmonics, len(columns), size), complex)
        squares[0], wave = envelope @ envelope, envelope
        for k in range(1, 2 * harmonics + 1):
            wave = wave * turn
            plan.setpts(math.tau * (k * step * times % 1))
            plan.execute(wave * envelope, out=squares[k])
            for column, out in zip(columns, products[k - 1], strict=True) if k <= harmonics else ():
                plan.execute(wave * column, out=out)
        for part in spans(size, SOLVED_TOGETHER):
            explained = (
                stacked_cholesky(_gram(squares[:, part], products[..., part]), LEAST_NEW)[-1, :-1] ** 2
            )
            total[:, part] += explained[::2] + explained[1::2]
    return np.cumsum(total, axis=0)


def _gram(squares: Matrix, products: Matrix) -> Matrix:
    """The lower triangle of the Gram matrix of cos t, sin t, cos 2t, … and the residuals, clear of the others."""
    harmonics, columns, size = products.shape
    cosines, sines = squares.real / 2, squares.imag / 2
    gram = np.empty((2 * harmonics + 1, 2 * harmonics + 1, size))
    along = np.stack([products.real, products.imag], axis=1).reshape(2 * harmonics, columns, size)
    for k in range(1, harmonics + 1):  # The product-to-sum identities, against harmonics 1 to k.
        added, taken = slice(k + 1, 2 * k + 1), slice(k - 1, None, -1)
        cosine, sine = gram[2 * k - 2, : 2 * k], gram[2 * k - 1, : 2 * k]
        np.add(cosines[taken], cosines[added], out=cosine[::2])
        np.subtract(sines[added], sines[taken], out=cosine[1::2])
        np.add(sines[added], sines[taken], out=sine[::2])
        np.subtract(cosines[taken], cosines[added], out=sine[1::2])
    for j in range(2 * harmonics):
        gram[j, : j + 1] -= np.einsum("ikm,km->im", along[: j + 1, :-1], along[j, :-1])
    gram[-1, :-1] = along[:, -1]
    return gram
