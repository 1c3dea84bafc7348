"""What the rows say of a family's fitted curve: its deviance, its likelihood and their dispersion."""

import math
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.tails import tail
from basisfit.data.batch import Batch
from basisfit.loop.reweighting.scoring import Round, Scoring
from basisfit.noise.families import Family
from basisfit.noise.families.protocol import total, total_by_value

#: Overdispersion is adopted if it is this improbable by chance, and multiplies the variance by this much.
DECISIVE, MATERIAL = 0.01, 1.05


class Totals(NamedTuple):
    deviance: float
    #: Of the constant mean.
    null_deviance: float
    saturated: float
    #: χ², less the part of it that follows from the residuals' skewness (Dean 1992), over the rows that can vary.
    adjusted_squares: float
    varying_rows: float
    largest_residual: float

    def shows_overdispersion(self, n: int, edf: float) -> bool:
        """Sparse counts give χ² itself a long tail, which the adjusted sum has much less of."""
        dof = self.varying_rows * (1 - edf / n)
        squares = self.adjusted_squares - (n - self.varying_rows) * (1 - edf / n)
        return dof >= 1 and squares > MATERIAL * dof and tail(squares, dof, math.inf) < DECISIVE


def totals_of(scoring: Scoring, last: Round) -> Totals:
    family, average = last.family, scoring.job.survey.mean

    def summarise(batch: Batch, eta: Vector) -> Vector:
        mean = family.mean(eta)
        residuals = batch.y - mean
        squares = (batch.weighted(residuals) - family.skewness(mean)) * residuals / family.variance(mean)
        return np.array(
            [
                total(family.deviances(batch.y, mean), batch),
                total_by_value(lambda y: family.deviances(y, average), batch),
                family.saturated(batch),
                squares.sum(),
                _varying_rows(family, batch),
                np.abs(residuals).max(initial=0),
            ]
        )

    def merge(a: Vector, b: Vector) -> Vector:
        return np.append(a[:-1] + b[:-1], max(a[-1], b[-1]))

    return Totals(*scoring.summed(last, summarise, merge).tolist())


def _varying_rows(family: Family, batch: Batch) -> float:
    """A single trial has no variance but the one that its mean gives it."""
    if math.isinf(family.support[1]):
        return batch.size
    return 0.0 if batch.weights is None else float(np.maximum(1 - 1 / batch.weights, 0).sum())
