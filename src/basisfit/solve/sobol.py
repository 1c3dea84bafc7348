"""Sobol's (2001) indices of a function of independent inputs, each of which takes some values with given shares."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import EPSILON, Indices, Matrix, Vector, spans, upper_triangle

#: Blocks of pairs of products are taken so that those of all the inputs hold about this many numbers.
BLOCK_ENTRIES = 2_000_000
#: The draws come in this many parts, whose scatter tells their error.
PARTS = 8

#: Σᵣ Πⱼ curves[j][r], where j is the position of an input and each matrix is (products × its values).
Products = Mapping[int, Matrix]


class Variances(NamedTuple):
    mean: float
    whole: float
    #: For each input: that of the mean given it, and the mean of that given all the others.
    main: Vector
    total: Vector
    #: About how far any of them may be off.
    error: float


def of_products(summands: Sequence[Products], shares: Sequence[Vector]) -> Variances:
    """Exactly. The mean of two products is the product of the means of their pairs of curves (Chen and others 2005)."""
    sizes = [len(next(iter(each.values()))) for each in summands]
    count, inputs = sum(sizes), len(shares)
    means, centred = np.ones((inputs, count)), [np.zeros((count, 0))] * inputs
    places = np.split(np.arange(count), np.cumsum(sizes)[:-1])
    for j, own in enumerate(shares):
        if parts := [(place, each[j]) for place, each in zip(places, summands, strict=True) if j in each]:
            held, curves = map(np.concatenate, zip(*parts, strict=True))
            means[j, held] = curves @ own
            root = _narrow((curves - means[j, held, None]) * np.sqrt(own))
            centred[j] = np.zeros((count, root.shape[1]))
            centred[j][held] = root
    before, after = _running_products(means), _running_products(means[::-1])[::-1]
    main = np.array([np.sum((before[j] * after[j] @ centred[j]) ** 2) for j in range(inputs)])
    whole, total = 0.0, np.zeros(inputs)
    for rows in spans(count, max(1, BLOCK_ENTRIES // (inputs * count))):
        covariances = np.array([each[rows] @ each.T for each in centred])
        moments = covariances + means[:, rows, None] * means[:, None]
        covariances *= _running_products(moments)
        total += np.einsum("jrs,jrs->j", covariances, _running_products(moments[::-1])[::-1])
        # The variance as a telescoping sum, in which no constant is taken from another.
        whole += float(np.einsum("jrs,jr,js->", covariances, after[:, rows], after))
    spreads = np.array([np.vecdot(each, each) for each in centred])
    squares = spreads + means**2
    lengths = np.sqrt(np.sum(spreads * _running_products(squares) * after**2, axis=0))
    return Variances(
        float(means.prod(axis=0).sum()), whole, main, total, 8 * EPSILON * float(lengths.sum()) ** 2
    )


def _narrow(root: Matrix) -> Matrix:
    """With the same root @ root.T, and no more columns than rows."""
    return root if root.shape[1] <= len(root) else upper_triangle(root.T).T


def _running_products(values: Matrix) -> Matrix:
    """Along the first axis, of all those before each."""
    out = np.ones_like(values)
    for j in range(1, len(values)):
        np.multiply(out[j - 1], values[j - 1], out=out[j])
    return out


def by_sampling(
    function: Callable[[Sequence[Indices]], Vector], shares: Sequence[Vector], count: int
) -> Variances:
    """From `count` scrambled Sobol points, by the estimators of Saltelli and others (2010) and of Jansen (1999).

    The function is given the position of each input's value on each row.
    """
    from scipy.stats import qmc

    inputs, points = len(shares), qmc.Sobol(2 * len(shares), seed=0).random(count).T
    ends = [np.cumsum(each)[:-1] for each in shares]
    a, b = ([each.searchsorted(u) for each, u in zip(ends, points[k::2], strict=True)] for k in (0, 1))
    first, second = function(a), function(b)
    mean = float(np.mean([first, second]))
    first, second, sums = first - mean, second - mean, np.zeros((2, inputs, PARTS))
    for j in (j for j in range(inputs) if len(shares[j]) > 1):
        change = function([*a[:j], b[j], *a[j + 1 :]]) - mean - first
        sums[:, j] = np.array([second * change, change**2 / 2]).reshape(2, PARTS, -1).mean(axis=2)
    (main, total), whole = sums.mean(axis=2), float(first @ first + second @ second) / (2 * count)
    return Variances(mean, whole, main, total, float(sums.std(axis=2, ddof=1).max()) / PARTS**0.5)
