"""Where the search for the widths and penalties begins."""

import math

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.search.kernels.problem import Tuning
from basisfit.search.kernels.sifting import MANY_INPUTS
from basisfit.solve.marginal import QUICK_ROWS, Evidence, orthonormal

#: The noise has this share of a kernel's variance.
FIRST_RATIO = 0.05
#: An input's own effect is so many cosines of its rank at most. Each costs the second in χ².
MOST_WAVES, WAVE_COST = 40, 3.0
#: Up to this many inputs are singled out, if they explain this share of the variance.
MOST_SINGLED, LEAST_EXPLAINED = 12, 0.3
#: The others start at this log width.
WIDE = 0.5
#: Where steps are slow, no other start is tried once under this share of the variance is left.
LITTLE_LEFT = 0.05


def start_at(marginal: Tuning, ratio: float = FIRST_RATIO) -> Vector:
    """The first widths, and the penalties at which the noise has this share of each kernel's variance."""
    return np.concatenate([np.append(math.log(ratio * c.size), 0 * c.free) for c in marginal.covariances])


def first_optimum(marginal: Tuning) -> Evidence:
    even = _best_of(marginal, _even_starts(marginal))
    if not (starts := _singled_out(marginal)) or even.score <= (singled := _best_of(marginal, starts)).score:
        return marginal.minimised(even)
    singled = marginal.minimised(singled)
    # Inputs that act only together start wide there, and stay so.
    left = singled.deviance * singled.residual_share / (marginal.y @ marginal.y)
    if len(marginal.y) > QUICK_ROWS and left < LITTLE_LEFT:
        return singled
    return min(singled, marginal.minimised(even), key=_score)


def _score(trial: Evidence) -> float:
    return trial.score


def _best_of(marginal: Tuning, starts: list[Vector]) -> Evidence:
    return min(map(marginal.at, starts), key=_score)


def _even_starts(marginal: Tuning) -> list[Vector]:
    """The likelihood has a mode where all is noise, so look at narrower widths first, down to the rows' spacing."""
    fewest = min(len(c.free) for c in marginal.covariances)
    widths = np.concatenate([np.append(False, c.free) for c in marginal.covariances])
    stationary = all(c.function.stationary for c in marginal.covariances)
    count = 2 + int(math.log(len(marginal.y) / 3, 3) / fewest) if stationary else 2
    steps = [-k * math.log(3) for k in range(count)] if widths.any() else [0.0]
    # Each gets a second look as if most were noise, since the wrong noise level favours the narrowest.
    ratios = [FIRST_RATIO, 30 * FIRST_RATIO]
    if marginal.known_scale:  # That fixes the size of the covariance, and not only its ratio to the noise.
        ratios.append(1 / max(np.mean(marginal.y**2), 1e-3))
    return [start_at(marginal, ratio) + step * widths for step in steps for ratio in ratios]


def _singled_out(marginal: Tuning) -> list[Vector]:
    """Narrow in the few inputs that have an effect of their own. Newton's method takes many steps to find those.

    Under a Gaussian kernel, the mean square slope along an input is the variance over the square of its width.
    """
    (covariance, *more), variance = marginal.covariances, float(marginal.y @ marginal.y)
    if more or not covariance.function.stationary or covariance.free.sum() < MANY_INPUTS:
        return []
    points = covariance.function.points(covariance.x.T)[:, : covariance.function.first_factor]
    slopes, left = _own_effects(points, marginal.y)
    if (explained := variance - left) < LEAST_EXPLAINED * variance or _left_by_plane(
        points, marginal.y
    ) < left:
        return []
    starts = []
    for widening in (1.0, 3.0):
        start = start_at(marginal, left / explained / widening**2)
        widths = (math.log(widening**2 * explained) - np.log(slopes + 1e-300)) / 2
        start[1 : 1 + len(slopes)] = np.minimum(widths, WIDE + math.log(widening))
        starts.append(start)
    return starts


def _own_effects(points: Matrix, y: Vector) -> tuple[Vector, float]:
    """Stagewise: the sum of squared slopes along each input, and the sum of squares that is left."""
    n, count = points.shape
    shuffled = np.random.default_rng(0).permutation(n)  # Ties must not keep the order of the file.
    orders = shuffled[np.argsort(points[shuffled].T, kind="stable")]
    halves = np.arange(1, min(MOST_WAVES, n // 4) + 1)
    waves = np.cos(np.outer(np.arange(0.5, n) * (math.pi / n), halves)) * math.sqrt(2 / n)
    lengths = math.sqrt(12) * points.std(axis=0) + 1e-100
    effects, left = np.zeros((count, len(halves))), y.copy()
    for _ in range(MOST_SINGLED if len(halves) else 0):
        shares = left[orders] @ waves
        gains = np.cumsum(shares**2 / (left.var() or 1) - WAVE_COST, axis=1)
        k, last = np.unravel_index(gains.argmax(), gains.shape)
        if gains[k, last] < 2 * math.log(count):
            break
        effects[k, : last + 1] += shares[k, : last + 1]
        left[orders[k]] -= waves[:, : last + 1] @ shares[k, : last + 1]
    return effects**2 @ (math.pi * halves) ** 2 / lengths**2, float(left @ left)


def _left_by_plane(points: Matrix, y: Vector) -> float:
    """The sum of squares, allowing for its coefficients. Related inputs can explain together what none does alone."""
    plane = orthonormal(np.column_stack([np.ones(len(y)), points]))
    spare, residuals = len(y) - plane.shape[1], y - plane @ (y @ plane)
    return float(residuals @ residuals) * len(y) / spare if spare > 2 else math.inf
