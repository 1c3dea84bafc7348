"""A stationary kernel as sines and cosines on a box round the data (Greengard, Rachh and Barnett 2022).

K(x, z) ≈ Σⱼ varianceⱼ φⱼ(x) φⱼ(z), so the penalty θᵀKθ becomes Σⱼ βⱼ² / varianceⱼ.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from basisfit.basis.kernel.function import KernelFunction
from basisfit.basis.kernel.warp import chained
from basisfit.basis.protocol import Coding, Space
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record

if TYPE_CHECKING:
    from basisfit.core.tree import Form, Namer, Node

#: How many widths the box reaches beyond the data on each side. The kernel has fallen to 1e-8 there.
REACH = {"gaussian": 6.0, "matern52": 10.0, "matern32": 12.0}
#: Twice the Matérn order ν. The spectral density is Student's t on that many degrees of freedom.
TAILS = {"matern52": 5, "matern32": 3}


def box_lengths(function: KernelFunction, extent: Vector) -> Vector:
    """The period along each input, for data of this extent."""
    # In three inputs the number of modes is what limits the route, so both sides share one reach.
    return extent + REACH[function.kind] * function.width * (2 if len(extent) < 3 else 1)


def modes_for(function: KernelFunction, extent: Vector, tail: float) -> tuple[int, ...]:
    """The highest mode along each input, such that those left out hold this share of the kernel's variance."""
    from scipy.special import chdtri, fdtri

    d = len(extent)
    square = chdtri(d, tail) if function.kind == "gaussian" else d / fdtri(TAILS[function.kind], d, tail)
    cycles = math.sqrt(square) * box_lengths(function, extent) / (math.tau * function.width)
    return tuple(math.ceil(count) for count in cycles)


def half_lattice(modes: Sequence[int]) -> Indices:
    """(frequencies × inputs): of each pair ±j in the ellipsoid that `modes` spans, the later one."""
    reach = np.array(modes)
    grid = np.indices(tuple(2 * reach + 1)).reshape(len(reach), -1).T - reach
    half = grid[len(grid) // 2 :]
    return half[np.sum((half / reach) ** 2, axis=1) <= 1 + 1e-12]


def column_count(modes: Sequence[int]) -> int:
    """How many columns these modes give. Where there are too many to list, it is their ellipsoid's volume."""
    volume = (2, math.pi, 4 * math.pi / 3)[len(modes) - 1] * math.prod(map(float, modes))
    return 2 * len(half_lattice(modes)) - 1 if volume < 1e5 else math.ceil(volume)


@record
class Modes(Space):
    """1, then cos(j·t) for each row j of `lattice`, then sin(j·t) for each but the first, which is 0.

    Here t = 2π (u − function.origin) / lengths, held within ±π so that the curve does not repeat.
    """

    inputs: tuple[str, ...]
    function: KernelFunction
    lengths: Vector
    modes: tuple[int, ...]

    @cached_property
    def lattice(self) -> Indices:
        return half_lattice(self.modes)

    @property
    def size(self) -> int:
        return 2 * len(self.lattice)

    def angles(self, x: Sequence[Vector]) -> Matrix:
        """(inputs × rows): t."""
        angles = np.array(self.function.warped(x)) - self.function.origin[:, None]
        angles *= math.tau / self.lengths[:, None]
        return angles.clip(-math.pi, math.pi, out=angles)

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        return chained(self.function.warps, x, orders, partial(self._at, self.angles(x)))

    def _at(self, angles: Matrix, orders: Sequence[int] | None) -> Matrix:
        count = len(self.lattice)
        waves = np.ones((count, angles.shape[1]), complex)
        for k, order in enumerate(orders or [0] * len(angles)):
            steps = np.arange(-self.modes[k], self.modes[k] + 1)[:, None]
            axis = np.exp(1j * steps * angles[k])
            if order:
                axis *= (1j * math.tau * steps / self.lengths[k]) ** order * (np.abs(angles[k]) < math.pi)
            waves *= axis[self.lattice[:, k] + self.modes[k]]
        return np.vstack([waves[:1].real, waves.real, waves[1:].imag])

    def arithmetic(self, x: "Sequence[Node]", name: "Namer") -> "Form":
        from basisfit.basis.kernel.arithmetic import as_waves

        return as_waves(self.function, self.lengths, self.lattice, self.inputs, x, name)

    def landmarks(self, position: int) -> Vector:
        """Across the box, every two cycles of the fastest wave."""
        shares = np.linspace(-0.5, 0.5, math.ceil(self.modes[position] / 2) + 1)
        marks = self.function.origin[position] + self.lengths[position] * shares
        warp = next((warp for warp in self.function.warps if warp.position == position), None)
        return marks if warp is None else warp.roughly_undone(marks)

    def variances(self) -> Vector:
        """For each function after the constant: the kernel's spectral density times its cell of frequencies."""
        function, d = self.function, len(self.inputs)
        steps = math.tau * function.width / self.lengths
        squares = np.sum((self.lattice * steps) ** 2, axis=1)
        if function.kind == "gaussian":
            density = np.exp(-np.minimum(squares / 2, 200)) / math.tau ** (d / 2)
        else:
            dof = TAILS[function.kind]
            peak = math.gamma((dof + d) / 2) / (math.gamma(dof / 2) * (dof * math.pi) ** (d / 2))
            density = peak * (1 + squares / dof) ** (-(dof + d) / 2)
        return np.concatenate([density[:1], 2 * density[1:], 2 * density[1:]]) * np.prod(steps)

    def coding(self, whole: bool = False) -> Coding:
        frequencies = [",".join(map(str, row)) for row in self.lattice.tolist()]
        waves = [f"cos {j}" for j in frequencies] + [f"sin {j}" for j in frequencies[1:]]
        names = tuple(f"{kernel_label(self.inputs)}[Fourier {wave}]" for wave in waves)
        return Coding(names, slice(1, self.size), penalty=1 / self.variances())


def kernel_label(inputs: Sequence[str]) -> str:
    """What the names of a kernel's columns start with."""
    return f"kernel({', '.join(inputs if len(inputs) <= 3 else [inputs[0], '…', inputs[-1]])})"
