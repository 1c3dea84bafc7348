"""bf.custom: the user's own functions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from basisfit.basis.options import call_text
from basisfit.basis.protocol import Basis, Coding, Setting, Space
from basisfit.core.arrays import Matrix, Vector, binary_scales
from basisfit.core.record import record
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError

Function = Callable[..., Any]


@dataclass(frozen=True)
class Custom(Basis):
    """Each function takes one array for each input, and gives a row's value from that row alone."""

    functions: tuple[tuple[str, Function], ...]

    def __str__(self) -> str:
        return call_text("custom", [*self.inputs, [name for name, _ in self.functions]])

    def count(self, survey: Survey | None) -> int:
        return len(self.functions)

    def learn(self, survey: Survey, setting: Setting) -> Space:
        keys = tuple(x.text for x in self.inputs)
        unscaled = Functions(keys, self.functions, np.ones(len(self.functions)))
        return Functions(keys, self.functions, binary_scales(unscaled.textbook(survey.preview.take(keys))))


@record
class Functions(Space):
    """1 and the user's functions, each scaled to about 1 by a power of two, which costs no digits."""

    inputs: tuple[str, ...]
    functions: tuple[tuple[str, Function], ...]
    scales: Vector

    @property
    def size(self) -> int:
        return len(self.functions) + 1

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        if orders and any(orders):
            raise BasisfitError(
                "a custom basis has no known derivative. Take differences of predict() instead."
            )
        return np.vstack([np.ones(len(x[0])), self.textbook(x) * self.scales[:, None]])

    def textbook(self, x: Sequence[Any], whole: bool = False) -> Matrix:
        return np.array([self._values(name, function, x) for name, function in self.functions])

    def coding(self, whole: bool = False) -> Coding:
        return Coding(tuple(name for name, _ in self.functions), slice(1, self.size), np.diag(self.scales))

    def named_functions(self) -> list[tuple[str, float]]:
        return [(name, scale) for (name, _), scale in zip(self.functions, self.scales.tolist(), strict=True)]

    def _values(self, name: str, function: Function, x: Sequence[Vector]) -> Vector:
        try:
            with np.errstate(all="ignore"):
                given = np.asarray(function(*(values.copy() for values in x)))  # It may write to its input.
            values = np.broadcast_to(given.astype(float, casting="same_kind"), x[0].shape)
        except Exception as error:
            raise BasisfitError(
                f"the custom function {name!r} failed: {error}. It must take arrays and give one real number "
                "for each row."
            ) from error
        if not math.isfinite(np.abs(values).max(initial=0)):
            row = np.isfinite(values).argmin()
            where = " and ".join(
                f"{key} is {column[row]:g}" for key, column in zip(self.inputs, x, strict=True)
            )
            raise BasisfitError(
                f"the custom function {name!r} is undefined where {where}. Remove the row, or change the function."
            )
        return values
