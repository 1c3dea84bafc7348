"""The bounded sample of rows from which a correlation is estimated."""

from collections.abc import Callable

import numpy as np

from basisfit.data.batch import Batch
from basisfit.data.recipe import label_key
from basisfit.data.survey import Survey
from basisfit.model.terms import Formula
from basisfit.noise.correlation import Correlation, Places, is_nested, series_numbers

#: Of more rows than a survey's sample, about this many are taken in stretches, and as many spread over the rest.
STRETCH_ROWS, STRETCHES, LEAST_SERIES = 4_000, 8, 40


def correlated_sample(survey: Survey, formula: Formula, correlation: Correlation) -> Batch:
    """In order. It holds neighbours, which show a short memory, and rows far apart, which show a long one.

    Series that lie within a factor's levels are drawn and ordered a level at a time, as one that was alone in its
    level would lose its mean to that.
    """
    sample = _drawn(survey, correlation.places)
    series = correlation.places(sample).series
    keys = [label_key(basis.inputs[0]) for basis in formula.bases() if basis.reads == "label"]
    holding = [
        key
        for key in keys
        if len(survey.levels[key]) >= LEAST_SERIES
        and is_nested(series, sample.values[key].codes)
        and (series_numbers(sample.values[key]) != series).any()
    ]
    if not holding:
        return sample[correlation.places(sample).order()]
    key = max(holding, key=lambda key: len(survey.levels[key]))

    def by_level(batch: Batch) -> Places:
        return correlation.places(batch)._replace(series=series_numbers(batch.values[key]))

    sample = _drawn(survey, by_level)
    return sample[np.lexsort((*correlation.places(sample)[::-1], by_level(sample).series))]


def _drawn(survey: Survey, places_of: Callable[[Batch], Places]) -> Batch:
    sample = survey.sample
    if sample.size < survey.n:
        places, share = places_of(sample), STRETCH_ROWS / survey.n
        timed, count = np.ptp(places.times) > 0, len(np.unique(places.series))
        of_series = min(1.0, max(2 * share, LEAST_SERIES / count))
        starts = np.quantile(places.times, (np.arange(STRETCHES) + 0.3) / STRETCHES)
        length = np.ptp(places.times) * share / of_series / STRETCHES

        def chosen(batch: Batch) -> list[Batch]:
            series, times = places_of(batch)
            taken = batch.lots() < (1 if timed else 2) * share / of_series
            if timed:
                taken |= (times - starts[starts.searchsorted(times, "right") - 1] < length) & (
                    times >= starts[0]
                )
            return [batch[np.flatnonzero(taken & (series / 2.0**64 <= of_series))]]

        def merge(a: list[Batch], b: list[Batch]) -> list[Batch]:
            return a + b if sum(part.size for part in a) < 10 * STRETCH_ROWS else a  # Times may be bunched.

        drawn = Batch.join(survey.rows.reduce(chosen, merge, "Sampling"))[: 10 * STRETCH_ROWS]
        sample = drawn if drawn.size > STRETCH_ROWS / 4 else sample
    return sample
