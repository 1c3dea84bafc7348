"""The restricted marginal likelihood of y ~ N(Xβ, σ² (N + Σ Cₜ)), and its maximum under a prior.

Newton's method with the average information in place of the Hessian (Gilmour, Thompson and Cullis 1995):
beyond the gradient it costs only products with vectors, and it needs few steps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from scipy.linalg import lapack

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.solve.likelihood import misfit
from basisfit.solve.newton import Newton
from basisfit.solve.problem import IllConditioned
from basisfit.solve.triangles import cholesky, divided

MOST_STEPS = 40
LONGEST_STEP = 2.0
#: A step that lowers −2 log likelihood by less than this is the last.
LEAST_GAIN = 0.05
#: The likelihood stays level as the noise falls to 0, so a prior keeps this many degrees of freedom for it.
SPARED = 2.0

#: From a symmetric P and a vector α: tr(P ∂C) for each parameter, and each ∂C α as a column.
Slopes = Callable[[Matrix, Vector], tuple[Vector, Matrix]]


class Covariance(Protocol):
    """One Cₜ, as a function of its parameters."""

    @property
    def prior(self) -> "Prior": ...

    def at(self, parameters: Vector) -> tuple[Matrix, Slopes]: ...

    def on(self, rows: Indices) -> Self: ...


Part = TypeVar("Part", bound=Covariance)


class Prior(NamedTuple):
    """Bounds for each parameter p, which adds precision · p² + sparsity · log(1 + exp(−2p)) to the score."""

    low: Vector
    high: Vector
    precision: Vector
    sparsity: Vector

    @property
    def free(self) -> Vector:
        return self.low < self.high

    @property
    def scales(self) -> Vector:
        """Which are free and have no prior of their own: those that set the size of a Cₜ against the noise."""
        return self.free & (self.precision == 0)

    def cost(self, parameters: Vector) -> float:
        return float(self.precision @ parameters**2 + self.sparsity @ np.logaddexp(0, -2 * parameters))

    def derivatives(self, parameters: Vector) -> tuple[Vector, Vector]:
        """The first and second of the cost."""
        share = (1 - np.tanh(parameters)) / 2
        first = self.precision * parameters - self.sparsity * share
        return 2 * first, 2 * self.precision + 4 * self.sparsity * share * (1 - share)


@dataclass(eq=False)
class Evidence:
    """The likelihood at some parameters."""

    parameters: Vector
    #: −2 log posterior and −2 log likelihood, up to a constant. They are infinite where C is unusable.
    score: float = math.inf
    likelihood: float = math.inf
    #: yᵀPy, and the share of it that is the squares of the residuals. That is about 1 − edf / rows.
    deviance: float = math.inf
    residual_share: float = 1.0
    scale_estimated: bool = True
    #: Py. For independent noise, that is what the fit leaves of y.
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

    def precisions(self) -> Vector:
        """Of each row given the others, if σ is 1. That is 1 less its leverage."""
        assert self.projection is not None
        return self.projection().diagonal().clip(1e-14)


@dataclass(frozen=True, eq=False)
class Marginal(Generic[Part]):
    covariances: Sequence[Part]
    y: Vector
    #: X, with orthonormal columns.
    fixed: Matrix
    #: σ is 1, unless the rows scatter decisively more.
    known_scale: bool
    #: N, the covariance of the noise. None is the identity.
    noise: Matrix | None = None
    #: Told of each step of a search.
    advance: Callable[[int], None] | None = None

    @property
    def prior(self) -> Prior:
        return Prior(*map(np.concatenate, zip(*[each.prior for each in self.covariances], strict=True)))

    @property
    def dof(self) -> int:
        return len(self.y) - self.fixed.shape[1]

    def split(self, parameters: Vector) -> list[Vector]:
        """Those of each covariance."""
        return np.split(parameters, np.cumsum([len(each.prior.low) for each in self.covariances])[:-1])

    def on(self, rows: Indices) -> "Marginal[Part]":
        """Of only these rows."""
        covariances = [each.on(rows) for each in self.covariances]
        noise = None if self.noise is None else self.noise[np.ix_(rows, rows)]
        return Marginal(covariances, self.y[rows], orthonormal(self.fixed[rows]), self.known_scale, noise)

    def surprises(self, parameters: Vector) -> Vector:
        """How far each row lies from what the others predict, in standard errors if σ is 1."""
        trial = self.at(parameters)
        return (
            np.zeros(len(self.y)) if trial.residuals is None else trial.residuals / trial.precisions() ** 0.5
        )

    def at(self, parameters: Vector) -> Evidence:
        prior = self.prior
        parameters = parameters.clip(prior.low, prior.high)
        try:
            parts = [c.at(own) for c, own in zip(self.covariances, self.split(parameters), strict=True)]
            total = sum((matrix for matrix, _ in parts[1:]), parts[0][0].copy())
            lower = cholesky(total.T, 1.0) if self.noise is None else cholesky((total + self.noise).T)
        except IllConditioned:
            return Evidence(parameters)
        basis, triangle = np.linalg.qr(divided(lower, self.fixed) if self.fixed.size else self.fixed)
        whitened = divided(lower, self.y)
        whitened -= basis @ (whitened @ basis)
        alpha = divided(lower, whitened, transposed=True)
        left = alpha if self.noise is None else self.noise @ alpha
        deviance, rss = float(whitened @ whitened) + 1e-300, float(alpha @ left) + 1e-300
        determinants = 2 * np.log(np.abs(np.append(lower.diagonal(), triangle.diagonal()))).sum()
        fit_score, precision, inverse_dof = misfit(deviance, self.dof, self.known_scale)
        spared = min(SPARED, self.dof / 3) if inverse_dof and prior.scales.any() else 0.0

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
            along, projected, (pull, curvature) = (
                alpha @ moves,
                projector @ moves,
                prior.derivatives(parameters),
            )
            information = moves.T @ projected - np.outer(along, along * (precision * inverse_dof))
            pull += spared * (2 * (left @ projected) / rss - along / deviance)
            return traces - precision * along + pull, precision * information + np.diag(curvature)

        likelihood, share = float(fit_score + determinants), rss / deviance
        score = likelihood + prior.cost(parameters) - spared * math.log(share)
        return Evidence(
            parameters, score, likelihood, deviance, share, inverse_dof > 0, alpha, projection, differentiate
        )

    def minimised(self, start: Evidence, rival: float = math.inf) -> Evidence:
        """Downhill from this start. It gives up once it has no prospect of scoring below the `rival`."""

        def enough(point: Evidence, _: Vector, promised: float) -> bool:
            if self.advance is not None:
                self.advance(1)
            return promised < LEAST_GAIN or point.score - 5 * promised - 5 > rival

        prior = self.prior
        newton = Newton(
            self.at,
            prior.low,
            prior.high,
            LONGEST_STEP,
            enough,
            secant=True,
            least_gain=LEAST_GAIN,
            most_steps=MOST_STEPS,
        )
        best = newton.minimised(start)[0] if prior.free.any() else start
        return replace(best, projection=None, differentiate=None)


def orthonormal(columns: Matrix) -> Matrix:
    """A basis for what they span."""
    left, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, sizes > 1e-9 * sizes.max(initial=0)]


def _inverse(lower: Matrix) -> Matrix:
    half = lapack.dpotri(lower, lower=True)[0]
    return np.where(np.tri(len(half), dtype=bool), half, half.T)
