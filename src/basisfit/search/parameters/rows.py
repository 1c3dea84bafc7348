"""The rows that the search sees."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.basis.parametric import Parametric
from basisfit.core.arrays import Matrix
from basisfit.data.batch import Batch
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.data.survey import Survey
from basisfit.loop.job import Job

#: Narrow bins are even, and are used unless one of them holds over this share of the weight.
NARROW_BINS, MOST_IN_A_BIN = 2**14, 0.005
#: Without them, a count is judged on a sample of this many rows.
COUNTING_ROWS = 40_000
#: A point of `through` counts as this many times all the rows, and an end of the range as this share of one.
POINT_WEIGHT, END_WEIGHT = 100.0, 1e-12


class SearchRows(NamedTuple):
    #: In the order of the first input.
    batch: Batch
    #: Their share of the weight of all the rows.
    share: float
    #: They are all the rows, with their own weights and no others.
    whole: bool


def search_rows(job: Job, bases: Sequence[Parametric]) -> SearchRows:
    survey, noise, counting = job.survey, job.noise, any(basis.sizing() for basis in bases)
    waves = any(basis.least().outline(survey, True).template.has_waves for basis in bases)
    if waves or (counting and noise) or (batch := _binned(survey)) is None:
        batch = survey.draw(COUNTING_ROWS) if counting and survey.n > SAMPLE_ROWS else survey.sample
    share, whole = float(np.sum(batch.root_weights**2)) / survey.total_weight, batch.size == survey.n
    if (
        counting and noise is not None and noise.level is not None
    ):  # Or the noisiest rows would ask for components.
        batch, whole = (
            replace(batch, weights=noise.variance * (batch.root_weights / noise.sd(batch)) ** 2),
            False,
        )
    added = [] if batch.size == survey.n else [_ends(batch, survey, bases)]
    if job.points is not None:
        heavy = np.full(job.points.batch.size, POINT_WEIGHT * np.sum(batch.root_weights**2))
        added.append(replace(job.points.batch, weights=heavy))
    if added:
        keys = set(batch.values).intersection(*(rows.values for rows in added))
        parts = [
            Batch({k: rows.values[k] for k in keys}, rows.size, rows.y, rows.root_weights**2)
            for rows in (batch, *added)
        ]
        batch, whole = Batch.join(parts), False
    return SearchRows(in_order(batch, bases[0]), share, whole)


def in_order(batch: Batch, basis: Parametric) -> Batch:
    """Sorted by the first input, so that neighbours are near and the order of the table does not matter."""
    x = batch.values[basis.inputs[0].text]
    if (x[1:] > x[:-1]).all():
        return batch
    order = x.argsort(kind="stable")
    return batch[order if np.diff(x[order]).all() else np.lexsort((batch.y, x))]


def _ends(batch: Batch, survey: Survey, bases: Sequence[Parametric]) -> Batch:
    """Rows that count for nothing at the ends of each input, where a curve such as log(x − a) must be defined too."""
    keys = list(dict.fromkeys(x.text for basis in bases for x in basis.inputs))
    ends = batch[np.array([end(batch.values[key]) for key in keys for end in (np.argmin, np.argmax)])]
    for i, key in enumerate(keys):
        ends.values[key][2 * i : 2 * i + 2] = survey.ranges[key]
    return replace(ends, weights=END_WEIGHT * ends.root_weights**2)


def _binned(survey: Survey) -> Batch | None:
    """The means of all the rows over narrow bins of their one input, if those resolve it. It costs a pass.

    Unlike a sample they keep whatever is faint or narrow, and they give all but the same optimum as the rows.
    """
    if survey.n <= 2 * NARROW_BINS or len(keys := list(survey.rows.recipe.inputs)) > 1:
        return None
    key, (low, high) = keys[0], survey.ranges[keys[0]]

    def sums(batch: Batch) -> Matrix:
        offsets = batch.values[key] - low
        bins = (offsets * ((NARROW_BINS - 1) / (high - low or 1))).astype(np.intp)
        parts = batch.weights, batch.weighted(offsets), batch.weighted(batch.y)
        return np.array([np.bincount(bins, part, NARROW_BINS) for part in parts])

    if (seen := sums(survey.preview)[0]).max() > MOST_IN_A_BIN * seen.sum():
        return None
    weights, x, y = (total := survey.rows.reduce(sums, operator.add, "Binning"))[:, total[0] > 0]
    return Batch({key: low + x / weights}, len(weights), y / weights, weights)
