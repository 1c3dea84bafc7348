"""The test of whether each term is zero."""

import math

import numpy as np

from basisfit.core.arrays import Matrix, Vector, filled_rows_times
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.tails import tail
from basisfit.loop.sandwich import Sandwich
from basisfit.loop.solved import Solved
from basisfit.result.posterior import Posterior
from basisfit.solve.significance import wald_statistic


@record
class TermTests:
    solved: Solved
    theta: Vector
    coef: Vector
    posterior: Posterior
    #: The posterior under independent noise of one level, and what any noise model makes of it.
    textbook: Posterior
    sandwich: Sandwich | None
    #: The first columns of a root, which leave out the error of searched parameters.
    count: int
    #: By how much the choice of sizes and columns multiplies the curve's variance.
    choice_factor: float

    @cached_property
    def _tested_root(self) -> Matrix:
        """Of the covariance of θ under the noise model, in units of the noise that the penalty holds back."""
        root, found = self.posterior.root[:, : self.count], self.sandwich
        if found is None:
            return root
        return filled_rows_times(root, found.root[: root.shape[1]]) / math.sqrt(found.smoothed)

    @cached_property
    def _level_widening(self) -> Vector:
        """What a noise model multiplies the variance of each eliminated level by, beyond its own variance."""
        found, plain, ones = self.posterior.levels, self.textbook.levels, np.ones(len(self.theta))
        if found is None or plain is None or found is plain:
            return ones
        before = plain.coef_variances()
        return np.divide(found.coef_variances(), before, out=ones, where=before > 0)

    def pvalue(self, term: int) -> float:
        """Of the hypothesis that the term is zero, at the parameters that were found."""
        learned, posterior, count = self.solved.learned, self.posterior, self.count
        columns = learned.design.columns_of(term)
        undetermined = np.abs(posterior.null[columns]).max(initial=0) > 1e-6
        if (
            not len(columns)
            or not (count or posterior.levels)
            or math.isnan(posterior.variance)
            or undetermined
        ):
            return math.nan
        if any(basis.random for basis in learned.formula.terms[term]):
            # A variance of 0 lies on the boundary, which halves the χ² (Self and Liang 1987).
            gain = self.solved.variance_gain(term)
            return tail(gain, 1, math.inf) / 2 if gain > 1e-4 else 1.0
        if (test := self.solved.levels_test(term)) is not None:
            scale = (posterior.variance or math.nan) * float(self._level_widening[columns].mean())
            return tail(test[0] / scale, test[1], posterior.dof)
        theta, root, textbook = self.theta, posterior.root[:, :count], self.textbook
        scale, mixing = textbook.variance * float(textbook.inflation) ** 2, None
        if (found := self.sandwich) is not None:
            scale, mixing = found.smoothed, found.root[:count] / math.sqrt(found.smoothed)
        rank: float
        if self.solved.is_smooth(term):
            statistics, rank = self.solved.smooth_test(term, theta, self._tested_root)
        else:
            pieces = [index for index, piece in enumerate(learned.design.pieces) if piece.term == term]
            # The inner basis is the better conditioned, and tests the same unless others spill into the term.
            if self.solved.subset is not None or any(map(learned.textbook.receives_spill, pieces)):
                theta, root = self.coef, textbook.coef_root[:, :count] / (textbook.inflation or 1)
            if not np.isfinite(root[columns]).all():
                return math.nan
            if isinstance(posterior.inflation, np.ndarray):  # So that one column's test is its coefficient's.
                scale, mixing = posterior.variance, posterior.inflation[:count]
            statistic, rank = wald_statistic(
                theta[columns], root[columns] if mixing is None else root[columns] @ mixing
            )
            statistics = [statistic]
        with np.errstate(divide="ignore", invalid="ignore"):
            scale *= self.choice_factor
            dof = posterior.coef_dof(learned.design.span_of(term))
            if posterior.freedom is not None and rank > 1:
                share, joint = posterior.freedom.joint(posterior.root[columns].T, round(rank))
                scale, dof = scale / share, joint if posterior.random is None else min(joint, dof)
            return float(np.mean([tail(each, rank, dof) for each in np.divide(statistics, scale)]))
