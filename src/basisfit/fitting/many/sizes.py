"""Each curve's own degree or number of harmonics, by the rules of `search.sizes`."""

import math

import numpy as np

from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.record import record
from basisfit.data.between import between_rows
from basisfit.fitting.many.shared import EXACT, Shared, Trial
from basisfit.fitting.many.spectral import Spectral
from basisfit.model.learning import learn
from basisfit.search import sizes
from basisfit.solve.nested import LeadingFits, swinging

#: The largest size is only a rival to the others, so it needs few digits.
MOST_CONDITION = 1e9


@record
class Nesting:
    """Of the one nested basis whose size is open, in a model with no penalty."""

    shared: Shared
    basis: Basis
    #: (rows × columns), orthonormal. Size i + 1 spans the first `ends[i]`.
    functions: Matrix
    ends: Indices
    #: For each size, the greatest between the rows.
    leverages: Vector

    @staticmethod
    def of(shared: Shared, basis: Basis) -> "Nesting | None":
        job, survey = shared.job, shared.job.survey
        largest = sizes.first_sizes(job.formula, survey, {})[basis]
        for careful in (False, True):
            learned = learn(sizes.sized(job.formula, {basis: largest}), survey, careful)
            if (spectral := Spectral.of(learned, shared.batch, MOST_CONDITION)) is not None:
                break
        if spectral is None or spectral.stiffness.any():
            return None
        (levels,) = sizes.levels_of(learned, [basis.sized(largest)])
        order = np.argsort(levels, kind="stable")
        turn, upper = np.linalg.qr(np.linalg.inv(spectral.root)[:, order])
        ends = levels[order].searchsorted(np.arange(1, largest + 1), "right")
        between = learned.design.evaluate(between_rows(survey, [x.text for x in basis.inputs])).T[:, order]
        fits = LeadingFits(np.empty(len(order) + 1), np.ones(len(order), bool), upper)
        leverages = fits.leverages(between * math.exp(survey.total_log_weight / survey.n / 2))[ends]
        return Nesting(shared, basis, spectral.basis @ turn, ends, leverages)

    def __call__(self, curves: Indices, y: Matrix) -> list[Trial]:
        """Each curve at its best size. One that comes near the largest is left out, as it would try larger ones."""
        job, n, largest = self.shared.job, len(y), len(self.ends)
        z = self.functions.T @ (weighted := self.shared.batch.whitened(y.T).T)
        rest = np.sum((weighted - self.functions @ z) ** 2, axis=0)
        rss = np.cumsum(np.vstack([rest, z[::-1] ** 2]), axis=0)[::-1][self.ends].T
        total = rest + np.sum(z**2, axis=0)
        criterion = sizes.criterion_for(n, total[:, None], 0.0, job.known_scale)
        scores = criterion(rss, self.ends)
        scores[swinging(criterion, rss, self.ends, self.leverages)] = np.inf
        chosen = scores.argmin(axis=1) + 1
        chosen[~(rest > EXACT**2 * total)] = 0
        if largest < min(self.basis.most_size(job.survey), n):
            chosen[chosen >= largest - sizes.spare_sizes(self.basis, largest)] = 0
        trials = []
        for size in np.unique(chosen[chosen > 0]).tolist():
            if (spectral := self.shared.at(sizes.sized(job.formula, {self.basis: size}))) is None:
                continue
            trials.append(
                self.shared.trial(spectral, curves[chosen == size], y.compress(chosen == size, axis=1))
            )
        return trials
