"""Tail probabilities of the F distribution. Importing SciPy for them would take a quarter of a small job."""

import math
from numbers import Real

from basisfit.errors import BasisfitError

#: Beyond this the logarithms of Γ cancel too much, and the job is no longer small.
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
    if residual_dof > MOST_DOF:
        from scipy.special import chdtrc, fdtrc

        known_scale = math.isinf(residual_dof)
        return float(chdtrc(rank, statistic) if known_scale else fdtrc(rank, residual_dof, statistic / rank))
    if not 0 < statistic < math.inf:
        return float(statistic == 0)
    a, b, total = residual_dof / 2, rank / 2, residual_dof + statistic
    x, rest = residual_dof / total, statistic / total
    return _beta(a, b, x, rest) if x < (a + 1) / (a + b + 2) else 1 - _beta(b, a, rest, x)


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
    """The regularised incomplete beta function at x = 1 − rest: its continued fraction, by Lentz's method."""
    if x == 0:
        return 0.0
    fraction, above, below = 1.0, 1.0, 0.0
    for step in range(1, 2_000):
        m = step // 2
        term = x * (-(a + m) * (a + b + m) if step % 2 else m * (b - m)) / ((a + step - 1) * (a + step))
        above, below = 1 + term / above or 1e-300, 1 / (1 + term * below or 1e-300)
        fraction *= above * below
        if step % 2 and abs(above * below - 1) < 1e-15:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log(rest) - log_beta) / (a * fraction)
