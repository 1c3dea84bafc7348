"""Computed columns: arithmetic on columns, held as a tree and never run as Python."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from basisfit.core.cached import cached_property

FUNCTIONS: dict[str, Any] = {
    "log": np.log,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
}
OPERATORS: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "negate": 3, "^": 4}

#: A name that needs no backticks. Any character past ASCII may be part of one, spaces aside.
NAME = r"(?:[A-Za-z_]|[^\x00-\x7f\s])(?:[\w.]|[^\x00-\x7f\s])*"
_PLAIN_NAME = re.compile(NAME)


def quoted(name: str) -> str:
    """A column's name as model text. A backtick inside it is doubled."""
    return name if _PLAIN_NAME.fullmatch(name) else "`" + name.replace("`", "``") + "`"


def number_text(value: float) -> str:
    """The shortest text that reads back as this number."""
    return repr(float(value)).removesuffix(".0")


@dataclass(frozen=True)
class Expression:
    """`operation` is "column", "number", "dot", "negate", or a key of OPERATORS or FUNCTIONS.

    It is "text" for a string from Python that has yet to be matched with a table: a name or else a formula.
    """

    operation: str
    operands: tuple["Expression", ...] = ()
    name: str = ""
    value: float = 0.0

    @staticmethod
    def column(name: str) -> "Expression":
        return Expression("column", name=name)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, in order of appearance."""
        if self.operation == "column":
            return (self.name,)
        return tuple(dict.fromkeys(name for operand in self.operands for name in operand.columns))

    @cached_property
    def text(self) -> str:
        """As model text. This is also its key in a batch."""
        return f"I({self.arithmetic()})" if self.operation in _PRECEDENCE else self.arithmetic()

    def __str__(self) -> str:
        return self.text

    def arithmetic(self, above: int = 0) -> str:
        """As ordinary arithmetic, in brackets if it binds less tightly than precedence `above`."""
        if self.operation == "column":
            return quoted(self.name)
        if self.operation == "number":
            return number_text(self.value)
        if self.operation in ("dot", "text"):
            return self.name
        if self.operation in FUNCTIONS:
            return f"{self.operation}({self.operands[0].arithmetic()})"
        level = _PRECEDENCE[self.operation]
        first, *others = self.operands
        if self.operation == "negate":
            text = "-" + first.arithmetic(level)
        elif self.operation == "^":
            text = f"{first.arithmetic(level + 1)}^{others[0].arithmetic(level - 1)}"
        else:
            parts = [first.arithmetic(level), *(other.arithmetic(level + 1) for other in others)]
            text = f" {self.operation} ".join(parts)
        return f"({text})" if level < above else text

    def renamed(self, find: Callable[[str], str]) -> "Expression":
        """With each column's name replaced by find(name)."""
        if self.operation == "column":
            name = find(self.name)
            return self if name == self.name else Expression.column(name)
        operands = tuple(operand.renamed(find) for operand in self.operands)
        return self if operands == self.operands else Expression(self.operation, operands)

    def evaluate(self, columns: Mapping[str, Any]) -> Any:
        """Its values: NaN or infinite where it is undefined."""
        if self.operation == "column":
            return columns[self.name]
        if self.operation == "number":
            return self.value
        values = [operand.evaluate(columns) for operand in self.operands]
        with np.errstate(all="ignore"):
            if self.operation in OPERATORS:
                return reduce(OPERATORS[self.operation], values)
            return -values[0] if self.operation == "negate" else FUNCTIONS[self.operation](values[0])


DOT = Expression("dot", name=".")
