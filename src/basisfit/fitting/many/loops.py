"""The sums by which the residuals of many curves are judged, in one pass that never holds them."""

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.jit import loop

#: A row of this many curves stays in the first cache with its sums.
TILE = 424
#: Functions and probes come in multiples of this, so that each row is loaded and stored less often.
STRIDE = 4


@loop
def residual_sums(
    y: Matrix, roots: Vector, basis: Matrix, z: Matrix, order: Indices, run: int, probes: Matrix, out: Matrix
) -> None:
    """For each column r of roots · y − basis @ z, with its rows in this order, and the sums R of its runs.

    The rows of `out` get Σ rᵢ², Σ rᵢ rᵢ₊₁, Σ Rᵢ², Σ Rᵢ Rᵢ₊₁, and then probesᵀ |r|. Each inner loop reads arrays
    of a fixed width, so that the compiler can tell their rows apart, and vectorises it.
    """
    row, before, total, last = np.zeros(TILE), np.zeros(TILE), np.zeros(TILE), np.zeros(TILE)
    own, sums = np.zeros(len(z) * TILE), np.zeros(len(out) * TILE)
    for start in range(0, y.shape[1], TILE):
        count = min(TILE, y.shape[1] - start)
        for k in range(len(z)):
            for j in range(count):
                own[k * TILE + j] = z[k, start + j]
        sums[:], before[:], last[:] = 0.0, 0.0, 0.0
        for step in range(len(order)):
            i = order[step]
            given, root = y[i, start : start + count], roots[i]
            for j in range(count):
                row[j] = root * given[j]
            for k in range(0, len(z), STRIDE):
                a, b, c, d, part = (
                    basis[i, k],
                    basis[i, k + 1],
                    basis[i, k + 2],
                    basis[i, k + 3],
                    own[k * TILE :],
                )
                for j in range(count):
                    row[j] = (
                        row[j]
                        - a * part[j]
                        - b * part[TILE + j]
                        - c * part[2 * TILE + j]
                        - d * part[3 * TILE + j]
                    )
            for j in range(count):
                value = row[j]
                sums[j] += value * value
                sums[TILE + j] += value * before[j]
                total[j] += value
                before[j] = value
            for k in range(0, probes.shape[1], STRIDE):
                part = sums[(4 + k) * TILE :]
                a, b, c, d = probes[i, k], probes[i, k + 1], probes[i, k + 2], probes[i, k + 3]
                for j in range(count):
                    size = abs(row[j])
                    part[j] += a * size
                    part[TILE + j] += b * size
                    part[2 * TILE + j] += c * size
                    part[3 * TILE + j] += d * size
            if step % run == run - 1 or step == len(order) - 1:
                for j in range(count):
                    sums[2 * TILE + j] += total[j] * total[j]
                    sums[3 * TILE + j] += total[j] * last[j]
                    last[j], total[j] = total[j], 0.0
        for k in range(len(out)):
            for j in range(count):
                out[k, start + j] = sums[k * TILE + j]
