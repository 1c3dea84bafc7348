"""How far each curve strays from a constant, and how smoothly, by empirical Bayes.

A curve has length 1 in its modes. Mode k has the prior variance τ / (1 + (k / reach)⁶), and τ may be 0. Each curve
averages over a grid of τ and reach. Its prior over that grid is what the other curves chose, so that a hundred weak
curves support each other and one among a hundred idle inputs must prove itself.
"""

from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.jit import loop, summing_loop

SIZES = np.append(0.0, 3.0 * 4.0 ** -np.arange(16))
REACHES = np.array([0.8, 1.5, 2.5, 4.0, 7.0, 14.0])
#: Before any curve has chosen, half are idle. This counts for as much as so many curves do.
FIRST_SIZES = np.append(0.5, np.full(len(SIZES) - 1, 0.5 / (len(SIZES) - 1)))
FIRST_WEIGHT = 2.0
ROUNDS = 8
#: A mode keeps at least this share of what the rows ask for, so that the next sweep can still tell what that is.
LEAST_SHARE = 1e-7
#: A point of the grid with less than the first weight has no say. The second keeps out subnormals, which are slow.
NEGLIGIBLE, LEAST_LOG = 1e-16, -200.0


class Prior(NamedTuple):
    #: (rank × inputs × modes after the constant): the variance that shrinks each mode as the average does.
    variances: Matrix
    #: (rank × inputs): each curve's effective degrees of freedom.
    edf: Matrix
    #: What the curves cost in −2 log evidence, beside the likelihood at their values.
    occam: float
    #: The variance of the fitted values over the priors that are plausible, in noise variances.
    doubt: float


def mild(ordered: Vector, modes: int, size: float) -> Matrix:
    """(inputs × modes after the constant): variances that let each curve bend a few times."""
    return size * _spectra(ordered, modes)[:, 2]


def _spectra(ordered: Vector, modes: int) -> Matrix:
    """(inputs × reaches × modes). The levels of a factor are all alike."""
    falling = 1 / (1 + (np.arange(1, modes + 1) / REACHES[:, None]) ** 6)
    return np.where(ordered[:, None, None], falling, 1.0)


def chosen(precisions: Matrix, pulls: Matrix, values: Matrix, ordered: Vector) -> Prior:
    """The rows give a mode of value m the log likelihood pull · m − precision · m² / 2. Both are 0 for padding."""
    rank, count, modes = precisions.shape
    spectra = _spectra(ordered, modes)
    scores = pulls**2 / np.maximum(precisions, 1e-300)
    shares, occam, doubt = np.empty_like(precisions), 0.0, 0.0
    for r in range(rank):
        kept, gains = _on_grid(precisions[r][:, None] * spectra, scores[r], SIZES)
        weights, evidence = _pooled(gains)
        shares[r], scatter = _averaged(weights.reshape(count, -1), kept.reshape(count, -1, modes))
        doubt += float(np.vdot(scores[r], scatter))
        occam += float(np.sum(values[r] * (2 * pulls[r] - precisions[r] * values[r]))) - 2 * evidence
    shares = shares.clip(LEAST_SHARE, 1 - 1e-12)
    informed = precisions > 0
    variances = np.where(informed, shares / (1 - shares) / np.where(informed, precisions, 1), LEAST_SHARE)
    return Prior(np.minimum(variances, SIZES[1]), (shares * informed).sum(axis=2), occam, doubt)


@loop
def _on_grid(odds: Matrix, scores: Matrix, sizes: Vector) -> tuple[Matrix, Matrix]:
    """By input, size and reach: the share of each mode that is kept, and the log Bayes factor.

    The `odds` (inputs × reaches × modes) are the prior variances over the rows' own, at a size of 1.
    """
    count, reaches, modes = odds.shape
    kept, gains = np.empty((count, len(sizes), reaches, modes)), np.empty((count, len(sizes), reaches))
    for j in range(count):
        for s in range(len(sizes)):
            for c in range(reaches):
                gain, product = 0.0, 1.0
                for k in range(modes):
                    own = sizes[s] * odds[j, c, k]
                    kept[j, s, c, k] = share = own / (1 + own)
                    gain, product = gain + share * scores[j, k], product * (1 + own)
                    if product > 1e100:  # Logarithms are dear, so they wait until the product might overflow.
                        gain, product = gain - np.log(product), 1.0
                gains[j, s, c] = (gain - np.log(product)) / 2
    return kept, gains


@loop
def _averaged(weights: Matrix, kept: Matrix) -> tuple[Matrix, Matrix]:
    """The mean and the variance, over the grid, of the share that each input keeps of each mode."""
    count, points, modes = kept.shape
    means, variances = np.zeros((count, modes)), np.zeros((count, modes))
    for j in range(count):
        for point in range(points):
            weight = weights[j, point]
            if weight > NEGLIGIBLE:
                for k in range(modes):
                    means[j, k] += weight * kept[j, point, k]
                    variances[j, k] += weight * kept[j, point, k] ** 2
        for k in range(modes):
            variances[j, k] = max(variances[j, k] - means[j, k] ** 2, 0.0)
    return means, variances


def _pooled(gains: Matrix) -> tuple[Matrix, float]:
    """From log Bayes factors (inputs × sizes × reaches): the posterior of each curve, and the log evidence of all."""
    peaks = gains.max(axis=(1, 2), keepdims=True)
    weights = _under_the_others(np.exp(np.maximum(gains - peaks, LEAST_LOG)), FIRST_SIZES)
    totals = weights.sum(axis=(1, 2), keepdims=True)
    return weights / totals, float(np.sum(np.log(totals) + peaks))


@summing_loop
def _under_the_others(factors: Matrix, first: Vector) -> Matrix:
    """The Bayes factors of each curve, times the prior that the other curves' posteriors make for it."""
    count, sizes, reaches = factors.shape
    weights, by_size, by_reach = np.empty_like(factors), np.zeros((count, sizes)), np.zeros((count, reaches))
    size_prior, reach_prior = np.empty(sizes), np.empty(reaches)
    for _ in range(ROUNDS + 1):
        all_sizes, all_reaches = FIRST_WEIGHT * first, np.full(reaches, FIRST_WEIGHT / reaches)
        for j in range(count):
            for s in range(sizes):
                all_sizes[s] += by_size[j, s]
            for c in range(reaches):
                all_reaches[c] += by_reach[j, c]
        for j in range(count):
            _without(all_sizes, by_size[j], size_prior)
            _without(all_reaches, by_reach[j], reach_prior)
            for s in range(sizes):
                own, total, counts = size_prior[s], 0.0, 1.0 if s else 0.0  # An idle curve has no reach.
                for c in range(len(REACHES)):  # A constant count lets the compiler unroll it.
                    weights[j, s, c] = weight = factors[j, s, c] * own * reach_prior[c]
                    total += weight
                    by_reach[j, c] += counts * weight
                by_size[j, s] = total
            share = 1 / by_size[j].sum()
            for s in range(sizes):
                by_size[j, s] *= share
            for c in range(reaches):
                by_reach[j, c] *= share
    return weights


@loop
def _without(votes: Vector, own: Vector, shares: Vector) -> None:
    """Takes a curve's `own` back, and leaves the `shares` of the others' votes."""
    total = votes.sum() - own.sum()
    for k in range(len(votes)):
        shares[k], own[k] = (votes[k] - own[k]) / total, 0.0
