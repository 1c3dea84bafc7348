"""How much of what the products leave is signal, from how alike the residuals of alike rows are.

Products that are too faint to be found one by one may add up to much. Their sum is taken for a random function with
a part for each number of inputs that act together, from two: the search misses little that one does alone.
Regressing the products of pairs of residuals on a part's covariance estimates its variance (Haseman and Elston's
method), which needs no search.
"""

import math
from collections.abc import Sequence

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.jit import summing_loop
from basisfit.core.threads import ordered_map

#: The most inputs that act together in a part, and the functions of each input that a covariance is made of.
ORDERS, FUNCTIONS = 6, 3
#: An input is left out if its functions are smaller than another's by this factor.
FAINT = 0.05
#: The chance that anything was missed, and then that any one part is there.
ANY, PRESENT = 0.3, 0.5
#: So small a chance hardly changes how often a band covers, though it would add much to a mean square.
UNLIKELY = 0.1
#: A guess matches about this share of the part that it shows.
MATCHED = 0.7
#: Of the most that a part may hold: the values that are tried.
SHARES = 2.0 ** -np.arange(0.25, 20, 0.5)


def missed_variance(
    shapes: Sequence[Matrix], residuals: Vector, hat: Matrix, roots: Vector, usual: float, most: float
) -> float:
    """At a row of weight 1. A part is likely to hold about the `usual`, and none holds over the `most`.

    Each of the `shapes` (inputs × functions × rows) is a guess at how the parts vary, with a mean of 0 over the rows.
    The `residuals` are times the `roots` of their weights, and for noise alone have the covariance I − `hat`.
    """
    products = (np.outer(residuals, residuals) + hat) * np.outer(roots, roots)
    noises = (residuals * roots) ** 2
    sums = np.array(
        [*ordered_map(lambda each: _pair_sums(_telling(each), products, roots**2, noises), shapes)]
    )
    pulls, squares, scatters, sizes = sums.transpose(1, 0, 2)[:, :, 1:, None]
    # Each guess and order has a normal likelihood in the part's variance. One that does not exist is left at 0.
    there = scatters > 0
    multiples = SHARES * most / np.where(there, sizes, 1)
    gains = multiples * squares * (pulls - multiples * squares / 2) / np.where(there, scatters, np.inf)
    prior = SHARES * most / (usual + SHARES * most) ** 2
    peaks = gains.max(axis=(0, 2), keepdims=True).clip(0)
    chances = np.exp(gains - peaks) * there * (PRESENT * prior / prior.sum() / len(shapes))
    totals = chances.sum(axis=(0, 2)) + (1 - PRESENT) * np.exp(-peaks.ravel())
    log_odds = np.sum(np.log(totals) + peaks.ravel()) + math.log(ANY / (1 - ANY))
    means = chances.sum(axis=0) @ SHARES / totals
    chance = ((1 + math.tanh(log_odds / 2)) / 2 - UNLIKELY) / (1 - UNLIKELY)
    return most * min(float(means.sum()) / MATCHED, 1.0) * max(chance, 0.0)


def _telling(shapes: Matrix) -> Matrix:
    """Those of the inputs that vary enough to count, in float32."""
    sizes = np.sqrt(np.vecdot(shapes, shapes).mean(axis=1) / shapes.shape[2])
    return (shapes[sizes > FAINT * sizes.max()] / (sizes.max() or 1)).astype(np.float32)


@summing_loop
def _pair_sums(shapes: Matrix, products: Matrix, weights: Vector, noises: Vector) -> Matrix:
    """For the covariance K of each order, over pairs of rows: ΣK · product, ΣK² weighted, and ΣK² times both noises.
    Last comes the mean of its diagonal.

    K is the elementary symmetric polynomial in the inputs' own covariances, which is built up an input at a time.
    """
    n = len(weights)
    sums, k, values = np.zeros((4, ORDERS)), np.empty((ORDERS, n), shapes.dtype), np.empty(n, shapes.dtype)
    for i in range(n):
        k[:, : i + 1] = 0
        for own in shapes:
            a, b, c = own[0, i], own[1, i], own[2, i]
            for m in range(i + 1):
                values[m] = a * own[0, m] + b * own[1, m] + c * own[2, m]
            for order in range(ORDERS - 1, 0, -1):  # One loop over all the orders is not vectorised.
                higher, lower = k[order], k[order - 1]
                for m in range(i + 1):
                    higher[m] += values[m] * lower[m]
            for m in range(i + 1):
                k[0, m] += values[m]
        for order in range(ORDERS):
            pull = square = scatter = 0.0
            for m in range(i):
                entry = np.float64(k[order, m])
                pull += entry * products[i, m]
                square += entry * entry * weights[m]
                scatter += entry * entry * noises[m]
            sums[0, order] += pull
            sums[1, order] += square * weights[i]
            sums[2, order] += scatter * noises[i]
            sums[3, order] += k[order, i] / n
    return sums
