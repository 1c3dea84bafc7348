"""Which of many groups may have noise that is correlated or of varying level, and so need an ordinary fit."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.expression import quoted
from basisfit.data.recipe import Recipe, label_key
from basisfit.errors import BasisfitError, held_warnings
from basisfit.fitted import Fit
from basisfit.noise.cluster import set_points
from basisfit.search.noise.screen import MOST_GROUPINGS, RUN
from basisfit.search.noise.suspects import LEAST_ROWS

#: Up to this many groups, each is examined by an ordinary fit.
FEW = 50
#: Of more, all beyond this many standard deviations are, if over a share lie beyond what chance gives 1% of them.
LENIENT = 0.8
COMMON, RARE = 0.04, 2.33
#: That needs other noise in one of so many of the oddest.
AUDITED = 20
#: In a batch of groups, the key of a list of the dates that the model does not use.
DATES_KEY = "the unused dates"


def surprises(recipe: Recipe, batch: Batch, residuals: Matrix, n: Indices, probes: Matrix | None) -> Vector:
    """For each group, as a normal deviate: the most that its neighbours are alike or that its level varies.

    `residuals` are (groups × rows) in the batch's order, and 0 beyond each group's n. `probes` are the sizes'
    projections on orthonormal columns but the constant, where a level is sought.
    """
    found, long = [], n >= RUN * LEAST_ROWS
    for ordered in _in_each_order(recipe, batch, residuals):
        found.append(_neighbours(ordered, n, n))
        if long.any():
            runs = np.add.reduceat(ordered, np.arange(0, ordered.shape[1], RUN), axis=1)
            found.append(_neighbours(runs, n / RUN * long, n))
    if probes is not None and len(probes):
        found.append(level_surprise(probes, np.vecdot(residuals, residuals) + 1e-300, n))
    return np.where(n >= LEAST_ROWS, greatest(found), -np.inf)


def greatest(surprises: Sequence[Vector]) -> Vector:
    """Of several tests. Beyond two, it is lowered so that chance takes no more groups past `RARE`."""
    return np.max(surprises, axis=0) - math.log(max(len(surprises) / 2, 1)) / (RARE + 0.5)


def _neighbours(values: Matrix, count: Vector, n: Indices) -> Vector:
    return alike_surprise(np.vecdot(values[:, 1:], values[:, :-1]), np.vecdot(values, values), count, 1 / n)


def _in_each_order(recipe: Recipe, batch: Batch, residuals: Matrix) -> Iterator[Matrix]:
    """In the order of the rows, of each date and of set points, either as a whole or within a factor."""
    shape = residuals.shape
    inputs = {name: batch.values[quoted(name)].reshape(shape) for name in recipe.number_columns}
    # The last group is the longest, so it has no padding.
    times = [
        x for name, x in inputs.items() if name in recipe.origins or set_points(np.sort(x[-1])) is not None
    ]
    times += [date.reshape(shape) for date in batch.values[DATES_KEY]]
    series = [batch.values[label_key(by)].codes.reshape(shape) for by in recipe.labels[:MOST_GROUPINGS]]
    for pair in product([None, *times], [None, *series]):
        keys = [key for key in pair if key is not None]
        yield np.take_along_axis(residuals, np.lexsort(keys), axis=1) if keys else residuals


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
