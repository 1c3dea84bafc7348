"""Which separator a text file uses: the one under which its lines make the most convincing table."""

import csv
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import islice

from basisfit.data.table import ReadOptions, folded
from basisfit.errors import BasisfitError
from basisfit.io.cells.shapes import SPREADSHEET_ERROR, is_value
from basisfit.io.finding.outline import BODY_ROWS, MOST_COLUMNS, Row, TableOutline, check_width

#: A comment line, but not a spreadsheet's error such as #N/A or #DIV/0!.
COMMENT = rf"[ \t]*(?!(?:{SPREADSHEET_ERROR})(?!\w))#"
_MARK = re.compile(r"[ \t]*(?:#+|%+|//)")
#: What may stand before a header's names: a comment's or section's mark, and words such as "Columns:".
_TAG = re.compile(r"\s*(?:[#%!;/]+|~\w+)?(?:[^:=]*[:=])?")
_HAS_MARK = re.compile("[;,|]").search
_QUOTED = '"[^"]*"'


@dataclass(frozen=True)
class Separator:
    """One character between cells, or else gaps of any length, with a pattern that matches a cell."""

    character: str = ""
    cell: str = ""

    def split(self, lines: Sequence[str], first: int = 1) -> list[Row]:
        if self.cell:
            cells = re.compile(self.cell).findall
            return [Row(n, [c.strip('" ') for c in cells(line)]) for n, line in enumerate(lines, first)]
        rows: list[Row] = []
        position = 0
        while position < len(lines):
            # A record runs on while a quote is open, unless that quote never closes.
            span = 1
            if lines[position].count('"') % 2 and re.search(rf'(^|[{self.character}]) *"', lines[position]):
                later = lines[position + 1 : position + 50]
                span += next((i + 1 for i, line in enumerate(later) if line.count('"') % 2), 0)
            rows.append(Row(first + position, self._cells("\n".join(lines[position : position + span]))))
            position += span
        return rows

    def _cells(self, record: str) -> list[str]:
        if '"' not in record:
            return list(map(str.strip, record.split(self.character))) if record else []
        try:
            cells = next(csv.reader([record], delimiter=self.character, skipinitialspace=True), [])
        except csv.Error:  # A cell beyond the module's length limit, or quotes that make no sense.
            cells = record.split(self.character)
        return [cell.strip() for cell in cells]


TAB, SEMICOLON, COMMA, BAR = (Separator(character) for character in "\t;,|")
TABS = Separator(cell=r"[^\t]*[^\t ][^\t]*")
SPACES = Separator(cell=rf"{_QUOTED}|[^ \t]+")
#: Two spaces or more, so that a cell may hold one.
ALIGNED = Separator(cell=rf"{_QUOTED}|[^ \t]+(?: [^ \t]+)*")
#: Spaces, but for the one between a date and its time.
STAMPED = Separator(cell=rf"{_QUOTED}|[0-9]+[-/.][0-9]+[-/.][0-9]+ [0-9]+:[^ \t]+|[^ \t]+")
_WITH_UNITS = Separator(cell=rf"{_QUOTED}|[^ \t]+(?: [\[(][^\])]*[\])])?")
#: A single column. The unit separator is a character that text does not use.
NONE = Separator("\x1f")
#: The separator, the outline, and whether # starts a comment.
Reading = tuple[Separator, TableOutline, bool]


def find_table(lines: list[str], expected: Set[str], options: ReadOptions) -> Reading:
    comment = re.compile(COMMENT)
    written = [line for line in lines if line.strip()]
    lower = written[len(written) // 2 :]
    # Where most lines are like "#1,2.5" and none is plain data, # is part of a label.
    comments = len(written) < 3 or not all(re.match(r"#\S", line) for line in lower)
    plain = [line for line in written if not (comments and comment.match(line))]
    text = "\n".join(plain[-BODY_ROWS:] or written)
    for line in written:  # Decimal commas and padding inflate this count, so the exact limit comes later.
        if len(line) > MOST_COLUMNS:
            check_width(max(map(line.count, "\t;,|")) + 1, 2 * MOST_COLUMNS)
    candidates = [separator for separator in (TAB, SEMICOLON, COMMA, BAR) if separator.character in text]
    candidates += [TABS] * ("\t" in text) + [NONE] + [SPACES] * (" " in text)
    candidates += [STAMPED] * (" " in text and ":" in text) + [ALIGNED] * ("  " in text)
    mentioning = (
        (n, line) for n, line in enumerate(lines, 1) if all(map(folded(line).__contains__, expected))
    )
    naming = cache(lambda: dict(islice(mentioning, BODY_ROWS)))
    found: dict[tuple, Reading] = {}
    for separator in candidates:
        if any(map(Row.filled, rows := _rows(lines, separator, comment if comments else None))):
            outline = TableOutline(rows, expected, options, even=bool(separator.cell))
            is_named = outline.is_named or any(named and valued for named, valued, _ in found)
            if expected and not is_named and _retype(rows, naming(), separator, expected):
                outline = TableOutline(rows, expected, options, even=bool(separator.cell))
            found.setdefault(merit := _merit(separator, outline), (separator, outline, comments))
            if all(merit) and separator is not TAB and outline.header and not outline.header.comment:
                break  # No other can do better. Tabs may only align, and a comment fits any separator.
    if not found:
        raise BasisfitError("it is empty.")
    return found[max(found)]


def _rows(lines: Sequence[str], separator: Separator, comment: re.Pattern[str] | None) -> list[Row]:
    commented = {n for n, line in enumerate(lines, 1) if comment and comment.match(line)}
    rows = separator.split(["" if n in commented else line for n, line in enumerate(lines, 1)])
    plain = [row for row in rows if any(row.cells)]
    last = [row for row in plain[-9:] if any(map(is_value, row.cells))] or plain[-9:]
    width = sorted(len(row.cells) for row in last)[len(last) // 2] if last else 0
    for i, row in enumerate(rows):
        line = lines[row.line - 1]
        if row.line in commented or (line.startswith(("% ", "// ")) and row not in plain[-1:]):
            rows[i] = Row(row.line, _heading(_MARK.sub("", line, count=1), separator, width), comment=True)
        elif len(row.cells) not in (0, width) and (separator.cell or line.startswith('"')):
            if any(map(is_value, row.cells)):
                continue
            below = lines[row.line] if row.line < len(lines) else ""
            if len(row.cells) == width - 1 and row in plain[:1] and line[0] == below[:1] == '"':
                rows[i] = Row(row.line, ["", *row.cells])  # R gives its column of row names no heading.
            elif separator.cell and not any(map(is_value, cells := _heading(line, separator, width))):
                rows[i] = row if "," in line else Row(row.line, cells)
    return rows


def _heading(text: str, separator: Separator, width: int) -> Sequence[str]:
    own = separator.split([text])[0].cells
    if separator.character and (len(own) == width or own[width:] == [""]):
        return own
    return next(_splittings(text, width, (TABS, COMMA, ALIGNED, _WITH_UNITS, SPACES)), own)


def _splittings(text: str, width: int, separators: Sequence[Separator]) -> Iterator[list[str]]:
    """A header is often typed by hand, so it need not be separated as the data are."""
    for other in separators:
        if len(cells := [cell for cell in other.split([text])[0].cells if cell != "#"]) == width:
            yield cells


def _retype(rows: list[Row], lines: dict[int, str], separator: Separator, expected: Set[str]) -> bool:
    """Split anew any of these lines that then gives the names, and a cell for each in a row of data below."""
    found = False
    for i, row in enumerate(rows):
        below = rows[i + 1 : i + 5] if row.line in lines else ()
        width = max((len(each.cells) for each in below if any(map(is_value, each.cells))), default=0)
        if width < 2:
            continue
        others = [TABS, COMMA, SEMICOLON, ALIGNED]
        others += [_WITH_UNITS, SPACES] * (separator is not COMMA or width > 2)  # "air temp" may head 1,5.
        whole = row[0] if len(row.cells) == 1 else lines[row.line]  # The whole line may be in quotes.
        for text in (_TAG.sub("", whole, count=1), whole):
            for cells in _splittings(text, width, others):
                if expected <= set(map(folded, cells)) and not any(map(is_value, cells)):
                    rows[i], found = Row(row.line, cells, comment=True), True
    return found


def _merit(separator: Separator, outline: TableOutline) -> tuple[bool, float, bool]:
    """Whether it gives the model's names; then how much of the text becomes values under a header."""
    rows = outline.data[-BODY_ROWS:]
    extent = outline.positions[-1] + 1
    even = [row for row in rows if outline.shape.spans(row) and not any(row.cells[extent:])]
    cells = [row[column] for row in even for column in outline.shape.valued]
    valued = sum(len(cell.replace(" ", "")) + 1 for cell in cells if is_value(cell))
    # Tabs that only align the columns leave some of them without a name or without data.
    unnamed = any(name == f"c{i + 1}" for i, name in enumerate(outline.names))
    gaps = separator is TAB and (unnamed or any(not any(row[p] for row in rows) for p in outline.positions))
    # A comment fits any separator, and a line far above the data may be a title, so those show less.
    header = outline.header
    units = sum(not row.comment and row.line > header.line for row in outline.skipped) if header else 0
    credit = 1 if header is None else 1.2 if header.comment or outline.start - header.line - units > 2 else 4
    if len(outline.names) == 1 and re.search("[\t;,|]", outline.names[0]):
        credit = 0
    if separator.cell and all(any(cell.endswith((";", ",", "|")) for cell in row.cells) for row in rows):
        credit = 0.1  # The spaces only pad the real separator.
    if header is None and all(any(_HAS_MARK(c) and not is_value(c) for c in row.cells) for row in rows):
        credit = 0.1  # This separator lies inside cells, as in "10:00 CET,1.5".
    delimited = bool(separator.character) and len(outline.positions) > 1 and len(even) == len(rows)
    return outline.is_named, valued * credit * (0.99 if gaps else 1), delimited
