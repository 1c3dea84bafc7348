"""Fewer rows that stand in for many: thousands for a whole search, and hundreds while it is wide."""

import operator

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.sample import sample_positions
from basisfit.data.survey import Survey
from basisfit.search.parameters.draws import has_waves
from basisfit.search.parameters.projection import Projection

#: Bins start out equal. In each round, the worst are halved.
FIRST_BINS, ROUNDS, HALVED = 96, 6, 24
LEAST_ROWS = 400
#: Narrow bins are even, and are used unless one of them holds over this share of the weight.
NARROW_BINS, MOST_IN_A_BIN = 2**14, 0.005


def binned(survey: Survey) -> Batch | None:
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


def coarsened(fine: Projection) -> Projection:
    """Means over bins along one input, which keep faint features. Failing that, a sample. The rows are in order."""
    n, unknowns = len(fine.y), fine.limits.shape[1] + fine.linear_limits.shape[1]
    first = fine.parts[0].x[0]
    plain = all(len(p.x) == 1 and p.x[0] is first and p.multipliers is None for p in fine.parts)
    if not plain or any(has_waves(part.template.functions) for part in fine.parts):
        rows = max(LEAST_ROWS, 20 * unknowns)
        return fine if n <= 1.5 * rows else fine.on(sample_positions(n, rows))
    scale = max(1, unknowns // 12)
    if n <= 1.5 * scale * (FIRST_BINS + ROUNDS * HALVED):
        return fine
    weights = np.ones(n) if fine.weights is None else fine.weights
    starts = _bins(first, fine.target / np.sqrt(weights), weights, scale)
    totals = np.add.reduceat(weights, starts)
    return fine.mapped(lambda values: np.add.reduceat(values * weights, starts, axis=-1) / totals, totals)


def _bins(x: Vector, y: Vector, weights: Vector, scale: int) -> Indices:
    """The first row of each. Rows of one x stay together, and bins are narrow where y changes quickly."""
    n, steps = len(x), np.flatnonzero(np.diff(x, prepend=-np.inf))
    if len(steps) <= scale * (FIRST_BINS + ROUNDS * HALVED):
        return steps
    total, first, second = np.pad(
        np.cumsum([weights, weights * y, weights * y * y], axis=1), ((0, 0), (1, 0))
    )
    rows = np.append(steps, n)
    edges = np.linspace(0, len(steps), scale * FIRST_BINS + 1).astype(np.intp)
    for _ in range(ROUNDS):
        at = rows[edges]
        scatter = np.diff(second[at]) - np.diff(first[at]) ** 2 / np.diff(total[at])
        # Noise scatters too, in proportion to the rows.
        excess = scatter - np.diff(at) * np.median(scatter / np.diff(at))
        worst = np.argsort(np.where(np.diff(edges) > 1, -excess, np.inf), kind="stable")[: scale * HALVED]
        edges = np.union1d(edges, (edges[worst] + edges[worst + 1]) // 2)
    return rows[edges[:-1]]
