"""Tail probabilities of the F distribution. Importing SciPy for them would take a quarter of a small job."""

import math
from numbers import Real

from basisfit.errors import BasisfitError

#: Beyond this the logarithms of Γ cancel too much, and expansions take their place.
MOST_DOF = 10_000


def two_sided(level: float, dof: float) -> float:
    """How many standard errors each way hold this share of the probability."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise BasisfitError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return student_quantile(1 - level, dof)


def tail(statistic: float, rank: float, residual_dof: float) -> float:
    """P(χ² on `rank` degrees of freedom exceeds this), with the scale estimated on `residual_dof`."""
    if not (statistic >= 0 and rank > 0 and residual_dof > 0):
        return math.nan
    if not 0 < statistic < math.inf:
        return float(statistic == 0)
    residual_dof = min(residual_dof, 1e25)  # A known scale is the limit.
    a, b, total = residual_dof / 2, rank / 2, residual_dof + statistic
    x, rest = residual_dof / total, statistic / total
    return _beta(a, b, x, rest) if rest > (b + 1) / (a + b + 2) else 1 - _beta(b, a, rest, x)


def student_quantile(outside: float, dof: float) -> float:
    """The t that Student's distribution exceeds in size with this probability."""
    from statistics import NormalDist

    t = -NormalDist().inv_cdf(outside / 2)
    if not dof > 0 or math.isinf(dof):
        return t if dof > 0 else math.nan
    if dof > MOST_DOF:  # Fisher's expansion in 1 / dof.
        terms = (
            (t * t + 1) / 4,
            (5 * t**4 + 16 * t * t + 3) / 96,
            (3 * t**6 + 19 * t**4 + 17 * t * t - 15) / 384,
        )
        return t * (1 + sum(term / dof**power for power, term in enumerate(terms, 1)))
    height = math.lgamma((dof + 1) / 2) - math.lgamma(dof / 2) - math.log(math.pi * dof) / 2
    for _ in range(100):  # Newton's method on log P against log t, which is concave and nearly straight.
        beyond, density = tail(t * t, 1, dof), math.exp(height - (dof + 1) / 2 * math.log1p(t * t / dof))
        step = math.log(beyond / outside) * beyond / (2 * t * density)
        t *= math.exp(step)
        if abs(step) < 1e-9:
            break
    return t


def _beta(a: float, b: float, x: float, rest: float) -> float:
    """The regularised incomplete beta function at x = 1 − rest, by Lentz's method.

    This is the even part of the usual continued fraction, in which a large a causes no cancellation.
    """
    if x == 0:
        return 0.0
    gap = a * rest - b * x + 1
    fraction = above = a * gap / (a + 1)
    below = 0.0
    for m in range(1, 2_000):
        share = m * (b - m) * x / (a + 2 * m - 1)
        numerator = share * x * (a + m - 1) * (a + b + m - 1) / (a + 2 * m - 1)
        denominator = m + share + (a + m) * (gap + m * (1 + rest)) / (a + 2 * m + 1)
        above = denominator + numerator / above or 1e-300
        below = 1 / (denominator + numerator * below or 1e-300)
        fraction *= above * below
        if abs(above * below - 1) < 1e-15:
            break
    logs = (math.log(x), math.log1p(-x)) if x < 0.5 else (math.log1p(-rest), math.log(rest))
    return math.exp(a * logs[0] + b * logs[1] - _log_beta(min(a, b), max(a, b))) / fraction


def _log_beta(small: float, large: float) -> float:
    total = small + large
    if 2 * large <= MOST_DOF:
        return math.lgamma(small) + math.lgamma(large) - math.lgamma(total)
    ratio = (large - 0.5) * math.log1p(small / large) + small * (math.log(total) - 1)  # By Stirling's series.
    return math.lgamma(small) - ratio + small / (12 * large * total)
