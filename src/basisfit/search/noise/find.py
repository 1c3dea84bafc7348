"""Estimating the noise model that was asked for, or adopting one on decisive evidence."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.core.tails import two_sided
from basisfit.data.expression import Expression
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.noise.cluster import Cluster, set_points
from basisfit.noise.correlation import Correlation
from basisfit.noise.model import Noise, no_curve
from basisfit.noise.serial import Serial, memory_range
from basisfit.noise.varying import TRIALS, Level, fit_level, robust_variance
from basisfit.search.noise.correlated import Correlated, correlated_as, fullest_form
from basisfit.search.noise.likelihood import slope_variance
from basisfit.search.noise.misfit import beneath_pattern, holds_signal, is_lack_of_fit
from basisfit.search.noise.screen import likeness, varying_inputs
from basisfit.search.noise.suspects import LEAST_ROWS, Seen, Suspects, has_noise, is_exact

#: Series drift together if that is at least this share of their variance.
LEAST_COMMON = 0.12
#: A serial model must beat clusters by this much.
MEMORY_COST = 3.0
#: A level is adopted if it differs by this factor between the quiet and the noisy rows.
MATERIAL_LEVEL = 1.3
#: Residuals are corrected for their leverage if that takes no more than this many multiplications.
LEVERAGE_WORK = 1.6e9
#: An average over forms of noise has allowed for most of the doubt about them, so it has this many degrees of freedom.
HEDGED_DOF = 10.0
#: It is used if it multiplies a slope's variance by this. To take the larger of two close estimates would err wide.
MATERIAL_DOUBT = 1.6
#: A few strong waves have about the spectrum of a walk. So beside a curve of this many degrees of freedom, no form
#: counts that has this many times the variance of the noise about that curve.
CURVED, LOUDEST = 4.0, 6.0
#: It needs so many slow waves beside the model, and more among several series, whose own levels hide a long memory.
FEW_WAVES, MANY_WAVES = 3, 20
#: Beyond a sample's rows it also needs a memory that the series spans fewer than this many times.
SLOW_TIMES = 300
#: So many series have slopes of their own, if their variance exceeds what serial noise gives by this many of its
#: standard errors. The bar is low, as the noise has stretched to cover some of them, unless the user named it.
LEAST_SERIES, OWN_SLOPES, DESPITE_NAMED = 4, 0.7, 1.65


class Finding(NamedTuple):
    noise: Noise | None = None
    #: The correlation's fit of the sample. Where no noise is found, what it shows is a pattern that is no noise.
    trial: Correlated | None = None
    #: A serial correlation that was not adopted, but may be all that a flexible curve shows.
    doubted: Correlated | None = None

    @property
    def missed(self) -> Expression | None:
        """The input along which there is such a pattern."""
        return self.trial.correlation.along if self.trial and self.noise is None else None


def find_noise(job: Job, solved: Solved, suspects: Suspects, levelled: bool = True) -> Finding:
    """Unless `levelled`, correlated noise is of one level."""
    auto, best, doubted = job.asked.auto, None, None
    if not auto and not _can_tell(job, solved):
        return Finding()
    for suspect in suspects.correlations:
        trial = correlated_as(job, solved, with_set_points(job, suspect), None, best)
        if not auto or (trial.is_decisive and (best is None or _merit(trial) > _merit(best))):
            best = trial
        if auto and trial.doubt and not holds_signal(job, trial):
            doubted = trial
    found = _with_level(job, solved, suspects, best, levelled)
    return found if found.noise and found.noise.correlation else found._replace(doubted=doubted)


def _with_level(
    job: Job, solved: Solved, suspects: Suspects, best: Correlated | None, levelled: bool
) -> Finding:
    """The `best` correlation in its fullest form, unless it is no noise, and any varying level."""
    auto, inputs = job.asked.auto, suspects.varying
    # Correlated residuals have correlated sizes, so a level must show in their innovations.
    screened = auto and not job.level_is_known
    if screened and best is not None:
        inputs = _varying(job, best) if levelled else []
        if inputs and holds_signal(job, best, any_level=True):  # A level would take it for a burst of noise.
            return Finding(trial=best)
    level, level_dof, variance = _level(job, solved, best, inputs) if inputs else (None, math.inf, math.nan)
    if best is not None and level is not None:
        best = correlated_as(job, solved, best.correlation, level)
    # The simplest form decides whether there is a correlation at all, as a fuller one could pass for any curve.
    if auto and best is not None:
        if level is not None and not best.is_decisive:
            return Finding(find_noise(job, solved, suspects._replace(correlations=[])).noise)
        if not best.copied and (is_lack_of_fit(job, solved, best) or holds_signal(job, best)):
            return Finding(trial=best)
    if best is None and level is None:
        return Finding()
    fullest = None if best is None else fullest_form(best)
    took = best and fullest and fullest.found.fit.edf < best.found.fit.edf - 2
    if auto and fullest and took and holds_signal(job, fullest):
        return Finding(trial=fullest)
    if screened and level is not None and fullest and fullest is not best and not _varying(job, fullest):
        return find_noise(job, solved, suspects, levelled=False)

    correlation, dof = None, level_dof
    if fullest is not None:
        correlation = fullest.found.correlation
        variance, dof = 1 / fullest.found.fit.misfit.precision, 1 / (1 / fullest.dof + 1 / level_dof)
        if auto and (common := _common_drift(job, solved, fullest, level)) is not None:
            correlation, variance, dof = common[0], common[1], min(dof, common[2])
    text, words = described(job, correlation, [] if level is None else inputs)
    curve = solved.curve(job.survey.n) if None in inputs else no_curve
    noise = Noise(text, words, variance, dof, correlation, level, curve)
    if best and fullest and correlation is fullest.correlation:
        if _have_own_slopes(fullest, OWN_SLOPES if auto else DESPITE_NAMED):
            noise = replace(noise, hedged=_as_clusters(job, solved, noise, level_dof))
        elif job.survey.n <= SAMPLE_ROWS or _is_slow(fullest):
            noise = _hedged(noise, best, fullest, level_dof)
    return Finding(noise, fullest)


def _is_slow(trial: Correlated) -> bool:
    """Whether it shows a drift. One that a sample only leaves in doubt, the other rows might rule out."""
    return math.log(SLOW_TIMES * max(trial.correlation.memories)) > memory_range(trial.likelihood.gaps)[1]


def _have_own_slopes(trial: Correlated, bar: float) -> bool:
    """Whether several series part from each other steadily, which no noise that fades would make them do."""
    count = int(np.isinf(trial.likelihood.gaps).sum())
    several = isinstance(line := trial.correlation, Serial) and line.by is not None and count >= LEAST_SERIES
    return several and trial.likelihood.slope_scatter(trial.found) > 1 + bar * math.sqrt(2 / count)


def _as_clusters(job: Job, solved: Solved, noise: Noise, level_dof: float) -> Noise:
    """Serial noise with each series as a cluster, whose errors then come from the series' own residuals."""
    assert isinstance(noise.correlation, Serial) and noise.correlation.by is not None
    trial = correlated_as(job, solved, Cluster(noise.correlation.by), noise.level)
    variance, dof = 1 / trial.found.fit.misfit.precision, 1 / (1 / trial.dof + 1 / level_dof)
    return replace(noise, correlation=trial.correlation, variance=variance, dof=dof)


def _hedged(noise: Noise, simple: Correlated, fullest: Correlated, level_dof: float) -> Noise:
    """With the average over all forms of serial noise, if a slope is materially less sure under that."""
    if not isinstance(line := simple.correlation, Serial):
        return noise
    if len((periodogram := simple.forms.whittle.periodogram).ranks) < (
        FEW_WAVES if simple.whole else MANY_WAVES
    ):
        return noise
    curved = fullest.flexible and fullest.found.fit.edf > CURVED
    parts = simple.forms.cautious(LOUDEST * noise.variance if curved else math.inf)
    dof = max(noise.dof, min(HEDGED_DOF, level_dof))
    widening = parts @ periodogram.slopes / slope_variance(fullest.found, fullest.likelihood.gaps)
    if not widening * (two_sided(0.95, dof) / two_sided(0.95, noise.dof)) ** 2 > MATERIAL_DOUBT:
        return noise
    line, variance = periodogram.noise(line, parts)
    return replace(noise, hedged=replace(noise, correlation=line, variance=variance, dof=dof))


def _varying(job: Job, trial: Correlated) -> list[Expression | None]:
    innovations = trial.innovations(trial.likelihood.residuals(trial.found) * trial.sd)
    return varying_inputs(job.rows.recipe, trial.seen.batch, trial.seen.curve, innovations)


def described(
    job: Job, correlation: Correlation | None, inputs: Sequence[Expression | None]
) -> tuple[str, str]:
    """A noise model whose level varies with these inputs: as `noise=` takes it, and in words."""
    texts, words = ([], []) if correlation is None else ([str(correlation)], [correlation.words()])
    if isinstance(correlation, Serial) and correlation.time.name in job.rows.recipe.origins:
        words[0] += " days"
    if inputs:
        names = [job.rows.recipe.weights if x is TRIALS else x for x in inputs]
        texts.append(f"varying({', '.join(str(x or job.formula.response) for x in names)})")
        words.append(f"of a level that varies with {' and '.join(str(x or 'the curve') for x in names)}")
    return " + ".join(texts), ", and ".join(words)


def _can_tell(job: Job, solved: Solved) -> bool:
    """False for exact data, which have no noise to model."""
    if job.survey.n < 8 or (
        solved.is_direct and job.survey.n - solved.smooth_edf() < 3 and solved.smoothing is None
    ):
        raise BasisfitError(
            f'{job.survey.n} rows are too few to estimate a noise model beside this curve. Use noise="independent", '
            "or a smaller model."
        )
    return has_noise(job, solved) if job.survey.n >= LEAST_ROWS else not is_exact(job, solved)


def with_set_points(job: Job, correlation: Correlation) -> Correlation:
    """Asked for clusters of an input, rows near one value of it count as sharing that."""
    if (
        isinstance(correlation, Cluster)
        and correlation.edges is None
        and correlation.column in job.rows.recipe.numbers
    ):
        points = set_points(np.sort(job.survey.sample.values[correlation.column.text]))
        return correlation if points is None else Cluster(correlation.column, *points)
    return correlation


def _common_drift(
    job: Job, solved: Solved, own: Correlated, level: Level | None
) -> tuple[Serial, float, float] | None:
    """If the series also drift together: their correlation with that, its variance and its degrees of freedom."""
    line = own.found.correlation
    if not isinstance(line, Serial) or line.by is None:
        return None
    # What all share must show without the level too. With it, a drift that never forgets can pass for the curve itself.
    if level is not None and not correlated_as(job, solved, Serial(line.time), None).is_decisive:
        return None
    pooled = correlated_as(job, solved, Serial(line.time), level)
    residuals, drift = pooled.likelihood.residuals(pooled.found), pooled.found.correlation
    assert isinstance(drift, Serial)
    # Neighbours in time that belong to different series share nothing else.
    series = line.places(pooled.seen.batch).series
    products = (residuals[1:] * residuals[:-1])[series[1:] != series[:-1]]
    if not pooled.is_decisive or len(products) < len(series) / 4:
        return None
    variance = max(residuals @ residuals / len(series), 1 / own.found.fit.misfit.precision)
    if (share := min(float(products.mean() / variance), 0.95)) < LEAST_COMMON:
        return None
    return replace(line, common=(share, drift.memories[0])), variance, pooled.dof


def _merit(trial: Correlated) -> float:
    """Rows at one time are a cluster too, so a serial model pays for its memory."""
    return trial.gain - MEMORY_COST * isinstance(trial.found.correlation, Serial)


def noise_beneath(job: Job, trial: Correlated) -> Noise | None:
    """Any serial noise beneath the pattern that this trial shows."""
    if (found := beneath_pattern(job, trial)) is None:
        return None
    line, variance, dof = found
    return Noise(*described(job, line, []), variance, dof, line, None, no_curve)


def _level(
    job: Job, solved: Solved, correlated: Correlated | None, inputs: list[Expression | None]
) -> tuple[Level | None, float, float]:
    """With its degrees of freedom, and the variance of a usual row."""
    if correlated is not None:
        seen, squares = correlated.seen, correlated.innovations() ** 2
    else:
        seen = Seen.of(solved, job.survey.sample)
        squares = seen.residuals**2
        cheap = seen.batch.size * solved.learned.design.size**2 <= LEVERAGE_WORK
        levered = solved.is_direct and seen.batch.size == job.survey.n and cheap
        if job.asked.auto and (
            solved.smooth_edf() > job.survey.n / (2.5 if levered else 4) or _is_misfit(seen, solved)
        ):
            return None, math.inf, math.nan
        if levered:
            squares /= np.maximum(1 - solved.leverage(seen.batch), 0.05)
    level, edf = fit_level(seen.batch, seen.curve, squares, inputs, job.survey, solved.robust is not None)
    variances = level.variances(seen.batch, seen.curve)
    # However few rows a factor's level has, some coefficients rest on them.
    quiet, noisy = np.quantile(variances, [0, 1] if level.labels else [0.05, 0.95])
    if job.asked.auto and noisy < MATERIAL_LEVEL**2 * quiet:
        return None, math.inf, math.nan
    squares /= variances
    return (
        level,
        2 * len(squares) / edf,
        float(squares.mean()) if solved.robust is None else robust_variance(squares),
    )


def _is_misfit(seen: Seen, solved: Solved) -> bool:
    """Whether residuals are large in places because the curve misses the rows there, and all to one side."""
    residuals, shuffled = seen.bounded(solved), np.random.default_rng(0).permutation(seen.batch.size)
    usual = math.sqrt(
        np.mean(residuals**2)
    )  # Signs alone would speak for the quiet rows, which any curve misses.
    for x in seen.batch.values.values():
        if isinstance(x, np.ndarray):
            ordered = residuals[shuffled[np.argsort(x[shuffled], kind="stable")]]
            if any(
                likeness(r) > 3 and r[1:] @ r[:-1] > 0.25 * r @ r
                for r in (ordered, ordered.clip(-usual, usual))
            ):
                return True
    return False
