"""Rows that are a series by something that the model does not read: a date, or runs whose time starts again."""

from dataclasses import replace
from itertools import islice

import numpy as np

from basisfit.basis.kernel import kernels_among
from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch
from basisfit.data.expression import quoted
from basisfit.data.midnight import MOST_COLUMNS
from basisfit.data.rows import Rows
from basisfit.data.runs import RUN_OF, restarts
from basisfit.data.survey import HEAD_ROWS, Survey
from basisfit.errors import BasisfitError, held_warnings
from basisfit.fitting.noise_option import read_noise
from basisfit.fitting.request import job_for
from basisfit.loop.inference import Inference, under_noise
from basisfit.loop.job import Job
from basisfit.noise.serial import Serial
from basisfit.search.choose import choose
from basisfit.search.noise.screen import is_alike, time_lines
from basisfit.search.noise.suspects import LEAST_ROWS, has_noise, suspects

#: The rows are read and fitted again if neighbours are alike by this many standard errors: few rows, and many.
ALIKE_FEW, ALIKE_MANY = 1.8, 3.0
#: Runs along which another input rises through this many values are the lines of a grid.
GRID_LINES = 8
#: So many unread dates are tried. One with fewer values than this is no time line.
MOST_DATES, LEAST_DATES = 3, 2


def as_series(job: Job, first: Inference, said: list[str]) -> tuple[Job, Inference, list[str]] | None:
    """If the noise is correlated in such a way: the job that reads what it needs, its fit, and its warnings."""
    if not _may_be_series(job):
        return None
    line = first.noise and first.noise.correlation
    if isinstance(line, Serial) and line.by is not None:
        return None
    undated = not isinstance(line, Serial) and _unread(job)
    if not (undated or _restarting(job)) or not _are_neighbours_alike(job, first):
        return None
    series = job
    if undated and not _is_in_order(job):
        series = _dated(job)
    if time := _restarting(series):
        series = reading(series, f"cluster({quoted(RUN_OF + time)})")
    if series is job:
        return None
    found, said = _fitted(series, first, said)
    return None if found.noise is None or found.noise.correlation is None else (series, found, said)


def reading(job: Job, noise: str) -> Job:
    """The job with the columns that this text of `noise=` names, unless that would change its rows."""
    try:
        option = read_noise(noise, job.rows.table, job.formula.response)
        if (recipe := option.added_to(job.rows.recipe)) is job.rows.recipe:
            return job
        rows = Rows(option.table, recipe, job.rows.progress)
        dates = [
            x.name
            for x in option.numbers
            if x.name and x.name not in recipe.origins and option.table.kind(x.name) == "time"
        ]
        rows = rows.dated([*recipe.origins, *dates]) if dates else rows
        wider = job_for(job.formula, rows, job.options, job.columns, job.asked, job.source)
    except BasisfitError:  # A column that the model does not use may hold anything.
        return job
    return replace(job, survey=wider.survey) if wider.survey.n == job.survey.n else job


def _may_be_series(job: Job) -> bool:
    survey = job.survey
    return (
        job.asked.auto
        and job.asked.correlated
        and survey.n >= LEAST_ROWS
        and not (job.noiseless or job.options.tol or job.rows.recipe.for_noise)
        and job.rows.table.rows in (None, survey.n + survey.incomplete)  # They are no fold or sample.
    )


def _views(survey: Survey) -> list[Batch]:
    """The first rows show short runs, and the sample long ones."""
    return [survey.head] if survey.n <= HEAD_ROWS else [survey.head, survey.preview]


def _restarting(job: Job) -> str | None:
    """The name of an input that starts again and again."""
    survey = job.survey
    names = job.rows.recipe.number_columns
    for batch in _views(survey):
        for name in names:
            if restarts(times := batch.values[quoted(name)]):
                return None if _is_grid(survey.preview, names) or _is_sorted_by(batch.y, times) else name
    return None


def _is_sorted_by(y: Vector, times: Vector) -> bool:
    """Whether the runs are those of a response, such as all the events first. Their residuals are alike for that."""
    steps, ticks = np.sign(np.diff(y)), np.sign(np.diff(times))
    within = steps[ticks * ticks.sum() >= 0]
    return bool(
        abs(steps.sum()) == np.count_nonzero(steps) or 2 * np.count_nonzero(within) < np.count_nonzero(steps)
    )


def _is_grid(batch: Batch, names: list[str]) -> bool:
    """What a surface misses is alike along each line of a grid, and is no noise."""
    for name in names:
        steps = np.sign(np.diff(batch.values[quoted(name)]))
        if GRID_LINES - 1 <= abs(steps.sum()) == np.count_nonzero(steps) < len(steps) / 2:
            return True
    return False


def _unread(job: Job) -> list[str]:
    read = dict(job.rows.recipe.wanted)
    return [name for name in job.rows.table.names[:MOST_COLUMNS] if name not in read]


def _is_in_order(job: Job) -> bool:
    """Whether the rows arrive in the order of an input. A pattern along that was judged already."""
    return any(line.by is None for line in time_lines(job.rows.recipe, *_views(job.survey)))


def _dated(job: Job) -> Job:
    """With the unread date that every row has, and that tells most rows apart."""
    dates = islice((name for name in _unread(job) if _is_date(job, name)), MOST_DATES)
    best, most = job, LEAST_DATES - 1
    for key in map(quoted, dates):
        if (wider := reading(job, f"serial({key})")) is job:
            continue
        if (count := len(np.unique(wider.survey.preview.values[key]))) > most:
            best, most = wider, count
        if 2 * most > job.survey.preview.size:
            break
    return best


def _is_date(job: Job, name: str) -> bool:
    try:
        return job.rows.table.kind(name) == "time"
    except BasisfitError:
        return False


def _are_neighbours_alike(job: Job, first: Inference) -> bool:
    bar = ALIKE_FEW if job.survey.n <= HEAD_ROWS else ALIKE_MANY
    for batch in _views(job.survey):
        curve = first.solved.curve(batch.size)(batch)
        residuals = batch.whitened(batch.y - (curve if job.family is None else job.family.link.mean(curve)))
        if is_alike(residuals - residuals.sum() / batch.size, 0, bar):
            return has_noise(job, first.solved)
    return False


def _fitted(series: Job, first: Inference, said: list[str]) -> tuple[Inference, list[str]]:
    """A kernel stays as it is, which predicts as well and spares tuning it twice more. Only its errors change.

    Among many rows a curve takes up little of the noise, so it is fitted again only if its residuals show some.
    """
    from basisfit.search.noise.find import find_noise

    plain = series.family is None and series.options.quantile is None and not series.rows.recipe.sigma_x
    has_kernel = kernels_among(series.formula.bases())
    if plain and (has_kernel or series.survey.sample.size < series.survey.n):
        found = find_noise(series, first.solved, suspects(series, first.solved))
        if has_kernel and found.noise is not None:
            return under_noise(series, first, found.noise), said
        if has_kernel or (found.missed is None and not (found.noise and found.noise.correlation)):
            return first, said
    with held_warnings() as said:
        return choose(series), said
