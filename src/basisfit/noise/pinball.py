"""The pinball loss, whose least value gives a quantile."""

from dataclasses import dataclass

import numpy as np

from basisfit.core.arrays import Vector, typical_size
from basisfit.data.batch import Batch
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.data.survey import Survey

#: The sample grows until it has this many rows beyond the quantile, up to this size.
ROWS_BEYOND, MOST_SAMPLED = 200, 100_000


@dataclass(frozen=True)
class Pinball:
    """The loss is Σ c ρ(r), where ρ(r) is τ r above the curve and (τ − 1) r below it."""

    tau: float
    #: The weights are 1 / σ², and a row counts by 1 / σ. Otherwise it counts by its weight.
    by_sigma: bool
    #: Twice the loss is multiplied by this beside the penalties, which so do not depend on the units of y.
    scale: float

    @staticmethod
    def of(tau: float, survey: Survey) -> "Pinball":
        sample, by_sigma = survey.sample, survey.rows.recipe.sigma
        middle = float(np.median(sample.y))
        spread = typical_size(sample.y - middle) or abs(middle) or 1.0
        return Pinball(tau, by_sigma, spread * (float(sample.root_weights.mean()) if by_sigma else 1.0))

    def costs(self, batch: Batch) -> Vector:
        return batch.root_weights if self.by_sigma else batch.full_weights

    def value(self, residuals: Vector) -> Vector:
        """ρ(r)."""
        return residuals * (self.tau - (residuals < 0))

    def sample(self, survey: Survey) -> Batch:
        """With rows enough on both sides of the curve."""
        size = min(MOST_SAMPLED, round(ROWS_BEYOND / min(self.tau, 1 - self.tau)))
        return survey.draw(size) if min(size, survey.n) > SAMPLE_ROWS else survey.sample
