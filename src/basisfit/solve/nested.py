"""Scoring nested models, all from one factorisation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, upper_triangle
from basisfit.solve.likelihood import allowing_scatter

#: What is left of a column, as a share of it, once it counts as a combination of the others.
DEPENDENT = 1e-12


@dataclass(frozen=True)
class Criterion:
    """BIC, with a cost for each coefficient that rises as the rows run out. Lower is better."""

    n: int
    #: A residual sum of squares that is nothing but rounding. Exact fits tie on it, and the smallest wins.
    floor: float
    known_scale: bool = False

    def __call__(self, rss: Any, edf: Any) -> Any:
        n, rss, cost = self.n, np.maximum(rss, 0) + self.floor, max(math.log(self.n), 3) * edf
        estimated = n * np.log(rss / n) + n + cost * n / np.maximum(n - edf, 1e-6)
        return (
            allowing_scatter(rss - self.floor + cost, estimated, rss > n) if self.known_scale else estimated
        )


def leading_fits(matrix: Matrix, least: float) -> tuple[Vector, Vector]:
    """Fit the last column by the first 0, 1, 2, … others: each fit's residual sum of squares, and which
    columns are independent of those before. What is left of a column must be longer than `least` to count.
    """
    size = matrix.shape[1] - 1
    # A trace of ridge keeps a dependent column from taking a direction at random.
    ridge = np.maximum(DEPENDENT * np.linalg.norm(matrix[:, :-1], axis=0), least)
    triangle = upper_triangle(np.vstack([matrix, np.diag(np.append(ridge, 0))]))
    rss = np.cumsum(triangle[::-1, -1] ** 2)[::-1]
    return rss, np.abs(triangle.diagonal()[:size]) > 100 * ridge


@dataclass(frozen=True, eq=False)
class Nest:
    """Least squares on [Φ y], where column j belongs to a model only if its sizes reach levels[:, j]."""

    #: Any matrix whose columns have the dot products of those of [Φ y], penalties included.
    matrix: Matrix
    levels: Indices
    #: The degrees of freedom that each column takes.
    shares: Vector
    criterion: Criterion
    #: The length of a column that is nothing but rounding.
    least: float
    #: The degrees of freedom of columns that were projected out beforehand.
    taken: float = 0.0

    def along(self, axis: int, sizes: Indices) -> Vector:
        """The scores of sizes 0, 1, 2, … on one axis, with the others as they are."""
        own = self.levels[axis]
        allowed = np.flatnonzero(np.delete(self.levels <= sizes[:, None], axis, 0).all(axis=0))
        order = allowed[np.argsort(own[allowed], kind="stable")]
        rss, independent = leading_fits(self.matrix[:, np.append(order, -1)], self.least)
        edf = np.cumsum(np.append(self.taken, self.shares[order] * independent))
        ends = own[order].searchsorted(np.arange(own.max() + 1), "right")
        return self.criterion(rss[ends], edf[ends])

    def best(self) -> tuple[Indices, float]:
        """The sizes of least score, and that score."""
        largest = np.maximum(self.levels.max(axis=1), 1)
        # From below, a term that matters only beside another is missed. From above, few rows say little.
        starts = [largest] if len(largest) == 1 else [np.ones_like(largest), largest]
        return min(map(self._descend, starts), key=lambda found: found[1])

    def _descend(self, sizes: Indices) -> tuple[Indices, float]:
        sizes, axis, settled, score = sizes.copy(), 0, 0, math.inf
        while settled < len(sizes):
            scores = self.along(axis, sizes)[1:]
            settled += 1
            if len(scores) and scores.min() < score - 1e-6:
                if sizes[axis] != scores.argmin() + 1:
                    sizes[axis], settled = scores.argmin() + 1, 1
                score = float(scores.min())
            axis = (axis + 1) % len(sizes)
        return sizes, score
