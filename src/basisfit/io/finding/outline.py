"""Finding the table in rows of cells. The header is the row that holds the model's names, or else a guess."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import islice

from basisfit.data.table import ReadOptions, folded
from basisfit.errors import BasisfitError
from basisfit.io.cells.shapes import cell_kind, cell_text, column_kind, is_missing

MOST_COLUMNS = 16_384
#: This many rows show what the data look like.
BODY_ROWS = 60

_RULE = re.compile(r"[-=_*~+:|`#\s]*")
_OUR_NAME = re.compile(r"[xy]|c\d+")
_FIGURES = re.compile(r"-?\d[-+\d.,:/ eET]*")
_BRACKETED = re.compile(r"[\[(].*[\])]|-*")
_UNIT = re.compile(r"[\[(°%].*|\w{1,4}/\w{1,3}|[µmkn]?(?:[mgsAKVWCh]|Pa|Hz|[oO]hm)|sec|min|deg.*|pp[mb]|")


@dataclass(frozen=True)
class Row:
    """The cells of one record, without outer spaces, and its line counted from 1."""

    line: int
    cells: Sequence[str]
    comment: bool = False

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def filled(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if cell]


class Shape:
    """What the rows of data look like, by which other rows are judged. If `even`, none has more cells."""

    def __init__(self, body: Sequence[Row], even: bool) -> None:
        self.even = even
        with_values = [row for row in body if any(cell and cell_kind(cell) != "label" for cell in row.cells)]
        widths = Counter(len(row.cells) for row in reversed(with_values or body))
        self.width = max(widths, key=lambda width: (widths[width] * min(width, 2), width))
        typical = [row for row in with_values or body if len(row.cells) == self.width]
        # In a short file the upper rows may still be preamble.
        lower = typical[len(typical) // 2 :] if len(typical) > 5 else typical
        self.filled = [c for c in range(self.width) if 2 * sum(bool(row[c]) for row in lower) >= len(lower)]
        columns = ([row[c] for row in lower if not is_missing(row[c])] for c in range(self.width))
        kinds = [column_kind(cells) if cells else "label" for cells in columns]
        #: The columns of numbers and dates, by position.
        self.valued = {column: kind for column, kind in enumerate(kinds) if kind != "label"}

    def kinds(self, row: Row) -> list[tuple[str, str]]:
        """For each filled cell that should be a value, what it is and what it should be."""
        return [(cell_kind(row[c]), kind) for c, kind in self.valued.items() if not is_missing(row[c])]

    def spans(self, row: Row) -> bool:
        return len(row.cells) > max(self.filled, default=0)

    def is_clean(self, row: Row) -> bool:
        if not self.valued or row.comment or not self.spans(row) or any(row.cells[self.width :]):
            return False
        return bool(kinds := self.kinds(row)) and all(a == b for a, b in kinds) and not _is_units(row)

    def may_be_data(self, row: Row) -> bool:
        """A row with a bad cell does, so that the cell is reported."""
        if row.comment or _is_units(row):
            return False
        if not (kinds := self.kinds(row)):  # All of its values are missing, unless it is a title or a rule.
            return self.spans(row) and not all(_RULE.fullmatch(cell) for cell in row.cells)
        return any(found != "label" for found, _ in kinds)

    def may_be_header(self, row: Row) -> bool:
        unnamed = [column for column in self.filled if not row[column]]
        return (
            self.spans(row)
            and (2 * len(unnamed) < len(self.filled) or unnamed == self.filled[:1] != self.filled)
            and not ((row.comment or self.even) and max(row.filled()) >= self.width)
            and not all(_RULE.fullmatch(cell) for cell in row.cells)
            and not (row.comment and all(cell_kind(cell) != "label" for cell in row.cells if cell))
        )


class TableOutline:
    """Where the table lies among a file's first rows, not all empty."""

    def __init__(self, rows: Sequence[Row], expected: Set[str], options: ReadOptions, even: bool) -> None:
        line, written = options.header, [row for row in rows if any(row.cells)]
        check_width(max(len(row.cells) for row in written))
        header = next((row for row in written if line and row.line >= line), None)
        if line is None:
            header = _naming(written, expected, even)
        self.shape = shape = _shape_below(header, written, even)
        if line is None and not header and (header := _guessed(written, shape)) and header.comment:
            # A comment may be no header at all, and is not if the model names columns as we would.
            header = None if expected and all(map(_OUR_NAME.fullmatch, expected)) else header
        self.header = header
        below = [row for row in written if not row.comment and (not header or row.line > header.line)]
        # Above the first clean row, words are units or the like, unless they start with a mark or a level.
        clean = list(islice((i for i, row in enumerate(below) if shape.is_clean(row)), 10))
        first = min(clean, default=0)
        known = {below[i][0] for i in clean if header} | {mark for _, mark in options.na or ()}
        while first and (shape.may_be_data(below[first - 1]) or below[first - 1][0] in known - {""}):
            first -= 1
        #: The data among the rows, the first line that may hold data, and the other rows above it.
        self.data = below[first:]
        self.start = self.data[0].line if self.data else rows[-1].line + 1
        self.skipped = [row for row in written if row.line < self.start and row is not header]
        used = {column for column in range(shape.width) if any(row[column] for row in self.data)}
        #: Where each named column lies in a row.
        self.positions = positions = sorted(used | set(header.filled() if header else ())) or [0]
        plain = ["x", "y"] if len(positions) == 2 else [f"c{i + 1}" for i in range(len(positions))]
        self.names = [_name(header[p]) or f"c{i + 1}" for i, p in enumerate(positions)] if header else plain
        self.is_named = bool(header and expected) and expected <= set(map(folded, self.names))


def skipped_note(rows: Sequence[Row], unit: str, where: str) -> str:
    first, last = rows[0], rows[-1]
    text = cell_text(" ".join(filter(None, first.cells[:20])))
    if first is last:
        return f"skipped {unit} {first.line} {where}: {text}"
    return f"skipped {len(rows)} {unit}s {where}, from {unit} {first.line} ({text}) to {unit} {last.line}"


def check_width(columns: int, most: int = MOST_COLUMNS) -> None:
    if columns > most:
        raise BasisfitError(f"there are {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Save fewer.")


def _name(cell: str) -> str:
    """`# x` and `#x` name x, but `# of cases` and `#` are names as they stand."""
    return " ".join((cell if cell.startswith("# of ") else cell.lstrip("#") or cell).split())


def _shape_below(header: Row | None, rows: Sequence[Row], even: bool) -> Shape:
    plain = [row for row in rows if not row.comment and (not header or row.line > header.line)]
    plain = plain[: 2 * BODY_ROWS] if header else plain[-5 * BODY_ROWS :]
    valued = [row for row in plain if _FIGURES.fullmatch(row[0])]
    if 2 * len(valued) > len(plain) or (header and valued[:1] == plain[:1]):
        plain = valued  # Details may follow the data.
    return Shape((plain[:BODY_ROWS] if header else plain[-BODY_ROWS:]) or rows[-1:], even)


def _naming(rows: Sequence[Row], expected: Set[str], even: bool) -> Row | None:
    """The row that holds most of the names. Of several, the last before the first data that they head."""
    counts = []
    for row in rows if expected else ():
        is_likely = any(map(folded(" ".join(row.cells)).__contains__, expected))
        if count := is_likely and len(expected & {folded(_name(cell)) for cell in row.cells}):
            counts.append((count, row))
        elif counts and counts[-1][0] == len(expected) and row.line > counts[-1][1].line + BODY_ROWS:
            break
    ranked = {}
    for count, row in sorted(counts, key=lambda pair: -pair[0])[:10]:
        shape = _shape_below(row, rows, even)
        if shape.may_be_header(row) and (count == len(expected) > 1 or not shape.is_clean(row)):
            data = next((each.line for each in rows if each.line > row.line and shape.is_clean(each)), 1e99)
            ranked[count, not row.comment, -data, row.line if data < 1e99 else -row.line] = row
    return ranked[max(ranked)] if ranked else None


def _guessed(rows: Sequence[Row], shape: Shape) -> Row | None:
    """The last row of words that has the shape of the data below it, or the one whose units that gives."""
    first = next((i for i, row in enumerate(rows) if shape.is_clean(row)), None)
    if first is None:  # A table of labels, or a header alone.
        plain_first = [row for row in rows if not row.comment] + [row for row in rows[::-1] if row.comment]
        return next(filter(shape.may_be_header, plain_first), None)

    def is_words(row: Row) -> bool:
        return shape.may_be_header(row) and not shape.may_be_data(row)

    top = first
    while top and shape.may_be_data(rows[top - 1]):
        top -= 1
    if not any(map(is_words, rows[max(top - 3, 0) : top])):
        # Details such as "Rows,100" can pass for data, with the real header further down.
        for i in range(first + 1, min(first + BODY_ROWS, (first + len(rows) + 1) // 2)):
            if not rows[i].comment and is_words(rows[i]) and shape.is_clean(rows[i + 1]):
                return _guessed(rows[max(i - 1, first + 1) :], shape)
    plain = list(filter(is_words, [row for row in rows[:top] if not row.comment][-4:]))
    comments = [row for row in rows[:top][-3:] if row.comment and is_words(row)]
    is_detail = plain and any(cell.endswith(":") or cell_kind(cell) != "label" for cell in plain[-1].cells)
    if not plain or (comments and comments[-1].line > plain[-1].line + (not is_detail)):
        return comments[-1] if comments else None
    while len(plain) > 1 and _describes(plain[-1], plain[-2], shape.filled):
        plain.pop()
    return plain[-1]


def _describes(lower: Row, upper: Row, columns: list[int]) -> bool:
    """Whether the lower row holds units or the like for the upper, and not names under group headings."""
    names, cells = ([row[c] for c in columns] for row in (upper, lower))
    is_units = 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > len(cells)
    return (is_units and len(set(names)) > 1) or len(set(cells)) < len(set(names))


def _is_units(row: Row) -> bool:
    """Whether it is like [s], [V], or numbers the columns as (1), (2)."""
    cells = [cell for cell in row.cells if cell.strip("-")]
    if not all(_BRACKETED.fullmatch(cell) for cell in cells):
        return False
    return "label" in map(cell_kind, cells) or cells[:2] == ["(1)", "(2)"]
