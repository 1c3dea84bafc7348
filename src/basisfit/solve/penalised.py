"""A penalised solve whose weights are given or chosen, ridge included."""

from collections.abc import Callable, Sequence

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.solve.efficiency import choose_plain_weights
from basisfit.solve.pins import conditioned, observed
from basisfit.solve.problem import IllConditioned, Problem, Solution
from basisfit.solve.reml import Smoothing, choose_weights

Solver = Callable[[Problem, Vector | None], Solution]


@record
class Penalties:
    """Σⱼ weightⱼ Σₖ diagonals[j, k] φₖ², where θ = rotation @ φ. A weight of None is to be chosen."""

    diagonals: Matrix
    weights: Sequence[float | None]
    #: Its columns are orthonormal, and span what θ may be. None is the identity.
    rotation: Matrix | None = None
    #: The last penalty is a ridge.
    ridged: bool = False

    def with_ridge(self, textbook_rows: Matrix, weight: float | None) -> "Penalties":
        """Adds weight · ‖textbook_rows @ θ‖², which must not touch what is penalised already."""
        if self.rotation is not None:
            textbook_rows = textbook_rows @ self.rotation
        touched = np.flatnonzero(textbook_rows.any(axis=0))
        rows = textbook_rows[:, touched]
        # The rows differ hugely in size. With the largest first, the SVD keeps the small ones accurate.
        _, values, right = np.linalg.svd(rows[np.argsort(-np.abs(rows).max(axis=1))])
        size = self.diagonals.shape[1]
        rotation, diagonal = np.eye(size), np.zeros(size)
        rotation[np.ix_(touched, touched)] = right.T
        diagonal[touched[: len(values)]] = (
            np.minimum(values, 1e140) ** 2
        )  # Any more holds it at 0 just the same.
        if self.rotation is not None:
            rotation = self.rotation @ rotation
        return Penalties(
            np.vstack([self.diagonals, diagonal]), [*self.weights, weight], rotation, ridged=True
        )


def solve_penalised(
    problem: Problem, penalties: Penalties, solver: Solver, start: Vector | None = None
) -> tuple[Solution, Smoothing | None]:
    """The solution, and the weights that gave it unless there is no penalty."""
    rotation, smoothing, shrink = penalties.rotation, None, None
    unpenalised = all(weight == 0 for weight in penalties.weights)
    if unpenalised and rotation is None and problem.pins is None:
        return solver(problem, None), None
    rotated = problem if rotation is None else problem.transformed(rotation)
    inner = rotated if rotated.pins is None else observed(rotated)

    def chosen(given: Sequence[float | None], start: Vector | None) -> Smoothing:
        if rotated.meat is not None and None in given:
            return choose_plain_weights(rotated, penalties.diagonals, given, start)
        return choose_weights(inner, penalties.diagonals, given, start)

    if not unpenalised:
        smoothing = chosen(penalties.weights, start)
        if penalties.ridged and penalties.weights[-1] is None and None in penalties.weights[:-1]:
            # The formula records the other weights, so end with the search that fitting it again would make.
            again = chosen([*smoothing.weights[:-1], None], None)
            smoothing = again._replace(converged=smoothing.converged and again.converged)
        shrink = smoothing.weights @ penalties.diagonals
    try:
        solution = solver(inner, shrink)
    except IllConditioned as error:
        error.weights = smoothing and smoothing.weights
        raise
    if inner is problem:
        return solution, smoothing

    theta, root, null = solution.theta, solution.root, solution.null
    pinned = None
    if inner.pins is not None:
        theta, root, pinned, _, _ = conditioned(theta, root, inner.pins)
        pinned = pinned if rotation is None else rotation @ pinned
    shrink = np.zeros(inner.size) if shrink is None else shrink
    edf, pull = root.shape[1] - float(shrink @ np.sum(root**2, axis=1)), shrink * theta
    if rotation is not None:
        theta, root, null, pull = rotation @ theta, rotation @ root, rotation @ null, rotation @ pull
    rss, shares = problem.residual_squares(theta), problem.edf_shares(root, edf)
    return Solution(theta, null, rss, root, solution.condition, shares, pull, pinned), smoothing
