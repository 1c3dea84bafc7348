"""How sure the curve is at given rows."""

import math

import numpy as np

from basisfit.accumulate.dense import blocks
from basisfit.accumulate.passes import engine_for
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.errors import BasisfitError
from basisfit.model.design import Design
from basisfit.noise.loss import LOSSES
from basisfit.result.curve import Curve
from basisfit.result.estimate import Estimate


def undetermined(columns: Matrix, null: Matrix, design: Design) -> Vector:
    """Which of the points, given as columns of Φᵀ, have a value that depends on the null space."""
    tolerance = max(1e-7, 10 * design.noise())
    return np.abs(null.T @ columns).max(axis=0, initial=0) > tolerance * np.abs(columns).max(
        axis=0, initial=1
    )


def band(estimate: Estimate, batch: Batch, term: int | None = None) -> Matrix:
    """(2 × rows): the curve, or one term's centred share of it, and its variance. That is NaN if undetermined."""
    posterior = estimate.posterior()
    curve = Curve(estimate, term)
    design, columns = curve.design, curve.positions
    theta, null = estimate.theta[columns], posterior.null[columns]
    out, means = np.empty((2, batch.size)), None if term is None else estimate.facts.means[columns]
    for rows, part in blocks(batch, design.size):
        values = design.evaluate(part)
        out[1, rows] = posterior.variances(posterior.coordinates(values, part, columns, means))
        if means is not None:
            values -= means[:, None]
        out[0, rows] = theta @ values
        for gap in posterior.gaps:
            if term in (None, gap.term):
                out[1, rows] += posterior.variance * gap.variance(part)
        if null.size:
            out[1, rows][undetermined(values, null, design)] = np.nan
    return out


def leverages(estimate: Estimate, batch: Batch) -> Matrix:
    """(2 × rows): the curve, and how far it follows each row's y where the row has its full weight."""
    posterior, out = estimate.posterior(), np.empty((2, batch.size))
    for rows, part in blocks(batch, estimate.design.size):
        values = estimate.design.evaluate(part)
        spread = posterior.coordinates(values, part) * part.root_weights
        out[:, rows] = estimate.theta @ values, np.einsum("ij,ij->j", spread, spread)
    return out


def row_weights(estimate: Estimate, batch: Batch) -> Vector | None:
    """Each row's robustness weight, from 1 (full) to 0 (ignored). None for a fit by least squares."""
    if (robust := estimate.facts.robust) is None:
        return None
    size = np.abs(batch.y - engine_for(estimate.design, batch.size).curve(estimate.theta)(batch))
    return LOSSES[robust.loss].weights(size * batch.root_weights / robust.scale)


def quantile(estimate: Estimate, level: float) -> float:
    """How many standard errors each way hold this share of the probability."""
    from scipy.special import ndtri, stdtrit

    if not isinstance(level, int | float | np.floating) or not 0 < level < 1:
        raise BasisfitError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    dof = estimate.posterior().dof
    return -float(ndtri((1 - level) / 2) if math.isinf(dof) else stdtrit(dof, (1 - level) / 2))
