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
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TypeVar

from basisfit.errors import BasisfitError

Item = TypeVar("Item")
Value = TypeVar("Value")

_worker = threading.local()


def thread_count() -> int:
    """BASISFIT_THREADS, or else the cores that this process may use."""
    if asked := os.environ.get("BASISFIT_THREADS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise BasisfitError(f"BASISFIT_THREADS is {asked!r}. Set it to a whole number, 1 or more.")
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """map(function, items) on all cores, with few items in flight. Inside a worker it is serial."""
    remaining = iter(items)
    first = list(islice(remaining, 2))
    if len(first) < 2 or getattr(_worker, "busy", False):
        yield from map(function, chain(first, remaining))
        return

    from concurrent.futures import Future, ThreadPoolExecutor

    threads = thread_count()
    pending: deque[Future[Value]] = deque()
    with serial_blas():
        pool = ThreadPoolExecutor(threads, initializer=setattr, initargs=(_worker, "busy", True))
        try:
            for item in chain((first.pop(0) for _ in range(2)), remaining):
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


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


def blas_for(size: int) -> AbstractContextManager[None]:
    """One BLAS thread for matrices of middling size. Tiny ones never start the others, and large ones gain.

    Once woken, those threads spin for a while, and take a core from the next pass.
    """
    return serial_blas() if 30 < size < 700 else nullcontext()
