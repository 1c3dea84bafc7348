"""Plain-text tables."""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any


def number(value: float, digits: int = 6) -> str:
    """A number for a table. One that is undefined is a dash."""
    return "-" if math.isnan(value) else f"{value:.{digits}g}"


def probability(value: float) -> str:
    return "<1e-16" if value < 1e-16 else number(value, 3)


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a name cannot break a line or drive the terminal."""
    if text.isprintable():
        return text
    return "".join(repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Zl", "Zp") else c for c in text)


def text_table(header: Sequence[str], rows: Sequence[Sequence[Any]], left: int = 1) -> str:
    """Aligned columns, the first `left` of them to the left and the rest to the right. Floats get 6 digits."""
    cells = [
        [number(c) if isinstance(c, float) else printable(str(c)) for c in row] for row in [header, *rows]
    ]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        room = " " * (widths[column] - _width(cell))
        return cell + room if column < left else room + cell

    return "\n".join("  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in cells)


def _width(text: str) -> int:
    """In terminal cells: two for a wide character, none for an accent."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
