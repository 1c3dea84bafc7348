"""K(x, z) for each kind of kernel, and its partial derivatives."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from basisfit.basis.kernel.warp import Warp
from basisfit.basis.structure import Indicators
from basisfit.core.arrays import Indices, Matrix, Vector, spans
from basisfit.core.record import record
from basisfit.data.columns import Labels
from basisfit.errors import BasisfitError

#: A Matérn kernel is p(ar) exp(−ar). These are a, and the coefficients of p in rising order.
MATERN = {
    "matern52": (math.sqrt(5), (1.0, 1.0, 1 / 3)),
    "matern32": (math.sqrt(3), (1.0, 1.0)),
    "exponential": (1.0, (1.0,)),
}
#: The kinds that depend on r = ‖(x − z) / width‖ alone, the smoothest first.
STATIONARY = ("gaussian", *MATERN)
KINDS = (*STATIONARY, "polynomial", "product")
DETAIL_KIND = "matern32"

#: Sums of squares of kernel values up to this stay in range.
LARGEST = 1e140
#: A block of this many values stays in cache.
BLOCK_ENTRIES = 16_384
#: An input along which no point is further out, as an idle one is, is lost to rounding in r².
NEGLIGIBLE = 1e-8


@record
class Detail:
    """A second kernel that is added to the first, for what varies on other scales."""

    #: As a multiple of the first's.
    variance: float
    width: Vector


@record
class KernelFunction:
    """A kernel of *points*, which are rows of (u − origin) / width.

    Here u is a number, warped or not, or else the position of a factor's level. Any two levels differ by 1.
    """

    kind: str
    origin: Vector
    width: Vector
    #: Of the polynomial and product kinds.
    degree: int | None = None
    warps: tuple[Warp, ...] = ()
    #: The last inputs are these factors.
    factors: tuple[Indicators, ...] = ()
    detail: Detail | None = None

    @property
    def stationary(self) -> bool:
        return self.kind in STATIONARY

    @property
    def first_factor(self) -> int:
        return len(self.width) - len(self.factors)

    @property
    def euclidean(self) -> bool:
        """Whether K follows from the points and the kind alone."""
        return not self.factors and self.detail is None

    @property
    def caps(self) -> Vector:
        """The most that each input can add to r²."""
        return np.append(np.full(self.first_factor, np.inf), self.width[self.first_factor :] ** -2.0)

    def summands(self) -> "list[tuple[float, KernelFunction, Vector]]":
        """K as a sum of kernels without detail: the variance of each, and what takes these points to its own."""
        first = 1.0, replace(self, detail=None), np.ones(len(self.width))
        if (detail := self.detail) is None:
            return [first]
        second = replace(self, kind=DETAIL_KIND, width=detail.width, detail=None)
        return [first, (detail.variance, second, self.width / detail.width)]

    def coded(self, x: Sequence[Any] | Matrix) -> list[Vector]:
        """One array of numbers for each input, with positions in place of levels."""
        numbers = list(x)
        for k, factor in enumerate(self.factors, self.first_factor):
            if isinstance(x[k], Labels):
                numbers[k] = factor.codes(x[k]).astype(float)
        return numbers

    def warped(self, x: Sequence[Any] | Matrix) -> list[Vector]:
        """u, for each input."""
        u = self.coded(x)
        for warp in self.warps:
            u[warp.position] = warp(u[warp.position])
        return u

    def points(self, x: Sequence[Any] | Matrix) -> Matrix:
        """(rows × inputs), from one array for each input."""
        return (np.stack(self.warped(x), axis=1) - self.origin) / self.width

    def matrix(self, a: Matrix, b: Matrix, orders: Sequence[int] | None = None) -> Matrix:
        """K(aᵢ, bⱼ), differentiated `orders` times along each u of b."""
        if self.detail is not None:
            first, second = (v * part.matrix(a * to, b * to, orders) for v, part, to in self.summands())
            return np.add(first, second, out=first)
        orders = orders or [0] * len(self.width)
        if any(orders[self.first_factor :]):
            return np.zeros((len(a), len(b)))
        values = _product if self.kind == "product" else _polynomial
        if self.stationary:
            values = partial(_stationary, moving=np.flatnonzero(moves(a) | moves(b)))
        out, columns = np.empty((len(a), len(b))), np.ascontiguousarray(b.T)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            for rows in spans(len(a), max(1, BLOCK_ENTRIES // max(1, len(b)))):
                out[rows] = values(self, a[rows].T[:, :, None], columns, orders)
        if not self.stationary:
            self.check_range(out)
        return out / np.prod(self.width ** np.array(orders)) if any(orders) else out

    def diagonal(self, points: Matrix) -> Vector:
        """K(x, x) at each point."""
        if self.stationary:
            return np.full(len(points), 1.0 if self.detail is None else 1 + self.detail.variance)
        values = _product if self.kind == "product" else _polynomial
        with np.errstate(over="ignore", invalid="ignore"):
            return self.check_range(values(self, points.T, points.T, [0] * len(self.width)))

    def check_range(self, values: Matrix) -> Matrix:
        """The values, or a refusal if they overflow."""
        if not float(np.abs(values).max(initial=0)) <= LARGEST:
            raise BasisfitError(
                f"the {self.kind} kernel of degree {self.degree} overflows on these inputs. Lower the degree, "
                "give a larger width=, or leave out width= and penalty= to have the inputs scaled."
            )
        return values


def moves(points: Matrix) -> Vector:
    """Which inputs can add to r² at these points."""
    return ~(np.abs(points).max(axis=0, initial=0) <= NEGLIGIBLE)


def radial(kind: str, squares: Matrix, order: int = 0) -> Matrix:
    """A stationary kernel at these r², differentiated `order` times with respect to r² / 2.

    Terms that are infinite at r = 0 are left out there.
    """
    if kind == "gaussian":
        values = np.exp(-0.5 * squares)
        return -values if order % 2 else values
    rate, coefficients = MATERN[kind]
    terms = dict(enumerate(coefficients))
    for _ in range(order):  # With t = ar, the derivative is (a² / t) d/dt.
        terms = {
            k - 2: rate**2 * c
            for k in range(min(terms), max(terms) + 2)
            if abs(c := k * terms.get(k, 0) - terms.get(k - 1, 0)) > 1e-12
        }
    t = rate * np.sqrt(squares)
    total = horner([terms.get(k, 0.0) for k in range(max(0, *terms) + 1)], t)
    if min(terms) < 0:
        inverse = np.divide(1, t, out=np.zeros_like(t), where=t > 1e-30)
        total = total + inverse * horner([terms.get(-k, 0.0) for k in range(1, 1 - min(terms))], inverse)
    return total * np.exp(-t)


def horner(coefficients: Sequence[float], t: Matrix) -> Any:
    """The polynomial with these coefficients, in rising order."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * t
        total += coefficient
    return total


def _stationary(
    function: KernelFunction, z: Matrix, x: Matrix, orders: Sequence[int], moving: Indices
) -> Matrix:
    squares, caps, numbers = np.zeros((z.shape[1], x.shape[1])), function.caps, function.first_factor
    for k in moving:
        gap = x[k] - z[k]
        np.square(gap, out=gap)
        squares += gap if k < numbers else np.minimum(gap, caps[k], out=gap)
    np.minimum(squares, 1e12, out=squares)  # Far away the kernel is 0, and not ∞ × 0.
    if not any(orders):
        return radial(function.kind, squares)
    # By Faà di Bruno, dⁿ/dtⁿ g(t² / 2) is the sum over i of n! / (i! (n − 2i)! 2ⁱ) tⁿ⁻²ⁱ g⁽ⁿ⁻ⁱ⁾.
    factors: dict[int, Any] = {0: 1.0}
    for k, n in enumerate(orders):
        earlier, factors = factors, {}
        for i in range(n // 2 + 1):
            count = math.perm(n, 2 * i) / (math.factorial(i) * 2**i)
            part = count * (x[k] - z[k]) ** (n - 2 * i) if n else 1.0
            for order, factor in earlier.items():
                factors[order + n - i] = factors.get(order + n - i, 0.0) + factor * part
    total = np.sum([factor * radial(function.kind, squares, q) for q, factor in factors.items()], axis=0)
    # At a centre, the first derivative that jumps gets the mean of its two sides. Higher ones do not exist.
    if function.kind in MATERN and sum(orders) >= 2 * len(MATERN[function.kind][1]):
        total[squares == 0] = np.nan
    return total


def _polynomial(function: KernelFunction, z: Matrix, x: Matrix, orders: Sequence[int]) -> Matrix:
    assert function.degree is not None
    inner = z[:, :, 0].T @ x if z.ndim == 3 else np.sum(z * x, axis=0)
    values = (1 + inner) ** max(0, function.degree - sum(orders))
    if any(orders):
        values *= math.perm(function.degree, sum(orders)) * math.prod(z[k] ** n for k, n in enumerate(orders))
    return values


def _product(function: KernelFunction, z: Matrix, x: Matrix, orders: Sequence[int]) -> Matrix:
    assert function.degree is not None
    values = np.ones(np.broadcast_shapes(z[0].shape, x[0].shape))
    for k, n in enumerate(orders):
        values *= horner([math.perm(p, n) for p in range(n, function.degree + 1)] or [0], z[k] * x[k])
        if n:
            values *= z[k] ** n
    return values
