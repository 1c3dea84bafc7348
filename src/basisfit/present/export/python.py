"""Python with NumPy, so that one function takes numbers and arrays alike."""

import keyword

from basisfit.core.tree import Cell, Level, Node
from basisfit.data.expression import COMPARISONS
from basisfit.present.arithmetic.arguments import Argument
from basisfit.present.export.procedure import INDENT, Procedure, comment_lines, indented, nested_list

_USED = "predict math np float int str range dict zip map isinstance enumerate datetime ZoneInfo ValueError _ dates"
_FUNCTIONS = {
    "^": "np.power({}, {})",
    "clip": "np.clip({0}, -{1}, {1})",
    "atan": "np.arctan({})",
    "erf": "np.vectorize(math.erf, otypes=[float])({})",
    "min": "np.minimum({}, {})",
    "max": "np.maximum({}, {})",
} | {sign: f"(1.0 * ({{}} {sign} {{}}))" for sign in COMPARISONS}


class Python(Procedure):
    language = "Python"
    reserved = frozenset([*keyword.kwlist, *_USED.split()])
    library, functions = "np.", _FUNCTIONS
    constant = variable = "{name} = {value}"
    increase = "{name} = {name} + {value}"  # Not in place, as the shape may grow.
    give_back = "return {value}"
    loop = ("for {name} in range({count}):",)
    date_meaning = "a date, or days since {origin}"

    def source(self) -> str:
        body, inputs = self.body(), self.curve.inputs
        imports = ["import math", ""] * self.calls("erf") + ["import numpy as np"]
        if any(x.origin and x.origin.zone for x in inputs):
            imports = ["from datetime import datetime", "from zoneinfo import ZoneInfo", "", *imports]
        tables = [
            f"{table.name} = np.array({nested_list(table.values, '[]', repr)})" for table in self.tables
        ]
        start = [line for x in inputs for line in _conversion(x)]
        inside = indented([*self.notes(), *tables, *start, *body])
        return "\n".join(
            [*imports, "", "", f"def {self.name}({', '.join(x.variable for x in inputs)}):", *inside, ""]
        )

    def statement(self, template: str, name: str, node: Node) -> str:
        value = self.text(node)
        if "\n" in value:
            value = f"(\n{INDENT}{value}\n)"
        return template.format(name=name, value=value)

    def comment(self, text: str) -> list[str]:
        return [f"# {line}" for line in comment_lines(text)]

    def element(self, table: str, place: list[str]) -> str:
        return f"{table}[{', '.join(place)}]"

    def search(self, cell: Cell, x: str) -> list[str]:
        return [f'{cell.name} = np.searchsorted({self.table(cell.edges)}, {x}, side="right")']

    def match(self, choice: Level, x: str) -> list[str]:
        levels = self.table(choice.levels)
        if choice.open:
            return [
                f"{choice.name} = dict(zip({levels}.tolist(), range({choice.count - 1})))",
                f"{choice.name} = np.vectorize({choice.name}.get, otypes=[int])({x}, -1)  # The last is any other.",
            ]
        return [f"{choice.name} = np.vectorize({levels}.tolist().index, otypes=[int])({x})  # Or ValueError."]


def _conversion(x: Argument) -> list[str]:
    name, origin = x.variable, x.origin
    as_array = f"{name} = np.asarray({name}, dtype={'str' if x.is_text else 'float'})"
    if origin is None:
        return [as_array]
    if origin.zone is None:
        days = [
            f'{name} = np.asarray({name}, dtype="datetime64[us]") - np.datetime64({origin.day!r})',
            f'{name} = {name} / np.timedelta64(1, "D")',
        ]
    else:
        fixed = origin.zone.startswith(("+", "-"))
        zone = f'datetime.strptime({origin.zone!r}, "%z").tzinfo' if fixed else f"ZoneInfo({origin.zone!r})"
        days = [
            f"dates = map(datetime.fromisoformat, np.asarray({name}).astype(str).flat)",
            f"dates = [_.replace(tzinfo=_.tzinfo or {zone}).timestamp() for _ in dates]",
            f"{name} = (np.reshape(dates, np.shape({name})) - {origin.timestamp()}) / 86400",
        ]
    if origin.clock:
        dated = f'_ if "-" in _ else "{origin.day}T" + "0" * (_[1] == ":") + _'
        days.insert(0, f"{name} = np.vectorize(lambda _: {dated})(np.asarray({name}).astype(str))")
        days += [f"{name} = {name} + ({name} < {origin.dawn()!r})"] if origin.log else []
    return [f'if np.asarray({name}).dtype.kind not in "fiu":', *indented(days), as_array]
