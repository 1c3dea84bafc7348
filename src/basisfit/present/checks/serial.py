"""Whether each residual follows the one before."""

import math

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.tails import student_quantile
from basisfit.present.checks.leftovers import Leftovers, influences
from basisfit.result.review import FALSE_ALARMS, Finding

LEAST_CORRELATION, LEAST_FOR_CORRELATION = 0.15, 10

#: Of a run of residuals: the first, the last, Σ rᵢ², and Σ rᵢ rᵢ₊₁. None for no rows.
Run = tuple[float, float, float, float] | None


def serial(leftovers: Leftovers) -> Finding:
    scene, estimate = leftovers.scene, leftovers.estimate
    name, count, order = "Serial correlation", len(leftovers.residuals), "row"
    if estimate.facts.correlated:
        return Finding(name, True, "Rows share some of their noise, and the fit allows for that.")
    if scene.streams:
        run = scene.reduce(
            lambda seen: _run(influences(estimate, seen)) if seen.batch.size else None, _joined
        )
        count = scene.n
    elif scene.sampled:
        return Finding.unchecked(
            name, "the fit's sample holds no neighbouring rows. Give data= for them all."
        )
    else:
        residuals = (
            leftovers.residuals if leftovers.levels is None else leftovers.residuals / leftovers.levels**0.5
        )
        dates = [each for each in leftovers.directions if each.variable and each.variable.origin]
        if len(dates) == 1 and len(np.unique(dates[0].values)) == count:
            residuals, order = residuals[np.argsort(dates[0].values)], dates[0].label
        run = _run(residuals)
    if run is None or count < LEAST_FOR_CORRELATION or run[2] == 0:
        return Finding.unchecked(name, f"this needs {LEAST_FOR_CORRELATION} rows.")
    correlation, chance = run[3] / run[2], student_quantile(FALSE_ALARMS, math.inf) / math.sqrt(count)
    # A curve that follows ordered rows leaves neighbours a little opposed, by up to edf / dof.
    opposed = estimate.edf / max(estimate.n - estimate.edf, 1)
    text = f"The correlation of the residuals from one {order} to the next is {correlation:.2f}"
    if correlation > max(chance, LEAST_CORRELATION):
        return Finding(
            name,
            False,
            f"{text}. Either the model misses a trend or a cycle, or the standard errors are "
            f"{_understated(correlation)} times too small. If the rows are a series, name its time as in "
            'noise="serial(t)" or noise="serial(row_number)", or noise="serial(t, by=run)" for several.',
        )
    if correlation + opposed < -max(chance, LEAST_CORRELATION):
        return Finding(
            name, False, f"{text}, so they zigzag. Look for something that alternates between rows."
        )
    return Finding(name, True, f"{text}, which is no cause for concern.")


def _understated(correlation: float) -> str:
    """By how much first-order autoregressive noise widens the standard error of a mean."""
    factor = math.sqrt((1 + correlation) / max(1 - correlation, 1e-4))
    return f"about {factor:.1f}" if factor < 10 else "over 10"


def _run(residuals: Vector) -> Run:
    return residuals[0], residuals[-1], float(residuals @ residuals), float(residuals[1:] @ residuals[:-1])


def _joined(a: Run, b: Run) -> Run:
    return a or b if a is None or b is None else (a[0], b[1], a[2] + b[2], a[3] + a[1] * b[0] + b[3])
