"""A posterior whose splines allow for the bias that the data show, where their smoothness was chosen."""

import math
from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.loop.solved import Solved
from basisfit.loop.systems.direct import Direct
from basisfit.model.learning import Learned
from basisfit.model.terms import Formula
from basisfit.result.posterior import Posterior
from basisfit.solve.roughness import error_map

#: A smooth with more functions keeps the Bayesian covariance. Its components would cost more than its fit did.
MOST_FUNCTIONS = 200
BLOCK_ROWS = 4_000


def chosen_smooths(written: Formula, learned: Learned) -> list[Vector]:
    """Which columns each has. The penalties of a product share theirs, and each level of `by` has its own."""
    smooths: list[Vector] = []
    for index, term in enumerate(written.terms):
        own = [each for each in learned.penalties if each.term == index]
        if all(term[each.position].bends and term[each.position].weight() is None for each in own):
            for columns in (each.diagonal > 0 for each in own):
                shared = [each for each in smooths if each @ columns]
                smooths = [each for each in smooths if not each @ columns]
                smooths.append(np.any([columns, *shared], axis=0))
    return [each for each in smooths if each.sum() <= MOST_FUNCTIONS]


def end_slopes(learned: Learned, columns: Vector) -> Matrix:
    """(columns × ends), each to a scale of its own. A product has two for each function of the other margins."""
    piece, span = next(each for each in learned.design.placed() if columns[each[1]].any())
    places, found = np.array(np.unravel_index(np.flatnonzero(columns[span]), piece.shape)), []
    for axis, margin in enumerate(piece.margins):
        space, free = learned.design.spaces[margin], piece.free[axis]
        if learned.textbook.layout.bases[margin].bends and space.cycle() is None:
            assert not isinstance(free, slice)
            slopes = space.evaluate([space.landmarks(0)[[0, -1]]], [1])
            slopes = free.T @ (slopes / np.abs(slopes).max(axis=0))
            others = np.ravel_multi_index(
                tuple(places * (np.arange(len(places)) != axis)[:, None]), piece.shape
            )
            found += [slopes[places[axis]] * (others == each)[:, None] for each in set(others.tolist())]
    return np.hstack([np.empty((places.shape[1], 0)), *found])


def over_roughness(posterior: Posterior, textbook: Posterior, solved: Solved, written: Formula) -> Posterior:
    """`textbook` is the posterior without its noise model."""
    # Under a shape that binds, θ no longer shows what the data say of each component.
    if not isinstance(solved, Direct) or solved.bound or not posterior.variance * textbook.inflation > 0:
        return posterior
    shrink = solved.shrink / (1.0 if solved.robust is None else solved.robust.mean_slope)
    smooths = [each for each in chosen_smooths(written, solved.learned) if shrink[each].all()]
    if not smooths:
        return posterior
    root, count = posterior.root, posterior.root.shape[1]
    theta = solved.solution.theta / math.sqrt(posterior.variance)
    found = [
        error_map(theta[each], root[each], shrink[each], end_slopes(solved.learned, each), posterior.inflated)
        for each in smooths
    ]
    directions, changes = (np.hstack(each) for each in zip(*found, strict=True))
    changes, inflation = posterior.inflated(changes).T, posterior.inflation
    change, coef_root = directions @ changes, posterior.coef_root.copy()
    for rows in spans(len(coef_root), BLOCK_ROWS):  # With very many levels, further copies would be felt.
        plain = textbook.coef_root[rows, :count]
        # Beside a large surface the change has low rank, which spares a product of full size.
        moved = plain @ directions @ changes if 2 * len(changes) < count else plain @ change
        coef_root[rows, :count] += moved / textbook.inflation
    inflation = change + (inflation if np.ndim(inflation) else np.diag(np.full(count, inflation)))
    return replace(posterior, coef_root=coef_root, inflation=inflation)
