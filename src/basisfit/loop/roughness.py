"""A posterior whose splines allow for the bias that the data show, where their smoothness was chosen."""

import math
from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Vector, spans
from basisfit.loop.solved import Solved
from basisfit.loop.systems.direct import Direct
from basisfit.model.learning import Learned
from basisfit.model.terms import Formula
from basisfit.result.posterior import Posterior
from basisfit.solve.roughness import Line, error_map

#: A smooth with more functions keeps the Bayesian covariance. Its components would cost more than its fit did.
MOST_FUNCTIONS = 200
BLOCK_ENTRIES = 250_000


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


def lines_of(learned: Learned, columns: Vector) -> list[Line]:
    """Along the smooth that has these columns. A product has one for each function of the other margins."""
    piece, span = next(each for each in learned.design.placed() if columns[each[1]].any())
    places, found = np.array(np.unravel_index(np.flatnonzero(columns[span]), piece.shape)), []
    for axis, margin in enumerate(piece.margins):
        space, free = learned.design.spaces[margin], piece.free[axis]
        if (basis := learned.textbook.layout.bases[margin]).bends:
            assert not isinstance(free, slice)
            knots = space.landmarks(0)
            # A hair towards the middle, so that at degree 1 each end cell is bounded by a bend.
            steps = np.linspace(1e-6, len(knots) - 1 - 1e-6, 2 * len(knots) - 1)
            slopes = space.evaluate([np.interp(steps, np.arange(len(knots)), knots)], [1]).T
            slopes = (slopes / np.abs(slopes).max() @ free)[:, places[axis]]
            others = np.ravel_multi_index(
                tuple(places * (np.arange(len(places)) != axis)[:, None]), piece.shape
            )
            ends, sharpened = space.cycle() is None, basis.is_sharpened()
            found += [Line(slopes * (others == each), ends, sharpened) for each in np.unique(others)]
    return found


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
        error_map(theta[each], root[each], shrink[each], lines_of(solved.learned, each), posterior.inflated)
        for each in smooths
    ]
    *maps, bands = zip(*found, strict=True)
    directions, changes = map(np.hstack, maps)
    changes, inflation = posterior.inflated(changes).T, posterior.inflation
    change, coef_root = directions @ changes, posterior.coef_root.copy()
    for rows in spans(len(coef_root), BLOCK_ENTRIES // (count or 1)):  # Whole copies would be felt.
        plain = textbook.coef_root[rows, :count]
        # Beside a large surface the change has low rank, which spares a product of full size.
        moved = plain @ directions @ changes if 2 * len(changes) < count else plain @ change
        coef_root[rows, :count] += np.divide(moved, textbook.inflation, out=moved)
    if np.ndim(inflation):
        change += inflation
    else:
        change.flat[:: count + 1] += inflation
    return replace(posterior, coef_root=coef_root, inflation=change, band=float(np.mean(bands)))
