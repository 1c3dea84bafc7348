"""How loops are compiled. Importing this imports numba, so modules of loops are imported on first use.

numba's disk cache misses edits to a callee in another file: keep a loop and its callees in one file.
"""

from collections.abc import Callable
from typing import Any

import numba


def _compiler(fastmath: set[str]) -> Callable[[Callable[..., Any]], Any]:
    def compile_(function: Callable[..., Any]) -> Any:
        options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No folder is writable, so compile in each process.
            return numba.njit(**options)(function)

    return compile_


#: Arithmetic in the order written, with fused multiply-adds.
loop = _compiler({"contract"})
#: For plain sums only, which must be reordered to vectorise. NaN is never assumed away.
summing_loop = _compiler({"contract", "reassoc"})
