"""The arguments that several commands share."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any

import numpy as np
import typer

from basisfit.core.interrupts import listen
from basisfit.data.table import Table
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
Sigma = Annotated[str | None, fitting_option("--sigma", "COL", "Each row's known standard deviation.")]
Sheet = Annotated[str | None, reading_option("--sheet", "S", "The sheet of a workbook.")]
Encoding = Annotated[str | None, reading_option("--encoding", "E", "The encoding of text that is not UTF-8.")]
DateFormat = Annotated[
    str | None, reading_option("--date-format", "F", "How dates are written, such as %d/%m/%Y.")
]
Decimal = Annotated[
    str | None, reading_option("--decimal", "MARK", "The decimal mark, . or , where the file leaves a doubt.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.", rich_help_panel="Output")]


@contextmanager
def opened(
    file: str,
    sheet: str | None,
    encoding: str | None,
    date_format: str | None,
    decimal: str | None,
    scheduler: str | None = None,
) -> Iterator[Table]:
    """The file as a table. Afterwards, what reading it skipped or assumed goes to standard error."""
    source = read(file, sheet=sheet, encoding=encoding, date_format=date_format, decimal=decimal)
    with nullcontext(open_table(source)) if scheduler is None else on_cluster(source, scheduler) as table:
        listen()
        try:
            yield table
        finally:
            for note in table.notes:
                tell(note)


def tell(note: str) -> None:
    print(f"Note: {printable(note)}", file=sys.stderr)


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
