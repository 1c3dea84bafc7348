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
from basisfit.solve.likelihood import misfit
from basisfit.solve.newton import Newton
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


@dataclass(eq=False)
class Evidence:
    """The likelihood at some parameters."""

    parameters: Vector
    #: −2 log likelihood and the prior's pull, up to a constant. It is infinite where C is unusable.
    score: float
    #: Py: what the fit leaves of y.
    residuals: Vector | None = None
    #: Gives P, which is the inverse covariance less what X explains, and from it the derivatives.
    projection: Callable[[], Matrix] | None = None
    differentiate: Callable[[Matrix], tuple[Vector, Matrix]] | None = None
    _derivatives: tuple[Vector, Matrix] | None = None

    def derivatives(self) -> tuple[Vector, Matrix]:
        """The gradient and the average information. The large matrices are then let go."""
        if self._derivatives is None:
            assert self.projection is not None and self.differentiate is not None
            self._derivatives = self.differentiate(self.projection())
            self.projection = self.differentiate = None
        return self._derivatives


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

    def at(self, parameters: Vector) -> Evidence:
        prior = self.prior
        parameters = parameters.clip(prior.low, prior.high)
        ends = np.cumsum([len(each.prior.low) for each in self.covariances])
        try:
            parts = [c.at(own) for c, own in zip(self.covariances, np.split(parameters, ends), strict=False)]
            lower = cholesky(sum((matrix for matrix, _ in parts[1:]), parts[0][0].copy()).T, 1.0)
        except IllConditioned:
            return Evidence(parameters, math.inf)
        basis, triangle = np.linalg.qr(divided(lower, self.fixed) if self.fixed.size else self.fixed)
        whitened = divided(lower, self.y)
        whitened -= basis @ (whitened @ basis)
        deviance, dof = float(whitened @ whitened), len(self.y) - self.fixed.shape[1]
        pull = prior.precision * (parameters - prior.mean)
        determinants = 2 * np.log(np.abs(np.append(lower.diagonal(), triangle.diagonal()))).sum()
        fit_score, precision, inverse_dof = misfit(deviance + 1e-300, dof, self.known_scale)
        alpha = divided(lower, whitened, transposed=True)

        def projection() -> Matrix:
            projector = _inverse(lower)
            if basis.size:
                explained = divided(lower, basis, transposed=True)
                projector -= explained @ explained.T
            return projector

        def differentiate(projector: Matrix) -> tuple[Vector, Matrix]:
            traces, moves = (
                np.hstack(each) for each in zip(*[s(projector, alpha) for _, s in parts], strict=True)
            )
            along = alpha @ moves
            information = moves.T @ projector @ moves - np.outer(along, along * (precision * inverse_dof))
            gradient = traces - precision * along + 2 * pull
            return gradient, precision * information + np.diag(2 * prior.precision)

        score = float(fit_score + determinants + pull @ (parameters - prior.mean))
        return Evidence(parameters, score, alpha, projection, differentiate)

    def minimised(self, start: Evidence, advance: Callable[[int], None], rival: float = math.inf) -> Evidence:
        """Downhill from this start. It gives up once it has no prospect of scoring below the `rival`."""

        def enough(point: Evidence, _: Vector, promised: float) -> bool:
            advance(1)
            return promised < LEAST_GAIN or point.score - 5 * promised - 5 > rival

        low, high = self.prior[:2]
        newton = Newton(
            self.at,
            low,
            high,
            LONGEST_STEP,
            enough,
            secant=True,
            least_gain=LEAST_GAIN,
            most_steps=MOST_STEPS,
        )
        best = newton.minimised(start)[0]
        return Evidence(best.parameters, best.score, best.residuals)


def _inverse(lower: Matrix) -> Matrix:
    half = lapack.dpotri(lower, lower=True)[0]
    return np.where(np.tri(len(half), dtype=bool), half, half.T)
