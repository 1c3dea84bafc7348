"""Whether the noise is what the user said it was."""

from basisfit.core.tails import tail
from basisfit.result.estimate import Estimate
from basisfit.result.posterior import HARMLESS_BIAS
from basisfit.result.review import CHI_SQUARE_WARNING, FALSE_ALARMS, Finding

#: The scatter may differ from sigma by this factor before that matters.
LEAST_MISMATCH = 1.1


def stated_noise(estimate: Estimate) -> list[Finding]:
    return [*_size_of_sigma(estimate), *([_bias(estimate)] if estimate.recipe.sigma_x else [])]


def _bias(estimate: Estimate) -> Finding:
    name, bias = "Bias from errors in x", estimate.posterior().bias
    if bias < HARMLESS_BIAS:
        return Finding(
            name, True, "The errors in x bias no answer by as much as a third of its standard error."
        )
    return Finding(
        name,
        False,
        f"The curve bends within the errors in x, which leaves a bias of up to {bias:.2g} times the error "
        "from noise. The standard errors include it, so more rows will hardly shrink them.",
    )


def _size_of_sigma(estimate: Estimate) -> list[Finding]:
    dof, name = estimate.n - estimate.edf, "Size of sigma"
    warned = any(message.startswith(CHI_SQUARE_WARNING) for message in estimate.facts.warnings)
    if estimate.facts.weighting != "sigma" or dof < 0.5 or warned:
        return []
    ratio = estimate.residual_sd
    above = tail(ratio**2 * dof, dof, float("inf"))
    text = f"The scatter about the curve is {ratio:.3g} times what sigma says"
    if min(above, 1 - above) < FALSE_ALARMS / 2 and not 1 / LEAST_MISMATCH < ratio < LEAST_MISMATCH:
        cause = "the model misses something, or sigma is too small" if ratio > 1 else "sigma is too large"
        basis = "allow for the noise that was found" if estimate.facts.noise else "take sigma at its word"
        return [Finding(name, False, f"{text}, so {cause}. The standard errors {basis}.")]
    return [Finding(name, True, f"{text}, which is near enough to 1.")]
