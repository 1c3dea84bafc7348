"""Choosing a few columns of a dictionary by extended BIC (Chen and Chen 2008).

Column j of the dictionary is `design @ dictionary[:, j]`: a combination of well-conditioned functions.
Raw powers of an x far from the origin are all but parallel, so projecting one on another would leave only
rounding. Their combinations are graded, though, and Gaussian elimination keeps every grade accurate. So the
span of a set of columns is always found by elimination first, and only then measured on the data.
"""

import math
from dataclasses import dataclass

import numpy as np

from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.solve.likelihood import allowing_scatter

#: The search goes on for this many additions that do not help, since columns may only help together.
PATIENCE = 10
MOST_CHOSEN = 300


@dataclass(frozen=True, eq=False)
class Span:
    """What some columns span: `basis` is the columns times `inverse`, with ones at `pivots` and zeros beyond."""

    basis: Matrix
    inverse: Matrix
    pivots: Vector

    @staticmethod
    def of(columns: Matrix) -> "Span":
        size, count = columns.shape
        work, pivots = np.vstack([columns, np.eye(count)]).T.copy(), np.empty(count, np.intp)
        for j, column in enumerate(work):
            pivots[j] = pivot = np.abs(column[:size]).argmax()
            column /= column[pivot]
            work[j + 1 :] = _eliminated(work[j + 1 :], column, pivot)
        return Span(work[:, :size].T, work[:, size:].T, pivots)

    def remainders(self, columns: Matrix) -> Matrix:
        """What these columns add to the span, each scaled to at most 1."""
        work = columns.T
        for column, pivot in zip(self.basis.T, self.pivots, strict=True):
            work = _eliminated(work, column, pivot)
        return work.T / np.abs(work).max(axis=1, initial=1e-300)

    def orthonormal(self) -> Matrix:
        """A basis made by combining columns only, which keeps the grades of the rows."""
        basis = self.basis
        for _ in range(2):
            basis = basis @ np.linalg.inv(np.linalg.qr(basis, mode="r"))
        return basis


def _eliminated(rows: Matrix, row: Vector, pivot: int) -> Matrix:
    """What is left to rounding is set to zero, or it would swamp the finer grades."""
    left = rows - np.outer(rows[:, pivot], row)
    left[np.abs(left) <= 32 * EPSILON * np.abs(rows)] = 0.0
    return left


@dataclass(frozen=True, eq=False)
class Stepwise:
    """Least squares of `y` on some columns of `design @ dictionary`, which stand for `n` rows."""

    design: Matrix
    y: Vector
    dictionary: Matrix
    n: float
    #: Lengths below these are rounding: of a residual, and of a function of size 1 on the rows.
    least_residual: float
    least_column: float
    known_scale: bool

    def best(self, start: tuple[int, ...] = ()) -> tuple[int, ...]:
        """The chosen columns, in order: add, remove and exchange until none of these helps."""
        best = _Submodel(self, start)
        while True:
            found = self._pruned(self._extended(best))
            if not found.score < best.score - 1e-6:
                found = self._exchanged(best)
            if not found.score < best.score - 1e-6:
                return tuple(sorted(best.chosen))
            best = found

    def _extended(self, model: "_Submodel") -> "_Submodel":
        """Forward selection, to well past the best."""
        least, idle = model.score, 0
        while idle < PATIENCE and len(model.chosen) < self.most and model.rss > self.least_residual**2:
            if (larger := model.with_best()) is None:
                break
            model = larger
            least, idle = (model.score, 0) if model.score < least else (least, idle + 1)
        return model

    def _pruned(self, model: "_Submodel") -> "_Submodel":
        """The best model on the way down."""
        best, idle = model, 0
        while model.chosen and idle < 2 * PATIENCE:
            model = model.without(model.weakest())
            best, idle = (model, 0) if model.score < best.score else (best, idle + 1)
        return best

    def _exchanged(self, model: "_Submodel") -> "_Submodel":
        for column in model.chosen:
            other = model.without(column).with_best()
            if other is not None and other.score < model.score - 1e-6:
                model = other
        return model

    @cached_property
    def most(self) -> int:
        return int(min(self.dictionary.shape[1], MOST_CHOSEN, self.n - 1, self.n / 2 + 1))

    @cached_property
    def costs(self) -> Vector:
        """What each column must gain. Of two that fit alike, the earlier and so the simpler is the cheaper."""
        count = self.dictionary.shape[1]
        return math.log(max(self.n, 3)) + 2 * math.log(count) + 2 * np.arange(count) / count

    @cached_property
    def columns(self) -> Matrix:
        """The dictionary on the rows, each column scaled as a function of size about 1."""
        return self.design @ (self.dictionary / np.abs(self.dictionary).max(axis=0))

    def misfit(self, rss: Vector | float, count: int) -> Vector:
        """−2 log likelihood. Counting only the freedom that is left keeps near-interpolation from paying."""
        rss = np.maximum(rss, self.least_residual**2)
        left = max(self.n - count, 0.5)
        estimated = self.n * np.log(rss / left) + self.n + count * count / left * self.costs[0]
        return allowing_scatter(rss, estimated, rss > self.n) if self.known_scale else estimated


class _Submodel:
    def __init__(self, search: Stepwise, chosen: tuple[int, ...]) -> None:
        self.search, self.chosen = search, chosen
        self.span = Span.of(search.dictionary[:, list(chosen)])
        self.directions, self.triangle = np.linalg.qr(search.design @ self.span.basis)
        self.residual = self._beyond(search.y)
        self.rss = float(self.residual @ self.residual)
        self.score = float(search.misfit(self.rss, len(chosen)) + search.costs[list(chosen)].sum())

    def _beyond(self, values: Matrix) -> Matrix:
        for _ in range(2):
            values = values - self.directions @ (self.directions.T @ values)
        return values

    def with_best(self) -> "_Submodel | None":
        """With the column that helps most. None if every other is, on these rows, in the span already."""
        search = self.search
        new = self._beyond(search.columns)
        blurred = np.linalg.norm(new, axis=0) < 1e-4 * np.linalg.norm(search.columns, axis=0)
        blurred[list(self.chosen)] = False
        if blurred.any():
            new[:, blurred] = self._beyond(
                search.design @ self.span.remainders(search.dictionary[:, blurred])
            )
        lengths = np.linalg.norm(new, axis=0)
        usable = lengths > search.least_column
        usable[list(self.chosen)] = False
        if not usable.any():
            return None
        new = new[:, usable] / lengths[usable]
        left = self.residual[:, None] - new * (self.residual @ new)
        scores = search.misfit(np.einsum("ij,ij->j", left, left), len(self.chosen) + 1) + search.costs[usable]
        return _Submodel(search, (*self.chosen, int(np.flatnonzero(usable)[scores.argmin()])))

    def weakest(self) -> int:
        """The column that would be missed least."""
        root = (
            self.span.inverse
            / np.abs(self.span.inverse).max(axis=1, keepdims=True)
            @ np.linalg.inv(self.triangle)
        )
        losses = (root @ (self.search.y @ self.directions)) ** 2 / np.sum(root**2, axis=1)
        scores = (
            self.search.misfit(self.rss + losses, len(self.chosen) - 1) - self.search.costs[list(self.chosen)]
        )
        return self.chosen[scores.argmin()]

    def without(self, column: int) -> "_Submodel":
        return _Submodel(self.search, tuple(each for each in self.chosen if each != column))
