"""The arguments that several commands share."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from typing import Any

import click

from basisfit.cli.command import option, repeatable
from basisfit.cli.output import tell
from basisfit.core.interrupts import listen
from basisfit.data.table import ReadOptions, Table
from basisfit.errors import BasisfitError
from basisfit.io import on_cluster, open_table, read

FILE_HELP = "FILE is delimited text, Parquet or a workbook; a folder or glob; or - for standard input."
WEIGHTS = [
    option("--weights", "COL", "Relative weights, proportional to 1/variance."),
    option("--sigma", "COL", "Each row's known standard deviation. Or a number, or sqrt(N)."),
]
#: Those of both fit and compare. Each is the keyword of the same name, as `keywords` gives it.
FITTING = [
    *WEIGHTS,
    repeatable("--sigma-x", "COL", "That of an input, or INPUT=COL."),
    option("--noise", "N", "independent, serial(t), varying(x) or cluster(id).", default="auto"),
    option("--family", "F", "binomial, poisson, negbin or gamma."),
    option("--link", "L", "Such as probit, in place of logit or log."),
    option("--quantile", "Q", "Fit this quantile, such as 0.9, and not the mean.", type=float),
    repeatable("--start", "NAME=VALUE", "A parameter's value to try first."),
    repeatable("--bounds", "NAME=LOW,HIGH", "Its limits; either may be empty."),
]
READING = [
    option("--sheet", "S", "The sheet of a workbook."),
    option("--encoding", "E", "The encoding of text that is not UTF-8."),
    option("--date-format", "F", "How dates are written, such as %d/%m/%Y."),
    option("--decimal", "MARK", "The decimal mark, . or , where the file leaves a doubt."),
    repeatable("--na", "MARK", "A mark for a missing value, or COL=MARK."),
    option("--header", "N", "The header's line, or 0 for none.", type=int),
    option("--century", "YEAR", "The first year that two digits can stand for.", type=int),
]
SCALE = option("--scale", "S", "original, to undo a left side such as log(y); or link.")
JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print JSON.")
_READ_KEYWORDS = [each.name for each in fields(ReadOptions)]


def keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not for reading, as `bf.fit` takes them."""
    plain = {name: value for name, value in given.items() if name not in _READ_KEYWORDS}
    return plain | {"sigma_x": _by_input(given["sigma_x"]), **_hints(given["start"], given["bounds"])}


@contextmanager
def opened(
    file: str, reading: Mapping[str, Any], expected: Iterable[str], scheduler: str | None = None
) -> Iterator[Table]:
    """The file as a table, given the command's arguments. Afterwards, its notes go to standard error."""
    given = {name: reading[name] for name in _READ_KEYWORDS}
    given["na"] = _marks(given["na"])
    source: Any = read(file, **given)
    with (
        nullcontext(open_table(source, expected=expected))
        if scheduler is None
        else on_cluster(source, scheduler, expected)
    ) as table:
        listen()
        try:
            yield table
        finally:
            for note in table.notes:
                tell(note)


def _by_input(given: Sequence[str]) -> dict[str | None, str] | None:
    pairs = (text.rpartition("=") for text in given)
    return {name.strip() or None: value.strip() for name, _, value in pairs} or None


def _marks(given: Sequence[str]) -> dict[str | None, list[str]] | None:
    marks: dict[str | None, list[str]] = {}
    for text in given:
        column, _, mark = text.rpartition("=")
        marks.setdefault(column or None, []).append(mark)
    return marks or None


def _hints(start: Sequence[str], bounds: Sequence[str]) -> dict[str, Any]:
    """The keywords of --start and --bounds. Each may list several parameters, as in a=1,b=2."""

    def named(texts: Sequence[str], flag: str, example: str) -> dict[str, list[float | None]]:
        found = {}
        for text in re.split(r"[, ]+(?=[^,= ]+=)", " ".join(texts).strip()) if texts else ():
            name, _, values = text.rpartition("=")
            try:
                numbers = [
                    None if v.strip() in ("", "None") else float(v)
                    for v in re.split("[,:]", values.strip("() "))
                ]
            except ValueError:
                numbers = []
            if not name or len(numbers) != 1 + example.count(","):
                raise BasisfitError(f"cannot read {flag} {text}. Write it as {flag} {example}.")
            found[name.strip()] = numbers
        return found

    starts = {name: value for name, (value,) in named(start, "--start", "tau=2").items()}
    return {"start": starts or None, "bounds": named(bounds, "--bounds", "tau=0,10") or None}
