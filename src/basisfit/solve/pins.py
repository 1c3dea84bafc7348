"""Equality constraints Cθ = d, each held as a row [c d] and called a pin.

A pin is an observation without noise. It first joins the problem as an ordinary row, which changes nothing
where it holds but lets it determine what the data do not. The solution is then conditioned on it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.solve.problem import Contradiction, Problem

#: A pin follows from earlier ones if no more than this share of it is new.
DEPENDENT = 1e-12


def observed(problem: Problem) -> Problem:
    """The problem with its pins made orthonormal, and counted among the rows as well."""
    assert problem.pins is not None
    pins = _independent(problem.pins)
    rows = pins * np.sqrt(problem.total_weight)
    triangle = None if problem.triangle is None else np.vstack([problem.triangle, rows])
    gram, n = problem.gram + rows.T @ rows, problem.n + len(pins)
    return replace(problem, gram=gram, triangle=triangle, n=n, pins=pins if len(pins) else None)


def _independent(pins: Matrix) -> Matrix:
    """Orthonormal pins that say the same, by Gram–Schmidt. Raises Contradiction if no θ meets them all."""
    norms = np.linalg.norm(pins[:, :-1], axis=1)
    pins = pins / np.where(norms > 1e-14, norms, 1)[:, None]
    # The identity alongside records which of the given pins each row is made of.
    size, rows = pins.shape[1] - 1, np.hstack([pins, np.eye(len(pins))])
    rank, tolerance = 0, 1e-10 * np.abs(pins[:, -1]).max()
    for row in rows:
        for _ in range(2):
            row = row - (rows[:rank, :size] @ row[:size]) @ rows[:rank]
        length, shares = np.linalg.norm(row[:size]), np.abs(row[size + 1 :])
        if length > DEPENDENT * shares.max():
            rows[rank], rank = row / length, rank + 1
        elif abs(row[size]) > tolerance * shares.max():
            raise Contradiction(np.flatnonzero(shares > 1e-9 * shares.max()).tolist())
    return rows[:rank, : size + 1]


class Conditioned(NamedTuple):
    theta: Vector
    #: What is left of the root, and the column that each pin took.
    root: Matrix
    taken: Matrix
    #: What the pins add to the penalised sum of squares, and log|C root rootᵀ Cᵀ|.
    cost: float
    log_determinant: float


def conditioned(theta: Vector, root: Matrix, pins: Matrix) -> Conditioned:
    """The normal distribution with mean θ and covariance root rootᵀ, given that the pins hold."""
    rows, targets, count = pins[:, :-1], pins[:, -1], len(pins)
    rotation, triangle = np.linalg.qr((rows @ root).T, mode="complete")
    rotated = root @ rotation
    gaps = np.linalg.solve(triangle[:count].T, targets - rows @ theta)
    theta, free = theta + rotated[:, :count] @ gaps, rotated[:, count:]
    # An ill-conditioned root leaves rounding along the pins. They are orthonormal, so it projects away.
    return Conditioned(
        theta + (targets - rows @ theta) @ rows,
        free - rows.T @ (rows @ free),
        rotated[:, :count],
        float(gaps @ gaps),
        2 * float(np.log(np.abs(triangle.diagonal())).sum()),
    )
