"""How sure a fit is of its coefficients."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from basisfit.accumulate.dense import Dense
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.model.design import INTERCEPT, Design, Piece
from basisfit.model.strands import Compact
from basisfit.noise.varying import Level
from basisfit.result.flex import Flex
from basisfit.result.forecast import Wander
from basisfit.result.freedom import Freedom
from basisfit.result.kernel_gaps import Gap
from basisfit.result.random_effects import RandomEffects

if TYPE_CHECKING:
    from basisfit.result.level_errors import LevelErrors

#: In standard errors. With this bias a 95% interval still covers 93.7%.
HARMLESS_BIAS = 1 / 3


@record
class Drift:
    """A searched parameter that is larger by s moves the curve by s Ψ slopes, where Ψ is the tangent `design`.

    For a period, s is a share of itself, and Ψ is −(x − pivot) Φ.
    """

    #: For a period, the key of x in a batch.
    key: str | None
    pivot: float
    slopes: Vector
    #: The row that s would have in `Posterior.root`.
    root: Vector
    #: The fit's design, with the parameter's space replaced by its tangent.
    design: Design | None = None
    #: The mean of each column of Ψ over the fitted rows, which centres an effect. Format 1 lacks it.
    means: Vector | None = None

    def lever(self, batch: Batch) -> Vector:
        assert self.key is not None
        return self.pivot - batch.values[self.key]

    def moves(self, values: Matrix, batch: Batch, columns: Indices | slice = slice(None)) -> Vector:
        """The motion of the share of the curve that has these `columns` of Φᵀ, which hold these `values`."""
        if self.design is None:
            return self.lever(batch) * (self.slopes[columns] @ values)
        design, slopes = self.tangent(columns)
        return slopes @ design.evaluate(batch)

    def tangent(self, columns: Indices | slice = slice(None)) -> tuple[Design, Vector]:
        """The pieces of its `design` that move those columns, and their coefficients."""
        assert self.design is not None
        slopes = np.zeros(len(self.slopes))
        slopes[columns] = self.slopes[columns]
        moving = [(piece, span) for piece, span in self.design.placed() if slopes[span].any()]
        if not moving:
            return Design((), (Piece(INTERCEPT, (), ()),)), np.zeros(1)
        design = self.design.restricted([piece for piece, _ in moving])
        return design, np.concatenate([slopes[span] for _, span in moving])

    def centred_on(self, design: Design, rows: Batch) -> "Drift":
        """With its `means`, given the fit's design."""
        shares = rows.full_weights / rows.full_weights.sum()
        if self.design is None:
            shares *= self.lever(rows)
        return replace(self, means=Dense(self.design or design).project(rows, shares))

    def scaled(self, factor: float) -> "Drift":
        return replace(self, root=self.root * factor)


@record
class Posterior:
    """In units of `variance`, θ has the covariance AAᵀ with A = root · inflation, and `coef` has coef_root for A."""

    #: Of the inverse of ΦᵀWΦ + S, for the rows' own weights.
    root: Matrix
    #: Its rows are NaN for coefficients that the data do not determine.
    coef_root: Matrix
    #: The directions of θ that the data do not determine, as columns of length 1.
    null: Matrix
    edf: float
    #: The noise variance of a row of weight 1, and its degrees of freedom: infinite if it is known.
    variance: float
    dof: float
    #: One for each parameter that was searched for.
    drifts: tuple[Drift, ...] = ()
    #: What kernels add to the variance of the curve, beyond that of their coefficients.
    gaps: tuple[Gap | Wander, ...] = ()
    #: How much less sure the fit is than least squares on independent noise would be, in all or by direction.
    inflation: float | Matrix = 1.0
    #: How the variance of a row varies, if it does.
    level: Level | None = None
    #: The least and the most by which a noise model multiplied a coefficient's standard error.
    widening: tuple[float, ...] = ()
    #: A simultaneous band is this many times wider, as the errors allow for bias only on average.
    band: float = 1.0
    #: The most by which errors in the inputs bias any linear answer, in the standard errors that it would have without.
    bias: float = 0.0
    random: RandomEffects | None = None
    #: What the covariance has beyond the root's, where very many levels were eliminated.
    levels: "LevelErrors | None" = None
    #: One for each low-rank term.
    flexes: tuple[Flex, ...] = ()
    #: Where a noise model knows some answers' errors better than others'. `dof` is then that of a usual one.
    freedom: Freedom | None = None
    #: What errors in the inputs add to the standard error of `variance`, which is the scatter that they leave over.
    variance_error: float = 0.0

    @property
    def searched(self) -> bool:
        """The curve moves with more than its coefficients."""
        return bool(self.drifts or self.flexes)

    def held(self) -> "Posterior":
        """With the share of the coefficients alone in each coordinate."""
        return replace(self, drifts=(), flexes=()) if self.searched else self

    @cached_property
    def folded(self) -> "Posterior":
        """The same errors with any matrix of `inflation` taken into the roots, which spares each row a product."""
        if not isinstance(by := self.inflation, np.ndarray):
            return replace(self)  # Holding itself would keep it from being freed.
        return replace(
            self,
            root=self.root @ by,
            drifts=tuple(replace(each, root=each.root @ by) for each in self.drifts),
            flexes=tuple(replace(each, root=each.root @ by) for each in self.flexes),
            inflation=1.0,
        )

    @cached_property
    def random_shares(self) -> list[Matrix]:
        return [] if self.random is None else self.random.shares(self.root)

    @cached_property
    def coef_dofs(self) -> Vector:
        """The degrees of freedom of each coefficient's standard error."""
        dofs = np.full(len(self.coef_root), self.dof) if self.freedom is None else self.freedom.coef_dofs
        return dofs if self.random is None else np.minimum(dofs, self.random.dofs)

    def coef_dof(self, columns: int | slice) -> float:
        """One of those, or a mean of several."""
        if (self.random is None and self.freedom is None) or not self.dof:
            return self.dof
        inverse = float(np.mean(1 / self.coef_dofs[columns]))
        return 1 / inverse if inverse else self.dof

    def coordinates(
        self,
        values: Matrix,
        batch: Batch,
        columns: Indices | slice = slice(None),
        means: Vector | None = None,
    ) -> Matrix:
        """The curve at each row in terms of the root's columns, given these `columns` of Φᵀ less any `means`."""
        found = self.root[columns].T @ (values if means is None else values - means[:, None])
        for drift in self.drifts:
            if drift.slopes[columns].any():
                moves = drift.moves(values, batch, columns)
                if means is not None and drift.means is not None:
                    moves -= drift.slopes[columns] @ drift.means[columns]
                found += np.outer(drift.root, moves)
        for flex in self.flexes:
            if flex.column in np.arange(len(self.root))[columns]:
                found += flex.coordinates(batch, centred=means is not None)
        return found

    def on_rows(self, design: Design) -> Callable[[Batch], Matrix]:
        """The function that gives the `coordinates` of the whole curve."""
        if self.levels is None:
            return lambda batch: self.coordinates(design.evaluate(batch), batch)
        compact, root = Compact.of(design), self.root
        return lambda batch: compact.times(compact.design.evaluate(batch), batch, root)

    def variances(self, coordinates: Matrix) -> Vector:
        """Of the quantities that have these coordinates."""
        if isinstance(self.inflation, np.ndarray):
            coordinates, scale = self.inflated(coordinates), self.variance
        else:
            scale = self.variance * self.inflation**2
        return scale * np.einsum("ij,ij->j", coordinates, coordinates)

    def inflated(self, coordinates: Matrix) -> Matrix:
        """The same quantities in terms of independent errors, each of the noise's `variance`."""
        return (
            self.inflation.T @ coordinates
            if isinstance(self.inflation, np.ndarray)
            else self.inflation * coordinates
        )
