"""Adding one product at a time, for as long as the evidence rises."""

import math

import numpy as np

from basisfit.search.growth import grow
from basisfit.solve.lowrank.alternation import AMPLITUDE_COST, Alternation, Products
from basisfit.solve.lowrank.problem import Problem
from basisfit.solve.lowrank.starts import one_more

MOST_CHOSEN_RANK, LAST_SWEEPS = 12, 100
#: A product must lower −2 log evidence by the first, since it is the best of many starts, and by the second a row.
LEAST_GAIN, LEAST_GAIN_PER_ROW = 6.0, 0.005
#: Up to this many values of the inputs, a product that does not is sought once more.
RETRIED_ENTRIES = 200_000


def settled(problem: Problem, start: Products) -> Products:
    return Alternation(problem, start).settle(LAST_SWEEPS, patience=4)


def grown(problem: Problem, first: Products, rank: int | None) -> tuple[Products, float]:
    """The products, and the doubt that the one which was turned down leaves, as `Products.doubt`.

    Up to a `rank` that is given, a product need only gain. That takes the path of a choice, and so refits one.
    """
    least, trials = max(LEAST_GAIN, LEAST_GAIN_PER_ROW * problem.n), [first]

    def larger(latest: Products, best: Products) -> Products | None:
        if latest is not best or best.rank >= (MOST_CHOSEN_RANK if rank is None else rank):
            return None
        trial = one_more(problem, best, 0)
        if trial.score > best.score - least and problem.inputs.cells.size <= RETRIED_ENTRIES:
            trial = min(trial, one_more(problem, best, 1), key=lambda each: each.score)
        trials.append(trial)
        return trial

    def improves(latest: Products, best: Products) -> bool:
        return latest.score < best.score - (0 if rank else least) and not _is_spike(problem, latest, best)

    if problem.inputs.sizes.max() == 1 or not problem.y.any():
        return first, 0.0
    best = grow(first, larger, improves)
    return best if best is first else settled(problem, best), _doubt(problem, best, trials[-1])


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
