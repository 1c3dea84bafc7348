"""Choosing each kernel's kind, widths and penalty by marginal likelihood, on a bounded sample of rows.

The other terms are fixed effects there, so the kernel is tuned to what they leave.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.basis.kernel import Kernel, columns, extents, kernels_among, spreads
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.threads import serial_blas
from basisfit.data.batch import Batch
from basisfit.data.sample import sample_positions
from basisfit.loop.job import Job
from basisfit.model.learning import learn
from basisfit.model.terms import Formula, Term
from basisfit.noise.outliers import inliers
from basisfit.search.kernels.covariances import KernelCovariance
from basisfit.solve.marginal import Evidence, Marginal

#: A step costs the cube of the rows.
TUNING_ROWS = 1_500
#: The product kind also costs their square for each input, and this bounds that.
PRODUCT_ENTRIES = 6e7
#: Beyond TUNING_ROWS, this share of the sample lies in a few tight clusters, drawn from a pool of rows.
CLUSTERED, CLUSTERS, POOL_ROWS = 0.5, 3, 50_000
#: The kinds that are tried, and widths that make each about as wide as the others.
RELATIVE_WIDTHS = {"gaussian": 1.0, "matern52": 1.6, "matern32": 2.4}
#: A rougher kind must raise twice the log likelihood by this much.
LEAST_GAIN = 2.0
#: Under a robust loss, outliers are dropped and it is tuned again.
MOST_ROUNDS = 4
#: Σ|θ| over this many rows is held near this multiple of the range of y, so that rounding stays below 1e-9 of it.
SUMMED_ROWS, MOST_CANCELLING = 10_000, 2e6


def tuned(job: Job, formula: Formula) -> Formula:
    """With a kind, a width and a penalty for each kernel. In a product, REML is left to choose the penalty."""
    kernels: dict[Basis, Kernel] = {}
    for kernel in kernels_among(formula.bases()):
        kernel.check_shapes()
        kernels.setdefault(kernel.bare(), kernel)
    if all(kernel.raw or None not in (kernel.width, kernel.penalty) for kernel in kernels.values()):
        return formula
    keys = list(dict.fromkeys(key for kernel in kernels.values() for key in kernel.keys))
    batch = _tuning_rows(job, list(kernels.values()), keys)
    for _ in range(MOST_ROUNDS):
        chosen, surprises = _best(job, formula, list(kernels.values()), batch)
        if not job.loss.robust:
            break
        usual = inliers(surprises(), columns(batch, keys) / spreads(job.survey, keys))
        if usual.all():
            break
        batch = batch[np.flatnonzero(usual)]
    found = dict(zip(kernels, chosen, strict=True))

    def filled(basis: Basis, alone: bool) -> Basis:
        if (best := found.get(basis.bare())) is None:
            return basis
        return best if alone and basis == kernels[basis.bare()] else best.weighted(basis.weight())

    terms = [tuple(filled(basis, len(term) == 1) for basis in term) for term in formula.terms]
    return replace(formula, terms=tuple(terms))


@serial_blas()  # Calls alternate between NumPy's BLAS and SciPy's, whose idle threads would slow each other.
def _best(
    job: Job, formula: Formula, kernels: list[Kernel], batch: Batch
) -> tuple[list[Kernel], Callable[[], Vector]]:
    """The tuned kernels, and a function that gives each row's standardised error when it is left out."""
    roots = batch.root_weights
    fixed = _fixed_effects(job, formula, batch, roots)
    y = roots * (batch.y - (job.survey.mean if formula.intercept else 0))
    y -= fixed @ (y @ fixed)
    covariances = [_covariance(job, formula, kernel, batch, roots) for kernel in kernels]
    marginal = Marginal(covariances, y, fixed, job.known_scale)
    # A known noise level fixes the size of the covariance; otherwise only its ratio to the noise matters.
    ratio = 1 / max(np.mean(y**2), 1e-3) if marginal.known_scale else 0.05
    parameters = np.concatenate([np.append(math.log(ratio * c.size), 0 * c.free) for c in covariances])
    widths = np.concatenate([np.append(False, c.free) for c in covariances])
    ends = np.cumsum([len(c.free) + 1 for c in covariances])

    informative = batch.size > fixed.shape[1] + 1 and np.linalg.norm(y) > 1e-14 * np.linalg.norm(
        roots * batch.y
    )
    if informative:
        with job.rows.progress.stage("Tuning") as advance:
            trial = marginal.minimised(_first_trial(marginal, covariances, parameters, widths), advance)
            # θ is the weighted residuals over the penalty. On nearly straight data the likelihood would widen
            # the kernel and lower the penalty without end, for the same curve from terms that cancel.
            left = y if trial.residuals is None else trial.residuals
            total = np.mean(np.abs(roots * left)) * min(job.survey.n, SUMMED_ROWS)
            least = float(total / (MOST_CANCELLING * (np.ptp(batch.y) or np.inf)))
            covariances = [
                replace(c, least=least) if c.function.stationary and c.free.any() else c for c in covariances
            ]
            marginal = replace(marginal, covariances=covariances)
            if (trial.parameters < marginal.prior.low).any():
                trial = marginal.minimised(marginal.at(trial.parameters), advance)
            for index, kernel in enumerate(kernels):
                if kernel.kind is None:
                    own = widths & (ends.searchsorted(np.arange(len(widths)), "right") == index)
                    covariances, trial = _best_kind(marginal, covariances, index, own, trial, advance)
        parameters = trial.parameters

    chosen = []
    for kernel, covariance, own in zip(kernels, covariances, np.split(parameters, ends), strict=False):
        width = kernel.width
        if width is None and not kernel.raw:
            each = [float(f"{w:.10g}") for w in covariance.function.width * np.exp(own[1:])]
            width = each[0] if len(each) == 1 else tuple(each)
        penalty = float(f"{math.exp(own[0]):.10g}") if kernel.penalty is None else kernel.penalty
        chosen.append(replace(kernel, kind=covariance.function.kind, width=width, penalty=penalty))
    if not informative:  # The other terms leave nothing by which to judge a row.
        return chosen, partial(np.zeros, batch.size)
    return chosen, partial(replace(marginal, covariances=covariances).surprises, parameters)


def _first_trial(
    marginal: Marginal, covariances: list[KernelCovariance], parameters: Vector, widths: Vector
) -> Evidence:
    """The likelihood has a mode where all is noise, so look at narrower widths first, down to the rows' spacing."""
    fewest = min(len(c.free) for c in covariances)
    stationary = all(c.function.stationary for c in covariances)
    count = 2 + int(math.log(len(marginal.y) / 3, 3) / fewest) if stationary else 2
    steps = [-k * math.log(3) for k in range(count)] if widths.any() else [0.0]
    # Each gets a second look as if most were noise, since the wrong noise level favours the narrowest.
    noisier = ~widths * math.log(30)
    starts = [parameters + step * widths + more * noisier for step in steps for more in (0, 1)]
    return min(map(marginal.at, starts), key=lambda trial: trial.score)


def _best_kind(
    marginal: Marginal,
    covariances: list[KernelCovariance],
    index: int,
    widths: Vector,
    trial: Evidence,
    advance: Callable[[int], None],
) -> tuple[list[KernelCovariance], Evidence]:
    """Ever rougher kinds for one kernel, for as long as that helps."""
    for kind in list(RELATIVE_WIDTHS)[1:]:
        rougher = [c.of_kind(kind) if i == index else c for i, c in enumerate(covariances)]
        widening = math.log(RELATIVE_WIDTHS[kind] / RELATIVE_WIDTHS[covariances[index].function.kind])
        other = replace(marginal, covariances=rougher)
        found = other.minimised(other.at(trial.parameters + widening * widths), advance, trial.score)
        if not found.score < trial.score - LEAST_GAIN:
            break
        covariances, trial = rougher, found
    return covariances, trial


def _covariance(job: Job, formula: Formula, kernel: Kernel, batch: Batch, roots: Vector) -> KernelCovariance:
    function = kernel.settled(job.survey).function(job.survey)
    free = (extents(job.survey, kernel.keys) > 0) & (kernel.width is None and not kernel.raw)
    terms = [term for term in formula.terms if kernel.bare() in [basis.bare() for basis in term]]
    multiplier = None
    if batch.weights is not None or max(map(len, terms)) > 1:
        multiplier = np.outer(roots, roots) * sum(_other_side(job, formula, term, batch) for term in terms)
    points = function.points(batch.take(kernel.keys))
    return KernelCovariance(function, points, multiplier, kernel.penalty, free)


def _other_side(job: Job, formula: Formula, term: Term, batch: Batch) -> Matrix | float:
    """How alike each pair of rows is in what multiplies the kernel."""
    if not (others := tuple(basis for basis in term if not kernels_among([basis]))):
        return 1.0
    values = learn(replace(formula, terms=(others,), intercept=False), job.survey).design.evaluate(batch)
    likeness = values.T @ values
    return likeness / (likeness.diagonal().mean() or 1)


def _fixed_effects(job: Job, formula: Formula, batch: Batch, roots: Vector) -> Matrix:
    """An orthonormal basis for the weighted columns of the terms without a kernel."""
    terms = tuple(term for term in formula.terms if not kernels_among(term))
    if not terms and not formula.intercept:
        return np.empty((batch.size, 0))
    values = learn(replace(formula, terms=terms), job.survey).design.evaluate(batch) * roots
    left, sizes, _ = np.linalg.svd(values.T, full_matrices=False)
    return left[:, sizes > 1e-9 * sizes[0]]


def _tuning_rows(job: Job, kernels: list[Kernel], keys: list[str]) -> Batch:
    """Every row, or else some spread over the data and some in clusters, which show the fine detail."""
    survey, size = job.survey, TUNING_ROWS
    if any(kernel.kind == "product" for kernel in kernels):
        size = min(size, max(300, int(math.sqrt(PRODUCT_ENTRIES / len(keys)))))
    pool = _without_copies(survey.sample if survey.sample.size == survey.n else survey.draw(POOL_ROWS), keys)
    if pool.size <= size:
        return pool
    points, taken = columns(pool, keys) / spreads(survey, keys), np.zeros(pool.size, bool)
    each = int(CLUSTERED * size / CLUSTERS)
    taken[sample_positions(pool.size, size - each * CLUSTERS)] = True
    for seed in sample_positions(pool.size, CLUSTERS):
        # Rounding keeps ties on a grid the same in any units.
        distances = np.where(taken, np.inf, np.linalg.norm(points - points[seed], axis=1).round(7))
        taken[np.argsort(distances, kind="stable")[:each]] = True
    return pool[np.flatnonzero(taken)]


def _without_copies(batch: Batch, keys: list[str]) -> Batch:
    """A row that is entered twice would pass for proof that there is no noise, unless other repeats show some."""
    inputs = columns(batch, keys)
    places = len(np.unique(inputs, axis=0))
    if places == batch.size:
        return batch
    first = np.unique(np.column_stack([inputs, batch.y]), axis=0, return_index=True)[1]
    return batch[np.sort(first)] if len(first) - places < 0.1 * places else batch
