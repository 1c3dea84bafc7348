"""How a column is spelt: its decimal mark, or the order of day and month. The whole column decides."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from basisfit.core.cached import cached_property
from basisfit.data.columns import Kind
from basisfit.errors import BasisfitError
from basisfit.io.parsing import (
    TRUTH,
    LabelParser,
    NumberParser,
    Parser,
    TimeParser,
    is_clock,
    present,
)
from basisfit.io.spelling import (
    SAMPLE_CELLS,
    Order,
    column_kind,
    date_format,
    number_pattern,
    quoted,
    text_kind,
    written_zone,
)
from basisfit.io.stored import wrong_kind

#: A spreadsheet's count of days since 1900, or a date without separators.
_DAY_NUMBER = r"^([2-5]\d{4}([.,]\d+)?|(19|20)\d\d[01]\d[0-3]\d)$"


@dataclass(frozen=True)
class Hints:
    """What is known of a column's spelling from outside it."""

    date_format: str | None = None
    decimal: str | None = None
    #: The column comes from a format without types, so its labels may be padded, or spell numbers.
    from_file: bool = False
    separator: str | None = None
    #: Cells of the other columns, whose decimal mark this one probably shares.
    neighbours: Sequence[str] = ()


class Spelling:
    """`batches()` gives the column's cells. They are read only as far as a question needs."""

    def __init__(self, name: str, batches: Callable[[], Iterable[pl.Series]], hints: Hints) -> None:
        self.name, self.batches, self.hints = name, batches, hints
        self.notes: list[str] = []
        self._parsers: dict[Kind, Parser] = {}

    @cached_property
    def sample(self) -> pl.Series:
        """The first cells that hold something."""
        return next(self._filled(), pl.Series(dtype=pl.String)).head(SAMPLE_CELLS)

    @cached_property
    def kind(self) -> Kind:
        if 2 * self._fits_format > len(self.sample):
            return "time"
        if self.hints.from_file:
            return column_kind(self.sample)
        return text_kind(self.sample.to_list(), lambda: (c for each in self.batches() for c in each.unique()))

    def parser(self, kind: Kind) -> Parser:
        if kind not in self._parsers:
            if kind != "label" and self.kind not in (kind, "label") and len(self.sample):
                raise wrong_kind(self.name, self.kind, kind)
            self._parsers[kind] = {"number": self._numbers, "time": self._times, "label": self._labels}[
                kind
            ]()
        return self._parsers[kind]

    def _filled(self) -> Iterator[pl.Series]:
        return (cells for batch in self.batches() if len(cells := present(batch).drop_nulls()))

    @cached_property
    def _truths(self) -> bool:
        return len(self.sample) > 0 and all(cell.lower() in TRUTH for cell in self.sample)

    def _labels(self) -> Parser:
        if not self.hints.from_file:
            return LabelParser(from_file=False)
        if (self.kind == "number" and len(self.sample)) or self._truths:
            decimal = self.hints.decimal or _decimal_shown(self.sample) or "."
            return LabelParser(True, NumberParser(self.name, decimal, self._truths))
        first: dict[str, str] = {}
        for cell in dict.fromkeys(self.sample):
            if (twin := first.setdefault(cell.casefold().rstrip("."), cell)) != cell:
                self.notes.append(f"{quoted(twin)} and {quoted(cell)} are different levels of {self.name!r}")
                break
        return LabelParser(from_file=True)

    def _numbers(self) -> Parser:
        if "date" in self.name.lower() and len(self.sample) and self.sample.str.contains(_DAY_NUMBER).all():
            self.notes.append(
                f"column {self.name!r} seems to hold dates as numbers, such as {self.sample[0]}, and was read "
                "as plain numbers. Save them as dates, or give --date-format for a form like 20240131"
            )
        return NumberParser(self.name, self.hints.decimal or self._decimal(), self._truths)

    def _decimal(self) -> str:
        hints = self.hints
        if mark := _decimal_shown(self.sample) or _decimal_shown(
            pl.Series(hints.neighbours, dtype=pl.String)
        ):
            return mark
        if self.kind != "number" or (hints.separator == "," and not self.sample.str.contains(",").any()):
            return "."
        # 1.234 is in doubt only between semicolons, which are the custom where the decimal mark is a comma.
        doubtful = "[.,]" if hints.separator == ";" else ","
        example = None
        for cells in self._filled():
            if mark := _decimal_shown(cells):
                return mark
            example = example or cells.filter(cells.str.contains(rf"^[-+−]?\d+{doubtful}\d{{3}}$")).first()
        if example:
            raise BasisfitError(
                f"in column {self.name!r}, {quoted(str(example))} could have a decimal mark or a thousands "
                "separator. Name the decimal mark with --decimal . or --decimal , (decimal= in bf.read), "
                "or save the numbers without separators."
            )
        return "."

    @cached_property
    def _formatted(self) -> TimeParser | None:
        if not (form := self.hints.date_format):
            return None
        form = form.replace(".%f", "%.f")  # Python's spelling of a fraction of a second.
        zone = "UTC" if "%z" in form or "%:z" in form else None
        parser = TimeParser(self.name, format=form, zone=zone, clock=is_clock(form))
        if "%f" not in form:
            return parser
        # Without its point, Polars must be told how many digits the fraction has.
        parsers = [replace(parser, format=form.replace("%f", f"%{digits}f")) for digits in (3, 6, 9)]
        return max(parsers, key=self._fitting)

    def _fitting(self, parser: TimeParser) -> int:
        return int((~np.isnat(parser.parse(self.sample, parser.format or ""))).sum())

    @cached_property
    def _fits_format(self) -> int:
        return 0 if self._formatted is None else self._fitting(self._formatted)

    def _times(self) -> Parser:
        parser = self._time_parser()
        forms = [parser.format] if parser.format else map(date_format, self.sample.gather_every(100))
        if any("%y" in (form or "") or "%D" in (form or "") for form in forms):
            self._check_century(parser)
        return parser

    def _check_century(self, parser: TimeParser) -> None:
        """Two digits give 1970 to 2069. Years that would lie closer together in other centuries are refused."""
        found: set[int] = set()
        for cells in self._filled():
            instants = parser.attempt(cells)[0]
            found.update(
                (np.unique(instants[~np.isnat(instants)].astype("M8[Y]")).astype(int) + 1970).tolist()
            )
        if not (years := sorted(found)):
            return
        if len(years) > 1 and 0 < years[0] + 100 - years[-1] < np.diff(years).max():
            raise BasisfitError(
                f"the years in column {self.name!r} have two digits, so their centuries are in doubt: they would "
                f"run from {years[0]} to {years[-1]}. Save the dates with four-digit years."
            )
        self.notes.append(f"read the two-digit years in column {self.name!r} as {years[0]} to {years[-1]}")

    def _time_parser(self) -> TimeParser:
        if self._formatted and self._fits_format:
            return self._formatted
        model = next((cell for cell in self.sample if date_format(cell)), "")
        form = date_format(model) or ""
        parser = TimeParser(
            self.name,
            zone=written_zone(model),
            nanoseconds=bool(self.sample.str.contains(r":\d\d\.\d{7}").any()),
            clock=is_clock(form),
        )
        if form == "%H:%M":
            self.notes.append(f"read column {self.name!r} as hours and minutes")
        given = self.hints.date_format or ""
        if given.startswith(("%d", "%m")):  # It does not fit this column, but still tells the order.
            return replace(parser, order="dmy" if given.startswith("%d") else "mdy")
        if 2 * self.sample.str.contains(r"^\d\d?[-/.] ?\d").sum() < len(self.sample):
            return parser
        year_first = form.startswith("%d-%m-%y") or ("%y" in form and _looks_year_first(self.sample))
        orders: list[Order] = ["dmy", "mdy", "ymd"] if year_first else ["dmy", "mdy"]
        return self._ordered([replace(parser, order=order) for order in orders])

    def _ordered(self, parsers: list[TimeParser]) -> TimeParser:
        """The one that reads furthest."""
        example = None
        for cells in self._filled():
            attempts = [parser.attempt(cells) for parser in parsers]
            reach = [len(cells) if bad is None else bad for _, bad in attempts]
            best = [i for i, rows in enumerate(reach) if rows == max(reach)]
            parsers = [parsers[i] for i in best]
            if len(parsers) == 1 or max(reach) < len(cells):
                return parsers[0]
            if len(differing := np.flatnonzero(attempts[best[0]][0] != attempts[best[-1]][0])):
                example = example or cells[int(differing[0])]
        if example:
            other = "month" if "mdy" in [parser.order for parser in parsers] else "year"
            formats = " or ".join(repr(date_format(example, parser.order or "dmy")) for parser in parsers)
            raise BasisfitError(
                f"the dates in column {self.name!r}, such as {quoted(example)}, could have the day or the "
                f"{other} first. Say which with --date-format (date_format= in bf.read): {formats}."
            )
        return parsers[0]


def _looks_year_first(cells: pl.Series) -> bool:
    """24/03/10 seldom has the year first. It may if the last part varies more, unless day-first alone is in order."""
    parts = cells.str.extract_groups(r"^(\d\d)[/.](\d\d?)[/.](\d\d)").struct.unnest().drop_nulls()
    first, month, last = (part.cast(pl.Int64) for part in parts)

    def in_order(years: pl.Series, days: pl.Series) -> bool:
        dates = 10_000 * years + 100 * month + days
        return dates.is_sorted() or dates.is_sorted(descending=True)

    return last.n_unique() > first.n_unique() and (in_order(first, last) or not in_order(last, first))


def _decimal_shown(cells: pl.Series) -> str | None:
    """The decimal mark of most of the cells that can be read in only one way."""
    marked = cells.filter(cells.str.contains("[.,]"))
    if not len(marked):
        return None
    if (
        not marked.str.contains(",", literal=True).any()
        and marked.str.contains(r"^-?\d*\.(\d\d?|\d{4,})$").any()
    ):
        return "."  # The usual case, without the cost of compiling the full patterns.
    point, comma = (marked.str.contains(f"^(?:{number_pattern(mark)})$").sum() for mark in ".,")
    return None if point == comma else "." if point > comma else ","
