"""Model text to terms, by a small grammar. Nothing in the text is ever run as Python.

formula    = [arithmetic "~"] sum | [arithmetic] "=" summand {("+" | "-") summand}
summand    = basis "(" arguments ")" | arithmetic, in which a name may have a level: name "[" column "]"
sum        = ["-"] product {("+" | "-") product}
product    = cross {"*" cross}
cross      = term {":" term}
term       = "0" | "1" | "." | "(" sum ")" | basis "(" arguments ")" | column or function ["^" power]
argument   = [name "="] (string | list | basis | arithmetic)
"""

import inspect
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from basisfit.basis.parametric.equation import Equation
from basisfit.basis.polynomial import Line
from basisfit.core.keywords import no_option
from basisfit.data.expression import COMPARISONS, DOT, EXTREMES, FUNCTIONS, NAME, Expression
from basisfit.errors import BasisfitError
from basisfit.model.terms import MOST_NESTING, Model
from basisfit.model.vocabulary import VOCABULARY

MOST_CHARACTERS = 200_000
MOST_SUMMANDS = 120

_TOKEN = re.compile(
    rf"""\s*(?:
    (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?) | (?P<name>{NAME}) | `(?P<quoted>(?:[^`]|``)*)`
    | (?P<string>"[^"]*"|'[^']*') | (?P<symbol>\*\*|[<>=!]=|[-+*/^:~=<>,.()\[\]]) | (?P<stray>\S))""",
    re.VERBOSE,
)
#: What people who come from other tools write.
_ELSEWHERE = {
    **dict.fromkeys(["s", "bs", "ns", "cr", "lo"], "spline(x)"),
    **dict.fromkeys(["te", "ti"], "spline(x) * spline(z)"),
    **dict.fromkeys(["C", "as.factor"], "factor(g)"),
    "ln": "log(x)",
    "np.log": "log(x)",
    "arctan": "atan(x)",
}


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


@lru_cache(maxsize=128)
def parse(text: str) -> tuple[Expression | None, Model]:
    """The left side, if there is one, and the right."""
    parser = _Parser(text)
    response, sign = None, parser.relation()
    if sign and not parser.take(sign):
        response = parser.column(parser.arithmetic())
        parser.expect(sign)
    model = parser.equation() if sign == "=" else parser.sum()
    parser.finish()
    return response, model


def parse_column(text: str) -> Expression:
    """A computed column, such as log(x)."""
    parser = _Parser(text)
    expression = parser.column(parser.arithmetic())
    parser.finish()
    return expression


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise BasisfitError(
                f"the model text has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. "
                "`.` stands for all the other columns."
            )
        self.text, self.position, self.depth = text, 0, 0
        self.tokens = [
            _Token(kind, "^" if match[kind] == "**" and kind == "symbol" else match[kind], match.start(kind))
            for match in _TOKEN.finditer(text.rstrip())
            if (kind := match.lastgroup)
        ]
        self.tokens += [_Token("end", "", len(text))] * 2
        #: In an equation, the column in square brackets after each name, or None.
        self.levels: dict[str, set[str | None]] | None = None

    def relation(self) -> str:
        """What joins the two sides: "~", "=" outside any brackets, or nothing."""
        depth, found = 0, ""
        for text in (token.text for token in self.tokens if token.kind == "symbol"):
            depth += (text == "(") - (text == ")")
            found = text if text == "~" or (text == "=" and not depth and not found) else found
        return found

    # Equations

    def equation(self) -> Model:
        """Bases may be added to it, and the rest is one expression."""
        self.levels, terms, parts, sign = {}, [], [], self.take("+", "-") or "+"
        while sign:
            if sign == "+" and self.at_basis():
                levels, self.levels = self.levels, None
                terms.append(self.chain("*", lambda: self.chain(":", self.term)))
                self.levels = levels
            else:
                part = self.operations(("*", "/"), self.signed)
                parts.append(part if sign == "+" else -part)
                if len(parts) > MOST_SUMMANDS:
                    self.fail(f"it has more than {MOST_SUMMANDS} summands, which is the limit")
            sign = self.take("+", "-")
        if self.next.kind == "symbol" and self.next.text in COMPARISONS:
            self.fail("put a comparison in brackets, as in a * (x > 3)")
        if not parts:
            return Model.joined("+", terms)
        indexed = {name: columns for name, columns in self.levels.items() if columns != {None}}
        if len(by := set[str | None]().union(*indexed.values())) > 1:
            self.fail(
                "write a parameter that differs by level as a[g] everywhere, and use one factor for all"
            )
        factor = next((Expression.column(name) for name in by if name is not None), None)
        right = Equation((), right=sum(parts[1:], parts[0]), by=factor, indexed=tuple(indexed))
        return Model.joined("+", [right, *terms])

    def level(self, name: str) -> None:
        if self.levels is not None:
            column = None
            if self.take("["):
                if self.next.kind not in ("name", "quoted"):
                    self.fail("the name of a factor should come here, as in a[g]")
                column, self.position = self.next.text.replace("``", "`"), self.position + 1
                self.expect("]")
            self.levels.setdefault(name, set()).add(column)

    # Terms

    def sum(self) -> Model:
        operands, sign = [], self.take("+", "-") or "+"
        while sign:
            operand = self.chain("*", lambda: self.chain(":", self.term))
            operands.append(operand if sign == "+" else Model("without", (operand,)))
            sign = self.take("+", "-")
        return Model.joined("+", operands)

    def chain(self, symbol: str, read: Callable[[], Model]) -> Model:
        operands = [read()]
        while self.take(symbol):
            operands.append(read())
        return Model.joined(symbol, operands)

    def term(self) -> Model:
        token = self.next
        if token.kind == "number":
            if token.text not in ("0", "1") or self.after[:2] in (("symbol", "*"), ("symbol", "/")):
                self.fail(
                    "a term is a column or a basis, and the fit finds its coefficient. Put arithmetic in I()"
                )
            self.position += 1
            return Model(token.text)
        if self.take("."):
            return Model.of(Line((DOT,)))
        if self.take("("):
            with self.nested():
                model = self.sum()
            self.expect(")")
            if self.next[:2] == ("symbol", "^"):
                self.fail("for a power of a sum write I((a + b)^2); for all products write poly(a, b, 2)")
            return model
        return self.basis() if self.at_basis() else Model.of(Line((self.column(self.power()),)))

    def at_basis(self) -> bool:
        return self.next.kind == "name" and self.next.text in VOCABULARY and self.after[:2] == ("symbol", "(")

    def basis(self) -> Model:
        name, arguments, options = self.next.text, [], {}
        function = VOCABULARY[name]
        known = [p.name for p in inspect.signature(function).parameters.values() if p.kind is p.KEYWORD_ONLY]
        self.position += 2
        for _ in self.items(")"):
            if self.next.kind == "name" and self.after[:2] == ("symbol", "="):
                option = self.next.text
                if option in options:
                    self.fail(f"{option}= is given twice")
                if option not in known:
                    self.fail(no_option(name, option, known))
                self.position += 2
                options[option] = self.argument(constants=option != "by")
            else:
                arguments.append(self.argument(constants=False))
        return function(*arguments, **options)

    def argument(self, constants: bool) -> Any:
        token = self.next
        if token.kind == "string":
            self.position += 1
            return token.text[1:-1]
        if self.at_basis():
            return self.basis()
        if self.take("."):
            return DOT
        if bracket := self.take("[") or (constants and self.at_pair() and self.take("(")):
            return [self.argument(constants) for _ in self.items("]" if bracket == "[" else ")")]
        expression = self.arithmetic()
        if not expression.columns or (constants and expression.columns == ("pi",)):
            return float(expression.evaluate({"pi": math.pi}))
        if constants and expression.operation == "column":
            # A word that was left unquoted, as in period=auto.
            return None if expression.name == "None" else expression.name
        return expression

    def at_pair(self) -> bool:
        """Whether a bracket opens here that holds a comma, and so a list rather than arithmetic."""
        depth = 0
        for index in range(self.position, len(self.tokens)):
            kind, text, _ = self.tokens[index]
            depth += (kind == "symbol") * ((text == "(") - (text == ")"))
            if depth <= 0 or (kind, text) == ("symbol", ","):
                break
        return depth == 1

    def items(self, closing: str) -> Iterator[None]:
        """Yields before each item of a list that runs to the closing bracket."""
        with self.nested():
            while not self.take(closing):
                yield
                if not self.take(","):
                    self.expect(closing)
                    break

    # Computed columns

    def arithmetic(self) -> Expression:
        """As in mathematics, 1 < x < 3 holds where both comparisons do."""
        left, found = self.summation(), []
        while symbol := self.take(*COMPARISONS):
            found.append(Expression(symbol, (left, left := self.summation())))
        return Expression("*", tuple(found)) if len(found) > 1 else found[0] if found else left

    def summation(self) -> Expression:
        return self.operations(("+", "-"), lambda: self.operations(("*", "/"), self.signed))

    def operations(self, symbols: tuple[str, str], read: Callable[[], Expression]) -> Expression:
        """A run of one operator makes one node, so that a long sum is not a deep tree."""
        operands, symbol, depth = [read()], "", self.depth
        while following := self.take(*symbols):
            if symbol and following != symbol:
                operands = [Expression(symbol, tuple(operands))]
                self.descend()
            symbol = following
            operands.append(read())
        self.depth = depth
        return Expression(symbol, tuple(operands)) if symbol else operands[0]

    def signed(self) -> Expression:
        if sign := self.take("-", "+"):
            with self.nested():
                return Expression("negate", (self.signed(),)) if sign == "-" else self.signed()
        return self.power()

    def power(self) -> Expression:
        base = self.atom()
        if not self.take("^"):
            return base
        with self.nested():
            return Expression("^", (base, self.signed()))

    def atom(self) -> Expression:
        kind, text, _ = self.next
        if kind == "number":
            if not math.isfinite(float(text)):
                self.fail("this number is too large")
            self.position += 1
            return Expression("number", value=float(text))
        if kind == "name" and self.after[:2] == ("symbol", "("):
            if text in EXTREMES:
                self.position += 2
                operands = tuple([self.arithmetic() for _ in self.items(")")])
                if len(operands) < 2:
                    self.fail(f"{text} compares two or more values in each row, as in {text}(x, 0)")
                return Expression(text, operands)
            if text != "I" and text not in FUNCTIONS:
                self.fail(_unknown_function(text))
            self.position += 1
            inner = self.atom()
            return inner if text == "I" else Expression(text, (inner,))
        if kind in ("name", "quoted"):
            self.position += 1
            self.level(name := text.replace("``", "`"))
            return Expression.column(name)
        if not self.take("("):
            self.fail("a column or a term should come here")
        with self.nested():
            inner = self.arithmetic()
        self.expect(")")
        return inner

    def column(self, expression: Expression) -> Expression:
        if not expression.columns:
            self.fail(f"{expression} names no column")
        return expression

    # Tokens

    @property
    def next(self) -> _Token:
        return self.tokens[self.position]

    @property
    def after(self) -> _Token:
        return self.tokens[self.position + 1]

    def take(self, *symbols: str) -> str:
        """Step over the next token if it is one of these symbols, and return it."""
        kind, text, _ = self.next
        if kind != "symbol" or text not in symbols:
            return ""
        self.position += 1
        return text

    def expect(self, symbol: str) -> None:
        if not self.take(symbol):
            self.fail(f"{symbol!r} should come here{self.hint()}")

    def finish(self) -> None:
        if self.next.kind != "end":
            self.fail(f"{self.next.text!r} cannot come here{self.hint()}")

    def hint(self) -> str:
        if self.next[:2] == ("symbol", "/"):
            return ". Put arithmetic in I(), as in I(a / b), and a name with a slash in backticks"
        if self.next.text == "|":
            group = next((each.text for each in self.tokens[self.position :] if each.kind == "name"), "id")
            return f". For a random intercept write + random({group}), and for a random slope + random({group}):x"
        if self.next[:2] == ("symbol", ":") and self.tokens[self.position - 3].text == "random":
            return ". For each pair of levels write random(a):random(b)"
        if self.next[:2] == ("symbol", "="):
            return ". The two sides are joined once: by ~ as in y ~ x, or by = as in y = a * x"
        if self.next.kind == "symbol" and self.next.text in COMPARISONS:
            return ". Put a comparison in I(), as in I(x > 3)"
        return (
            "" if self.next.kind == "end" else ". Put a name with spaces or signs in backticks: `wind speed`"
        )

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MOST_NESTING:
            self.fail(f"it is nested more than {MOST_NESTING} deep, which is the limit")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.descend()
        yield
        self.depth -= 1

    def fail(self, reason: str) -> NoReturn:
        start = self.next.start
        place = "at its end" if self.next.kind == "end" else f"at character {start + 1}"
        shown = ("…" if start > 50 else "") + self.text[max(0, start - 50) : start + 30]
        raise BasisfitError(f"cannot read the model {shown!r} {place}: {reason}{'.' * (reason[-1] != '?')}")


def _unknown_function(name: str) -> str:
    if name in VOCABULARY:
        return f"{name} is a basis, and cannot stand inside arithmetic or left of ~"
    if name == "custom":
        return "custom functions can be given only from Python, with bf.custom"
    if name in _ELSEWHERE:
        return f"there is no function {name!r}. Did you mean {_ELSEWHERE[name]}?"
    import difflib

    known = [*VOCABULARY, *FUNCTIONS, *EXTREMES, "I"]
    near = difflib.get_close_matches(name.lower(), known, 1)
    suggestion = f" Did you mean {near[0]}?" if near else ""
    return (
        f"there is no function {name!r}.{suggestion} Put a column's name with brackets in backticks. "
        f"The functions are: {', '.join(known)}"
    )
