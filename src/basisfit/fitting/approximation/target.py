"""A function as the subject of a search: each trial samples it, and is checked between the samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from basisfit.basis.protocol import Basis, Setting
from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.expression import quoted
from basisfit.data.sample import sample_positions
from basisfit.fitting.approximation.function import Function
from basisfit.fitting.approximation.sampling import axis_for, grid, scan, subdivided
from basisfit.fitting.request import Request
from basisfit.io import open_table
from basisfit.loop.job import Job, Options
from basisfit.loop.solved import Solved
from basisfit.model.learning import count_coefficients
from basisfit.model.terms import Formula
from basisfit.result.curve import rows_at
from basisfit.search.tolerance.poles import is_rational
from basisfit.search.tolerance.smallest import smallest
from basisfit.search.tolerance.subject import Subject, Trial

#: Whatever the model, a function of one input is checked on this many even points, to find narrow features.
SCANNED = 4_096
#: Peaks of the error are followed through this many halvings of the grid's step.
CLIMBS = 6
#: In several inputs, so many of them.
MOST_PEAKS = 100
#: A rational function is fitted this many times, each with more points near the poles of the last.
POLE_ROUNDS = 3
#: Under loss="max", the peaks join the rows until they rise above them by no more than this share.
EXCESS, MOST_EXCHANGES = 1e-4, 6


@record
class Target(Subject):
    """`job` is on a first look at the function."""

    request: Request
    function: Function

    def most_size(self, basis: Basis) -> int:
        return 1_000_000

    def values(self, key: str) -> None:
        return None

    def rough(self, formula: Formula) -> Trial:
        axes = self._axes(formula := formula.mapped(self._knotted))
        for _ in range(POLE_ROUNDS if is_rational(formula) else 1):
            job = self._job(self._rows(formula, axes)).with_options(loss=Options().loss)
            solved = self.solve(job, formula)
            if is_rational(formula):
                axes = list(map(np.union1d, axes, self._axes(solved.formula)))
        points = grid(self._between(axes))
        errors = self._gaps(solved, points)
        error = float(np.abs(errors).max())
        return Trial(job, replace(solved, largest=error), error, self._batch(points), errors)

    def finished(self, rough: Trial, goal: float | None = None) -> Trial:
        """Its error is followed off the grid. Under loss="max" those peaks join the rows, as in Remez's method."""
        job, solved, formula = rough.job, rough.solved, rough.solved.formula
        axes = self._axes(formula)
        points, between = self._rows(formula, axes), self._between(axes)
        rounding, found = self._rounding, []
        minimax = self.job.loss.minimax and rough.error > 100 * rounding
        for count in range(MOST_EXCHANGES):
            if exchanged := minimax and (count or rough.error > (goal or 0)):
                job = self._job(points)
                solved = self.solve(job, formula)
            peaks, heights = self._peaks(solved, between)
            at_rows = self._errors(solved, points).max()
            found.append((error := float(max(heights.max(), at_rows) + rounding), job, solved))
            least = at_rows if exchanged else 0.0
            settled = error <= least * (1 + EXCESS) + 5 * rounding
            if not minimax or settled or (goal is not None and not least <= goal < error):
                break
            points = np.hstack([points, peaks])
        error, job, solved = min(found, key=lambda each: each[0])
        return rough._replace(job=job, solved=replace(solved, largest=error), error=error)

    def refuse_pole(self, gap: Callable[[Matrix], Vector], points: Matrix, gaps: Vector) -> None:
        """If there is one near the point of a grid where the gaps stand out the most."""
        worst, (low, high) = points[:, [np.abs(gaps - np.median(gaps)).argmax()]], self.job.response_range
        spread = max(high - low, 1e-9 * abs(high))
        self.function.refuse_pole(gap, worst, _steps(list(map(np.unique, points)), worst), spread)

    def explain(self, best: Trial) -> None:
        points = np.array(best.places.take(list(map(quoted, self.function.names))))
        self.refuse_pole(partial(self._gaps, best.solved), points, best.errors)

    @property
    def _rounding(self) -> float:
        return 4 * EPSILON * max(map(abs, self.job.response_range))

    def _knotted(self, basis: Basis) -> Basis:
        """A spline's knots must not follow the points that are chosen to suit them."""
        if not basis.singly_smooth or basis.details()["period"]:
            return basis
        edges = basis.bare().learn(self.job.survey, Setting()).landmarks(0)
        return basis.knotted(tuple(edges[1:-1].tolist()))

    def _axes(self, formula: Formula) -> list[Vector]:
        axes = [axis_for(formula, name, self.job.survey) for name in self.function.names]
        # Poles crowd towards a singularity, which is most often at an end.
        return [np.union1d(x, scan(x[0], x[-1], 256, 96)) for x in axes] if is_rational(formula) else axes

    def _rows(self, formula: Formula, axes: Sequence[Vector]) -> Matrix:
        """The grid, or an even share of it where many polynomials in three inputs would make that slow."""
        points, size = grid(axes), count_coefficients(formula, self.job.survey)
        thin = len(axes) == 3 and size > 500 and not any(basis.smooth for basis in formula.bases())
        return points[:, sample_positions(points.shape[1], 4 * size)] if thin else points

    def _between(self, axes: Sequence[Vector]) -> list[Vector]:
        """The axes of the grid on which a fit is checked."""
        finer = [subdivided(axis, 2) for axis in axes]
        if len(axes) == 1:
            return [np.union1d(finer[0], scan(finer[0][0], finer[0][-1], SCANNED))]
        return finer if len(axes) == 2 else [np.r_[each[0], each[1::2], each[-1]] for each in finer]

    def _job(self, points: Matrix) -> Job:
        return _sampled(self.request, self.function, points, self.job.options)

    def _batch(self, points: Matrix) -> Batch:
        return rows_at(self.request.recipe, dict(zip(map(quoted, self.function.names), points, strict=True)))

    def _gaps(self, solved: Solved, points: Matrix) -> Vector:
        return self.function(points) - solved.curve(points.shape[1])(self._batch(points))

    def _errors(self, solved: Solved, points: Matrix) -> Vector:
        return np.abs(self._gaps(solved, points))

    def _peaks(self, solved: Solved, axes: list[Vector]) -> tuple[Matrix, Vector]:
        """The highest local maxima of the error, each followed off the grid."""
        from scipy.ndimage import maximum_filter, minimum_filter

        points = grid(axes)
        errors = self._errors(solved, points).reshape(list(map(len, axes)))
        # Where points crowd together, rounding alone makes many maxima.
        rises = errors - minimum_filter(errors, 3, mode="constant") > min(self._rounding, errors.max() / 8)
        tops = (errors == maximum_filter(errors, 3)) & (errors >= errors.max() / 2) & rises
        tops = np.union1d(np.flatnonzero(tops), errors.argmax())
        most = 2 * solved.learned.design.size + 10 if len(axes) == 1 else MOST_PEAKS
        tops = tops[np.argsort(-errors.flat[tops])[:most]]
        starts = points[:, tops]
        return self.function.climbed(
            lambda at: self._errors(solved, at), starts, _steps(axes, starts), CLIMBS
        )


def closest(f: Callable[..., Any], box: Matrix, request: Request, options: Options) -> Trial:
    """The smallest model that the options allow, on the box of these ranges."""
    function, ranges = Function(f, request.columns, box), box.tolist()
    even = grid([np.linspace(a, b, SCANNED + 1 if len(box) == 1 else 25) for a, b in ranges])
    target = Target(_sampled(request, function, even, options), request, function)
    points = grid([scan(a, b, SCANNED) for a, b in ranges]) if len(box) == 1 else even
    target.refuse_pole(function, points, function(points))
    trial = smallest(target, options.tol)
    target.explain(trial)  # A faint pole shows only in the errors.
    return trial


def _sampled(request: Request, function: Function, points: Matrix, options: Options) -> Job:
    columns = dict(zip(function.names, points, strict=True))
    table = open_table(columns | {str(request.formula.response): function(points)})
    return replace(replace(request, table=table).surveyed(options, False), of_function=True)


def _steps(axes: Sequence[Vector], points: Matrix) -> Matrix:
    """Along each input, the longer of the grid's steps beside each of these points of it."""
    gaps = [np.pad(np.diff(axis), 1) for axis in axes]
    places = map(np.searchsorted, axes, points)
    return np.array([np.maximum(own[at], own[at + 1]) for own, at in zip(gaps, places, strict=True)])
