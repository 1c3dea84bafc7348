"""weights=, sigma= and sigma_x=: what the user states of the noise, matched with the table."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from basisfit.data.covariance import Covariance
from basisfit.data.expression import DOT, Expression
from basisfit.data.recipe import Recipe
from basisfit.data.table import Table, listed
from basisfit.errors import BasisfitError
from basisfit.io import with_columns
from basisfit.model.binding import bind_column
from basisfit.noise.model import INDEPENDENT, NoiseRequest


@dataclass(eq=False)
class Stated:
    """It adds a column to the `table` for each array that it is given."""

    table: Table
    is_sigma: bool
    weights: Expression | None = None
    #: By input as the user wrote it, or by None for the only one.
    sigma_x: dict[str | None, Expression] = field(default_factory=dict)
    covariance: Covariance | None = None
    #: The columns that `.` must leave out.
    reserved: list[str] = field(default_factory=list)

    @staticmethod
    def of(table: Table, weights: Any, sigma: Any, sigma_x: Any) -> "Stated":
        if weights is not None and sigma is not None:
            raise BasisfitError("give weights (relative) or sigma (known standard deviations), not both.")
        stated = Stated(table, sigma is not None)
        if _is_matrix(sigma):
            if sigma_x is not None:
                raise BasisfitError(
                    "sigma_x needs independent rows. Give sigma as one standard deviation a row."
                )
            sigma = stated._split(np.asarray(sigma))
        if (given := weights if sigma is None else sigma) is not None:
            stated.weights = stated._column(given, "sigma" if stated.is_sigma else "weights")
        each = sigma_x if isinstance(sigma_x, Mapping) else {} if sigma_x is None else {None: sigma_x}
        for name, value in each.items():
            stated.sigma_x[name] = stated._column(value, "sigma_x" if name is None else f"sigma_x of {name}")
        return stated

    def allowing(self, asked: NoiseRequest) -> NoiseRequest:
        """What is left for a noise model to say."""
        if self.covariance is not None and not asked.auto and asked is not INDEPENDENT:
            raise BasisfitError(
                "a covariance matrix in sigma says all there is of the noise. Leave out noise=."
            )
        if self.sigma_x and asked.varying:
            raise BasisfitError(
                "with sigma_x the slope sets how the noise varies. Leave varying out of noise=."
            )
        return asked if self.covariance is None else INDEPENDENT

    def added_to(self, recipe: Recipe, alone: bool) -> Recipe:
        """Unless the model is `alone`, sigma_x may name other models' inputs too."""
        if self.weights is not None:
            recipe = _weighted(recipe, self.weights, self.is_sigma)
        if not self.sigma_x and self.covariance is None:
            return recipe
        return replace(recipe, sigma_x=self._by_input(recipe, alone), covariance=self.covariance)

    def _split(self, matrix: Any) -> Any:
        """The standard deviations. Each row gets its position, which it keeps when others are left out."""
        column = unused(["row of sigma"], self.table)
        deviations, self.covariance = Covariance.checked(matrix, column)
        if self.table.rows not in (None, len(matrix)):
            raise BasisfitError(
                f"sigma is a covariance matrix of {len(matrix):,} rows, but the data have {self.table.rows:,}. "
                "It needs one for each, even those that lack a value."
            )
        self._column(np.arange(len(matrix), dtype=float), column)
        return deviations

    def _column(self, given: Any, option: str) -> Expression:
        if isinstance(given, str) and given not in self.table.names:
            with suppress(ValueError):  # The command gives a number as text.
                given = float(given)
        if isinstance(given, int | float | np.integer | np.floating) and option != "weights":
            return Expression.of(float(given))
        if isinstance(given, str):
            found = bind_column(Expression("text", name=given), self.table)
            found = Expression.column(self.table.find(given)) if found == DOT else found
            self.reserved += [found.name] * (found.operation == "column")
            return found
        name = unused([option], self.table)
        self.table = with_columns(self.table, {name: given})
        self.reserved += [name, str(getattr(given, "name", ""))]
        return Expression.column(name)

    def _by_input(self, recipe: Recipe, alone: bool) -> dict[str, Expression]:
        inputs, found = recipe.number_columns, {}
        for name, sigma in self.sigma_x.items():
            if not inputs and not alone:
                break
            if name is None and len(inputs) != 1:
                raise BasisfitError(
                    f"sigma_x is that of one number or date, but the model has {len(inputs)}."
                    + (f" Say which, as in sigma_x={{{inputs[0]!r}: 0.1}}." if inputs else " Leave it out.")
                )
            exact = inputs[0] if name is None else name if name in inputs else self.table.find(str(name))
            if exact in inputs:
                found[exact] = sigma
            elif alone:
                raise BasisfitError(
                    f"sigma_x names {name}, which the model does not read as a number. Its numbers are: "
                    f"{listed(inputs) or 'none'}."
                )
        return found


@lru_cache(maxsize=64)
def _weighted(recipe: Recipe, weights: Expression, is_sigma: bool) -> Recipe:
    """Remembered, so that many small fits share a recipe and all that it works out."""
    left = recipe.response
    own_units = is_sigma and left is not None and left.operation != "column" and len(left.columns) == 1
    return replace(recipe.weighted_by(weights, is_sigma), propagated=own_units)


def _is_matrix(sigma: Any) -> bool:
    """One column of standard deviations is none."""
    try:
        return not isinstance(sigma, str | None) and len(shape := np.shape(sigma)) == 2 and shape[1] > 1
    except ValueError:  # A ragged list, which reading it as a column refuses.
        return False


def unused(names: list[Any], table: Table) -> str:
    """The first of these names that no column has."""
    for name in names:
        if isinstance(name, str) and name and name not in table.names:
            return name
    return unused([names[-1] + "_"], table)
