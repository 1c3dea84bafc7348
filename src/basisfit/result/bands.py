"""How sure the curve is at given rows."""

from typing import NamedTuple

import numpy as np

from basisfit.accumulate.dense import blocks
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.tails import two_sided
from basisfit.data.batch import Batch
from basisfit.noise.loss import LOSSES
from basisfit.result.curve import Curve
from basisfit.result.curve.condensed import condensed
from basisfit.result.estimate import Estimate
from basisfit.result.functionals import Functional, errors, freedoms, variances
from basisfit.result.scale import can_undo, scale_of, sigma_rates

#: With more degrees of freedom than this, their number hardly moves Student's t.
MANY_DOF = 1_000
#: A variance that is found by subtraction may come out at 0, and an interval loses more by one that is too small than
#: it gains by one too large. With this much of its error added, a line's 95% interval covers 93% at worst.
ALLOWANCE = 0.45


class Width(NamedTuple):
    """How many standard errors each way an interval has."""

    usual: float
    #: The curve and the level, where some rows' variances rest on few levels, clusters or noisy rows.
    uneven: tuple[Curve, float] | None = None

    def half(self, batch: Batch, variances: Vector, noise: Vector | float = 0.0) -> Vector:
        """Half the interval, given the variances of the curve and of any noise that it allows for."""
        if self.uneven is None:
            return self.usual * np.sqrt(variances + noise)
        from scipy.special import stdtrit

        curve, level = self.uneven
        dofs = freedoms(Functional.at(curve, batch), noise)
        half = stdtrit(dofs, (1 + level) / 2) * np.sqrt(variances + noise)
        # With very few degrees of freedom, Student's t can fall faster than noise raises the variance.
        return np.maximum(half, self.half(batch, variances)) if np.any(noise) else half


def standard_errors(curve: Curve, batch: Batch) -> Vector:
    """Of the curve at each row. NaN where the data do not determine it."""
    return np.sqrt(variances(Functional.at(curve, batch)))


def noise_variances(estimate: Estimate, batch: Batch) -> Vector:
    """Of a new observation at each row. Rows without weights have the one that the fitted rows shared.

    Rows that lack a column on which the level depends, as in a plot, have the mean level.
    """
    if batch.weights is None and estimate.facts.common_weight is None and sigma_follows_curve(estimate):
        return stated_variances(estimate, Curve(estimate)(batch))
    weights = (estimate.facts.common_weight or 1.0) if batch.weights is None else batch.weights
    posterior = estimate.posterior()
    variance, level = posterior.variance + ALLOWANCE * posterior.variance_error, posterior.level
    if level is not None and level.reads(batch):
        return variance * level.variances(batch, Curve(estimate).for_rows(batch.size)(batch)) / weights
    return np.broadcast_to(variance / weights, batch.size)


def sigma_follows_curve(estimate: Estimate) -> bool:
    """Whether sigma is a number, or computed from the response alone as sqrt(N) is. Then any new row's is known."""
    stated, left = estimate.recipe.computed_weights, estimate.left_side
    if not estimate.recipe.sigma or stated is None:
        return False
    return set(stated.columns) <= set(left.columns) and (left.operation == "column" or can_undo(estimate))


def stated_variances(estimate: Estimate, values: Vector) -> Vector:
    """Of observations at these values of the left side, where `sigma_follows_curve`."""
    stated, original = estimate.recipe.computed_weights, scale_of(estimate, "original").undone(values)
    assert stated is not None
    sigma = stated.evaluate(dict.fromkeys(stated.columns, original))
    return np.broadcast_to((sigma * sigma_rates(estimate, values)) ** 2, values.shape)


def leverages(estimate: Estimate, batch: Batch) -> Matrix:
    """(2 × rows): the curve, and how far it follows each row's y where the row has its full weight."""
    if condensed(estimate) is not estimate:  # An interpolant follows every row.
        return np.array([Curve(estimate)(batch), np.ones(batch.size)])
    posterior, out = estimate.posterior(), np.empty((2, batch.size))
    if posterior.levels is not None:
        curve = Curve(estimate)
        for rows, part in blocks(batch, estimate.width):
            coordinates, unspanned = errors([Functional.at(curve, part)], posterior)
            out[:, rows] = curve(part), part.weighted(np.sum(coordinates**2, axis=0) + unspanned)
        return out
    for rows, part in blocks(batch, max(posterior.root.shape)):
        values = estimate.design.evaluate(part)
        spread = posterior.coordinates(values, part) * part.root_weights
        out[:, rows] = estimate.theta @ values, np.einsum("ij,ij->j", spread, spread)
    return out


def row_weights(estimate: Estimate, batch: Batch) -> Vector | None:
    """Each row's robustness weight, from 1 (full) to 0 (ignored). None for a fit by least squares."""
    if (robust := estimate.facts.robust) is None:
        return None
    size = np.abs(batch.y - Curve(estimate).for_rows(batch.size)(batch))
    return LOSSES[robust.loss].weights(size * batch.root_weights / robust.scale)


def quantile(estimate: Estimate, level: float) -> float:
    """How many standard errors each way hold this share of the probability."""
    return two_sided(level, estimate.posterior().dof)


def pointwise_width(curve: Curve, level: float) -> Width:
    usual, posterior = quantile(curve.estimate, level), curve.estimate.posterior()
    uneven = posterior.dof and posterior.random and posterior.random.spread.diagonal().max() > 2 / MANY_DOF
    return Width(usual, (curve, level) if uneven or posterior.freedom else None)
