"""Choosing k: each spline whose size is not given grows until the data stop asking for more."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.basis.protocol import Basis
from basisfit.basis.spline import FIRST_SIZE, Spline
from basisfit.core.arrays import Vector
from basisfit.errors import warn
from basisfit.fitting.job import Job
from basisfit.fitting.linear import Solved
from basisfit.model.learning import count_coefficients
from basisfit.model.terms import Formula

MOST_SIZE = 640
#: Growth stops at this many coefficients, where choosing the smoothness takes some seconds.
MOST_COEFFICIENTS = 1_700
#: The first size of a margin, by the number of splines in its product.
FIRST_SIZES = {1: FIRST_SIZE, 2: 10, 3: 5}
#: A spline is crowded if it uses more than this share of its functions.
CROWDED = 0.45
#: Residuals show a pattern if neighbours correlate by this many standard errors, and deserve a warning at
#: this correlation.
PATTERNED, STRONG_CORRELATION = 4, 0.3
#: A larger basis must raise twice the log likelihood by this much.
LEAST_GAIN = 1.0

Sizes = dict[Basis, int]
#: Fits a formula whose sizes are all given, from a guess at the weights of its penalties.
FixedFitter = Callable[[Job, Formula, Vector | None], Solved]


def fit_growing(job: Job, formula: Formula, fit_fixed: FixedFitter) -> Solved:
    partners = _partners(formula)
    if not partners:
        return fit_fixed(job, formula, None)
    # Given a function for each row, REML often interpolates, and leaves nothing from which to tell the noise.
    spare = any(isinstance(basis, Spline) and basis.penalty is None for basis in formula.bases())
    most = {basis: min(MOST_SIZE, basis.most_size(job.survey), job.survey.n - spare) for basis in partners}
    sizes: Sizes = {
        b: max(b.least_size, min(FIRST_SIZES.get(count, 4), most[b])) for b, count in partners.items()
    }
    best = latest = fit_fixed(job, _sized(formula, sizes), None)
    while latest.smoothing is not None and not latest.is_exact:
        # A basis far too small cannot tell the signal from noise, so the residuals get a say as well.
        likeness = _likeness_along(job, latest, sizes)
        patterned = {basis for basis, errors in likeness.items() if errors > PATTERNED}
        asking = patterned | (_crowded(latest, sizes) if latest is best else set())
        larger = _grown(job, formula, sizes, {b: (most[b], partners[b]) for b in partners if b in asking})
        if larger == sizes:
            strong = STRONG_CORRELATION * math.sqrt(job.survey.sample.size)
            _warn_if_unresolved([b for b in partners if likeness[b] > strong and sizes[b] == MOST_SIZE])
            break
        sizes, latest = larger, fit_fixed(job, _sized(formula, larger), latest.smoothing.weights)
        assert latest.smoothing is not None
        assert best.smoothing is not None
        if latest.smoothing.score < best.smoothing.score - LEAST_GAIN:
            best = latest
    return best


def _partners(formula: Formula) -> dict[Spline, int]:
    """Each bare spline without a size, and the most splines in any one of its terms."""
    partners: dict[Spline, int] = {}
    for term in formula.terms:
        splines = [
            bare for basis in term if isinstance(basis, Spline) and isinstance(bare := basis.bare(), Spline)
        ]
        for spline in splines:
            if spline.k is None and spline.knots is None:
                partners[spline] = max(partners.get(spline, 0), len(splines))
    return partners


def _sized(formula: Formula, sizes: Sizes) -> Formula:
    return formula.mapped(
        lambda b: replace(b, k=sizes[b.bare()]) if isinstance(b, Spline) and b.bare() in sizes else b
    )


def _crowded(solved: Solved, sizes: Sizes) -> set[Basis]:
    """The splines whose wiggliest functions the penalty has not put to rest."""
    design, crowded = solved.learned.design, set()
    for piece, span in zip(design.pieces, design.spans, strict=True):
        edf = solved.solution.edf[span].reshape(piece.shape)
        for axis, margin in enumerate(piece.margins):
            basis = solved.learned.textbook.layout.bases[margin]
            unsized = replace(basis, k=None) if isinstance(basis, Spline) else basis
            if sizes.get(unsized) == getattr(basis, "k", 0) and solved.learned.is_penalised(piece.term):
                along = np.moveaxis(edf, axis, 0).reshape(piece.shape[axis], -1)
                if along.mean(axis=0).max() > CROWDED:
                    crowded.add(unsized)
    return crowded


def _likeness_along(job: Job, solved: Solved, sizes: Sizes) -> dict[Basis, float]:
    """How alike neighbouring residuals are along each spline's input."""
    sample = job.survey.sample
    curve = engine_for(solved.learned.design, sample.size).curve(solved.solution.theta)
    residuals = (sample.y - solved.centre - curve(sample)) * (
        1 if sample.weights is None else np.sqrt(sample.weights)
    )
    if solved.discounting is not None:  # Outliers may be many, and would drown the pattern.
        residuals = residuals.clip(-2 * solved.discounting.scale, 2 * solved.discounting.scale)
    residuals = residuals.clip(*np.quantile(residuals, [0.01, 0.99]))
    # Tied x must not keep the order of the file.
    shuffled = np.random.default_rng(0).permutation(sample.size)
    likeness = {}
    for basis in sizes:
        x = sample.values[basis.inputs[0].text][shuffled]
        if period := basis.details()["period"]:
            x = np.mod(x, period)
        likeness[basis] = _likeness(residuals[shuffled[np.argsort(x, kind="stable")]])
    return likeness


def _likeness(ordered: Vector) -> float:
    """The lag-one autocorrelation, in standard errors."""
    centred = ordered - ordered.mean()
    products = centred[1:] * centred[:-1]
    return float(products.sum() / (math.sqrt(products @ products) or 1))


def _grown(job: Job, formula: Formula, sizes: Sizes, asking: dict[Spline, tuple[int, int]]) -> Sizes:
    """Larger sizes for the splines that ask, given the most and the partners of each, within the limit."""
    for pace in (1.0, 0.6, 0.3):
        larger = sizes | {
            b: min(most, round(sizes[b] * 2 ** (pace / count**0.7)))
            for b, (most, count) in asking.items()
            if sizes[b] < most
        }
        if count_coefficients(_sized(formula, larger), job.survey) <= MOST_COEFFICIENTS:
            return larger
    return sizes


def _warn_if_unresolved(splines: list[Basis]) -> None:
    for spline in splines:
        warn(
            f"{spline} tried up to k={MOST_SIZE}, and the residuals still show a pattern along "
            f"{spline.inputs[0]}. If that is signal, give a larger k or add a Fourier term; if it is correlated "
            "noise, give a small k."
        )
