"""One more product, from the best of several starts. Each kind of start finds products that the others cannot."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.threads import ordered_map
from basisfit.solve.lowrank import loops, prior
from basisfit.solve.lowrank.alternation import Alternation, Products, normalised
from basisfit.solve.lowrank.problem import Problem

#: A product of curves that change sign is sought in this many sets of these many inputs, by so many sweeps.
SPARSE_STARTS, SPARSE_COUNTS, SPARSE_SWEEPS = 14, (2, 3, 4, 5, 6, 8, 11), 4
#: The modes that a start and the screening of inputs look at.
LOW_MODES = 5
#: Each start gets this many sweeps, the best two that many more, and the best of all up to so many.
MILD_SWEEPS, TRIAL_SWEEPS, MOST_SWEEPS = 4, 3, 60
#: In spreads of the response. What the inputs of such a product do together is that much less than what they add.
ADDITIVE_AMPLITUDE = 100.0
#: Its start from straight lines needs so many rows for each, and gives each the information of this share of a row.
ROWS_A_LINE, DAMPING = 1.5, 1e-4
#: With fewer rows, and fewer values of the inputs, threads would only wait for each other's Python.
THREADED_ROWS, THREADED_ENTRIES = 5_000, 40_000


def one_more(problem: Problem, state: Products, seed: int) -> Products:
    """The best that is found of one rank higher. It is given up once it cannot gain on the `state`."""

    def tried(start: Products) -> Alternation:
        return Alternation(problem, start).swept(MILD_SWEEPS, adapting=1)

    def onward(trial: Alternation) -> Alternation:
        return trial.swept(TRIAL_SWEEPS, adapting=TRIAL_SWEEPS)

    each = ordered_map if problem.n >= min(THREADED_ROWS, THREADED_ENTRIES / problem.shape[0]) else map
    trials = sorted(
        each(tried, _starts(problem, state, np.random.default_rng([seed, state.rank]))), key=_score
    )
    return min(each(onward, trials[:2]), key=_score).settle(MOST_SWEEPS, state.score)


def additive(problem: Problem, none: Products) -> Products:
    """One large product of curves near 1, which is all but their sum. No sweep grows to it from another start.

    It starts flat, and from the best straight lines, since sweeps are slow to tell related inputs apart.
    """
    inputs, amplitude = problem.inputs, ADDITIVE_AMPLITUDE * np.sqrt(none.noise)
    flat = _random(problem, np.random.default_rng(0), 0.0, amplitude, none.noise)
    starts = [flat := replace(flat, variances=flat.variances / ADDITIVE_AMPLITUDE**2)]
    straight = np.arange(problem.shape[1]) < np.where(inputs.ordered, 2, inputs.sizes)[:, None]
    straight[:, 0] = False
    if ROWS_A_LINE * (count := straight.sum()) <= problem.n:
        lines = np.vstack([inputs.at(j, slice(None))[np.flatnonzero(own)] for j, own in enumerate(straight)])
        curves = flat.curves.copy()
        slopes = problem.amplitudes(lines, np.full(count, DAMPING * problem.weights.mean()))
        curves[0, straight] = slopes / amplitude
        noise = problem.variance(float(problem.squares(slopes @ lines).sum()), count)
        starts.append(
            replace(flat, curves=normalised(curves), noise=max(noise, none.noise / ADDITIVE_AMPLITUDE**2))
        )
    trials = (
        Alternation(problem, each).swept(MILD_SWEEPS + TRIAL_SWEEPS, TRIAL_SWEEPS + 1) for each in starts
    )
    return min(trials, key=_score).settle(MOST_SWEEPS, none.score)


def _score(trial: Alternation) -> float:
    return trial.state.score


def _starts(problem: Problem, state: Products, rng: np.random.Generator) -> Iterator[Products]:
    """These products and one more, each with a prior mild enough for a faint pattern to grow."""
    residuals = problem.residuals(problem.total(state.curves, state.amplitudes))
    rest, count = replace(problem, y=residuals), problem.shape[0]
    spread = np.sqrt(np.average(residuals**2, weights=problem.weights))
    # Curves near 1, whose product shows in each input's own effect.
    for sign in (1, -1):
        yield state.beside(_random(rest, rng, 0.1 / count, sign * spread, state.noise))
    # Two products that are alike look like one between them, and leave no such effects.
    if state.rank:
        largest = np.arange(state.rank) == np.abs(state.amplitudes * state.edf.any(axis=1)).argmax()
        one, noise = state.only(largest), _random(rest, rng, 0.3 / count, 0.0, state.noise)
        apart = noise.curves * (np.arange(noise.curves.shape[2]) > 0)
        halves = [
            replace(
                one,
                curves=normalised(one.curves + sign * apart),
                amplitudes=one.amplitudes / 2,
                variances=np.maximum(one.variances, noise.variances),
            )
            for sign in (1, -1)
        ]
        yield state.only(~largest).beside(halves[0]).beside(halves[1])
    if count > 1:
        yield state.beside(_sparse(rest, rng, state.noise))


def _random(
    problem: Problem, rng: np.random.Generator, size: float, amplitude: float, noise: float
) -> Products:
    """One product, whose curves stray from 1 with about this variance."""
    (count, modes), inputs = problem.shape, problem.inputs
    variances = prior.mild(inputs.ordered, modes - 1, 1.0) * (np.arange(1, modes) < inputs.sizes[:, None])
    variances /= np.maximum(variances.sum(axis=1, keepdims=True), 1)
    curves = np.column_stack([np.ones(count), rng.normal(size=variances.shape) * np.sqrt(size * variances)])
    variances = np.maximum(variances * max(size, 1 / count), 1e-12)
    return Products(
        normalised(curves[None]), np.array([amplitude]), variances[None], noise, np.ones((1, count))
    )


def _sparse(problem: Problem, rng: np.random.Generator, noise: float) -> Products:
    """Curves that change sign leave no input an effect of its own, but the size of the residuals follows them."""
    order, trials = _by_promise(problem), []
    largest = np.argsort(problem.weights * problem.y**2)[-2 * SPARSE_STARTS :]
    for attempt in range(SPARSE_STARTS):
        count = min(SPARSE_COUNTS[attempt % len(SPARSE_COUNTS)], len(order))
        pool = order[: count if attempt < len(SPARSE_COUNTS) else count + 3]
        chosen = rng.choice(pool, count, replace=False)
        few = problem.of_inputs(chosen)
        start, row = _random(few, rng, 3.0, np.sqrt(noise), noise), rng.choice(largest)
        if attempt % 3:  # A bump about a row with a large residual overlaps the product that made that.
            for j, (curve, variances) in enumerate(zip(start.curves[0], start.variances[0], strict=True)):
                curve[:] = few.inputs.at(j, row)[: len(curve)] * np.append(1, variances / variances.max())
            start = replace(start, curves=normalised(start.curves))
        trials.append((Alternation(few, start).swept(SPARSE_SWEEPS, adapting=1).state, chosen))
    found, chosen = min(trials, key=lambda each: each[0].score)
    whole = _random(problem, rng, 0.0, float(found.amplitudes[0]), noise)
    modes = found.curves.shape[2]
    whole.curves[:, chosen] = np.pad(found.curves, ((0, 0), (0, 0), (0, whole.curves.shape[2] - modes)))
    whole.variances[:, chosen, : modes - 1] = np.maximum(
        found.variances, whole.variances[:, chosen, : modes - 1]
    )
    return whole


def _by_promise(problem: Problem) -> Indices:
    """The inputs that vary, by how much the residuals and their size depend on each."""
    white = problem.y * np.sqrt(problem.weights)
    signals = np.array([_standardised(white), _standardised(np.sqrt(np.abs(white)))])
    inputs, ones, scores = problem.inputs, np.ones(problem.n), []
    rests = np.vstack([ones, signals])
    for j, size in enumerate(inputs.sizes.tolist()):
        gram, side = loops.normal_equations(inputs, j, rests, ones, ones)
        low = slice(1, LOW_MODES if inputs.ordered[j] else size)
        sums: Matrix = side.reshape(3, -1)[1:, low]
        squares = np.sum(sums**2 / (gram.diagonal()[:size][low] + 1e-300))
        scores.append((squares - sums.size) / np.sqrt(sums.size) if sums.size else -np.inf)
    return np.argsort(scores)[::-1][: max(1, np.count_nonzero(np.isfinite(scores)))]


def _standardised(values: Vector) -> Vector:
    return (values - values.mean()) / (values.std() or 1.0)
