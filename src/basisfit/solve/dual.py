"""The exact kernel fit: (K + N)θ + Φγ = y and Φᵀθ = Sγ, where N = penalty / weights is diagonal.

Φ holds the other terms' columns, and S is their penalty divided by the kernel's. The cheapest method that
can reach the answer is tried first. Each iteration is judged by its residual in float64.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from basisfit.core.arrays import EPSILON, Indices, Matrix, Vector
from basisfit.core.record import record
from basisfit.core.threads import serial_blas
from basisfit.data.sample import sample_positions
from basisfit.solve.iterative import NotConverged, conjugate_residuals
from basisfit.solve.problem import IllConditioned
from basisfit.solve.triangles import add_gram, cholesky, divided, nudged_cholesky, solved

#: With fewer rows, Cholesky in float64 is as quick as anything.
LEAST_ITERATED = 2_500
#: The relative error of θ that an iteration must reach, and the steps that it may take.
TOLERANCE, MOST_STEPS = 5e-8, 40
#: A low-rank preconditioner takes the first of these shares of the rows that leaves little enough of K's
#: diagonal: at the last share, MOST_LEFT times N.
LOW_RANK_SHARES, MOST_LEFT = (0.05, 0.1, 0.2), 0.3
#: What is added to K among those rows must stay below this share of N.
MOST_NUDGE = 1e-2

#: Applies an approximation of (K + N)⁻¹ to a vector or to columns.
Preconditioner = Callable[[Matrix], Matrix]


@record
class Dual:
    #: K[rows, columns] in Fortran order, in a given precision. Each is a slice or an array of positions.
    block: Callable[[Any, Any, Any], Matrix]
    #: Gives Kθ in float64.
    times: Callable[[Vector], Vector]
    #: Of K.
    diagonal: Vector
    penalty: float
    weights: Vector
    y: Vector
    #: Φ, which has full rank, and the others' own penalty.
    others: Matrix
    shrink: Matrix

    @property
    def noise(self) -> Vector:
        return self.penalty / self.weights

    def whole(self, real: Any) -> Matrix:
        return self.block(slice(None), slice(None), real)


class DualSolution(NamedTuple):
    theta: Vector
    gamma: Vector
    residuals: Vector
    method: str
    #: How many directions of θ were lost to a singular K.
    lost: int = 0


def solve_dual(dual: Dual) -> DualSolution:
    """Raises IllConditioned where only `solve_singular_dual` will do."""
    n, least = len(dual.y), dual.noise.min() / dual.diagonal.sum()
    if n >= LEAST_ITERATED and least > 1e-11:
        single = least > 1e-9 and dual.diagonal.max() < 1e15
        for approximate in (_low_rank_inverse, _single_inverse) if single else (_low_rank_inverse,):
            with suppress(IllConditioned, NotConverged):
                inverse, name = approximate(dual)
                with serial_blas():  # Its idle threads would spin through each product with K.
                    return iterated(dual, inverse, name, TOLERANCE, MOST_STEPS)
    lower = cholesky(dual.whole(np.float64), dual.noise)
    if least < 1e-13 and lapack.dpocon(lower, dual.diagonal.sum(), uplo="L")[0] < 1e-14:
        raise IllConditioned
    solve = _saddle_solver(dual, lambda values: solved(lower, values))
    theta, gamma = solve(dual.y, 0.0)
    if gamma.size:  # θ was a difference of parts as large as Φγ / N. Without Φγ in y, they do not cancel.
        theta, step = solve(dual.y - dual.others @ gamma, _scaled_shrink(dual) @ gamma)
        gamma = gamma + step
    return DualSolution(theta, gamma, dual.noise * theta, "Cholesky")


def solve_singular_dual(dual: Dual) -> DualSolution:
    """By eigenvalues. Where K is zero but for rounding, θ would only add noise to the curve, so it is 0 there."""
    from scipy.linalg import eigh

    roots, matrix = np.sqrt(dual.weights), dual.whole(np.float64)
    matrix *= roots
    matrix *= roots[:, None]
    values, vectors = eigh(matrix, overwrite_a=True, driver="evd")
    floor = 16 * EPSILON * values[-1]
    kept = values > floor
    # γ is a generalised least squares fit, in which the directions that K cannot reach weigh the most.
    spread = np.sqrt(np.where(kept, values + dual.penalty, dual.penalty or floor * EPSILON))
    y, others = (roots * dual.y) @ vectors, vectors.T @ (roots[:, None] * dual.others)
    if dual.penalty == 0:  # What rounding leaves there must not outweigh the rest.
        left, sizes, right = np.linalg.svd(others[~kept], full_matrices=False)
        others[~kept] = left * np.where(sizes > 1e-6, sizes, 0) @ right
        y[~kept] = left @ np.where(sizes > 1e-6, y[~kept] @ left, 0)
    levels, directions = np.linalg.eigh(_scaled_shrink(dual))
    stacked = np.vstack([others / spread[:, None], (directions * np.sqrt(levels.clip(0))).T])
    gamma = np.linalg.lstsq(stacked, np.append(y / spread, np.zeros(len(levels))), 1e-15)[0]
    theta = roots * (vectors @ np.where(kept, (y - others @ gamma) / spread**2, 0))
    residuals = dual.y - dual.others @ gamma - dual.times(theta)
    return DualSolution(theta, gamma, residuals, "eigenvalues", int(np.sum(~kept)))


def _scaled_shrink(dual: Dual) -> Matrix:
    """S. As the kernel's penalty falls to 0, it takes over all that the others are penalised for."""
    return dual.shrink / (dual.penalty or EPSILON)


def _saddle_solver(dual: Dual, inverse: Preconditioner) -> Callable[[Vector, Any], tuple[Vector, Vector]]:
    """Solves both equations for any right sides, given the inverse of K + N."""
    if not dual.others.size:
        return lambda upper, lower: (inverse(upper), np.empty(0))
    several = dual.others.shape[1] > 1
    pulled = inverse(dual.others).astype(float) if several else inverse(dual.others[:, 0])[:, None]
    schur = np.linalg.inv(dual.others.T @ pulled + _scaled_shrink(dual))

    def solve(upper: Vector, lower: Any) -> tuple[Vector, Vector]:
        free = inverse(upper)
        gamma = schur @ (free @ dual.others - lower)
        return free - pulled @ gamma, gamma

    return solve


def _single_inverse(dual: Dual) -> tuple[Preconditioner, str]:
    shift = np.maximum(dual.noise, 1e-8 * len(dual.y) * dual.diagonal)  # Any less would be lost to rounding.
    return partial(solved, cholesky(dual.whole(np.float32), shift)), "Cholesky in float32"


def _low_rank_inverse(dual: Dual) -> tuple[Preconditioner, str]:
    """Woodbury's inverse of N plus K as some of its columns span it (Frangella, Tropp and Udell 2023)."""
    chosen, lower = _spanning_rows(dual)
    scales = 1 / np.sqrt(dual.noise)
    factor = dual.block(chosen, slice(None), np.float64)
    factor *= scales
    # Whitening the columns doubles the work, so it is done only if rounding would otherwise spoil the inverse.
    nudge = 30 * EPSILON * float(dual.diagonal[chosen].sum() * (dual.diagonal @ scales**2))
    if nudge < MOST_NUDGE * dual.noise.min():
        inner = dual.block(chosen, chosen, np.float64)
    else:
        factor, inner, nudge = divided(lower, factor, overwrite=True), np.zeros(lower.shape, order="F"), 1.0
    add_gram(inner, factor)
    inner = cholesky(inner, nudge)

    def inverse(values: Matrix) -> Matrix:
        scaled = (values.T * scales).T
        return ((scaled - factor.T @ solved(inner, factor @ scaled)).T * scales).T

    return inverse, f"a preconditioner of rank {len(chosen):,}"


def _spanning_rows(dual: Dual) -> tuple[Indices, Matrix]:
    """Few rows whose columns of K span the rest to within the noise, and the Cholesky factor of K among them."""
    n = len(dual.y)
    for share in LOW_RANK_SHARES:
        chosen = np.random.default_rng(0).permutation(sample_positions(n, int(share * n)))
        lower = nudged_cholesky(partial(dual.block, chosen, chosen, np.float64), 1e-13)
        # The last pivots are what the chosen columns leave of K at rows that they do not include.
        last = slice(-len(chosen) // 5, None)
        left = np.mean(lower.diagonal()[last] ** 2 / dual.noise[chosen[last]])
        progress = share / LOW_RANK_SHARES[-1]
        if left <= MOST_LEFT * progress:
            return chosen, lower
        if left > MOST_LEFT / progress**3:  # It seldom falls faster than this.
            break
    raise IllConditioned


def iterated(
    dual: Dual, inverse: Preconditioner, name: str, tolerance: float, most_steps: int
) -> DualSolution:
    n, noise, shrink, solve = len(dual.y), dual.noise, _scaled_shrink(dual), _saddle_solver(dual, inverse)
    # Both equations are measured by the error in θ that their residuals could cause.
    scales = np.append(1 / noise, 1 / (np.linalg.norm(dual.others, axis=0) + np.abs(shrink).sum(axis=0)))

    def times(v: Vector) -> Vector:
        theta, gamma = v[:n], v[n:]
        upper = dual.times(theta) + noise * theta + dual.others @ gamma
        return scales * np.append(upper, theta @ dual.others - shrink @ gamma)

    v, steps = conjugate_residuals(
        times,
        lambda residual: np.append(*solve(*np.split(residual / scales, [n]))),
        scales * np.append(dual.y, np.zeros(len(shrink))),
        lambda v: tolerance * float(np.linalg.norm(v[:n])),
        most_steps,
    )
    return DualSolution(v[:n], v[n:], noise * v[:n], f"{name} and {steps} steps of refinement")
