"""Fitting a model that has very many levels: they are summed apart and eliminated, and the rest is solved directly."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from basisfit.accumulate.levels.sums import LevelSums, level_sums
from basisfit.accumulate.passes import Sums, residual_sums, sums_of
from basisfit.basis.protocol import Coding
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.memory import check_memory
from basisfit.core.threads import blas_for
from basisfit.data.batch import Batch
from basisfit.data.table import listed
from basisfit.errors import BasisfitError, warn
from basisfit.loop.job import Job
from basisfit.loop.systems.direct import (
    MOST_ROUNDING,
    Direct,
    centre_of,
    penalties_of,
    pins_of,
    sum_of_squares,
)
from basisfit.loop.systems.levels.cells import Cells, Undetermined, undetermined
from basisfit.loop.systems.levels.solved import Absorbed
from basisfit.model.design import INTERCEPT, Design
from basisfit.model.learning import Learned, learn
from basisfit.model.strands import Compact
from basisfit.model.terms import MOST_COEFFICIENTS, Formula, term_text
from basisfit.solve.levels.elimination import Blocked
from basisfit.solve.levels.following import Crossed, Following
from basisfit.solve.levels.reml import LevelFit, LevelProblem, Ridge
from basisfit.solve.problem import IllConditioned, Problem, Solution
from basisfit.solve.reml import Smoothing

#: Rounding that may be magnified by more than this is worth another pass.
MOST_MAGNIFIED = 1e7


def solve_levels(job: Job, formula: Formula, start: Vector | None = None) -> Absorbed | None:
    """None if the rows leave some coefficients undetermined, and the direct system can hold them all."""
    for careful in (False, True)[: 1 + any(basis.can_take_care() for basis in formula.bases())]:
        learned = learn(formula, job.survey, careful, absorbing=True)
        design, names = learned.design, tuple(map(term_text, formula.terms))
        check_memory(
            4 * design.size * design.width,
            f"a model of {design.size - design.width:,} levels beside {design.width:,} other columns",
            "Give the other terms fewer functions.",
        )
        cells = Cells(Compact.of(design))
        sums = level_sums(design.with_intercept(), job.rows, job.survey.n, centre_of(job, learned))
        random = {learned.penalties[i].term for i in learned.random_penalties}
        lost = undetermined(
            cells, sums, [strand for strand in cells.spans if strand.term not in random], names
        )
        if lost.causes and design.size <= MOST_COEFFICIENTS:
            return None
        with suppress(IllConditioned), blas_for(design.width):
            solved = _solved(job, learned, cells, sums, lost, start)
            for cause in lost.causes:
                warn(
                    f"{cause}, so some coefficients are set to 0, and those that depend on that have no "
                    "standard error. Use a random term, or leave those levels out."
                )
            return _refined(job, solved)
    if design.size <= MOST_COEFFICIENTS:
        return None
    raise _collinear(learned, cells, sums, lost, names)


def _problem(
    job: Job, learned: Learned, rest: Learned, plain: Sums, sums: LevelSums, ridges: list[Ridge], held: Vector
) -> LevelProblem:
    """`rest` is what was learned of the other columns, and `plain` their sums."""
    design = learned.design
    fixed = np.count_nonzero(~held) - sum(ridge.cells.stop - ridge.cells.start for ridge in ridges)
    others = Problem(
        plain.gram,
        None,
        job.observations - int(fixed),
        plain.total_weight,
        min(design.rounding(), MOST_ROUNDING),
        job.known_scale,
        pins_of(job, rest),
        exacting=bool(rest.random_penalties),
        only_random=0 < len(learned.random_penalties) == len(learned.penalties),
    )
    crossed = Crossed(sums.table, sums.conversion[:, not design.has_intercept :])
    return LevelProblem(
        others, penalties_of(job, rest), Blocked.of_groups(sums.within, sums.between), crossed, held, ridges
    )


def _solved(
    job: Job, learned: Learned, cells: Cells, sums: LevelSums, lost: Undetermined, start: Vector | None
) -> Absorbed:
    design, rest = learned.design, _without_levels(learned, cells.compact)
    plain = sums_of(design, sums.gram, None, "normal equations, with the levels eliminated")
    spans = {strand.term: span for strand, span in cells.spans.items()}
    drawn = np.zeros(len(learned.penalties), bool)
    drawn[[i for i in learned.random_penalties if learned.penalties[i].term in spans]] = True
    ridges = [
        Ridge(spans[each.term], float(each.diagonal.max()), each.weight)
        for each, is_ridge in zip(learned.penalties, drawn, strict=True)
        if is_ridge
    ]
    whole = _problem(job, learned, rest, plain, sums, ridges, lost.held | ~cells.has_column)
    # A spline's next size hardly moves the variances, and their fifth digit is not worth another elimination.
    start, digits = (job.rounds.guess, 5) if start is None else (start, 4)
    fit = (
        whole.best()
        if start is None or len(start) != len(drawn)
        else whole.best(start[drawn], start[~drawn], digits)
    )
    if job.noise is not None:
        fit = replace(whole, others=replace(whole.others, meat=_meat(job, cells, fit))).at(fit.weights)

    smoothing, own = None, fit.smoothing
    if ridges or own is not None:
        weights = np.zeros(len(drawn))
        weights[drawn], weights[~drawn] = fit.weights, 0.0 if own is None else own.weights
        smoothing = Smoothing(
            weights, fit.score, fit.converged and (own is None or own.converged), fit.variance
        )
    inner, gram = fit.solution, fit.problem.gram
    # What is left of the columns is centred on what is left of the constant.
    means = gram[0] / np.sqrt(gram[0, 0] * plain.total_weight) if design.has_intercept else plain.means * 0
    left = Sums(gram, None, plain.total_weight, means, plain.method)
    centre, tss = centre_of(job, learned), sum_of_squares(learned, plain)
    rest_solved = Direct(
        learned=rest,
        centre=centre,
        solution=inner,
        means=means[:-1],
        tss=tss,
        method=plain.method,
        smoothing=own,
        sums=left,
        problem=fit.problem,
    )
    solution = Solution(
        cells.joined(inner.theta, fit.levels),
        np.empty((design.size, 0)),
        fit.rss,
        np.empty((design.size, 0)),
        inner.condition,
        cells.joined(inner.edf, fit.edf()),
        cells.joined(inner.penalty_gradient, fit.shrink * fit.levels),
    )
    return Absorbed(
        learned=learned,
        centre=centre,
        solution=solution,
        means=cells.joined(plain.means[:-1], sums.totals / plain.total_weight),
        tss=tss,
        method=plain.method,
        smoothing=smoothing,
        sums=left,
        problem=fit.problem,
        rest=rest_solved,
        fit=fit,
        cells=cells,
        undetermined=lost,
    )


def _without_levels(learned: Learned, compact: Compact) -> Learned:
    """Each strand keeps its place, with no columns. Only known coefficients keep their textbook form."""
    whole, pieces, codings = learned.design, [], []
    for index, (piece, own) in enumerate(zip(whole.pieces, learned.textbook.codings, strict=True)):
        if index in whole.strands:
            piece = replace(piece, free=(slice(0, 0),) * len(piece.free))
        pieces.append(piece)
        known = any(whole.spans[index].start <= j < whole.spans[index].stop for j in learned.known)
        codings.append(own if known else tuple(Coding((), free) for free in piece.free))
    design = Design(whole.spaces, tuple(pieces))
    penalties = [each._replace(diagonal=each.diagonal[compact.columns]) for each in learned.penalties]
    return replace(
        learned,
        design=design,
        textbook=replace(learned.textbook, design=design, codings=tuple(codings)),
        penalties=tuple(each for each in penalties if each.diagonal.any()),
    )


def _meat(job: Job, cells: Cells, fit: LevelFit) -> Matrix:
    """The covariance of XᵀWy once the levels are eliminated: from the noise, and from the random levels."""
    noise, compact = job.noise, cells.compact
    assert noise is not None
    leaving = cells.leaving(fit.following, np.eye(fit.problem.size))

    def columns(batch: Batch) -> Matrix:
        return compact.times(compact.design.evaluate(batch), batch, leaving) * (
            batch.root_weights * noise.sd(batch)
        )

    drawn = sum(fit.shrink[each.cells.start] * fit.following.squares(each.cells) for each in fit.whole.ridges)
    return (
        noise.covariance(job.rows, columns)
        + fit.variance * (drawn + np.zeros_like(fit.problem.gram))[:-1, :-1]
    )


def _refined(job: Job, solved: Absorbed) -> Absorbed:
    """One more pass, if the levels or a large trend took up nearly all of some column or of y."""
    fit, cells, solution, design = solved.fit, solved.cells, solved.solution, solved.learned.design
    others, root = fit.whole.others, fit.solution.root
    # The intercept of a fixed factor rests on its first level alone, which costs it little.
    magnified = (np.vecdot(root, root) * others.squares)[design.has_intercept :].sum()
    if magnified < MOST_MAGNIFIED and others.gram[-1, -1] < MOST_MAGNIFIED * solution.rss:
        return solved
    pull, squares = residual_sums(design, job.rows, job.survey.n, solved.centre, solution.theta)
    gradient = pull - solution.penalty_gradient
    own = fit.factor.solve(cells.of_levels(gradient)[:, None])[:, 0]
    move = root @ ((gradient[cells.compact.columns] - fit.whole.crossed.projected(own)[:-1]) @ root)
    step = cells.joined(move, (own - fit.following.times(np.append(move, 0))) * ~fit.whole.held)
    rss = max(squares - float(step @ (pull + solution.penalty_gradient + solved.shrink * step)), 0.0)
    solution = replace(solution, theta=solution.theta + step, rss=rss)
    return replace(solved, solution=solution, method=f"{solved.method}, refined")


def _collinear(
    learned: Learned, cells: Cells, sums: LevelSums, lost: Undetermined, names: tuple[str, ...]
) -> BasisfitError:
    """Names the terms in the combination of columns that the levels leave the least of."""
    design, random = learned.design, {learned.penalties[i].term for i in learned.random_penalties}
    blocked, shrink = Blocked.of_groups(sums.within, sums.between), 1.0 * (lost.held | ~cells.has_column)
    terms = {strand.term for strand in cells.spans} - random
    for strand, span in cells.spans.items():
        shrink[span] += strand.term in random
    with suppress(IllConditioned):
        own = slice(0 if design.has_intercept else 1, -1)
        crossed, gram = Crossed(sums.table, sums.conversion[:, own]), sums.gram[own, own]
        left = (
            gram - Following.of(blocked.factorised(shrink * 1e30 * blocked.diagonal().max()), crossed).taken
        )
        left += np.diag(learned.diagonals()[:, cells.compact.columns].any(axis=0) * gram.diagonal())
        norms = np.sqrt(np.maximum(gram.diagonal(), 1e-6 * sums.gram[0, 0]))
        involved = np.abs(np.linalg.eigh(left / np.outer(norms, norms))[1][:, 0]) > 1e-4
        owners = np.repeat([piece.term for piece in design.pieces], [piece.size for piece in design.pieces])
        terms |= set(owners[cells.compact.columns[involved]].tolist())
    return BasisfitError(
        f"the columns of {listed([names[term] for term in sorted(terms - {INTERCEPT})])} are collinear on these "
        f"rows, which a model of over {MOST_COEFFICIENTS:,} coefficients cannot be. A column that is the same "
        "throughout each level of a factor is one cause. Remove a term, or make the factor a random one."
    )
