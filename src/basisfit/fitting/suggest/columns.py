"""Which columns are worth taking as inputs."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.columns import Column, Labels, Times
from basisfit.data.expression import quoted
from basisfit.data.table import Table

#: Columns are judged by this many rows at the top.
HEAD_ROWS = 20_000
#: A number column needs this many values for a curve, and a factor may have this many levels.
LEAST_VALUES, MOST_LEVELS = 6, 100
#: Among fewer rows, numbers that are shuffled may fill their range by chance.
LEAST_SHUFFLED = 30
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|index|idx|row|rownames?|serial)[\W_]*(no|num|number)?\W*)|.*[a-z](ID|Id)"
)
#: A count under such a name is an input like any other.
_TIME = re.compile(
    r"(?i)([tx]|yr|.*(time|year|month|week|day|hour|minute|second|step|cycle|epoch)s?)([\W_].*)?"
)


class Input(NamedTuple):
    #: As in a model.
    text: str
    is_factor: bool
    distinct: int
    positive: bool

    @property
    def curved(self) -> bool:
        return not self.is_factor and self.distinct >= LEAST_VALUES


class Sorted(NamedTuple):
    inputs: list[Input]
    #: The other columns, each with the reason.
    unused: dict[str, str]
    #: How many were looked at: all, or else HEAD_ROWS.
    rows: int


def sorted_out(table: Table, names: Sequence[str]) -> Sorted:
    head = next(table.chunks([(name, table.kind(name)) for name in names], HEAD_ROWS))
    inputs, unused = [], {}
    for name, column in zip(names, head.columns, strict=True):
        values, kind = present(column), table.kind(name)
        distinct = len(np.unique(values))
        whole = kind == "number" and bool((values == np.round(values)).all())
        # Whole numbers under such a name are labels, whose sizes mean nothing.
        coded = whole and len(names) > 1 and table.named and bool(_IDENTIFIER.fullmatch(name))
        if reason := _objection(values, kind == "label", distinct, head.size, alone=len(names) == 1):
            unused[name] = reason
        elif whole and len(names) > 1 and _numbers_rows(values, distinct) and not _TIME.fullmatch(name):
            unused[name] = "numbers the rows"
        elif coded and distinct > min(MOST_LEVELS, len(values) / 2):
            unused[name] = "looks like an identifier"
        else:
            text = f"factor({quoted(name)})" if coded else quoted(name)
            inputs.append(
                Input(text, coded or kind == "label", distinct, kind == "number" and bool(values.min() > 0))
            )
    return Sorted(inputs, unused, head.size)


def present(column: Column) -> Vector:
    if isinstance(column, Labels | Times):
        return (column.codes if isinstance(column, Labels) else column.instants)[~column.missing()]
    return column[~np.isnan(column)]


def _objection(values: Vector, text: bool, distinct: int, rows: int, alone: bool) -> str | None:
    whole = rows < HEAD_ROWS // 2  # The top of a longer table may be sorted, and so not typical.
    if distinct < 2 and (whole or not distinct):
        return "never varies" if distinct else "is empty"
    if len(values) < rows / 2 and not alone:
        return "is mostly empty"
    if text and distinct > min(MOST_LEVELS, len(values) / 2):
        return "has too many levels"
    return None


def _numbers_rows(values: Vector, distinct: int) -> bool:
    """Whole numbers that count the rows, of which some may be gone, or all shuffled."""
    if distinct < len(values) or np.ptp(values) >= 2 * len(values):
        return False
    return len(values) >= LEAST_SHUFFLED or bool(
        len(values) > 4 and values[0] in (0, 1) and (np.diff(values) > 0).all()
    )


def ranks(values: Vector) -> Vector:
    """From −1 to 1, with ties alike."""
    _, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((2 * np.cumsum(counts) - counts) / len(values) - 1)[position]


def share_explained(column: Vector | Labels, y: Vector) -> float:
    """Of the variance of y's ranks, by the best function of this one column, as far as neighbours along it show."""
    x, ranked = column.codes if isinstance(column, Labels) else column, ranks(y)
    if not (total := ranked.var()):
        return 0.0
    shuffled = np.random.default_rng(0).permutation(len(y))  # Ties must not keep the order of the rows.
    steps = np.diff(ranked[shuffled[np.argsort(x[shuffled], kind="stable")]])
    along = ranks(x)
    monotone = 0.0 if isinstance(column, Labels) or not along.any() else np.corrcoef(along, ranked)[0, 1] ** 2
    return float(max(monotone, 1 - np.mean(steps**2) / (2 * total)))
