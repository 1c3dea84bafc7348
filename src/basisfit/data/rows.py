"""The rows of a fit, as batches that can be gone over again and again."""

import operator
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.core.progress import SILENT, Progress
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.columns import Times
from basisfit.data.dates import Origin
from basisfit.data.midnight import unwrapped
from basisfit.data.recipe import Recipe
from basisfit.data.table import CHUNK_ROWS, Chunk, Part, Table


@record
class Rows:
    """A table seen through a recipe: batches that can be gone over again and again."""

    table: Table
    recipe: Recipe
    progress: Progress = SILENT
    #: An earlier pass found every row usable.
    checked: bool = False
    #: All the rows, where they are so few that they are worth keeping between passes.
    held: Batch | None = None
    #: Applied to each batch, to reweight it for instance.
    transform: Callable[[Batch], Batch] | None = None

    @property
    def long_chunk(self) -> int:
        """For a pass so light that Python's work on each chunk would count, if the chunks are few views of memory."""
        table = self.table
        if (multiple := min((table.rows or 0) // (10 * CHUNK_ROWS), 4)) < 2:
            return CHUNK_ROWS
        if table.options is not None or table.remote or self.transform or len(self.recipe.wanted) > 3:
            return CHUNK_ROWS
        columns = next(table.chunks(self.recipe.wanted)).columns
        are_views = all(isinstance(column, np.ndarray) and not column.flags.owndata for column in columns)
        return CHUNK_ROWS * (multiple if are_views else 1)

    def reduce(
        self,
        summarise: Callable[[Batch], Part],
        merge: Callable[[Part, Part], Part],
        stage: str = "Fitting",
        rows: int = CHUNK_ROWS,
        here: bool = False,
    ) -> Part:
        """One pass. `summarise` may be given no rows. It may run on any thread, and unless `here` any machine."""
        recipe, checked, transform = self.recipe, self.checked, self.transform
        if self.held is not None:
            return summarise(self.held)

        def part(chunk: Chunk) -> Part:
            batch = recipe.batch(chunk, checked)
            return summarise(transform(batch) if transform else batch)

        with self.progress.stage(stage, self.table.rows) as advance:
            reduce = Table.reduce if here else type(self.table).reduce
            return reduce(self.table, recipe.wanted, part, merge, advance, rows)

    def transformed(self, transform: Callable[[Batch], Batch]) -> "Rows":
        """These rows, with `transform` applied after any earlier one."""
        if self.held is not None:
            return replace(self, held=transform(self.held))
        earlier = self.transform
        return replace(self, transform=(lambda batch: transform(earlier(batch))) if earlier else transform)

    def collect(self) -> Batch:
        """Every row in one batch, for methods that hold them all."""
        return Batch.join(self.reduce(lambda batch: [batch], operator.add, "Reading"))

    def dated(self, columns: list[str]) -> "Rows":
        """With an origin for each of these date columns: the midnight before its earliest usable row."""
        unset = Origin("1970-01-01", None)
        recipe = replace(self.recipe, origins=dict.fromkeys(columns, unset))

        def earliest(chunk: Chunk) -> dict[str, Origin]:
            kept = recipe.screen(chunk)[0]
            found = {
                name: Origin.before(column if kept is None else column[kept])
                for (name, _), column in zip(recipe.wanted, chunk.columns, strict=True)
                if isinstance(column, Times)
            }
            return {name: origin for name, origin in found.items() if origin is not None}

        def merge(a: dict[str, Origin], b: dict[str, Origin]) -> dict[str, Origin]:
            return {name: a[name].earlier(b[name]) for name in a} if a and b else a or b

        with self.progress.stage("Reading dates", self.table.rows) as advance:
            origins = self.table.reduce(recipe.wanted, earliest, merge, advance)
        rows = self.unwrapped([name for name, origin in origins.items() if origin.clock])
        if rows.table is not self.table:
            return rows.dated(columns)
        return replace(self, recipe=replace(recipe, origins=origins or recipe.origins))

    def unwrapped(self, clocks: Collection[str], by: Collection[str] = ()) -> "Rows":
        """With those of these columns that are one log's times of day carried on past midnight."""
        factors = [*by, *(name for name, kind in self.recipe.wanted if kind == "label")]
        return replace(self, table=unwrapped(self.table, clocks, factors))


@record
class OneBatch:
    """Rows that can be gone over as `Rows` are, but hold on to no table."""

    batch: Batch

    def reduce(self, summarise: Callable[[Batch], Part], merge: Any, stage: str = "") -> Part:
        return summarise(self.batch)

    def collect(self) -> Batch:
        return self.batch


AnyRows = Rows | OneBatch
