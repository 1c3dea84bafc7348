"""Choosing k: each spline whose size is not given grows until the data stop asking for more."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Indices, Vector
from basisfit.data.batch import Batch
from basisfit.errors import warn
from basisfit.loop.job import Job
from basisfit.loop.systems.direct import Direct
from basisfit.model.terms import Formula
from basisfit.search.growth import grow
from basisfit.search.ladder import FEWEST, MOST_COEFFICIENTS, QUICK_COEFFICIENTS, Ladder, Sizes, with_sizes
from basisfit.search.noise.screen import likeness
from basisfit.search.noise.suspects import is_noise_along

#: A spline is crowded if it uses more than the first share of its functions, and far too small at the second.
CROWDED, SATURATED = 0.45, 0.8
#: Residuals show a pattern if neighbours correlate by this many standard errors, and deserve a warning at
#: this correlation.
PATTERNED, STRONG_CORRELATION = 4, 0.3
#: A larger basis must raise twice the log likelihood by this much.
LEAST_GAIN = 1.0

#: Fits a formula whose sizes are all given, from a guess at the weights of its penalties.
FormulaSolver = Callable[[Job, Formula, Vector | None], Direct]


def grow_splines(job: Job, formula: Formula, solve: FormulaSolver) -> Direct:
    ladder = Ladder(job, formula)
    if not ladder.rooms:
        return solve(job, formula, None)
    held_back: set[str] = set()
    order_of = cache(partial(order_along, job.survey.sample))

    def larger(latest: tuple[Sizes, Direct], best: tuple[Sizes, Direct]) -> tuple[Sizes, Direct] | None:
        sizes, solved = latest
        if solved.smoothing is None or solved.is_exact:
            return None
        # A basis far too small cannot tell the signal from noise, so the residuals get a say as well.
        residuals = _residuals(job, solved)
        alike = {basis: likeness(residuals[order_of(basis)]) for basis in sizes}
        patterned = {basis for basis, errors in alike.items() if errors > PATTERNED}
        noisy = {basis for basis in patterned if is_noise_along(job, solved, basis.inputs[0])}
        held_back.update(basis.inputs[0].text for basis in noisy)
        used = _used(solved, sizes) if latest is best else dict.fromkeys(sizes, 0.0)
        asking = (patterned - noisy) | {basis for basis, share in used.items() if share > CROWDED}
        asking -= noisy if job.noise is None else set()
        grown = _grown(
            ladder, sizes, {basis: (alike[basis], used[basis]) for basis in sizes if basis in asking}
        )
        if grown != sizes:
            return grown, solve(job, with_sizes(formula, grown), solved.smoothing.weights)
        for basis, room in ladder.rooms.items():
            strong = alike[basis] > STRONG_CORRELATION * math.sqrt(job.survey.sample.size)
            if strong and basis not in noisy and room.limited and sizes[basis] == room.most:
                _warn_unresolved(basis, room.most)
        return None

    sizes = ladder.first()
    first = sizes, solve(job, with_sizes(formula, sizes), None)
    _, solved = grow(first, larger, lambda latest, best: improves(latest[1], best[1], LEAST_GAIN))
    return solved.holding_back(held_back)


def _grown(ladder: Ladder, sizes: Sizes, asking: dict[Basis, tuple[float, float]]) -> Sizes:
    """Given, for each spline that asks, the likeness of the residuals along it and the share of it that is used."""
    if not asking:
        return sizes
    neediest = max(asking, key=asking.__getitem__)
    alike, used = asking[neediest][0], max(share for _, share in asking.values())
    pressing, supported = (
        alike > 2 * PATTERNED or used > SATURATED,
        max(ladder.job.survey.n, QUICK_COEFFICIENTS),
    )
    grown = ladder.after(sizes, asking, pressing=pressing)
    # A function for each row can pass through them all, so only a pattern is a reason for more. Under a noise model
    # the residuals have one at any size.
    if ladder.count(grown) > supported:
        patterned = [basis for basis in asking if asking[basis][0] > PATTERNED and ladder.job.noise is None]
        grown = ladder.after(
            sizes, patterned or asking, MOST_COEFFICIENTS if patterned else supported, pressing
        )
    # A product of many has no room for all to grow, and each is crowded while it has no knots.
    is_stuck = grown == sizes and min(sizes[basis] for basis in asking) <= FEWEST
    return ladder.after(sizes, [neediest], supported) if is_stuck and alike > PATTERNED / 2 else grown


def improves(solved: Direct, rival: Direct, margin: float = 0.0) -> bool:
    """Whether it has the higher restricted likelihood, or under a noise model, makes use of its extra functions."""
    if solved.problem.meat is not None:  # Each size then has the likelihood of sums of its own.
        return solved.smooth_edf() > 1.05 * rival.smooth_edf() + margin / 2
    return bool(
        solved.smoothing and rival.smoothing and solved.smoothing.score < rival.smoothing.score - margin
    )


def _used(solved: Direct, sizes: Sizes) -> dict[Basis, float]:
    """The share of each spline's functions that the penalty has not put to rest, in the curve that keeps most."""
    learned, used = solved.learned, dict.fromkeys(sizes, 0.0)
    margins = {learned.margin(basis.sized(size)): basis for basis, size in sizes.items()}
    for piece, span in learned.design.placed():
        edf = solved.solution.edf[span].reshape(piece.shape)
        for axis, margin in enumerate(piece.margins):
            if margin in margins and edf.size and learned.is_penalised(piece.term):
                along = np.moveaxis(edf, axis, 0).reshape(piece.shape[axis], -1)
                used[margins[margin]] = max(used[margins[margin]], along.mean(axis=0).max())
    return used


def _residuals(job: Job, solved: Direct) -> Vector:
    """Of the sample, centred and without their extremes."""
    sample = job.survey.sample
    residuals = (sample.y - solved.curve(sample.size)(sample)) * sample.root_weights
    if solved.robust is not None:  # Outliers may be many, and would drown the pattern.
        residuals = residuals.clip(-2 * solved.robust.found.scale, 2 * solved.robust.found.scale)
    if not job.survey.counts:  # The largest of those may be all the events that there are.
        residuals = residuals.clip(*np.quantile(residuals, [0.01, 0.99]))
    return residuals - residuals.mean()


def order_along(batch: Batch, spline: Basis) -> Indices:
    """The rows by the spline's input, or its place in the cycle. Tied x must not keep the order of the file."""
    x, period = batch.values[spline.inputs[0].text], spline.details()["period"]
    x = np.mod(x, period) if period else x
    if np.diff(x[order := x.argsort()]).all():
        return order
    shuffled = np.random.default_rng(0).permutation(batch.size)
    return shuffled[np.argsort(x[shuffled], kind="stable")]


def _warn_unresolved(spline: Basis, size: int) -> None:
    warn(
        f"{spline} tried up to k={size}, and the residuals still show a pattern along {spline.inputs[0]}. Give a "
        f'larger k or add a Fourier term; or if that is correlated noise, give noise="serial({spline.inputs[0]})".'
    )
