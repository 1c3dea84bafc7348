"""The fitted curve as a function of rows. Prediction, calculus and plots all evaluate it here."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from basisfit.accumulate.dense import blocks
from basisfit.accumulate.passes import COMPILED_ENTRIES, engine_for
from basisfit.core.arrays import Indices, Matrix, Vector, spans
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.expression import quoted
from basisfit.data.jets import NO_JETS, Jets
from basisfit.data.recipe import Recipe
from basisfit.data.table import CHUNK_ROWS
from basisfit.model.design import Design, row_products, space_coefficients
from basisfit.model.strands import Compact
from basisfit.result.curve.condensed import condensed
from basisfit.result.curve.derived import derived
from basisfit.result.estimate import Estimate

#: From a batch to an array whose last axis runs along the batch's rows.
RowFunction = Callable[[Batch], Matrix]

#: Rows are taken so many at a time that the spaces' values stay near this count.
BLOCK_ENTRIES = 200_000


@record
class Curve:
    """The whole curve, a part of it, or a derivative of either. Each is `theta @ columns(batch)`.

    An integral or a difference is a weighted sum of that over rows: see `functionals.py`.
    """

    estimate: Estimate
    #: The position of one term, for its share of the curve, centred on the fitted rows.
    term: int | None = None
    #: The columns to differentiate along, and how many times.
    jets: Jets = NO_JETS
    #: The positions of some of the fit's pieces, for their share as it is.
    pieces: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "estimate", condensed(self.estimate))

    @cached_property
    def _owned(self) -> tuple[int, ...]:
        everything = enumerate(self.estimate.design.pieces)
        return self.pieces or tuple([i for i, piece in everything if self.term in (None, piece.term)])

    @cached_property
    def design(self) -> Design:
        whole = self.estimate.design
        if len(self._owned) == len(whole.pieces):
            return whole
        return whole.restricted([whole.pieces[index] for index in self._owned])

    @cached_property
    def positions(self) -> slice | Indices:
        """Where its coefficients lie among the fit's."""
        whole = self.estimate.design
        return slice(None) if self.design is whole else np.r_[tuple(whole.spans[i] for i in self._owned)]

    @property
    def theta(self) -> Vector:
        return self.estimate.theta[self.positions]

    @property
    def means(self) -> Vector | None:
        """What is taken from each of its columns to centre it, if anything. A random term is about 0 already."""
        centred = self.term is not None and not self.jets.columns
        centred = centred and not any(levels.open for levels in self.design.factors().values())
        return self.estimate.facts.means[self.positions] if centred else None

    @cached_property
    def uncentred(self) -> "Curve":
        return replace(self, term=None, pieces=self._owned)

    @cached_property
    def compact(self) -> Compact | None:
        """Where the fit has very many levels."""
        return Compact.of(self.estimate.design, self._owned) if self.estimate.design.strands else None

    @cached_property
    def shortened(self) -> "Curve":
        """The curve whose `columns` are the values of the `compact` form."""
        assert self.compact is not None
        design = self.compact.design
        return Curve(replace(self.estimate, design=design, theta=np.zeros(design.size)), jets=self.jets)

    @property
    def width(self) -> int:
        """As `Estimate.width`."""
        return (
            self.compact.design.size
            if self.compact and self.estimate.posterior().levels
            else self.design.size
        )

    @cached_property
    def _mean(self) -> float:
        return 0.0 if self.means is None else float(self.means @ self.theta)

    def for_rows(self, rows: int | None) -> RowFunction:
        """Its values, by the method that suits this many rows in all. None is a file of unknown length."""
        if rows is None:
            size, method = self.design.size, cache(lambda rows: self.for_rows(rows))

            def of_file(batch: Batch) -> Vector:
                """A short file should not wait for the compiled loops."""
                short = batch.start == 0 and batch.size * size < COMPILED_ENTRIES // 10
                return method(0 if short else 100 * CHUNK_ROWS)(batch)

            return of_file
        found = self._derived(rows) if self.jets.columns else (self.design, self.theta)
        if found is None:
            return self
        values, mean = engine_for(found[0], rows).curve(found[1]), self._mean
        return (lambda batch: values(batch) - mean) if mean else values

    def _derived(self, rows: int) -> tuple[Design, Vector] | None:
        """For many rows, along one column that enters the model only as itself."""
        if self.compact or len(self.jets.columns) != 1 or rows * self.design.size < COMPILED_ENTRIES:
            return None
        (name,), (order,) = self.jets.columns, self.jets.orders
        if any(name in x.columns and x.name != name for x in self.estimate.recipe.numbers):
            return None
        return derived(self.design, self.theta, quoted(name), order)

    def __call__(self, batch: Batch) -> Vector:
        """Its values, without compiling anything or forming its columns."""
        out = np.zeros(batch.size)
        if (compact := self.compact) is not None:
            for rows, part in blocks(batch, compact.design.size):
                out[rows] = compact.times(self.shortened.columns(part), part, self.estimate.theta)
            return out - self._mean
        widest = max(each.size for each in self._coefficients)
        with np.errstate(all="ignore"):  # A slope may be infinite, as that of sqrt is at 0.
            for rows in spans(batch.size, max(16, BLOCK_ENTRIES // widest)):
                for index, weight, factors in self._products(batch[rows]):
                    out[rows] += weight * _contracted(self._coefficients[index], factors)
        return out - self._mean

    def columns(self, batch: Batch) -> Matrix:
        """(size × rows): what each of its coefficients adds to its value on each row."""
        if not self.jets.columns:
            values = self.design.evaluate(batch)
            return values if self.means is None else values - self.means[:, None]
        design, out = self.design, np.zeros((self.design.size, batch.size))
        for index, weight, factors in self._products(batch):
            pairs = zip(design.pieces[index].free, factors, strict=True)
            coded = [values[free] if isinstance(free, slice) else free.T @ values for free, values in pairs]
            out[design.spans[index]] += weight * (row_products(coded) if coded else 1)
        return out

    @cached_property
    def _coefficients(self) -> list[Matrix]:
        return [space_coefficients(self.design, index, self.theta) for index in range(len(self._owned))]

    def _products(self, batch: Batch) -> Iterator[tuple[int, Any, list[Matrix]]]:
        """The summands of the chain rule: a piece, a weight for each row, and a derivative of each margin."""
        design, recipe, jets = self.design, self.estimate.recipe, self.jets
        moving = [x for x in recipe.numbers if x.text in batch.values and jets.moves(x)]
        columns = {name: batch.values[quoted(name)] for x in moving for name in x.columns}
        changes = {x.text: jets.change(jets.of(x, columns)) for x in moving}

        @cache
        def values(margin: int, orders: tuple[int, ...]) -> Matrix:
            return design.spaces[margin].evaluate(batch.take(design.spaces[margin].inputs), orders)

        for index, piece in enumerate(design.pieces):
            slots = [(m, key) for m in piece.margins for key in design.spaces[m].inputs if key in changes]
            for orders, weight in jets.chain_rule([changes[key] for _, key in slots]):
                of_slot = dict(zip(slots, orders, strict=True))
                own = [
                    tuple(of_slot.get((m, key), 0) for key in design.spaces[m].inputs) for m in piece.margins
                ]
                yield index, weight, list(map(values, piece.margins, own))


def _contracted(coefficients: Matrix, factors: list[Matrix]) -> Any:
    """For each row, the sum of each coefficient times one function of each factor."""
    if not factors:
        return coefficients
    values = coefficients @ factors[-1]
    for factor in factors[-2::-1]:
        values = np.einsum("...jr,jr->...r", values, factor)
    return values


def rows_at(recipe: Recipe, given: Mapping[str, Any]) -> Batch:
    """Rows from columns of one length or of one value, by key, with every input that can be computed from them."""
    (size,) = np.broadcast_shapes(1, *map(len, given.values()))
    values = {key: x if len(x) == size else x[np.zeros(size, np.intp)] for key, x in given.items()}
    for x in recipe.numbers:
        if x.text not in values and all(quoted(name) in values for name in x.columns):
            values[x.text] = x.evaluate({name: values[quoted(name)] for name in x.columns})
    return Batch(values, size)


def defined_rows(batch: Batch) -> Vector:
    """Which rows have a value for every computed input."""
    defined = np.ones(batch.size, bool)
    for values in batch.values.values():
        if isinstance(values, np.ndarray):
            defined &= np.isfinite(values)
    return defined


def where_defined(function: RowFunction, batch: Batch, shape: tuple[int, ...] = ()) -> Matrix:
    """The function's values, of this shape for each row, and NaN where a computed input is undefined."""
    defined, out = defined_rows(batch), np.full((*shape, batch.size), np.nan)
    if defined.any():
        with np.errstate(all="ignore"):
            out[..., defined] = function(batch if defined.all() else batch[np.flatnonzero(defined)])
    return out
