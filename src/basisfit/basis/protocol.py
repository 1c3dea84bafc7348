"""What a basis is.

A `Basis` is what the user wrote. From a survey it learns a `Space`: a fixed set of functions, well
conditioned on the data, whose span includes the constant. The space's `Coding` picks the combinations
of them that a term fits, and says how their coefficients become the textbook ones.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from basisfit.basis.structure import Indicators, Separable, Structure
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.double import Double
from basisfit.data.columns import Kind
from basisfit.data.expression import Expression
from basisfit.data.survey import Survey

if TYPE_CHECKING:  # A fit does not wait for what only exports need.
    from basisfit.core.tree import Form, Namer, Node

#: The weight of a penalty: a number, one for each level of `by`, or None to choose it from the data.
Weight = float | tuple[float, ...] | None


@dataclass(frozen=True, eq=False)
class Coding:
    """The q free functions that a term takes from a space."""

    #: The textbook columns' names.
    names: Sequence[str]
    #: The free functions: a slice of the space's, or a (size × q) matrix of combinations.
    free: slice | Matrix
    #: (q × q): textbook coefficients from free ones. None is the identity.
    textbook: Double | Matrix | None = None
    #: The free functions hold constants too. `textbook` then has one more row, the first, which gives them.
    spills: bool = False
    #: The penalty is Σ penaltyⱼ θⱼ² in the free coefficients. Free functions are chosen to make it so.
    penalty: Vector | None = None
    #: Where the constant is kept: its free coefficients, the first being 1. The other q − 1 free
    #: functions are then those of the coding without it.
    unit: Vector | None = None
    #: For each free function, its textbook coefficient if that is not to be fitted, and otherwise NaN.
    known: Vector | None = None


class Tangent(NamedTuple):
    """How Σ cⱼ φⱼ moves with a searched parameter: by Σ cⱼ ψⱼ, where ψ are the functions of another `space`.

    Waves need none. With the logarithm of their period they move by −x Σ (turn @ c)ⱼ φⱼ, which compiled loops can sum.
    """

    #: The key of x.
    lever: str | None = None
    #: Acts on the functions after the constant, which must be the textbook columns too.
    turn: Matrix | None = None
    space: "Space | None" = None


class Space(ABC):
    """A learned basis: a frozen dataclass of plain values and arrays, so that it can be saved."""

    #: Keys of its inputs in a batch.
    inputs: tuple[str, ...]

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of functions."""

    @abstractmethod
    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        """(size × rows): each function at x, one array for each input, differentiated `orders` times."""

    @abstractmethod
    def coding(self, whole: bool = False) -> Coding:
        """The functions without the constant, or with it if `whole` (asked only if the basis `absorbs`)."""

    def unpenalised_coding(self, whole: bool = False) -> Coding:
        """A coding for when every weight is 0. Its penalty need only mark the functions that it would touch."""
        return self.coding(whole)

    def textbook_coding(self) -> Coding:
        """The functions after the constant as they are, for a system that applies the penalty itself."""
        return Coding(self.coding().names, slice(1, self.size))

    def nesting(self) -> Indices:
        """For each function after the constant, the least size at which a nested basis has it."""
        raise NotImplementedError

    def leading(self, size: int) -> "Space":
        """A space that starts with the same functions up to that size, and may be quicker to evaluate."""
        return self

    def powers(self) -> Indices | None:
        """(size × inputs): the monomial that each function stands in for, if they are polynomials."""
        return None

    def tangent(self, parameter: str) -> Tangent:
        """For a basis that leaves this parameter to be searched for."""
        raise NotImplementedError

    def constant(self) -> Vector:
        """The coefficients that give the constant 1."""
        return np.eye(1, self.size)[0]

    def textbook(self, x: Sequence[Any], whole: bool = False) -> Matrix:
        """(q × rows): the textbook columns. By default they are the free functions."""
        free, values = self.coding(whole).free, self.evaluate(x)
        return values[free] if isinstance(free, slice) else free.T @ values

    def precise(self, x: Sequence[Any]) -> Double:
        """`evaluate`, to twice the precision where the space can."""
        return Double.of(self.evaluate(x))

    def structure(self) -> Structure | None:
        """A description that compiled loops can evaluate, if there is one."""
        return None

    def arithmetic(self, x: "Sequence[Node]", name: "Namer") -> "Form | None":
        """Its functions of these inputs as a tree. With this or a `structure`, it can be exported."""
        return None

    def written(
        self, x: Sequence[Expression], coefficients: Vector, rounded: Callable[[float], float]
    ) -> list[Expression]:
        """This combination of its functions as summands in x, if a person would write it so."""
        return []

    def takes_logarithm(self) -> bool:
        """Whether it reads its one input only through a logarithm, and so is best drawn on such an axis."""
        return False

    def components(self) -> list[Indices]:
        """Sets of its functions after the constant that each mean something alone, and are worth drawing."""
        return []

    def margins(self) -> "list[tuple[Space, Matrix]]":
        """If each function is a product of one curve for each input: for each input, a space of that input alone and
        the curves in its functions, as (size × that space's size)."""
        return []

    def factored(self, position: int, x: Any) -> Matrix | None:
        """(size × values): if each function is a product of one curve for each input, the curves of this input."""
        if len(self.inputs) == 1:
            return self.evaluate([x])
        if margins := self.margins():
            return margins[position][1] @ margins[position][0].evaluate([x])
        if isinstance(structure := self.structure(), Separable):
            return structure.axes[position].evaluate(x, 0)[structure.indices[:, position]]
        return None

    def factors(self) -> Mapping[str, Indicators]:
        """The levels of each input that is read as labels, by its key."""
        structure = self.structure()
        return {self.inputs[0]: structure} if isinstance(structure, Indicators) else {}

    def named_functions(self) -> list[tuple[str, float]]:
        """If each function after the constant is a multiple of one that the user named: those names and multiples."""
        return []

    def landmarks(self, position: int) -> Vector:
        """Values of one input, within one cycle if it has that, between which there is no kink or narrow feature."""
        return np.empty(0)

    def is_cubic_between_landmarks(self) -> bool:
        """Along each input. Calculus can then follow very many pieces."""
        return False

    def ratio(self, coefficients: Vector) -> tuple[Vector, Vector] | None:
        """The numerator and denominator of this combination in rising powers of x, if its poles are fixed."""
        return None

    def summed(self, coefficients: Vector) -> "Space | None":
        """The one function that has these coefficients, if the space has too many to evaluate each."""
        return None

    def rounding(self) -> float:
        """How far the rounding of the inputs can move a function of size 1. It bounds what rank can mean."""
        return 0.0

    def cycle(self) -> float | None:
        """The period after which the functions repeat, if they do. Then no input is beyond the data."""
        return None


@dataclass(frozen=True)
class Setting:
    """What the rest of the model tells a basis as it learns."""

    #: The model holds each of this basis's terms also without it, so its functions may hold constants.
    shiftable: bool = True
    #: The first attempt was ill conditioned: a pass over the data to do better is worth its cost.
    careful: bool = False


class Sizing(NamedTuple):
    """How a size that was left out is chosen."""

    #: The smaller sizes' functions are among the larger's. Otherwise it grows, and a penalty holds it back.
    nested: bool
    least: int
    #: The largest size that is tried at first, and the largest of all.
    first: int
    last: int
    #: The largest that tol= may try, if it may choose this size.
    limit: int = 0


@dataclass(frozen=True)
class Basis(ABC):
    """Columns and options, as written. Immutable and hashable."""

    inputs: tuple[Expression, ...]

    #: Its functions are nowhere negative and add up to 1, so it takes over the constant of a model without one.
    absorbs: ClassVar[bool] = False
    #: Takes many inputs at once. Otherwise `.` gives one basis for each column.
    joint: ClassVar[bool] = False
    #: A column as it is: a straight line.
    straight: ClassVar[bool] = False
    #: Its functions are placed among the rows and penalised, so they differ from one table to another.
    smooth: ClassVar[bool] = False
    #: Its penalty is on curvature, which says only roughly how large each function is in the true curve.
    bends: ClassVar[bool] = False
    #: Its coefficients are drawn at random with one variance, which its penalty stands for.
    random: ClassVar[bool] = False
    #: It is the right side of an equation, so the model is written with = in place of ~.
    equates: ClassVar[bool] = False
    #: Passes through every row, and so is the whole model.
    interpolates: ClassVar[bool] = False
    #: Its one textbook column has the coefficient 1.
    is_offset: ClassVar[bool] = False
    #: Reads its inputs as this kind. Dates count as numbers of days.
    reads: ClassVar[Kind] = "number"

    @abstractmethod
    def __str__(self) -> str:
        """Model text that parses back to this basis."""

    @abstractmethod
    def count(self, survey: Survey | None) -> int:
        """The number of textbook columns, without the constant. With no survey, the least it could be."""

    @abstractmethod
    def learn(self, survey: Survey, setting: Setting) -> Space:
        """Freeze domains, knots, levels or centres. Called on a `settled` basis."""

    @property
    def jointly_smooth(self) -> bool:
        """It is smooth in many inputs at once, as a kernel is, and so has a search of its own."""
        return self.smooth and self.joint

    @property
    def singly_smooth(self) -> bool:
        """It is smooth along one input, as a spline is."""
        return self.smooth and not self.joint

    @property
    def free_form(self) -> bool:
        """It takes whatever smooth shape the rows show along its inputs, so a slow noise can pass for its curve."""
        return False

    def labels(self) -> tuple[Expression, ...]:
        """Columns that it reads as labels, beside its inputs."""
        return ()

    @property
    def mixes(self) -> bool:
        """Whether it takes numbers and factors alike. See `mixing`."""
        return False

    def mixing(self, numbers: Sequence[Expression], labels: Sequence[Expression]) -> "Basis":
        """A basis that `mixes`, with these as its inputs and its `labels`."""
        raise NotImplementedError

    def bound(self) -> "Basis":
        """This basis once its inputs are known to be a table's columns, or computed from them."""
        return self

    def intercept(self) -> bool | None:
        """Whether the model is to have an intercept, where this basis as a term has a say in that."""
        return None

    def settled(self, survey: Survey) -> "Basis":
        """This basis with a value for each option that the survey can settle."""
        return self

    def sizing(self) -> Sizing | None:
        """None unless its size is to be chosen."""
        return None

    def most_size(self, survey: Survey) -> int:
        """The largest size that the distinct values of the inputs can determine."""
        raise NotImplementedError

    def sized(self, size: int) -> "Basis":
        """This basis with that size."""
        raise NotImplementedError

    def knotted(self, knots: tuple[float, ...], stiffness: tuple[float, ...] | None = None) -> "Basis":
        """A basis that grows, with these knots and this stiffness in place of a size."""
        raise NotImplementedError

    def is_sharpened(self) -> bool:
        """Whether its stiffness varies."""
        return False

    def parameters(self) -> tuple[str, ...]:
        """The options to search for, on which its functions depend."""
        return ()

    def at(self, values: Mapping[str, float]) -> "Basis":
        """This basis with those values of its `parameters`."""
        return replace(self, **values)  # type: ignore[arg-type]

    def shapes(self) -> tuple[str, ...]:
        """The shapes that its curve must have. Its structure must then be piecewise."""
        return ()

    def can_take_care(self) -> bool:
        """Whether `Setting.careful` changes what it learns."""
        return False

    def spread(self, columns: Sequence[Expression]) -> "list[Basis]":
        """The bases that this one becomes when its input `.` stands for these columns."""
        if self.joint:
            return [replace(self, inputs=tuple(columns))]
        return [replace(self, inputs=(column,)) for column in columns]

    def another(self) -> "Basis | None":
        """What this basis means when it is added a second time. None is nothing new."""
        return None

    def weight(self) -> Weight:
        """The weight of its penalty, where its coding has one."""
        return None

    def weighted(self, weight: Weight) -> "Basis":
        """This basis with that weight."""
        return self

    def companion(self) -> "Basis | None":
        """The basis that `by=` multiplies this one with."""
        return None

    def accompanied(self, companion: "Basis | None") -> "Basis":
        """This basis with that companion."""
        return self

    def bare(self) -> "Basis":
        """Without weight or companion. Bases that are the same when bare share one space."""
        unchanged = self.weight() is None and self.companion() is None
        return self if unchanged else self.weighted(None).accompanied(None)

    def details(self) -> Mapping[str, Any]:
        """What a term's record shows of this basis: degree, period, width and so on."""
        return {}
