"""Progress on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

Advance = Callable[[int], None]
#: What `progress=` takes: on, off, on in a terminal (None), or a function of (stage, done, total).
ProgressOption = bool | Callable[[str, int, int | None], None] | None

QUIET_SECONDS = 1.0


@dataclass(frozen=True)
class Progress:
    """Reports the stages of one job."""

    option: ProgressOption
    started: float

    @classmethod
    def start(cls, option: ProgressOption = None) -> "Progress":
        return cls(option, time.monotonic())

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Advance]:
        """Yields a function to call with each amount of work done."""
        done = 0
        bar: Any = None

        def advance(amount: int) -> None:
            nonlocal done, bar
            done += amount
            if callable(self.option):
                self.option(name, done, total)
            elif bar is not None:
                bar.update(bar.task_ids[0], completed=done)
            elif self._due():
                bar = _open_bar(name, done, total)

        try:
            yield advance
        finally:
            if bar is not None:
                bar.stop()

    def _due(self) -> bool:
        if self.option is None:
            long = time.monotonic() - self.started > QUIET_SECONDS
            return long and sys.stderr is not None and sys.stderr.isatty()  # A windowed program has none.
        return bool(self.option)


def _open_bar(name: str, done: int, total: int | None) -> Any:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress as Bar

    console = Console(stderr=True)
    bar = Bar(console=console, transient=console.is_terminal, redirect_stdout=False)
    bar.add_task(escape(name), total=total, completed=done)
    bar.start()
    console.show_cursor()  # Ctrl-C may end the process before the bar could restore it.
    return bar


SILENT = Progress(False, 0.0)
