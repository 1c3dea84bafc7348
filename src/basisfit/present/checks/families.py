"""Whether the response's distribution is the one that the fit took it to be."""

import math

import numpy as np

from basisfit.core.tails import tail
from basisfit.present.scene import FittedRows
from basisfit.result.estimate import Estimate
from basisfit.result.review import FALSE_ALARMS, Finding

#: A dispersion matters once it is this many times above or below 1.
LEAST_MISMATCH = 1.3
#: Whole numbers pass for counts if this share of them is at most the second number.
SMALL_SHARE, SMALL_COUNT = 0.1, 3
#: Fewer rows cannot show it, and larger numbers are as likely to be rounded amounts.
LEAST_ROWS, MOST_COUNT = 20, 2_000


def dispersion(estimate: Estimate, sample: FittedRows) -> Finding | None:
    """For counts, in place of the check that the variance is the same throughout."""
    record, dof = estimate.facts.family, estimate.n - estimate.edf
    if record is None or not record.model.discrete:
        return None
    name, title = "Dispersion", record.model.title
    if dof < 3 or record.model.is_binary(sample.batch):
        return Finding.unchecked(name, "single trials, or so few rows, cannot show one.")
    ratio = estimate.facts.rss / dof
    text = f"The rows vary {ratio:.3g} times as much as {title} counts do"
    if math.isfinite(estimate.posterior().dof):
        return Finding(name, True, f"{text}, and the fit allows for that.")
    # Sparse counts give χ² a long tail, which the deviance has not.
    above = tail(min(estimate.facts.rss, record.deviance), dof, math.inf)
    if ratio > LEAST_MISMATCH and above < FALSE_ALARMS:
        return Finding(
            name, False, f"{text}. Either the model misses something, or the standard errors are too small."
        )
    return Finding(name, True, f"{text}, which is no cause for concern.")


def family_that_suits(estimate: Estimate, sample: FittedRows) -> list[Finding]:
    """For least squares on a response of 0 and 1, or of counts."""
    facts, response, y = estimate.facts, estimate.left_side, sample.batch.y
    if facts.family or facts.quantile or facts.approximation or facts.weighting == "sigma":
        return []
    low, high = facts.ranges[response.text]
    if low < 0 or low == high or (y != y.round()).any() or not np.abs(sample.residuals).max() > 1e-9:
        return []
    name = response.title
    if (low, high) == (0, 1):
        text = f'{name} is 0 or 1. family="binomial" would keep its probability between those, with honest intervals.'
    elif len(y) >= LEAST_ROWS and _is_like_counts(sample):
        text = f'{name} looks like a count. If it is one, family="poisson" or family="negbin" would suit its noise.'
    else:
        return []
    return [Finding("Family", False, text)]


def _is_like_counts(sample: FittedRows) -> bool:
    """Of whole numbers: many are small, or their variance is about their mean, or is more and grows with it."""
    y, squares, fitted = sample.batch.y, sample.residuals**2, sample.fitted
    if np.mean(y <= SMALL_COUNT) >= SMALL_SHARE and len(np.unique(y)) < len(y) / 2:
        return True
    ratio, upper = squares.mean() / y.mean(), fitted > np.sort(fitted)[(len(fitted) - 1) // 2]
    grows = upper.any() and squares[upper].mean() > 2 * squares[~upper].mean()
    return bool(ratio > 0.75 and (ratio < 1.35 or (grows and y.max() < MOST_COUNT)))
