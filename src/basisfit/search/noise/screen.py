"""A first look at the residuals, quick enough for every fit. It lets through whatever deserves a likelihood."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.columns import Labels
from basisfit.data.expression import Expression, quoted
from basisfit.data.recipe import Recipe, label_key
from basisfit.data.runs import FIRST_ROWS, RUN_OF, is_shuffled
from basisfit.noise.serial import Serial
from basisfit.noise.varying import MOST_LEVELS

#: Neighbours are suspected of being alike at this many standard errors.
ALIKE = 2.2
#: That takes so many values. A faint, slow drift shows only in the sums of runs of this many.
LEAST_ALIKE, RUN = 20, 8
#: The level is held to vary where its χ² exceeds this, and this much more for each further degree of freedom.
VARIES, EACH_WAVE, WAVES = 10.0, 3.5, 4
#: A factor needs this much less. Its small levels show little, and their errors are far out if that is missed.
FACTOR_LEAD = 4.5
#: Skewed noise may multiply the variance of that test by up to this much.
MOST_SKEW = 2.0
#: The share of steps in time that may go the wrong way.
OUT_OF_PLACE = 0.05
MOST_GROUPINGS, MOST_INPUTS = 3, 3


def time_lines(recipe: Recipe, *batches: Batch) -> Iterator[Serial]:
    """Along each date, and each number in whose order the rows arrive, either as a whole or within a factor."""
    groupings = dict.fromkeys([None, *recipe.labels[:MOST_GROUPINGS], *runs_in(recipe)])
    for name in recipe.number_columns:
        for by in groupings:
            if name in recipe.origins or all(
                in_order(batch, quoted(name), by) for batch in _telling(batches, by)
            ):
                yield Serial(Expression.column(name), by)


def _telling(batches: tuple[Batch, ...], by: Expression | None) -> list[Batch]:
    """Rows that are spread over very many series may have no two of one, and then show no order."""
    if by is None or len(batches) == 1:
        return list(batches)
    return [b for b in batches if len(np.unique(b.values[label_key(by)].codes)) < b.size] or list(batches)


def runs_in(recipe: Recipe) -> list[Expression]:
    """The labels that are read only because their rows may share some noise."""
    return [x for x in recipe.labels if label_key(x) in recipe.identifiers]


def in_order(batch: Batch, key: str, by: Expression | None = None, repeats: float = 4) -> bool:
    """A few rows may be out of place, or files joined in the wrong order. A grid, with its many `repeats`, is not."""
    x = batch.values[key]
    if by is None:
        if is_shuffled(x[:FIRST_ROWS].tolist()):
            return False
        steps = x[1:] - x[:-1]
    else:
        codes = batch.values[label_key(by)].codes
        order = np.argsort(codes, kind="stable")
        steps = np.diff(x[order])[np.diff(codes[order]) == 0]
        if by.name.startswith(RUN_OF) and quoted(by.name.removeprefix(RUN_OF)) == key:
            steps = np.abs(steps)  # Each run goes its own way.
    back, forth = sorted([int(np.count_nonzero(steps > 0)), int(np.count_nonzero(steps < 0))])
    if back > 1 + OUT_OF_PLACE * forth or forth <= len(steps) / repeats:
        return False
    return not back or len(np.unique(x)) > 0.7 * min(
        forth, batch.size / (1 if by is None else int(codes.max()) + 1)
    )


def likeness(ordered: Vector, taken: float = 0.0) -> float:
    """The lag-one autocorrelation in standard errors, allowing for the degrees of freedom that a curve has `taken`."""
    products = ordered[1:] * ordered[:-1]
    products /= float(ordered.dot(ordered)) or 1  # Their squares would overflow in large units.
    total = float(np.add.reduce(products))
    return total / (math.sqrt(products.dot(products)) or 1) + taken / math.sqrt(len(ordered))


def is_alike(ordered: Vector, taken: float, bar: float = ALIKE) -> bool:
    if (n := len(ordered)) < LEAST_ALIKE:
        return False
    if likeness(ordered, min(taken, n / 4)) > bar:
        return True
    return n >= RUN * LEAST_ALIKE and is_alike(
        ordered[: n - n % RUN].reshape(-1, RUN) @ np.ones(RUN), taken, bar
    )


def varying_inputs(recipe: Recipe, batch: Batch, curve: Vector, residuals: Vector) -> list[Expression | None]:
    """What the residuals' size decisively varies with, the strongest first. None is the curve."""
    recipe, sizes = recipe.for_new_rows(), np.abs(residuals)
    # A few outliers are no change of level.
    np.minimum(sizes, 3 / batch.size * float(np.add.reduce(sizes)), out=sizes)
    sizes -= float(np.add.reduce(sizes)) / batch.size
    if not (squares := float(sizes @ sizes)):
        return []

    def varying(squares: float) -> list[Expression | None]:
        spread = math.sqrt(squares / batch.size)
        excesses: dict[Expression | None, float] = {
            x: _along(batch.values[x.text], sizes, spread) for x in recipe.numbers
        }
        excesses |= {x: _among(batch.values[label_key(x)], sizes, spread) for x in recipe.labels}
        if len(excesses) > 1:
            excesses[None] = _along(curve, sizes, spread)
        bar = VARIES + 2 * math.log(len(excesses) or 1)
        return sorted([x for x in excesses if excesses[x] > bar], key=lambda x: -excesses[x])[:MOST_INPUTS]

    if not varying(squares):
        return []
    # In skewed noise the curve's own error moves the sizes too, which raises the bar.
    moved = sizes - (2 * np.count_nonzero(residuals > 0) / batch.size - 1) * residuals
    return varying(min(max(float(moved @ moved), squares), MOST_SKEW * squares))


def _along(x: Vector, sizes: Vector, spread: float) -> float:
    """Neyman's smooth test on the ranks of x, with as many waves as pay for themselves (Ledwina 1994)."""
    best = total = 0.0
    for count, share in enumerate((waves(len(x)) @ sizes[x.argsort()]).tolist()):
        total += (share / spread) ** 2
        best = max(best, total - EACH_WAVE * count)
    return best


@lru_cache(maxsize=16)
def waves(n: int) -> Matrix:
    return np.cos(np.outer(np.arange(1, WAVES + 1), np.arange(0.5, n)) * (math.pi / n)) * math.sqrt(2 / n)


def _among(labels: Labels, sizes: Vector, spread: float) -> float:
    """The analysis of variance, as the χ² on one degree of freedom that is as surprising (Wilson and Hilferty)."""
    counts = np.bincount(labels.codes)
    if (dof := np.count_nonzero(counts) - 1) < 1 or len(labels.levels) > MOST_LEVELS:
        return 0.0
    statistic = np.sum(np.bincount(labels.codes, sizes) ** 2 / np.maximum(counts, 1)) / spread**2
    z = ((statistic / dof) ** (1 / 3) - 1 + 2 / (9 * dof)) / math.sqrt(2 / (9 * dof))
    return float(max(z, 0) ** 2 + FACTOR_LEAD)
