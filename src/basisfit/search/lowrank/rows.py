"""From a fit of the loop to the problem that one term's curves solve while the other terms follow."""

import math
from dataclasses import replace

import numpy as np

from basisfit.basis.lowrank import FoundCurves, pieces_of
from basisfit.basis.structure import Indicators
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.loop.systems.direct import Direct
from basisfit.solve.lowrank.problem import Inputs, Problem

#: With more entries than this in their columns, the other terms take turns with the curves instead.
MOST_BESIDE = 5_000_000


def inputs_of(found: FoundCurves, rows: Batch) -> Inputs:
    shape, pieces = (len(found.margins), rows.size), []
    cells, offsets = np.empty(shape, np.int32), np.zeros(shape)
    for j, (space, modes) in enumerate(found.margins):
        x = rows.values[space.inputs[0]]
        if isinstance(levels := space.structure(), Indicators):
            cells[j] = levels.codes(x)
            pieces.append(modes[:, None])
        else:
            cells[j], offsets[j] = (own := pieces_of(space, modes.T)).located(x)
            pieces.append(own.polynomials)
    counts, powers, sizes = np.array([each.shape for each in pieces]).T.copy()
    firsts, cubics = np.cumsum(counts) - counts, np.zeros((sizes.max(), counts.sum(), 4))
    for first, count, power, size, each in zip(firsts, counts, powers, sizes, pieces, strict=True):
        cubics[:size, first : first + count, :power] = each.transpose(2, 0, 1)
    return Inputs(cells, offsets, cubics, firsts, counts, sizes, powers > 1)


def problem_of(job: Job, solved: Solved, term: int, inputs: Inputs, rows: Batch) -> Problem:
    design, weights = solved.learned.design, rows.full_weights
    residuals, noise = rows.y - solved.fitted(rows), (1.0 if job.known_scale else 0.0, math.inf)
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
