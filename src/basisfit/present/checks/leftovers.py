"""The residuals as the checks see them, and what they might still depend on."""

from collections.abc import Iterator

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.present.scene import FittedRows, Scene
from basisfit.present.variables import Variable, ranks
from basisfit.result.bands import row_weights
from basisfit.result.estimate import Estimate

MOST_INPUTS, MOST_LEVELS = 20, 30


@record
class Direction:
    """Something that the residuals should not depend on: an input, or the fitted values."""

    label: str
    values: Vector
    variable: Variable | None = None

    @property
    def is_factor(self) -> bool:
        return self.variable is not None and bool(self.variable.levels)

    @cached_property
    def ranks(self) -> Vector:
        return ranks(self.values)

    def probes(self, degree: int) -> Matrix:
        """(rows × functions): smooth functions of it, the constant among them."""
        if self.is_factor:
            return (self.values[:, None] == np.unique(self.values)).astype(float)
        return np.polynomial.legendre.legvander(2 * self.ranks - 1, degree)

    def groups(self) -> Iterator[tuple[str, Vector]]:
        """Its levels, or else its fifths, each with words for where it lies."""
        parts = self.values if self.is_factor else (5 * self.ranks).astype(int)
        for part in sorted(set(parts.tolist())):  # np.unique and np.median would import numpy.ma.
            if (count := np.count_nonzero(inside := parts == part)) > 2:
                middle = float(np.sort(self.values[inside])[[(count - 1) // 2, count // 2]].mean())
                named = self.variable is not None and (self.is_factor or self.variable.origin is not None)
                text = self.variable.text(middle) if self.variable and named else f"{middle:.4g}"
                yield text if self.is_factor else f"near {text}", inside


@record
class Leftovers:
    """Of the sample's rows."""

    scene: Scene
    sample: FittedRows

    @property
    def estimate(self) -> Estimate:
        return self.scene.estimate

    @property
    def batch(self) -> Batch:
        return self.sample.working.batch

    @cached_property
    def residuals(self) -> Vector:
        return influences(self.estimate, self.sample)

    @cached_property
    def directions(self) -> list[Direction]:
        sample, variables = self.sample, self.scene.view.variables
        inputs = [v for v in variables if len(v.levels) <= MOST_LEVELS][:MOST_INPUTS]
        found = [Direction(v.label, v.read(self.batch), v) for v in inputs]
        if len(variables) > 1:
            fitted = sample.working.fitted if sample.family is None else sample.means
            found.append(Direction(f"the fitted {self.scene.response}", fitted))
        return found

    @cached_property
    def levels(self) -> Vector | None:
        return relative_variances(self.estimate, self.sample.working)

    @property
    def edf(self) -> float:
        """The degrees of freedom that the fit has taken from these rows."""
        return self.batch.size * self.estimate.edf / self.scene.n * self.scene.is_fitted_data


def relative_variances(estimate: Estimate, seen: FittedRows) -> Vector | None:
    """Of the rows' noise, if the fit's noise model has a level that varies and these rows tell it."""
    level = estimate.posterior().level
    if level is None or not level.reads(seen.batch):
        return None
    return level.variances(seen.batch, seen.fitted)


def influences(estimate: Estimate, seen: FittedRows) -> Vector:
    """The weighted residuals, drawn in as a robust loss draws them: it is these that the fit has balanced."""
    if estimate.facts.quantile is not None:
        above = seen.residuals > 1e-9 * np.abs(seen.batch.y)
        return above - above.mean()
    weights = row_weights(estimate, seen.working.batch) if seen.has_own_weights(estimate) else None
    return seen.weighted if weights is None else seen.weighted * weights
