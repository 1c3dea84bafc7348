"""A function to draw: the whole curve, or one term's share of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.data.batch import Batch, Range
from basisfit.model.design import Design
from basisfit.present.scene import Seen, curve_of
from basisfit.present.variables import Variable, batch_at, label_of, variables_of
from basisfit.result import prediction
from basisfit.result.estimate import Estimate

LEVEL = 0.95
LEAST_POINTS, MOST_POINTS = 400, 20_000
#: The band costs points × size² operations, so past this it is interpolated between fewer points.
BAND_OPERATIONS = 1e10

Point = Mapping[Variable, Vector | float]


@dataclass(frozen=True, eq=False)
class View:
    estimate: Estimate
    #: The position of the term, or None for the whole curve.
    term: int | None = None

    @cached_property
    def design(self) -> Design:
        whole = self.estimate.design
        return (
            whole if self.term is None else whole.restricted([p for p in whole.pieces if p.term == self.term])
        )

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return variables_of(self.estimate, self.design)

    @property
    def name(self) -> str:
        """The term as it was written. The whole curve has no name."""
        return "" if self.term is None else self.estimate.term_names[self.term]

    @property
    def label(self) -> str:
        """What its values are."""
        assert self.estimate.recipe.response is not None
        return ("" if self.term is None else "effect on ") + label_of(self.estimate.recipe.response)

    @property
    def columns(self) -> slice | Indices:
        """Its share of the fit's coefficients."""
        return slice(None) if self.term is None else self.estimate.design.columns_of(self.term)

    def function(self, rows: int) -> Callable[[Batch], Vector]:
        """Its values on a batch, by the method that suits this many rows in all. A term is centred."""
        theta = self.estimate.theta[self.columns]
        mean = 0.0 if self.term is None else self.estimate.facts.means[self.columns] @ theta
        curve = curve_of(self.design, theta, rows)
        return lambda batch: curve(batch) - mean

    def observed(self, rows: int) -> Callable[[Seen], Vector]:
        """What the rows say that it is: the response, or a term's partial residuals."""
        if self.term is None:
            return lambda seen: seen.batch.y
        effect = self.function(rows)
        return lambda seen: effect(seen.batch) + seen.residuals

    def at(self, point: Point) -> Vector:
        """Its values, NaN where a computed input is undefined."""
        batch, defined = self._defined(point)
        out = np.full(batch.size, np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            out[defined] = self.function(batch.size)(batch[defined])
        return out

    def band(self, point: Point) -> Matrix:
        """(3 × points): its values, and the ends of their pointwise interval."""
        batch, defined = self._defined(point)
        curve, half = self.at(point), np.full(batch.size, np.nan)
        count = min(len(defined), max(LEAST_POINTS // 4, int(BAND_OPERATIONS / self.design.size**2)))
        if count:
            chosen = defined[np.linspace(0, len(defined) - 1, count).round().astype(np.intp)]
            with np.errstate(over="ignore", invalid="ignore"):
                spread = np.sqrt(prediction.band(self.estimate, batch[chosen], self.term)[1])
                half[defined] = np.interp(defined, chosen, spread) * prediction.quantile(self.estimate, LEVEL)
        return np.array([curve, curve - half, curve + half])

    def grid(self, variable: Variable, span: Range) -> Vector:
        """Values of a number that are close enough to follow every wiggle."""
        count, extra = 4 * variable.functions, [np.array(span)]
        for space in self.design.spaces:
            if space.inputs == (variable.key,):
                if period := getattr(space, "period", None):
                    count = max(count, int(min(MOST_POINTS, 8 * space.size * (span[1] - span[0]) / period)))
                # Knots crowd where the data do, and a spline of degree 1 has its corners there.
                if (edges := getattr(space, "edges", None)) is not None:
                    extra.append(np.linspace(edges[:-1], edges[1:], 4, endpoint=False).ravel())
        points = np.concatenate([variable.spaced(span, min(max(count, LEAST_POINTS), MOST_POINTS)), *extra])
        return np.unique(points.clip(*span))

    def _defined(self, point: Point) -> tuple[Batch, Indices]:
        batch = batch_at(self.estimate, point)
        defined = np.ones(batch.size, bool)
        for values in batch.values.values():
            if isinstance(values, np.ndarray):
                defined &= np.isfinite(values)
        return batch, np.flatnonzero(defined)
