"""A table as a reader sees it, in a terminal or on a page."""

import html
import math
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

#: The marks that make a terminal show text in another order.
_REORDERING = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def number(value: float, digits: int = 6) -> str:
    """A number for a table. One that is undefined is a dash."""
    return "-" if math.isnan(value) else f"{value:.{digits}g}"


def to_error(value: float, error: float, like: float | None = None) -> str:
    """A number to the second digit of its standard error, so that the last two digits shown are in doubt.

    It has an exponent if the number that it is `like` has one.
    """
    if not math.isfinite(value) or not math.isfinite(error):
        return number(value, 8)
    if error <= 1e-13 * abs(value) or error == 0:
        return number(value, 14)
    place = int(f"{error:.1e}".partition("e")[2]) - 1
    rounded = round(value, -place) + 0.0
    if 1e-4 <= max(abs(rounded if like is None else like), 10 * error) < 1e16 and place < 4:
        return f"{rounded:.{max(0, -place)}f}"
    return f"{rounded:.{int(f'{rounded:e}'.partition('e')[2]) - place}e}" if rounded else "0"


def estimate_cells(value: float, error: float, ends: Iterable[float]) -> tuple[str, str, str]:
    """A value, its standard error, and its interval if that has `ends`."""
    interval = " to ".join(to_error(end, error, like=value) for end in ends)
    return to_error(value, error), to_error(error, error), interval or "-"


def sentence(text: str) -> str:
    """With a capital and a full stop. A term such as poly(x) keeps its case."""
    is_word = text.partition(" ")[0].isalpha() and text[1:2] != " "
    return (text[0].upper() + text[1:] if is_word else text).removesuffix(".") + "."


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    """Lines of at most this many terminal cells."""
    room = max(width // 2, width - (_width(text) - len(text)))
    lines = textwrap.wrap(
        text.replace(" ± ", "\0±\0"),
        room,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )
    return [line.replace("\0", " ") for line in lines] or [""]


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

    @staticmethod
    def first_of(
        total: int, header: Sequence[str], rows: Sequence[Sequence[str]], words: Collection[int] = (0,)
    ) -> "Listing":
        """The first rows of so many, without a last column that is empty."""
        width = len(header) - (not any(row[-1] for row in rows))
        more = [f"… and {total - len(rows):,} more"] if total > len(rows) else []
        return Listing(header[:width], [row[:width] for row in rows], words, more)

    def text(self, most: int | None = None) -> str:
        """Words go on to more lines if the table would be wider than `most`."""
        cells = [list(map(printable, row)) for row in [self.header, *self.rows]]
        widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
        while most and sum(widths) + 2 * (len(widths) - 1) > most:
            widest = max((i for i in self.words if i < len(widths)), key=widths.__getitem__)
            if widths[widest] <= 8:
                break
            widths[widest] -= 1

        def broken(cell: str, width: int) -> list[str]:
            return [cell] if _width(cell) <= width else wrapped(cell, width)

        cells = [list(line) for row in cells for line in zip_longest(*map(broken, row, widths), fillvalue="")]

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
