"""Errors in the inputs: orthogonal distance regression, as weighted least squares on rows that are moved.

Each row goes to its nearest point of the curve, in units of its own standard deviations. Least squares on the
moved rows is then a Gauss–Newton step for the sum of squared distances (Britt and Luecke 1973).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.deviations import sigma_key
from basisfit.data.expression import quoted
from basisfit.data.recipe import Recipe
from basisfit.noise.loss import NORMAL_MEDIAN

#: Slopes are central differences over this share of an input's standard deviation.
STEP = 1e-3
MOST_STEPS = 60
#: So many rows at a time keep the arithmetic in cache.
BLOCK_ROWS = 16_384


class Nearest(NamedTuple):
    """For each row. Moves and slopes are (inputs × rows), in units of the inputs' standard deviations."""

    moves: Matrix
    heights: Vector
    slopes: Matrix


@record
class Projection:
    """Onto one curve. It holds no rows, as it is sent to wherever those are."""

    recipe: Recipe
    curve: Callable[[Batch], Vector]
    #: Of y, in a row of weight 1.
    variance: float
    #: A row has arrived when its next move is below this.
    tolerance: float = 1e-6

    def __call__(self, batch: Batch) -> Batch:
        """The moved rows. Their y is carried along the tangent, and their weights allow for the errors in x."""
        moves, y, weights = np.empty((len(self.recipe.sigma_x), batch.size)), *np.empty((2, batch.size))
        for rows in spans(batch.size, BLOCK_ROWS):
            part = batch[rows]
            moves[:, rows], _, slopes = self.nearest(part)
            y[rows] = part.y + _dot(slopes, moves[:, rows])
            weights[rows] = 1 / (1 / part.full_weights + _dot(slopes, slopes) / self.variance)
        return replace(batch, values=self.moved(batch, moves).values, y=y, weights=weights, ranges={})

    def moved(self, batch: Batch, moves: Matrix) -> Batch:
        pairs = zip(self.recipe.sigma_x, moves, strict=True)
        return self.recipe.moved(batch, {name: move * batch.values[sigma_key(name)] for name, move in pairs})

    def tangent(
        self, function: Callable[[Batch], Matrix], batch: Batch, step: float = STEP
    ) -> tuple[Matrix, Matrix]:
        """Any function of the rows, and its slope along each input for a move of one standard deviation."""
        found = []
        for name in self.recipe.sigma_x:
            x, sigma = batch.values[quoted(name)], batch.values[sigma_key(name)]
            # The step is one that x can take exactly, however far it lies from 0.
            half = (x + (step * sigma + 1e-14 * np.abs(x) + 1e-300)) - x
            above, below = (function(self.recipe.moved(batch, {name: way})) for way in (half, -half))
            found.append((above - below) * (0.5 * sigma / half))
        values, slopes = 0.5 * (above + below), np.array(found)
        if np.isfinite(slopes).all():
            return values, slopes
        # At the edge of where a computed input is defined, as sqrt is at 0, the row stays where it is.
        return function(batch), np.where(np.isfinite(slopes), slopes, 0.0)

    def nearest(self, batch: Batch) -> Nearest:
        """Gauss–Newton steps, each halved until it brings its row nearer."""
        with np.errstate(all="ignore"):
            heights, slopes = self.tangent(self.curve, batch)
            now = Nearest(np.zeros(slopes.shape), heights, slopes)
            found, places = now, np.arange(batch.size)
            noise, damping = self.variance / batch.full_weights, np.ones(batch.size)
            for _ in range(MOST_STEPS):
                gaps = batch.y - now.heights
                share = (gaps + _dot(now.slopes, now.moves)) / (noise + _dot(now.slopes, now.slopes))
                steps = (now.slopes * share - now.moves) * damping
                going = _dot(steps, steps) > self.tolerance**2
                if 2 * np.count_nonzero(going) <= len(going):  # Those that have arrived are set aside.
                    for whole, part in zip(found, now, strict=True):
                        whole[..., places] = part
                    if not len(kept := np.flatnonzero(going)):
                        return found
                    batch, now = batch[kept], Nearest(*(each[..., kept] for each in now))
                    places, noise, damping = places[kept], noise[kept], damping[kept]
                    gaps, steps = gaps[kept], steps[:, kept]
                moves = now.moves + steps
                trial = Nearest(moves, *self.tangent(self.curve, self.moved(batch, moves)))
                before = gaps**2 / noise + _dot(now.moves, now.moves)
                worse = np.flatnonzero(
                    ~((batch.y - trial.heights) ** 2 / noise + _dot(moves, moves) <= before + 1e-9)
                )
                for new, old in zip(trial, now, strict=True):
                    new[..., worse] = old[..., worse]
                now, damping[worse] = trial, damping[worse] / 2
            for whole, part in zip(found, now, strict=True):
                whole[..., places] = part
        return found

    def variance_of_y(self, batch: Batch, dof: float, robust: bool) -> float:
        """The `variance` at which the squared distances of these rows add up to `dof`, or have that median."""
        moves, heights, slopes = self.nearest(batch)
        squares = (batch.y - heights + _dot(slopes, moves)) ** 2 * batch.full_weights
        known = _dot(slopes, slopes) * batch.full_weights
        # Where the errors in x explain all the scatter, y keeps a little, or a level stretch would decide the fit.
        typical = np.median if robust else np.mean
        variance = max(1e-4 * float(known.mean()), 1e-12 * float(typical(squares)), 1e-200)
        if robust:
            return max(variance, float(np.median(squares * (batch.size / dof / NORMAL_MEDIAN**2) - known)))
        for _ in range(100):  # Newton's method on the reciprocal of the sum, which is nearly straight.
            parts = squares / (variance + known)
            if (total := float(parts.sum())) <= dof * (1 + 1e-10):
                break
            variance += (total / dof - 1) * total / float(np.sum(parts / (variance + known)))
        return variance


def _dot(a: Matrix, b: Matrix) -> Vector:
    """For each row, the sum over the inputs."""
    return a[0] * b[0] if len(a) == 1 else np.einsum("ij,ij->j", a, b)
