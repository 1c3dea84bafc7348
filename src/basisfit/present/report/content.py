"""The words and tables that the page and the notebook view share."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from basisfit.present.equation import equation
from basisfit.present.summary import quality, remarks, shown_coefficients
from basisfit.present.tables import number, probability
from basisfit.result.estimate import Estimate
from basisfit.result.records import TermRecord

LONGEST_TITLE = 120


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: How many rows there was no room for.
    more: int


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("basisfit.present.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def facts_of(estimate: Estimate, most_rows: int) -> dict[str, Any]:
    written = " + ".join(estimate.term_names) or "1"
    title = f"{estimate.recipe.response} ~ {written}" + ("" if estimate.design.has_intercept else " - 1")
    tables = [_coefficients(estimate, most_rows), _terms(estimate, most_rows)]
    return {
        "title": title if len(title) <= LONGEST_TITLE else title[:LONGEST_TITLE] + "…",
        "equation": equation(estimate),
        "quality": quality(estimate),
        "remarks": remarks(estimate),
        "tables": [table for table in tables if table.rows],
    }


def _coefficients(estimate: Estimate, most: int) -> Table:
    shown = shown_coefficients(estimate)
    coef, stderr, pvalues = estimate.coef, estimate.stderr, estimate.pvalues
    rows = [
        (estimate.names[j], number(coef[j], 8), number(stderr[j], 4), probability(pvalues[j]))
        for j in shown[:most]
    ]
    return Table(
        "Coefficients", ("column", "coefficient", "std error", "p-value"), rows, len(shown) - len(rows)
    )


def _terms(estimate: Estimate, most: int) -> Table:
    terms = estimate.terms
    rows = [(term.name, f"{term.edf:.4g}", probability(term.pvalue), _details(term)) for term in terms[:most]]
    width = 4 if any(row[3] for row in rows) else 3
    header = ("term", "edf", "p-value", "details")[:width]
    return Table("Terms", header, [row[:width] for row in rows], len(terms) - len(rows))


def _details(term: TermRecord) -> str:
    error = "" if term.period_stderr is None else f" ± {_value(term.period_stderr, 3)}"
    parts = [f"period {_value(term.period, 8)}{error}"] if term.period is not None else []
    for name in ("amplitude", "phase", "width", "penalty"):
        if (value := getattr(term, name)) is not None:
            parts.append(f"{name} {_value(value, 4)}")
    return ", ".join(parts)


def _value(value: Any, digits: int) -> str:
    if not isinstance(value, tuple):
        return number(value, digits)
    return f"({', '.join(_value(each, digits) for each in value[:8])}{', …' * (len(value) > 8)})"
