"""The rational functions that have given poles, in a form that stays well conditioned however those crowd together.

It is Newton's form, with the denominator shared out among the steps (Güttel and others, "NLEIGS", 2014). A series
for the denominator cannot hold poles that approach a singularity, as those for √x do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.polynomial import polynomial

from basisfit.basis.options import call_text
from basisfit.basis.protocol import Basis, Coding, Setting, Space
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.survey import Survey

if TYPE_CHECKING:
    from basisfit.core.tree import Coefficient, Form, Namer, Node


@dataclass(frozen=True, kw_only=True)
class Quotient(Basis):
    """rational(x, m, n) once its poles are found. Each complex one stands for itself and its conjugate."""

    numerator: int
    denominator: int
    poles: tuple[complex, ...]

    absorbs = True

    def __str__(self) -> str:
        return call_text("rational", [*self.inputs, self.numerator, self.denominator])

    def count(self, survey: Survey | None) -> int:
        return self.numerator

    def learn(self, survey: Survey, setting: Setting) -> "Quotients":
        (x,) = self.inputs
        return Quotients.on(x.text, survey.distinct(x.text), np.array(self.poles, complex), self.numerator)


@record
class Quotients(Space):
    """Function k is the last times scaleₖ (x − nodeₖ₋₁), over its own poles' factors. Before the first stands 1."""

    inputs: tuple[str, ...]
    nodes: Vector
    scales: Vector
    #: (poles × 2): the real and imaginary part of each.
    poles: Matrix

    @staticmethod
    def on(key: str, x: Vector, poles: Vector, degree: int) -> "Quotients":
        """Each function reaches 1 on these points, and the next has its new root there."""
        poles = poles[np.argsort(-np.abs(poles - poles.real.clip(x[0], x[-1])))]
        space = Quotients(
            (key,), np.zeros(degree), np.ones(degree + 1), np.column_stack([poles.real, poles.imag])
        )
        values = np.ones(len(x))
        for k, own in enumerate(space.stages):
            values = values * (x - space.nodes[k - 1] if k else 1)
            for pole in own:
                values = values / ((x - pole) * (x - pole.conjugate() if pole.imag else 1)).real
            top = np.abs(values).argmax()
            space.scales[k], space.nodes[k : k + 1] = 1 / (abs(values[top]) or 1), x[top]
            values *= space.scales[k]
        return space

    @property
    def size(self) -> int:
        return len(self.scales)

    @cached_property
    def stages(self) -> list[list[complex]]:
        """The poles of each step. Each comes as late as leaves the degree of the numerator within its limit."""
        stages: list[list[complex]] = [[] for _ in self.scales]
        last = self.size - 1
        for real, imaginary in self.poles[::-1].tolist():
            last -= bool(imaginary)
            stages[max(last, 0)].append(complex(real, imaginary))
            last -= 1
        return stages

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        """Each function is carried as its Taylor coefficients up to the order."""
        (at,), order = x, orders[0] if orders else 0
        out, series = np.empty((self.size, len(at))), np.zeros((order + 1, len(at)))
        series[0] = 1.0
        for k, poles in enumerate(self.stages):
            if k:
                series = series * (at - self.nodes[k - 1]) + np.pad(series[:-1], ((1, 0), (0, 0)))
            for pole in poles:
                gap = at - pole.real
                below = [gap * gap + pole.imag**2, 2 * gap, 1.0] if pole.imag else [gap, 1.0]
                for j in range(order + 1):
                    series[j] -= sum(below[i] * series[j - i] for i in range(1, min(j + 1, len(below))))
                    series[j] /= below[0]
            series *= self.scales[k]
            out[k] = series[order] * math.factorial(order)
        return out

    def coding(self, whole: bool = True) -> Coding:
        names = tuple([f"rational({self.inputs[0]})[{j + 1}]" for j in range(self.size)])
        return Coding(names, slice(0, self.size))

    def landmarks(self, position: int) -> Vector:
        """The curve changes near each pole, over about its distance from the nodes' line."""
        real, imaginary = self.poles.T
        return np.unique(
            np.append(self.nodes, real + np.outer([-4, -2, -1, -0.5, 0, 0.5, 1, 2, 4], imaginary))
        )

    def ratio(self, coefficients: Vector) -> tuple[Vector, Vector]:
        """The numerator and denominator in rising powers of x."""
        above: Vector = np.zeros(1)
        below: Vector = np.ones(1)
        for k in range(self.size - 1, -1, -1):
            above = polynomial.polyadd(above, coefficients[k] * below) * self.scales[k]
            above = polynomial.polymul(above, [-self.nodes[k - 1], 1]) if k else above
            for pole in self.stages[k]:
                below = polynomial.polymul(
                    below, [abs(pole) ** 2, -2 * pole.real, 1] if pole.imag else [-pole.real, 1]
                )
        return above, below

    def arithmetic(self, x: "Sequence[Node]", name: "Namer") -> "Form":
        from basisfit.core import tree

        def factor(k: int) -> "Node":
            node = tree.times(float(self.scales[k]), tree.less(x[0], float(self.nodes[k - 1])) if k else 1.0)
            for pole in self.stages[k]:
                gap = tree.less(x[0], pole.real)
                node = tree.call(
                    "/", node, tree.add(tree.times(gap, gap), pole.imag**2) if pole.imag else gap
                )
            return tree.Named(name("f"), node) if isinstance(node, tree.Branch) else node

        first, *others = map(factor, range(self.size))

        def combination(coefficient: "Coefficient") -> "Node":
            return tree.times(first, tree.horner(list(map(coefficient, range(self.size))), others))

        return tree.Form((self.size,), lambda values: values, combination)
