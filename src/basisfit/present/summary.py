"""A fit on one screen."""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.model.design import INTERCEPT
from basisfit.present.equation import equation
from basisfit.present.tables import Listing, number, printable, probability
from basisfit.result.estimate import Estimate
from basisfit.result.records import TermRecord

MOST_ROWS = 60
_LONG_DECIMAL = re.compile(r"(?<![\w.])\d+\.\d{7,}(?:e[+-]?\d+)?")


def summary(estimate: Estimate, told: Collection[str] = ()) -> str:
    """Notes that the reader has been `told` already are left out."""
    terms, coefficients = estimate.terms, coefficient_table(estimate, MOST_ROWS)
    sections = [printable(equation(estimate))]
    if coefficients.rows:
        sections.append(replace(coefficients, header=("", *coefficients.header[1:])).text())
    # The terms are left out where they would only repeat the coefficients.
    several = len(terms) > 1 and len(estimate.coef) > len(terms) + 1
    if several or any(_is_penalised(term) or term.amplitudes for term in terms):
        sections.append(term_table(estimate, MOST_ROWS, brief=True).text())
    return "\n\n".join([*sections, "\n".join(map(printable, [*quality(estimate), *remarks(estimate, told)]))])


def _shown_coefficients(estimate: Estimate) -> list[int]:
    """Those that mean something alone: not a penalised term's, nor those that selection left out."""
    design = estimate.design
    return [
        j
        for piece, span in design.placed()
        if piece.term == INTERCEPT or not _is_penalised(estimate.terms[piece.term])
        for j in range(span.start, span.stop)
        if not (estimate.facts.selection and estimate.coef[j] == 0 == estimate.stderr[j])
    ]


def _is_penalised(term: TermRecord) -> bool:
    return term.penalty is not None and any(np.any(part) for part in np.ravel(np.array(term.penalty, object)))


def coefficient_table(estimate: Estimate, most: int) -> Listing:
    shown = _shown_coefficients(estimate)
    coef = estimate.coef
    stderr = estimate.stderr
    pvalues = estimate.pvalues
    rows = [
        (estimate.names[j], number(coef[j], 8), number(stderr[j], 4), probability(pvalues[j]))
        for j in shown[:most]
    ]
    return Listing(("column", "coefficient", "std error", "p-value"), rows, footer=_more(len(shown) - most))


def term_table(estimate: Estimate, most: int, brief: bool = False) -> Listing:
    """A `brief` one has the details of cycles only, under no heading."""
    terms = estimate.terms
    rows = [
        (t.name, f"{t.edf:.4g}", probability(t.pvalue), "" if brief and t.amplitude is None else _details(t))
        for t in terms[:most]
    ]
    width = 4 if any(row[3] for row in rows) else 3
    header = ("term", "edf", "p-value", "" if brief else "details")
    return Listing(header[:width], [row[:width] for row in rows], (0, 3), _more(len(terms) - most))


def _more(count: int) -> list[str]:
    return [f"… and {count:,} more"] if count > 0 else []


def _details(term: TermRecord) -> str:
    parts = []
    for name, digits in [("period", 8), ("amplitude", 5), ("phase", 4), ("width", 4), ("penalty", 4)]:
        if (value := getattr(term, name)) is not None:
            error = getattr(term, f"{name}_stderr", None)
            known = np.isfinite(np.array(error, float)).any()
            parts.append(f"{name} {_value(value, digits)}" + (f" ± {_value(error, 3)}" if known else ""))
    return ", ".join(parts)


def _value(value: Any, digits: int) -> str:
    if not isinstance(value, tuple):
        return "-" if value is None else number(value, digits)
    return f"({', '.join(_value(each, digits) for each in value[:8])}{', …' * (len(value) > 8)})"


def quality(estimate: Estimate) -> list[str]:
    """How well it fits, in two lines."""
    uncentred = "" if estimate.design.has_intercept else " (uncentred)"
    dof = f"{estimate.n - estimate.edf:,.1f}".removesuffix(".0")
    noise = f"residual sd {number(estimate.residual_sd, 5)} on {dof} degrees of freedom"
    if estimate.facts.weighting == "sigma":
        noise = f"χ² {number(estimate.facts.rss, 5)} on {dof} degrees of freedom"
    criteria = f", AIC {estimate.aic:.2f}, BIC {estimate.bic:.2f}" if math.isfinite(estimate.aic) else ""
    return [
        f"{estimate.n:,} rows, {noise}",
        f"R²{uncentred} {_r2(estimate.r2)}, loss {number(estimate.loss)}{criteria}",
    ]


def _r2(value: float) -> str:
    """With digits enough to show how far it is from 1."""
    return number(value, 6 if not 1e-15 < 1 - value < 1e-4 else 2 - math.floor(math.log10(1 - value)))


def remarks(estimate: Estimate, told: Collection[str] = ()) -> list[str]:
    """The model as fitted, the method, and whatever else a reader must know."""
    facts = estimate.facts
    formula = _LONG_DECIMAL.sub(lambda match: f"{float(match[0]):.6g}", estimate.formula)
    lines = [f"Model: {formula if len(formula) < 400 else formula[:400] + '…'}", f"Method: {facts.method}"]
    if facts.ridge is not None:
        lines.append(f"Ridge: {facts.ridge:.6g}")
    lines += [
        f"{name} counts in days from {'midnight' if origin.clock else origin}."
        for name, origin in estimate.recipe.origins.items()
    ]
    if facts.incomplete:
        lines.append(incomplete_note(facts.incomplete))
    if math.isnan(estimate.posterior().variance):
        lines.append(
            "The curve can pass through every row, so the noise and the standard errors are undefined."
        )
    return lines + [
        note[0].upper() + note[1:].removesuffix(".") + "." for note in facts.notes if note not in told
    ]


def incomplete_note(count: int) -> str:
    return (
        "1 row was left out for a missing value."
        if count == 1
        else f"{count:,} rows were left out for missing values."
    )
