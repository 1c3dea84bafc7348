"""The search. The open sizes grow together until the error is small enough, and then each shrinks by bisection."""

import math
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from basisfit.basis.protocol import Basis
from basisfit.core.arrays import EPSILON
from basisfit.data.batch import Batch
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.model.learning import count_coefficients
from basisfit.model.terms import Formula
from basisfit.search.growth import grow
from basisfit.search.tolerance.knots import Spacing, cut_corners
from basisfit.search.tolerance.poles import is_rational
from basisfit.search.tolerance.subject import Subject, Trial

#: The most coefficients that are tried. A trial of that size takes some seconds.
MOST_TRIED = 6_000
#: Each step of growth multiplies the coefficients by about this.
PACE = 1.7
#: The knots of one size are moved this many times at most.
KNOT_ROUNDS = 6
#: A lookup table of up to this many entries is pruned, until this many trials in a row have failed.
MOST_PRUNED, PRUNING_TRIALS = 60, 8
#: As shares of the size of y: an error that is surely rounding, and one that is if it has stopped falling.
ROUNDING, MOST_ROUNDING = 8 * EPSILON, 1e-11

Sizes = dict[Basis, int]


class _Sized(NamedTuple):
    sizes: Sizes
    trial: Trial


def unpenalised(formula: Formula) -> Formula:
    """With 0 for each spline's penalty that was left open."""
    return formula.mapped(lambda b: b.weighted(0.0) if b.singly_smooth and b.weight() is None else b)


def check_options(job: Job) -> None:
    """Refuse what this search cannot choose, and whatever asks for something else than loss="max" does."""
    options, bases = job.options, list(job.formula.bases())
    searched = [basis for basis in bases if basis.parameters() or ((how := basis.sizing()) and not how.limit)]
    if is_rational(job.formula) and job.noiseless:
        searched = []
    clashes = [
        *["ridge="] * (options.ridge != 0),
        *["select="] * (options.select is not None),
        *[f"the shape of {basis}" for basis in bases if basis.shapes()],
        *[f"the penalty of {basis}" for basis in bases if basis.weight() or basis.jointly_smooth],
    ] * job.loss.minimax + [f"a search for the parameters of {basis}" for basis in searched]
    if clashes:
        raise BasisfitError(
            f"""{'loss="max"' if job.loss.minimax else "choosing by the largest error"} does not go with """
            f"{clashes[0]}. Use polynomials, splines or Fourier series of a given period, or with "
            'loss="max", a rational function alone.'
        )


def smallest(subject: Subject, tol: float | None) -> Trial:
    """The smallest model within `tol`, or with none, the smallest whose error is only rounding."""
    check_options(subject.job)
    search = _Search(subject, tol)
    found = search.found() if search.most else subject.rough(search.formula)
    best = search.best if found is None else subject.final(found)
    if found is None or best.error > (tol or math.inf):
        subject.explain(best)
        raise unmet(subject.job, best.solved)
    return best


def unmet(job: Job, best: Solved) -> BasisfitError:
    wanted = "rounding error" if job.options.tol is None else f"tol={job.options.tol:g}"
    way_out = "leave out the size to have it chosen"
    if any(basis.sizing() for basis in job.formula.bases()):
        way_out = f"try another basis, or {'split the domain' if job.of_function else 'use interpolate'}"
    return BasisfitError(
        f"{' + '.join(job.formula.term_names) or 'a constant'} cannot reach {wanted}: at best its largest error was "
        f"{best.largest:.3g}, with {best.learned.design.size:,} coefficients. Give a tol above that, or {way_out}."
    )


class _Search:
    def __init__(self, subject: Subject, tol: float | None) -> None:
        job = subject.job
        self.subject, self.formula, self.to_rounding = subject, unpenalised(job.formula), tol is None
        self.size = max(map(abs, job.response_range))
        self.goal = ROUNDING * self.size if tol is None else tol
        open_sizes = {basis.bare(): how for basis in self.formula.bases() if (how := basis.sizing())}
        self.least = {basis: how.least for basis, how in open_sizes.items()}
        self.most = {basis: min(how.limit, subject.most_size(basis)) for basis, how in open_sizes.items()}
        #: The splines whose knots may move, each with the best spacing so far.
        self.spacings: dict[Basis, Spacing | None] = {
            basis: None for basis in open_sizes if basis.smooth and not basis.details()["period"]
        }
        self.tried: dict[tuple[int, ...], float] = {}
        self.closest: _Sized

    @property
    def best(self) -> Trial:
        return self.closest.trial

    def found(self) -> Trial | None:
        found = self._grown()
        if self.to_rounding and self.best.error <= MOST_ROUNDING * self.size:
            self.goal, found = max(self.goal, 1.5 * self.best.error), self.closest
        if found.trial.error <= self.goal or math.isinf(found.trial.error):
            found = self._shrunk(found)
        return self._pruned(found.trial) if found.trial.error <= self.goal else None

    def _pruned(self, trial: Trial) -> Trial:
        """A short lookup table, without the knots that its corners do not need."""
        basis, *others = (each.bare() for each in self.formula.bases())
        if others or basis not in self.spacings or basis.details()["degree"] != 1:
            return trial
        while len(edges := trial.solved.learned.design.spaces[0].landmarks(0)) <= MOST_PRUNED:
            heights = trial.solved.curve(0)(Batch({basis.inputs[0].text: edges}, len(edges)))
            for knots in islice(cut_corners(edges, heights, 2 * self.goal), PRUNING_TRIALS):
                fewer = self.subject.rough(self._formula({}, {basis: knots}))
                if self.subject.least_error(fewer) <= self.goal and not fewer.solved.solution.null.size:
                    fewer = self.subject.finished(fewer, self.goal)
                    if fewer.error <= self.goal and not fewer.swings:
                        trial = fewer
                        break
            else:
                break
        return trial

    def _grown(self) -> _Sized:
        """The first trial that is within the goal or too large for the rows, or else the last."""
        inputs = max(
            [sum(len(b.inputs) for b in term if b.sizing()) for term in self.formula.terms], default=1
        )

        def larger(latest: _Sized, _: _Sized) -> _Sized | None:
            error, before = latest.trial.error, min(list(self.tried.values())[:-1], default=math.inf)
            stalled = self.to_rounding and before / 3 < error and before <= MOST_ROUNDING * self.size
            if error <= self.goal or math.isinf(error) or stalled:
                return None
            for pace in (PACE ** (1 / (inputs or 1)), 1.1, 1):
                sizes = {b: min(self.most[b], int(size * pace) + 1) for b, size in latest.sizes.items()}
                if sizes != latest.sizes and self._count(sizes) <= MOST_TRIED:
                    return self._attempt(sizes)
            return None

        return grow(self._attempt(self.least), larger)

    def _shrunk(self, found: _Sized) -> _Sized:
        if math.isinf(found.trial.error):  # What is wanted may lie between this and the last that fell short.
            top = found.sizes
            found = self._bisected(found, max(top.values()), lambda n: {b: min(top[b], n) for b in top})
        for basis in self.most if found.trial.error <= self.goal else ():
            top = found.sizes
            found = self._bisected(found, top[basis], lambda n: top | {basis: n})  # noqa: B023
        return found

    def _bisected(self, found: _Sized, high: int, sizes_at: Callable[[int], Sizes]) -> _Sized:
        def falls_short(size: int) -> bool:
            sizes = sizes_at(size)
            small = any(sizes[basis] < least for basis, least in self.least.items())
            return small or self.goal < self.tried.get(tuple(sizes.values()), 0) < math.inf

        while True:
            low = next(size for size in range(high - 1, -1, -1) if falls_short(size))
            if self.to_rounding and high - low <= 1 + high // 20:
                return found
            # A larger least-squares fit can have a larger worst error, so the size below the last is tried too.
            size = (low + high + 1) // 2 if high - low > 1 else low - 1
            if size < low and (falls_short(size) or self._count(found.sizes) > 200):
                return found
            smaller = self._attempt(sizes_at(size))
            if smaller.trial.error <= self.goal or (math.isinf(smaller.trial.error) and size > low):
                found, high = smaller, size
            elif size < low:
                return found

    def _count(self, sizes: Sizes) -> int:
        return count_coefficients(self._formula(sizes, {}), self.subject.job.survey)

    def _formula(self, sizes: Sizes, knots: dict[Basis, tuple[float, ...]]) -> Formula:
        def filled(basis: Basis) -> Basis:
            bare = basis.bare()
            if bare in knots:
                return basis.knotted(knots[bare])
            return basis.sized(sizes[bare]) if bare in sizes else basis

        return self.formula.mapped(filled)

    def _attempt(self, sizes: Sizes) -> _Sized:
        trial = self._with_moved_knots(sizes)
        if self.subject.least_error(trial) <= self.goal:
            trial = self.subject.finished(trial, self.goal)
        if trial.swings and trial.error <= self.goal:  # It is too large for the rows.
            trial = trial._replace(error=math.inf)
        if not self.tried or (trial.error < self.best.error and not trial.swings):
            self.closest = _Sized(sizes, trial)
        self.tried[tuple(sizes.values())] = trial.error
        return _Sized(sizes, trial)

    def _with_moved_knots(self, sizes: Sizes) -> Trial:
        """The best of a few placings, which go on from those of the last size."""
        best, least = None, math.inf
        for _ in range(KNOT_ROUNDS):
            knots = {}
            for basis, spacing in self.spacings.items():
                degree, values = basis.details()["degree"], self.subject.values(basis.inputs[0].text)
                if spacing and (placed := spacing.knots(sizes[basis] - degree, degree, values)):
                    knots[basis] = placed
            trial = self.subject.rough(self._formula(sizes, knots))
            if knots and (trial.solved.solution.null.size or trial.swings):
                return best or self.subject.rough(self._formula(sizes, {}))
            level = self._respace(trial)
            gained = level < 0.995 * least
            if best is None or level < least or trial.error <= self.goal:
                best, least = trial, level
            if not (gained and self.spacings) or best.error <= self.goal:
                break
        assert best is not None
        return best

    def _respace(self, trial: Trial) -> float:
        """Returns the error of the worst cell."""
        learned, minimax = trial.solved.learned, self.subject.job.loss.minimax
        for written, fitted in zip(self.formula.bases(), learned.formula.bases(), strict=True):
            if written.bare() in self.spacings:
                edges = learned.design.spaces[learned.margin(fitted)].landmarks(0)
                x, degree = trial.places.values[written.inputs[0].text], written.details()["degree"]
                self.spacings[written.bare()] = Spacing.evening(edges, x, trial.errors, degree, minimax)
        return max([spacing.error for spacing in self.spacings.values() if spacing], default=0.0)
