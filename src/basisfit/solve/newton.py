"""Newton's method within bounds, for every search over continuous parameters."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record

#: Where there are many parameters, each is damped by this share of its gradient.
DAMPING = 0.3


class Trial(Protocol):
    """A score, worked out at some parameters."""

    @property
    def parameters(self) -> Vector: ...

    @property
    def score(self) -> float: ...

    def derivatives(self) -> tuple[Vector, Matrix]:
        """The gradient, and the Hessian or something like it."""


AnyTrial = TypeVar("AnyTrial", bound=Trial)


@record
class Newton(Generic[AnyTrial]):
    at: Callable[[Vector], AnyTrial]
    low: Vector
    high: Vector
    #: The longest step that each parameter may take.
    longest: Vector | float
    #: Whether to stop at a point, given the gradient along what is free to move and the fall that it promises.
    enough: Callable[[AnyTrial, Vector, float], bool]
    #: The Hessian is only an expected or a Gauss–Newton one, so the change in the gradient corrects it.
    secant: bool = False
    #: A parameter with a smaller gradient stays, and a step that gains less is the last.
    flat: float = 0.0
    least_gain: float = 0.0
    most_steps: int = 100
    #: How many times a step that does not help is cut to a third.
    most_cuts: int = 3
    #: Beyond this many parameters, an eigendecomposition is slow beside a trial.
    many: int = 120

    def minimised(self, point: AnyTrial) -> tuple[AnyTrial, float]:
        """The best point downhill of this one, and the fall that was still promised if it stopped short."""
        earlier, promised = None, np.inf
        for _ in range(self.most_steps):
            if not np.isfinite(point.score):
                break
            (gradient, hessian), here = point.derivatives(), point.parameters
            if self.secant and earlier is not None:
                hessian = hessian + _secant(hessian, here - earlier[0], gradient - earlier[1])
            earlier = here, gradient
            blocked = np.where(gradient > 0, here <= self.low, here >= self.high)
            moving = ~blocked & (np.abs(gradient) > self.flat)
            step, units = np.zeros(len(here)), np.broadcast_to(self.longest, len(here))[moving]
            scaled = hessian[np.ix_(moving, moving)] * np.outer(units, units)
            step[moving] = units * _step(gradient[moving] * units, scaled, self.many)
            promised = float(-gradient @ step)
            if self.enough(point, gradient[moving], promised):
                return point, 0.0
            trials = (
                self.at((here + step / 3**k).clip(self.low, self.high)) for k in range(self.most_cuts + 1)
            )
            if (better := next((trial for trial in trials if trial.score < point.score), None)) is None:
                break
            gain, point = point.score - better.score, better
            if gain < self.least_gain:
                return point, 0.0
        return point, promised


def _step(gradient: Vector, hessian: Matrix, many: int) -> Vector:
    """Downhill even where the score is not convex, and no longer than 1 in any direction."""
    if len(gradient) > many:  # Levenberg's damping does much the same, for a tenth of the work.
        from scipy.linalg import lapack

        _, step, failed = lapack.dposv(hessian + np.diag(DAMPING * np.abs(gradient) + 1e-12), -gradient)
        if not failed:
            return np.asarray(step / np.abs(step).max(initial=1))
    values, vectors = np.linalg.eigh(hessian)
    slopes = gradient @ vectors
    step = -vectors @ (slopes / np.maximum(np.abs(values), np.abs(slopes) + 1e-300))
    return step / np.abs(step).max(initial=1)


def _secant(hessian: Matrix, moved: Vector, change: Vector) -> Matrix:
    """The BFGS update, damped as by Powell."""
    pushed = hessian @ moved
    expected, found = moved @ pushed, moved @ change
    if not expected > 0:
        return np.zeros_like(hessian)
    if found < 0.3 * expected:
        share = 0.7 * expected / (expected - found)
        change = share * change + (1 - share) * pushed
    return np.outer(change, change / (moved @ change)) - np.outer(pushed, pushed / expected)
