"""The one error and the one warning."""

import os
import sys
import warnings
from contextvars import ContextVar
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep
_held: ContextVar[list[str] | None] = ContextVar("held warnings", default=None)


class BasisfitError(ValueError):
    """A refusal. The message names the column, row or term, and the way out."""


class NotFound(BasisfitError, KeyError):
    """A result has no parameter, group or column of that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # A KeyError would put it in quotes.


class Trend(BasisfitError):
    """A search for a period found only a trend."""


class BasisfitWarning(UserWarning):
    """The result stands, but the user should know something about it."""


class DoubtfulNote(str):
    """A note on the data that counts among a fit's doubts, though it gives no warning."""


def warn(message: str) -> None:
    """Issue a BasisfitWarning that points at the user's line, however deep we are."""
    if (held := _held.get()) is not None:
        held.append(message)
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, BasisfitWarning, stacklevel=level)


class held_warnings:
    """Collect what `warn` is given on this thread, for a fit that is a trial or one of many."""

    def __enter__(self) -> list[str]:
        messages: list[str] = []
        self._token = _held.set(messages)
        return messages

    def __exit__(self, *_: object) -> None:
        _held.reset(self._token)
