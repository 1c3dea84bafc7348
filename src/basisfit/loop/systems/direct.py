"""The direct system: the normal equations first, and a more careful way whenever those are unsafe."""

import math
from contextlib import suppress
from dataclasses import KW_ONLY, replace

import numpy as np

from basisfit.accumulate.passes import Sums, accumulate, residual_sums
from basisfit.core.arrays import Matrix, Vector, times_triangle
from basisfit.core.cached import cached_property
from basisfit.core.double import Double
from basisfit.core.record import record
from basisfit.core.threads import blas_for
from basisfit.data.batch import Batch
from basisfit.loop.job import Job
from basisfit.loop.solved import Inverse, Solved, Subset, count_sharpened
from basisfit.model.learning import Learned, learn
from basisfit.model.terms import Formula
from basisfit.noise.covariance import whitened_sums
from basisfit.result.kernel_gaps import gaps_of
from basisfit.solve import direct
from basisfit.solve.efficiency import effective, smoothed_variances
from basisfit.solve.penalised import Penalties, Solver, solve_penalised
from basisfit.solve.pins import observed
from basisfit.solve.problem import Contradiction, IllConditioned, Problem, Solution
from basisfit.solve.reml import choose_weights, weight_range
from basisfit.solve.significance import smooth_statistics

#: Beyond this many multiplications, a QR pass is slow enough to be worth avoiding.
QUICK_QR = 3e9
#: A tolerance for rank can be no looser than this, however coarse the inputs.
MOST_ROUNDING = 1e-8


@record
class Direct(Solved):
    """With the sums that it came from, which searches use again."""

    _: KW_ONLY
    solution: Solution
    sums: Sums
    problem: Problem
    precise_root: Double | None = None
    #: The points that the curve passes through.
    pinned_rows: Batch | None = None
    #: It was a trial, and so went without a pass of refinement that it needs.
    unrefined: bool = False
    #: It could pass through every distinct row, so copies were counted once.
    has_copies: bool = False

    is_direct = True

    @property
    def is_exact(self) -> bool:
        """Whether the residuals, outliers aside, are too small for the sums to show a better fit."""
        rss = self.solution.rss if self.robust is None else self.problem.n * self.robust.found.scale**2
        return bool(rss <= 1e-11 * self.problem.gram[-1, -1])

    @property
    def is_approximation(self) -> bool:
        rss = self.solution.rss
        if self.smoothing is None or rss > 1e-9 * max(self.tss, self.problem.gram[-1, -1]):
            return super().is_approximation
        # Knots are placed at features only until this share of the variance is left.
        if self.robust is None and rss <= 1e-10 * self.tss and count_sharpened(self.learned.formula):
            return True
        # A spline's pieces have an error in proportion to its bends, which a trend has none of.
        bends = (self.solution.theta**2 * self.column_squares()) @ (self.shrink > 0)
        return bool(self.is_exact and rss < 1e-9 * bends) or super().is_approximation

    @cached_property
    def shrink(self) -> Vector:
        """The diagonal of the terms' penalties, at their weights."""
        if self.smoothing is None:
            return np.zeros(len(self.solution.theta))
        return self.smoothing.weights[: len(self.learned.penalties)] @ self.learned.diagonals()

    def smooth_edf(self) -> float:
        return float(self.solution.edf.sum())

    def column_squares(self) -> Vector:
        """The diagonal of ΦᵀWΦ."""
        return self.problem.squares

    def noise_sums(self) -> tuple[Matrix, Matrix] | None:
        problem = self.problem
        if problem.meat is None or problem.triangle is not None or self.robust is not None:
            return None
        return problem.gram[:-1, :-1], problem.meat

    def prior_weights(self) -> Vector:
        """Under a noise model, the weight of each term's penalty over the variance of the noise that it holds back."""
        assert self.smoothing is not None
        weights = self.smoothing.weights[: len(self.learned.penalties)]
        return weights / smoothed_variances(self.problem, self.learned.diagonals(), weights)

    def as_evidence(self) -> "Direct":
        """For a search that scores least squares: with a problem whose noise is independent and of one level."""
        if self.problem.meat is None:
            return self
        smoothing = self.smoothing
        if smoothing is not None and self.learned.penalties:
            smoothing = smoothing._replace(weights=self.prior_weights())
        return replace(self, problem=effective(self.problem, factorised=True), smoothing=smoothing)

    def inverse(self) -> Inverse:
        root, shares = self.solution.root, self.solution.edf
        edf = root.shape[1] if self.smoothing is None and not self.bound else shares.sum()
        gaps = () if self.smoothing is None else gaps_of(self.learned.design, self.shrink, self.pinned_rows)
        return Inverse(root, float(edf), shares, self.precise_root, gaps=gaps)

    def smooth_test(self, term: int, theta: Vector, root: Matrix) -> tuple[list[float], float]:
        columns = self.learned.design.columns_of(term)
        rank = float(self._tested_edf[columns].sum())
        return smooth_statistics(theta[columns], root[columns], self.centred_gram(term), rank)

    @cached_property
    def _tested_edf(self) -> Vector:
        """The diagonal of 2F − F², where F = VΦᵀWΦ. As the rank of a test, it allows for the penalty's bias."""
        root = self.solution.root
        transposed = times_triangle(times_triangle(self.problem.gram[:-1, :-1], root), root.T)
        return 2 * transposed.diagonal() - np.einsum("ij,ji->i", transposed, transposed)

    def variance_gain(self, term: int) -> float:
        learned, problem = self.learned, replace(self.problem, meat=None)
        problem, diagonals = problem if problem.pins is None else observed(problem), learned.diagonals()
        assert self.smoothing is not None
        weights = self.smoothing.weights[: len(diagonals)]
        given: list[float | None] = [None if weight else 0.0 for weight in weights]
        whole = choose_weights(problem, diagonals, given, weights).score
        (index,) = [i for i in learned.random_penalties if learned.penalties[i].term == term]
        given[index] = math.exp(weight_range(problem.squares, diagonals[index], False)[-1])
        return choose_weights(problem, diagonals, given, weights).score - whole

    def centred_gram(self, term: int) -> Matrix:
        columns = self.learned.design.columns_of(term)
        means = self.sums.means[columns]
        return self.problem.gram[np.ix_(columns, columns)] - self.problem.total_weight * np.outer(
            means, means
        )

    def pin_response(self, values: Matrix) -> tuple[Matrix, Vector]:
        pinned, pins = self.solution.pinned, self.problem.pins
        if pinned is None or pins is None:
            return super().pin_response(values)
        values = np.pad(values, ((0, len(pins) - len(values)), (0, 0)))  # A known coefficient stays as it is.
        moves = pinned @ np.linalg.lstsq(pins[:, :-1] @ pinned, values, rcond=None)[0]
        return moves, self.solution.penalty_gradient @ moves


def solve_direct(job: Job, formula: Formula, start: Vector | None = None) -> Direct:
    """The normal equations; failing that, the same in a basis fitted to the data; failing that, QR."""
    if job.needs_qr:
        learned = learn(formula, job.survey, careful=any(basis.can_take_care() for basis in formula.bases()))
        return solve_sums(job, learned, summarise(job, learned, by_qr=True), start)
    learned = learn(formula, job.survey)
    sums = summarise(job, learned)
    try:
        return solve_sums(job, learned, sums, start)
    except IllConditioned as error:  # Without a start, the next search must still look at every mode.
        start = start if start is None or error.weights is None else error.weights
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
    low, high = job.response_range
    return min(max(job.survey.mean, low), high) if learned.design.has_intercept else 0.0


def summarise(job: Job, learned: Learned, by_qr: bool = False) -> Sums:
    if job.covariance is not None:
        return whitened_sums(job.covariance, learned.design, job.rows.collect(), centre_of(job, learned))
    by_qr = by_qr or job.survey.lopsided
    sums = accumulate(learned.design, job.rows, job.survey.n, centre_of(job, learned), by_qr)
    return (
        sums
        if job.noise is None
        else replace(sums, meat=job.noise.meat(learned.design, job.rows, job.survey.n))
    )


def sum_of_squares(learned: Learned, sums: Sums) -> float:
    """Of y about its mean, or about 0 without an intercept."""
    return float(sums.gram[-1, -1] - sums.total_weight * sums.means[-1] ** 2 * learned.design.has_intercept)


def pins_of(job: Job, learned: Learned) -> Matrix | None:
    """Those of the points, and then one for each coefficient that is known."""
    pins = [] if job.points is None else [job.points.pins(learned, centre_of(job, learned))]
    if learned.known:
        units = np.eye(learned.design.size)[:, list(learned.known)]
        scales = learned.textbook(units)[list(learned.known)].diagonal()
        pins.append(np.column_stack([units.T, list(learned.known.values()) / scales]))
    return np.vstack(pins) if pins else None


def solve_sums(
    job: Job,
    learned: Learned,
    sums: Sums,
    start: Vector | None = None,
    solver: Solver = direct.solve,
    subset: Subset | None = None,
) -> Direct:
    rounding, pins = min(learned.design.rounding(), MOST_ROUNDING), pins_of(job, learned)
    problem = Problem(
        sums.gram,
        sums.triangle,
        job.observations,
        sums.total_weight,
        rounding,
        job.known_scale,
        pins,
        sums.meat,
        exacting=bool(learned.random_penalties),
        only_random=0 < len(learned.random_penalties) == len(learned.penalties),
    )
    try:
        with blas_for(problem.size):
            solution, smoothing = solve_penalised(problem, penalties_of(job, learned, subset), solver, start)
    except Contradiction as found:
        assert job.points is not None
        raise job.points.refusal(learned, [i for i in found.args[0] if i < job.points.batch.size]) from None
    return Direct(
        learned=learned,
        centre=centre_of(job, learned),
        solution=solution,
        means=sums.means[:-1],
        tss=sum_of_squares(learned, sums),
        method=sums.method,
        smoothing=smoothing,
        subset=subset,
        sums=sums,
        problem=problem,
        pinned_rows=None if job.points is None else job.points.batch,
    )


def penalties_of(job: Job, learned: Learned, subset: Subset | None = None) -> Penalties:
    """Those of the terms, then the ridge if there is one."""
    diagonals, weights = learned.diagonals(), [penalty.weight for penalty in learned.penalties]
    if subset is None:
        penalties = Penalties(diagonals, weights)
    else:  # Penalised functions are columns of the basis as they are.
        penalties = Penalties(diagonals @ subset.basis**2, weights, subset.basis)
    if job.options.ridge == 0:
        return penalties
    plain = learned.plain_columns() if subset is None else learned.plain_columns() & subset.kept
    if not plain.any():
        return penalties
    return penalties.with_ridge(learned.textbook(np.eye(len(plain)))[plain], job.options.ridge)


def _checked_null(job: Job, solved: Direct) -> Direct:
    """Confirm on the rows that what looked like Φ's null space is one, by trying a random vector in it."""
    null = solved.solution.null
    direction = null @ np.random.default_rng(0).normal(size=null.shape[1])
    rows = job.rows.transformed(lambda batch: replace(batch, y=np.zeros(batch.size)))
    _, squares = residual_sums(solved.learned.design, rows, job.survey.n, 0.0, direction)
    if squares > 1e-22 * (direction**2 @ solved.problem.squares):
        raise IllConditioned
    return solved
