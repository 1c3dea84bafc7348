"""The curve at new rows, and how sure it is."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.accumulate.dense import blocks
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.memory import check_memory
from basisfit.data.batch import Batch
from basisfit.data.table import Table
from basisfit.errors import BasisfitError, warn
from basisfit.model.textbook import textbook_columns
from basisfit.result.curve import Curve, RowFunction
from basisfit.result.estimate import Estimate
from basisfit.result.functionals import Functional, undetermined, variances
from basisfit.result.new_rows import all_rows, each_row, inputs_only, open_new, open_observed, recipe_of
from basisfit.result.scale import mean_scale, scale_of


def at_new_rows(curve: Curve, new: Any, stderr: bool = False, scale: str | None = None) -> Any:
    """The curve's values, or those and their standard errors."""
    estimate, table = curve.estimate, open_new(curve.estimate, new)
    shown = scale_of(estimate, scale if curve.term is None else "link")
    recipe = inputs_only(estimate.recipe) if curve.term is None else recipe_of(estimate.recipe, curve.design)
    if stderr:
        with with_variances(curve, table.rows) as measured:
            values, squares = each_row(table, recipe, measured, (2,), estimate)
        with np.errstate(all="ignore"):
            return shown.undone(values), np.sqrt(squares) / shown.rates(values)
    if curve.term is not None:
        return each_row(table, recipe, curve.for_rows(table.rows), fitted=estimate)
    with checked_rows(estimate, curve.for_rows(table.rows)) as function:
        return shown.undone(each_row(table, recipe, function, fitted=estimate))


@contextmanager
def with_variances(curve: Curve, rows: int | None) -> Iterator[RowFunction]:
    """The function that gives (2 × rows): the curve and its variance. Afterwards this warns as `checked_rows` does."""
    values, counts = curve.for_rows(rows), []

    def measured(batch: Batch) -> Matrix:
        found = np.array([values(batch), variances(Functional.at(curve, batch))])
        counts.append(_count_undetermined(curve.estimate, found[1]))
        return found

    yield measured
    _warn_undetermined(sum(counts))


def difference(estimate: Estimate, a: Any, b: Any, scale: str | None) -> tuple[Vector, Vector]:
    recipe, curve, mean = inputs_only(estimate.recipe), Curve(estimate), mean_scale(estimate, scale)
    (first, i), (second, j) = (all_rows(open_new(estimate, new), recipe, estimate) for new in (a, b))
    if len(i) != len(j) and 1 not in (len(i), len(j)):
        raise BasisfitError(
            f"a difference pairs the rows of a and b, but they have {len(i):,} and {len(j):,}. Give as many of "
            "each, or one row to compare all the others with."
        )
    i, j = np.broadcast_arrays(i, j)
    both, out = np.flatnonzero((i >= 0) & (j >= 0)), np.full((2, len(i)), np.nan)
    if len(both):
        pairs = Batch.join([first[i[both]], second[j[both]]])
        functional = Functional(curve, pairs, np.broadcast_to([[1.0], [-1.0]], (2, len(both))))
        values = functional.of(lambda rows: curve(rows) if mean is None else mean.undone(curve(rows)))
        if mean is not None:
            functional = replace(
                functional, weights=functional.weights / mean.rates(curve(pairs)).reshape(2, -1)
            )
        out[:, both] = values, np.sqrt(variances(functional))
        _warn_undetermined(_count_undetermined(estimate, out[1, both]))
    return out[0], out[1]


def matrix(estimate: Estimate, new: Any) -> Matrix:
    design, table, recipe = estimate.design, open_new(estimate, new), inputs_only(estimate.recipe)
    check_memory(design.size * (table.rows or 1), f"a matrix of {design.size:,} columns", "Give fewer rows.")
    columns = each_row(table, recipe, lambda batch: textbook_columns(design, batch), (design.size,), estimate)
    return columns.reshape(design.size, -1).T


def residuals(estimate: Estimate, data: Any, y: Any = None) -> Vector:
    table = open_observed(estimate, data, y, "residuals(x, y)")
    recipe = inputs_only(estimate.recipe, response=estimate.left_side, classes=estimate.recipe.classes)
    shown = scale_of(estimate, None)
    with checked_curve(estimate, table) as curve:
        return each_row(table, recipe, lambda batch: batch.y - shown.undone(curve(batch)))


def checked_curve(estimate: Estimate, table: Table) -> AbstractContextManager[RowFunction]:
    """The curve, for use on this table."""
    return checked_rows(estimate, Curve(estimate).for_rows(table.rows))


@contextmanager
def checked_rows(estimate: Estimate, curve: RowFunction) -> Iterator[RowFunction]:
    """The function. Afterwards this warns of any of its rows that the data do not determine."""
    if not estimate.facts.deficient:
        yield curve
        return
    null, counts = estimate.posterior().null, []

    def checked(batch: Batch) -> Vector:
        for _, part in blocks(batch, estimate.design.size):
            counts.append(
                np.count_nonzero(undetermined(estimate.design.evaluate(part), null, estimate.design))
            )
        return curve(batch)

    yield checked
    _warn_undetermined(int(np.sum(counts)))


def _count_undetermined(estimate: Estimate, errors: Vector) -> int:
    known = estimate.facts.deficient and not math.isnan(estimate.posterior().variance)
    return int(np.count_nonzero(np.isnan(errors))) if known else 0


def _warn_undetermined(count: int) -> None:
    if count:
        warn(
            f"the data do not determine the curve at {count:,} of these rows, which get the value of the "
            "minimum-norm fit and no interval. Use a smaller model, or add data there."
        )


def find_term(estimate: Estimate, term: int | str) -> int:
    """A term's position, from that or from its name. A column's name will do where only one term is of it alone."""
    names = estimate.term_names
    if isinstance(term, int | np.integer) and -len(names) <= term < len(names):
        return int(term) % len(names)
    if isinstance(term, str):
        spellings = [[name] for name in names]
        for piece in estimate.design.pieces[estimate.design.has_intercept :]:
            if len(piece.margins) == 1 and len(keys := estimate.design.spaces[piece.margins[0]].inputs) == 1:
                spellings[piece.term].append(keys[0])
        for depth in (1, 2):
            matches = [
                i for i, each in enumerate(spellings) if _squeezed(term) in map(_squeezed, each[:depth])
            ]
            if len(matches) == 1:
                return matches[0]
        if term in (filled := [record.formula for record in estimate.terms]):
            return filled.index(term)
    raise BasisfitError(
        f"there is no term {term!r}. The terms, from position 0, are: {', '.join(names) or 'none'}."
    )


def _squeezed(name: str) -> str:
    name = "".join(name.split()).replace("'", '"').replace("**", "^").replace("`", "")
    return name[2:-1] if name.startswith("I(") else name
