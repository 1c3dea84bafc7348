"""How a robust loss discounts rows. Throughout, z is a residual over the robust scale."""

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch
from basisfit.result.estimate import Estimate

#: Each keeps 95% of the efficiency of least squares on normal noise.
HUBER, TUKEY = 1.345, 4.685
#: A row counts as discounted when its weight is below this: beyond 2.7 scales for Huber, 2.5 for Tukey.
DISCOUNTED = 0.5


def robustness(loss: str, size: Vector) -> Vector:
    """The weight ψ(z) / z, given |z|."""
    if loss == "huber":
        return HUBER / np.maximum(size, HUBER)
    return np.square(1 - np.square(np.minimum(size, TUKEY) / TUKEY))


def influence_slope(loss: str, weights: Vector) -> Vector:
    """ψ′(z), given the weight ψ(z) / z."""
    if loss == "huber":
        return (weights == 1).astype(float)
    return 5 * weights - 4 * np.sqrt(weights)


def row_weights(estimate: Estimate, batch: Batch) -> Vector | None:
    """Each row's robustness weight, from 1 (full) to 0 (ignored). None for a fit by least squares."""
    options = estimate.facts.options
    if options.get("loss", "squared") == "squared":
        return None
    size = np.abs(batch.y - engine_for(estimate.design, batch.size).curve(estimate.theta)(batch))
    if batch.weights is not None:
        size *= np.sqrt(batch.weights)
    return robustness(options["loss"], size / options["scale"])
