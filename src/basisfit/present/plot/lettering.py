"""The user's names on a plot: never read as mathematics, and in a font that has their letters."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from matplotlib.axes import Axes
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.text import Text

from basisfit.present.tables import one_line

LONGEST_LABEL, LONGEST_HEADING, LONGEST_ENTRY = 50, 40, 28


def literal(text: Text, words: str | None = None, longest: int = LONGEST_LABEL) -> None:
    """Make the Text show these words, or else its own, just as they are."""
    words = shortened(text.get_text() if words is None else words, longest)
    text.set(text=words, parse_math=False, usetex=False)
    if not words.isascii():
        font = get_font(findfont(text.get_fontproperties()))
        spares = [_family_with(letter) for letter in words if not font.get_char_index(ord(letter))]
        text.set_fontfamily([*text.get_fontfamily(), *dict.fromkeys(filter(None, spares))])


def shortened(words: str, longest: int) -> str:
    """On one line, without control characters, and cut short if need be."""
    words = one_line(words[: longest + 1])
    return words if len(words) <= longest else words[: longest - 1] + "…"


def heading(ax: Axes, words: str) -> None:
    if words:
        literal(ax.set_title(words, loc="left", fontsize="medium"), longest=LONGEST_HEADING)


def footnote(ax: Axes, words: str, side: str = "right") -> None:
    """A small remark in a lower corner."""
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 1}
    ax.text(
        0.99 if side == "right" else 0.01,
        0.015,
        words,
        transform=ax.transAxes,
        ha=side,
        va="bottom",
        size="x-small",
        c="0.35",
        bbox=box,
    )


def legend(
    ax: Axes,
    entries: Sequence[tuple[Any, str]],
    title: str | None = None,
    place: Any = "best",
    columns: int = 0,
) -> None:
    # The labels go in afterwards, since matplotlib would drop one that starts with an underscore.
    box = ax.legend(
        [artist for artist, _ in entries],
        [" "] * len(entries),
        title=title and " ",
        ncols=columns or 1 + (len(entries) > 6),
        loc=place,
        alignment="left",
        fontsize="small",
        title_fontsize="small",
        edgecolor="none",
        framealpha=0.8,
        handlelength=1.5,
        labelspacing=0.3,
        columnspacing=1.0,
    )
    box.set_in_layout(False)
    for text, (_, words) in zip(box.get_texts(), entries, strict=True):
        literal(text, words, LONGEST_ENTRY)
    if title:
        literal(box.get_title(), title, LONGEST_ENTRY)


@lru_cache(maxsize=4096)
def _family_with(letter: str) -> str | None:
    """An installed family that has the letter. Upright sans-serif faces come first, to match the default."""
    faces = sorted(
        (face for face in fontManager.ttflist if "Last Resort" not in face.name and face.style == "normal"),
        key=lambda face: ("Sans" not in face.name, "Mono" in face.name, face.weight != 400, face.name),
    )
    for face in faces:
        # matplotlib's list may name a font that has since been removed.
        with suppress(OSError, RuntimeError):
            if get_font(face.fname).get_char_index(ord(letter)):
                return face.name
    return None
