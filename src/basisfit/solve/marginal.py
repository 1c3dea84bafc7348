"""The restricted marginal likelihood of y ~ N(Xβ, σ² (I + Σ Cₜ)), and its maximum.

Newton's method with the average information in place of the Hessian (Gilmour, Thompson and Cullis 1995):
beyond the gradient it costs only products with vectors, and it needs few steps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from basisfit.core.arrays import Matrix, Vector
from basisfit.solve.problem import IllConditioned
from basisfit.solve.triangles import cholesky, divided

MOST_STEPS = 40
LONGEST_STEP = 2.0
#: A step that lowers −2 log likelihood by less than this is the last.
LEAST_GAIN = 0.05

#: From a symmetric P and a vector α: tr(P ∂C) for each parameter, and each ∂C α as a column.
Slopes = Callable[[Matrix, Vector], tuple[Vector, Matrix]]


class Covariance(Protocol):
    """One Cₜ, as a function of its parameters."""

    @property
    def prior(self) -> "Prior": ...

    def at(self, parameters: Vector) -> tuple[Matrix, Slopes]: ...


class Prior(NamedTuple):
    """Bounds for each parameter, and a weak pull of precision · (parameter − mean)² on the score."""

    low: Vector
    high: Vector
    mean: Vector
    precision: Vector


class Trial(NamedTuple):
    parameters: Vector
    #: −2 log likelihood and the prior's pull, up to a constant. It is infinite where C is unusable.
    score: float
    #: Py: what the fit leaves of y.
    residuals: Vector | None = None
    #: Gives the gradient and the average information.
    derivatives: Callable[[], tuple[Vector, Matrix]] | None = None
    #: Gives P, which is the inverse covariance less what X explains.
    projection: Callable[[], Matrix] | None = None

    def light(self) -> "Trial":
        """Without its matrices."""
        return Trial(self.parameters, self.score, self.residuals)


@dataclass(frozen=True, eq=False)
class Marginal:
    covariances: Sequence[Covariance]
    y: Vector
    #: X, with orthonormal columns.
    fixed: Matrix
    #: σ is 1, and is not estimated.
    known_scale: bool

    @property
    def prior(self) -> Prior:
        return Prior(*map(np.concatenate, zip(*[each.prior for each in self.covariances], strict=True)))

    def surprises(self, parameters: Vector) -> Vector:
        """How far each row lies from what the others predict, in standard errors if σ is 1."""
        trial = self.at(parameters)
        if trial.projection is None:
            return np.zeros(len(self.y))
        return trial.residuals / np.sqrt(trial.projection().diagonal().clip(1e-300))

    def at(self, parameters: Vector) -> Trial:
        prior = self.prior
        parameters = parameters.clip(prior.low, prior.high)
        ends = np.cumsum([len(each.prior.low) for each in self.covariances])
        try:
            parts = [c.at(own) for c, own in zip(self.covariances, np.split(parameters, ends), strict=False)]
            lower = cholesky(sum((matrix for matrix, _ in parts[1:]), parts[0][0].copy()).T, 1.0)
        except IllConditioned:
            return Trial(parameters, math.inf)
        basis, triangle = np.linalg.qr(divided(lower, self.fixed) if self.fixed.size else self.fixed)
        whitened = divided(lower, self.y)
        whitened -= basis @ (whitened @ basis)
        deviance, dof = float(whitened @ whitened), len(self.y) - self.fixed.shape[1]
        pull = prior.precision * (parameters - prior.mean)
        determinants = 2 * np.log(np.abs(np.append(lower.diagonal(), triangle.diagonal()))).sum()
        misfit = deviance if self.known_scale else dof * math.log(deviance)
        alpha = divided(lower, whitened, transposed=True)

        def projection() -> Matrix:
            projector = _inverse(lower)
            if basis.size:
                explained = divided(lower, basis, transposed=True)
                projector -= explained @ explained.T
            return projector

        def derivatives() -> tuple[Vector, Matrix]:
            projector, precision = projection(), 1.0 if self.known_scale else dof / deviance
            traces, moves = (
                np.hstack(each) for each in zip(*[s(projector, alpha) for _, s in parts], strict=True)
            )
            along = alpha @ moves
            information = moves.T @ projector @ moves
            if not self.known_scale:
                information -= np.outer(along, along) / deviance
            gradient = traces - precision * along + 2 * pull
            return gradient, precision * information + np.diag(2 * prior.precision)

        score = float(misfit + determinants + pull @ (parameters - prior.mean))
        return Trial(parameters, score, alpha, derivatives, projection)

    def minimised(self, trial: Trial, advance: Callable[[int], None], rival: float = math.inf) -> Trial:
        """Downhill from this trial. It gives up once it has no prospect of scoring below the `rival`."""
        low, high = self.prior[:2]
        correction = np.zeros((len(low),) * 2)
        earlier: tuple[Vector, Vector] | None = None
        for _ in range(MOST_STEPS):
            if trial.derivatives is None:
                break
            (gradient, information), here = trial.derivatives(), trial.parameters
            trial = trial.light()
            advance(1)
            if earlier is not None:
                correction = _secant(information, here - earlier[0], gradient - earlier[1])
            earlier = here, gradient
            moving = ~np.where(gradient > 0, here <= low, here >= high)
            step = np.zeros(len(here))
            step[moving] = _step(gradient[moving], (information + correction)[np.ix_(moving, moving)])
            if (promised := -gradient @ step) < LEAST_GAIN or trial.score - 5 * promised - 5 > rival:
                break
            tries = (self.at(here + step / 3**k) for k in range(4))
            if (better := next((each for each in tries if each.score < trial.score), None)) is None:
                break
            gain, trial = trial.score - better.score, better
            if gain < LEAST_GAIN:
                break
        return trial.light()


def _inverse(lower: Matrix) -> Matrix:
    half = lapack.dpotri(lower, lower=True)[0]
    return np.where(np.tri(len(half), dtype=bool), half, half.T)


def _secant(information: Matrix, moved: Vector, change: Vector) -> Matrix:
    """The BFGS update, damped as by Powell: the information misjudges the curvature where the model is wrong."""
    pushed = information @ moved
    expected, found = moved @ pushed, moved @ change
    if not expected > 0:
        return np.zeros_like(information)
    if found < 0.3 * expected:
        share = 0.7 * expected / (expected - found)
        change = share * change + (1 - share) * pushed
    return np.outer(change, change) / (moved @ change) - np.outer(pushed, pushed) / expected


def _step(gradient: Vector, hessian: Matrix) -> Vector:
    """Newton's step, with each direction held to LONGEST_STEP."""
    values, vectors = np.linalg.eigh(hessian)
    slopes = gradient @ vectors
    step = -vectors @ (slopes / np.maximum(values, np.abs(slopes) / LONGEST_STEP + 1e-9))
    return step * min(1, LONGEST_STEP / np.abs(step).max(initial=1e-9))
