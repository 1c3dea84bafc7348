"""Arithmetic in no language in particular. Each language prints these few kinds of node."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from basisfit.core.arrays import Matrix
from basisfit.core.cached import cached_property

#: Compilers and spreadsheets limit the depth of brackets, so Horner's rule starts again after this many steps.
MOST_STEPS = 16


class Position(float):
    """A number whose every digit counts, since it is subtracted from an input."""


@dataclass(frozen=True, eq=False)
class Array:
    name: str
    values: Matrix


@dataclass(frozen=True, eq=False)
class Branch:
    """A node that is not a number. Nodes may be shared."""

    def children(self) -> "Iterable[Node]":
        return ()

    @cached_property
    def indices(self) -> "tuple[Index, ...]":
        """The indices that its value depends on."""
        return tuple(dict.fromkeys(index for child in self.children() for index in indices_of(child)))


Node = float | Branch


@dataclass(frozen=True)
class Words(Branch):
    """A level, or the name of a function that only its user knows. It is for people to read."""

    text: str


@dataclass(frozen=True, eq=False)
class Apply(Branch):
    """One of + − * / ^, "negate", a function such as "exp", "fmod", "mod" (never negative) or "clip".

    For people there are also "pi", which is π times its operand, and "is", which is 1 where x is a level.
    """

    operation: str
    operands: tuple[Node, ...]

    def children(self) -> Iterable[Node]:
        return self.operands


@dataclass(frozen=True, eq=False)
class Named(Branch):
    """A value worth a variable."""

    name: str
    value: Node

    def children(self) -> Iterable[Node]:
        return (self.value,)


@dataclass(frozen=True, eq=False)
class Index(Branch):
    """A whole number from 0 to count − 1."""

    name: str
    count: int

    @cached_property
    def indices(self) -> "tuple[Index, ...]":
        return (self,)


@dataclass(frozen=True, eq=False)
class Cell(Index):
    """How many of the rising `edges` are at most x."""

    x: Node
    edges: Array

    def children(self) -> Iterable[Node]:
        return (self.x,)


@dataclass(frozen=True, eq=False)
class Level(Index):
    """Which of the levels x is. There is no value for any other, unless `count` has room for that after them."""

    x: Node
    levels: Array

    @property
    def open(self) -> bool:
        return self.count > len(self.levels.values)

    def children(self) -> Iterable[Node]:
        return (self.x,)


@dataclass(frozen=True, eq=False)
class Element(Branch):
    array: Array
    place: tuple[int | Index, ...]

    @property
    def possible(self) -> Matrix:
        """Its values, with an axis for each index."""
        return self.array.values[tuple(slice(None) if isinstance(i, Index) else i for i in self.place)]

    def children(self) -> Iterable[Node]:
        return [index for index in self.place if isinstance(index, Index)]


@dataclass(frozen=True, eq=False)
class Total(Branch):
    """The sum of `body` over each value of `counter`."""

    name: str
    counter: Index
    body: Node

    def children(self) -> Iterable[Node]:
        return (self.body,)

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return tuple(index for index in indices_of(self.body) if index is not self.counter)


#: The node that stands at a place in a form's coefficients.
Coefficient = Callable[..., Node]
#: Gives a new name for something with this role that belongs to these inputs, by their keys.
Namer = Callable[..., str]


@dataclass(frozen=True, eq=False)
class Form:
    """A space's functions as they are exported."""

    #: The shape of its coefficients.
    shape: tuple[int, ...]
    #: Those coefficients from the space's own, along the first axis of a matrix.
    convert: Callable[[Matrix], Matrix]
    #: The sum of each coefficient times its function.
    combination: Callable[[Coefficient], Node]


def shortest(value: float, error: float) -> float:
    """The number of fewest digits within `error` of the value."""
    roundings = (float(f"{value:.{digits}e}") for digits in range(16))
    return next((rounded for rounded in roundings if abs(rounded - value) <= error), value)


def indices_of(node: Node) -> tuple[Index, ...]:
    return node.indices if isinstance(node, Branch) else ()


def walk(nodes: Iterable[Node]) -> Iterator[Branch]:
    """Each branch once."""
    seen, waiting = set(), list(nodes)[::-1]
    while waiting:
        if isinstance(node := waiting.pop(), Branch) and node not in seen:
            seen.add(node)
            yield node
            waiting.extend(list(node.children())[::-1])


def summands(node: Node) -> tuple[Node, ...]:
    return node.operands if isinstance(node, Apply) and node.operation == "+" else (node,)


def add(*nodes: Node) -> Node:
    parts = tuple(part for node in nodes for part in summands(node) if part != 0)
    return Apply("+", parts) if len(parts) > 1 else parts[0] if parts else 0.0


def times(*nodes: Node) -> Node:
    """The product, with a number first where it has one."""
    parts = sorted((node for node in nodes if node != 1), key=lambda node: isinstance(node, Branch))
    if 0 in parts:
        return 0.0
    return Apply("*", tuple(parts)) if len(parts) > 1 else parts[0] if parts else 1.0


def less(x: Node, origin: Node) -> Node:
    if isinstance(origin, Branch):
        return Apply("-", (x, origin))
    return Apply("+", (x, Position(-origin))) if origin else x


def mapped(x: Node, origin: float, unit: float) -> Node:
    """(x − origin) / unit."""
    return less(x, origin) if unit == 1 else Apply("/", (less(x, origin), unit))


def horner(coefficients: Sequence[Node], x: Node | Sequence[Node]) -> Node:
    """c₀ + x (c₁ + x (c₂ + …)), with one x or else one for each step."""
    factors = x if isinstance(x, Sequence) else [x] * len(coefficients)
    *lower, node = coefficients[:MOST_STEPS]
    for coefficient, factor in reversed(list(zip(lower, factors, strict=False))):
        node = add(coefficient, times(factor, node))
    if len(coefficients) <= MOST_STEPS:
        return node
    return add(node, times(*factors[:MOST_STEPS], horner(coefficients[MOST_STEPS:], factors[MOST_STEPS:])))


def call(function: str, *operands: Node) -> Node:
    return Apply(function, operands)


def element(array: Array, place: tuple[int | Index, ...]) -> Node:
    """A number where that is known without running anything."""
    possible = (node := Element(array, place)).possible
    return node if possible.ndim and possible.any() else float(possible.flat[0])


def fixed(node: Node, values: Mapping[Index, int]) -> Node:
    """The node where these indices have these values."""
    if not any(index in values for index in indices_of(node)):
        return node
    match node:
        case Index():
            return float(values[node])
        case Element(array, place):
            return element(array, tuple(values.get(i, i) if isinstance(i, Index) else i for i in place))
        case Named(_, value):
            return fixed(value, values)
        case Total(name, counter, body):
            return Total(name, counter, fixed(body, values))
    assert isinstance(node, Apply)
    operands = [fixed(operand, values) for operand in node.operands]
    if node.operation == "-" and len(operands) == 2 and isinstance(operands[1], float):
        return add(operands[0], -operands[1])
    if node.operation in ("+", "*"):
        return add(*operands) if node.operation == "+" else times(*operands)
    return call(node.operation, *operands)
