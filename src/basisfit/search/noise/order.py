"""Why neighbouring rows are alike: they may be a series in time, or only a grid, a misfit or a sorted table."""

import math

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.data.batch import Batch
from basisfit.data.columns import Labels
from basisfit.data.expression import quoted
from basisfit.data.runs import restarts
from basisfit.data.sample import scrambled
from basisfit.search.noise.screen import LEAST_ALIKE, is_alike

#: Runs along which another input rises through this many values are the lines of a grid.
GRID_LINES = 8
#: In a sorted response, no more than one step in this many goes back, as where a group starts.
SORTED_STEPS = 5
#: Where one value fills this share of the rows on end, the zeros may have been put last. Only the other rows tell.
BLOCK_SHARE = 0.4
#: Sorting by a group leaves steps: up to one in so many rows, each of which gains this many times log n.
STEP_ROWS, STEP_COST = 28, 3.0
#: In standard errors: by how much one order must beat another, and how alike neighbours must be beyond a trend.
SMOOTHER, WANDERING = 3.0, 2.3
#: And by how much the residuals must be alike from the end of one run to the start of the next.
CARRIED = 2.5


def along(x: Vector | Labels) -> Indices:
    """The order of x. Ties are shuffled, so that they tell nothing of the order of the rows."""
    return np.lexsort((scrambled(np.arange(len(x))), x.codes if isinstance(x, Labels) else x))


def is_smoother(ordered: Vector, other: Vector) -> bool:
    """Whether the same residuals take decisively smaller steps in the first order."""
    own, others = np.diff(ordered), np.diff(other)
    return bool(own @ own * (1 + SMOOTHER / math.sqrt(len(own))) < others @ others)


def is_misfit(batch: Batch, residuals: Vector, ordered: Vector) -> bool:
    """Whether the residuals are as alike along an input as when so `ordered`, so that the model misses a pattern."""
    rivals = (residuals[along(x)] for x in batch.values.values())
    return any(is_alike(rival, 0, SMOOTHER) and not is_smoother(ordered, rival) for rival in rivals)


def is_log(batch: Batch, residuals: Vector, names: list[str]) -> bool:
    """Whether rows whose neighbours are alike are one series, in their order. `names` are the number columns."""
    restarting = list(filter(restarts, batch.take(list(map(quoted, names)))))
    if restarting and (
        is_grid(batch, names) or not all(_carries_on(times, residuals) for times in restarting)
    ):
        return False
    return not _is_only_sorted(batch, residuals)


def is_grid(batch: Batch, names: list[str]) -> bool:
    """What a surface misses is alike along each line of a grid, and is no noise."""
    for name in names:
        steps = np.sign(np.diff(batch.values[quoted(name)]))
        if GRID_LINES - 1 <= abs(steps.sum()) == np.count_nonzero(steps) < len(steps) / 2:
            return True
    return False


def are_runs_of_response(y: Vector, times: Vector) -> bool:
    """Such as all the events first. Their residuals are alike for that."""
    steps, ticks = np.sign(np.diff(y)), np.sign(np.diff(times))
    within = steps[ticks * ticks.sum() >= 0]
    return bool(
        abs(steps.sum()) == np.count_nonzero(steps) or 2 * np.count_nonzero(within) < np.count_nonzero(steps)
    )


def _carries_on(times: Vector, residuals: Vector) -> bool:
    """Whether the noise goes on where these times start again or turn, as a log's does past midnight."""
    moves = np.flatnonzero(steps := np.diff(times))
    turns = moves[1:][np.diff(steps[moves] > 0)]
    turns = turns[np.diff(turns, prepend=-1) > 1]
    # Between independent runs the mean square is χ², whose cube root is normal (Wilson and Hilferty).
    width = min(max(len(times) // (6 * len(turns)), 1), 4)  # Sums of a few rows see through white noise.
    sums = np.convolve(residuals, np.ones(width))
    share = np.mean((sums[turns + width] - sums[turns - 1]) ** 2) / (2 * sums.var())
    variance = 2 / (9 * len(turns))
    return bool(np.cbrt(share) < 1 - variance - CARRIED * math.sqrt(variance))


def _is_only_sorted(batch: Batch, residuals: Vector) -> bool:
    """By the response, perhaps within the values of an input. Or by something else, and then nothing wanders."""
    steps = np.sign(np.diff(batch.y))
    edges = np.flatnonzero(np.r_[1, steps, 1])
    if (lengths := np.diff(edges)).max() > BLOCK_SHARE * batch.size:
        others = np.flatnonzero((np.arange(len(lengths)) != lengths.argmax()).repeat(lengths))
        return len(others) < LEAST_ALIKE or _is_only_sorted(batch[others], residuals[others])
    stays = (np.diff(x.codes if isinstance(x, Labels) else x) == 0 for x in batch.values.values())
    for some in [steps, *(steps[each] for each in stays if each.mean() > 0.5)]:
        if SORTED_STEPS * abs(some.sum()) >= (SORTED_STEPS - 2) * np.count_nonzero(some):
            return True
    columns = [residuals, *(x for x in batch.values.values() if not isinstance(x, Labels))]
    return not any(_wanders(x, math.sqrt(WANDERING**2 + 2 * math.log(k + 1))) for k, x in enumerate(columns))


def _wanders(x: Vector, bar: float) -> bool:
    """Whether neighbours are alike beyond any pattern that sorting leaves. Ranks tame a trend's tails."""
    ranks = np.unique(x, return_inverse=True)[1]
    rests = (less(ranks - ranks.mean()) for less in (_less_trend, _less_steps, _less_rise))
    return is_alike(ranks - ranks.mean(), 1, bar) and all(
        rest @ rest > 1e-6 and is_alike(rest, taken + 1, bar) for rest, taken in rests
    )


def _less_trend(x: Vector) -> tuple[Vector, int]:
    """Each of these takes values whose mean is 0, and gives what is left and the degrees of freedom that it took."""
    degree = round(0.7 * len(x) ** (1 / 3))
    trend = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, len(x)), degree))[0]
    return x - trend @ (x @ trend), degree


def _less_rise(x: Vector) -> tuple[Vector, int]:
    """Any rise or fall, by pooling adjacent violators."""
    x = x * np.copysign(1, x @ np.arange(len(x)))
    pools: list[tuple[float, int]] = []
    for total in x.tolist():
        size = 1
        while pools and pools[-1][0] * size >= total * pools[-1][1]:
            total, size = total + pools[-1][0], size + pools.pop()[1]
        pools.append((total, size))
    totals, sizes = np.array(pools).T
    return x - (totals / sizes).repeat(sizes.astype(int)), min(len(pools), int(math.log(len(x))))


def _less_steps(x: Vector) -> tuple[Vector, int]:
    """By binary segmentation."""
    edges, cuts = np.array([0, len(x)]), np.arange(1, len(x))
    for _ in range(max(len(x) // STEP_ROWS, 1)):
        piece = edges.searchsorted(cuts, "right")
        low, high = edges[piece - 1], edges[piece]
        gains = np.cumsum(x[:-1]) ** 2 * (high - low) / np.maximum((cuts - low) * (high - cuts), 1)
        if gains.max() <= STEP_COST * math.log(len(x)) * (x @ x - gains.max()) / len(x):
            break
        sizes = np.diff(edges := np.union1d(edges, cuts[gains.argmax()]))
        x = x - (np.add.reduceat(x, edges[:-1]) / sizes).repeat(sizes)
    return x, len(edges) - 2
