"""A sheet of a workbook as a source. fastexcel reads its cells, which are then read as a text file's are."""

import re
import zipfile
import zlib
from collections.abc import Set

import fastexcel
import numpy as np
import polars as pl

from basisfit.data.table import ReadOptions, folded, listed
from basisfit.errors import BasisfitError
from basisfit.io.sources.archive import Merge, unpacked
from basisfit.io.sources.delimited import Delimited
from basisfit.io.sources.textfile import TextFile

_FAULTS = (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, SyntaxError)
#: The dates that the reader makes of cells in a format such as hh:mm or [h]:mm:ss.
_NO_DATE = r"^(?:1899|190[0-2]|1904)-\d\d-\d\d \d"


def open_sheet(path: str, label: str, options: ReadOptions, expected: Set[str]) -> Delimited:
    """The sheet that was asked for, or else the first visible one with the expected names or a table."""
    sheet, ranked = options.sheet, []
    try:
        with open(path, "rb") as file:  # Given a path, the reader would go by its extension.
            content, merges = unpacked(file.read(), label)
        titles = (book := fastexcel.read_excel(content)).sheet_names
        for title in titles if sheet is None else [_title(titles, sheet, label)]:
            visible, text = _text(book, title, merges.get(title, []))
            if re.search(rb"\S", text) and text.count(b"\n") >= (options.header or 0):
                source = Delimited(TextFile(text, f"sheet {title!r} of {label}"), options, expected)
                outline = source.outline
                has_table = bool(outline.shape.valued) and len(outline.names) > 1 < len(outline.data)
                ranked.append(((visible, outline.is_named or not expected, has_table), title, source))
                if all(ranked[-1][0]):
                    break
    except (fastexcel.FastExcelError, *_FAULTS) as error:
        reason = str(error).partition("\n")[0]
        raise BasisfitError(f"cannot read {label} as a workbook ({reason}). Save it as CSV.") from None
    if not ranked:
        raise BasisfitError(f"cannot read {label}: {'it' if sheet is None else f'sheet {sheet!r}'} is empty.")
    _, title, chosen = max(ranked, key=lambda entry: entry[0])
    if sheet is None and len(titles) > 1:
        others = listed([other for other in titles if other != title])
        chosen.notes = [f"used sheet {title!r}; --sheet picks another: {others}", *chosen.notes]
    return chosen


def _title(titles: list[str], sheet: str | int, label: str) -> str:
    if matches := [title for title in titles if isinstance(sheet, str) and folded(title) == folded(sheet)]:
        return str(sheet) if sheet in matches else matches[0]
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(titles):
        return titles[int(sheet) - 1]
    raise BasisfitError(f"{label} has no sheet {sheet!r}. Give a number from 1, or one of: {listed(titles)}.")


def _text(book: fastexcel.ExcelReader, title: str, merges: list[Merge]) -> tuple[bool, bytes]:
    """Whether the sheet is visible, and its cells between tabs, with numbers in full and a row on each line."""

    def load(dtype: fastexcel.DType) -> fastexcel.ExcelSheet:
        return book.load_sheet(title, header_row=None, skip_rows=0, dtypes=dtype)

    sheet, columns, durations = load("string"), [], None
    frames = (each.to_polars() for each in (sheet, load("float"), load("boolean")))
    for text, number, truth in zip(*frames, strict=True):
        # As text the reader rounds numbers, and as floats it also parses text. Only numbers give booleans.
        is_number = (truth.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()).fill_null(False)
        # The exponent keeps 1.234 from being taken for a thousand and more.
        exact = number.cast(pl.String).str.strip_suffix(".0")
        exact = exact.str.replace(r"^(-?[1-9]\d{0,2}\.\d{3})$", "${1}e0")
        cells = exact.zip_with(is_number, text.str.replace_all(r"[\r\n]+", " ").str.strip_chars())
        dateless = text.str.contains(_NO_DATE).fill_null(False)
        if 2 * dateless.sum() > text.str.contains(r"^\d{4}-\d\d-\d\d \d").sum():
            durations = load("duration").to_polars() if durations is None else durations
            cells = _clock(durations[text.name]).zip_with(dateless, cells)
        columns.append(cells.replace("", None).alias(text.name))
    for index, info in enumerate(sheet.selected_columns if merges else ()):
        rows = np.arange(sheet.height)
        for _, top, bottom in (merge for merge in merges if merge[0] == info.absolute_index):
            rows[top:bottom] = top
        columns[index] = columns[index].gather(rows)
    table = pl.DataFrame(columns).write_csv(include_header=False, separator="\t")
    return sheet.visible == "visible", table.encode()


def _clock(durations: pl.Series) -> pl.Series:
    ticks = pl.lit(durations.dt.total_milliseconds())
    rest = (ticks.abs() % 3_600_000).cast(pl.Datetime("ms")).dt.strftime(":%M:%S%.f")
    sign = pl.when(ticks < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    return pl.select(pl.concat_str(sign, ticks.abs() // 3_600_000, rest)).to_series()
