"""An equation or a named term on many small groups at once.

One group is searched in full. Every group then descends from the best of that answer and a few random draws.
Those whose result is in any doubt try again with many more draws, and in the end are left for an ordinary fit.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.basis.parametric import INTERCEPT_VARIABLE, Outline, Parametric, parametric_among
from basisfit.core.arrays import Indices, Matrix, Vector, spans
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.algebra import Tape, slope
from basisfit.data.batch import Batch
from basisfit.errors import warn
from basisfit.fitting.groups.suspects import surprises
from basisfit.fitting.groups.together import Estimates, Together, in_range
from basisfit.loop.job import Job
from basisfit.model.terms import Formula
from basisfit.search.parameters.conventions import conventional
from basisfit.search.parameters.explore import Explorer
from basisfit.search.parameters.projection import Projection, with_constant
from basisfit.search.parameters.rows import in_order
from basisfit.search.parameters.setup import learned_blank, outline_in, projection_of
from basisfit.search.parameters.spikes import with_spacing
from basisfit.solve.marquardt import Local, descend, step_from, times, unit_inverse

#: By the number of searched parameters, the draws that each group tries at first. A retry has this many times more.
DRAWS, MORE_DRAWS = {1: 4, 2: 24, 3: 64, 4: 96}, 8
#: Draws are compared on about this many of a group's rows for each parameter.
SCANNED_ROWS = 16
#: Neighbouring residuals that are alike by this many standard errors call for a retry, or for an ordinary fit.
PATTERNED, DECISIVE = 2.5, 4.0
#: A curve that explains less than this many noise variances may be one of several, and gets a retry.
LEAST_SIGNAL = 100.0
MOST_CONDITION = 1e8


def can_search_together(formula: Formula) -> bool:
    bases = parametric_among(formula.bases())
    if formula.terms != (tuple(bases[:1]),):
        return False
    (basis,) = bases
    return not (basis.sizing() or basis.labels() or basis.kinked) and len(basis.parameters()) in DRAWS


class _Answers(NamedTuple):
    """The first axis runs over the groups."""

    #: The searched parameters and then the coefficients, and their covariance for a noise variance of 1.
    values: Matrix
    inverse: Matrix
    rss: Vector
    #: How alike neighbouring residuals are. It is infinite if the minimum is not a clear one.
    pattern: Vector
    residuals: Matrix


@record
class Searched(Together):
    basis: Parametric
    outline: Outline
    #: Of the group that was searched in full, and its answer followed by random draws.
    problem: Projection
    candidates: Matrix
    intercept: bool
    #: What each input is counted from.
    origins: list[float]

    #: The last few groups of a block take as many calls as all of them, so blocks are large.
    block_entries = 1_000_000

    @staticmethod
    def like(job: Job, screens: bool) -> "Searched | None":
        """None where groups have too little in common: waves have too many optima, and poles depend on the range."""
        (basis,) = parametric_among(job.formula.bases())
        learned, blank = learned_blank(job.formula, job.survey, {basis: with_spacing(basis, job.survey)})
        outline, count = outline_in(learned, blank[0]), len(basis.parameters())
        exchangeable = basis.arbitrary and len(outline.template.components) > 1
        if outline.template.has_waves or exchangeable or basis.admits(np.zeros((1, count))) is not None:
            return None
        problem = projection_of(learned, blank, in_order(job.survey.sample, basis), None)
        given = basis.given(outline)
        with np.errstate(all="ignore"):
            explorer = Explorer(problem)
            best = conventional(problem, explorer.best(given[None], sweeps=count > 2), given)
            draws = explorer.drawn(np.full(count, math.nan), 2 * MORE_DRAWS * DRAWS[count])
            # The first few are spread over the better half. The others include the most unlike this group.
            draws = draws[np.argsort(problem.rss(draws), kind="stable")]
            first = np.arange(1, DRAWS[count] + 1) * len(draws) // (2 * DRAWS[count] + 1)
            draws = np.vstack([draws[first], np.delete(draws, first, axis=0)])
        for message in basis.slips:
            warn(message)
        intercept = learned.design.has_intercept
        problem = with_constant(problem) if intercept else problem
        origins = [float(basis.origin(*job.survey.ranges[x.text])) for x in basis.inputs]
        size = int(np.less(*np.hstack([problem.limits, problem.linear_limits])).sum())
        return Searched(
            job.rows.recipe,
            size,
            screens,
            basis,
            outline,
            problem,
            np.vstack([best.values, draws]),
            intercept,
            origins,
        )

    def solve(
        self, batch: Batch, weights: Matrix | None, groups: Indices, n: Indices
    ) -> tuple[Vector, Estimates]:
        shape = len(groups), -1
        x, y = [batch.values[each.text].reshape(shape) for each in self.basis.inputs], batch.y.reshape(shape)
        order = None
        if (x[0][:, 1:] < x[0][:, :-1]).any():
            padded = x[0] if n[0] == n[-1] else np.where(np.arange(y.shape[1]) < n[:, None], x[0], np.inf)
            order = (padded.argsort(axis=1) + y.shape[1] * np.arange(len(y))[:, None]).ravel()
            x, y = [each.take(order).reshape(shape) for each in x], y.take(order).reshape(shape)
            weights = None if weights is None else weights.take(order).reshape(shape)
        total = n if weights is None else weights.sum(axis=1)
        centre = (y.sum(axis=1) if weights is None else np.vecdot(weights, y)) / total * self.intercept
        parts = [self.problem.parts[0]._replace(x=x), *self.problem.parts[1:]]
        problem = replace(self.problem, parts=parts, y=y - centre[:, None], weights=weights, others=y[:0])

        count = DRAWS[problem.limits.shape[1]]
        found = self._answers(
            problem, n, self.candidates[: 1 + count], SCANNED_ROWS * problem.limits.shape[1], 1e-4
        )
        if len(again := np.flatnonzero(~(found.pattern < PATTERNED))):
            retried = self._answers(problem.trials(again), n[again], self.candidates, y.shape[1], 1e-8)
            better = ~(retried.rss > found.rss[again] * (1 + 1e-6))
            for whole, part in zip(found, retried, strict=True):
                whole[again[better]] = part[better]

        found.values[:, -1] += centre
        tss, noise = np.vecdot(problem.target, problem.target), np.sqrt(found.rss / (n - self.size))
        values, errors = self._reported(found)
        scale = 1.0 if self.recipe.sigma else noise
        errors *= scale
        safe = (found.pattern < DECISIVE) & in_range(total, tss, *values, *errors) & (found.rss > 1e-16 * tss)
        linear = np.roll(np.arange(problem.limits.shape[1], found.values.shape[1]), self.intercept)
        coef = found.values.T[linear]
        stderr = np.sqrt(found.inverse[:, linear, linear].T) * scale
        for values_of_x, origin in zip(x, self.origins, strict=True):
            # With another origin, a group's own fit has other columns, which `stacked` asks for.
            own = self.basis.origin(values_of_x.min(axis=1), values_of_x.max(axis=1))
            apart = own != np.full(len(n), origin)
            coef[self.intercept :, apart] = math.nan
        surprise = self._surprises(batch, order, found.residuals, n) if self.screens else np.zeros(len(n))
        return safe, Estimates(groups, n, coef, stderr, 1 - found.rss / tss, noise, surprise, values, errors)

    def _surprises(self, batch: Batch, order: Indices | None, residuals: Matrix, n: Indices) -> Vector:
        """The residuals are in the `order` of x, so slow waves along them probe for a level that varies."""
        probes = None
        if self.recipe.weights is None:
            lengths = n[:1] if n[0] == n[-1] else n
            angles = np.arange(0.5, residuals.shape[1]) * math.pi / lengths[:, None]
            sizes = np.abs(residuals)
            probes = np.array([np.vecdot(sizes, np.cos(k * angles)) for k in (1, 2)]) * np.sqrt(2 / n)
        if order is not None:
            residuals.put(order, residuals.copy())
        return surprises(self.recipe, batch, residuals, n, probes)

    def _answers(
        self, problem: Projection, n: Indices, candidates: Matrix, rows: int, tolerance: float
    ) -> _Answers:
        (low, high), count = problem.limits, len(n)
        step = max(1, problem.y.shape[1] // rows)
        weights = None if problem.weights is None else problem.weights[:, ::step].copy()
        few = problem.mapped(lambda values: np.ascontiguousarray(values[..., ::step]), weights)
        scans = []
        for some in spans(len(candidates), max(1, self.block_entries // 4 // few.y.size)):
            trials = candidates[some].repeat(count, axis=0)
            scans.append(
                (few if len(trials) == count else few.trials(np.arange(len(trials)) % count)).rss(trials)
            )
        starts = candidates[np.concatenate(scans).reshape(-1, count).argmin(axis=0)]

        def at(values: Matrix, which: Indices) -> Local:
            return (problem if len(which) == count else problem.trials(which)).local(values, refined=False)

        near = descend(at, problem.local(starts, refined=False), low, high, tolerance, most_steps=30)[0]
        values = self.basis.ordered(near.values + step_from(near, low, high)).clip(low, high)
        if self.basis.arbitrary and ((signed := np.copysign(values, candidates[0])) != values).any():
            same = problem.rss(signed) <= problem.rss(values) * (1 + 1e-9)
            values[same] = signed[same]
        return self._judged(problem, n, values)

    def _judged(self, problem: Projection, n: Indices, values: Matrix) -> _Answers:
        """After one more step from these values, which is so short that it needs no check."""
        (low, high), last = problem.limits, problem.linearised(values)
        here, residuals = last.local, last.residuals
        inverse = last.joint_inverse(np.tile(low < high, (len(n), 1)))
        move = times(inverse[:, :, : len(low)], here.pull)
        found, promised = np.hstack([values, here.theta]) + move, np.vecdot(here.pull, move[:, : len(low)])
        least, most = np.hstack([problem.limits, problem.linear_limits])
        # Each variance against what it would be if all the other numbers were known.
        information = unit_inverse(inverse, np.ones(found.shape, bool))
        condition = inverse.diagonal(axis1=1, axis2=2) * information.diagonal(axis1=1, axis2=2)
        clear = (
            (promised <= 1e-6 * here.rss)
            & (((found > least) & (found < most)) | (least == most)).all(axis=1)
            & ((condition < MOST_CONDITION) & (condition > 0.5) | (least == most)).all(axis=1)
        )
        neighbours = np.vecdot(residuals[:, 1:], residuals[:, :-1])
        alike = neighbours / here.rss * np.sqrt(n) + self.size / np.sqrt(n)
        explained = np.vecdot(problem.target, problem.target) - here.rss
        alike = np.where(explained > LEAST_SIGNAL * here.rss / n, alike, np.maximum(alike, PATTERNED))
        # A promise made far from the minimum may not be kept.
        rss = np.where(clear, here.rss - promised, here.rss)
        return _Answers(found, inverse, rss, np.where(clear, alike, np.inf), residuals)

    @cached_property
    def _names(self) -> list[str]:
        template = self.outline.template
        return [*template.searched, *template.linear, *[INTERCEPT_VARIABLE] * self.intercept]

    @cached_property
    def _tape(self) -> Tape:
        reported = self.outline.reported.values()
        return Tape([each for x in reported for each in (x, *(slope(x, name) for name in self._names))])

    def _reported(self, found: _Answers) -> tuple[Matrix, Matrix]:
        """(parameters × groups): the values of `fit.params`, and their errors for a noise variance of 1."""
        results = self._tape.run(0, self._tape.blank(), dict(zip(self._names, found.values.T, strict=True)))
        table = np.array(np.broadcast_arrays(*results)).reshape(
            len(self.outline.reported), -1, len(found.rss)
        )
        slopes = table[:, 1:].transpose(2, 0, 1)
        return table[:, 0], np.sqrt(np.vecdot(slopes @ found.inverse, slopes)).T
