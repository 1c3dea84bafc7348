"""The global search: draw many values, descend from the best, and then draw each component afresh in turn."""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from basisfit.basis.parametric.template import input_name
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.data.algebra import REST
from basisfit.search.parameters.coarse import coarsened
from basisfit.search.parameters.draws import Drawing, cycles_in
from basisfit.search.parameters.projection import Projection
from basisfit.solve.marquardt import Local

#: By the number of parameters that are drawn: how many draws, and from how many of the best to descend.
EFFORT = {1: (48, 3), 2: (240, 8), 3: (600, 16), 4: (900, 24)}
#: For each unit of effort.
MOST_SWEEPS = 4
#: The steps of a descent on all the rows, of one that only scores a count, and of one on the coarse rows for each
#: unit of effort.
MOST_STEPS, SCORING_STEPS, COARSE_STEPS = 200, 60, 30
#: A sweep redraws at most this many sets of parameters.
MOST_MOVES = 12
#: Among more named components than this, each descent is dear. A sweep then descends from its best few draws
#: alone, and is the last unless it gains so much in deviance.
FEW_COMPONENTS, MOST_STARTS, LEAST_DEVIANCE = 3, 10, 10.0
FINALISTS = 4
ZOOMS, _ZOOM_STEPS = 4, np.append(0, np.linspace(-1, 1, 16))
#: Sums of squares that differ by less than this share are a tie, and the earlier trial stays.
TIE = 1e-6
#: Named components that cancel this much, as two huge peaks of opposite sign do, must gain this much in deviance.
CANCELLING, CANCELLING_CHARGE = 30.0, 20.0


def cancelling_charge(problem: Projection, found: Local) -> Vector:
    separate = all(part.template.separate for part in problem.parts)
    return CANCELLING_CHARGE * separate * (found.cancellation > CANCELLING)


@dataclass(eq=False)
class Explorer:
    """The rows of `fine` are in the order of its first input. NaN marks a value that is to be drawn."""

    fine: Projection
    #: Named terms have few optima for each component. An equation may have any number, and gets more draws.
    effort: int = 1
    most_steps: int = MOST_STEPS
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    @cached_property
    def coarse(self) -> Projection:
        return coarsened(self.fine)

    def best(self, guesses: Matrix, sweeps: bool, kinked: bool = False) -> Local:
        """The least sum of squares found, as one trial. Among equals, that from the earliest guess wins."""
        starts = np.vstack([self.promising(guess, None) for guess in guesses])
        steps = min(self.most_steps, COARSE_STEPS * self.effort)
        found = self.coarse.descended(starts, 1e-6, steps)
        # Without sweeps it is only to be scored.
        tolerance, last_steps = (
            (1e-10, self.most_steps) if sweeps else (1e-6, min(self.most_steps, SCORING_STEPS))
        )
        kinked &= sweeps
        # A draw gives every level the same value, which would undo what they have found.
        idle, sweeps = 0, sweeps and not any(s.level for p in self.fine.parts for s in p.template.parameters)
        many = self.effort == 1 and len(self.fine.components) > FEW_COMPONENTS
        least_gain = LEAST_DEVIANCE / len(self.fine.y) if many else 1e-4
        for _ in range(MOST_SWEEPS * min(self.effort, 2) if sweeps and found.rss.min() < np.inf else 0):
            leader = self._leader(found, self.coarse)
            starts = np.vstack(
                [self.promising(guess, leader.values[0]) for guess in self._moves(leader.values[0])]
            )
            if many:
                starts = starts[np.argsort(self.coarse.rss(starts), kind="stable")[:MOST_STARTS]]
            found = Local(
                *map(
                    np.concatenate,
                    zip(found, self.coarse.descended(starts, 1e-6, steps), strict=True),
                )
            )
            idle = (
                idle + 1
                if found.rss.min() > leader.rss[0] * (1 - least_gain) - 1e4 * self.coarse.floor
                else 0
            )
            if idle >= min(self.effort, 2):
                break
        finalists = self._finalists(found)
        if self.coarse is not self.fine:  # What the user gave may show only on all the rows.
            finalists = np.vstack([guesses[:1][~np.isnan(guesses[:1]).any(axis=1)], finalists])
        found = self._leader(self.fine.descended(finalists, tolerance, last_steps), self.fine)
        return self._zoomed(found) if kinked and found.rss[0] < np.inf else found

    def _zoomed(self, found: Local) -> Local:
        """Where the curve has kinks or jumps, slopes see no further than the next row. So scan along each parameter."""
        count = found.values.shape[1]
        for j in range(count):
            lone = np.where(np.arange(count) == j, np.nan, found.values[0])
            reach, values = (
                float(np.subtract(*np.nanpercentile(self.drawn(lone, 64)[:, j], (75, 25)))) / 8,
                found.values,
            )
            for _ in range(ZOOMS):
                trials = (values + np.outer(reach * _ZOOM_STEPS, np.isnan(lone))).clip(*self.fine.limits)
                values, reach = trials[[self.fine.rss(trials).argmin()]], reach / 6
            other = self.fine.descended(values, 1e-10)
            found = other if other.rss < found.rss * (1 - 1e-9) else found
        return found

    def _leader(self, found: Local, problem: Projection) -> Local:
        rss = found.rss * np.exp(cancelling_charge(problem, found) / len(problem.y) * (self.effort == 1))
        first = int(np.argmax(rss <= rss.min() * (1 + TIE) + 1e4 * self.fine.floor))
        return found.take(slice(first, first + 1))

    def _finalists(self, found: Local) -> Matrix:
        """The best few distinct optima, unless they are far behind."""
        chosen, left = [], found
        for _ in range(FINALISTS):
            chosen.append(leader := self._leader(left, self.coarse))
            left = left.take(
                np.flatnonzero(
                    (np.abs(left.rss - leader.rss) > 1e-3 * leader.rss) & (left.rss < 1.5 * chosen[0].rss)
                )
            )
            if not len(left.rss):
                break
        return np.vstack([each.values for each in chosen])

    def _moves(self, values: Vector) -> list[Vector]:
        """Each component to be drawn afresh. With more effort, pairs of them too, and parameters alone."""
        moves = list(self.fine.components)
        more = (
            [np.append(*pair) for pair in combinations(moves, 2)] if self.effort > 1 or len(moves) < 4 else []
        )
        if self.effort > 1:
            more += [np.array([i]) for own in self.fine.components if len(own) > 1 for i in own]
        moves += [more[i] for i in self.random.permutation(len(more))[: max(MOST_MOVES - len(moves), 2)]]
        return [np.where(np.isin(np.arange(len(values)), move), np.nan, values) for move in moves]

    def promising(self, guess: Vector, current: Vector | None) -> Matrix:
        """The best of many ways to complete the guess. A sweep, from the `current` values, takes fewer."""
        if not (lacking := int(np.isnan(guess).sum())):
            return guess[None]
        count, kept = EFFORT[min(lacking, max(EFFORT))]
        if current is None:
            count, kept = count * self.effort, kept * min(self.effort, 2)
        elif len(self.fine.components) > 1 or lacking < len(guess):
            count, kept = count // 2, max(2, kept // 3)
        values = self.drawn(guess, count, current)
        return values[np.argsort(self.coarse.rss(values), kind="stable")[:kept]]

    def drawn(self, guess: Vector, count: int, current: Vector | None = None) -> Matrix:
        """(count × parameters). Components are placed more often where the `current` values fit badly."""
        values, coarse = np.tile(guess, (count, 1)), self.coarse
        for part, place in zip(coarse.parts, coarse.places, strict=True):
            template = part.template
            names = np.array([template.searched[slot.position] for slot in template.parameters])
            limits = dict(zip(names.tolist(), coarse.limits.T[place], strict=True))
            unknown = set(names[np.isnan(guess[place])].tolist())
            known = {n: v for n, v in zip(names.tolist(), guess[place], strict=True) if n not in unknown}
            for own in template.components:
                if unknown.isdisjoint(own):
                    continue
                rows = self._probes(coarse, count, current)
                inputs = {input_name(i): x[rows] for i, x in enumerate(part.x)}
                drawing = Drawing(self.random, inputs, limits, self._cycles(place, count, current), known)
                for function, linear in zip(template.functions, template.linear, strict=True):
                    if not set(own).isdisjoint(function.columns):
                        drawing.draw(function, coarse.y[rows[:, :1]] if linear == REST else None)
            for i, name in enumerate(names.tolist(), place.start):
                if np.isnan(guess[i]):
                    values[:, i] = np.ravel(known.get(name, 1.0))  # One that cancels out may be anything.
        return values.clip(*coarse.limits)

    def _left(self, problem: Projection, current: Vector | None) -> Vector:
        return problem.target if current is None else np.nan_to_num(problem.residuals(current[None])[0])

    def _probes(self, problem: Projection, count: int, current: Vector | None) -> Indices:
        """(count × 6) rows: one of interest, one from near to far from it, the ends, and two more."""
        n, squares = len(problem.y), self._left(problem, current) ** 2
        interest = np.cumsum(squares / (squares.mean() or 1) + 1)
        first = np.minimum(interest.searchsorted(self.random.random(count) * interest[-1]), n - 1)
        away = np.rint((n / 2) ** np.sqrt(self.random.random(count))).astype(np.intp) * self.random.choice(
            (-1, 1), count
        )
        second = np.where((first + away >= 0) & (first + away < n), first + away, first - away).clip(0, n - 1)
        ends = np.broadcast_to((0, n - 1), (count, 2))
        return np.column_stack([first, second, ends, self.random.integers(n, size=(count, 2))])

    def _cycles(self, place: slice, count: int, current: Vector | None) -> Matrix:
        part = self.fine.parts[self.fine.places.index(place)]
        if not part.template.has_waves:
            return np.ones((count, 1))
        inputs, left = part.x[: len(part.x) - (part.template.by is not None)], self._left(self.fine, current)
        found = [cycles_in(x, left, self.random, count) for x in inputs]
        return np.array(found)[self.random.integers(len(found), size=count), np.arange(count), None]
