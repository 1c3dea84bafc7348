"""A spline's curves, one for each level of a factor that multiplies it, with the rest of the fit held as it is."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.accumulate.dense import Dense
from basisfit.basis.protocol import Space
from basisfit.basis.structure import Indicators, Piecewise
from basisfit.core.arrays import Indices, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch, RowValues
from basisfit.data.rows import Rows
from basisfit.loop.job import Job
from basisfit.loop.systems.direct import Direct
from basisfit.model.design import Design
from basisfit.noise.loss import NORMAL_MEDIAN
from basisfit.search.features.residuals import Residuals

#: With fewer distinct values than this, a feature cannot be told from noise.
FEWEST_VALUES = 40
#: Only this many of a factor's levels are examined, the commonest first.
MOST_LEVELS = 12
#: A robust fit measures each row from the median of this many or more, and takes it for an outlier at this many scales.
#: With fewer, ordinary rows would give way to medians, which are alike and so pass for a feature.
MEDIAN_OF, REACH = 9, 4.0
#: It takes more where outliers are so common that they would be most of that many this often, or else this many.
CHANCE_RUNS, MOST_MEDIAN_OF = 0.02, 41
#: Where the noise is louder than the fit's scale, the scale is that of this many rows around.
SCALE_OF = 64
#: Noise under this share of the spread of y counts as none.
NOISELESS = 1e-5

_Cleaner = Callable[[Batch, Vector], Vector]


@record
class Section:
    """One curve's rows. The functions of a batch go to wherever the rows are, so they hold none."""

    sampled: Residuals
    sample: Batch
    #: All its rows, unless the sample has them.
    rows: Rows | None
    key: str
    x_of: RowValues
    residuals_of: RowValues
    #: The pieces that have the spline, with their coefficients, and its share of their degrees of freedom.
    design: Design
    theta: Vector
    edf: float

    def of_all_rows(self) -> tuple[Residuals, Vector]:
        """The binned residuals, and the curve at each bin. Beyond the sample, that takes a pass."""
        left = (
            self.sampled
            if self.rows is None
            else self.sampled.of_all(self.rows, self.x_of, self.residuals_of)
        )
        places = self.sample[np.zeros(len(left.x), np.intp)]
        places.values = {**places.values, self.key: left.x}
        return left, Dense(self.design).curve(self.theta)(places)


def sections_of(job: Job, solved: Direct, margin: int, curve: RowValues, left: Vector) -> list[Section]:
    """Of the spline at this position among the design's spaces. Those with too few rows are left out.

    `curve` is the whole fit's, and `left` its residuals on the sample.
    """
    design, survey, robust = solved.learned.design, job.survey, solved.robust
    (key,), piecewise = design.spaces[margin].inputs, design.spaces[margin].structure()
    assert isinstance(piecewise, Piecewise)
    pieces, spans = zip(*[each for each in design.placed() if margin in each[0].margins], strict=True)
    theta = np.concatenate([solved.solution.theta[span] for span in spans])
    edf = float(sum(solved.solution.edf[span].sum() for span in spans))
    factors = [
        design.spaces[m] for m in dict.fromkeys(m for piece in pieces for m in piece.margins if m != margin)
    ]
    own, sections = design.restricted(pieces), []

    def x_of(batch: Batch) -> Vector:
        return piecewise.wrapped(batch.values[key])

    def residuals_of(batch: Batch) -> Vector:
        return batch.y - curve(batch)

    for keep in _levels(factors, survey.sample):
        sample = keep(survey.sample)
        if sample.size < FEWEST_VALUES:
            break
        held, residuals = residuals_of, keep(replace(survey.sample, y=left)).y
        if robust is not None:
            cleaned = _without_outliers(sample, x_of, residuals, robust.found.scale)
            held, residuals = partial(_of_batch, cleaned, residuals_of), cleaned(sample, residuals)
        least = (NOISELESS * np.abs(theta).max()) ** 2 * solved.problem.total_weight / survey.n + 1e-290
        # Most neighbours among sparse counts are equal, which shows none of their noise.
        if job.rounds.known_scale:
            least = max(least, min(1.0, solved.solution.rss / survey.n))
        sampled = replace(
            Residuals.of(x_of(sample), residuals, sample.full_weights, least), skewed=job.rounds.skewed
        )
        if len(sampled.x) >= FEWEST_VALUES:
            rows = None if survey.sample.size == survey.n else job.rows.transformed(keep)
            share = edf / math.prod(factor.size for factor in factors)
            sections.append(Section(sampled, sample, rows, key, x_of, held, own, theta, share))
    return sections


def _levels(factors: list[Space], sample: Batch) -> list[Callable[[Batch], Batch]]:
    """For each of the commonest combinations of levels, a function that keeps its rows."""
    if not factors:
        return [lambda batch: batch]

    def cells(batch: Batch) -> Indices:
        found = np.zeros(batch.size, np.intp)
        for factor in factors:
            levels = factor.structure()
            assert isinstance(levels, Indicators)
            found = found * factor.size + levels.codes(*batch.take(factor.inputs))
        return found

    def keeping(cell: int) -> Callable[[Batch], Batch]:
        return lambda batch: batch[np.flatnonzero(cells(batch) == cell)]

    seen, counts = np.unique(cells(sample), return_counts=True)
    return [keeping(cell) for cell in seen[np.argsort(-counts, kind="stable")[:MOST_LEVELS]]]


def _without_outliers(sample: Batch, x_of: RowValues, residuals: Vector, scale: float) -> _Cleaner:
    """It replaces each wild residual by the sample's running median, which follows a feature but no outlier."""
    order = np.argsort(x := x_of(sample), kind="stable")
    x, medians = x[order], _running_median(residuals[order], MEDIAN_OF, 1)
    sizes, step = np.abs(residuals[order] - medians) * sample.root_weights[order], SCALE_OF // 4
    scales = np.maximum(_running_median(sizes, SCALE_OF, step) / NORMAL_MEDIAN, scale)
    wild = (residuals[order] - medians)[sizes > REACH * np.interp(x, x[::step], scales)]
    share = max(np.count_nonzero(wild > 0), np.count_nonzero(wild < 0)) / len(x)
    if (count := _outvoting(share, len(x))) > MEDIAN_OF:
        medians = _running_median(residuals[order], count, 1)

    def cleaned(batch: Batch, residuals: Vector) -> Vector:
        middle, reach = np.interp(x_of(batch), x, medians), REACH * np.interp(x_of(batch), x[::step], scales)
        return np.where(np.abs(residuals - middle) * batch.root_weights > reach, middle, residuals)

    return cleaned


def _outvoting(share: float, n: int) -> int:
    """How many neighbours it takes for no run of outliers among n rows to be most of them by chance."""
    for count in range(MEDIAN_OF, MOST_MEDIAN_OF, 2):
        half = count // 2  # A run begins where one outlier joins as many others, and a usual row drops out.
        if n * math.comb(2 * half, half) * (share * (1 - share)) ** (half + 1) < CHANCE_RUNS:
            return count
    return MOST_MEDIAN_OF


def _of_batch(cleaned: _Cleaner, residuals_of: RowValues, batch: Batch) -> Vector:
    return cleaned(batch, residuals_of(batch))


def _running_median(values: Vector, count: int, step: int) -> Vector:
    padded = np.pad(values, (count // 2, (count - 1) // 2), "reflect")
    return np.asarray(np.median(np.lib.stride_tricks.sliding_window_view(padded, count)[::step], axis=1))
