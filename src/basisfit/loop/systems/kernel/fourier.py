"""The Fourier system: one pass of non-uniform FFTs, whatever the number of modes, then a direct solve."""

import numpy as np

from basisfit.accumulate.passes import accumulate, residual_sums
from basisfit.basis.kernel import Kernel
from basisfit.basis.kernel.waves import Modes
from basisfit.basis.protocol import Setting
from basisfit.core.arrays import Matrix
from basisfit.core.memory import check_memory
from basisfit.loop.job import Job
from basisfit.loop.systems.kernel.others import Others
from basisfit.loop.systems.kernel.sampled import freedom
from basisfit.loop.systems.kernel.solved import KernelInverse, KernelSolution
from basisfit.model.terms import Formula
from basisfit.solve.triangles import inverse_transpose, nudged_cholesky, solved

#: The sums are about this accurate, so no direction can weigh less, as a share of the whole weight.
NUDGE = 1e-13


def solve_fourier(job: Job, formula: Formula, kernel: Kernel, others: Others) -> KernelSolution:
    assert kernel.penalty is not None
    survey, count = job.survey, kernel.count(job.survey)
    check_memory(2 * count**2, f"a kernel with {count:,} Fourier columns", "Give fewer modes=.")
    space = kernel.learn(survey, Setting())
    assert isinstance(space, Modes)
    design = others.joined(job, formula, kernel, space).design
    span = design.span_of(others.term)
    sums = accumulate(design, job.rows, survey.n, others.centre)
    penalties = kernel.penalty / space.variances()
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

    def inverse() -> KernelInverse:
        whole = inverse_transpose(factor)
        edf, test_dof = freedom(np.sqrt(penalties + NUDGE * total_weight / 2)[:, None] * whole[free:])
        return KernelInverse(whole[:free], whole[free:], edf, test_dof, np.ones(len(theta), bool))

    total_weight = survey.total_weight
    method = f"kernel as {len(theta):,} Fourier columns, by {sums.method}"
    return KernelSolution(space, theta, gamma, rss, float(sums.means[span] @ theta), method, inverse)
