"""through=: what the points that the curve must pass through ask of its coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.table import listed
from basisfit.errors import BasisfitError
from basisfit.model.learning import Learned


@record
class Points:
    """Points that the curve must pass through. `batch.y` is on the scale of the formula's left side."""

    batch: Batch
    #: Each point as given, in plain values by column.
    given: list[dict[str, Any]]

    def pins(self, learned: Learned, centre: float) -> Matrix:
        """A row [φ(x)  y − centre] for each point."""
        try:
            with np.errstate(all="ignore"):
                pins = np.vstack([learned.design.evaluate(self.batch), self.batch.y - centre]).T
        except BasisfitError as error:
            raise BasisfitError(f"in through=, {error}") from None
        if far := np.flatnonzero(~(np.abs(pins).max(axis=1) < 1e120)).tolist():
            raise BasisfitError(
                f"the point {self.text(far[:1])} of through= is too far from the data to fit."
            )
        return pins

    def text(self, positions: Sequence[int] | None = None) -> str:
        points = self.given if positions is None else [self.given[i] for i in positions]
        return listed([f"({', '.join(f'{k} = {shown(v)}' for k, v in point.items())})" for point in points])

    def refusal(self, learned: Learned, positions: Sequence[int]) -> BasisfitError:
        """Says that the model cannot pass through these points."""
        inputs = [list(self.given[i].values())[:-1] for i in positions]
        if len(positions) > 1 and all(each == inputs[0] for each in inputs):
            return BasisfitError(
                f"the points {self.text(positions)} of through= contradict each other: a curve has one value at "
                "each place. Remove one."
            )
        which = "the point" if len(positions) == 1 else "all of the points"
        return BasisfitError(
            f"no curve of the form {learned.formula} passes through {which} {self.text(positions)}. "
            "Remove a point from through=, or use a model with more functions."
        )

    def fixed_coefficients(self, learned: Learned, free: Vector) -> dict[int, float]:
        """Those of the `free` coefficients that one point settles alone, as (0, 0) settles an intercept."""
        with np.errstate(all="ignore"):
            columns = learned.textbook.columns(self.batch).T
        fixed = {}
        for row, y in zip(columns, self.batch.y, strict=True):
            if len(used := np.flatnonzero((row != 0) & free)) == 1:
                fixed[int(used[0])] = y / row[used[0]] + 0.0
        return fixed


def shown(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)
