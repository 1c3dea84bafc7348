"""What the searches over nested sizes, periods and parameters have found."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from basisfit.basis.fourier import unknown_cycles
from basisfit.basis.parametric import Parametric
from basisfit.basis.protocol import Basis
from basisfit.loop.job import Job
from basisfit.model.terms import Formula
from basisfit.search.reach import Reach
from basisfit.search.sizes import Choice, unsized

Periods = Mapping[Basis, float]


class Found(NamedTuple):
    """By the bases as they were written."""

    choice: Choice
    periods: Periods
    reaches: Sequence[Reach] = ()
    #: For each reach, the other periods that fit nearly as well.
    rivals: Sequence[Sequence[float]] = ()
    #: Equations and named terms, with their counts and values.
    fitted: Mapping[Basis, Parametric] = MappingProxyType({})

    def filled(self, basis: Basis) -> Basis:
        if basis in self.fitted:
            return self.fitted[basis]
        sizes = self.choice.sizes
        chosen = basis.sized(sizes[basis]) if basis in sizes else basis
        return chosen.at({"period": self.periods[basis]}) if basis in self.periods else chosen


def stiffest(job: Job, formula: Formula) -> Found:
    """The least sizes, and long periods that are clear of each other."""
    spans = {b: np.ptp(job.survey.ranges[b.inputs[0].text]) or 1 for b in unknown_cycles(formula.bases())}
    periods: Periods = {basis: float(span) / (math.e + i) for i, (basis, span) in enumerate(spans.items())}
    return Found(Choice(dict.fromkeys(unsized(formula), 1)), periods)
