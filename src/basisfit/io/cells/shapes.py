"""What a cell of text looks like. The patterns suit both Python and Polars."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from basisfit.data.columns import Kind
from basisfit.data.runs import FIRST_ROWS, is_shuffled

#: The cells from the top of a column that settle its kind.
SAMPLE_CELLS = 1000
SPREADSHEET_ERROR = r"#(?:N/[A-Z]|NA|NV|(?:¡|¿)?[A-Z/0]+[!?])|Err:5\d\d"
#: Marks for a missing number or date.
MISSING = (
    r"(?i:n/?a|n\.a\.|<na>|[-+]?nan(?:\(ind\))?|-?1\.#(?:ind|qnan)0*|nat|null|none|nil|missing|\\n"
    rf"|[-–—*?./…:]*|{SPREADSHEET_ERROR})"
)
#: Marks for a missing label. "None" and "-" are common levels, and "Na" is sodium.
MISSING_LABEL = rf"|NA|N/A|n/a|<NA>|NaN|nan|NULL|null|\\N|{SPREADSHEET_ERROR}"
CURRENCY = "[$€£¥₹]"
#: Digits and marks as East Asian keyboards give them, and the true minus sign.
WIDE = dict(zip("０１２３４５６７８９．，－＋％−", "0123456789.,-+%-", strict=True))
#: What stands in for a workbook's formula that was never calculated.
UNCALCULATED = "=?"
#: A stopwatch's reading: 36:00:00, 1 day, 2:00:00, or minutes and seconds as in 12:34.5.
STOPWATCH = (
    r"(?P<sign>-)?(?:(?P<days>\d{1,6})(?: days?,? |d ?|\.))?"
    r"(?:(?P<hours>\d{1,7}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?"
    r"|(?P<lap_minutes>\d{1,4}):(?P<lap_seconds>[0-5]\d[.,]\d+))"
)
TIME_OF_DAY = r"(?:[01]?\d|2[0-3]):\d\d(?::\d\d(?:[.,]\d+)?)?(?i: ?[ap]m)?|24:00(?::00(?:\.0+)?)?"

#: The order of day, month and year in a date such as 01/02/03.
Order = Literal["dmy", "mdy", "ymd"]


def number_pattern(decimal: str) -> str:
    """A number with this decimal mark, and perhaps with its thousands set apart."""
    group, mark = (",", r"\.") if decimal == "." else (r"\.", ",")
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{group}[0-9]{{2}})*{group}[0-9]{{3}}|(?:{group}[0-9]{{3}})+"
    grouped += "|(?:[ '’\u00a0\u202f\u2009][0-9]{3})+)"
    return rf"[-+−]?(?:(?:{grouped}|[0-9]+)(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eEdD][-+−]?[0-9]+)?"


is_missing = re.compile(MISSING).fullmatch
_NUMBER = re.compile(rf"{number_pattern('.')}|{number_pattern(',')}|(?i:[-+]?inf(?:inity)?)")
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,99}(?:\.[0-9]{1,99})?")
# A column of such cells is meant as numbers, so it must be read or refused, and never become a factor.
_NEARLY_NUMBER = re.compile(
    rf"[(<>~]?\s?(?:{CURRENCY}\s?)?[-+−–－(]?{CURRENCY}?[.,]?\d[\d.,．，'’\s]*(?:[eE][-+]?\d+)?"
    rf"(?:[-)%％*#†]|{CURRENCY}){{0,2}}|[-+−]?\d+[.,]\d+\s?[^\d\s]{{1,6}}|{re.escape(UNCALCULATED)}"
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_CLOCK = (
    r"\d\d?:\d\d(?P<second>:\d\d(?P<fraction>[.,]\d+)?)?(?P<half> ?[ap]m)?"
    r"(?P<zone> ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?))?"
)
_TIME = re.compile(rf"(?:(?P<date>.*?\d)(?P<gap>t|,? +|_))?{_CLOCK}", re.IGNORECASE)
#: Each shape of date, and its format in terms of its groups. D and M are day and month in either order.
_DATES = [
    (re.compile(shape, re.IGNORECASE), form)
    for shape, form in [
        (r"\d{4}([-/.])\d\d?\1\d\d?", r"%Y\1%m\1%d"),
        (r"[12]\d{3}([-/])(?:0[1-9]|1[0-2])", r"%Y\1%m"),
        (r"\d\d?([-/]|\. ?)\d\d?\1\d{4}", r"D\1M\1%Y"),
        (r"\d\d?([-/.])\d\d?\1\d\d", r"D\1M\1%y"),
        (rf"\d\d?([-/ ]?|\. ){_MONTH}([-/ ]?|[.,] )\d{{4}}", r"%d\1%B\2%Y"),
        (rf"\d\d?([-/ ]){_MONTH}\1\d\d", r"%d\1%B\1%y"),
        (rf"{_MONTH}(\.? |-)\d\d?(,? |-)\d{{4}}", r"%B\1%d\2%Y"),
        (rf"\d{{4}}([-/ ]){_MONTH}\1\d\d?", r"%Y\1%B\1%d"),
        (rf"{_MONTH}([- ])\d{{4}}", r"%B\1%Y"),
        (r"\d{4}年\d\d?月\d\d?日", "%Y年%m月%d日"),
    ]
]
_LONGEST_VALUE = 400


def is_value(cell: str) -> bool:
    """Whether the cell is a well-formed number or date."""
    return len(cell) < _LONGEST_VALUE and bool(_NUMBER.fullmatch(cell) or date_format(cell))


def cell_kind(cell: str) -> Kind:
    """What the cell was meant to be, even if it is spelt badly."""
    if len(cell) >= _LONGEST_VALUE:
        return "label"
    if _NUMBER.fullmatch(cell):
        return "number"
    return "time" if date_format(cell) else "number" if _NEARLY_NUMBER.fullmatch(cell) else "label"


def column_kind(cells: Sequence[str]) -> Kind:
    """The kind of most cells. Labels must outnumber the rest, so that a typing slip makes no factor.

    A single word among many different numbers, such as ND, marks a missing one however often it comes.
    Beside labels and no numbers, "<25" is the first of some bands, and no reading below a limit.
    """
    if all(map(_PLAIN_NUMBER.fullmatch, cells)):  # The usual case, several times as fast.
        return "number"
    votes: Counter[Kind] = Counter()
    distinct: Counter[Kind] = Counter()
    limits = 0
    for cell, count in Counter(map(str.strip, cells)).items():
        if not is_missing(cell):
            votes[kind := cell_kind(cell)] += count
            distinct[kind] += 1
            limits += count * (kind == "number" and cell[0] in "<>")
    if votes["label"] and votes["number"] == limits and not votes["time"]:
        return "label"
    is_mark = distinct["label"] == 1 and distinct["number"] > 3
    if votes["label"] > votes["number"] + votes["time"] and not is_mark:
        return "label"
    return "time" if votes["time"] > votes["number"] else "number"


def text_kind(sample: Sequence[str], distinct: Callable[[], Iterable[str | None]] | None) -> Kind:
    """Of a column of text. Digits that repeat are codes for groups, and elapsed times are numbers.

    Every `distinct` cell must be digits, so that a slip far down a column of numbers makes no factor.
    A text file gives none, since there numbers are text too.
    """
    repeated_digits = len(set(sample)) < len(sample) and any(map(str.isdecimal, sample))
    if distinct and repeated_digits and all(not cell or cell.isdecimal() for cell in distinct()):
        return "label"
    kind = column_kind(sample)
    readings = filter(re.compile(STOPWATCH).fullmatch, map(str.strip, sample))
    return "number" if kind == "time" and not all(map(re.compile(TIME_OF_DAY).fullmatch, readings)) else kind


def are_shuffled_dates(cells: Any) -> bool:
    """From a few of a column's cells. In any spelling, the text of a log's first dates is mostly in order."""
    texts = list(map(str, cells[:FIRST_ROWS]))
    if 2 * len(set(texts)) <= FIRST_ROWS <= len(cells):
        texts = list(map(str, cells[:: len(cells) // FIRST_ROWS][:FIRST_ROWS]))
    return is_shuffled(texts) and any(date_format(text.strip()) for text in texts[:3])


def date_format(cell: str, order: Order = "dmy") -> str | None:
    """The strftime format that the cell's shape suggests, if it has the shape of a date or a time."""
    if not 3 < len(cell) < 60 or cell.isalpha():
        return None
    date, clock = cell, ""
    if ":" in cell and (time := _TIME.fullmatch(cell)):
        date, half, zone = time["date"], time["half"] or "", time["zone"] or ""
        clock = (time["gap"] or "") + ("%I:%M" if half else "%H:%M") + ":%S" * bool(time["second"])
        clock += "%.f" * bool(time["fraction"])  # Polars is several times faster without it.
        clock += re.sub("[a-zA-Z]+", "%p", half) + re.sub(r"[-+].*|^Z", "%#z", zone)
        if date is None:
            return None if zone else clock
    for shape, form in _DATES:
        if match := shape.fullmatch(date):
            if order == "ymd" and form == r"D\1M\1%y":
                form = r"%y\1%m\1%d"
            first, second = ("%m", "%d") if order == "mdy" else ("%d", "%m")
            return match.expand(form).replace("D", first).replace("M", second) + clock
    return "%T" if re.fullmatch(STOPWATCH, cell) else None


def written_zone(cell: str) -> str | None:
    """The time zone that ends a time, as UTC or an offset such as +01:00."""
    time = _TIME.fullmatch(cell) if len(cell) < 60 else None
    if not time or not time["zone"]:
        return None
    offset = time["zone"].strip().replace(":", "").ljust(5, "0")
    return f"{offset[:3]}:{offset[3:]}" if offset[0] in "+-" and int(offset) else "UTC"


def cell_text(cell: str) -> str:
    """The cell for a message."""
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")
