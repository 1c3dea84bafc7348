"""What every route gives, and the check that each makes before it allocates."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from basisfit.basis.kernel import Kernel, KernelColumns
from basisfit.basis.kernel.waves import Modes
from basisfit.core.arrays import Matrix, Vector
from basisfit.errors import BasisfitError
from basisfit.result.kernel_gaps import Gap

#: The share of the machine's memory that a route's matrices may take.
MEMORY_SHARE = 0.6


class Posterior(NamedTuple):
    """With a noise level of 1, (γ, θ) has the covariance root rootᵀ. Its rows come in these two parts."""

    gamma_root: Matrix
    theta_root: Matrix
    #: Of the kernel: tr F and tr(2F − F²), where F is the covariance times ΦᵀWΦ.
    edf: float
    test_dof: float
    #: Which of θ the covariance covers.
    covered: Vector
    gaps: tuple[Gap, ...] = ()


@dataclass(frozen=True, eq=False)
class Outcome:
    #: With every choice filled in.
    kernel: Kernel
    space: KernelColumns | Modes
    theta: Vector
    #: The other terms' coefficients, as in `Others`.
    gamma: Vector
    rss: float
    #: The weighted mean of the kernel's term over the rows.
    mean: float
    method: str
    #: It must not hold on to the rows.
    posterior: Callable[[], Posterior]


def check_memory(entries: float, what: str, way_out: str) -> None:
    """Refuse a route whose matrices, of this many floats in all, would not fit."""
    if 8 * entries > (limit := MEMORY_SHARE * machine_memory()):
        raise BasisfitError(
            f"{what} needs {8 * entries / 1e9:,.1f} GB, and the limit on this machine is {limit / 1e9:,.1f} GB. "
            + way_out
        )


def machine_memory() -> int:
    """In bytes: the machine's, or its container's if that is less."""
    sizes = []
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(ValueError, OSError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes, default=16 * 2**30)
