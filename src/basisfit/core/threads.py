"""An ordered map on all cores.

Compiled loops are serial and release the GIL. Each map has its own threads, so concurrent fits and
fork need no care, and results come back in order, so sums do not depend on the number of threads.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import Context, ContextVar
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from basisfit.errors import BasisfitError

Item = TypeVar("Item")
Value = TypeVar("Value")

#: BLAS starts no threads for a matrix that is within both of these, and gains from them at the third.
TINY_ROWS, TINY_COLUMNS, WIDE_COLUMNS = 300, 30, 1_000
#: A fit's searches alternate between NumPy's BLAS and SciPy's, whose idle threads spin and slow each other.
WIDE_IN_FIT = 2_000

_inside = ContextVar("inside_a_map", default=False)


def thread_count() -> int:
    """BASISFIT_THREADS, or else the cores that this process may use."""
    if asked := os.environ.get("BASISFIT_THREADS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise BasisfitError(f"BASISFIT_THREADS is {asked!r}. Set it to a whole number, 1 or more.")
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """map(function, items) on all cores, with few items in flight. Inside another such map it is serial."""
    remaining = iter(items)
    first = list(islice(remaining, 2))
    if len(first) < 2 or _inside.get():
        yield from map(function, chain(first, remaining))
        return

    from concurrent.futures import ThreadPoolExecutor

    threads = thread_count()
    pending: deque[_Task[Value]] = deque()

    def next_value() -> Value:
        # The caller is one of the threads. If it only waited, each waking would take a core and the GIL.
        for task in pending:
            if pending[0].done.is_set():
                break
            task.run()
        return pending.popleft().value()

    with serial_blas():
        pool = ThreadPoolExecutor(max(1, threads - 1))
        try:
            for item in chain((first.pop(0) for _ in range(2)), remaining):
                pending.append(_Task(partial(function, item)))
                if threads > 1:
                    pool.submit(pending[-1].run)
                if len(pending) > 2 * threads:
                    yield next_value()
            while pending:
                yield next_value()
        finally:
            pool.shutdown(cancel_futures=True)


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, none of them None. Another thread makes each while the caller uses the one before."""
    if thread_count() == 1:
        yield from items
        return

    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1)
    try:
        item = next(items, None)
        while item is not None:
            coming = pool.submit(next, items, None)
            yield item
            item = coming.result()
    finally:
        pool.shutdown(wait=False)


class _Task(Generic[Value]):
    """A call that is made by whichever thread comes to it first."""

    def __init__(self, call: Callable[[], Value]) -> None:
        self._call, self._claim, self.done = call, threading.Lock(), threading.Event()
        # Each is emptied as it is handed over, since the pool's queue may hold the task for longer.
        self._values: list[Value] = []
        self._errors: list[BaseException] = []

    def run(self) -> None:
        if not self._claim.acquire(blocking=False):
            return
        context = Context()  # Empty, so that the result cannot depend on the thread.
        context.run(_inside.set, True)
        try:
            self._values.append(context.run(self._call))
        except BaseException as error:  # Kept for its turn, so that the earliest fault is the one reported.
            self._errors.append(error)
            if not isinstance(error, Exception):  # Ctrl-C and exit cannot wait.
                raise
        finally:
            del self._call
            self.done.set()

    def value(self) -> Value:
        self.done.wait()
        if self._errors:
            raise self._errors.pop()
        return self._values.pop()


@lru_cache
def _blas_libraries(scipy_loaded: bool) -> list[Any]:
    """Finding them is slow, so look again only once SciPy has brought its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class _BlasLimit:
    """BLAS thread counts belong to the process, so overlapping users share one limit."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.saved: dict[str, tuple[Any, int]] = {}

    def acquire(self) -> None:
        with self.lock:
            self.users += 1
            for library in _blas_libraries("scipy.linalg" in sys.modules):
                if library.filepath not in self.saved:
                    self.saved[library.filepath] = library, library.get_num_threads()
                    library.set_num_threads(1)

    def release(self) -> None:
        with self.lock:
            self.users -= 1
            if self.users <= 0:
                self.restore()

    def restore(self) -> None:
        for library, threads in self.saved.values():
            library.set_num_threads(threads)
        self.users, self.saved = 0, {}

    def after_fork(self) -> None:
        self.lock = threading.Lock()
        self.restore()


_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.after_fork)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, as under our own threads."""
    _limit.acquire()
    try:
        yield
    finally:
        _limit.release()


class _FitLimit:
    """The limit of one fit, from its first sizeable array until its end or its first wide matrix."""

    def __init__(self) -> None:
        self.held = self.ended = False

    def hold(self) -> None:
        if not self.ended:
            _limit.acquire()  # Even if it is held, since SciPy may have brought its own BLAS since.
            if self.held:
                _limit.release()
            self.held = True

    def end(self) -> None:
        if self.held:
            _limit.release()
        self.held, self.ended = False, True


_fit_limit: ContextVar[_FitLimit | None] = ContextVar("fit_limit", default=None)


@contextmanager
def blas_for_fit(rows: int) -> Iterator[None]:
    """One BLAS thread for a whole fit, unless `blas_for` meets a wide matrix.

    A threaded call waits for all its threads. Where other processes are busy each waits its turn for a core,
    which takes a hundred times as long as a small product, and an iteration makes thousands of those.
    """
    limit = _FitLimit()
    token = _fit_limit.set(limit)
    try:
        if rows > TINY_ROWS:
            limit.hold()
        yield
    finally:
        limit.end()
        _fit_limit.reset(token)


def blas_for(size: int) -> AbstractContextManager[None]:
    """One BLAS thread for matrices of middling size. Tiny ones never start the others, and wide ones gain.

    Once woken, those threads spin for a while, and take a core from the next pass.
    """
    if limit := _fit_limit.get():
        if size >= WIDE_IN_FIT:
            limit.end()
        elif size > TINY_COLUMNS or limit.held:
            limit.hold()
    return serial_blas() if TINY_COLUMNS < size < WIDE_COLUMNS else nullcontext()
