"""Whether what a correlation would explain is a lack of fit, and whether noise lies beneath that."""

import math

import numpy as np

from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.noise.correlation import Correlation
from basisfit.noise.memories import Lagged
from basisfit.noise.serial import Serial
from basisfit.search.noise.correlated import CLOSE_CALL, DECISIVE, Correlated
from basisfit.search.noise.likelihood import Likelihood
from basisfit.search.noise.screen import ALIKE, likeness
from basisfit.search.noise.shapes import is_simpler_than_noise
from basisfit.search.noise.signal import beside_signal, is_confined, is_signal

#: A few smooth terms must beat it by this much for the pattern to be a lack of fit.
MISFIT = 2.0
#: Each term of a curve that was chosen from the same rows must gain log n, and no less than this.
LEAST_TERM_COST = 5.0
#: Serial noise is sought beneath a pattern in this many rows or more.
LEAST_BENEATH = 120


def is_lack_of_fit(job: Job, solved: Solved, trial: Correlated) -> bool:
    x, weights = trial.seen.batch.values[trial.correlation.along.text], trial.seen.batch.root_weights
    if trial.likelihood.smooth_gain(trial.found, x, weights / trial.sd) > MISFIT:
        return True
    if not _may_follow(job, trial):
        return False
    # The curve that took the pattern for signal is a rival too, with each of its degrees of freedom a term.
    n, residuals, innovations = trial.seen.batch.size, trial.seen.residuals / trial.sd, trial.innovations()
    gain = (
        n * math.log(innovations @ innovations / (residuals @ residuals + 1e-300) + 1e-300)
        + trial.found.determinant
    )
    edf = solved.smooth_edf()
    cost = max(math.log(n), LEAST_TERM_COST) * (edf - trial.found.fit.edf - 1) * n / max(n - edf, 1)
    return bool(gain > max(cost, 0)) or _is_smoother_than_noise(trial) or _is_plain_signal(trial)


def holds_feature(job: Job, trial: Correlated) -> bool:
    return _may_follow(job, trial) and is_confined(trial.seen.dithered(trial.pattern()))


def took_signal(job: Job, simple: Correlated, fullest: Correlated) -> bool:
    """Whether a fuller form has taken from the curve what is plainly no noise."""
    took = fullest.found.fit.edf < simple.found.fit.edf - 2
    return took and _may_follow(job, fullest) and _is_plain_signal(fullest)


def beneath_pattern(job: Job, trial: Correlated) -> tuple[Correlation, float, float] | None:
    """Any serial noise that shows where the pattern does not: its correlation, variance and degrees of freedom."""
    if not _may_follow(job, trial) or len(pattern := trial.pattern()) < LEAST_BENEATH:
        return None
    columns, left, gaps = beside_signal(pattern, trial.likelihood.gaps)
    if not left.var() > 1e-12 * pattern.var() or likeness(left) < 2 * ALIKE or is_signal(left):
        return None
    likelihood = Likelihood(np.vstack([columns, left]), np.empty((0, len(columns))), gaps)
    found, dof = likelihood.best(trial.correlation)
    assert found.correlation is not None
    return found.correlation, float(np.mean(trial.sd**2)) / found.fit.misfit.precision, dof


def _may_follow(job: Job, trial: Correlated) -> bool:
    """Whether a term can grow along the series, and the sample shows its patterns whole."""
    line = trial.correlation
    if not isinstance(line, Serial) or trial.seen.batch.size <= 0.9 * job.survey.n:
        return False
    return any(b.sizing() and any(line.time.name in x.columns for x in b.inputs) for b in job.formula.bases())


def _is_plain_signal(trial: Correlated) -> bool:
    pattern, gaps = trial.pattern(), trial.likelihood.gaps
    innovations, pattern = trial.innovations(pattern), trial.seen.dithered(pattern)
    simpler = is_simpler_than_noise(pattern, gaps, innovations, trial.found.determinant)
    return simpler or is_signal(pattern, gaps)


def _is_smoother_than_noise(trial: Correlated) -> bool:
    """In a close call, it counts against noise that the pattern is smooth from row to row."""
    if (margin := trial.gain - DECISIVE) > CLOSE_CALL:
        return False
    bar, line = trial.found.score - margin / 2, trial.correlation
    assert isinstance(line, Serial)
    return trial.likelihood.best(Lagged.like(line), bar)[0].score < bar
