"""The atoms of a learned dictionary, as a basis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from basisfit.basis.options import call_text
from basisfit.basis.protocol import Basis, Coding, Setting, Space, Weight
from basisfit.basis.structure import Piecewise
from basisfit.core.arrays import Matrix, Vector, binary_scales
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.survey import Survey

#: With fewer distinct values of x for each atom, the atoms that were small in the learned curves are held back.
LEAST_POINTS_EACH = 2


@record
class Tabulated(Space):
    """1, then functions given by their values and slopes at points: cubics between those, and straight beyond."""

    inputs: tuple[str, ...]
    points: Vector
    #: (points × functions).
    values: Matrix
    slopes: Matrix
    #: The usual size of each function's coefficient. The penalty is on coefficients relative to these.
    spreads: Vector

    @property
    def size(self) -> int:
        return len(self.spreads) + 1

    @cached_property
    def _scales(self) -> Vector:
        return binary_scales(self.values.T)

    @cached_property
    def _piecewise(self) -> Piecewise:
        widths = np.diff(self.points)[:, None]
        rise, left, right = np.diff(self.values, axis=0), self.slopes[:-1] * widths, self.slopes[1:] * widths
        cells = len(self.points) + 1
        polynomials = np.zeros((cells, 4, self.size))
        polynomials[:, 0, 0] = 1.0
        hermite = [self.values[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise]
        polynomials[1:-1, :, 1:] = np.stack(hermite, axis=1)
        polynomials[0, :2, 1:] = self.values[0], left[0]
        polynomials[-1, :2, 1:] = self.values[-1], right[-1]
        polynomials[:, :, 1:] *= self._scales
        origins, scales = np.append(self.points[0], self.points), 1 / np.pad(widths[:, 0], 1, "edge")
        return Piecewise(self.points, origins, scales, np.zeros(cells, np.intp), polynomials)

    def structure(self) -> Piecewise:
        return self._piecewise

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        return self._piecewise.evaluate(x[0], orders[0] if orders else 0)

    def textbook(self, x: Sequence[Any], whole: bool = False) -> Matrix:
        return self.evaluate(x)[1:] / self._scales[:, None]

    def landmarks(self, position: int) -> Vector:
        return self.points

    def coding(self, whole: bool = False) -> Coding:
        names = tuple(f"atom({self.inputs[0]})[{j}]" for j in range(1, self.size))
        penalty = (self._scales * self.spreads.max() / self.spreads) ** 2
        return Coding(names, slice(1, self.size), np.diag(self._scales), penalty=penalty)


@dataclass(frozen=True)
class Atoms(Basis):
    """The functions of a table, whatever the rows."""

    table: Tabulated
    penalty: Weight = None

    smooth = True

    def __str__(self) -> str:
        return call_text("atoms", [*self.inputs, self.count(None)], penalty=self.penalty or None)

    def count(self, survey: Survey | None) -> int:
        return self.table.size - 1

    def settled(self, survey: Survey) -> Basis:
        plenty = len(survey.distinct(self.inputs[0].text)) >= LEAST_POINTS_EACH * self.count(survey)
        return self.weighted(0.0) if self.penalty is None and plenty else self

    def learn(self, survey: Survey, setting: Setting) -> Space:
        return replace(self.table, inputs=(self.inputs[0].text,))

    def weight(self) -> Weight:
        return self.penalty

    def weighted(self, weight: Weight) -> Basis:
        return replace(self, penalty=weight)

    def details(self) -> Mapping[str, Any]:
        return {"penalty": self.penalty or None}
