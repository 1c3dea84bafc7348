"""Arrays that lie in a temporary file, for the one thing that may be too large to hold: the pairs of levels."""

import mmap
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.errors import BasisfitError


def stowed(pieces: Iterable[Sequence[Vector]], dtypes: Sequence[Any], most: Sequence[int]) -> list[Vector]:
    """Read-only arrays of these types, and of at `most` these lengths. Each of the pieces has the next part of each.

    The file has no name, so nobody else can open it, and it goes when the arrays do, however the process ends.
    """
    import tempfile

    firsts = [0, *accumulate(8 * length for length in most)]
    ends = firsts[:-1]
    try:
        with tempfile.TemporaryFile(prefix="basisfit-") as file:
            for piece in pieces:
                for i, part in enumerate(piece):
                    file.seek(ends[i])
                    ends[i] += file.write(np.ascontiguousarray(part, dtypes[i]).data)
            file.truncate(firsts[-1])
            file.flush()
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise BasisfitError(
            f"the pairs of levels are too many to hold, and cannot be written to a temporary file: {error}. "
            "Set TMPDIR to a folder with 40 bytes free for each row."
        ) from None
    return [np.frombuffer(mapped[a:b], dtype) for a, b, dtype in zip(firsts, ends, dtypes, strict=False)]


def _mapping(array: Vector) -> mmap.mmap | None:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner.obj if isinstance(owner, memoryview) and isinstance(owner.obj, mmap.mmap) else None


def is_stowed(array: Vector) -> bool:
    return _mapping(array) is not None


def release(array: Vector) -> None:
    """Give back the memory that reading a stowed array has taken. It can still be read."""
    if (mapping := _mapping(array)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
