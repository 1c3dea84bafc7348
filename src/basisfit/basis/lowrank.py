"""lowrank(a, b, c): Σᵣ θᵣ Πⱼ gᵣⱼ(xⱼ), a sum of products of one curve for each input."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from basisfit.basis.factor import Factor, Levels
from basisfit.basis.options import call_text
from basisfit.basis.protocol import Basis, Coding, Setting, Space
from basisfit.basis.spline import BSplines, Spline
from basisfit.basis.structure import Indicators, Piecewise
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.expression import Expression
from basisfit.data.recipe import label_key
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError

MOST_RANK, MOST_CURVE_FUNCTIONS, MOST_CURVE_LEVELS = 30, 100, 200
#: The functions of each curve: the first, or with more inputs than the first, the second.
USUAL_FUNCTIONS = 20, 16

#: The functions that an input's curves are made of.
Margin = BSplines | Levels


@dataclass(frozen=True)
class LowRank(Basis):
    """Its curves are searched for, which makes it a `Curved`. The `inputs` are its numbers."""

    factors: tuple[Expression, ...] = ()
    rank: int | None = None
    k: int | None = None

    joint = True
    smooth = True
    mixes = True

    def __str__(self) -> str:
        return call_text("lowrank", [*self.inputs, *map(Factor, zip(self.factors))], rank=self.rank, k=self.k)

    @property
    def label(self) -> str:
        return lowrank_label([*(x.text for x in self.inputs), *map(label_key, self.factors)])

    def labels(self) -> tuple[Expression, ...]:
        return self.factors

    def mixing(self, numbers: Sequence[Expression], labels: Sequence[Expression]) -> "LowRank":
        return replace(self, inputs=tuple(numbers), factors=tuple(labels))

    def count(self, survey: Survey | None) -> int:
        return self.rank or 1

    def parameters(self) -> tuple[str, ...]:
        return ("curves",)

    def learn(self, survey: Survey, setting: Setting) -> Space:
        raise BasisfitError(
            f"the columns of {self.label} are learned from the response. Fit it, and then use fit.matrix(data)."
        )

    def margins(self, survey: Survey) -> list[tuple[Margin, Matrix]]:
        """For each input, its functions and their modes: orthonormal, from the constant to the roughest."""
        few, fewer = USUAL_FUNCTIONS
        most = self.k or (few if len(self.inputs) <= few else fewer)
        return [
            *(_smooth(x, survey, most) for x in self.inputs),
            *(self._levels(x, survey) for x in self.factors),
        ]

    def _levels(self, column: Expression, survey: Survey) -> tuple[Margin, Matrix]:
        space = Factor((column,)).learn(survey, Setting())
        assert isinstance(space, Levels)
        if space.size > MOST_CURVE_LEVELS:
            raise BasisfitError(
                f"{column} has {space.size:,} levels, and an input of lowrank may have {MOST_CURVE_LEVELS}. List the "
                f"other inputs, and add {column} as a term of its own."
            )
        modes = np.linalg.qr(np.ones((space.size, 1)), mode="complete")[0] * math.sqrt(space.size)
        modes[:, 0] = 1.0
        return space, modes

    def details(self) -> Mapping[str, Any]:
        return {"rank": self.rank}


def _smooth(x: Expression, survey: Survey, most: int) -> tuple[Margin, Matrix]:
    """A cubic spline, or among a few values a broken line. A constant input has the constant alone."""
    distinct = len(survey.distinct(x.text))
    size = max(2, min(most, distinct))
    space = Spline((x,), k=size, degree=3 if size > 3 else 1).learn(survey, Setting())
    assert isinstance(space, BSplines)
    return space, np.asarray(space.coding(whole=True).free)[:, :distinct]


@record
class FoundCurves:
    """What the search leaves: where it can go on from, and what the curves' errors follow from."""

    margins: Sequence[tuple[Margin, Matrix]]
    #: (products × inputs × modes), padded with 0. Each curve has length 1.
    curves: Matrix
    #: On the square of each mode after the constant.
    penalties: Matrix
    #: (products × inputs): the degrees of freedom of each curve.
    edf: Matrix


@dataclass(frozen=True)
class Curved(LowRank):
    """With its curves, it has a plain column for each product."""

    found: FoundCurves | None = None

    smooth = False

    def count(self, survey: Survey | None) -> int:
        assert self.found is not None
        return len(self.found.curves)

    def parameters(self) -> tuple[str, ...]:
        return ()

    def learn(self, survey: Survey, setting: Setting) -> "ProductColumns":
        assert self.found is not None
        spaces, curves = tuple(space for space, _ in self.found.margins), self.found.curves
        own = [curves[:, j, : modes.shape[1]] @ modes.T for j, (_, modes) in enumerate(self.found.margins)]
        return ProductColumns(tuple(space.inputs[0] for space in spaces), spaces, tuple(own))


def lowranks_among(bases: Iterable[Basis]) -> list[LowRank]:
    """Those whose curves have a search of their own."""
    return [basis for basis in bases if isinstance(basis, LowRank)]


def lowrank_label(keys: Sequence[str]) -> str:
    return f"lowrank({', '.join(keys if len(keys) <= 3 else [keys[0], '…', keys[-1]])})"


def pieces_of(space: Margin, combinations: Matrix) -> Piecewise:
    """These combinations (rows) of a spline's functions, as polynomials on its cells."""
    pieces = space.structure()
    assert isinstance(pieces, Piecewise)
    local = combinations.T[pieces.first[:, None] + np.arange(pieces.polynomials.shape[2])]
    return replace(pieces, first=np.zeros_like(pieces.first), polynomials=pieces.polynomials @ local)


@record
class ProductColumns(Space):
    """1, then each product. The latter are the textbook columns."""

    inputs: tuple[str, ...]
    spaces: tuple[Margin, ...]
    #: For each input, (products × its space's functions).
    curves: tuple[Matrix, ...]

    @property
    def size(self) -> int:
        return len(self.curves[0]) + 1

    def margins(self) -> list[tuple[Space, Matrix]]:
        pairs = zip(self.spaces, self.curves, strict=True)
        return [(space, np.vstack([space.constant(), curves])) for space, curves in pairs]

    @cached_property
    def _structures(self) -> list[Piecewise | Indicators]:
        pairs = zip(self.spaces, self.curves, strict=True)
        return [
            space.structure() if isinstance(space, Levels) else pieces_of(space, own) for space, own in pairs
        ]

    def curves_at(self, position: int, x: Any, order: int = 0) -> Matrix:
        """(products × rows): the curves of one input."""
        if isinstance(structure := self._structures[position], Indicators):
            return self.curves[position][:, structure.codes(x)]
        return structure.evaluate(x, order)

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        values = np.ones((self.size, len(x[0])))
        values[0] = not any(orders or ())
        for position, column in enumerate(x):
            values[1:] *= self.curves_at(position, column, orders[position] if orders else 0)
        return values

    def coding(self, whole: bool = False) -> Coding:
        label = lowrank_label(self.inputs)
        return Coding(tuple(f"{label}[{r}]" for r in range(1, self.size)), slice(1, self.size))

    def factors(self) -> Mapping[str, Indicators]:
        return {key: levels for space in self.spaces for key, levels in space.factors().items()}

    def landmarks(self, position: int) -> Vector:
        return self.spaces[position].landmarks(0)

    def is_cubic_between_landmarks(self) -> bool:
        return True
