"""A delimited text file as a source. `finding` says where its table lies, and Polars splits its cells."""

import re
from collections.abc import Collection, Iterator, Sequence, Set
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from basisfit.core.threads import ahead
from basisfit.data.table import ReadOptions, distinct_names, listed
from basisfit.errors import BasisfitError
from basisfit.io.cells.numbers import decimal_shown
from basisfit.io.cells.shapes import cell_text
from basisfit.io.finding.outline import BODY_ROWS, Row, TableOutline, skipped_note
from basisfit.io.finding.separators import NONE, TAB, find_table
from basisfit.io.finding.strays import LEAST_WITNESSES, Strays
from basisfit.io.sources.source import Block, Source
from basisfit.io.sources.textfile import COMMENT_LINE, HEAD_BYTES, HEAD_LINES, TextFile, count

#: The share of a file that one task on a cluster reads.
PART_BYTES = 64 << 20

_WORD = re.compile(r"\w+")
_RAGGED: Any = {"missing_columns": "insert", "extra_columns": "ignore", "truncate_ragged_lines": True}
_read: Any = partial(pl.read_csv, has_header=False, **_RAGGED)
#: The rows of a block that hold something, the line of each, and the number of lines in the block.
_Rows = tuple[pl.DataFrame, np.ndarray, int]


class Delimited(Source):
    #: Its numbers are given with decimal points for its commas, to match the files beside it.
    swaps_marks = False

    def __init__(self, file: TextFile, options: ReadOptions, expected: Set[str]) -> None:
        self.file, self.is_sheet = file, isinstance(file.path, bytes)
        self.unit = "row" if self.is_sheet else "line"
        lines, self.is_short = file.head(max((options.header or 0) - 1, 0))
        if not any(map(str.strip, lines)) and options.header:
            raise BasisfitError(f"{file.label} ends before {self.unit} {options.header}. Correct --header.")
        try:
            if self.is_sheet:
                found = TAB, TableOutline(TAB.split(lines), expected, options, even=False), False
            else:
                found = find_table(lines, expected, options)
        except BasisfitError as error:
            raise BasisfitError(f"cannot read {file.label}: {error}") from None
        self.splitter, self.outline, self.comments = found
        outline, self.separator = self.outline, self.splitter.character
        if expected and not (outline.is_named or self.is_short or options.header is not None):
            self._refuse_late_header(expected, len(lines))
        self.names, renamed = distinct_names(outline.names)
        self.positions = dict(zip(self.names, outline.positions, strict=True))
        #: The position just past the last column. A cell there means that its row has slipped.
        self.spare = outline.positions[-1] + 1
        #: So may an empty one, if the last column can hold words or nothing, and rows end with it.
        ends = [row.cells[-1] for row in outline.data if len(row.cells) == self.spare and not self.is_sheet]
        self.ends_loosely = "" in ends or (ends and self.spare - 1 not in outline.shape.valued)
        above = [line for line in lines[: outline.start - 1] if not (self.comments and line.startswith("#"))]
        self.strays = Strays(outline, above)
        if heading := self.strays.heading(outline.data):
            outline.skipped += heading
            outline.data = outline.data[len(heading) :]
            outline.start = outline.data[0].line
        strays = self._without_strays("\n".join(lines[outline.start - 1 :]).encode(), outline.start)[1]
        strays += self.strays.footer(reversed(outline.data)) if self.is_short else []
        dropped = {row.line for row in strays}
        outline.data = [row for row in outline.data if row.line not in dropped]
        self.notes = [skipped_note(outline.skipped, self.unit, "above the data")] if outline.skipped else []
        if options.header and options.header > 1:
            self.notes.append(f"skipped what is above {self.unit} {options.header}")
        if not outline.header:
            self.notes.append(f"found no header, so the columns are called {listed(self.names)}")
        self.notes += renamed
        self.has_labels = any(c[:1].isalpha() for row in outline.data[:9] for c in row.cells[: self.spare])
        self.numeric = [column for column, kind in outline.shape.valued.items() if kind == "number"]
        cells = [row[column] for row in outline.data[:BODY_ROWS] for column in self.numeric[:100]]
        self.decimal = options.decimal or decimal_shown(pl.Series(cells, dtype=pl.String))

    def head(self, name: str) -> list[str]:
        position = self.positions[name]
        cells = pl.Series([row[position] for row in self.outline.data], dtype=pl.String)
        return self._marked(cells, position).to_list()

    def split(self) -> Sequence[Source]:
        files, light = self.file.split(PART_BYTES), copy(self.outline)
        parts = [copy(self) for _ in files]
        light.data = []
        for part, file in zip(parts, files, strict=True):
            part.file, part.outline = file, light
        return parts

    def blocks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Block]:
        if absent := [name for name in names if name not in self.positions]:
            raise BasisfitError(f"{self.file.label} has no column {absent[0]!r}, only {listed(self.names)}.")
        floats = {self.positions[name] for name in numbers if not self.swaps_marks}
        blocks = self._blocks([self.positions[name] for name in names], floats)
        return blocks if self.is_short else ahead(blocks)

    def _blocks(self, wanted: list[int], floats: set[int]) -> Iterator[Block]:
        above = 0 if self.file.start else self.outline.start - 1
        texts = self.file.blocks(above)
        # Decoding goes on while Polars parses.
        for data, is_last in texts if self.is_short else ahead(texts):
            notes = []
            if self.comments and b"#" in data:
                self._refuse_reordered(data, above)
                data, found = COMMENT_LINE.subn(b"", data)
                notes += [f"skipped the lines among the data of {self.file.label} that start with #"][:found]
            data, footer = self._without_footer(data) if is_last else (data, [])
            data, strays = self._without_strays(data)
            for rows, where in ((strays, "among the data"), (footer, "below the data")):
                if rows:
                    rows = [replace(row, line=self.file.lines_before() + above + row.line) for row in rows]
                    notes.append(skipped_note(rows, self.unit, where))
            frame, lines, length = self._rows(data, above, wanted, floats)
            columns = [self._marked(frame[str(position)], position) for position in wanted]
            yield Block(columns, len(lines), partial(self._place, lines), notes)
            above += length

    def _place(self, lines: np.ndarray, row: int) -> str:
        return f"{self.unit} {lines[row]} of {self.file.label}"

    def _marked(self, cells: pl.Series, position: int) -> pl.Series:
        swaps = self.swaps_marks and position in self.numeric
        return cells.str.replace_many([".", ","], [",", "."]) if swaps else cells

    def _refuse_late_header(self, expected: Set[str], seen: int) -> None:
        text = next(self.file.blocks(seen), (b"", True))[0].decode().lower()
        words = [re.compile(rf"(?<!\w){re.escape(name)}(?!\w)").search for name in expected]
        lines = text.split("\n") if all(name in text for name in expected) else ()
        if late := next((n for n, line in enumerate(lines, seen + 1) if all(w(line) for w in words)), 0):
            raise BasisfitError(
                f"the header of {self.file.label} seems to be {self.unit} {late}, past the limit of {HEAD_LINES:,} "
                f"lines and {HEAD_BYTES >> 10} kB for a preamble. Give --header {late} (header= in bf.read)."
            )

    def _refuse_reordered(self, data: bytes, above: int) -> None:
        """A restarted log may have its header behind #, with the columns in another order."""
        names = _WORD.findall(" ".join(self.outline.header.cells)) if self.outline.header else []
        for comment in COMMENT_LINE.finditer(data):
            if (words := _WORD.findall(comment[0].decode())) != names and sorted(words) == sorted(names):
                fault = "puts the columns in another order. Save the rows from there on as a second file"
                raise self._refusal(data, above, data.count(b"\n", 0, comment.start()), fault)

    def _row(self, line: str, number: int) -> Row:
        return self.splitter.split([line], number)[0]

    def _without_footer(self, data: bytes) -> tuple[bytes, list[Row]]:
        has_end, data = data.endswith(b"\n"), data.rstrip(b"\n") + b"\n"
        tail = data[-(1 << 16) :].split(b"\n")[len(data) > 1 << 16 :]

        def rows() -> Iterator[Row]:
            return (self._row(line.decode(), -back) for back, line in enumerate(reversed(tail)))

        footer = self.strays.footer(rows())
        if not footer and not has_end and (latest := list(islice(rows(), 1, 3 * LEAST_WITNESSES))):
            footer = latest[:1] * self.strays.is_cut_short(latest[0], latest[1:])
        if not footer:
            return data, []
        last, cut = data.count(b"\n") + 1, len(data) - len(b"\n".join(tail[footer[0].line - 1 :]))
        return data[:cut], [replace(row, line=last + row.line) for row in footer]

    def _without_strays(self, data: bytes, first: int = 1) -> tuple[bytes, list[Row]]:
        """Their lines are left empty. Few blocks have any, so the cheaper tests come first."""
        pattern, highest = self.strays.pattern, np.frombuffer(data, np.uint8).max(initial=0)
        may_hold = any(letter <= highest and letter in data for letter in self.strays.letters)
        if not may_hold or not pl.select((text := _whole(data)).str.contains(pattern)).item():
            return data, []
        lines, rows = pl.select(text.str.split("\n").explode()).to_series(), []
        suspects = lines.str.contains(pattern) & (lines.str.count_matches('"', literal=True) % 2 == 0)
        for index, line in zip(suspects.arg_true(), lines.filter(suspects), strict=True):
            if self.strays.includes(row := self._row(line, index + first), line.strip()):
                rows.append(row)
        return lines.scatter([row.line - first for row in rows], "").str.join("\n").item().encode(), rows

    def _rows(self, data: bytes, above: int, wanted: list[int], floats: set[int]) -> _Rows:
        has_quotes = not self.splitter.cell and b'"' in data
        if has_quotes:
            data, has_quotes = self._tidy_quotes(data)
        try:
            frame = self._cells(data, sorted(set(wanted)) or self.outline.positions[:1], floats, has_quotes)
            length = count(data, "\n") if has_quotes else frame.height
            lines = np.arange(above + 1, above + 1 + frame.height)
            # The other columns matter only where a row may be empty or may span lines.
            whole = frame
            if length > frame.height or _is_empty(frame).any():
                whole = self._cells(data, list(range(self.spare)), set(), has_quotes)
        except pl.exceptions.PolarsError:
            odd = (i for i, line in enumerate(data.split(b"\n")) if line.count(b'"') % 2)
            fault = "has quotes that do not pair up. Close them, or double those in a cell"
            raise self._refusal(data, above, next(odd, 0), fault) from None
        if length > frame.height:
            counts = pl.col(pl.String).str.count_matches("\n")
            breaks = whole.select(pl.sum_horizontal(counts)).to_series().to_numpy()
            lines += np.cumsum(breaks, dtype=np.int64) - breaks
        spare = frame[str(self.spare)]
        slipped = np.zeros(frame.height, bool) if self.is_sheet else ~_is_empty(spare.to_frame())
        if self.splitter.cell and not self.has_labels:  # A word can then be only a remark on its row.
            slipped &= ~spare.str.contains(r"^\pL{4}").fill_null(False).to_numpy()
        fault = f"has more cells than the {len(self.names)} columns. Put quotes round a cell with a separator"
        kept = None if whole is frame else ~_is_empty(whole)
        if self.splitter.cell and not slipped.any():
            slipped = frame["short"].to_numpy()
            fault = f"has fewer cells than the {len(self.names)} columns. Write NA for a missing value"
        if slipped.any():
            raise self._refusal(data, above, int(lines[slipped.argmax()]) - above - 1, fault)
        if self.ends_loosely and self.spare < 500 and (index := self._overrun(data)) is not None:
            raise self._refusal(data, above, index, fault)
        if kept is not None:
            frame, lines = frame.filter(kept), lines[kept]
        return frame, lines, length

    def _overrun(self, data: bytes) -> int | None:
        """The first line like 2,1,800, under x,y,note: digits have pushed its empty last cell out."""
        mark = self.splitter.character or NONE.character
        if not _has_pair(data, f"{mark}\n"):
            return None
        line = rf'(?m)^(?:(?:"[^"\n]*"|[^"\n{mark}]*)[{mark}]){{{self.spare - 1}}}[0-9.]+[{mark}]$'
        start = pl.select(_whole(data).str.find(line)).item()
        return start and data.count(b"\n", 0, start)

    def _tidy_quotes(self, data: bytes) -> tuple[bytes, bool]:
        """The block without padding outside quotes, and whether they enclose cells or only mean inches."""
        mark = self.splitter.character.encode()
        if b" " in data and (_has_pair(data, ' "') or _has_pair(data, '" ')):
            edge = re.escape(mark)
            data = re.sub(rb'(?m)(?:^|(?<=%b)) +"' % edge, b'"', data)
            data = re.sub(rb'(?m)" +(?=%b|$)' % edge, b'"', data)
        return data, data.startswith(b'"') or mark + b'"' in data or b'\n"' in data

    def _cells(self, data: bytes, columns: list[int], floats: set[int], has_quotes: bool) -> pl.DataFrame:
        """These columns and the spare one, named by position, with a row for each record."""
        columns = [*columns, self.spare]
        if self.splitter.cell:
            line, cells = pl.col("0"), pl.col("0").list
            lines = _read(data, separator=NONE.character, quote_char=None, schema={"0": pl.String})
            picked = {str(c): cells.get(c, null_on_oob=True).str.strip_chars('" ') for c in columns}
            short = cells.len().is_between(1, self.spare - 1).fill_null(False)
            return lines.select(line.str.extract_all(self.splitter.cell)).select(**picked, short=short)
        texts = {str(c): pl.String for c in range(self.spare + 1)}
        read = partial(_read, data, separator=self.splitter.character, quote_char='"' if has_quotes else None)
        with suppress(pl.exceptions.ComputeError):  # A cell that is no plain number must be read as text.
            return read(columns=columns, schema=texts | {str(c): pl.Float64 for c in (*floats, self.spare)})
        return read(columns=columns, schema=texts)

    def _refusal(self, data: bytes, above: int, index: int, fault: str) -> BasisfitError:
        text = data.split(b"\n", index + 1)[index].decode().strip()
        line = self.file.lines_before() + above + index + 1
        return BasisfitError(f"{self.unit} {line} of {self.file.label}, {cell_text(text)}, {fault}.")


def _has_pair(data: bytes, pair: str) -> bool:
    """pair in data, for two ASCII characters, several times as fast."""
    code = int.from_bytes(pair.encode(), "little")
    return any(code in np.frombuffer(data, "<u2", (len(data) - i) // 2, i) for i in (0, 1) if data)


def _whole(data: bytes) -> pl.Expr:
    return pl.lit(pl.Series([data]).cast(pl.String))


def _is_empty(frame: pl.DataFrame) -> np.ndarray:
    """Which rows have nothing but spaces."""
    empty = np.ones(frame.height, bool)
    for column in sorted(frame.iter_columns(), key=lambda column: column.dtype == pl.String):
        if column.dtype != pl.Boolean and column.null_count() < frame.height and empty.any():
            filled = column.str.strip_chars().replace("", None) if column.dtype == pl.String else column
            empty &= filled.is_null().to_numpy() if filled.has_nulls() else np.zeros_like(empty)
    return empty
