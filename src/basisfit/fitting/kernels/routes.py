"""Choosing how a model with a kernel is fitted.

One kernel that is a term of its own, under plain least squares, takes the exact, centres or Fourier route.
Anything else is a design like any other, on a bounded number of centres.
"""

import math
from dataclasses import replace

from basisfit.accumulate.kernel.engines import MOST_BESIDE_WAVES
from basisfit.basis.kernel import MOST_WHITENED, USUAL_CENTRES, Kernel, KernelColumns
from basisfit.basis.kernel.waves import kernel_label
from basisfit.basis.protocol import Basis
from basisfit.basis.spline import Spline
from basisfit.core.lazy import Lazy
from basisfit.errors import BasisfitError
from basisfit.fitted import Fit
from basisfit.fitting.growth import fit_growing
from basisfit.fitting.job import Job
from basisfit.fitting.kernels.assembly import assemble
from basisfit.fitting.kernels.centres import fit_centres
from basisfit.fitting.kernels.exact import check_exact, fit_exact
from basisfit.fitting.kernels.fourier import fit_fourier, with_modes
from basisfit.fitting.kernels.others import Others
from basisfit.fitting.kernels.relevance import relevance_notes
from basisfit.fitting.kernels.tuning import tuned
from basisfit.fitting.linear import fit_fixed
from basisfit.fitting.methods import fit_linear
from basisfit.model.learning import count_coefficients
from basisfit.model.terms import Formula
from basisfit.result.kernel_gaps import Gap
from basisfit.result.records import Uncertainty

#: Up to this many rows, every row is a centre unless the model says otherwise.
EXACT_ROWS = 10_000
#: The kernels of an ordinary design share this many columns, and a pass may take this many multiplications.
ORDINARY_COLUMNS, ORDINARY_WORK, LEAST_CENTRES = 1_500, 5e10, 200


def fit_kernels(job: Job, formula: Formula) -> Fit:
    term = _lone_term(job, formula)
    if job.options.device == "cuda":
        _check_gpu(formula, term)
    if any(isinstance(basis, Kernel) and basis.centers == "all" for basis in formula.bases()):
        check_exact(job.survey.n)
    chosen = tuned(job, formula)
    fit = _ordinary(job, chosen) if term is None else _dedicated(job, chosen, term)
    facts, notes = fit.facts, []
    if any(isinstance(basis, Kernel) and basis.width is None and not basis.raw for basis in formula.bases()):
        notes = relevance_notes(fit, job.survey.sample)
    if job.options.device == "cuda":
        facts = replace(facts, method=f"{facts.method}, with K on the GPU and factorisations on the CPU")
    return replace(fit, facts=replace(facts, notes=(*facts.notes, *notes)))


def _constrained(job: Job, formula: Formula) -> bool:
    shaped = any(isinstance(basis, Spline) and basis.shape for basis in formula.bases())
    return shaped or job.options.through is not None or job.options.select is not None


def _lone_term(job: Job, formula: Formula) -> int | None:
    """The position of the kernel's term, if the dedicated routes can fit this model."""
    found = [i for i, term in enumerate(formula.terms) if any(isinstance(basis, Kernel) for basis in term)]
    plain = job.options.loss == "squared" and job.options.ridge == 0 and not _constrained(job, formula)
    return found[0] if plain and len(found) == 1 and len(formula.terms[found[0]]) == 1 else None


def _check_gpu(formula: Formula, term: int | None) -> None:
    from basisfit.accumulate.kernel.gpu import why_no_gpu

    if term is None or any(isinstance(basis, Kernel) and basis.modes for basis in formula.bases()):
        raise BasisfitError(
            'device="cuda" fits one kernel on centres, added to any other terms, by plain least squares. For '
            'several kernels, a product, modes=, loss=, ridge=, through=, select= or shape=, use device="cpu".'
        )
    if reason := why_no_gpu():
        raise BasisfitError(
            f'device="cuda" cannot be used: {reason}. It needs a GPU and `pip install "basisfit[cuda]"`. '
            'Otherwise use device="cpu".'
        )


def _dedicated(job: Job, formula: Formula, term: int) -> Fit:
    (kernel,), survey = formula.terms[term], job.survey
    assert isinstance(kernel, Kernel)
    if any(isinstance(basis, Spline) and _is_open(basis) for basis in formula.bases()):
        formula = _with_settled_splines(job, formula, term)
    others = Others.fitted(job, formula, term)
    if kernel.centers is None and kernel.modes is None:
        if survey.n <= EXACT_ROWS:
            kernel = replace(kernel, centers="all")
        elif job.options.device == "cpu" and len(others.diagonal) <= MOST_BESIDE_WAVES:
            kernel = with_modes(kernel, survey) or kernel
    route = fit_fourier if kernel.modes else fit_exact if kernel.centers == "all" else fit_centres
    return assemble(job, formula, others, route(job, kernel, others))


def _is_open(spline: Spline) -> bool:
    return spline.penalty is None or (spline.k is None and spline.knots is None)


def _with_settled_splines(job: Job, formula: Formula, term: int) -> Formula:
    """Their sizes and penalties are chosen beside the kernel on a bounded number of centres."""
    fewer = formula.mapped(lambda b: replace(b, centers=None, modes=None) if isinstance(b, Kernel) else b)
    solved = fit_growing(job, _bounded(job, fewer), fit_fixed)
    learned, smoothing = solved.learned, solved.smoothing
    terms = (learned.formula if smoothing is None else learned.weighted(smoothing.weights)).terms
    return replace(formula, terms=(*terms[:term], formula.terms[term], *terms[term + 1 :]))


def _bounded(job: Job, formula: Formula) -> Formula:
    """With as many centres as an ordinary design can afford, for each kernel that leaves them open."""

    def with_count(count: int) -> Formula:
        def counted(basis: Basis) -> Basis:
            if not isinstance(basis, Kernel) or basis.centers is not None or basis.modes is not None:
                return basis
            return replace(basis, centers="all" if count >= job.survey.n else count)

        return formula.mapped(counted)

    for basis in formula.bases():
        if (
            isinstance(basis, Kernel)
            and basis.centers is not None
            and basis.count(job.survey) > MOST_WHITENED
        ):
            raise BasisfitError(
                f"{kernel_label(basis.keys)} has {basis.count(job.survey):,} centres. In a product, beside another "
                f"kernel, or with loss=, ridge=, through=, select= or shape=, the limit is {MOST_WHITENED:,}. Give "
                "fewer centers=, or leave that out."
            )
    count = min(USUAL_CENTRES, max(LEAST_CENTRES, int(math.sqrt(ORDINARY_WORK / job.survey.n))), job.survey.n)
    beside = count_coefficients(with_count(1), job.survey)
    while count > 10 and count_coefficients(with_count(count), job.survey) > beside + ORDINARY_COLUMNS:
        count = int(0.9 * count)
    return with_count(count)


def _ordinary(job: Job, formula: Formula) -> Fit:
    fit = fit_linear(job, _bounded(job, formula))
    if _constrained(job, formula):
        return fit

    def with_gaps() -> Uncertainty:
        lone = [(p.term, fit.design.spaces[p.margins[0]]) for p in fit.design.pieces if len(p.margins) == 1]
        gaps = [
            Gap(i, f, fit.terms[i].penalty)
            for i, f in lone
            if isinstance(f, KernelColumns) and fit.terms[i].penalty
        ]
        return replace(fit.uncertainty(), gaps=tuple(gaps))

    return replace(fit, uncertainty=Lazy(with_gaps))
