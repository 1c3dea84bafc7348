"""The curve for a paper: mathematics without its delimiters, which needs only amsmath."""

import math
import re

import numpy as np

from basisfit.basis.polynomial import Polynomials
from basisfit.data.expression import Expression, number_text
from basisfit.model.design import space_coefficients
from basisfit.present.equation import TOLERANCE, one_line, signed_sum
from basisfit.present.export import tree
from basisfit.present.export.arguments import Argument
from basisfit.present.export.curve import describe
from basisfit.present.export.infix import ATOM, POWER, PRODUCT, Infix, Printed
from basisfit.present.export.margins import MOST_CANCELLATION
from basisfit.present.export.tree import (
    Apply,
    Branch,
    Cell,
    Choice,
    Entry,
    Index,
    Input,
    Named,
    Node,
    Table,
    Total,
)
from basisfit.present.summands import Factor, Level, Power, Summand, Wave, written_out
from basisfit.result.estimate import Estimate, response_spread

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


class Latex(Infix):
    """A plain sum where the curve has one. Otherwise it is the exported arithmetic, with its tables."""

    brackets = r"\left({}\right)"

    def __init__(self, estimate: Estimate) -> None:
        self.estimate, self._digits = estimate, 17
        #: What the equation refers to, each with the lines that define it.
        self._definitions: dict[Branch | Table, list[str]] = {}

    def source(self) -> str:
        estimate, response = self.estimate, self.estimate.recipe.response
        summands, hidden = written_out(estimate, TOLERANCE, MOST_NUMBERS)
        if hidden:
            curve = describe(estimate, (), MOST_NUMBERS, _TOO_LONG)
            self._digits, each = _digits_needed(estimate), 1
            parts = [self.text(curve.constant)] * bool(curve.constant) + list(map(self._part, curve.nodes()))
        else:
            parts, each = list(map(self._summand, summands)), SUMMANDS_IN_A_LINE
        first, *others = [signed_sum(parts[i : i + each]) for i in range(0, len(parts) or 1, each)]
        lines = [f"{self.text(_node(response or Expression.column('y')))} &= {first}"]
        lines += [r"&\quad" + signed_sum(["", line]) for line in others]
        lines += [line for definition in self._definitions.values() for line in definition]
        for name, origin in estimate.recipe.origins.items():
            lines.append(f"{_symbol(name)} &= {_words(f'days since {origin}')}")
        if len(lines) == 1:
            return lines[0].replace(" &= ", " = ", 1)
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def _summand(self, summand: Summand) -> str:
        coefficient, factors = summand
        parts = [self.text(abs(coefficient))] * (abs(coefficient) != 1 or not factors)
        return "-" * (coefficient < 0) + r"\,".join(parts + list(map(self._factor, factors)))

    def _factor(self, factor: Factor) -> str:
        if isinstance(factor, Power):
            base = tree.less(_node(factor.x), factor.centre)
            return self.text(base if factor.power == 1 else Apply("^", (base, float(factor.power))), PRODUCT)
        if isinstance(factor, Wave):
            if factor.period == math.tau:
                return self.text(
                    Apply(factor.function, (tree.times(float(factor.harmonic), _node(factor.x)),))
                )
            x, period = self.text(_node(factor.x), PRODUCT), self.text(factor.period)
            return f"\\{factor.function}" + self.brackets.format(
                rf"\frac{{{2 * factor.harmonic}\pi {x}}}{{{period}}}"
            )
        if isinstance(factor, Level):
            return f"[{self.text(_node(factor.x))} = {_words(factor.level)}]"
        return _words(factor)

    def _part(self, node: Node) -> str:
        """As cases, where it depends on one cell or level."""
        if len(tree.indices_of(node)) != 1:
            return self.text(node)
        (index,) = tree.indices_of(node)
        assert isinstance(index, Cell | Choice)
        x = self.text(index.x)
        if isinstance(index, Cell):
            edges = [self.text(edge) for edge in index.edges.values.tolist()]
            ends = zip(["", *(rf"{e} \le " for e in edges)], [*(f" < {e}" for e in edges), ""], strict=True)
            conditions = [low + x + high for low, high in ends]
        else:
            conditions = [f"{x} = {self._item(level)}" for level in index.levels.values.tolist()]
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
        if name in ("mod", "fmod"):
            return self.brackets.format(rf"{self.text(first, POWER)} \bmod {self.text(operands[1])}"), ATOM
        if name == "clip":
            return r"\max(-{1}, \min({0}, {1}))".format(*map(self.text, operands)), POWER
        if name in _FUNCTIONS:
            return _FUNCTIONS[name] + self.brackets.format(self.text(first)), POWER
        return (r"\sqrt{{{}}}" if name == "sqrt" else r"\left|{}\right|").format(self.text(first)), ATOM

    def other(self, node: Branch) -> Printed:
        match node:
            case Input(_, argument):
                return _symbol(argument.name), ATOM
            case Total(_, counter, body):
                limits = rf"\sum_{{{self.text(counter)}=0}}^{{{counter.count - 1}}}"
                return f"{limits} {self.text(body, PRODUCT)}", PRODUCT
            case Entry(table, place):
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
        if isinstance(node, Choice):
            return [rf"j \text{{ such that }} {self._table(node.levels)}[j] = {self.text(node.x)}"]
        return []

    def _table(self, table: Table) -> str:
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
        degrees = [int(space.exponents.max()) for space in spaces if isinstance(space, Polynomials)]
        growth = min(2.0 ** (sum(degrees) - len(degrees)), MOST_CANCELLATION)
        losses.append(
            np.abs(space_coefficients(design, index, estimate.theta)).max(initial=0) * growth / spread
        )
    ranges = [estimate.facts.ranges[x.text] for x in estimate.recipe.numbers]
    losses += [min(abs(low) / (high - low), 1e3) for low, high in ranges if high > low]
    return min(17, 8 + round(math.log10(max(losses))))


def _node(x: Expression) -> Node:
    if x.operation == "column":
        return Input(x.name, Argument(x.name, "number"))
    return x.value if x.operation == "number" else Apply(x.operation, tuple(map(_node, x.operands)))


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
