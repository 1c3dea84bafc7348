"""The sizes that growing splines may take: where they start, and each step from there."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from basisfit.basis.protocol import Basis
from basisfit.core.cached import cached_property
from basisfit.loop.job import Job
from basisfit.model.learning import count_dense, count_levels
from basisfit.model.terms import Formula
from basisfit.search.growth import growing

#: Growth stops at this many coefficients. Beyond the second number, a step takes much of the time of the last.
MOST_COEFFICIENTS, NEAR_LIMIT = 1_700, 1_100
#: It stops sooner beside very many levels, each of which has a sum for each coefficient.
MOST_LEVEL_SUMS = 50_000_000
#: However few the rows, splines may start with the first number of coefficients and grow to the second.
FIRST_COEFFICIENTS, QUICK_COEFFICIENTS = 250, 1_000
#: The first size of a margin, where its product has two or more splines.
FIRST_SIZES = {2: 10, 3: 5}
#: The size of a cubic spline with no knots.
FEWEST = 4

Sizes = dict[Basis, int]


def with_sizes(formula: Formula, sizes: Sizes) -> Formula:
    return formula.mapped(lambda basis: basis.sized(sizes[basis.bare()]) if basis.bare() in sizes else basis)


class Room(NamedTuple):
    least: int
    first: int
    most: int
    #: `most` is the limit on any such basis, not what these rows allow.
    limited: bool
    #: The most smooths in any one of its terms.
    partners: int


@dataclass(frozen=True, eq=False)
class Ladder:
    job: Job
    formula: Formula

    @cached_property
    def rooms(self) -> dict[Basis, Room]:
        """Of each spline whose size is open."""
        survey, partners = self.job.survey, dict.fromkeys(growing(self.formula), 0)
        if not partners:
            return {}
        for term in self.formula.terms:
            for basis in partners.keys() & {each.bare() for each in term}:
                partners[basis] = max(partners[basis], sum(each.smooth and not each.joint for each in term))
        # Given a function for each row, REML often interpolates, and leaves nothing from which to tell the noise.
        spare = any(each.smooth and not each.joint and each.weight() is None for each in self.formula.bases())
        rooms = {}
        for basis, count in partners.items():
            how = basis.sizing()
            assert how is not None
            most = min(how.last, basis.most_size(survey), survey.n - spare)
            first = how.first if count == 1 else FIRST_SIZES.get(count, FEWEST)
            rooms[basis] = Room(how.least, max(how.least, min(first, most)), most, most == how.last, count)
        return rooms

    def count(self, sizes: Sizes) -> int:
        return count_dense(with_sizes(self.formula, sizes), self.job.survey)

    def first(self) -> Sizes:
        """Many splines on few rows start smaller, as the rows cannot pay for all those functions."""
        rooms, n = self.rooms, self.job.survey.n
        sizes = {basis: room.first for basis, room in rooms.items()}
        for cap in (10, 6, FEWEST) if len(rooms) > 1 else ():
            if self.count(sizes) <= max(n, FIRST_COEFFICIENTS):
                break
            sizes = {basis: min(size, max(cap, rooms[basis].least)) for basis, size in sizes.items()}
        if len(rooms) > 1 and self.count(sizes) > max(
            4 * n, MOST_COEFFICIENTS
        ):  # Even cubics are far too many.
            parabolas = {basis: FEWEST - 1 if size == FEWEST else size for basis, size in sizes.items()}
            return parabolas if self.count(parabolas) <= MOST_COEFFICIENTS else sizes
        return sizes

    def after(
        self, sizes: Sizes, asking: Collection[Basis], most: int = MOST_COEFFICIENTS, pressing: bool = False
    ) -> Sizes:
        """Larger sizes for the splines that ask, if any are within `most` coefficients.

        Steps near the limit are the slowest and gain the least. So where the need is `pressing`, they are taken as one.
        """
        levels = count_levels(self.formula, self.job.survey) if self.job.survey.levels else 0
        most = min(most, MOST_COEFFICIENTS, max(MOST_LEVEL_SUMS // (levels or 1), 100))
        for pace in (1.0, 0.6, 0.3):
            larger = sizes | {
                basis: min(room.most, round(sizes[basis] * 2 ** (pace / room.partners**0.7)))
                for basis, room in self.rooms.items()
                if basis in asking and sizes[basis] < room.most
            }
            if larger != sizes and (count := self.count(larger)) <= most:
                return (
                    self.after(larger, asking, most, pressing) if pressing and count > NEAR_LIMIT else larger
                )
        return sizes

    def in_turn(self, spline: Basis) -> list[int]:
        """The sizes that the formula's only growing spline would try, if it never stopped asking."""
        sizes = [self.rooms[spline].first]
        while (larger := self.after({spline: sizes[-1]}, [spline])[spline]) > sizes[-1]:
            sizes.append(larger)
        return sizes
