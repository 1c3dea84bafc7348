"""How the density of the response at a quantile differs from row to row, on which its errors depend."""

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch, RowValues
from basisfit.loop.job import Job
from basisfit.noise.correlation import Correlation
from basisfit.noise.quantile import Residuals, Spread
from basisfit.noise.varying import fit_level
from basisfit.search.noise.screen import varying_inputs
from basisfit.search.noise.suspects import LEAST_ROWS

#: The rows beyond a quantile have a say of their own if they are no more than this share, and this many.
TAIL, LEAST_BEYOND = 0.3, 30


def spread_about(
    job: Job, centre: RowValues, sample: Batch, correlation: Correlation | None = None
) -> Spread:
    """The level of the noise. It is judged about the middle of the rows, as a quantile's error would pass for one."""
    residuals = Residuals.of(centre, sample)
    batch, spread = residuals.batch, Spread(centre, residuals.follow_weights())
    if batch.size < LEAST_ROWS:
        return spread
    values = fresh = residuals.values / spread(batch)
    if correlation is not None:  # Correlated residuals have correlated sizes.
        order, fresh = correlation.places(batch).order(), _within(values, 0.9, 3)
        ordered = fresh[order]
        fresh[order[1:]] -= ordered[:-1] * (ordered[1:] @ ordered[:-1]) / (ordered @ ordered)
    return _with_level(job, spread, batch, values, fresh if job.asked.auto else None)


def spread_in_tail(job: Job, tau: float, curve: RowValues, spread: Spread, sample: Batch) -> Spread:
    """Where the noise changes in shape, a tail is longer in some places than the level says."""
    if min(tau, 1 - tau) > TAIL or not (job.asked.auto or job.asked.varying):
        return spread
    batch, values, _ = Residuals.of(curve, sample)
    if len(beyond := np.flatnonzero((values > 0) == (tau > 0.5))) < LEAST_BEYOND:
        return spread
    values = (values / spread(batch))[beyond]
    return _with_level(job, spread, batch[beyond], values, values)


def _with_level(job: Job, spread: Spread, batch: Batch, values: Vector, evidence: Vector | None) -> Spread:
    """That of these standardised residuals, along what the `evidence` decisively varies with, or else as asked."""
    middle, inputs = spread.centre(batch), list(job.asked.varying)
    if evidence is not None:
        inputs = varying_inputs(job.rows.recipe, batch, middle, _within(evidence, 0.9, 1))
    if not inputs:
        return spread
    level, edf = fit_level(batch, middle, _within(values, 0.98, 30) ** 2, inputs, job.survey, robust=True)
    return spread.times(level, inputs, edf / batch.size)


def _within(values: Vector, share: float, times: float) -> Vector:
    """Held to so many times the size that this share of them are under."""
    reach = times * np.quantile(np.abs(values), share, method="lower")
    return values.clip(-reach, reach)
