"""The fitted curve in one line."""

from basisfit.core.tree import Apply, Branch, Named, Node, Words
from basisfit.data.expression import number_text, quoted
from basisfit.present.arithmetic.arguments import Argument
from basisfit.present.arithmetic.infix import ATOM, POWER, Infix, Printed
from basisfit.present.arithmetic.short import ShortSum
from basisfit.present.tables import one_line
from basisfit.result.estimate import Estimate
from basisfit.result.scale import curve_text

MOST_SUMMANDS = 20
MOST_PLACEHOLDERS = 8


def equation(estimate: Estimate) -> str:
    """Parts with no short and faithful form, such as splines, appear as f(x)."""
    short = ShortSum(estimate, MOST_SUMMANDS)
    parts = [PlainText().text(Apply("+", tuple(short.summands)))] if short.summands else []
    right = " + ".join(parts + _placeholders(estimate, short.hidden)) or "0"
    text = f"{curve_text(estimate)} = {right}"
    for name, origin in estimate.recipe.origins.items():
        text += f", with {quoted(name)} in days since {origin}"
    return one_line(text)


class PlainText(Infix):
    """As on paper, where factors stand side by side."""

    def number(self, value: float) -> Printed:
        return number_text(value), ATOM

    def product(self, operator: str, operands: tuple[Node, ...]) -> str:
        if operator == "/":
            return "/".join(map(self.text, operands))
        return " ".join(self.text(each, POWER) for each in operands)

    def function(self, name: str, operands: tuple[Node, ...]) -> Printed:
        match name, operands:
            case "^", (base, exponent):
                return f"{self.text(base, ATOM)}^{self.text(exponent)}", POWER
            case "is", (x, Words(level)):
                return f"{self.text(x, ATOM)}[{level}]", ATOM
        return ("{1}π" if name == "pi" else "{0}({1})").format(name, self.text(operands[0])), ATOM

    def other(self, node: Branch) -> Printed:
        if isinstance(node, Words):
            return node.text if node.text.isidentifier() else f"[{node.text}]", ATOM
        assert isinstance(node, Argument | Named)
        return (
            (node.name, self.printed(node.value)[1]) if isinstance(node, Named) else (quoted(node.name), ATOM)
        )


def _placeholders(estimate: Estimate, hidden: list[int]) -> list[str]:
    """One function for each set of columns that the hidden pieces read."""
    design, inputs = estimate.design, estimate.recipe.inputs
    groups: dict[frozenset[str], list[str]] = {}
    for index in hidden:
        keys = [key for margin in design.pieces[index].margins for key in design.spaces[margin].inputs]
        names = list(dict.fromkeys(name for key in keys for name in inputs[key].columns))
        groups.setdefault(frozenset(names), names)
    lists = list(groups.values())
    if len(lists) > MOST_PLACEHOLDERS:
        lists = [list(dict.fromkeys(name for names in lists for name in names))]
    texts = []
    for number, names in enumerate(lists, start=1):
        shown = list(map(quoted, names))
        shown = shown if len(shown) <= 8 else [*shown[:3], "…", shown[-1]]
        texts.append(f"f{number if len(lists) > 1 else ''}({', '.join(shown)})")
    return texts
