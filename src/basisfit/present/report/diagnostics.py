"""What the residuals say about a fit, in plain words."""

import math

import numpy as np
from scipy.special import chdtr, ndtri

from basisfit.core.arrays import EPSILON, Vector
from basisfit.present.report.finding import FALSE_ALARMS, Finding
from basisfit.present.report.patterns import Leftovers
from basisfit.present.report.unusual import unusual_rows
from basisfit.present.scene import Scene, Seen

LEAST_CORRELATION, LEAST_FOR_CORRELATION = 0.15, 10
#: The scatter may differ from sigma by this factor before that matters.
LEAST_MISMATCH = 1.1

#: Of a run of residuals: the first, the last, Σ rᵢ², and Σ rᵢ rᵢ₊₁. None for no rows.
Run = tuple[float, float, float, float] | None


def diagnose(scene: Scene) -> list[Finding]:
    if scene.sample is None:
        return [
            Finding("Residuals", "unchecked", "A loaded fit has no rows. Give them to report with data=.")
        ]
    if np.abs(scene.sample.residuals).max() <= 1000 * EPSILON * np.abs(scene.sample.batch.y).max():
        text = "The curve passes through every row, so the residuals hold nothing to check."
        return [Finding("Residuals", "unchecked", text)]
    leftovers = Leftovers.of(scene)
    findings = [leftovers.pattern(), leftovers.spread(), _serial(scene, leftovers), *unusual_rows(scene)]
    return [*findings, _noise_level(scene)] if scene.estimate.facts.weighting == "sigma" else findings


def _serial(scene: Scene, leftovers: Leftovers) -> Finding:
    topic, count, order = "Serial correlation", len(leftovers.residuals), "row"
    if scene.streams:
        run, count = scene.reduce(_run_of, _joined), scene.n
    elif scene.sampled:
        return Finding(
            topic, "unchecked", "The fit's sample holds no neighbouring rows. Give data= to report."
        )
    else:
        residuals = leftovers.residuals
        dates = [each for each in leftovers.directions if each.variable and each.variable.origin]
        if len(dates) == 1 and len(np.unique(dates[0].values)) == count:
            residuals, order = residuals[np.argsort(dates[0].values)], dates[0].label
        run = _run(residuals)
    if run is None or count < LEAST_FOR_CORRELATION or run[2] == 0:
        return Finding(topic, "unchecked", f"This needs {LEAST_FOR_CORRELATION} rows.")
    correlation, chance = run[3] / run[2], -ndtri(FALSE_ALARMS / 2) / math.sqrt(count)
    # A curve that follows ordered rows leaves neighbours a little opposed, by up to edf / dof.
    opposed = scene.estimate.edf / max(scene.estimate.n - scene.estimate.edf, 1)
    text = f"The correlation of the residuals from one {order} to the next is {correlation:.2f}"
    if correlation > max(chance, LEAST_CORRELATION):
        return Finding(
            topic,
            "look",
            f"{text}. Either the model misses a trend or a cycle, or neighbours share their noise. Then the "
            f"standard errors are too small, by a factor of roughly {_understated(correlation)}, and a "
            "smoothness chosen from the data follows the noise.",
        )
    if correlation + opposed < -max(chance, LEAST_CORRELATION):
        return Finding(
            topic, "look", f"{text}, so they zigzag. Look for something that alternates between rows."
        )
    return Finding(topic, "fine", f"{text}, which is no cause for concern.")


def _understated(correlation: float) -> str:
    """By how much first-order autoregressive noise widens the standard error of a mean."""
    factor = math.sqrt((1 + correlation) / max(1 - correlation, 1e-4))
    return f"{factor:.1f}" if factor < 10 else "10 or more"


def _run(residuals: Vector) -> Run:
    if not len(residuals):
        return None
    return residuals[0], residuals[-1], float(residuals @ residuals), float(residuals[1:] @ residuals[:-1])


def _run_of(seen: Seen) -> Run:
    return _run(seen.weighted) if seen.batch.size else None


def _joined(a: Run, b: Run) -> Run:
    return a or b if a is None or b is None else (a[0], b[1], a[2] + b[2], a[3] + a[1] * b[0] + b[3])


def _noise_level(scene: Scene) -> Finding:
    estimate, topic = scene.estimate, "Size of sigma"
    ratio, below = estimate.residual_sd, float(chdtr(estimate.n - estimate.edf, estimate.facts.rss))
    text = f"The scatter about the curve is {ratio:.3g} times what sigma says"
    if min(below, 1 - below) < FALSE_ALARMS / 2 and not 1 / LEAST_MISMATCH < ratio < LEAST_MISMATCH:
        cause = "the model misses something, or sigma is too small" if ratio > 1 else "sigma is too large"
        return Finding(topic, "look", f"{text}, so {cause}. The standard errors take sigma at its word.")
    return Finding(topic, "fine", f"{text}, which is near enough to 1.")
