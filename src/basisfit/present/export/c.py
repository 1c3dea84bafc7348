"""C99, with nothing but the standard headers."""

import re

from basisfit.core.tree import Array, Cell, Level
from basisfit.data.expression import COMPARISONS
from basisfit.present.export.procedure import Procedure, indented, literal, wrapped

_KEYWORDS = """
    alignas alignof and asm auto bool break case catch char class const constexpr continue default delete do
    double else enum explicit export extern false float for friend goto if inline int long mutable namespace new
    not nullptr operator or private protected public register restrict return short signed sizeof static
    static_assert struct switch template this thread_local throw true try typedef typeof union unsigned using
    virtual void volatile while xor
"""
_LIBRARY = """
    predict copysign cos exp fabs fmod log log10 pow sin sqrt strcmp errno linux unix i386 math_errhandling
    atan erf fmax fmin log1p log2 tan tanh INFINITY NAN NULL MAXFLOAT HUGE
"""
_FUNCTIONS = {
    "abs": "fabs({})",
    "^": "pow({}, {})",
    "clip": "(fabs({0}) > {1} ? copysign({1}, {0}) : {0})",
    "fmod": "fmod({}, {})",
    "mod": "fmod(fmod({0}, {1}) + {1}, {1})",
    "min": "fmin({}, {})",
    "max": "fmax({}, {})",
} | {sign: f"(double)({{}} {sign} {{}})" for sign in COMPARISONS}


class C(Procedure):
    language = "C"
    reserved = frozenset((_KEYWORDS + _LIBRARY).split())
    library, functions = "", _FUNCTIONS
    constant = "const double {name} = {value};"
    variable = "double {name} = {value};"
    increase = "{name} += {value};"
    give_back = "return {value};"
    loop = ("for (int {name} = 0; {name} < {count}; {name}++) {{", "}}")

    def source(self) -> str:
        body, inputs = self.body(), self.curve.inputs
        idle = [f"(void){x.variable};" for x in inputs if x not in self.defined]
        tables = [_declaration(table) for table in self.tables]
        parameters = [f"const char *{x.variable}" if x.is_text else f"double {x.variable}" for x in inputs]
        separator = ", " if sum(map(len, parameters)) < 70 else ",\n" + " " * len("double predict(")
        headers = ["#include <math.h>"] + ["#include <string.h>"] * any(x.is_text for x in inputs)
        signature = f"double predict({separator.join(parameters) or 'void'})"
        inside = indented([*tables, *[""] * bool(tables), *idle, *body])
        return "\n".join([*headers, "", *self.notes(), signature, "{", *inside, "}", ""])

    def comment(self, text: str) -> list[str]:
        # A space breaks up whatever could open or close a comment, or be a trigraph.
        return [f"/* {line} */" for line in wrapped(re.sub(r"(/(?=\*)|\*(?=/)|\?(?=\?))", r"\1 ", text))]

    def search(self, cell: Cell, x: str) -> list[str]:
        i = cell.name
        return [
            f"int {i} = 0;",
            f"while ({i} < {cell.count - 1} && {x} >= {self.table(cell.edges)}[{i}]) {i}++;",
        ]

    def match(self, choice: Level, x: str) -> list[str]:
        i, level = choice.name, f"{self.table(choice.levels)}[{choice.name}]"
        differs = f"strcmp({x}, {level}) != 0" if choice.levels.values.dtype == object else f"{x} != {level}"
        return [
            f"int {i} = 0;",
            f"while ({i} < {choice.count} && {differs}) {i}++;",
            f"if ({i} == {choice.count}) return NAN;",
        ]


def _declaration(table: Array) -> str:
    shape = "".join(f"[{length}]" for length in table.values.shape)
    if table.values.dtype == object:
        return f"static const char *const {table.name}{shape} = {literal(table.values, '{}', _string)};"
    return f"static const double {table.name}{shape} = {literal(table.values, '{}', repr)};"


def _string(text: str) -> str:
    """UTF-8, with an octal escape for any byte that could mean something to the compiler."""
    data = text.encode(errors="surrogatepass")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'
