"""A kernel as the covariance of a Gaussian process at the tuning rows, with its derivatives."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.spatial.distance import pdist, squareform

from basisfit.basis.kernel.function import BLOCK_ENTRIES, KernelFunction, horner, radial
from basisfit.core.arrays import Indices, Matrix, Vector, spans
from basisfit.core.cached import cached_property
from basisfit.core.lazy import Lazy
from basisfit.errors import BasisfitError
from basisfit.solve.marginal import Prior, Slopes
from basisfit.solve.problem import IllConditioned

#: The bounds on penalty / K(x, x), for rows of weight 1. Below the first, Cholesky loses the noise.
LEAST_PENALTY, MOST_PENALTY = 1e-10, 1e7
#: Widths stay within this factor of where they start, and a weak prior has this spread in their logarithm.
WIDTH_RANGE, WIDTH_SPREAD = 1e4, 3.0
#: The weight of a prior that is level for wide widths, and falls as a power for narrow ones, which would let a
#: stationary kernel pass for noise. Singling out one input of d costs about 2 log d.
SPARSITY = 2.0


@dataclass(frozen=True, eq=False)
class KernelCovariance:
    """K ∘ multiplier / penalty. Its parameters are log penalty, then log (width / function.width) for each input.

    A parameter that is not to be tuned has equal bounds.
    """

    function: KernelFunction
    points: Matrix
    #: What the weights and any other side of a product put on each pair of rows. None is all ones.
    multiplier: Matrix | None
    penalty: float | None
    #: For each input, whether its width is to be tuned.
    free: Vector
    #: A further bound on a penalty that is to be tuned.
    least: float = 0.0

    @cached_property
    def size(self) -> float:
        """The median of the covariance's diagonal at the first widths, with a penalty of 1."""
        factors = 1 if self.multiplier is None else self.multiplier.diagonal()
        diagonal = self.function.diagonal(self.points) * factors
        return float(np.median(diagonal[diagonal > 0])) if diagonal.any() else 1.0

    @cached_property
    def prior(self) -> Prior:
        low, high = max(self.least, LEAST_PENALTY * self.size), MOST_PENALTY * self.size
        if self.penalty is not None:
            low = high = max(self.penalty, low)
        elif not self.function.stationary:  # Their size changes with the width.
            high *= 1e30
        reach = math.log(WIDTH_RANGE) * self.free
        precision = np.append(0, np.full(len(reach), WIDTH_SPREAD**-2))
        sparsity = np.append(0, SPARSITY * (self.free & self.function.stationary))
        return Prior(np.append(math.log(low), -reach), np.append(math.log(high), reach), precision, sparsity)

    def silenced(self) -> "KernelCovariance":
        """With the penalty of a flat fit, and nothing to tune."""
        return replace(self, penalty=MOST_PENALTY * self.size, free=np.zeros_like(self.free), least=0.0)

    def on(self, rows: Indices) -> "KernelCovariance":
        multiplier = None if self.multiplier is None else self.multiplier[np.ix_(rows, rows)]
        return replace(self, points=self.points[rows], multiplier=multiplier)

    def of_kind(self, kind: str) -> "KernelCovariance":
        return replace(self, function=replace(self.function, kind=kind))

    def at(self, parameters: Vector) -> tuple[Matrix, Slopes]:
        function, points = self.function, self.points * np.exp(-parameters[1:])
        factor = math.exp(-parameters[0]) * (1.0 if self.multiplier is None else self.multiplier)
        squares = Lazy(partial(pdist, points, "sqeuclidean"))
        try:
            if function.stationary:
                matrix = _radial_matrix(function.kind, squares(), 0)
            else:
                matrix = function.matrix(points, points)
        except BasisfitError:  # It overflows at these widths.
            raise IllConditioned from None
        matrix *= factor

        def slopes(projector: Matrix, alpha: Vector) -> tuple[Vector, Matrix]:
            if not self.free.any():
                traces, moves = np.zeros(len(self.free)), np.zeros(points.shape)
            elif function.stationary:
                slope = _radial_matrix(function.kind, squares(), 1)
                slope *= factor
                traces, moves = _stationary_slopes(slope, points, projector, alpha)
            elif function.kind == "polynomial":
                traces, moves = _polynomial_slopes(function, factor, points, projector, alpha)
            else:
                traces, moves = _product_slopes(function, matrix, points, projector, alpha)
            return np.append(-float(np.vdot(projector, matrix)), traces), np.column_stack(
                [-(matrix @ alpha), moves]
            )

        return matrix, slopes


def _radial_matrix(kind: str, squares: Vector, order: int) -> Matrix:
    """From the squared distances of each pair. The diagonal of a derivative is never used, and is left at 0."""
    values = np.empty(len(squares))
    for part in spans(len(squares), BLOCK_ENTRIES):
        values[part] = radial(kind, squares[part], order)
    matrix = squareform(values, checks=False)
    np.fill_diagonal(matrix, float(order == 0))
    return matrix


def _stationary_slopes(slope: Matrix, u: Matrix, projector: Matrix, alpha: Vector) -> tuple[Vector, Matrix]:
    """∂C / ∂ log widthₖ = −slope ∘ (uₖ − uₖᵀ)². Expanding the square leaves products of matrices."""
    a = alpha[:, None]
    plain, first, second = np.hsplit(slope @ np.hstack([a, a * u, a * u * u]), [1, 1 + u.shape[1]])
    slope *= projector
    traces = 2 * (np.sum(u * (slope @ u), axis=0) - slope.sum(axis=1) @ (u * u))
    return traces, 2 * u * first - u * u * plain - second


def _polynomial_slopes(
    function: KernelFunction, factor: Matrix | float, u: Matrix, projector: Matrix, alpha: Vector
) -> tuple[Vector, Matrix]:
    """∂K / ∂ log widthₖ = −2 degree (1 + u·uᵀ)^(degree − 1) ∘ uₖuₖᵀ."""
    assert function.degree is not None
    slope = -2 * function.degree * factor * (1 + u @ u.T) ** (function.degree - 1)
    return np.sum(u * ((slope * projector) @ u), axis=0), u * (slope @ (alpha[:, None] * u))


def _product_slopes(
    function: KernelFunction, matrix: Matrix, u: Matrix, projector: Matrix, alpha: Vector
) -> tuple[Vector, Matrix]:
    """∂C / ∂ log widthₖ = −2 C ∘ t p′(t) / p(t), where t = uₖuₖᵀ and p is the input's own factor."""
    assert function.degree is not None
    powers, traces, moves = range(function.degree + 1), np.zeros(u.shape[1]), np.empty(u.shape)
    for rows in spans(len(u), max(1, BLOCK_ENTRIES // len(u))):
        for k, column in enumerate(np.ascontiguousarray(u.T)):
            t = column[rows, None] * column
            slope = horner(powers, t) / (horner([1.0] * len(powers), t) + 1e-100)
            slope *= matrix[rows]
            traces[k] += np.vdot(slope, projector[rows])
            moves[rows, k] = slope @ alpha
    return -2 * traces, -2 * moves
