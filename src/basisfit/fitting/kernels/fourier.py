"""The Fourier route: one pass of non-uniform FFTs, whatever the number of modes, then a direct solve."""

from dataclasses import replace

import numpy as np

from basisfit.accumulate.passes import accumulate, residual_sums
from basisfit.basis.kernel import Kernel, extents
from basisfit.basis.kernel.waves import REACH, Modes, column_count, modes_for
from basisfit.basis.protocol import Setting
from basisfit.core.arrays import Matrix
from basisfit.data.survey import Survey
from basisfit.fitting.job import Job
from basisfit.fitting.kernels.others import Others
from basisfit.fitting.kernels.outcome import Outcome, Posterior, check_memory
from basisfit.fitting.kernels.sampled import freedom
from basisfit.solve.triangles import inverse_root, nudged_cholesky, solved

#: With more columns than this, the route is not chosen.
MOST_COLUMNS = 6_000
#: The variance of the modes that are left out, as a share of the noise's: the first that fits is taken.
TAILS = (1e-7, 1e-5, 1e-3)
#: The sums are about this accurate, so no direction can weigh less, as a share of the whole weight.
NUDGE = 1e-13


def with_modes(kernel: Kernel, survey: Survey) -> Kernel | None:
    """The kernel as Fourier modes, if it is smooth enough for few to do."""
    if kernel.kind not in REACH or len(kernel.inputs) > 3 or not kernel.penalty:
        return None
    function, noise = kernel.function(survey), min(1.0, kernel.penalty * survey.n / survey.total_weight)
    for tail in TAILS:
        modes = modes_for(function, extents(survey, kernel.keys), max(tail * noise, 1e-15))
        if column_count(modes) <= min(MOST_COLUMNS, survey.n / 2):
            return replace(kernel, modes=modes)
    return None


def fit_fourier(job: Job, kernel: Kernel, others: Others) -> Outcome:
    assert kernel.penalty is not None
    survey, count = job.survey, kernel.count(job.survey)
    check_memory(2 * count**2, f"a kernel with {count:,} Fourier columns", "Give fewer modes=.")
    space = kernel.learn(survey, Setting())
    assert isinstance(space, Modes)
    design, span = others.joined(space)
    sums, penalties = (
        accumulate(design, job.rows, survey.n, others.centre),
        kernel.penalty / space.variances(),
    )
    gram, beside, root = sums.gram, np.delete(np.arange(design.size), span), others.root
    free = root.shape[1]

    def make() -> Matrix:
        matrix = np.zeros((free + len(penalties),) * 2, order="F")
        matrix[:free, :free], matrix[free:, :free] = np.eye(free), gram[span, beside] @ root
        matrix[free:, free:] = gram[span, span].T
        matrix[(np.arange(free, len(matrix)),) * 2] += penalties
        return matrix

    factor = nudged_cholesky(make, NUDGE)
    gamma, theta = np.split(solved(factor, np.append(gram[-1, beside] @ root, gram[-1, span])), [free])
    inner = np.insert(root @ gamma, span.start, theta)
    signed = np.append(inner, -1)
    rss = float(signed @ gram @ signed)
    if rss < 1e-6 * (signed**2 @ gram.diagonal()):  # Subtraction has lost it.
        rss = residual_sums(design, job.rows, survey.n, others.centre, inner)[1]

    def posterior() -> Posterior:
        whole = inverse_root(factor)
        edf, test_dof = freedom(np.sqrt(penalties + NUDGE * total_weight / 2)[:, None] * whole[free:])
        return Posterior(whole[:free], whole[free:], edf, test_dof, np.ones(len(theta), bool))

    total_weight = survey.total_weight
    method = f"kernel as {len(theta):,} Fourier columns, by {sums.method}"
    return Outcome(kernel, space, theta, gamma, rss, float(sums.means[span] @ theta), method, posterior)
