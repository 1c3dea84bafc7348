"""Whether the noise is what the user said it was."""

from basisfit.core.tails import tail
from basisfit.result.estimate import Estimate
from basisfit.result.review import FALSE_ALARMS, Finding

#: The scatter may differ from sigma by this factor before that matters.
LEAST_MISMATCH = 1.1


def stated_noise(estimate: Estimate) -> list[Finding]:
    dof, name = estimate.n - estimate.edf, "Size of sigma"
    if estimate.facts.weighting != "sigma" or dof < 0.5:
        return []
    ratio = estimate.residual_sd
    above = tail(ratio**2 * dof, dof, float("inf"))
    text = f"The scatter about the curve is {ratio:.3g} times what sigma says"
    if min(above, 1 - above) < FALSE_ALARMS / 2 and not 1 / LEAST_MISMATCH < ratio < LEAST_MISMATCH:
        cause = "the model misses something, or sigma is too small" if ratio > 1 else "sigma is too large"
        return [Finding(name, False, f"{text}, so {cause}. The standard errors take sigma at its word.")]
    return [Finding(name, True, f"{text}, which is near enough to 1.")]
