"""The few shapes of function that compiled loops know. A space may describe itself as one of them."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.columns import Labels, level_text
from basisfit.data.matching import Matcher
from basisfit.errors import BasisfitError

#: fᵢ fⱼ = a fₖ + b fₗ in the doubled axis, as (k, a, l, b).
Product = tuple[Indices, Vector, Indices, Vector]


@record
class Recurrence:
    """Polynomials P₀ = 1, Pₖ₊₁ = scaleₖ (x − shiftₖ) Pₖ − backₖ Pₖ₋₁, where each `back` is 0 or 1.

    From the first `back` of 1 on, every step is the same.
    """

    shift: tuple[float, ...]
    scale: tuple[float, ...]
    back: tuple[float, ...]

    @staticmethod
    def chebyshev(centre: float, scale: float, degree: int) -> "Recurrence":
        """Tₖ(scale (x − centre))."""
        rest = degree - 1
        return Recurrence(
            (centre,) * degree, ((scale,) + (2 * scale,) * rest)[:degree], ((0.0,) + (1.0,) * rest)[:degree]
        )

    @staticmethod
    def powers(scale: float, degree: int) -> "Recurrence":
        """(scale x)ᵏ."""
        return Recurrence((0.0,) * degree, (scale,) * degree, (0.0,) * degree)

    @property
    def size(self) -> int:
        return len(self.shift) + 1

    def steps(self) -> "zip[tuple[float, float, float]]":
        return zip(self.shift, self.scale, self.back, strict=True)

    def evaluate(self, x: Vector, order: int = 0) -> Matrix:
        lower = self.evaluate(x, order - 1) if order else None
        values = np.empty((self.size, len(x)))
        values[0] = 0.0 if order else 1.0
        last, factor = None, x
        for k, (shift, scale, back) in enumerate(self.steps()):
            if (shift, scale) != last:
                last, factor = (shift, scale), (x - shift) * scale
            row = np.multiply(factor, values[k], out=values[k + 1])
            if back:
                row -= values[k - 1]
            if lower is not None:
                row += order * scale * lower[k]
        return values

    def doubled(self) -> "Recurrence | None":
        """The axis that holds every product of two of these, if `product` applies."""
        if self.size == 1:
            return self
        twice = Recurrence.chebyshev(self.shift[0], self.scale[0], 2 * len(self.shift))
        return (
            twice
            if all(mine == its for mine, its in zip(self.steps(), twice.steps(), strict=False))
            else None
        )

    def product(self, i: Indices, j: Indices) -> Product:
        """2 Tᵢ Tⱼ = Tᵢ₊ⱼ + T|ᵢ₋ⱼ|."""
        second = np.where((i > 0) & (j > 0), 0.5, 0.0)
        return i + j, 1 - second, abs(i - j), second


@record
class Rotation:
    """1, sin t, cos t, sin 2t, cos 2t, … with t = 2πx / period."""

    period: float
    harmonics: int

    @property
    def size(self) -> int:
        return 2 * self.harmonics + 1

    def evaluate(self, x: Vector, order: int = 0) -> Matrix:
        # fmod is exact, so a large x loses nothing.
        step = np.exp(np.fmod(x, self.period) * (2j * np.pi / self.period))
        values = np.empty((self.size, len(x)))
        values[0] = 0.0 if order else 1.0
        turn = step
        for k in range(1, self.harmonics + 1):
            wave = turn * (2j * np.pi * k / self.period) ** order if order else turn
            values[2 * k - 1], values[2 * k] = wave.imag, wave.real
            turn = turn * step
        return values

    def doubled(self) -> "Rotation":
        return Rotation(self.period, 2 * self.harmonics)

    def product(self, i: Indices, j: Indices) -> Product:
        """The product-to-sum identities."""
        a, b, sine_a, sine_b = (i + 1) // 2, (j + 1) // 2, i % 2 == 1, j % 2 == 1
        sine = sine_a != sine_b
        first = np.where(sine_a & sine_b, -0.5, 0.5)
        second = np.where(sine, np.sign(np.where(sine_a, a - b, b - a)), 1) * 0.5
        return 2 * (a + b) - sine, first, np.maximum(2 * abs(a - b) - sine, 0), second


Axis = Recurrence | Rotation


@record
class Separable:
    """Function j is the product over inputs i of function indices[j, i] of axes[i]."""

    axes: tuple[Axis, ...]
    indices: Indices

    def evaluate(self, x: Any, orders: Any = None) -> Matrix:
        orders = orders or [0] * len(self.axes)
        tables = [axis.evaluate(*given) for axis, *given in zip(self.axes, x, orders, strict=True)]
        return self.combine(tables)

    def combine(self, tables: list[Any]) -> Any:
        """The functions' values, from the values of each axis."""
        if len(tables) == 1 and self.indices[:, 0].tolist() == list(range(len(tables[0]))):
            return tables[0]
        return reduce(lambda a, b: a * b, (table[self.indices[:, i]] for i, table in enumerate(tables)))


@record
class Piecewise:
    """Functions of which only a few are nonzero in each cell.

    Cell c holds edges[c − 1] ≤ x < edges[c], but the last edge belongs to the cell below it; the first
    and last cells reach to infinity. There, function first[c] + j is Σₖ polynomials[c, k, j] uᵏ with
    u = (x − origins[c]) scales[c]. With a period, x is first wrapped to start at edges[0].
    """

    edges: Vector
    origins: Vector
    scales: Vector
    first: Indices
    polynomials: Matrix
    period: float | None = None

    @property
    def size(self) -> int:
        return int(self.first[-1]) + self.polynomials.shape[2]

    def wrapped(self, x: Vector) -> Vector:
        if self.period is None:
            return x
        start = self.edges[0]
        return np.minimum(start + np.mod(x - start, self.period), self.edges[-1])

    def located(self, x: Vector) -> tuple[Indices, Vector]:
        """The cell of each x, and its local position u."""
        x = self.wrapped(x)
        cells = self.edges.searchsorted(x, "right") - (x == self.edges[-1])
        return cells, (x - self.origins[cells]) * self.scales[cells]

    def evaluate(self, x: Vector, order: int = 0) -> Matrix:
        return self.evaluate_in(*self.located(x), order)

    def project(self, x: Vector, weights: Vector) -> Vector:
        """evaluate(x) @ weights, from each cell's moments."""
        (cells, u), (count, powers, width) = self.located(x), self.polynomials.shape
        moments = np.empty((count, 1, powers))
        for power in range(powers):
            moments[:, 0, power], weights = np.bincount(cells, weights, count), weights * u
        places = self.first[:, None] + np.arange(width)
        return np.bincount(places.ravel(), (moments @ self.polynomials).ravel(), self.size)

    def combine(self, x: Vector, coefficients: Vector) -> Vector:
        """coefficients @ evaluate(x), from each cell's one polynomial."""
        (cells, u), width = self.located(x), self.polynomials.shape[2]
        by_power = np.vecdot(self.polynomials, coefficients[self.first[:, None, None] + np.arange(width)]).T
        values = by_power[-1].take(cells)
        for each in by_power[-2::-1]:
            values *= u
            values += each.take(cells)
        return values

    def evaluate_in(self, cells: Indices, u: Vector, order: int = 0) -> Matrix:
        """The functions at local positions u of these cells."""
        by_power = self.polynomials.transpose(1, 2, 0)
        by_power = np.polynomial.polynomial.polyder(by_power, order) if order else by_power
        local = by_power[-1].take(cells, axis=1)
        for coefficients in by_power[-2::-1]:
            local *= u
            local += coefficients.take(cells, axis=1)
        if order:
            local *= self.scales[cells] ** order
        values = np.zeros((self.size, len(u)))
        places = self.first[cells] * len(u) + np.arange(len(u))
        for j, row in enumerate(local):
            values.ravel()[places + j * len(u)] = row
        return values


@record
class Indicators:
    """Function j is 1 on the rows at levels[j], and 0 elsewhere."""

    column: str
    levels: Sequence[str]
    #: At any other level every function is 0. Otherwise such a level is refused.
    open: bool = False

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.levels)

    def codes(self, labels: Labels) -> Indices:
        """Which function is 1 on each row, or −1 for none."""
        codes = self._matcher.positions(labels)
        if not self.open and codes.min(initial=0) < 0:
            level = level_text(labels.levels[labels.codes[codes.argmin()]])
            listed = ", ".join(self.levels[:12]) + (", …" if len(self.levels) > 12 else "")
            raise BasisfitError(
                f"{self.column} has the level {level!r}, which the fit has not seen. Its levels are: {listed}."
            )
        return codes


@record
class Tensor:
    """Every product of one piecewise function of each input. They may be very many, so each is built on demand."""

    margins: tuple[Callable[[], Piecewise], ...]


Structure = Separable | Piecewise | Indicators | Tensor
