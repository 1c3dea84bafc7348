"""A copy of the inputs and of the curves, from which any curve's job is made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, spans
from basisfit.core.threads import ordered_map
from basisfit.data.batch import joined
from basisfit.data.codes import check_codes, extremes
from basisfit.data.columns import Column
from basisfit.data.expression import Expression
from basisfit.data.rows import Rows
from basisfit.data.table import Table
from basisfit.errors import BasisfitError
from basisfit.fitted import Fit
from basisfit.fitting.fit import fit_job
from basisfit.fitting.groups.held import GroupTable, Held
from basisfit.fitting.groups.run import read_shuffled_dates
from basisfit.fitting.request import Request, request
from basisfit.io import open_table
from basisfit.io.matrix import as_curves
from basisfit.io.memory.values import library
from basisfit.loop.job import Job, Options
from basisfit.model.binding import mentioned
from basisfit.model.terms import Model
from basisfit.result.new_rows import inputs_only

COPIED_ENTRIES = 1 << 20


@dataclass(frozen=True, eq=False)
class Curves:
    """It keeps no reference to the caller's data."""

    #: Its table is `inputs`, where the response's column holds 1, 2, 3, … in place of a curve.
    asked: Request
    options: Options
    inputs: Held
    #: (rows × curves).
    values: Matrix
    keys: Sequence[int | str]

    @property
    def response(self) -> Expression:
        assert self.asked.formula.response is not None
        return self.asked.formula.response

    def fit(self, curve: int, source: Table | None = None) -> Fit:
        """Its response takes the curve's name, if it has one. Errors name rows as the `source` does."""
        name = own = self.response.columns[0]
        if isinstance(key := self.keys[curve], str) and key not in dict(self.inputs.wanted):
            name = key if own not in self.asked.recipe.weight_columns else own
        response = self.response.renamed(lambda _: name)
        return fit_job(self._job(response, np.array(self.values[:, curve], float), source))

    def numbered(self, seen: Vector | bool = True) -> Job:
        """The job of a curve that has a value in these rows. Its y is each row's position, from 1."""
        y = np.where(seen, np.arange(1.0, len(self.values) + 1), np.nan)
        return self._job(Expression.column(self.response.columns[0]), y, None)

    def stacked(self, curves: Indices) -> Held:
        """These curves one after another, as groups."""
        rows, count = len(self.values), len(curves)
        again = np.tile(np.arange(rows), count)
        y = np.asarray(self.values[:, curves].T, float).ravel()
        columns = self._beside(y, [column[again] for column in self.inputs.columns])
        dates = {name: date and date[again] for name, date in self.inputs.dates.items()}
        return Held(self.inputs.wanted, columns, curves.tolist(), None, rows * np.arange(count + 1), dates)

    def _beside(self, y: Vector, columns: Sequence[Column]) -> list[Column]:
        own = self.response.columns[0]
        return [
            y if name == own else each for (name, _), each in zip(self.inputs.wanted, columns, strict=True)
        ]

    def _job(self, response: Expression, y: Vector, source: Table | None) -> Job:
        asked, own = self.asked, self.response.columns[0]
        wanted = [(response.columns[0] if name == own else name, kind) for name, kind in self.inputs.wanted]
        held = replace(self.inputs, wanted=wanted, columns=self._beside(y, self.inputs.columns))
        formula, recipe = asked.formula, asked.recipe
        if response != self.response:
            formula, recipe = replace(formula, response=response), replace(recipe, response=response)
        asked = replace(asked, formula=formula, recipe=recipe, table=GroupTable(held, 0, source))
        return asked.surveyed(self.options, False)


def read_curves(
    model: str | Model, data: Any, given: Any, reading: Mapping[str, Any], options: Options
) -> tuple[Curves, Table, dict[int, str]]:
    """With the table that they came from, and the reason for each curve that could not be read."""
    given = [given] if isinstance(given, str) else given
    are_names = np.ndim(given) == 1 if library(given) else isinstance(given, list | tuple)
    names = list(given) if are_names and len(given) and all(isinstance(name, str) for name in given) else []
    table, errors = open_table(data, expected=mentioned([model], names[:1])), dict[int, str]()
    keys: Sequence[int | str]
    if names:
        keys = names = list(dict.fromkeys(map(table.find, names)))
        values = _read(table, names, errors)
    elif isinstance(given, Mapping) or (library(given) in ("pandas", "polars") and np.ndim(given) == 2):
        keys = (frame := open_table(given)).names
        values = as_curves(_read(frame, keys, errors), table.rows, "the data")
    else:
        values = _copied(as_curves(given, table.rows, "the data"))
        keys = range(values.shape[1])

    numbers: Any = np.arange(1.0, len(values) + 1)
    if library(given) == "pandas" and not names:  # So that its index is checked against the data's.
        import pandas

        numbers = pandas.Series(numbers, given.index)
    asked = request(model, table, numbers, reserved=names, **reading)
    if both := [name for name in names if name in asked.formula.columns]:
        raise BasisfitError(
            f"{both[0]} is both a curve and an input, so it would explain itself. Remove one."
        )
    # A fault in the inputs is every curve's, so it is refused once. That survey also settles how dates are read.
    inputs_alone = replace(
        asked,
        recipe=inputs_only(
            asked.recipe, identifiers=asked.recipe.identifiers, refuse_missing=asked.recipe.refuse_missing
        ),
    )
    rows = (
        inputs_alone.surveyed(Options(), False).rows
        if asked.recipe.inputs
        else Rows(asked.table, inputs_alone.recipe)
    )
    recipe = replace(asked.recipe, origins=rows.recipe.origins)
    chunks = [chunk.columns for chunk in rows.table.chunks(recipe.wanted)]
    inputs = Held(
        recipe.wanted, list(map(joined, zip(*chunks, strict=True))), [0], None, np.array([0, len(values)])
    )
    read_shuffled_dates(asked, inputs)
    asked = replace(asked, recipe=recipe, table=GroupTable(inputs, 0))
    return Curves(asked, options, inputs, values, keys), table, errors


def _copied(values: Matrix) -> Matrix:
    """The caller's array can change before a fit is asked for."""
    copy = np.empty_like(values, order="K", subok=False)
    source, target = (values, copy) if copy.flags.c_contiguous else (values.T, copy.T)
    parts = spans(len(source), 1 + COPIED_ENTRIES // source.shape[1])
    list(ordered_map(lambda rows: np.copyto(target[rows], source[rows]), parts))
    return copy


def _read(table: Table, names: Sequence[str], errors: dict[int, str]) -> Matrix:
    """A column that cannot be read is all NaN, and has its reason put in `errors`."""

    def columns(start: int, stop: int) -> list[Vector | None]:
        wanted: Any = [(name, "number") for name in names[start:stop]]
        try:
            found = list(map(joined, zip(*(chunk.columns for chunk in table.chunks(wanted)), strict=True)))
            if table.options is not None:
                check_codes(table, extremes(wanted, found))
            return found
        except BasisfitError as error:
            if stop - start > 1:
                return columns(start, middle := (start + stop) // 2) + columns(middle, stop)
            errors[start] = str(error)
            return [None]

    found = columns(0, len(names))
    if len(errors) == len(names):
        raise BasisfitError(errors[0] if names else "Y has no columns. Give a column for each curve.")
    rows = next(len(column) for column in found if column is not None)
    return np.array([np.full(rows, np.nan) if column is None else column for column in found]).T
