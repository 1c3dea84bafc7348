"""noise=: its text, matched with the table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from basisfit.data.expression import Expression, quoted
from basisfit.data.recipe import Recipe, label_key
from basisfit.data.runs import RUN_OF, Numbered, row_number
from basisfit.data.table import Table
from basisfit.errors import BasisfitError
from basisfit.model.binding import bind_column
from basisfit.noise.cluster import Cluster
from basisfit.noise.model import AUTO, INDEPENDENT, NoiseRequest
from basisfit.noise.serial import Serial

FORMS = '"auto", "independent", "serial(t)", "serial(t, by=id)", "varying(x)" or "cluster(id)"'
_TOKEN = re.compile(r"`[^`]*`|[^`]")


class NoiseOption(NamedTuple):
    asked: NoiseRequest
    #: With the rows or runs numbered, if it names those.
    table: Table
    #: The columns that it reads as numbers and as labels.
    numbers: Sequence[Expression] = ()
    labels: Sequence[Expression] = ()

    @property
    def identifiers(self) -> list[Expression]:
        return [x for x in self.labels if x not in self.asked.varying]

    def added_to(self, recipe: Recipe) -> Recipe:
        """The recipe that reads these columns too."""
        known = [*recipe.numbers, *(x for x in recipe.labels if x in self.asked.varying)]
        numbers = [x for x in dict.fromkeys(self.numbers) if x not in known]
        labels = [x for x in dict.fromkeys(self.labels) if x not in recipe.labels]
        if not numbers and not labels:
            return recipe
        return replace(
            recipe,
            numbers=(*recipe.numbers, *numbers),
            labels=(*recipe.labels, *labels),
            for_noise=recipe.for_noise | {*(x.text for x in numbers), *map(label_key, labels)},
            identifiers=recipe.identifiers | {label_key(x) for x in labels if x in self.identifiers},
        )


def read_noise(text: Any, table: Table, response: Expression | None) -> NoiseOption:
    if isinstance(text, str) and (known := {"auto": AUTO, "independent": INDEPENDENT}.get(text.strip())):
        return NoiseOption(known, table)
    if not isinstance(text, str):
        raise BasisfitError(f"noise must be text, one of {FORMS}, not {type(text).__name__}.")
    asked = INDEPENDENT
    numbers: list[Expression] = []
    labels: list[Expression] = []
    for part in _split(text, "+"):
        call = re.fullmatch(r"(serial|varying|cluster)\s*\((.+)\)", part, re.DOTALL)
        if call is None:
            raise BasisfitError(f"noise must be {FORMS}, or a varying one added to another, not {text!r}.")
        kind, arguments = call[1], _split(call[2], ",")
        by = (
            re.fullmatch(r"by\s*=(.+)", arguments[-1], re.DOTALL)
            if kind == "serial" and len(arguments) == 2
            else None
        )
        names = [arguments[0], by[1].strip()] if by else arguments
        for name in names:
            table = _numbered(name, table)
        columns = [_column(name, table) for name in names]
        if kind == "varying":
            inputs = [None if x == response else x for x in columns]
            asked = replace(asked, varying=tuple(dict.fromkeys([*asked.varying, *inputs])))
            for x in filter(None, inputs):
                (labels if _is_label(x, table) else numbers).append(x)
            continue
        if len(columns) > 1 + bool(by):
            raise BasisfitError(
                f'in noise=, {part} has too many columns. Write "serial(t, by=id)" or "cluster(id)".'
            )
        if asked.correlation is not None:
            raise BasisfitError(
                f"noise={text!r} has two kinds of correlation, and it takes one. For a series in each cluster, "
                'write "serial(t, by=id)".'
            )
        if kind == "serial" and _is_label(columns[0], table):
            raise BasisfitError(f"in noise=, {columns[0]} holds labels, but {part} needs numbers or dates.")
        asked = replace(
            asked,
            correlation=Serial(columns[0], columns[1] if by else None)
            if kind == "serial"
            else Cluster(columns[0]),
        )
        numbers += columns[:1] * (kind == "serial")
        labels += columns[kind == "serial" :]
    return NoiseOption(asked, table, numbers, labels)


def _numbered(text: str, table: Table) -> Table:
    """`row_number` counts the rows, and `run_of_t` the restarts of t, unless the table has such a column."""
    if text == row_number(table):
        return Numbered(table)
    for name in table.names:
        if text == quoted(RUN_OF + name) and RUN_OF + name not in table.names:
            return Numbered(table, name)
    return table


def _column(name: str, table: Table) -> Expression:
    if name.strip() == ".":
        raise BasisfitError(
            'in noise=, a dot does not stand for the other columns. Name them, as in "varying(x, z)".'
        )
    try:
        return bind_column(Expression("text", name=name.strip()), table)
    except BasisfitError as error:
        raise BasisfitError(f"in noise=, {error}") from None


def _is_label(x: Expression, table: Table) -> bool:
    return x.operation == "column" and table.kind(x.name) == "label"


def _split(text: str, separator: str) -> list[str]:
    """At each separator that is outside brackets and backticks."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token == "(") - (token == ")")
        if token == separator and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]
