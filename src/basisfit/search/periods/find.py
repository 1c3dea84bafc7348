"""Searching for periods together with whatever else is open: degrees, harmonics and smoothness."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from basisfit.basis.fourier import unknown_cycles
from basisfit.basis.polynomial import Line
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.sample import SAMPLE_ROWS, thinned
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.loop.systems.direct import solve_direct
from basisfit.model.learning import count_coefficients, learn
from basisfit.model.terms import Formula
from basisfit.noise.model import INDEPENDENT
from basisfit.search.found import Found, Periods
from basisfit.search.growth import growing, grown_as
from basisfit.search.ladder import Ladder
from basisfit.search.periods.cycles import Cycles
from basisfit.search.periods.scan import SCANNED_HARMONICS, locate
from basisfit.search.reach import Reach, reach_of
from basisfit.search.sizes import Choice, Sizes, choose_sizes, criterion_of, trial, unsized
from basisfit.search.splines import FINE, grow_splines

MOST_SEARCHES = 12
#: The search sees a sample of at most this many rows, and of about this many entries of the smallest Φ.
MOST_ROWS, MOST_ENTRIES = 100_000, 1_500_000
MOST_ROUNDS = 3
FLEXIBILITIES = 0.02, 0.25, 0.5, 1.0
#: A cycle is one of these harmonics of another if they part by less than so many turns over the span.
HARMONICS, SAME_CYCLES = range(2, 6), 0.3


def find_periods(job: Job, formula: Formula) -> Found:
    bases, survey = unknown_cycles(formula.bases()), job.survey
    if len(bases) > MOST_SEARCHES:
        raise BasisfitError(
            f"the model searches for {len(bases)} periods, and the limit is {MOST_SEARCHES}. Give those that are known."
        )
    if np.ptp(job.response_range) == 0:
        raise BasisfitError(f"the data identify no period: {formula.response} is the same in every row.")
    least = count_coefficients(formula.mapped(lambda basis: basis.settled(survey)), survey)
    # A smooth term can be as stiff as a line.
    smooths: dict[Basis, Basis] = {basis: Line(basis.inputs[:1]) for basis in formula.bases() if basis.smooth}
    stiffest = count_coefficients(formula.mapped(lambda basis: smooths.get(basis, basis)), survey)
    if survey.n <= stiffest + len(bases):
        raise BasisfitError(
            f"the data identify no period: {survey.n} rows are too few for {stiffest} coefficients and "
            f"{len(bases)} more for periods. Give the period, or use a smaller model."
        )
    rows = min(MOST_ROWS, MOST_ENTRIES // least)
    batch = survey.sample if min(survey.n, rows) <= SAMPLE_ROWS else survey.draw(rows)
    reaches = [reach_of(basis, survey, batch.values[basis.inputs[0].text]) for basis in bases]
    harmonics = max(1, min(SCANNED_HARMONICS, 1 + (survey.n - stiffest) // (6 * len(bases))))
    search = _Search(job, formula, batch, reaches, {b: harmonics for b in bases if b.harmonics is None})
    found = search.best()
    grown = _with_grown_splines(job, formula, found)
    return found if grown is None else replace(search, formula=grown).bettered(found)


def _with_grown_splines(job: Job, formula: Formula, found: Found) -> Formula | None:
    """If they outgrow a cycle that was found. Beside their first size, it may only have stood in for their detail."""
    slowest = min(reach.span / found.periods[reach.basis] for reach in found.reaches)
    if not growing(formula) or slowest > FINE / 2:
        return None
    ladder = Ladder(job, formula.mapped(found.filled))
    solved = grow_splines(replace(job.plain(), asked=INDEPENDENT), ladder.formula, solve_direct)
    has_grown = solved.learned.design.size > ladder.count(ladder.first())
    return grown_as(formula, solved.formula) if has_grown and solved.smooth_edf() > 2 * slowest else None


@record
class _Search:
    job: Job
    formula: Formula
    batch: Batch
    reaches: Sequence[Reach]
    #: The harmonics to scan with, for the searching bases that leave those open too.
    scanned: Sizes

    def best(self) -> Found:
        # Irrational shares of the range keep these clear of each other and of any real cycle.
        shares = 0.6 + 0.3 * (np.arange(1, len(self.reaches) + 1) * math.sqrt(2) % 1)
        low, high = np.array([(reach.low, reach.high) for reach in self.reaches]).T
        arbitrary = self._periods(low + shares * (high - low))
        least = Found(Choice(dict.fromkeys(unsized(self.formula), 1)), arbitrary, self.reaches)
        penalties = learn(self.formula.mapped(least.filled), self.job.survey).penalties
        free = np.array([penalty.weight is None for penalty in penalties], bool)
        if len(least.choice.sizes) == len(self.scanned) and not free.any():
            return self._finished(self._located(least, self._weights(least)))

        found = min((self._located(*start) for start in self._starts(arbitrary, free)), key=self._score)
        for _ in range(MOST_ROUNDS):
            rival = self._located(found, self._weights(found))
            if self._score(rival) > self._score(found) - 1:
                break
            found = rival
        return self._finished(found)

    def bettered(self, earlier: Found) -> Found:
        """Beside splines that are larger than those of the `earlier` search."""
        least = earlier._replace(choice=Choice(dict.fromkeys(earlier.choice.sizes, 1)))
        weights = self._weights(least)
        found = min((self._located(earlier, weights * share**-4) for share in (0.25, 1.0)), key=self._score)
        for reach in self.reaches:  # A spline that has swallowed a true cycle leaves only its harmonics.
            before, now = (reach.span / each.periods[reach.basis] for each in (earlier, found))
            if (multiple := round(now / before)) in HARMONICS and abs(now - multiple * before) < SAME_CYCLES:
                return earlier
        return self._finished(found) if self._score(found) < self._score(earlier) else earlier

    def _finished(self, found: Found) -> Found:
        found = self._refined(found, self._weights(found))
        for reach in self.reaches:
            if reach.basis in self.scanned and (period := reach.even_period(found.periods[reach.basis])):
                exact = self._with_sizes({**found.periods, reach.basis: period})
                whole = exact.choice.sizes[reach.basis] == round(period * reach.nyquist)
                if whole and self._score(exact) < self._score(found):
                    found = exact._replace(rivals=found.rivals)
        return found

    def _starts(self, periods: Periods, free: Vector) -> Iterator[tuple[Found, Vector]]:
        """Sizes and weights for the rest of the model, from stiff to as flexible as it would be with no cycle.

        A flexible trend can swallow a slow cycle, and beside a stiff one a cycle can pose as the trend.
        """
        flexible, tried = self._with_sizes(periods), []
        weights = self._weights(flexible)
        for share in FLEXIBILITIES:
            sizes = {b: math.ceil(share * size) for b, size in flexible.choice.sizes.items()}
            sizes.update(self.scanned)
            if free.any() or sizes not in tried:
                tried.append(sizes)
                # A smooth's degrees of freedom go as the inverse fourth root of its weight.
                yield flexible._replace(choice=Choice(sizes)), weights * np.where(free, share**-4, 1)

    def _located(self, found: Found, weights: Vector) -> Found:
        wide = found._replace(choice=Choice({**found.choice.sizes, **self.scanned}))
        cycles = self._cycles(wide, weights)
        point, rivals = locate(cycles)
        # Sizes are judged on all the rows, where a period that is slightly off would look like structure.
        periods = self._periods(cycles.refined(point.frequencies, point.sizes, 1e-3).frequencies)
        return self._with_sizes(periods)._replace(rivals=rivals)

    def _refined(self, found: Found, weights: Vector) -> Found:
        cycles = self._cycles(found, weights)
        frequencies = np.array([1 / found.periods[reach.basis] for reach in self.reaches])
        return found._replace(
            periods=self._periods(cycles.refined(frequencies, cycles.most, 1e-8).frequencies)
        )

    def _periods(self, frequencies: Vector) -> Periods:
        return {reach.basis: 1 / f for reach, f in zip(self.reaches, frequencies.tolist(), strict=True)}

    def _with_sizes(self, periods: Periods) -> Found:
        filled = Found(Choice({}), periods).filled
        most = {filled(reach.basis): reach.most_harmonics(periods[reach.basis]) for reach in self.reaches}
        sizes, capped, doubt, _ = choose_sizes(self.job, self.formula.mapped(filled), most)
        written = {filled(basis): basis for basis in unsized(self.formula)}
        choice = Choice(
            {basis: sizes[key] for key, basis in written.items()}, [written[key] for key in capped], doubt
        )
        return Found(choice, periods, self.reaches)

    def _weights(self, found: Found) -> Vector:
        """The weight of each penalty."""
        formula = self.formula.mapped(found.filled)
        given = [penalty.weight for penalty in learn(formula, self.job.survey).penalties]
        smoothing = trial(self.job, formula).smoothing if None in given else None
        return np.array(given, float) if smoothing is None else smoothing.weights

    def _cycles(self, found: Found, weights: Vector) -> Cycles:
        survey, formula = self.job.survey, self.formula.mapped(found.filled)
        careful = any(basis.can_take_care() for basis in formula.bases())
        learned = learn(formula.without_offsets(), survey, careful)
        batch = thinned(self.batch, max(SAMPLE_ROWS, 6 * MOST_ENTRIES // learned.design.size))
        shrink = weights @ learned.diagonals() * (batch.size / survey.n)
        return Cycles(
            formula.less_offsets(batch),
            learned,
            [found.filled(r.basis) for r in self.reaches],
            self.reaches,
            shrink,
            self.job.known_scale,
        )

    def _score(self, found: Found) -> float:
        solved = trial(self.job, self.formula.mapped(found.filled))
        problem, solution = solved.problem, solved.solution
        # The sums cannot tell apart fits any closer than this.
        rss = solution.rss + 1e-13 * problem.gram[-1, -1]
        priors = sum(reach.prior(1 / found.periods[reach.basis], 1) for reach in self.reaches)
        return float(criterion_of(solved)(rss, solution.edf.sum()) + priors)
