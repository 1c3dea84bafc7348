"""Compiled loops. numba compiles each once, and later processes load its machine code without importing numba.

That import would take ten times as long as a fit of 1e7 rows.

A loop takes arrays, numbers, None and tuples of those. It may call any other loop, and releases the GIL.
"""

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from basisfit.core.jit.kinds import kinds_of


class Loop:
    """A function that is compiled for each combination of types and layouts that it is called with."""

    def __init__(self, function: Callable[..., Any], fastmath: tuple[str, ...]) -> None:
        update_wrapper(self, function)
        self.function, self.fastmath = function, fastmath
        self._count = function.__code__.co_argcount
        self._entries: dict[tuple[Any, ...], Callable[[tuple[Any, ...]], Any]] = {}

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if named or len(arguments) != self._count:
            bound = inspect.signature(self.function).bind(*arguments, **named)
            bound.apply_defaults()
            arguments = bound.args
        kinds = kinds_of(arguments)
        if kinds not in self._entries:
            from basisfit.core.jit.entries import add_entry

            add_entry(self._entries, self.function, self.fastmath, kinds)
        return self._entries[kinds](arguments)

    @property
    def _numba_type_(self) -> Any:
        """What numba sees when it compiles a loop that calls this one."""
        from basisfit.core.jit.compiler import dispatcher

        return dispatcher(self.function, self.fastmath)._numba_type_

    def __reduce__(self) -> str:
        return self.function.__qualname__


#: Arithmetic in the order written, with fused multiply-adds.
loop: Callable[[Callable[..., Any]], Any] = partial(Loop, fastmath=("contract",))
#: For plain sums only, which must be reordered to vectorise. NaN is never assumed away.
summing_loop: Callable[[Callable[..., Any]], Any] = partial(Loop, fastmath=("contract", "reassoc"))
