"""An interpolant as one function. It has too many to write out at each row, and no errors that need them apart."""

from dataclasses import replace

import numpy as np

from basisfit.core.lazy import Lazy
from basisfit.model.design import Design, Piece
from basisfit.result.estimate import Estimate


def condensed(estimate: Estimate) -> Estimate:
    """The same curve. Any but an interpolant's is returned as it is."""
    spaces, theta = estimate.design.spaces, estimate.theta
    if len(spaces) != 1 or (summed := spaces[0].summed(theta)) is None:
        return estimate
    none = np.empty((1, 0))
    return replace(
        estimate,
        coef=np.ones(1),
        names=tuple(summed.coding().names),
        design=Design((summed,), (Piece(0, (0,), (slice(0, 1),)),)),
        theta=np.ones(1),
        facts=replace(estimate.facts, means=np.array([estimate.facts.means @ theta])),
        posterior=Lazy(lambda: replace(estimate.posterior(), root=none, coef_root=none, null=none)),
    )
