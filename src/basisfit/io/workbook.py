"""One sheet of a workbook as a source. fastexcel reads the cells, and `layout` finds the table among them."""

import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import fastexcel
import numpy as np
import polars as pl

from basisfit.data.table import listed
from basisfit.errors import BasisfitError
from basisfit.io.layout import HEAD_ROWS, Row, find_layout, skipped_note
from basisfit.io.memory import distinct_names
from basisfit.io.settling import Hints
from basisfit.io.source import Block, Places, Source

MAX_UNPACKED_BYTES = 256 << 20
#: The reader holds every cell from A1 to the furthest one in use, empty or not.
MAX_CELLS = 20_000_000
_HEAD_CELLS = 200_000


class Sheet(Source):
    rows: int

    def __init__(self, cells: pl.DataFrame, label: str, hints: Hints) -> None:
        self.label, self.hints = label, replace(hints, from_file=True)
        lines = np.flatnonzero(cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()) + 1
        cells = cells[lines - 1]

        def rows(span: slice) -> list[Row]:
            records = cells[span].fill_null("").iter_rows()
            return [Row(line, record) for line, record in zip(lines[span].tolist(), records, strict=True)]

        layout = find_layout(rows(slice(min(HEAD_ROWS, max(_HEAD_CELLS // cells.width, 10)))), "row")
        footer = layout.footer(row for row in reversed(rows(slice(-50, None))) if row.line >= layout.start)
        body = slice(int(np.searchsorted(lines, layout.start)), len(lines) - len(footer))
        self.names, renamed = distinct_names(layout.names)
        self.columns = {
            n: cells.to_series(p)[body] for n, p in zip(self.names, layout.positions, strict=True)
        }
        self.rows, self.places = len(lines[body]), Places.of(lines[body], "row", label)
        self.aliases = {alias: self.names[index] for alias, index in layout.aliases.items()}
        self.notes = [
            *layout.notes,
            *renamed,
            *([skipped_note(footer, "row", "below the data")] if footer else []),
        ]
        self.has_table = bool(layout.valued) and len(self.names) > 1 and self.rows > 1

    def blocks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Block]:
        yield Block([self.columns[name] for name in names], self.rows, self.places)


def open_sheet(path: str, label: str, sheet: str | int | None, hints: Hints) -> Sheet:
    """The sheet with this name or number, or else the first that holds a table of numbers."""
    try:
        if zipfile.is_zipfile(path):
            _check_size(path, label)
        with open(path, "rb") as file:  # Given a path, the reader would go by its extension.
            book = fastexcel.read_excel(file.read())
        titles, found = book.sheet_names, []
        for title in titles if sheet is None else [_title(titles, sheet, label)]:
            if (cells := _cells(book, title)) is not None:
                found.append((title, Sheet(cells, f"sheet {title!r} of {label}", hints)))
                if found[-1][1].has_table:
                    break
    except (
        fastexcel.FastExcelError,
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        RuntimeError,
    ) as error:
        reason = str(error).partition("\n")[0]
        raise BasisfitError(
            f"cannot read {label} as a workbook ({reason}). Save it as .xlsx or CSV."
        ) from None
    if not found:
        raise BasisfitError(f"cannot read {label}: {'it' if sheet is None else f'sheet {sheet!r}'} is empty.")
    title, chosen = found[-1] if found[-1][1].has_table else found[0]
    if sheet is None and len(titles) > 1:
        others = listed([other for other in titles if other != title])
        chosen.notes = [f"used sheet {title!r}; --sheet picks another: {others}", *chosen.notes]
    return chosen


def _title(titles: list[str], sheet: str | int, label: str) -> str:
    if isinstance(sheet, str):
        matches = [title for title in titles if title.strip().casefold() == sheet.strip().casefold()]
        if matches:
            return sheet if sheet in matches else matches[0]
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(titles):
        return titles[int(sheet) - 1]
    raise BasisfitError(
        f"{label} has no sheet {sheet!r}. Give a name, or a number counting from 1. "
        f"The sheets are: {listed(titles)}."
    )


def _cells(book: fastexcel.ExcelReader, title: str) -> pl.DataFrame | None:
    """Every cell as text, with numbers in full and null for an empty cell."""
    texts, floats, truths = (
        book.load_sheet(title, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
        for dtype in ("string", "float", "boolean")
    )
    columns = []
    for text, number, truth in zip(texts, floats, truths, strict=True):
        # As text the reader rounds numbers, and as floats it also parses text. Only numbers give booleans.
        is_number = (truth.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()).fill_null(False)
        # The exponent keeps 1.234 from being taken for a thousand and more.
        exact = (
            number.cast(pl.String).str.strip_suffix(".0").str.replace(r"^(-?[1-9]\d{0,2}\.\d{3})$", "${1}e0")
        )
        columns.append(exact.zip_with(is_number, text.str.strip_chars().replace("", None)).alias(text.name))
    return pl.DataFrame(columns) if any(column.count() for column in columns) else None


def _check_size(path: str, label: str) -> None:
    with zipfile.ZipFile(path) as archive:
        if not any(name.startswith("xl/") for name in archive.namelist()):
            raise BasisfitError(f"{label} is a zip archive, not a workbook. Unpack it first.")
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
            raise BasisfitError(
                f"{label} unpacks to {size >> 20:,} MB, and the limit is {MAX_UNPACKED_BYTES >> 20} MB. "
                "Save the sheet as CSV."
            )
        for member in archive.infolist():
            with archive.open(member) as file:
                xml = file.read(member.file_size + 1)  # A false size then fails the checksum.
            if b"sheetData" not in xml:
                continue
            letters = max(
                set(re.findall(rb""" r=["']([A-Z]+)""", xml)), key=lambda s: (len(s), s), default=b"A"
            )
            height = max(map(int, set(re.findall(rb""" r=["'][A-Z]*(\d{1,12})""", xml))), default=1)
            width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters[:9])))
            if height * width > MAX_CELLS:
                raise BasisfitError(
                    f"a sheet of {label} reaches row {height:,} and column {letters[:9].decode()}, beyond the "
                    f"limit of {MAX_CELLS:,} cells. Delete stray cells, or save it as CSV."
                )
