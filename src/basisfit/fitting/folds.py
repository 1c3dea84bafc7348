"""Ways to hold rows out of a fit. A row's fold follows from the row alone, so they work on streams."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.data.batch import Batch
from basisfit.data.rows import Rows
from basisfit.data.sample import SAMPLE_ROWS, scrambled
from basisfit.data.survey import Survey

USUAL_FOLDS = 5


@dataclass(frozen=True)
class Folds:
    """Folds 0 to count − 1. Rows of a lower number are never held out."""

    count: int
    fold_of: Callable[[Batch], Indices]
    #: How the rows are predicted, to follow "the error of predicting".
    text: str
    #: Each is predicted from the earlier ones alone.
    forward: bool = False

    def held(self, rows: Rows, fold: int) -> Rows:
        return _only(rows, lambda batch: self.fold_of(batch) == fold)

    def fitted(self, rows: Rows, fold: int) -> Rows:
        allowed = np.less if self.forward else np.not_equal
        return _only(rows, lambda batch: allowed(self.fold_of(batch), fold))


def _only(rows: Rows, wanted: Callable[[Batch], Vector]) -> Rows:
    def some(batch: Batch) -> Batch:
        taken = np.flatnonzero(wanted(batch))
        return replace(batch[taken], start=batch.start, kept=batch.positions()[taken] - batch.start)

    return rows.transformed(some)


def scattered(count: int) -> Folds:
    """Each run of `count` rows gives one to each fold. The runs start at random, so as not to lock on to a cycle."""

    def fold_of(batch: Batch) -> Indices:
        run, place = np.divmod(batch.positions(), count)
        return (place + scrambled(run)) % count

    return Folds(count, fold_of, f"each of {count} folds of the rows from the others")


def forward(survey: Survey, key: str | None) -> Folds:
    """The later half in equal stretches: along this input, or else in the order of the rows."""

    def times(batch: Batch) -> Vector:
        return batch.positions() if key is None else batch.values[key]

    shares = (1 + np.arange(USUAL_FOLDS) / USUAL_FOLDS) / 2
    ends = np.quantile(survey.with_response(times).draw(SAMPLE_ROWS).y, shares, method="lower")
    order = "of the rows" if key is None else f"along {key}"
    text = f"each of the last {USUAL_FOLDS} tenths {order} from all before it"
    return Folds(USUAL_FOLDS, lambda batch: ends.searchsorted(times(batch)) - 1, text, forward=True)
