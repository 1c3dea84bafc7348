"""Which of a large model's columns and series are fitted again for each correlation."""

from collections.abc import Iterator

import numpy as np

from basisfit.basis.kernel import kernels_among
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.sample import sample_positions
from basisfit.loop.solved import Solved
from basisfit.loop.systems.direct import Direct
from basisfit.model.design import Design
from basisfit.model.strands import Compact
from basisfit.noise.correlation import Correlation

#: With more columns than this, only those that change slowly along the series are fitted again. With more
#: penalties, only the terms that have such columns are.
MOST_COLUMNS, MOST_PENALTIES = 400, 3
#: Beside very many levels, so many of their columns are.
MOST_SERIES = 160


def refitted_columns(solved: Solved, batch: Batch, gaps: Vector, penalised: Vector) -> Vector:
    """Which columns are fitted again. The others stay as they are, since they take up little correlated noise."""
    design = solved.learned.design
    kept = np.ones(design.size, bool)
    if not solved.is_direct:
        by_levels = design.strands and isinstance(solved, Direct)
        return _beside_levels(design, batch, gaps) if by_levels else _beside_kernel(solved, batch.size)
    if design.size > MOST_COLUMNS or len(solved.learned.penalties) > MOST_PENALTIES:
        pairs = sample_positions(batch.size - 1, 500)
        pairs = pairs[np.isfinite(gaps[pairs + 1])]
        before, after = design.evaluate(batch[pairs]), design.evaluate(batch[pairs + 1])
        slow = np.sum((after - before) ** 2, axis=1) <= np.sum(after**2 + before**2, axis=1) / 2
        for span in design.spans if design.size <= MOST_COLUMNS else ():
            slow[span] = slow[span].any() or not penalised[span].any()
        kept &= slow
    return (
        kept
        if np.count_nonzero(kept & ~penalised) <= batch.size / 2 and kept.sum() <= 2 * MOST_COLUMNS
        else ~np.ones_like(kept)
    )


def formed(solved: Solved, batch: Batch, kept: Vector) -> Matrix:
    """The rows of Φᵀ that are `kept`."""
    design = solved.learned.design
    if solved.is_direct:
        return design.evaluate(batch)[kept]
    pieces = [index for index, span in enumerate(design.spans) if kept[span].any()]
    return Compact.of(design, pieces).formed(batch, kept)


def _beside_kernel(solved: Solved, rows: int) -> Vector:
    """All the terms beside a lone kernel, unless they are too large. A curve in time may have taken up most noise."""
    terms, design = solved.learned.formula.terms, solved.learned.design
    kept = np.ones(design.size, bool)
    for index in (index for index, term in enumerate(terms) if kernels_among(term)):
        kept[design.span_of(index)] = False
    return np.zeros_like(kept) if kept.all() or kept.sum() > min(2 * MOST_COLUMNS, rows) else kept


def _lasting_levels(design: Design, batch: Batch, gaps: Vector) -> Iterator[tuple[Vector, Vector]]:
    """For each strand whose levels last along a series: the columns of these rows, and the first row of each."""
    near = np.isfinite(gaps[1:])
    if near.any():  # A sample of many rows has lone ones between its stretches.
        near &= gaps[1:] <= np.median(gaps[1:][near])
    for strand in Compact.of(design).strands:
        columns, found = strand.columns(batch)
        lasting = (columns[1:] == columns[:-1])[near]
        if 2 * lasting.sum() > len(lasting):
            used, firsts = np.unique(columns[found], return_index=True)
            yield used, np.flatnonzero(found)[firsts]


def _beside_levels(design: Design, batch: Batch, gaps: Vector) -> Vector:
    """Of very many levels, those of these rows that last along a series. They take up much of its noise."""
    others, kept = Compact.of(design).columns, np.zeros(design.size, bool)
    kept[others] = len(others) <= MOST_COLUMNS
    for used, _ in _lasting_levels(design, batch, gaps):
        kept[used] = len(used) <= MOST_SERIES
    return kept


def few_series(solved: Solved, correlation: Correlation, batch: Batch) -> Batch:
    """Of rows in order, as many series, or as much of one, as can have their own levels fitted again."""
    if solved.is_direct or not (strands := len((design := solved.learned.design).strands)):
        return batch
    gaps, most = correlation.places(batch).gaps(), MOST_SERIES // strands
    if len(starts := np.flatnonzero(np.isinf(gaps))) > most:
        batch, gaps = batch[: starts[most]], gaps[: starts[most]]
    lasting = (firsts for _, firsts in _lasting_levels(design, batch, gaps))
    if len(firsts := np.sort(max(lasting, key=len, default=starts[:0]))) <= most:
        return batch
    fullest = np.argmax(firsts[most:] - firsts[:-most])
    return batch[firsts[fullest] : firsts[fullest + most - 1]]
