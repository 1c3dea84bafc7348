"""What the kernel systems give. Whatever needs the inverse waits until it is asked for."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import NamedTuple, cast

import numpy as np

from basisfit.accumulate.kernel.products import products_for
from basisfit.accumulate.passes import engine_for
from basisfit.basis.kernel import KernelColumns, columns
from basisfit.basis.kernel.neighbours import row_keys
from basisfit.basis.protocol import Space
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.lazy import Lazy
from basisfit.core.record import record
from basisfit.data.batch import Batch, RowValues
from basisfit.loop.solved import Inverse, Solved
from basisfit.loop.systems.kernel.others import Others
from basisfit.result.kernel_gaps import Gap
from basisfit.result.posterior import Posterior
from basisfit.solve.significance import smooth_statistics

#: With fewer rows, working the curve out again costs little.
LEAST_REMEMBERED = 2_000


class KernelInverse(NamedTuple):
    """For (γ, θ) it is root rootᵀ, whose rows come in these two parts."""

    gamma_root: Matrix
    theta_root: Matrix
    #: Of the kernel: tr F and tr(2F − F²), where F is the inverse times ΦᵀWΦ.
    edf: float
    test_dof: float
    #: Which of θ it covers.
    covered: Vector
    gaps: tuple[Gap, ...] = ()


class KernelSolution(NamedTuple):
    space: Space
    theta: Vector
    #: The other terms' coefficients, as in `Others`.
    gamma: Vector
    rss: float
    #: The weighted mean of the kernel's term over the rows.
    mean: float
    method: str
    #: It must not hold on to the rows.
    inverse: Callable[[], KernelInverse]
    #: The penalties, at this solution, where they were worked out.
    penalty: float = 0.0
    #: The kernel's term at its centres, where those are the rows.
    at_centres: Vector | None = None


@record
class OnKernel(Solved):
    _: KW_ONLY
    others: Others
    #: The kernel's columns in the design.
    span: slice
    own: Lazy[KernelInverse]
    #: The sum of squares and the penalties.
    objective: float
    at_centres: Vector | None

    def curve(self, rows: int) -> RowValues:
        """At rows that were fitted it is known already, which saves a product with K."""
        anywhere, design = super().curve(rows), self.learned.design
        if self.at_centres is None or len(self.at_centres) < LEAST_REMEMBERED:
            return anywhere
        space, centre = cast(KernelColumns, design.of_term(self.others.term).spaces[0]), self.centre
        order = np.argsort(keys := row_keys(space.centres))
        keys, values = keys[order], self.at_centres[order]
        pieces = [piece for piece in design.pieces if piece.term != self.others.term]
        theta = np.delete(self.solution.theta, self.span)
        beside = engine_for(design.restricted(pieces), rows).curve(theta) if pieces else lambda batch: 0.0

        def curve(batch: Batch) -> Vector:
            asked = row_keys(columns(batch, space.inputs, space.function))
            places = keys.searchsorted(asked).clip(max=len(keys) - 1)
            return (
                centre + values[places] + beside(batch) if (keys[places] == asked).all() else anywhere(batch)
            )

        return curve

    def direct_edf(self) -> float:
        beside = self.others.solved
        return beside.smooth_edf() if beside and beside.learned.formula.terms else 0.0

    def coordinates(self, posterior: Posterior) -> Callable[[Batch], Matrix]:
        """By the compiled loops. Only the centres that the inverse covers have any, so K is left out at the others."""
        covered, design, term = self.own().covered, self.learned.design, self.others.term
        space = design.of_term(term).spaces[0]
        if not isinstance(space, KernelColumns) or posterior.searched:
            return super().coordinates(posterior)
        products = products_for(space.function, space.points[covered], len(covered))
        beside = design.restricted([piece for piece in design.pieces if piece.term != term])
        own, others = posterior.root[self.span][covered], np.delete(posterior.root, self.span, axis=0)

        def coordinates(batch: Batch) -> Matrix:
            found = own.T @ products.matrix(space.function.points(batch.take(space.inputs))).T
            return found + others.T @ beside.evaluate(batch) if beside.pieces else found

        return coordinates

    def inverse(self) -> Inverse:
        own, start = self.own(), self.span.start
        beside = self.others.root @ own.gamma_root
        root = np.concatenate([beside[:start], own.theta_root, beside[start:]])
        shares = np.insert(self._other_shares(), start, np.full(len(own.covered), own.edf / len(own.covered)))
        omitted = np.insert(np.zeros(len(beside), bool), start, ~own.covered)
        return Inverse(root, float(shares.sum()), shares, omitted=omitted, gaps=own.gaps)

    def _other_shares(self) -> Vector:
        others = self.others
        if others.solved is None:
            return np.empty(0)
        grown = np.sum((others.root @ self.own().gamma_root) ** 2, axis=1) - np.sum(others.root**2, axis=1)
        return others.solved.solution.edf - others.diagonal * grown

    def smooth_test(self, term: int, theta: Vector, root: Matrix) -> tuple[list[float], float]:
        others = self.others
        if term == others.term:
            # The fall in the sum of squares, which noise would make tr(2F − F²) variances.
            return [max(others.rss - self.solution.rss, 0)], max(self.own().test_dof, 1)
        assert others.solved is not None
        columns, among = self.learned.design.columns_of(term), term - (term > others.term)
        edf = float(self._other_shares()[others.solved.learned.design.columns_of(among)].sum())
        return smooth_statistics(theta[columns], root[columns], others.solved.centred_gram(among), edf)

    def is_smooth(self, term: int) -> bool:
        return term == self.others.term or super().is_smooth(term)
