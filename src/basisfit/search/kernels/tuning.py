"""Choosing each kernel's kind, widths and penalty by marginal likelihood, on a bounded sample of rows.

The other terms are fixed effects there, so the kernel is tuned to what they leave.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.basis.kernel import Kernel, KernelColumns, columns, extents, kernels_among, spreads
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.lazy import Lazy
from basisfit.core.threads import serial_blas
from basisfit.data.batch import Batch
from basisfit.data.sample import sample_positions
from basisfit.loop.job import Job
from basisfit.loop.solved import Allowance
from basisfit.model.learning import learn
from basisfit.model.terms import Formula, Term
from basisfit.noise.model import Noise
from basisfit.noise.outliers import inliers
from basisfit.result.kernel_gaps import Gap
from basisfit.search.kernels.covariances import KernelCovariance
from basisfit.search.kernels.overfitting import Test, Tuning, excess_error, smoothing, tested
from basisfit.solve.marginal import Evidence, Marginal, orthonormal

#: A step costs the cube of the rows.
TUNING_ROWS = 1_500
#: The product kind also costs their square for each input, and this bounds that.
PRODUCT_ENTRIES = 6e7
#: Beyond TUNING_ROWS, this share of the sample lies in a few tight clusters, drawn from a pool of rows.
CLUSTERED, CLUSTERS, POOL_ROWS = 0.5, 3, 50_000
#: The kinds that are tried, and widths that make each about as wide as the others.
RELATIVE_WIDTHS = {"gaussian": 1.0, "matern52": 1.6, "matern32": 2.4}
#: Where the search starts, the noise has this share of a kernel's variance.
FIRST_RATIO = 0.05
#: A rougher kind must raise twice the log likelihood by this much.
LEAST_GAIN = 2.0
#: A smaller share of the rows than this does not tell whether a fit to them all would interpolate.
TELLING_SHARE = 1 / 3
#: Under a robust loss, outliers are dropped and it is tuned again.
MOST_ROUNDS = 4
#: Σ|θ| over this many rows is held near this multiple of the range of y, so that rounding stays below 1e-9 of it.
SUMMED_ROWS, MOST_CANCELLING = 10_000, 2e6


class Tuned(NamedTuple):
    #: With a kind and a width for each kernel. A penalty that is still open is for REML on all the rows.
    formula: Formula
    #: By the position of each term that has a tuned kernel.
    allowances: dict[int, Allowance]
    #: The inputs of each kernel that the tuning rows show no sign of.
    silent: tuple[tuple[str, ...], ...] = ()


class _Optimum(NamedTuple):
    marginal: Tuning
    parameters: Vector
    #: By the position of each kernel that was tuned.
    tests: dict[int, Test]
    #: Those that the rows show no sign of.
    silent: list[int]
    #: What is added to the parameters to keep the fit from interpolating.
    shift: Vector | float = 0.0
    #: The other terms left something by which to judge the kernels, and the rows.
    informed: bool = True


def tuned(job: Job, formula: Formula) -> Tuned:
    kernels: dict[Basis, Kernel] = {}
    for kernel in kernels_among(formula.bases()):
        kernel.check_shapes()
        kernels.setdefault(kernel.bare(), kernel)
    if all(kernel.raw or None not in (kernel.width, kernel.penalty) for kernel in kernels.values()):
        return Tuned(formula, {})
    keys = list(dict.fromkeys(key for kernel in kernels.values() for key in kernel.keys))
    batch, is_sample = _tuning_rows(job, list(kernels.values()), keys)
    for _ in range(MOST_ROUNDS):
        best = _best(job, formula, list(kernels.values()), batch)
        if not job.loss.robust or not best.informed:
            break
        surprises = best.marginal.surprises(best.parameters + best.shift)
        if (usual := inliers(surprises, columns(batch, keys) / spreads(job.survey, keys))).all():
            break
        batch = batch[np.flatnonzero(usual)]
    found = {bare: _filled(kernel, best, i, is_sample) for i, (bare, kernel) in enumerate(kernels.items())}

    def filled(basis: Basis, alone: bool) -> Basis:
        """In a product, REML is left to choose the penalty."""
        if (chosen := found.get(basis.bare())) is None:
            return basis
        return chosen if alone and basis == kernels[basis.bare()] else chosen.weighted(basis.weight())

    terms = [tuple(filled(basis, len(term) == 1) for basis in term) for term in formula.terms]
    formula = replace(formula, terms=tuple(terms))
    allowances = _allowances(job, formula, list(found.values()), best, batch, is_sample)
    silent = tuple(kernel.keys for i, kernel in enumerate(kernels.values()) if i in best.silent)
    return Tuned(formula, allowances, silent)


def _filled(kernel: Kernel, best: _Optimum, index: int, is_sample: bool) -> Kernel:
    function = best.marginal.covariances[index].function
    own = best.marginal.split(best.parameters + best.shift)[index]
    if kernel.width is None and not kernel.raw:
        each = [float(f"{w:.10g}") for w in function.width * np.exp(own[1:])]
        kernel = replace(kernel, width=each[0] if len(each) == 1 else tuple(each))
    if is_sample and index in best.silent:
        # All the rows may show what these do not. A rough kind lets the penalty alone set how much detail.
        return replace(kernel, kind=kernel.kind or "matern32")
    if best.marginal.noise is not None and index not in best.silent:
        # The fit minimises the plain loss, for which the same smoothing takes another penalty.
        return replace(kernel, kind=function.kind)
    penalty = float(f"{math.exp(own[0]):.10g}") if kernel.penalty is None else kernel.penalty
    return replace(kernel, kind=function.kind, penalty=penalty)


def _allowances(
    job: Job, formula: Formula, kernels: list[Kernel], best: _Optimum, batch: Batch, is_sample: bool
) -> dict[int, Allowance]:
    """The `kernels` are as tuned. One that is in several terms has its gap in the first."""
    excess = Lazy(partial(excess_error, best.marginal, best.parameters, best.shift))
    allowances: dict[int, Allowance] = {}
    share = 1 / max(1, len(best.tests) - len(best.silent))
    for index, test in best.tests.items():
        kernel, silent = kernels[index], index in best.silent
        if silent and is_sample:  # REML on all the rows has the last word.
            continue
        # The curve has no error at a point that it must pass through.
        pins = columns(batch[:0] if job.points is None else job.points.batch, kernel.keys)
        space = KernelColumns(kernel.keys, kernel.function(job.survey), pins)
        sizes = (
            space.function.diagonal(space.function.points(batch.take(kernel.keys))) * batch.root_weights**2
        )
        # A signal that was given up may be there all the same.
        variance, part = (Lazy.of(test.explained), 1.0) if silent else (excess, share)
        terms = [at for at, term in enumerate(formula.terms) if kernel.bare() in [b.bare() for b in term]]
        allowance = Allowance(test.pvalue, test.gain if is_sample else math.inf)
        gaps = partial(_gaps, terms[0], space, float(np.median(sizes)) / part, variance)
        allowances |= dict.fromkeys(terms, allowance) | {terms[0]: allowance._replace(gaps=gaps)}
    return allowances


def _gaps(term: int, space: KernelColumns, size: float, variance: Lazy[float]) -> tuple[Gap, ...]:
    return (Gap(term, space, size / variance()),) if size and variance() > 1e-9 else ()


@serial_blas()  # Calls alternate between NumPy's BLAS and SciPy's, whose idle threads would slow each other.
def _best(job: Job, formula: Formula, kernels: list[Kernel], batch: Batch) -> _Optimum:
    roots = batch.root_weights
    fixed = _fixed_effects(job, formula, batch, roots)
    y = roots * (batch.y - (job.survey.mean if formula.intercept else 0))
    y -= fixed @ (y @ fixed)
    covariances = [_covariance(job, formula, kernel, batch, roots) for kernel in kernels]
    noise = None if job.noise is None else _noise_covariance(job.noise, batch)
    marginal = Marginal(covariances, y, fixed, job.known_scale and noise is None, noise)
    if marginal.dof <= 1 or np.linalg.norm(y) <= 1e-14 * np.linalg.norm(roots * batch.y):
        return _Optimum(marginal, _start(marginal, FIRST_RATIO), {}, [], informed=False)

    with job.rows.progress.stage("Tuning") as advance:
        marginal = replace(marginal, advance=advance)
        marginal, trial = _without_cancelling(
            job, batch, marginal, marginal.minimised(_first_trial(marginal))
        )
        for index, kernel in enumerate(kernels):
            if kernel.kind is None:
                marginal, trial = _best_kind(marginal, trial, index)
        tests: dict[int, Test] = {}
        silent: list[int] = []
        for index, covariance in enumerate(covariances):
            if covariance.prior.free.any() and trial.residuals is not None:
                test = tests[index] = tested(marginal, trial, index)
                if not test.passed and covariance.penalty is None:
                    marginal, trial, silent = test.without, test.optimum, [*silent, index]
        telling = noise is None and batch.size >= TELLING_SHARE * job.survey.n
        shift = smoothing(marginal, trial) if telling else 0.0
    return _Optimum(replace(marginal, advance=None), trial.parameters, tests, silent, shift)


def _start(marginal: Tuning, ratio: float) -> Vector:
    """The first widths, and the penalties at which the noise has this share of each kernel's variance."""
    return np.concatenate([np.append(math.log(ratio * c.size), 0 * c.free) for c in marginal.covariances])


def _widths(marginal: Tuning, index: int | None = None) -> Vector:
    """Which parameters are widths to be tuned: of every kernel, or of one."""
    return np.concatenate(
        [np.append(False, c.free & (index in (None, i))) for i, c in enumerate(marginal.covariances)]
    )


def _first_trial(marginal: Tuning) -> Evidence:
    """The likelihood has a mode where all is noise, so look at narrower widths first, down to the rows' spacing."""
    fewest, widths = min(len(c.free) for c in marginal.covariances), _widths(marginal)
    stationary = all(c.function.stationary for c in marginal.covariances)
    count = 2 + int(math.log(len(marginal.y) / 3, 3) / fewest) if stationary else 2
    steps = [-k * math.log(3) for k in range(count)] if widths.any() else [0.0]
    # Each gets a second look as if most were noise, since the wrong noise level favours the narrowest.
    ratios = [FIRST_RATIO, 30 * FIRST_RATIO]
    if marginal.known_scale:  # That fixes the size of the covariance, and not only its ratio to the noise.
        ratios.append(1 / max(np.mean(marginal.y**2), 1e-3))
    starts = [_start(marginal, ratio) + step * widths for step in steps for ratio in ratios]
    return min(map(marginal.at, starts), key=lambda trial: trial.score)


def _without_cancelling(job: Job, batch: Batch, marginal: Tuning, trial: Evidence) -> tuple[Tuning, Evidence]:
    """θ is the weighted residuals over the penalty. On nearly straight data the likelihood would widen the kernel
    and lower the penalty without end, for the same curve from terms that cancel."""
    left = marginal.y if trial.residuals is None else trial.residuals
    total = np.mean(np.abs(batch.root_weights * left)) * min(job.survey.n, SUMMED_ROWS)
    least = float(total / (MOST_CANCELLING * (np.ptp(batch.y) or np.inf)))
    covariances = [
        replace(c, least=least) if c.function.stationary and c.free.any() else c for c in marginal.covariances
    ]
    marginal = replace(marginal, covariances=covariances)
    if (trial.parameters < marginal.prior.low).any():
        trial = marginal.minimised(marginal.at(trial.parameters))
    return marginal, trial


def _best_kind(marginal: Tuning, trial: Evidence, index: int) -> tuple[Tuning, Evidence]:
    """Ever rougher kinds for one kernel, for as long as that helps."""
    for kind in list(RELATIVE_WIDTHS)[1:]:
        covariances = list(marginal.covariances)
        widening = math.log(RELATIVE_WIDTHS[kind] / RELATIVE_WIDTHS[covariances[index].function.kind])
        covariances[index] = covariances[index].of_kind(kind)
        rougher = replace(marginal, covariances=covariances)
        found = rougher.minimised(
            rougher.at(trial.parameters + widening * _widths(marginal, index)), trial.score
        )
        # The prior on the widths must not choose the kind: a rougher one is wider for the same curve.
        if not found.likelihood < trial.likelihood - LEAST_GAIN or not found.score < trial.score - LEAST_GAIN:
            break
        marginal, trial = rougher, found
    return marginal, trial


def _covariance(job: Job, formula: Formula, kernel: Kernel, batch: Batch, roots: Vector) -> KernelCovariance:
    function = kernel.settled(job.survey).function(job.survey)
    free = (extents(job.survey, kernel.keys) > 0) & (kernel.width is None and not kernel.raw)
    terms = [term for term in formula.terms if kernel.bare() in [basis.bare() for basis in term]]
    multiplier = None
    if batch.weights is not None or max(map(len, terms)) > 1:
        multiplier = np.outer(roots, roots) * sum(_other_side(job, formula, term, batch) for term in terms)
    points = function.points(batch.take(kernel.keys))
    return KernelCovariance(function, points, multiplier, kernel.penalty, free)


def _noise_covariance(noise: Noise, batch: Batch) -> Matrix:
    """Among these rows, times √w, in units of a usual row's variance."""
    whitening = noise.whitened(batch, np.eye(batch.size)) * math.sqrt(noise.variance)
    return np.linalg.inv(whitening @ whitening.T)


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
    return orthonormal((learn(replace(formula, terms=terms), job.survey).design.evaluate(batch) * roots).T)


def _tuning_rows(job: Job, kernels: list[Kernel], keys: list[str]) -> tuple[Batch, bool]:
    """Every row, or else a sample: some spread over the data and some in clusters, which show the fine detail."""
    survey, size = job.survey, TUNING_ROWS
    if any(kernel.kind == "product" for kernel in kernels):
        size = min(size, max(300, int(math.sqrt(PRODUCT_ENTRIES / len(keys)))))
    pool = _without_copies(survey.sample if survey.sample.size == survey.n else survey.draw(POOL_ROWS), keys)
    if pool.size <= size:
        return pool, False
    points, taken = columns(pool, keys) / spreads(survey, keys), np.zeros(pool.size, bool)
    each = int(CLUSTERED * size / CLUSTERS)
    taken[sample_positions(pool.size, size - each * CLUSTERS)] = True
    for seed in sample_positions(pool.size, CLUSTERS):
        # Rounding keeps ties on a grid the same in any units.
        distances = np.where(taken, np.inf, np.linalg.norm(points - points[seed], axis=1).round(7))
        taken[np.argsort(distances, kind="stable")[:each]] = True
    return pool[np.flatnonzero(taken)], True


def _without_copies(batch: Batch, keys: list[str]) -> Batch:
    """A row that is entered twice would pass for proof that there is no noise, unless other repeats show some."""
    inputs = columns(batch, keys)
    places = len(np.unique(inputs, axis=0))
    if places == batch.size:
        return batch
    first = np.unique(np.column_stack([inputs, batch.y]), axis=0, return_index=True)[1]
    return batch[np.sort(first)] if len(first) - places < 0.1 * places else batch
