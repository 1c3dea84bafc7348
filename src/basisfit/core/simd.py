"""Explicit vector arithmetic for compiled loops, where the compiler does not find the best: scattered
updates, and sums kept in lanes.

A quad is four floats in one register. LLVM maps it to whatever vectors the processor has.
"""

from dataclasses import dataclass
from typing import Any

LANES = 4


@dataclass(frozen=True)
class _Operation:
    """Names a function of `jit/intrinsics.py`, which is imported only to compile, since it needs numba."""

    name: str

    @property
    def _numba_type_(self) -> Any:
        from basisfit.core.jit.intrinsics import numba_type

        return numba_type(self.name)

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.name} can be called only from a compiled loop.")


#: load(array, offset): the four floats from this flat offset of a contiguous array. Nothing checks the bounds.
load = _Operation("load")
#: store(array, offset, quad): write four floats at this flat offset.
store = _Operation("store")
#: prefetch(array, offset): start to bring this place into the cache, to be written.
prefetch = _Operation("prefetch")
#: splat(value): a quad with this value in each place.
splat = _Operation("splat")
#: times(a, b): a b, place by place.
times = _Operation("times")
#: times_plus(a, b, c): a b + c, place by place.
times_plus = _Operation("times_plus")
#: total(quad): the sum of the four.
total = _Operation("total")
#: fused(a, b, c): a b + c for floats, rounded only once on every processor.
fused = _Operation("fused")
