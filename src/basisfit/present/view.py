"""A function to draw: the whole curve, or one term's share of it."""

from collections.abc import Mapping

import numpy as np

from basisfit.basis.structure import Piecewise
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch, Range
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.present.variables import Variable, variables_of
from basisfit.result.bands import noise_variances, pointwise_width, standard_errors
from basisfit.result.curve import Curve, RowFunction, rows_at, where_defined
from basisfit.result.observations import observation_ends
from basisfit.result.scale import Scale, scale_of

LEVEL = 0.95
LEAST_POINTS, MOST_POINTS = 400, 20_000
#: The band costs points × size² operations, so past this it is interpolated between fewer points.
BAND_OPERATIONS = 1e10
NARROW = 500

Point = Mapping[Variable, Vector | float]


@record
class View(Curve):
    """A curve along the variables that a picture has. `at` and `band` are on its `scale`."""

    scale_name: str | None = None

    @cached_property
    def scale(self) -> Scale:
        return scale_of(self.estimate, self.scale_name if self.term is None else "link")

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
        family, classes = self.estimate.facts.family, self.estimate.recipe.classes
        name = self.scale.quantity.title
        name = f"{name} = {classes[1]}" if classes else name
        name = name if family is None or self.scale.steps else family.model.link.of(name)
        return ("" if self.term is None else "effect on ") + name

    def function(self, rows: int) -> RowFunction:
        """For this many rows in all. A picture's own few are worth compiled loops only if Φ is wide."""
        return self.for_rows(0 if rows <= 2 * SAMPLE_ROWS and self.design.size <= NARROW else rows)

    def rows(self, point: Point) -> Batch:
        return rows_at(
            self.estimate.recipe, {variable.key: variable.column(at) for variable, at in point.items()}
        )

    def at(self, point: Point) -> Vector:
        """Its values, NaN where a computed input is undefined."""
        batch = self.rows(point)
        return self.scale.undone(where_defined(self.function(batch.size), batch))

    def band(self, point: Point, observed: bool = False) -> Matrix:
        """(3 × points): its values, and the ends of their pointwise interval or of a new observation's."""
        batch = self.rows(point)
        curve, spread = where_defined(self.function(batch.size), batch), where_defined(self._stderr, batch)
        width = pointwise_width(self, LEVEL)
        if observed and self.estimate.facts.family is not None:
            ends = observation_ends(self.estimate, batch, curve, spread**2, width)
            return np.array([self.scale.undone(curve), *ends])
        noise = where_defined(lambda rows: noise_variances(self.estimate, rows), batch) if observed else 0.0
        half = width.half(batch, spread**2, noise)
        return np.array([self.scale.undone(curve), *self.scale.ends(curve - half, curve + half)])

    def _stderr(self, batch: Batch) -> Vector:
        count = min(batch.size, max(LEAST_POINTS // 4, int(BAND_OPERATIONS / self.width**2)))
        chosen = np.linspace(0, batch.size - 1, count).round().astype(np.intp)
        return np.interp(np.arange(batch.size), chosen, standard_errors(self, batch[chosen]))

    def grid(self, variable: Variable, span: Range) -> Vector:
        """Values of a number that are close enough to follow every wiggle."""
        count, extra = 4 * variable.functions, [np.array(span)]
        for space in self.design.spaces:
            if space.inputs == (variable.key,):
                if period := space.cycle():
                    count = max(count, int(min(MOST_POINTS, 8 * space.size * (span[1] - span[0]) / period)))
                # Knots crowd where the data do, and a spline of degree 1 has its corners there.
                if isinstance(pieces := space.structure(), Piecewise):
                    extra.append(np.linspace(pieces.edges[:-1], pieces.edges[1:], 4, endpoint=False).ravel())
                elif space.components():  # A peak may be far narrower than the range.
                    marks = space.landmarks(0)
                    extra.append(np.linspace(marks[:-1], marks[1:], 6, endpoint=False).ravel())
                elif space.is_cubic_between_landmarks():
                    edges = (edges := space.landmarks(0))[:: 1 + 4 * len(edges) // MOST_POINTS]
                    extra.append(np.linspace(edges[:-1], edges[1:], 4, endpoint=False).ravel())
        points = np.concatenate([variable.spaced(span, min(max(count, LEAST_POINTS), MOST_POINTS)), *extra])
        return np.unique(points.clip(*span))
