"""Keeping the curve within its domain, under a link that can reach the edge of the mean's range.

A count of 0 under the identity link fits ever better as its mean goes below 0, so the best curve may lie on that edge.
Scoring then overshoots for ever. A logarithmic barrier on such rows, which is lowered step by step, leads to the
constrained optimum from within.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch
from basisfit.data.survey import Survey
from basisfit.noise.families import Family

#: Its first and last height, as shares of a usual row's deviance, and what each lowering divides it by.
FIRST, LAST, LOWERING = 1e-2, 1e-9, 30.0
#: The distance that it leaves falls with the pull of all the rows, and must stay above rounding.
LAST_FOR_EACH_ROW = 1e-12
#: It is lowered after a step that changed no row's distance by more than this share.
CENTRED = 0.5


@dataclass(frozen=True)
class Barrier:
    """It adds −2 · height · log(distance from the edge) to the deviance of each row that could cross one."""

    family: Family
    height: float
    #: The height that its curvature is taken from. Just after a lowering that is the one before, with which a
    #: Newton step lands on the new optimum and not far beyond the edge.
    stiffness: float
    first: float
    least: float
    #: Of the response.
    mean: float

    @staticmethod
    def of(family: Family, survey: Survey) -> "Barrier | None":
        """None where the link has no such edge."""
        if not family.edges:
            return None
        mean = np.array(survey.mean)
        room = min(abs(mean), family.support[1] - mean)
        usual = float(room**2 / family.variance(mean))
        first, least = FIRST * usual, max(LAST, LAST_FOR_EACH_ROW * survey.n)
        return Barrier(family, first, first, first, least * usual, survey.mean)

    @property
    def is_spent(self) -> bool:
        return self.stiffness <= self.least

    def after(self, approach: float, lowering: bool) -> "Barrier":
        """For the round after a whole step with this `approach`."""
        lower = lowering and approach < CENTRED
        height = max(self.height / LOWERING, self.least) if lower else self.height
        return replace(self, height=height, stiffness=self.height)

    def _nearness(self, y: Vector, eta: Vector) -> Vector:
        """1 / (η − edge), or 0 for a row that cannot cross one, or that lies on it whatever the coefficients."""
        found = np.zeros(len(y))
        for mean, edge in self.family.edges:
            exposed = (y == mean) | math.isinf(self.family.support[0])
            np.divide(1, eta - edge, out=found, where=exposed & (eta != edge))
        return found

    def added_to(self, y: Vector, eta: Vector, residuals: Vector, weights: Vector) -> tuple[Vector, Vector]:
        """The working residuals and weights with it."""
        nearness = self._nearness(y, eta)
        total = weights + self.stiffness * nearness**2
        return (weights * residuals + self.height * nearness) / total, total

    def deviances(self, y: Vector, eta: Vector) -> Vector:
        nearness, (low, high) = np.abs(self._nearness(y, eta)), self.family.domain
        found = 2 * self.height * np.log(nearness, out=np.zeros(len(y)), where=nearness > 0)
        return np.where((eta < low) | (eta > high), math.inf, found)

    def rows_held(self, batch: Batch, eta: Vector) -> Vector:
        """How many lie on the edge, once it is spent: the square root of the `LAST` height tells them from the rest."""
        inside = abs(self.family.link(self.mean) - np.array(self.family.edges)[:, 1]).min()
        return np.array(np.count_nonzero(np.abs(self._nearness(batch.y, eta)) * inside > LAST**-0.5))

    def approach(self, y: Vector, before: Vector, change: Vector) -> float:
        """The greatest move, as a share of its row's distance from the edge."""
        return float(np.abs(change * self._nearness(y, before)).max(initial=0))
