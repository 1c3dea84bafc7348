"""Dates as numbers: days from an origin, and periods such as "12.42h"."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.columns import Times
from basisfit.errors import BasisfitError

DAY_SECONDS = 86_400
#: Times without a date fall on this day.
CLOCK_DAY = "1970-01-01"
#: A fit on dates may take times of day only if it counts from one of these: a spreadsheet's day 0, or ours.
_DATELESS_DAYS = ("1899-12-31", CLOCK_DAY)
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UNIT_SECONDS = {
    **dict.fromkeys(("y", "yr", "year", "years"), 365.2425 * DAY_SECONDS),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY_SECONDS),
    **dict.fromkeys(("d", "day", "days"), DAY_SECONDS),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600),
    **dict.fromkeys(("min", "minute", "minutes"), 60),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    "ms": 1e-3,
}


@dataclass(frozen=True)
class Origin:
    """Midnight at the start of an ISO `day`, on the clocks of `zone` if there is one."""

    day: str
    zone: str | None = None
    #: The fitted times had no dates.
    clock: bool = False
    #: If they passed midnight, their first and last in days.
    log: tuple[float, ...] = ()

    @staticmethod
    def before(times: Times) -> "Origin | None":
        """The last midnight not after any of the times, or None if all are missing."""
        if not len(times) or np.isnat(earliest := np.fmin.reduce(times.instants, keepdims=True))[0]:
            return None
        if times.clock:
            return Origin(CLOCK_DAY, times.zone, True, times.log)
        return Origin(str(wall_clock(Times(earliest, times.zone))[0].astype("M8[D]")), times.zone)

    def earlier(self, other: "Origin | None") -> "Origin":
        return other if other is not None and np.datetime64(other.day) < np.datetime64(self.day) else self

    def days(self, times: Times) -> Vector:
        """Elapsed days, NaN where missing. Where only one side has a zone, clocks are taken at face value."""
        if times.clock and not times.log and not times.zone:
            return self._clock_days(Origin(CLOCK_DAY).days(Times(times.instants)))
        if self.zone is None:
            instants = wall_clock(times)
        else:
            instants = _in_utc(times.instants, self.zone) if times.zone is None else times.instants
        instants = _regular(instants)
        second = _TICKS_A_SECOND[np.datetime_data(instants.dtype)[0]]
        start_day, start_second = divmod(self.timestamp(), DAY_SECONDS)
        # Whole days and the rest are both exact in float64, so the unit cannot affect the rounding.
        ticks, day = instants.view(np.int64), DAY_SECONDS * second
        whole = ticks // day
        days = (ticks - whole * day - start_second * second) / day
        days += whole - start_day
        days[np.isnat(instants)] = np.nan
        return days

    def instants(self, days: Vector | float) -> Vector:
        """The inverse of `days`, to a microsecond, as the zone's clocks show it."""
        ticks = np.rint(np.asarray(days, dtype=float) * (DAY_SECONDS * 1e6))
        elapsed = np.where(abs(ticks) < 2.0**62, ticks, np.nan).astype("m8[us]")
        return wall_clock(Times(np.ravel(self._start() + elapsed), self.zone)).reshape(ticks.shape)

    def __str__(self) -> str:
        return self.day if self.zone is None else f"{self.day} 00:00 {self.zone}"

    def timestamp(self) -> int:
        """In seconds since 1970 began in UTC."""
        return int(self._start().astype(np.int64))

    def dawn(self) -> float | None:
        """In a log that passed midnight, times of day before this one belong to the second day."""
        if not self.log:
            return None
        first, last = self.log
        return first - max(1 - (last - first), 2e-12) / 2

    def _clock_days(self, days: Vector) -> Vector:
        """A time of day lies where the log passed it, or came nearest. Elapsed times stay as they are."""
        if self.day not in _DATELESS_DAYS:
            raise BasisfitError(f"the fit counts days from {self}, so a time needs its date. Give both.")
        if (dawn := self.dawn()) is None:
            return days
        of_day = (days >= 0) & (days < 1)
        placed = days + (of_day & (days < dawn))
        if (twice := of_day & (placed + 1 <= self.log[1] + 1e-12)).any():
            time = str(self.instants(days[twice][0]))[11:19]
            raise BasisfitError(
                f"the log passed {time} more than once, so that time alone does not say when. "
                f"Give its day too, counting from the log's first: '{CLOCK_DAY} {time}', '1970-01-02 {time}', ….",
            )
        return placed

    def _start(self) -> np.datetime64:
        midnight = np.array([self.day], "M8[s]")
        return (midnight if self.zone is None else _in_utc(midnight, self.zone))[0]


def is_clock(form: str | None) -> bool:
    """Whether this strftime format is of times without dates."""
    form = form or ""
    return form.startswith(("%H", "%I", "%T", "%R")) and not any(code in form for code in ("%y", "%Y", "%F"))


def parse_duration(text: str) -> float:
    """The days in a span such as "1y", "7d" or "12.42h"."""
    match = re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)?\s*([a-z]+)\s*", text[:100].lower())
    if match and match[2] in ("m", "mo", "month", "months"):
        raise BasisfitError(
            f"the period {text!r} is ambiguous. Write 'min' for minutes; a mean month is '30.436875d'."
        )
    if not match or match[2] not in _UNIT_SECONDS:
        raise BasisfitError(
            f"cannot read the period {text!r}. Write a number and a unit (y, w, d, h, min, s or ms), "
            "such as '12.42h'."
        )
    days = float(match[1] or 1) * _UNIT_SECONDS[match[2]] / DAY_SECONDS
    if not 0 < days < np.inf:
        raise BasisfitError(f"the period {text!r} must be finite and above zero.")
    return days


def wall_clock(times: Times) -> Vector:
    """The times as their zone's clocks show them."""
    if times.zone is None:
        return times.instants
    return times.instants + _offsets(times.instants, times.zone, from_utc=True)


def _in_utc(clock: Vector, zone: str) -> Vector:
    return clock - _offsets(clock, zone, from_utc=False)


def _regular(instants: Vector) -> Vector:
    """The same instants in s, ms, µs or ns."""
    unit, step = np.datetime_data(instants.dtype)
    if unit in _TICKS_A_SECOND:
        return instants if step == 1 and instants.dtype.isnative else instants.astype(f"M8[{unit}]")
    return instants.astype("M8[ns]" if unit in ("ps", "fs", "as") else "M8[s]")


def _offsets(instants: Vector, name: str, from_utc: bool) -> Vector:
    """How far the zone's clocks are ahead of UTC at each of the instants."""
    zone = _zone(name)
    if (fixed := zone.utcoffset(None)) is not None:
        return np.array(fixed, "m8[s]")

    def offset(moment: datetime) -> timedelta | None:
        return moment.replace(tzinfo=UTC).astimezone(zone).utcoffset() if from_utc else zone.utcoffset(moment)

    # Clocks change on the quarter hour. The limits keep NaT and far dates within Python's calendar.
    seconds = instants.astype("M8[s]").view(np.int64).clip(-62_000_000_000, 253_000_000_000)
    quarters, position = np.unique(seconds // 900, return_inverse=True)
    return np.array([offset(moment) for moment in (quarters * 900).view("M8[s]").tolist()], "m8[s]")[position]


def _zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    try:
        if name.startswith(("+", "-")):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BasisfitError(f"the time zone {name!r} is not known here. Convert the column to UTC.") from None


def zone_name(zone: tzinfo) -> str:
    """The zone's IANA name or fixed offset. Failing both, UTC, which keeps the instants right."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    return datetime(2000, 1, 1, tzinfo=zone).isoformat()[19:] if zone.utcoffset(None) else "UTC"
