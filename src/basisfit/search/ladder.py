"""The sizes that growing splines may take: where they start, and each step from there."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from basisfit.basis.protocol import Basis
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.loop.job import Job
from basisfit.model.learning import count_dense, count_levels
from basisfit.model.terms import Formula
from basisfit.search.growth import growing

#: Growth stops at this many coefficients. Beyond that share of its limit, a step takes much of the time of the last.
MOST_COEFFICIENTS, NEAR_LIMIT = 1_700, 0.65
#: A step doubles the size, or else takes one of these shares of that.
PACES = 1.0, 0.6, 0.3
#: It stops sooner beside very many levels, each of which has a sum for each coefficient.
MOST_LEVEL_SUMS = 50_000_000
#: However few the rows, splines may start with the first number of coefficients and grow to the second.
FIRST_COEFFICIENTS, QUICK_COEFFICIENTS = 250, 750
#: Rows that may be correlated or outlying support this share of that. Each trial on them is three times the work too.
DOUBTED = 2 / 3
#: Among so many splines, rows support this share of a coefficient each. Idle ones then give up their room sooner.
MANY_SPLINES, AMONG_MANY = 30, 0.75
#: A model is simple if its terms hold no more smooths than this.
FEW_PENALTIES = 8
#: The first size of a margin, where its product has two or more splines.
FIRST_SIZES = {2: 10, 3: 5}
#: The sizes of a spline with no knots. Only a margin of a product goes below the first.
CUBIC, PARABOLA, LINE = 4, 3, 2

Sizes = dict[Basis, int]


def with_sizes(formula: Formula, sizes: Sizes) -> Formula:
    @cache  # A product of many has each basis in dozens of terms.
    def sized(basis: Basis) -> Basis:
        return basis.sized(sizes[basis.bare()]) if basis.bare() in sizes else basis

    return formula.mapped(sized)


class Room(NamedTuple):
    least: int
    first: int
    most: int
    #: `most` is the limit on any such basis, not what these rows allow.
    limited: bool
    #: The most smooths in any one of its terms.
    partners: int


@record
class Ladder:
    job: Job
    formula: Formula
    #: It may go on to more coefficients than there are rows.
    beyond_rows: bool = False

    @cached_property
    def rooms(self) -> dict[Basis, Room]:
        """Of each spline whose size is open."""
        survey, partners = self.job.survey, dict.fromkeys(growing(self.formula), 0)
        if not partners:
            return {}
        for term in self.formula.terms:
            for basis in partners.keys() & {each.bare() for each in term}:
                partners[basis] = max(partners[basis], sum(each.singly_smooth for each in term))
        # Given a function for each row, REML often interpolates, and leaves nothing from which to tell the noise.
        spare = any(each.singly_smooth and each.weight() is None for each in self.formula.bases())
        rooms = {}
        for basis, count in partners.items():
            how = basis.sizing()
            assert how is not None
            most = min(how.last, basis.most_size(survey), survey.n - spare)
            first = how.first if count == 1 else FIRST_SIZES.get(count, CUBIC)
            least = LINE if count > 1 and how.least == CUBIC else how.least
            rooms[basis] = Room(least, max(how.least, min(first, most)), most, most == how.last, count)
        return rooms

    @cached_property
    def most(self) -> int:
        """Of coefficients. As many as there are rows can pass through them all."""
        survey = self.job.survey
        levels = count_levels(self.formula, survey) if survey.levels else 0
        share = DOUBTED if self.job.noise is not None or self.job.loss.robust else 1
        rows = survey.n * (AMONG_MANY if len(self.rooms) > MANY_SPLINES else 1)
        supported = MOST_COEFFICIENTS if self.beyond_rows else int(share * max(rows, QUICK_COEFFICIENTS))
        # Other terms, such as a kernel, may have a coefficient for each row already.
        least = self.count({basis: room.least for basis, room in self.rooms.items()}) + FIRST_COEFFICIENTS
        return min(max(supported, least), MOST_COEFFICIENTS, max(MOST_LEVEL_SUMS // (levels or 1), 100))

    @cached_property
    def is_simple(self) -> bool:
        """It has so few penalties that their search is short at any size."""
        return sum(each.smooth for term in self.formula.terms for each in term) <= FEW_PENALTIES

    def count(self, sizes: Sizes) -> int:
        return count_dense(with_sizes(self.formula, sizes), self.job.survey)

    def first(self) -> Sizes:
        """Many splines on few rows start smaller, as the rows cannot pay for all those functions."""
        n, sizes = self.job.survey.n, {basis: room.first for basis, room in self.rooms.items()}
        if len(sizes) == 1:
            return sizes
        for cap, rows_each in (10, 2), (6, 2), (CUBIC, 1):
            if self.count(sizes) <= max(n / rows_each, FIRST_COEFFICIENTS):
                return sizes
            sizes = self.cut(sizes, sizes, cap)
        if self.count(sizes) <= max(n, QUICK_COEFFICIENTS):
            return sizes
        parabolas = self.cut(sizes, sizes, PARABOLA)
        # Beside a margin with many knots of its own, the others start as lines.
        beside = any(b.singly_smooth and not b.sizing() for t in self.formula.terms if len(t) > 1 for b in t)
        if beside and self.count(parabolas) > max(n, QUICK_COEFFICIENTS):
            return self.cut(sizes, sizes, LINE)
        return parabolas if self.count(parabolas) <= MOST_COEFFICIENTS else sizes

    def cut(self, sizes: Sizes, splines: Collection[Basis], cap: int) -> Sizes:
        """With these splines as near as they can be to no larger than `cap`."""
        return sizes | {basis: min(sizes[basis], max(cap, self.rooms[basis].least)) for basis in splines}

    def after(
        self, sizes: Sizes, asking: Collection[Basis], pressing: bool = False, paces: Sequence[float] = PACES
    ) -> Sizes:
        """Larger sizes for the splines that ask, at the first of the `paces` for which there is room.

        Steps near the limit are the slowest and gain the least. So where the need is `pressing`, they are taken as one.
        """
        # The margins of a product share a doubling, bar those that stay without knots.
        sharing = sum(size > CUBIC or basis in asking for basis, size in sizes.items())

        def stepped(size: int, room: Room, pace: float) -> int:
            larger = (
                round(size * 2 ** (pace / min(room.partners, sharing) ** 0.7)) if size >= CUBIC else CUBIC
            )
            return max(size, min(larger, room.most))

        for pace in paces:
            larger = sizes | {basis: stepped(sizes[basis], self.rooms[basis], pace) for basis in asking}
            if larger != sizes and (count := self.count(larger)) <= self.most:
                is_near = count > NEAR_LIMIT * self.most
                return self.after(larger, asking, pressing) if pressing and is_near else larger
        return sizes

    def in_turn(self, spline: Basis) -> list[int]:
        """The sizes that the formula's only growing spline would try, if it never stopped asking."""
        sizes = [self.rooms[spline].first]
        while (larger := self.after({spline: sizes[-1]}, [spline])[spline]) > sizes[-1]:
            sizes.append(larger)
        return sizes
