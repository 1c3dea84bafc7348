"""A few pieces, waves or peaks with independent noise, as rivals of a serial model on a short series.

A step or a fast wave is dear to a smooth prior and cheap to these. Each is scored by its description length
(Rissanen 1978): n log(rss / n), and log n for each number that it takes.
"""

import math

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.jit import loop
from basisfit.noise.loss import NORMAL_MEDIAN

#: The pieces take n² steps. In a longer series such shapes are plain to see without them.
MOST_ROWS = 600
#: A frequency is pinned down more finely than a height, so a wave counts as this many numbers.
MOST_WAVES, WAVE_NUMBERS = 4, 4
#: Peaks are added until so many in a row have not paid for their numbers.
MOST_PEAKS, PEAK_NUMBERS, PATIENCE = 24, 3.5, 3
#: The frequencies tried are this many times as close as Fourier's.
OVERSAMPLING = 8


def is_simpler_than_noise(ordered: Vector, gaps: Vector, innovations: Vector, determinant: float) -> bool:
    """For residuals along one series, and the innovations and log|R| of their serial model. Its numbers are free."""
    if len(ordered) > MOST_ROWS or not 0 < (span := gaps[1:].sum()) < math.inf or not innovations.any():
        return False
    times = np.append(0, np.cumsum(gaps[1:])) / span
    bar = _as_noise(innovations) + determinant
    return any(shape(ordered, times) < bar for shape in (_as_pieces, _as_waves, _as_peaks))


def _as_noise(innovations: Vector) -> float:
    """Normal or, since a shock that fades is noise too, Student's t on 4 degrees of freedom."""
    n, squares = len(innovations), innovations**2
    variance = normal = squares.mean()
    for _ in range(20):
        variance = np.mean(5 * squares / (4 + squares / variance))
    constant = 2 * math.log(8 / 3) - math.log(2 * math.pi) - 1
    student = n * (math.log(variance) + constant) + 5 * np.log1p(squares / (4 * variance)).sum()
    return min(n * math.log(normal), float(student))


def _length(rss: float, numbers: float, n: int) -> float:
    """Numbers cost more as they near the count of the rows, as in the corrected AIC."""
    return n * math.log(rss / n + 1e-300) + numbers * math.log(n) * n / max(n - numbers, 1e-9)


def _as_pieces(y: Vector, times: Vector) -> float:
    variance = (np.median(np.abs(np.diff(y, 2))) / NORMAL_MEDIAN) ** 2 / 6
    costs, numbers = np.zeros(len(y) + 1), np.zeros(len(y) + 1)
    _partition(y, times, price := variance * math.log(len(y)), costs, numbers)
    return _length(max(costs[-1] - price * numbers[-1], 0), numbers[-1] - 1, len(y))


@loop
def _partition(y: Vector, times: Vector, price: float, costs: Vector, numbers: Vector) -> None:
    """The least rss, with a `price` on each number, of the first rows as constants, lines and parabolas."""
    for end in range(len(y)):
        costs[end + 1] = np.inf
        s0 = s1 = s2 = s3 = s4 = p0 = p1 = p2 = squares = 0.0
        for start in range(end, -1, -1):
            t, v = times[start] - times[end], y[start] - y[end]
            s0, s1, s2, s3, s4 = s0 + 1, s1 + t, s2 + t * t, s3 + t * t * t, s4 + t * t * t * t
            p0, p1, p2, squares = p0 + v, p1 + v * t, p2 + v * t * t, squares + v * v
            # Gram and Schmidt: the line less its mean, and the parabola less its mean and its line.
            mean, mean_square = s1 / s0, s2 / s0
            line, across, along = s2 - mean * s1 + 1e-18, s3 - mean * s2, p1 - mean * p0
            bend = s4 - mean_square * s2 - across * across / line
            flat = squares - p0 * p0 / s0
            sloping = flat - along * along / line
            bent = sloping - (p2 - mean_square * p0 - across * along / line) ** 2 / max(
                bend, 1e-9 * s4 + 1e-30
            )
            for count, rss in ((2, flat), (3, sloping), (4, bent)):  # One number is where the piece starts.
                if costs[start] + rss + count * price < costs[end + 1]:
                    costs[end + 1], numbers[end + 1] = (
                        costs[start] + rss + count * price,
                        numbers[start] + count,
                    )


def _as_waves(y: Vector, times: Vector) -> float:
    """Each wave is the strongest in what the others leave."""
    n, best = len(y), math.inf
    size, cells = OVERSAMPLING * 2 * n, np.rint(times * 2 * (n - 1)).astype(int)
    columns, left = [np.ones(n)], y - y.mean()
    for count in range(1, MOST_WAVES + 1):
        strongest = np.abs(np.fft.rfft(np.bincount(cells, left), size)[: size // 4]).argmax()
        angles = times * (4 * math.pi * (n - 1) * strongest / size)
        columns += [np.cos(angles), np.sin(angles)]
        left = y - np.linalg.lstsq(np.transpose(columns), y)[0] @ columns
        best = min(best, _length(left @ left, 1 + WAVE_NUMBERS * count, n))
    return best


def _as_peaks(y: Vector, times: Vector) -> float:
    """Gaussian peaks, all up or all down, on a parabola. Their tangents refine each one's place and width."""
    n, size = len(y), 4 * len(y)
    cells, widths = np.rint(times * 2 * (n - 1)).astype(int), np.geomspace(0.7 / n, 0.06, 8)
    # A peak is sought by how it bends, which its neighbours and the baseline hardly change.
    squares = np.outer(widths, np.fft.rfftfreq(size, 0.5 / (n - 1)) * 2 * math.pi) ** 2
    filters = squares * np.exp(-2.5 * squares) * np.sqrt(widths)[:, None] * np.copysign(1, np.sum(y**3))
    found = np.linalg.qr(np.vander(times, 3))[0]
    left, lengths = y - found @ (y @ found), [math.inf]
    while len(lengths) <= min(MOST_PEAKS, n / 8, int(np.argmin(lengths)) + PATIENCE):
        heights = np.fft.irfft(filters * np.fft.rfft(np.bincount(cells, left), size))[:, cells]
        width, row = divmod(int(heights.argmax()), n)
        u = (times - times[row]) / widths[width]
        peak = np.vander(u, 3) * np.exp(-np.minimum(u * u / 2, 50))[:, None]
        added = np.linalg.qr(peak - found @ (found.T @ peak))[0]
        found, left = np.hstack([found, added]), left - added @ (left @ added)
        lengths.append(_length(left @ left, 3 + PEAK_NUMBERS * len(lengths), n))
    return min(lengths)
