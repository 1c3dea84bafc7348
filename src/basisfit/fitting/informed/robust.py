"""loss="huber" and "tukey": iteratively reweighted least squares, with the scale and the smoothness."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.core.arrays import Vector
from basisfit.data.rows import Rows
from basisfit.data.sample import thinned
from basisfit.fitting.informed.reweighting import Weighed, Weigher, weighted_rows
from basisfit.fitting.informed.scale import Scaler
from basisfit.fitting.job import Job
from basisfit.fitting.linear import Discounting, Solved, penalties_of
from basisfit.solve import direct
from basisfit.solve.acceleration import Anderson
from basisfit.solve.elemental import least_median
from basisfit.solve.penalised import Penalties, solve_penalised
from basisfit.solve.problem import IllConditioned, Problem, Solution
from basisfit.solve.reml import Smoothing

MOST_FULL_STEPS, MOST_STEPS = 100, 600
#: The smoothness is left as it is after this many steps, or once the curve moves by this share of the scale.
MOST_CHOOSING_STEPS, SETTLED = 40, 1e-3
#: Random exact fits are tried as starts up to this many coefficients. Beyond it, few would miss every outlier.
MOST_ELEMENTAL = 40

#: Imposes the shapes on a problem's free solution.
Hold = Callable[[Problem, Solution], Solution]


def tamed(job: Job) -> Job:
    """The job whose least-squares fit starts a robust one. A y of 9.9e37 must not take the others' digits."""
    survey, y = job.survey, job.survey.sample.y
    median = float(np.median(y))
    deviations = np.abs(y - median)
    spread = float(np.median(deviations[deviations > 0])) if deviations.any() else abs(median) or 1.0
    low, high = survey.ranges[str(job.formula.response)]
    if max(median - low, high - median) < 1e3 * spread:
        return job
    limits = median - 1e6 * spread, median + 1e6 * spread
    rows = job.rows.transformed(lambda batch: replace(batch, y=np.clip(batch.y, *limits)))
    return replace(job, survey=replace(survey, rows=rows, mean=median))


class Optimum(NamedTuple):
    solution: Solution
    #: The last pass, made within the tolerance of the solution.
    weighed: Weighed
    #: The penalties' weights.
    smoothing: Smoothing | None
    converged: bool


@dataclass(eq=False)
class Robust:
    """Robust fits of the model that `plain` solved by least squares."""

    job: Job
    plain: Solved
    loss: str
    hold: Hold | None = None

    def __post_init__(self) -> None:
        design, self.base = self.plain.learned.design, self.plain.problem
        engine = engine_for(design.with_intercept(), self.base.n)
        self.weigher = Weigher(engine, design.has_intercept, self.plain.centre, self.loss)
        self.sample = self.job.survey.sample
        self.scaler = Scaler(self.weigher, self.job.rows, self.base.n, self.sample)
        self.by_qr = self.base.triangle is not None
        self.penalties = penalties_of(self.job, self.plain.learned, self.plain.subset)

    def huber(self) -> Optimum:
        """From least squares. Many rows are spared the first steps, which the sample can take."""
        theta = self.plain.solution.theta
        if self.base.n > 5 * self.sample.size:
            nearer = self._on_sample(theta, self.plain.smoothing, 1.0)
            theta = nearer if self.scaler.of_sample(nearer) < 0.95 * self.scaler.of_sample(theta) else theta
        best = self.iterate(theta)
        if best.smoothing is None or None not in self.penalties.weights or self.base.n > self.sample.size:
            return best
        # An outlier at the end of the data can draw the curve to it, bit by bit, and the smoothness down.
        # Tukey's loss from a stiff curve never lets that begin, but may miss a true peak. So try both.
        stiff = self._on_sample(theta, best.smoothing._replace(weights=self._stiff_weights()), 1.0)
        wary = replace(self, loss="tukey").iterate(stiff, roughly=True)
        assert wary.smoothing is not None
        if np.all(wary.smoothing.weights <= 10 * best.smoothing.weights):
            return best
        return min(best, self.iterate(wary.solution.theta, wary.smoothing), key=self._surprise)

    def tukey(self, huber: Optimum) -> Optimum:
        """From Huber's fit, unless outliers dragged that so far that a resistant start does clearly better."""
        best = self.iterate(huber.solution.theta)
        n, edf = self.base.n, float(huber.solution.edf.sum())
        if n < 3 * edf:
            return best
        # By chance alone, some curve lies this much closer to half of the rows.
        bar = best.weighed.scale / (1.05 + 3 * math.sqrt(edf / n) + 10 * edf / n + (8 * edf / n) ** 4)
        starts = [self._on_sample(theta, huber.smoothing, 1 / 3) for theta in self._resistant(huber)]
        scales = [self.scaler.of_sample(start) for start in starts]
        if min(scales) >= bar:
            return best
        other = self.iterate(starts[np.argmin(scales)])
        return other if other.weighed.scale < bar else best

    def iterate(self, theta: Vector, given: Smoothing | None = None, roughly: bool = False) -> Optimum:
        """To the θ that its own weights give, at the scale of its own residuals."""
        tolerance = math.inf if roughly else min(1e-10 * math.sqrt(self.base.n), 1e-7)
        anderson, units = Anderson(), np.sqrt(self.base.squares / self.base.n)
        smoothing, choosing = given or self.plain.smoothing, not given and None in self.penalties.weights
        moved, ratio, solution = math.inf, 1.0, self.plain.solution
        for count in range(MOST_STEPS):
            # The fit makes about edf residuals small. Were they to count while the smoothness is chosen, a
            # smaller scale would ask for a closer fit, and that for a smaller scale, down to none.
            skipped = round(float(solution.edf.sum())) if choosing else 0
            weighed, true_ratio = self.scaler.weigh(theta, ratio, self.by_qr, skipped)
            if choosing:
                # While the scale still falls, the last weights may lie on a plateau far from the best.
                start = smoothing.weights if smoothing and moved < 0.05 else None
                smoothing = self._solve(weighed.pseudo(self.base), self.penalties, start)[1]
            solution = self._step(weighed, smoothing)
            step = solution.theta - theta
            moved = max(self._length(step) / weighed.scale, abs(true_ratio / ratio - 1))
            if choosing:
                choosing = moved > SETTLED and count < MOST_CHOOSING_STEPS
            elif moved <= tolerance + self.scaler.least(theta) / weighed.scale / 30:
                return Optimum(solution, weighed, smoothing, True)
            image = np.append(solution.theta, true_ratio)
            if (
                count > MOST_FULL_STEPS
            ):  # The scale can make steps go round in a cycle. Shorter ones break it.
                image += (np.append(theta, ratio) - image) * (1 - 1 / (count // MOST_FULL_STEPS + 1))
            if skipped or moved > 0.03 or MOST_FULL_STEPS < count < 2 * MOST_FULL_STEPS:
                anderson.forget()
            else:
                image = anderson.next(image, np.append(step * units / weighed.scale, true_ratio - ratio))
            theta, ratio = image[:-1], image[-1]
        near = moved < 1e-4 or self._length(step) < 1e-6 * self._length(theta)
        return Optimum(solution, weighed, smoothing, near)

    def solved(self, optimum: Optimum) -> Solved:
        """With Huber's covariance, which he calls H1 (Robust Statistics, 1981, section 7.6)."""
        weighed, totals, n = optimum.weighed, optimum.weighed.totals, self.base.n
        m, fixed = totals.mean_slope, self._fixed(optimum.smoothing)
        problem = weighed.pseudo(self.base)
        free, smoothing = self._solve(problem, fixed)
        if self.loss == "tukey" and totals.discounted and free.root.size:
            # H1 counts on every row. That is wrong if those ignored were most of what determined something.
            kept = weighed.reweighted(self.base, totals.weights / n / m)
            lost = free.root.T @ (problem.gram - kept.gram)[:-1, :-1] @ free.root
            if np.linalg.eigvalsh(lost)[-1] > 0.75:
                free, problem = self._solve(kept, fixed)[0], replace(problem, gram=kept.gram)
        edf = free.edf if self.hold is None else self.hold(problem, free).edf
        dof = max(n - float(edf.sum()), 1e-9)
        correction = 1 + (n - dof) / n * (totals.slope_squares / n - (totals.slopes / n) ** 2) / m**2
        inflation = correction * math.sqrt(totals.influence_squares / (m * dof)) / weighed.scale
        if self.base.known_scale:
            inflation = max(inflation, math.sqrt(m))  # Nothing is surer than least squares.
        found = Discounting(
            weighed.scale, inflation, int(totals.discounted), int(totals.ignored), optimum.converged
        )
        if smoothing is not None and optimum.smoothing is not None:
            smoothing = smoothing._replace(converged=optimum.smoothing.converged)
            if n == self.sample.size:  # Pseudo-data would not show what it costs to call a few rows outliers.
                smoothing = smoothing._replace(score=self._surprise(optimum))
        solution = replace(free, theta=optimum.solution.theta, rss=totals.rss, edf=edf)
        return replace(
            self.plain,
            problem=problem,
            solution=solution,
            smoothing=smoothing,
            discounting=found,
            bound=edf is not free.edf,
        )

    def _step(self, weighed: Weighed, smoothing: Smoothing | None, rows: Rows | None = None) -> Solution:
        """The solution with these weights. `rows` is the sample, if only that was weighed."""
        share = weighed.totals.rows / self.base.n
        problem = weighed.reweighted(self.base, share, 1e-14 if rows is None else 1e-4)
        try:
            solution = solve_penalised(problem, self._fixed(smoothing), direct.solve)[0]
        except IllConditioned:
            if self.by_qr:
                raise
            self.by_qr = True
            again = self.weigher.weigh(rows or self.job.rows, weighed.theta, weighed.scale, True, None)
            return self._step(again, smoothing, rows)
        if not self.by_qr:  # The gradient came from residuals, so it can correct the normal equations.
            slope = weighed.gram[-1, :-1] / share - problem.gram[:-1, :-1] @ (solution.theta - weighed.theta)
            solution = replace(
                solution, theta=solution.theta + solution.root @ ((slope - solution.pull) @ solution.root)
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

    def _on_sample(self, theta: Vector, smoothing: Smoothing | None, narrowing: float) -> Vector:
        """Some steps on the sample alone. A narrower Tukey loss clings to the half that fits best."""
        rows = replace(self.job.rows, held=self.sample, transform=None)
        for _ in range(20):
            weighed = self.weigher.weigh(
                rows, theta, narrowing * self.scaler.of_sample(theta), self.by_qr, None
            )
            theta = self._step(weighed, smoothing, rows).theta
            if self._length(theta - weighed.theta) < 0.02 * weighed.scale / narrowing:
                break
        return theta

    def _stiff_weights(self) -> Vector:
        """The given weights of the penalties, and for the others ones that leave next to nothing free."""
        heaviest = [self.base.total_weight / each[each > 0].min() for each in self.penalties.diagonals]
        return np.array(
            [h if w is None else w for h, w in zip(heaviest, self.penalties.weights, strict=True)]
        )

    def _surprise(self, optimum: Optimum) -> float:
        """−2 log restricted likelihood, were the noise Student's t on 2 degrees of freedom."""
        solution, least = optimum.solution, self.scaler.least(optimum.solution.theta) ** 2
        squares, penalty = (
            self.weigher.residuals(solution.theta, self.sample)[1] ** 2,
            solution.theta @ solution.pull,
        )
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

    def _resistant(self, huber: Optimum) -> list[Vector]:
        """An elemental fit escapes outliers far out in x, but with many columns it is often wild itself."""
        theta, root = huber.solution.theta, self.plain.solution.root
        if not 0 < root.shape[1] <= MOST_ELEMENTAL or self.plain.learned.penalties:
            return [theta]
        rows = weighted_rows(self.weigher.engine, thinned(self.sample, 1000), self.plain.centre)
        columns = rows[:, -1 - len(theta) : -1]
        return [theta + root @ least_median(columns @ root, rows[:, -1] - columns @ theta), theta]

    def _length(self, theta: Vector) -> float:
        """The root mean square of the curve Φθ over the rows."""
        return math.sqrt(abs(theta @ self.base.gram[:-1, :-1] @ theta) / self.base.n)
