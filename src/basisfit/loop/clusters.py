"""The meat of the sandwich where rows share noise in clusters, in the coordinates of `sandwich.py`.

Rows may share slopes and curves as well as a level, so each cluster's own residuals speak for it. The fit takes a
share of those, which the noise model tells for each direction. A small share is made up by scaling them, as Bell and
McCaffrey (2002) do. The model fills in a large one, which is all where a cluster decides a coefficient alone.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, congruent
from basisfit.data.batch import Batch, RowValues
from basisfit.data.rows import AnyRows
from basisfit.loop.solved import Solved
from basisfit.noise.cluster import Cluster
from basisfit.noise.correlation import is_nested
from basisfit.noise.loss import LOSSES
from basisfit.result.freedom import LEAST_DOF, MOST_DOUBTS, Freedom
from basisfit.result.posterior import Posterior
from basisfit.solve.factors import common_axes

#: A direction in which the sample has less than this share counts as wholly taken.
UNSAMPLED = 1e-6
#: So many clusters at most have their own say in the degrees of freedom.
MOST_APART = 40
#: What the model fills in grows by no more than this share of itself.
MOST_EXCESS = 3.0
#: The scores keep less than this share only along the levels' own coefficients.
LEAST_KEPT = 0.01


class _Rows(NamedTuple):
    """A sample, as (rows × coordinates), with the sd of each row's noise and its cluster."""

    values: Matrix
    sd: Vector
    clusters: Indices
    #: What each adds to its cluster's total, for each unit of its value.
    sharing: Vector


def by_clusters(
    cluster: Cluster,
    solved: Solved,
    textbook: Posterior,
    witness: tuple[AnyRows, Batch, float],
    sd: RowValues,
    grams: Matrix,
) -> tuple[Matrix, Freedom]:
    """`grams` are those of the witness's rows: plain, and times `sd`."""
    (rows, sample, multiple), (seen, white) = witness, grams
    curve, robust, variance = solved.curve(0), solved.robust, textbook.variance * textbook.inflation**2
    # A random level within a cluster is one more of its rows, whose score cancels that of the level's own column.
    fixed, prior, parts = textbook.root.copy(), np.zeros_like(seen), []
    for span, penalty, columns, clusters in _nested_levels(cluster, solved, textbook, sample):
        fixed[span], prior = 0, prior + penalty * textbook.root[span].T @ textbook.root[span]
        values = textbook.root[columns] * math.sqrt(penalty * (span.stop - span.start) / len(columns))
        parts.append(_Rows(values, np.full(len(values), variance**0.5), clusters, np.zeros(len(values))))
    whole, scored = (solved.coordinates(replace(textbook, root=root)) for root in (textbook.root, fixed))

    def stacked(batch: Batch) -> Matrix:
        roots = batch.root_weights * multiple**0.5
        values, residuals = whole(batch) * roots, (batch.y - curve(batch)) * batch.root_weights
        if robust is not None:
            residuals *= (
                LOSSES[robust.found.loss].weights(np.abs(residuals) / robust.found.scale) / robust.mean_slope
            )
        scores = (scored(batch) * roots if parts else values) * residuals
        return np.vstack([values * sd(batch), scores, values, np.ones(batch.size)])

    found = cluster.sums(rows, stacked)
    (shared, scores, totals), counts = np.hsplit(found.sums[:, :-1], 3), found.sums[:, -1]
    model = (1 - cluster.white) * shared.T @ shared + cluster.white * white + variance * prior

    thinning, deviations = counts.sum() / sample.size, sd(sample)
    values = (whole(sample) * sample.root_weights).T * math.sqrt(thinning * multiple)
    sharing = deviations * math.sqrt((1 - cluster.white) * thinning)
    parts.append(_Rows(values, deviations * cluster.white**0.5, cluster.places(sample).series, sharing))
    sampled = _Sampled.of(parts)
    kept, axes, duals = sampled.kept(np.eye(len(seen)) - seen - prior, variance, model)

    # From here on the coordinates are along those axes.
    filled = (1 - kept).clip(0) ** 2
    scores = scores @ axes * np.sqrt(np.where(kept > 1, 1 / kept.clip(1), 2 - kept))
    means = shared @ axes * np.sqrt(1 - cluster.white + cluster.white / counts)[:, None]
    model, own, between = congruent(model, axes), scores.T @ scores, means.T @ means
    within = (1 - between.diagonal() / (model.diagonal() + 1e-300)).clip(0)
    taken = float(np.sum(np.vecdot(totals, totals) / counts))
    if prior.any():  # The model then has a cluster's levels differ freely, though they may be alike.
        within = variance * np.vecdot(axes.T @ prior, axes.T) * (kept > LEAST_KEPT)
        between, taken = np.diag(within), float(within.sum())
    elif cluster.levelled:
        between[:] = 0
    louder = 1 + within * _excess(own.diagonal(), model.diagonal(), within, filled)
    roots = np.sqrt(filled * louder)
    meat = congruent(own + model * np.outer(roots, roots), duals.T) - variance * prior

    # What the model fills in keeps a variance from nearing 0, so the scores count for less than their share.
    scattered = (1 - filled / louder) ** 2
    # It knows what lies between the clusters from as many of them as the fit has left it.
    modelled = congruent(between, (duals * (1 - scattered**2) ** 0.25).T)
    modelled /= math.sqrt(max(len(counts) - taken, LEAST_DOF))
    doubts = sampled.doubts(axes * np.sqrt(scattered / np.sqrt(kept.clip(0.5, 1))), duals)
    stack = np.vstack([*doubts, modelled])
    return meat, Freedom(duals @ duals.T, stack, len(doubts), textbook.dof)


def _excess(own: Vector, model: Vector, within: Vector, filled: Vector) -> float:
    """By what share the scores of comparisons within clusters exceed the model, as serial noise there makes them.

    Those that it fills in are taken to do the same, though a few cannot speak for many.
    """
    weights, due = (within * (1 - filled)) ** 2, (1 - filled) * model
    found = weights @ (own - due) / (weights @ (due * within) + 0.05 * (1 + filled @ within))
    return float(np.clip(found, 0, MOST_EXCESS))


def _nested_levels(
    cluster: Cluster, solved: Solved, textbook: Posterior, sample: Batch
) -> list[tuple[slice, float, Indices, Indices]]:
    """For each random term whose levels lie within clusters: its span, penalty, sampled columns and their clusters."""
    found, clusters = [], cluster.places(sample).series
    for each in () if textbook.random is None else textbook.random.components:
        factors = solved.learned.design.of_term(each.term).factors()
        shape = [len(levels.levels) for levels in factors.values()]
        cells = np.ravel_multi_index([f.codes(sample.values[key]) for key, f in factors.items()], shape)
        if math.prod(shape) == each.stop - each.start and is_nested(cells, clusters):
            cells, firsts = np.unique(cells, return_index=True)
            found.append((slice(each.start, each.stop), each.penalty, each.start + cells, clusters[firsts]))
    return found


class _Sampled(NamedTuple):
    """The sample, a cluster at a time. Its noise under the model has a root with the rows of `white` and `shared`."""

    values: Matrix
    white: Matrix
    shared: Matrix
    spans: list[slice]

    @staticmethod
    def of(parts: list[_Rows]) -> "_Sampled":
        joined = [np.concatenate(each) for each in zip(*parts, strict=True)]
        order = np.argsort(joined[2], kind="stable")
        values, sd, clusters, sharing = (each[order] for each in joined)
        starts = np.unique(clusters, return_index=True)[1]
        shared = np.add.reduceat(values * sharing[:, None], starts)
        return _Sampled(values, values * sd[:, None], shared, list(map(slice, starts, [*starts[1:], None])))

    def kept(self, penalty: Matrix, variance: float, model: Matrix) -> tuple[Vector, Matrix, Matrix]:
        """The share of the noise's variance that the scores keep, along axes where both are uncorrelated."""
        values, white, shared, spans = self
        noise = white.T @ white + shared.T @ shared
        # A sample has more or less of each direction than its share, and may lack a rare level altogether.
        inverse = np.linalg.inv(values.T @ values + penalty + UNSAMPLED**2 * np.eye(len(model)))
        # A cluster's score is its noise, less its Gram matrix times the error of the fit.
        lost, errors = values @ inverse, values @ congruent(noise + variance * penalty, inverse) / 2
        for rows, total in zip(spans, shared, strict=True):
            lost[rows] = (
                np.outer(lost[rows] @ total, total)
                + np.linalg.multi_dot([lost[rows], white[rows].T, white[rows]])
                - np.linalg.multi_dot([errors[rows], values[rows].T, values[rows]])
            )
        lost = values.T @ lost
        kept, axes, duals = common_axes(noise - lost - lost.T, noise + UNSAMPLED * model)
        return kept.clip(0), axes, duals

    def doubts(self, axes: Matrix, duals: Matrix) -> list[Matrix]:
        """The part of the noise along these axes that each of the weightiest clusters has, and the rest as one."""
        white, shared = self.white @ axes, self.shared @ axes
        sizes = np.add.reduceat(np.vecdot(white, white), [rows.start for rows in self.spans])
        sizes += np.vecdot(shared, shared)
        apart, rest = np.split(np.argsort(-sizes), [min(MOST_APART, MOST_DOUBTS // axes.size)])
        found = [
            white[self.spans[g]].T @ white[self.spans[g]] + np.outer(shared[g], shared[g]) for g in apart
        ]
        if sizes[rest].any():
            others = white.T @ white + shared.T @ shared - sum(found)
            found.append(others * np.linalg.norm(sizes[rest]) / sizes[rest].sum())
        return [congruent(each, duals.T) for each in found]
