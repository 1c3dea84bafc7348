"""The rows as alternating least squares sees them, and a sum of products on them."""

import math
from dataclasses import replace
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.solve.lowrank import loops


class Inputs(NamedTuple):
    """Each input's modes: orthonormal functions, the constant 1 first, that are cubics on each of its cells."""

    #: (inputs × rows): each row's cell, and its place in that from 0 to 1. A factor has a cell for each level.
    cells: Indices
    offsets: Matrix
    #: (modes × the cells of all inputs × powers), padded with 0.
    modes: Matrix
    #: Of each input: where its cells start, how many cells and modes it has, and whether each mode is rougher than
    #: the one before.
    firsts: Indices
    counts: Indices
    sizes: Indices
    ordered: Vector

    def at(self, position: int, row: int | slice) -> Matrix:
        """The value of each mode of one input, padded with 0."""
        cubics = self.modes.take(self.firsts[position] + self.cells[position, row], axis=1)
        u = self.offsets[position, row]
        return np.asarray(cubics[..., 0] + u * (cubics[..., 1] + u * (cubics[..., 2] + u * cubics[..., 3])))

    def only(self, positions: Indices) -> "Inputs":
        cells, offsets, modes, *others = self
        return Inputs(cells[positions], offsets[positions], modes, *(each[positions] for each in others))


@record
class Problem:
    """With the products' sum L, the residuals are y − (I − H) L, where H = UᵀUW is the other terms' hat matrix."""

    inputs: Inputs
    y: Vector
    weights: Vector
    #: U, as (coefficients × rows).
    beside: Matrix
    #: The least and the most that the variance of a row of weight 1 is taken to be.
    noise_range: tuple[float, float]

    @property
    def n(self) -> int:
        return len(self.y)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of inputs, and the most modes that one has."""
        return len(self.inputs.sizes), int(self.inputs.sizes.max())

    @cached_property
    def rounding(self) -> float:
        """A sum of squares that the normal equations cannot tell from 0."""
        return 1e-15 * float(self.weights @ self.y**2) + 1e-290

    def digest(self) -> bytes:
        """Of its rows."""
        arrays = self.y, self.weights, self.beside, self.inputs.offsets, np.array(self.noise_range)
        return blake2b(b"|".join(each.tobytes() for each in arrays)).digest()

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
        moving = curves[:, :, 1:].any(axis=(0, 2)) | (curves[:, :, 0] != 1).any(axis=0)
        loops.multiply(self.inputs, np.flatnonzero(moving), np.ascontiguousarray(curves), out)
        return out

    def total(self, curves: Matrix, amplitudes: Vector) -> Vector:
        return amplitudes @ self.products(curves)

    def amplitudes(self, products: Matrix, penalties: Vector) -> Vector:
        """The best under these penalties on their squares, with the other terms following."""
        weighted = products * self.weights
        overlap, gram = weighted @ self.beside.T, weighted @ products.T
        ridge = np.diag(penalties + 1e-12 * gram.diagonal() + 1e-290)
        return np.linalg.solve(gram - overlap @ overlap.T + ridge, weighted @ self.y)

    def of_inputs(self, positions: Indices) -> "Problem":
        return replace(self, inputs=self.inputs.only(positions))
