"""Which columns are worth taking as inputs."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.data.batch import joined
from basisfit.data.columns import Column, Labels, Times
from basisfit.data.expression import quoted
from basisfit.data.sample import scrambled
from basisfit.data.table import Chunk, Table
from basisfit.present.variables import ranks

#: Columns are judged by about this many rows, from all over the table, since its top may be sorted.
JUDGED_ROWS = 20_000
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
    rows: int


class _Judged(NamedTuple):
    """A sample of so many `rows`, in their order. It holds the least and greatest value of each column."""

    rows: int
    positions: Indices
    columns: Sequence[Column]

    @staticmethod
    def of(chunk: Chunk) -> "_Judged":
        return _Judged(chunk.size, chunk.start + np.arange(chunk.size), chunk.columns).thinned()

    def merged(self, later: "_Judged") -> "_Judged":
        columns = list(map(joined, zip(self.columns, later.columns, strict=True)))
        return _Judged(self.rows + later.rows, np.append(self.positions, later.positions), columns).thinned()

    def thinned(self) -> "_Judged":
        if len(lots := scrambled(self.positions)) <= JUDGED_ROWS:
            return self
        kept = lots < np.partition(lots, JUDGED_ROWS)[JUDGED_ROWS]
        for column in self.columns:
            if len(values := given_values(column)):
                kept[np.flatnonzero(~_missing(column))[[values.argmin(), values.argmax()]]] = True
        columns = [column[np.flatnonzero(kept)] for column in self.columns]
        trimmed = [column.trimmed() if isinstance(column, Labels) else column for column in columns]
        return _Judged(self.rows, self.positions[kept], trimmed)


def sorted_out(table: Table, names: Sequence[str]) -> Sorted:
    wanted = [(name, table.kind(name)) for name in names]
    judged = table.reduce(wanted, _Judged.of, _Judged.merged, lambda _: None)
    inputs, unused, size = [], {}, len(judged.positions)
    for name, column in zip(names, judged.columns, strict=True):
        values, kind = given_values(column), table.kind(name)
        distinct = len(np.unique(values))
        whole = kind == "number" and bool((values == np.round(values)).all())
        # Whole numbers under such a name are labels, whose sizes mean nothing.
        coded = whole and len(names) > 1 and table.named and bool(_IDENTIFIER.fullmatch(name))
        if reason := _objection(values, kind == "label", distinct, size, alone=len(names) == 1):
            unused[name] = reason
        elif (
            whole
            and len(names) > 1
            and not _TIME.fullmatch(name)
            and _numbers_rows(values, distinct, judged.rows / size)
        ):
            unused[name] = "numbers the rows"
        elif coded and distinct > min(MOST_LEVELS, len(values) / 2):
            unused[name] = "looks like an identifier"
        else:
            text = f"factor({quoted(name)})" if coded else quoted(name)
            inputs.append(
                Input(text, coded or kind == "label", distinct, kind == "number" and bool(values.min() > 0))
            )
    return Sorted(inputs, unused, judged.rows)


def given_values(column: Column) -> Vector:
    if isinstance(column, Labels | Times):
        return (column.codes if isinstance(column, Labels) else column.instants)[~column.missing()]
    return column[~np.isnan(column)]


def _missing(column: Column) -> Vector:
    return column.missing() if isinstance(column, Labels | Times) else np.isnan(column)


def _objection(values: Vector, text: bool, distinct: int, rows: int, alone: bool) -> str | None:
    if distinct < 2:
        return "never varies" if distinct else "is empty"
    if len(values) < rows / 2 and not alone:
        return "is mostly empty"
    if text and distinct > min(MOST_LEVELS, len(values) / 2):
        return "has too many levels"
    return None


def _numbers_rows(values: Vector, distinct: int, rows_each: float) -> bool:
    """Whole numbers that count the rows, of which some may be gone, or all shuffled. Each stands for `rows_each`."""
    if distinct < len(values) or np.ptp(values) >= 2 * len(values) * rows_each:
        return False
    return len(values) >= LEAST_SHUFFLED or bool(
        len(values) > 4 and values[0] in (0, 1) and (np.diff(values) > 0).all()
    )


def share_explained(column: Vector | Labels, y: Vector) -> float:
    """Of the variance of y's ranks, by the best function of this one column, as far as neighbours along it show."""
    x, ranked = column.codes if isinstance(column, Labels) else column, ranks(y)
    if not (total := ranked.var()):
        return 0.0
    shuffled = np.random.default_rng(0).permutation(len(y))  # Ties must not keep the order of the rows.
    steps = np.diff(ranked[shuffled[np.argsort(x[shuffled], kind="stable")]])
    along = ranks(x)
    monotone = (
        0.0 if isinstance(column, Labels) or not np.ptp(along) else np.corrcoef(along, ranked)[0, 1] ** 2
    )
    return float(max(monotone, 1 - np.mean(steps**2) / (2 * total)))
