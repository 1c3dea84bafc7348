"""Which rows are neighbours to a kernel."""

import numpy as np

from basisfit.basis.kernel import Kernel, extents
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.sample import sample_positions
from basisfit.data.survey import Survey

#: The scatter of a group is judged on this many of its points.
JUDGED_POINTS = 200
#: A kernel whose width in time is below this share of the span can follow serial noise.
NARROW = 0.25
#: With more inputs than the first, time must also make the second share of r² from one row to the next.
FEW_INPUTS, TIME_ALONE = 3, 0.5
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
        gaps = few - few[np.random.default_rng(0).permutation(len(few))]
        # Rounding keeps ties the same in any units.
        scatter = np.sqrt(np.minimum(gaps**2, caps)).mean(axis=0).astype(np.float32)
        rows = rows[np.argsort(points[rows, scatter.argmax()], kind="stable")]
        middle = len(rows) * (count // 2) // count
        return cut(rows[:middle], count // 2) + cut(rows[middle:], count - count // 2)

    return cut(np.arange(len(points)), count)


def has_say(kernel: Kernel, survey: Survey) -> Vector:
    """For each input of a tuned kernel, whether it is narrow enough to move the curve at all."""
    widths = np.minimum(kernel.width or 0.0, kernel.detail_width or np.inf)
    return widths < IDLE_WIDTH * extents(survey, kernel.keys)


def follows_neighbours(kernel: Kernel, survey: Survey, time: int) -> bool:
    """Whether it may have taken serial noise along the input at this position for its curve.

    Such noise depends on time alone. Among many inputs, what the others do more to shape is no such noise.
    """
    function, head = kernel.function(survey), survey.head.take(kernel.keys)
    narrow = NARROW * extents(survey, kernel.keys, function.warps)[time]
    for _, part, _ in function.summands():
        steps = np.minimum(np.diff(part.points(head), axis=0) ** 2, part.caps).mean(axis=0)
        if part.width[time] < narrow and (len(steps) <= FEW_INPUTS or steps[time] > TIME_ALONE * steps.sum()):
            return True
    return False
