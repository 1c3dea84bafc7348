"""Preconditioned iterations. Each gives an answer that has converged, or raises NotConverged."""

from collections.abc import Callable

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.record import record

#: The exact check may find this many times the excess that the rough steps aimed for.
SLACK = 4.0


@record
class Quadratic:
    """The objective J(v) = J(0) − 2 bᵀv + vᵀHv."""

    #: Gives b − Hv and J(v), in full precision if its second argument is true.
    slope: Callable[[Vector, bool], tuple[Vector, float]]
    #: Gives Hv, likewise.
    times: Callable[[Vector, bool], Vector]
    #: Gives roughly H⁻¹v.
    precondition: Callable[[Vector], Vector]


class NotConverged(Exception):
    """An iteration gave up. Its argument is the number of steps taken."""


def minimise(
    quadratic: Quadratic,
    start: Vector,
    aim: Callable[[float], float],
    limit: Callable[[float], float],
    most_steps: int,
) -> tuple[Vector, int]:
    """By conjugate gradients: the v at which J is within aim(J) of its least, and the steps taken.

    If rounding stops it short of that, limit(J) will do. The last call of `slope` is at that v, and exact.
    Rough steps give way to exact ones if they mislead.
    """
    v, steps, exact = start, 0, False
    residual, objective = quadratic.slope(v, False)
    while True:
        direction = quadratic.precondition(residual)
        first = excess = float(residual @ direction)
        # Rough steps cannot be trusted to gain more than this before they are checked.
        while excess > max(aim(objective), 0 if exact else 1e-9 * first):
            if (steps := steps + 1) > most_steps:
                raise NotConverged(most_steps)
            pushed = quadratic.times(direction, exact)
            if not (curvature := float(direction @ pushed)) > 0:
                break
            length = excess / curvature
            v = v + length * direction
            residual = residual - length * pushed
            objective = objective - length * excess
            guess = quadratic.precondition(residual)
            excess, earlier = float(residual @ guess), excess
            direction = guess + excess / earlier * direction
            if not exact and excess**2 / earlier < aim(objective) < excess:
                v = (
                    v + length * direction
                )  # The last step is much like the one before, and is checked anyway.
                break
        residual, objective = quadratic.slope(v, True)
        excess = float(residual @ quadratic.precondition(residual))
        if excess <= SLACK * aim(objective):
            return v, steps
        if exact and not excess < first / 2:
            if excess <= limit(objective):
                return v, steps
            raise NotConverged(steps)
        exact = exact or not excess < first / 100


def conjugate_residuals(
    times: Callable[[Vector], Vector],
    precondition: Callable[[Vector], Vector],
    target: Vector,
    enough: Callable[[Vector], float],
    most_steps: int,
) -> tuple[Vector, int]:
    """The v with ‖target − Av‖ ≤ enough(v), and the steps taken. `times` gives Av.

    Generalised conjugate residuals (Eisenstat, Elman and Schultz 1983) allow A to be indefinite and the
    preconditioner to round differently each time, which SciPy's iterations do not.
    """
    v, residual = np.zeros(len(target)), target
    history: list[tuple[Vector, Vector]] = []
    while not np.linalg.norm(residual) <= enough(v):
        direction = precondition(residual)
        pushed = times(direction)
        whole = np.linalg.norm(pushed)
        for earlier, its_image in history:
            overlap = its_image @ pushed
            direction, pushed = direction - overlap * earlier, pushed - overlap * its_image
        # A step that is nearly all cancellation would part the running residual from the true one.
        if len(history) == most_steps or not (size := np.linalg.norm(pushed)) > 1e-4 * whole:
            raise NotConverged(len(history))
        history.append((direction / size, pushed / size))
        length = residual @ pushed / size**2
        v, residual = v + length * direction, residual - length * pushed
    return v, len(history)
