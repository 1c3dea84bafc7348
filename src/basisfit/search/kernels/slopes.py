"""How each kind of kernel moves with its widths: tr(P ∂C) for each parameter, and each ∂C α as a column."""

import numpy as np

from basisfit.basis.kernel.function import BLOCK_ENTRIES, KernelFunction, horner
from basisfit.core.arrays import Indices, Matrix, Vector, spans


def number_slopes(
    slope: Matrix, weighted: Matrix, u: Matrix, bent: Indices, bends: Matrix, alpha: Vector
) -> tuple[Vector, Matrix]:
    """Each log width moves the points by m = −uₖ, and each further parameter a `bent` input by its column of `bends`.

    Then ∂C = slope ∘ (uₖ − uₖᵀ) ∘ (m − mᵀ), and expanding that leaves products of matrices. `weighted` is P ∘ slope.
    """
    inputs = np.append(np.arange(u.shape[1]), bent)
    own, moves, ends = u[:, inputs], np.hstack([-u, bends]), np.cumsum([1, u.shape[1], len(bent)])
    sums = slope @ (alpha[:, None] * np.hstack([np.ones((len(u), 1)), u, bends, own * moves]))
    plain, of_points, of_bends, of_both = np.hsplit(sums, ends)
    pull = u * weighted.sum(axis=1, keepdims=True) - weighted @ u
    traces, of_moves = 2 * np.sum(pull[:, inputs] * moves, axis=0), np.hstack([-of_points, of_bends])
    return traces, moves * (own * plain - of_points[:, inputs]) - own * of_moves + of_both


def factor_slopes(
    slope: Matrix, weighted: Matrix, levels: Indices, caps: Vector, alpha: Vector
) -> tuple[Vector, Matrix]:
    """∂C / ∂ log widthₖ = −slope · capₖ where the levels differ. `levels` numbers those of all factors in one run."""
    rows, members = np.arange(len(levels))[:, None], np.zeros((len(levels), levels.max() + 1))
    members[rows, levels] = 1
    traces = (weighted @ members)[rows, levels].sum(axis=0) - weighted.sum()
    return caps * traces, caps * (
        (slope @ (alpha[:, None] * members))[rows, levels] - (slope @ alpha)[:, None]
    )


def polynomial_slopes(
    function: KernelFunction, factor: Matrix | float, u: Matrix, projector: Matrix, alpha: Vector
) -> tuple[Vector, Matrix]:
    """∂K / ∂ log widthₖ = −2 degree (1 + u·uᵀ)^(degree − 1) ∘ uₖuₖᵀ."""
    assert function.degree is not None
    slope = -2 * function.degree * factor * (1 + u @ u.T) ** (function.degree - 1)
    return np.sum(u * ((slope * projector) @ u), axis=0), u * (slope @ (alpha[:, None] * u))


def product_slopes(
    function: KernelFunction, matrix: Matrix, u: Matrix, projector: Matrix, alpha: Vector
) -> tuple[Vector, Matrix]:
    """∂C / ∂ log widthₖ = −2 C ∘ t p′(t) / p(t), where t = uₖuₖᵀ and p is the input's own factor."""
    assert function.degree is not None
    powers, traces, moves = range(function.degree + 1), np.zeros(u.shape[1]), np.empty(u.shape)
    for rows in spans(len(u), max(1, BLOCK_ENTRIES // len(u))):
        for k, column in enumerate(np.ascontiguousarray(u.T)):
            t = column[rows, None] * column
            slope = horner(powers, t) / (horner([1.0] * len(powers), t) + 1e-100)
            slope *= matrix[rows]
            traces[k] += np.vdot(slope, projector[rows])
            moves[rows, k] = slope @ alpha
    return -2 * traces, -2 * moves
