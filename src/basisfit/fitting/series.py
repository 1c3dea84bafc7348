"""Rows that are a series by something that the model does not read: a date, runs, or just their order."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from basisfit.basis.kernel import kernels_among
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch
from basisfit.data.expression import quoted
from basisfit.data.recipe import Recipe, label_key
from basisfit.data.rows import Rows
from basisfit.data.runs import RUN_OF, restarts, row_number
from basisfit.data.survey import HEAD_ROWS, Survey
from basisfit.data.table import Table
from basisfit.errors import BasisfitError, held_warnings
from basisfit.fitting.noise_option import read_noise
from basisfit.fitting.request import job_for
from basisfit.loop.inference import Inference, under_noise
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.noise.serial import Serial
from basisfit.search.choose import choose
from basisfit.search.noise.choose import MOST_RETUNED
from basisfit.search.noise.screen import MOST_GROUPINGS, in_order, is_alike, time_lines
from basisfit.search.noise.suspects import LEAST_ROWS, Seen, has_noise, suspects

#: The rows are read and fitted again if neighbours are alike by this many standard errors: few rows, and many.
ALIKE_FEW, ALIKE_MANY = 1.8, 3.0
#: So many dates are tried, among so many of the unread columns.
MOST_DATES, MOST_UNREAD = 3, 12
#: Only their date shows that shuffled rows are a series. It is read on that chance if they are no more than this.
MOST_SHUFFLED = 100_000

#: Some rows, and their residuals.
View = tuple[Batch, Vector]


def as_series(job: Job, first: Inference, said: list[str]) -> tuple[Job, Inference, list[str]] | None:
    """If the noise is correlated in such a way: the job that reads what it needs, its fit, and its warnings."""
    line = first.noise and first.noise.correlation
    if not _may_be_series(job) or (isinstance(line, Serial) and line.by is not None):
        return None
    survey, undated = job.survey, not isinstance(line, Serial)
    batches, bar = (
        ([survey.spread], ALIKE_FEW) if survey.n <= HEAD_ROWS else ([survey.head, survey.spread], ALIKE_MANY)
    )
    views = [_view(job, first.solved, batch) for batch in batches]
    alike = [view for view in views if is_alike(view[1], 0, bar)]
    if undated and job.rows.recipe.labels:
        alike += [view for view in _by_levels(job.rows.recipe, *views[0]) if is_alike(view[1], 0, ALIKE_MANY)]
    dates = (
        unread_dates(job.rows.table, job.rows.recipe, not alike)
        if undated and (alike or survey.n <= MOST_SHUFFLED)
        else []
    )
    if not (alike or dates) or not has_noise(job, first.solved):
        return None
    series, logged = _timed(job, dates, views[0], alike) if undated else (job, False)
    if logged:
        series = reading(job, f"serial({row_number(job.rows.table)})")
    elif alike and (time := _restarting(series)):
        series = reading(series, f"cluster({quoted(RUN_OF + time)})")
    if series is job:
        return None
    found, said = _fitted(series, first, said)
    return None if found.noise is None or found.noise.correlation is None else (series, found, said)


def unread_dates(table: Table, recipe: Recipe, shuffled: bool) -> list[str]:
    """If `shuffled`, those that are plainly in order are left out, which spares reading them."""
    read = dict(recipe.wanted)
    unread = [name for name in table.names[: len(read) + MOST_UNREAD] if name not in read]
    if unread and shuffled:
        unread = [*table.unsorted(unread)]
    return list(islice(filter(partial(_is_date, table), unread), MOST_DATES)) if unread else []


def _is_date(table: Table, name: str) -> bool:
    try:
        return table.kind(name) == "time"
    except BasisfitError:
        return False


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
    wider.survey.optima.update(job.survey.optima)
    return replace(job, survey=wider.survey) if wider.survey.n == job.survey.n else job


def _may_be_series(job: Job) -> bool:
    survey = job.survey
    return (
        job.asked.correlated
        and survey.n >= LEAST_ROWS
        and not (job.noiseless or job.options.tol or job.rows.recipe.for_noise)
        # They are no fold or sample, though they may be one group of a stream.
        and (
            job.rows.table.rows in (None, survey.n + survey.incomplete)
            or bool(getattr(job.rows.recipe, "within", ()))
        )
    )


def _batches(survey: Survey) -> list[Batch]:
    """The first rows show short runs, and the sample long ones."""
    return [survey.head] if survey.n <= HEAD_ROWS else [survey.head, survey.preview]


def _view(job: Job, solved: Solved, batch: Batch) -> View:
    known = batch.screened
    curve = known[1] if known and known[0] is solved.solution else solved.fitted(batch)
    if job.family is not None:
        with np.errstate(over="ignore"):  # Classes may separate.
            curve = job.family.link.mean(curve)
    residuals = batch.whitened(batch.y - curve)
    if solved.robust is not None:
        residuals = Seen(batch, curve, residuals).bounded(solved)
    residuals -= float(np.add.reduce(residuals)) / batch.size
    return batch, residuals


def _by_levels(recipe: Recipe, batch: Batch, residuals: Vector) -> Iterator[View]:
    """A factor's levels may each be a series, and take turns from row to row."""
    for by in recipe.labels[:MOST_GROUPINGS]:
        rows = batch.values[label_key(by)].codes.argsort(kind="stable")
        yield batch[rows], residuals[rows]


def _timed(job: Job, dates: list[str], head: View, alike: list[View]) -> tuple[Job, bool]:
    """With any unread date that orders the rows in time, or else whether they are `alike` for being in that order."""
    from basisfit.search.noise import order

    recipe, batches, residuals = job.rows.recipe, _batches(job.survey), head[1]
    if alike and any(line.by is None for line in time_lines(recipe, *batches)):
        alike = []  # A pattern along an input was judged already.
    alike = [view for view in alike if not order.is_misfit(*view, view[1])]
    logged = any(order.is_log(*view, recipe.number_columns) for view in alike)
    dated, key = _dated(job, dates)
    if dated is not job:
        times = dated.survey.head.values[key]
        rows, runs = order.along(times), restarts(times)
        ordered = residuals[rows]
        if runs or in_order(dated.survey.head, key, repeats=len(rows)):
            shows = bool(alike)
        else:
            shows = is_alike(ordered, 0, ALIKE_MANY) and not order.is_misfit(*head, ordered)
            shows = shows and order.is_log(head[0][rows], ordered, recipe.number_columns)
        if shows and (runs or not (logged and order.is_smoother(residuals, ordered))):
            return dated, False
    return job, logged


def _dated(job: Job, dates: list[str]) -> tuple[Job, str]:
    """With the date that every row has, and that tells most rows apart, and its key."""
    best, most = (job, ""), 1
    for key in map(quoted, dates):
        if (wider := reading(job, f"serial({key})")) is job:
            continue
        if (count := len(np.unique(wider.survey.preview.values[key]))) > most:
            best, most = (wider, key), count
        if 2 * most > job.survey.preview.size:
            break
    return best


def _restarting(job: Job) -> str | None:
    """The name of an input that starts again and again."""
    from basisfit.search.noise import order

    names = job.rows.recipe.number_columns
    for batch in _batches(job.survey):
        for name in names:
            if restarts(times := batch.values[quoted(name)]):
                no_runs = order.is_grid(job.survey.preview, names) or order.are_runs_of_response(
                    batch.y, times
                )
                return None if no_runs else name
    return None


def _fitted(series: Job, first: Inference, said: list[str]) -> tuple[Inference, list[str]]:
    """A kernel or a large surface stays as it is, which predicts as well and spares tuning it again. Its errors change.

    Among many rows a curve takes up little of the noise, so it is fitted again only if its residuals show some.
    """
    from basisfit.search.noise.find import find_noise

    plain = series.family is None and series.options.quantile is None and not series.rows.recipe.sigma_x
    surface = any(sum(basis.smooth for basis in term) > 1 for term in series.formula.terms)
    stays = kernels_among(series.formula.bases()) or (
        surface and first.solved.learned.design.size > MOST_RETUNED
    )
    if plain and (stays or series.survey.sample.size < series.survey.n):
        finding = find_noise(series, first.solved, suspects(series, first.solved))
        if stays and finding.noise is not None:
            return under_noise(series, first, finding.noise), said
        if stays or (finding.missed is None and not (finding.noise and finding.noise.correlation)):
            return first, said
    with held_warnings() as again:
        if not kernels_among(series.formula.bases()):
            return choose(series), again
        found = choose(replace(series, formula=series.formula.merged(first.solved.formula, _as_tuned)))
    solved = replace(found.solved, allowances=first.solved.allowances)
    return replace(found, written=series.formula, solved=solved), again


def _as_tuned(written: Basis, found: Basis) -> Basis:
    return found if kernels_among([written]) else written
