"""A penalised solve whose weights are given or chosen, ridge included."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.solve.problem import Problem, Solution
from basisfit.solve.reml import Smoothing, choose_weights

Solver = Callable[[Problem, Vector | None], Solution]


@dataclass(frozen=True, eq=False)
class Penalties:
    """Σⱼ weightⱼ Σₖ diagonals[j, k] φₖ², where θ = rotation @ φ. A weight of None is to be chosen."""

    diagonals: Matrix
    weights: Sequence[float | None]
    #: Orthogonal. None is the identity.
    rotation: Matrix | None = None

    def with_ridge(self, textbook_rows: Matrix, weight: float | None) -> "Penalties":
        """Adds weight · ‖textbook_rows @ θ‖², which must not touch what is penalised already."""
        touched = np.flatnonzero(textbook_rows.any(axis=0))
        rows = textbook_rows[:, touched]
        # The rows differ hugely in size. With the largest first, the SVD keeps the small ones accurate.
        _, values, right = np.linalg.svd(rows[np.argsort(-np.abs(rows).max(axis=1))])
        size = self.diagonals.shape[1]
        rotation, diagonal = np.eye(size), np.zeros(size)
        rotation[np.ix_(touched, touched)] = right.T
        diagonal[touched[: len(values)]] = values**2
        return Penalties(np.vstack([self.diagonals, diagonal]), [*self.weights, weight], rotation)


def solve_penalised(
    problem: Problem, penalties: Penalties, solver: Solver, start: Vector | None = None
) -> tuple[Solution, Smoothing | None]:
    """The solution, and the weights that gave it unless there is no penalty."""
    if all(weight == 0 for weight in penalties.weights):
        return solver(problem, None), None
    rotation = penalties.rotation
    rotated = problem if rotation is None else problem.transformed(rotation)
    smoothing = choose_weights(rotated, penalties.diagonals, penalties.weights, start)
    solution = solver(rotated, smoothing.weights @ penalties.diagonals)
    if rotation is not None:
        root = rotation @ solution.root
        shares = np.einsum("ij,ij->i", root, problem.gram[:-1, :-1] @ root)
        solution = replace(
            solution,
            theta=rotation @ solution.theta,
            root=root,
            null=rotation @ solution.null,
            pull=rotation @ solution.pull,
            edf=shares + (solution.edf.sum() - shares.sum()) / len(shares),
        )
    return solution, smoothing
