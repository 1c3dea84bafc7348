"""How much of a kernel its centres miss, and how few will do."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from basisfit.basis.kernel import Kernel, KernelColumns
from basisfit.basis.protocol import Setting
from basisfit.data.sample import thinned
from basisfit.loop.job import Job
from basisfit.result.kernel_gaps import Gap

#: The first of these counts of centres that misses fewer degrees of freedom than this does as well as every row.
SPARING_COUNTS, MOST_MISSED_EDF = (25, 50, 100, 200, 400), 0.5
#: For that count, a penalty that is still open is taken to be this low.
LEAST_LIKELY_PENALTY = 1e-7


def missed_variance(job: Job, kernel: Kernel) -> float:
    """The variance of the kernel that its centres miss, as a share of the noise's."""
    if not kernel.penalty:
        return math.inf
    few = thinned(job.survey.sample, 1_000)
    return float(np.mean(gap_of(job, kernel).variance(few) * few.root_weights**2)) / kernel.penalty


def gap_of(job: Job, kernel: Kernel) -> Gap:
    """What its centres leave of K."""
    return Gap(0, cast(KernelColumns, kernel.learn(job.survey, Setting())), 1.0)


def needed_centres(job: Job, kernel: Kernel) -> int | None:
    """How many centres do as well as every row, if few do."""
    kernel = replace(kernel, penalty=LEAST_LIKELY_PENALTY) if kernel.penalty is None else kernel
    counts = (count for count in SPARING_COUNTS if count <= job.survey.n / 2)
    return next(
        (
            c
            for c in counts
            if missed_variance(job, replace(kernel, centers=c)) * job.survey.n < MOST_MISSED_EDF
        ),
        None,
    )
