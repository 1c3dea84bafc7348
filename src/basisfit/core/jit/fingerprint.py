"""A digest of all that a loop's machine code depends on, so that stale code is never found."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from basisfit.core.jit.linking import numba_folder


def fingerprint(function: Callable[..., Any], fastmath: tuple[str, ...], signature: tuple[Any, ...]) -> str:
    parts = [_toolchain(), fastmath, signature, *_Walk(function.__module__).parts(function)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def _toolchain() -> tuple[Any, ...]:
    """The versions, the settings, the processor, and the source of this package, which shapes the code."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every system, and numba then goes by the name alone.
        features = ""
    files = [numba_folder() / "_version.py", Path(__file__), *sorted(Path(__file__).parent.glob("*.py"))]
    # A frozen program has no such files. An upgrade would then go unseen, so nothing may match.
    sources = hashlib.sha256(
        b"".join(path.read_bytes() if path.is_file() else os.urandom(16) for path in files)
    )
    settings = sorted(
        item for item in os.environ.items() if item[0].startswith("NUMBA_") and item[0] != "NUMBA_CACHE_DIR"
    )
    versions = sys.version, np.__version__, llvmlite.__version__, sources.hexdigest()
    return versions, settings, llvm.get_process_triple(), llvm.get_host_cpu_name(), features


class _Walk:
    """Goes through a function's bytecode and each constant and callee that it names, in whatever file.

    Those are what numba compiles, even if the files have changed since they were imported.
    """

    def __init__(self, module: str) -> None:
        self._packages = {"basisfit", module.partition(".")[0]}
        self._seen: set[Any] = set()

    def parts(self, value: Any, names: tuple[str, ...] = ()) -> Iterator[Any]:
        """`names` are the attributes that may be asked of a module."""
        if hasattr(value, "fastmath") and hasattr(value, "function"):
            yield value.fastmath
            value = value.function
        if isinstance(value, tuple):
            yield type(value), len(value)
            for member in value:
                yield from self.parts(member)
        elif isinstance(value, np.ndarray | np.generic):
            yield value.dtype, value.shape, value.tobytes()
        elif isinstance(value, frozenset):
            yield sorted(map(repr, value))
        elif isinstance(value, CodeType):
            yield value.co_code, value.co_names, value.co_argcount
            yield from self.parts(value.co_consts)
        elif isinstance(value, ModuleType):
            yield value.__name__
            if self._is_ours_and_new(value.__name__, (id(value), names)):
                yield from self._named(vars(value), names)
        elif isinstance(value, FunctionType):
            yield value.__module__, value.__qualname__
            if self._is_ours_and_new(value.__module__, id(value)):
                cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
                yield from self.parts((value.__code__, value.__defaults__, cells))
                yield from self._named(value.__globals__, tuple(_names(value.__code__)))
        else:
            yield type(value), getattr(value, "__qualname__", None) or repr(value)

    def _named(self, scope: dict[str, Any], names: tuple[str, ...]) -> Iterator[Any]:
        for name in names:
            if name in scope:
                yield from self.parts(scope[name], names)

    def _is_ours_and_new(self, module: str, identity: Any) -> bool:
        """A library's functions are covered by its version."""
        new = identity not in self._seen
        self._seen.add(identity)
        return new and module.partition(".")[0] in self._packages


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
