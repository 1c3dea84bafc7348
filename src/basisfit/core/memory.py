"""Refusing, before it is allocated, what the machine cannot hold; and keeping what will soon be needed again."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from basisfit.errors import BasisfitError

#: The share of the machine's memory that a route's matrices may take.
MEMORY_SHARE = 0.6
REUSED_BYTES = 24_000_000


def check_memory(entries: float, what: str, way_out: str) -> None:
    """Refuse a route whose matrices, of this many floats in all, would not fit."""
    if 8 * entries > (limit := MEMORY_SHARE * machine_memory()):
        raise BasisfitError(
            f"{what} needs {8 * entries / 1e9:,.1f} GB, and the limit on this machine is {limit / 1e9:,.1f} GB. "
            + way_out
        )


@cache
def reuse_freed_memory() -> None:
    """For a search whose every step makes and frees the same few large arrays.

    glibc hands those back to the system, to be faulted in afresh, unless it has seen a larger one freed.
    """
    np.empty(REUSED_BYTES, np.uint8)


def machine_memory() -> int:
    """In bytes: the machine's, or its container's if that is less."""
    sizes = []
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(ValueError, OSError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes, default=16 * 2**30)
