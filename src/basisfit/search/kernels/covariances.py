"""A kernel as the covariance of a Gaussian process at the tuning rows, with its derivatives."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.basis.kernel.function import DETAIL_KIND, KernelFunction
from basisfit.basis.kernel.products import on_cpu
from basisfit.basis.kernel.warp import Warp
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.errors import BasisfitError
from basisfit.search.kernels.slopes import factor_slopes, number_slopes, polynomial_slopes, product_slopes
from basisfit.solve.marginal import Prior, Slopes
from basisfit.solve.problem import IllConditioned

#: The bounds on penalty / K(x, x), for rows of weight 1. Below the first, Cholesky loses the noise.
LEAST_PENALTY, MOST_PENALTY = 1e-10, 1e7
#: Widths stay within this factor of where they start, and a weak prior has this spread in their logarithm.
WIDTH_RANGE, WIDTH_SPREAD = 1e4, 2.0
#: The weight of a prior that is level for wide widths, and falls as a power for narrow ones, which would let a
#: stationary kernel pass for noise. Singling out one input of d costs about 2 log d.
SPARSITY = 2.0
#: The prior's spread in the log odds of a warp's shares, and their bound. Likewise for the detail's log variance.
WARP_SPREAD, MOST_ODDS = 1.4, 9.0
DETAIL_SPREAD, DETAIL_RANGE = 4.0, 14.0
#: An input so wide has no say.
IDLE_LOG_WIDTH = math.log(1e10)
#: The slope of a kernel in r² / 2 is a multiple of a rougher kernel, at a multiple of r.
SLOPES = {"matern52": (-5 / 3, "matern32", math.sqrt(5 / 3)), "matern32": (-3.0, "exponential", math.sqrt(3))}
#: About how many times a search needs K, which decides whether loading the compiled loops pays.
EVALUATIONS = 30


class Parameters(NamedTuple):
    """Those of one kernel, as views. All are logarithms, and widths are relative to the function's own."""

    penalty: Vector
    widths: Vector
    #: Two for each warped input: the odds of its rank and of its logarithm against the input itself.
    odds: Vector
    #: These are empty without detail.
    detail: Vector
    detail_widths: Vector

    @property
    def shares(self) -> Matrix:
        """(warped inputs × 3): of each ingredient."""
        shares = np.ones((len(self.odds) // 2, 3))
        shares[:, 1:] = np.exp(self.odds.reshape(-1, 2))
        return shares / shares.sum(axis=1, keepdims=True)


@record
class KernelCovariance:
    """K ∘ (sides sidesᵀ) / penalty. A parameter that is not to be tuned has equal bounds."""

    function: KernelFunction
    #: (rows × inputs), with positions in place of levels.
    x: Matrix
    #: What the weights and any other side of a product put on each row. None is a column of ones.
    sides: Matrix | None
    penalty: float | None
    #: For each input, whether its width is to be tuned.
    free: Vector
    #: A further bound on a penalty that is to be tuned.
    least: float = 0.0
    #: The ingredients of each warp that is to be tuned, and whether a detail is.
    warps: tuple[list[Warp], ...] = ()
    detailed: bool = False
    #: The detail is a trend along this input alone, and so no narrower than the first width.
    along: int | None = None

    @cached_property
    def size(self) -> float:
        """The median of the covariance's diagonal at the first widths, with a penalty of 1."""
        factors = 1 if self.sides is None else np.sum(self.sides**2, axis=1)
        diagonal = self.function.diagonal(self._points) * factors
        return float(np.median(diagonal[diagonal > 0])) if diagonal.any() else 1.0

    @property
    def curves(self) -> int:
        """In a product, each function of the other side has one."""
        return 1 if self.sides is None else self.sides.shape[1]

    @cached_property
    def prior(self) -> Prior:
        low, high = max(self.least, LEAST_PENALTY * self.size), MOST_PENALTY * self.size
        if self.penalty is not None:
            low = high = max(self.penalty, low)
        elif not self.function.stationary:  # Their size changes with the width.
            high *= 1e30
        sparsity = SPARSITY * (self.free & self.function.stationary)
        widths = [
            (math.log(WIDTH_RANGE) * free, WIDTH_SPREAD**-2, s)
            for free, s in zip(self.free, sparsity, strict=True)
        ]
        odds = [(MOST_ODDS, WARP_SPREAD**-2, 0.0)] * 2 * len(self.warps)
        detail = [(DETAIL_RANGE, DETAIL_SPREAD**-2, 0.0), *widths] * self.detailed
        reach, precision, sparsity = np.array([(0.0, 0.0, 0.0), *widths, *odds, *detail]).T
        prior = Prior(
            np.append(math.log(low), -reach[1:]), np.append(math.log(high), reach[1:]), precision, sparsity
        )
        if self.along is not None:
            idle = np.arange(len(self.free)) != self.along
            for values, value in zip(prior, (IDLE_LOG_WIDTH, IDLE_LOG_WIDTH, 0.0, 0.0), strict=True):
                self.named(values).detail_widths[idle] = value
            self.named(prior.low).detail_widths[self.along] = 0.0
        return prior

    def named(self, parameters: Vector) -> Parameters:
        return Parameters(
            *np.split(parameters, np.cumsum([1, len(self.free), 2 * len(self.warps), self.detailed]))
        )

    def silenced(self) -> "KernelCovariance":
        """With the penalty of a flat fit, and nothing to tune."""
        return replace(self, penalty=MOST_PENALTY * self.size, free=np.zeros_like(self.free), least=0.0)

    def on(self, rows: Indices) -> "KernelCovariance":
        return replace(self, x=self.x[rows], sides=None if self.sides is None else self.sides[rows])

    def of_kind(self, kind: str) -> "KernelCovariance":
        return replace(self, function=replace(self.function, kind=kind))

    @property
    def positions(self) -> list[int]:
        """Of the inputs whose warps are tuned."""
        return [parts[0].position for parts in self.warps]

    def points(self, own: Parameters) -> Matrix:
        """The rows as points at the first widths, under these warps."""
        points = self._points.copy()
        points[:, self.positions] = np.sum(self._ingredients * own.shares, axis=2)
        return points

    @cached_property
    def _points(self) -> Matrix:
        return self.function.points(self.x.T)

    @cached_property
    def _ingredients(self) -> Matrix:
        """(rows × warped inputs × 3)."""
        values = [
            [w(self.x[:, w.position]) / self.function.width[w.position] for w in each] for each in self.warps
        ]
        return np.reshape(values, (len(self.warps), 3, len(self.x))).transpose(2, 0, 1)

    @cached_property
    def _multiplier(self) -> Matrix | float:
        return 1.0 if self.sides is None else self.sides @ self.sides.T

    @cached_property
    def _levels(self) -> Indices:
        """(rows × factors): the levels that these rows have, numbered in one run."""
        codes = self.x[:, self.function.first_factor :]
        apart = codes + (codes.max() + 1) * np.arange(codes.shape[1])
        return np.unique(apart, return_inverse=True)[1].reshape(codes.shape)

    def at(self, parameters: Vector) -> tuple[Matrix, Slopes]:
        own = self.named(parameters)
        return (self._stationary if self.function.stationary else self._algebraic)(own)

    def _stationary(self, own: Parameters) -> tuple[Matrix, Slopes]:
        points, count, shares = self.points(own), self.function.first_factor, own.shares
        scale, stretch = math.exp(-own.penalty[0]), np.exp(-own.widths)
        parts = [(part.kind, scale * v, stretch * to) for v, part, to in self.function.summands()]
        if self.detailed:
            parts.append((DETAIL_KIND, scale * math.exp(own.detail[0]), np.exp(-own.detail_widths)))
        matrices = [self._matrix(points, *each) for each in parts]
        matrix = sum(matrices[1:], matrices[0])

        def shape_slopes(index: int, projector: Matrix, alpha: Vector) -> Matrix:
            """A row for each width and then each of the odds, with the trace first."""
            (kind, size, stretch), numbers = parts[index], points[:, :count]
            slope, found = self._slope(points, kind, size, stretch, matrices[index]), []
            weighted, bent = slope * projector, np.repeat(self.positions, 2).astype(int)
            bends = ((self._ingredients - points[:, self.positions, None]) * shares)[:, :, 1:]
            bends = bends.reshape(len(points), -1) * stretch[bent]
            rows = _rows(*number_slopes(slope, weighted, numbers * stretch[:count], bent, bends, alpha))
            if self.function.factors:
                caps = (self.function.caps * stretch**2)[count:]
                found.append(_rows(*factor_slopes(slope, weighted, self._levels, caps, alpha)))
            return np.vstack([rows[:count], *found, rows[count:]])

        def slopes(projector: Matrix, alpha: Vector) -> tuple[Vector, Matrix]:
            rows, inputs = np.zeros((sum(map(len, own)), 1 + len(alpha))), len(self.free)
            into = self.named(rows)
            into.penalty[0] = -np.append(np.vdot(projector, matrix), matrix @ alpha)
            if self.free.any():
                into.widths[:], into.odds[:] = np.split(shape_slopes(0, projector, alpha), [inputs])
            if self.detailed:
                into.detail[0] = np.append(np.vdot(projector, matrices[1]), matrices[1] @ alpha)
                into.detail_widths[:], odds = np.split(shape_slopes(1, projector, alpha), [inputs])
                into.odds[:] += odds
            return rows[:, 0], rows[:, 1:].T

        return matrix, slopes

    def _matrix(self, points: Matrix, kind: str, size: float, stretch: Vector) -> Matrix:
        function = replace(self.function, kind=kind, width=self.function.width / stretch, detail=None)
        matrix = on_cpu(function, points * stretch, EVALUATIONS * points.size).square()
        matrix *= size * self._multiplier
        return matrix

    def _slope(self, points: Matrix, kind: str, size: float, stretch: Vector, matrix: Matrix) -> Matrix:
        """Of that matrix, in r² / 2. Its diagonal is never used, and is left at 0."""
        if kind in SLOPES:
            multiple, rougher, rate = SLOPES[kind]
            slope = self._matrix(points, rougher, multiple * size, rate * stretch)
        elif kind == "gaussian":
            slope = -matrix
        else:
            r = -np.log(replace(self, sides=None)._matrix(points, kind, 1.0, stretch) + 1e-300)
            slope = np.divide(-matrix, r, out=np.zeros_like(r), where=r > 1e-12)
        np.fill_diagonal(slope, 0)
        return slope

    def _algebraic(self, own: Parameters) -> tuple[Matrix, Slopes]:
        function, points = self.function, self._points * np.exp(-own.widths)
        factor = math.exp(-own.penalty[0]) * self._multiplier
        try:
            matrix = function.matrix(points, points) * factor
        except BasisfitError:  # It overflows at these widths.
            raise IllConditioned from None

        def slopes(projector: Matrix, alpha: Vector) -> tuple[Vector, Matrix]:
            if not self.free.any():
                traces, moves = np.zeros(len(self.free)), np.zeros(points.shape)
            elif function.kind == "polynomial":
                traces, moves = polynomial_slopes(function, factor, points, projector, alpha)
            else:
                traces, moves = product_slopes(function, matrix, points, projector, alpha)
            return np.append(-np.vdot(projector, matrix), traces), np.column_stack([-(matrix @ alpha), moves])

        return matrix, slopes


def _rows(traces: Vector, moves: Matrix) -> Matrix:
    return np.column_stack([traces, moves.T])
