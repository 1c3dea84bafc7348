"""What the parts of one exported curve share: its inputs and its names."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from basisfit.basis.protocol import Space
from basisfit.core.arrays import Matrix
from basisfit.data.expression import FUNCTIONS, Expression
from basisfit.present.export.arguments import Names, arguments
from basisfit.present.export.tree import Apply, Input, Named, Node, Position
from basisfit.result.estimate import Estimate

#: The node that stands at a place in a margin's coefficients.
Coefficient = Callable[..., Node]


@dataclass(frozen=True, eq=False)
class Margin:
    """A space's functions in the form that is exported."""

    #: The shape of its coefficients.
    shape: tuple[int, ...]
    #: Those coefficients from the space's own, along the first axis of a matrix.
    convert: Callable[[Matrix], Matrix]
    #: The sum of each coefficient times its function.
    combination: Callable[[Coefficient], Node]


class Scope:
    def __init__(self, estimate: Estimate, reserved: Iterable[str]) -> None:
        self.estimate, self.names = estimate, Names(reserved)
        self.inputs = tuple(
            Input(self.names.new(argument.name, f"x{position}"), argument)
            for position, argument in enumerate(arguments(estimate), start=1)
        )
        self._columns = {(each.argument.name, each.argument.is_text): each for each in self.inputs}
        self._values: dict[str, Node] = {}
        #: The margins made so far, so that pieces share their variables.
        self.margins: dict[tuple[Space, bool], Margin] = {}

    def value(self, key: str) -> Node:
        """The input of a space, by its key."""
        if key not in self._values:
            x = self.estimate.recipe.inputs[key]
            if key != x.text and (x.name, True) in self._columns:
                self._values[key] = self._columns[x.name, True]
            else:
                node = self._computed(x)
                self._values[key] = node if x.name else Named(self._name_of(x, key), node)
        return self._values[key]

    def name(self, role: str, *keys: str) -> str:
        """A new name for something that belongs to these inputs, such as u_x. A lone input goes unsaid."""
        inputs = self.estimate.recipe.inputs
        owners = dict.fromkeys(
            (self._columns.get((name, False)) or self._columns[name, True]).name
            for key in keys
            for name in inputs[key].columns
        )
        return self.names.new("_".join([role, *owners]) if len(inputs) > 1 and len(owners) < 4 else role)

    def coefficients_name(self, spaces: Sequence[Space]) -> str:
        return self.name("coef", *(key for space in spaces for key in space.inputs))

    def _computed(self, x: Expression) -> Node:
        if x.operation == "column":
            return self._columns[x.name, False]
        if x.operation == "number":
            return Position(x.value)
        return Apply(x.operation, tuple(map(self._computed, x.operands)))

    def _name_of(self, x: Expression, key: str) -> str:
        """log_x for log(x). Arithmetic is just v."""
        return self.names.new(x.text) if x.operation in FUNCTIONS else self.name("v", key)
