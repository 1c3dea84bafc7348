"""A fit on one screen."""

import math
import re
from collections.abc import Collection

import numpy as np

from basisfit.model.design import INTERCEPT
from basisfit.present.equation import equation
from basisfit.present.tables import number, printable, probability, text_table
from basisfit.result.estimate import Estimate
from basisfit.result.records import TermRecord

MOST_ROWS = 60
_LONG_DECIMAL = re.compile(r"(?<![\w.])\d+\.\d{7,}(?:e[+-]?\d+)?")


def summary(estimate: Estimate, told: Collection[str] = ()) -> str:
    """Notes that the reader has been `told` already are left out."""
    sections = [
        printable(equation(estimate)),
        _coefficients(estimate),
        _terms(estimate),
        "\n".join(map(printable, [*quality(estimate), *remarks(estimate, told)])),
    ]
    return "\n\n".join(filter(None, sections))


def shown_coefficients(estimate: Estimate) -> list[int]:
    """Those that mean something alone: not a penalised term's, nor those that selection left out."""
    design = estimate.design
    return [
        j
        for piece, span in zip(design.pieces, design.spans, strict=True)
        if piece.term == INTERCEPT or not _is_penalised(estimate.terms[piece.term])
        for j in range(span.start, span.stop)
        if not (estimate.facts.options.get("select") and estimate.coef[j] == 0 == estimate.stderr[j])
    ]


def _is_penalised(term: TermRecord) -> bool:
    return term.penalty is not None and any(np.any(part) for part in np.ravel(np.array(term.penalty, object)))


def _coefficients(estimate: Estimate) -> str:
    shown = shown_coefficients(estimate)
    rows = [
        (
            estimate.names[j],
            number(estimate.coef[j], 8),
            number(estimate.stderr[j], 4),
            probability(estimate.pvalues[j]),
        )
        for j in shown[:MOST_ROWS]
    ]
    more = f"\n… and {len(shown) - MOST_ROWS:,} more" if len(shown) > MOST_ROWS else ""
    return text_table(("", "coefficient", "std error", "p-value"), rows) + more if rows else ""


def _terms(estimate: Estimate) -> str:
    """Left out where it would only repeat the coefficients."""
    terms = estimate.terms
    several = len(terms) > 1 and len(estimate.coef) > len(terms) + 1
    if not (several or any(_is_penalised(term) or term.amplitudes for term in terms)):
        return ""
    rows = [(term.name, f"{term.edf:.4g}", probability(term.pvalue)) for term in terms[:MOST_ROWS]]
    lines = text_table(("term", "edf", "p-value"), rows).split("\n")
    lines[1:] = [f"{line}  {_wave(term)}".rstrip() for line, term in zip(lines[1:], terms, strict=False)]
    return "\n".join(lines) + (f"\n… and {len(terms) - MOST_ROWS:,} more" if len(terms) > MOST_ROWS else "")


def _wave(term: TermRecord) -> str:
    if term.amplitude is None:
        return ""
    known = term.period_stderr is not None and np.isfinite(term.period_stderr)
    error = f" ± {number(term.period_stderr, 3)}" if known else ""
    return f"period {term.period:.8g}{error}, amplitude {term.amplitude:.5g}, phase {term.phase:.4g}"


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
    if "ridge" in facts.options:
        lines.append(f"Ridge: {facts.options['ridge']:.6g}")
    lines += [f"{name} counts in days from {origin}." for name, origin in estimate.recipe.origins.items()]
    if facts.incomplete:
        lines.append(incomplete_note(facts.incomplete))
    if math.isnan(estimate.uncertainty().variance):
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
