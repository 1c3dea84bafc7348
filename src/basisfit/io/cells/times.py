"""Text as dates, times of day and elapsed times. Polars does the parsing."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from basisfit.core.arrays import Vector
from basisfit.data.columns import Times
from basisfit.data.dates import is_clock
from basisfit.data.table import RowError
from basisfit.errors import BasisfitError
from basisfit.io.cells.numbers import present
from basisfit.io.cells.shapes import STOPWATCH, Order, cell_text, date_format, written_zone

_END_OF_DAY = r"([ T_])24(:00(?::00(?:\.0+)?)?(?:$|[ Z+-]))"
_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1, "lap_minutes": 60, "lap_seconds": 1}


@dataclass(frozen=True)
class TimeParser:
    name: str
    #: None where the column shows none, so that a stray 01/02/2024 is a bad cell.
    order: Order | None = None
    #: The user's format. Without one, each shape of cell gives its own.
    format: str | None = None
    zone: str | None = None
    nanoseconds: bool = False
    #: The cells have no dates.
    clock: bool = False
    #: The first year that two digits can stand for.
    century: int = 1970

    def __call__(self, cells: pl.Series) -> Times:
        instants, bad = self.attempt(cells)
        if bad is not None:
            expected = f"in the format {self.format!r}" if self.format else "written like the others"
            raise RowError(
                bad,
                f"{{row}}: column {self.name!r} holds {cell_text(cells[bad])}, which is not a "
                f"{'time' if self.clock else 'date'} {expected}. Correct or empty the cell, or give "
                "the format with --date-format (date_format= in bf.read).",
            )
        return Times(instants, self.zone, self.clock)

    def days(self, cells: pl.Series) -> Vector:
        """Elapsed times as numbers."""
        return (self(cells).instants - np.datetime64(0, "D")) / np.timedelta64(1, "D")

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
        """Instants, NaT where the cell does not fit the format. The first fits if any like it does."""
        found = self._parsed(cells, form)
        if not len(cells) or found[0] is not None:
            return found.to_numpy()
        if self.clock:
            return (found if self.format and not form.startswith("%H:%M") else _stopwatch(cells)).to_numpy()
        # 24:00 is the next day's 00:00, and a comma may start the fraction of a second.
        mended = cells.str.replace(_END_OF_DAY, "${1}00${2}")
        mended = mended if self.format else mended.str.replace(r"(:\d\d),(\d)", "${1}.${2}")
        late = cells.str.contains(_END_OF_DAY).to_numpy().astype("m8[D]")
        return self._parsed(mended, form).to_numpy() + late

    def _parsed(self, cells: pl.Series, form: str) -> pl.Series:
        if re.search("%[HI]", form) and "%M" not in form:  # Polars takes no hour without its minutes.
            cells, form = cells + ":00", form + ":%M"
        try:
            if self.clock:
                return cells.str.to_time(form, strict=False).cast(pl.Int64).cast(pl.Datetime("ns"))
            found = cells.str.to_datetime(form, time_unit="ns" if self.nanoseconds else "us", strict=False)
        except pl.exceptions.PolarsError as error:
            raise BasisfitError(
                f"cannot use the date format {form!r}: {str(error).splitlines()[0]} "
                "Give --date-format in strftime's codes, such as '%d/%m/%Y %H:%M'."
            ) from None
        years = found.dt.year().fill_null(0)
        if has_short_year(form):
            return found.dt.offset_by((-100 * ((years - self.century) // 100)).cast(pl.String) + "y")
        return found.set(years < 100, None)  # %Y also takes the 24 of 1/2/24, as the year 24.

    def _format_of(self, cell: str) -> str | None:
        form = date_format(cell, self.order or "dmy")
        if form is None or (self.order is None and form != date_format(cell, "mdy")):
            return None
        is_alike = is_clock(form) == self.clock and (written_zone(cell) is None) == (self.zone is None)
        return form if is_alike else None


def has_short_year(form: str | None) -> bool:
    return "%y" in (form or "") or "%D" in (form or "")


def _stopwatch(cells: pl.Series) -> pl.Series:
    parts = cells.str.extract_groups(f"^{STOPWATCH}$").struct.unnest()
    terms = (pl.col(part).str.replace(",", ".").cast(pl.Float64) * size for part, size in _SECONDS.items())
    ticks = pl.sum_horizontal(terms) * pl.when(pl.col("sign") == "-").then(-1e6).otherwise(1e6)
    instants = ticks.round().cast(pl.Int64).cast(pl.Datetime("us"))
    return parts.select(pl.when(pl.coalesce("hours", "lap_minutes").is_not_null()).then(instants)).to_series()
