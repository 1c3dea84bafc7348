"""Functions of inputs and parameters, as expressions."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from basisfit.basis.structure import Indicators
from basisfit.core.arrays import Matrix
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.algebra import WAVES, ZERO, Tape, gradient, slope
from basisfit.data.expression import Expression
from basisfit.data.jets import Jets

#: A function this small, as the foot of a sigmoid is, has parts so large that their slopes overflow.
OVERFLOWED = 1e-200
#: From this many trials on, it pays to look for values that all of them share.
MANY_TRIALS = 16


def input_name(position: int) -> str:
    """An input's name in a template. No parameter can have it."""
    return f"#{position}"


def without_level(name: str) -> str:
    """The parameter of which a[north] is one value."""
    return name.partition("[")[0]


class Slot(NamedTuple):
    """One number to be found: a name's only value, or its value at one level."""

    #: The position of the name among the template's `searched` or `linear` ones.
    position: int
    level: int | None
    name: str


@record
class Template:
    """Σ linearⱼ functionsⱼ(inputs, searched). A function whose `linear` name is REST has the coefficient 1.

    Its methods take x, an array for each numeric input and then, with `by`, the code of each row's level.
    Their `values` hold the `parameters` along the last axis. Any axis before that is for many trials at once.
    """

    functions: tuple[Expression, ...]
    linear: tuple[str, ...]
    searched: tuple[str, ...]
    #: These names have a value for each level of `by`.
    varying: tuple[str, ...] = ()
    by: Indicators | None = None
    #: Each function with parameters of its own is a component that means something alone, as a peak is.
    separate: bool = False

    @cached_property
    def parameters(self) -> list[Slot]:
        return self._slots(self.searched)

    @cached_property
    def coefficients(self) -> list[Slot]:
        return self._slots(self.linear)

    @cached_property
    def has_waves(self) -> bool:
        def within(parts: Sequence[Expression]) -> bool:
            return any(x.operation in WAVES or within(x.operands) for x in parts)

        return within(self.functions)

    @cached_property
    def components(self) -> list[list[str]]:
        """The searched names, in sets that share no function."""
        found: list[set[str]] = []
        for function in self.functions:
            own = set(function.columns).intersection(self.searched)
            joined = own.union(*(each for each in found if each & own))
            found = [each for each in found if not each & own] + [joined] * bool(own)
        return [[name for name in self.searched if name in each] for each in found]

    def _slots(self, names: Sequence[str]) -> list[Slot]:
        slots = []
        for position, name in enumerate(names):
            if self.by is not None and name in self.varying:
                slots += [Slot(position, i, f"{name}[{level}]") for i, level in enumerate(self.by.levels)]
            else:
                slots.append(Slot(position, None, name))
        return slots

    @cached_property
    def _tape(self) -> Tape:
        """The functions, and then the slopes of their combination, whose coefficients are named *0, *1, …."""
        combination = sum((Expression.column(f"*{j}") * f for j, f in enumerate(self.functions)), ZERO)
        return Tape(self.functions, gradient(combination, self.searched))

    def arrays(self, x: Sequence[Any]) -> list[Any]:
        """From the inputs as a batch holds them."""
        return list(x) if self.by is None else [*x[:-1], self.by.codes(x[-1])]

    @cached_property
    def _tangent_tapes(self) -> list[Tape]:
        return [Tape([slope(function, name) for function in self.functions]) for name in self.searched]

    def _variables(self, x: Sequence[Any], values: Matrix) -> dict[str, Any]:
        variables = {input_name(position): column for position, column in enumerate(x)}
        # Many draws mostly differ in one component alone, and the others need be worked out only once.
        many = values.ndim == 2 and len(values) >= MANY_TRIALS
        shared = (values == values[0]).all(axis=0) if many else [False] * len(self.parameters)
        for i, (position, level, _) in enumerate(self.parameters):
            if level is None:
                variables[self.searched[position]] = (values[:1] if shared[i] else values)[..., i, None]
            elif level == 0:
                variables[self.searched[position]] = values[..., i + x[-1]]
        return variables

    def at(self, x: Sequence[Any], values: Matrix) -> tuple[list[Any], Callable[[Sequence[Any]], list[Any]]]:
        """A function for each of the `coefficients`, and what gives a combination's slope along each parameter.

        They broadcast against the rows. The caller silences NumPy's warnings.
        """
        tape, memory = self._tape, self._tape.blank()

        def tangents(coefficients: Sequence[Any]) -> list[Any]:
            shares: dict[str, Any] = {}
            for (position, level, _), value in zip(self.coefficients, coefficients, strict=True):
                name = f"*{position}"
                shares[name] = np.where(x[-1] == level, value, shares[name]) if level else value
            return _by_slot(list(map(_limit, tape.run(1, memory, shares))), self.parameters, x)

        return _by_slot(tape.run(0, memory, self._variables(x, values)), self.coefficients, x), tangents

    def derivatives(
        self, x: Sequence[Any], values: Matrix, orders: Sequence[int], along: int | None
    ) -> list[Any]:
        """Of each function: to these orders in the inputs, and once `along` one of the parameters."""
        variables, slot = self._variables(x, values), None if along is None else self.parameters[along]
        moved = {input_name(position): order for position, order in enumerate(orders) if order}
        if slot is not None and not moved:
            tape = self._tangent_tapes[slot.position]
            found = list(map(_limit, tape.run(0, tape.blank(), variables)))
        else:
            jets, found = Jets(tuple(moved), tuple(moved.values())), []
            for function in self.functions:
                moving = function if slot is None else slope(function, self.searched[slot.position])
                # Where a function is undefined, so are its slopes.
                value, slopes = function.evaluate(variables), jets.derivative(moving, variables)
                steep = np.isinf(slopes) & ~((np.abs(value) < OVERFLOWED) & (value != 0))
                found.append(np.where(steep, slopes, _limit(slopes)) + 0 * value)
        if slot is not None and slot.level is not None:
            found = [each * (x[-1] == slot.level) for each in found]
        return _by_slot(found, self.coefficients, x)


def _by_slot(values: list[Any], slots: list[Slot], x: Sequence[Any]) -> list[Any]:
    return [values[i] if level is None else values[i] * (x[-1] == level) for i, level, _ in slots]


def _limit(slopes: Any) -> Any:
    """Where a function has levelled off, as x^n has at 0, its slope comes out as 0 · ∞ or overflows. The limit is 0."""
    return (
        slopes if math.isfinite(np.add.reduce(slopes, None)) else np.where(np.isfinite(slopes), slopes, 0.0)
    )
