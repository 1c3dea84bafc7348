"""A small plot in text, for a fit of one number."""

import shutil
import sys

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.data.batch import Range, bounds
from basisfit.present.scene import Scene
from basisfit.present.tables import printable
from basisfit.present.variables import CURVE_CYCLES, Variable, into_cycle
from basisfit.present.view import View
from basisfit.result.estimate import Estimate

LINES, WIDEST, NARROWEST = 14, 78, 40
#: A Braille character is 4 dots by 2. These are their bits.
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_BRAILLE = 0x2800
_ASCII = str.maketrans("•×│┤└─", "ox|++-", "") | {_BRAILLE + bits: "." for bits in range(1, 256)}
#: With more rows than this, their marks would hide the curve, so they go behind it.
FEW_ROWS = 40


def text_plot(fit: Estimate, width: int | None = None) -> str | None:
    """The rows and the curve, as wide as the terminal allows. None if the fit has other than one number."""
    view, scene = View(fit), Scene(fit)
    width = width or min(WIDEST, shutil.get_terminal_size().columns - 1)
    if len(view.variables) != 1 or scene.sample is None or width < NARROWEST:
        return None
    (along,) = view.variables
    if along.levels or not along.range[0] < along.range[1]:
        return None
    cycle = along.cycle(along.range, CURVE_CYCLES)
    span, x, y = cycle or along.range, along.read(scene.sample.batch), scene.sample.batch.y
    grid = along.spaced(span, 40 * width)
    curve = view.at({along: grid})
    low, high = _heights(y, curve)
    ticks = dict(zip((0, LINES // 2, LINES - 1), _tick_texts(low, high), strict=True))
    margin = max(map(len, ticks.values()))
    columns = width - margin - 2

    def cells(x: Vector, y: Vector) -> tuple[Indices, Indices]:
        """The line and column of dots at each point. The ends of both axes are in the middle of a character."""
        warp = np.log if along.logarithmic else np.asarray
        across = (warp(x) - warp(span[0])) / (warp(span[1]) - warp(span[0]))
        down = (high - y) / (high - low)
        return (2 + 4 * (LINES - 1) * down).astype(int), (1 + 2 * (columns - 1) * across).astype(int)

    codes = np.zeros((LINES, columns), int)
    inside = (curve >= low) & (curve <= high)
    down, across = cells(grid[inside], curve[inside])
    np.bitwise_or.at(codes, (down // 4, across // 2), _BRAILLE | _DOTS[down % 4, across % 2])
    down, across = cells(into_cycle(x, cycle) if cycle else x, y)
    marks = np.zeros_like(codes)
    marks[down // 4, across // 2] = ord("•")
    if scene.discounted is not None:
        marks[down[scene.discounted] // 4, across[scene.discounted] // 2] = ord("×")
    front, back = (marks, codes) if len(x) <= FEW_ROWS else (codes, marks)
    canvas = np.where(front, front, np.where(back, back, ord(" ")))

    body = [
        f"{ticks.get(i, ''):>{margin}} {'┤' if i in ticks else '│'}{''.join(map(chr, line))}".rstrip()
        for i, line in enumerate(canvas)
    ]
    frame = "\n".join([*body, f"{'':{margin}} └{'─' * columns}"])
    try:
        frame.encode(sys.stdout.encoding or "ascii")
    except UnicodeEncodeError:
        frame = frame.translate(_ASCII)
    under = " " * (margin + 2) + _axis_text(along, span, cycle is not None, columns)
    return "\n".join([printable(scene.response)[:width], frame, under])


def _heights(y: Vector, curve: Vector) -> Range:
    """What the rows and the curve span, unless the curve runs far from the rows."""
    low, high = bounds(y)
    reach = high - low
    if reach == 0:
        return low - (abs(low) or 1), high + (abs(low) or 1)
    least, most = bounds(curve[np.isfinite(curve)])
    return min(low, max(least, low - reach / 2)), max(high, min(most, high + reach / 2))


def _tick_texts(low: float, high: float) -> list[str]:
    """For the top, middle and bottom lines."""
    return _distinct([high, high - (high - low) * (LINES // 2) / (LINES - 1), low])


def _distinct(values: list[float]) -> list[str]:
    """The numbers with four digits, or as many more as it takes to tell them apart."""
    spellings = ([f"{float(f'{value:.{digits}g}'):.15g}" for value in values] for digits in range(4, 16))
    return next((texts for texts in spellings if len(set(texts)) == len(texts)), list(map(repr, values)))


def _axis_text(along: Variable, span: Range, folded: bool, columns: int) -> str:
    """The two ends of the horizontal axis, with its name between them."""
    left, right = map(along.text, span) if along.origin else _distinct(list(span))
    name = printable(along.label) + (", one cycle" if folded else ", log scale" if along.logarithmic else "")
    room = max(0, columns - len(left) - len(right) - 2)
    return f"{left} {name[:room]:^{room}} {right}"
