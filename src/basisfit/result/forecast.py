"""The uncertainty of a trend beyond the data, which a spline's coefficients cannot express.

A spline goes on as a straight line. The process that its penalty stands for, an integrated random walk
(Wahba 1978), goes on bending as much as it did within the data.
"""

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np

from basisfit.basis.spline import BSplines
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.core.tails import two_sided
from basisfit.data.batch import Batch
from basisfit.model.design import Design


@record
class Wander:
    """Of one spline. It adds to the variance as a kernel's gap does."""

    term: int
    key: str
    low: float
    high: float
    #: The weight of ∫f″², with the data mapped to [0, 1].
    penalty: float
    #: The spline's degrees of freedom beyond a line. With few, the data say little of how much a trend bends.
    bends: float

    is_flat: ClassVar[bool] = False

    def over(self, divisor: float) -> "Wander":
        return replace(self, penalty=self.penalty * divisor)

    def variance(self, batch: Batch) -> Vector:
        distance = np.abs(self._beyond(batch))
        return self._between(distance, distance)

    def covariance(self, batch: Batch) -> Matrix:
        signed = self._beyond(batch)
        near, far = (pick.outer(np.abs(signed), np.abs(signed)) for pick in (np.minimum, np.maximum))
        return self._between(near, far) * (np.outer(signed, signed) > 0)

    def _between(self, near: Vector, far: Vector) -> Vector:
        walk = near**2 * (3 * far - near) / 6
        # The coefficients hold what the last stretch leaves unknown, as if the penalty were certain. It is not,
        # so all that grows with distance is widened from a normal's 95% to Student's.
        stretch = 1 / (2 * self.bends + 2)
        dof = max(0.75 * (self.bends + 1) - 2, 2)  # tr(F²) beyond the line, less one for the noise's memory.
        growth = walk + stretch * near * far + stretch**2 * near
        return (walk + growth * ((two_sided(0.95, dof) / two_sided(0.95, math.inf)) ** 2 - 1)) / self.penalty

    def _beyond(self, batch: Batch) -> Vector:
        x = batch.values[self.key]
        return (x - x.clip(self.low, self.high)) / (self.high - self.low)


def wanders_of(design: Design, penalties: Vector, edf: Vector, key: str) -> tuple[Wander, ...]:
    """One for each penalised spline of this input that is a term of its own, given the diagonal of all penalties."""
    found = []
    for piece, span in design.placed():
        space = design.spaces[piece.margins[0]] if len(piece.margins) == 1 else None
        if isinstance(space, BSplines) and space.inputs == (key,) and space.period is None and piece.size:
            unit = space.coding().penalty
            if unit is not None and (weight := float(penalties[span][-1])) > 0 and unit[-1] > 0:
                low, high = space.edges[[0, -1]].tolist()
                found.append(
                    Wander(
                        piece.term,
                        key,
                        low,
                        high,
                        weight / float(unit[-1]),
                        max(float(edf[span].sum()) - 1, 0),
                    )
                )
    return tuple(found)
