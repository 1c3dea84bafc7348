"""Sensible models for the last column of a table."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from basisfit.data.columns import Column, Labels, Times
from basisfit.data.expression import quoted
from basisfit.data.table import Table
from basisfit.errors import BasisfitError
from basisfit.fitted import Fit

#: Columns are judged by this many rows at the top.
HEAD_ROWS = 20_000
#: A number column needs this many values for a curve, and a factor may have this many levels.
LEAST_VALUES, MOST_LEVELS = 6, 100
MOST_SMOOTHS, MOST_JOINT_INPUTS = 20, 12
LEAST_CYCLES = 2


class Suggestion(NamedTuple):
    response: str
    #: The right side of each model.
    sides: list[str]
    #: The columns that none of them uses, each with the reason.
    unused: dict[str, str]


class _Input(NamedTuple):
    text: str
    kind: str
    distinct: int
    positive: bool


def suggest(table: Table, reserved: Collection[str] = ()) -> Suggestion:
    """The response is the last column that is not `reserved`."""
    names = [name for name in table.names if name not in reserved]
    if len(names) < 2:
        raise BasisfitError(
            "the table needs two columns, an input and then the response, for models to be tried."
        )
    *names, response = names
    if table.kind(response) != "number":
        raise BasisfitError(
            f"the last column, {response}, does not hold numbers, so it cannot be the response. "
            "Give a model, such as 'y ~ poly(x)'."
        )
    inputs, unused, rows = [], {}, 0
    head = next(table.chunks([(name, table.kind(name)) for name in names], HEAD_ROWS))
    for name, column in zip(names, head.columns, strict=True):
        values, rows = _present(column), head.size
        distinct, kind = len(np.unique(values)), table.kind(name)
        if reason := _objection(values, kind, distinct, rows, alone=len(names) == 1):
            unused[name] = reason
        else:
            inputs.append(_Input(quoted(name), kind, distinct, kind == "number" and values.min() > 0))
    if not inputs:
        name, reason = next(iter(unused.items()))
        raise BasisfitError(
            f"no column can explain {response}: {name} {reason}. Give a model, such as 'y ~ poly(x)'."
        )
    return Suggestion(quoted(response), list(dict.fromkeys(_right_sides(inputs, rows))), unused)


def repeats_enough(fit: Fit) -> bool:
    """Waves can imitate any curve over a cycle or two, which is no reason to call it periodic."""
    return all(
        np.ptp(fit.facts.ranges[fit.design.of_term(index).spaces[0].inputs[0]]) >= LEAST_CYCLES * term.period
        for index, term in enumerate(fit.terms)
        if term.period_stderr is not None
    )


def _present(column: Column) -> np.ndarray:
    if isinstance(column, Labels | Times):
        return (column.codes if isinstance(column, Labels) else column.instants)[~column.missing()]
    return column[~np.isnan(column)]


def _objection(values: np.ndarray, kind: str, distinct: int, rows: int, alone: bool) -> str | None:
    whole = rows < HEAD_ROWS // 2  # The top of a longer table may be sorted, and so not typical.
    if distinct < 2 and (whole or not distinct):
        return "never varies" if distinct else "is empty"
    if len(values) < rows / 2 and not alone:
        return "is mostly empty"
    if kind == "label" and distinct > min(MOST_LEVELS, len(values) / 2):
        return "has too many levels"
    return None


def _right_sides(inputs: list[_Input], rows: int) -> list[str]:
    curved = [x for x in inputs if x.kind != "label" and x.distinct >= LEAST_VALUES]
    plain = [x.text for x in inputs if x not in curved]
    factors = [x.text for x in inputs if x.kind == "label"]
    texts = [x.text for x in curved]

    def beside(*terms: str) -> str:
        return " + ".join([*terms, *plain])

    sides = [beside(*texts)]
    if len(inputs) == 1 and not factors and inputs[0].distinct > 2:
        sides.append(f"poly({inputs[0].text})")
    if 0 < len(curved) <= MOST_SMOOTHS and rows >= 3 * len(inputs):
        sides.append(beside(*(f"poly({x})" for x in texts)))
        sides.append(beside(*(f"spline({x})" for x in texts)))
    if len(curved) == 1:
        (x,) = texts
        if curved[0].positive:
            sides += [beside(f"log({x})"), beside(f"poly(log({x}))")]
        if curved[0].distinct >= 15:
            cycle = f'fourier({x}, period="auto")'
            sides += [beside(cycle), beside(f"spline({x})", cycle)]
        if len(factors) == 1:
            sides += [beside(f"{factors[0]} * poly({x})"), beside(f"spline({x}, by={factors[0]})")]
    elif 1 < len(curved) <= MOST_JOINT_INPUTS and rows >= 5 * len(inputs):
        sides += [beside(f"poly({', '.join(texts)})"), beside(f"kernel({', '.join(texts)})")]
    return sides
