"""Choosing k: each spline whose size is not given grows until the data stop asking for more."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.errors import warn
from basisfit.loop.job import Job
from basisfit.loop.systems.direct import Direct
from basisfit.model.terms import Formula
from basisfit.search.growth import grow
from basisfit.search.ladder import CUBIC, LINE, PACES, PARABOLA, Ladder, Sizes, with_sizes
from basisfit.search.noise.screen import likeness
from basisfit.search.noise.suspects import is_noise_along

#: A spline is crowded if it uses more than the first share of its functions, and far too small at the second.
CROWDED, SATURATED = 0.45, 0.8
#: From this size on, a doubling is slow and leaves a margin of a hundred functions even at that share.
FINE, FINE_CROWDED = 300, 0.65
#: Residuals show a pattern if neighbours correlate by this many standard errors, and deserve a warning at
#: this correlation. Few rows cannot reach the first, so that correlation will do from the third number of errors on.
PATTERNED, STRONG_CORRELATION, HINTED = 4, 0.3, 2.5
#: A larger basis must raise twice the log likelihood by this much.
LEAST_GAIN = 1.0
#: It may lose this much instead where the smaller one has a bias that its errors cannot show.
MOST_LOSS = 15.0
#: That is so if it has at least so many functions and uses this share, or if the larger one finds wiggles that it took
#: for noise: twice its degrees of freedom and so many more.
AMPLE, FULL, LEAP = 20, 0.9, 10
#: Noise alone leaves a spline up to about this many degrees of freedom for each of its penalties, and no function
#: that share of its own.
IDLE, SURE = 0.35, 0.9

#: Fits a formula whose sizes are all given, from a guess at the weights of its penalties.
FormulaSolver = Callable[[Job, Formula, Vector | None], Direct]


class Need(NamedTuple):
    #: The likeness of the residuals along a spline, and the share of its functions that is used.
    alike: float
    used: float


def grow_splines(job: Job, formula: Formula, solve: FormulaSolver) -> Direct:
    ladder = Ladder(job, formula)
    if not ladder.rooms:
        return solve(job, formula, None)
    held_back: set[str] = set()
    cut: set[Basis] = set()
    regrown: set[Basis] = set()
    order_of = cache(partial(order_along, job.survey.sample))

    def larger(latest: tuple[Sizes, Direct], best: tuple[Sizes, Direct]) -> tuple[Sizes, Direct] | None:
        sizes, solved = latest
        if solved.smoothing is None or solved.is_exact:
            return None
        # A basis far too small cannot tell the signal from noise, so the residuals get a say as well.
        residuals = _residuals(job, solved) * (not solved.has_copies)  # Copies are alike at any size.
        alike = {basis: likeness(residuals[order_of(basis)]) for basis in sizes}
        patterned = {basis for basis, errors in alike.items() if errors > pattern_bar(len(residuals))}
        noisy = {basis for basis in patterned if is_noise_along(job, solved, basis.inputs[0])}
        held_back.update(basis.inputs[0].text for basis in noisy)
        used = _used(solved, sizes) if latest is best else dict.fromkeys(sizes, 0.0)
        asking = (patterned - noisy) | {
            basis for basis, share in used.items() if share > crowded(sizes[basis])
        }
        asking -= noisy if job.noise is None else set()
        needs = {basis: Need(alike[basis], used[basis]) for basis in sizes if basis in asking}
        grown = _grown(ladder, solved, sizes, needs, patterned | regrown)
        regrown.update(basis for basis in cut if grown[basis] > sizes[basis])
        cut.update(basis for basis in sizes if grown[basis] < sizes[basis])
        if grown != sizes:
            lost = {basis for basis in patterned if used[basis] < CROWDED}
            start = _start(formula, solved, grown, lost)
            return grown, solve(after(job, solved), with_sizes(formula, grown), start)
        for basis, room in ladder.rooms.items():
            strong = alike[basis] > STRONG_CORRELATION * math.sqrt(job.survey.sample.size)
            if strong and basis not in noisy and room.limited and sizes[basis] == room.most:
                _warn_unresolved(basis, room.most)
        return None

    def is_better(latest: tuple[Sizes, Direct], best: tuple[Sizes, Direct]) -> bool:
        (grown, trial), (sizes, solved) = latest, best
        used, then = _used(solved, sizes), _used(trial, grown)
        gains = [
            least_gain(size, used[basis], then[basis] * grown[basis], job.survey.n)
            for basis, size in sizes.items()
            if grown[basis] > size
        ]
        return improves(trial, solved, min(gains, default=LEAST_GAIN))

    sizes = ladder.first()
    first = sizes, solve(job, with_sizes(formula, sizes), None)
    _, solved = grow(first, larger, is_better)
    return solved.holding_back(held_back)


def after(job: Job, solved: Direct) -> Job:
    """For a fit with more knots than this one. Among few rows, QR costs no more than to fail without it again."""
    return replace(job, needs_qr=solved.problem.triangle is not None and job.survey.n <= SAMPLE_ROWS)


def _start(formula: Formula, solved: Direct, sizes: Sizes, lost: set[Basis]) -> Vector:
    """The weights of its penalties, but for those of splines that become lines.

    A spline that `lost` its pattern in the noise has a weight on a plateau, so its simplest terms start afresh.
    """
    assert solved.smoothing is not None
    weights, penalties = solved.smoothing.weights.copy(), solved.learned.penalties
    users = [formula.terms[each.term][each.position].bare() for each in penalties]
    for basis in lost:
        orders = {i: len(formula.terms[penalties[i].term]) for i, user in enumerate(users) if user == basis}
        weights[[i for i, order in orders.items() if order == min(orders.values())]] = 0
    return np.delete(weights, [i for i, user in enumerate(users) if sizes.get(user) == LINE])


def crowded(size: int) -> float:
    return CROWDED if size < FINE else FINE_CROWDED


def pattern_bar(rows: int) -> float:
    return min(PATTERNED, max(HINTED, STRONG_CORRELATION * math.sqrt(rows)))


def least_gain(size: Any, used: Any, edf: Any, rows: int) -> Any:
    """What a spline that has `used` this share of its size must gain by growing to this edf. Each may be an array."""
    biased = (size >= AMPLE) & (used > FULL) | (edf > 2 * used * size + LEAP)
    # With more freedom than that, too little is left from which to tell the noise.
    return np.where(biased & (edf <= rows / 2), -MOST_LOSS, LEAST_GAIN)


def _grown(
    ladder: Ladder, solved: Direct, sizes: Sizes, asking: dict[Basis, Need], kept: set[Basis]
) -> Sizes:
    """Without room for all that ask, the needy grow. They take room from idle splines, bar those that are `kept`."""
    if not asking:
        return sizes
    strong = [basis for basis, need in asking.items() if need.alike > 2 * PATTERNED]
    pressing = bool(strong) or any(need.used > SATURATED for need in asking.values())
    if (grown := ladder.after(sizes, asking, pressing, PACES[:1])) != sizes:
        if len(sizes) == 1 or ladder.job.survey.n <= SAMPLE_ROWS:
            return grown
        # A pass is spared for those that would be crowded again with no more freedom than they have now.
        again = [b for b, need in asking.items() if need.used > 2 * CROWDED and sizes[b] > CUBIC]
        return ladder.after(grown, [b for b in again if grown[b] < FINE], pressing, PACES[:1])
    freedom, smaller = _freedom(solved, sizes), sizes
    needy = _needy(sizes, asking, freedom)
    for cap in (CUBIC, PARABOLA, LINE) if needy else ():
        spare = (basis for basis in freedom if basis not in kept and basis not in needy)
        smaller = ladder.cut(
            smaller, [each for each in spare if _is_idle(freedom[each], sizes[each] - cap)], cap
        )
        if smaller != sizes and (grown := ladder.after(smaller, needy, pressing, PACES[:1])) != smaller:
            return grown
    # Levels or margins that share one fine curve need more coefficients than rows. Under a noise model the residuals
    # have a pattern at any size.
    if strong and ladder.job.noise is None and ladder.is_simple:
        ladder = replace(ladder, beyond_rows=True)
    for start, growing in (smaller, needy), (sizes, asking):
        if (grown := ladder.after(start, growing, pressing)) != start:
            return grown
    return sizes


def _needy(sizes: Sizes, asking: dict[Basis, Need], freedom: dict[Basis, list[Matrix]]) -> list[Basis]:
    """Those with a pattern, or else with too few functions. One without knots is always crowded, so must show more."""
    patterned = [basis for basis, need in asking.items() if need.alike > PATTERNED]
    full = [basis for basis in asking if sizes[basis] > CUBIC or not _is_idle(freedom.get(basis, []), 1)]
    neediest = max(asking, key=asking.__getitem__)
    return patterned or full or [neediest] * (asking[neediest].alike > PATTERNED / 2)


def improves(solved: Direct, rival: Direct, margin: float = 0.0) -> bool:
    """Whether it has the higher restricted likelihood, or under a noise model, makes use of its extra functions."""
    if solved.problem.meat is not None:  # Each size then has the likelihood of sums of its own.
        return solved.smooth_edf() > 1.05 * rival.smooth_edf() + margin / 2
    return bool(
        solved.smoothing and rival.smoothing and solved.smoothing.score < rival.smoothing.score - margin
    )


def _freedom(solved: Direct, sizes: Sizes) -> dict[Basis, list[Matrix]]:
    """For each penalised piece that a spline is in, the edf of (its functions from smooth to rough × its curves)."""
    learned, found = solved.learned, dict[Basis, list[Matrix]]()
    margins = {learned.margin(basis.sized(size)): basis for basis, size in sizes.items() if size > LINE}
    penalised = {penalty.term for penalty in learned.penalties if penalty.weight != 0}
    for piece, span in learned.design.placed():
        edf = solved.solution.edf[span].reshape(piece.shape)
        for axis, margin in enumerate(piece.margins):
            if margin in margins and edf.size and piece.term in penalised:
                along = edf.swapaxes(0, axis).reshape(piece.shape[axis], -1)
                found.setdefault(margins[margin], []).append(along)
    return found


def _used(solved: Direct, sizes: Sizes) -> dict[Basis, float]:
    """The share of each spline's functions that the penalty has not put to rest, in the curve that keeps most."""
    freedom = _freedom(solved, sizes)
    return {
        basis: max((edf.mean(axis=0).max() for edf in freedom.get(basis, [])), default=0.0) for basis in sizes
    }


def _is_idle(freedom: list[Matrix], count: int) -> bool:
    """Whether so many of a spline's roughest functions have no more freedom than noise would give them."""
    lost = [edf[-count:] for edf in freedom if count > 0]
    return all(edf.max() < SURE for edf in lost) and sum(edf.sum() for edf in lost) <= IDLE * len(lost)


def _residuals(job: Job, solved: Direct) -> Vector:
    """Of the sample, centred and without their extremes."""
    sample = job.survey.sample
    residuals = (sample.y - solved.fitted(sample)) * sample.root_weights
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
