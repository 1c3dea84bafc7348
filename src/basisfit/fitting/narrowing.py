"""Fitting on only some of the rows that a model could use."""

from collections.abc import Mapping
from dataclasses import field, fields, replace

import numpy as np

from basisfit.core.arrays import Indices
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Range
from basisfit.data.columns import Kind, Labels, level_text
from basisfit.data.expression import Expression
from basisfit.data.recipe import Recipe
from basisfit.data.rows import Rows
from basisfit.data.table import Chunk, RowError, Wanted
from basisfit.fitting.request import Request, job_for
from basisfit.loop.job import Job


@record
class Narrowed(Recipe):
    """Keeps only rows that have a value in the columns `also`, and the given level in those of `within`."""

    also: Wanted = ()
    within: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def plain(self) -> Recipe:
        recipe = Recipe(**{each.name: getattr(self, each.name) for each in fields(Recipe)})
        own = {name for name, _ in recipe.wanted}
        return replace(recipe, origins={name: origin for name, origin in self.origins.items() if name in own})

    def for_new_rows(self) -> Recipe:
        return self.plain.for_new_rows()

    @cached_property
    def wanted(self) -> list[tuple[str, Kind]]:
        also: Wanted = [
            (n, "time" if kind == "number" and n in self.origins else kind) for n, kind in self.also
        ]
        return list(dict.fromkeys([*self.plain.wanted, *also, *((name, "label") for name in self.within)]))

    def screen(self, chunk: Chunk) -> tuple[Indices | None, int, dict[str, Range]]:
        if not self.within:
            return super().screen(chunk)
        inside = np.ones(chunk.size, bool)
        for name, level in self.within.items():
            labels = chunk.columns[self.wanted.index((name, "label"))]
            assert isinstance(labels, Labels)
            inside &= np.array([*(level_text(each) == level for each in labels.levels), False])[labels.codes]
        rows = np.flatnonzero(inside)
        own = Chunk([column[rows] for column in chunk.columns], 0, len(rows))
        try:
            kept, incomplete, _ = super().screen(own)
        except RowError as error:
            raise RowError(chunk.start + int(rows[error.args[0]]), *error.args[1:]) from None
        return rows if kept is None else rows[kept], incomplete, {}


def narrowed(request: Request, also: Wanted = (), within: Mapping[str, str] | None = None) -> Request:
    given = {each.name: getattr(request.recipe, each.name) for each in fields(Recipe)}
    return replace(request, recipe=Narrowed(**given, also=also, within=within or {}))


def also_reading(job: Job, column: Expression, source: Job) -> Job:
    """The job with a further input in its batches, read as `source` reads it."""
    recipe = job.rows.recipe
    if column in recipe.numbers:
        return job
    origins = {name: origin for name, origin in source.rows.recipe.origins.items() if name in column.columns}
    recipe = replace(recipe, numbers=(*recipe.numbers, column), origins={**recipe.origins, **origins})
    rows = Rows(source.rows.table, recipe, job.rows.progress)
    return job_for(job.formula, rows, job.options, job.columns, job.asked)
