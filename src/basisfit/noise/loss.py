"""The losses. Throughout, z is the size of a residual, times the root of its row's weight, over the scale."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from basisfit.core.arrays import Vector

#: The median of |z| for normal noise.
NORMAL_MEDIAN = 0.6744897501960817
#: A row counts as discounted when its weight is below this: beyond 2.7 scales for Huber, 2.5 for Tukey.
DISCOUNTED = 0.5


@dataclass(frozen=True)
class Loss:
    """Least squares, which the others begin from."""

    name: ClassVar[str] = "squared"
    #: Its weights depend on the residuals, so the loop must go round until they settle.
    robust: ClassVar[bool] = False
    #: Only the largest residual counts. Choices are scored as for least squares.
    minimax: ClassVar[bool] = False

    def value(self, z: Vector) -> Vector:
        """2ρ(z), which is z² near 0."""
        return z * z

    def weights(self, z: Vector) -> Vector:
        """ψ(z) / z, where ψ = ρ′."""
        return np.ones_like(z)

    def slopes(self, weights: Vector) -> Vector:
        """ψ′(z), given ψ(z) / z."""
        return weights

    def convex(self) -> "Loss":
        """This loss if it has one optimum, or else one like it that has."""
        return self


class Huber(Loss):
    name, robust = "huber", True
    #: Like Tukey's, it keeps 95% of the efficiency of least squares on normal noise.
    reach = 1.345

    def value(self, z: Vector) -> Vector:
        near = np.minimum(z, self.reach)
        return near * (2 * z - near)

    def weights(self, z: Vector) -> Vector:
        return self.reach / np.maximum(z, self.reach)

    def slopes(self, weights: Vector) -> Vector:
        return (weights == 1).astype(float)


class Tukey(Loss):
    name, robust = "tukey", True
    reach = 4.685

    def value(self, z: Vector) -> Vector:
        share = np.square(np.minimum(z, self.reach) / self.reach)
        return self.reach**2 * share * (1 - share + share**2 / 3)

    def weights(self, z: Vector) -> Vector:
        return np.square(1 - np.square(np.minimum(z, self.reach) / self.reach))

    def slopes(self, weights: Vector) -> Vector:
        return 5 * weights - 4 * np.sqrt(weights)

    def convex(self) -> Loss:
        return Huber()


class Largest(Loss):
    name, minimax = "max", True


LOSSES = {loss.name: loss for loss in (Loss(), Huber(), Tukey(), Largest())}
