"""A family's random effects at their likeliest values, given the other terms and the variances.

Scoring leaves each at its mean. The mean of an effect on the link's scale predicts too few events where a level has
seen few, and its mode predicts nearly as many as are to be expected.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.accumulate.engine import Engine
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch, RowValues
from basisfit.loop.inference import Inference
from basisfit.loop.reweighting.scoring import Round, Scoring
from basisfit.loop.systems.direct import Direct
from basisfit.noise.families import Family

#: The terms take turns at a step of scoring, so many times or until no effect moves by the second number.
MOST_SWEEPS, STILL = 12, 2e-3


def at_modes(scoring: Scoring, last: Round, inference: Inference) -> tuple[Round, Inference]:
    """The points of `through=` would not survive the move, and leave the means."""
    solved, blur = last.fitted.solved, last.blur
    if blur is None or not isinstance(solved, Direct) or scoring.job.points is not None:
        return last, inference
    learned, moves = solved.learned, np.zeros(len(inference.theta))
    spans = [learned.design.span_of(learned.penalties[index].term) for index in learned.random_penalties]
    terms = sorted(zip(spans, blur.engines, strict=True), key=lambda each: each[0].start - each[0].stop)

    def moved() -> Round:
        parts = [last.curve, *(engine.curve(moves[span].copy()) for span, engine in terms)]
        curve = partial(_total, parts)
        return replace(last, curve=curve, eta=curve(scoring.sample))

    for _ in range(MOST_SWEEPS):
        before = moves.copy()
        for span, engine in terms:
            scores, weights = scoring.summed(
                moved(), partial(_level_sums, last.family, engine), rows=len(moves)
            )
            pull = solved.shrink[span] * (solved.solution.theta[span] + moves[span])
            moves[span] += ((scores - pull) / (weights + solved.shrink[span] + 1e-290)).clip(-1, 1)
        if np.abs(moves - before).max() < STILL:
            break
    coef = inference.coef + learned.textbook(moves)
    return moved(), replace(inference, theta=inference.theta + moves, coef=coef)


def _total(parts: list[RowValues], batch: Batch) -> Vector:
    return np.asarray(sum(part(batch) for part in parts))


def _level_sums(family: Family, engine: Engine, batch: Batch, eta: Vector) -> Matrix:
    """Each level's score, and the larger of its expected and observed information, so that no step overshoots."""
    residuals, weights = family.working(batch.y, eta)
    scores, own = residuals * weights, engine.curve(np.ones(engine.design.size))(batch)
    if not family.is_canonical:
        weights = np.maximum(weights, (scores - np.multiply(*family.working(batch.y, eta + 1e-5))) / 1e-5)
    return np.array([engine.project(batch, batch.weighted(each)) for each in (scores, weights * own)])
