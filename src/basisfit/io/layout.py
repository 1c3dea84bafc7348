"""Finding the table in rows of cells: its header, its first row of data, and what follows its last."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from basisfit.data.columns import Kind
from basisfit.errors import BasisfitError
from basisfit.io.spelling import cell_kind, column_kind, is_missing, is_value, quoted

MAX_COLUMNS = 16_384
#: The table must start within this many rows of the top.
HEAD_ROWS = 2000
#: The last rows of the head, which show what the data look like.
BODY_ROWS = 60

_RULE = re.compile(r"[-=_*~+:|`#\s]*")
_BRACKETED = re.compile(r"[\[(].*[\])]|-*")
_SYMBOL = (
    r"(?:[pnuµμmcdhkMG]?(?:m|g|s|A|K|V|W|J|N|Pa|Hz|Ω|[oO]hms?|mol|[lL]|bar|eV|Wh|F|T|C|S)|°[CFK]?|℃|%|[$€£]|1"
    r"|(?i:deg ?[cf]?|degrees?|rad|sec|seconds?|min|minutes?|h|hrs?|hours?|d|days?|years?|pp[mb]v?|dbm?|rpm"
    r"|yr|psi|ft|in|lbs?|mph|counts?|a\.?u\.?|units?|usd|eur|volts?|amps?|met(?:er|re)s?|utc))(?:\^?-?\d|[²³])?"
)
_UNIT = re.compile(rf"{_SYMBOL}(?:[/·* ]{_SYMBOL}){{0,3}}")
_SUMMARY = re.compile(
    r"(?:(?:grand |sub)?totals?|sum|summe|gesamt|totale|mean|average|mittelwert|合计|总计|合計|итого):?", re.I
)
#: These could name a row of data, so they count only below one of the above.
_STATISTIC = re.compile(
    r"(?:s\.?d|sem?|cv|rsd|st(?:d|andard)?\.? ?(?:dev(?:iation)?|err(?:or)?)?|var(?:iance)?|median|min(?:imum)?"
    r"|max(?:imum)?|range|count|n)\.?:?",
    re.I,
)


@dataclass(frozen=True)
class Row:
    """The cells of one record, without outer spaces."""

    #: Counted from 1.
    line: int
    cells: Sequence[str]
    comment: bool = False

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def filled(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if cell]


@dataclass(frozen=True)
class Layout:
    names: list[str]
    #: Where each named column lies in a row.
    positions: list[int]
    #: The first line that may hold data.
    start: int
    #: The data among the rows that were seen.
    data: list[Row]
    #: The columns of numbers and dates, by position.
    valued: dict[int, Kind]
    header: Row | None
    #: Other names for the columns, each with its index in `names`, such as a second header row gives.
    aliases: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def footer(self, last_rows: Iterable[Row]) -> list[Row]:
        """The totals and remarks that end the table, given its rows from the last one back."""
        seen: list[Row] = []
        sure = 0
        for row in last_rows:
            if filled := row.filled():
                if self._is_named(_SUMMARY, row, filled[0]) or self._is_remark(row, filled):
                    sure = len(seen) + 1
                elif not self._is_named(_STATISTIC, row, filled[0]):
                    break
                seen.append(row)
        return seen[:sure][::-1]

    def _is_named(self, words: re.Pattern[str], row: Row, first: int) -> bool:
        is_level = sum(other[first] == row[first] for other in self.data) > 1
        return bool(self.valued) and bool(words.fullmatch(row[first])) and not is_level

    def _is_remark(self, row: Row, filled: list[int]) -> bool:
        text = row[filled[0]]
        if text.startswith("```"):
            return True
        if len(self.positions) < 2 or any(is_missing(row[c]) or cell_kind(row[c]) != "label" for c in filled):
            return False
        return len(filled) == 1 and (filled[0] in self.valued or len(row.cells) == 1) and bool(self.valued)


def find_layout(rows: Sequence[Row], unit: str = "line", even: bool = False) -> Layout:
    """Where the table lies among a file's first rows, not all empty.

    `unit` is what the user calls a row. With `even`, every row of the table has the same number of cells.
    """
    written = [row for row in rows if any(row.cells)]
    body = [row for row in written if not row.comment][-BODY_ROWS:] or written[-1:]
    if (widest := max(len(row.cells) for row in written)) > MAX_COLUMNS:
        raise too_wide(widest)
    shape = _Shape(body, even)
    first = shape.first_data(written)
    above = written[:first]
    header, others = shape.header(above)
    data = [row for row in written[first:] if not row.comment]

    used = {column for column in range(shape.width) if any(row[column] for row in data)}
    positions = sorted(used | set(header.filled() if header else ())) or [0]
    plain = ["x", "y"] if len(positions) == 2 else [f"c{i + 1}" for i in range(len(positions))]
    names = [_name(header[p]) or f"c{i + 1}" for i, p in enumerate(positions)] if header else plain

    aliases: dict[str, int] = {}
    for row in others:
        counts = Counter(row.cells)
        aliases |= {_name(row[p]): i for i, p in enumerate(positions) if row[p] and counts[row[p]] == 1}
    if header and header.comment and not {name.lower() for name in names} & set(plain):
        aliases |= {name: i for i, name in enumerate(plain)}  # The comment may not have been a header at all.

    notes = []
    if skipped := [row for row in above if row is not header]:
        notes.append(skipped_note(skipped, unit, "above the data"))
    if not header:
        shown = " and ".join(names) if len(names) <= 2 else f"c1 to {names[-1]}"
        notes.append(f"found no header, so the columns are called {shown}")
    start = written[first].line if first < len(written) else rows[-1].line + 1
    return Layout(names, positions, start, data, shape.valued, header, aliases, notes)


def skipped_note(rows: Sequence[Row], unit: str, where: str) -> str:
    first, last = rows[0], rows[-1]
    text = quoted(" ".join(filter(None, first.cells[:20])))
    if first is last:
        return f"skipped {unit} {first.line} {where}: {text}"
    return f"skipped {len(rows)} {unit}s {where}, from {unit} {first.line} ({text}) to {unit} {last.line}"


def too_wide(columns: int) -> BasisfitError:
    return BasisfitError(
        f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Save only the columns that you need."
    )


def _name(cell: str) -> str:
    """`# x` and `#x` name x, but `# of cases` and `#` are names as they stand."""
    return " ".join((cell if cell.startswith("# of ") else cell.lstrip("#") or cell).split())


class _Shape:
    """What the rows of data look like, by which other rows are judged."""

    def __init__(self, body: Sequence[Row], even: bool) -> None:
        self.even = even
        with_values = [row for row in body if any(cell and cell_kind(cell) != "label" for cell in row.cells)]
        widths = Counter(len(row.cells) for row in reversed(with_values or body))
        self.width = max(widths, key=lambda width: (widths[width] * min(width, 2), width))
        typical = [row for row in with_values or body if len(row.cells) == self.width]
        # In a short file the upper rows may still be preamble.
        lower = typical[len(typical) // 2 :] if len(typical) > 5 else typical
        self.filled = [c for c in range(self.width) if 2 * sum(bool(row[c]) for row in lower) >= len(lower)]
        self.valued: dict[int, Kind] = {}
        for column in range(self.width):
            cells = [row[column] for row in lower if not is_missing(row[column])]
            if cells and (kind := column_kind(cells)) != "label":
                self.valued[column] = kind

    def _kinds(self, row: Row) -> list[tuple[Kind, Kind]]:
        return [(cell_kind(row[c]), kind) for c, kind in self.valued.items() if not is_missing(row[c])]

    def is_clean(self, row: Row) -> bool:
        kinds = self._kinds(row)
        whole = not row.comment and len(row.cells) > max(self.filled, default=0)
        whole = whole and not any(row.cells[self.width :])
        return whole and bool(kinds) and all(found == expected for found, expected in kinds)

    def may_be_data(self, row: Row) -> bool:
        kinds = self._kinds(row)
        if row.comment or _is_units(row):
            return False
        if not kinds:  # All of its values are missing, unless it is a title or a rule.
            return len(row.filled()) > 1 and not all(_RULE.fullmatch(cell) for cell in row.cells)
        return any(found != "label" for found, _ in kinds)

    def is_header(self, row: Row) -> bool:
        named = sum(bool(row[column]) for column in self.filled)
        return (
            len(row.cells) > max(self.filled, default=0)
            and (
                2 * named > len(self.filled)
                or (named == len(self.filled) - 1 > 0 and not row[self.filled[0]])
            )
            and not ((row.comment or self.even) and max(row.filled()) >= self.width)
            and not all(_RULE.fullmatch(cell) for cell in row.cells)
            and not (row.comment and all(cell_kind(cell) != "label" for cell in row.cells if cell))
        )

    def _is_words(self, row: Row) -> bool:
        return self.is_header(row) and not self.may_be_data(row)

    def first_data(self, rows: Sequence[Row]) -> int:
        first = next((i for i, row in enumerate(rows) if self.is_clean(row)), None)
        if first is None:  # A table of labels, or a header alone.
            headers = (i + 1 for i, row in enumerate(rows) if self.is_header(row) and not row.comment)
            return next(headers, len(rows) if rows[-1].comment else 0)
        # Rows with a bad cell belong to the data, so that the cell is reported.
        top = first
        while top and self.may_be_data(rows[top - 1]):
            top -= 1
        if any(self._is_words(row) for row in rows[max(top - 3, 0) : top]):
            return top
        # Details such as "Rows,100" can pass for data, with the real header further down.
        for i in range(first + 1, min(first + BODY_ROWS, (first + len(rows) + 1) // 2)):
            if not rows[i].comment and self._is_words(rows[i]) and self.is_clean(rows[i + 1]):
                return i + 1
        # Some names may be numbers: "wavelength, 10, 20".
        if top < first and self.is_header(row := rows[first - 1]):
            words = [row[c] for c in self.valued if not is_missing(row[c]) and cell_kind(row[c]) == "label"]
            if words and all(word[0].isalpha() for word in words):
                return first
        return top

    def header(self, above: Sequence[Row]) -> tuple[Row | None, list[Row]]:
        """The row of names, and the rows next to it that might have been."""
        plain = [row for row in [row for row in above if not row.comment][-3:] if self.is_header(row)]
        commented = [row for row in above[-3:] if row.comment and self.is_header(row)]
        if plain and commented and commented[-1].line > plain[-1].line:
            # Either a comment follows the header, or a title comes before a header behind #.
            below = next(row for row in above if row.line > plain[-1].line)
            is_detail = any(cell.endswith(":") or is_value(cell) for cell in plain[-1].cells)
            if is_detail or below.line > plain[-1].line + 1:
                plain = []
        candidates = plain or commented
        if not candidates:
            return None, []
        chosen = len(candidates) - 1
        while chosen and self._describes(candidates[chosen], candidates[chosen - 1]):
            chosen -= 1
        header = candidates[chosen]
        return header, [row for row in plain + commented if plain and abs(row.line - header.line) == 1]

    def _describes(self, lower: Row, upper: Row) -> bool:
        """Whether the lower row holds units for names in the upper, and not names under group headings."""
        if _is_units(lower):
            return True
        names, cells = ([row[c] for c in self.filled] for row in (upper, lower))
        if upper.comment or len(set(names) - {""}) < len(names) - (not names[0]):
            return False
        units = sum(bool(_UNIT.fullmatch(cell) or _BRACKETED.fullmatch(cell)) for cell in cells)
        return 2 * units > len(cells) or len(set(cells)) < len(cells)


def _is_units(row: Row) -> bool:
    cells = [cell for cell in row.cells if cell.strip("-")]
    bracketed = all(_BRACKETED.fullmatch(cell) for cell in cells)
    return bracketed and any(cell_kind(cell) == "label" for cell in cells)
