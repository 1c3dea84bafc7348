"""Which of many groups may have noise that is correlated or of varying level, and so need an ordinary fit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.search.noise.suspects import LEAST_ROWS

#: Up to this many groups, each is examined by an ordinary fit.
FEW = 50
#: Of more, all beyond this many standard deviations are, if over a share lie beyond what chance gives 1% of them.
LENIENT = 0.8
COMMON, RARE = 0.04, 2.33
#: A faint, slow drift shows only in the sums of runs of this many rows.
RUN = 8


def surprises(residuals: Matrix, n: Indices, times: Sequence[Matrix], probes: Matrix | None) -> Vector:
    """For each group, as a normal deviate: the most that its neighbours are alike or that its level varies.

    `residuals` are (groups × rows), and 0 beyond each group's n. `times` are the inputs in whose order rows may
    lie. `probes` are the sizes' projections on orthonormal columns but the constant, where a level is sought.
    """
    found, squares = np.zeros(len(n)), np.vecdot(residuals, residuals) + 1e-300
    # The first rows tell whether it is worth a look. One of them may be out of place.
    steps = [np.diff(each[:, : LEAST_ROWS * 3 // 4]) for each in times]
    ordered = np.any([np.minimum((s > 0).sum(axis=1), (s < 0).sum(axis=1)) <= 1 for s in steps], axis=0)
    if np.any(ordered):
        runs = np.add.reduceat(residuals, np.arange(0, residuals.shape[1], RUN), axis=1)
        for values, count in ((residuals, n), (runs, n / RUN * (n >= RUN * LEAST_ROWS))):
            products, own = np.vecdot(values[:, 1:], values[:, :-1]), np.vecdot(values, values)
            found = np.where(ordered, np.maximum(found, alike_surprise(products, own, count, 1 / n)), found)
    if probes is not None and len(probes):
        found = np.maximum(found, level_surprise(probes, squares, n))
    return np.where(n >= LEAST_ROWS, found, -np.inf)


def alike_surprise(products: Vector, squares: Vector, count: Any, taken: Any) -> Vector:
    """From the sums of neighbours' products and of squares of `count` values. A fit lowers their ratio by `taken`."""
    return (products / (squares + 1e-300) + taken) * np.sqrt(count)


def level_surprise(probes: Matrix, squares: Vector, n: Any) -> Vector:
    dof, statistic = len(probes), np.sum(probes**2, axis=0) * n / ((1 - 2 / math.pi) * squares)
    return (np.cbrt(statistic / dof) - 1 + 2 / (9 * dof)) / math.sqrt(2 / (9 * dof))


def suspected(surprises: Vector) -> Vector:
    """Among thousands of groups some look odd by chance, so one alone must then look odder to be decisive."""
    count = len(surprises)
    if count <= FEW:
        return np.isfinite(surprises)
    if np.mean(surprises > RARE) > COMMON:
        return surprises > LENIENT
    return surprises > max(LENIENT, math.sqrt(4 * math.log(count / 20)))
