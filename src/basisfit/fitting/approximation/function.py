"""The user's function on its domain: calling it, and saying where it cannot be approximated."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.errors import BasisfitError

#: The function has a pole if it is this many times larger at a point than a hair's breadth away.
POLE_GROWTH, HAIR = 1.2, 1e-9


class Function:
    """Points are (inputs × count). It is given arrays if it takes them, and otherwise numbers."""

    def __init__(self, function: Callable[..., Any], names: Sequence[str], domain: Matrix) -> None:
        self.names, self.lows, self.highs = names, domain[:, :1], domain[:, 1:]
        self._function, self._takes_arrays = function, True
        self._at = cache(self._at_one)  # Such a function may be costly, and grids share their points.

    def __call__(self, points: Matrix) -> Vector:
        with np.errstate(all="ignore"):
            values = self._at_all(points) if self._takes_arrays else None
            if values is None:
                self._takes_arrays = False
                values = np.array([self._at(*point) for point in points.T.tolist()])
        if not (sound := np.isfinite(values) & (values.imag == 0)).all():
            value = values[sound.argmin()]
            what = "is complex" if np.isfinite(value) else "is infinite" if np.isinf(value) else "gives NaN"
            raise BasisfitError(
                f"the function {what} at {self.place(points[:, sound.argmin()])}"
                f"{', as at a pole' * bool(np.isinf(value))}. Choose a domain on which it is real and finite, "
                "or give it its limit there."
            )
        return values.real.astype(float)

    def _at_all(self, points: Matrix) -> Vector | None:
        """None if it will not take arrays. If it fails for another reason, it will again at one of the points."""
        try:
            values = np.asarray(self._function(*points.copy()))
        except Exception:
            return None
        return values if values.shape == points.shape[1:] and values.dtype.kind in "biufc" else None

    def _at_one(self, *point: float) -> complex:
        try:
            value = self._function(*point)
        except Exception as error:
            raise BasisfitError(
                f"the function raised {type(error).__name__} at {self.place(point)}: {str(error).rstrip('.')}. It "
                f"must take {len(point)} number{'s' * (len(point) > 1)}, and have a value all over the domain."
            ) from error
        try:
            return complex(np.asarray(value).item() + 0)
        except (TypeError, ValueError):
            raise BasisfitError(
                f"the function gave {value!r:.60} at {self.place(point)}. It must give one number at each point."
            ) from None

    def place(self, point: Any) -> str:
        return ", ".join(f"{name} = {value:.10g}" for name, value in zip(self.names, point, strict=True))

    def climbed(
        self, height: Callable[[Matrix], Vector], points: Matrix, steps: Matrix, rounds: int
    ) -> tuple[Matrix, Vector]:
        """The highest point within about a step of each, and its height. Each round halves the steps."""
        moves = np.array(list(product((0, -1, 1), repeat=len(points)))).T[:, None]
        each = np.arange(points.shape[1])
        for halvings in range(1, rounds + 1):
            near = points[..., None] + steps[..., None] * moves / 2**halvings
            near = near.clip(self.lows[..., None], self.highs[..., None])
            heights = height(near.reshape(len(points), -1)).reshape(len(each), -1)
            points = near[:, each, heights.argmax(axis=1)]
        return points, heights.max(axis=1)

    def refuse_pole(
        self, gap: Callable[[Matrix], Vector], point: Matrix, step: Matrix, spread: float
    ) -> None:
        """If there is one within about a step of the point. At a jump or a cusp the function stays bounded.

        `gap` is the function less any smooth trend, and `spread` is the range of its known values.
        """

        def beside(middle: Matrix, distances: Matrix) -> Matrix:
            return (middle + np.hstack([np.diagflat(distances), -np.diagflat(distances)])).clip(
                self.lows, self.highs
            )

        step = np.maximum(step, 1e-6 * (self.highs - self.lows))
        level = min(gap(beside(point, step)), key=abs)
        top, height = self.climbed(lambda at: np.abs(gap(at) - level), point, 2 * step, 56)
        near = beside(top, HAIR * np.maximum(np.abs(top), step))
        # Beyond an end of the domain there is no side.
        sides = (np.abs(gap(near) - level) * (near != top).any(axis=0)).reshape(2, -1)
        if height[0] > max(POLE_GROWTH * sides.max(axis=0).min(), spread / 3):
            raise BasisfitError(
                f"the function has a pole near {self.place(top[:, 0])}: it grows without bound there. Choose a "
                "domain to one side of that, or multiply the pole away."
            )
