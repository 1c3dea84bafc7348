"""The error of anything that is linear in the curve: a value, an effect, a slope, a difference or an area.

Each is a weighted sum of a `Curve` over rows. Its error comes from the coefficients, from the parameters that were
searched for, and from what a kernel's centres cannot express.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from basisfit.core.arrays import EPSILON, Indices, Matrix, Vector, spans
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.expression import quoted
from basisfit.data.jets import NO_JETS, Jets
from basisfit.errors import BasisfitError
from basisfit.model.design import Design
from basisfit.result.curve import Curve, RowFunction
from basisfit.result.forecast import Wander
from basisfit.result.kernel_gaps import Gap
from basisfit.result.posterior import Posterior
from basisfit.result.random_effects import Unfitted

if TYPE_CHECKING:
    from basisfit.result.level_errors import LevelErrors

#: A gap's covariance is taken among this many rows at most for one sum, and this many for several short ones.
MOST_GAP_ROWS, GAP_BLOCK = 1024, 128


@record
class Functional:
    """Several sums at once. Sum j is Σᵢ weights[i, j] curve(row i · sums + j)."""

    curve: Curve
    rows: Batch
    weights: Matrix

    @staticmethod
    def at(curve: Curve, rows: Batch) -> "Functional":
        """The curve's own value at each row."""
        return Functional(curve, rows, np.ones((1, rows.size)))

    def part(self, summands: slice | Indices = slice(None), sums: slice = slice(None)) -> "Functional":
        weights = self.weights[summands, sums]
        if weights.shape == self.weights.shape:
            return self
        length, count = self.weights.shape
        places = np.arange(length)[summands, None] * count + np.arange(*sums.indices(count))
        return Functional(self.curve, self.rows[places.ravel()], weights)

    def of(self, function: RowFunction) -> Matrix:
        """The same sums of any function of rows."""
        length, count = self.weights.shape
        parts = map(self.part, spans(length, max(1, _block(self.curve) // count)))
        return reduce(np.add, (part._summed(function(part.rows)) for part in parts))

    def _summed(self, values: Matrix) -> Matrix:
        if len(self.weights) == 1 and (self.weights == 1).all():
            return values
        return np.einsum(
            "...ij,ij->...j", values.reshape(*values.shape[:-1], *self.weights.shape), self.weights
        )

    def by_differences(self, share: float | None = None) -> "Functional":
        """With central differences for derivatives. A step is this share of the distance over which Φ changes."""
        jets, plain = self.curve.jets, replace(self.curve.uncentred, jets=NO_JETS)
        if not jets.columns:
            return self
        share = share or EPSILON ** (1 / (sum(jets.orders) + 2))
        steps = [_steps(plain, self.rows, name, share) for name in jets.columns]
        batches, weights = [], []
        for places in itertools.product(*(range(order + 1) for order in jets.orders)):
            axes = list(zip(jets.columns, jets.orders, places, steps, strict=True))
            moves = {name: (i - order / 2) * step for name, order, i, step in axes}
            batches.append(plain.estimate.recipe.moved(self.rows, moves))
            factors = [(-1) ** (order - i) * math.comb(order, i) / step**order for _, order, i, step in axes]
            weights.append(self.weights * np.prod(factors, axis=0).reshape(self.weights.shape))
        return Functional(plain, Batch.join(batches), np.vstack(weights))


class Errors(NamedTuple):
    """Of some sums, in units of the noise."""

    #: (independent errors × sums), as from `Posterior.coordinates`. NaN for a sum that the data do not determine.
    coordinates: Matrix
    #: The variance that the kernels' gaps add to each.
    unspanned: Vector


def errors(parts: Sequence[Functional], posterior: Posterior) -> Errors:
    """Of the total of these functionals, which have the same number of sums."""
    estimate, count = parts[0].curve.estimate, parts[0].weights.shape[1]
    if posterior.levels is not None:
        return _beside_levels(parts, posterior, posterior.levels)
    fixed, moves = posterior.held(), []
    slack, sizes = np.zeros((posterior.null.shape[1], count)), np.ones(count)
    for part in parts:
        curve, columns = part.curve, part.of(part.curve.columns)
        moves.append(fixed.coordinates(columns, part.part(slice(1)).rows, curve.positions))
        if posterior.searched:
            moves.append((plain := part.by_differences()).of(_drift(plain.curve, posterior)))
        if posterior.null.size:
            slack += posterior.null[curve.positions].T @ columns
            sizes = np.maximum(sizes, np.abs(columns).max(axis=0))
    coordinates = reduce(np.add, moves)
    if posterior.null.size:
        coordinates[:, _beyond_rounding(slack, sizes, estimate.design)] = np.nan
    unspanned = np.zeros(count)
    for gap in posterior.gaps:
        unspanned += _unspanned(parts, gap)
    return Errors(coordinates, unspanned + sum(_unfitted(parts)))


def _beside_levels(parts: Sequence[Functional], posterior: Posterior, levels: "LevelErrors") -> Errors:
    """`errors` where very many levels were eliminated. Their columns stay sparse."""
    from scipy.sparse import csr_array

    estimate, count = parts[0].curve.estimate, parts[0].weights.shape[1]
    coordinates, rows, centrings = np.zeros((1, count)), [], []
    for part in parts:
        curve, size = part.curve, part.rows.size
        assert curve.compact is not None
        values = curve.shortened.columns(part.rows)
        coordinates = coordinates + part._summed(curve.compact.times(values, part.rows, posterior.root))
        summing = csr_array((part.weights.ravel(), (np.arange(size) % count, np.arange(size))), (count, size))
        rows.append(summing @ curve.compact.sparse(values, part.rows))
        if curve.means is not None:
            means, totals = np.zeros(estimate.design.size), part.weights.sum(axis=0)
            means[curve.positions] = curve.means
            coordinates -= np.outer(means @ posterior.root, totals)
            centrings += [(means, totals)] * bool(curve.compact.strands)
    unspanned = levels.variances(sum(rows[1:], rows[0]), centrings)
    gaps = sum(_unspanned(parts, gap) for gap in posterior.gaps)
    return Errors(coordinates, unspanned + gaps + sum(_unfitted(parts)))


def _unfitted(parts: Sequence[Functional]) -> list[Vector | float]:
    """For each random term, the variance that it adds to the sums at levels that were not fitted."""
    estimate = parts[0].curve.estimate
    posterior = estimate.posterior()
    return [
        _unspanned(parts, Unfitted(each.term, estimate.design.of_term(each.term)))
        * (each.variance / (posterior.variance or 1))
        for each in (() if posterior.random is None else posterior.random.components)
    ]


def freedoms(functional: Functional, noise: Vector | float = 0.0) -> Vector:
    """The degrees of freedom of each sum's variance, with this variance of `noise` added."""
    posterior, count = functional.curve.estimate.posterior(), functional.weights.shape[1]
    noise, out = np.broadcast_to(noise / (posterior.variance or 1), count), np.full(count, posterior.dof)
    for sums in spans(count, _block(functional.curve)):
        own = [functional.part(sums=sums)]
        coordinates, unspanned = errors(own, posterior)
        rest = unspanned + noise[sums]
        if posterior.freedom is not None:
            # The two parts are estimated from the same rows, so they err together.
            size = np.sum(posterior.inflated(coordinates) ** 2, axis=0) + 1e-300
            share = size / (size + rest)
            out[sums] = (
                share / posterior.freedom.of(coordinates) ** 0.5 + (1 - share) / out[sums] ** 0.5
            ) ** -2
        if posterior.random is not None:
            pairs = zip(posterior.random_shares, _unfitted(own), strict=True)
            parts = np.array(
                [np.sum(coordinates * (share @ coordinates), axis=0) + new for share, new in pairs]
            )
            totals = np.sum(coordinates**2, axis=0) + rest
            out[sums] = np.minimum(out[sums], posterior.random.freedoms(parts, totals))
    return out


def variances(*parts: Functional) -> Vector:
    """Of each sum of the total of these functionals. It is NaN where the data do not determine the sum."""
    posterior, (length, count) = parts[0].curve.estimate.posterior().folded, parts[0].weights.shape
    out = np.empty(count)
    for sums in spans(count, max(1, _block(parts[0].curve) // length)):
        with np.errstate(all="ignore"):  # A slope may be infinite, as that of sqrt is at 0.
            found = errors([part.part(sums=sums) for part in parts], posterior)
            out[sums] = posterior.variances(found.coordinates) + posterior.variance * found.unspanned
    return out


def undetermined(columns: Matrix, null: Matrix, design: Design) -> Vector:
    """Which of the points, given as columns of Φᵀ, have a value that depends on the null space."""
    return _beyond_rounding(null.T @ columns, np.abs(columns).max(axis=0, initial=1), design)


def _beyond_rounding(slack: Matrix, sizes: Vector, design: Design) -> Vector:
    return np.abs(slack).max(axis=0, initial=0) > max(1e-7, 10 * design.rounding()) * sizes


def _block(curve: Curve) -> int:
    """So many rows of its columns stay in cache."""
    return max(512, min(8192, 100_000 // curve.width, 2_000_000 // _width(curve)))


def _width(curve: Curve) -> int:
    """The curves of a low-rank term give a row far more coordinates than columns."""
    return 1 + sum(len(flex.root) for flex in curve.estimate.posterior().flexes)


def _drift(curve: Curve, posterior: Posterior) -> RowFunction:
    """What the searched parameters add to the coordinates of each row."""
    fixed = posterior.held()

    def added(rows: Batch) -> Matrix:
        given = curve.uncentred.columns(rows), rows, curve.positions, curve.means
        return posterior.coordinates(*given) - fixed.coordinates(*given)

    return added


def _unspanned(parts: Sequence[Functional], gap: Gap | Wander | Unfitted) -> Vector | float:
    own = []
    for part in parts:
        if any(piece.term == gap.term for piece in part.curve.design.pieces):
            # A gap is a small difference of two covariances, so short steps would leave only their rounding.
            share = max(0.02, 2 * 1e-12 ** (0.5 / (sum(part.curve.jets.orders) or 1)))
            kernel = replace(part.curve, term=gap.term, pieces=None)
            own.append(replace(part, curve=kernel).by_differences(share))
    if not own:
        return 0.0
    rows, weights = Batch.join([part.rows for part in own]), np.vstack([part.weights for part in own])
    functional = Functional(own[0].curve, rows, weights)
    length, count = functional.weights.shape
    if isinstance(gap, Gap) and gap.is_flat:
        return np.sum(functional.of(gap.multipliers) ** 2, axis=0)
    if length == 1:
        return gap.variance(functional.rows) * functional.weights[0] ** 2
    if length > MOST_GAP_ROWS:  # An integral's rows are in order, so one stands for its neighbours.
        starts = np.linspace(0, length, MOST_GAP_ROWS + 1).astype(np.intp)
        merged = np.add.reduceat(functional.weights, starts[:-1])
        functional = replace(functional.part((starts[:-1] + starts[1:]) // 2), weights=merged)
    out = np.empty(count)
    for sums in spans(count, max(1, GAP_BLOCK // length)):
        part = functional.part(sums=sums)
        covariance = gap.covariance(part.rows).reshape(part.weights.shape * 2)
        out[sums] = np.einsum("ij,ijkj,kj->j", part.weights, covariance, part.weights)
    return np.maximum(out, 0)


def _steps(curve: Curve, rows: Batch, column: str, share: float) -> Vector:
    """Powers of two, so that a moved row is not rounded."""
    low, high = curve.estimate.facts.ranges[quoted(column)]
    lengths = np.full(rows.size, high - low or 1.0)
    curve = curve if curve.compact is None else curve.shortened
    try:
        slopes = replace(curve, jets=Jets((column,), (1,))).columns(rows)
    except BasisfitError:  # A custom basis has no derivative.
        pass
    else:
        moving = slopes.any(axis=1)
        with np.errstate(all="ignore"):
            sizes = np.linalg.norm(curve.columns(rows)[moving], axis=0) / np.linalg.norm(slopes, axis=0)
        lengths = np.where(sizes > 0, np.fmin(lengths, np.maximum(sizes, 1e-6 * lengths)), lengths)
    least = 4 * np.spacing(np.abs(rows.values[quoted(column)]))
    return 2.0 ** np.ceil(np.log2(np.maximum(share * lengths, least)))
