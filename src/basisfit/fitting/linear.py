"""Fitting a formula of fixed size: the fast way first, and a more careful one whenever that is unsafe."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from basisfit.accumulate.passes import Sums, accumulate, residual_sums
from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.core.double import Double
from basisfit.core.threads import blas_for
from basisfit.data.survey import WEIGHTS_KEY
from basisfit.fitting.informed.through import read_points
from basisfit.fitting.job import Job
from basisfit.model.design import INTERCEPT
from basisfit.model.learning import Learned, learn
from basisfit.model.terms import Formula
from basisfit.solve import direct
from basisfit.solve.penalised import Penalties, Solver, solve_penalised
from basisfit.solve.problem import Contradiction, IllConditioned, Problem, Solution
from basisfit.solve.refine import corrected, needs_refinement, refine_precisely
from basisfit.solve.reml import Smoothing

#: Up to this many rows and entries of Φ, residuals are taken to 30 digits.
PRECISE_ROWS, PRECISE_ENTRIES = 4_000, 200_000
#: That is skipped where float64 should leave no more than this relative error, but never for a few rows,
#: whose answers people check by hand.
FLOAT_ERROR, FEW_ROWS = 1e-14, 30
#: Beyond this many multiplications, a QR pass is slow enough to be worth avoiding.
QUICK_QR = 3e9
#: A tolerance for rank can be no looser than this, however coarse the inputs.
MOST_NOISE = 1e-8


class Subset(NamedTuple):
    """Which textbook columns are `kept` and which were `candidates`, with an orthonormal basis for their θ."""

    kept: Vector
    candidates: Vector
    basis: Matrix


class Discounting(NamedTuple):
    """What a robust loss found."""

    scale: float
    #: The covariance of θ is (scale · inflation)² root rootᵀ.
    inflation: float
    #: How many rows are discounted, and how many of those have no weight at all.
    discounted: int
    ignored: int
    converged: bool


@dataclass(frozen=True, eq=False)
class Solved:
    """A solution for y − centre, with what led to it."""

    learned: Learned
    centre: float
    sums: Sums
    problem: Problem
    solution: Solution
    smoothing: Smoothing | None
    #: θ and the root of its covariance to 30 digits, where they were refined that far.
    precise_theta: Double | None = None
    precise_root: Double | None = None
    refined: bool = False
    #: Converting θ to textbook coefficients is known to be safe in float64.
    benign: bool = False
    subset: Subset | None = None
    discounting: Discounting | None = None
    #: Some shape binds.
    bound: bool = False

    @property
    def is_exact(self) -> bool:
        """Whether the residuals, outliers aside, are too small for the sums to show a better fit."""
        robust = self.discounting
        rss = self.solution.rss if robust is None else self.problem.n * robust.scale**2
        return bool(rss <= 1e-11 * self.problem.gram[-1, -1])


def fit_fixed(job: Job, formula: Formula, start: Vector | None = None) -> Solved:
    """The refined solution. `start` is a guess at the weights of the penalties."""
    solved = solve_formula(job, formula, start)
    learned, problem = solved.learned, solved.problem
    chosen = any(penalty.weight is None for penalty in learned.penalties)
    work = (problem.n + 100 * problem.size) * problem.size**2  # Each of REML's trials is a QR too.
    if chosen and problem.triangle is None and work <= QUICK_QR and solved.is_exact:
        # Under a huge trend the sums of squares lose the noise to rounding, and REML would smooth too much.
        solved = solve_sums(job, learned, summarise(job, learned, by_qr=True))
    return refined(job, solved)


def solve_formula(job: Job, formula: Formula, start: Vector | None = None) -> Solved:
    """The normal equations; failing that, the same in a basis fitted to the data; failing that, QR."""
    learned = learn(formula, job.survey)
    sums = summarise(job, learned)
    with suppress(IllConditioned):
        return solve_sums(job, learned, sums, start)
    if any(basis.can_take_care() for basis in formula.bases()):
        learned = learn(formula, job.survey, careful=True)
        sums = summarise(job, learned)
        with suppress(IllConditioned):
            return solve_sums(job, learned, sums, start)
    if job.survey.n * learned.design.size**2 > QUICK_QR:
        with suppress(IllConditioned):
            return _checked_null(job, solve_sums(job, learned, sums, start, direct.solve_singular))
    return solve_sums(job, learned, summarise(job, learned, by_qr=True), start)


def centre_of(job: Job, learned: Learned) -> float:
    """What is taken from y, so that its mean does not swamp its variation."""
    low, high = job.survey.ranges[str(job.formula.response)]
    return min(max(job.survey.mean, low), high) if learned.design.has_intercept else 0.0


def summarise(job: Job, learned: Learned, by_qr: bool = False) -> Sums:
    by_qr = by_qr or job.survey.lopsided
    return accumulate(learned.design, job.rows, job.survey.n, centre_of(job, learned), by_qr)


def problem_of(job: Job, learned: Learned, sums: Sums) -> Problem:
    noise = min(learned.design.noise(), MOST_NOISE)
    points = read_points(job)
    pins = None if points is None else points.pins(learned, centre_of(job, learned))
    return Problem(
        sums.gram, sums.triangle, job.survey.n, sums.total_weight, noise, job.rows.recipe.sigma, pins
    )


def solve_sums(
    job: Job,
    learned: Learned,
    sums: Sums,
    start: Vector | None = None,
    solver: Solver = direct.solve,
    subset: Subset | None = None,
) -> Solved:
    problem = problem_of(job, learned, sums)
    try:
        with blas_for(problem.size):
            solution, smoothing = solve_penalised(problem, penalties_of(job, learned, subset), solver, start)
    except Contradiction as found:
        points = read_points(job)
        assert points is not None
        raise points.refusal(learned, found.args[0]) from None
    return Solved(learned, centre_of(job, learned), sums, problem, solution, smoothing, subset=subset)


def penalties_of(job: Job, learned: Learned, subset: Subset | None = None) -> Penalties:
    """Those of the terms, then the ridge if there is one."""
    diagonals, weights = learned.diagonals(), [penalty.weight for penalty in learned.penalties]
    if subset is None:
        penalties = Penalties(diagonals, weights)
    else:  # Penalised functions are columns of the basis as they are.
        penalties = Penalties(diagonals @ subset.basis**2, weights, subset.basis)
    if job.options.ridge == 0:
        return penalties
    plain = plain_columns(learned) if subset is None else plain_columns(learned) & subset.kept
    if not plain.any():
        return penalties
    return penalties.with_ridge(learned.textbook(np.eye(len(plain)))[plain], job.options.ridge)


def plain_columns(learned: Learned) -> Vector:
    """Which columns belong to terms without a penalty."""
    design = learned.design
    plain = np.zeros(design.size, bool)
    for piece, span in zip(design.pieces, design.spans, strict=True):
        plain[span] = piece.term != INTERCEPT and not learned.is_penalised(piece.term)
    return plain


def _checked_null(job: Job, solved: Solved) -> Solved:
    """Confirm on the rows that what looked like Φ's null space is one, by trying a random vector in it."""
    null = solved.solution.null
    direction = null @ np.random.default_rng(0).normal(size=null.shape[1])
    rows = job.rows.transformed(lambda batch: replace(batch, y=np.zeros(batch.size)))
    _, squares = residual_sums(solved.learned.design, rows, job.survey.n, 0.0, direction)
    if squares > 1e-22 * (direction**2 @ solved.problem.squares):
        raise IllConditioned
    return solved


def refined(job: Job, solved: Solved) -> Solved:
    """Small problems are refined to 30 digits. Others get one more pass if they may have lost some."""
    design, problem, solution, rows = solved.learned.design, solved.problem, solved.solution, job.rows
    small = problem.n <= PRECISE_ROWS and problem.n * problem.size <= PRECISE_ENTRIES
    exact_basis = all(isinstance(free, slice) for piece in design.pieces for free in piece.free)
    if small and exact_basis and solved.smoothing is None and solution.root.size:
        batch = rows.collect()
        if _floats_suffice(job, solved):
            columns = design.evaluate(batch)
            residuals = (batch.y - solved.centre) - solution.theta @ columns
            weighted = residuals if batch.weights is None else residuals * batch.weights
            solution = corrected(problem, solution, columns @ weighted, float(weighted @ residuals))
            return replace(solved, solution=solution, refined=True, benign=True)
        y = Double.sum(batch.y, -solved.centre)
        solution, theta, root = refine_precisely(problem, solution, design.precise(batch), y, batch.weights)
        return replace(solved, solution=solution, precise_theta=theta, precise_root=root, refined=True)
    # Converting to powers magnifies the error in θ. Converting to B-splines does not.
    if not needs_refinement(problem, solution, 4 if exact_basis else 6):
        return solved
    sums = residual_sums(design, rows, problem.n, solved.centre, solution.theta)
    return replace(solved, solution=corrected(problem, solution, *sums), refined=True)


def _floats_suffice(job: Job, solved: Solved) -> bool:
    """Whether one step of refinement in float64 leaves 13 digits or more in each coefficient and standard error."""
    problem, solution = solved.problem, solved.solution
    plain = problem.pins is None and problem.triangle is None and solved.subset is None
    if problem.n <= FEW_ROWS or solution.condition > 100 or solution.null.size or not plain:
        return False
    # Rounding acts as independent noise on each row, so it reaches the coefficients as their standard errors do.
    theta, heaviest = solution.theta, job.survey.ranges.get(WEIGHTS_KEY, (1, 1))[1]
    size = math.sqrt(heaviest) * (
        float(np.abs(theta) @ np.sqrt(np.arange(1, len(theta) + 1))) + abs(solved.centre)
    )
    noise = EPSILON * (size + math.sqrt(solution.rss) * (problem.n**-0.5 + 0.1))  # Long sums round more.
    if noise > FLOAT_ERROR * math.sqrt(solution.rss):
        return False
    parts = solved.learned.textbook(np.hstack([np.diag(theta), solution.root]))
    parts[0, 0] += solved.centre
    terms, root = parts[:, : len(theta)], parts[:, len(theta) :]
    # The conversion adds up these terms, and rounds each.
    errors = noise * np.sqrt(np.vecdot(root, root)) + EPSILON * (np.abs(terms).sum(axis=1))
    errors[0] += EPSILON * abs(solved.centre)
    return bool((errors <= 5 * FLOAT_ERROR * np.abs(terms.sum(axis=1))).all())
