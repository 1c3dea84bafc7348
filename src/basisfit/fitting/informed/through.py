"""through=: the user's points, read as rows of the data are, and what they ask of the coefficients."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from basisfit.basis.options import is_list
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.data.rows import Rows
from basisfit.data.table import listed
from basisfit.errors import BasisfitError
from basisfit.fitting.job import Job
from basisfit.io import open_table
from basisfit.model.learning import Learned
from basisfit.result.new_rows import inputs_only

MOST_POINTS = 2_000


@dataclass(frozen=True, eq=False)
class Points:
    """Points that the curve must pass through. `batch.y` is on the scale of the formula's left side."""

    batch: Batch
    #: Each point as given, in plain values by column.
    given: list[dict[str, Any]]

    def pins(self, learned: Learned, centre: float) -> Matrix:
        """A row [φ(x)  y − centre] for each point."""
        try:
            with np.errstate(all="ignore"):
                pins = np.vstack([learned.design.evaluate(self.batch), self.batch.y - centre]).T
        except BasisfitError as error:
            raise BasisfitError(f"in through=, {error}") from None
        if far := np.flatnonzero(~(np.abs(pins).max(axis=1) < 1e120)).tolist():
            raise BasisfitError(
                f"the point {self.text(far[:1])} of through= is too far from the data to fit."
            )
        return pins

    def text(self, positions: Sequence[int] | None = None) -> str:
        points = self.given if positions is None else [self.given[i] for i in positions]
        return listed([f"({', '.join(f'{k} = {_shown(v)}' for k, v in point.items())})" for point in points])

    def refusal(self, learned: Learned, positions: Sequence[int]) -> BasisfitError:
        """Says that the model cannot pass through these points."""
        inputs = [list(self.given[i].values())[:-1] for i in positions]
        if len(positions) > 1 and all(each == inputs[0] for each in inputs):
            return BasisfitError(
                f"the points {self.text(positions)} of through= contradict each other: a curve has one value at "
                "each place. Remove one."
            )
        which = "the point" if len(positions) == 1 else "all of the points"
        return BasisfitError(
            f"no curve of the form {learned.formula} passes through {which} {self.text(positions)}. "
            "Remove a point from through=, or use a model with more functions."
        )

    def fixed_coefficients(self, learned: Learned, free: Vector) -> dict[int, float]:
        """Those of the `free` coefficients that one point settles alone, as (0, 0) settles an intercept."""
        with np.errstate(all="ignore"):
            columns = learned.textbook.columns(self.batch).T
        fixed = {}
        for row, y in zip(columns, self.batch.y, strict=True):
            if len(used := np.flatnonzero((row != 0) & free)) == 1:
                fixed[int(used[0])] = y / row[used[0]] + 0.0
        return fixed


def read_points(job: Job) -> Points | None:
    """The job's points, or None if it has none."""
    through, response = job.options.through, job.formula.response
    if through is None or (isinstance(through, list | tuple) and not through):
        return None
    assert response is not None
    if len(response.columns) > 1 or response.columns[0] in job.formula.columns:
        response = Expression.column(response.text)  # No one column stands for the left side.
    given = [_named(job, point, response.columns[0]) for point in _each_point(through)]
    recipe = replace(inputs_only(job.rows.recipe), response=response, refuse_missing=True)
    try:
        table = open_table({name: [point[name] for point in given] for name in given[0]})
        return Points(Rows(table, recipe).collect(), given)
    except BasisfitError as error:
        message = str(error).replace(', or use missing="drop"', "").replace(", or leave it empty", "")
        raise BasisfitError(f"in through=, {message}") from None


def _each_point(through: Any) -> list[Any]:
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
                f"but ({listed([_shown(_plain(value)) for value in values])}) has {len(values)}."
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


def _shown(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)
