"""A table as a reader sees it, in a terminal or on a page."""

import html
import math
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

#: The marks that make a terminal show text in another order.
_REORDERING = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def number(value: float, digits: int = 6) -> str:
    """A number for a table. One that is undefined is a dash."""
    return "-" if math.isnan(value) else f"{value:.{digits}g}"


def probability(value: float) -> str:
    return "<1e-16" if value < 1e-16 else number(value, 3)


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a name cannot break a line or drive the terminal."""
    if text.isprintable():
        return text
    return "".join(
        repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") or c in _REORDERING else c
        for c in text
    )


def one_line(text: str) -> str:
    """With line breaks and other control characters, which a name may hold, as spaces."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


@dataclass(frozen=True)
class Listing:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: The positions of the columns that hold words, which go to the left. Numbers go to the right.
    words: Collection[int] = (0,)
    #: Lines that go below it.
    footer: Sequence[str] = ()

    def text(self) -> str:
        cells = [list(map(printable, row)) for row in [self.header, *self.rows]]
        widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

        def padded(column: int, cell: str) -> str:
            room = " " * (widths[column] - _width(cell))
            return cell + room if column in self.words else room + cell

        lines = ["  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in cells]
        return "\n".join([*lines, *map(printable, self.footer)])

    def __html__(self) -> str:
        """Under this name, a template takes it as HTML that is already escaped."""
        styles = ['style="text-align: right"', 'class="words" style="text-align: left"']

        def line(row: Sequence[str], cell: str) -> str:
            cells = (cell.format(styles[i in self.words], html.escape(text)) for i, text in enumerate(row))
            return f"<tr>{''.join(cells)}</tr>\n"

        head = line(self.header, '<th scope="col" {}>{}</th>')
        body = "".join(line(row, "<td {}>{}</td>") for row in self.rows)
        table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        footer = "".join(f"<p>{html.escape(note)}</p>" for note in self.footer if note)
        # The classes keep a notebook from reading a pair of dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{footer}</div>'


def _width(text: str) -> int:
    """In terminal cells: two for a wide character, none for an accent."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
