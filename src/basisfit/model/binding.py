"""Matching a model with a table: exact names, `.`, and which plain columns are factors."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from basisfit.basis.factor import Factor
from basisfit.basis.parametric import Parametric
from basisfit.basis.parametric.equation import Equation
from basisfit.basis.protocol import Basis
from basisfit.data.columns import Labels
from basisfit.data.expression import DOT, Expression
from basisfit.data.recipe import Recipe
from basisfit.data.table import Table
from basisfit.errors import BasisfitError
from basisfit.model.equations import NO_HINTS, Hints, matched, with_parameters
from basisfit.model.parser import parse, parse_column
from basisfit.model.terms import MOST_COEFFICIENTS, Formula, Model, refuse_size


def read_model(model: str | Model) -> tuple[Expression | None, Model]:
    """The two sides of what the user gave as a model."""
    if isinstance(model, str):
        return parse(model)
    if isinstance(model, Model):
        return None, model
    raise BasisfitError(
        f'the model comes first, as in fit("y ~ poly(x, 2)", data). It is text or terms, not {type(model).__name__}.'
    )


def mentioned(models: Collection[Any], *others: Any) -> Iterator[str]:
    """The columns that these models name, and the `others` that are names or lists of names.

    A file's header is found by them. For other data they are never worked out.
    """
    for model in models:
        with suppress(BasisfitError):  # It is refused when it is read in earnest.
            response, terms = read_model(model)
            bases = [each for basis in terms.leaves() for each in (basis, basis.companion()) if each]
            # Which of an equation's names are columns is not known until the header is.
            for x in [
                *(x for basis in bases for x in (*basis.inputs, *basis.labels())),
                *([response] if response else []),
            ]:
                yield from [x.name] * (x.name != ".") if x.operation == "text" else x.columns
    for other in others:
        names = other if isinstance(other, list | tuple) and len(other) < 10 else [other]
        yield from (name for name in names if isinstance(name, str))


def bind(
    model: Model,
    response: Expression | None,
    table: Table,
    reserved: Collection[str] = (),
    hints: Hints = NO_HINTS,
) -> Formula:
    """The formula for this table. `.` leaves out the response, the columns of `by=` and the `reserved` ones."""

    def other_columns() -> list[Expression]:
        companions = [companion for basis in model.leaves() if (companion := basis.companion())]
        used = [bind_column(x, table) for companion in companions for x in companion.inputs]
        taken = {*reserved, *(name for x in [*used, *([response] if response else [])] for name in x.columns)}
        if others := [Expression.column(name) for name in table.names if name not in taken]:
            return others
        raise BasisfitError("`.` stands for the other columns, but there are none.")

    def bound(basis: Basis) -> list[Basis]:
        if isinstance(basis, Parametric) and basis.by is not None:
            basis = replace(basis, by=bind_column(basis.by, table))
        if isinstance(basis, Equation):
            return [matched(basis, table, hints, response, reserved)]
        inputs = tuple([bind_column(x, table) for x in basis.inputs])
        factors: list[Factor] = []
        if basis.mixes and (DOT not in inputs or len(inputs) == 1):
            return _mixed(basis, other_columns() if DOT in inputs else inputs, model, table)
        if DOT not in inputs:
            bases = [basis if inputs == basis.inputs else replace(basis, inputs=inputs)]
        elif len(inputs) == 1:
            columns = other_columns()
            takes_numbers = basis.reads == "number" and not basis.straight
            text = [x for x in columns if takes_numbers and is_text(x.name, table)]
            numbers = [x for x in columns if x not in text]
            bases = basis.spread(numbers) if numbers else []
            factors = [Factor((x,), implied=True) for x in text]
        else:
            raise BasisfitError(f"in {basis}, `.` already stands for every other column. Write it alone.")
        if (companion := basis.companion()) is not None:
            if bind_column(companion.inputs[0], table) == DOT:
                raise BasisfitError(f"in {basis}, by= takes one column, not `.`.")
            bases = [each.accompanied(bound(companion)[0]) for each in bases]
        return [*(_by_kind(each.bound(), table) for each in bases), *factors]

    sums = tuple([tuple(bound(basis)) for basis in model.leaves()])
    return _expanded(model, sums, response, hints)


def _mixed(basis: Basis, columns: Sequence[Expression], model: Model, table: Table) -> list[Basis]:
    """With its text columns as labels. One that is taken away, as in `- name`, stays a term for that to remove."""
    labels = [bind_column(x, table) for x in basis.labels()]
    given = [x for x in columns if x not in labels]
    text = [x for x in given if x.operation == "column" and _has_levels(x.name, table)]
    taken = [leaf for part in model.operands if part.operation == "without" for leaf in part.leaves()]
    removed = {bind_column(x, table) for leaf in taken if not leaf.joint for x in leaf.inputs}
    numbers, labels = [x for x in given if x not in text], labels + [x for x in text if x not in removed]
    apart = [Factor((x,), implied=True) for x in text if x in removed]
    return [basis.mixing(numbers, labels), *apart] if numbers or labels else [*apart]


@lru_cache(maxsize=64)
def _expanded(
    model: Model, sums: tuple[tuple[Basis, ...], ...], response: Expression | None, hints: Hints
) -> Formula:
    """Remembered, so that many small fits of one model share a formula and all that it works out."""
    model = model.substituted(iter(sums))
    bases = list(model.leaves())
    slack = 1 if len(set(bases)) == len(bases) else 4  # Repeated terms count twice until they are expanded.
    if (count := model.count() + 1) > slack * MOST_COEFFICIENTS + 1:
        refuse_size(count, bases)
    return with_parameters(model.expanded(response), hints)


def bind_column(expression: Expression, table: Table) -> Expression:
    """With the table's exact names."""

    def find(name: str) -> str:
        found = table.find(name)
        return name if name in ("x", "x1") and not table.named else found  # One column answers to both.

    if expression.operation != "text":
        return expression.renamed(find)
    if expression.name == "." and "." not in table.names:
        return DOT
    try:
        return Expression.column(find(expression.name))
    except BasisfitError as no_such_column:
        try:
            return parse_column(expression.name).renamed(find)
        except BasisfitError:
            raise no_such_column from None


def is_text(name: str, table: Table) -> bool:
    """Whether the column holds labels that cannot count as numbers, as true and false can."""
    if table.kind(name) == "label":
        try:
            next(table.chunks([(name, "number")]))
        except BasisfitError:
            return True
    return False


def _has_levels(name: str, table: Table) -> bool:
    """Text, or numbers that are declared to be categories. True and false count as numbers."""
    if table.kind(name) != "label":
        return False
    if is_text(name, table):
        return True
    (labels,) = next(table.chunks([(name, "label")])).columns
    return isinstance(labels, Labels) and len(labels.levels) > 2


def _by_kind(basis: Basis, table: Table) -> Basis:
    x = basis.inputs[0]
    if basis.straight and x.operation == "column" and table.kind(x.name) == "label":
        return Factor(basis.inputs, implied=True)
    return basis


@lru_cache(maxsize=64)
def recipe_for(formula: Formula, refuse_missing: bool) -> Recipe:
    """What must be read to fit the formula."""
    inputs: dict[str, dict[Expression, None]] = {"number": {}, "label": {}}
    for basis in formula.bases():
        inputs[basis.reads].update(dict.fromkeys(basis.inputs))
        inputs["label"].update(dict.fromkeys(basis.labels()))
    numbers, labels = map(tuple, inputs.values())
    return Recipe(numbers, labels, formula.response, refuse_missing=refuse_missing)
