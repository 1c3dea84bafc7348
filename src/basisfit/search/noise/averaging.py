"""Serial noise, and any smooth curve beside it, averaged over their forms by Whittle's likelihood.

The errors hang on the slowest waves, which the rows hardly show, and the likeliest form of noise often has too little
of them. And a spline's own prior is too rough to say whether a short series is a smooth curve or a walk.

A form of noise is a row of variances: that of its white part, and then one for each of the periodogram's memories.
"""

import math
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.search.noise.periodogram import SPACING, Periodogram

#: The white part over what is new in each row of the rest, and the prior probability of each.
WHITES, WHITE_PRIOR = (
    np.array([0.001, 0.3, 1, 3, 10, 40, 200]),
    np.array([0.66, 0.14, 0.07, 0.04, 0.04, 0.03, 0.02]),
)
#: A form with more than this many times the variance of the rest in its white part would hardly show.
MOST_WHITE = 10.0
#: The prior probabilities of no correlation, a random walk, a long memory and a lag. The rest is for one time constant.
NONE, WALK, LONG, LAGGED = 0.05, 0.16, 0.05, 0.1
#: That of a walk whose steps are alike. Lags are common, as any sensor or mean over an interval makes one.
LAGGED_WALK = 0.1
#: That of a drift beneath quicker noise, and its variance over theirs.
DRIFT, DRIFT_SIZES = 0.45, np.array([0.22, 0.6, 1.65])
#: Of drifts, this share are walks. Theirs is at most this, and at least this over the number of rows.
WALKING, LOUDEST_WALK, FAINTEST_WALK = 0.6, 150.0, 150.0
#: A drift is less likely in a short series: this much for each memory beyond so many, which about 100 rows have.
DRIFT_RATE, FEW_SCALES = 0.11, 14
#: So many of the memories are slow. The drifts have every other one, short of those that outlast the series.
SLOW = 7
#: No drift is tried beneath noise whose log posterior falls this far short.
UNLIKELY = 6.0
#: A curve's power over the noise's is level at one of these heights, and then falls as one of these powers.
HEIGHTS, FALLS = np.array([10, 100, 1e4, 1e12]), np.array([4, 8, 16])
#: The prior probability that it has no bend.
STRAIGHT = 0.3
#: A band counts as no more components than this. The forms lie too far apart for more, and none is so exactly right.
MOST_COUNT = 60
#: The errors go by the forms between these quantiles. The rarest would swamp a mean, and the rest fall short too often.
CAUTIOUS = 0.4, 0.7


class Forms(NamedTuple):
    """How well each of many forms of noise explains a periodogram. The first is independent noise."""

    whittle: "_Whittle"
    forms: Matrix
    prior: Vector
    #: Each one's log likelihood, and the posterior mean of what multiplies it.
    logs: Vector
    sizes: Vector

    @staticmethod
    def of(periodogram: Periodogram, flexible: bool) -> "Forms":
        """Beside any smooth curve, if the model is `flexible`."""
        whittle, (forms, prior) = _Whittle.of(periodogram, flexible), _forms(periodogram)
        return Forms(whittle, forms, prior, *whittle.at(forms))

    def log_odds(self) -> float:
        """The logarithm of the Bayes factor of serial over independent noise."""
        return float(np.logaddexp.reduce(self.logs[1:] + np.log(self.prior[1:])) - self.logs[0])

    def cautious(self, loudest: float = math.inf) -> Vector:
        """The posterior mean of the forms under which a slope is less sure than under most.

        Those of more than the `loudest` variance do not count, unless all are.
        """
        forms, logs = self._with_drifts()
        quiet = forms.sum(axis=1) - forms[:, 1:] @ self.whittle.periodogram.constants <= loudest
        forms, logs = (forms[quiet], logs[quiet]) if quiet.any() else (forms, logs)
        order = np.argsort(forms @ self.whittle.periodogram.slopes)
        below = np.cumsum(np.exp(np.maximum(logs[order] - logs.max(), -100)))
        low, high = CAUTIOUS
        return np.asarray(
            np.diff(np.clip(below / below[-1], low, high), prepend=low) @ forms[order] / (high - low)
        )

    def _with_drifts(self) -> tuple[Matrix, Vector]:
        """Each form at its own size, and each likely quick one on each drift; and their log posteriors."""
        forms, logs, count = self.forms, self.logs + np.log(self.prior), self.forms.shape[1]
        if not len(slow := np.eye(count)[-3:3:-2][: SLOW // 2]):
            return forms * self.sizes[:, None], logs
        faintest = min(FAINTEST_WALK / self.whittle.periodogram.counts.sum(), DRIFT_SIZES[-1])
        walks = np.outer(np.exp(np.arange(math.log(LOUDEST_WALK), math.log(faintest), -1)), np.eye(count)[-1])
        drifts, prior = _stacked([(np.multiply.outer(DRIFT_SIZES, slow), 1 - WALKING), (walks, WALKING)])
        # Quick noise is judged on a few walks too, since without its drift the right one may be far from likely.
        quick = np.flatnonzero(forms[:, -SLOW:].sum(axis=1) < 0.01)
        walking = self.whittle.at(forms[quick, None] + walks[1::3])[0] + np.log(self.prior[quick, None])
        best = np.maximum(logs[quick], walking.max(axis=1))
        near = quick[best > best.max() - UNLIKELY]
        more, sizes = self.whittle.at(drifting := forms[near, None] + drifts)
        # The more time scales a series spans, the more there are at which a drift may be.
        chance = min(DRIFT_RATE * max(count - FEW_SCALES, 1), DRIFT)
        logs[quick] += math.log(1 - chance)
        sized = np.vstack([forms * self.sizes[:, None], *(drifting * sizes[..., None])])
        return sized, np.append(logs, more + np.log(chance * np.outer(self.prior[near], prior)))


def _stacked(kinds: list[tuple[Matrix, float]]) -> tuple[Matrix, Vector]:
    """The rows of every kind, each with an even share of its kind's prior probability."""
    rows = [each.reshape(-1, each.shape[-1]) for each, _ in kinds]
    counts = np.array([len(each) for each in rows])
    return np.vstack(rows), np.repeat([share for _, share in kinds], counts) / counts.repeat(counts)


def _forms(periodogram: Periodogram) -> tuple[Matrix, Vector]:
    """Each of variance 1, with their prior probabilities."""
    memories = periodogram.memories
    single = np.eye(len(memories))
    long = (memories / memories[0]) ** -np.linspace(0, 0.9, 5)[:, None]
    lagged = np.vstack([(single[j:] - math.exp(-j * SPACING) * single[:-j])[:-6] for j in (1, 2, 3)])
    lags = slice(0, len(memories) // 2)
    lagged_walks = single[-1] - (memories[lags] / memories[-1])[:, None] * single[lags]
    kinds = [
        (single, 1 - NONE - WALK - LONG - LAGGED - LAGGED_WALK),
        (single[-1:], WALK),
        (long, LONG),
        (lagged, LAGGED),
        (lagged_walks, LAGGED_WALK),
    ]
    shared, prior = _stacked(kinds)
    fresh = shared @ -np.expm1(-2 * periodogram.step / memories)
    forms = np.vstack(
        [np.eye(1, len(memories) + 1), *(np.column_stack([each * fresh, shared]) for each in WHITES)]
    )
    prior, shown = np.append(NONE, np.outer(WHITE_PRIOR, prior)), forms[:, 0] <= MOST_WHITE
    return (forms / forms.sum(axis=1, keepdims=True))[shown], prior[shown]


class _Whittle(NamedTuple):
    periodogram: Periodogram
    counts: Vector
    #: (curves × bands): the share of the power that is noise.
    shares: Matrix
    #: The part of each curve's log posterior that is the same under any noise.
    constants: Vector

    @staticmethod
    def of(periodogram: Periodogram, flexible: bool) -> "_Whittle":
        counts = np.minimum(periodogram.counts, MOST_COUNT)
        shares, prior = np.ones((1, len(counts))), np.ones(1)
        if flexible and len(ranks := periodogram.ranks):
            below = np.geomspace(2, 1.3 * ranks[-1] + 2, 10)[:, None] / np.maximum(ranks, 1)
            curves = np.minimum.outer(HEIGHTS, below ** FALLS[:, None, None]).reshape(-1, len(ranks))
            shares = np.ones((1 + len(curves), len(counts)))
            shares[1:, : len(ranks)] /= 1 + curves
            prior = np.append(STRAIGHT, np.full(len(curves), (1 - STRAIGHT) / len(curves)))
        return _Whittle(periodogram, counts, shares, np.log(prior) + np.log(shares) @ counts / 2)

    def at(self, forms: Matrix) -> tuple[Vector, Vector]:
        """The log likelihood of each over all curves and sizes, and the posterior mean of its size."""
        shape, total = forms.shape[:-1], self.counts.sum()
        spectra = np.maximum(forms.reshape(-1, forms.shape[-1]) @ self.periodogram.variances, 1e-12)
        squares = self.shares @ (self.counts * self.periodogram.powers / spectra).T + 1e-300
        logs = self.constants[:, None] - total / 2 * np.log(squares)
        tops = logs.max(axis=0)
        weights = np.exp(np.maximum(logs - tops, -50))
        sums = weights.sum(axis=0)
        logs = tops + np.log(sums) - np.log(spectra) @ self.counts / 2
        sizes = (weights * squares).sum(axis=0) / sums / max(total - 2, 1)
        return logs.reshape(shape), sizes.reshape(shape)
