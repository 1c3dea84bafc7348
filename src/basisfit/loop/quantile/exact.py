"""The exact optimum on any number of rows, from a bounded number of them (Portnoy and Koenker 1997).

A row far from the curve only pulls, with a force that is fixed while it stays on its side. So the sample gives a
first curve, a pass keeps the rows near that, and their optimum is that of all the rows unless a far one was crossed.
"""

import math
from dataclasses import replace

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.core.arrays import EPSILON, Vector, typical_size
from basisfit.core.threads import blas_for
from basisfit.data.batch import Batch
from basisfit.data.sample import thinned
from basisfit.errors import warn
from basisfit.loop.job import Job
from basisfit.loop.quantile.moves import Moves
from basisfit.loop.quantile.near import Gatherer, Totals
from basisfit.loop.systems.direct import Direct
from basisfit.noise.pinball import Pinball
from basisfit.result.records import QuantileRecord

MOST_ROUNDS, DRAWS = 30, 3
#: The near rows hold about this many numbers at most, with their columns and what the solver keeps for each.
MOST_NUMBERS = 5_000_000
#: The first pass keeps the rows within this many standard errors of the sample's curve.
BAND = 2.0
#: Where few rows are near, the first step is held back by this share of the loss's curvature. Later ones are not.
FIRST_DAMPING = 0.03
#: It ends once the loss is within this share of the least.
ACCURACY = 1e-11


def least_pinball(moves: Moves, sample: Batch) -> tuple[Direct, QuantileRecord]:
    """From the least-squares solution, which keeps its sums and its root."""
    job, plain, pinball = moves.job, moves.plain, moves.pinball
    design, n, costs = plain.learned.design, job.survey.n, pinball.costs(sample)
    null = (
        float(np.quantile(sample.y, pinball.tau, weights=costs, method="inverted_cdf")) * design.has_intercept
    )
    rounding = 1e3 * EPSILON * (typical_size(sample.y) or 1.0)
    most = max(MOST_NUMBERS // (design.size + 25), 10 * design.size)
    draws = np.random.default_rng(0).normal(size=(DRAWS, moves.root.shape[1])) @ moves.root.T
    draws *= math.sqrt(job.survey.total_weight / DRAWS / design.size)
    gatherer = Gatherer(engine_for(design, n), pinball, plain.centre, null, rounding, most, draws)
    with blas_for(design.size):
        theta = on_sample(moves, sample).solution.theta
        if moves.root.size and sample.size < n:
            theta, totals = _on_all_rows(moves, gatherer, sample, theta)
        else:
            totals = gatherer.gather(job.rows, theta, None, -1.0).totals
    loss, null_loss = (max(0.0, float(each)) for each in totals[:2])
    solution = replace(plain.solution, theta=theta)
    solved = replace(plain, solution=solution, method="an interior point on the rows near the curve")
    return solved, QuantileRecord(pinball.tau, pinball.scale, loss, null_loss)


def on_sample(moves: Moves, sample: Batch) -> Direct:
    """The optimum for these rows, each standing for its share of all."""
    job, plain, pinball = moves.job, moves.plain, moves.pinball
    if not moves.root.size:  # Pins have settled every coefficient.
        return plain
    theta, residuals = plain.solution.theta, sample.y - plain.fitted(sample)
    rows = replace(sample, y=residuals, weights=pinball.costs(sample) * (job.survey.n / sample.size))
    # Whatever the sample does not determine stays about where it is.
    damping = 0.0 if sample.size == job.survey.n else 1e-4 * _stiffness(job, pinball, residuals)
    theta = theta + moves.root @ moves.best(theta, rows, damping=damping)
    return replace(plain, solution=replace(plain.solution, theta=theta))


def _stiffness(job: Job, pinball: Pinball, residuals: Vector) -> float:
    """About the curvature of the loss along each move."""
    sample, share = job.survey.sample, min(pinball.tau, 1 - pinball.tau)
    return share * pinball.costs(sample).sum() / sample.full_weights.sum() / (typical_size(residuals) or 1.0)


def _on_all_rows(moves: Moves, gatherer: Gatherer, sample: Batch, theta: Vector) -> tuple[Vector, Totals]:
    job, pinball, size = moves.job, moves.pinball, len(theta)
    n, tau, residuals = job.survey.n, pinball.tau, gatherer.seen(sample, theta, None, 0.0)[0]
    sizes, stiffness = np.abs(residuals), _stiffness(job, pinball, residuals)
    tolerance = (ACCURACY * typical_size(residuals) * min(tau, 1 - tau) + gatherer.rounding / 100) * n
    tolerance *= float(pinball.costs(sample).mean())
    edf, fewest = moves.plain.smooth_edf(), (30 * size + 2_000) / n
    share = 2 * BAND * math.sqrt(tau * (1 - tau) * edf / sample.size)
    # The sample's curve passes through some of its rows, which says nothing of how many others lie near.
    sizes = np.sort(sizes)[min(size, sample.size // 2) :]

    def width(count: int) -> float:
        wanted = min(max(share / 8**count, fewest), gatherer.most / 2 / n, 1.0)
        seen = max(wanted, 50 / len(sizes))
        return float(np.quantile(sizes, seen)) * wanted / seen + 2 * gatherer.rounding

    # Some far rows stand in for all, so that a step beyond the near ones is still about right.
    few, step = gatherer.stand_ins(job.rows, thinned(sample, 20 * size + 1_000), n), None
    found = gatherer.gather(job.rows, theta, step, width(0))
    for count in range(MOST_ROUNDS):
        near = found.near.thinned(gatherer.most)
        residuals, _, close = gatherer.seen(few, theta, step, width(count))
        far = replace(few, y=residuals)[np.flatnonzero(~close)]
        rows = Batch.join([near.standing_for_all(), far])
        slopes, damping = gatherer.slopes(rows.y), stiffness * max(FIRST_DAMPING / 1e3**count, 1e-10)
        z = moves.best(
            theta, rows, found.pull - gatherer.engine.project(rows, rows.weights * slopes), damping
        )
        step = moves.root @ z
        theta, left = theta + step, rows.y - gatherer.engine.curve(step)(rows)
        found = gatherer.gather(job.rows, theta, step, width(count + 1))
        foreseen = (rows.weights * (gatherer.slopes(left) - slopes) * left)[: near.rows.size].sum()
        unforeseen = found.totals.crossed - (foreseen if math.isinf(near.limit) else 0.0)
        blocked = (left[near.rows.size :] / far.y < 1e-6).any()
        if unforeseen + damping * (z @ z) <= tolerance and not blocked:
            break
    else:
        warn(
            f"the fit with quantile={tau:g} did not settle, so it is only near the best. Use a smaller model."
        )
    return theta, found.totals
