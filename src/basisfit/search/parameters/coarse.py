"""A few hundred rows that stand in for many while the search is wide."""

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.data.sample import sample_positions
from basisfit.search.parameters.projection import Projection

#: Bins start out equal. In each round, the worst are halved.
FIRST_BINS, ROUNDS, HALVED = 96, 6, 24
LEAST_ROWS = 400


def coarsened(fine: Projection) -> Projection:
    """Means over bins along one input, which keep faint features. Failing that, a sample. The rows are in order."""
    n, unknowns = len(fine.y), fine.limits.shape[1] + fine.linear_limits.shape[1]
    first = fine.parts[0].x[0]
    plain = all(len(p.x) == 1 and p.x[0] is first and p.multipliers is None for p in fine.parts)
    if not plain or any(part.template.has_waves for part in fine.parts):
        rows = max(LEAST_ROWS, 20 * unknowns)
        if n <= 1.5 * rows:
            return fine
        ends = [end(x) for part in fine.parts for x in part.x for end in (np.argmin, np.argmax)]
        return fine.on(np.union1d(sample_positions(n, rows), ends))
    scale = max(1, unknowns // 12)
    if n <= 1.5 * scale * (FIRST_BINS + ROUNDS * HALVED):
        return fine
    weights = np.ones(n) if fine.weights is None else fine.weights
    starts = _bins(first, fine.target / np.sqrt(weights), weights, scale)
    totals = np.add.reduceat(weights, starts)
    coarse = fine.mapped(lambda values: np.add.reduceat(values * weights, starts, axis=-1) / totals, totals)
    for part in coarse.parts:
        part.x[0][[0, -1]] = first[[0, -1]]  # Rounding must not move them.
    return coarse


def _bins(x: Vector, y: Vector, weights: Vector, scale: int) -> Indices:
    """The first row of each. Rows of one x stay together, and bins are narrow where y changes quickly."""
    n, steps = len(x), np.flatnonzero(np.diff(x, prepend=-np.inf))
    if len(steps) <= scale * (FIRST_BINS + ROUNDS * HALVED):
        return steps
    total, first, second = np.pad(
        np.cumsum([weights, weights * y, weights * y * y], axis=1), ((0, 0), (1, 0))
    )
    rows = np.append(steps, n)
    # The ends have bins of their own, since a curve must be defined there.
    edges = np.union1d(
        np.linspace(0, len(steps), scale * FIRST_BINS + 1).astype(np.intp), (1, len(steps) - 1)
    )
    for _ in range(ROUNDS):
        at = rows[edges]
        scatter = np.diff(second[at]) - np.diff(first[at]) ** 2 / (np.diff(total[at]) + 1e-9 * total[-1] / n)
        # Noise scatters too, in proportion to the rows.
        excess = scatter - np.diff(at) * np.median(scatter / np.diff(at))
        worst = np.argsort(np.where(np.diff(edges) > 1, -excess, np.inf), kind="stable")[: scale * HALVED]
        edges = np.union1d(edges, (edges[worst] + edges[worst + 1]) // 2)
    return rows[edges[:-1]]
