"""Fitting the groups: together where that is safe, and otherwise one at a time."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from basisfit.core.progress import Progress, ProgressOption
from basisfit.core.record import record
from basisfit.data.columns import Times
from basisfit.data.dates import Origin
from basisfit.data.expression import Expression
from basisfit.data.recipe import Recipe
from basisfit.data.rows import Rows
from basisfit.data.table import Table, distinct_names
from basisfit.errors import BasisfitError, held_warnings, warn
from basisfit.fitted import Fit
from basisfit.fitting.fit import fit_job
from basisfit.fitting.groups.batched import Batched, can_batch
from basisfit.fitting.groups.held import GroupTable, Held, Key, hold, keys_in
from basisfit.fitting.groups.parts import Part
from basisfit.fitting.groups.results import Groups, spelling
from basisfit.fitting.groups.searched import Searched, can_search_together
from basisfit.fitting.groups.suspects import suspected
from basisfit.fitting.groups.together import Estimates, Together
from basisfit.fitting.narrowing import narrowed
from basisfit.fitting.request import Request, job_for, request, split_options
from basisfit.fitting.series import unread_dates
from basisfit.io import open_table, with_columns
from basisfit.loop.job import Job, Options
from basisfit.model.binding import mentioned
from basisfit.model.terms import Formula, Model
from basisfit.noise.model import AUTO, INDEPENDENT, NoiseRequest

#: Fewer groups than this gain nothing from being fitted together.
LEAST_TOGETHER = 8


@record
class _Builder:
    """Fits one held group. It keeps no reference to the caller's data."""

    formula: Formula
    recipe: Recipe
    options: Options
    columns: tuple[str, ...]
    noise: NoiseRequest
    held: Held

    @staticmethod
    def of(asked: Request, options: Options, held: Held) -> "_Builder":
        return _Builder(asked.formula, asked.recipe, options, asked.columns, asked.noise, held)

    def job(self, group: int, source: Table | None = None) -> Job:
        rows = Rows(GroupTable(self.held, group, source), self.recipe)
        return job_for(self.formula, rows, self.options, self.columns, self.noise)

    def __call__(self, group: int, source: Table | None = None) -> Fit:
        return fit_job(self.job(group, source))


def run(model: str | Model, data: Any, y: Any, by: Any, keywords: Mapping[str, Any]) -> Groups:
    reading, options, progress = split_options(keywords)
    asked, names = _request(model, open_table(data, expected=mentioned([model], y, by)), y, by, reading)
    asked = _dated(asked, None)
    asked = replace(asked, table=Rows(asked.table, asked.recipe).unwrapped(asked.recipe.origins, names).table)
    held = hold(asked.table, asked.recipe.wanted, names)
    asked = _dated(asked, held) if held else replace(asked, recipe=_streamed_origins(asked, names))
    keys = keys_in(asked.table, names) if held is None else held.keys
    if not keys:
        raise BasisfitError(f"there are no groups: no row has a value of {' and '.join(names)}.")
    if asked.recipe.refuse_missing and (held is None or held.unlabelled):
        _refuse_unlabelled(asked.table, names)

    if held is None:
        parts, build = [], partial(_streamed_fit, asked, options, names, keys)
    else:
        builder, together = _Builder.of(asked, options, held), None
        if can_fit_together(asked, options):
            read_shuffled_dates(asked, held)
            together = fit_together(asked, options, held)
        parts, build = [Part(together)] if together else [], partial(builder, source=asked.table)
    outcome = fit_the_rest("group", keys, parts, build, progress, {})
    notes = [
        f"{name} counts days from {origin} in every group." for name, origin in asked.recipe.origins.items()
    ]
    if held and held.unlabelled:
        notes.append(f"Rows left out for lack of a group: {held.unlabelled:,}.")
    # Those fitted together have independent noise. With nothing left to build, the rows are let go.
    later = replace(builder, noise=INDEPENDENT) if parts else outcome.fits.__getitem__
    return Groups(str(asked.formula), names, keys, *outcome, parts, later, notes)


def _request(
    model: str | Model, table: Table, y: Any, by: Any, reading: Mapping[str, Any]
) -> tuple[Request, tuple[str, ...]]:
    """With the names of the columns that tell the groups apart."""
    if by is None or (isinstance(by, list | tuple) and not by):
        raise BasisfitError('by= names the column that tells the groups apart, as in by="sensor".')
    listed = [by] if isinstance(by, str) else by
    texts = isinstance(listed, list | tuple) and all(isinstance(name, str) for name in listed)
    # A list as long as the table holds labels, unless they are all the names of columns.
    if texts and (isinstance(by, str) or len(listed) != table.rows or set(listed) <= set(table.names)):
        names = tuple(dict.fromkeys(map(table.find, listed)))
        return request(model, table, y, reserved=names, **reading), names
    label = getattr(by, "name", None)
    label = label if isinstance(label, str) and label else "group"
    asked = request(model, table, y, reserved=[label] if label != "group" else [], **reading)
    used = [name for name, _ in asked.recipe.wanted]
    name = distinct_names([*dict.fromkeys(used), label])[0][-1]
    return replace(asked, table=with_columns(asked.table, {name: by})), (name,)


def _dated(asked: Request, held: Held | None) -> Request:
    """Dates count from one origin in every group, so that their coefficients can be compared."""
    inputs = asked.recipe.number_columns
    origins = {name: Origin("1970-01-01") for name in sorted(inputs) if asked.table.kind(name) == "time"}
    for (name, _), column in zip(held.wanted, held.columns, strict=True) if held else ():
        if isinstance(column, Times):
            origins[name] = Origin.before(column) or origins[name]
    return replace(asked, recipe=replace(asked.recipe, origins=origins))


def _streamed_fit(
    asked: Request, options: Options, by: Sequence[str], keys: Sequence[Key], group: int
) -> Fit:
    within = dict(zip(by, spelling(keys[group]), strict=True))
    return fit_job(narrowed(asked, within=within).surveyed(options, False))


def _streamed_origins(asked: Request, by: Sequence[str]) -> Recipe:
    dates = list(asked.recipe.origins)
    only_dates = Recipe(tuple(map(Expression.column, dates)), tuple(map(Expression.column, by)))
    origins = Rows(asked.table, only_dates).dated(dates).recipe.origins if dates else {}
    return replace(asked.recipe, origins=origins)


def _refuse_unlabelled(table: Table, names: Sequence[str]) -> None:
    recipe = Recipe((), tuple(map(Expression.column, names)), refuse_missing=True)
    Rows(table, recipe).reduce(lambda batch: None, lambda a, b: None)


def read_shuffled_dates(asked: Request, held: Held) -> None:
    """The screen of many groups needs those. The rows' own order stands for any other."""
    for name in unread_dates(asked.table, asked.recipe, shuffled=True) if asked.noise.auto else ():
        held.read_date(name, asked.table)


def can_fit_together(asked: Request, options: Options) -> bool:
    if options != Options() or not has_plain_noise(asked):
        return False
    return can_search_together(asked.formula) or can_batch(asked.formula)


def has_plain_noise(asked: Request) -> bool:
    """Whether the rows are independent and x exact, unless the rows themselves show otherwise."""
    recipe = asked.recipe
    return asked.noise in (AUTO, INDEPENDENT) and not (recipe.sigma_x or recipe.covariance or recipe.classes)


def fit_together(asked: Request, options: Options, held: Held) -> Estimates | None:
    """The groups that could be fitted safely so, if any."""
    builder = _Builder.of(asked, options, held)
    batched = _batched(builder) if len(held.keys) >= LEAST_TOGETHER else None
    found = None if batched is None else batched.fit(held)
    if found and asked.noise.auto:
        groups = found.groups
        found = found.only(~suspected(found.surprise, lambda position: builder(int(groups[position]))))
    return found if found and len(found.groups) else None


def _batched(builder: _Builder) -> Together | None:
    searched, screens = can_search_together(builder.formula), builder.noise.auto
    for group in np.argsort(-np.diff(builder.held.starts), kind="stable")[:LEAST_TOGETHER].tolist():
        with suppress(BasisfitError):
            job = builder.job(group)
            return Searched.like(job, screens) if searched else Batched.like(job.formula, job.survey, screens)
    return None


class Outcome(NamedTuple):
    """By the group's position."""

    fits: dict[int, Fit]
    errors: dict[int, str]
    warnings: dict[int, list[str]]


def fit_the_rest(
    noun: str,
    keys: Sequence[Key],
    parts: Sequence[Part],
    build: Callable[[int], Fit],
    progress: ProgressOption,
    refused: Mapping[int, str],
) -> Outcome:
    """One at a time: those that are in no part, and were not `refused` beforehand. Then warn of what went wrong."""
    alone, fits, errors, warnings = np.ones(len(keys), bool), {}, dict(refused), {}
    for done in (np.array(list(refused), int), *(part.estimates.groups for part in parts)):
        alone[done] = False
    with Progress.start(progress).stage(f"Fitting {noun}s", int(alone.sum())) as advance:
        for group in np.flatnonzero(alone).tolist():
            with held_warnings() as said:
                try:
                    fits[group] = build(group)
                except BasisfitError as error:
                    errors[group] = str(error)
            if said and group in fits:
                warnings[group] = said
            advance(1)
    outcome = Outcome(fits, dict(sorted(errors.items())), warnings)
    _report(noun, keys, outcome.errors, warnings)
    return outcome


def _report(
    noun: str, keys: Sequence[Key], errors: Mapping[int, str], warnings: Mapping[int, Sequence[str]]
) -> None:
    if len(errors) == len(keys):
        raise BasisfitError(f"no {noun} could be fitted. In {keys[0]!r}: {errors[0]}")
    first_warnings = {group: said[0] for group, said in warnings.items()}
    for found, what in ((errors, "could not be fitted"), (first_warnings, "gave a warning")):
        if found:
            group, message = next(iter(found.items()))
            others = " The table notes each." * (len(found) > 1)
            warn(f"{len(found):,} of {len(keys):,} {noun}s {what}. In {keys[group]!r}: {message}{others}")
