"""The meat of the sandwich where rows share noise in clusters, in the coordinates of `sandwich.py`.

Rows may share slopes and curves as well as a level, so each cluster's own residuals speak for it. The model fills in
the share that the fit has taken from those, which is all where a cluster decides a coefficient alone.
"""

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch, RowValues
from basisfit.data.rows import AnyRows
from basisfit.loop.solved import Solved
from basisfit.noise.cluster import Cluster
from basisfit.noise.correlation import Columns
from basisfit.noise.loss import LOSSES

#: A direction in which the sample has less than this share counts as wholly taken.
UNSAMPLED = 1e-6
LEAST_DOF = 3.0


def by_clusters(
    cluster: Cluster,
    solved: Solved,
    rows: AnyRows,
    sample: Batch,
    columns: Columns,
    sd: RowValues,
    seen: Matrix,
) -> tuple[Matrix, float]:
    """With its degrees of freedom. `seen` is the Gram matrix of the `columns` over the `rows`."""
    curve, robust = solved.curve(0), solved.robust

    def stacked(batch: Batch) -> Matrix:
        values, residuals = columns(batch), (batch.y - curve(batch)) * batch.root_weights
        if robust is not None:
            residuals *= (
                LOSSES[robust.found.loss].weights(np.abs(residuals) / robust.found.scale) / robust.mean_slope
            )
        return np.vstack([values * sd(batch), values * residuals, values, np.ones(batch.size)])

    found = cluster.sums(rows, stacked)
    (shared, scores, totals), counts = np.hsplit(found.sums[:, :-1], 3), found.sums[:, -1]
    taken = (np.vecdot(totals, totals) / counts).clip(0, 1)
    white = _white_taken(cluster, sample, columns, sd, seen, counts.sum() / sample.size)
    meat = scores.T @ scores + (1 - cluster.white) * (shared.T * taken) @ shared + cluster.white * white
    if (spare := len(counts) - float(taken.sum())) < 1 or cluster.levelled:
        # Each cluster has a level of its own, so the residuals speak only for what is compared within clusters.
        return meat, max(float(counts.sum() ** 2 / (counts @ counts)) - 1, LEAST_DOF)
    return meat, max(min(_dof_between(totals, taken), spare), LEAST_DOF)


def _white_taken(
    cluster: Cluster, sample: Batch, columns: Columns, sd: RowValues, seen: Matrix, multiple: float
) -> Matrix:
    """What the fit takes from the scores of white noise: the sum of the squares of the clusters' Gram matrices."""
    series = cluster.places(sample).series
    order = np.argsort(series, kind="stable")
    rows, identity = sample[order], np.eye(len(seen))
    values, deviations = columns(rows).T * multiple**0.5, sd(rows)
    # A sample has more or less of each direction than its share, and may lack a rare level altogether.
    sampled = values.T @ values - seen + (1 + UNSAMPLED) * identity
    values *= np.sqrt(deviations)[:, None]
    parts = np.split(values, np.flatnonzero(np.diff(series[order])) + 1)
    squares = values.T @ np.vstack([np.linalg.multi_dot([own, own.T, own]) for own in parts])
    squares += UNSAMPLED**2 * np.mean(deviations**2) * identity
    return np.linalg.solve(sampled, np.linalg.solve(sampled, squares).T)


def _dof_between(totals: Matrix, taken: Vector) -> float:
    """Satterthwaite's, for the coefficients that compare clusters."""
    parts = totals**2 * (1 - taken)[:, None]
    shares = parts.sum(axis=0)
    return float(shares @ (shares**2 / (np.sum(parts**2, axis=0) + 1e-300)) / (shares.sum() + 1e-300))
