"""The restricted likelihood of a correlation, on a bounded sample of rows.

A flexible curve can take up correlated noise, and such noise can stand in for a curve. So the smoothness is chosen
anew for each correlation, and a chosen degree or number of harmonics counts as a smoothness too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from basisfit.core.arrays import Matrix, Vector, upper_triangle
from basisfit.core.cached import cached_property
from basisfit.data.batch import Batch
from basisfit.loop.solved import Solved
from basisfit.loop.systems.direct import Direct
from basisfit.model.learning import Learned
from basisfit.model.terms import Formula
from basisfit.noise.correlation import Correlation
from basisfit.search.noise.refitted import formed, refitted_columns
from basisfit.search.sizes import levels_of, unsized
from basisfit.solve.nested import leading_fits
from basisfit.solve.newton import Newton
from basisfit.solve.problem import Problem
from basisfit.solve.reml import RestrictedFit, refitted, restricted_fit
from basisfit.solve.spectrum import Scanned, scanned_fit

#: On a small share of the rows, so many of each penalty's smoothest functions are.
MOST_SAMPLED = 60
#: Beyond this many columns, a few steps from a nearby weight cost less than an eigendecomposition.
MOST_SCANNED = 200
#: Beyond this many, several weights take long to find. They are then held while the starts are ranked and while
#: differences are taken, without the idlest columns, which have the second number of degrees of freedom in all.
COSTLY_COLUMNS, IDLE = 120, 0.05
#: In doubt a pattern is noise: each degree of freedom that a curve takes from it must gain this much more.
FLEXIBILITY_COST = 1.0
#: The step of the differences, and the spread of a weak prior, in the parameters.
STEP, PRIOR_SPREAD = 0.15, 4.0
#: A variance that is hardly known is still bounded by the rows' own spread, which Student's t would forget.
LEAST_DOF = 2.5
#: How many more smooth terms are "a few".
FEW_TERMS = 16
#: Over the number of rows, what each of them costs more for each other.
SHORT_COST = 12
#: A search seldom lowers its first score by more than this, and this for each row.
HOPE, HOPE_PER_ROW = 3.0, 0.006


@dataclass(eq=False)
class Evidence:
    """The fit of the sample under one correlation, or under none."""

    correlation: Correlation | None
    scanned: Scanned
    #: log|R|.
    determinant: float
    #: −2 log likelihood, with the cost of flexibility.
    score: float

    @cached_property
    def fit(self) -> RestrictedFit:
        """Most trials need only their score."""
        return self.scanned.fit()

    def stiffening(self, determinant: float, rows: int) -> float:
        """What its weights must be multiplied by to allow the same curves under another correlation.

        A weight is the noise's variance over the curve's, and the rows fix the innovations' variance, σ² |R|^(1/n).
        """
        return math.exp((self.determinant - determinant) / rows)


@dataclass(eq=False)
class Likelihood:
    """`values` are the columns and then y, along rows in order, each divided by its row's relative noise level."""

    values: Matrix
    diagonals: Matrix
    gaps: Vector
    #: Which columns are random effects, if any. They are no curve, so their flexibility costs nothing.
    random: Vector | None = None
    #: Which columns are functions of the time, if that is known.
    timed: Vector | None = None
    #: The fit from whose weights the next are sought.
    _start: Evidence | None = field(default=None, init=False)

    @staticmethod
    def of(
        solved: Solved, written: Formula, line: Correlation, batch: Batch, residuals: Vector, sd: Vector
    ) -> "Likelihood":
        """`residuals` are those of `solved`, times √w."""
        learned, theta, gaps = solved.learned, solved.solution.theta, line.places(batch).gaps()
        diagonals = [each.diagonal for each in learned.penalties if each.weight != 0]
        pairs = (
            pair
            for terms in zip(written.terms, learned.formula.terms, strict=True)
            for pair in zip(*terms, strict=True)
        )
        for levels in levels_of(
            learned, list({fitted for basis, fitted in pairs if basis in unsized(written)})
        ):
            diagonals += [np.where(levels > 1, levels**4.0, 0)] * bool(levels.max() > 1)
        penalties = np.reshape(diagonals, (-1, learned.design.size))
        kept = refitted_columns(solved, batch, gaps, penalties.sum(axis=0) > 0)
        design, random, timed = learned.design, None, None
        kept[design.size - len(written.offsets) :] = False
        if isinstance(solved, Direct) and batch.size < solved.problem.n / 4 and not learned.random_penalties:
            # Each of many wiggly functions takes next to nothing from a small sample of the rows.
            for penalty in penalties:
                own = np.flatnonzero(penalty)
                kept[own[np.argsort(penalty[own])[MOST_SAMPLED:]]] = False
        if not kept[design.has_intercept :].any():
            columns, penalties = np.ones((1, batch.size)), np.empty((0, 1))
        else:
            columns = formed(solved, batch, kept)
            penalties, theta = penalties[:, kept], theta[kept]
            if learned.random_penalties:
                random = learned.diagonals()[learned.random_penalties].sum(axis=0)[kept] > 0
            penalties, timed = penalties[penalties.any(axis=1)], _timed(learned, line)[kept]
            residuals = residuals + (theta * penalties.any(axis=0)) @ columns * batch.root_weights
        values = np.vstack([columns * batch.root_weights, residuals]) / sd
        return Likelihood(np.asfortranarray(values), penalties, gaps, random, timed)

    def beside(self, columns: Matrix) -> "Likelihood":
        """With these further columns, which have no penalty."""
        values, before = np.asfortranarray(np.vstack([columns, self.values])), (len(columns), 0)
        random, timed = (None if each is None else np.pad(each, before) for each in (self.random, self.timed))
        return Likelihood(values, np.pad(self.diagonals, ((0, 0), before)), self.gaps, random, timed)

    def with_kernel(self, columns: Matrix, curve: Vector) -> "Likelihood":
        """With further columns that share a penalty, and with what they had fitted back in y."""
        wider = self.beside(columns)
        wider.values[-1] += curve
        wider.diagonals = np.vstack([wider.diagonals, np.arange(len(wider.values) - 1) < len(columns)])
        return wider

    def at(self, correlation: Correlation | None, afresh: bool = False) -> Evidence:
        """Several penalties are sought from where they were. One is scanned, unless it has many functions."""
        problem, determinant = _whitened(self.values, correlation, self.gaps)
        near, lone, start = None if afresh else self._start, len(self.diagonals) == 1, None
        if near is not None and len(self.diagonals) and (not lone or len(self.values) > MOST_SCANNED):
            weights = (
                near.fit.shrink.sum() / self.diagonals.sum(axis=1) if lone else np.exp(near.fit.parameters)
            )
            start = weights * near.stiffening(determinant, problem.n)
        if lone and start is None:
            scanned = scanned_fit(problem, self.diagonals[0])
        else:
            scanned = Scanned.of(restricted_fit(problem, self.diagonals, start=start))
        self._start = _evidence(correlation, scanned, determinant, self.random)
        return self._start

    def holding(self, like: Evidence) -> Callable[[Correlation], Evidence]:
        """`at`, with the smoothness of that fit and in as few columns as it needs."""
        shrink, rows = like.fit.shrink, len(self.gaps)
        freedom = 1 - shrink * like.fit.variances
        order = np.argsort(freedom)
        kept = np.sort(order[np.cumsum(freedom[order]) > IDLE])
        values, shrink = self.values[np.append(kept, -1)], shrink[kept]
        random = None if self.random is None else self.random[kept]
        if random is None and np.count_nonzero(shrink) > rows:
            # Penalised columns count only through the covariance that they give the rows.
            root = upper_triangle(values[:-1][shrink > 0] / np.sqrt(shrink[shrink > 0, None]))
            values = np.vstack([root, values[np.append(shrink == 0, True)]])
            shrink = (np.arange(len(values) - 1) < rows) * 1.0
        values = np.asfortranarray(values)

        def at(correlation: Correlation) -> Evidence:
            problem, determinant = _whitened(values, correlation, self.gaps)
            fit = refitted(problem, shrink * like.stiffening(determinant, rows), like.fit)
            return _evidence(correlation, Scanned.of(fit), determinant, random)

        return at

    @cached_property
    def independent(self) -> Evidence:
        return self.at(None, afresh=True)

    def best(self, correlation: Correlation, bar: float = math.inf) -> tuple[Evidence, float]:
        """With the degrees of freedom to which it gives the variance of a mean over many rows.

        The search is given up once it is unlikely to score below the `bar`.
        """
        low, high, starts, flat, leap = correlation.range(self.gaps)
        middle = np.mean([start for start in starts if start.max() <= flat], axis=0)

        costly = len(self.diagonals) > 1 and len(self.values) > COSTLY_COLUMNS

        def scored(parameters: Vector, found: Evidence) -> _Trial:
            prior = np.sum((np.minimum(parameters, flat) - middle) ** 2) / PRIOR_SPREAD**2
            return _Trial(parameters, found.score + prior, found, around)

        def at(parameters: Vector, afresh: bool = False) -> _Trial:
            return scored(parameters, self.at(correlation.at(parameters), afresh))

        def held(like: Evidence) -> Callable[[Vector], _Trial]:
            under = self.holding(like)
            return lambda parameters: scored(parameters, under(correlation.at(parameters)))

        def around(trial: _Trial) -> tuple[_Trial, Callable[[Vector], _Trial]]:
            if not costly:
                return trial, at
            near = held(trial.found)  # At the best weights, holding them leaves the gradient as it is.
            return near(trial.parameters), near

        if costly and len(starts) > 2:
            central = at(middle, afresh=True)
            near = held(central.found)
            trials = [central, at(min(starts, key=lambda start: near(start).score), afresh=True)]
        else:
            trials = [at(start, afresh=True) for start in starts]
        first = min(trials, key=lambda trial: trial.score)
        self._start = first.found
        if leap is not None:
            first = min(first, at(first.parameters + leap), key=lambda trial: trial.score)
            self._start = first.found
        if first.score > bar + HOPE + HOPE_PER_ROW * len(self.gaps):
            return first.found, LEAST_DOF

        def enough(trial: _Trial, _: Vector, promised: float) -> bool:
            return promised < 0.1 or trial.score - 2 * promised > bar + 2

        best = Newton(at, low, high, 1.5, enough, most_steps=12).minimised(first)[0]
        if best.found.score >= bar:
            return best.found, LEAST_DOF
        _, hessian, neighbours = best.differences
        slopes = np.array(
            [
                math.log(slope_variance(a.found, self.gaps) / slope_variance(b.found, self.gaps))
                for a, b in neighbours
            ]
        ) / (2 * STEP)
        values, vectors = np.linalg.eigh(hessian / 2)
        variance = np.sum((slopes @ vectors) ** 2 / np.maximum(values, PRIOR_SPREAD**-2))
        return best.found, LEAST_DOF + 1 / (variance / 2 + best.found.fit.misfit.inverse_dof)

    def gain(self, found: Evidence) -> float:
        """Over independent noise, in twice the restricted log likelihood."""
        return self.independent.scanned.score - found.scanned.score - found.determinant

    def residuals(self, found: Evidence) -> Vector:
        return self.values[-1] - found.fit.theta @ self.values[:-1]

    def inflation(self, found: Evidence) -> float:
        """The most by which the correlation multiplies the variance of a column's coefficient, fitted alone."""
        assert found.correlation is not None
        return float(
            np.max(
                _inflations(
                    found.correlation, np.vstack([self.values[:-1], np.ones(len(self.gaps))]), self.gaps
                )
            )
        )

    def slope_scatter(self, found: Evidence) -> float:
        """How many times more the series' own slopes scatter than the correlation would have them."""
        assert found.correlation is not None
        starts = np.flatnonzero(np.isinf(self.gaps))
        sizes, times = np.diff(starts, append=len(self.gaps)), np.cumsum(np.nan_to_num(self.gaps, posinf=0))
        times -= (np.add.reduceat(times, starts) / sizes).repeat(sizes)
        slopes = np.add.reduceat(times * self.residuals(found), starts)
        due = _inflations(found.correlation, times[None], self.gaps)[0] * (times @ times)
        return float(slopes @ slopes * found.fit.misfit.precision / (due + 1e-300))

    def smooth_gain(self, found: Evidence, x: Vector, scales: Vector) -> float:
        """By how much a polynomial in x with independent noise beats the correlation, in BIC.

        It must also gain half as much over independent noise as the correlation does. A level for each short series
        would otherwise favour any polynomial, since the plain likelihood does not allow for fitting those.
        """
        n, residuals = len(x), self.residuals(found)
        plain = self.values[:-1][~self.diagonals.any(axis=0)]
        scaled = 2 * (x - x.min()) / (np.ptp(x) or 1) - 1
        extra = np.polynomial.legendre.legvander(scaled, min(len(plain) + FEW_TERMS, n // 4, 40)).T
        rss, independent, _ = leading_fits(np.vstack([plain, extra * scales, residuals]).T, 1e-9)
        counts = np.cumsum(np.append(0, independent[len(plain) :]))
        # Among few rows a term soon takes up real noise, and a term for each series would take up all of it.
        rival = n * np.log(rss[len(plain) :] / n + 1e-300) + counts * (
            math.log(n) + SHORT_COST * (counts + 3) / n
        )
        most = (
            FEW_TERMS
            if self.gaps[np.isfinite(self.gaps)].any()
            else min(FEW_TERMS, np.isinf(self.gaps).sum() // 3)
        )
        assert found.correlation is not None
        innovations = found.correlation.whitened(residuals[None], self.gaps)[0][0]
        own = n * math.log(innovations @ innovations / n + 1e-300) + found.determinant
        best = float(rival[(counts > 0) & (counts <= most)].min(initial=math.inf))
        return min(own, float(rival[0]) - self.gain(found) / 2) - best


def _timed(learned: Learned, line: Correlation) -> Vector:
    timed, names = np.zeros(learned.design.size, bool), set(line.along.columns)
    for piece, span in zip(learned.design.pieces, learned.design.spans, strict=True):
        bases = learned.formula.terms[piece.term] if piece.margins else ()
        timed[span] = any(names.intersection(x.columns) for basis in bases for x in basis.inputs)
    return timed


def _whitened(values: Matrix, correlation: Correlation | None, gaps: Vector) -> tuple[Problem, float]:
    """With log|R|."""
    values, determinant = (values, 0.0) if correlation is None else correlation.whitened(values, gaps)
    gram = values @ values.T
    return Problem(gram, None, len(gaps), float(gram.diagonal()[:-1].mean())), determinant


def _evidence(
    correlation: Correlation | None, scanned: Scanned, determinant: float, random: Vector | None
) -> Evidence:
    found = Evidence(
        correlation, scanned, determinant, scanned.score + determinant + FLEXIBILITY_COST * scanned.edf
    )
    if random is not None:
        found.score -= FLEXIBILITY_COST * float(np.sum((1 - found.fit.shrink * found.fit.variances)[random]))
    return found


def slope_wave(rows: int) -> Matrix:
    """What a slope is found from: the first cosine along the rows."""
    return np.cos(np.linspace(0, math.pi, rows))[None]


def slope_variance(found: Evidence, gaps: Vector) -> float:
    assert found.correlation is not None
    return float(_inflations(found.correlation, slope_wave(len(gaps)), gaps)[0] / found.fit.misfit.precision)


def _inflations(correlation: Correlation, columns: Matrix, gaps: Vector) -> Vector:
    shared = np.array(correlation.shares) @ correlation.spreads(columns, gaps)
    return correlation.white + (1 - correlation.white) * shared / (np.vecdot(columns, columns) + 1e-300)


@dataclass(eq=False)
class _Trial:
    parameters: Vector
    score: float
    found: Evidence
    #: What gives the trials near it, and first its own as that would.
    around: "Callable[[_Trial], tuple[_Trial, Callable[[Vector], _Trial]]]"

    def derivatives(self) -> tuple[Vector, Matrix]:
        return self.differences[:2]

    @cached_property
    def differences(self) -> "tuple[Vector, Matrix, list[tuple[_Trial, _Trial]]]":
        """The score's gradient and Hessian, and the trials on either side along each parameter."""
        steps, (centre, at) = STEP * np.eye(len(self.parameters)), self.around(self)
        above, below = ([at(self.parameters + sign * step) for step in steps] for sign in (1, -1))
        ups, downs = (np.array([trial.score for trial in trials]) for trials in (above, below))
        hessian = np.diag(ups + downs - 2 * centre.score)
        for i, j in combinations(range(len(steps)), 2):
            hessian[i, j] = hessian[j, i] = (
                at(self.parameters + steps[i] + steps[j]).score - ups[i] - ups[j] + centre.score
            )
        return (ups - downs) / (2 * STEP), hessian / STEP**2, list(zip(above, below, strict=True))
