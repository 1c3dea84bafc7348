"""The parameters of a fit's equation and named terms."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.lazy import Lazy
from basisfit.core.tails import two_sided
from basisfit.data.table import listed
from basisfit.errors import NotFound


class Measured(NamedTuple):
    value: float
    stderr: float


@dataclass(frozen=True, eq=False, repr=False)
class Parameters(Mapping[str, Measured]):
    """A mapping from each name to (value, stderr). An error is NaN on a bound, or where the data do not give one."""

    names: tuple[str, ...] = ()
    estimates: Vector = field(default_factory=lambda: np.empty(0))
    stderr: Vector = field(default_factory=lambda: np.empty(0))
    correlation: Matrix = field(default_factory=lambda: np.empty((0, 0)))
    #: Of the noise level.
    dof: float = math.inf
    #: Those that other values fit as well as.
    undetermined: tuple[str, ...] = ()
    #: The positions of the coefficients that these stand for.
    covered: tuple[int, ...] = ()
    #: By name, (2 × points): the signed root of the rise in the least loss, in standard errors, and the values there.
    profiles: Lazy[Mapping[str, Matrix]] = field(default_factory=lambda: Lazy.of({}))

    @staticmethod
    def of_ratio(above: Vector, below: Vector, coefficients: int) -> "Parameters":
        """Those of a rational function that has no errors, and stands for so many coefficients."""
        names = (*(f"p{k}" for k in range(len(above))), *(f"q{k}" for k in range(1, len(below))))
        with np.errstate(all="ignore"):
            values, unknown = np.append(above, below[1:]) / below[0], np.full((len(names),) * 2, np.nan)
        return Parameters(names, values, unknown[0], unknown, 0.0, covered=tuple(range(coefficients)))

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> Measured:
        if name not in self.names:
            raise NotFound(
                f"there is no parameter {name!r}. The parameters are: {listed(self.names) or 'none'}."
            )
        position = self.names.index(name)
        return Measured(float(self.estimates[position]), float(self.stderr[position]))

    def __repr__(self) -> str:
        return repr({name: tuple(each) for name, each in self.items()})

    @property
    def cov(self) -> Matrix:
        """In the order of `names`."""
        with np.errstate(over="ignore"):
            return self.correlation * self.stderr * self.stderr[:, None]

    def interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """The values that fit nearly as well, with the other parameters free to follow. An end may be infinite.

        For a quantity that is computed from the parameters, such as an area, it is value ± t · stderr.
        """
        (value, stderr), reach = self[name], two_sided(level, self.dof)
        if (profile := self.profiles().get(name)) is None:
            return value - reach * stderr, value + reach * stderr
        low, high = (_crossing(side * profile[0], profile[1] - value, reach) for side in (-1, 1))
        return value + low, value + high


NO_PARAMETERS = Parameters()


def _crossing(roots: Vector, offsets: Vector, reach: float) -> float:
    """The offset at which one side of a profile gets to `reach`. Its last point may be at a bound, or at infinity."""
    order = np.argsort(roots)[np.sort(roots) > 0]
    roots, offsets = roots[order], offsets[order]
    if not len(roots):
        return 0.0
    last = int(roots.searchsorted(reach))
    if last < len(roots) and math.isinf(roots[last]):
        return float(offsets[last])
    finite = np.isfinite(roots)
    # For a linear model, offset / root is constant.
    return reach / float(np.interp(reach, roots[finite], roots[finite] / offsets[finite]))
