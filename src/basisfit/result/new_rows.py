"""Applying a fit to a table: one value for each of its rows, a chunk at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix
from basisfit.data.batch import Batch, Range
from basisfit.data.columns import level_text
from basisfit.data.dates import Origin
from basisfit.data.expression import quoted
from basisfit.data.recipe import Recipe, label_key
from basisfit.data.sample import thinned
from basisfit.data.table import Chunk, Table, Wanted
from basisfit.errors import BasisfitError, warn
from basisfit.io import open_table, with_columns
from basisfit.model.design import Design
from basisfit.result.curve import RowFunction
from basisfit.result.estimate import Estimate


def open_new(estimate: Estimate, new: Any) -> Table:
    return open_table(new, names=estimate.columns)


def open_observed(estimate: Estimate, data: Any, y: Any, example: str) -> Table:
    """Rows with their response, which is `y` unless that is None. The `example` shows how to give it."""
    table = open_new(estimate, data)
    if y is not None:
        return with_columns(table, {estimate.left_side.columns[0]: y})
    if not table.named:
        raise BasisfitError(f"an array does not hold the response. Give that too, as in {example}.")
    return table


def inputs_only(recipe: Recipe, **changes: Any) -> Recipe:
    """The recipe without the response and the weights, which new rows need not have."""
    return Recipe(recipe.numbers, recipe.labels, origins=recipe.origins, **changes)


def recipe_of(recipe: Recipe, design: Design) -> Recipe:
    """The inputs that this design reads."""
    keys = {key for space in design.spaces for key in space.inputs}
    numbers = tuple(x for x in recipe.numbers if x.text in keys)
    return Recipe(numbers, tuple(x for x in recipe.labels if label_key(x) in keys), origins=recipe.origins)


def wanted_from(table: Table, recipe: Recipe) -> Wanted:
    """The recipe's columns under the table's names. The one column of an array may have become x or x1."""

    def find(name: str) -> str:
        alias = {"x": "x1", "x1": "x"}.get(name)
        return alias if alias and table.names == (alias,) else table.find(name)

    return [(find(name), kind) for name, kind in recipe.wanted]


def each_row(
    table: Table,
    recipe: Recipe,
    function: RowFunction,
    shape: tuple[int, ...] = (),
    fitted: Estimate | None = None,
) -> Matrix:
    """The function's values, of this shape for each row, and NaN where an input is missing.

    Given the `fitted` estimate, this warns of rows beyond its data.
    """
    out = None if table.rows is None else np.empty((*shape, table.rows))
    parts = [part for _, part in row_chunks(table, recipe, function, shape, fitted, out)]
    return np.concatenate(parts, axis=-1) if out is None else out.reshape(*shape, *table.mesh or [table.rows])


def all_rows(
    table: Table, recipe: Recipe, fitted: Estimate | None = None, most: int | None = None
) -> tuple[Batch, Indices]:
    """The usable rows in one batch, and the place there of each of the table's rows, or −1.

    With `most`, the batch is a sample of that many at most, and there are no places.
    """
    batches, places, count = [], [np.empty(0, np.intp)], 0
    for size, batch in table.map(wanted_from(table, recipe), lambda chunk: (chunk.size, recipe.batch(chunk))):
        if most is None:
            places.append(np.full(size, -1))
            places[-1][batch.positions() - batch.start] = count + np.arange(batch.size)
        batches.append(batch if most is None else thinned(batch, most))
        count += batch.size
    rows = Batch.join(batches)
    if fitted is not None and count:
        warn_beyond(fitted, recipe, {key: rows.range(key) for key in _limits(fitted, recipe)})
        _warn_unfitted(_new_levels(fitted, rows))
    return rows if most is None else thinned(rows, most), np.concatenate(places)


def row_chunks(
    table: Table,
    recipe: Recipe,
    function: RowFunction,
    shape: tuple[int, ...],
    fitted: Estimate | None,
    out: Matrix | None = None,
    also: Wanted = (),
) -> Iterator[tuple[Chunk, Matrix]]:
    """`each_row`, one chunk at a time. A chunk holds the recipe's columns, then those `also` wanted."""
    limits = {} if fitted is None else _limits(fitted, recipe)

    def apply(chunk: Chunk) -> tuple[Chunk, Matrix, dict[str, Range], dict[str, str]]:
        batch = recipe.batch(replace(chunk, columns=chunk.columns[: -len(also)]) if also else chunk)
        part = (
            np.empty((*shape, chunk.size))
            if out is None
            else out[..., chunk.start : chunk.start + chunk.size]
        )
        if batch.kept is not None:
            part[...] = np.nan
        if batch.size:
            with np.errstate(over="ignore", invalid="ignore"):
                part[..., slice(None) if batch.kept is None else batch.kept] = function(batch)
        return chunk, part, {key: batch.range(key) for key in limits}, _new_levels(fitted, batch)

    reached, unfitted = dict(limits), dict[str, str]()
    for chunk, part, ranges, new in table.map([*wanted_from(table, recipe), *also], apply):
        for key, (low, high) in ranges.items():
            reached[key] = min(low, reached[key][0]), max(high, reached[key][1])
        unfitted = new | unfitted
        yield chunk, part
    _warn_unfitted(unfitted)
    if fitted is not None and reached != limits:
        warn_beyond(fitted, recipe, reached)


def _new_levels(fitted: Estimate | None, batch: Batch) -> dict[str, str]:
    """For each column of a random term, the first level of these rows that was not fitted."""
    found = {}
    for key, levels in ({} if fitted is None else fitted.design.factors()).items():
        labels = batch.values.get(key)
        if levels.open and labels is not None and (new := levels.codes(labels) < 0).any():
            found[levels.column] = level_text(labels.levels[labels.codes[new.argmax()]])
    return found


def _warn_unfitted(examples: Mapping[str, str]) -> None:
    for column, level in examples.items():
        warn(
            f"{column} has levels that the fit has not seen, such as {level!r}. Their random effects count as 0, "
            "and their intervals allow for how much levels differ."
        )


def _limits(estimate: Estimate, recipe: Recipe) -> dict[str, Range]:
    """The ranges that matter, by key: of the column itself where an input is computed from only one."""
    keys = {key for space in estimate.design.spaces if not space.cycle() for key in space.inputs}
    inputs = [x for x in recipe.numbers if x.text in keys and x.operation not in ("sin", "cos")]
    watched = [quoted(x.columns[0]) if len(x.columns) == 1 else x.text for x in inputs]
    return {key: estimate.facts.ranges[key] for key in watched}


def warn_beyond(estimate: Estimate, recipe: Recipe, reached: Mapping[str, Range]) -> None:
    """Say so if any input, by its key, has reached beyond the data."""
    origins = {quoted(name): origin for name, origin in recipe.origins.items()}
    places = []
    for key, (low, high) in _limits(estimate, recipe).items():
        least, most = reached[key]
        if max(low - least, most - high) > 1e-9 * (high - low):
            shown = [
                value_text(v, origins.get(key))
                for v in (least if low - least > most - high else most, low, high)
            ]
            places.append("{} reaches {}, but the data run from {} to {}".format(key, *shown))
    if places:
        more = f", and so for {len(places) - 3} more inputs" if len(places) > 3 else ""
        warn(f"predicting beyond the data: {'; '.join(places[:3])}{more}. The fit is a guess there.")


def value_text(value: float, origin: Origin | None) -> str:
    """A value of an input, as a date if it is one."""
    if origin is None:
        return f"{value:.10g}"
    return str(np.datetime_as_string(origin.instants(value).astype("M8[s]"), unit="auto"))
