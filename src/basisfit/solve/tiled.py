"""The kernel fit on every row, without factoring K: it is kept in float32, and only multiplied.

The rows come in groups of neighbours. The preconditioner is K as a few of its columns span it, but exact within each
group (Quiñonero-Candela and Rasmussen 2005), so it has both the broad shape and the detail.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import summing_loop
from basisfit.core.threads import ordered_map, serial_blas
from basisfit.data.sample import sample_positions
from basisfit.solve.dual import Dual, DualSolution, Preconditioner, iterated
from basisfit.solve.iterative import NotConverged
from basisfit.solve.triangles import cholesky, inverse_transpose, nudged_cholesky, solved

#: The size of a group, and how many columns span the broad shape.
GROUP_ROWS, RANK = 300, 500
#: The equations hold to this share of the residuals' size, so the curve is at least that near the exact one.
TOLERANCE, MOST_STEPS = 0.02, 200
#: That is checked in float64 on this many rows, and the answer is corrected at most this many times.
CHECKED_ROWS, MOST_CORRECTIONS = 500, 3
#: The groups are dealt into this many tasks, whatever the number of threads.
TASKS = 8


@serial_blas()
def solve_tiled(dual: Dual, groups: list[Indices]) -> DualSolution:
    """Raises NotConverged or IllConditioned if the penalty is too small for float32."""
    rough, inverse = replace(dual, times=_tiled(dual, groups)), _inverse(dual, groups)
    theta, gamma, left = np.zeros(len(dual.y)), np.zeros(len(dual.shrink)), dual.y
    for _ in range(1 + MOST_CORRECTIONS):
        step = iterated(replace(rough, y=left), inverse, "", 0.8 * TOLERANCE, MOST_STEPS)
        theta, gamma = theta + step.theta, gamma + step.gamma
        target = dual.y - dual.others @ gamma - dual.noise * theta
        if _miss(dual, theta, target) <= TOLERANCE:
            return DualSolution(theta, gamma, dual.noise * theta, "iteration on tiles of K in float32")
        left = target - dual.times(theta)
    raise NotConverged(MOST_STEPS)


def _miss(dual: Dual, theta: Vector, target: Vector) -> float:
    """How far Kθ is from its target at some of the rows, as a share of the residuals."""
    rows = np.random.default_rng(0).permutation(len(theta))[
        :CHECKED_ROWS
    ]  # Not those that span the preconditioner.
    found = np.concatenate(
        [theta @ dual.block(slice(None), part, np.float64) for part in np.array_split(rows, 2)]
    )
    return float(
        np.sqrt(np.mean(((found - target[rows]) / dual.noise[rows]) ** 2) / (np.mean(theta**2) or 1))
    )


def _tiled(dual: Dual, groups: list[Indices]) -> Callable[[Vector], Vector]:
    """Gives Kθ, from a tile for each group: its rows of K, as far as the diagonal."""
    order, ends = np.concatenate(groups), np.cumsum([len(group) for group in groups])

    def tile(i: int) -> Matrix:
        return np.ascontiguousarray(dual.block(order[: ends[i]], groups[i], np.float32).T)

    tiles = list(ordered_map(tile, range(len(groups))))

    def times(theta: Vector) -> Vector:
        size = np.abs(theta).max() or 1.0
        ordered, product = (theta[order] / size).astype(np.float32), np.empty(len(theta))

        def task(first: int) -> Vector:
            out = np.zeros(len(theta))
            for each in tiles[first::TASKS]:
                _add_products(each, ordered, out)
            return out

        product[order] = size * np.sum(list(ordered_map(task, range(TASKS))), axis=0)
        return product

    return times


@summing_loop
def _add_products(tile: Matrix, theta: Vector, out: Vector) -> None:
    """Each value left of the group's own square serves for its mirror image too, so it is read from memory once."""
    rows, end = tile.shape
    start, mirrored = end - rows, np.zeros(end, np.float32)
    for i in range(0, rows, 2):  # Two rows at a time halve the traffic on the vectors.
        k = min(i + 1, rows - 1)
        a, b, first, second = tile[i], tile[k], np.float32(0), np.float32(0)
        s, t = theta[start + i], theta[start + k] if k > i else np.float32(0)
        for j in range(end):
            first += a[j] * theta[j]
            second += b[j] * theta[j]
            mirrored[j] += s * a[j] + t * b[j]
        out[start + i] += first
        out[start + k] += second if k > i else 0
    for j in range(start):
        out[j] += mirrored[j]


def _inverse(dual: Dual, groups: list[Indices]) -> Preconditioner:
    """Of FFᵀ + B, by Woodbury's identity, where B is block diagonal with the inverse RRᵀ."""
    chosen, noise = sample_positions(len(dual.y), RANK), dual.noise
    whitening = inverse_transpose(nudged_cholesky(partial(dual.block, chosen, chosen, np.float64), 1e-8))

    def parts(group: Indices) -> tuple[Matrix, Matrix]:
        """R, and RᵀF."""
        factor = dual.block(group, chosen, np.float64) @ whitening
        left = np.asfortranarray(dual.block(group, group, np.float64) - factor @ factor.T)
        root = inverse_transpose(cholesky(left, noise[group]))
        return root, root.T @ factor

    roots, factors = zip(*ordered_map(parts, groups), strict=True)
    inner = cholesky(sum(ordered_map(lambda f: f.T @ f, factors), np.zeros((len(chosen),) * 2)).T, 1.0)

    def inverse(values: Matrix) -> Matrix:
        whitened = [root.T @ values[group] for root, group in zip(roots, groups, strict=True)]
        broad = solved(inner, np.sum([f.T @ w for f, w in zip(factors, whitened, strict=True)], axis=0))
        out = np.empty(values.shape)
        for group, root, factor, part in zip(groups, roots, factors, whitened, strict=True):
            out[group] = root @ (part - factor @ broad)
        return out

    return inverse
