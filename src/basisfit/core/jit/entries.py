"""Getting a loop's machine code: from the cache if it is there and sound, and otherwise from numba."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from basisfit.core.jit import cache
from basisfit.core.jit.fingerprint import fingerprint
from basisfit.core.jit.kinds import described
from basisfit.core.jit.linking import link

#: An entry has the C signature of a Python function: (self, arguments, keywords). It releases the GIL itself.
_ENTRY = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child forked in the middle would find LLVM's locks held for ever. This runs before the handlers of
    # the modules imported above, whose locks a compilation needs.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def add_entry(
    entries: dict[Any, Any], function: Callable[..., Any], fastmath: tuple[str, ...], kinds: tuple[Any, ...]
) -> None:
    """Make entries[kinds] the function of a tuple of such arguments, unless another thread just has."""
    with _lock:
        if kinds not in entries:
            entry = _ENTRY(_address(function, fastmath, tuple(map(described, kinds))))
            entries[kinds] = lambda arguments: entry(None, arguments, None)


@functools.cache
def _address(function: Callable[..., Any], fastmath: tuple[str, ...], signature: tuple[Any, ...]) -> int:
    key = fingerprint(function, fastmath, signature)
    if (code := cache.read(key)) and (address := link(code)):
        return address

    def compile_() -> Any:
        from basisfit.core.jit.compiler import compiled

        return compiled(function, fastmath, signature)

    with ThreadPoolExecutor(1) as pool:  # On the main thread, LLVM's callbacks would swallow Ctrl-C.
        address, code = pool.submit(compile_).result()
    if code:
        cache.write(key, code)
    return int(address)
