"""poly(x, 3), poly(a, b, 3), and a number column as a straight line."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from basisfit.basis import recurrences
from basisfit.basis.options import call_text
from basisfit.basis.protocol import Basis, Coding, Setting, Sizing, Space
from basisfit.basis.structure import Recurrence, Separable
from basisfit.core.arrays import EPSILON, Indices, Matrix
from basisfit.core.cached import cached_property
from basisfit.core.double import Double
from basisfit.core.record import record
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError

MOST_DEGREE = 500

_quiet_product = np.errstate(all="ignore")(Double.__mul__)


@dataclass(frozen=True)
class Poly(Basis):
    """Every monomial of total degree 1 to `degree` in at most `interactions` of the inputs."""

    degree: int | None = None
    interactions: int | None = None

    joint = True

    def __str__(self) -> str:
        return call_text("poly", [*self.inputs, self.degree], interactions=self.interactions)

    def count(self, survey: Survey | None) -> int:
        inputs, degree = len(self.inputs), self.degree or 1
        most = min(self.interactions or inputs, inputs, degree)
        return sum(math.comb(inputs, used) * math.comb(degree, used) for used in range(1, most + 1))

    def learn(self, survey: Survey, setting: Setting) -> Space:
        if self.degree is None:
            raise BasisfitError(f"{self} needs a degree here, as in poly({self.inputs[0]}, 3).")
        keys = tuple(x.text for x in self.inputs)
        if not setting.shiftable and len(keys) > 1:
            # Only the monomials themselves keep a constant out of every mixed product.
            axes = tuple(recurrences.powers(survey.ranges[key], self.degree) for key in keys)
        elif setting.careful and self.degree > 1:
            axes = tuple(recurrences.newton(survey, key, self.degree, setting.shiftable) for key in keys)
        else:
            axes = tuple(
                recurrences.chebyshev(survey.ranges[key], self.degree, setting.shiftable) for key in keys
            )
        exponents = monomials(len(keys), self.degree, self.interactions or len(keys))
        return Polynomials(keys, axes, exponents, setting.shiftable)

    @property
    def free_form(self) -> bool:
        return self.degree is None

    def sizing(self) -> Sizing | None:
        return (
            Sizing(nested=True, least=1, first=20, last=40, limit=MOST_DEGREE)
            if self.degree is None
            else None
        )

    def most_size(self, survey: Survey) -> int:
        return max(1, min(len(survey.distinct(x.text)) for x in self.inputs) - 1)

    def sized(self, size: int) -> "Poly":
        return replace(self, degree=size)

    def can_take_care(self) -> bool:
        return self.degree != 1

    def details(self) -> Mapping[str, Any]:
        return {"degree": self.degree}


@dataclass(frozen=True)
class Line(Poly):
    """A column written alone."""

    degree: int | None = 1

    joint = False
    straight = True

    def __str__(self) -> str:
        return self.inputs[0].text


@record
class Polynomials(Space):
    """Function j is Πᵢ P(xᵢ) of degree exponents[j, i], and stands in for the monomial of those degrees."""

    inputs: tuple[str, ...]
    axes: tuple[Recurrence, ...]
    exponents: Indices
    #: The functions after the first hold constants.
    shifted: bool

    @property
    def size(self) -> int:
        return len(self.exponents)

    def structure(self) -> Separable:
        return Separable(self.axes, self.exponents)

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        return self.structure().evaluate(x, orders)

    def precise(self, x: Sequence[Any]) -> Double:
        return self.structure().combine(list(map(recurrences.precise_values, self.axes, x)))

    def textbook(self, x: Sequence[Any], whole: bool = False) -> Matrix:
        powers = [values ** np.arange(axis.size)[:, None] for axis, values in zip(self.axes, x, strict=True)]
        return self.structure().combine(powers)[1:]

    def powers(self) -> Indices:
        return self.exponents

    def nesting(self) -> Indices:
        return self.exponents[1:].sum(axis=1)

    def leading(self, size: int) -> "Polynomials":
        axes = tuple(Recurrence(each.shift[:size], each.scale[:size], each.back[:size]) for each in self.axes)
        return Polynomials(
            self.inputs, axes, self.exponents[self.exponents.sum(axis=1) <= size], self.shifted
        )

    def coding(self, whole: bool = False) -> Coding:
        return self._coding

    @cached_property
    def _coding(self) -> Coding:
        names = monomial_names(self.inputs, self.exponents)
        rows = self.exponents if self.shifted else self.exponents[1:]
        textbook: Double | None = None
        for i, axis in enumerate(self.axes):
            factor = recurrences.power_coefficients(axis)
            if len(self.axes) == 1 and self.size == axis.size:
                factor = factor[self.size - len(rows) :, 1:]
            else:
                factor = factor[rows[:, i, None], self.exponents[1:, i]]
            # A coefficient too large for a float is reported with the fit.
            textbook = factor if textbook is None else _quiet_product(textbook, factor)
        return Coding(names, slice(1, self.size), textbook, spills=self.shifted)

    def rounding(self) -> float:
        return EPSILON * max(abs(axis.shift[0] * axis.scale[0]) for axis in self.axes)


def monomial_names(inputs: Sequence[str], exponents: Indices) -> tuple[str, ...]:
    """x^2:z and the like, for each row of exponents after the constant."""
    return tuple(
        ":".join(
            [key if power == 1 else f"{key}^{power}" for key, power in zip(inputs, row, strict=True) if power]
        )
        for row in exponents[1:].tolist()
    )


@lru_cache(maxsize=32)
def monomials(inputs: int, degree: int, interactions: int) -> Indices:
    """Exponents by total degree, the constant first, and within a degree as PolynomialFeatures has them."""
    rows = [(0,) * inputs]
    for used in range(1, min(inputs, degree, interactions) + 1):
        for which in combinations(range(inputs), used):
            for running_totals in combinations(range(1, degree + 1), used):
                row = [0] * inputs
                for i, (before, after) in zip(which, pairwise((0, *running_totals)), strict=True):
                    row[i] = after - before
                rows.append(tuple(row))
    rows.sort(key=lambda row: (-sum(row), row), reverse=True)
    return np.array(rows, np.int16)
