"""Estimating the noise model that was asked for, or adopting one on decisive evidence."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.expression import Expression
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.noise.cluster import Cluster, set_points
from basisfit.noise.correlation import Correlation
from basisfit.noise.memories import Lagged, rivals
from basisfit.noise.model import Noise
from basisfit.noise.serial import Serial
from basisfit.noise.varying import TRIALS, Level, fit_level, robust_variance
from basisfit.search.noise.likelihood import Evidence, Likelihood, correlated_sample, few_series
from basisfit.search.noise.screen import ALIKE, likeness, varying_inputs
from basisfit.search.noise.shapes import is_simpler_than_noise
from basisfit.search.noise.signal import beside_signal, despiked, is_signal
from basisfit.search.noise.suspects import Seen, Suspects, has_noise

#: A correlation must raise twice the log likelihood by this much, and multiply some variance by this much.
DECISIVE, MATERIAL = 7.0, 1.25
#: A few smooth terms must beat it by this much for the pattern to be a lack of fit.
MISFIT = 2.0
#: A fuller form could pass for any slow curve, so it pays for each degree of freedom that it takes from one:
#: this much if that doubles the variance of the noise.
TAKEN_COST = 1.2
#: Series drift together if that is at least this share of their variance.
LEAST_COMMON = 0.12
#: A serial model must beat clusters by this much.
MEMORY_COST = 3.0
#: A correlation that is decisive by less than this may be a curve with a few sharp bends.
CLOSE_CALL = 24.0
#: Each term of a curve that was chosen from the same rows must gain log n, and no less than this.
LEAST_TERM_COST = 5.0
#: Serial noise is sought beneath a pattern in this many rows or more.
LEAST_BENEATH = 120
#: A level is adopted if it differs by this factor between the quiet and the noisy rows.
MATERIAL_LEVEL = 1.3
#: Under a robust loss, rows beyond this many of their own scales have no say in the correlation.
OUTLYING = 3.5
#: Residuals are corrected for their leverage if that takes no more than this many multiplications.
LEVERAGE_WORK = 1.6e9


class Finding(NamedTuple):
    noise: Noise | None = None
    #: An input along which the residuals show a pattern that is no noise.
    missed: Expression | None = None
    #: The degrees of freedom that the curve keeps under the correlation.
    edf: float = 0.0
    #: Serial noise that may lie beneath such a pattern.
    beneath: Noise | None = None


class _Correlated(NamedTuple):
    seen: Seen
    #: Each row's relative noise level.
    sd: Vector
    likelihood: Likelihood
    found: Evidence
    dof: float

    def innovations(self) -> Vector:
        assert self.found.correlation is not None
        return self.found.correlation.whitened(
            self.likelihood.residuals(self.found)[None], self.likelihood.gaps
        )[0][0]


def find_noise(job: Job, solved: Solved, suspects: Suspects, levelled: bool = True) -> Finding:
    """Unless `levelled`, correlated noise is of one level."""
    auto, inputs, best = job.asked.auto, suspects.varying, None
    if not auto and not _can_tell(job, solved):
        return Finding()
    for suspect in suspects.correlations:
        trial = _correlated(job, solved, with_set_points(job, suspect), None, best)
        if not auto or (_is_decisive(trial) and (best is None or _merit(trial) > _merit(best))):
            best = trial
    # Correlated residuals have correlated sizes, so a level must show in their innovations.
    if screened := auto and best is not None and not job.rows.recipe.level_is_stated:
        inputs = _varying(job, cast(_Correlated, best)) if levelled else []
    level, level_dof, variance = _level(job, solved, best, inputs) if inputs else (None, math.inf, math.nan)
    if best is not None and level is not None:
        assert best.found.correlation is not None
        best = _correlated(job, solved, best.found.correlation, level)
    # The simplest form decides whether there is a correlation at all, as a fuller one could pass for any curve.
    if auto and best is not None:
        if level is not None and not _is_decisive(best):
            return Finding(find_noise(job, solved, suspects._replace(correlations=[])).noise)
        if (missed := _missed(job, solved, best)) is not None:
            return _beside_pattern(job, best, missed)
    if best is None and level is None:
        return Finding()
    fullest = best and _fullest(best)
    if auto and best and fullest and _took_signal(job, best, fullest):
        return _beside_pattern(job, fullest, cast(Correlation, best.found.correlation).along)
    if screened and level is not None and fullest and fullest is not best and not _varying(job, fullest):
        return find_noise(job, solved, suspects, levelled=False)

    correlation, dof, edf = None, level_dof, 0.0
    if fullest is not None:
        correlation, edf = fullest.found.correlation, fullest.found.fit.edf
        variance, dof = 1 / fullest.found.fit.misfit.precision, 1 / (1 / fullest.dof + 1 / level_dof)
        if auto and (common := _common_drift(job, solved, fullest, level)) is not None:
            correlation, variance, dof = common[0], common[1], min(dof, common[2])
    text, words = described(job, correlation, [] if level is None else inputs)
    curve = solved.curve(job.survey.n) if None in inputs else _no_curve
    return Finding(Noise(text, words, variance, dof, correlation, level, curve), edf=edf)


def _varying(job: Job, trial: _Correlated) -> list[Expression | None]:
    correlation, likelihood = cast(Correlation, trial.found.correlation), trial.likelihood
    innovations = correlation.whitened((likelihood.residuals(trial.found) * trial.sd)[None], likelihood.gaps)[
        0
    ][0]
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


def _no_curve(batch: object) -> Vector:
    return np.empty(0)


def _can_tell(job: Job, solved: Solved) -> bool:
    """False for exact data, which have no noise to model."""
    if job.survey.n < 8 or (
        solved.is_direct and job.survey.n - solved.smooth_edf() < 3 and solved.smoothing is None
    ):
        raise BasisfitError(
            f'{job.survey.n} rows are too few to estimate a noise model beside this curve. Use noise="independent", '
            "or a smaller model."
        )
    return has_noise(job, solved) or (job.survey.n < 20 and solved.solution.rss > 1e-20 * solved.tss)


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


def _correlated(
    job: Job, solved: Solved, correlation: Correlation, level: Level | None, rival: _Correlated | None = None
) -> _Correlated:
    """The search is given up if it is unlikely to gain half of what a `rival` has."""
    seen = Seen.of(solved, few_series(solved, correlation, correlated_sample(job.survey, correlation)))
    sd = np.ones(seen.batch.size) if level is None else np.sqrt(level.variances(seen.batch, seen.curve))
    if solved.robust is not None:
        squares = (seen.residuals / sd) ** 2
        usual = np.flatnonzero(squares <= OUTLYING**2 * robust_variance(squares))
        seen, sd = seen.at(usual), sd[usual]
    gaps = correlation.places(seen.batch).gaps()
    if not job.asked.auto and np.isinf(gaps).all() and seen.batch.size == job.survey.n:
        raise BasisfitError(
            f'in noise="{correlation}", no two rows share a series or cluster. Check the column.'
        )
    likelihood = Likelihood.of(solved, job.formula, seen.batch, gaps, seen.residuals, sd)
    bar = math.inf
    if (
        rival is not None
        and (gain := rival.likelihood.independent.score - rival.found.score) > 2 * CLOSE_CALL
    ):
        bar = likelihood.independent.score - gain / 2
    return _Correlated(seen, sd, likelihood, *likelihood.best(correlation, bar))


def _fullest(simple: _Correlated) -> _Correlated:
    """With the form of serial correlation that suits the rows best."""
    best, score, likelihood = simple, simple.found.score, simple.likelihood
    if isinstance(line := simple.found.correlation, Serial):
        for rival in rivals(line, likelihood.gaps):
            found, dof = likelihood.best(rival, score - rival.cost)
            before, after = simple.found.fit, found.fit
            louder = min(max(before.misfit.precision / after.misfit.precision - 1, 0), 2)
            own = found.score + rival.cost + TAKEN_COST * louder * max(before.edf - after.edf, 0)
            if own < score:
                best, score = simple._replace(found=found, dof=dof), own
    return best


def _common_drift(
    job: Job, solved: Solved, own: _Correlated, level: Level | None
) -> tuple[Serial, float, float] | None:
    """If the series also drift together: their correlation with that, its variance and its degrees of freedom."""
    line = own.found.correlation
    if not isinstance(line, Serial) or line.by is None:
        return None
    pooled = _correlated(job, solved, Serial(line.time), level)
    residuals, drift = pooled.likelihood.residuals(pooled.found), pooled.found.correlation
    assert isinstance(drift, Serial)
    # Neighbours in time that belong to different series share nothing else.
    series = line.places(pooled.seen.batch).series
    products = (residuals[1:] * residuals[:-1])[series[1:] != series[:-1]]
    if not _is_decisive(pooled) or len(products) < len(series) / 4:
        return None
    variance = max(residuals @ residuals / len(series), 1 / own.found.fit.misfit.precision)
    if (share := min(float(products.mean() / variance), 0.95)) < LEAST_COMMON:
        return None
    return replace(line, common=(share, drift.memories[0])), variance, pooled.dof


def _gain(trial: _Correlated) -> float:
    return trial.likelihood.gain(trial.found)


def _merit(trial: _Correlated) -> float:
    """Rows at one time are a cluster too, so a serial model pays for its memory."""
    return _gain(trial) - MEMORY_COST * isinstance(trial.found.correlation, Serial)


def _is_decisive(trial: _Correlated) -> bool:
    return _gain(trial) > DECISIVE and trial.likelihood.inflation(trial.found) > MATERIAL


def _missed(job: Job, solved: Solved, trial: _Correlated) -> Expression | None:
    """The input along which the pattern is a lack of fit, if it is."""
    correlation, likelihood = trial.found.correlation, trial.likelihood
    assert correlation is not None
    x = correlation.along
    batch = trial.seen.batch
    if likelihood.smooth_gain(trial.found, batch.values[x.text], batch.root_weights / trial.sd) > MISFIT:
        return x
    whole = trial.seen.batch.size > 0.9 * job.survey.n
    if not (_is_flexible(job, x) and whole and isinstance(correlation, Serial)):
        return None
    # The curve that took the pattern for signal is a rival too, with each of its degrees of freedom a term.
    n, residuals, innovations = trial.seen.batch.size, trial.seen.residuals / trial.sd, trial.innovations()
    gain = (
        n * math.log(innovations @ innovations / (residuals @ residuals + 1e-300) + 1e-300)
        + trial.found.determinant
    )
    edf = solved.smooth_edf()
    cost = max(math.log(n), LEAST_TERM_COST) * (edf - trial.found.fit.edf - 1) * n / max(n - edf, 1)
    signal = gain > max(cost, 0) or _is_smoother_than_noise(trial, correlation) or _is_plain_signal(trial)
    return x if signal else None


def _beside_pattern(job: Job, trial: _Correlated, missed: Expression) -> Finding:
    """With any serial noise that shows where the pattern does not."""
    line, pattern = trial.found.correlation, despiked(trial.likelihood.residuals(trial.found))
    if not isinstance(line, Serial) or not _is_flexible(job, missed) or len(pattern) < LEAST_BENEATH:
        return Finding(None, missed)
    columns, left, gaps = beside_signal(pattern, trial.likelihood.gaps)
    if not left.var() > 1e-12 * pattern.var() or likeness(left) < 2 * ALIKE or is_signal(left):
        return Finding(None, missed)
    found, dof = Likelihood(np.vstack([columns, left]), np.empty((0, len(columns))), gaps).best(line)
    variance = float(np.mean(trial.sd**2)) / found.fit.misfit.precision
    noise = Noise(*described(job, found.correlation, []), variance, dof, found.correlation, None, _no_curve)
    return Finding(None, missed, beneath=noise)


def _took_signal(job: Job, simple: _Correlated, fullest: _Correlated) -> bool:
    """Whether a fuller form has taken from the curve what is plainly no noise."""
    line = cast(Correlation, fullest.found.correlation)
    if fullest.found.fit.edf > simple.found.fit.edf - 2 or not _is_flexible(job, line.along):
        return False
    return _is_plain_signal(fullest)


def _is_plain_signal(trial: _Correlated) -> bool:
    line, gaps = cast(Correlation, trial.found.correlation), trial.likelihood.gaps
    pattern = despiked(trial.likelihood.residuals(trial.found))
    innovations, pattern = line.whitened(pattern[None], gaps)[0][0], trial.seen.dithered(pattern)
    return is_simpler_than_noise(pattern, gaps, innovations, trial.found.determinant) or is_signal(
        pattern, gaps
    )


def _is_flexible(job: Job, x: Expression) -> bool:
    return any(b.sizing() and any(x.name in each.columns for each in b.inputs) for b in job.formula.bases())


def _is_smoother_than_noise(trial: _Correlated, line: Serial) -> bool:
    """In a close call, it counts against noise that the pattern is smooth from row to row."""
    if (margin := _gain(trial) - DECISIVE) > CLOSE_CALL:
        return False
    bar = trial.found.score - margin / 2
    return trial.likelihood.best(Lagged.like(line), bar)[0].score < bar


def _level(
    job: Job, solved: Solved, correlated: _Correlated | None, inputs: list[Expression | None]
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
    quiet, noisy = np.quantile(variances, [0.05, 0.95])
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
    for x in seen.batch.values.values():
        if isinstance(x, np.ndarray):
            ordered = residuals[shuffled[np.argsort(x[shuffled], kind="stable")]]
            if any(likeness(r) > 3 and r[1:] @ r[:-1] > 0.25 * r @ r for r in (ordered, np.sign(ordered))):
                return True
    return False
