"""JavaScript, for the report. Users' text appears only in strings that are safe inside a script element."""

import json
from typing import Any

from basisfit.core.tree import Cell, Level
from basisfit.data.dates import Origin
from basisfit.data.expression import COMPARISONS
from basisfit.present.arithmetic.arguments import Argument
from basisfit.present.export.procedure import Procedure, indented, nested_list

_RESERVED = """
    arguments await break case catch class const continue debugger default delete do else enum eval export extends
    false finally for function if implements import in instanceof interface let new null package private protected
    public return static super switch this throw true try typeof undefined var void while with yield
    predict days Array Date Infinity Intl Math NaN Number String
"""
_FUNCTIONS = {
    "^": "Math.pow({}, {})",
    "clip": "Math.min(Math.max({0}, -{1}), {1})",
    "fmod": "(({}) % {})",
    "mod": "((({0}) % {1} + {1}) % {1})",
    # JavaScript has no erf. This is its series of positive terms (Abramowitz and Stegun 7.1.6), by Horner's rule.
    "erf": "((z) => Math.abs(z) > 6 ? Math.sign(z) : 2 / Math.sqrt(Math.PI) * z * Math.exp(-z * z)"
    " * [...Array(120).keys()].reduceRight((sum, k) => 1 + sum * 2 * z * z / (2 * k + 3), 1))({})",
} | {sign: f"Number({{}} {sign} {{}})" for sign in COMPARISONS}

#: Days from `start` to a number of days, a Date or ISO text. Text with no offset is read on the zone's clocks.
_DAYS = r"""const days = (when, start, zone) => {
    if (typeof when === "number") return when;
    if (typeof when !== "string") return (when / 1000 - start) / 86400;
    const text = when.trim().replace(" ", "T");
    if (/T.*[Z+-]/.test(text)) return (Date.parse(text) / 1000 - start) / 86400;
    const clock = Date.parse(text + (text.includes("T") ? "Z" : "T00:00Z")) / 1000;
    const ahead = (moment) => {
        if (typeof zone === "number" || Number.isNaN(moment)) return Number(zone);
        const shown = new Date(moment * 1000).toLocaleString("sv-SE", { timeZone: zone });
        return Date.parse(shown.replace(" ", "T") + "Z") / 1000 - Math.floor(moment);
    };
    return (clock - ahead(clock - ahead(clock)) - start) / 86400;
};"""


class JavaScript(Procedure):
    """A label is its level's text, and a date is ISO text, a Date or a number of days."""

    language = "JavaScript"
    reserved = frozenset(_RESERVED.split())
    library, functions = "Math.", _FUNCTIONS
    constant = "const {name} = {value};"
    variable = "let {name} = {value};"
    increase = "{name} += {value};"
    give_back = "return {value};"
    loop = ("for (let {name} = 0; {name} < {count}; {name}++) {{", "}}")

    def source(self) -> str:
        body, inputs = self.body(), self.curve.inputs
        tables = [f"const {table.name} = {nested_list(table.values, '[]', _item)};" for table in self.tables]
        helpers = [_DAYS] * any(x.origin is not None for x in inputs)
        start = [line for x in inputs for line in _conversion(x)]
        inside = indented([*helpers, *tables, *start, *body])
        return "\n".join(
            [f"function {self.name}({', '.join(x.variable for x in inputs)}) {{", *inside, "}", ""]
        )

    def comment(self, text: str) -> list[str]:
        return []

    def search(self, cell: Cell, x: str) -> list[str]:
        i = cell.name
        return [f"let {i} = 0;", f"while ({x} >= {self.table(cell.edges)}[{i}]) {i}++;"]

    def match(self, choice: Level, x: str) -> list[str]:
        i, found = choice.name, f"{self.table(choice.levels)}.indexOf({x})"
        if choice.open:
            return [f"const {i} = ({found} + {choice.count}) % {choice.count};"]
        return [f"const {i} = {found};", f"if (0 > {i}) return NaN;"]


def _conversion(x: Argument) -> list[str]:
    name, origin = x.variable, x.origin
    if origin is None:
        return [f"{name} = {'String' if x.is_text else 'Number'}({name});"]
    zone: Any = origin.zone
    if zone is None or zone.startswith(("+", "-")):
        zone = Origin(origin.day).timestamp() - origin.timestamp()
    days = f"{name} = days({name}, {origin.timestamp()}, {_item(zone)});"
    if not origin.clock:
        return [days]
    dated = rf'{name} = "{origin.day}T" + {name}.trim().replace(/^\d:/, "0$&");'
    next_day = [f"if ({origin.dawn()!r} > {name}) {name} += 1;"] if origin.log else []
    return [rf"if (/^\s*\d+:/.test({name})) {{", *indented([dated, days, *next_day]), "}", days]


def _item(value: Any) -> str:
    return json.dumps(value).replace("<", r"\u003c").replace(">", r"\u003e").replace("&", r"\u0026")
