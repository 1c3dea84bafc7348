"""Columns of text as numbers, dates or labels, once their spelling is settled. Polars does the parsing.

A parser is a small value that can be sent to a worker. It raises RowError at the first bad cell.
"""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from basisfit.core.arrays import Vector
from basisfit.data.columns import Column, Labels, Level, Times
from basisfit.data.table import RowError
from basisfit.errors import BasisfitError
from basisfit.io.series import polars_labels
from basisfit.io.spelling import (
    CURRENCY,
    MISSING,
    MISSING_LABELS,
    Order,
    date_format,
    number_pattern,
    quoted,
    written_zone,
)
from basisfit.io.stored import relabelled

Parser = Callable[[pl.Series], Column]
TRUTH = {"true": True, "false": False}


@dataclass(frozen=True)
class NumberParser:
    name: str
    decimal: str = "."
    #: The column holds true and false, which count as 1 and 0.
    truths: bool = False

    def __call__(self, cells: pl.Series) -> Vector:
        values, bad = self.attempt(cells)
        if len(bad):
            raise RowError(
                bad[0],
                f"{{row}}: column {self.name!r} holds {quoted(cells[bad[0]])}, which is not a number"
                f"{' with a decimal comma' * (self.decimal == ',')}. Correct or empty the cell. "
                f"If the column holds categories, write factor({_in_model(self.name)}) as a term of its own.",
            )
        return values.to_numpy()

    def attempt(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The values, and the positions of the bad cells."""
        plain = cells.str.strip_chars()
        if self.truths:
            plain = plain.str.to_lowercase().replace({"true": "1", "false": "0"})
        if self.decimal == ",":
            plain = plain.str.replace_many([".", ","], ["?", "."])
        values = plain.cast(pl.Float64, strict=False)
        odd = (values.is_null() & cells.is_not_null()).arg_true()
        if not len(odd):
            return values, odd
        rest = present(cells.gather(odd))
        bare = rest.str.replace(rf"^([-+−]?){CURRENCY}\s?|\s?{CURRENCY}$", "${1}")
        digits = bare.str.extract(f"^({number_pattern(self.decimal)})$")
        digits = digits.str.replace_all(f"[^-+−0-9eEdD{self.decimal}]", "")
        mended = digits.str.replace_many([",", "−", "d", "D"], [".", "-", "e", "e"]).cast(pl.Float64)
        return values.scatter(odd, mended), odd.filter(mended.is_null() & rest.is_not_null())


@dataclass(frozen=True)
class TimeParser:
    name: str
    #: None where the column shows none, so that a stray 01/02/2024 is a bad cell.
    order: Order | None = None
    #: The user's format. Without one, each shape of cell gives its own.
    format: str | None = None
    zone: str | None = None
    nanoseconds: bool = False
    #: The cells are times of day, without dates.
    clock: bool = False

    def __call__(self, cells: pl.Series) -> Times:
        instants, bad = self.attempt(cells)
        if bad is not None:
            expected = f"in the format {self.format!r}" if self.format else "written like the others"
            raise RowError(
                bad,
                f"{{row}}: column {self.name!r} holds {quoted(cells[bad])}, which is not a "
                f"{'time of day' if self.clock else 'date'} {expected}. Correct or empty the cell, or give "
                "the format with --date-format (date_format= in bf.read).",
            )
        return Times(instants, self.zone)

    def attempt(self, cells: pl.Series) -> tuple[Vector, int | None]:
        """The instants, and the position of the first bad cell."""
        instants = np.full(len(cells), "NaT", "M8[ns]" if self.nanoseconds else "M8[us]")
        cells = present(cells)
        waiting = cells.is_not_null().arg_true().to_numpy()
        while len(waiting):
            rest = cells if len(waiting) == len(cells) else cells.gather(waiting)
            form = self.format or self._format_of(rest[0])
            if form is None or np.isnat((found := self.parse(rest, form))[0]):
                return instants, int(waiting[0])
            instants[waiting] = found
            waiting = waiting[np.isnat(found)]
        return instants, None

    def parse(self, cells: pl.Series, form: str) -> Vector:
        """Instants, NaT where the cell does not fit the format."""
        try:
            if self.clock:
                ticks = cells.str.to_time(form, strict=False).cast(pl.Int64)
                return ticks.cast(pl.Datetime("ns")).to_numpy()
            found = cells.str.to_datetime(form, time_unit="ns" if self.nanoseconds else "us", strict=False)
        except pl.exceptions.PolarsError as error:
            raise BasisfitError(
                f"cannot use the date format {form!r}: {str(error).splitlines()[0]} "
                "Give --date-format in strftime's codes, such as '%d/%m/%Y %H:%M'."
            ) from None
        # %Y also takes the 24 of 1/2/24, as the year 24.
        return found.set(found.dt.year().fill_null(0) < 100, None).to_numpy()

    def _format_of(self, cell: str) -> str | None:
        form = date_format(cell, self.order or "dmy")
        if self.order is None and form != date_format(cell, "mdy"):
            return None
        if (
            form is None
            or is_clock(form) != self.clock
            or (written_zone(cell) is None) != (self.zone is None)
        ):
            return None
        return form


@dataclass(frozen=True)
class LabelParser:
    """Text as levels. A file has no types, so there `values` says what its cells spell."""

    from_file: bool
    values: NumberParser | None = None

    def __call__(self, cells: pl.Series) -> Labels:
        labels = polars_labels(cells)
        if not self.from_file:
            return labels
        texts = [unicodedata.normalize("NFC", str(level)).strip().strip("\0") for level in labels.levels]
        levels: list[Level | None] = [None if text in MISSING_LABELS else text for text in texts]
        if self.values is not None:
            numbers = self.values.attempt(pl.Series(texts, dtype=pl.String))[0]
            levels = [self._level(text, number) for text, number in zip(texts, numbers, strict=True)]
            self._check_twins(texts, levels, self.values.name)
        return relabelled(labels.codes, levels)

    @staticmethod
    def _check_twins(texts: list[str], levels: list[Level | None], name: str) -> None:
        """1 and 1.0 are surely one level, but 3.1 and 3.10 may be two versions."""
        first: dict[Level, str] = {}
        for text, level in zip(texts, levels, strict=True):
            in_doubt = isinstance(level, float) or (type(level) is int and any(map(str.isalpha, text)))
            if level is not None and in_doubt and (twin := first.setdefault(level, text)) != text:
                raise BasisfitError(
                    f"column {name!r} holds {quoted(twin)} and {quoted(text)}, which could be one number or two "
                    "codes. Spell them alike if they are one level, or else put a letter before each code."
                )

    def _level(self, text: str, number: float | None) -> Level | None:
        if number is None or number != number:
            return None if text.lower() in MISSING else text
        if text.lower() in TRUTH:
            return bool(number)
        if text.isdecimal() and len(text) < 100:  # Long identifiers would collide as floats.
            return int(text)
        return int(number) if number.is_integer() and abs(number) < 2**53 else number


def present(cells: pl.Series) -> pl.Series:
    """The cells without outer spaces, and null where they hold a mark for a missing value."""
    cells = cells.str.strip_chars()
    if len(short := (cells.str.len_bytes() <= max(map(len, MISSING))).arg_true()):
        cells = cells.scatter(short.filter(cells.gather(short).str.to_lowercase().is_in(list(MISSING))), None)
    return cells


def is_clock(form: str) -> bool:
    return form.startswith(("%H", "%I", "%T", "%R")) and not any(code in form for code in ("%y", "%Y", "%F"))


def _in_model(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"
