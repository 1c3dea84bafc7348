"""select="forward": keeping the few textbook columns that matter."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from basisfit.accumulate.dense import Dense
from basisfit.accumulate.passes import Sums
from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.loop.reweighting.passes import weighted_rows
from basisfit.loop.settle import first_round, settled
from basisfit.loop.solved import Subset
from basisfit.loop.systems.direct import (
    QUICK_QR,
    Direct,
    centre_of,
    pins_of,
    solve_direct,
    solve_sums,
    summarise,
)
from basisfit.loop.through import Points
from basisfit.model.learning import Learned, learn
from basisfit.model.terms import Formula
from basisfit.solve.doubt import Doubt
from basisfit.solve.problem import IllConditioned
from basisfit.solve.stepwise import Span, Stepwise

MOST_ROUNDS = 10


def solve_selected(job: Job, formula: Formula, start: Vector | None) -> Direct:
    """The choice depends on the smoothness and on the robust weights, and they on it, so the two take turns."""
    first = first_round(job)
    learned, sums = _summarised(first, formula)
    candidates = _candidates(learned)
    dictionary, pins = _dictionary(learned, candidates), pins_of(first, learned)

    def solved_on(chosen: tuple[int, ...], points: Points | None) -> Direct:
        nonlocal sums
        subset, own = _subset(candidates, dictionary, chosen), replace(job, points=points)
        start_job = own if first is job else replace(first, points=points)
        try:
            plain = solve_sums(start_job, learned, sums, start, subset=subset)
        except IllConditioned:
            sums = summarise(first, learned, by_qr=True)
            plain = solve_sums(start_job, learned, sums, start, subset=subset)
        return settled(own, start_job, plain)

    # The columns that stay may be too few to pass through the points.
    solved = (
        solved_on((), None) if job.rounds.selected is None else solved_on(job.rounds.selected, job.points)
    )
    tried: list[tuple[int, ...]] = [()] if pins is None else []
    for _ in range(MOST_ROUNDS if job.rounds.selected is None else 0):
        chosen = _search(solved.as_evidence(), candidates, dictionary, pins).best(tried[-1] if tried else ())
        if chosen in tried:
            break
        solved, tried = solved_on(chosen, job.points), [*tried, chosen]
        if not learned.penalties and solved.robust is None:
            break
    assert solved.subset is not None
    # As evidence the noise has a variance of 1, but a root is in units of the noise.
    unit = 1.0 if job.noise is None or solved.problem.meat is None else math.sqrt(job.noise.variance)
    return replace(
        solved, subset=solved.subset._replace(doubt=partial(_doubt, solved, dictionary, pins, unit))
    )


def _doubt(solved: Direct, dictionary: Matrix, pins: Matrix | None, unit: float) -> Doubt:
    """In all the columns: those that stay make up for what they can of any change in the others."""
    solved = solved.as_evidence()
    assert solved.subset is not None
    candidates = solved.subset.candidates
    doubt = _search(solved, candidates, dictionary, pins).doubt(solved.subset.selected)
    columns = replace(solved.problem.factorised(), pins=pins).stacked(solved.shrink)[:, :-1]
    root, norms = (
        np.zeros((len(candidates), doubt.root.shape[1])),
        np.sqrt(solved.problem.squares + solved.shrink)[~candidates],
    )
    root[candidates] = doubt.root
    root[~candidates] = (
        -np.linalg.lstsq(columns[:, ~candidates] / norms, columns @ root, 1e-11)[0] / norms[:, None]
    )
    return doubt._replace(root=root / unit)


def _summarised(job: Job, formula: Formula) -> tuple[Learned, Sums]:
    """By QR where that is quick, as it tells terms from noise down to the last digits."""
    learned, n = learn(formula, job.survey, careful=True), job.survey.n
    size = learned.design.size
    if n <= size and job.covariance is None:
        batch = job.rows.collect()
        rows = weighted_rows(Dense(learned.design), batch, centre_of(job, learned))
        total = float(batch.full_weights.sum())
        return learned, Sums(rows.T @ rows, rows, total, batch.root_weights @ rows / total, "QR")
    if n * size**2 <= QUICK_QR:
        return learned, summarise(job, learned, by_qr=True)
    whole = solve_direct(job.plain(), formula)
    return whole.learned, whole.sums


def _candidates(learned: Learned) -> Vector:
    """The intercept stays, and so does every function of a term with a penalty or a shape."""
    candidates = learned.plain_columns()
    for index, term in enumerate(learned.formula.terms):
        if any(basis.shapes() for basis in term):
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


def _search(solved: Direct, candidates: Vector, dictionary: Matrix, pins: Matrix | None) -> Stepwise:
    """The problem that is left once the columns that stay have taken their share."""
    learned, problem = solved.learned, replace(solved.problem.factorised(), pins=pins)
    stacked, unit = problem.stacked(solved.shrink), math.sqrt(problem.total_weight)
    staying, rest = stacked[:, :-1][:, ~candidates], stacked[:, np.append(candidates, True)]
    if staying.size:
        left, values, _ = np.linalg.svd(staying / (np.linalg.norm(staying, axis=0) + 1e-9 * unit), False)
        taken = left[:, values > 1e-11]
        for _ in range(2):
            rest = rest - taken @ (taken.T @ rest)
    rounding = max(problem.rounding, 1e-13 if pins is None else 1e-11)
    least_residual = (
        rounding * math.sqrt(problem.gram[-1, -1]) + 2 * EPSILON * abs(solved.centre) * unit + 1e-150
    )
    n = problem.n - float(solved.solution.edf[~candidates].sum() if learned.penalties else len(staying.T))
    n += 0 if pins is None else len(pins)
    return Stepwise(
        rest[:, :-1], rest[:, -1], dictionary, n, least_residual, 10 * rounding * unit, problem.known_scale
    )
