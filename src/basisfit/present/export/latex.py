"""The curve for a paper: mathematics without its delimiters, which needs only amsmath."""

import math
import re

import numpy as np

from basisfit.core import tree
from basisfit.core.tree import Apply, Array, Branch, Cell, Element, Index, Level, Named, Node, Total, Words
from basisfit.data.expression import number_text
from basisfit.model.design import space_coefficients
from basisfit.present.arithmetic.arguments import Argument, Computed, as_written, undone
from basisfit.present.arithmetic.infix import ATOM, POWER, PRODUCT, Infix, Printed
from basisfit.present.arithmetic.short import ShortSum
from basisfit.present.arithmetic.stable import MOST_CANCELLATION, StableSum
from basisfit.present.tables import one_line
from basisfit.result.estimate import Estimate, response_spread
from basisfit.result.scale import Scale, curve_text

MOST_NUMBERS = 1_000
SUMMANDS_IN_A_LINE = 4
_TOO_LONG = (
    f"this fit has more than {MOST_NUMBERS:,} numbers, too many to typeset. Use equation() for a short form, or "
    "export to python or c."
)
_ESCAPES = {c: "\\" + c for c in "{}$&#%_"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_FUNCTIONS = {"log": r"\ln", "log10": r"\log_{10}", "exp": r"\exp", "sin": r"\sin", "cos": r"\cos"}
_FUNCTIONS |= {name: f"\\{name}" for name in ("tan", "tanh", "min", "max")}
_FUNCTIONS |= {
    "atan": r"\arctan",
    "log2": r"\log_{2}",
    "erf": r"\operatorname{erf}",
    "voigt": r"\operatorname{voigt}",
}
_RELATIONS = {"is": "=", "==": "=", "!=": r"\ne", "<": "<", "<=": r"\le", ">": ">", ">=": r"\ge"}


class Latex(Infix):
    """A plain sum where the curve has one. Otherwise it is the exported arithmetic, with its tables."""

    brackets = r"\left({}\right)"

    def __init__(self, estimate: Estimate, scale: Scale) -> None:
        self.estimate, self.scale, self._digits = estimate, scale, 17
        #: What the equation refers to, each with the lines that define it.
        self._definitions: dict[Branch | Array, list[str]] = {}

    def source(self) -> str:
        estimate, scale = self.estimate, self.scale
        short = ShortSum(estimate, MOST_NUMBERS)
        if short.hidden:
            curve = StableSum(estimate, (), MOST_NUMBERS, _TOO_LONG)
            self._digits = _digits_needed(estimate)
            parts = [self.text(curve.constant)] * bool(curve.constant) + [
                self._part(n) for _, n in curve.parts
            ]
        else:
            starts = range(0, len(short.summands), SUMMANDS_IN_A_LINE)
            parts = [self.text(Apply("+", tuple(short.summands[i : i + SUMMANDS_IN_A_LINE]))) for i in starts]
        first, *others = parts or ["0"]
        left, lines = as_written(scale.left), []
        if scale.steps:
            left = Words("curve")
            lines.append(f"{self.text(as_written(scale.quantity))} &= {self.text(undone(scale, left))}")
        elif estimate.facts.family is not None:
            left = Words(curve_text(estimate))
        lines.append(f"{self.text(left)} &= {first}")
        lines += [rf"&\quad - {part[1:]}" if part[0] == "-" else rf"&\quad + {part}" for part in others]
        lines += [line for definition in self._definitions.values() for line in definition]
        for name, origin in estimate.recipe.origins.items():
            lines.append(f"{_symbol(name)} &= {_words(f'days since {origin}')}")
        if len(lines) == 1:
            return lines[0].replace(" &= ", " = ", 1)
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def _part(self, node: Node) -> str:
        """As cases, where it depends on one cell or level."""
        if len(tree.indices_of(node)) != 1:
            return self.text(node)
        (index,) = tree.indices_of(node)
        assert isinstance(index, Cell | Level)
        x = self.text(index.x)
        if isinstance(index, Cell):
            edges = [self.text(edge) for edge in index.edges.values.tolist()]
            ends = zip(["", *(rf"{e} \le " for e in edges)], [*(f" < {e}" for e in edges), ""], strict=True)
            conditions = [low + x + high for low, high in ends]
        else:
            conditions = [f"{x} = {self._item(level)}" for level in index.levels.values.tolist()]
            conditions += [r"\text{otherwise}"] * index.open
        rows = [f"  {self.text(tree.fixed(node, {index: i}))} & {when}" for i, when in enumerate(conditions)]
        return "\\begin{cases}\n" + " \\\\\n".join(rows) + "\n\\end{cases}"

    def number(self, value: float) -> Printed:
        shown = value if isinstance(value, tree.Position) else float(f"{value:.{self._digits}g}")
        digits, _, exponent = number_text(shown + 0.0).partition("e")
        return (rf"{digits} \times 10^{{{int(exponent)}}}", PRODUCT) if exponent else (digits, ATOM)

    def product(self, operator: str, operands: tuple[Node, ...]) -> str:
        first, *others = operands
        if operator == "/":
            return rf"\frac{{{self.text(first)}}}{{{self.text(tree.times(*others))}}}"
        parts = [self.text(each, PRODUCT) for each in operands]
        return parts[0] + "".join((r" \cdot " if part[0].isdigit() else r"\,") + part for part in parts[1:])

    def function(self, name: str, operands: tuple[Node, ...]) -> Printed:
        first = operands[0]
        if name == "^":
            return f"{self.text(first, ATOM)}^{{{self.text(operands[1])}}}", POWER
        if name == "pi":
            return rf"{self.text(first)}\pi", ATOM
        if name in _RELATIONS:
            return f"[{self.text(first)} {_RELATIONS[name]} {self.text(operands[1])}]", ATOM
        if name == "log1p":
            return self.function("log", (tree.add(1.0, first),))
        if name in ("mod", "fmod"):
            return self.brackets.format(rf"{self.text(first, POWER)} \bmod {self.text(operands[1])}"), ATOM
        if name == "clip":
            return r"\max(-{1}, \min({0}, {1}))".format(*map(self.text, operands)), POWER
        if name in _FUNCTIONS:
            return _FUNCTIONS[name] + self.brackets.format(", ".join(map(self.text, operands))), POWER
        return (r"\sqrt{{{}}}" if name == "sqrt" else r"\left|{}\right|").format(self.text(first)), ATOM

    def other(self, node: Branch) -> Printed:
        match node:
            case Argument(name):
                return _symbol(name), ATOM
            case Words(text):
                return _words(text), ATOM
            case Computed(_, value):
                return self.printed(value)
            case Total(_, counter, body):
                limits = rf"\sum_{{{self.text(counter)}=0}}^{{{counter.count - 1}}}"
                return f"{limits} {self.text(body, PRODUCT)}", PRODUCT
            case Element(table, place):
                where = ", ".join(self.text(i) if isinstance(i, Index) else str(i) for i in place)
                return f"{self._table(table)}[{where}]", ATOM
        assert isinstance(node, Named | Index)
        name = _variable(node.name)
        if node not in self._definitions:
            self._definitions[node] = []
            self._definitions[node] = [f"{name} &= {text}" for text in self._meaning(node)]
        return name, ATOM

    def _meaning(self, node: Named | Index) -> list[str]:
        if isinstance(node, Named):
            return [self.text(node.value)]
        if isinstance(node, Cell):
            return [rf"\#\{{j : {self._table(node.edges)}[j] \le {self.text(node.x)}\}}"]
        if isinstance(node, Level):
            other = r" \text{, or else the last}" * node.open
            return [rf"j \text{{ such that }} {self._table(node.levels)}[j] = {self.text(node.x)}{other}"]
        return []

    def _table(self, table: Array) -> str:
        """Its name. It is set out a few entries to a line, counting from 0."""
        name, values = _variable(table.name), table.values
        if table not in self._definitions:
            lines = self._definitions[table] = []
            for place in np.ndindex(values.shape[:-1]):
                row = list(map(self._item, values[place].tolist()))
                for start in range(0, len(row), SUMMANDS_IN_A_LINE):
                    shown = row[start : start + SUMMANDS_IN_A_LINE]
                    where = ", ".join([*map(str, place), rf"{start} \ldots {start + len(shown) - 1}"])
                    lines.append(f"{name}[{where}] &= " + r",\; ".join(shown))
        return name

    def _item(self, value: str | float) -> str:
        return _words(value) if isinstance(value, str) else self.text(value)


def _digits_needed(estimate: Estimate) -> int:
    """Eight, and more by as much as coefficients cancel or inputs lie far from 0."""
    design, spread = estimate.design, response_spread(estimate)
    losses = [1.0]
    for index, piece in enumerate(design.pieces):
        spaces = [design.spaces[margin] for margin in piece.margins]
        degrees = [int(powers.max()) for space in spaces if (powers := space.powers()) is not None]
        growth = min(2.0 ** (sum(degrees) - len(degrees)), MOST_CANCELLATION)
        losses.append(
            np.abs(space_coefficients(design, index, estimate.theta)).max(initial=0) * growth / spread
        )
    ranges = [estimate.facts.ranges[x.text] for x in estimate.recipe.numbers]
    losses += [min(abs(low) / (high - low), 1e3) for low, high in ranges if high > low]
    return min(17, 8 + round(math.log10(max(losses))))


def _symbol(column: str) -> str:
    if match := re.fullmatch("([A-Za-z])([0-9]*)", column):
        return f"{match[1]}_{{{match[2]}}}" if match[2] else column
    return _words(column)


def _variable(name: str) -> str:
    stem, _, owner = name.partition("_")
    stem = stem if len(stem) == 1 else rf"\mathrm{{{stem}}}"
    return rf"{stem}_{{\mathrm{{{owner.replace('_', ',')}}}}}" if owner else stem


def _words(text: str) -> str:
    return r"\text{" + "".join(_ESCAPES.get(c, c) for c in one_line(text)) + "}"
