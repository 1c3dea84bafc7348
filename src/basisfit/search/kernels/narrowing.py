"""The last word on the width of a lone Gaussian kernel of precise rows.

Tuning takes blocks of rows for independent, so it cannot see a faint misfit that runs through many of them, and leaves
the kernel too wide. Where few centres do as well as every row, the likelihood needs no blocks.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from basisfit.basis.kernel import Kernel, kernels_among
from basisfit.basis.kernel.neighbours import has_say
from basisfit.errors import held_warnings
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.model.terms import Formula
from basisfit.search.growth import grow
from basisfit.search.kernels.rows import WHOLE_ROWS
from basisfit.search.kernels.sparing import LEAST_LIKELY_PENALTY, needed_centres
from basisfit.search.kernels.tuning import rounded

#: Rows are precise if their noise has under this share of the kernel's variance. Under the second the likelihood
#: is so sharp that steps are halved.
PRECISE, VERY_PRECISE = 3e-3, 1e-6
#: Each step multiplies the widths by the first, and must raise twice the log likelihood by the second.
STEP, LEAST_GAIN = 0.87, 2.0


def narrowed(
    job: Job, written: Kernel, formula: Formula, term: int, solve_design: Callable[[Job, Formula], Solved]
) -> Formula:
    """All else in the `formula` is settled."""
    (tuned,), survey = kernels_among(formula.terms[term]), job.survey
    if written.raw or written.centers not in (None, "all") or written.modes:
        return formula
    if any(given is not None for given in (written.width, written.penalty, written.warp)):
        return formula
    if tuned.kind != "gaussian" or tuned.detail or job.noise is not None or survey.n <= WHOLE_ROWS:
        return formula
    least = tuned.penalty or 0
    if not 0 < (share := least * survey.n / survey.total_weight) < PRECISE:
        return formula
    steps = np.where(has_say(tuned, survey), STEP if share > VERY_PRECISE else math.sqrt(STEP), 1)
    job = replace(job.with_options(device="cpu"), survey=survey.of_sample())

    def tried(kernel: Kernel) -> tuple[float, Kernel]:
        """Its score, and the kernel with its best penalty. A lower one than tuning allowed might cancel."""
        judged = replace(kernel, penalty=max(least, LEAST_LIKELY_PENALTY))
        if (count := needed_centres(job, judged)) is None:
            return math.inf, kernel
        with held_warnings():
            solved = solve_design(job, formula.with_term(term, replace(kernel, penalty=None, centers=count)))
            (found,) = kernels_among(solved.formula.terms[term])
            if (found.penalty or 0) < least:
                solved = solve_design(job, formula.with_term(term, found := replace(found, penalty=least)))
        assert solved.smoothing is not None
        return solved.smoothing.score, replace(kernel, penalty=found.penalty)

    def narrower(latest: tuple[float, Kernel], _: object) -> tuple[float, Kernel] | None:
        score, kernel = latest
        if score == math.inf:
            return None
        widths = rounded(steps * np.ravel(kernel.width or ()))
        found = tried(replace(kernel, width=widths[0] if len(widths) == 1 else widths))
        return found if found[0] < score - LEAST_GAIN else None

    best = grow(first := tried(tuned), narrower)
    # A warp by rank has the unevenness of its steps, which blocks hide too.
    if tuned.warp and any(rank for rank, _ in tuned.warp) and first[0] < math.inf:
        even = grow(tried(replace(tuned, warp=tuple((0.0, log) for _, log in tuned.warp))), narrower)
        best = even if even[0] < best[0] - LEAST_GAIN else best
    return formula if best is first else formula.with_term(term, best[1])
