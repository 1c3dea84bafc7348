"""The rows that a picture or a diagnosis shows: the fit's own sample, or every row of the user's data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch, Range
from basisfit.data.expression import Expression
from basisfit.data.rows import Rows
from basisfit.data.survey import Survey, survey
from basisfit.noise.families import Family
from basisfit.noise.inputs import Projection
from basisfit.noise.loss import DISCOUNTED
from basisfit.present.variables import Variable
from basisfit.present.view import View
from basisfit.result.bands import row_weights
from basisfit.result.curve import RowFunction
from basisfit.result.estimate import Estimate
from basisfit.result.new_rows import open_observed
from basisfit.result.scale import Scale

Part = TypeVar("Part")


@dataclass(eq=False)
class FittedRows:
    """A batch with its fitted values and residuals."""

    batch: Batch
    curve: RowFunction
    is_sample: bool = False
    #: What makes the working rows: with errors in x it moves them to the curve, and a family's linearises them.
    projection: Callable[[Batch], Batch] | None = None
    family: Family | None = None

    @cached_property
    def fitted(self) -> Vector:
        return self.curve(self.batch)

    @property
    def means(self) -> Vector:
        """The fitted values in the units of y."""
        return self.fitted if self.family is None else self.family.mean(self.fitted)

    @property
    def residuals(self) -> Vector:
        return self.batch.y - self.means

    def observed(self, scale: Scale) -> Vector:
        """Each row's y on a scale. On a link's, where 0 would be infinite, it is the working response."""
        if self.family is None:
            return scale.undone(self.batch.y)
        return self.batch.y if scale.steps else self.working.batch.y

    @property
    def deviance_residuals(self) -> Vector:
        """Nearer to normal than the `weighted` ones where a family is skewed, and otherwise the same."""
        if self.family is None:
            return self.weighted
        squares = self.batch.weighted(self.family.deviances(self.batch.y, self.means))
        return np.sign(self.residuals) * np.sqrt(squares.clip(0))

    @cached_property
    def working(self) -> "FittedRows":
        """The rows as least squares took them."""
        return self if self.projection is None else FittedRows(self.projection(self.batch), self.curve)

    @property
    def weighted(self) -> Vector:
        """The residuals, scaled to the noise of a row of weight 1."""
        return self.working.batch.whitened(self.working.residuals)

    def has_own_weights(self, estimate: Estimate) -> bool:
        """Without them, rows cannot be held against the fit's noise level."""
        return not estimate.recipe.weights or self.batch.weights is not None


@record
class Scene:
    """A fit with its rows. `survey` is of the data that the user gave, if any."""

    estimate: Estimate
    survey: Survey | None = None
    #: What the whole curve is shown with: a scale's name, and the band for a new observation.
    scale_name: str | None = None
    observed: bool = False

    @staticmethod
    def of(estimate: Estimate, data: Any = None, scale: str | None = None, observed: bool = False) -> "Scene":
        return Scene(estimate, None if data is None else survey(_rows(estimate, data)), scale, observed)

    @cached_property
    def view(self) -> View:
        """The whole curve."""
        return View(self.estimate, scale_name=self.scale_name)

    @cached_property
    def sample(self) -> FittedRows | None:
        """At most SAMPLE_ROWS of the rows. A loaded fit has none."""
        batch = self.estimate.sample if self.survey is None else self.survey.preview
        return None if batch is None else self._seeing(batch.size)(batch, is_sample=True)

    def _seeing(self, rows: int) -> Callable[..., FittedRows]:
        """For this many rows in all. It may travel to a cluster, so it must not hold the scene."""
        recipe = self.estimate.recipe if self.survey is None else self.survey.rows.recipe
        curve, projection = self.view.function(rows), None
        if (record := self.estimate.facts.family) is not None:
            from basisfit.loop.reweighting.working import Working

            family = record.model
            return partial(
                FittedRows, curve=curve, projection=Working(family, curve, "expected", rows), family=family
            )
        if recipe.sigma_x and self.estimate.posterior().variance > 0:
            projection = Projection(recipe, curve, self.estimate.posterior().variance)
        return partial(FittedRows, curve=curve, projection=projection)

    @cached_property
    def discounted(self) -> Vector | None:
        """Which of the sample's rows a robust loss gave less than half their weight, if any."""
        if self.sample is None or not self.sample.has_own_weights(self.estimate):
            return None
        weights = row_weights(self.estimate, self.sample.working.batch)
        return weights < DISCOUNTED if weights is not None and weights.min() < DISCOUNTED else None

    @property
    def n(self) -> int:
        return self.estimate.n if self.survey is None else self.survey.n

    @property
    def sampled(self) -> bool:
        """Whether the sample lacks some of the rows."""
        return self.sample is not None and self.sample.batch.size < self.n

    @property
    def streams(self) -> bool:
        """Whether `reduce` reaches rows that the sample lacks."""
        return self.sampled and self.survey is not None

    @property
    def reached(self) -> int:
        """How many rows `reduce` goes over."""
        return self.n if self.streams else 0 if self.sample is None else self.sample.batch.size

    @cached_property
    def is_fitted_data(self) -> bool:
        """Whether these are the rows that were fitted, as far as their count, ranges and weights tell."""
        facts, found = self.estimate.facts, self.survey
        if found is None:
            return True
        recipe, fitted = found.rows.recipe, self.estimate.recipe
        shared = facts.ranges.keys() & found.ranges.keys()
        if found.n != facts.n or not all(
            np.allclose(found.ranges[key], facts.ranges[key], 1e-9, 0) for key in shared
        ):
            return False
        if fitted.sigma_x or facts.covariance:  # These add to the total of the weights.
            return recipe.sigma_x == fitted.sigma_x and bool(recipe.weights) == bool(fitted.weights)
        return math.isclose(found.total_log_weight, facts.total_log_weight, abs_tol=1e-9 * facts.n)

    @property
    def response(self) -> str:
        return self.view.label

    def span(self, variable: Variable) -> Range:
        """What the fitted rows and the rows shown span between them."""
        low, high = variable.range
        least, most = (
            variable.range if self.survey is None else self.survey.ranges.get(variable.key, (low, high))
        )
        return min(low, least), max(high, most)

    def typical(self, variables: Sequence[Variable]) -> dict[Variable, float]:
        """The median of each number, and the most common level of each factor."""

        def middle(variable: Variable) -> float:
            if self.sample is None:
                return 0 if variable.levels else float(variable.spaced(variable.range, 3)[1])
            values = variable.read(self.sample.batch)
            return float(np.bincount(values).argmax() if variable.levels else np.median(values))

        return {variable: middle(variable) for variable in variables}

    def sections(self, view: View) -> list[tuple[Variable, dict[Variable, float]]]:
        """Each of the view's variables, with typical values at which to hold the others."""
        typical = self.typical(view.variables)
        return [(along, {v: at for v, at in typical.items() if v is not along}) for along in view.variables]

    def reduce(self, summarise: Callable[[FittedRows], Part], merge: Callable[[Part, Part], Part]) -> Part:
        """One pass over every row within reach, in order. `summarise` may be given no rows."""
        if self.survey is None or not self.streams:
            assert self.sample is not None
            return summarise(self.sample)
        seen = self._seeing(self.n)
        return self.survey.rows.reduce(lambda batch: summarise(seen(batch)), merge, "Reading")


def _rows(estimate: Estimate, data: Any) -> Rows:
    x, y = data if isinstance(data, tuple) and len(data) == 2 else (data, None)
    table = open_observed(estimate, x, y, "data=(x, y)")
    recipe = replace(estimate.recipe, refuse_missing=False)
    if not set(recipe.weight_columns) <= set(table.names):
        recipe = replace(recipe, weights=None, computed_weights=None, sigma=False, propagated=False)
        if (weight := estimate.facts.common_weight) is not None:
            recipe = recipe.weighted_by(Expression.of(weight), sigma=False)
    given = {name: x for name, x in recipe.sigma_x.items() if set(x.columns) <= set(table.names)}
    recipe = replace(recipe, sigma_x=given)
    for name, _ in recipe.wanted:
        table.find(name)
    return Rows(table, recipe)
