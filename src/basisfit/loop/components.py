"""The variances of the random terms of a solution, and how well the rows tell them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.loop.solved import Inverse, Solved
from basisfit.loop.systems.direct import Direct
from basisfit.result.posterior import Posterior
from basisfit.result.random_effects import Component, RandomEffects

#: REML nears a variance of 0 but never reaches it. It counts as 0 once the term has fewer degrees of freedom
#: than the first number, and the second for each level.
NO_EDF, NO_EDF_EACH = 1e-3, 1e-6
#: A fit that leaves less than this share of the squares of y is all but exact.
NO_NOISE = 1e-6


def with_random_effects(posterior: Posterior, solved: Solved, inverse: Inverse) -> Posterior:
    """`posterior` is for independent noise."""
    inflation, size = float(posterior.inflation) ** 2, solved.learned.design.size
    exact = solved.solution.rss < NO_NOISE * solved.tss and inflation > 0
    components = list(_components(solved, inverse.shares, posterior.variance * inflation, exact))
    if exact and np.isfinite(posterior.dof):  # The other terms' errors must still have the levels' variance.
        implied = max(each.variance * each.penalty for each in components) / inflation
        posterior = replace(posterior, variance=max(posterior.variance, implied))
    spread = _spread(components, posterior, inverse.shares)
    effects = RandomEffects(tuple(components), spread, np.full(size, np.inf))
    dense = np.ones(size, bool) if posterior.levels is None else posterior.levels.scales == 0
    coordinates = posterior.coef_root[dense, : posterior.root.shape[1]].T
    parts = [
        np.einsum("ij,ij->j", coordinates, share @ coordinates) for share in effects.shares(posterior.root)
    ]
    effects.dofs[dense] = effects.freedoms(np.array(parts), np.sum(coordinates**2, axis=0))
    return replace(posterior, random=effects)


def _components(solved: Solved, shares: Vector, noise: float, exact: bool) -> Iterator[Component]:
    """Given each coefficient's share of the degrees of freedom, and the variance of the noise.

    Where the fit is all but `exact`, a penalty stops at its least, and only the coefficients tell their variance.
    """
    assert solved.smoothing is not None
    stiffness = 1.0 if solved.robust is None else solved.robust.mean_slope
    problem = solved.problem if isinstance(solved, Direct) and solved.robust is None else None
    if problem is not None and problem.known_scale and problem.meat is None:
        noise = solved.smoothing.variance  # The penalties were found for this, whatever the errors allow for.
    for index in solved.learned.random_penalties:
        own = solved.learned.penalties[index]
        span = solved.learned.design.span_of(own.term)
        penalty = float(solved.smoothing.weights[index] * own.diagonal[span.start]) / stiffness
        variance, edf = noise / penalty, float(shares[span].sum())
        if exact and edf > 0.5:
            variance = float(np.sum(solved.solution.theta[span] ** 2)) / edf
        yield Component(own.term, span.start, span.stop, variance, penalty)


def standard_deviation(component: Component, solved: Solved, edf: float) -> float:
    """In the units of the term's textbook coefficients."""
    if edf < NO_EDF + NO_EDF_EACH * (component.stop - component.start):
        return 0.0
    (own,) = [each for each in solved.learned.penalties if each.term == component.term]
    return float(np.sqrt(component.variance * own.diagonal[component.start]))


def _spread(components: list[Component], posterior: Posterior, edf: Vector) -> Matrix:
    """The inverse of REML's expected information, from T = I − √S (ΦᵀWΦ + S)⁻¹ √S (Searle and others 1992)."""
    count = len(components)
    spans = [slice(each.start, each.stop) for each in components]
    traces = np.array([edf[span].sum() for span in spans])
    # Among very many levels the diagonal of T will do.
    squares = np.diag([edf[span] @ edf[span] for span in spans])
    halves = {
        i: posterior.root[span] * each.penalty**0.5
        for i, (each, span) in enumerate(zip(components, spans, strict=True))
        if posterior.levels is None or not posterior.levels.scales[span.start]
    }
    for i, a in halves.items():
        for j, b in halves.items():
            block = (np.eye(len(a)) if i == j else 0) - a @ b.T
            squares[i, j] = np.vdot(block, block)
            traces[i] = block.trace() if i == j else traces[i]
    information = np.zeros((count + 1, count + 1))
    information[:count, :count] = squares
    if np.isfinite(posterior.dof):
        information[count, :count] = information[:count, count] = traces - squares.sum(axis=1)
        information[count, count] = posterior.dof - traces.sum() + squares.sum()
    # A term that the fixed ones leave nothing to has no information but rounding.
    told = np.flatnonzero(information.diagonal() > 1e-20)
    among, spread = np.ix_(told, told), np.zeros_like(information)
    units = np.sqrt(np.outer(information.diagonal()[told], information.diagonal()[told]))
    spread[among] = 2 * np.linalg.pinv(information[among] / units, 1e-6, hermitian=True) / units
    return spread
