"""The search at one set of counts, taking turns with the choice of the model's other terms."""

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from basisfit.basis.fourier import unknown_cycles
from basisfit.basis.parametric import Parametric, parametric_among
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.core.record import record
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.model.terms import Formula
from basisfit.search.found import Found, stiffest
from basisfit.search.noise.correlated import DECISIVE
from basisfit.search.parameters.conventions import conventional, ordered
from basisfit.search.parameters.explore import MOST_STEPS, Explorer, cancelling_charge
from basisfit.search.parameters.levels import by_levels
from basisfit.search.parameters.projection import Projection
from basisfit.search.parameters.rows import SearchRows
from basisfit.search.parameters.setup import learned_blank, projection_of
from basisfit.search.sizes import Choice, criterion_for, criterion_of, trial, unsized
from basisfit.solve.marquardt import Local, sharpened

MOST_SEARCHED = 300
#: A function that rests on fewer rows than this has fitted an outlier or two.
LEAST_ROWS = 2.2
#: Residuals under this share of what the components have to explain call for no more of them.
EXACT = 1e-6
#: The variance at the top of the curve is tried at these multiples of that at its foot, less 1.
RISES = np.geomspace(1, 3000, 24)

#: By the bases as they were written.
Bases = Mapping[Basis, Parametric]


class Attempt(NamedTuple):
    bases: Bases
    #: The values of each, by name.
    named: Mapping[Basis, Mapping[str, float]]
    #: The rest of the model: its sizes and periods, and the weights of its penalties unless those are stiff.
    rest: Found
    weights: Vector | None
    #: BIC with a charge for the search, and the same where the noise may be serial.
    score: float
    cautious: float = math.inf
    #: Every function rests on enough rows.
    resolved: bool = True
    coefficients: Mapping[Basis, Vector] = MappingProxyType({})
    #: So little is left that a further component could only improve an approximation.
    exact: bool = False


@record
class Attempts:
    job: Job
    formula: Formula
    rows: SearchRows
    find_rest: Callable[[Job, Formula], Found]
    #: Of each descent.
    most_steps: int = MOST_STEPS

    def at(self, bases: Bases, earlier: Attempt, sweeps: bool) -> Attempt:
        """A flexible background can swallow a component, and beside a stiff one a component can pose as background."""
        found = self.beside(
            bases, earlier._replace(rest=stiffest(self.job, self.formula), weights=None), sweeps
        )
        if found.weights is None or not sweeps:
            return found
        rivals = [found, self.beside(bases, found, sweeps)]
        if earlier.weights is not None:
            rivals.append(self.beside(bases, earlier, sweeps=False))
        return min(rivals, key=lambda each: each.score)

    def beside(self, bases: Bases, earlier: Attempt, sweeps: bool) -> Attempt:
        """The search beside an earlier attempt's other terms, which are then chosen again."""
        rest, weights = earlier.rest, earlier.weights
        problem = self._problem(bases, rest, weights)
        found, count = self._explored(problem, bases, earlier, sweeps), problem.limits.shape[1]
        if (
            unsized(self.formula)
            or unknown_cycles(self.formula.bases())
            or any(b.smooth or b.random for b in self.formula.bases())
        ):
            for _ in range(2):
                formula = self.formula.mapped(
                    Found(Choice({}), {}, fitted=_fitted(bases, problem, found)).filled
                )
                rest = self.find_rest(self.job, formula)
                solved = trial(self.job, formula.mapped(rest.filled))
                weights = (
                    np.zeros(len(solved.learned.penalties))
                    if solved.smoothing is None
                    else solved.smoothing.weights
                )
                score = float(criterion_of(solved)(solved.solution.rss, solved.solution.edf.sum() + count))
                problem = self._problem(bases, rest, weights)
                found = problem.descended(found.values, 1e-9) if count else found
            gain = (
                0.0 if self.job.noise else self._serial_gain(problem, found)
            )  # A trial allows for a noise model.
        else:
            squares, size = float(problem.target @ problem.target), count + problem.linear_limits.shape[1]
            criterion = criterion_for(
                len(problem.y), squares, 1e3 * problem.floor / EPSILON**2, self.job.known_scale
            )
            score, gain = (
                float(criterion(found.rss[0], size + len(problem.others))),
                self._serial_gain(problem, found),
            )
        if varying := self._varying_gain(problem, found):
            # Residuals that are large and alike near a peak may pass for either noise, so only the likelier counts.
            score, gain = score - varying, max(gain - varying, 0.0)
        if sweeps and count:
            found = self._finished(problem, list(bases.values()), found)
        named = {
            basis: {
                slot.name: float(value)
                for slot, value in zip(part.template.parameters, found.values[0, place], strict=True)
            }
            for basis, part, place in zip(bases, problem.parts, problem.places, strict=True)
        }
        score += sum(math.log(basis.looks(len(problem.y))) for basis in bases.values() if not basis.arbitrary)
        score += float(cancelling_charge(problem, found)[0]) * (
            not any(basis.arbitrary for basis in bases.values())
        )
        ends = np.cumsum([part.width for part in problem.parts])
        theta = dict(zip(bases, np.split(found.theta[0], ends[:-1]), strict=True))
        resolved = problem.fewest_rows(found.values) >= LEAST_ROWS
        exact = bool(found.rss[0] < EXACT**2 * np.vdot(problem.target, problem.target))
        return Attempt(
            _fitted(bases, problem, found), named, rest, weights, score, score - gain, resolved, theta, exact
        )

    def _problem(self, bases: Bases, rest: Found, weights: Vector | None) -> Projection:
        learned, blank = learned_blank(self.formula.mapped(rest.filled), self.job.survey, bases)
        problem = projection_of(learned, blank, self.rows.batch, weights, self.rows.share)
        if (count := problem.limits.shape[1]) > MOST_SEARCHED:
            raise BasisfitError(
                f"the model searches for {count:,} parameters, and the limit is {MOST_SEARCHED}. Share more of "
                "them between the levels, or fit each level apart with fit_groups."
            )
        return problem

    def _serial_gain(self, problem: Projection, found: Local) -> float:
        """By how much correlated noise would lower the score, where it has been found or is yet to be looked for.

        Where it has been found, this leaves out a determinant that all attempts share, and so may be negative.
        """
        noise, asked, batch = self.job.noise, self.job.asked, self.rows.batch
        if (
            not any(basis.sizing() for basis in self.formula.bases())
            or not found.rss[0] > 1e4 * problem.floor
        ):
            return 0.0
        residuals = problem.residuals(found.values)
        if noise is not None and noise.correlation is not None and self.job.points is None:
            white = noise.whitened(batch, residuals * noise.sd(batch))
            return batch.size * math.log(found.rss[0] / np.vdot(white, white))
        if noise is None and (asked.correlation or asked.correlated):
            alike = max(float(residuals[0, 1:] @ residuals[0, :-1]) / found.rss[0], 0.0)
            return max(-batch.size * math.log1p(-min(alike**2, 1 - EPSILON)) - DECISIVE, 0.0)
        return 0.0

    def _varying_gain(self, problem: Projection, found: Local) -> float:
        """By how much the score falls if the variance grows with the curve, as that of counts does.

        Otherwise the noise on top of a tall peak would ask for more peaks, and those would hide its cause.
        """
        job = self.job
        counted = any(basis.narrow and basis.sizing() for basis in parametric_among(self.formula.bases()))
        if not counted or job.noise or not job.asked.auto or job.rows.recipe.level_is_stated:
            return 0.0
        residuals = problem.residuals(found.values)[0]
        curve = problem.y - residuals / self.rows.batch.root_weights
        heights = (curve - np.quantile(curve, 0.1)).clip(0) / (np.ptp(curve) or 1)
        variances, squares = 1 + np.outer(RISES, heights), residuals**2 + 1e-300
        gains = -len(curve) * np.log((squares / variances).sum(axis=1) / squares.sum()) - np.log(
            variances
        ).sum(axis=1)
        return max(float(gains.max()) - DECISIVE, 0.0)

    def _given(self, bases: list[Parametric]) -> Vector:
        return np.concatenate([basis.given(basis.outline(self.job.survey, True)) for basis in bases])

    def _explored(self, problem: Projection, bases: Bases, earlier: Attempt, sweeps: bool) -> Local:
        given = self._given(list(bases.values()))  # It refuses a level that does not exist.
        if not problem.limits.shape[1]:
            found = problem.local(np.empty((1, 0)))
        else:
            effort = 2 if any(basis.arbitrary for basis in bases.values()) else 1
            guesses, known = _guesses(problem, bases, given, earlier, effort), self.job.survey.optima
            key = *bases.values(), problem.digest(), guesses.tobytes(), sweeps, self.most_steps
            if key not in known:
                kinked = any(basis.kinked for basis in bases.values())
                known[key] = Explorer(problem, effort, self.most_steps).best(guesses, sweeps, kinked)
            found = Local(*map(np.array, known[key]))
        if not found.rss[0] < np.inf:
            raise self._undefined(problem, list(bases.values()), found.values)
        return found

    def _finished(self, problem: Projection, bases: list[Parametric], found: Local) -> Local:
        """In conventional form, and where the search saw the whole problem, to the last digits."""
        found = ordered(problem, found, bases)
        if any(basis.arbitrary for basis in bases):
            found = conventional(problem, found, self._given(bases))
        return sharpened(problem.local, found, *problem.limits) if self.rows.whole else found

    def _undefined(self, problem: Projection, bases: list[Parametric], values: Matrix) -> BasisfitError:
        batch = self.rows.batch
        for basis, part, place in zip(bases, problem.parts, problem.places, strict=True):
            total = np.broadcast_to(sum(part.template.at(part.x, values[0, place])[0]), batch.size)
            if len(rows := np.flatnonzero(~np.isfinite(total))):
                where = " and ".join(f"{x} is {batch.values[x.text][rows[0]]:g}" for x in basis.inputs)
                return BasisfitError(
                    f"{basis} is undefined or too large for a float where {where}, at all the values that were "
                    "tried. Remove such rows, change the model, or give start=."
                )
        return BasisfitError(
            f"the search found no values that {bases[0]} allows. Change the model, or widen bounds=."
        )


def _guesses(problem: Projection, bases: Bases, given: Vector, earlier: Attempt, effort: int) -> Matrix:
    """In order of precedence: the user's, an earlier attempt's, and any that a basis can work out."""
    kept = np.array(
        [
            earlier.named.get(written, {}).get(slot.name, math.nan)
            for written, part in zip(bases, problem.parts, strict=True)
            for slot in part.template.parameters
        ]
    )
    guesses = [given] * (not np.isnan(given).all()) + [kept]
    roots = np.ones(len(problem.y)) if problem.root_weights is None else problem.root_weights
    for index, (basis, part, place) in enumerate(
        zip(bases.values(), problem.parts, problem.places, strict=True)
    ):
        by_level = (
            any(slot.level is not None for slot in part.template.parameters) and np.isnan(kept[place]).any()
        )
        for start in (
            by_levels(problem, index, effort) if by_level else basis.starts(part.x, problem.y, roots)
        ):
            guesses.append(np.concatenate([kept[: place.start], start, kept[place.stop :]]))
    return np.array(guesses)


def _fitted(bases: Bases, problem: Projection, found: Local) -> Bases:
    """With their values, and with the coefficients that lie on a bound held there."""
    fitted, start = {}, 0
    for (written, basis), part, place in zip(bases.items(), problem.parts, problem.places, strict=True):
        columns = slice(start, start := start + part.width)
        theta, ends = found.theta[0, columns], problem.linear_limits[:, columns]
        touching = np.argwhere(np.isclose(theta, ends, rtol=1e-12, atol=0))
        held = {part.template.coefficients[j].name: float(ends[end, j]) for end, j in touching}
        fitted[written] = basis.found(found.values[0, place].tolist(), held)
    return fitted
