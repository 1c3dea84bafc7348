"""Which of many groups may have noise that is correlated or of varying level, and so need an ordinary fit."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.expression import quoted
from basisfit.data.rows import Recipe, label_key
from basisfit.errors import BasisfitError, held_warnings
from basisfit.fitted import Fit
from basisfit.noise.cluster import set_points
from basisfit.search.noise.screen import MOST_GROUPINGS, runs_one_way
from basisfit.search.noise.suspects import LEAST_ROWS

#: Up to this many groups, each is examined by an ordinary fit.
FEW = 50
#: Of more, all beyond this many standard deviations are, if over a share lie beyond what chance gives 1% of them.
LENIENT = 0.8
COMMON, RARE = 0.04, 2.33
#: That needs other noise in one of so many of the oddest.
AUDITED = 20
#: A faint, slow drift shows only in the sums of runs of this many rows.
RUN = 8
FIRST_ROWS = 25


def surprises(recipe: Recipe, batch: Batch, residuals: Matrix, n: Indices, probes: Matrix | None) -> Vector:
    """For each group, as a normal deviate: the most that its neighbours are alike or that its level varies.

    `residuals` are (groups × rows) in the batch's order, and 0 beyond each group's n. `probes` are the sizes'
    projections on orthonormal columns but the constant, where a level is sought.
    """
    found, squares = np.zeros(len(n)), np.vecdot(residuals, residuals) + 1e-300
    for groups, ordered in _along_time_lines(recipe, batch, residuals):
        runs = np.add.reduceat(ordered, np.arange(0, ordered.shape[1], RUN), axis=1)
        for values, count in ((ordered, n), (runs, n / RUN * (n >= RUN * LEAST_ROWS))):
            products, own = np.vecdot(values[:, 1:], values[:, :-1]), np.vecdot(values, values)
            np.maximum(found, alike_surprise(products, own, count, 1 / n), out=found, where=groups)
    if probes is not None and len(probes):
        found = np.maximum(found, level_surprise(probes, squares, n))
    return np.where(n >= LEAST_ROWS, found, -np.inf)


def _along_time_lines(recipe: Recipe, batch: Batch, residuals: Matrix) -> Iterator[tuple[Vector, Matrix]]:
    """For each of `time_lines`, and along set points: the groups that have it, and the residuals in its order."""
    shape = residuals.shape
    series = [batch.values[label_key(by)].codes.reshape(shape) for by in recipe.labels[:MOST_GROUPINGS]]
    for name in recipe.number_columns:
        time = batch.values[quoted(name)].reshape(shape)
        # The last group is the longest, so it has no padding.
        sorts = name in recipe.origins or set_points(np.sort(time[-1])) is not None
        for codes in [[], *([each] for each in series)]:
            keys = [time] * sorts + codes
            arranged = partial(np.take_along_axis, indices=np.lexsort(keys), axis=1) if keys else np.asarray
            times = arranged(time)
            if not keys and _is_shuffled(times[:, :FIRST_ROWS]):
                continue
            steps = np.diff(times)
            for each in codes:
                steps[np.diff(arranged(each)) != 0] = 0
            if (groups := runs_one_way((steps > 0).sum(axis=1), (steps < 0).sum(axis=1))).any():
                yield groups, arranged(residuals)


def _is_shuffled(first: Matrix) -> bool:
    """A quick look, by which every group has a good share of its steps each way."""
    steps = np.diff(first)
    return bool(np.minimum((steps > 0).sum(axis=1), (steps < 0).sum(axis=1)).min() > FIRST_ROWS / 5)


def alike_surprise(products: Vector, squares: Vector, count: Any, taken: Any) -> Vector:
    """From the sums of neighbours' products and of squares of `count` values. A fit lowers their ratio by `taken`."""
    return (products / (squares + 1e-300) + taken) * np.sqrt(count)


def level_surprise(probes: Matrix, squares: Vector, n: Any) -> Vector:
    dof, statistic = len(probes), np.sum(probes**2, axis=0) * n / ((1 - 2 / math.pi) * squares)
    return (np.cbrt(statistic / dof) - 1 + 2 / (9 * dof)) / math.sqrt(2 / (9 * dof))


def suspected(surprises: Vector, fit: Callable[[int], Fit]) -> Vector:
    """Among thousands of groups some look odd by chance, so one alone must then look odder to be decisive.

    A model that misses them all makes many look odd too. The ordinary `fit` of the oddest, by position, tells.
    """
    count = len(surprises)
    if count <= FEW:
        return np.isfinite(surprises)
    if np.mean(surprises > RARE) > COMMON and any(
        _has_other_noise(fit, each) for each in np.argsort(-surprises)[:AUDITED].tolist()
    ):
        return surprises > LENIENT
    return surprises > max(LENIENT, math.sqrt(4 * math.log(count / 20)))


def _has_other_noise(fit: Callable[[int], Fit], position: int) -> bool:
    with held_warnings(), suppress(BasisfitError):
        return fit(position).facts.noise is not None
    return False
