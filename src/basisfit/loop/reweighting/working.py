"""A family's rows as weighted least squares sees them from a curve η (Nelder and Wedderburn 1972)."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch, RowValues
from basisfit.loop.job import Job
from basisfit.loop.reweighting.barrier import Barrier
from basisfit.loop.reweighting.blur import Blur
from basisfit.noise.families import Family
from basisfit.noise.varying import with_trials

#: A row's weight times its residual is its score, whatever the weight, so all of these have one fixed point.
#: "expected" weights give the textbook covariance, and "observed" ones are Newton's method. "tempered" ones
#: are for choices: as expected, but a few very unlikely rows cannot pass for more noise in all the others.
Information = Literal["expected", "observed", "tempered"]

#: A tempered row has no more χ² than the largest of: this, this share of the rows, this multiple of its deviance.
LEAST_CAP, CAP_SHARE, CAP_DEVIANCES = 30.0, 0.02, 3.0
#: Where the likelihood is not concave, an observed weight keeps this share of the expected one.
LEAST_OBSERVED = 0.05


@record
class Working:
    """Turns rows into working rows. It holds none, as it is sent to wherever those are."""

    family: Family
    curve: RowValues
    information: Information
    n: int
    blur: Blur | None = None
    #: The rows keep their own weights as an input, for a noise model.
    keeps_trials: bool = False
    barrier: Barrier | None = None

    def __call__(self, batch: Batch) -> Batch:
        return self.at(batch, self.curve(batch))

    def at(self, batch: Batch, eta: Vector, least_factor: float = 0.0) -> Batch:
        working = self._working(batch)
        residuals, weights = working(eta)
        if self.information == "tempered":
            self._temper(batch.y, eta, residuals, weights)
        elif self.information == "observed" and not self.family.is_canonical:
            ratios = np.maximum(self._observed(working, eta) / weights, LEAST_OBSERVED)
            residuals, weights = residuals / ratios, weights * ratios
        if self.blur is not None:
            # Observed weights already have whatever would make a factor more than 1.
            most = 1 if self.information == "observed" else math.inf
            factors = np.clip(self.blur.factors(batch), least_factor, most)
            residuals, weights = residuals / factors, weights * factors
        if self.barrier is not None:
            residuals, weights = self.barrier.added_to(batch.y, eta, residuals, weights)
        residuals += eta
        rows = with_trials(batch) if self.keeps_trials else batch
        return replace(rows, y=residuals, weights=batch.weighted(weights))

    def deviances(self, batch: Batch, eta: Vector) -> Vector:
        """Of each row, with its weight. Twice its score is how fast that falls with η."""
        nodes = [(eta, 1.0)] if self.blur is None else self.blur.at_nodes(batch, eta)
        found = np.asarray(sum(share * self.family.deviances_at(batch.y, each) for each, share in nodes))
        return batch.weighted(found if self.barrier is None else found + self.barrier.deviances(batch.y, eta))

    def _working(self, batch: Batch) -> Callable[[Vector], tuple[Vector, Vector]]:
        """The family's residuals and weights at any η."""
        if self.blur is None:
            return partial(self.family.working, batch.y)
        return partial(self.blur.working, self.family, batch)

    def _temper(self, y: Vector, eta: Vector, residuals: Vector, weights: Vector) -> None:
        squares, cap = weights * residuals * residuals, max(LEAST_CAP, CAP_SHARE * self.n)
        if len(far := np.flatnonzero(squares > cap)):
            deviances = self.family.deviances(y[far], self.family.mean(eta[far]))
            ratios = np.maximum(squares[far] / np.maximum(CAP_DEVIANCES * deviances, cap), 1)
            residuals[far] /= ratios
            weights[far] *= ratios

    def _observed(self, working: Callable[[Vector], tuple[Vector, Vector]], eta: Vector) -> Vector:
        """How fast the score falls with η. It only sets the length of a step, so a difference will do."""
        step = 1e-5 if self.family.link.unitless else 1e-5 * np.abs(eta) + 1e-300
        for _, edge in self.family.edges:
            step = np.minimum(step, 1e-2 * np.abs(eta - edge) + 1e-300)
        below, above = (np.multiply(*working(eta + each)) for each in (-step, step))
        return (below - above) / (2 * step)


def working_job(job: Job, working: Working, sample: Batch, eta: Vector, known_scale: bool) -> Job:
    """Least squares on the working rows, given η on the survey's sample."""
    survey = replace(job.survey.working(working, working.at(sample, eta)), counts=working.family.discrete)
    skewed = working.family.link.unitless and math.isfinite(working.family.support[0])
    return replace(job.with_rounds(known_scale=known_scale, skewed=skewed), survey=survey, family=None)


def between(first: RowValues, second: RowValues, share: float) -> Callable[[Batch], Vector]:
    """The curve that lies this share of the way to the second."""
    return lambda batch: (1 - share) * first(batch) + share * second(batch)
