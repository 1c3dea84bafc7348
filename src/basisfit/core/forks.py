"""Polars' threads do not survive a fork, and in the child it would wait for them for ever."""

import os
import sys
import threading
from functools import lru_cache

from basisfit.errors import BasisfitError

PATIENCE_SECONDS = 5
_forked = False


def _note_fork() -> None:
    global _forked
    _forked = _forked or "polars" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def require_polars() -> None:
    """Refuse to go on in a process where Polars would hang."""
    if (_forked or _is_forked_worker()) and not _polars_answers(os.getpid()):
        raise BasisfitError(
            "this process was forked after Polars, which reads files and text for basisfit, had started its "
            'threads. Start the workers with spawn instead: multiprocessing.get_context("spawn").Pool().'
        )


def _is_forked_worker() -> bool:
    """A worker may import this package only after its fork."""
    processes = sys.modules.get("multiprocessing")
    return bool(processes and processes.parent_process() and processes.get_start_method(True) == "fork")


@lru_cache
def _polars_answers(process: int) -> bool:
    """Only a trial can tell, since the parent may have imported Polars without starting it."""
    import polars as pl

    def trial() -> None:
        pl.read_csv(b"x\n1\n1").lazy().unique().collect(engine="streaming").sort("x")

    thread = threading.Thread(target=trial, daemon=True)
    thread.start()
    thread.join(PATIENCE_SECONDS)
    return not thread.is_alive()
