"""Choosing degrees and harmonics. The inner bases are nested, so one large model's sums score every smaller one."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.basis.fourier import Fourier
from basisfit.basis.options import period_length
from basisfit.basis.polynomial import Poly, Polynomials
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import EPSILON, Indices, Matrix, Vector
from basisfit.data.survey import Survey
from basisfit.fitting.job import Job, Options
from basisfit.fitting.linear import Solved, problem_of, solve_formula, summarise
from basisfit.model.learning import Learned, count_coefficients
from basisfit.model.terms import Formula
from basisfit.solve.nested import DEPENDENT, Criterion, Nest

#: The largest size tried at first, and the largest of all.
DEGREES, HARMONICS = (20, 40), (48, 400)
#: The same for the number of coefficients that the open sizes add.
COEFFICIENTS = 500, 1_500
#: Very many rows lower that number, so that a pass takes about this many multiplications at most.
MOST_WORK = 3e11

Sizes = Mapping[Basis, int]


class Choice(NamedTuple):
    sizes: Sizes
    #: The bases that might have gone on growing, but for the limit.
    capped: Sequence[Basis] = ()


def unsized(formula: Formula) -> list[Basis]:
    """The distinct bases whose size is to be chosen."""
    return list(dict.fromkeys(basis for basis in formula.bases() if is_unsized(basis)))


def is_unsized(basis: Basis) -> bool:
    return (
        basis.degree is None
        if isinstance(basis, Poly)
        else isinstance(basis, Fourier) and not basis.harmonics
    )


def resized(basis: Basis, size: int) -> Basis:
    if isinstance(basis, Poly):
        return replace(basis, degree=size)
    assert isinstance(basis, Fourier)
    return replace(basis, harmonics=size)


def sized(formula: Formula, sizes: Sizes) -> Formula:
    return formula.mapped(lambda basis: resized(basis, sizes[basis]) if basis in sizes else basis)


def choose_sizes(job: Job, formula: Formula, most: Sizes) -> Choice:
    """The sizes of least BIC, each within any `most` that is given for it.

    If one comes near the largest that was tried, larger ones are tried.
    """
    bases, survey = unsized(formula), job.survey
    if not bases:
        return Choice({})
    carried = {basis: min(_carried(basis, survey), most.get(basis, survey.n)) for basis in bases}
    limits = {basis: DEGREES if isinstance(basis, Poly) else HARMONICS for basis in bases}
    chosen = dict.fromkeys(bases, 1)
    wanted = {basis: min(limits[basis][0], carried[basis]) for basis in bases}
    largest = _affordable(formula, survey, chosen, wanted, COEFFICIENTS[0])
    while True:
        chosen = _best_within(job, formula, largest)
        # Every other power or harmonic is often absent, so stopping just short of the largest means little.
        spare = {basis: 0 if len(basis.inputs) > 1 else largest[basis] // 8 for basis in bases}
        asking = [b for b in bases if chosen[b] >= largest[b] - spare[b] and largest[b] < carried[b]]
        wanted = chosen | {b: min(3 * largest[b], limits[b][1], carried[b]) for b in asking}
        larger = _affordable(formula, survey, chosen, wanted, COEFFICIENTS[1]) if asking else chosen
        if all(larger[basis] <= largest[basis] for basis in asking):
            return Choice(chosen, [basis for basis in asking if largest[basis] == limits[basis][1]])
        largest = {
            basis: max(largest[basis], larger[basis]) if basis in asking else chosen[basis] for basis in bases
        }


def _carried(basis: Basis, survey: Survey) -> int:
    """The largest size that the distinct values of the inputs can determine."""
    values = [survey.distinct(x.text) for x in basis.inputs]
    if not isinstance(basis, Fourier):
        return max(1, min(map(len, values)) - 1)
    assert not isinstance(basis.period, tuple)
    period = period_length(basis.period or math.tau, basis.inputs[0], survey)
    # Rounding merges places in the cycle that differ only by the error of wrapping.
    places = np.unique(np.round(np.mod(values[0] - values[0][0], period) / period, 6) % 1)
    # Even places determine the cosine of one more harmonic. Without it, a quarterly pattern could not be fitted.
    even = np.ptp(np.diff(places, append=1)) < 1e-5
    return max(1, (len(places) - 1 + int(even)) // 2)


def _affordable(formula: Formula, survey: Survey, least: Sizes, wanted: Sizes, most: int) -> dict[Basis, int]:
    """Sizes that rise together from `least` towards `wanted`, as far as the rows and the limits allow."""
    smallest = count_coefficients(sized(formula, dict.fromkeys(least, 1)), survey)
    spare = survey.n - smallest
    added = min(
        spare - 1, max(10, spare * 2 // 3), most, max(HARMONICS[1], int(math.sqrt(MOST_WORK / survey.n)))
    )

    def raised(level: int) -> dict[Basis, int]:
        return {basis: max(least[basis], min(wanted[basis], level)) for basis in least}

    def count(level: int) -> int:
        return count_coefficients(sized(formula, raised(level)), survey) - smallest

    top = max(wanted.values())
    return raised(top if count(top) <= added else bisect_right(range(1, top), added, key=count))


def _best_within(job: Job, formula: Formula, largest: Sizes) -> dict[Basis, int]:
    solved = trial(job, sized(formula, largest))
    least = max(solved.problem.noise, EPSILON) * math.sqrt(solved.problem.total_weight)
    bases = [resized(basis, size) for basis, size in largest.items()]
    criterion = criterion_for(
        job.survey.n, solved.problem.gram[-1, -1], solved.problem.total_weight * solved.centre**2
    )
    nest = Nest(
        np.vstack([_root(job, solved), _pinned(job, solved)]),
        levels_of(solved.learned, bases),
        shares_of(solved),
        criterion,
        least,
    )
    return dict(zip(largest, nest.best()[0].tolist(), strict=True))


def trial(job: Job, formula: Formula) -> Solved:
    """Plain least squares, with the smoothness of any penalised terms chosen."""
    return solve_formula(replace(job, options=Options()), formula)


def criterion_for(n: int, squares: float, offset_squares: float) -> Criterion:
    """For a response with this sum of squares about an offset, whose own sum of squares is the last argument."""
    return Criterion(n, (30 * DEPENDENT) ** 2 * squares + (4 * EPSILON) ** 2 * offset_squares + 1e-300)


def shrinkage(solved: Solved) -> Vector:
    """The diagonal of the whole penalty."""
    if solved.smoothing is None:
        return np.zeros(solved.problem.size)
    return solved.smoothing.weights @ solved.learned.diagonals()


def shares_of(solved: Solved) -> Vector:
    """The degrees of freedom of each column: 1 unless it is penalised."""
    return np.where(shrinkage(solved) > 0, solved.solution.edf, 1.0)


def _root(job: Job, solved: Solved) -> Matrix:
    """A square root of the penalised Gram matrix of [Φ y]. A fit too close for the sums to judge takes a QR pass."""
    problem, solution, shrink = solved.problem, solved.solution, np.append(shrinkage(solved), 0)
    triangle = problem.triangle
    if triangle is None:
        if solution.rss > 1e-9 * max(problem.gram[-1, -1], solution.theta**2 @ problem.squares):
            with suppress(np.linalg.LinAlgError):
                return np.linalg.cholesky(problem.gram + np.diag(shrink)).T
        triangle = summarise(job, solved.learned, by_qr=True).triangle
        assert triangle is not None
    return np.vstack([triangle, np.diag(np.sqrt(shrink))[shrink > 0]])


def _pinned(job: Job, solved: Solved) -> Matrix:
    """The points of `through`, as rows that outweigh all the others."""
    pins = problem_of(job, solved.learned, solved.sums).pins
    if pins is None:
        return np.empty((0, solved.problem.size + 1))
    sizes = np.abs(pins[:, :-1]).max(axis=1, keepdims=True).clip(1)
    return pins * (1e4 * math.sqrt(solved.problem.total_weight) / sizes)


def levels_of(learned: Learned, bases: Sequence[Basis]) -> Indices:
    """(bases × columns): the least size of each basis at which the column exists, or 0 if it has no part in it."""
    design = learned.design
    levels = np.zeros((len(bases), design.size), np.intp)
    for row, basis in zip(levels, bases, strict=True):
        margin = learned.textbook.layout.bases.index(basis)
        space = design.spaces[margin]
        own = (
            space.exponents[1:].sum(axis=1)
            if isinstance(space, Polynomials)
            else np.arange(2, space.size + 1) // 2
        )
        for piece, span in zip(design.pieces, design.spans, strict=True):
            if margin in piece.margins:
                np.moveaxis(row[span].reshape(piece.shape), piece.margins.index(margin), -1)[...] = own
    return levels
