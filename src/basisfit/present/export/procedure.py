"""What the programming languages share: variables, loops and tables, in the order that they are needed."""

import re
import textwrap
from abc import abstractmethod
from collections.abc import Callable, Mapping
from decimal import ROUND_UP, Context
from typing import Any, ClassVar

from basisfit.core import tree
from basisfit.core.arrays import Matrix
from basisfit.core.tree import Array, Branch, Cell, Element, Index, Level, Named, Node, Total
from basisfit.data.expression import quoted
from basisfit.errors import BasisfitError
from basisfit.present.arithmetic.arguments import Argument, undone
from basisfit.present.arithmetic.infix import ATOM, Infix, Printed
from basisfit.present.arithmetic.stable import MOST_CANCELLATION, StableSum
from basisfit.present.tables import one_line
from basisfit.result.estimate import Estimate
from basisfit.result.new_rows import value_text
from basisfit.result.scale import Scale, curve_text, meaning

MOST_NUMBERS = 2_000_000
WIDTH = 88
INDENT = "    "
#: Compilers recurse along a sum, so a long one is cut into statements.
MOST_SUMMANDS = 50


class Procedure(Infix):
    """Subclasses give the syntax, mostly as templates."""

    language: ClassVar[str]
    reserved: ClassVar[frozenset[str]]
    #: What goes before the name of a function, and templates for those that are not called so.
    library: ClassVar[str]
    functions: ClassVar[Mapping[str, str]]
    #: Templates of {name} and {value}.
    constant: ClassVar[str]
    variable: ClassVar[str]
    increase: ClassVar[str]
    give_back: ClassVar[str]
    #: Of {name} and {count}, and what closes it.
    loop: ClassVar[tuple[str, ...]]
    date_meaning: ClassVar[str] = "days since {origin}"
    #: Names that an argument may have, but not the function.
    defined_elsewhere: ClassVar[frozenset[str]] = frozenset()
    most_cancellation: ClassVar[float] = MOST_CANCELLATION

    def __init__(self, estimate: Estimate, scale: Scale, name: str) -> None:
        if not (isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,62}", name)):
            raise BasisfitError(
                f"name must be letters, digits and _, starting with a letter, not {name!r:.80}."
            )
        if name != "predict" and name in self.reserved | self.defined_elsewhere:
            raise BasisfitError(f"{name} has a meaning in {self.language} already. Choose another name.")
        self.estimate, self.scale, self.name = estimate, scale, name
        too_long = (
            f"this fit needs more than {MOST_NUMBERS:,} numbers as {self.language} source. Use fewer functions "
            "or centres, or save() the fit."
        )
        self.curve = StableSum(
            estimate, {*self.reserved, name}, MOST_NUMBERS, too_long, self.most_cancellation
        )
        self.tables: dict[Array, None] = {}
        self.defined: set[Branch] = set()
        #: The statements of the function and of each loop that is open, with its counter.
        self._blocks: list[tuple[Index | None, list[str]]] = [(None, [])]

    @abstractmethod
    def source(self) -> str: ...

    @abstractmethod
    def comment(self, text: str) -> list[str]:
        """Lines that say this, whatever it holds."""

    @abstractmethod
    def search(self, cell: Cell, x: str) -> list[str]:
        """Statements that set the cell's variable."""

    @abstractmethod
    def match(self, choice: Level, x: str) -> list[str]:
        """Statements that set the choice's variable."""

    def body(self) -> list[str]:
        """The statements that work out and return the curve."""
        curve, lines = self.curve, self._blocks[0][1]
        used = set(tree.walk(node for _, node in curve.parts))
        # An input with no effect still gives the result its shape, and makes it NaN where it is missing.
        idle = [tree.Apply("*", (0.0, x)) for x in curve.inputs if x not in used and not x.is_text]
        parts = [(name, tree.summands(node)) for name, node in curve.parts] + [("", tuple(idle))] * bool(idle)
        if (
            not self.scale.steps
            and len(parts) <= 1
            and sum(len(nodes) for _, nodes in parts) <= MOST_SUMMANDS
        ):
            total = tree.add(curve.constant, *(node for _, nodes in parts for node in nodes))
            last = self.statement(self.give_back, "", total)
            return [*lines, last]
        lines.append(self.statement(self.variable, curve.result, curve.constant))
        for name, nodes in parts:
            lines += ["", *(self.comment(name) if name else [])]
            for start in range(0, len(nodes), MOST_SUMMANDS):
                node = tree.add(*nodes[start : start + MOST_SUMMANDS])
                lines.append(self.statement(self.increase, curve.result, node))
        result = undone(self.scale, Argument(curve.result, variable=curve.result))
        return [*lines, self.statement(self.give_back, "", result)]

    def calls(self, function: str) -> bool:
        nodes = tree.walk([*(node for _, node in self.curve.parts), undone(self.scale, Argument("curve"))])
        return any(isinstance(node, tree.Apply) and node.operation == function for node in nodes)

    def statement(self, template: str, name: str, node: Node) -> str:
        return template.format(name=name, value=self.text(node))

    def notes(self) -> list[str]:
        """What a reader must know: the model, and what each argument is."""
        estimate = self.estimate
        lines = [textwrap.shorten(estimate.formula, 600, placeholder=" …")]
        lines.append(f"Fitted by basisfit to {estimate.n:,} rows.")
        if self.scale.steps or estimate.facts.quantile:
            lines.append(f"The result is {meaning(estimate, self.scale)}.")
        elif self.scale.left.operation != "column" or estimate.facts.family:
            lines.append(f"The result is {curve_text(estimate)}.")
        lines += self.accuracy()
        for x in self.curve.inputs:
            column = "" if x.variable == x.name else f"{x.name}; "
            lines.append(f"{x.variable}: {column}{self._meaning(x)}")
        return [line for text in lines for line in self.comment(text)]

    def accuracy(self) -> list[str]:
        """Of a fit that is judged by its largest error."""
        if self.estimate.facts.approximation is None:
            return []
        of = f" of {self.scale.left.arithmetic()}" if self.scale.steps else ""
        return [f"Largest error{of} {self.checked_where()}: {rounded_up(self.estimate.max_error)}"]

    def checked_where(self) -> str:
        approximation = self.estimate.facts.approximation
        return "over the range" if approximation and approximation.kind == "function" else "at those rows"

    def _meaning(self, argument: Argument) -> str:
        if argument.kind == "label":
            listed = ", ".join(argument.levels[:12]) + (", …" if len(argument.levels) > 12 else "")
            return f"one of {listed}" + ", or a new level" * argument.open
        text = "a number" if argument.origin is None else self.date_meaning.format(origin=argument.origin)
        if (ends := self.estimate.facts.ranges.get(quoted(argument.name))) is not None:
            low, high = (value_text(end, argument.origin) for end in ends)
            text += f", fitted from {low} to {high}"
        return text

    def number(self, value: float) -> Printed:
        return repr(float(value) + 0.0), ATOM

    def function(self, name: str, operands: tuple[Node, ...]) -> Printed:
        return self.template(name, len(operands)).format(*map(self.text, operands)), ATOM

    def template(self, function: str, operands: int) -> str:
        return self.functions.get(function, f"{self.library}{function}({', '.join(['{}'] * operands)})")

    def sum(self, parts: list[str]) -> str:
        fits = sum(map(len, parts)) < WIDTH - 28
        if fits:
            return " ".join(parts)
        # Horner's rule runs straight down. Only a bracket that closes before the end is set in.
        inner = [part.replace("\n", "\n" + INDENT) for part in parts[:-1]]
        return f"\n{INDENT}".join([*inner, parts[-1]])

    def other(self, node: Branch) -> Printed:
        if isinstance(node, Element):
            place = [self.text(i) if isinstance(i, Index) else str(i) for i in node.place]
            return self.element(self.table(node.array), place), ATOM
        if isinstance(node, Argument):
            self.defined.add(node)
            return node.variable, ATOM
        assert isinstance(node, Named | Index | Total)
        if node not in self.defined:
            self.defined.add(node)
            lines = self._definition(node)
            # It goes outside every loop whose counter it does not need.
            needed = [block for counter, block in self._blocks if counter is None or counter in node.indices]
            needed[-1].extend(lines)
        return node.name, ATOM

    def element(self, table: str, place: list[str]) -> str:
        return table + "".join(f"[{index}]" for index in place)

    def table(self, table: Array) -> str:
        self.tables[table] = None
        return table.name

    def _definition(self, node: Branch) -> list[str]:
        match node:
            case Named(name, value):
                return [self.statement(self.constant, name, value)]
            case Cell():
                return self.search(node, self.text(node.x))
            case Level():
                return self.match(node, self.text(node.x))
            case Total(name, counter, body):
                self._blocks.append((counter, []))
                last = self.statement(self.increase, name, body)
                loop = [line.format(name=counter.name, count=counter.count) for line in self.loop]
                inside = indented([*self._blocks.pop()[1], last])
                # What was defined in the loop ends with it, and another loop must define it again.
                self.defined = {each for each in self.defined if counter not in each.indices}
                return [self.statement(self.variable, name, 0.0), loop[0], *inside, *loop[1:]]
        return []


def rounded_up(error: float) -> str:
    return f"{float(Context(3, ROUND_UP).create_decimal(error)):.3g}"


def indented(lines: list[str]) -> list[str]:
    return [textwrap.indent(line, INDENT) for line in lines]


def comment_lines(text: str) -> list[str]:
    """Users' text as short lines with no control characters."""
    return textwrap.wrap(one_line(text), WIDTH - 8, subsequent_indent="  ", break_on_hyphens=False) or [""]


def nested_list(values: Matrix, brackets: str, item: Callable[[Any], str]) -> str:
    """A nested list, broken into lines where it is long."""
    opening, closing = brackets[0], brackets[1]
    parts = (
        [nested_list(row, brackets, item) for row in values]
        if values.ndim > 1
        else list(map(item, values.tolist()))
    )
    if sum(map(len, parts)) + 2 * len(parts) < WIDTH + 12 and values.ndim == 1:
        return opening + ", ".join(parts) + closing
    each = 1 if values.ndim > 1 else max(1, WIDTH // (max(map(len, parts)) + 2))
    lines = [", ".join(parts[start : start + each]) + "," for start in range(0, len(parts), each)]
    return "\n".join([opening, *indented(lines), closing])
