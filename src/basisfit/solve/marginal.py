"""The restricted marginal likelihood of y ~ N(Xβ, σ² (N + Σ Cₜ)), and its maximum under a prior.

Newton's method with the average information in place of the Hessian (Gilmour, Thompson and Cullis 1995):
beyond the gradient it costs only products with vectors, and it needs few steps.

The rows may be cut into blocks, between which the covariance is taken for 0. They still share β and σ.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.threads import ordered_map
from basisfit.solve.likelihood import misfit
from basisfit.solve.newton import Newton
from basisfit.solve.problem import IllConditioned
from basisfit.solve.triangles import cholesky, divided, inverse_less, inverse_transpose

MOST_STEPS = 40
LONGEST_STEP = 2.0
#: A step that lowers −2 log likelihood by less than this is the last. So is one that gains less than the
#: second for each parameter, or the third for each further block.
LEAST_GAIN, GAIN_EACH, GAIN_A_BLOCK = 0.05, 0.02, 0.5
#: Near so many rows a step gets slow, and one that gains this much changes the error of a fit by under 0.2%.
QUICK_ROWS, COSTLY_GAIN = 600, 2.5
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
    #: Gives the diagonal of P, which is the inverse covariance less what X explains.
    diagonal: Callable[[], Vector] | None = None
    differentiate: Callable[[], tuple[Vector, Matrix]] | None = None
    _derivatives: tuple[Vector, Matrix] | None = None

    def derivatives(self) -> tuple[Vector, Matrix]:
        """The gradient and the average information. The large matrices are then let go."""
        if self._derivatives is None:
            assert self.differentiate is not None
            self._derivatives = self.differentiate()
            self.diagonal = self.differentiate = None
        return self._derivatives

    def precisions(self) -> Vector:
        """Of each row given the others, if σ is 1. That is 1 less its leverage."""
        assert self.diagonal is not None
        return self.diagonal().clip(1e-14)


class _Block(NamedTuple):
    rows: Indices
    #: The Cholesky factor of their covariance.
    lower: Matrix
    slopes: list[Slopes]


@record
class Marginal(Generic[Part]):
    covariances: Sequence[Part]
    y: Vector
    #: X, with orthonormal columns.
    fixed: Matrix
    #: σ is 1, unless the rows scatter decisively more.
    known_scale: bool
    #: N, the covariance of the noise. None is the identity.
    noise: Matrix | None = None
    #: For each row, the number of its block. None is one block.
    blocks: Indices | None = None
    #: Told of each step of a search.
    advance: Callable[[int], None] | None = None
    #: How many observations a row stands for, on average.
    repeats: float = 1.0

    @cached_property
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
        blocks = None if self.blocks is None else self.blocks[rows]
        return Marginal(
            covariances,
            self.y[rows],
            orthonormal(self.fixed[rows]),
            self.known_scale,
            noise,
            blocks,
            repeats=self.repeats,
        )

    @cached_property
    def _cut(self) -> list[tuple[Indices, Sequence[Part]]]:
        """The rows of each block, and the covariances among them."""
        if self.blocks is None or not self.blocks.any():
            return [(np.arange(len(self.y)), self.covariances)]
        groups = [np.flatnonzero(self.blocks == number) for number in np.unique(self.blocks)]
        return [(rows, [each.on(rows) for each in self.covariances]) for rows in groups]

    def _factored(self, parameters: Vector) -> list[_Block]:
        def factored(block: tuple[Indices, Sequence[Part]]) -> _Block:
            rows, covariances = block
            matrices, slopes = zip(*(c.at(p) for c, p in zip(covariances, own, strict=True)), strict=True)
            total = sum(matrices[1:], matrices[0].copy())
            if self.noise is not None:
                total += self.noise if len(rows) == len(self.y) else self.noise[np.ix_(rows, rows)]
            return _Block(rows, cholesky(total.T, float(self.noise is None)), list(slopes))

        own = self.split(parameters)
        return list(ordered_map(factored, self._cut))

    def surprises(self, parameters: Vector) -> Vector:
        """How far each row lies from what the others predict, in standard errors if σ is 1."""
        trial = self.at(parameters)
        return (
            np.zeros(len(self.y)) if trial.residuals is None else trial.residuals / trial.precisions() ** 0.5
        )

    def less_fixed(self, parameters: Vector) -> Vector:
        """y − Xβ, with β by generalised least squares. A plain projection would take some of the Cₜ's curves too."""
        blocks = self._factored(parameters)
        beta = np.linalg.lstsq(_divided(blocks, self.fixed), _divided(blocks, self.y), rcond=None)[0]
        return self.y - self.fixed @ beta

    def at(self, parameters: Vector) -> Evidence:
        prior = self.prior
        parameters = parameters.clip(prior.low, prior.high)
        try:
            blocks = self._factored(parameters)
        except IllConditioned:
            return Evidence(parameters)
        basis, triangle = np.linalg.qr(_divided(blocks, self.fixed))
        whitened = _divided(blocks, self.y)
        whitened -= basis @ (whitened @ basis)
        alpha = _divided(blocks, whitened, transposed=True)
        left = alpha if self.noise is None else self.noise @ alpha
        deviance, rss = float(whitened @ whitened) + 1e-300, float(alpha @ left) + 1e-300
        pivots = np.concatenate([triangle.diagonal(), *(block.lower.diagonal() for block in blocks)])
        determinants = 2 * np.log(np.abs(pivots)).sum()
        fit_score, precision, inverse_dof = misfit(deviance, self.dof * self.repeats, self.known_scale)
        spared = min(SPARED, self.dof / 3) if inverse_dof and prior.scales.any() else 0.0

        def diagonal() -> Vector:
            values = -np.sum(_divided(blocks, basis, transposed=True) ** 2, axis=1)
            for block in blocks:
                values[block.rows] += np.sum(inverse_transpose(block.lower) ** 2, axis=1)
            return values

        def differentiate() -> tuple[Vector, Matrix]:
            traces, moves, projected = _slopes(blocks, _divided(blocks, basis, transposed=True), alpha)
            along, (pull, curvature) = alpha @ moves, prior.derivatives(parameters)
            information = moves.T @ projected - np.outer(along, along * (precision * inverse_dof))
            pull += spared * (2 * (left @ projected) / rss - along / deviance)
            return traces - precision * along + pull, precision * information + np.diag(curvature)

        likelihood, share = float(fit_score + determinants), rss / deviance
        score = likelihood + prior.cost(parameters) - spared * math.log(share)
        return Evidence(
            parameters, score, likelihood, deviance, share, inverse_dof > 0, alpha, diagonal, differentiate
        )

    def minimised(self, start: Evidence, rival: float = math.inf, most_steps: int = MOST_STEPS) -> Evidence:
        """Downhill from this start. It gives up once it has no prospect of scoring below the `rival`."""

        def enough(point: Evidence, _: Vector, promised: float) -> bool:
            if self.advance is not None:
                self.advance(1)
            return promised < least_gain or point.score - 5 * promised - 5 > rival

        prior = self.prior
        least_gain = max(LEAST_GAIN, GAIN_EACH * prior.free.sum(), GAIN_A_BLOCK * (len(self._cut) - 1))
        least_gain = max(least_gain, COSTLY_GAIN * min(1, len(self.y) / QUICK_ROWS) ** 6)
        newton = Newton(
            self.at,
            prior.low,
            prior.high,
            LONGEST_STEP,
            enough,
            secant=True,
            least_gain=least_gain,
            most_steps=most_steps,
        )
        best = newton.minimised(start)[0] if prior.free.any() else start
        return replace(best, diagonal=None, differentiate=None)


def orthonormal(columns: Matrix) -> Matrix:
    """A basis for what they span."""
    left, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, sizes > 1e-9 * sizes.max(initial=0)]


def _divided(blocks: list[_Block], values: Matrix, transposed: bool = False) -> Matrix:
    out = np.empty(values.shape)
    for block in blocks if values.size else ():
        out[block.rows] = divided(block.lower, values[block.rows], transposed)
    return out


def _slopes(blocks: list[_Block], explained: Matrix, alpha: Vector) -> tuple[Vector, Matrix, Matrix]:
    """Each tr(P ∂C), each ∂C α, and P times the latter, where P is the inverse covariance less explained explainedᵀ."""

    def own(block: _Block) -> tuple[Vector, Matrix, Matrix]:
        part = explained[block.rows]
        projector = inverse_less(block.lower, part)
        traces, moves = map(
            np.hstack, zip(*[each(projector, alpha[block.rows]) for each in block.slopes], strict=True)
        )
        return traces, moves, projector @ moves + part @ (part.T @ moves)

    traces, *parts = zip(*ordered_map(own, blocks), strict=True)
    order = np.argsort(np.concatenate([block.rows for block in blocks]))
    moves, solved = (np.vstack(each)[order] for each in parts)
    return np.sum(traces, axis=0), moves, solved - explained @ (explained.T @ moves)
