"""Each row's error when the other rows predict it, with the products taken for linear in their curves.

The evidence takes one input at a time, and the rows for independent and normal. So it cannot see that the curves of
several inputs together give a row a freedom of its own, as they do in the empty corners of skewed or related inputs.
"""

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.solve.lowrank.alternation import Products
from basisfit.solve.lowrank.problem import Problem
from basisfit.solve.triangles import cholesky, divided

#: At most this many modes move, and none that its prior leaves less than that share of a degree of freedom.
MOST_MODES, LEAST_SHARE = 600, 0.01
#: A mode's variance over the noise's stays below this, or its leverage would be lost in rounding.
MOST_ODDS = 1e10


def left_out(problem: Problem, state: Products) -> Vector:
    """Times the roots of the weights."""
    roots = np.sqrt(problem.weights)
    residuals = roots * problem.residuals(problem.total(state.curves, state.amplitudes))
    linear, leverages = residuals, problem.weights * np.vecdot(problem.beside.T, problem.beside.T)
    if state.rank:
        tangents, values, odds = _tangents(problem, state)
        tangents = (tangents - problem.explained(tangents)) * roots
        linear = residuals + values @ tangents
        odds = np.minimum(odds, MOST_ODDS / np.vecdot(tangents, tangents).clip(1e-290))
        tangents *= np.sqrt(odds)[:, None]
        spread = divided(cholesky(tangents @ tangents.T, 1.0), tangents)
        linear -= spread @ linear @ spread
        leverages += np.vecdot(spread.T, spread.T)
    return residuals + linear * leverages / (1 - leverages).clip(1 / MOST_ODDS)


def _tangents(problem: Problem, state: Products) -> tuple[Matrix, Vector, Vector]:
    """How the sum moves with each product and telling mode, with their values and variances over the noise's.

    A curve's length is its amplitude's to change, so its largest mode is held.
    """
    products = problem.products(state.curves) * state.amplitudes[:, None]
    odds = np.concatenate([np.ones_like(state.curves[:, :, :1]), state.variances], axis=2) / state.noise
    says = odds * (products**2 @ problem.weights)[:, None, None]
    says *= np.arange(says.shape[2]) < problem.inputs.sizes[:, None]
    np.put_along_axis(says, np.abs(state.curves).argmax(axis=2)[:, :, None], 0.0, axis=2)
    kept = says > np.sort(says.ravel())[::-1][MOST_MODES:].max(initial=LEAST_SHARE)
    found = [(products, np.ones(state.rank), np.full(state.rank, np.inf))]
    for j in np.flatnonzero(kept.any(axis=(0, 2))).tolist():
        modes, (r, k) = problem.inputs.at(j, slice(None))[: says.shape[2]], np.nonzero(kept[:, j])
        own = state.curves[:, j] @ modes
        rests = products / np.where(np.abs(own) > 1e-30, own, 1e-30)
        found.append((rests[r] * modes[k], state.curves[r, j, k], odds[r, j, k]))
    tangents, values, variances = map(np.concatenate, zip(*found, strict=True))
    return tangents, values, variances
