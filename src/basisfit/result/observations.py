"""Where a new observation of a family should fall: its own distribution, mixed over what the curve may be."""

from typing import Any

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.tails import tail
from basisfit.data.batch import Batch
from basisfit.errors import BasisfitError
from basisfit.result.bands import Width, noise_variances
from basisfit.result.estimate import Estimate
from basisfit.result.scale import MeanScale, Scale, scale_of

#: The curve's error is taken at this many of its quantiles where it matters beside the noise.
NODES = 24
#: It does not matter below this share of the noise's variance, at which the coverage changes by 0.1%.
NEGLIGIBLE = 0.01
MOST_BISECTIONS = 80


def check_observed(estimate: Estimate, kind: str, scale: Scale) -> None:
    if kind == "observation" and estimate.facts.quantile is not None:
        raise BasisfitError(
            "a fit of one quantile does not say where a new observation falls. For a band that holds 90% of them, "
            "fit quantile=0.05 and quantile=0.95."
        )
    if kind == "observation" and estimate.facts.family is not None and not isinstance(scale, MeanScale):
        raise BasisfitError(
            "an observation has no value on the link's scale, as 0 has no logarithm. Leave out scale=."
        )


def check_sigma(estimate: Estimate, sigma: Any) -> None:
    if sigma is not None and estimate.family != "gaussian":
        raise BasisfitError(
            f'under family="{estimate.family}" the noise follows from the mean, so sigma cannot be given. The trials '
            "of a new row go in weights=."
        )


def observation_ends(
    estimate: Estimate, batch: Batch, curve: Vector, variances: Vector, width: Width
) -> tuple[Vector, Vector]:
    """The quantiles that leave as much outside as the usual `width` does. For counts they are whole."""
    assert estimate.facts.family is not None
    family, dof = estimate.facts.family.model, estimate.posterior().dof
    beyond, ends = tail(width.usual**2, 1, dof) / 2, np.full((2, batch.size), np.nan)
    weights = np.broadcast_to(
        (estimate.facts.common_weight or 1.0) if batch.weights is None else batch.weights, batch.size
    )
    dispersions = noise_variances(estimate, batch) * weights
    with np.errstate(all="ignore"):
        shares = variances * family.working(curve, curve)[1] * weights / dispersions
    # The mixture takes the curve's error for normal, which is too narrow where that has few degrees of freedom.
    half = width.half(batch, variances)
    means_ends = np.array(scale_of(estimate, None).ends(curve - half, curve + half))
    for rows, count in ((shares <= NEGLIGIBLE, 1), (shares > NEGLIGIBLE, NODES)):
        if rows.any():
            nodes, masses = np.polynomial.hermite_e.hermegauss(count)
            means = family.mean(curve[rows] + np.sqrt(variances[rows]) * nodes[:, None])
            each, divisor = family.distribution(means, weights[rows], dispersions[rows])
            lower, upper = (
                _quantiles(each, masses / masses.sum(), share, family.discrete)
                for share in (beyond, 1 - beyond)
            )
            least, most = means_ends[:, rows] * divisor
            if family.discrete:
                least, most = np.ceil(least), np.floor(most)
            ends[:, rows] = np.minimum(lower, least) / divisor, np.maximum(upper, most) / divisor
    return ends[0] + 0.0, ends[1] + 0.0  # Adding 0 turns −0 into 0.


def _quantiles(each: Any, masses: Vector, share: float, whole: bool) -> Vector:
    """Of the mixture of a distribution's rows, which lies between those of its parts."""
    own = each.ppf(share)
    low, high = own.min(axis=0) - whole, own.max(axis=0)
    for _ in range(MOST_BISECTIONS * (len(masses) > 1)):
        wide = (low > 0) & (high > 4 * low)
        middle = np.where(wide, np.sqrt(np.abs(low * high)), (low + high) / 2)
        middle = np.ceil(middle) if whole else middle
        if (high - low <= (1 if whole else 1e-9 * np.abs(high))).all():
            break
        reached = masses @ each.cdf(middle) >= share
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
