"""Computed columns: arithmetic on columns, held as a tree and never run as Python."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from basisfit.core.cached import cached_property


def _erf(x: Any) -> Any:
    from scipy.special import erf

    return erf(x)


def faddeeva(z: Any) -> Any:
    """w(z) = exp(−z²) erfc(−iz)."""
    from scipy.special import wofz

    return wofz(z)


def _comparison(holds: Any) -> Any:
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, holds(a, b))


FUNCTIONS: dict[str, Any] = {
    "log": np.log,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "atan": np.arctan,
    "tanh": np.tanh,
    "erf": _erf,
    "log1p": np.log1p,
    "log2": np.log2,
}
EXTREMES: dict[str, Any] = {"min": np.minimum, "max": np.maximum}
#: The real and imaginary parts of w(x + iy), for y ≥ 0. Peaks are built of them; model text does not have them.
LINE_SHAPES: dict[str, Any] = {
    "voigt": lambda x, y: faddeeva(x + 1j * y).real,
    "dispersion": lambda x, y: faddeeva(x + 1j * y).imag,
}
#: Each is 1 where it holds, and 0 where not.
COMPARISONS: dict[str, Any] = {
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
    ">": _comparison(np.greater),
    ">=": _comparison(np.greater_equal),
    "==": _comparison(np.equal),
    "!=": _comparison(np.not_equal),
}
OPERATORS: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
OPERATIONS = {"negate": np.negative} | OPERATORS | COMPARISONS | FUNCTIONS | EXTREMES | LINE_SHAPES
_PRECEDENCE = dict.fromkeys(COMPARISONS, 0) | {"+": 1, "-": 1, "*": 2, "/": 2, "negate": 3, "^": 4}

#: A name that needs no backticks. Any character past ASCII may be part of one, spaces aside.
NAME = r"(?:[A-Za-z_]|[^\x00-\x7f\s])(?:[\w.]|[^\x00-\x7f\s])*"
_PLAIN_NAME = re.compile(NAME)


@lru_cache(maxsize=1024)
def quoted(name: str) -> str:
    """A column's name as model text. A backtick inside it is doubled."""
    return name if _PLAIN_NAME.fullmatch(name) else "`" + name.replace("`", "``") + "`"


def number_text(value: float) -> str:
    """The shortest text that reads back as this number."""
    return repr(float(value)).removesuffix(".0")


@dataclass(frozen=True)
class Expression:
    """`operation` is "column", "number", "dot", or a key of OPERATIONS.

    It is "text" for a string from Python that has yet to be matched with a table: a name or else a formula.
    Python's operators build larger expressions, leaving out whatever adds 0 or multiplies by 1.
    """

    operation: str
    operands: tuple["Expression", ...] = ()
    name: str = ""
    value: float = 0.0

    @staticmethod
    def column(name: str) -> "Expression":
        return Expression("column", name=name)

    @staticmethod
    def of(value: "Expression | float") -> "Expression":
        if isinstance(value, Expression):
            return value
        number = Expression("number", value=abs(float(value)))
        return -number if value < 0 else number

    def equals(self, value: float) -> bool:
        return self.operation == "number" and self.value == value

    def __neg__(self) -> "Expression":
        if self.operation == "negate":
            return self.operands[0]
        return self if self.equals(0) else Expression("negate", (self,))

    def __add__(self, other: "Expression | float") -> "Expression":
        other = Expression.of(other)
        if other.operation == "negate":
            return self - other.operands[0]
        return other if self.equals(0) else self if other.equals(0) else self._joined("+", other)

    def __sub__(self, other: "Expression | float") -> "Expression":
        other = Expression.of(other)
        if other.operation == "negate":
            return self + other.operands[0]
        return -other if self.equals(0) else self if other.equals(0) else self._joined("-", other)

    def __mul__(self, other: "Expression | float") -> "Expression":
        other = Expression.of(other)
        if self.equals(0) or other.equals(1):
            return self
        return other if other.equals(0) or self.equals(1) else self._joined("*", other)

    def __truediv__(self, other: "Expression | float") -> "Expression":
        other = Expression.of(other)
        return self if self.equals(0) or other.equals(1) else self._joined("/", other)

    def __pow__(self, other: "Expression | float") -> "Expression":
        other = Expression.of(other)
        return self if other.equals(1) else Expression("^", (self, other))

    def __radd__(self, other: float) -> "Expression":
        return Expression.of(other) + self

    def __rsub__(self, other: float) -> "Expression":
        return Expression.of(other) - self

    def __rmul__(self, other: float) -> "Expression":
        return Expression.of(other) * self

    def __rtruediv__(self, other: float) -> "Expression":
        return Expression.of(other) / self

    def _joined(self, operator: str, other: "Expression") -> "Expression":
        """A long sum stays flat. A product does not, so that its first factors remain a node to share."""
        flat = self.operation == operator and operator in "+-"
        return Expression(operator, (*(self.operands if flat else (self,)), other))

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

    @property
    def title(self) -> str:
        """For people to read: a column's bare name, or else the arithmetic."""
        return self.name or self.arithmetic()

    def arithmetic(self, above: int = 0) -> str:
        """As ordinary arithmetic, in brackets if it binds less tightly than precedence `above`."""
        if self.operation == "column":
            return quoted(self.name)
        if self.operation == "number":
            return number_text(self.value)
        if self.operation in ("dot", "text"):
            return self.name
        if self.operation not in _PRECEDENCE:
            return f"{self.operation}({', '.join(operand.arithmetic() for operand in self.operands)})"
        level = _PRECEDENCE[self.operation]
        first, *others = self.operands
        if self.operation == "negate":
            text = "-" + first.arithmetic(level)
        elif self.operation == "^":
            text = f"{first.arithmetic(level + 1)}^{others[0].arithmetic(level - 1)}"
        else:
            parts = [first.arithmetic(level or 1), *(other.arithmetic(level + 1) for other in others)]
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
            function = OPERATIONS[self.operation]
            return reduce(function, values) if len(values) > 1 else function(values[0])


DOT = Expression("dot", name=".")
