"""The curve at new rows, and how sure it is."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from basisfit.accumulate.dense import blocks
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.rows import Recipe
from basisfit.data.table import Table
from basisfit.errors import BasisfitError, warn
from basisfit.io import with_columns
from basisfit.result.bands import band, quantile, undetermined
from basisfit.result.curve import Curve, RowFunction
from basisfit.result.estimate import Estimate
from basisfit.result.new_rows import each_row, inputs_only, open_new, recipe_of


def effect(estimate: Estimate, term: int | str, new: Any) -> Vector:
    curve, table = Curve(estimate, find_term(estimate, term)), open_new(estimate, new)
    return each_row(
        table, recipe_of(estimate.recipe, curve.design), curve.for_rows(table.rows), fitted=estimate
    )


def at_new_rows(curve: Curve, new: Any) -> Vector:
    estimate, table = curve.estimate, open_new(curve.estimate, new)
    with checked_rows(estimate, curve.for_rows(table.rows)) as function:
        return each_row(table, inputs_only(estimate.recipe), function, fitted=estimate)


def residuals(estimate: Estimate, data: Any, y: Any = None) -> Vector:
    table, response = open_new(estimate, data), estimate.recipe.response
    assert response is not None
    if y is not None:
        table = with_columns(table, {response.columns[0]: y})
    elif not table.named:
        raise BasisfitError("an array does not hold the response. Give that too, as in residuals(x, y).")
    with checked_curve(estimate, table) as curve:
        return each_row(
            table, inputs_only(estimate.recipe, response=response), lambda batch: batch.y - curve(batch)
        )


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


def _warn_undetermined(count: int) -> None:
    if count:
        warn(
            f"the data do not determine the curve at {count:,} of these rows, which get the value of the "
            "minimum-norm fit and no interval. Use a smaller model, or add data there."
        )


def interval(
    estimate: Estimate, new: Any, kind: str, level: float, weights: Any, sigma: Any
) -> tuple[Vector, Vector]:
    table, recipe = interval_source(estimate, open_new(estimate, new), kind, weights, sigma)
    with bounds_function(estimate, recipe, kind, level) as bounds:
        _, lower, upper = each_row(table, recipe, bounds, (3,), estimate)
    return lower, upper


def interval_source(
    estimate: Estimate, table: Table, kind: str, weights: Any, sigma: Any
) -> tuple[Table, Recipe]:
    """The table and recipe whose batches carry the weight of each new observation, where one is needed."""
    facts, fitted = estimate.facts, estimate.recipe
    if kind not in ("mean", "observation"):
        raise BasisfitError(f'kind must be "mean" or "observation", not {kind!r}.')
    if weights is not None and sigma is not None:
        raise BasisfitError("give weights or sigma, not both.")
    given, is_sigma = (weights, False) if sigma is None else (sigma, True)
    if kind == "mean" and given is not None:
        raise BasisfitError('weights and sigma describe new observations: use them with kind="observation".')
    if kind == "observation" and given is None and facts.common_weight is None:
        if fitted.weights not in table.names:
            raise unknown_noise(estimate, "the new rows")
        given, is_sigma = fitted.weights, fitted.sigma
    if given is not None and not isinstance(given, str):
        table, given = with_columns(table, {"new weights": given}), "new weights"
    return table, inputs_only(fitted, weights=given and table.find(given), sigma=is_sigma)


def unknown_noise(estimate: Estimate, subject: str) -> BasisfitError:
    return BasisfitError(
        f"the fitted rows had unequal {estimate.facts.weighting}, so the noise of a new observation is not known. "
        f"Give {estimate.facts.weighting}= for {subject}."
    )


@contextmanager
def bounds_function(estimate: Estimate, recipe: Recipe, kind: str, level: float) -> Iterator[RowFunction]:
    """The function that gives (3 × rows): the curve, and the lower and upper ends of its interval."""
    factor, variance, counts = quantile(estimate, level), estimate.posterior().variance, []

    def bounds(batch: Batch) -> Matrix:
        curve, spread = band(estimate, batch)
        if not math.isnan(variance):
            counts.append(np.count_nonzero(np.isnan(spread)))
        if kind == "observation" and batch.weights is None:
            spread += variance / (estimate.facts.common_weight or 1)
        elif kind == "observation":
            spread += (1 if recipe.sigma else variance) / batch.weights
        half = factor * np.sqrt(spread)
        return np.array([curve, curve - half, curve + half])

    yield bounds
    _warn_undetermined(int(np.sum(counts)))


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
