"""How loops are compiled. Importing this imports numba, so modules of loops are imported on first use.

numba's disk cache misses edits to a callee in another file: keep a loop and its callees in one file.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numba


def _compiler(fastmath: set[str]) -> Callable[[Callable[..., Any]], Any]:
    def compile_(function: Callable[..., Any]) -> Any:
        options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
        try:
            compiled = numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No folder is writable, so compile in each process.
            compiled = numba.njit(**options)(function)
        if compiled is not function:  # NUMBA_DISABLE_JIT leaves it as it is.
            compiled.compile = partial(_off_main_thread, compiled.compile)
        return compiled

    return compile_


def _off_main_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Only the main thread hears Ctrl-C, and LLVM's callbacks into Python would swallow it."""
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


#: Arithmetic in the order written, with fused multiply-adds.
loop = _compiler({"contract"})
#: For plain sums only, which must be reordered to vectorise. NaN is never assumed away.
summing_loop = _compiler({"contract", "reassoc"})
