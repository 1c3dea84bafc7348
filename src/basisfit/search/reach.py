"""Which frequencies to search, and on which stretch of the data, so that the work is bounded."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from basisfit.basis.fourier import MOST_HARMONICS, Fourier
from basisfit.basis.options import period_length
from basisfit.core.arrays import EPSILON, Indices, Vector
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError

#: period="auto" reaches up to this many times the span of the data.
LONGEST = 4
#: One scan of one harmonic covers this many cycles over its stretch of the data.
SCAN_CYCLES = 200_000
#: Where there are too few rows to take a stretch of them, a scan may be this many times longer.
OVERRUN = 100
LEAST_STRETCH_ROWS = 200
#: A frequency beyond Nyquist's must raise twice the log likelihood by this much more than its alias does.
ALIAS_COST = 20.0
#: The same for twice the period with twice the harmonics, which can always fit a little more of the noise.
DOUBLING_COST = 6.0


class Band(NamedTuple):
    low: float
    high: float
    #: The stretch of the sample to scan, or None for all of it.
    rows: Indices | None


@dataclass(frozen=True)
class Reach:
    """The frequencies from `low` to `high` of one searching basis."""

    basis: Fourier
    low: float
    high: float
    span: float
    #: Half the rate of times that are evenly spaced or nearly so. Otherwise it is infinite.
    nyquist: float
    #: The times are evenly spaced exactly, but for gaps.
    even: bool

    @property
    def key(self) -> str:
        return self.basis.inputs[0].text

    def prior(self, frequency: Any, harmonics: Any) -> Any:
        """Its cost in a score. Every octave is as likely as another, and a higher one holds more peaks."""
        aliased, multiple = frequency > self.nyquist, np.log2(harmonics)
        return 2 * np.log1p(frequency * self.span) + ALIAS_COST * aliased + DOUBLING_COST * multiple

    def most_harmonics(self, period: float) -> int:
        """Beyond Nyquist's frequency, a period could be tuned to make the aliases of its harmonics fit anything."""
        if self.is_pinned(period):
            return round(self.nyquist * period)
        return max(1, int(self.nyquist * period - 0.25)) if self.even else MOST_HARMONICS

    def even_period(self, period: float) -> float | None:
        """The even number of steps that this period is within a quarter cycle of, over all the data."""
        if not self.even or (pairs := round(self.nyquist * period)) < 2:
            return None
        exact = float(f"{pairs / self.nyquist:.15g}")
        near = abs(1 / exact - 1 / period) * self.span < 0.25
        return exact if near and self.low <= 1 / exact <= self.high else None

    def is_pinned(self, period: float) -> bool:
        """Only exactly such a period can have a harmonic at Nyquist's frequency, so it is no longer free."""
        return period == self.even_period(period)

    def at_limit(self, period: float) -> bool:
        return not self.low * (1 + 1e-12) < 1 / period < self.high * (1 - 1e-12)

    def false_alarm(self, harmonics: int, pvalue: float) -> float:
        """The chance that noise gives as good a fit anywhere in the range, from the expected number of such peaks."""
        if not 0 < pvalue < 1:
            return pvalue
        roughness = math.sqrt(-math.log(pvalue) * (harmonics + 1) * (2 * harmonics + 1) / 6)
        return -math.expm1(math.log1p(-pvalue) - pvalue * (self.high - self.low) * self.span * roughness)

    def __str__(self) -> str:
        return f"between {1 / self.high:.4g} and {1 / self.low:.4g}"

    def bands(self, times: Vector, harmonics: int) -> Iterator[Band]:
        """Many cycles of a short period fit in a short stretch, where fewer frequencies tell its peaks apart."""
        cycles = SCAN_CYCLES * 3 / (harmonics * (harmonics + 2))
        low, length, rows = self.low, self.span, None
        while (self.high - low) * length > 2 * cycles:
            shorter = max(length / 8, cycles / (self.high - low))
            stretch = _densest(times, shorter)
            if len(stretch) < LEAST_STRETCH_ROWS:
                break
            yield Band(low, low := low + cycles / length, rows)
            length, rows = shorter, stretch
        if (self.high - low) * length > OVERRUN * cycles and self.basis.period != "auto":
            raise BasisfitError(
                f"{self.basis} would search {(self.high - self.low) * self.span:,.0f} cycles over the span of "
                f"{self.key}, and the limit is {OVERRUN * cycles:,.0f}. "
                "Raise the shortest period, or use fewer harmonics."
            )
        high = min(self.high, low + OVERRUN * cycles / length)
        if low < self.nyquist < high:
            # The many aliases must not crowd out the frequency that they stand for.
            yield Band(low, low := self.nyquist, rows)
        yield Band(low, high, rows)


def _densest(times: Vector, length: float) -> Indices:
    order = np.argsort(times)
    ends = times[order].searchsorted(times[order] + length, "right")
    start = int(np.argmax(ends - np.arange(len(times))))
    return order[start : ends[start]]


def reach_of(basis: Fourier, survey: Survey, times: Vector) -> Reach:
    """`times` are those of a sample of the rows."""
    (x,) = basis.inputs
    first, last = survey.ranges[x.text]
    span, rounding = last - first, 8 * EPSILON * max(abs(first), abs(last))
    gaps = np.diff(np.sort(times))
    gaps = gaps[gaps > rounding]
    if len(gaps) < 3:
        raise BasisfitError(
            f"the data identify no period for {basis}: {x} has fewer than 4 distinct values. Give the period."
        )
    lattice = _lattice(gaps, rounding)
    nyquist = 0.5 / lattice if lattice else math.inf
    if isinstance(basis.period, tuple):
        shortest, longest = (period_length(end, x, survey) for end in basis.period)
        if not shortest < longest:
            raise BasisfitError(f"in {basis}, the range must run from a shorter period to a longer one.")
        low, high = 1 / longest, 1 / shortest
        if lattice:  # One whole zone between multiples of Nyquist's frequency holds an alias of every other.
            high = min(high, (low // nyquist + 2) * nyquist)
    else:
        # Uneven times resolve cycles far shorter than their usual gap. With many rows that is too much work.
        quartile, median = np.quantile(gaps, [0.25, 0.5]) * len(times) / survey.n
        low, high = 1 / (LONGEST * span), min(nyquist, max(1 / median, min(5 / quartile, 2e4 / span)))
        high = min(high, max(10 * survey.n, 2e4) / span)
    return Reach(basis, low, high, span, min(nyquist, _rough_nyquist(gaps)), bool(lattice))


def _lattice(gaps: Vector, rounding: float) -> float | None:
    """The step of which every gap is a multiple, if there is one."""
    for parts in range(1, 11):
        multiples = np.rint(gaps / (gaps.min() / parts))
        step = float(gaps.sum() / multiples.sum())
        if np.abs(gaps - multiples * step).max() <= 1e-4 * step + rounding:
            return step
    return None


def _rough_nyquist(gaps: Vector) -> float:
    """For times that are evenly spaced but for some jitter and gaps, as the first of each month is."""
    multiples = gaps / np.quantile(gaps, 0.25)
    single = np.abs(multiples - 1) < 0.35
    step = float(gaps[single].mean()) if single.any() else math.inf
    near = (np.abs(gaps / step - np.rint(gaps / step)) < 0.2) & (gaps > step / 2)
    return 0.5 / step if near.mean() > 0.85 else math.inf
