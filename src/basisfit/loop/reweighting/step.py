"""A step of scoring from one curve to the next: how long it is, and what it does to the penalised deviance.

The two curves may differ in their sizes and penalties, so the first's penalty is not known. But the second is least
squares' best, where the penalty rises as fast as the working squares fall, and a penalty is convex. Its tangent there
bounds what any share of the step adds to it, and needs only the rows.
"""

import math
import operator
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch
from basisfit.loop.reweighting.working import Working
from basisfit.noise.families import Family

#: Over a move of up to this, a row's deviance is as good as quadratic.
QUADRATIC = 0.3
#: A line search tries this many shares of a step. After half of them, no row moves by more than 1.
SHARES = 12
#: A curve that leaves its domain by less than this has only been rounded.
ROUNDING = 1e-9


class Step(NamedTuple):
    """A move is in η, or as a share of η where that has units."""

    #: Σ w (Δη)², Σ w move² and Σ w, for the working weights.
    squares: float
    moves: float
    weight: float
    #: The most by which the penalised deviance can have risen. It is infinite if some mean is impossible.
    rise: float
    #: The most by which a mean lies from its row's y, if every y is on the edge of its range, and otherwise 1.
    doubt: float
    #: The longest move, and the longest that was not of a row on the edge of its range towards that edge.
    longest: float
    longest_inward: float
    #: `Barrier.approach`, under one.
    approach: float

    def __add__(self, other: "Step") -> "Step":  # type: ignore[override]
        return Step(*map(operator.add, self[:4], other[:4]), *map(max, self[4:], other[4:]))

    @property
    def usual(self) -> float:
        return math.sqrt(self.moves / self.weight)


def measured(
    family: Family,
    batch: Batch,
    before: Vector,
    after: Vector,
    working: Working | None = None,
    whole: bool = True,
) -> Step:
    """The rise needs the `working` rows that gave the step. Rows that are no part of a `whole` pass leave doubt."""
    (least, most), (moves, weights) = family.support, _moves(family, batch, before, after)
    change, sizes = after - before, np.abs(moves)
    rise = 0.0 if _is_possible(family, after) else math.inf
    if working is not None and not rise:
        rise = _rises(working, np.ones(1), batch, before, change, sizes, weights)[0]
    outward = batch.y == np.where((change > 0) == family.link.rising, most, least)
    binary = whole and not ((batch.y > least) & (batch.y < most)).any()
    doubt = float(np.abs(batch.y - family.mean(after)).max(initial=0)) if binary else 1.0
    longest, inward = (float(each.max(initial=0)) for each in (sizes, sizes * ~outward))
    approach = working.barrier.approach(batch.y, before, change) if working and working.barrier else 0.0
    return Step(
        weights @ change**2, weights @ moves**2, weights.sum(), rise, doubt, longest, inward, approach
    )


def shares_to_try(longest: float) -> Vector:
    return min(0.5, (longest + 1e-300) ** (-2 / SHARES)) ** np.arange(1, SHARES + 1)


def rises(working: Working, shares: Vector, batch: Batch, before: Vector, after: Vector) -> Vector:
    """`Step.rise` for each of these shares of the step."""
    (moves, weights), change = _moves(working.family, batch, before, after), after - before
    possible = [_is_possible(working.family, before + share * change) for share in shares]
    return np.where(
        possible, _rises(working, shares, batch, before, change, np.abs(moves), weights), math.inf
    )


def _rises(
    working: Working,
    shares: Vector,
    batch: Batch,
    before: Vector,
    change: Vector,
    sizes: Vector,
    weights: Vector,
) -> Vector:
    near = (sizes <= QUADRATIC) & (working.barrier is None)
    found = shares * (shares - 2) * (weights @ (change * near) ** 2)
    if near.all():
        return found
    far = np.flatnonzero(~near)
    batch, before, change = batch[far], before[far], change[far]
    with np.errstate(all="ignore"):
        # A blur keeps its shape along the line, so the deviance bends no less than its mean weights say.
        rows, first = working.at(batch, before, least_factor=1), working.deviances(batch, before)
        tangent = 2 * rows.weighted(rows.y - before - change) @ change
        gains = [(working.deviances(batch, before + share * change) - first).sum() for share in shares]
    return found + gains + shares * tangent


def _moves(family: Family, batch: Batch, before: Vector, after: Vector) -> tuple[Vector, Vector]:
    """With the working weights."""
    change = after - before
    moves = change if family.link.unitless else change / (np.maximum(np.abs(before), np.abs(after)) + 1e-300)
    with np.errstate(all="ignore"):
        return moves, batch.weighted(family.working(batch.y, before)[1])


def _is_possible(family: Family, eta: Vector) -> bool:
    """Whether the family can have every mean that the curve gives."""
    low, high = family.domain
    return bool(low - ROUNDING <= eta.min(initial=low) and eta.max(initial=high) <= high + ROUNDING)
