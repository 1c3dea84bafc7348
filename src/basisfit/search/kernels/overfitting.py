"""What keeps tuning from taking noise for signal, and what the rows say of how far it did.

The likelihood is at its highest on the rows that it was maximised on. So a kernel must beat its absence by more than
chance would, and its bands are checked against rows that tuning did not see.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.core.threads import ordered_map, serial_blas
from basisfit.search.kernels.problem import Tuning
from basisfit.solve.marginal import QUICK_ROWS, Evidence

#: A kernel must raise twice the log posterior by the first, and by the second for each degree of freedom it takes.
#: Few rows cannot give much evidence, so the first is no more than log(rows) − 2.
LEAST_EVIDENCE, EVIDENCE_PER_EDF = 3.0, 1 / 3
HIDDEN_SHARE = 0.5
#: One row that is this many standard deviations off is no evidence: a kernel can put a bump on any lone row.
#: With each so many widths it can bring one more such row under that bump.
WILD, WIDTHS_A_ROW = 4.0, 10
#: A fit that leaves less than the first share of the rows' freedom is smoothed, up to the second.
INTERPOLATING, SMOOTH_ENOUGH = 0.2, 0.75
#: Smoothing may raise the leave-one-out mean square by this share, and by this many of its standard errors.
MOST_RISE, MOST_ERRORS = 0.1, 2.0
#: Without a fold the optimum moves little, and Newton's first steps go most of the way.
FOLDS, FEW_FOLDS, FOLD_STEPS = 5, 2, 4
#: With this many rows for each tuned value, tuning adds too little error to be worth measuring.
AMPLE_ROWS = 60


class Test(NamedTuple):
    """One kernel against its absence, with the other kernels tuned again."""

    without: Tuning
    optimum: Evidence
    #: The rise in twice the log likelihood, and in twice the log posterior.
    gain: float
    evidence: float
    #: The variance that it explains, in units of the noise's, and about how many degrees of freedom it takes.
    explained: float
    edf: float

    @property
    def passed(self) -> bool:
        least = np.clip(math.log(self.without.dof) - 2, 0, LEAST_EVIDENCE)
        return self.evidence > least + EVIDENCE_PER_EDF * self.edf

    @property
    def overlooked(self) -> float:
        """The variance of a signal that may be there if it did not pass, in units of the noise's.

        That is what was given up, and a share of what chance could have hidden: a signal of variance v gains n v.
        """
        widths = sum(len(each.free) for each in self.without.covariances)
        return self.explained + HIDDEN_SHARE * (LEAST_EVIDENCE + 2 * math.log(widths)) / self.without.dof

    @property
    def pvalue(self) -> float:
        """A Bayes factor exceeds 1 / p in at most a share p of noise. Half of noise gives a variance of 0."""
        return math.exp(-self.evidence / 2) / 2 if self.evidence > 0 else 1.0


def tested(marginal: Tuning, optimum: Evidence, index: int) -> Test:
    covariances, parts = list(marginal.covariances), marginal.split(optimum.parameters.copy())
    covariances[index], parts[index][:] = covariances[index].silenced(), 0
    without = replace(marginal, covariances=covariances)
    other = without.minimised(without.at(np.concatenate(parts)))
    gain = other.likelihood - optimum.likelihood
    assert other.residuals is not None
    rest = tame_rows(other.residuals**2, max(1, len(covariances[index].free) // WIDTHS_A_ROW))
    if len(rest) < len(other.residuals):
        gain = min(
            gain,
            without.on(rest).at(other.parameters).likelihood
            - marginal.on(rest).at(optimum.parameters).likelihood,
        )
    evidence = gain + without.prior.cost(other.parameters) - marginal.prior.cost(optimum.parameters)
    edf = max(0.0, marginal.dof * (other.residual_share - optimum.residual_share))
    return Test(without, other, gain, evidence, max(0.0, other.deviance / optimum.deviance - 1), edf)


def tame_rows(squares: Vector, most: int) -> Indices:
    """The rows that are left when at most so many wild ones are dropped, the wildest first."""
    order = np.argsort(squares, kind="stable")
    wild = squares[order] > WILD**2 * np.cumsum(squares[order]) / np.arange(1, len(order) + 1)
    count = int(np.cumprod(wild[::-1][:most]).sum())
    return np.sort(order[: len(order) - count])


def smoothing(marginal: Tuning, optimum: Evidence) -> Vector:
    """What to add to the parameters of a fit that all but interpolates, so that it does not without need.

    Where the noise has heavy tails or many levels, the likelihood takes it for a rough signal. The rows are then
    predicted as well with far higher penalties, and new rows better.
    """
    step, shift = math.log(3) * marginal.prior.scales, np.zeros(len(optimum.parameters))
    if optimum.residual_share > INTERPOLATING or not step.any() or not optimum.scale_estimated:
        return shift
    least = left_out(marginal.at(optimum.parameters)) ** 2
    while (optimum.parameters + shift + step <= marginal.prior.high).all():
        trial = marginal.at(optimum.parameters + shift + step)
        rise = left_out(trial) ** 2 - least
        allowed = min(MOST_RISE * least.mean(), MOST_ERRORS * rise.std() / math.sqrt(len(rise)))
        if trial.residual_share > SMOOTH_ENOUGH or not rise.mean() < allowed:
            break
        shift += step
    return shift


def left_out(trial: Evidence) -> Vector:
    """Each row's error when the others predict it."""
    assert trial.residuals is not None
    return trial.residuals / trial.precisions()


@serial_blas()
def excess_error(marginal: Tuning, optimum: Vector, shift: Vector | float) -> float:
    """The variance, in units of the noise's, that the curve has beyond its bands at rows that tuning has not seen."""
    n = len(marginal.y)
    # Under correlated noise a row's neighbours predict it, which says little of the curve.
    if n >= AMPLE_ROWS * marginal.prior.free.sum() or marginal.dof < FOLDS or marginal.noise is not None:
        return 0.0
    if (whole := marginal.at(optimum + shift)).residuals is None:
        return 0.0
    precisions, folds = whole.precisions(), np.arange(n) % FOLDS

    def unseen(fold: int) -> float:
        others = marginal.on(np.flatnonzero(folds != fold))
        found = others.minimised(others.at(optimum), most_steps=FOLD_STEPS).parameters + shift
        return float(np.sum(marginal.surprises(found)[folds == fold] ** 2))

    # Among many rows a few folds tell the rise, as a share of what the same rows have in the whole fit.
    count, seen = FOLDS if n <= QUICK_ROWS else FEW_FOLDS, whole.residuals**2 / precisions
    squares = sum(ordered_map(unseen, range(count))) * seen.sum() / (seen[folds < count].sum() or 1)
    noise = whole.residuals @ whole.residuals / precisions.sum()
    excess = max(0.0, squares / marginal.dof / noise - 1)
    # A row's whole variance is 1 / precision. In a stiff fit, half of the excess is the noise's and not the curve's.
    return excess * (marginal.dof / precisions.sum() - 0.5)
