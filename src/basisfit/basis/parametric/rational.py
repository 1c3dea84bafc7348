"""rational(x, 3, 2): a ratio of polynomials with no pole in the range of the data.

Both are held as Chebyshev series on that range, and the denominator's first coefficient is 1. Its others are
the parameters. The numerator's are solved for.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial import chebyshev

from basisfit.basis.options import call_text
from basisfit.basis.parametric import INTERCEPT_VARIABLE, Outline, Parametric
from basisfit.basis.parametric.space import Parametrised
from basisfit.basis.parametric.template import Template, input_name
from basisfit.basis.protocol import Sizing
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.algebra import ONE, ZERO
from basisfit.data.batch import Range
from basisfit.data.expression import Expression
from basisfit.data.survey import Survey

if TYPE_CHECKING:
    from basisfit.core.tree import Coefficient, Form, Namer, Node

MOST_RATIONAL_DEGREE = 20
#: The most that the two degrees add up to, where they are chosen.
MOST_CHOSEN = 20


@record
class RationalFunctions(Parametrised):
    """1, and Tₖ(u) / Q(u) up to the numerator's degree, with u in [−1, 1] on the data.

    Where the constant is Q / Q, and so is one of the ratios already, k starts from 1.
    """

    @property
    def denominator(self) -> Vector:
        """Q as a Chebyshev series in u."""
        return np.append(1.0, self.values)

    def numerator(self, coefficients: Matrix) -> Matrix:
        """As a Chebyshev series in u, from the coefficients of the functions after the constant, along axis 0."""
        scaled = (coefficients.T * self.scales).T
        return scaled if self.template.linear[0] == "P0" else np.concatenate([0 * scaled[:1], scaled])

    def arithmetic(self, x: "Sequence[Node]", name: "Namer") -> "Form":
        from basisfit.core import tree

        u = tree.Named(name("u"), tree.mapped(x[0], *_mapping(*self.ranges[0].tolist())))
        below = tree.horner(chebyshev.cheb2poly(self.denominator).tolist(), u)
        count = len(self.numerator(self.scales))

        def convert(values: Matrix) -> Matrix:
            return np.vstack([values[:1], _to_powers(count, (-1.0, 1.0)) @ self.numerator(values[1:])])

        def combination(coefficient: "Coefficient") -> "Node":
            above = tree.horner([coefficient(1 + k) for k in range(count)], u)
            return tree.add(coefficient(0), tree.call("/", above, below))

        return tree.Form((1 + count,), convert, combination)

    def written(
        self, x: Sequence[Expression], coefficients: Vector, rounded: Callable[[float], float]
    ) -> list[Expression]:
        centre, half = _mapping(*self.ranges[0].tolist())
        origin = rounded(centre) if abs(centre) > 3 * half else 0.0
        whole = chebyshev.chebadd(self.numerator(coefficients[1:]), coefficients[0] * self.denominator)
        domain = centre - half - origin, centre + half - origin
        above, below = (_to_powers(len(series), domain) @ series for series in (whole, self.denominator))

        def polynomial(powers: Vector) -> Expression:
            total = ZERO
            for k, value in enumerate((powers / (below[0] or 1)).tolist()):
                part = abs(rounded(value)) * ((x[0] - origin) ** k if k else ONE)
                total = total - part if value < 0 else total + part
            return total

        return [polynomial(above) / polynomial(below)]


@dataclass(frozen=True, kw_only=True)
class Rational(Parametric):
    """(p0 + p1 x + …) / (1 + q1 x + …). A degree of None is to be chosen."""

    numerator: int | None = None
    denominator: int | None = None

    space = RationalFunctions

    def __str__(self) -> str:
        return call_text("rational", [*self.inputs, self.numerator, self.denominator])

    @property
    def _spans_constant(self) -> bool:
        return self.denominator is None or (self.numerator or 0) >= self.denominator

    def intercept(self) -> bool | None:
        """A constant beside a ratio that tends to 0 would raise the degree of its numerator."""
        return None if self._spans_constant else False

    def count(self, survey: Survey | None) -> int:
        return (self.numerator or 0) + (not self._spans_constant)

    def sizing(self) -> Sizing | None:
        """The size is the sum of the degrees, or the denominator's if the other is given."""
        if self.denominator is not None:
            return None
        least, last = (2, MOST_CHOSEN) if self.numerator is None else (1, self.numerator)
        limit = 2 * MOST_RATIONAL_DEGREE if self.numerator is None else last
        return Sizing(nested=False, least=least, first=least, last=last, limit=limit)

    def most_size(self, survey: Survey) -> int:
        return len(survey.distinct(self.inputs[0].text)) - 1

    def sized(self, size: int) -> "Rational":
        if self.numerator is not None:
            return replace(self, denominator=size)
        return replace(self, numerator=size - size // 2, denominator=size // 2)

    def accepts(self, name: str) -> bool:
        return False

    def varying(self, template: Template) -> tuple[str, ...]:
        return ()

    def draft(self, ranges: Sequence[Range], constant: bool) -> Outline:
        assert self.numerator is not None and self.denominator is not None
        centre, half = _mapping(*ranges[0])
        u = (Expression.column(input_name(0)) - centre) / half
        terms = [_chebyshev(u, k) for k in range(max(self.numerator, self.denominator) + 1)]
        shared = constant and self._spans_constant
        linear = {f"P{k}": terms[k] for k in range(shared, self.numerator + 1)}
        searched = [f"Q{k}" for k in range(1, self.denominator + 1)]
        below = [ONE, *map(Expression.column, searched)]
        total = sum((q * term for q, term in zip(below, terms, strict=False)), ZERO)
        template = Template(tuple([term / total for term in linear.values()]), tuple(linear), tuple(searched))

        above = [ZERO] * shared + list(map(Expression.column, linear))
        for k, q in enumerate(below if shared else ()):
            above[k] += Expression.column(INTERCEPT_VARIABLE) * q
        p, q_ = (_in_powers(series, (centre - half, centre + half)) for series in (above, below))
        reported = {f"p{k}": value / q_[0] for k, value in enumerate(p)}
        return Outline(template, reported | {f"q{k}": value / q_[0] for k, value in enumerate(q_) if k})

    def starts(self, x: Sequence[Vector], y: Vector, root_weights: Vector) -> Matrix:
        """Least squares on P − yQ, weighted each time by the last Q (Sanathanan and Koerner 1963)."""
        assert self.numerator is not None and self.denominator is not None
        centre, half = _mapping(x[0].min(), x[0].max())
        terms = chebyshev.chebvander((x[0] - centre) / half, max(self.numerator, self.denominator))
        above, below = terms[:, : self.numerator + 1], terms[:, 1 : self.denominator + 1]
        y = (y - y.mean() * self._spans_constant) / (np.ptp(y) or 1)
        columns, found = np.hstack([above, -y[:, None] * below]), [np.zeros(self.denominator)]
        for _ in range(8):
            weights = root_weights / np.maximum(np.abs(1 + below @ found[-1]), 1e-12)
            solution = np.linalg.lstsq(columns * weights[:, None], y * weights, rcond=1e-15)[0]
            found.append(solution[self.numerator + 1 :])
        return np.array([found[0], *map(_without_poles, found[1:])])

    def admits(self, values: Matrix) -> Vector:
        """Q must be positive at the ends and wherever it turns. Between close nodes, it is nearly a parabola."""
        count = 40 * values.shape[1]
        angles = np.linspace(0, math.pi, count + 1)
        degrees = np.arange(1, values.shape[1] + 1)
        heights = 1 + values @ np.cos(np.outer(degrees, angles))
        admitted = (heights.min(axis=1) > 0) & np.isfinite(values).all(axis=1)
        dips = np.abs(values) @ degrees**2 * (math.pi / count) ** 2 / 8
        for i in np.flatnonzero(admitted & (heights.min(axis=1) <= dips)):
            series = np.append(1.0, values[i])
            turns = chebyshev.chebroots(chebyshev.chebder(series)).real.clip(-1, 1)
            admitted[i] = chebyshev.chebval(turns, series).min(initial=1) > 0
        return admitted

    def looks(self, n: int) -> float:
        return (4 * math.log(n + 1)) ** (self.denominator or 1)


def _mapping(low: float, high: float) -> tuple[float, float]:
    return (low + high) / 2, (high - low) / 2 or 1.0


def _chebyshev(u: Expression, degree: int) -> Expression:
    """As the product of its roots, which is as stable as the recurrence and makes a far smaller tree."""
    if degree == 0:
        return ONE
    roots = np.sin(np.pi * np.arange(1 - degree, degree, 2) / (2 * degree))
    return math.prod((u - root for root in roots.tolist()), start=Expression.of(2.0 ** (degree - 1)))


def _to_powers(count: int, domain: Range) -> Matrix:
    """Entry [j, k] is the coefficient of xʲ in Tₖ on this domain."""
    (centre, half), rows = _mapping(*domain), np.eye(count)
    for k in range(1, count):
        times_u = (np.roll(rows[k - 1], 1) - centre * rows[k - 1]) / half
        rows[k] = times_u if k == 1 else 2 * times_u - rows[k - 2]
    return rows.T


def _in_powers(series: list[Expression], domain: Range) -> list[Expression]:
    with np.errstate(all="ignore"):
        rows = _to_powers(len(series), domain).tolist()
    return [sum((term * factor for term, factor in zip(series, row, strict=True)), ZERO) for row in rows]


def _without_poles(values: Vector) -> Vector:
    """The denominator less any roots in [−1, 1]. Noise puts them there, each beside a root of the numerator."""
    roots = chebyshev.chebroots(np.append(1.0, values))
    inside = (roots.imag == 0) & (np.abs(roots) <= 1)
    if not inside.any():
        return values
    series = np.real(chebyshev.chebfromroots(roots[~inside]))
    return np.pad(series[1:] / series[0], (0, len(values) + 1 - len(series)))
