"""The covariance of a fit that minimises its plain loss, where the noise is correlated or of varying level.

All is in the coordinates of the inverse's root, in which ΦᵀWΦ and the penalty add up to the identity.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector, congruent, filled_rows_times, row_lengths, times_triangle
from basisfit.data.batch import Batch, RowValues
from basisfit.data.rows import AnyRows
from basisfit.data.sample import thinned
from basisfit.loop.solved import Solved
from basisfit.noise.cluster import Cluster
from basisfit.noise.correlation import Columns
from basisfit.noise.loss import LOSSES
from basisfit.noise.model import Noise, gram, grams
from basisfit.noise.varying import Level
from basisfit.result.freedom import MOST_DOUBTS, Freedom
from basisfit.result.posterior import Posterior
from basisfit.solve.factors import cholesky, pivoted_root
from basisfit.solve.problem import IllConditioned

#: Among rows far noisier than its scale, Tukey's loss stops at a minimum near its start. Its error is then at most so
#: many times that of least squares, where the asymptotic one grows without bound.
LEAST_EFFICIENT = 2.7
#: The rows tell nothing of a direction in which they have less than this share.
UNSEEN = 1e-6
#: Beyond this many functions, the bias follows the noise from place to place only if the variance of that is uneven
#: by this share of itself.
MANY_FUNCTIONS, UNEVEN = 500, 0.45
#: If every answer has more degrees of freedom than this, one number serves for all.
MANY_DOF = 100
#: That number is from so many rows.
USUAL_ROWS = 400


class Sandwich(NamedTuple):
    #: The covariance is this times its transpose.
    root: Matrix
    dof: float
    #: The variance of the noise along the functions that the penalty partly holds back.
    smoothed: float
    #: Of a usual row of weight 1, and how it varies.
    variance: float
    level: Level | None
    #: From errors in the inputs, as in `Posterior`.
    bias: float = 0.0
    #: `Solved.levels_under`, where levels were eliminated.
    levels: Posterior | None = None
    freedom: Freedom | None = None
    #: From errors in the inputs, as in `Posterior`.
    variance_error: float = 0.0

    def applied(self, textbook: Posterior) -> Posterior:
        if (own := self.levels) is not None:
            textbook = replace(textbook, root=own.root, coef_root=own.coef_root, levels=own.levels)
        inflation = self.root / math.sqrt(self.variance)
        coef_root = filled_rows_times(textbook.coef_root[:, : len(inflation)], inflation)
        coef_root /= textbook.inflation
        if (rest := textbook.coef_root[:, len(inflation) :]).size:
            coef_root = np.hstack([coef_root, rest])
        with np.errstate(all="ignore"):
            ratios = row_lengths(coef_root) / row_lengths(textbook.coef_root)
            ratios = ratios[np.isfinite(ratios)] * math.sqrt(self.variance / (textbook.variance or math.nan))
        if (freedom := self.freedom) is not None:
            freedom = replace(freedom, coef_dofs=freedom.of(textbook.coef_root.T))
        return replace(
            textbook,
            freedom=freedom,
            coef_root=coef_root,
            variance=self.variance,
            dof=min(self.dof, textbook.dof),
            gaps=tuple(gap.over(self.variance / self.smoothed) for gap in textbook.gaps),
            inflation=inflation,
            level=self.level,
            bias=self.bias,
            variance_error=self.variance_error,
            widening=(float(ratios.min()), float(ratios.max()))
            if len(ratios) and np.isfinite(ratios[0])
            else (),
        )


class Witness(NamedTuple):
    """The rows that a sandwich is worked out on: all of them, or a sample that stands for them."""

    rows: AnyRows
    sample: Batch
    #: How many rows each stands for.
    multiple: float = 1.0


def sandwich(noise: Noise, solved: Solved, witness: Witness, textbook: Posterior) -> Sandwich | None:
    """None where the fit leaves nothing to be unsure of, or nothing by which to tell the noise."""
    (rows, sample, multiple), root, dof = witness, textbook.root, noise.dof
    if not (root.size or textbook.levels) or not (
        textbook.variance * textbook.inflation > 0 and noise.variance > 0
    ):
        return None
    known, found = None if textbook.searched else solved.noise_sums(), noise.variance
    if solved.robust is None:  # The noise model saw a sample, and the residuals of every row know more.
        noise = replace(
            noise, variance=textbook.variance if noise.correlation is None else max(found, textbook.variance)
        )

    levels = solved.levels_under(noise, rows, textbook) if textbook.levels else None
    if not root.size:
        return Sandwich(np.empty((0, 0)), dof, noise.variance, noise.variance, noise.level, levels=levels)
    coordinates = solved.coordinates(textbook)
    sd, slope = _through_loss(noise, solved, sample)

    def weighted(factor: Callable[[Batch], Vector | float]) -> Columns:
        return lambda batch: coordinates(batch) * (batch.root_weights * factor(batch) * multiple**0.5)

    plain, freedom = weighted(lambda batch: 1.0), None
    if isinstance(noise.correlation, Cluster):
        from basisfit.loop.clusters import by_clusters

        both = grams(rows, plain, sd)
        seen, (meat, freedom) = both[0], by_clusters(noise.correlation, solved, textbook, witness, sd, both)
    elif known is not None:
        seen, meat = (congruent(each, root) for each in known)
        meat *= noise.variance / found
    elif noise.correlation is None:
        seen, meat = grams(rows, plain, sd)
    else:
        seen, meat = gram(rows, plain), noise.covariance(rows, weighted(sd))
    if noise.correlation is None:
        freedom = _by_level(noise, sample, plain, sd, len(seen), min(dof, textbook.dof))
    if slope is not None and (kept := _kept(solved)) is not None:
        seen = gram(rows, weighted(kept))
    for share in textbook.random_shares:  # The random terms keep the variances that REML found for them.
        seen, meat = seen + share, meat + share * (textbook.variance * textbook.inflation**2)
    half, smoothed = _with_bias(seen, meat)
    if not smoothed > 0:
        return None
    if slope is not None:
        bread = np.linalg.inv(gram(rows, weighted(slope)) + np.eye(len(seen)) - seen)
        half, freedom = bread @ half, freedom and freedom.through(bread)
    if freedom is not None:
        # The variances of the curve at the rows give the one number that serves where an answer has none of its own.
        values = plain(thinned(sample, USUAL_ROWS))
        dofs, sizes = freedom.of(values), np.sum((half.T @ values) ** 2, axis=0) + 1e-300
        dof = min(dof if noise.correlation is None else math.inf, sizes.sum() / (sizes @ (1 / dofs) + 1e-300))
        if len(seen) > MANY_FUNCTIONS or min(dofs.min(), freedom.of(textbook.coef_root.T).min()) > MANY_DOF:
            freedom = None
    return Sandwich(half, dof, smoothed, noise.variance, noise.level, levels=levels, freedom=freedom)


def _by_level(
    noise: Noise, sample: Batch, columns: Columns, sd: RowValues, size: int, most: float
) -> Freedom | None:
    """From the error of a varying level, which is larger where few rows tell it."""
    if noise.level is None or noise.level.root is None or len(noise.level.root) * size**2 > MOST_DOUBTS:
        return None
    errors = noise.level.errors(sample, noise.curve(sample))
    if np.sum(errors**2, axis=0).max() < 2 / MANY_DOF:
        return None
    values = columns(sample)
    errors /= np.sqrt(2 * (1 - np.sum(values**2, axis=0).clip(0, 0.9)))  # A row of high leverage tells less.
    values *= sd(sample)
    return Freedom(values @ values.T, np.vstack([(values * each) @ values.T for each in errors]), 0, most)


def _with_bias(seen: Matrix, meat: Matrix) -> tuple[Matrix, float]:
    """A root of the whole covariance, and the variance of the noise along what the penalty partly holds back.

    Smoothing adds a bias, which the Bayesian covariance counts as it counts the noise (Nychka 1988).
    """
    if len(seen) > MANY_FUNCTIONS and (found := _with_even_bias(seen, meat)):
        return found
    shares, directions = _spectrum(seen)
    shares, meat = shares.clip(1e-9, 1), congruent(meat, directions)
    partly = shares * (1 - shares) + 1e-9
    smoothed = float((partly / shares) @ meat.diagonal() / partly.sum())
    odds = np.where(shares > UNSEEN, np.sqrt((1 - shares) / shares), 0)
    meat *= 1 + np.outer(odds, odds)
    meat[np.diag_indices(len(meat))] += np.where(shares > UNSEEN, 0, smoothed)
    if len(shares) == len(seen) or not smoothed > 0:
        return times_triangle(directions, _half(meat)), smoothed
    half = times_triangle(directions, _half(meat) - math.sqrt(smoothed) * np.eye(len(shares))) @ directions.T
    half.flat[:: len(half) + 1] += math.sqrt(smoothed)  # That of the directions that were left out.
    return half, smoothed


def _spectrum(seen: Matrix) -> tuple[Vector, Matrix]:
    """Its eigenvalues and vectors. With many more functions than rows, only those that the rows see."""
    if len(seen) <= MANY_FUNCTIONS or (half := pivoted_root(seen, 1e-4 * UNSEEN)[0]).size > 0.8 * seen.size:
        return np.linalg.eigh(seen)
    shares, vectors = np.linalg.eigh(half.T @ half)
    kept = shares > UNSEEN
    return shares[kept], half @ (vectors[:, kept] / np.sqrt(shares[kept]))


def _with_even_bias(seen: Matrix, meat: Matrix) -> tuple[Matrix, float] | None:
    """The same without an eigendecomposition, if one level of noise for each coordinate nearly gives the meat."""
    held = meat.trace() - np.vdot(meat, seen), seen.trace() - np.vdot(seen, seen)
    smoothed = float((held[0] + 1e-9 * meat.trace()) / (held[1] + 1e-9 * seen.trace()))
    levels = (meat.diagonal() + UNSEEN * smoothed) / (seen.diagonal() + UNSEEN)
    if not levels.min() > 0:
        return None
    sd = np.sqrt(levels)
    left = meat / sd
    left /= sd[:, None]
    left -= seen
    if np.vdot(left, left) > UNEVEN**2 * np.vdot(seen, seen):
        return None
    left.flat[:: len(left) + 1] += 1
    half = _half(left)
    half *= sd[:, None]
    return half, smoothed


def _half(covariance: Matrix) -> Matrix:
    """F with FFᵀ = covariance, whose diagonal it raises a little."""
    covariance.flat[:: len(covariance) + 1] += 1e-10 * covariance.diagonal().max(initial=0)
    try:
        return cholesky(covariance)
    except IllConditioned:
        values, vectors = np.linalg.eigh(covariance)
        return vectors * np.sqrt(values.clip(0))


def _through_loss(
    noise: Noise, solved: Solved, sample: Batch
) -> tuple[Callable[[Batch], Vector], Callable[[Batch], Vector] | None]:
    """The sd of each row's pull on the fit; and the root of how stiffly it holds the fit, where rows differ in that.

    Under a robust loss these are from the moments of ψ and ψ′ for normal noise of the row's own level.
    """
    if (robust := solved.robust) is None:
        return noise.sd, None
    loss, scale = LOSSES[robust.found.loss], robust.found.scale
    z, ratios = np.linspace(0.005, 6, 600), np.geomspace(1e-3, 1e3, 120)
    density = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
    sizes = np.outer(ratios, z)
    pulls = sizes * loss.weights(sizes)
    squares, slopes = pulls**2 @ density, pulls * z @ density / ratios  # E ψ′ = E zψ / σ, by parts.
    slopes = np.maximum(slopes, np.sqrt(squares) / (LEAST_EFFICIENT * ratios))

    def tabled(table: Vector, batch: Batch) -> Vector:
        return np.exp(np.interp(np.log(noise.sd(batch) / scale), np.log(ratios), np.log(table + 1e-30)))

    mean_slope = float(tabled(slopes, sample).mean())
    return (
        lambda batch: scale * np.sqrt(tabled(squares, batch)) / mean_slope,
        None if noise.level is None else lambda batch: np.sqrt(tabled(slopes, batch) / mean_slope),
    )


def _kept(solved: Solved) -> RowValues | None:
    """The root of each row's weight in the inverse, where that leaves out the rows that a robust loss ignored."""
    if (robust := solved.robust) is None or robust.kept_slope is None:
        return None
    loss, scale, ratio = LOSSES[robust.found.loss], robust.found.scale, robust.kept_slope / robust.mean_slope
    curve = solved.curve(0)
    return lambda batch: np.sqrt(
        ratio * loss.weights(np.abs(batch.y - curve(batch)) * batch.root_weights / scale)
    )
