"""The largest residual, and loss="max", which makes it least by exchange on passes over the rows.

The linear programme is solved on a few rows. A pass then finds the rows that its curve misses by more, the worst
in each neighbourhood joins the few, and so on until none is left (Stiefel 1959).
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from basisfit.core.arrays import EPSILON, Indices, Vector
from basisfit.core.lazy import Lazy
from basisfit.data.batch import Batch, RowValues
from basisfit.data.columns import Labels
from basisfit.data.sample import thinned
from basisfit.errors import warn
from basisfit.loop.job import Job, Options
from basisfit.loop.solved import Solved

Start = TypeVar("Start", bound=Solved)

#: The exchange ends once no row is missed by more than the few are, to within this share.
ACCURACY = 1e-7
MOST_ROUNDS = 40
#: Beyond this many functions, a lone spline's linear programme is solved on its sparse B-splines.
SPARSE_SIZE = 40
#: A fit keeps a copy of this many numbers at most, until its largest residual is asked for.
MOST_KEPT = 400_000


def largest_residual(job: Job, solved: Solved) -> float:
    """In the units of y, whatever the weights."""
    curve = solved.curve(job.survey.n)
    return job.rows.reduce(lambda batch: largest_in(batch, curve), max, "Checking")


def max_error_of(job: Job, solved: Solved) -> Lazy[float]:
    """A fit takes no pass for this alone. It waits with the rows if they are few, and otherwise is NaN."""
    rows, held = job.survey.preview, job.rows.held
    if solved.largest is not None:
        return Lazy.of(solved.largest)
    if rows.size < job.survey.n:
        if held is None or held.size * (len(held.values) + 1) > MOST_KEPT:
            return Lazy.of(math.nan)
        rows = held.copied()
    return Lazy(lambda: largest_in(rows, solved.curve(rows.size)))


def warn_if_not_interpolating(job: Job, solved: Solved) -> None:
    """With few rows, spline(x, penalty=0) passes through them all, so some will expect that of more."""
    terms, sample, size = job.formula.terms, job.survey.preview, solved.learned.design.size
    if len(terms) != 1 or len(terms[0]) != 1 or terms[0][0].weight() != 0 or size >= sample.size:
        return
    ((basis,),) = terms
    x = sample.values[basis.inputs[0].text]
    if basis.sizing() and job.options == Options() and not job.noiseless and len(np.unique(x)) == len(x):
        miss = largest_in(sample, solved.curve(sample.size))
        if miss > 1e-9 * np.ptp(sample.y):
            warn(
                f"{basis} stays at {size} functions for these {job.survey.n:,} rows, and misses a row by {miss:.2g}. "
                f"To pass through every row, use interpolate, or the model interpolant({basis.inputs[0]}). Otherwise "
                "give k= or tol=."
            )


def largest_in(batch: Batch, curve: RowValues) -> float:
    return float(np.abs(batch.y - curve(batch)).max()) if batch.size else 0.0


class _Misses(NamedTuple):
    """What a pass found: the worst rows by weighted residual, one to a neighbourhood, and the sum of squares."""

    rows: Batch
    sizes: Vector
    places: Indices
    rss: float

    def worst(self) -> "_Misses":
        order = np.lexsort((-self.sizes, self.places))
        kept = order[np.diff(self.places[order], prepend=-1) != 0]
        return _Misses(self.rows[kept], self.sizes[kept], self.places[kept], self.rss)

    def merged(self, other: "_Misses") -> "_Misses":
        sizes, places = np.append(self.sizes, other.sizes), np.append(self.places, other.places)
        return _Misses(Batch.join([self.rows, other.rows]), sizes, places, self.rss + other.rss).worst()


def least_largest(job: Job, start: Start) -> Start:
    """From the least-squares solution, whose root spans the moves that the data determine and any pins allow."""
    from basisfit.solve.minimax import minimax

    size, sample = start.learned.design.size, job.survey.sample
    edges = _neighbourhoods(sample, max(4 * size, 200))
    rounding = 8 * EPSILON * float(np.abs(sample.y * sample.root_weights).max())
    found = _misses(job, start, edges, 0.0)
    best, least = start, found.sizes.max(initial=0)
    if least <= rounding:
        return start
    few, solved = Batch.join([thinned(sample, max(2 * size, 100)), found.rows]), start
    for _ in range(MOST_ROUNDS):
        columns, change = _moves(job, start, few)
        if not columns.shape[1]:  # Pins have settled every coefficient.
            return start
        step = minimax(columns, (few.y - solved.fitted(few)) * few.root_weights, ACCURACY / 10)
        solved = _moved(solved, change(step.z))
        found = _misses(job, solved, edges, step.level * (1 + ACCURACY) + rounding)
        if (level := found.sizes.max(initial=step.level)) <= least:
            best, least = replace(solved, solution=replace(solved.solution, rss=found.rss)), level
        if not found.rows.size:
            break
        few = Batch.join([few, found.rows])
    if least > step.level * 1.001 + rounding:
        warn(
            f'the fit with loss="max" did not settle: {step.level:.6g} may be within reach. Use a smaller model.'
        )
    return replace(best, method=f"exchange of rows, from {start.method}")


def _moved(solved: Start, step: Vector) -> Start:
    precise = None if solved.precise_theta is None else solved.precise_theta + step
    solution = replace(solved.solution, theta=solved.solution.theta + step)
    return replace(solved, solution=solution, precise_theta=precise, float64_suffices=False)


def _moves(job: Job, start: Solved, rows: Batch) -> tuple[Any, Callable[[Vector], Vector]]:
    """(rows × moves): how each changes the weighted curve. Then the function from moves to the change in θ."""
    from basisfit.loop.systems.sparse import Sparse, lone_spline

    design = start.learned.design
    if isinstance(start, Sparse):
        return start.space.matrix(rows.take(start.space.inputs), rows.root_weights), lambda z: z
    root = start.inverse().root
    if design.size > SPARSE_SIZE and root.shape[1] == design.size and lone_spline(job, start.formula):
        from scipy.sparse import csr_array

        (space,), (free,) = design.spaces, design.pieces[-1].free
        functions = np.column_stack([*[space.constant()] * design.has_intercept, np.asarray(free)])
        values = space.evaluate(rows.take(space.inputs)) * rows.root_weights
        return csr_array(values.T), partial(np.linalg.solve, functions)
    return (design.evaluate(rows) * rows.root_weights).T @ root, root.__matmul__


def _neighbourhoods(sample: Batch, count: int) -> dict[str, Vector]:
    """Edges along each number that cut the rows into about this many parts."""
    numbers = {key: x for key, x in sample.values.items() if not isinstance(x, Labels)}
    shares = np.linspace(0, 1, max(2, round(count ** (1 / (len(numbers) or 1)))) + 1)[1:-1]
    return {key: np.quantile(x, shares) for key, x in numbers.items()}


def _misses(job: Job, solved: Solved, edges: dict[str, Vector], level: float) -> _Misses:
    """One pass, for the rows that are missed by more than the level."""
    curve, most = solved.curve(job.survey.n), 16 * solved.learned.design.size + 1001

    def summarise(batch: Batch) -> _Misses:
        residuals = (batch.y - curve(batch)) * batch.root_weights if batch.size else np.empty(0)
        beyond = np.flatnonzero(np.abs(residuals) > level)
        rows, places = batch[beyond], (residuals[beyond] > 0).astype(np.intp)
        for key, x in rows.values.items():
            parts = (x.codes, len(x.levels)) if isinstance(x, Labels) else None
            own, count = parts or (edges[key].searchsorted(x), len(edges[key]) + 1)
            places = (places * count + own) % most
        return _Misses(rows, np.abs(residuals[beyond]), places, float(residuals @ residuals)).worst()

    return job.rows.reduce(summarise, _Misses.merged, "Exchanging")
