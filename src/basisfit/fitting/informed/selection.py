"""select="forward": keeping the few textbook columns that matter."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from basisfit.accumulate.dense import Dense
from basisfit.accumulate.passes import Sums
from basisfit.basis.spline import Spline
from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.errors import BasisfitError
from basisfit.fitting.informed.reweighting import weighted_rows
from basisfit.fitting.informed.through import read_points
from basisfit.fitting.job import Job
from basisfit.fitting.linear import (
    QUICK_QR,
    Solved,
    Subset,
    centre_of,
    plain_columns,
    solve_formula,
    solve_sums,
    summarise,
)
from basisfit.model.learning import Learned, learn
from basisfit.model.terms import Formula
from basisfit.solve.problem import IllConditioned
from basisfit.solve.stepwise import Search, Span

MOST_ROUNDS = 10
#: In the search, a point of through= counts as a row this much longer than all the others together.
PIN_WEIGHT = 1e4


def fit_selected(
    job: Job, formula: Formula, start: Vector | None, complete: Callable[[Job, Solved], Solved]
) -> Solved:
    """The fit on the chosen columns. `complete` refines a least-squares solution, or makes it robust.

    The choice depends on the smoothness and on the robust weights, and they on it, so the two take turns.
    """
    unpinned = replace(job, options=replace(job.options, through=None))
    learned, sums = _summarised(unpinned, formula)
    candidates = _candidates(learned)
    dictionary, points = _dictionary(learned, candidates), read_points(job)
    pins = None if points is None else points.pins(learned, centre_of(job, learned))

    def fitted(job: Job, chosen: tuple[int, ...]) -> Solved:
        nonlocal sums
        subset = _subset(candidates, dictionary, chosen)
        with suppress(IllConditioned):
            return complete(job, solve_sums(job, learned, sums, start, subset=subset))
        sums = summarise(job, learned, by_qr=True)
        return complete(job, solve_sums(job, learned, sums, start, subset=subset))

    solved = fitted(unpinned, ())
    tried: list[tuple[int, ...]] = [()] if pins is None else []
    for _ in range(MOST_ROUNDS):
        chosen = _search(solved, candidates, dictionary, pins).best(tried[-1] if tried else ())
        if chosen in tried:
            break
        solved, tried = fitted(job, chosen), [*tried, chosen]
        if not learned.penalties and solved.discounting is None:
            break
    return solved


def _summarised(job: Job, formula: Formula) -> tuple[Learned, Sums]:
    """By QR where that is quick, as it tells terms from noise down to the last digits."""
    learned, n = learn(formula, job.survey, careful=True), job.survey.n
    size = learned.design.size
    if n <= size:
        batch = job.rows.collect()
        rows = weighted_rows(Dense(learned.design), batch, centre_of(job, learned))
        weights = np.ones(n) if batch.weights is None else batch.weights
        total = float(weights.sum())
        return learned, Sums(rows.T @ rows, rows, total, np.sqrt(weights) @ rows / total, "QR")
    if n * size**2 <= QUICK_QR:
        return learned, summarise(job, learned, by_qr=True)
    whole = solve_formula(replace(job, options=replace(job.options, ridge=0.0)), formula)
    return whole.learned, whole.sums


def _candidates(learned: Learned) -> Vector:
    """The intercept stays, and so does every function of a term with a penalty or a shape."""
    candidates = plain_columns(learned)
    for index, term in enumerate(learned.formula.terms):
        if any(isinstance(basis, Spline) and basis.shape for basis in term):
            candidates[learned.design.columns_of(index)] = False
    if not candidates.any():
        raise BasisfitError(
            'select="forward" has nothing to choose from: it keeps the intercept, and every term that has a '
            "penalty or a shape. Leave it out, or add terms such as poly(., 3)."
        )
    return candidates


def _dictionary(learned: Learned, candidates: Vector) -> Matrix:
    """Each candidate's textbook column as a combination of the inner ones, less what stays anyway."""
    design = learned.design
    textbook = learned.textbook(np.eye(design.size))
    if not (np.isfinite(textbook).all() and np.abs(textbook).max(axis=1).min() > 1e-280):
        raise BasisfitError(
            f"the powers in {learned.formula} are beyond the range of a float, so they cannot be selected. "
            "Change the input's units, or use a lower degree."
        )
    # With products last the map is triangular, and its inverse is then accurate in every entry.
    depth = np.repeat(
        [len(piece.margins) for piece in design.pieces], [piece.size for piece in design.pieces]
    )
    order = np.argsort(depth, kind="stable")
    inverse = np.empty_like(textbook)
    inverse[np.ix_(order, order)] = np.linalg.inv(textbook[np.ix_(order, order)])
    inverse = inverse[np.ix_(candidates, candidates)]
    return inverse / np.abs(inverse).max(axis=0)


def _subset(candidates: Vector, dictionary: Matrix, chosen: tuple[int, ...]) -> Subset:
    kept, staying = ~candidates, np.flatnonzero(~candidates)
    kept[np.flatnonzero(candidates)[list(chosen)]] = True
    basis = np.zeros((len(kept), len(staying) + len(chosen)))
    basis[staying, np.arange(len(staying))] = 1.0
    basis[candidates, len(staying) :] = Span.of(dictionary[:, list(chosen)]).orthonormal()
    return Subset(kept, candidates, basis)


def _search(solved: Solved, candidates: Vector, dictionary: Matrix, pins: Matrix | None) -> Search:
    """The problem that is left once the columns that stay have taken their share."""
    learned, problem = solved.learned, solved.problem.factorised()
    assert problem.triangle is not None
    rows, unit = [problem.triangle], math.sqrt(problem.total_weight)
    if solved.smoothing is not None and learned.penalties:
        shrink = solved.smoothing.weights[: len(learned.penalties)] @ learned.diagonals()
        rows.append(np.diag(np.sqrt(np.append(shrink, 0)))[np.flatnonzero(shrink)])
    if pins is not None:
        rows.append(pins * PIN_WEIGHT * unit / np.abs(pins[:, :-1]).max(axis=1, keepdims=True, initial=1))
    stacked = np.vstack(rows)
    staying, rest = stacked[:, :-1][:, ~candidates], stacked[:, np.append(candidates, True)]
    if staying.size:
        left, values, _ = np.linalg.svd(staying / (np.linalg.norm(staying, axis=0) + 1e-9 * unit), False)
        taken = left[:, values > 1e-11]
        for _ in range(2):
            rest = rest - taken @ (taken.T @ rest)
    noise = max(problem.noise, 1e-13 if pins is None else 1e-11)
    least_residual = (
        noise * math.sqrt(problem.gram[-1, -1]) + 2 * EPSILON * abs(solved.centre) * unit + 1e-150
    )
    n = problem.n - float(solved.solution.edf[~candidates].sum() if learned.penalties else len(staying.T))
    n += 0 if pins is None else len(pins)
    return Search(
        rest[:, :-1], rest[:, -1], dictionary, n, least_residual, 10 * noise * unit, problem.known_scale
    )
