"""How many standard errors wide a band must be to hold the whole curve."""

from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.data.batch import Batch
from basisfit.result.bands import quantile
from basisfit.result.curve import Curve, defined_rows
from basisfit.result.domain import Domain
from basisfit.result.estimate import Estimate
from basisfit.result.functionals import Errors, Functional, errors
from basisfit.result.kernel_gaps import Gap

#: The curve is held at so many points for each coefficient, within these limits.
POINTS_EACH, LEAST_POINTS, MOST_POINTS = 8, 500, 4_000
DRAWS = 4_000


def simultaneous_quantile(estimate: Estimate, level: float, asked: Batch) -> float:
    """The quantile of the largest standardised error over the data's domain and the rows `asked` for.

    The errors are a random length times a random direction. Only directions are drawn, since the length's
    distribution is known (Genz and Bretz 2002), so few draws serve for any level.
    """
    from scipy.optimize import brentq
    from scipy.special import chdtrc, fdtrc

    pointwise, dof, domain = quantile(estimate, level), estimate.posterior().dof, Domain.of(estimate)
    if not estimate.recipe.inputs or np.isnan(pointwise):
        return pointwise
    count = int(np.clip(POINTS_EACH * estimate.width, LEAST_POINTS, MOST_POINTS))
    rows = domain.rows(domain.scattered(count if len(domain.columns) < 2 else MOST_POINTS))
    batches = [rows[np.flatnonzero(defined_rows(rows))], asked]
    coordinates, unspanned = zip(*(_errors(estimate, batch) for batch in batches if batch.size), strict=True)
    peaks, rank = _peaks(np.hstack(coordinates), np.concatenate(unspanned))

    def missed(width: float) -> float:
        squares = (width / peaks) ** 2
        tails = chdtrc(rank, squares) if np.isinf(dof) else fdtrc(rank, dof, squares / rank)
        return float(tails.mean()) - (1 - level)

    if not peaks.any() or missed(pointwise) <= 0:
        return pointwise
    widest = 2 * pointwise
    while missed(widest) > 0:
        widest *= 2
    return estimate.posterior().band * float(brentq(missed, pointwise, widest, xtol=1e-6))


def _errors(estimate: Estimate, rows: Batch) -> Errors:
    """In independent coordinates, of which each function of a flat gap is one."""
    posterior = estimate.posterior().folded
    flat = [gap.multipliers(rows) for gap in posterior.gaps if isinstance(gap, Gap) and gap.is_flat]
    rest = replace(posterior, gaps=tuple(gap for gap in posterior.gaps if not gap.is_flat))
    coordinates, unspanned = errors([Functional.at(Curve(estimate), rows)], rest)
    return Errors(np.vstack([posterior.inflated(coordinates), *flat]), unspanned)


def _peaks(coordinates: Matrix, unspanned: Vector) -> tuple[Vector, int]:
    """For each direction, the largest standardised error at any point; and how many dimensions they have."""
    sizes = np.sqrt(np.einsum("ij,ij->j", coordinates, coordinates) + unspanned)
    usable = sizes > 1e-9 * np.nanmax(sizes, initial=0)  # Where the curve is pinned, only rounding is left.
    units, own = coordinates[:, usable] / sizes[usable], np.sqrt(unspanned[usable]) / sizes[usable]
    # A kernel's gap counts as independent at each point where it matters, which errs on the wide side.
    rough = np.flatnonzero(own > 0.1)
    random, rank, peaks = np.random.default_rng(0), len(units) + len(rough), np.zeros(DRAWS)
    for draws in spans(DRAWS, 250) if rank else ():
        directions = random.standard_normal((draws.stop - draws.start, rank))
        values = directions[:, : len(units)] @ units
        values[:, rough] += directions[:, len(units) :] * own[rough]
        peaks[draws] = np.abs(values).max(axis=1, initial=0) / np.linalg.norm(directions, axis=1)
    return peaks, rank
