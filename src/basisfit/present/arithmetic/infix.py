"""Printing arithmetic, with the brackets that it needs. Languages differ in their leaves and functions."""

from abc import ABC, abstractmethod

from basisfit.core.tree import Apply, Branch, Node, times

SUM, PRODUCT, POWER, ATOM = range(4)
#: Text, and how tightly it binds.
Printed = tuple[str, int]


class Infix(ABC):
    #: What goes on each side of an operator.
    space = " "
    brackets = "({})"

    @abstractmethod
    def number(self, value: float) -> Printed:
        """A number that is not negative."""

    @abstractmethod
    def function(self, name: str, operands: tuple[Node, ...]) -> Printed:
        """A function, or "^"."""

    @abstractmethod
    def other(self, node: Branch) -> Printed:
        """Any node but a number or an Apply."""

    def text(self, node: Node, least: int = SUM) -> str:
        """In brackets if it binds less tightly than `least`."""
        text, binding = self.printed(node)
        return text if binding >= least else self.brackets.format(text)

    def printed(self, node: Node) -> Printed:
        if (opposite := negated(node)) is not None:
            return f"-{self.text(opposite, PRODUCT)}", SUM
        if not isinstance(node, Branch):
            return self.number(node)
        if not isinstance(node, Apply):
            return self.other(node)
        first, *others = node.operands
        if node.operation in ("+", "-"):
            return self.sum([self.text(first), *(self.signed(node.operation, each) for each in others)]), SUM
        if node.operation in ("*", "/"):
            return self.product(node.operation, node.operands), PRODUCT
        return self.function(node.operation, node.operands)

    def signed(self, sign: str, node: Node) -> str:
        if sign == "+" and (opposite := negated(node)) is not None:
            sign, node = "-", opposite
        return f"{sign}{self.space}{self.text(node, PRODUCT)}"

    def sum(self, parts: list[str]) -> str:
        return self.space.join(parts)

    def product(self, operator: str, operands: tuple[Node, ...]) -> str:
        first, *others = operands
        least = PRODUCT if operator == "*" else POWER
        parts = [self.text(first, PRODUCT), *(self.text(each, least) for each in others)]
        return f"{self.space}{operator}{self.space}".join(parts)


def negated(node: Node) -> Node | None:
    """−node, if the node would be printed with a minus in front."""
    if not isinstance(node, Branch):
        return type(node)(-node) if node < 0 else None
    if isinstance(node, Apply) and node.operation == "negate":
        return node.operands[0]
    if isinstance(node, Apply) and node.operation == "*" and (first := negated(node.operands[0])) is not None:
        return Apply("*", (first, *node.operands[1:])) if first != 1 else times(*node.operands[1:])
    return None
