"""through=: the user's points, read as rows of the data are."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.basis.options import is_list
from basisfit.data.expression import Expression
from basisfit.data.rows import Rows
from basisfit.data.table import listed
from basisfit.errors import BasisfitError
from basisfit.io import open_table
from basisfit.loop.job import Job
from basisfit.loop.through import Points, shown
from basisfit.result.new_rows import inputs_only

MOST_POINTS = 2_000


def read_points(job: Job) -> Points:
    response = job.formula.response
    assert response is not None
    if len(response.columns) > 1 or response.columns[0] in job.formula.columns:
        response = Expression.column(response.text)  # No one column stands for the left side.
    given = [_named(job, point, response.columns[0]) for point in job.options.through]
    recipe = replace(inputs_only(job.rows.recipe.for_new_rows()), response=response, refuse_missing=True)
    try:
        table = open_table({name: [point[name] for point in given] for name in given[0]})
        return Points(Rows(table, recipe).collect(), given)
    except BasisfitError as error:
        message = str(error).replace(', or use missing="drop"', "").replace(", or leave it empty", "")
        raise BasisfitError(f"in through=, {message}") from None


def each_point(through: Any) -> list[Any] | None:
    """As a list, whatever held them, so that options can be compared. None if there are none."""
    if isinstance(through, list | tuple) and not through:
        return None
    if hasattr(through, "columns") and not isinstance(through, os.PathLike):
        through = {name: list(through[name]) for name in through.columns}
    if isinstance(through, Mapping):
        if not all(map(is_list, through.values())) or len(set(map(len, through.values()))) != 1:
            return [through]
        through = [dict(zip(through, row, strict=True)) for row in zip(*through.values(), strict=True)]
    if not is_list(through) or not len(through):
        raise BasisfitError(f"through= takes a list of points, such as [(0, 0)], not {through!r:.80}.")
    if len(through) > MOST_POINTS:
        raise BasisfitError(f"through= has {len(through):,} points, and the limit is {MOST_POINTS:,}.")
    return list(through) if is_list(through[-1]) or isinstance(through[-1], Mapping) else [through]


def _named(job: Job, point: Any, response: str) -> dict[str, Any]:
    """The point's inputs and then its response, by name."""
    names = [*job.formula.columns, response]
    if not isinstance(point, Mapping):
        parts = point if is_list(point) else [point]
        values = [value for part in parts for value in (part if is_list(part) else [part])]
        order = [*job.columns, response] if len(values) == len(job.columns) + 1 else names
        if len(values) != len(order):
            raise BasisfitError(
                f"each point of through= needs {len(names)} values, ({listed(names)}), "
                f"but ({listed([shown(_plain(value)) for value in values])}) has {len(values)}."
            )
        point = dict(zip(order, values, strict=True))
    if absent := [name for name in names if name not in point]:
        raise BasisfitError(f"a point of through= has no {absent[0]}. Each needs: {listed(names)}.")
    return {name: _plain(point[name]) for name in names}


def _plain(value: Any) -> Any:
    """As a saved fit can hold it. A date becomes its ISO text."""
    if isinstance(value, np.datetime64):
        return str(value)
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return float(value) if hasattr(value, "__float__") and not hasattr(value, "__len__") else str(value)
