"""Smooth rising maps of a kernel's inputs, which let one width suit both where rows crowd and where they are few."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.survey import Survey

#: The rank is smoothed into this many steps, each this many times as wide as its stretch of the values.
STEPS, OVERLAP = 8, 1.5
#: The logarithm is straight within this share of the way from its end to the median.
STRAIGHT = 0.02
#: An input with fewer distinct values is left as it is.
LEAST_VALUES = 4


@record
class Warp:
    """Σ heightsⱼ gⱼ((x − centresⱼ) / scalesⱼ), where g₀(t) = t, g₁(t) = asinh t, and the rest are t / √(1 + t²)."""

    #: Of its input among the kernel's.
    position: int
    centres: Vector
    scales: Vector
    heights: Vector

    def __call__(self, x: Vector, order: int = 0) -> Vector:
        """Its value, or that derivative."""
        total = np.zeros(len(x))
        for j in np.flatnonzero(self.heights).tolist():
            t = ((x - self.centres[j]) / self.scales[j]).clip(-1e150, 1e150)
            total += self.heights[j] / self.scales[j] ** order * _term(j, t, order)
        return total

    def roughly_undone(self, u: Vector) -> Vector:
        """Where it has about these values."""
        x = np.unique(self.centres[:, None] + self.scales[:, None] * np.sinh(np.linspace(-12, 12, 241)))
        return np.interp(u, self(x), x)


def _term(j: int, t: Vector, order: int) -> Vector:
    if j == 0:
        return np.full(len(t), float(order == 1)) if order else t
    if order == 0:
        return np.arcsinh(t) if j == 1 else t / np.sqrt(1 + t * t)
    # The first derivative is f = (1 + t²)^(−p / 2). The others follow from (1 + t²) f′ = −p t f, by Leibniz's rule.
    p, base = 1 if j == 1 else 3, 1 + t * t
    before, value = np.zeros(len(t)), base ** (-p / 2)
    for n in range(order - 1):
        before, value = value, -((2 * n + p) * t * value + n * (n - 1 + p) * before) / base
    return value


def ingredients(survey: Survey, key: str, position: int) -> list[Warp]:
    """The input itself, its smoothed rank and its logarithm, each with the input's standard deviation."""
    x = survey.sample.values[key]
    if len(values := np.unique(x)) < LEAST_VALUES:
        return []
    # Halfway between the quantiles of the rows and of the distinct values, so that ties cannot merge two steps.
    shares = np.linspace(0, 1, 2 * STEPS + 1)
    marks = (np.quantile(values, shares) + np.quantile(x, shares)) / 2
    middles, median = marks[1::2], marks[STEPS]
    widths = OVERLAP * np.minimum(middles - marks[:-1:2], marks[2::2] - middles)
    # The logarithm opens out the end at which the rows crowd.
    end, neighbour = values[:2] if median - values[0] < 2 * (values[-1] - median) else values[:-3:-1]
    bend, size = max(abs(neighbour - end), STRAIGHT * abs(median - end)), float(np.std(x))
    centres, scales = np.r_[median, end, middles], np.r_[size, bend, np.maximum(widths, 1e-15 * size)]
    kinds = np.r_[0, 2, np.ones(STEPS)]
    units = [Warp(position, centres, scales, 1.0 * (kinds == kind)) for kind in range(3)]
    return [replace(unit, heights=unit.heights * size / np.std(unit(x))) for unit in units]


def blended(parts: Sequence[Warp], rank: float, log: float) -> Warp:
    """With these shares of the rank and the logarithm, and the rest of the input itself."""
    shares = np.array([max(0.0, 1 - rank - log), rank, log])
    return replace(parts[0], heights=shares @ [part.heights for part in parts])


def stretched_at_ends(warp: Warp | None, ends: Vector, share: float, factor: float) -> Warp:
    """Of the first input. Within that `share` of each end, the slope gains a `factor` times its mean."""
    warp = warp or Warp(0, np.zeros(2), np.ones(2), np.array([1.0, 0.0]))
    scales, heights = np.full(2, share * np.ptp(ends)), np.full(2, share * factor * np.ptp(warp(ends)))
    return Warp(
        0, np.append(warp.centres, ends), np.append(warp.scales, scales), np.append(warp.heights, heights)
    )


def chained(
    warps: Sequence[Warp],
    x: Sequence[Vector],
    orders: Sequence[int] | None,
    derivative: Callable[[Sequence[int] | None], Matrix],
) -> Matrix:
    """(functions × rows): a derivative along the inputs, from those along the warped inputs, by Faà di Bruno."""
    if not orders or not (moved := [warp for warp in warps if orders[warp.position]]):
        return derivative(orders)
    terms = []
    for choice in product(*(_bell(warp, x[warp.position], orders[warp.position]).items() for warp in moved)):
        inner = list(orders)
        for warp, (order, _) in zip(moved, choice, strict=True):
            inner[warp.position] = order
        terms.append(derivative(inner) * math.prod(factor for _, factor in choice))
    return sum(terms[1:], terms[0])


def _bell(warp: Warp, x: Vector, order: int) -> dict[int, Vector]:
    """By k: what multiplies f⁽ᵏ⁾ in that derivative of f(warp(x)). These are Bell's polynomials."""
    slopes = {n: warp(x, n) for n in range(1, order + 1)}
    bell = {(n, 1): slope for n, slope in slopes.items()}
    for k in range(2, order + 1):
        for n in range(k, order + 1):
            parts = [math.comb(n - 1, i - 1) * slopes[i] * bell[n - i, k - 1] for i in range(1, n - k + 2)]
            bell[n, k] = np.sum(parts, axis=0)
    return {k: bell[order, k] for k in slopes}
