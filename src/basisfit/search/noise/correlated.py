"""Fitting one correlation to the residuals, in its simplest form and in the fuller ones."""

import math
from dataclasses import replace

import numpy as np

from basisfit.core.arrays import EPSILON, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.noise.cluster import Cluster
from basisfit.noise.correlation import Correlation
from basisfit.noise.memories import rivals
from basisfit.noise.serial import Serial
from basisfit.noise.varying import Level, robust_variance
from basisfit.search.noise.averaging import Forms
from basisfit.search.noise.drifting import drifting_modes
from basisfit.search.noise.likelihood import Evidence, Likelihood
from basisfit.search.noise.periodogram import Periodogram
from basisfit.search.noise.refitted import few_series
from basisfit.search.noise.sample import STRETCH_ROWS, correlated_sample
from basisfit.search.noise.screen import is_alike
from basisfit.search.noise.signal import despiked
from basisfit.search.noise.suspects import Seen, is_free_along

#: A correlation must raise twice the log likelihood by this much, and multiply some variance by this much.
DECISIVE, MATERIAL = 7.0, 1.25
#: One that the residuals do not show must gain this much.
UNSEEN = 20.0
#: Beside a curve that could follow it, the gain times its odds against any smooth curve must instead exceed this.
#: About one in a hundred short tables of independent noise does. The gain itself must exceed the second.
LIKELY, LEAST_GAIN = 22.0, 3.0
#: A curve that keeps so many penalised degrees of freedom under that noise is no drift.
PLAIN_EDF = 30
#: A correlation that is decisive by less than this may be a curve with a few sharp bends.
CLOSE_CALL = 24.0
#: A fuller form could pass for any slow curve, so it pays for each degree of freedom that it takes from one:
#: this much if that doubles the variance of the noise.
TAKEN_COST = 1.2
#: So many innovations of this many standard deviations are steps, if that raises twice the log likelihood by this.
MOST_STEPS, JUMP, LASTING = 6, 4.5, 4.0
#: Under a robust loss, rows beyond this many of their own scales have no say in the correlation.
OUTLYING = 3.5
#: A run of them that is no longer than this share of the rows is no pair of steps.
LONGEST_OUTLYING = 0.05
#: A sample of this share of the rows shows their patterns whole.
WHOLE = 0.9


@record
class Correlated:
    """A sample of the rows, fitted again under one correlation."""

    seen: Seen
    #: Each row's relative noise level.
    sd: Vector
    likelihood: Likelihood
    found: Evidence
    dof: float
    #: Whether a term takes whatever smooth shape the rows show along the series.
    flexible: bool
    #: Whether the sample is one series, and nearly all of it.
    whole: bool
    #: Whether a kernel of drifting inputs was fitted again.
    drifting: bool
    #: The first row after each step that its curve was given.
    steps: tuple[int, ...] = ()

    @property
    def correlation(self) -> Correlation:
        assert self.found.correlation is not None
        return self.found.correlation

    @property
    def gain(self) -> float:
        return self.likelihood.gain(self.found)

    @property
    def copied(self) -> bool:
        return isinstance(self.correlation, Cluster) and self.correlation.copied

    @property
    def unseen(self) -> bool:
        """Whether such a kernel left no trace of it. The kernel's own misfit can look the same."""
        return self.drifting and not is_alike(self.seen.residuals / self.sd, 0)

    @property
    def is_decisive(self) -> bool:
        if self.copied:
            return True
        if self.unseen and self.gain < UNSEEN:
            return False
        likely = self.gain > DECISIVE or (self.has_smooth_rival and self.beats_smooth_curves)
        return likely and self.likelihood.inflation(self.found) > MATERIAL

    @property
    def has_smooth_rival(self) -> bool:
        return self.flexible and self.whole

    @property
    def beats_smooth_curves(self) -> bool:
        """Whether the rows are far likelier with serial noise than as any smooth curve with independent noise."""
        return self.gain > LEAST_GAIN and self.forms.log_odds() > math.log(LIKELY / self.gain)

    @property
    def doubt(self) -> float:
        """The chance that what a curve follows is this noise, if that is over half but not decisive. Otherwise 0."""
        if not self.has_smooth_rival or self.gain <= 0 or self.beats_smooth_curves:
            return 0.0
        if (fit := self.found.fit).edf > np.count_nonzero(fit.shrink == 0) + PLAIN_EDF:
            return 0.0
        return 1 / (1 + math.exp(-odds)) if (odds := self.forms.log_odds()) > 0 else 0.0

    @cached_property
    def forms(self) -> Forms:
        """For a serial correlation."""
        times, scales = self.correlation.places(self.seen.batch).times, self.seen.batch.root_weights / self.sd
        return Forms.of(Periodogram.of(self.likelihood, self.found, times, scales), self.flexible)

    def pattern(self) -> Vector:
        """What its curve leaves, glitches aside."""
        return despiked(self.likelihood.residuals(self.found))

    def innovations(self, residuals: Vector | None = None) -> Vector:
        """Of its own residuals, unless others are given."""
        residuals = self.likelihood.residuals(self.found) if residuals is None else residuals
        return self.correlation.whitened(residuals[None], self.likelihood.gaps)[0][0]


def correlated_as(
    job: Job, solved: Solved, correlation: Correlation, level: Level | None, rival: Correlated | None = None
) -> Correlated:
    """The search is given up if it is unlikely to gain half of what a `rival` has."""
    sample = correlated_sample(job.survey, job.formula, correlation)
    correlation = correlation.beside(job.formula, sample)
    seen = Seen.of(solved, few_series(solved, correlation, sample))
    if isinstance(correlation, Cluster) and not correlation.levelled:
        correlation, seen = _with_pure_error(correlation, seen)
    sd = np.ones(seen.batch.size) if level is None else np.sqrt(level.variances(seen.batch, seen.curve))
    if solved.robust is not None:
        residuals = seen.residuals / sd
        most = OUTLYING * math.sqrt(robust_variance(residuals**2))
        usual, lasting = np.abs(residuals) <= most, np.abs(despiked(residuals)) > most
        if np.count_nonzero(lasting) > 2 and _can_grow(job, correlation):  # They may lie beside a step.
            rows = np.flatnonzero(usual | lasting)
            trial = _fitted(job, solved, correlation, seen.at(rows), sd[rows], rival)
            if trial.steps and np.diff([0, *trial.steps, len(rows)]).min() > LONGEST_OUTLYING * len(rows):
                return trial
        seen, sd = seen.at(np.flatnonzero(usual)), sd[usual]
    return _fitted(job, solved, correlation, seen, sd, rival)


def _with_pure_error(cluster: Cluster, seen: Seen) -> tuple[Cluster, Seen]:
    """Also the rows to fit, which for copies is one of each."""
    y, firsts = seen.batch.y, np.isinf(cluster.places(seen.batch).gaps())
    if firsts.all():
        return cluster, seen
    if (firsts[1:] | (y[1:] == y[:-1])).all():
        return replace(cluster, pure=0.0), seen.at(np.flatnonzero(firsts))
    pure = np.mean(np.diff(y - seen.curve)[~firsts[1:]] ** 2) / 2 / np.var(y)
    return replace(cluster, pure=max(float(pure), EPSILON)), seen


def _fitted(
    job: Job, solved: Solved, correlation: Correlation, seen: Seen, sd: Vector, rival: Correlated | None
) -> Correlated:
    gaps = correlation.places(seen.batch).gaps()
    if not job.asked.auto and np.isinf(gaps).all() and seen.batch.size == job.survey.n:
        raise BasisfitError(
            f'in noise="{correlation}", no two rows share a series or cluster. Check the column.'
        )
    likelihood = Likelihood.of(solved, job.formula, correlation, seen.batch, seen.residuals, sd)
    if (modes := drifting_modes(solved, correlation, seen.batch)) is not None:
        likelihood = likelihood.with_kernel(*(each * seen.batch.root_weights / sd for each in modes))
    to_beat = 0.0 if rival is None else rival.likelihood.independent.score - rival.found.score
    bar = likelihood.independent.score - to_beat / 2 if to_beat > 2 * CLOSE_CALL else math.inf
    whole = seen.batch.size > WHOLE * job.survey.n and bool(np.isfinite(gaps[1:]).all())
    trial = Correlated(
        seen,
        sd,
        likelihood,
        *likelihood.best(correlation, bar),
        _is_flexible(job, correlation),
        whole,
        modes is not None,
    )
    return _with_steps(trial) if may_follow(job, trial) else trial


def may_follow(job: Job, trial: Correlated) -> bool:
    """Whether a term can grow along the series, and the sample shows its patterns whole."""
    return trial.seen.batch.size > WHOLE * job.survey.n and _can_grow(job, trial.correlation)


def _can_grow(job: Job, line: Correlation) -> bool:
    inputs = (x for basis in job.formula.bases() if basis.sizing() for x in basis.inputs)
    return isinstance(line, Serial) and any(line.time.name in x.columns for x in inputs)


def _is_flexible(job: Job, line: Correlation) -> bool:
    return isinstance(line, Serial) and is_free_along(job.formula.bases(), line.time)


def _with_steps(trial: Correlated) -> Correlated:
    """A step passes for a shock to noise with a long memory. So a few jumps are tried as steps, which do not fade."""
    likelihood, squares = trial.likelihood, trial.innovations(trial.pattern()) ** 2
    rows = np.flatnonzero(squares > JUMP**2 * robust_variance(squares))
    rows = rows[(np.diff(rows, prepend=0) > 2) & (rows < len(squares) - 2)]
    if not 0 < len(rows) <= MOST_STEPS or np.isinf(likelihood.gaps[1:]).any():
        return trial
    as_shocks = trial.found.score + len(squares) * math.log(1 - squares[rows].sum() / squares.sum() + 1e-12)
    steps = (np.arange(len(squares)) >= rows[:, None]) * trial.seen.batch.root_weights / trial.sd
    likelihood = likelihood.beside(steps)
    found, dof = likelihood.best(trial.correlation)
    stepped = replace(trial, likelihood=likelihood, found=found, dof=dof, steps=tuple(rows.tolist()))
    return stepped if found.score < as_shocks - LASTING else trial


def fullest_form(simple: Correlated) -> Correlated:
    """With the form of serial correlation that suits the rows best."""
    line, likelihood = simple.found.correlation, simple.likelihood
    if not isinstance(line, Serial):
        return simple
    best, least = simple, simple.found.score
    # A brief lag would take a smooth curve for noise. Among few rows, the average over forms allows for one instead.
    brief_lags = not len(likelihood.diagonals) or simple.seen.batch.size > STRETCH_ROWS
    for rival in rivals(line, likelihood.gaps, brief_lags):
        found, dof = likelihood.best(rival, least - rival.cost)
        if found.score + rival.cost >= least:
            continue
        before, after = simple.found.fit, found.fit
        louder = min(max(before.misfit.precision / after.misfit.precision - 1, 0), 2)
        if (score := found.score + rival.cost + TAKEN_COST * louder * max(before.edf - after.edf, 0)) < least:
            best, least = replace(simple, found=found, dof=dof), score
    return best
