"""Compiling a loop with numba, into machine code that another process can run."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.callwrapper import PyCallWrapper
from numba.core.compiler_lock import global_compiler_lock
from numba.core.intrinsics import INTR_MATH
from numba.core.pythonapi import PythonAPI

from basisfit.core.jit.kinds import ArrayKind, TupleKind
from basisfit.core.jit.linking import MachineCode


@cache
def dispatcher(function: Callable[..., Any], fastmath: tuple[str, ...]) -> Any:
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", fastmath=set(fastmath), **options)(function)


def compiled(
    function: Callable[..., Any], fastmath: tuple[str, ...], signature: tuple[Any, ...]
) -> tuple[int, MachineCode | None]:
    """The address of the loop's entry, and its code unless that holds addresses of this process."""
    kinds, owner = tuple(map(_numba_type, signature)), dispatcher(function, fastmath)
    with global_compiler_lock:
        owner.compile(kinds)
        result = owner.overloads[kinds]
        entry = result.fndesc.llvm_cpython_wrapper_name
        libraries = result.library, _entry_library(result)
        address = libraries[1].get_pointer_to_function(entry)
        if any(library.has_dynamic_globals for library in libraries):
            return address, None
        objects = [library._get_compiled_object() for library in libraries]
        return address, MachineCode(entry, _undefined(libraries), objects)


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, ArrayKind):
        return types.Array(
            _numba_type(kind.dtype), kind.ndim, kind.layout, kind.readonly, aligned=kind.aligned
        )
    if isinstance(kind, TupleKind):
        return types.BaseTuple.from_types(list(map(_numba_type, kind.members)), kind.type)
    return types.none if kind is None else numba.from_dtype(np.dtype(kind))


def _entry_library(result: Any) -> Any:
    """The function that unpacks Python's arguments, releases the GIL and calls the loop."""
    context, description = result.target_context, result.fndesc
    library = context.codegen().create_library("entry")
    library.enable_object_caching()
    module = context.create_module("entry")
    kind = context.call_conv.get_function_type(description.restype, description.argtypes)
    callee = ir.Function(module, kind, description.llvm_func_name)
    with context.push_code_library(library):
        _Entry(context, module, callee, description, None, call_helper=None, release_gil=True).build()
    library.add_ir_module(module)
    library.add_linking_library(numba.core.runtime.rtsys.library)
    library.finalize()
    return library


def _undefined(libraries: tuple[Any, ...]) -> list[str]:
    """With all of C's mathematics, since LLVM turns its own intrinsics into calls of that."""
    modules = [library._final_module for library in libraries]
    values = [value for module in modules for value in (*module.functions, *module.global_variables)]
    defined = {value.name for value in values if not value.is_declaration}
    declared = {value.name for value in values if not value.name.startswith("llvm.")}
    return sorted((declared - defined) | INTR_MATH)


class _Entry(PyCallWrapper):
    """numba's own entry, but for the two ways in which that needs numba to return an array."""

    def build_wrapper(self, api: Any, builder: Any, *arguments: Any) -> None:
        super().build_wrapper(_PlainAPI(self.context, builder), builder, *arguments)

    def get_env(self, api: Any, builder: Any) -> Any:
        return _Dtypes(api)


class _PlainAPI(PythonAPI):
    """Makes its constants, such as the class of arrays, with the standard library alone."""

    def unserialize(self, structptr: Any) -> Any:
        constant = self.builder.load(structptr)
        start, size = (self.builder.extract_value(constant, i) for i in range(2))
        return self.apply(
            "pickle",
            "loads",
            self.bytes_from_string_and_size(start, self.builder.sext(size, self.py_ssize_t)),
        )

    def apply(self, module: str, function: str, argument: Any) -> Any:
        """module.function(argument). It takes over the reference to the argument."""
        importer = self._get_function(ir.FunctionType(self.pyobj, [self.cstring]), "PyImport_ImportModule")
        imported = self.builder.call(importer, [self.context.insert_const_string(self.module, module)])
        value = self.call_method(imported, function, [argument])
        self.decref(imported)
        self.decref(argument)
        return value


class _Dtypes:
    """Stands in for numba's list of a function's Python constants. An entry asks it only for dtypes."""

    def __init__(self, api: _PlainAPI) -> None:
        self._api = api

    def add_const(self, dtype: np.dtype[Any]) -> str:
        return dtype.name

    def read_const(self, name: str) -> Any:
        api = self._api
        return api.apply(
            "numpy", "dtype", api.string_from_string(api.context.insert_const_string(api.module, name))
        )
