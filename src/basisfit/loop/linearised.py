"""A basis's searched parameters as those of nonlinear least squares: the step to their optimum, and their errors.

With J the columns by which the curve moves as each parameter grows by one of its `units`, the inverse for θ and
the parameters together is that of the Gram matrix of [Φ J]. It is built from the solution's own inverse for Φ.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.accumulate.dense import blocks
from basisfit.accumulate.passes import engine_for
from basisfit.basis.protocol import Basis, Tangent
from basisfit.core.arrays import Matrix, Vector, products
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.rows import OneBatch
from basisfit.loop.job import Job
from basisfit.loop.solved import Inverse, Solved
from basisfit.model.design import Design, along
from basisfit.result.posterior import Drift

#: If the columns leave less than this share of the tangents' squares, the sums have lost digits that matter.
CANCELLED = 1e-5
#: A share of a sum of squares that is no more than its rounding.
ROUNDING = 1e-13


class Parameter(NamedTuple):
    """One of a basis's `parameters`, as a search has found it."""

    #: The basis as it was written, and as it is fitted.
    written: Basis
    fitted: Basis
    name: str
    value: float
    #: One that lies on a bound is not free, and has no standard error.
    free: bool
    #: From its term's p-value at this value, to one that allows for the search.
    false_alarm: Callable[[float], float]


@record
class Linearised:
    solved: Solved
    inverse: Inverse
    parameters: Sequence[Parameter]
    #: How the curve moves with each. Their roots are yet to be filled in.
    motions: Sequence[Drift]
    units: Vector
    #: How θ follows each parameter, to stay at its optimum.
    response: Matrix
    #: W with WWᵀ the inverse's block for the parameters. One that is not free has a row of 0.
    root: Matrix
    #: Of half the objective, with θ following: the gradient, and Gauss and Newton's Hessian.
    gradient: Vector
    information: Matrix
    #: Which parameters the data determine, and as columns, how θ follows the moves that change nothing.
    determined: Vector
    slack: Matrix
    #: About the noise variance of a row of weight 1.
    variance: float
    sample: Batch

    @property
    def distance(self) -> float:
        """From the optimum, squared: the fall in the sum of squares that a step promises."""
        return float(np.sum((self.gradient @ self.root) ** 2))

    @property
    def edf(self) -> int:
        """A period was searched for even if it ends on a bound."""
        pairs = zip(self.parameters, self.motions, strict=True)
        return int(self.root.any(axis=0).sum()) + sum(not p.free and m.key is not None for p, m in pairs)

    def textbook_response(self, coef: Vector) -> Matrix:
        """Textbook phases count from x = 0, not from the pivot, so a change of period turns them."""
        learned = self.solved.learned
        moves = learned.textbook(self.response)
        for column, each, motion in zip(moves.T, self.parameters, self.motions, strict=True):
            if motion.key is not None:
                column += turned(learned.design, learned.margin(each.fitted), each.name, coef) * motion.pivot
        return moves

    def drifts(self) -> tuple[Drift, ...]:
        rows = np.pad(self.root, ((0, 0), (self.inverse.root.shape[1], 0)))
        centred = [motion.centred_on(self.solved.learned.design, self.sample) for motion in self.motions]
        return tuple([replace(motion, root=row) for motion, row in zip(centred, rows, strict=True)])


def linearise(job: Job, solved: Solved, parameters: Sequence[Parameter]) -> Linearised:
    """One pass over the rows, or two where the tangents lie close to the columns."""
    design, inverse, count = solved.learned.design, solved.inverse(), len(parameters)
    motions, free = (
        [_motion(job, solved, each) for each in parameters],
        np.array([p.free for p in parameters]),
    )

    # Whatever the parameters, θ must keep the curve on its points.
    held, strain = np.zeros((design.size, count)), np.zeros(count)
    if job.points is not None:
        batch = job.points.batch
        moves = np.array([motion.moves(design.evaluate(batch), batch) for motion in motions])
        held, strain = solved.pin_response(-moves.T)

    def summed(held: Matrix) -> tuple[Vector, Matrix, Matrix, Vector]:
        rows = job.rows if job.covariance is None else OneBatch(job.rows.collect())
        sums = rows.reduce(_summariser(job, solved, motions, held), operator.add, "Refining parameters")
        overlap, squares = (sums[:, : design.size] @ inverse.root).T, sums[:, design.size : -1]
        return (
            squares.diagonal(),
            squares - overlap.T @ overlap,
            held - inverse.root @ overlap,
            sums[:, -1] - strain,
        )

    squares, information, response, pull = summed(held)
    scale, rounding = np.where(free & (squares > 0), squares, np.inf) ** -0.5, ROUNDING * squares
    scaled = (information * scale * scale[:, None])[np.ix_(scale > 0, scale > 0)]
    if solved.smoothing is None and np.linalg.eigvalsh(scaled).min(initial=1) < CANCELLED:
        left, information, response, pull = summed(response)  # With θ following, little is left to cancel.
        rounding = ROUNDING * left + 1e-21 * squares

    root, null = _inverse_root(information, np.where(free, rounding, np.inf))
    null /= np.abs(null * np.sqrt(squares)[:, None]).max(axis=0, initial=1e-300)
    slack = response @ null
    slack[np.abs(slack) * math.sqrt(job.survey.total_weight) < 1e-5] = 0
    determined = ~free | (root.any(axis=1) & (np.abs(null) * np.sqrt(squares)[:, None] < 1e-5).all(axis=1))
    units = np.array([1.0 if m.key is None else p.value for p, m in zip(parameters, motions, strict=True)])
    variance = solved.solution.rss / job.survey.n if solved.robust is None else solved.robust.found.scale**2
    return Linearised(
        solved,
        inverse,
        parameters,
        motions,
        units,
        response,
        root,
        -pull * free,
        information,
        determined,
        slack,
        variance,
        job.survey.sample,
    )


def _inverse_root(information: Matrix, rounding: Vector) -> tuple[Matrix, Matrix]:
    """On the directions in which the information exceeds its rounding, with 0 for the others; and those others."""
    count, usable = len(rounding), (rounding > 0) & (rounding < np.inf)
    live = usable & (information.diagonal() > rounding)
    scale = information.diagonal()[live] ** -0.5
    values, vectors = np.linalg.eigh(information[np.ix_(live, live)] * scale * scale[:, None])
    kept = values > (rounding[live] * scale * scale) @ vectors**2
    directions, root = np.zeros((count, len(values))), np.zeros((count, count))
    directions[live] = scale[:, None] * vectors
    root[:, : kept.sum()] = directions[:, kept] / np.sqrt(values[kept])
    return root, np.hstack([directions[:, ~kept], np.eye(count)[:, usable & ~live]])


def _motion(job: Job, solved: Solved, parameter: Parameter) -> Drift:
    design, margin, theta = (
        solved.learned.design,
        solved.learned.margin(parameter.fitted),
        solved.solution.theta,
    )
    tangent: Tangent = design.spaces[margin].tangent(parameter.name)
    if tangent.space is not None:
        owned = np.concatenate([np.full(piece.size, margin in piece.margins) for piece in design.pieces])
        spaces = tuple([tangent.space if i == margin else space for i, space in enumerate(design.spaces)])
        return Drift(None, 0.0, theta * owned, np.empty(0), Design(spaces, design.pieces))
    assert tangent.lever is not None
    # A pivot keeps J nearly orthogonal to Φ, but would move the curve along any columns that were left out.
    pivot = float(job.survey.sample.values[tangent.lever].mean()) if solved.subset is None else 0.0
    return Drift(tangent.lever, pivot, turned(design, margin, parameter.name, theta), np.empty(0))


def _summariser(
    job: Job, solved: Solved, motions: Sequence[Drift], held: Matrix
) -> Callable[[Batch], Matrix]:
    """[JᵀWΦ  JᵀWJ  JᵀWr] for a batch, where J includes the moves of θ that are `held`."""
    design, loss, robust, holds = solved.learned.design, job.loss, solved.robust, held.any()
    centre, theta, covariance = solved.centre, solved.solution.theta, job.covariance  # The job cannot travel.

    def sums(batch: Batch, moves: Matrix, residuals: Vector, project: Callable[[Matrix], Matrix]) -> Matrix:
        weighted = informing = batch.weighted(moves)
        if robust is not None:
            discounts = loss.weights(np.abs(residuals) * batch.root_weights / robust.found.scale)
            residuals *= discounts
            informing = weighted * (discounts * robust.kept_slope if robust.kept_slope else robust.mean_slope)
        return np.column_stack([project(informing), products(informing, moves), weighted @ residuals])

    def by_block(batch: Batch) -> Matrix:
        columns = design.evaluate(batch)
        moves = np.array([motion.moves(columns, batch) for motion in motions])
        if holds:
            moves += held.T @ columns
        residuals = batch.y - centre - theta @ columns
        if covariance is not None:
            white = covariance.whitened(batch, np.vstack([columns, moves, residuals]))
            return products(white[design.size : -1], white)
        return sums(batch, moves, residuals, lambda values: products(values, columns))

    if covariance is not None:
        return by_block
    if any(motion.design for motion in motions):  # No compiled loop knows these functions.
        return lambda batch: sum(by_block(part) for _, part in blocks(batch, design.size))  # type: ignore[return-value]

    engine, curve = engine_for(design, job.survey.n), solved.curve(job.survey.n)
    rates = [engine.curve(motion.slopes) for motion in motions]
    holding = [engine.curve(column) for column in held.T.copy()] if holds else []

    def by_engine(batch: Batch) -> Matrix:
        moves = np.array(
            [motion.lever(batch) * rate(batch) for motion, rate in zip(motions, rates, strict=True)]
        )
        if holds:
            moves += [hold(batch) for hold in holding]
        return sums(
            batch,
            moves,
            batch.y - curve(batch),
            lambda values: np.array([engine.project(batch, v) for v in values]),
        )

    return by_engine


def turned(design: Design, margin: int, parameter: str, theta: Vector) -> Vector:
    """The coefficients, in the same columns, of one space's tangent without its lever."""
    turn, out = design.spaces[margin].tangent(parameter).turn, np.zeros(len(theta))
    for piece, span in design.placed():
        if margin in piece.margins:
            out[span] = along(turn, theta[span].reshape(piece.shape), piece.margins.index(margin)).ravel()
    return out
