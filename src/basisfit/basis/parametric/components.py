"""decay, peaks, sigmoid and segments: sums of like components, whose parameters are numbered."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from basisfit.basis.options import call_text
from basisfit.basis.parametric import Outline, Parametric
from basisfit.basis.parametric.template import Template, input_name
from basisfit.basis.protocol import Basis, Sizing
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.algebra import ZERO, call, substituted
from basisfit.data.batch import Range
from basisfit.data.expression import Expression
from basisfit.data.survey import Survey

MOST_COMPONENTS = 50
PEAK_KINDS = ("gaussian", "lorentzian", "voigt")
#: A time constant or a width may be at most this many times the range of x, and at least this share of it.
LONGEST, SHORTEST = 1e3, 1e-12

_X, _variable = Expression.column(input_name(0)), Expression.column
_LN2 = math.log(2)


class Component(NamedTuple):
    """In names without their number. Components are ordered by the first of the `limits`."""

    linear: str
    function: Expression
    #: Of each searched parameter.
    limits: dict[str, Range]
    reported: dict[str, Expression]


@dataclass(frozen=True, kw_only=True)
class Components(Parametric):
    #: How many there are. None is to be chosen.
    size: int | None = None
    #: The number of the first. It follows on from an earlier term with the same names.
    first: int = 1

    function: ClassVar[str]
    #: The most that are tried, where the count is chosen.
    most: ClassVar[int]

    @abstractmethod
    def component(self, low: float, high: float) -> Component: ...

    def __str__(self) -> str:
        return call_text(self.function, [*self.inputs, self.size], by=self.by)

    @property
    def stems(self) -> set[str]:
        return set(self.component(0.0, 1.0).reported)

    def count(self, survey: Survey | None) -> int:
        if survey is None or self.size is None:
            return self.size or 1
        return len(self.outline(survey, True).template.coefficients)

    def sizing(self) -> Sizing | None:
        if self.size is not None:
            return None
        named = [
            int(re.sub(r"^\D+|\[.*", "", name)) - self.first + 1 for name, _ in (*self.start, *self.bounds)
        ]
        return Sizing(
            nested=False, least=(least := max([1, *named])), first=least, last=max(least, self.most)
        )

    def sized(self, size: int) -> Self:
        return replace(self, size=size)

    def stages(self) -> list[Self]:
        """A component's number is its place in their order, which a start or a bound of its own ties down."""
        tied = self.start or self.bounds or self.by is not None
        return [self] if tied or self.size is None else list(map(self.sized, range(1, self.size + 1)))

    def another(self) -> Self:
        return replace(self, first=self.first + 1)

    def lessened(self) -> list[list[float]]:
        values = np.reshape(self.values or (), (self.size or 1, -1))
        return [np.delete(values, i, axis=0).ravel().tolist() for i in range(len(values))]

    def accepts(self, name: str) -> bool:
        part, match = self.component(0.0, 1.0), re.fullmatch(r"(\D+)([1-9]\d{0,3})", name)
        known = match is not None and match[1] in {part.linear, *part.limits} & self.stems
        return bool(match and known and 0 <= int(match[2]) - self.first < (self.size or MOST_COMPONENTS))

    def varying(self, template: Template) -> tuple[str, ...]:
        return (*template.linear, *template.searched)

    def draft(self, ranges: Sequence[Range], constant: bool) -> Outline:
        assert self.size is not None
        low, high = ranges[0]
        part = self.component(low, high if high > low else low + (abs(low) or 1.0))
        functions, linear, limits, reported = [], [], dict[str, Range](), dict[str, Expression]()
        for number in range(self.first, self.first + self.size):
            names = {stem: _variable(f"{stem}{number}") for stem in (part.linear, *part.limits)}
            functions.append(substituted(part.function, names))
            linear.append(f"{part.linear}{number}")
            limits |= {f"{stem}{number}": ends for stem, ends in part.limits.items()}
            reported |= {
                f"{stem}{number}": substituted(value, names) for stem, value in part.reported.items()
            }
        return Outline(
            Template(tuple(functions), tuple(linear), tuple(limits), separate=not self.kinked),
            reported,
            limits,
        )

    def ordered(self, values: Matrix) -> Matrix:
        shaped = values.reshape(len(values), self.size or 1, len(self.component(0.0, 1.0).limits), -1)
        order = shaped[:, :, :1].argsort(axis=1, kind="stable")
        return np.take_along_axis(shaped, order, axis=1).reshape(values.shape)

    def looks(self, n: int) -> float:
        return (4 * math.log(n + 1)) ** (self.size or 1)


def _as_they_are(*names: str) -> dict[str, Expression]:
    return {name: _variable(name) for name in names}


@dataclass(frozen=True, kw_only=True)
class Decay(Components):
    """Σ amplitudeᵢ exp(−t / tauᵢ). Far from t = 0 that overflows, so the functions count from the first row."""

    function, most = "decay", 6

    def origin(self, low: Any, high: Any) -> Any:
        """A bound on an amplitude, other than on its sign, holds at t = 0."""
        bounded = any(
            n.startswith("amplitude") and {*ends} - {0, -math.inf, math.inf} for n, ends in self.bounds
        )
        return np.where(bounded | (np.abs(low) <= (high - low) / 10), 0.0, low)

    def component(self, low: float, high: float) -> Component:
        span, tau, origin = high - low, _variable("tau"), float(self.origin(low, high))
        limits = {"tau": (max(SHORTEST * span, abs(low - origin) / 600), LONGEST * span)}
        amplitude = _variable("amplitude") * (call("exp", origin / tau) if origin else 1)
        # The sign goes with tau, which saves a pass over the rows.
        return Component(
            "amplitude", call("exp", (_X - origin) / -tau), limits, {"amplitude": amplitude, "tau": tau}
        )


@dataclass(frozen=True, kw_only=True)
class Peaks(Components):
    """Each function is 1 at its centre, so its coefficient is the height."""

    kind: str = PEAK_KINDS[0]
    #: The greatest width, as a share of the range of x.
    widest: float = 4.0
    #: The least width, in the units of x: the spacing of the rows.
    narrowest: float = 0.0
    #: While it is searched for, the heights may be held to one sign.
    sign: float = 0.0

    function, most = "peaks", 30
    narrow = True

    def __str__(self) -> str:
        kind = None if self.kind == PEAK_KINDS[0] else self.kind
        return call_text(self.function, [*self.inputs, self.size], kind=kind, by=self.by)

    def beside(self, bases: Iterable[Basis]) -> Self:
        """Beside a smooth background, a very broad peak would be a part of that."""
        smooth = any(basis.smooth and basis.inputs == self.inputs for basis in bases)
        return replace(self, widest=1 / 3) if smooth else self

    def spaced(self, spacing: float) -> Self:
        return replace(self, narrowest=spacing)

    def component(self, low: float, high: float) -> Component:
        span, offset, height = high - low, _X - _variable("center"), _variable("height")
        widest = self.widest * span
        limits = {"center": (low - widest / 8, high + widest / 8)}
        if self.kind == "voigt":
            # It turns into a Lorentzian as the square of the Gaussian width, so this is as good as 0.
            limits |= {"gaussian_fwhm": (1e-6 * span, widest), "lorentzian_fwhm": (0.0, widest)}
            function, fwhm, area = _voigt(offset)
            widths = _as_they_are("gaussian_fwhm", "lorentzian_fwhm")
        else:
            limits["fwhm"] = min(max(self.narrowest, SHORTEST * span), widest / 2), widest
            fwhm, widths = _variable("fwhm"), {}
            if self.kind == "gaussian":
                function = call("exp", -4 * _LN2 * (offset / fwhm) ** 2)
                area = math.sqrt(math.pi / _LN2) / 2 * fwhm
            else:
                function, area = 1 / (1 + 4 * (offset / fwhm) ** 2), math.pi / 2 * fwhm
        reported = _as_they_are("center", "height") | {"fwhm": fwhm, "area": height * area} | widths
        return Component("height", function, limits, reported)

    def one_signed(self, coefficients: Vector | None) -> Self:
        if coefficients is None or self.bounds or self.by or not coefficients.min() < 0 < coefficients.max():
            return replace(self, sign=0.0)
        return replace(self, sign=math.copysign(1, np.sign(coefficients).sum() or coefficients.sum()))

    def draft(self, ranges: Sequence[Range], constant: bool) -> Outline:
        outline = super().draft(ranges, constant)
        ends = (0.0, math.inf) if self.sign > 0 else (-math.inf, 0.0)
        heights = dict.fromkeys(outline.template.linear if self.sign else (), ends)
        return replace(outline, limits={**outline.limits, **heights})

    def looks(self, n: int) -> float:
        return (4.0 * n) ** (self.size or 1)


def _voigt(offset: Expression) -> tuple[Expression, Expression, Expression]:
    """The profile of height 1, its full width at half height, and its area."""
    gaussian, lorentzian = _variable("gaussian_fwhm"), _variable("lorentzian_fwhm")
    unit = gaussian / (2 * math.sqrt(_LN2))
    damping = lorentzian / 2 / unit
    top = call("voigt", 0, damping)
    # Olivero and Longbothum's width (1977) is right to 2e-4. Each step of the chord method gains four digits.
    guess = (0.5346 * lorentzian + call("sqrt", 0.2166 * lorentzian**2 + gaussian**2)) / 2 / unit

    def excess(at: Expression) -> Expression:
        return call("voigt", at, damping) - top / 2

    half, fall = guess, (excess(1.001 * guess) - excess(0.999 * guess)) / (0.002 * guess)
    for _ in range(2):
        half = half - excess(half) / fall
    return call("voigt", offset / unit, damping) / top, 2 * half * unit, math.sqrt(math.pi) * unit / top


@dataclass(frozen=True, kw_only=True)
class Sigmoid(Components):
    """rise / (1 + exp(−rate (x − midpoint))), with a positive rate."""

    #: x is this logarithm of the input. It is taken here, so that a dose of 0 has its limit.
    logarithm: str | None = None

    function, most = "sigmoid", 6

    def __str__(self) -> str:
        x = self.inputs[0] if self.logarithm is None else call(self.logarithm, self.inputs[0])
        return call_text(self.function, [x, None if self.size == 1 else self.size], by=self.by)

    def bound(self) -> "Sigmoid":
        (x,) = self.inputs
        if self.logarithm is None and x.operation in ("log", "log10", "log2"):
            return replace(self, inputs=x.operands, logarithm=x.operation)
        return self

    def component(self, low: float, high: float) -> Component:
        x = _X if self.logarithm is None else call(self.logarithm, _X)
        rate, midpoint = _variable("rate"), _variable("midpoint")
        limits = {"midpoint": (-math.inf, math.inf), "rate": (0.0, math.inf)}
        function = 1 / (1 + call("exp", -rate * (x - midpoint)))
        return Component("rise", function, limits, _as_they_are("rise", "rate", "midpoint"))


@dataclass(frozen=True, kw_only=True)
class Segments(Components):
    """A straight line, and at each break a change of its slope."""

    function, most = "segments", 12
    kinked = True

    def __str__(self) -> str:
        return call_text(self.function, self.inputs, breaks=self.size, by=self.by)

    def component(self, low: float, high: float) -> Component:
        hinge = call("max", _X - _variable("break"), 0)
        return Component("bend", hinge, {"break": (low, high)}, _as_they_are("break"))

    def draft(self, ranges: Sequence[Range], constant: bool) -> Outline:
        hinges, (low, high) = super().draft(ranges, constant), ranges[0]
        line = _X - (low if constant and abs(low) > 10 * (high - low) else 0.0)
        linear = (f"slope{self.first}", *hinges.template.linear)
        template = replace(hinges.template, functions=(line, *hinges.template.functions), linear=linear)
        slopes = {
            f"slope{self.first + i}": sum(map(_variable, linear[: i + 1]), ZERO) for i in range(len(linear))
        }
        return replace(hinges, template=template, reported={**hinges.reported, **slopes})
