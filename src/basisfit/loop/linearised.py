"""A basis's searched parameters as those of nonlinear least squares: the step to their optimum, and their errors.

With J the columns by which the curve moves as each parameter grows by a share of itself, the inverse for
(θ, shares) is that of the Gram matrix of [Φ J]. It is built from the solution's own inverse for Φ.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.loop.job import Job
from basisfit.loop.solved import Inverse, Solved
from basisfit.model.design import Design, along
from basisfit.result.posterior import Drift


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


@dataclass(frozen=True, eq=False)
class Linearised:
    solved: Solved
    inverse: Inverse
    parameters: Sequence[Parameter]
    #: J is taken about these values of each lever, which keeps it nearly orthogonal to Φ.
    pivots: Vector
    #: How θ follows each share, to stay at its optimum.
    response: Matrix
    #: W with WWᵀ the inverse's block for the shares. A parameter that is not free has a row of 0.
    root: Matrix
    #: Of half the objective along the shares, with θ following: the gradient, and Gauss and Newton's Hessian.
    gradient: Vector
    information: Matrix

    def slopes(self, coefficients: Vector) -> Matrix:
        return _slopes(self.solved, self.parameters, coefficients)

    def drifts(self, theta: Vector) -> tuple[Drift, ...]:
        rows = np.pad(self.root, ((0, 0), (self.inverse.root.shape[1], 0)))
        levers = _levers(self.solved, self.parameters)
        return tuple(map(Drift, levers, self.pivots.tolist(), self.slopes(theta), rows))


def linearise(job: Job, solved: Solved, parameters: Sequence[Parameter]) -> Linearised:
    """One pass over the rows."""
    design, keys, inverse = solved.learned.design, _levers(solved, parameters), solved.inverse()
    pivots = np.array([job.survey.sample.values[key].mean() for key in keys])
    if solved.subset is not None:  # A pivot would move the curve along columns that were left out.
        pivots[:] = 0
    engine = engine_for(design, job.survey.n)
    curve = solved.curve(job.survey.n)
    loss = job.loss
    robust = solved.robust
    rates = list(map(engine.curve, _slopes(solved, parameters, solved.solution.theta)))

    def tangents(batch: Batch) -> Matrix:
        levers = zip(keys, pivots, rates, strict=True)
        return np.array([(pivot - batch.values[key]) * rate(batch) for key, pivot, rate in levers])

    # Whatever the parameters, θ must keep the curve on its points.
    held, strain = np.zeros((design.size, len(keys))), np.zeros(len(keys))
    if job.points is not None:
        held, strain = solved.pin_response(-tangents(job.points.batch).T)
    holding = [engine.curve(column) for column in held.T.copy()] if held.any() else []

    def summarise(batch: Batch) -> Matrix:
        moves, residuals = tangents(batch), batch.y - curve(batch)
        if holding:
            moves += [hold(batch) for hold in holding]
        weighted = informing = batch.weighted(moves)
        if robust is not None:
            discounts = loss.weights(np.abs(residuals) * batch.root_weights / robust.found.scale)
            residuals *= discounts
            informing = weighted * (discounts * robust.kept_slope if robust.kept_slope else robust.mean_slope)
        projections = [engine.project(batch, column) for column in informing]
        return np.column_stack([projections, informing @ moves.T, weighted @ residuals])

    sums = job.rows.reduce(summarise, operator.add, "Refining parameters")
    crossed, squares, gradient = sums[:, : design.size], sums[:, design.size : -1], sums[:, -1] - strain
    overlap, free = (crossed @ inverse.root).T, np.array([parameter.free for parameter in parameters])
    scale = np.where(free & (squares.diagonal() > 0), squares.diagonal(), np.inf) ** -0.5
    information = squares - overlap.T @ overlap
    values, vectors = np.linalg.eigh(information * np.outer(scale, scale))
    root = scale[:, None] * vectors / np.sqrt(np.maximum(values, 1e-14))
    response = held - inverse.root @ overlap
    return Linearised(solved, inverse, parameters, pivots, response, root, -gradient * free, information)


def _levers(solved: Solved, parameters: Sequence[Parameter]) -> list[str]:
    learned = solved.learned
    return [
        learned.design.spaces[learned.margin(each.fitted)].tangent(each.name).lever for each in parameters
    ]


def _slopes(solved: Solved, parameters: Sequence[Parameter], theta: Vector) -> Matrix:
    learned = solved.learned
    return np.array([turned(learned.design, learned.margin(p.fitted), p.name, theta) for p in parameters])


def turned(design: Design, margin: int, parameter: str, theta: Vector) -> Vector:
    """The coefficients, in the same columns, of one space's tangent without its lever."""
    turn, out = design.spaces[margin].tangent(parameter).turn, np.zeros(len(theta))
    for piece, span in design.placed():
        if margin in piece.margins:
            out[span] = along(turn, theta[span].reshape(piece.shape), piece.margins.index(margin)).ravel()
    return out
