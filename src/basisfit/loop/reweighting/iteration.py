"""Going round until θ is the one that its own weights give, with the scale and the smoothness."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from basisfit.accumulate.passes import COMPILED_ENTRIES, HELD_ROWS, engine_for
from basisfit.core.arrays import Vector
from basisfit.data.rows import Rows
from basisfit.loop.job import Job
from basisfit.loop.reweighting.held import HeldWeigher, Stepper
from basisfit.loop.reweighting.passes import Weighed, Weigher
from basisfit.loop.reweighting.scale import Scaler
from basisfit.loop.reweighting.ties import Ties
from basisfit.loop.solved import Reweighted
from basisfit.loop.systems.direct import Direct, penalties_of
from basisfit.noise.loss import Loss
from basisfit.result.records import RobustScale
from basisfit.solve import direct
from basisfit.solve.acceleration import Anderson
from basisfit.solve.penalised import Penalties, solve_penalised
from basisfit.solve.problem import IllConditioned, Problem, Solution
from basisfit.solve.reml import Smoothing
from basisfit.solve.spectrum import Spectrum

MOST_FULL_STEPS, MOST_STEPS = 100, 600
#: The smoothness is left as it is after this many steps, or once the curve moves by this share of the scale.
MOST_CHOOSING_STEPS, SETTLED = 40, 1e-3
#: The share and the steps for a fit that is only a trial.
TRIAL_LIMITS = 0.03, 8
#: Beyond this many coefficients, weights that no spectrum gives are chosen again only once the steps have shrunk, or
#: after so many.
COSTLY, PATIENCE = 130, 4
#: A shape is imposed to this share of the curve. Steps under that, or near rounding, end the iteration once so many
#: have failed to shrink.
SHAPE_ERROR, MOST_STALLS = 1e-7, 4
#: A fit whose last step is under this share of the curve has settled.
NEGLIGIBLE = 1e-6
#: After the choosing steps, only a curve with no noise about it still moves by this share of the scale.
SWINGING = 0.3
#: A curve has no functions to spare if it uses this share of them.
SATURATED = 0.9

#: Imposes the shapes on a problem's free solution.
Hold = Callable[[Problem, Solution], Solution]


class FixedPoint(NamedTuple):
    solution: Solution
    #: The last pass, made within the tolerance of the solution.
    weighed: Weighed
    #: The penalties' weights.
    smoothing: Smoothing | None
    converged: bool


@dataclass(eq=False)
class Iteration:
    """Robust fits of the model that `plain` solved by least squares."""

    job: Job
    plain: Direct
    loss: Loss
    hold: Hold | None = None
    spectrum: Spectrum | None = None

    def __post_init__(self) -> None:
        design, self.base = self.plain.learned.design, self.plain.problem
        engine = engine_for(design.with_intercept(), self.base.n)
        self.weigher = Weigher(engine, design.has_intercept, self.plain.centre, self.loss)
        self.sample, self.stepper = self.job.survey.sample, None
        self.by_qr = self.base.triangle is not None
        self.penalties = penalties_of(self.job, self.plain.learned, self.plain.subset)
        n, size = self.base.n, self.base.size
        is_free = self.hold is None and self.base.pins is None and self.penalties.rotation is None
        if is_free and n == self.sample.size and (n * size < COMPILED_ENTRIES or n < HELD_ROWS * size):
            self.weigher = HeldWeigher(
                engine, design.has_intercept, self.plain.centre, self.loss, self.sample
            )
            self.stepper = Stepper(self.weigher.columns, self.base)
        pinned = np.empty(0) if self.job.points is None else self.job.points.batch.y
        ties = Ties(self.sample, bool(self.plain.shrink.any()), pinned)
        jitter = (
            self.weigher.jitter(self.plain.solution.theta, self.sample) if self.base.rounding > 1e-13 else 0.0
        )
        self.scaler = Scaler(
            self.weigher, self.job.rows, self.base.n, self.sample, ties, self._free(), jitter
        )

    def _free(self) -> int:
        """The degrees of freedom that no penalty holds back, or that a given one holds back by under a tenth."""
        edf, bare = self.plain.solution.edf, self.plain.shrink == 0
        free = float(edf[bare].clip(0, 1).sum())
        room = 0 if None in self.penalties.weights else min(float((~bare).sum()), self.base.n - free)
        return round(free + max(room - 10 * abs(room - float(edf[~bare].sum())), 0))

    def iterate(self, theta: Vector, given: Smoothing | None = None, roughly: bool = False) -> FixedPoint:
        """To the θ that its own weights give, at the scale of its own residuals."""
        roughly = roughly or self.base.size > self.job.rough_beyond
        found, scaler = self._iterated(theta, given, roughly), self.scaler
        theta = found.solution.theta
        if not roughly and scaler.ties.raised(scaler.sizes(theta), scaler.least(theta)):
            return self._iterated(theta, given, roughly)
        return found

    def _iterated(self, theta: Vector, given: Smoothing | None, roughly: bool) -> FixedPoint:
        tolerance = math.inf if roughly else min(1e-10 * math.sqrt(self.base.n), 1e-7)
        if self.loss != self.job.loss:  # It is only the start of another.
            tolerance = max(tolerance, SETTLED)
        anderson, units = Anderson(), np.sqrt(self.base.squares / self.base.n)
        smoothing, choosing = given or self.plain.smoothing, not given and None in self.penalties.weights
        is_trial = self.base.size > self.job.rough_beyond
        settled, most_choosing = TRIAL_LIMITS if is_trial else (SETTLED, MOST_CHOOSING_STEPS)
        moved, ratio, solution, stalls = math.inf, 1.0, self.plain.solution, 0
        is_costly, chosen_at = (
            self.base.size > COSTLY
            and (len(self.penalties.weights) > 1 or self.by_qr or self.base.meat is not None),
            math.inf,
        )
        error = 0.0 if self.hold is None else SHAPE_ERROR
        if choosing and self.plain.is_exact:
            error = NEGLIGIBLE  # Its residuals are rounding, which each step's weights draw afresh.
        for count in range(MOST_STEPS):
            # The fit makes about edf residuals small. Were they to count while the smoothness is chosen, a
            # smaller scale would ask for a closer fit, and that for a smaller scale, down to none.
            skipped = round(float(solution.edf.sum())) if choosing else 0
            weighed, true_ratio = self.scaler.weigh(theta, ratio, self.by_qr, skipped)
            is_due = not is_costly or count % PATIENCE == 0 or moved <= max(settled, chosen_at / 5)
            if choosing and is_due:
                # While the scale still falls, the last weights may lie on a plateau far from the best.
                is_near = moved < 0.05 or weighed.totals.weights == self.base.n or stalls
                start = smoothing.weights if smoothing and (is_near or (is_costly and count)) else None
                smoothing = self._chosen(weighed.pseudo(self.base), start)
            solution = self._step(weighed, smoothing)
            step = solution.theta - theta
            earlier, moved = moved, max(self._length(step) / weighed.scale, abs(true_ratio / ratio - 1))
            least = self.scaler.least(theta)
            rounding = least / weighed.scale / 30
            if moved >= earlier:
                stalls += self._length(step) < max(error * self._length(theta), 10 * least)
            if choosing:
                chosen_at, is_settled = (
                    moved if is_due else chosen_at,
                    is_due and moved <= max(settled, rounding),
                )
                choosing = not is_settled and count < most_choosing and stalls < MOST_STALLS
            elif moved <= tolerance + rounding or stalls > MOST_STALLS:
                return FixedPoint(solution, weighed, smoothing, True)
            elif count > MOST_FULL_STEPS and self._is_wandering(theta, step, weighed.scale):
                break
            if count > MOST_CHOOSING_STEPS and moved > SWINGING:
                self.scaler.ties.hold_misfit(self.scaler.sizes(theta), least)
            image = np.append(solution.theta, true_ratio)
            if count > MOST_FULL_STEPS:
                # The scale can make steps go round in a cycle. Shorter ones break it.
                image += (np.append(theta, ratio) - image) * (1 - 1 / (count // MOST_FULL_STEPS + 1))
            if skipped or moved > 0.03 or MOST_FULL_STEPS < count < 2 * MOST_FULL_STEPS:
                anderson.forget()
            else:
                image = anderson.next(image, np.append(step * units / weighed.scale, true_ratio - ratio))
            theta, ratio = image[:-1], image[-1]
        near = moved < 1e-4 or self._length(step) < NEGLIGIBLE * self._length(theta)
        return FixedPoint(solution, weighed, smoothing, near)

    def _is_wandering(self, theta: Vector, step: Vector, scale: float) -> bool:
        """The residuals of a close approximation are no noise, and it can give up one stretch for another for ever."""
        return max(self._length(step), scale / 10) < NEGLIGIBLE * self._length(theta)

    def _chosen(self, pseudo: Problem, start: Vector | None) -> Smoothing | None:
        """The penalties' weights. Pseudo-data change only the response, so one spectrum serves every step."""
        penalties, smoothing, found = self.penalties, self.plain.smoothing, None
        is_plain = all(
            each is None for each in (penalties.rotation, pseudo.pins, pseudo.meat, pseudo.triangle)
        )
        if smoothing and is_plain and len(penalties.weights) == 1 and not pseudo.exacting:
            with suppress(IllConditioned):
                self.spectrum = self.spectrum or Spectrum(self.base, penalties.diagonals[0])
                found = self.spectrum.best_weight(pseudo, None if start is None else start[0])
        if smoothing is None or found is None:
            return self._solve(pseudo, penalties, start)[1]
        return smoothing._replace(weights=np.array([found]), converged=True)

    def solved(self, optimum: FixedPoint) -> Direct:
        """With Huber's covariance, which he calls H1 (Robust Statistics, 1981, section 7.6)."""
        weighed, totals, n = optimum.weighed, optimum.weighed.totals, self.base.n
        m, fixed = totals.mean_slope, self._fixed(optimum.smoothing)
        problem = weighed.pseudo(self.base)
        free, smoothing = self._solve(problem, fixed)
        kept_slope = None
        if self.loss.convex() != self.loss and totals.discounted and free.root.size:
            # H1 counts on every row. That is wrong if those ignored were most of what determined something.
            kept = weighed.reweighted(self.base, totals.weights / n / m)
            lost = free.root.T @ (problem.gram - kept.gram)[:-1, :-1] @ free.root
            if np.linalg.eigvalsh(lost)[-1] > 0.75:
                free, problem = self._solve(kept, fixed)[0], replace(problem, gram=kept.gram)
                kept_slope = n * m / totals.weights
        edf = free.edf if self.hold is None else self.hold(problem, free).edf
        dof = max(n - float(edf.sum()), 1e-9)
        correction = 1 + (n - dof) / n * (totals.slope_squares / n - (totals.slopes / n) ** 2) / m**2
        inflation = correction * math.sqrt(totals.influence_squares / (m * dof)) / weighed.scale
        if self.base.known_scale or not inflation:
            inflation = max(inflation, math.sqrt(m))  # Nothing is surer than least squares.
        found = RobustScale(self.loss.name, weighed.scale, int(totals.discounted), int(totals.ignored))
        if smoothing is not None and optimum.smoothing is not None:
            smoothing = smoothing._replace(converged=optimum.smoothing.converged)
            if n == self.sample.size:  # Pseudo-data would not show what it costs to call a few rows outliers.
                smoothing = smoothing._replace(score=self.student_reml(optimum))
        noiseless = self._is_noiseless(optimum.solution.theta, weighed.scale, float(edf.sum()))
        solution = replace(free, theta=optimum.solution.theta, rss=totals.rss, edf=edf)
        return replace(
            self.plain,
            problem=problem,
            solution=solution,
            smoothing=smoothing,
            robust=Reweighted(found, m, inflation, optimum.converged, kept_slope, noiseless),
            bound=edf is not free.edf,
        )

    def _is_noiseless(self, theta: Vector, scale: float, edf: float) -> bool:
        """Residuals fade away under a varying level too, but a spline then grows until it has functions to spare."""
        floor = max(self.scaler.least(theta), self.scaler.ties.misfit)
        if edf > SATURATED * self.base.size and any(
            b.smooth and b.sizing() for b in self.job.formula.bases()
        ):
            floor = max(floor, self.scaler.ties.of_misfit(self.scaler.sizes(theta), floor))
        return scale < 3 * floor

    def _step(self, weighed: Weighed, smoothing: Smoothing | None, rows: Rows | None = None) -> Solution:
        """The solution with these weights. `rows` is the sample, if only that was weighed."""
        share, anchor = weighed.totals.rows / self.base.n, 1e-14 if rows is None else 1e-4
        if self.stepper is not None:
            weights = np.array(self._fixed(smoothing).weights, float)
            with suppress(IllConditioned):
                return self.stepper.step(weighed, weights @ self.penalties.diagonals, anchor)
        problem = weighed.reweighted(self.base, share, anchor)
        try:
            solution = solve_penalised(problem, self._fixed(smoothing), direct.solve)[0]
        except IllConditioned:
            if self.by_qr:
                raise
            self.by_qr = True
            again = self.weigher.weigh(rows or self.job.rows, weighed.theta, weighed.scale, True, None)
            return self._step(again, smoothing, rows)
        if not self.by_qr:  # The gradient came from residuals, so it can correct the normal equations.
            slope = weighed.gradient / share - problem.gram[:-1, :-1] @ (solution.theta - weighed.theta)
            solution = replace(
                solution,
                theta=solution.theta + solution.root @ ((slope - solution.penalty_gradient) @ solution.root),
            )
        return solution if self.hold is None else self.hold(problem, solution)

    def _solve(
        self, problem: Problem, penalties: Penalties, start: Vector | None = None
    ) -> tuple[Solution, Smoothing | None]:
        try:
            return solve_penalised(problem, penalties, direct.solve, start)
        except IllConditioned:
            return solve_penalised(problem.factorised(), penalties, direct.solve, start)

    def _fixed(self, smoothing: Smoothing | None) -> Penalties:
        return (
            self.penalties
            if smoothing is None
            else replace(self.penalties, weights=smoothing.weights.tolist())
        )

    def on_sample(self, theta: Vector, smoothing: Smoothing | None, narrowing: float) -> Vector:
        """Some steps on the sample alone. A narrower Tukey loss clings to the half that fits best."""
        rows = replace(self.job.rows, held=self.sample)
        for _ in range(20):
            weighed = self.weigher.weigh(
                rows, theta, narrowing * self.scaler.of_sample(theta), self.by_qr, None
            )
            theta = self._step(weighed, smoothing, rows).theta
            if self._length(theta - weighed.theta) < 0.02 * weighed.scale / narrowing:
                break
        return theta

    def student_reml(self, optimum: FixedPoint) -> float:
        """−2 log restricted likelihood, were the noise Student's t on 2 degrees of freedom."""
        solution, least = optimum.solution, self.scaler.least(optimum.solution.theta) ** 2
        squares = self.scaler.sizes(solution.theta) ** 2
        penalty = solution.theta @ solution.penalty_gradient
        variance = optimum.weighed.scale**2
        for _ in range(20):  # To the scale that suits that distribution best.
            variance = max(
                (3 * variance * np.sum(squares / (2 * variance + squares)) + penalty) / len(squares), least
            )
        misfit = 3 * np.log(2 * variance + squares).sum() - 2 * len(squares) * math.log(variance)
        # With no response and a known scale, the score is the determinants alone.
        gram = np.pad(self.base.gram[:-1, :-1], (0, 1))
        empty = replace(self.base, gram=gram, triangle=None, pins=None, known_scale=True)
        determinants = self._solve(empty, self._fixed(optimum.smoothing))[1]
        assert determinants is not None
        return float(misfit + penalty / variance + determinants.score)

    def _length(self, theta: Vector) -> float:
        """The root mean square of the curve Φθ over the rows."""
        return math.sqrt(abs(theta @ self.base.gram[:-1, :-1] @ theta) / self.base.n)
