"""Anderson's acceleration of a fixed-point iteration (Walker and Ni 2011)."""

from dataclasses import dataclass, field

import numpy as np

from basisfit.core.arrays import Vector

MEMORY = 5


@dataclass(eq=False)
class Anderson:
    """Combines the last few steps so that they nearly cancel, which is where the fixed point must be."""

    images: list[Vector] = field(default_factory=list)
    steps: list[Vector] = field(default_factory=list)

    def forget(self) -> None:
        self.images, self.steps = [], []

    def next(self, image: Vector, step: Vector) -> Vector:
        """The point to try next, given where the last one went and its step there, in comparable units."""
        if self.steps and step @ step > self.steps[-1] @ self.steps[-1]:
            self.forget()  # The map is only piecewise smooth, and has changed its piece.
        self.images, self.steps = [*self.images[-MEMORY:], image], [*self.steps[-MEMORY:], step]
        if len(self.steps) == 1:
            return image
        mixture = np.linalg.lstsq(np.diff(self.steps, axis=0).T, step, rcond=1e-6)[0]
        return image - mixture @ np.diff(self.images, axis=0)
