"""Least squares on a bounded sample of rows, as a function of the searched frequencies.

The coefficients are solved for at each trial, so that only the frequencies are iterated on (variable projection).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from basisfit.basis.protocol import Basis, Space
from basisfit.core.arrays import EPSILON, Indices, Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.loop.linearised import turned
from basisfit.model.design import Design
from basisfit.model.learning import Learned
from basisfit.search.reach import Reach
from basisfit.search.sizes import criterion_for, levels_of
from basisfit.solve.nested import Nest
from basisfit.solve.newton import Newton
from basisfit.solve.periodogram import Series

MOST_STEPS = 60
#: A scan fits this many other columns again at each frequency. With more, it fits only the constant.
MOST_OTHERS = 12
MOST_ENVELOPES = 12


def _decomposed(columns: Matrix, least: float) -> tuple[Matrix, Matrix]:
    """(rows, combinations): orthonormal rows that span the columns, where rows = combinations @ columns."""
    left, values, right = np.linalg.svd(columns.T, full_matrices=False)
    rank = np.count_nonzero(values > max(least, 1e-12 * values.max(initial=0)))
    return left.T[:rank], right[:rank] / values[:rank, None]


def _without(basis: Matrix, columns: Matrix) -> Matrix:
    return columns - (columns @ basis.T) @ basis


class CycleFit(NamedTuple):
    """The fit at some frequencies, with as many harmonics of each as `sizes` says. Size 0 leaves a term out."""

    frequencies: Vector
    sizes: Indices
    residuals: Vector
    #: Orthonormal rows that span what the terms add to the rest of the model.
    basis: Matrix
    #: (frequencies × rows): how the fitted values move with each, clear of all the columns.
    jacobian: Matrix

    @property
    def rss(self) -> float:
        return float(self.residuals @ self.residuals)

    @property
    def parameters(self) -> Vector:
        return self.frequencies

    @property
    def score(self) -> float:
        return self.rss / 2

    def derivatives(self) -> tuple[Vector, Matrix]:
        return -self.jacobian @ self.residuals, self.jacobian @ self.jacobian.T


@dataclass(eq=False)
class Cycles:
    """Every column is multiplied by √w, and goes on below the rows with the root of its penalty."""

    batch: Batch
    learned: Learned
    #: The searching bases as they stand in `learned`, where their periods are mere placeholders.
    bases: Sequence[Basis]
    reaches: Sequence[Reach]
    shrink: Vector
    known_scale: bool

    def __post_init__(self) -> None:
        design, batch = self.learned.design, self.batch
        self.margins = [self.learned.margin(basis) for basis in self.bases]
        levels = levels_of(self.learned, self.bases)
        self.most, self.moving = levels.max(axis=1), levels.max(axis=0) > 0
        self.levels = levels[:, self.moving]
        pieces = [piece for piece in design.pieces if set(piece.margins) & set(self.margins)]
        self.design = Design(design.spaces, tuple(pieces))
        self.root_weights = batch.root_weights
        self.times = [batch.values[reach.key] for reach in self.reaches]

        total = float(self.root_weights @ self.root_weights)
        self.least = 1e-10 * math.sqrt(total)
        self.fixed = _decomposed(
            self._stacked(design.evaluate(batch)[~self.moving], ~self.moving), self.least
        )[0]
        self.fixed_edf = float(np.sum(self.fixed[:, : batch.size] ** 2))
        centre = np.average(batch.y, weights=batch.weights) if design.has_intercept else 0.0
        y = np.pad((batch.y - centre) * self.root_weights, (0, int(np.count_nonzero(self.shrink))))
        self.y = _without(self.fixed, y)
        # A period is a float, so the phase of the last cycle is rounded as well.
        turns = max(reach.high * np.abs(x).max() for reach, x in zip(self.reaches, self.times, strict=True))
        self.criterion = criterion_for(
            batch.size, y @ y, total * centre**2 + (math.tau * turns) ** 2 * (y @ y), self.known_scale
        )

    def _stacked(self, values: Matrix, which: Vector) -> Matrix:
        penalised = np.flatnonzero(self.shrink)
        below = (np.flatnonzero(which)[:, None] == penalised) * np.sqrt(self.shrink[penalised])
        return np.hstack([values * self.root_weights, below])

    def _design_at(self, frequencies: Vector) -> Design:
        spaces: list[Any] = list(self.design.spaces)
        for margin, frequency in zip(self.margins, frequencies.tolist(), strict=True):
            spaces[margin] = replace(spaces[margin], period=1 / frequency)
        return Design(tuple(spaces), self.design.pieces)

    def _present(self, sizes: Indices) -> Vector:
        return (self.levels - sizes[:, None]).max(axis=0) <= 0

    def at(self, frequencies: Vector, sizes: Indices) -> CycleFit:
        design, present = self._design_at(frequencies), self._present(sizes)
        values = design.evaluate(self.batch)
        columns = _without(self.fixed, self._stacked(values, self.moving)[present])
        basis, combinations = _decomposed(columns, self.least)
        shares, theta = basis @ self.y, np.zeros(design.size)
        theta[present] = shares @ combinations
        jacobian = np.zeros((len(sizes), len(self.y)))
        for i in np.flatnonzero(sizes):
            along = turned(design, self.margins[i], "period", theta) @ values * self.root_weights
            jacobian[i, : len(along)] = along * (self.times[i] - self.times[i].mean()) / frequencies[i]
        jacobian = _without(basis, _without(self.fixed, jacobian))
        return CycleFit(frequencies, sizes, self.y - shares @ basis, basis, jacobian)

    def refined(self, frequencies: Vector, sizes: Indices, tolerance: float) -> CycleFit:
        """The nearest least-squares optimum within reach, to this share of a standard error."""
        low, high, spans = np.array([(reach.low, reach.high, reach.span) for reach in self.reaches]).T

        def enough(point: CycleFit, _: Vector, promised: float) -> bool:
            return promised <= max(tolerance**2 / self.batch.size, EPSILON) * point.rss

        longest = 0.25 / (spans * np.maximum(sizes, 1))  # A longer step could leave the peak.
        newton = Newton(
            lambda f: self.at(f, sizes), low, high, longest, enough, secant=True, most_steps=MOST_STEPS
        )
        return newton.minimised(self.at(np.clip(frequencies, low, high), sizes))[0]

    def edf(self, point: CycleFit) -> float:
        """Of the coefficients and the frequencies."""
        moving = np.sum(point.basis[:, : self.batch.size] ** 2) + np.count_nonzero(point.sizes)
        return self.fixed_edf + float(moving)

    def score(self, point: CycleFit) -> float:
        present = [each for each in zip(self.reaches, point.frequencies, point.sizes, strict=True) if each[2]]
        priors = sum(reach.prior(frequency, size) for reach, frequency, size in present)
        return float(self.criterion(point.rss, self.edf(point)) + priors)

    def best_size(self, point: CycleFit, axis: int) -> int:
        """The number of harmonics of one frequency that the data support."""
        if self.most[axis] == 1:
            return 1
        values = self._design_at(point.frequencies).evaluate(self.batch)
        matrix = np.vstack([_without(self.fixed, self._stacked(values, self.moving)), self.y]).T
        taken = self.fixed_edf + int(np.count_nonzero(point.sizes))
        nest = Nest(matrix, self.levels, np.ones(len(values)), self.criterion, self.least, taken)
        return int(nest.along(axis, point.sizes).scores.argmin()) + 1

    def series(self, point: CycleFit, axis: int) -> Series:
        """What to scan for one term, from a fit that leaves it out."""
        size, searched = self.batch.size, self.design.spaces[self.margins[axis]]
        design = self._design_at(point.frequencies)

        def without_waves(space: Space) -> Matrix:
            if space is design.spaces[self.margins[axis]]:
                return np.ones((searched.size, size))
            return space.evaluate(self.batch.take(space.inputs))

        first = self._present(point.sizes + (np.arange(len(point.sizes)) == axis)) & (self.levels[axis] == 1)
        partners = design.assemble(without_waves, np.empty((design.size, size)), 1.0)[first]
        envelopes = _decomposed(partners * self.root_weights, self.least)[0][:MOST_ENVELOPES]
        constant = self.root_weights[None] / np.linalg.norm(self.root_weights)
        others = np.vstack([self.fixed, point.basis])[:, :size]
        return Series(
            self.times[axis],
            point.residuals[:size],
            others if len(others) <= MOST_OTHERS else constant,
            envelopes if len(envelopes) else constant,
        )
