"""Whether the right share of the rows lies below a quantile curve, everywhere."""

import math

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.tails import tail
from basisfit.present.checks.leftovers import Leftovers
from basisfit.result.review import FALSE_ALARMS, Finding

#: With many rows, departures too small to matter are significant too. This share of the lesser tail does matter.
LEAST_GAP = 0.25


def share_below(leftovers: Leftovers, tau: float) -> Finding:
    """In all, and in each fifth or level of each input. A row on the curve counts for whichever side is short."""
    name = "Share below the curve"
    if leftovers.estimate.facts.correlated:
        return Finding.unchecked(
            name, "noise that rows share leaves runs of its own, which the fit allows for."
        )
    residuals, y = leftovers.sample.residuals, leftovers.sample.batch.y
    on = np.abs(residuals) <= 1e-7 * np.median(np.abs(residuals)) + 1e-11 * np.abs(y)
    below, places = (residuals < 0) & ~on, [("", np.ones(len(y), bool))]
    overall = _nearest_share(below, on, tau)
    places += [
        (f" where {each.label} is {place}", inside)
        for each in leftovers.directions
        for place, inside in each.groups()
    ]
    shares = [
        (_nearest_share(below[inside], on[inside], tau), int(inside.sum()), text) for text, inside in places
    ]
    statistic, share, where = max(
        (_deviance(share, count, tau) * (abs(share - tau) > LEAST_GAP * min(tau, 1 - tau)), share, text)
        for share, count, text in shares
    )
    if tail(statistic, 1, math.inf) >= FALSE_ALARMS / len(places):
        return Finding(name, True, f"It is {100 * overall:.3g}%, and near {100 * tau:g}% along every input.")
    return Finding(
        name,
        False,
        f"{100 * share:.3g}% of the rows{where} lie below the curve, in place of {100 * tau:g}%. Let it bend more: a "
        "higher degree, a spline, a product of terms or a smaller penalty.",
    )


def _nearest_share(below: Vector, on: Vector, tau: float) -> float:
    return float(np.clip(tau, below.mean(), (below | on).mean()))


def _deviance(share: float, count: int, tau: float) -> float:
    """Of a binomial share. It is nearer to χ² in a tail than Pearson's statistic is."""
    return 2 * count * sum(p * math.log(p / q) for p, q in ((share, tau), (1 - share, 1 - tau)) if p > 0)
