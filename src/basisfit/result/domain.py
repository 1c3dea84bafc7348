"""The box that the fitted rows span: the range of each number, and the levels of each factor."""

from collections.abc import Sequence

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.columns import Labels
from basisfit.data.expression import quoted
from basisfit.data.recipe import Recipe
from basisfit.result.curve import rows_at
from basisfit.result.estimate import Estimate


@record
class Domain:
    """A point has a value for each of the `columns`, and then the position of its level in each factor."""

    recipe: Recipe
    columns: list[str]
    lows: Vector
    highs: Vector
    #: By key.
    factors: dict[str, Sequence[str]]

    @staticmethod
    def of(estimate: Estimate) -> "Domain":
        columns = estimate.recipe.number_columns
        lows, highs = np.reshape([estimate.facts.ranges[quoted(name)] for name in columns], (-1, 2)).T
        factors = {key: factor.levels for key, factor in estimate.design.factors().items()}
        return Domain(estimate.recipe, columns, lows, highs, factors)

    def rows(self, points: Matrix) -> Batch:
        """From (inputs × points)."""
        numbers = dict(zip(map(quoted, self.columns), points, strict=False))
        codes = zip(self.factors.items(), points[len(numbers) :].astype(np.intp), strict=True)
        return rows_at(self.recipe, numbers | {key: Labels(own, levels) for (key, levels), own in codes})

    def scattered(self, count: int) -> Matrix:
        """Points all over it, the same each time. Many lie on its edges, where a curve is the least sure."""
        random = np.random.default_rng(0)
        shares = (np.arange(count) + 0.5) / count * 1.1 - 0.05
        points = []
        for low, high in zip(self.lows, self.highs, strict=True):
            values = low + (high - low) * shares
            if low > 0:  # A model of log(x) does much of its bending near 0.
                values[::2] = low * (high / low) ** shares[::2].clip(0, 1)
            points.append(random.permutation(values.clip(low, high)))
        points += [random.permutation(count) % len(levels) for levels in self.factors.values()]
        return np.reshape(points, (len(points), count)).astype(float)
