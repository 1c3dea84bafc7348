"""Choosing degrees and harmonics. The inner bases are nested, so one large model's sums score every smaller one."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from basisfit.basis.protocol import Basis, Sizing
from basisfit.core.arrays import EPSILON, Indices
from basisfit.data.between import between_rows
from basisfit.data.survey import Survey
from basisfit.loop.job import Job
from basisfit.loop.solved import Omitted
from basisfit.loop.systems.direct import Direct, pins_of, solve_direct, summarise
from basisfit.loop.systems.levels.choice import solved_by_levels
from basisfit.model.learning import Learned, count_dense
from basisfit.model.terms import Formula
from basisfit.search.growth import grow
from basisfit.solve.doubt import Steps
from basisfit.solve.nested import DEPENDENT, RIVALS, STEADY, Criterion, Nest, leading_fits
from basisfit.solve.problem import Problem

#: The number of coefficients that the open sizes add: at first, and at most.
COEFFICIENTS = 500, 1_500
#: Very many rows lower that number, so that a pass takes about this many multiplications at most.
MOST_WORK, LEAST_ALLOWED = 3e11, 400
#: A size is chosen where the next ones look small, so its bias is this many times what they show. By simulation.
UNDERSTATED = 3.2

Sizes = Mapping[Basis, int]


class Choice(NamedTuple):
    sizes: Sizes
    #: The bases that might have gone on growing, but for the limit.
    capped: Sequence[Basis] = ()
    #: What the choice adds to the error, as `Doubt.edf`.
    doubt: float = 0.0
    omitted: tuple[Omitted, ...] = ()


def unsized(formula: Formula) -> dict[Basis, Sizing]:
    """The distinct nested bases whose size is to be chosen."""
    return {basis: how for basis in formula.bases() if (how := basis.sizing()) and how.nested}


def sized(formula: Formula, sizes: Sizes) -> Formula:
    return formula.mapped(lambda basis: basis.sized(sizes[basis]) if basis in sizes else basis)


def choose_sizes(job: Job, formula: Formula, most: Sizes) -> Choice:
    """The sizes of least BIC, each within any `most` that is given for it.

    If one comes near the largest that was tried, larger ones are tried.
    """
    bases, survey = unsized(formula), job.survey
    if not bases:
        return Choice({})
    carried = {basis: min(basis.most_size(survey), most.get(basis, survey.n)) for basis in bases}

    tried: list[Sizes] = []

    def attempt(largest: Sizes) -> _Attempt:
        choice = _best_within(job, formula, largest)
        chosen = choice.sizes
        spare = {basis: spare_sizes(basis, largest[basis]) for basis in bases}
        asking = [b for b in bases if chosen[b] >= largest[b] - spare[b] and largest[b] < carried[b]]
        return _Attempt(largest, choice, asking)

    def larger(latest: _Attempt, _: _Attempt) -> _Attempt | None:
        largest, chosen, asking = latest.largest, dict(latest.choice.sizes), latest.asking
        wanted = chosen | {b: min(3 * largest[b], bases[b].last, carried[b]) for b in asking}
        allowed = _affordable(formula, survey, chosen, wanted, COEFFICIENTS[1]) if asking else chosen
        if all(allowed[basis] <= largest[basis] for basis in asking):
            return None
        # A size that is held at its choice asks again, so two bases could take turns for ever.
        tried.append(largest)
        sizes = chosen | {basis: max(largest[basis], allowed[basis]) for basis in asking}
        return None if sizes in tried else attempt(sizes)

    first = attempt(first_sizes(formula, survey, most))
    largest, choice, asking = grow(first, larger)
    return choice._replace(capped=[basis for basis in asking if largest[basis] == bases[basis].last])


def first_sizes(formula: Formula, survey: Survey, most: Sizes) -> Sizes:
    """The largest that are tried at first."""
    bases = unsized(formula)
    wanted = {b: min(how.first, b.most_size(survey), most.get(b, survey.n)) for b, how in bases.items()}
    return _affordable(formula, survey, dict.fromkeys(bases, 1), wanted, COEFFICIENTS[0])


def spare_sizes(basis: Basis, largest: int) -> int:
    """Every other power or harmonic is often absent, so stopping this far short of the largest means little."""
    return 0 if len(basis.inputs) > 1 else largest // 8


class _Attempt(NamedTuple):
    largest: Sizes
    choice: Choice
    #: The bases whose best size came near the largest.
    asking: list[Basis]


def _affordable(formula: Formula, survey: Survey, least: Sizes, wanted: Sizes, most: int) -> dict[Basis, int]:
    """Sizes that rise together from `least` towards `wanted`, as far as the rows and the limits allow."""
    smallest = count_dense(sized(formula, dict.fromkeys(least, 1)), survey)
    spare = survey.n - smallest
    added = min(
        spare - 1, max(10, spare * 2 // 3), most, max(LEAST_ALLOWED, int(math.sqrt(MOST_WORK / survey.n)))
    )

    def raised(level: int) -> dict[Basis, int]:
        return {basis: max(least[basis], min(wanted[basis], level)) for basis in least}

    def count(level: int) -> int:
        return count_dense(sized(formula, raised(level)), survey) - smallest

    top = max(wanted.values())
    return raised(top if count(top) <= added else bisect_right(range(1, top), added, key=count))


def _best_within(job: Job, formula: Formula, largest: Sizes) -> Choice:
    solved = trial(job, sized(formula, largest))
    problem = replace(_factorised(job, solved), pins=pins_of(job, solved.learned))
    survey = job.survey
    between = between_rows(survey, list(dict.fromkeys(x.text for basis in largest for x in basis.inputs)))
    nest = Nest(
        problem.stacked(solved.shrink),
        levels_of(solved.learned, [basis.sized(size) for basis, size in largest.items()]),
        np.where(solved.shrink > 0, solved.solution.edf, 1.0),
        criterion_of(solved),
        max(problem.rounding, EPSILON) * math.sqrt(problem.total_weight),
        between=solved.learned.design.evaluate(between).T * math.exp(survey.total_log_weight / survey.n / 2),
    )
    best = nest.best()[0]
    sizes = dict(zip(largest, best.tolist(), strict=True))
    steps = [replace(nest, between=None).doubt(axis, best) for axis in range(len(best))]
    omitted = [
        _omitted(solved.learned, nest, formula.terms.index((basis,)), sizes[basis], own)
        for basis, own in zip(sizes, steps, strict=True)
        if (basis,) in formula.terms and own.averaged.any() and job.points is None
    ]
    return Choice(
        sizes, (), sum(own.edf for own in steps), tuple(each for each in omitted if each.functions.any())
    )


def _omitted(learned: Learned, nest: Nest, term: int, size: int, steps: Steps) -> Omitted:
    """For a term that is one nested basis: what averaging would add of each larger size, and of them all together."""
    design = learned.design
    whole = design.of_term(term).spaces[0]
    levels = np.append(0, whole.nesting()) - size
    larger = min(RIVALS, int(levels.max()))
    space, first = whole.leading(size + larger), int(not design.has_intercept)
    places = np.arange(first, np.count_nonzero(levels <= larger))
    columns = np.append(0, design.columns_of(term))[places]
    fits = leading_fits(nest.matrix[:, np.append(columns, -1)], nest.least)
    kept = np.flatnonzero(fits.independent)
    units = np.linalg.inv(fits.triangle[np.ix_(kept, kept)]) * np.sign(fits.triangle.diagonal()[kept])
    averaged = steps.averaged[columns[kept]]
    if nest.between is not None:  # One that swings between the rows is no serious rival.
        averaged /= np.max(np.abs(nest.between[:, columns[kept]] @ units) / STEADY, axis=0, initial=1)
    functions = np.zeros((space.size, larger + 1))
    each = levels[places[kept], None] == np.arange(1, larger + 1)
    functions[places[kept]] = units * averaged @ np.column_stack([each, UNDERSTATED * each.any(axis=1)])
    # Products with the basis have larger sizes too, which are left to the even widening.
    return Omitted(
        term, space, functions, steps.edf * np.count_nonzero(averaged) / np.count_nonzero(steps.averaged)
    )


def trial(job: Job, formula: Formula) -> Direct:
    """Plain least squares, with the smoothness of any penalised terms chosen."""
    plain = job.plain()
    return (solved_by_levels(plain, formula) or solve_direct(plain, formula)).as_evidence()


def criterion_of(solved: Direct) -> Criterion:
    problem = solved.problem
    return criterion_for(
        problem.n, problem.gram[-1, -1], problem.total_weight * solved.centre**2, problem.known_scale
    )


def criterion_for(n: int, squares: Any, offset_squares: float, known_scale: bool) -> Criterion:
    """For a response with this sum of squares about an offset, which has `offset_squares` of its own."""
    floor = (30 * DEPENDENT) ** 2 * squares + (4 * EPSILON) ** 2 * offset_squares + 1e-290
    return Criterion(n, floor, known_scale)


def _factorised(job: Job, solved: Direct) -> Problem:
    """The problem with a triangle. A fit too close for the sums to judge takes a QR pass."""
    problem, solution = solved.problem, solved.solution
    if problem.triangle is not None:
        return problem
    if solution.rss > 1e-9 * max(problem.gram[-1, -1], solution.theta**2 @ problem.squares):
        with suppress(np.linalg.LinAlgError):
            # A trace of the penalty lets this through where only the penalty determines a function.
            padded = problem.gram + np.diag(np.append(1e-3 * solved.shrink, 0))
            return replace(problem, triangle=np.linalg.cholesky(padded).T)
    return replace(problem, triangle=summarise(job, solved.learned, by_qr=True).triangle)


def levels_of(learned: Learned, bases: Sequence[Basis]) -> Indices:
    """(bases × columns): the least size of each basis at which the column exists, or 0 if it has no part in it."""
    design = learned.design
    levels = np.zeros((len(bases), design.size), np.intp)
    for row, basis in zip(levels, bases, strict=True):
        margin = learned.margin(basis)
        own = design.spaces[margin].nesting()
        for piece, span in design.placed():
            if margin in piece.margins:
                np.moveaxis(row[span].reshape(piece.shape), piece.margins.index(margin), -1)[...] = own
    return levels
