"""One spreadsheet formula, in functions that Excel has had since 2007. The inputs are in A2, B2, …."""

import itertools
from collections.abc import Iterable
from decimal import Decimal

import numpy as np

from basisfit.core import tree
from basisfit.core.arrays import Vector
from basisfit.core.tree import Branch, Cell, Element, Index, Level, Named, Node, Position, Total
from basisfit.data.columns import Times
from basisfit.data.dates import Origin
from basisfit.errors import BasisfitError
from basisfit.present.arithmetic.arguments import Argument, undone
from basisfit.present.arithmetic.infix import ATOM, POWER, SUM, Infix, Printed
from basisfit.present.arithmetic.stable import StableSum
from basisfit.result.estimate import Estimate
from basisfit.result.scale import Scale

MOST_CHARACTERS = 8_192
MOST_DEPTH = 64
MOST_STRING = 255
#: Levels are tested this many at a time, to stay within the depth.
LEVELS_IN_A_CHAIN = 20
#: Dates count days from here, from March 1900 on.
EPOCH = np.datetime64("1899-12-30")

#: Stands for the formula's left side.
_LEFT = Argument("")
_FUNCTIONS = {"log": "LN", "fmod": "MOD"}
_TEMPLATES = {sign: f"IF({{}}{sign}{{}},1,0)" for sign in ("<", "<=", ">", ">=")} | {
    "==": "IF({}={},1,0)",
    "!=": "IF({}<>{},1,0)",
    "clip": "MEDIAN({0},-{1},{1})",
    "erf": "(SIGN({0})*ERF(ABS({0})))",  # Excel 2007 refuses a negative argument.
    "log1p": "LN(1+{})",
    "log2": "LOG({},2)",
}
_WAY_OUT = "Use a smaller model (a lower degree, a smaller k or fewer centres), or export to python or c."
_TOO_LONG = (
    f"this fit needs more than the {MOST_CHARACTERS:,} characters that Excel allows a formula. {_WAY_OUT}"
)


class Excel(Infix):
    """A formula has no variables, so each index is settled by IF, and each sum by SUMPRODUCT."""

    space = ""

    def __init__(self, estimate: Estimate, scale: Scale) -> None:
        self.estimate, self.scale = estimate, scale
        self.curve = StableSum(estimate, (), MOST_CHARACTERS, _TOO_LONG)
        self._inputs = {x: self._input(x, cell_of(i)) for i, x in enumerate(self.curve.inputs)}

    def source(self) -> str:
        parts = [self._settled(node) for _, node in self.curve.parts]
        if self.curve.constant or not parts:
            parts.insert(0, self.text(self.curve.constant))
        self._inputs[_LEFT] = parts[0] + "".join(p if p[0] == "-" else f"+{p}" for p in parts[1:]), SUM
        formula = _within_length("=" + self.text(undone(self.scale, _LEFT)))
        outside_strings = "".join(formula.split('"')[::2])
        depths = itertools.accumulate((c == "(") - (c == ")") for c in outside_strings)
        if max(depths) > MOST_DEPTH:
            raise BasisfitError(
                f"this fit nests deeper than the {MOST_DEPTH} levels that Excel allows. {_WAY_OUT}"
            )
        return formula

    def _settled(self, node: Node) -> str:
        """With a test for each cell and level that the node depends on."""
        for index in tree.indices_of(node):
            cases = [self._settled(tree.fixed(node, {index: value})) for value in range(index.count)]
            if isinstance(index, Cell):
                return _within_length(self._by_halves(self.text(index.x), index.edges.values, cases))
            assert isinstance(index, Level)
            return _within_length(self._by_level(index, cases))
        return self.text(node)

    def _by_halves(self, x: str, edges: Vector, cases: list[str]) -> str:
        if len(cases) == 1:
            return cases[0]
        half = len(cases) // 2
        below = self._by_halves(x, edges[: half - 1], cases[:half])
        above = self._by_halves(x, edges[half:], cases[half:])
        return f"IF({x}<{self.text(float(edges[half - 1]))},{below},{above})"

    def _by_level(self, choice: Level, cases: list[str]) -> str:
        x = self.text(choice.x)
        tests = [self._is_level(x, level) for level in choice.levels.values.tolist()]
        pairs = [f"IF({test},{case}," for test, case in zip(tests, cases, strict=False)]
        text = ""
        for start in range(0, len(pairs), LEVELS_IN_A_CHAIN):
            chain = pairs[start : start + LEVELS_IN_A_CHAIN]
            last = choice.open and start + LEVELS_IN_A_CHAIN >= len(pairs)
            chained = "".join(chain) + (cases[-1] if last else "NA()") + ")" * len(chain)
            text = f"IFERROR({text},{chained})" if text else chained
        return text

    def _is_level(self, x: str, level: str | float) -> str:
        if not isinstance(level, str):
            return f"{x}={self.text(Position(level))}"
        exact = f"EXACT({x},{_string(level)})"  # Plain = ignores case.
        return f"IF(ISLOGICAL({x}),{x}={level.upper()},{exact})" if level in ("True", "False") else exact

    def _input(self, x: Argument, cell: str) -> Printed:
        if (origin := x.origin) is None:
            return cell, ATOM
        if origin.clock:  # A time without a date is a fraction of a day.
            dawn = origin.dawn()
            return (cell, ATOM) if dawn is None else (f"{cell}+({cell}<{dawn:.15f})", SUM)
        serial = int((np.datetime64(origin.day) - EPOCH).astype(int))
        changes = self._clock_changes(cell, x.name, origin) if origin.zone else ""
        return f"{cell}{-serial:+}{changes}", SUM

    def _clock_changes(self, cell: str, name: str, origin: Origin) -> str:
        """A cell shows the zone's clocks. This undoes their changes, from a year before the data to ten after."""
        ranges = [self.estimate.facts.ranges[x.text] for x in self.estimate.recipe.numbers if x.name == name]
        last = int(max((high for _, high in ranges), default=3653))

        def slips(clocks: Vector) -> Vector:
            """Elapsed time less what the clocks suggest, in quarters of an hour."""
            suggested = (clocks - np.datetime64(origin.day)) / np.timedelta64(1, "D")
            return np.rint(96 * (origin.days(Times(clocks)) - suggested)).astype(int)

        days = np.datetime64(origin.day, "s") + np.arange(-366, last + 3653).astype("m8[D]")
        moments, values = [-1e9], [slips(days[:1])[0]]
        for day in days[np.flatnonzero(np.diff(slips(days)))]:
            quarters = day + np.arange(97) * np.timedelta64(15, "m")
            found = slips(quarters)
            moments.append(
                round((quarters[(found != found[0]).argmax()] - EPOCH) / np.timedelta64(1, "D") - 1e-6, 6)
            )
            values.append(found[-1])
        return f"+LOOKUP({cell},{_array(moments)},{_array(values)})/96" if any(values) else ""

    def number(self, value: float) -> Printed:
        text = _number(value)
        rest = float(Decimal(value) - Decimal(text))
        if isinstance(value, Position) and float(text) != value:  # Excel reads 15 digits.
            return f"{text}{rest:+.2G}", SUM
        return text, ATOM

    def function(self, name: str, operands: tuple[Node, ...]) -> Printed:
        if name == "^":  # In brackets, since Excel reads -a^2 as (-a)^2.
            return f"({self.text(operands[0], ATOM)}^{self.text(operands[1], ATOM)})", POWER
        if name in ("min", "max") and any(isinstance(each, Element) for each in tree.walk(operands)):
            # MIN and MAX would make one number of a whole array.
            a, b = (self.text(each, ATOM) for each in operands)
            below, above = (a, b) if name == "min" else (b, a)
            return f"(({a}<{b})*{below}+({a}>={b})*{above})", ATOM
        if name in _TEMPLATES:
            return _TEMPLATES[name].format(*map(self.text, operands)), ATOM
        return f"{_FUNCTIONS.get(name, name.upper())}({','.join(map(self.text, operands))})", ATOM

    def other(self, node: Branch) -> Printed:
        match node:
            case Argument():
                return self._inputs[node]
            case Named(_, value):
                return self.printed(value)
            case Element():
                return _array(node.possible), ATOM
            case Index(_, count):
                return _array(range(count)), ATOM
        assert isinstance(node, Total)
        if not any(isinstance(each, Total) for each in tree.walk([node.body])):
            return _within_length(f"SUMPRODUCT({self.text(node.body)})"), ATOM
        parts = [tree.fixed(node.body, {node.counter: value}) for value in range(node.counter.count)]
        return _within_length(self.text(tree.add(*parts))), SUM


def _within_length(text: str) -> str:
    if len(text.encode("utf-16-le", "surrogatepass")) > 2 * MOST_CHARACTERS:
        raise BasisfitError(_TOO_LONG)
    return text


def _number(value: float) -> str:
    return f"{value if abs(value) > 1e-307 else 0:.15G}"


def _array(values: Iterable[float]) -> str:
    return "{" + ",".join(map(_number, values)) + "}"


def _string(text: str) -> str:
    """Control characters are spelled out, so that the formula stays one line."""
    parts = []
    for printable, characters in itertools.groupby(text, lambda c: c >= " " and c != "\x7f"):
        run = "".join(characters)
        if printable:
            pieces = (run[start : start + MOST_STRING // 2] for start in range(0, len(run), MOST_STRING // 2))
            parts += ['"' + piece.replace('"', '""') + '"' for piece in pieces]
        else:
            parts += [f"CHAR({ord(c)})" for c in run]
    return "&".join(parts) or '""'


def cell_of(position: int) -> str:
    """Where a formula expects the input at this position."""
    return f"{_letters(position)}2"


def _letters(position: int) -> str:
    """A, B, …, Z, AA, …."""
    rest, last = divmod(position, 26)
    return (_letters(rest - 1) if rest else "") + chr(ord("A") + last)
