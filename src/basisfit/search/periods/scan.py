"""The global search: scan for peaks, refine the likeliest, and keep the one of least score.

A period that is two or three times too long fits as well as the true one, by its higher harmonics. So each
peak is scored with just the harmonics that it needs, and the true period, needing the fewest, wins.
"""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.search.periods.cycles import CycleFit, Cycles
from basisfit.search.reach import Band
from basisfit.solve.periodogram import Series, peaks

#: A scan uses this many harmonics at most. Its peaks are refined with all.
SCANNED_HARMONICS = 6
PEAKS_KEPT, PEAKS_REFINED = 40, 8
#: The share of a peak's gain that the grid may have missed.
GRID_LOSS = 0.02
#: Rivals are refined to this share of a standard error.
ROUGH = 0.1
#: A rival is close if its score is within this of the best, which is odds of about 150 to 1.
CLOSE = 10


def locate(cycles: Cycles) -> tuple[CycleFit, list[list[float]]]:
    """The best fit, and for each term the periods that come close.

    Terms find their periods one at a time. Then, while it helps, each looks again beside all the others.
    """
    count, searches = len(cycles.reaches), {}
    point = cycles.at(np.array([reach.high for reach in cycles.reaches]), np.zeros(count, np.intp))
    for axis in range(count):
        searches[axis] = _search(cycles, point, axis)
        point = searches[axis][0]
    for _ in range(3 if count > 1 else 0):
        before = point
        for axis in range(count):
            searches[axis] = _search(cycles, cycles.at(point.frequencies, _with(point.sizes, axis, 0)), axis)
            point = _better(cycles, point, searches[axis][0])
        for pair in map(list, combinations(range(count), 2)):
            point = _better(cycles, point, _swapped(cycles, point, pair))
        if point is before:
            break
    return point, [_rivals(cycles, point, searches[axis], axis) for axis in range(count)]


def _rivals(cycles: Cycles, best: CycleFit, others: list[CycleFit], axis: int) -> list[float]:
    """Leaving out the same cycle, whether found again or as a harmonic."""
    known, span = best.frequencies.tolist(), cycles.reaches[axis].span
    for other in others:
        frequency = float(other.frequencies[axis])
        pairs = (sorted((frequency, each)) for each in known)
        related = any(abs(b - a * min(round(b / a), SCANNED_HARMONICS)) * span < 0.5 for a, b in pairs)
        if not related and cycles.score(other) < cycles.score(best) + CLOSE:
            known.append(frequency)
    return [1 / frequency for frequency in known[len(best.frequencies) :]]


def _better(cycles: Cycles, point: CycleFit, rival: CycleFit) -> CycleFit:
    return rival if cycles.score(rival) < cycles.score(point) - 0.1 else point


def _with(values: Vector, axis: int, value: float) -> Vector:
    return np.where(np.arange(len(values)) == axis, value, values)


def _swapped(cycles: Cycles, point: CycleFit, pair: list[int]) -> CycleFit:
    """Two terms that differ in size or range may each have taken the other's cycle."""
    first, second = (cycles.reaches[axis] for axis in pair)
    if first.key != second.key or (first.basis.harmonics, first.basis.period) == (
        second.basis.harmonics,
        second.basis.period,
    ):
        return point
    frequencies = point.frequencies.copy()
    frequencies[pair] = frequencies[pair[::-1]]
    for axis in pair:
        point = _settled(cycles, frequencies, point.sizes, axis)
        frequencies = point.frequencies
    return point


def _settled(cycles: Cycles, frequencies: Vector, sizes: Indices, axis: int) -> CycleFit:
    point = cycles.refined(frequencies, sizes, ROUGH)
    size = cycles.best_size(point, axis)
    return (
        point if size == sizes[axis] else cycles.refined(point.frequencies, _with(sizes, axis, size), ROUGH)
    )


def _search(cycles: Cycles, without: CycleFit, axis: int) -> list[CycleFit]:
    """The likeliest fits that add one term to a fit without it, the best first."""
    reach, series = cycles.reaches[axis], cycles.series(without, axis)
    harmonics = min(int(cycles.most[axis]), SCANNED_HARMONICS)
    rss, edf = without.rss, cycles.edf(without)

    def rank(found: Matrix) -> Vector:
        frequency, size, gain = found
        left = np.maximum(rss - gain, 2e-3 * rss)  # The grid cannot tell apart fits any closer than this.
        return cycles.criterion(left, edf + 1 + 2 * size * len(series.envelopes)) + reach.prior(
            frequency, size
        )

    def tried(frequency: float, size: int) -> CycleFit:
        return _settled(
            cycles, _with(without.frequencies, axis, frequency), _with(without.sizes, axis, size), axis
        )

    bands = [_band_peaks(series, band, harmonics, rank) for band in reach.bands(series.times, harmonics)]
    found = np.array([peak for band in bands for peak in _distinct(band, reach.span)]).T
    rivals, to_beat = [], np.inf
    for frequency, size, gain in found[:, np.argsort(rank(found), kind="stable")].T:
        if rank(np.array([frequency, size, gain * (1 + GRID_LOSS)])) <= to_beat + CLOSE:
            rivals.append(tried(frequency, int(size)))
            # Harmonics of a very long period are nearly collinear, and the scan can overstate their gain.
            to_beat = min(to_beat, rank(np.array([frequency, size, min(gain, rss - rivals[-1].rss)])).item())
    best = min(rivals, key=cycles.score)
    if cycles.most[axis] > harmonics:  # The scan saw too few harmonics to judge the multiples of a period.
        multiples = best.frequencies[axis] * np.array([1 / 3, 1 / 2, 2])
        rivals += [tried(f, int(cycles.most[axis])) for f in multiples if reach.low <= f <= reach.high]
    return sorted(rivals, key=cycles.score)


def _band_peaks(series: Series, band: Band, harmonics: int, rank: Callable[[Matrix], Vector]) -> Matrix:
    if band.rows is None:
        return peaks(series, band.low, band.high, harmonics, rank, PEAKS_KEPT)
    # The best peaks of a stretch are broad, so each is scanned again on all the rows.
    stretch = series.within(band.rows)
    broad = peaks(stretch, band.low, band.high, harmonics, rank, PEAKS_KEPT)
    half = 0.5 / stretch.span
    found = np.hstack(
        [
            peaks(series, max(band.low, f - half), min(band.high, f + half), harmonics, rank, PEAKS_KEPT)
            for f, *_ in list(_distinct(broad, stretch.span))[:3]
        ]
    )
    return found[:, np.argsort(rank(found))]


def _distinct(found: Matrix, span: float) -> Iterator[tuple[float, float, float]]:
    """The first few peaks, as (frequency, harmonics, gain), but none that an earlier one stands for."""
    seen: list[float] = []
    for frequency, size, gain in found.T.tolist():
        if len(seen) < PEAKS_REFINED and all(abs(frequency - other) * span * size > 0.3 for other in seen):
            seen.append(frequency)
            yield frequency, size, gain
