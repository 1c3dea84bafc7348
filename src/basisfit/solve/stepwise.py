"""Choosing a few columns of a dictionary by extended BIC (Chen and Chen 2008).

Column j of the dictionary is `design @ dictionary[:, j]`: a combination of well-conditioned functions.
Raw powers of an x far from the origin are all but parallel, so projecting one on another would leave only
rounding. Their combinations are graded, though, and Gaussian elimination keeps every grade accurate. So the
span of a set of columns is always found by elimination first, and only then measured on the data.
"""

import math

import numpy as np

from basisfit.core.arrays import EPSILON, Matrix, Vector, upper_triangle
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.solve.doubt import Doubt, akaike_weights
from basisfit.solve.likelihood import allowing_scatter

#: The search goes on for this many additions that do not help, since columns may only help together.
PATIENCE = 10
MOST_CHOSEN = 300
#: Rivals are found by adding or removing one of this many columns, from each of this many of the likeliest.
CHANGES, VISITS = 5, 12


@record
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


@record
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

    def doubt(self, chosen: tuple[int, ...]) -> Doubt:
        """From the sets of columns near the `chosen` one that fit about as well."""
        own = _Submodel(self, chosen)
        if own.rss <= self.least_residual**2:
            return Doubt(np.zeros((len(self.dictionary), 0)), 0.0, {chosen: 1.0})
        # A milder cost than the search's, since an effect too faint to be chosen still biases the curve.
        cost = 2 + math.log(self.dictionary.shape[1])

        def score(model: _Submodel) -> float:
            return float(self.misfit(model.rss, len(model.chosen))) + cost * len(model.chosen)

        found, waiting = {chosen: own}, [own]
        for _ in range(VISITS):
            if not waiting:
                break
            model = waiting.pop()
            larger = model.additions()[:CHANGES] if len(model.chosen) < self.most else []
            near = [{*model.chosen} ^ {column} for column in larger + model.removals()[:CHANGES]]
            for columns in sorted({tuple(sorted(each)) for each in near} - found.keys()):
                waiting.append(found.setdefault(columns, _Submodel(self, columns)))
            waiting.sort(key=score, reverse=True)
        weights = akaike_weights(np.array([score(model) for model in found.values()]))
        noise = 1.0 if self.known_scale else math.sqrt(own.rss / max(self.n - len(chosen), 0.5))
        parts = [
            own.gap_to(model, noise) * math.sqrt(w) for model, w in zip(found.values(), weights, strict=True)
        ]
        root = upper_triangle(np.hstack(parts).T).T
        return Doubt(
            root, float(np.sum((self.design @ root) ** 2)), dict(zip(found, weights.tolist(), strict=True))
        )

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
            model = model.without(model.removals()[0])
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
        columns = self.additions()
        return _Submodel(self.search, (*self.chosen, columns[0])) if columns else None

    def additions(self) -> list[int]:
        """The columns that would add something, the most helpful first."""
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
        new = new[:, usable] / lengths[usable]
        left = self.residual[:, None] - new * (self.residual @ new)
        scores = search.misfit(np.einsum("ij,ij->j", left, left), len(self.chosen) + 1) + search.costs[usable]
        return np.flatnonzero(usable)[scores.argsort(kind="stable")].tolist()

    def removals(self) -> list[int]:
        """Its columns, the one that would be missed least first."""
        if not self.chosen:
            return []
        root = (
            self.span.inverse
            / np.abs(self.span.inverse).max(axis=1, keepdims=True)
            @ np.linalg.inv(self.triangle)
        )
        losses = (root @ (self.search.y @ self.directions)) ** 2 / np.sum(root**2, axis=1)
        scores = (
            self.search.misfit(self.rss + losses, len(self.chosen) - 1) - self.search.costs[list(self.chosen)]
        )
        return [self.chosen[j] for j in scores.argsort(kind="stable")]

    @cached_property
    def root(self) -> Matrix:
        """The functions that give `directions`."""
        return self.span.basis @ np.linalg.inv(self.triangle)

    def gap_to(self, other: "_Submodel", noise: float) -> Matrix:
        """As functions: how far its curve is from this one in units of the noise, and its directions beyond these."""
        y, overlap = self.search.y, self.directions.T @ other.directions
        distance = (other.root @ (y @ other.directions) - self.root @ (y @ self.directions)) / noise
        return np.column_stack([distance, other.root - self.root @ overlap])

    def without(self, column: int) -> "_Submodel":
        return _Submodel(self.search, tuple(each for each in self.chosen if each != column))
