"""Telling an equation's columns from its parameters, and giving each term its share of `start` and `bounds`."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from basisfit.basis.options import is_list, is_number, spelled
from basisfit.basis.parametric import Parametric, parametric_among
from basisfit.basis.parametric.equation import MOST_PARAMETERS, Equation
from basisfit.basis.parametric.template import without_level
from basisfit.basis.protocol import Basis
from basisfit.data.batch import Range
from basisfit.data.expression import Expression, quoted
from basisfit.data.table import Table, listed
from basisfit.errors import BasisfitError
from basisfit.model.terms import Formula

MOST_DEPTH = 80
#: A parameter that looks like an unused column is refused if it has this many letters, and is otherwise warned of.
LONG_NAME = 4


@dataclass(frozen=True)
class Hints:
    """`start` and `bounds`, checked."""

    start: tuple[tuple[str, float], ...] = ()
    bounds: tuple[tuple[str, Range], ...] = ()

    @staticmethod
    def of(start: Any, bounds: Any) -> "Hints":
        if start is None and bounds is None:
            return NO_HINTS
        for given, example in ((start, 'start={"tau": 2}'), (bounds, 'bounds={"tau": (0, None)}')):
            if given is not None and not (
                isinstance(given, Mapping) and all(isinstance(k, str) for k in given)
            ):
                raise BasisfitError(
                    f"{example.partition('=')[0]}= gives parameters by name, as in {example}."
                )
        ends = {name: _ends(name, pair) for name, pair in (bounds or {}).items()}
        for name, value in (start or {}).items():
            if not is_number(value):
                raise BasisfitError(f"the start of {name} must be a finite number, not {spelled(value)}.")
            if name in ends and not ends[name][0] <= value <= ends[name][1]:
                raise BasisfitError(
                    f"the start of {name}, {value:g}, lies outside its bounds. Change one of them."
                )
        return Hints(
            tuple([(name, float(value)) for name, value in (start or {}).items()]), tuple(ends.items())
        )

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in (*self.start, *self.bounds)))

    def check_used(self, formulas: Sequence[Formula]) -> None:
        for name in self.names:
            bases = [basis for formula in formulas for basis in parametric_among(formula.bases())]
            if not any(basis.accepts(without_level(name)) for basis in bases):
                known = list(dict.fromkeys(each for basis in bases for each in basis.least().settable()))
                way_out = (
                    f"They take: {listed(known)}"
                    if known
                    else "They are for equations, and for terms such as decay"
                )
                raise BasisfitError(
                    f"start= or bounds= names {name!r}, which is no parameter that they can set. {way_out}."
                )


NO_HINTS = Hints()


def _ends(name: str, pair: Any) -> Range:
    if is_list(pair) and len(pair) == 2:
        low, high = (
            default if end is None else end for end, default in zip(pair, (-math.inf, math.inf), strict=True)
        )
        if (is_number(low) or low == -math.inf) and (is_number(high) or high == math.inf) and low <= high:
            return float(low), float(high)
    raise BasisfitError(
        f"the bounds of {name} must be (low, high), with None for no limit, not {spelled(pair)}."
    )


def matched(
    equation: Equation, table: Table, hints: Hints, response: Expression | None, taken: Collection[str]
) -> Equation:
    """With its inputs: the names that are exactly a column's, unless they are declared to be parameters."""
    if _depth(equation.right) > MOST_DEPTH:
        raise BasisfitError(
            f"the equation multiplies or nests over {MOST_DEPTH} parts in a row, which is the limit."
        )
    declared = {*map(without_level, hints.names), *equation.indexed}
    names = [name for name in equation.right.columns if name != "pi" or name in table.names]
    columns = {*table.names, *(("x", "x1") if not table.named and "x2" not in table.names else ())}
    bound = equation.reading([name for name in names if name in columns and name not in declared])
    left = response.columns if response else ()
    unused = [name for name in table.names if name not in {*names, *left, *taken}]
    slips = []
    for name in bound.names:
        if near := [column for column in unused if name not in declared and _looks_like(name, column)]:
            slips.append(
                f"{name!r} is no column, so it {'would be' if len(name) >= LONG_NAME else 'is'} a parameter. Did you "
                f"mean {near[0]!r}? If it is a parameter, give it another name, or list it in start= or bounds=."
            )
            if len(name) >= LONG_NAME:
                raise BasisfitError(slips[-1])
        if quoted(name) != name:
            raise BasisfitError(
                f"no column {name!r}, and a parameter has a plain name. The columns are: {listed(table.names)}."
            )
    if not bound.inputs:
        raise BasisfitError(
            f"the equation has no input: none of {listed(names) or 'its names'} is a column. A column's name must be "
            f"exact here, and in backticks if it has spaces or signs. The columns are: {listed(table.names)}."
        )
    if len(bound.names) > MOST_PARAMETERS:
        raise BasisfitError(
            f"the equation has {len(bound.names):,} parameters, and the limit is {MOST_PARAMETERS}."
        )
    return replace(bound, slips=tuple(slips))


def _depth(x: Expression) -> int:
    """Once a product is taken a factor at a time, as its slopes are."""
    return (len(x.operands) if x.operation in ("*", "/") else 1) + max(map(_depth, x.operands), default=0)


def _looks_like(name: str, column: str) -> bool:
    """Any two letters are one edit apart, as are k and kg, or b1 and x1. So short names must be more alike."""
    if len(name) == 1:
        return name.casefold() == column.casefold()
    short = max(len(name), len(column)) == 2
    return _one_edit(name, column) and not (short and name[:1].casefold() != column[:1].casefold())


def _one_edit(a: str, b: str) -> bool:
    """Whether they differ only in case, or by one letter added, dropped or changed, or by two swapped."""
    if a.casefold() == b.casefold():
        return True
    same = next(
        (i for i, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]), min(len(a), len(b))
    )
    a, b = a[same:], b[same:]
    return a[1:] in (b, b[1:]) or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])


def with_parameters(formula: Formula, hints: Hints) -> Formula:
    """With components numbered on from one term to the next, and the hints handed out."""
    bases, taken = parametric_among(formula.bases()), set[str]()
    if bases:
        from basisfit.basis.parametric.components import Components
    final: dict[Basis, Parametric] = {}
    for basis in sorted(bases, key=lambda basis: (isinstance(basis, Components), basis.sizing() is not None)):
        numbered = basis
        while isinstance(numbered, Components) and taken & numbered.least().names_used():
            numbered = replace(numbered, first=numbered.first + 1)
        if clash := taken & numbered.largest().names_used():
            raise BasisfitError(
                f"{basis} and another term would both have a parameter {min(clash)}. Write one of them as an equation."
            )
        if basis.sizing() and any(type(other) is type(basis) and other.sizing() for other in final):
            raise BasisfitError(
                f"{basis} and another term of its kind both leave their count open. Give one of them."
            )
        taken |= numbered.largest().names_used()
        start = tuple([each for each in hints.start if numbered.accepts(without_level(each[0]))])
        bounds = tuple([each for each in hints.bounds if numbered.accepts(without_level(each[0]))])
        final[basis] = replace(numbered.beside(formula.bases()), start=start, bounds=bounds)
    formula = formula.mapped(lambda basis: final.get(basis, basis))
    said = [wish for term in formula.terms if len(term) == 1 and (wish := term[0].intercept()) is not None]
    return replace(formula, intercept=formula.intercept and all(said)) if said else formula
