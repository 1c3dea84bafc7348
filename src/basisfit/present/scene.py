"""The rows that a picture or a diagnosis shows: the fit's own sample, or every row of the user's data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.cached import cached_property
from basisfit.data.batch import Batch, Range
from basisfit.data.rows import Rows
from basisfit.data.survey import Survey, survey
from basisfit.errors import BasisfitError
from basisfit.io import with_columns
from basisfit.noise.loss import DISCOUNTED
from basisfit.present.variables import Variable
from basisfit.present.view import View
from basisfit.result.bands import row_weights
from basisfit.result.curve import RowFunction
from basisfit.result.estimate import Estimate
from basisfit.result.new_rows import open_new

Part = TypeVar("Part")


@dataclass(eq=False)
class Seen:
    """A batch with its fitted values and residuals."""

    batch: Batch
    curve: RowFunction
    is_sample: bool = False

    @cached_property
    def fitted(self) -> Vector:
        return self.curve(self.batch)

    @property
    def residuals(self) -> Vector:
        return self.batch.y - self.fitted

    @property
    def weighted(self) -> Vector:
        """The residuals, scaled to the noise of a row of weight 1."""
        return self.batch.whitened(self.residuals)

    def has_own_weights(self, estimate: Estimate) -> bool:
        """Without them, rows cannot be held against the fit's noise level."""
        return not estimate.recipe.weights or self.batch.weights is not None


@dataclass(frozen=True, eq=False)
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
    def sample(self) -> Seen | None:
        """At most SAMPLE_ROWS of the rows. A loaded fit has none."""
        batch = self.estimate.sample if self.survey is None else self.survey.preview
        return None if batch is None else Seen(batch, self.view.function(batch.size), True)

    @cached_property
    def discounted(self) -> Vector | None:
        """Which of the sample's rows a robust loss gave less than half their weight, if any."""
        if self.sample is None or not self.sample.has_own_weights(self.estimate):
            return None
        weights = row_weights(self.estimate, self.sample.batch)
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
        return found is None or (
            found.n == facts.n
            and all(np.allclose(found.ranges[key], ends, 1e-9, 0) for key, ends in facts.ranges.items())
            and math.isclose(found.total_log_weight, facts.total_log_weight, abs_tol=1e-9 * facts.n)
        )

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

    def reduce(self, summarise: Callable[[Seen], Part], merge: Callable[[Part, Part], Part]) -> Part:
        """One pass over every row within reach, in order. `summarise` may be given no rows."""
        if self.survey is None or not self.streams:
            assert self.sample is not None
            return summarise(self.sample)
        curve = self.view.function(self.n)
        return self.survey.rows.reduce(lambda batch: summarise(Seen(batch, curve)), merge, "Reading")


def _rows(estimate: Estimate, data: Any) -> Rows:
    recipe = replace(estimate.recipe, refuse_missing=False)
    assert recipe.response is not None
    if isinstance(data, tuple) and len(data) == 2:
        table = with_columns(open_new(estimate, data[0]), {recipe.response.columns[0]: data[1]})
    elif not (table := open_new(estimate, data)).named:
        raise BasisfitError("an array does not hold the response. Give that too, as in data=(x, y).")
    if (column := recipe.weights) is not None and column not in table.names:
        if (weight := estimate.facts.common_weight) is None:
            recipe = replace(recipe, weights=None, sigma=False)
        else:
            table = with_columns(table, {column: weight**-0.5 if recipe.sigma else weight})
    for name, _ in recipe.wanted:
        table.find(name)
    return Rows(table, recipe)
