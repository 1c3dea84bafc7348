"""The one error and the one warning."""

import os
import sys
import warnings
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep


class BasisfitError(ValueError):
    """A refusal. The message names the column, row or term, and the way out."""


class BasisfitWarning(UserWarning):
    """The result stands, but the user should know something about it."""


def warn(message: str) -> None:
    """Issue a BasisfitWarning that points at the user's line, however deep we are."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, BasisfitWarning, stacklevel=level)
