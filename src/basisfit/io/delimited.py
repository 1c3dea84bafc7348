"""Delimited text files as a source. `separators` and `layout` find the table, and Polars splits its cells."""

import re
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import polars as pl

from basisfit.data.table import listed
from basisfit.errors import BasisfitError
from basisfit.io.layout import BODY_ROWS, HEAD_ROWS, Row, skipped_note
from basisfit.io.memory import distinct_names
from basisfit.io.separators import NONE, find_table
from basisfit.io.settling import Hints
from basisfit.io.source import Block, Places, Source
from basisfit.io.spelling import quoted
from basisfit.io.textfile import COMMENT_LINE, TextFile

#: The share of a file that one task on a cluster reads.
PART_BYTES = 64 << 20


class Delimited(Source):
    def __init__(self, file: TextFile, hints: Hints) -> None:
        self.file = file
        lines, self.is_short = file.head(HEAD_ROWS)
        try:
            self.separator, self.layout, self.comments = find_table(lines)
        except BasisfitError as error:
            raise BasisfitError(f"cannot read {file.label}: {error}") from None
        layout = self.layout
        self.names, renamed = distinct_names(layout.names)
        self.positions = dict(zip(self.names, layout.positions, strict=True))
        #: The position just past the last column. A cell there means that its row has slipped.
        self.spare = layout.positions[-1] + 1
        self.notes = (*layout.notes, *renamed)
        self.aliases = {alias: self.names[index] for alias, index in layout.aliases.items()}
        numbers = [column for column, kind in layout.valued.items() if kind == "number"][:100]
        neighbours = [row[column] for row in layout.data[:BODY_ROWS] for column in numbers]
        self.hints = replace(hints, from_file=True, separator=self.separator.character, neighbours=neighbours)

    def head(self, name: str) -> list[str]:
        rows = self.layout.data
        footer = self.layout.footer(reversed(rows)) if self.is_short else []
        return [row[self.positions[name]] for row in rows[: len(rows) - len(footer)]]

    def split(self) -> Sequence[Source]:
        parts = []
        for file in self.file.split(PART_BYTES):
            parts.append(part := copy(self))
            part.file, part.hints = file, Hints()
            if file.stop is not None:  # Only the last part looks for a footer, and needs these rows.
                part.layout = replace(self.layout, data=[])
        return parts

    def blocks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Block]:
        if absent := [name for name in names if name not in self.positions]:
            raise BasisfitError(
                f"{self.file.label} has no column {absent[0]!r}. Its columns are: {listed(self.names)}."
            )
        wanted = [self.positions[name] for name in names]
        floats = {self.positions[name] for name in numbers}
        above = 0 if self.file.start else self.layout.start - 1
        for data, is_last in self.file.blocks(above):
            self.file.check(data, above)
            notes = []
            if self.comments and b"#" in data:
                data, count = COMMENT_LINE.subn(b"", data)
                notes += [f"skipped the lines among the data of {self.file.label} that start with #"] * (
                    count > 0
                )
            if is_last:
                data, footer = self._without_footer(data, above)
                notes += [skipped_note(footer, "line", "below the data")] if footer else []
            frame, lines, length = self._rows(data, above, wanted, floats)
            places = Places.of(lines, "line", self.file.label)
            yield Block([frame[str(position)] for position in wanted], len(lines), places, notes)
            above += length

    def _without_footer(self, data: bytes, above: int) -> tuple[bytes, list[Row]]:
        data = data.rstrip(b"\r\n\x1a") + b"\n"  # DOS programs end a file with Ctrl-Z.
        tail = data[-(1 << 16) :].split(b"\n")[len(data) > 1 << 16 :]
        rows = (
            self.separator.split([line.decode().rstrip("\r")], first=-back)[0]
            for back, line in enumerate(reversed(tail))
        )
        if not (footer := self.layout.footer(rows)):
            return data, []
        last = self.file.lines_before() + above + data.count(b"\n") + 1
        cut = len(data) - len(b"\n".join(tail[footer[0].line - 1 :]))
        return data[:cut], [replace(row, line=last + row.line) for row in footer]

    def _rows(
        self, data: bytes, above: int, wanted: list[int], floats: set[int]
    ) -> tuple[pl.DataFrame, np.ndarray, int]:
        """The rows that hold something, the line of each, and the number of lines in the block."""
        everything = list(range(self.spare))
        has_quotes = not self.separator.cell and b'"' in data
        if has_quotes:
            data, has_quotes = self._tidy_quotes(data)
        try:
            frame = self._cells(data, sorted(set(wanted)) or self.layout.positions[:1], floats, has_quotes)
            length = data.count(b"\n") if has_quotes else frame.height
            lines = np.arange(above + 1, above + 1 + frame.height)
            # The other columns matter only where a row may be empty or may span lines.
            whole = frame
            if length > frame.height or _is_empty(frame).any():
                whole = self._cells(data, everything, set(), has_quotes)
        except pl.exceptions.PolarsError:
            odd = (i for i, line in enumerate(data.split(b"\n")) if line.count(b'"') % 2)
            raise self._refusal(
                data,
                above,
                next(odd, 0),
                "has quotes that do not pair up. Close them, or double those in a cell",
            ) from None
        if length > frame.height:
            breaks = whole.select(pl.sum_horizontal(pl.all().str.count_matches("\n"))).to_series().to_numpy()
            lines += np.cumsum(breaks, dtype=np.int64) - breaks
        slipped = ~_is_empty(frame.select(str(self.spare)))
        fault = f"has more cells than the {len(self.names)} columns. Put quotes round a cell with a separator"
        kept = None if whole is frame else ~_is_empty(whole)
        if self.separator.cell and not slipped.any():
            slipped = frame["short"]
            fault = f"has fewer cells than the {len(self.names)} columns. Write NA for a missing value"
        if slipped.any():
            raise self._refusal(data, above, int(lines[slipped.arg_true()[0]]) - above - 1, fault)
        if kept is not None:
            frame, lines = frame.filter(kept), lines[kept.to_numpy()]
        return frame, lines, length

    def _tidy_quotes(self, data: bytes) -> tuple[bytes, bool]:
        """The block without padding outside quotes, and whether they enclose cells or only mean inches."""
        mark = self.separator.character.encode()
        if b' "' in data or b'" ' in data:
            edge = re.escape(mark)
            data = re.sub(rb'(?m)(?:^|(?<=%b)) +"' % edge, b'"', data)
            data = re.sub(rb'(?m)" +(?=%b|\r?$)' % edge, b'"', data)
        return data, data.startswith(b'"') or mark + b'"' in data or b'\n"' in data

    def _cells(self, data: bytes, columns: list[int], floats: set[int], has_quotes: bool) -> pl.DataFrame:
        """These columns and the spare one, named by position, with a row for each record."""
        if self.separator.cell:
            line = pl.col("0").str.strip_chars_end("\r")
            split = _read(data, NONE.character, 1, [0], set(), False).select(
                line.str.extract_all(self.separator.cell)
            )
            cells = pl.col("0").list
            return split.select(
                *(
                    cells.get(c, null_on_oob=True).str.strip_chars('" ').alias(str(c))
                    for c in [*columns, self.spare]
                ),
                short=cells.len().is_between(1, self.spare - 1).fill_null(False),
            )
        arguments = data, self.separator.character, self.spare + 1, [*columns, self.spare]
        if floats:
            try:
                return _read(*arguments, floats, has_quotes)
            except pl.exceptions.ComputeError:
                pass  # Some cell is not a plain number. As text it can be mended or reported.
        return _read(*arguments, set(), has_quotes)

    def _refusal(self, data: bytes, above: int, index: int, fault: str) -> BasisfitError:
        text = data.split(b"\n", index + 1)[index].decode().strip()
        line = self.file.lines_before() + above + index + 1
        return BasisfitError(f"line {line} of {self.file.label}, {quoted(text)}, {fault}.")


class Concatenated(Source):
    """Files one after another, with their columns matched by name. The first one names the columns."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts = parts
        first = parts[0]
        self.names, self.notes, self.aliases, self.hints = (
            first.names,
            first.notes,
            first.aliases,
            first.hints,
        )

    def head(self, name: str) -> list[str]:
        return self.parts[0].head(name)

    def blocks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Block]:
        for part in self.parts:
            yield from part.blocks(names, numbers)

    def split(self) -> Sequence[Source]:
        return [piece for part in self.parts for piece in part.split()]


def _read(
    data: bytes, separator: str, width: int, columns: list[int], floats: set[int], has_quotes: bool
) -> pl.DataFrame:
    return pl.read_csv(
        data,
        has_header=False,
        separator=separator,
        quote_char='"' if has_quotes else None,
        schema={str(c): pl.Float64 if c in floats else pl.String for c in range(width)},
        columns=columns,
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
    )


def _is_empty(frame: pl.DataFrame) -> pl.Series:
    """Which rows have nothing but spaces."""
    empty = pl.Series([True]).new_from_index(0, frame.height)
    for column in sorted(frame.iter_columns(), key=lambda column: column.dtype == pl.String):
        if column.dtype != pl.Boolean and column.null_count() < frame.height and empty.any():
            empty &= (
                column.str.strip_chars().fill_null("") == ""
                if column.dtype == pl.String
                else column.is_null()
            )
    return empty
