"""One GPU: its memory, and compiling and launching loops on it."""

import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

#: An array in a GPU's memory.
DeviceArray = Any

#: The oldest compute capability that Triton supports.
OLDEST = 80
_TYPES = {"float16": "*fp16", "float32": "*fp32", "float64": "*fp64"}
_compiling = threading.Lock()


@dataclass(frozen=True)
class Launch:
    """All that decides a loop's machine code."""

    loop: Any
    #: Triton's name for the type of each leading argument.
    types: tuple[str, ...]
    #: The other arguments, by name.
    constants: tuple[tuple[str, Any], ...]
    warps: int
    stages: int

    @staticmethod
    def of(loop: Any, *arguments: Any, warps: int = 4, stages: int = 3, **constants: Any) -> "Launch":
        types = tuple("i32" if isinstance(a, int) else _TYPES[a.dtype.name] for a in arguments)
        return Launch(loop, types, tuple(constants.items()), warps, stages)

    def compiled(self, capability: int) -> Any:
        """This needs no GPU. Unlike Triton's own launcher, it needs neither PyTorch nor a C compiler."""
        import triton
        from triton.backends.compiler import GPUTarget
        from triton.compiler import ASTSource

        constants = dict(self.constants)
        signature = dict(
            zip(self.loop.arg_names, [*self.types, *["constexpr"] * len(constants)], strict=True)
        )
        # Every array is an allocation of its own, so wide loads are safe.
        aligned = {(i,): [["tt.divisibility", 16]] for i, name in enumerate(self.types) if name != "i32"}
        return triton.compile(
            ASTSource(self.loop, signature, constants, aligned),
            GPUTarget("cuda", capability, 32),
            {"num_warps": self.warps, "num_stages": self.stages, "enable_fp_fusion": True},
        )


@dataclass(frozen=True)
class Card:
    """Each thread has its own current device, so all work on a card goes inside `with card.selected()`."""

    index: int

    @property
    def arrays(self) -> Any:
        """The module that stands in for NumPy."""
        import cupy

        return cupy

    def selected(self) -> Any:
        return self.arrays.cuda.Device(self.index)

    @property
    def capability(self) -> int:
        return int(self.selected().compute_capability)

    def free_bytes(self) -> int:
        with self.selected() as device:
            return int(device.mem_info[0] + self.arrays.get_default_memory_pool().free_bytes())

    def to_host(self, array: DeviceArray) -> Any:
        return array.get()

    def divided(self, lower: DeviceArray, values: DeviceArray) -> DeviceArray:
        """L⁻¹ values."""
        from cupyx.scipy.linalg import solve_triangular

        return solve_triangular(lower, values, lower=True, overwrite_b=True)

    def run(self, loop: Any, grid: tuple[int, int], *arguments: Any, **constants: Any) -> None:
        with _compiling:
            kernel, threads, shared = _loaded(self, Launch.of(loop, *arguments, **constants))
        values = [np.int32(a) if isinstance(a, int) else a for a in arguments]
        # Triton appends two pointers to scratch memory, which these loops do not use.
        kernel(grid, (threads,), (*values, np.uint64(0), np.uint64(0)), shared_mem=shared)


@cache
def _loaded(card: Card, launch: Launch) -> tuple[Any, int, int]:
    """The function on the card, and the threads and bytes of shared memory that one block takes."""
    compiled = launch.compiled(card.capability)
    facts = compiled.metadata
    module = card.arrays.RawModule(path=compiled.metadata_group[f"{facts.name}.cubin"])
    kernel = module.get_function(facts.name)
    kernel.max_dynamic_shared_size_bytes = facts.shared
    return kernel, 32 * facts.num_warps, facts.shared


def card_for(device: str) -> Card:
    """The card that "cuda:N" names. Plain "cuda" is this thread's current device."""
    import cupy

    return Card(int(device.partition(":")[2] or cupy.cuda.Device().id))


def pinned(device: str) -> str:
    """A name that means the same card on every thread, if there is a card."""
    return device if device == "cpu" or why_no_gpu(device) else f"cuda:{card_for(device).index}"


def why_no_gpu(device: str = "cuda") -> str | None:
    """What is lacking, if anything."""
    try:
        import cupy
        import triton  # noqa: F401

        card, count = card_for(device), cupy.cuda.runtime.getDeviceCount()
        if card.index >= count:
            return f"the last GPU here is cuda:{count - 1}"
        if card.capability < OLDEST:
            return f"the GPU has compute capability {card.capability / 10}, and {OLDEST / 10} is needed"
    except ImportError as error:
        return f"{error.name or 'CuPy'} could not be imported"
    except Exception as error:  # A broken driver fails in many ways.
        return f"no NVIDIA GPU with a working driver was found ({error})"
    return None
