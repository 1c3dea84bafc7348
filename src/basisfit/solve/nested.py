"""Scoring nested models, all from one factorisation."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, upper_triangle
from basisfit.core.record import record
from basisfit.solve.doubt import Steps, nested_doubt
from basisfit.solve.likelihood import allowing_scatter

#: What is left of a column, as a share of it, once it counts as a combination of the others.
DEPENDENT = 1e-12
#: A curve does not swing if it is known everywhere to within this many times the noise of one row.
STEADY = 2.0
#: This many sizes beyond the chosen one are its rivals.
RIVALS = 4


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


class LeadingFits(NamedTuple):
    """Fits of the last column of a matrix by the first 0, 1, 2, … others."""

    rss: Vector
    #: Which columns are independent of those before.
    independent: Vector
    triangle: Matrix

    def leverages(self, points: Matrix) -> Vector:
        """For each fit, the greatest at any of these further rows."""
        kept = np.flatnonzero(self.independent)
        parts = np.zeros((len(self.rss), len(points)))
        # Solving with the transpose would pivot, and lose the small leverages to the huge ones.
        parts[kept + 1] = (points[:, kept] @ np.linalg.inv(self.triangle[np.ix_(kept, kept)])).T ** 2
        return np.cumsum(parts, axis=0).max(axis=1, initial=0)


def leading_fits(matrix: Matrix, least: float) -> LeadingFits:
    """What is left of a column must be longer than `least` to count."""
    size = matrix.shape[1] - 1
    # A trace of ridge keeps a dependent column from taking a direction at random.
    ridge = np.maximum(DEPENDENT * np.linalg.norm(matrix[:, :-1], axis=0), least)
    triangle = upper_triangle(np.vstack([matrix, np.diag(np.append(ridge, 0))]))
    rss = np.cumsum(triangle[::-1, -1] ** 2)[::-1]
    return LeadingFits(rss, np.abs(triangle.diagonal()[:size]) > 100 * ridge, triangle)


class Ladder(NamedTuple):
    """Of rising sizes. One that swings between the rows has an infinite score."""

    scores: Vector
    rss: Vector
    edf: Vector
    #: The coefficient of each column, made orthogonal to those before and of length 1.
    effects: Vector


def swinging(criterion: Criterion, rss: Vector, edf: Vector, leverages: Vector) -> Vector:
    """Which of the rising sizes on the last axis are unsteady between the rows, and more so than some smaller one.

    Leverage magnifies the noise, and also the misfit that a larger size would remove. That does not
    average out over the rows, so each coefficient bears its full share.
    """
    noise = (rss[..., -1:] + criterion.floor) / max(criterion.n - edf[-1], 1)
    misfit = np.maximum(rss - rss[..., -1:] - (edf[-1] - edf) * noise, 0)
    errors = leverages * (noise + misfit / np.maximum(edf, 1))
    return errors > np.maximum(np.minimum.accumulate(errors, axis=-1) * (1 + 1e-6), STEADY**2 * noise)


@record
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
    #: Rows of Φ at places between the data. A size whose curve swings there is not chosen.
    between: Matrix | None = None

    def along(self, axis: int, sizes: Indices) -> "Ladder":
        """Sizes 1, 2, … on one axis, with the others as they are."""
        own = self.levels[axis]
        allowed = np.flatnonzero(np.delete(self.levels <= sizes[:, None], axis, 0).all(axis=0))
        order = allowed[np.argsort(own[allowed], kind="stable")]
        fits = leading_fits(self.matrix[:, np.append(order, -1)], self.least)
        edf = np.cumsum(np.append(self.taken, self.shares[order] * fits.independent))
        ends, effects = own[order].searchsorted(np.arange(1, own.max() + 1), "right"), np.zeros(len(own))
        effects[order] = (fits.triangle[:, -1] * np.sign(fits.triangle.diagonal()))[:-1] * fits.independent
        rss, edf = fits.rss[ends], edf[ends]
        scores = self.criterion(rss, edf)
        if self.between is not None and len(ends) > 1:
            scores[swinging(self.criterion, rss, edf, fits.leverages(self.between[:, order])[ends])] = np.inf
        return Ladder(scores, rss, edf, effects)

    def doubt(self, axis: int, sizes: Indices) -> Steps:
        """What having chosen the size on this axis adds to the error."""
        _, rss, edf, effects = self.along(axis, sizes)
        chosen, criterion = int(sizes[axis]) - 1, self.criterion
        if len(rss) < 2 or not rss[chosen] > criterion.floor:
            return Steps(0.0, 0 * effects)
        variance, near = rss[chosen] / max(criterion.n - edf[chosen], 1), slice(chosen + 1 + RIVALS)
        added, reached = nested_doubt(rss[near], edf[near], chosen, max(variance, criterion.known_scale))
        return Steps(added, effects * np.pad(reached, 1).take(self.levels[axis] - sizes[axis], mode="clip"))

    def best(self) -> tuple[Indices, float]:
        """The sizes of least score, and that score."""
        largest = np.maximum(self.levels.max(axis=1), 1)
        # From below, a term that matters only beside another is missed. From above, few rows say little.
        starts = [largest] if len(largest) == 1 else [np.ones_like(largest), largest]
        return min(map(self._descend, starts), key=lambda found: found[1])

    def _descend(self, sizes: Indices) -> tuple[Indices, float]:
        sizes, axis, settled, score = sizes.copy(), 0, 0, math.inf
        while settled < len(sizes):
            scores = self.along(axis, sizes).scores
            settled += 1
            if len(scores) and scores.min() < score - 1e-6:
                if sizes[axis] != scores.argmin() + 1:
                    sizes[axis], settled = scores.argmin() + 1, 1
                score = float(scores.min())
            axis = (axis + 1) % len(sizes)
        return sizes, score
