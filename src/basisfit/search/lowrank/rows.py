"""From a fit of the loop to the problem that one term's curves solve while the other terms follow."""

import math
from dataclasses import replace

import numpy as np

from basisfit.basis.lowrank import FoundCurves, Margin, pieces_of
from basisfit.basis.structure import Indicators
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.loop.systems.direct import Direct
from basisfit.solve.lowrank.problem import Input, Problem

#: With more entries than this in their columns, the other terms take turns with the curves instead.
MOST_BESIDE = 5_000_000


def inputs_of(found: FoundCurves, rows: Batch) -> list[Input]:
    return [_input(space, modes, rows) for space, modes in found.margins]


def _input(space: Margin, modes: Matrix, rows: Batch) -> Input:
    x = rows.values[space.inputs[0]]
    if isinstance(levels := space.structure(), Indicators):
        return Input(levels.codes(x).astype(np.int32), np.zeros(rows.size), modes[:, None])
    pieces = pieces_of(space, modes.T)
    cells, offsets = pieces.located(x)
    return Input(cells.astype(np.int32), offsets, pieces.polynomials)


def problem_of(job: Job, solved: Solved, term: int, inputs: list[Input], rows: Batch) -> Problem:
    design, weights = solved.learned.design, rows.full_weights
    residuals, noise = rows.y - solved.curve(rows.size)(rows), (1.0 if job.known_scale else 0.0, math.inf)
    if solved.robust is not None:
        scale = solved.robust.found.scale
        weights = weights * job.loss.weights(np.abs(residuals) * rows.root_weights / scale)
        noise = 0.0, scale**2  # Outliers count in the weighted sum of squares still.
    beside = _beside(solved, term, rows, weights, job.survey.n / rows.size)
    problem = Problem(inputs, residuals, np.array(weights), beside, noise)
    own = solved.solution.theta[design.span_of(term)] @ design.of_term(term).evaluate(rows)
    return replace(problem, y=residuals + own - problem.explained(own))


def _beside(solved: Solved, term: int, rows: Batch, weights: Vector, multiple: float) -> Matrix:
    """U, such that UᵀUW is the hat matrix of the other terms, or else of the intercept."""
    design = solved.learned.design
    if design.size * rows.size > MOST_BESIDE and len(design.pieces) > 2:
        return np.full((int(design.has_intercept), rows.size), weights.sum() ** -0.5)
    if not isinstance(
        solved, Direct
    ):  # Its penalty shows only in its inverse. The term's own coefficients are held.
        root = solved.inverse().root
        free = np.linalg.qr(root[design.span_of(term)].T, mode="complete")[0][
            :, len(design.columns_of(term)) :
        ]
        found = (root @ free).T @ design.evaluate(rows) * math.sqrt(multiple)
        shares, directions = np.linalg.eigh((found * weights) @ found.T)
        return (directions / np.sqrt(np.maximum(shares, 1))).T @ found
    others = np.ones(design.size, bool)
    others[design.span_of(term)] = others[list(solved.learned.known)] = False
    columns = design.evaluate(rows)[others]
    gram = (columns * weights) @ columns.T + np.diag(solved.shrink[others] / multiple)
    scales = np.maximum(gram.diagonal(), 1e-300) ** -0.5
    values, vectors = np.linalg.eigh(gram * scales * scales[:, None])
    kept = values > 1e-10
    return (vectors[:, kept].T * scales / np.sqrt(values[kept, None])) @ columns
