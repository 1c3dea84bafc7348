"""Whether what a correlation would explain is a lack of fit, and whether noise lies beneath that."""

import math

import numpy as np

from basisfit.basis.kernel import kernels_among
from basisfit.core.arrays import Vector
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.model.terms import Formula
from basisfit.noise.correlation import Correlation
from basisfit.noise.memories import Lagged
from basisfit.noise.model import Noise
from basisfit.noise.serial import Serial
from basisfit.search.growth import with_knots
from basisfit.search.noise.correlated import CLOSE_CALL, DECISIVE, Correlated, may_follow
from basisfit.search.noise.likelihood import Likelihood
from basisfit.search.noise.screen import ALIKE, is_alike, likeness
from basisfit.search.noise.shapes import is_simpler_than_noise
from basisfit.search.noise.signal import beside_signal, despiked, is_confined, is_signal, shares_cycle
from basisfit.search.noise.suspects import Seen

#: A few smooth terms must beat it by this much for the pattern to be a lack of fit.
MISFIT = 2.0
#: Each term of a curve that was chosen from the same rows must gain log n, and no less than this.
LEAST_TERM_COST = 5.0
#: Serial noise is sought beneath a pattern in this many rows or more.
LEAST_BENEATH = 120
#: A spline with steps has this many knots or more beside theirs, and within them this share of its stiffness.
LEAST_KNOTS, FREE = 20, 1e-12
#: Noise is nearly all slow drift if rows that are this share of the span apart still have this correlation.
APART, SLOW = 0.2, 0.6


def is_lack_of_fit(job: Job, solved: Solved, trial: Correlated) -> bool:
    """Whether a smooth curve with independent noise explains the rows better."""
    if set(trial.correlation.along.columns).isdisjoint(job.formula.columns):
        return False  # To this model, any pattern along a column that it does not have is noise.
    x, weights = trial.seen.batch.values[trial.correlation.along.text], trial.seen.batch.root_weights
    if trial.likelihood.smooth_gain(trial.found, x, weights / trial.sd) > MISFIT:
        return True
    if not may_follow(job, trial):
        return False
    if trial.has_smooth_rival:
        return not trial.beats_smooth_curves
    # Among several series or beside a cycle, the rival is the first fit, with each of its degrees of freedom a term.
    n, residuals, innovations = trial.seen.batch.size, trial.seen.residuals / trial.sd, trial.innovations()
    gain = (
        n * math.log(innovations @ innovations / (residuals @ residuals + 1e-300) + 1e-300)
        + trial.found.determinant
    )
    edf = solved.direct_edf()
    cost = max(math.log(n), LEAST_TERM_COST) * (edf - trial.found.fit.edf - 1) * n / max(n - edf, 1)
    return bool(gain > max(cost, 0)) or _is_smoother_than_noise(trial)


def possible_misfit(job: Job, noise: Noise) -> str | None:
    """The input, if any, along which the model is rigid and the noise that was found is as slow as a missing bend."""
    if not job.asked.auto or not isinstance(line := noise.likeliest or noise.correlation, Serial):
        return None
    along = [basis for basis in job.formula.bases() if any(line.time.name in x.columns for x in basis.inputs)]
    if not along or any(basis.free_form or basis.smooth for basis in along):
        return None
    gaps = np.array([APART, 1]) * np.ptp(job.survey.sample.values[line.time.text])
    # Only what every series shares can be a misfit.
    common = [(share * (1 - part.white), part) for share, part in line.parts() if part.by is None]
    near, far = sum((share * (part.shares @ part.links(gaps)) for share, part in common), np.zeros(2))
    # What even the farthest rows share is a level, which leaves no pattern.
    return line.time.title if near - far > SLOW * (1 - far) else None


def holds_signal(job: Job, trial: Correlated, any_level: bool = False) -> bool:
    """Whether the correlation has taken from a curve that could follow it what is plainly no noise.

    Noise of `any_level` may come in bursts, and then only a local feature is.
    """
    if not may_follow(job, trial):
        return False
    if any_level:
        return is_confined(trial.seen.dithered(trial.pattern()))
    pattern, gaps = trial.pattern(), trial.likelihood.gaps
    if kernels_among(job.formula.bases()) and shares_cycle(trial.seen.batch.y, pattern, gaps):
        return True  # A kernel of inputs with the same cycle takes enough of it to blur the rest.
    return is_no_noise(trial.seen, pattern, trial.correlation, gaps)


def is_no_noise(seen: Seen, pattern: Vector, correlation: Correlation, gaps: Vector) -> bool:
    """Whether these residuals, in order and without glitches, are plainly not noise of this correlation."""
    (innovations,), determinant = correlation.whitened(pattern[None], gaps)
    pattern = seen.dithered(pattern)
    return is_signal(pattern, gaps) or is_simpler_than_noise(pattern, gaps, innovations, determinant)


def is_borne_out(job: Job, solved: Solved, line: Serial) -> bool:
    """Whether a curve that was chosen under this noise leaves residuals that could be it."""
    seen = Seen.in_order(solved, job.survey.sample, line)
    pattern = despiked(seen.bounded(solved))
    return is_alike(seen.dithered(pattern), 0) and not is_no_noise(
        seen, pattern, line, line.places(seen.batch).gaps()
    )


def beneath_pattern(job: Job, trial: Correlated) -> tuple[Correlation, float, float] | None:
    """Any serial noise that shows where the pattern does not: its correlation, variance and degrees of freedom."""
    if not may_follow(job, trial) or len(pattern := trial.pattern()) < LEAST_BENEATH:
        return None
    columns, left, gaps = beside_signal(pattern, trial.likelihood.gaps)
    if not left.var() > 1e-12 * pattern.var() or likeness(left) < 2 * ALIKE or is_signal(left):
        return None
    likelihood = Likelihood(np.vstack([columns, left]), np.empty((0, len(columns))), gaps)
    found, dof = likelihood.best(trial.correlation)
    assert found.correlation is not None
    return found.correlation, float(np.mean(trial.sd**2)) / found.fit.misfit.precision, dof


def _is_smoother_than_noise(trial: Correlated) -> bool:
    """In a close call, it counts against noise that the pattern is smooth from row to row."""
    if (margin := trial.gain - DECISIVE) > CLOSE_CALL:
        return False
    bar, line = trial.found.score - margin / 2, trial.correlation
    assert isinstance(line, Serial)
    return trial.likelihood.best(Lagged.like(line), bar)[0].score < bar


def with_steps(formula: Formula, trial: Correlated) -> Formula:
    """With knots between the two rows of each of its steps, at which a spline along them bends freely."""
    time, rows = trial.correlation.along, np.array(trial.steps, np.intp)
    x = trial.seen.batch.values[time.text]
    if not len(rows := rows[x[rows] - x[rows - 1] > 1e-7 * np.abs(x).max()]):
        return formula
    own = np.linspace(x[rows - 1], x[rows], 4)
    even = np.quantile(x, np.linspace(0, 1, max(LEAST_KNOTS, round(3 * trial.found.fit.edf))))
    even = even[
        (even > x[0]) & (even < x[-1]) & (np.abs(even - own.reshape(-1, 1)).min(axis=0) > np.ptp(x) / 500)
    ]
    knots = np.union1d(even, own)
    stiffness = np.where(np.isin([x[0], *knots, x[-1]], own[1:3]), FREE, 1.0)
    return with_knots(
        formula, time, tuple(float(f"{each:.12g}") for each in knots), tuple(stiffness.tolist())
    )
