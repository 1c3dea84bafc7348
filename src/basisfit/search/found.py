"""What the searches over nested sizes and periods have found."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from basisfit.basis.protocol import Basis
from basisfit.search.periods.reach import Reach
from basisfit.search.sizes import Choice

Periods = Mapping[Basis, float]


class Found(NamedTuple):
    """By the bases as they were written."""

    choice: Choice
    periods: Periods
    reaches: Sequence[Reach] = ()
    #: For each reach, the other periods that fit nearly as well.
    rivals: Sequence[Sequence[float]] = ()

    def filled(self, basis: Basis) -> Basis:
        sizes = self.choice.sizes
        chosen = basis.sized(sizes[basis]) if basis in sizes else basis
        return chosen.at({"period": self.periods[basis]}) if basis in self.periods else chosen
