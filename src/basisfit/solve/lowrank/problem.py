"""The rows as alternating least squares sees them, and a sum of products on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.solve.lowrank import loops

_HANKEL = np.add.outer(np.arange(4), np.arange(4))


@cache
def _pair_places(rank: int) -> Indices:
    r, s = np.indices((rank, rank))
    return np.maximum(r, s) * (np.maximum(r, s) + 1) // 2 + np.minimum(r, s)


@dataclass(frozen=True, eq=False)
class Input:
    """One input's modes: orthonormal functions, the constant 1 first, that are polynomials on each cell."""

    #: Of each row: its cell, and its place in that from 0 to 1.
    cells: Indices
    offsets: Vector
    #: (cells × powers × modes). A factor has one power, and a cell for each level.
    polynomials: Matrix

    @property
    def size(self) -> int:
        return int(self.polynomials.shape[2])

    @property
    def ordered(self) -> bool:
        """Each mode is rougher than the one before."""
        return bool(self.polynomials.shape[1] > 1)

    def at(self, row: int) -> Vector:
        """Each mode's value."""
        return np.polynomial.polynomial.polyval(self.offsets[row], self.polynomials[self.cells[row]])

    def multiply(self, products: Matrix, curves: Matrix) -> None:
        """In place, by these combinations of the modes: one row of `curves` for each product."""
        loops.scale(self.cells, self.offsets, self._cubics(curves), products, False)

    def divide(self, products: Matrix, curves: Matrix) -> None:
        loops.scale(self.cells, self.offsets, self._cubics(curves), products, True)

    def _cubics(self, curves: Matrix) -> Matrix:
        cells, powers, size = self.polynomials.shape
        out = np.zeros((len(curves), cells, 4))
        out[:, :, :powers] = (curves[:, :size] @ self.polynomials.reshape(-1, size).T).reshape(
            -1, cells, powers
        )
        return out

    def normal_equations(self, rests: Matrix, y: Vector, weights: Vector) -> tuple[Matrix, Vector]:
        """For the columns restᵣ · modeₖ, with k varying fastest."""
        (cells, powers, size), rank = self.polynomials.shape, len(rests)
        pairs, sides = np.zeros((cells, rank * (rank + 1) // 2, 8)), np.zeros((cells, rank, 4))
        loops.moments(self.cells, self.offsets, rests, y, weights, pairs, sides)
        modes = self.polynomials.reshape(-1, size)
        halves = pairs.transpose(1, 0, 2)[:, :, _HANKEL[:powers, :powers]] @ self.polynomials
        blocks = modes.T @ halves.reshape(len(halves), -1, size)
        gram = blocks[_pair_places(rank)].transpose(0, 2, 1, 3).reshape(rank * size, -1)
        return gram, (sides[:, :, :powers].transpose(1, 0, 2).reshape(rank, -1) @ modes).ravel()


@dataclass(frozen=True, eq=False)
class Problem:
    """With the products' sum L, the residuals are y − (I − H) L, where H = UᵀUW is the other terms' hat matrix."""

    inputs: Sequence[Input]
    y: Vector
    weights: Vector
    #: U, as (coefficients × rows).
    beside: Matrix
    #: The least and the most that the variance of a row of weight 1 is taken to be.
    noise_range: tuple[float, float]

    @property
    def n(self) -> int:
        return len(self.y)

    @cached_property
    def sizes(self) -> Indices:
        return np.array([each.size for each in self.inputs])

    @cached_property
    def rounding(self) -> float:
        """A sum of squares that the normal equations cannot tell from 0."""
        return 1e-15 * float(self.weights @ self.y**2) + 1e-290

    def explained(self, values: Matrix) -> Matrix:
        """H times each row of the values."""
        return (values * self.weights) @ self.beside.T @ self.beside

    def residuals(self, total: Vector) -> Vector:
        return self.y - total + self.explained(total)

    def squares(self, total: Vector) -> Vector:
        return self.weights * self.residuals(total) ** 2

    def variance(self, rss: float, edf: float) -> float:
        return self._within_range((rss + self.rounding) / max(self.n - self._edf - edf, self.n / 10))

    def misfit(self, rss: float) -> float:
        """−2 log likelihood, up to a constant."""
        variance = self._within_range((rss + self.rounding) / self.n)
        return self.n * math.log(variance) + rss / variance

    def _within_range(self, variance: float) -> float:
        low, high = self.noise_range
        return max(low, min(variance, high), self.rounding / self.n)

    @cached_property
    def _edf(self) -> float:
        return float(np.sum(self.beside**2 @ self.weights))

    def products(self, curves: Matrix) -> Matrix:
        """(rank × rows), from curves as in `Products`."""
        out = np.ones((len(curves), self.n))
        for position in np.flatnonzero(
            curves[:, :, 1:].any(axis=(0, 2)) | (curves[:, :, 0] != 1).any(axis=0)
        ):
            self.inputs[int(position)].multiply(out, curves[:, position])
        return out

    def total(self, curves: Matrix, amplitudes: Vector) -> Vector:
        return amplitudes @ self.products(curves)

    def amplitudes(self, products: Matrix, penalties: Vector) -> Vector:
        """The best under these penalties on their squares, with the other terms following."""
        weighted = products * self.weights
        overlap, gram = weighted @ self.beside.T, weighted @ products.T
        ridge = np.diag(penalties + 1e-12 * gram.diagonal() + 1e-290)
        return np.linalg.solve(gram - overlap @ overlap.T + ridge, weighted @ self.y)

    def of_inputs(self, positions: Sequence[int] | Indices) -> "Problem":
        return replace(self, inputs=[self.inputs[position] for position in positions])
