"""What is too narrow to be a peak."""

from collections.abc import Sequence

import numpy as np

from basisfit.basis.parametric import Parametric
from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch
from basisfit.data.survey import Survey
from basisfit.noise.loss import NORMAL_MEDIAN
from basisfit.search.parameters.rows import SearchRows

#: The spacing of the rows is the mean over this many gaps, where they are closest.
GAPS = 16
#: A spike stands out by this many standard deviations, and its neighbours by under this share of its height.
#: Those of a Gaussian peak as wide as their spacing have 1/16 of it.
STANDS_OUT, SHOULDER = 4.0, 0.1


def with_spacing(basis: Parametric, survey: Survey) -> Parametric:
    """Told how far apart the rows are, if it has widths to hold to that."""
    if not basis.narrow or len(x := np.unique(survey.sample.values[basis.inputs[0].text])) < 2:
        return basis
    gaps = min(GAPS, len(x) - 1)
    return basis.spaced(float((x[gaps:] - x[:-gaps]).min()) / gaps * survey.sample.size / survey.n)


def without_spikes(rows: SearchRows, bases: Sequence[Parametric], survey: Survey) -> SearchRows:
    """The same object, if there are none or no basis would follow them."""
    labels = [key for key in survey.levels if key in rows.batch.values]
    for key in dict.fromkeys(basis.inputs[0].text for basis in bases if basis.narrow):
        if (lone := _spikes(rows.batch, key, labels)).any():
            rows = rows._replace(batch=rows.batch[np.flatnonzero(~lone)], whole=False)
    return rows


def _spikes(batch: Batch, key: str, labels: list[str]) -> Vector:
    """Which rows stand out alone, by level and then along one input."""
    order = np.lexsort([batch.y, batch.values[key], *(each.codes for each in batch.take(labels))])
    found = np.zeros(batch.size, bool)
    if batch.size < GAPS:
        return found
    x = np.pad(batch.values[key][order], 2, "reflect", reflect_type="odd")
    xs, ys = (
        np.lib.stride_tricks.sliding_window_view(v, 5).T for v in (x, np.pad(batch.y[order], 2, "reflect"))
    )
    # Each row and its two neighbours are measured from the line through the next two.
    shares = np.where(xs[4] > xs[0], (xs[1:4] - xs[0]) / (xs[4] - xs[0]), 0.5).clip(0, 1)
    before, height, after = ys[1:4] - ys[0] - shares * (ys[4] - ys[0])
    sizes = np.abs(height) * batch.root_weights[order]
    shoulders = np.array([before, after]) / height
    alone = (shoulders.mean(axis=0) < SHOULDER) & (shoulders.max(axis=0) < 4 * SHOULDER)
    found[order] = alone & (sizes > STANDS_OUT * np.median(sizes) / NORMAL_MEDIAN)
    return found
