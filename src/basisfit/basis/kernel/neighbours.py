"""Which rows are neighbours to a kernel."""

import math
from dataclasses import replace

import numpy as np

from basisfit.basis.kernel import Kernel, extents
from basisfit.basis.kernel.function import MATERN, radial
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.sample import sample_positions
from basisfit.data.survey import Survey

#: The scatter of a group is judged on this many of its points.
JUDGED_POINTS = 200
#: A kernel whose width in time is below this share of the span can follow serial noise.
NARROW = 0.25
#: So can one whose second differences, over this share of the span, have that many times the variance of the noise.
LAG, ROUGH = 1 / 16, 5.0
#: With more inputs than the first, time must also make the second share of r² from one row to the next, or else
#: the others must add less than the third to r² between any two rows.
FEW_INPUTS, TIME_ALONE, FAINT = 3, 0.5, 0.5
#: An input has no say once its width is this many times its extent, since r² then loses it to rounding.
IDLE_WIDTH = 1e8


def row_keys(values: Matrix) -> Vector:
    """One value for each row that is equal where the rows are, and can be sorted quickly."""
    return np.ascontiguousarray(values + 0.0).view(f"V{values.itemsize * values.shape[1]}")[:, 0]


def neighbourhoods(points: Matrix, caps: Vector, count: int) -> list[Indices]:
    """The leaves of a k-d tree: this many groups of about equal size. No input adds more than its cap to r²."""

    def cut(rows: Indices, count: int) -> list[Indices]:
        if count == 1:
            return [rows]
        few = points[rows[sample_positions(len(rows), JUDGED_POINTS)]]
        # Rounding keeps ties the same in any units.
        scatter = np.sqrt(_squared_gaps(few, caps)).mean(axis=0).astype(np.float32)
        rows = rows[np.argsort(points[rows, scatter.argmax()], kind="stable")]
        middle = len(rows) * (count // 2) // count
        return cut(rows[:middle], count // 2) + cut(rows[middle:], count - count // 2)

    return cut(np.arange(len(points)), count)


def has_say(kernel: Kernel, survey: Survey) -> Vector:
    """For each input of a tuned kernel, whether it is narrow enough to move the curve at all."""
    widths = np.minimum(kernel.width or 0.0, kernel.detail_width or np.inf)
    return widths < IDLE_WIDTH * extents(survey, kernel.keys)


def without_say(kernel: Kernel, survey: Survey, positions: list[int]) -> Kernel:
    """A tuned kernel, in which these inputs are too wide to have any."""

    def widened(widths: float | tuple[float, ...] | None) -> tuple[float, ...]:
        every = np.full(len(kernel.keys), widths)
        every[positions] = 10 * IDLE_WIDTH * extents(survey, kernel.keys)[positions]
        return tuple(every.tolist())

    return replace(
        kernel, width=widened(kernel.width), detail_width=kernel.detail_width and widened(kernel.detail_width)
    )


def follows_neighbours(kernel: Kernel, survey: Survey, time: int) -> bool:
    """Whether it may have taken serial noise along the input at this position for its curve.

    Such noise depends on time alone. Among many inputs, what the others do more to shape is no such noise.
    """
    function, head = kernel.function(survey), survey.head.take(kernel.keys)
    span = extents(survey, kernel.keys, function.warps)[time]
    for variance, part, _ in function.summands():
        points = part.points(head)
        steps = np.minimum(np.diff(points, axis=0) ** 2, part.caps).mean(axis=0)
        others = np.delete(_squared_gaps(points, part.caps).mean(axis=0), time).sum()
        alone = len(steps) <= FEW_INPUTS or steps[time] > TIME_ALONE * steps.sum() or others < FAINT
        ratio = variance * survey.total_weight / survey.n / (kernel.penalty or math.inf)
        if alone and (
            part.width[time] < NARROW * span or _is_rough(part.kind, span / part.width[time], ratio)
        ):
            return True
    return False


def _is_rough(kind: str, widths: float, ratio: float) -> bool:
    """Over a span of so many `widths`. Even a wide Matérn kernel follows much if its `ratio` to the noise is large."""
    if kind not in MATERN:
        return False
    near, far = radial(kind, (widths * LAG * np.array([1, 2])) ** 2)
    return bool(ratio * (6 - 8 * near + 2 * far) > ROUGH)


def _squared_gaps(points: Matrix, caps: Vector) -> Matrix:
    """What each input adds to r², between random pairs of the points."""
    return np.minimum((points - points[np.random.default_rng(0).permutation(len(points))]) ** 2, caps)
