"""Fitting one correlation to the residuals, in its simplest form and in the fuller ones."""

import math
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.noise.correlation import Correlation
from basisfit.noise.memories import rivals
from basisfit.noise.serial import Serial
from basisfit.noise.varying import Level, robust_variance
from basisfit.search.noise.likelihood import Evidence, Likelihood, correlated_sample, few_series
from basisfit.search.noise.signal import despiked
from basisfit.search.noise.suspects import Seen

#: A correlation must raise twice the log likelihood by this much, and multiply some variance by this much.
DECISIVE, MATERIAL = 7.0, 1.25
#: A correlation that is decisive by less than this may be a curve with a few sharp bends.
CLOSE_CALL = 24.0
#: A fuller form could pass for any slow curve, so it pays for each degree of freedom that it takes from one:
#: this much if that doubles the variance of the noise.
TAKEN_COST = 1.2
#: Under a robust loss, rows beyond this many of their own scales have no say in the correlation.
OUTLYING = 3.5


class Correlated(NamedTuple):
    """A sample of the rows, fitted again under one correlation."""

    seen: Seen
    #: Each row's relative noise level.
    sd: Vector
    likelihood: Likelihood
    found: Evidence
    dof: float

    @property
    def correlation(self) -> Correlation:
        assert self.found.correlation is not None
        return self.found.correlation

    @property
    def gain(self) -> float:
        return self.likelihood.gain(self.found)

    @property
    def is_decisive(self) -> bool:
        return self.gain > DECISIVE and self.likelihood.inflation(self.found) > MATERIAL

    def pattern(self) -> Vector:
        """What its curve leaves, glitches aside."""
        return despiked(self.likelihood.residuals(self.found))

    def innovations(self, residuals: Vector | None = None) -> Vector:
        """Of its own residuals, unless others are given."""
        residuals = self.likelihood.residuals(self.found) if residuals is None else residuals
        return self.correlation.whitened(residuals[None], self.likelihood.gaps)[0][0]


def correlated_as(
    job: Job, solved: Solved, correlation: Correlation, level: Level | None, rival: Correlated | None = None
) -> Correlated:
    """The search is given up if it is unlikely to gain half of what a `rival` has."""
    seen = Seen.of(solved, few_series(solved, correlation, correlated_sample(job.survey, correlation)))
    sd = np.ones(seen.batch.size) if level is None else np.sqrt(level.variances(seen.batch, seen.curve))
    if solved.robust is not None:
        squares = (seen.residuals / sd) ** 2
        usual = np.flatnonzero(squares <= OUTLYING**2 * robust_variance(squares))
        seen, sd = seen.at(usual), sd[usual]
    gaps = correlation.places(seen.batch).gaps()
    if not job.asked.auto and np.isinf(gaps).all() and seen.batch.size == job.survey.n:
        raise BasisfitError(
            f'in noise="{correlation}", no two rows share a series or cluster. Check the column.'
        )
    likelihood = Likelihood.of(solved, job.formula, seen.batch, gaps, seen.residuals, sd)
    to_beat = 0.0 if rival is None else rival.likelihood.independent.score - rival.found.score
    bar = likelihood.independent.score - to_beat / 2 if to_beat > 2 * CLOSE_CALL else math.inf
    return Correlated(seen, sd, likelihood, *likelihood.best(correlation, bar))


def fullest_form(simple: Correlated) -> Correlated:
    """With the form of serial correlation that suits the rows best."""
    best, score, likelihood = simple, simple.found.score, simple.likelihood
    if isinstance(line := simple.found.correlation, Serial):
        for rival in rivals(line, likelihood.gaps):
            found, dof = likelihood.best(rival, score - rival.cost)
            before, after = simple.found.fit, found.fit
            louder = min(max(before.misfit.precision / after.misfit.precision - 1, 0), 2)
            own = found.score + rival.cost + TAKEN_COST * louder * max(before.edf - after.edf, 0)
            if own < score:
                best, score = simple._replace(found=found, dof=dof), own
    return best
