"""Adding one product at a time, for as long as the evidence rises and the rows are predicted better."""

import math
from functools import cache

import numpy as np

from basisfit.search.growth import grow
from basisfit.solve.lowrank.alternation import AMPLITUDE_COST, Alternation, Products
from basisfit.solve.lowrank.left_out import left_out
from basisfit.solve.lowrank.problem import Problem
from basisfit.solve.lowrank.starts import additive, one_more

MOST_CHOSEN_RANK, LAST_SWEEPS = 12, 100
#: A product must lower −2 log evidence by the first, since it is the best of many starts, and by the second a row.
LEAST_GAIN, LEAST_GAIN_PER_ROW = 6.0, 0.005
#: Up to this many values of the inputs times the products so far, one that does not is sought once more.
RETRIED_ENTRIES = 200_000
#: On up to so many rows, products must also predict rows that are left out. Growth ends once so many in turn do not.
CHECKED_ROWS, PATIENCE = 5_000, 2
#: Against the evidence, an additive start must lower their squared error by this factor.
CLEARLY = 1.15
#: Products that have this many times its error, and gain too slowly to reach its evidence, are given up.
FAR_WORSE = 2.0


def settled(problem: Problem, start: Products) -> Products:
    return Alternation(problem, start).settle(LAST_SWEEPS, patience=4)


def grown(problem: Problem, first: Products, rank: int | None) -> tuple[Products, float]:
    """The products, and the doubt that the one which was turned down leaves, as `Products.doubt`.

    Up to a `rank` that is given, a product need only gain. That takes the path of a choice, and so refits one.
    """
    if problem.inputs.sizes.max() == 1 or not (problem.weights * problem.y).any():
        return first, 0.0
    least = max(LEAST_GAIN, LEAST_GAIN_PER_ROW * problem.n)

    @cache
    def error(state: Products) -> float:
        return float(np.sum(left_out(problem, state) ** 2)) if problem.n <= CHECKED_ROWS else 0.0

    def gains(latest: Products, before: Products) -> bool:
        return latest.score < before.score - (0 if rank else least) and not _is_spike(problem, latest, before)

    def path(start: Products, other: Products | None = None) -> tuple[Products, float]:
        trials = [start]

        def larger(latest: Products, best: Products) -> Products | None:
            added = start.rank + len(trials) - 1
            if added >= (rank or MOST_CHOSEN_RANK) or len(trials) > trials.index(best) + PATIENCE:
                return None
            if other is not None and _is_far_behind(trials, other) and FAR_WORSE * error(other) < error(best):
                return None
            fewer = _with_one_constant(latest)
            trial = one_more(problem, fewer, seed := 2 * (added - fewer.rank))
            if (
                trial.score > latest.score - least
                and problem.inputs.cells.size * max(fewer.rank, 1) <= RETRIED_ENTRIES
            ):
                trial = min(trial, one_more(problem, fewer, seed + 1), key=lambda each: each.score)
            trials.append(trial)
            return trial if gains(trial, latest) else None

        best = grow(start, larger, lambda latest, best: error(latest) <= error(best))
        rival = trials[min(trials.index(best) + 1, len(trials) - 1)]
        return best, _doubt(problem, best, rival)

    plain = additive(problem, first) if not first.rank and problem.n <= CHECKED_ROWS else None
    plain = plain if plain is not None and gains(plain, first) else None
    best, doubt = path(first, plain)
    if plain is not None and error(plain) * (1 if plain.score < best.score else CLEARLY) < error(best):
        best, doubt = path(plain)
    # Two products that are all but constant can trade places as they settle, and lose what they had found.
    last = best if best is first else settled(problem, best)
    return last if last.score < best.score + least else best, doubt


def _with_one_constant(state: Products) -> Products:
    """A new product may stay constant, and gain only by the sweeps that it gave the others. It would slow the next."""
    kept = state.varying
    if not kept.all():
        kept[np.abs(state.amplitudes * ~kept).argmax()] = True
    return state.only(kept)


def _is_far_behind(trials: list[Products], other: Products) -> bool:
    """Whether the ranks that are left would not reach its score, if each gained as much as either of the last two."""
    if len(trials) < 3:
        return False
    gain, latest = -np.diff([each.score for each in trials[-3:]]).min(), trials[-1]
    return bool(latest.score - (MOST_CHOSEN_RANK - trials[0].rank - len(trials) + 1) * gain > other.score)


def _is_spike(problem: Problem, larger: Products, smaller: Products) -> bool:
    """A product can peak on a few wild rows. Without those it then gains no more than chance gives it."""
    before, after = (
        problem.squares(problem.total(each.curves, each.amplitudes)) for each in (smaller, larger)
    )
    added = max(float(larger.edf.sum() - smaller.edf.sum()), 1.0)
    usual = np.argsort(before)[: -math.ceil(min(added + problem.n / 100, problem.n / 20))]
    return bool(after[usual].sum() > before[usual].sum() * math.exp(-2 * added / problem.n))


def _doubt(problem: Problem, best: Products, rival: Products) -> float:
    apart = problem.total(rival.curves, rival.amplitudes) - problem.total(best.curves, best.amplitudes)
    squares = float(problem.weights @ (apart - problem.explained(apart)) ** 2) / best.noise
    chance = (1 - math.tanh(max(rival.score - best.score - AMPLITUDE_COST, -LEAST_GAIN) / 4)) / 2
    return chance * (squares + max(0.0, rival.edf.sum() + rival.doubt - best.edf.sum() - best.doubt))
