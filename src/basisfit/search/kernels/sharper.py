"""The bias of a tuned kernel at its sharpest bends, such as the top of a peak.

One width serves the whole curve, so it is too wide there, and the bands allow for bias only on average. A narrower
kernel shows that bias in the residuals (Tukey's twicing). Elsewhere it shows noise, so only the bends count.
"""

from dataclasses import replace

import numpy as np

from basisfit.basis.kernel import KernelColumns, columns
from basisfit.basis.kernel.function import KernelFunction
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.sample import thinned
from basisfit.result.kernel_gaps import MOST_NOISY_CENTRES, Gap, centre_factor, gap_of_functions
from basisfit.solve.triangles import solved

#: In more inputs, so few centres are too far apart to show a peak.
MOST_INPUTS = 2
#: A squared bend is 1 on average. It counts from the first size on, and in full from the second.
BENT = 1.5, 3.0
#: The multiple of the squared bias that is added. These were calibrated by simulation.
ADDED = 3.0
#: Bends are second differences over this share of the narrower kernel's width.
STEP = 0.5


def sharper(
    finer: Gap, pinned: KernelColumns, penalty: float, rows: Batch, y: Vector, curve: Vector, variance: float
) -> tuple[Gap, ...]:
    """`pinned` has the tuned kernel and the points of through=, and `y` is what the other terms leave at the rows.

    Each row is moved along the tuned `curve` to its nearest centre, or a slope between the two would pass for bias.
    """
    tuned, narrow, pins = pinned.function, finer.space.function, np.zeros(len(pinned.centres))
    centres = np.unique(columns(thinned(rows, MOST_NOISY_CENTRES), pinned.inputs, tuned), axis=0)
    points, at = narrow.points(centres.T), narrow.points(rows.take(pinned.inputs))
    squared_gaps = np.sum((at[:, None] - points) ** 2, axis=2)
    cells = squared_gaps.argmin(axis=1)
    y = y - curve + curve[squared_gaps.argmin(axis=0)][cells]
    weights = np.bincount(cells, rows.full_weights, len(centres)) + 1e-12 * rows.full_weights.max()
    means = np.append(np.bincount(cells, rows.weighted(y), len(centres)) / weights, pins)
    wide, close = (
        replace(pinned, function=each, centres=np.vstack([centres, pinned.centres]))
        for each in (tuned, narrow)
    )
    nugget = np.append(penalty / weights, pins)
    theta, lower = solved(centre_factor(wide, nugget), means), centre_factor(close, nugget)
    residuals = nugget * theta
    bias = residuals - nugget * solved(lower, residuals)
    squares = _bends(tuned, wide.points, theta, STEP * narrow.width / tuned.width) ** 2
    bias *= np.interp(squares / (squares.mean() or 1), BENT, (0, 1))
    function = np.append(0, solved(lower, bias))[:, None]
    return (gap_of_functions(finer.term, close, function, variance / ADDED),) if bias.any() else ()


def _bends(function: KernelFunction, points: Matrix, theta: Vector, steps: Vector) -> Vector:
    """Of K θ at its centres, added over the inputs."""
    moves = np.vstack([np.diag(steps), -np.diag(steps)])
    around = np.mean([theta @ function.matrix(points, points + move) for move in moves], axis=0)
    return np.asarray(around - theta @ function.matrix(points, points))
