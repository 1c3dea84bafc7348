"""`basisfit predict`: a saved fit applied to a table, one chunk at a time."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, BinaryIO, NamedTuple

import click
import numpy as np

from basisfit.cli import options
from basisfit.cli.command import Command, option, repeatable
from basisfit.cli.output import check_outputs
from basisfit.core.files import replacing
from basisfit.data.columns import Column, Labels, Level, Times, level_text
from basisfit.data.table import Table, Wanted
from basisfit.errors import BasisfitError
from basisfit.fitted import Fit, load
from basisfit.present.tables import printable
from basisfit.result import intervals, prediction
from basisfit.result.curve import RowFunction
from basisfit.result.new_rows import inputs_only, row_chunks, wanted_from
from basisfit.result.scale import Scale, scale_of

Text = str | None

_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@＝＋－＠]")
_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
#: Endings that promise something other than plain text.
_NOT_TEXT = (".parquet", ".pq", ".xlsx", ".xls", ".ods", ".json", ".gz", ".zip", ".zst", ".bz2", ".xz")


OUTPUT = [
    option("--interval", "KIND", "Add bounds for the mean or a new observation."),
    option("--level", "P", "The interval's level; 0.95 by default.", default=0.95),
    click.Option(["--simultaneous"], is_flag=True, help="Bounds that hold the whole curve."),
    options.SCALE,
    repeatable("--keep", "COL", "Copy this column too."),
    click.Option(["--output", "-o"], metavar="F", help="Write to a file."),
]


@click.command(
    cls=Command,
    sections={"Output": OUTPUT, "New observations": options.WEIGHTS, "Reading": options.READING},
    epilog=options.FILE_HELP,
)
@click.argument("saved")
@click.argument("file")
def predict(
    saved: str,
    file: str,
    interval: Text,
    level: float,
    simultaneous: bool,
    scale: Text,
    keep: Sequence[str],
    output: Text,
    weights: Text,
    sigma: Text,
    **reading: Any,
) -> None:
    """Print, as CSV, what a saved fit predicts for each row.

    SAVED is a file from basisfit fit --save.
    """
    output = None if output == "-" else output
    interval = interval or ("mean" if simultaneous else None)
    if interval not in (None, "mean", "observation"):
        raise BasisfitError(f"--interval takes mean or observation, not {interval!r}.")
    if (weights or sigma) and interval != "observation":
        raise BasisfitError("--weights and --sigma describe new observations: add --interval observation.")
    if output is not None and output.lower().endswith(_NOT_TEXT):
        raise BasisfitError(
            f"-o writes plain text, which {output} should not hold. End the name in .csv or .tsv."
        )
    check_outputs({"-o": output}, file, saved)
    fit, asked = load(saved), _Asked(interval, level, simultaneous, weights, sigma)
    if not isinstance(fit, Fit):
        raise BasisfitError(
            f"{saved} holds a learned basis, not a fit. Fit its term in Python, and save that."
        )
    with options.opened(file, reading, fit.columns) as table:
        blocks = _blocks(fit, table, keep, asked, scale_of(fit, scale))
        destination = nullcontext(sys.stdout.buffer) if output is None else replacing(output)
        with destination as stream:
            _write(blocks, stream, "\t" if (output or "").lower().endswith(".tsv") else ",")


class _Asked(NamedTuple):
    """The interval that is wanted, if any."""

    interval: Text
    level: float
    simultaneous: bool
    weights: Text
    sigma: Text


def _blocks(
    fit: Fit, table: Table, keep: Sequence[str], asked: _Asked, scale: Scale
) -> Iterator[dict[str, Column]]:
    """The columns of the output, by name, for each chunk."""
    values: AbstractContextManager[RowFunction]
    if asked.interval is None:
        recipe, values, results = inputs_only(fit.recipe), prediction.checked_curve(fit, table), ["predicted"]
    else:
        table, recipe = intervals.interval_source(fit, table, asked.interval, asked.weights, asked.sigma)
        width = intervals.band_width(fit, table, asked.interval, asked.level, asked.simultaneous)
        values = intervals.bounds_function(fit, table, recipe, asked.interval, width, scale)
        results = ["predicted", "lower", "upper"]
    read = [name for name, _ in wanted_from(table, recipe)]
    also: Wanted = [(name, "label") for name in dict.fromkeys(map(table.find, keep)) if name not in read]
    for name, _ in also:
        table.keep_as_written(name)
        read.append(name)
    shown = [name for name in table.names if name in read]
    header: list[str] = []
    for name in map(as_text, [*shown, *results]):
        while name in header:
            name += "_"
        header.append(name)
    with values as function:
        for chunk, found in row_chunks(table, recipe, function, (len(results),), fit, also=also):
            columns = [chunk.columns[read.index(name)] for name in shown]
            found = found if asked.interval else scale.undone(found)
            yield dict(zip(header, [*columns, *found], strict=True))


def _write(blocks: Iterator[dict[str, Column]], stream: BinaryIO, separator: str) -> None:
    import polars as pl

    for number, block in enumerate(blocks):
        frame = pl.DataFrame({name: _series(column) for name, column in block.items()})
        # Through our own stream, so that a full disk or a closed pipe is an ordinary OSError.
        stream.write(frame.write_csv(include_header=number == 0, separator=separator).encode())
    stream.flush()


def _series(column: Column) -> Any:
    """What is missing is an empty cell."""
    import polars as pl

    if isinstance(column, Labels):
        levels = [as_text(_spelt(level, column)) for level in column.levels]
        return pl.Series([*levels, None], dtype=pl.String).gather(column.codes % (len(levels) + 1))
    if isinstance(column, Times):
        # Each is written as briefly as is exact, whichever chunk it falls in.
        texts = np.datetime_as_string(column.instants, "auto", "UTC" if column.zone else "naive")
        if column.zone:
            texts = np.where(np.strings.str_len(texts) == 10, np.strings.add(texts, "T00:00Z"), texts)
        return pl.Series(texts).replace("NaT", None)
    return pl.Series(column, nan_to_null=True)


def _spelt(level: Level, column: Labels) -> str:
    """A code such as 3.10 stays as it was written."""
    return column.written[level] if column.written and isinstance(level, float) else level_text(level)


def as_text(cell: str) -> str:
    """With an apostrophe before anything that a spreadsheet would take for a formula, and safe for a terminal."""
    shown = "".join(
        part if part in ("\t", "\n", "\r\n") else printable(part) for part in re.split("(\t|\r?\n)", cell)
    )
    return f"'{shown}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else shown
