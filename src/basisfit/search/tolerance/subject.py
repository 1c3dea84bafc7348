"""What a curve must come close to."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Vector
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


class Trial(NamedTuple):
    job: Job
    solved: Solved
    #: The largest error. It is infinite where the model is too large for the rows.
    error: float
    #: Some places, with the error at each.
    places: Batch
    errors: Vector


@dataclass(frozen=True, eq=False)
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
        if not self.job.loss.minimax or math.isinf(rough.error):
            return rough.error
        return math.sqrt(rough.solved.solution.rss / rough.job.survey.total_weight)

    def explain(self, best: Trial) -> None:
        """Refuse with the cause, if it can be found, when even the best trial falls short."""

    def _trial(self, job: Job, formula: Formula) -> Trial:
        solved, sample = self.solve(job, formula), job.survey.sample
        errors = sample.y - solved.curve(sample.size)(sample)
        error = float(np.abs(errors).max()) if sample.size == job.survey.n else largest_residual(job, solved)
        return Trial(
            job, replace(solved, largest=error), math.inf if self._swings(solved) else error, sample, errors
        )

    def _swings(self, solved: Solved) -> bool:
        """Whether a curve of one input meets its rows only by straying far between them."""
        survey = self.job.survey
        if len(survey.sample.values) != 1 or survey.levels:
            return False
        (key,), (low, high) = survey.sample.values, self.job.response_range
        x = survey.distinct(key)
        curve = solved.curve(len(x))
        at, between = (curve(Batch({key: u}, len(u))) for u in (x, x[:-1] + np.diff(x) / 2))
        return bool((np.abs(between - (at[:-1] + at[1:]) / 2) > (high - low) / 2 + 1e-9 * abs(high)).any())
