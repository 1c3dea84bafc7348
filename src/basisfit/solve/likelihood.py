"""The Gaussian likelihood that scores every choice, whether or not the noise level is known."""

import math
from typing import Any, NamedTuple

import numpy as np

#: A known noise level is given up where a higher one raises twice the log likelihood by more than this.
DOUBT = 10.0


class Misfit(NamedTuple):
    #: −2 log likelihood, up to a constant.
    score: float
    #: 1 / σ², and 1 / its degrees of freedom if it is estimated.
    precision: float
    inverse_dof: float


def misfit(deviance: float, dof: float, known_scale: bool) -> Misfit:
    """For this weighted sum of squares, on `dof` degrees of freedom."""
    estimated = dof * math.log(deviance / dof) + dof
    score = float(allowing_scatter(deviance, estimated, deviance > dof)) if known_scale else estimated
    return (
        Misfit(score, 1.0, 0.0)
        if known_scale and score == deviance
        else Misfit(score, dof / deviance, 1 / dof)
    )


def allowing_scatter(known: Any, estimated: Any, beyond: Any) -> Any:
    """The score at a known noise level, unless the rows scatter `beyond` that and decisively prefer their own.

    Otherwise error bars that are too small would have every choice chase the noise.
    """
    return np.where(beyond, np.minimum(known, estimated + DOUBT), known)
