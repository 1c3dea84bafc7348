"""Loading machine code with llvmlite, as numba would but without importing it."""

import builtins
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm


class MachineCode(NamedTuple):
    #: The name of the function to call.
    entry: str
    #: The names that the objects use but do not define.
    symbols: list[str]
    objects: list[bytes]


#: Each owns the memory of its code.
_engines: list[Any] = []


def link(code: MachineCode) -> int | None:
    """The address of the entry, or None if this process lacks something that the code needs."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    for name in code.symbols:
        if name in _runtime():
            llvm.add_symbol(name, _runtime()[name])
        elif not llvm.address_of_symbol(name):  # LLVM would end the process.
            return None
    for content in code.objects:
        engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    _engines.append(engine)
    return int(engine.get_function_address(code.entry))


def numba_folder() -> Path:
    spec = find_spec("numba")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'numba'", name="numba")
    return Path(spec.origin).parent


@cache
def _runtime() -> dict[str, int]:
    """Addresses by the names that numba gives them. Its allocator and mathematics are two small C libraries."""
    try:
        helpers, memory = _extension("numba._helperlib"), _extension("numba.core.runtime._nrt_python")
        memory.memsys_use_cpython_allocator()
        return {
            "_Py_NoneStruct": id(None),
            **{f"PyExc_{name}": id(value) for name, value in vars(builtins).items() if _is_error(value)},
            **{prefix + name: at for name, at in helpers.c_helpers.items() for prefix in ("", "numba_")},
            **{name if name[0] == "_" else f"NRT_{name}": at for name, at in memory.c_helpers.items()},
        }
    except (ImportError, AttributeError):  # A numba that is laid out otherwise must compile in each process.
        return {}


def _is_error(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def _extension(name: str) -> Any:
    """An extension module, without the packages around it."""
    if "numba" in sys.modules:
        return import_module(name)
    spec = PathFinder.find_spec(name, [str(numba_folder().joinpath(*name.split(".")[1:-1]))])
    if spec is None or spec.loader is None:
        raise ImportError(name)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(name, None)  # A later import of numba must bind it to its package.
    return module
