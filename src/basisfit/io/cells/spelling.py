"""How a column is spelt: its decimal mark, or the order of day and month. The whole column decides."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from basisfit.core.arrays import Vector
from basisfit.core.cached import cached_property
from basisfit.core.forks import require_polars
from basisfit.data.columns import Column, Kind, wrong_kind
from basisfit.data.dates import is_clock
from basisfit.data.table import ReadOptions, folded
from basisfit.errors import BasisfitError
from basisfit.io.cells import numbers
from basisfit.io.cells.numbers import LabelParser, NumberParser, bare, decimal_shown
from basisfit.io.cells.shapes import SAMPLE_CELLS, Order, cell_text, date_format, text_kind, written_zone
from basisfit.io.cells.times import TimeParser, has_short_year

Parser = Callable[[pl.Series], Column]
#: A spreadsheet's count of days since 1900, or a date without separators.
_DAY_NUMBER = r"^([2-5]\d{4}([.,]\d+)?|(19|20)\d\d[01]\d[0-3]\d)$"
#: Times that have lost their largest part: their first two fields, and the period in units of the second.
_WRAPPING = [
    (r"^([0-5]?[0-9]):([0-5][0-9])(?:[.,][0-9]+)?$", 60 * 60, "minutes and seconds without their hours"),
    (r"^(0?[1-9]|1[0-2]):([0-5][0-9])(?::[0-9.,]+)?$", 12 * 60, "a 12-hour clock without AM or PM"),
]
#: In those units. After a longer step past the period's end, a stopwatch may have been started again.
LONGEST_WRAP = 60


@dataclass(eq=False)
class Spelling:
    name: str
    #: Gives the column's cells. They are read only as far as a question needs.
    batches: Callable[[], Iterable[pl.Series]]
    options: ReadOptions = field(default_factory=ReadOptions)
    #: For a text file, its separator, and the decimal mark that its other columns show.
    separator: str | None = None
    shown: str | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def sample(self) -> pl.Series:
        """The first cells that hold something."""
        return next(self._filled(), pl.Series(dtype=pl.String)).head(SAMPLE_CELLS)

    @cached_property
    def kind(self) -> Kind:
        if 2 * self._fits_format > len(self.sample):
            return "time"
        every = (cell for batch in self.batches() for cell in batch.unique())
        return text_kind(self.sample.to_list(), (lambda: every) if self.separator is None else None)

    def parser(self, kind: Kind) -> Parser:
        require_polars()
        if kind == "label":
            return self._labels()
        if 2 * self.sample.str.contains(r"^[^/]{0,12}\d:\d\d").sum() > len(self.sample) and self._times.clock:
            for wrapping in _WRAPPING:
                self._refuse_wrapping(*wrapping)
            if kind == "number":
                self.notes.append(f"the durations in column {self.name!r} count in days")
            return self._times if kind == "time" else self._times.days
        if self.kind not in (kind, "label") and len(self.sample):
            raise wrong_kind(self.name, self.kind, kind)
        return self._times if kind == "time" else self._numbers()

    def _filled(self) -> Iterator[pl.Series]:
        return (cells for batch in self.batches() if len(cells := numbers.present(batch).drop_nulls()))

    @cached_property
    def _truths(self) -> bool:
        return len(self.sample) > 0 and all(cell.lower() in numbers.TRUTH for cell in self.sample)

    def _labels(self) -> Parser:
        if self.separator is None:
            return LabelParser(from_file=False)
        if (self.kind == "number" and len(self.sample)) or self._truths:
            decimal = self.options.decimal or decimal_shown(self.sample) or "."
            values = NumberParser(self.name, decimal, True, self._truths)
            return LabelParser(True, values, self._sole_spellings(values))
        first: dict[str, str] = {}
        for cell in dict.fromkeys(self.sample):
            if (twin := first.setdefault(folded(cell).rstrip("."), cell)) != cell:
                self.notes.append(
                    f"{cell_text(twin)} and {cell_text(cell)} are different levels of {self.name!r}"
                )
                break
        return LabelParser(from_file=True)

    def _sole_spellings(self, values: NumberParser) -> frozenset[str]:
        if self._truths or not self.sample.str.contains(r"[^-\d]").any():
            return frozenset()
        texts = pl.concat([cells.unique() for cells in self._filled()]).unique().sort()
        found = values.attempt(texts)[0]
        if len(twins := texts.filter(found.is_duplicated() & (found != found.round()))):
            self.notes.append(f"each spelling of {twins[0]} in column {self.name!r} is a level of its own")
        return frozenset(texts.filter(found.is_unique()))

    def _numbers(self) -> Parser:
        name, sample = self.name, self.sample
        if "date" in name.lower() and len(sample) and sample.str.contains(_DAY_NUMBER).all():
            self.notes.append(
                f"column {name!r} seems to hold dates as numbers, such as {sample[0]}, and was read "
                "as plain numbers. Save them as dates, or give --date-format for a form like 20240131"
            )
        text = "\n".join(sample)
        if percent := 2 * (text.count("%") + text.count("％")) > len(sample):
            self.notes.append(f"read the percentages in column {name!r} without their sign, so 12% is 12")
        if (ledger := not re.search("(?m)^[-−]", text)) and (
            cell := re.search(f"(?m){numbers.LEDGER}", text)
        ):
            self.notes.append(f"read cells such as {cell_text(cell[0])} in column {name!r} as negative")
        decimal = self.options.decimal or self._decimal()
        # Beside 1.25, the cell 3,250 may be a slip, unless the column plainly sets its thousands apart.
        plainly = re.search(r"[.,]\d{3}[.,]\d", text) or (self.shown and decimal not in text)
        grouped = bool(plainly or self.options.decimal)
        return NumberParser(name, decimal, grouped, self._truths, percent, ledger)

    def _decimal(self) -> str:
        if mark := decimal_shown(self.sample) or self.shown:
            return mark
        if self.kind != "number" or (self.separator == "," and not self.sample.str.contains(",").any()):
            return "."
        # 1.234 is in doubt only between semicolons, which are the custom where the decimal mark is a comma.
        doubtful = numbers.DOUBTFUL.format(".," if self.separator == ";" else ",")
        example = None
        for cells in self._filled():
            if mark := decimal_shown(cells):
                return mark
            marked = cells.filter(cells.str.contains("[.,]"))
            example = example or marked.filter(bare(marked).str.contains(doubtful)).first()
        if example:
            raise BasisfitError(f"in column {self.name!r}, {cell_text(str(example))} {numbers.IN_DOUBT}")
        return "."

    @cached_property
    def _formatted(self) -> TimeParser | None:
        if not (form := self.options.date_format):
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

    @cached_property
    def _times(self) -> TimeParser:
        parser = replace(self._time_parser(), century=self.options.century or TimeParser.century)
        forms = [parser.format] if parser.format else map(date_format, self.sample.gather_every(100))
        if any(map(has_short_year, forms)):
            self._check_century(parser)
        return parser

    def _check_century(self, parser: TimeParser) -> None:
        """Years that would lie closer together in other centuries are refused, unless the user said which."""
        dates = (pl.Series(parser.attempt(cells)[0]).drop_nulls() for cells in self._filled())
        if not (years := sorted({year for each in dates for year in each.dt.year().unique()})):
            return
        reading = f"the two-digit years in column {self.name!r} as {years[0]} to {years[-1]}"
        way = "--century (century= in bf.read) names the first year that they can stand for"
        if not self.options.century and 0 < years[0] + 100 - years[-1] < max(np.diff(years), default=0):
            raise BasisfitError(f"it would be odd to read {reading}. Save four-digit years; or {way}.")
        self.notes.append(f"read {reading}; {way}")

    def _refuse_wrapping(self, pattern: str, period: int, what: str) -> None:
        """If such times go steadily on from the end of their period to its start. Midnight is another matter."""
        for cells in () if self.options.date_format else self._filled():
            parts = cells.str.extract_groups(pattern).struct.unnest()
            if parts["1"].has_nulls():
                return
            steps = np.diff(parts.cast(pl.Int64).to_numpy() @ [60, 1])
            if not _turns(steps):
                continue
            onward = (steps + period // 2) % period - period // 2
            wraps = np.flatnonzero(onward != steps)
            if _turns(onward) or np.abs(onward[wraps]).max() > LONGEST_WRAP:
                return
            before, after = map(cell_text, cells.slice(int(wraps[0]), 2))
            raise BasisfitError(
                f"the times in column {self.name!r} go from {before} to {after}, like {what}. Save them in full, "
                "or keep them as they are with --date-format '%H:%M' (date_format= in bf.read)."
            )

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
            self.notes.append(
                f"read column {self.name!r} as hours and minutes; for minutes and seconds, write 12:34.0"
            )
        given = self.options.date_format or ""
        if given.startswith(("%d", "%m")):  # It does not fit this column, but still tells the order.
            return replace(parser, order="dmy" if given.startswith("%d") else "mdy")
        if parser.clock or 2 * self.sample.str.contains(r"^\d\d?[-/.] ?\d").sum() < len(self.sample):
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
                f"the dates in column {self.name!r}, such as {cell_text(example)}, could have the day or the "
                f"{other} first. Say which with --date-format (date_format= in bf.read): {formats}."
            )
        return parsers[0]


def _turns(steps: Vector) -> bool:
    return bool(steps.max(initial=0) > 0 > steps.min(initial=0))


def _looks_year_first(cells: pl.Series) -> bool:
    """24/03/10 seldom has the year first. It may if the last part varies more, unless day-first alone is in order."""
    parts = cells.str.extract_groups(r"^(\d\d)[/.](\d\d?)[/.](\d\d)").struct.unnest().drop_nulls()
    first, month, last = (part.cast(pl.Int64) for part in parts)

    def in_order(years: pl.Series, days: pl.Series) -> bool:
        dates = 10_000 * years + 100 * month + days
        return dates.is_sorted() or dates.is_sorted(descending=True)

    return last.n_unique() > first.n_unique() and (in_order(first, last) or not in_order(last, first))
