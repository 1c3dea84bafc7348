"""Searching for parameters together with whatever else is open: counts, sizes, periods and smoothness."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from basisfit.basis.fourier import unknown_cycles
from basisfit.basis.parametric import Parametric, parametric_among
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.threads import serial_blas
from basisfit.data.batch import Batch
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.model.learning import Learned
from basisfit.model.terms import Formula
from basisfit.search.found import Found, stiffest
from basisfit.search.growth import grow
from basisfit.search.parameters.coarse import binned
from basisfit.search.parameters.conventions import conventional
from basisfit.search.parameters.draws import has_waves
from basisfit.search.parameters.explore import Explorer, by_levels
from basisfit.search.parameters.projection import Projection
from basisfit.search.parameters.setup import in_order, learned_blank, projection_of
from basisfit.search.sizes import criterion_for, criterion_of, trial, unsized
from basisfit.solve.marquardt import Local, sharpened

MOST_SEARCHED = 300
#: A count is judged on a sample of this many rows.
COUNTING_ROWS = 40_000
#: Growth ends after this many counts in a row that do not help.
PATIENCE = 2
LEAST_ROWS = 2.2
#: A point of `through` counts as this many times all the rows.
POINT_WEIGHT = 100.0

Bases = Mapping[Basis, Parametric]


class _Trial(NamedTuple):
    #: By the bases as they were written.
    bases: Bases
    #: The values by name, for each.
    named: Mapping[Basis, Mapping[str, float]]
    #: The rest of the model: its sizes and periods, and the weights of its penalties unless they are stiff.
    rest: Found
    weights: Vector | None
    score: float
    #: No function rests on just a row or two, as one that has fitted an outlier does.
    resolved: bool = True


def find_parameters(job: Job, formula: Formula, find_rest: Callable[[Job, Formula], Found]) -> Found:
    written = parametric_among(formula.bases())
    survey = job.survey
    functions = [f for basis in written for f in basis.least().outline(survey, True).template.functions]
    if has_waves(functions) or (batch := binned(survey)) is None:
        counting = any(basis.sizing() for basis in written) and survey.n > SAMPLE_ROWS
        batch = survey.draw(COUNTING_ROWS) if counting else survey.sample
    with np.errstate(all="ignore"), serial_blas():
        best = _Search(job, formula, in_order(batch, written[0]), find_rest).best(written)
    return best.rest._replace(fitted=best.bases)


@dataclass(frozen=True, eq=False)
class _Search:
    job: Job
    formula: Formula
    batch: Batch
    find_rest: Callable[[Job, Formula], Found]

    def best(self, written: list[Parametric]) -> _Trial:
        """Components are added one at a time, each where the others leave the most to explain."""
        ladders = {basis: basis.least().stages() for basis in written}
        latest = _Trial({}, {}, stiffest(self.job, self.formula), None, math.inf)
        steps = max(map(len, ladders.values()))
        for step in range(steps):
            bases: Bases = {basis: ladder[min(step, len(ladder) - 1)] for basis, ladder in ladders.items()}
            latest = self._attempt(bases, latest, sweeps=step == steps - 1)
        for basis in written:
            latest = self._counted(basis, latest)
        return latest

    def _counted(self, basis: Parametric, first: _Trial) -> _Trial:
        if (how := basis.sizing()) is None:
            return first
        ladder = [basis.sized(size) for size in range(how.least, how.last + 1)]

        def larger(latest: _Trial, best: _Trial) -> _Trial | None:
            at, best_at = (ladder.index(each.bases[basis].blank()) for each in (latest, best))
            if at + 1 == len(ladder) or at - best_at >= PATIENCE:
                return None
            bases = {**latest.bases, basis: ladder[at + 1]}
            if self._unknowns(bases) + 2 > min(self.batch.size, MOST_SEARCHED):
                return None
            return self._attempt(bases, latest, sweeps=True)

        def smaller(latest: _Trial, best: _Trial) -> _Trial | None:
            """A component that came early may have been standing in for the rest of the model."""
            fitted = latest.bases[basis]
            if latest is not best or best.weights is None or not (at := ladder.index(fitted.blank())):
                return None
            names = [slot.name for slot in ladder[at - 1].outline(self.job.survey, True).template.parameters]
            named = [
                {**latest.named, basis: dict(zip(names, each, strict=True))} for each in fitted.lessened()
            ]
            bases = {**latest.bases, basis: ladder[at - 1]}
            trials = [self._attempt(bases, latest._replace(named=each), sweeps=False) for each in named]
            return self._beside(bases, min(trials, key=lambda each: each.score), True) if trials else None

        def improves(latest: _Trial, best: _Trial) -> bool:
            return latest.score < best.score and latest.resolved

        return grow(grow(first, larger, improves), smaller, improves)

    @cached_property
    def _share(self) -> float:
        """Of the weight of all the rows."""
        return float(np.sum(self.batch.root_weights**2)) / self.job.survey.total_weight

    def _unknowns(self, bases: Bases) -> int:
        templates = [basis.outline(self.job.survey, True).template for basis in bases.values()]
        return (
            sum(len(each.parameters) + len(each.coefficients) for each in templates) + self.formula.intercept
        )

    @cached_property
    def _rows(self) -> Batch:
        """The sample, with any points that the curve must pass through."""
        batch, points = self.batch, self.job.points
        if points is None:
            return batch
        weights = batch.root_weights**2
        heavy = np.full(points.batch.size, POINT_WEIGHT * weights.sum())
        keys = batch.values.keys() & points.batch.values.keys()
        both = [
            Batch({key: rows.values[key] for key in keys}, rows.size, rows.y, its)
            for rows, its in ((batch, weights), (points.batch, heavy))
        ]
        return in_order(Batch.join(both), parametric_among(self.formula.bases())[0])

    def _problem(
        self, bases: Bases, rest: Found, weights: Vector | None
    ) -> tuple[Projection, Learned, list[Parametric]]:
        learned, blank = learned_blank(self.formula.mapped(rest.filled), self.job.survey, bases)
        problem = projection_of(learned, blank, self._rows, weights, self._share)
        if (count := problem.limits.shape[1]) > MOST_SEARCHED:
            raise BasisfitError(
                f"the model searches for {count:,} parameters, and the limit is {MOST_SEARCHED}. Share more of "
                "them between the levels, or fit each level apart with fit_groups."
            )
        return problem, learned, blank

    def _attempt(self, bases: Bases, earlier: _Trial, sweeps: bool) -> _Trial:
        """A flexible background can swallow a component, and beside a stiff one a component can pose as background."""
        stiff = earlier._replace(rest=stiffest(self.job, self.formula), weights=None)
        found = self._beside(bases, stiff, sweeps)
        if found.weights is None or not sweeps:
            return found
        rivals = [found, self._beside(bases, found, sweeps)]
        if earlier.weights is not None:
            rivals.append(self._beside(bases, earlier, sweeps))
        return min(rivals, key=lambda each: each.score)

    def _beside(self, bases: Bases, earlier: _Trial, sweeps: bool) -> _Trial:
        """The search beside an earlier trial's other terms, which are then chosen again."""
        rest, weights = earlier.rest, earlier.weights
        problem, learned, blank = self._problem(bases, rest, weights)
        found = self._explored(problem, learned, dict(zip(bases, blank, strict=True)), earlier, sweeps)
        count, score = problem.limits.shape[1], math.nan
        if unsized(self.formula) or unknown_cycles(self.formula.bases()) or learned.penalties:
            for _ in range(2):
                fitted = self._fitted(bases, problem, found)
                formula = self.formula.mapped(lambda basis, fitted=fitted: fitted.get(basis, basis))  # type: ignore[misc]
                rest = self.find_rest(self.job, formula)
                solved = trial(self.job, formula.mapped(rest.filled))
                weights = (
                    np.zeros(len(learned.penalties)) if solved.smoothing is None else solved.smoothing.weights
                )
                score = float(criterion_of(solved)(solved.solution.rss, solved.solution.edf.sum() + count))
                problem = self._problem(bases, rest, weights)[0]
                found = problem.descended(found.values, 1e-9) if count else found
        else:
            squares, size = float(problem.target @ problem.target), count + problem.linear_limits.shape[1]
            criterion = criterion_for(
                self.batch.size, squares, 1e3 * problem.floor / 2e-16**2, self.job.known_scale
            )
            score = float(criterion(found.rss[0], size + len(problem.others)))
        if sweeps and count:
            found = self._finished(problem, list(bases.values()), found)
        names = [[slot.name for slot in part.template.parameters] for part in problem.parts]
        named = {
            basis: dict(zip(own, found.values[0, place].tolist(), strict=True))
            for basis, own, place in zip(bases, names, problem.places, strict=True)
        }
        charge = sum(
            math.log(basis.looks(self.batch.size)) for basis in bases.values() if not basis.arbitrary
        )
        return _Trial(
            self._fitted(bases, problem, found),
            named,
            rest,
            weights,
            score + charge,
            problem.fewest_rows(found.values) >= LEAST_ROWS,
        )

    def _explored(
        self, problem: Projection, learned: Learned, bases: Bases, earlier: _Trial, sweeps: bool
    ) -> Local:
        if not problem.limits.shape[1]:
            found = problem.local(np.empty((1, 0)))
        else:
            effort = 2 if any(basis.arbitrary for basis in bases.values()) else 1
            guesses = self._guesses(problem, learned, bases, earlier, effort)
            found = Explorer(problem, effort).best(guesses, sweeps and problem.parts[0].template.by is None)
        if not found.rss[0] < np.inf:
            raise _undefined(problem, list(bases.values()), self._rows, found.values)
        return found

    def _guesses(
        self, problem: Projection, learned: Learned, bases: Bases, earlier: _Trial, effort: int
    ) -> Matrix:
        """In order of precedence: the user's, an earlier trial's, and any that a basis can work out."""
        given = np.concatenate(
            [b.given(p.template) for b, p in zip(bases.values(), problem.parts, strict=True)]
        )
        kept = np.array(
            [
                earlier.named.get(written, {}).get(slot.name, math.nan)
                for written, part in zip(bases, problem.parts, strict=True)
                for slot in part.template.parameters
            ]
        )
        guesses = [given] * (not np.isnan(given).all()) + [kept]
        roots = np.ones(len(problem.y)) if problem.root_weights is None else problem.root_weights
        for basis, part, place in zip(bases.values(), problem.parts, problem.places, strict=True):
            for start in basis.starts(part.x, problem.y, roots):
                guesses.append(np.concatenate([kept[: place.start], start, kept[place.stop :]]))
        first = problem.parts[0].template
        if any(slot.level is not None for slot in first.parameters):
            guesses += list(by_levels(problem, kept, effort))
        return np.array(guesses)

    def _finished(self, problem: Projection, bases: list[Parametric], found: Local) -> Local:
        """In conventional form, and where the sample is all the rows, to the last digits."""
        ordered = np.hstack(
            [
                basis.ordered(found.values[:, place])
                for basis, place in zip(bases, problem.places, strict=True)
            ]
        )
        if not np.array_equal(ordered, found.values) and np.array_equal(
            ordered, ordered.clip(*problem.limits)
        ):
            other = problem.local(ordered)
            found = other if other.rss <= found.rss * (1 + 1e-6) + 1e4 * problem.floor else found
        if any(basis.arbitrary for basis in bases):
            given = [b.given(p.template) for b, p in zip(bases, problem.parts, strict=True)]
            found = conventional(problem, found, np.concatenate(given))
        return (
            sharpened(problem.local, found, *problem.limits)
            if self.batch.size == self.job.survey.n
            else found
        )

    def _fitted(self, bases: Bases, problem: Projection, found: Local) -> Bases:
        """With their values, and with the coefficients that lie on a bound held there."""
        fitted, start = {}, 0
        for (written, basis), part, place in zip(bases.items(), problem.parts, problem.places, strict=True):
            columns = slice(start, start := start + part.width)
            theta, ends = found.theta[0, columns], problem.linear_limits[:, columns]
            touching = np.isclose(theta, ends, rtol=1e-12, atol=0)
            held = {
                part.template.coefficients[j].name: float(ends[end, j]) for end, j in np.argwhere(touching)
            }
            fitted[written] = basis.found(found.values[0, place].tolist(), held)
        return fitted


def _undefined(problem: Projection, bases: list[Parametric], batch: Batch, values: Matrix) -> BasisfitError:
    for basis, part, place in zip(bases, problem.parts, problem.places, strict=True):
        total = np.broadcast_to(sum(part.template.at(part.x, values[0, place])[0]), batch.size)
        if len(rows := np.flatnonzero(~np.isfinite(total))):
            where = " and ".join(f"{x} is {batch.values[x.text][rows[0]]:g}" for x in basis.inputs)
            return BasisfitError(
                f"{basis} is undefined or too large for a float where {where}, at all the values that were tried. "
                "Remove such rows, change the model, or give start=."
            )
    return BasisfitError(
        f"the search found no values that {bases[0]} allows. Change the model, or widen bounds=."
    )
