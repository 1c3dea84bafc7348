"""The arguments that several commands share."""

import io
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from typing import Annotated, Any

import numpy as np
import typer

from basisfit.core.interrupts import listen
from basisfit.data.table import ReadOptions, Table
from basisfit.errors import BasisfitError
from basisfit.io import on_cluster, open_table, read
from basisfit.present.tables import printable


def _option(name: str, metavar: str, panel: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


def fitting_option(name: str, metavar: str, help: str) -> Any:
    return _option(name, metavar, "Fitting", help)


def reading_option(name: str, metavar: str, help: str) -> Any:
    return _option(name, metavar, "Reading", help)


def output_option(name: str, metavar: str, help: str) -> Any:
    return _option(name, metavar, "Output", help)


File = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help="Delimited text, Parquet or a workbook; a folder or glob; or - for stdin."
    ),
]
Weights = Annotated[
    str | None, fitting_option("--weights", "COL", "Relative weights, proportional to 1/variance.")
]
Noise = Annotated[str, fitting_option("--noise", "N", "independent, serial(t), varying(x) or cluster(id).")]
Sigma = Annotated[
    str | None,
    fitting_option("--sigma", "COL", "Each row's known standard deviation. Or a number, or sqrt(N)."),
]
SigmaX = Annotated[
    list[str] | None, fitting_option("--sigma-x", "COL", "That of an input, or INPUT=COL. Repeatable.")
]
Start = Annotated[
    list[str] | None, fitting_option("--start", "NAME=VALUE", "A parameter's value to try first. Repeatable.")
]
Bounds = Annotated[
    list[str] | None,
    fitting_option("--bounds", "NAME=LOW,HIGH", "Its limits; either may be empty. Repeatable."),
]
Sheet = Annotated[str | None, reading_option("--sheet", "S", "The sheet of a workbook.")]
Encoding = Annotated[str | None, reading_option("--encoding", "E", "The encoding of text that is not UTF-8.")]
DateFormat = Annotated[
    str | None, reading_option("--date-format", "F", "How dates are written, such as %d/%m/%Y.")
]
Decimal = Annotated[
    str | None, reading_option("--decimal", "MARK", "The decimal mark, . or , where the file leaves a doubt.")
]
Na = Annotated[
    list[str] | None, reading_option("--na", "MARK", "A mark for a missing value, or COL=MARK. Repeatable.")
]
Header = Annotated[int | None, reading_option("--header", "N", "The header's line, or 0 for none.")]
Century = Annotated[
    int | None, reading_option("--century", "YEAR", "The first year that two digits can stand for.")
]
Scale = Annotated[str | None, output_option("--scale", "S", "original, to undo a left side such as log(y).")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.", rich_help_panel="Output")]


@contextmanager
def opened(
    file: str, reading: Mapping[str, Any], expected: Iterable[str], scheduler: str | None = None
) -> Iterator[Table]:
    """The file as a table, given the command's arguments. Afterwards, its notes go to standard error."""
    given = {each.name: reading[each.name] for each in fields(ReadOptions)}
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


def by_input(given: list[str] | None) -> dict[str | None, str] | None:
    """--sigma-x as `sigma_x` takes it."""
    pairs = (text.rpartition("=") for text in given or ())
    return {name.strip() or None: value.strip() for name, _, value in pairs} or None


def _marks(given: list[str] | None) -> dict[str | None, list[str]] | None:
    marks: dict[str | None, list[str]] = {}
    for text in given or ():
        column, _, mark = text.rpartition("=")
        marks.setdefault(column or None, []).append(mark)
    return marks or None


def hints(start: list[str] | None, bounds: list[str] | None) -> dict[str, Any]:
    """The keywords of --start and --bounds. Each may list several parameters, as in a=1,b=2."""

    def named(texts: list[str] | None, flag: str, example: str) -> dict[str, list[float | None]]:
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


def tell(note: str) -> None:
    print(f"Note: {printable(note)}", file=sys.stderr)


def print_code(code: str) -> None:
    """In UTF-8, which compilers expect of a file, whatever the system's own encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")
    print(code.rstrip("\n"))


def print_json(value: Any) -> None:
    """Strict JSON: a number that is undefined or infinite is null."""
    print(json.dumps(_plain(value), allow_nan=False))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
