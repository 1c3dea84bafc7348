"""fourier(x, 2): sines and cosines of whole multiples of one frequency."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from basisfit.basis.options import call_text, period_length
from basisfit.basis.protocol import Basis, Coding, Setting, Sizing, Space, Tangent
from basisfit.basis.structure import Rotation, Separable
from basisfit.core.arrays import EPSILON, Indices, Matrix
from basisfit.core.record import record
from basisfit.data.dates import parse_duration
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError

MOST_HARMONICS = 4_000

#: None is 2π. "auto" and a pair of bounds ask for a search.
Period = float | str | tuple[float | str, float | str] | None


@dataclass(frozen=True)
class Fourier(Basis):
    """sin kt and cos kt for k = 1 to `harmonics`, where t = 2πx / period."""

    harmonics: int | None = None
    period: Period = None
    #: Tells apart terms that are written alike, and that each search for a period of their own.
    copy: int = 0

    @property
    def searches(self) -> bool:
        return self.period == "auto" or isinstance(self.period, tuple)

    def another(self) -> "Fourier | None":
        return replace(self, copy=self.copy + 1) if self.searches else None

    def __str__(self) -> str:
        return call_text("fourier", [*self.inputs, self.harmonics], period=self.period)

    def count(self, survey: Survey | None) -> int:
        return 2 * (self.harmonics or 1)

    def learn(self, survey: Survey, setting: Setting) -> Space:
        (x,) = self.inputs
        if self.harmonics is None or self.period == "auto" or isinstance(self.period, tuple):
            raise BasisfitError(
                f"{self} needs its harmonics and period here, as in fourier({x}, 2, period=12)."
            )
        if self.period is None and survey.is_date(x):
            raise BasisfitError(f'{x} holds dates, so {self} needs a period, such as period="1y" or "24h".')
        period = math.tau if self.period is None else period_length(self.period, x, survey)
        return Waves((x.text,), period, self.harmonics, max(map(abs, survey.ranges[x.text])))

    def sizing(self) -> Sizing | None:
        return (
            Sizing(nested=True, least=1, first=48, last=400, limit=1_000) if self.harmonics is None else None
        )

    def most_size(self, survey: Survey) -> int:
        assert not isinstance(self.period, tuple)
        (x,) = self.inputs
        values, period = survey.distinct(x.text), period_length(self.period or math.tau, x, survey)
        # Rounding merges places in the cycle that differ only by the error of wrapping.
        places = np.unique(np.round(np.mod(values - values[0], period) / period, 6) % 1)
        # Even places determine the cosine of one more harmonic, which a quarterly pattern needs.
        even = np.ptp(np.diff(places, append=1)) < 1e-5
        return max(1, (len(places) - 1 + int(even)) // 2)

    def sized(self, size: int) -> "Fourier":
        return replace(self, harmonics=size)

    def parameters(self) -> tuple[str, ...]:
        return ("period",) if self.searches else ()

    def details(self) -> Mapping[str, Any]:
        given = None if self.searches else self.period or math.tau
        period = parse_duration(given) if isinstance(given, str) else given
        return {"harmonics": self.harmonics, "period": period}


def unknown_cycles(bases: Iterable[Basis]) -> list[Fourier]:
    """The distinct ones among these whose period is to be searched for."""
    return list(dict.fromkeys(basis for basis in bases if isinstance(basis, Fourier) and basis.searches))


@record
class Waves(Space):
    """1, sin t, cos t, sin 2t, cos 2t, …, which are the textbook columns too."""

    inputs: tuple[str, ...]
    period: float
    harmonics: int
    #: The largest |x| in the data.
    reach: float

    @property
    def size(self) -> int:
        return 2 * self.harmonics + 1

    def structure(self) -> Separable:
        return Separable((Rotation(self.period, self.harmonics),), np.arange(self.size)[:, None])

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        return self.structure().evaluate(x, orders)

    def coding(self, whole: bool = False) -> Coding:
        angles = map(self.angle_text, range(1, self.harmonics + 1))
        return Coding(
            tuple(f"{wave}({angle})" for angle in angles for wave in ("sin", "cos")), slice(1, self.size)
        )

    def nesting(self) -> Indices:
        return np.arange(2, self.size + 1) // 2

    def leading(self, size: int) -> "Waves":
        return Waves(self.inputs, self.period, min(size, self.harmonics), self.reach)

    def tangent(self, parameter: str) -> Tangent:
        rates = math.tau * np.arange(1, self.harmonics + 1) / self.period
        return Tangent(self.inputs[0], np.kron(np.diag(rates), [[0.0, -1.0], [1.0, 0.0]]))

    def angle_text(self, harmonic: int) -> str:
        (x,) = self.inputs
        if self.period == math.tau:
            return x if harmonic == 1 else f"{harmonic} {x}"
        return f"{2 * harmonic}π {x}/{self.period:.7g}"

    def rounding(self) -> float:
        return 4 * EPSILON * math.tau * self.harmonics * (1 + self.reach / self.period)

    def cycle(self) -> float:
        return self.period
