"""What a tuned kernel's bands must allow for, as the likelihood picks the smoothest curve that the rows can bear.

The next few bends were left out because they were faint, and not because they were 0. They add little to a value, but
much to a slope, most of all at the ends. So the bands get a share of the posterior under a narrower kernel.
"""

import math
from dataclasses import replace

import numpy as np

from basisfit.basis.kernel import KernelColumns, columns
from basisfit.basis.kernel.function import KernelFunction
from basisfit.basis.kernel.warp import stretched_at_ends
from basisfit.data.batch import Batch
from basisfit.data.sample import thinned
from basisfit.result.kernel_gaps import MOST_NOISY_CENTRES, Gap
from basisfit.solve.triangles import inverse_transpose

#: The narrower kernel has twice the degrees of freedom and this many more. It adds this share to the variance of a
#: value, on average over the rows. Both were calibrated by simulation.
FURTHER_EDF, ADDED_SHARE = 4.0, 0.14
#: A curve may steepen up to its last row, so with one input it is narrower still within this share of each end.
END_SHARE, END_STRETCH = 0.1, 1.5
#: A fit with more has bends at many scales already.
MOST_EDF = MOST_NOISY_CENTRES / 4
#: Its width is found by so many halvings of this range of the logarithm.
HALVINGS, NARROWING = 7, 5.0
#: Its variance is averaged over this many rows.
AVERAGED_ROWS = 1_000


def finer(term: int, pinned: KernelColumns, penalty: float, rows: Batch, count: float) -> tuple[Gap, ...]:
    """`pinned` has the tuned kernel and the points of through=. The `rows` stand for a `count` of them."""
    few = thinned(rows, MOST_NOISY_CENTRES)
    weights = few.full_weights * (count / few.size)
    nugget = np.append(penalty / np.maximum(weights, 1e-12 * weights.max()), np.zeros(len(pinned.centres)))
    centres = np.vstack([columns(few, pinned.inputs, pinned.function), pinned.centres])

    def narrowed(log: float, function: KernelFunction) -> Gap:
        function = replace(function, width=function.width * math.exp(-log))
        return Gap(term, KernelColumns(pinned.inputs, function, centres), 1.0, nugget=nugget)

    def freedom(gap: Gap) -> float:
        return few.size - float(nugget @ np.sum(inverse_transpose(gap.lowers[0]) ** 2, axis=1))

    function = pinned.function
    if not 0 < (edf := freedom(narrowed(0.0, function))) < MOST_EDF:
        return ()
    if function.first_factor == 1 and np.ptp(x := rows.values[pinned.inputs[0]]):
        warp, ends = next(iter(function.warps), None), np.array([x.min(), x.max()])
        function = replace(function, warps=(stretched_at_ends(warp, ends, END_SHARE, END_STRETCH),))
    log, goal = NARROWING / 2, min(2 * edf + FURTHER_EDF, (edf + few.size) / 2)
    for halving in range(2, HALVINGS + 1):
        log += math.copysign(NARROWING / 2**halving, goal - freedom(narrowed(log, function)))
    gap = narrowed(log, function)
    total = count * float(np.mean(rows.weighted(gap.variance(rows))))
    return (gap.over(total / (ADDED_SHARE * edf)),) if total > 0 else ()
