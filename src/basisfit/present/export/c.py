"""C99, with nothing but the standard headers."""

import math
import re
from typing import ClassVar

import numpy as np

from basisfit.core.tree import Array, Cell, Level
from basisfit.data.expression import COMPARISONS
from basisfit.errors import BasisfitError, warn
from basisfit.present.arithmetic.infix import ATOM, Printed
from basisfit.present.arithmetic.rounding import error_bounds
from basisfit.present.export.procedure import Procedure, comment_lines, indented, nested_list, rounded_up

_KEYWORDS = """
    alignas alignof and asm auto bool break case catch char class const constexpr continue default delete do
    double else enum explicit export extern false float for friend goto if inline int long mutable namespace new
    not nullptr operator or private protected public register restrict return short signed sizeof static
    static_assert struct switch template this thread_local throw true try typedef typeof union unsigned using
    virtual void volatile while xor
"""
_LIBRARY = """
    predict copysign cos exp fabs fmod log log10 pow sin sqrt strcmp errno linux unix i386 math_errhandling
    atan erf fmax fmin log1p log2 tan tanh INFINITY NAN NULL MAXFLOAT HUGE stride
"""
_MATHEMATICS = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs fdim floor fma
    fmax fmin fmod frexp hypot ilogb ldexp lgamma log log10 log1p log2 logb lrint lround modf nan nearbyint
    nextafter pow remainder remquo rint round scalbn sin sinh sqrt tan tanh tgamma trunc
"""
#: With more cells than this, x is found among them by halving.
MOST_SCANNED = 16
_FUNCTIONS = {
    "abs": "fabs({})",
    "^": "pow({}, {})",
    "clip": "(fabs({0}) > {1} ? copysign({1}, {0}) : {0})",
    "mod": "fmod(fmod({0}, {1}) + {1}, {1})",
    "min": "fmin({}, {})",
    "max": "fmax({}, {})",
} | {sign: f"(double)({{}} {sign} {{}})" for sign in COMPARISONS}


class C(Procedure):
    language = "C"
    reserved = frozenset((_KEYWORDS + _LIBRARY).split())
    defined_elsewhere = frozenset(
        ["main", "abs", *(f + end for f in _MATHEMATICS.split() for end in ("", "f", "l"))]
    )
    real: ClassVar[str] = "double"
    library, functions = "", _FUNCTIONS
    constant = "const double {name} = {value};"
    variable = "double {name} = {value};"
    increase = "{name} += {value};"
    give_back = "return {value};"
    loop = ("for (int {name} = 0; {name} < {count}; {name}++) {{", "}}")

    def source(self) -> str:
        body, inputs = self.body(), self.curve.inputs
        idle = [f"(void){x.variable};" for x in inputs if x not in self.defined]
        tables = [self._declaration(table) for table in self.tables]
        parameters = [
            f"const char *{x.variable}" if x.is_text else f"{self.real} {x.variable}" for x in inputs
        ]
        separator = ", " if sum(map(len, parameters)) < 70 else ",\n" + " " * len(f"{self.real} {self.name}(")
        headers = ["#include <math.h>"] + ["#include <string.h>"] * any(x.is_text for x in inputs)
        signature = f"{self.real} {self.name}({separator.join(parameters) or 'void'})"
        inside = indented([*tables, *[""] * bool(tables), *idle, *body])
        return "\n".join([*headers, "", *self.notes(), signature, "{", *inside, "}", ""])

    def comment(self, text: str) -> list[str]:
        # A space breaks up whatever could open or close a comment, or be a trigraph.
        return [
            f"/* {line} */" for line in comment_lines(re.sub(r"(/(?=\*)|\*(?=/)|\?(?=\?))", r"\1 ", text))
        ]

    def search(self, cell: Cell, x: str) -> list[str]:
        i, edges = cell.name, self.table(cell.edges)
        if cell.count <= MOST_SCANNED:
            return [f"int {i} = 0;", f"while ({i} < {cell.count - 1} && {x} >= {edges}[{i}]) {i}++;"]
        return [
            f"int {i} = 0;",
            f"for (int stride = {1 << (cell.count - 1).bit_length() - 1}; stride > 0; stride /= 2) {{",
            f"    if ({i} + stride < {cell.count} && {x} >= {edges}[{i} + stride - 1]) {i} += stride;",
            "}",
        ]

    def match(self, choice: Level, x: str) -> list[str]:
        i, level = choice.name, f"{self.table(choice.levels)}[{choice.name}]"
        differs = f"strcmp({x}, {level}) != 0" if choice.levels.values.dtype == object else f"{x} != {level}"
        search = [f"int {i} = 0;", f"while ({i} < {len(choice.levels.values)} && {differs}) {i}++;"]
        return search if choice.open else [*search, f"if ({i} == {choice.count}) return NAN;"]

    def _declaration(self, table: Array) -> str:
        shape = "".join(f"[{length}]" for length in table.values.shape)
        if table.values.dtype == object:
            return (
                f"static const char *const {table.name}{shape} = {nested_list(table.values, '{}', _string)};"
            )
        values = nested_list(table.values, "{}", lambda value: self.number(value)[0])
        return f"static const {self.real} {table.name}{shape} = {values};"


class SingleC(C):
    """In float alone, for processors on which double arithmetic is slow or absent."""

    reserved = C.reserved | {name + "f" for name in _MATHEMATICS.split()}
    real, most_cancellation = "float", 4.0
    constant = "const float {name} = {value};"
    variable = "float {name} = {value};"

    def number(self, value: float) -> Printed:
        with np.errstate(over="ignore"):
            return f"{np.float32(value + 0.0)!s}f", ATOM

    def template(self, function: str, operands: int) -> str:
        return re.sub(r"(\w)\(", r"\1f(", super().template(function, operands)).replace("double", "float")

    def accuracy(self) -> list[str]:
        largest, approximation = self.estimate.largest(), self.estimate.facts.approximation
        rounding, total = error_bounds(self.estimate, self.curve, self.scale, np.nan_to_num(largest))
        if not math.isfinite(rounding):
            raise BasisfitError(
                "this fit has numbers beyond what float32 can hold or tell apart. Change the units or the origin of "
                "its columns and fit again, or leave out dtype=."
            )
        if math.isnan(largest):
            return [f"Rounding to float moves the curve by {rounded_up(rounding)} at most."]
        if approximation and approximation.tol and total > approximation.tol and not self.scale.steps:
            way_out = "Fit with a smaller tol" if rounding < approximation.tol else "Leave out dtype="
            warn(
                f"in float32 the error may reach {rounded_up(total)}, which is above tol={approximation.tol:g}, since "
                f"rounding adds up to {rounded_up(rounding)}. {way_out}."
            )
        return [f"Largest error {self.checked_where()}, rounding included: {rounded_up(total)}"]


def _string(text: str) -> str:
    """UTF-8, with an octal escape for any byte that could mean something to the compiler."""
    data = text.encode(errors="surrogatepass")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'
