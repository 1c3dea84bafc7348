"""Fitting a lone kernel by the system that its `centers` or `modes` name."""

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.basis.kernel import kernels_among
from basisfit.core.arrays import Vector
from basisfit.core.lazy import Lazy
from basisfit.data.sample import thinned
from basisfit.loop.job import Job
from basisfit.loop.systems.kernel.centres import solve_centres
from basisfit.loop.systems.kernel.exact import is_tiled, solve_exact
from basisfit.loop.systems.kernel.fourier import solve_fourier
from basisfit.loop.systems.kernel.others import Others
from basisfit.loop.systems.kernel.sampled import standing_for
from basisfit.loop.systems.kernel.solved import KernelSolution, OnKernel
from basisfit.model.design import Design
from basisfit.model.terms import Formula
from basisfit.solve.problem import Optimum

#: The means of the kernel's columns come from this many rows.
MEAN_ROWS = 1_000


def solve_kernel(job: Job, formula: Formula, term: int) -> OnKernel:
    (kernel,), others = kernels_among(formula.terms[term]), Others.fitted(job, formula, term)
    if kernel.modes:
        found = solve_fourier(job, formula, kernel, others)
    else:
        every_row = kernel.centers == "all" or is_tiled(kernel, job.survey.n)
        found = (solve_exact if every_row else solve_centres)(job, kernel, others)
    learned = others.joined(job, formula, kernel, found.space)
    span, beside = learned.design.span_of(term), others.solved
    null, means = (np.empty((0, 0)), np.empty(0)) if beside is None else (beside.solution.null, beside.means)
    null = np.insert(null, [span.start] * len(found.theta), 0.0, axis=0)
    on_gpu = "" if job.options.device == "cpu" else ", on the CPU" if kernel.modes else ", with K on the GPU"
    return OnKernel(
        learned=learned,
        centre=others.centre,
        solution=Optimum(np.insert(others.root @ found.gamma, span.start, found.theta), null, found.rss),
        means=np.insert(means, span.start, _means(job, learned.design.of_term(term), found)),
        tss=others.tss,
        method=found.method + on_gpu,
        others=others,
        span=span,
        own=Lazy(found.inverse),
        objective=found.rss + found.penalty,
        at_centres=found.at_centres,
    )


def _means(job: Job, own: Design, found: KernelSolution) -> Vector:
    """Of the kernel's columns: from a sample, moved just enough to give the term's exact mean."""
    few, theta = standing_for(thinned(job.survey.sample, MEAN_ROWS), 1.0), found.theta
    means, size = engine_for(own, few.size).project(few, few.weights), np.abs(theta).max()
    return means + (theta / size) * (found.mean - means @ theta) / (theta @ (theta / size)) if size else means
