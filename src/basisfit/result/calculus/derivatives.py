"""Derivatives along the columns of the data, from those of each space."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from basisfit.accumulate.passes import COMPILED_ENTRIES, engine_for
from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.core.cached import cached_property
from basisfit.data.batch import Batch
from basisfit.data.expression import quoted
from basisfit.data.rows import Recipe
from basisfit.data.table import listed
from basisfit.errors import BasisfitError
from basisfit.model.design import space_coefficients
from basisfit.result.calculus.derived import derived
from basisfit.result.calculus.jets import Jet, Jets
from basisfit.result.estimate import Estimate
from basisfit.result.new_rows import RowFunction, each_row, inputs_only, open_new
from basisfit.result.prediction import checked_rows

MOST_ORDER = 50
#: Rows are taken so many at a time that the spaces' values stay near this count.
BLOCK_ENTRIES = 200_000
NO_JETS = Jets((), ())


def derivative(estimate: Estimate, new: Any, wrt: str | Sequence[str] | None, order: int) -> Vector:
    if isinstance(order, bool) or not isinstance(order, int | np.integer) or order < 0:
        raise BasisfitError(f"order must be a whole number, 0 or more, not {order!r}.")
    given = wrt if isinstance(wrt, list | tuple) and wrt else [wrt]
    counts = Counter(number_column(estimate, name) for name in given)
    if order * len(given) > MOST_ORDER:
        raise BasisfitError(f"a derivative may be of order {MOST_ORDER} at most, not {order * len(given)}.")
    jets = Jets(tuple(counts), tuple(int(order) * count for count in counts.values())) if order else NO_JETS
    table = open_new(estimate, new)
    with checked_rows(estimate, _compiled(estimate, jets, table.rows) or Partial(estimate, jets)) as partial:
        return each_row(table, inputs_only(estimate.recipe), partial, fitted=estimate)


def _compiled(estimate: Estimate, jets: Jets, rows: int | None) -> RowFunction | None:
    """For many rows, along one column that enters the model only as itself."""
    if len(jets.columns) != 1 or not rows or rows * estimate.design.size < COMPILED_ENTRIES:
        return None
    (name,), (order,) = jets.columns, jets.orders
    if any(name in x.columns and x.name != name for x in estimate.recipe.numbers):
        return None
    found = derived(estimate.design, estimate.theta, quoted(name), order)
    return None if found is None else engine_for(found[0], rows).curve(found[1])


def number_columns(recipe: Recipe) -> list[str]:
    """The columns that the curve varies smoothly with."""
    return list(dict.fromkeys(name for x in recipe.numbers for name in x.columns))


def number_column(estimate: Estimate, name: Any) -> str:
    columns = number_columns(estimate.recipe)
    if not columns:
        raise BasisfitError(f"{estimate.formula} has no number or date among its inputs, so it has no slope.")
    if len(columns) == 1 and (name is None or (name in ("x", "x1") and columns[0] in ("x", "x1"))):
        return columns[0]
    if name is None:
        raise BasisfitError(f"say which input to differentiate along, with wrt= one of: {listed(columns)}.")
    for column in columns:
        if isinstance(name, str) and name in (column, quoted(column)):
            return column
    raise BasisfitError(
        f"wrt={name!r} is not a number or date that the fit reads. Use one of: {listed(columns)}."
    )


@dataclass(frozen=True, eq=False)
class Partial:
    """One partial derivative of the curve, or of some of its pieces. With no jets it is the curve itself."""

    estimate: Estimate
    jets: Jets = NO_JETS
    pieces: Sequence[int] | None = None

    @cached_property
    def _coefficients(self) -> dict[int, Matrix]:
        design = self.estimate.design
        pieces = range(len(design.pieces)) if self.pieces is None else self.pieces
        return {index: space_coefficients(design, index, self.estimate.theta) for index in pieces}

    def __call__(self, batch: Batch) -> Vector:
        widest = max([each.size for each in self._coefficients.values()], default=1)
        out = np.zeros(batch.size)
        with np.errstate(all="ignore"):  # A slope may be infinite, as that of sqrt is at 0.
            for rows in spans(batch.size, max(16, BLOCK_ENTRIES // widest)):
                out[rows] = self._block(batch[rows])
        return out

    def _block(self, batch: Batch) -> Vector:
        design, recipe, jets = self.estimate.design, self.estimate.recipe, self.jets
        columns = {name: batch.values[quoted(name)] for name in number_columns(recipe)}
        moving = [x for x in recipe.numbers if set(x.columns).intersection(jets.columns)]
        changes = {x.text: jets.change(jets.of(x, columns)) for x in moving}
        values: dict[tuple[int, tuple[int, ...]], Matrix] = {}
        total = np.zeros(batch.size)
        for index, coefficients in self._coefficients.items():
            margins = design.pieces[index].margins
            slots = [(m, key) for m in margins for key in design.spaces[m].inputs if key in changes]
            for orders, weight in _chain_rule(jets, [changes[key] for _, key in slots], {jets.zero: 1.0}):
                of_slot, factors = dict(zip(slots, orders, strict=True)), []
                for margin in margins:
                    space = design.spaces[margin]
                    own = tuple(of_slot.get((margin, key), 0) for key in space.inputs)
                    if (margin, own) not in values:
                        values[margin, own] = space.evaluate(batch.take(space.inputs), own)
                    factors.append(values[margin, own])
                total += weight * _contracted(coefficients, factors)
        return total * math.prod(map(math.factorial, jets.orders))


def _chain_rule(jets: Jets, changes: list[Jet], so_far: Jet) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each α with the coefficient of the wanted powers in Πᵢ changeᵢ^αᵢ / αᵢ!, where it has one."""
    if not changes:
        if jets.orders in so_far:
            yield (), so_far[jets.orders]
        return
    order = 0
    while so_far:
        for orders, weight in _chain_rule(jets, changes[1:], so_far):
            yield (order, *orders), weight / math.factorial(order)
        order, so_far = order + 1, jets.product(so_far, changes[0])


def _contracted(coefficients: Matrix, factors: list[Matrix]) -> Any:
    """For each row, the sum of each coefficient times one function of each factor."""
    if not factors:
        return coefficients
    values = coefficients @ factors[-1]
    for factor in factors[-2::-1]:
        values = np.einsum("...jr,jr->...r", values, factor)
    return values
