"""Choosing the columns of a model's kernels.

A lone kernel gets every row, Fourier modes or a growing count of centres, each of which has a system of its own.
Any other model is a design like the rest, on a bounded number of centres.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.accumulate.kernel.engines import MOST_BESIDE_WAVES
from basisfit.accumulate.kernel.gpu import why_no_gpu
from basisfit.basis.kernel import (
    MOST_WHITENED,
    USUAL_CENTRES,
    Kernel,
    columns,
    extents,
    kernels_among,
)
from basisfit.basis.kernel.waves import REACH, column_count, kernel_label, modes_for
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError
from basisfit.loop.inference import infer
from basisfit.loop.job import Job
from basisfit.loop.settle import lone_kernel, solve
from basisfit.loop.solved import Allowance, Solved
from basisfit.loop.systems.kernel.exact import check_exact, is_tiled
from basisfit.loop.systems.kernel.solved import OnKernel
from basisfit.loop.systems.kernel.systems import solve_kernel
from basisfit.model.learning import count_coefficients
from basisfit.model.terms import Formula
from basisfit.search.growth import grow
from basisfit.search.kernels.levels import tuned_beside_levels
from basisfit.search.kernels.narrowing import narrowed
from basisfit.search.kernels.relevance import relevance_notes
from basisfit.search.kernels.sparing import gap_of, missed_variance, needed_centres
from basisfit.search.kernels.tuning import Prospect

#: Up to this many rows, every row is a centre unless the model says otherwise.
EXACT_ROWS = 10_000
#: From this many, a fit on centres takes far longer than its tuning.
LONG_ROWS = 50_000
#: The kernels of an ordinary design share this many columns, and a pass may take this many multiplications.
ORDINARY_COLUMNS, ORDINARY_WORK, LEAST_CENTRES = 1_500, 5e10, 200
#: The counts of centres that are tried. The last keeps the fit under 1 GB.
COUNTS = (400, 1_500, 3_000, 6_000)
#: Detail takes several times the passes, so its rows × centres stay within this.
DETAIL_ENTRIES = 5e8
#: More centres are tried for as long as the last ones lowered the objective by this share.
LEAST_GAIN = 0.03
#: A point is far from the centres if they leave this share of its variance.
FAR = 0.01
#: With more columns than this, Fourier modes are not chosen.
MOST_COLUMNS = 6_000
#: The variance of the modes that are left out, as a share of the noise's: the first that fits is taken.
TAILS = (1e-7, 1e-5, 1e-3)


def solve_kernels(job: Job, formula: Formula, solve_design: Callable[[Job, Formula], Solved]) -> Solved:
    """`solve_design` fits an ordinary design, and chooses what its splines leave open."""
    term, written = lone_kernel(job, formula), kernels_among(formula.bases())
    if job.options.device != "cpu":
        _check_gpu(job.options.device, term)
    if any(kernel.centers == "all" for kernel in written):
        check_exact(job.survey.n)
    formula, allowances, silent = tuned_beside_levels(
        job, formula, Prospect() if term is None else _prospect(job, written[0])
    )
    if term is None:
        solved = solve_design(job, _bounded(job, formula, any(kernel.width is None for kernel in written)))
    else:
        held_back: frozenset[str] = frozenset()
        if any(b.smooth and (b.sizing() or b.weight() is None) for b in formula.bases()):
            formula, allowances, held_back = _smoothed(job, formula, allowances, term, solve_design)
        formula = narrowed(job, written[0], formula, term, solve_design)
        solved = _solve_lone(job, formula, term).holding_back(held_back)
    solved = replace(solved, allowances=allowances)
    if any(kernel.width is None and not kernel.raw for kernel in written):
        return solved.noting(relevance_notes(solved, job.survey, silent))
    return solved


def _prospect(job: Job, kernel: Kernel) -> Prospect:
    """Detail needs many centres, and would close the Fourier route to a kernel that could take it."""
    waves = job.survey.n > EXACT_ROWS and len(kernel.inputs) <= 3 and not kernel.factors
    return Prospect(
        kernel.centers in (None, "all") and not waves and job.survey.n * COUNTS[1] <= DETAIL_ENTRIES,
        not waves and job.survey.n >= LONG_ROWS,
    )


def _smoothed(
    job: Job,
    formula: Formula,
    allowances: dict[int, Allowance],
    term: int,
    solve_design: Callable[[Job, Formula], Solved],
) -> tuple[Formula, dict[int, Allowance], frozenset[str]]:
    """What the smooths still leave open is chosen on all the rows, with a bounded number of centres."""
    (kernel,) = kernels_among(formula.terms[term])
    count = LEAST_CENTRES if kernel.penalty is None else None
    if isinstance(kernel.centers, int) and kernel.centers <= LEAST_CENTRES:
        count = kernel.centers
    solved = solve_design(
        job, _bounded(job, _changed(formula, lambda k: replace(k, centers=count, modes=None)))
    )
    terms = solved.formula.terms
    if kernel.penalty is None:
        kernel = kernel.weighted(terms[term][0].weight())
        allowances = allowances or {term: Allowance(infer(job, solved).records[term].pvalue, math.inf)}
    return (
        replace(formula, terms=terms).with_term(term, kernel),
        allowances,
        solved.held_back,
    )


def _changed(formula: Formula, change: Callable[[Kernel], Kernel]) -> Formula:
    return formula.mapped(lambda basis: next(map(change, kernels_among([basis])), basis))


def _solve_lone(job: Job, formula: Formula, term: int) -> Solved:
    (kernel,), survey = kernels_among(formula.terms[term]), job.survey
    if kernel.centers is not None or kernel.modes is not None:
        return solve(job, formula)
    # Errors under a noise model cost the cube of the centres several times over.
    if job.noise is not None and survey.n <= EXACT_ROWS and (count := needed_centres(job, kernel)):
        return solve(job, _changed(formula, lambda _: replace(kernel, centers=count)))
    if is_tiled(tiled := replace(kernel, centers=survey.n), survey.n):
        with suppress(BasisfitError):  # With too little noise for float32, the routes below will do.
            return solve(job, _changed(formula, lambda _: tiled))
    if survey.n <= EXACT_ROWS:
        return solve(job, _changed(formula, lambda _: replace(kernel, centers="all")))
    beside = count_coefficients(formula, survey) - kernel.count(survey)
    # One pass of FFTs on the CPU beats the many passes of centres, even on a GPU.
    if beside <= MOST_BESIDE_WAVES and (waves := with_modes(kernel, survey)):
        return solve(job, _changed(formula, lambda _: waves))
    return _grow_centres(job, formula, term)


def _grow_centres(job: Job, formula: Formula, term: int) -> Solved:
    """Each count starts afresh, so that fitting the chosen one alone gives the very same curve."""
    (kernel,) = kernels_among(formula.terms[term])
    counts = [count for count in COUNTS if not kernel.detail or count * job.survey.n <= DETAIL_ENTRIES]

    def attempt(step: int, earlier: float | None) -> tuple[int, OnKernel, bool]:
        """With whether more centres may help."""
        solved = solve_kernel(job, _changed(formula, lambda k: replace(k, centers=COUNTS[step])), term)
        count = solved.span.stop - solved.span.start
        earlier = solved.others.rss if earlier is None else earlier
        gaining = 1e-12 * solved.tss < solved.objective < (1 - LEAST_GAIN) * earlier
        asking = (
            gaining
            and count == COUNTS[step]
            and (count > COUNTS[1] or missed_variance(job, replace(kernel, centers=count)) >= LEAST_GAIN / 10)
        )
        return step, solved, asking

    def larger(latest: tuple[int, OnKernel, bool], _: object) -> tuple[int, OnKernel, bool] | None:
        step, solved, asking = latest
        return attempt(step + 1, solved.objective) if asking and step + 1 < len(counts) else None

    _, solved, asking = grow(attempt(0, None), larger)
    return (
        replace(solved, method=f"{solved.method}; more centers= may fit better still") if asking else solved
    )


def with_modes(kernel: Kernel, survey: Survey) -> Kernel | None:
    """The kernel as Fourier modes, if it is smooth enough for few to do."""
    if (
        kernel.kind not in REACH
        or len(kernel.inputs) > 3
        or kernel.factors
        or kernel.detail
        or not kernel.penalty
    ):
        return None
    function, noise = kernel.function(survey), min(1.0, kernel.penalty * survey.n / survey.total_weight)
    for tail in TAILS:
        modes = modes_for(function, extents(survey, kernel.keys, function.warps), max(tail * noise, 1e-15))
        if column_count(modes) <= min(MOST_COLUMNS, survey.n / 2):
            return replace(kernel, modes=modes)
    return None


def _check_gpu(device: str, term: int | None) -> None:
    if term is None:
        raise BasisfitError(
            'device="cuda" fits one kernel, added to any other terms, by plain least squares. For '
            'several kernels, a product, loss=, ridge=, through=, select= or shape=, use device="cpu".'
        )
    if reason := why_no_gpu(device):
        raise BasisfitError(
            f'device="cuda" cannot be used: {reason}. It needs Linux, a GPU and `pip install "basisfit[cuda]"`. '
            'Otherwise use device="cpu".'
        )


def _bounded(job: Job, formula: Formula, sparing: bool = False) -> Formula:
    """With as many centres as an ordinary design can afford, for each kernel that leaves them open.

    If it is `sparing`, a kernel gets no more than it needs.
    """
    opened = [k for k in kernels_among(formula.bases()) if k.centers is None and not k.modes]
    needs = {k.bare(): needed_centres(job, k) for k in opened if k.penalty != 0 and sparing}

    def with_count(count: int) -> Formula:
        def counted(kernel: Kernel) -> Kernel:
            own = min(count, needs.get(kernel.bare()) or count)
            return (
                replace(kernel, centers="all" if own >= job.survey.n else own) if kernel in opened else kernel
            )

        return _changed(formula, counted)

    for basis in kernels_among(formula.bases()):
        if basis.centers is not None and basis.count(job.survey) > MOST_WHITENED:
            raise BasisfitError(
                f"{kernel_label(basis.keys)} has {basis.count(job.survey):,} centres. In a product, beside another "
                f"kernel, or with loss=, ridge=, through=, select= or shape=, the limit is {MOST_WHITENED:,}. Give "
                "fewer centers=, or leave that out."
            )
    count = min(USUAL_CENTRES, max(LEAST_CENTRES, int(math.sqrt(ORDINARY_WORK / job.survey.n))), job.survey.n)
    beside = count_coefficients(with_count(1), job.survey)
    while count > 10 and count_coefficients(with_count(count), job.survey) > beside + ORDINARY_COLUMNS:
        count = int(0.9 * count)
    return _changed(with_count(count), partial(_pinned, job))


def _pinned(job: Job, kernel: Kernel) -> Kernel:
    """A point of through= that is far from every centre would bend the whole curve, so it becomes one."""
    if job.points is None or kernel.modes or isinstance(kernel.centers, tuple):
        return kernel
    batch, gap = job.points.batch, gap_of(job, kernel)
    whole = replace(gap, space=replace(gap.space, centres=gap.space.centres[:0])).variance(batch)
    points = columns(batch, kernel.keys, gap.space.function)[gap.variance(batch) > FAR * whole]
    return replace(kernel, pins=tuple(map(tuple, np.unique(points, axis=0).tolist())))
