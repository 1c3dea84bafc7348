"""Each curve's own k, by the rules of `search.splines`. Curves that may have a sharp feature are left out."""

import math
from collections.abc import Sequence

import numpy as np

from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.fitting.many.shared import Shared, Trial
from basisfit.fitting.many.spectral import Spectral
from basisfit.search import splines
from basisfit.search.features.find import MARGIN, UNEVEN, unevenness
from basisfit.search.features.residuals import NARROWEST
from basisfit.search.ladder import Ladder, with_sizes
from basisfit.search.noise.signal import is_signal

#: Pure noise passes a fit's first look for a feature in a few curves of each hundred, but not in this share.
COMMON = 0.15
#: Unless features are that common, a stretch must stand out more than chance lets it in this many of all the curves.
BY_CHANCE = 20


@record
class Growth:
    """Of the one spline whose size is open, which is a term by itself."""

    shared: Shared
    basis: Basis
    #: How many curves share the rows.
    count: int

    @cached_property
    def _sizes(self) -> Sequence[int]:
        return Ladder(self.shared.job, self.shared.job.formula).in_turn(self.basis)

    @cached_property
    def _order(self) -> Indices:
        return splines.order_along(self.shared.batch, self.basis)

    def __call__(self, curves: Indices, y: Matrix) -> list[Trial]:
        """Each curve at its best size."""
        trials, going, start = [], np.arange(len(curves)), None
        best, best_used = np.zeros(len(curves), int), np.zeros(len(curves))
        least, safe = np.full(len(curves), np.inf), np.ones(len(curves), bool)
        for step, size in enumerate(self._sizes):
            formula = with_sizes(self.shared.job.formula, {self.basis: size})
            if not len(going) or (spectral := self.shared.at(formula)) is None:
                break
            trial = self.shared.trial(spectral, curves[going], y.take(going, axis=1) if step else y, start)
            if not spectral.stiffness.any():
                return [trial]
            trials.append((going, trial))
            used, sizes = self._shares(trial).mean(axis=0), np.take(self._sizes, best[going])
            gains = splines.least_gain(sizes, best_used[going], used * size, self.shared.batch.size)
            improves = trial.score < least[going] - gains
            better, used = going[improves], used * improves
            best[better], least[better], best_used[better] = step, trial.score[improves], used[improves]
            patterned, noisy = self._patterns(trial)
            asking = patterned | (used > splines.crowded(size))
            asking &= trial.safe & ~noisy
            safe[going] = trial.safe & ~noisy
            if size == self._sizes[-1]:  # A pattern that is left may be due a warning.
                safe[going[patterned]], asking[:] = False, False
            lost = patterned & (used < splines.CROWDED)
            going, start = going[asking], np.where(lost, 0, trial.weight)[asking]
        safe[going] = False
        chosen = [
            trial.only(safe[places] & (best[places] == step)) for step, (places, trial) in enumerate(trials)
        ]
        return [trial._replace(safe=~self._is_sharp(trial)) for trial in chosen if len(trial.curves)]

    def _piece(self, spectral: Spectral) -> tuple[int, slice]:
        design, term = spectral.learned.design, spectral.learned.penalties[0].term
        return next(i for i, piece in enumerate(design.pieces) if piece.term == term), design.span_of(term)

    def _shares(self, trial: Trial) -> Matrix:
        return trial.edf_shares()[self._piece(trial.spectral)[1]]

    def _patterns(self, trial: Trial) -> tuple[Vector, Vector]:
        """Whose neighbouring residuals are alike, and of those, whose pattern may be serial noise."""
        ordered = np.ascontiguousarray(trial.residuals[self._order].T)
        clipped = ordered.clip(*np.quantile(np.sort(ordered), [0.01, 0.99], axis=1, keepdims=True))
        clipped -= clipped.mean(axis=1, keepdims=True)
        products = clipped[:, 1:] * clipped[:, :-1]
        bar = splines.pattern_bar(ordered.shape[1])
        patterned = products.sum(axis=1) > bar * np.sqrt(np.vecdot(products, products))
        noisy, screen = np.zeros(len(ordered), bool), self.shared.screen
        if screen.orders:
            noisy[patterned] = [not is_signal(each) for each in ordered[patterned]]
        return patterned, noisy

    def _is_sharp(self, trial: Trial) -> Vector:
        spectral, weight = trial.spectral, trial.weight
        if not spectral.is_free:
            return np.zeros(len(weight), bool)
        (index, span), design = self._piece(spectral), spectral.learned.design
        piece = design.pieces[index]
        parts = (
            spectral.root[span] @ trial.fitted,
            np.outer(spectral.diagonal[span], weight),
            self._shares(trial),
        )
        uneven = unevenness(
            design.spaces[piece.margins[0]], piece.free[0], *(part.T[:, None] for part in parts)
        )
        return (uneven > UNEVEN) | self._stands_out(trial)

    def _stands_out(self, trial: Trial) -> Vector:
        """`Residuals.stretches`, for noise of one level."""
        roots, n = self.shared.batch.root_weights[self._order], self.shared.batch.size
        residuals = trial.residuals[self._order]
        variance = np.mean(np.diff(residuals, axis=0) ** 2, axis=0) / 2
        sums = np.zeros((n + 1, len(variance)))
        np.cumsum(residuals * roots[:, None], axis=0, out=sums[1:])
        totals, largest = np.append(0, np.cumsum(roots**2)), np.zeros(len(variance))
        while len(sums) > 4 * NARROWEST:
            squares = (sums[NARROWEST:] - sums[:-NARROWEST]) ** 2
            squares /= (totals[NARROWEST:] - totals[:-NARROWEST])[:, None]
            largest, sums, totals = np.maximum(largest, squares.max(axis=0)), sums[::2], totals[::2]
        passing = largest > variance * (math.sqrt(2 * math.log(n)) + MARGIN) ** 2
        rare = largest > variance * 2 * math.log(n * self.count / BY_CHANCE)
        return passing if passing.sum() > 5 + COMMON * len(passing) else passing & rare
