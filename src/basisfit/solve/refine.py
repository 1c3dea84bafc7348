"""Iterative refinement: correct θ from its own residuals, until rounding no longer shows."""

from dataclasses import replace

import numpy as np

from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.core.cached import changed
from basisfit.core.double import Double, Sliced
from basisfit.solve.factors import inverse_root
from basisfit.solve.problem import Problem, Solution

MOST_STEPS = 8


def needs_refinement(problem: Problem, solution: Solution, spare_digits: int = 4) -> bool:
    """Whether θ could have lost more digits than it can spare, or the residual sum of squares more than seven."""
    if problem.triangle is not None:
        return False
    lost = max(problem.gram[-1, -1], solution.theta**2 @ problem.squares)
    return solution.condition > 10**spare_digits + problem.size or solution.rss < 1e-7 * lost


def corrected(problem: Problem, solution: Solution, projections: Vector, rss: float) -> Solution:
    """One step, given ΦᵀWr and rᵀWr at the solution."""
    step, rss = _step(problem, solution.root, projections, solution.penalty_gradient, rss)
    return changed(solution, theta=solution.theta + step, rss=rss)


def _step(
    problem: Problem, root: Matrix, projections: Vector, pull: Vector, rss: float
) -> tuple[Vector, float]:
    step = root @ ((projections - pull) @ root)
    if problem.triangle is None:
        moved = step @ problem.gram[:-1, :-1] @ step
    else:
        moved = np.sum((problem.triangle[:, :-1] @ step) ** 2)
    remaining = float(rss - 2 * (step @ projections) + moved)
    return step, remaining if remaining > 1e-12 * rss else 0.0  # Any less is rounding: the fit is exact.


def refine_precisely(
    problem: Problem, solution: Solution, columns: Double, y: Double, weights: Vector | None
) -> tuple[Solution, Double, Double | None]:
    """Refine against Φᵀ and y held to 30 digits, so that converting θ can lose half of them and not show.

    Returns the solution, θ in full, and `root` in full if it needed correcting too.
    """
    sliced = Sliced(columns, axis=None)
    theta, rss = Double.of(solution.theta[:, None]), solution.rss
    y = y.reshape(-1, 1)
    # Each step multiplies the error by about this.
    rate = 4 * EPSILON * (solution.condition if problem.triangle is None else solution.condition**0.5)
    for _ in range(MOST_STEPS):
        residuals = y - sliced.times(Sliced(theta, axis=0), transposed=True)
        weighted = residuals if weights is None else residuals * weights[:, None]
        projections = sliced.times(Sliced(weighted, axis=0)).high[:, 0]
        rss = float(weighted.high[:, 0] @ residuals.high[:, 0])
        step, rss = _step(problem, solution.root, projections, solution.penalty_gradient, rss)
        theta = theta + step[:, None]
        if rate**2 * (step @ step) <= 1e-54 * (solution.theta @ solution.theta):
            break

    root = None
    if solution.condition > 4 * problem.size + 20:
        # √W Φ root would be orthonormal but for the error in root, which its own factorisation undoes.
        rough = Double.of(solution.root)
        nearly = sliced.times(Sliced(rough, axis=0), transposed=True).high
        nearly = nearly if weights is None else nearly * np.sqrt(weights)[:, None]
        root = rough @ Double.of(inverse_root(nearly.T @ nearly))
    refined = replace(
        solution, theta=theta.high[:, 0], rss=rss, root=solution.root if root is None else root.high
    )
    return refined, theta[:, 0], root
