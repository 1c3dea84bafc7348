"""Ctrl-C in the command. Python hears it only between calls, and one call of LAPACK can take minutes."""

import os
import signal
import threading
from contextlib import suppress
from typing import Any

_abrupt = False
_scraps: set[str] = set()


def allow_abrupt_end() -> None:
    """Once `listen` is called, Ctrl-C ends the process with no KeyboardInterrupt."""
    global _abrupt
    # Elsewhere an open file cannot be removed. A background job is meant to ignore the signal.
    _abrupt = os.name == "posix" and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def add_scrap(path: str) -> None:
    """Name a temporary file that Ctrl-C must not leave behind."""
    _scraps.add(path)
    listen()


def remove_scrap(path: str) -> None:
    with suppress(OSError):
        os.remove(path)
    _scraps.discard(path)
    listen()


def listen() -> None:
    """With nothing to remove, the system ends the process and need not wait for Python.

    Importing Polars would undo that, and swallow the signal, so call this after it.
    """
    if _abrupt and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, _tidy_and_exit if _scraps else signal.SIG_DFL)


def _tidy_and_exit(number: int, frame: Any) -> None:
    for path in list(_scraps):
        with suppress(OSError):
            os.remove(path)
    os._exit(128 + number)
