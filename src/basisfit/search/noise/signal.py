"""Telling a pattern that is signal from correlated noise.

The likelihood of a smooth term cannot do it alone: its prior suits neither a narrow peak nor a fast wave, and
noise that is strong enough can explain either more cheaply.
"""

import math
from collections.abc import Callable

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.noise.loss import NORMAL_MEDIAN

#: A pattern is confined to a few places if the mean square of its bends exceeds their median square by this many
#: standard errors more, and this logarithm more, at some scale than at the finest; or this many times at any scale.
CONFINED_ERRORS, CONFINED_MARGIN, CONFINED_RATIO = 3.0, 0.3, 40.0
#: A pattern changes along the rows if Bartlett's statistic among this many parts exceeds this, and log n. Serial
#: noise of many kinds seldom does so in simulation.
PARTS, UNEVEN = 4, 17.0
#: A spectral line stands this many times log n above the spectrum of the noise, and holds this share of the pattern.
LINE, LINE_SHARE = 4.0, 0.25
#: A spectrum that ends at some frequency must raise twice the log likelihood by this much.
DECISIVE = 8.0
BANDS = 60
#: So many widths of a running mean are tried.
MEAN_WIDTHS = 60
#: A gap counts for no more than this many usual ones.
LONGEST_GAP = 8
#: A pattern repeats if the share of it that differs a period later is under this, and if the logarithm of that share
#: times the repeats, of which so many count, is below minus this. Serial noise of many kinds seldom does so.
UNREPEATED, MOST_REPEATS, REPEATING = 0.4, 6, 4.5
#: A pattern has kept a known cycle if its steps have this correlation a period apart.
KEPT_CYCLE = 0.3
#: A lone reading is a glitch if it lies this many standard deviations from the mean of its neighbours.
GLITCH = 5.0
#: A series is cut into this many stretches, of which the quieter half hold no feature.
STRETCHES = 6


def is_signal(ordered: Vector, gaps: Vector | None = None) -> bool:
    """Whether these residuals, in order of time, hold a cycle, a feature, a changing wave, or too smooth a curve."""
    ordered = ordered - ordered.mean()
    ordered /= np.abs(ordered).max() or 1
    if is_confined(ordered, CONFINED_RATIO) or _is_uneven(ordered) or period_of(ordered):
        return True
    if _has_spectrum_of_signal(ordered, DECISIVE):
        return True
    if gaps is None or not (usual := np.median(gaps)) < math.inf or not usual:
        return False
    # Uneven steps roughen a smooth curve, so it is judged at even ones too. That smooths noise, so more must show.
    times = np.cumsum(np.minimum(gaps, LONGEST_GAP * usual))
    even = np.interp(np.linspace(times[0], times[-1], max(len(times) * 2 // 3, 8)), times, ordered)
    return bool(np.std(np.diff(times)) > 0.3 * usual) and _has_spectrum_of_signal(even, 2 * DECISIVE)


def period_of(ordered: Vector) -> int:
    """The rows after which a pattern of any shape comes round again, or 0."""
    n = len(ordered)
    if not len(lags := np.arange(1, int(n / 2.2))):
        return 0
    ordered, size = _less_line(ordered), 1 << (2 * n - 1).bit_length()
    products, squares = np.fft.irfft(np.abs(np.fft.rfft(ordered, size)) ** 2)[lags], np.cumsum(ordered**2)
    differing = 1 - 2 * products / (squares[n - 1 - lags] + squares[-1] - squares[lags - 1] + 1e-300)
    returned = (np.maximum.accumulate(differing) > 1) & (differing < UNREPEATED)
    evidence = -np.log(differing.clip(1e-9)) * np.minimum(n / lags - 1, MOST_REPEATS) * returned
    return int(lags[evidence.argmax()]) if evidence.max() > REPEATING else 0


def evened(ordered: Vector, gaps: Vector) -> Vector:
    """At the usual step, so that missing rows do not blur a period."""
    if not 0 < (usual := np.median(gaps)) < math.inf:
        return ordered
    times = np.cumsum(np.minimum(gaps / usual, LONGEST_GAP))
    return np.asarray(np.interp(np.arange(times[0], times[-1] + 0.5), times, ordered))


def shares_cycle(y: Vector, pattern: Vector, gaps: Vector) -> bool:
    """Whether y comes round again, and the pattern's steps still do with it. One known lag needs little evidence."""
    if not (period := period_of(evened(y, gaps))):
        return False
    pattern, apart = evened(pattern, gaps), max(1, period // 8)
    steps = pattern[apart:] - pattern[:-apart]
    least = max(KEPT_CYCLE, 3 * math.sqrt(apart / len(steps)))
    return bool(steps[period:] @ steps[:-period] > least * steps @ steps)


def despiked(ordered: Vector) -> Vector:
    """With each glitch put back between its neighbours. One row is no feature, and would pass for one."""
    between, apart = (ordered[2:] + ordered[:-2]) / 2, np.abs(ordered[2:] - ordered[:-2])
    sizes = np.abs(ordered[1:-1] - between)
    if not len(sizes):
        return ordered
    bar = GLITCH * np.median(sizes) / NORMAL_MEDIAN
    inner = np.where((sizes > bar) & (apart < 0.8 * sizes), between, ordered[1:-1])
    # At either end there is one neighbour.
    first, last = (
        near if abs(end - near) > bar + 4 * abs(near - next_) else end
        for end, near, next_ in (
            (ordered[0], inner[0], inner[1 % len(inner)]),
            (ordered[-1], inner[-1], inner[-2 % len(inner)]),
        )
    )
    return np.concatenate([[first], inner, [last]])


def beside_signal(ordered: Vector, gaps: Vector) -> tuple[Matrix, Vector, Vector]:
    """What is left without a pattern: the change over a period, or else the quiet stretches, each less its line.

    It gives the columns that were taken from that, what is left, and its gaps.
    """
    if period := period_of(ordered):
        left = (ordered[period:] - ordered[:-period]) / math.sqrt(2)
        return np.ones((1, len(left))), left, np.append(np.inf, gaps[period + 1 :])
    length = len(ordered) // STRETCHES
    stretches, steps = (each[: STRETCHES * length].reshape(STRETCHES, length) for each in (ordered, gaps))
    stretches = _less_line(stretches)
    quiet = np.sort(np.argsort(stretches.var(axis=1))[: STRETCHES // 2])
    lines = np.kron(np.eye(len(quiet)), [np.ones(length), np.linspace(-1, 1, length)])
    return lines, stretches[quiet].ravel(), np.where(np.arange(length), steps[quiet], np.inf).ravel()


def _less_line(ordered: Matrix) -> Matrix:
    line = np.linspace(-1, 1, ordered.shape[-1])
    return (
        ordered
        - ordered.mean(axis=-1, keepdims=True)
        - np.multiply.outer(ordered @ line / (line @ line), line)
    )


def _has_spectrum_of_signal(ordered: Vector, decisive: float) -> bool:
    n = len(ordered)
    power = np.abs(np.fft.rfft(np.append(ordered, ordered[::-1])))[1:n] ** 2 / (
        4 * n
    )  # The cosine transform.
    if not power.any():
        return False
    angles = np.arange(1, n) * (math.pi / n)
    starts = np.unique(np.geomspace(1, n, BANDS, endpoint=False).astype(int)) - 1
    counts = np.diff(starts, append=n - 1)
    banded, middles = (np.add.reduceat(each, starts) / counts for each in (power, angles))
    corners = np.geomspace(math.pi / n, 4, 24)[:, None]

    def fitted(shape: Matrix) -> tuple[float, int, float, float]:
        """Whittle's −2 log likelihood at the best corner and height, with those and the white part."""
        heights = np.geomspace(0.1, 1e9, 24)[:, None, None]
        spectra = 1 + heights * shape
        whites = (banded / spectra) @ counts / (n - 1) + 1e-300
        scores = (n - 1) * np.log(whites) + np.log(spectra) @ counts
        best = np.unravel_index(scores.argmin(), scores.shape)
        return float(scores[best]), int(best[1]), float(heights[best[0], 0, 0]), float(whites[best])

    def lorentzian(at: Vector) -> Matrix:
        return 1 / (1 + (2 * np.sin(at / 2) / corners) ** 2)

    # Noise may be smoothed once or twice over, as by a sensor's lag, or by a second-order Butterworth filter.
    shapes: list[Callable[[Vector], Matrix]] = [
        lorentzian,
        lambda at: lorentzian(at) ** 2,
        lambda at: 1 / (1 + (2 * np.tan(at / 2) / corners) ** 4),
    ]
    (score, corner, height, white), best = min((fitted(shape(middles)), k) for k, shape in enumerate(shapes))
    if (ending := fitted(1 / (1 + (middles / corners) ** 12))[0]) < score - decisive:
        # So does that of a running mean of noise, but it comes back in side lobes.
        widths = np.unique(np.geomspace(2, max(n / 8, 2), MEAN_WIDTHS).round())
        gains = ((np.sin(width * angles / 2) / (width * np.sin(angles / 2))) ** 2 for width in widths)
        if ending < fitted(np.array([np.add.reduceat(each, starts) / counts for each in gains]))[0]:
            return True
    shared = height * shapes[best](angles)[corner]
    pairs = np.convolve(power, [1, 1, 1], "same")  # A wave falls in neighbouring cosines, whatever its phase.
    lines = pairs > 3 * LINE / 2 * math.log(n) * white * (1 + shared)
    return bool(pairs[lines].sum() / 3 > LINE_SHARE * (power.sum() - white * n) > 0)


def is_confined(ordered: Vector, most_ratio: float = math.inf) -> bool:
    """Noise bends about as much everywhere. Heavy tails or a varying level show most at the finest scale."""
    sums, finest, width = np.append(0, np.cumsum(ordered)), math.inf, 1
    while len(ordered) >= 8 * width:
        squares = _bends(sums, width) ** 2
        excess = math.log(squares.mean() * NORMAL_MEDIAN**2 / (np.median(squares) + 1e-300) + 1e-300)
        finest = excess if width == 1 else finest
        error = 1.3 * math.sqrt(width / len(squares))
        if excess > min(max(finest, 0) + CONFINED_MARGIN + CONFINED_ERRORS * error, math.log(most_ratio)):
            return True
        width *= 2
    return False


def _is_uneven(ordered: Vector) -> bool:
    """A chirp or a fading wave bends more in some parts than in others, beside how they bend at the finest scale."""
    sums, width = np.append(0, np.cumsum(ordered)), 1
    while len(ordered) >= 4 * PARTS * width:
        squares = _bends(sums, width) ** 2
        energies = np.add.reduceat(squares, np.arange(PARTS) * len(squares) // PARTS) + 1e-20
        if width == 1:
            finest = energies
        ratios = energies / finest
        unevenness = math.log(ratios.sum() / PARTS) - np.log(ratios).sum() / PARTS
        if unevenness * len(squares) / width > UNEVEN + math.log(len(ordered)):
            return True
        width = max(width + 1, width * 3 // 2)
    return False


def _bends(sums: Vector, width: int) -> Vector:
    """Second differences of the totals over runs of this width, from the running sums."""
    totals = sums[width:] - sums[:-width]
    return totals[2 * width :] - 2 * totals[width:-width] + totals[: -2 * width]
