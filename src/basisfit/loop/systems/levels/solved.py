"""A solution in which very many levels were eliminated."""

import math
from dataclasses import KW_ONLY, replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.rows import AnyRows
from basisfit.loop.solved import Inverse
from basisfit.loop.systems.direct import Direct
from basisfit.loop.systems.levels.cells import Cells, Undetermined
from basisfit.noise.model import Noise
from basisfit.result.level_errors import LevelErrors
from basisfit.result.posterior import Posterior
from basisfit.solve.levels.reml import LevelFit
from basisfit.solve.reml import weight_range

#: A variance that lies this many of its squared standard errors from 0 is not worth fitting again without.
CERTAIN_GAIN = 2_000


@record
class Absorbed(Direct):
    """Its `solution` has every column, but leaves its large root to `inverse`. Its `sums` and `problem` are those of
    the `rest`.
    """

    _: KW_ONLY
    #: The other columns, with the levels eliminated.
    rest: Direct
    fit: LevelFit
    cells: Cells
    undetermined: Undetermined

    is_direct = False

    def column_squares(self) -> Vector:
        return self.cells.joined(self.fit.whole.others.squares, self.fit.whole.squares)

    def noise_sums(self) -> None:
        return None

    def as_evidence(self) -> Direct:
        rest = self.rest.as_evidence()
        return replace(rest, problem=rest.problem.factorised())

    def inverse(self) -> Inverse:
        cells, shares, others = self.cells, self.solution.edf, np.zeros(self.rest.problem.size)
        scales = self.learned.textbook(cells.joined(others, np.ones(len(cells.has_column))))
        columns = np.full(len(cells.has_column), -1, np.int32)
        columns[cells.has_column] = cells.columns
        errors = LevelErrors(self.fit.factor.covariance(), columns, scales, int(self.undetermined.held.sum()))
        omitted = cells.joined(others, self.undetermined.relative) > 0
        omitted[0] |= (
            self.learned.design.has_intercept and self.undetermined.relative[~cells.has_column].any()
        )
        root = cells.leaving(self.fit.following, self.fit.solution.root)
        return Inverse(root, float(shares.sum()), shares, omitted=omitted, levels=errors)

    def levels_under(self, noise: Noise, rows: AnyRows, textbook: Posterior) -> Posterior:
        from basisfit.loop.systems.levels.noise import LevelNoise

        assert textbook.levels is not None
        held = self.fit.whole.held
        n = self.fit.whole.others.n + int(np.count_nonzero(~held))
        under = LevelNoise(self.cells, noise, rows, n, textbook.variance * self.shrink, held)
        found, gain = under.applied(textbook.levels.covariance, textbook.root)
        posterior = replace(textbook, levels=replace(textbook.levels, covariance=found))
        if gain is None:
            return posterior
        coef_root = textbook.coef_root + textbook.levels.scales[:, None] * gain
        return replace(posterior, root=textbook.root + gain, coef_root=coef_root)

    def smooth_test(self, term: int, theta: Vector, root: Matrix) -> tuple[list[float], float]:
        columns = self.cells.compact.columns
        return self.rest.smooth_test(term, theta[columns], root[columns])

    def levels_test(self, term: int) -> tuple[float, int] | None:
        """By how much holding its levels at 0 raises the deviance."""
        if self.rest.learned.design.columns_of(term).size:
            return None
        whole, span = self.fit.whole, self._span(term)
        weights = (
            [0.0] * len(whole.penalties.weights) if self.fit.smoothing is None else self.fit.smoothing.weights
        )
        fixed = replace(whole.holding(span), penalties=replace(whole.penalties, weights=list(weights)))
        return max(fixed.at(self.fit.weights).deviance - self.fit.deviance, 0.0), int(
            np.sum(~whole.held[span])
        )

    def variance_gain(self, term: int) -> float:
        fit, rest = self.fit, self.rest.learned
        start = None if fit.smoothing is None else fit.smoothing.weights
        ridges = [ridge._replace(weight=None) for ridge in fit.whole.ridges]
        weights: list[float | None] = [0.0 if each == 0 else None for each in fit.whole.penalties.weights]

        def score() -> float:
            penalties = replace(fit.whole.penalties, weights=weights)
            return replace(fit.whole, ridges=ridges, penalties=penalties).best(fit.weights, start).score

        if own := [i for i in rest.random_penalties if rest.penalties[i].term == term]:
            best, diagonal = score(), rest.penalties[own[0]].diagonal
            weights[own[0]] = math.exp(weight_range(fit.problem.squares, diagonal, factorised=False)[-1])
            return score() - best
        (index,) = [i for i, ridge in enumerate(ridges) if ridge.cells == self._span(term)]
        if (gain := fit.squared_size(index)) > CERTAIN_GAIN:
            return gain
        best = score()
        ridges[index] = ridges[index]._replace(weight=math.exp(fit.whole.range(ridges[index])[-1]))
        return score() - best

    def _span(self, term: int) -> slice:
        return next(span for strand, span in self.cells.spans.items() if strand.term == term)
