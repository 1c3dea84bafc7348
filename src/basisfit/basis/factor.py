"""factor(g): one column for each level but the first. random(g): one for each level, all drawn towards 0."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from basisfit.basis.options import call_text
from basisfit.basis.protocol import Basis, Coding, Setting, Space, Weight
from basisfit.basis.structure import Indicators
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.expression import Expression
from basisfit.data.levels import Texts
from basisfit.data.recipe import label_key
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError


@dataclass(frozen=True)
class Factor(Basis):
    #: A text column that was written alone, without factor().
    implied: bool = False

    absorbs = True
    reads = "label"

    def __str__(self) -> str:
        return self.inputs[0].text if self.implied else label_key(self.inputs[0])

    def bare(self) -> "Factor":
        return Factor(self.inputs)

    def count(self, survey: Survey | None) -> int:
        return 1 if survey is None else len(survey.levels[label_key(self.inputs[0])]) - 1

    def indicators(self, survey: Survey) -> Indicators:
        (indicators,) = self.learn(survey, Setting()).factors().values()
        return indicators

    def learn(self, survey: Survey, setting: Setting) -> Space:
        (column,) = self.inputs
        levels = survey.levels[label_key(column)]
        if len(levels) == survey.n > 2 and not survey.counts:
            raise BasisfitError(
                f"{column} has a different value in each of the {survey.n:,} rows, so as a factor it would fit "
                f"anything. If it only names the rows, leave it out (with `.`, write `. - {column}`). "
                "If it holds times, give their format with --date-format (date_format= in bf.read)."
            )
        return _levels(survey, column, random=False)


@dataclass(frozen=True)
class Random(Basis):
    #: The variance of the noise over that of the coefficients.
    penalty: Weight = None

    random = True
    reads = "label"

    def __str__(self) -> str:
        return call_text("random", self.inputs, penalty=self.penalty)

    def count(self, survey: Survey | None) -> int:
        return 1 if survey is None else len(survey.levels[label_key(self.inputs[0])])

    def learn(self, survey: Survey, setting: Setting) -> Space:
        (column,) = self.inputs
        levels = survey.levels[label_key(column)]
        if len(levels) == 1:
            raise BasisfitError(
                f"{column} has the one level {levels[0]!r}, which cannot show how much levels differ. Leave out {self}."
            )
        return _levels(survey, column, random=True)

    def weight(self) -> Weight:
        return self.penalty

    def weighted(self, weight: Weight) -> "Random":
        return replace(self, penalty=weight)

    def details(self) -> Mapping[str, Any]:
        return {"penalty": self.penalty}


def _levels(survey: Survey, column: Expression, random: bool) -> "Levels":
    key = label_key(column)
    space = Levels((key,), column.text, survey.levels[key], random)
    return survey.of_levels.setdefault((key, random, id(space.levels)), space)


@record
class Levels(Space):
    """The indicator of each level."""

    inputs: tuple[str, ...]
    column: str
    levels: Sequence[str]
    #: Every level has a penalised coefficient, and any other level counts as 0.
    random: bool = False

    @property
    def size(self) -> int:
        return len(self.levels)

    @cached_property
    def _indicators(self) -> Indicators:
        return Indicators(self.column, self.levels, self.random)

    def structure(self) -> Indicators:
        return self._indicators

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        codes = self._indicators.codes(x[0])
        values = np.zeros((self.size, len(codes)))
        values[codes, np.arange(len(codes))] = 0.0 if orders and orders[0] else codes >= 0
        return values

    def constant(self) -> Vector:
        return np.ones(self.size)

    def coding(self, whole: bool = False) -> Coding:
        if self.random:
            return Coding(self._names, slice(0, self.size), penalty=np.ones(self.size))
        free = slice(0 if whole else 1, self.size)
        return Coding(self._names[free], free, unit=self.constant() if whole else None)

    @cached_property
    def _names(self) -> Sequence[str]:
        return Texts(self.levels, f"{self.column}[", "]")
