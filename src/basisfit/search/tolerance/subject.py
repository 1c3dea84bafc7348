"""What a curve must come close to."""

import math
from dataclasses import field, replace
from typing import NamedTuple

import numpy as np

from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.errors import held_warnings
from basisfit.loop.job import Job, Options
from basisfit.loop.largest import largest_residual, least_largest
from basisfit.loop.solved import Solved
from basisfit.loop.systems.sparse import Sparse, solve_banded
from basisfit.model.terms import Formula
from basisfit.search.smooths import solve_smooths
from basisfit.search.tolerance.poles import is_rational, with_poles

#: The highest degree, or the most harmonics, that are tried on a table.
MOST_NESTED = 100
#: A curve swings if it bows between two rows this many times as far as their cubic spline does nearby, beyond
#: this share of the range of y.
SWING, SLIGHT = 10, 0.01


class Trial(NamedTuple):
    job: Job
    solved: Solved
    #: The largest error.
    error: float
    #: Some places, with the error at each.
    places: Batch
    errors: Vector
    #: The curve strays far between the rows.
    swings: bool = False


@record
class Subject:
    """A table. A function is another kind, which makes its own rows."""

    job: Job
    #: A lone spline is solved by the banded system, which is quick but gives no standard errors.
    hasty: bool = field(default=True, kw_only=True)

    def solve(self, job: Job, formula: Formula) -> Solved:
        formula = with_poles(job, formula) if is_rational(formula) else formula
        with held_warnings():
            if not self.hasty or (solved := solve_banded(job, formula)) is None:
                return solve_smooths(job, formula)
            return least_largest(job, solved) if job.loss.minimax else solved

    def final(self, trial: Trial) -> Trial:
        """Finished, by the systems that a fit of its formula would use."""
        careful = replace(self, hasty=False)
        return careful.finished(
            careful.rough(trial.solved.formula) if isinstance(trial.solved, Sparse) else trial
        )

    def most_size(self, basis: Basis) -> int:
        return min(basis.most_size(self.job.survey), 1_000_000 if basis.smooth else MOST_NESTED)

    def values(self, key: str) -> Vector | None:
        """The distinct values of an input, if there is nothing to fit between them."""
        return self.job.survey.distinct(key)

    def rough(self, formula: Formula) -> Trial:
        """A trial that spares the costly steps: least squares stands in for loss="max"."""
        return self._trial(
            self.job.with_options(loss=Options().loss) if self.job.loss.minimax else self.job, formula
        )

    def finished(self, rough: Trial, goal: float | None = None) -> Trial:
        """Given a `goal`, it need only go far enough to tell whether that is met."""
        decided = goal is not None and rough.error <= goal and self.job.rows.recipe.weights is None
        return self._trial(self.job, rough.solved.formula) if self.job.loss.minimax and not decided else rough

    def least_error(self, rough: Trial) -> float:
        """What finishing it could reach at best. No residual is largest below the root mean square."""
        if not self.job.loss.minimax:
            return rough.error
        return math.sqrt(rough.solved.solution.rss / rough.job.survey.total_weight)

    def explain(self, best: Trial) -> None:
        """Refuse with the cause, if it can be found, when even the best trial falls short."""

    def _trial(self, job: Job, formula: Formula) -> Trial:
        solved, sample = self.solve(job, formula), job.survey.sample
        errors = sample.y - solved.fitted(sample)
        error = float(np.abs(errors).max()) if sample.size == job.survey.n else largest_residual(job, solved)
        solved = replace(solved, largest=error)
        return Trial(job, solved, error, sample, errors, self._swings(solved))

    def _swings(self, solved: Solved) -> bool:
        """Whether a curve of one input strays far between its rows."""
        if self._corridor is None:
            return False
        middles, chords, widths = self._corridor
        return bool((np.abs(solved.fitted(middles) - chords) > widths + SWING * (solved.largest or 0)).any())

    @cached_property
    def _corridor(self) -> tuple[Batch, Vector, Vector] | None:
        """The middle of each gap between rows, their mean y, and how far from that a curve may be."""
        from scipy.interpolate import make_interp_spline
        from scipy.ndimage import maximum_filter1d

        sample, (low, high) = self.job.survey.sample, self.job.response_range
        if len(sample.values) != 1 or self.job.survey.levels:
            return None
        ((key, x),) = sample.values.items()
        x, places = np.unique(x, return_inverse=True)
        if len(x) < 4:
            return None
        y = np.bincount(places, sample.y) / np.bincount(places)
        middles, chords = x[:-1] + np.diff(x) / 2, (y[:-1] + y[1:]) / 2
        bows = maximum_filter1d(np.abs(make_interp_spline(x, y)(middles) - chords), 5)
        return (
            Batch({key: middles}, len(middles)),
            chords,
            SWING * bows + SLIGHT * (high - low) + 1e-9 * abs(high),
        )
