"""Choosing k: each spline whose size is not given grows until the data stop asking for more."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Indices, Vector
from basisfit.data.batch import Batch
from basisfit.errors import warn
from basisfit.loop.job import Job
from basisfit.loop.systems.direct import Direct
from basisfit.model.learning import count_dense, count_levels
from basisfit.model.terms import Formula
from basisfit.search.growth import grow, growing
from basisfit.search.noise.screen import likeness
from basisfit.search.noise.suspects import is_noise_along

#: Growth stops at this many coefficients, where choosing the smoothness takes some seconds.
MOST_COEFFICIENTS = 1_700
#: Beyond this share of that, a step takes a good part of the time of the last.
NEAR_LIMIT = 0.65
#: Or sooner beside very many levels, each of which has a sum for each coefficient.
MOST_LEVEL_SUMS = 50_000_000
#: With up to this many, choosing the smoothness is quick however few the rows.
QUICK_COEFFICIENTS = 250
#: The first size of a margin, where its product has two or more splines.
FIRST_SIZES = {2: 10, 3: 5}
#: A spline is crowded if it uses more than the first share of its functions, and far too small at the second.
CROWDED, SATURATED = 0.45, 0.8
#: Residuals show a pattern if neighbours correlate by this many standard errors, and deserve a warning at
#: this correlation.
PATTERNED, STRONG_CORRELATION = 4, 0.3
#: A larger basis must raise twice the log likelihood by this much.
LEAST_GAIN = 1.0

Sizes = dict[Basis, int]
#: Fits a formula whose sizes are all given, from a guess at the weights of its penalties.
FormulaSolver = Callable[[Job, Formula, Vector | None], Direct]


class _Room(NamedTuple):
    least: int
    first: int
    most: int
    #: `most` is the limit on any such basis, not what these rows allow.
    limited: bool
    #: The most smooths in any one of its terms.
    partners: int


def grow_splines(job: Job, formula: Formula, solve: FormulaSolver) -> Direct:
    rooms = {basis: _room(job, formula, basis) for basis in growing(formula)}
    if not rooms:
        return solve(job, formula, None)
    held_back: set[str] = set()
    order_of = cache(partial(order_along, job.survey.sample))

    def larger(latest: tuple[Sizes, Direct], best: tuple[Sizes, Direct]) -> tuple[Sizes, Direct] | None:
        sizes, solved = latest
        if solved.smoothing is None or solved.is_exact:
            return None
        # A basis far too small cannot tell the signal from noise, so the residuals get a say as well.
        alike = _likeness_along(job, solved, {basis: order_of(basis) for basis in rooms})
        patterned = {basis for basis, errors in alike.items() if errors > PATTERNED}
        noisy = {basis for basis in patterned if is_noise_along(job, solved, basis.inputs[0])}
        held_back.update(basis.inputs[0].text for basis in noisy)
        used = _used(solved, sizes) if latest is best else {}
        asking = (patterned - noisy) | {basis for basis, share in used.items() if share > CROWDED}
        asking -= noisy if job.noise is None else set()
        pressing = any(alike[basis] > 2 * PATTERNED or used.get(basis, 0) > SATURATED for basis in asking)
        grown = _grown(
            job, formula, sizes, {basis: rooms[basis] for basis in rooms if basis in asking}, pressing
        )
        if grown != sizes:
            return grown, solve(job, with_sizes(formula, grown), solved.smoothing.weights)
        for basis, room in rooms.items():
            strong = alike[basis] > STRONG_CORRELATION * math.sqrt(job.survey.sample.size)
            if strong and basis not in noisy and room.limited and sizes[basis] == room.most:
                _warn_unresolved(basis, room.most)
        return None

    sizes = _first_sizes(job, formula, rooms)
    first = sizes, solve(job, with_sizes(formula, sizes), None)
    _, solved = grow(first, larger, lambda latest, best: improves(latest[1], best[1], LEAST_GAIN))
    return solved.holding_back(held_back)


def _first_sizes(job: Job, formula: Formula, rooms: dict[Basis, _Room]) -> Sizes:
    """Many splines on few rows start smaller, as the rows cannot pay for all those functions."""
    sizes = {basis: room.first for basis, room in rooms.items()}
    for cap in (10, 6, 4) if len(rooms) > 1 else ():
        if count_dense(with_sizes(formula, sizes), job.survey) <= max(job.survey.n, QUICK_COEFFICIENTS):
            break
        sizes = {basis: min(size, max(cap, rooms[basis].least)) for basis, size in sizes.items()}
    return sizes


def improves(solved: Direct, rival: Direct, margin: float = 0.0) -> bool:
    """Whether it has the higher restricted likelihood, or under a noise model, makes use of its extra functions."""
    if solved.problem.meat is not None:  # Each size then has the likelihood of sums of its own.
        return solved.smooth_edf() > 1.05 * rival.smooth_edf() + margin / 2
    return bool(
        solved.smoothing and rival.smoothing and solved.smoothing.score < rival.smoothing.score - margin
    )


def _room(job: Job, formula: Formula, basis: Basis) -> _Room:
    how = basis.sizing()
    assert how is not None
    terms = [term for term in formula.terms if basis in [each.bare() for each in term]]
    partners = max(sum(each.smooth and not each.joint for each in term) for term in terms)
    # Given a function for each row, REML often interpolates, and leaves nothing from which to tell the noise.
    spare = any(each.smooth and not each.joint and each.weight() is None for each in formula.bases())
    most = min(how.last, basis.most_size(job.survey), job.survey.n - spare)
    first = how.first if partners == 1 else FIRST_SIZES.get(partners, 4)
    return _Room(how.least, max(how.least, min(first, most)), most, most == how.last, partners)


def with_sizes(formula: Formula, sizes: Sizes) -> Formula:
    return formula.mapped(lambda basis: basis.sized(sizes[basis.bare()]) if basis.bare() in sizes else basis)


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


def _likeness_along(job: Job, solved: Direct, orders: dict[Basis, Indices]) -> dict[Basis, float]:
    """How alike neighbouring residuals are along each spline's input."""
    sample = job.survey.sample
    residuals = (sample.y - solved.curve(sample.size)(sample)) * sample.root_weights
    if solved.robust is not None:  # Outliers may be many, and would drown the pattern.
        residuals = residuals.clip(-2 * solved.robust.found.scale, 2 * solved.robust.found.scale)
    if not job.survey.counts:  # The largest of those may be all the events that there are.
        residuals = residuals.clip(*np.quantile(residuals, [0.01, 0.99]))
    residuals = residuals - residuals.mean()
    return {basis: likeness(residuals[order]) for basis, order in orders.items()}


def order_along(batch: Batch, spline: Basis) -> Indices:
    """The rows by the spline's input, or its place in the cycle. Tied x must not keep the order of the file."""
    x, period = batch.values[spline.inputs[0].text], spline.details()["period"]
    x = np.mod(x, period) if period else x
    if np.diff(x[order := x.argsort()]).all():
        return order
    shuffled = np.random.default_rng(0).permutation(batch.size)
    return shuffled[np.argsort(x[shuffled], kind="stable")]


def sizes_in_turn(job: Job, spline: Basis) -> list[int]:
    """Those that the formula's only growing spline would try, if it never stopped asking."""
    room = _room(job, job.formula, spline)
    sizes = [room.first]
    while (larger := _grown(job, job.formula, {spline: sizes[-1]}, {spline: room})[spline]) > sizes[-1]:
        sizes.append(larger)
    return sizes


def _grown(
    job: Job, formula: Formula, sizes: Sizes, asking: dict[Basis, _Room], pressing: bool = False
) -> Sizes:
    """Larger sizes for the splines that ask, within the limit.

    Steps near the limit are the slowest and gain the least. So where the need is `pressing`, they are taken as one.
    """
    levels = count_levels(formula, job.survey) if job.survey.levels else 0
    most = min(MOST_COEFFICIENTS, max(MOST_LEVEL_SUMS // (levels or 1), 100))

    def count(sizes: Sizes) -> int:
        return count_dense(with_sizes(formula, sizes), job.survey)

    def after(sizes: Sizes) -> Sizes:
        for pace in (1.0, 0.6, 0.3):
            larger = sizes | {
                basis: min(room.most, round(sizes[basis] * 2 ** (pace / room.partners**0.7)))
                for basis, room in asking.items()
                if sizes[basis] < room.most
            }
            if count(larger) <= most:
                return larger
        return sizes

    larger = after(sizes)
    if pressing and count(larger) > NEAR_LIMIT * MOST_COEFFICIENTS:
        while (further := after(larger)) != larger:
            larger = further
    return larger


def _warn_unresolved(spline: Basis, size: int) -> None:
    warn(
        f"{spline} tried up to k={size}, and the residuals still show a pattern along {spline.inputs[0]}. Give a "
        f'larger k or add a Fourier term; or if that is correlated noise, give noise="serial({spline.inputs[0]})".'
    )
