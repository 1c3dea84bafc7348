"""Levenberg and Marquardt's method within bounds, on many problems or many starts at once.

A step for a hundred starts costs little more than for one, since most of the time goes to calling NumPy.
The first axis of every array runs over them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector

#: Added to a unit diagonal, so that no system is singular.
JITTER = 1e-14
MOST_DAMPING = 1e8


class Local(NamedTuple):
    """A sum of squares near some values: it is about rss − 2 pull·s + s·information·s after a step s."""

    values: Matrix
    rss: Vector
    pull: Matrix
    information: Matrix
    #: The linear coefficients that go with the values.
    theta: Matrix
    #: How many times larger the squares of the curve's parts are than its own.
    cancellation: Vector

    def take(self, which: Indices | slice) -> "Local":
        return Local(*[each[which] for each in self])


def unit_inverse(gram: Matrix, free: Matrix, damping: Vector | float = 0.0) -> Matrix:
    """The inverse of each matrix on its `free` rows, with that share of its diagonal added. Elsewhere it is 0."""
    diagonal = gram.diagonal(axis1=1, axis2=2)
    scale = np.where(free & (diagonal > 0), diagonal, np.inf) ** -0.5
    if gram.shape[1] == 1:
        return (scale[:, 0] ** 2 / (1 + damping))[:, None, None]
    outer = scale[:, :, None] * scale[:, None]
    scaled = gram * outer
    scaled.reshape(len(gram), -1)[:, :: gram.shape[1] + 1] = np.reshape(1 + JITTER + damping, (-1, 1))
    if gram.shape[1] == 2:  # LAPACK takes far longer to start than this does to finish.
        determinant = scaled[:, 0, 0] ** 2 - scaled[:, 0, 1] ** 2
        return scaled * [[1, -1], [-1, 1]] * (outer / determinant[:, None, None])
    try:
        return np.linalg.inv(scaled) * outer
    except np.linalg.LinAlgError:
        return np.linalg.pinv(np.nan_to_num(scaled), hermitian=True) * outer


def times(matrices: Matrix, vectors: Matrix) -> Matrix:
    return np.einsum("mij,mj->mi", matrices, vectors)


def solve_within(
    gram: Matrix, pull: Matrix, live: Matrix, low: Matrix, high: Matrix
) -> tuple[Matrix, Matrix]:
    """Least squares within bounds, by the primal-dual active set, and the inverse on what is left free."""
    held, theta = (low == high) | ~live, np.zeros(pull.shape).clip(low, high)
    for _ in range(8):
        inverse, theta = unit_inverse(gram, ~held), np.where(held, theta, 0.0)
        wanted = theta + times(inverse, pull - times(gram, theta))
        theta = wanted.clip(low, high)
        pressing = pull - times(gram, wanted)
        stays = held & np.where(pressing < 0, theta <= low, theta >= high)
        if np.array_equal(held, held := (theta != wanted) | stays | (low == high) | ~live):
            break
    return theta, inverse


def step_from(here: Local, low: Matrix, high: Matrix, damping: Vector | float = 0.0) -> Matrix:
    """Along the values that no bound blocks."""
    free = np.where(here.pull < 0, here.values > low, here.values < high) & (low < high)
    return times(unit_inverse(here.information, free, damping), here.pull)


def descend(
    at: Callable[[Matrix, Indices], Local],
    start: Local,
    low: Matrix,
    high: Matrix,
    tolerance: float,
    floor: float = 0.0,
    most_steps: int = 100,
    race: bool = False,
) -> tuple[Local, Vector]:
    """The minimum downhill of each start, and whether it was reached. `at` is told which starts it is given.

    A start has arrived when a full step promises less than `tolerance` of its rss, plus `floor`. In a `race`
    only the best matters, so those that cannot catch up are left where they are.
    """
    best, count = Local(*map(np.array, start)), len(start.rss)
    low, high = (np.broadcast_to(end, best.values.shape) for end in (low, high))
    damping, arrived, which = np.full(count, 1e-4), np.zeros(count, bool), np.flatnonzero(best.rss < np.inf)
    for steps in range(most_steps + 1):
        if not len(which):
            break
        here = best.take(which)
        promised = np.vecdot(here.pull, step_from(here, low[which], high[which]))
        arrived[which] = np.abs(promised) <= tolerance * here.rss + floor
        going = ~arrived[which] & (damping[which] < MOST_DAMPING)
        if race and steps >= 4:
            going &= here.rss - 20 * promised <= best.rss.min()
        if steps == most_steps or not going.any():
            break
        if not going.all():
            which, here = which[going], here.take(going)
        ends = low[which], high[which]
        trial = at((here.values + step_from(here, *ends, damping[which])).clip(*ends), which)
        step, gain = trial.values - here.values, here.rss - trial.rss
        expected = np.vecdot(step, 2 * here.pull - times(here.information, step))
        better = gain > 0
        damping[which] = np.where(
            better,
            damping[which] * np.where(gain > 0.6 * expected, 0.1, np.where(gain > 0.25 * expected, 0.7, 2.5)),
            np.maximum(8 * damping[which], 1e-11),
        )
        if race:  # As beside a kink, shorter steps could gain nothing that counts.
            damping[which[~better & (np.abs(expected) < tolerance * here.rss)]] = MOST_DAMPING
        for whole, part in zip(best, trial, strict=True):
            whole[which[better]] = part[better]
    return best, arrived


def sharpened(at: Callable[[Matrix], Local], here: Local, low: Matrix, high: Matrix) -> Local:
    """One minimum to its last digits. The sum of squares is level long before, so the steps' sizes are the guide."""
    step = step_from(here, low, high)
    for _ in range(40):
        trial = at((here.values + step).clip(low, high))
        onward = step_from(trial, low, high)
        if not (
            np.vdot(onward, trial.pull) < 0.9 * np.vdot(step, here.pull)
            and trial.rss <= here.rss * (1 + 1e-9)
        ):
            break
        here, step = trial, onward
    return here
