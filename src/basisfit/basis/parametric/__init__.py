"""Bases whose functions have unknown parameters: equations, decays, peaks, sigmoids, segments and ratios.

It is still y = Φ(α)θ. Such a basis gives an `Outline` of itself, the search finds α, and `at` fills it in.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from basisfit.basis.parametric.space import Parametrised
from basisfit.basis.parametric.template import Template, without_level
from basisfit.basis.protocol import Basis, Setting, Space
from basisfit.basis.structure import Indicators
from basisfit.core.arrays import Matrix, Vector, binary_scales
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.algebra import REST
from basisfit.data.batch import Range
from basisfit.data.expression import Expression
from basisfit.data.recipe import label_key
from basisfit.data.survey import Survey
from basisfit.data.table import listed
from basisfit.errors import BasisfitError

#: In what a basis reports, this name stands for the model's intercept.
INTERCEPT_VARIABLE = "#intercept"
UNBOUNDED = -math.inf, math.inf


@record
class Outline:
    """What a basis is on given data, short of the values of its parameters."""

    template: Template
    #: What `fit.params` lists, in terms of the template's names.
    reported: Mapping[str, Expression]
    #: Beyond these, a parameter has no meaning or no effect that the data could show.
    limits: Mapping[str, Range] = field(default_factory=dict)
    #: Where a name means one thing in the template and another to the user: the first, in terms of the second.
    inner: Mapping[str, Expression] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Parametric(Basis):
    #: The factor whose levels each have values of their own.
    by: Expression | None = None
    #: What the user gave, by name.
    start: tuple[tuple[str, float], ...] = ()
    bounds: tuple[tuple[str, Range], ...] = ()
    #: Once they are found: a value for each of the template's `parameters`, and the coefficients that lie on a bound.
    values: tuple[float, ...] | None = None
    held: tuple[tuple[str, float], ...] = ()
    #: A warning for each parameter that may be a column's name, mistyped.
    slips: tuple[str, ...] = ()

    space: ClassVar[type[Parametrised]] = Parametrised
    #: Its functions have kinks, so the loss need not be level at its least.
    kinked: ClassVar[bool] = False
    #: The user wrote its functions, so nothing is known of their optima or their symmetries.
    arbitrary: ClassVar[bool] = False
    #: A function could shrink onto one row, and so would follow any spike.
    narrow: ClassVar[bool] = False

    @abstractmethod
    def draft(self, ranges: Sequence[Range], constant: bool) -> Outline:
        """Its outline for inputs of these ranges, whatever `by` is. `constant` says that the model has one."""

    @abstractmethod
    def accepts(self, name: str) -> bool:
        """Whether `start` and `bounds` may name this, which has no level."""

    @abstractmethod
    def varying(self, template: Template) -> tuple[str, ...]:
        """The names that differ by level, where it has a `by`."""

    def outline(self, survey: Survey, constant: bool) -> Outline:
        levels = None if self.by is None else survey.levels[label_key(self.by)]
        ranges = tuple([survey.ranges[x.text] for x in self.inputs])
        return _outline(self.blank(), ranges, levels, constant)

    def outline_for(self, space: Space, constant: bool) -> Outline:
        """That from which this space of its own was learned."""
        assert isinstance(space, Parametrised)
        levels = None if space.template.by is None else space.template.by.levels
        return _outline(self.blank(), tuple(map(tuple, space.ranges.tolist())), levels, constant)

    @cached_property
    def _sketch(self) -> Outline:
        """For the names, which do not depend on the data."""
        return _outline(self.least().blank(), ((0.0, 1.0),) * len(self.inputs), None, True)

    def names_used(self) -> set[str]:
        return set(self._sketch.reported)

    def settable(self) -> list[str]:
        """The names that `start` and `bounds` may have."""
        return list(filter(self.accepts, self._sketch.reported))

    def labels(self) -> tuple[Expression, ...]:
        return () if self.by is None else (self.by,)

    def parameters(self) -> tuple[str, ...]:
        return self._sketch.template.searched if self.values is None else ()

    def at(self, values: Mapping[str, float]) -> Self:
        if (admitted := self.admits(np.array([list(values.values())]))) is not None and not admitted[0]:
            raise BasisfitError(f"{self} is unbounded among the data at these values.")
        return replace(self, values=tuple(values.values()))

    def found(self, values: Iterable[float], held: Mapping[str, float]) -> Self:
        return replace(self, values=tuple(values), held=tuple(held.items()))

    def blank(self) -> Self:
        return replace(self, values=None, held=())

    def sized(self, size: int) -> Self:
        raise NotImplementedError

    def least(self) -> Self:
        return self if (how := self.sizing()) is None else self.sized(how.least)

    def largest(self) -> Self:
        return self if (how := self.sizing()) is None else self.sized(how.last)

    def beside(self, bases: Iterable[Basis]) -> Self:
        """This basis in a model that has these."""
        return self

    def spaced(self, spacing: float) -> Self:
        """This basis on rows that are so far apart."""
        return self

    def one_signed(self, coefficients: Vector | None) -> Self:
        """Held to their commoner sign, if its coefficients usually share one and these do not. None undoes it."""
        return self

    def stages(self) -> list[Self]:
        """Smaller bases to search first, each of which starts the next, and last itself."""
        return [self]

    def lessened(self) -> list[list[float]]:
        """The values for one size less, without each of its components in turn."""
        return []

    def given(self, outline: Outline) -> Vector:
        """The user's start for each of the template's parameters, or NaN."""
        start, template = dict(self.start), outline.template
        names = {slot.name for slot in (*template.parameters, *template.coefficients)}
        for name, _ in (*self.start, *self.bounds):
            if "[" in name and name not in names:
                raise BasisfitError(
                    f"start= or bounds= names {name!r}, but {self} has no such level. "
                    f"Use one of: {listed(sorted(names))}."
                )
        found = []
        for slot in template.parameters:
            stem = template.searched[slot.position]
            x, level = outline.inner.get(stem, Expression.column(stem)), slot.name.removeprefix(stem)
            found.append(x.evaluate({n: start.get(n + level, start.get(n, math.nan)) for n in x.columns}))
        return np.where(np.isfinite(found), found, math.nan)

    def limits(self, outline: Outline, names: Iterable[str]) -> Matrix:
        """(2 × names): the least and greatest value of each. A user's bound replaces the outline's."""
        given, found = dict(self.bounds), []
        for name in names:
            stem = without_level(name)
            own = (1.0, 1.0) if name == REST else outline.limits.get(stem, UNBOUNDED)
            low, high = given.get(name) or given.get(stem) or UNBOUNDED
            if low == -math.inf or low <= 0 <= own[0]:  # No bound can make a width negative.
                low = min(own[0], high)
            found.append((low, max(own[1], low) if high == math.inf else high))
        return np.array(found, float).reshape(-1, 2).T

    def starts(self, x: Sequence[Vector], y: Vector, root_weights: Vector) -> Matrix:
        """(trials × searched): good guesses, where there is a direct way to them."""
        return np.empty((0, 0))

    def admits(self, values: Matrix) -> Vector | None:
        """Which rows of values are allowed, if there is more to it than bounds."""
        return None

    def ordered(self, values: Matrix) -> Matrix:
        """The same curves, with any like components in their conventional order."""
        return values

    def origin(self, low: Any, high: Any) -> Any:
        """What its functions count their input from, for each of these ranges."""
        return 0.0

    def looks(self, n: int) -> float:
        """About how many independent curves the search tries, against which a p-value is to be judged."""
        return math.nan

    def learn(self, survey: Survey, setting: Setting) -> Parametrised:
        template = self.outline(survey, setting.shiftable).template
        if self.values is None and template.searched:
            raise BasisfitError(
                f"{self} has unknown parameters, so its columns depend on the response. Fit it, and use fit.matrix."
            )
        keys = (*(x.text for x in self.inputs), *map(label_key, self.labels()))
        ranges, held = np.array([survey.ranges[x.text] for x in self.inputs]), {REST: 1.0, **dict(self.held)}
        known = np.array([held.get(slot.name, math.nan) for slot in template.coefficients])
        space = self.space(keys, template, np.array(self.values or ()), np.ones(len(known)), ranges, known)
        return replace(space, scales=binary_scales(space.evaluate(survey.preview.take(keys))[1:]))


@lru_cache(maxsize=64)
def _outline(
    basis: Parametric, ranges: tuple[Range, ...], levels: tuple[str, ...] | None, constant: bool
) -> Outline:
    """Remembered, since a template compiles itself on first use."""
    outline = basis.draft(ranges, constant)
    if basis.by is None or levels is None:
        return outline
    template = outline.template
    by_level = replace(template, varying=basis.varying(template), by=Indicators(basis.by.text, levels))
    return replace(outline, template=by_level)


def parametric_among(bases: Iterable[Basis]) -> list[Parametric]:
    """The distinct ones."""
    return list(dict.fromkeys(basis for basis in bases if isinstance(basis, Parametric)))
