"""A fit on one screen."""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from basisfit.basis.offset import is_offset
from basisfit.core.tails import tail, two_sided
from basisfit.model.design import INTERCEPT
from basisfit.present.checks import WARNING, Wording, review
from basisfit.present.equation import equation
from basisfit.present.parameters import parameter_remarks, parameter_table
from basisfit.present.scene import Scene
from basisfit.present.tables import (
    Listing,
    estimate_cells,
    number,
    printable,
    probability,
    sentence,
    to_error,
    wrapped,
)
from basisfit.present.view import LEVEL
from basisfit.result.estimate import Estimate
from basisfit.result.records import FamilyRecord, TermRecord
from basisfit.result.review import Finding, Review
from basisfit.result.scale import can_undo, curve_text, meaning, scale_of, sigma_units

MOST_ROWS, WIDTH = 60, 100
#: An approximation with more coefficients than this is there to be exported, not read.
MOST_APPROXIMATING = 20
#: With the digits of each.
_DETAILS = ("period", 8), ("amplitude", 5), ("phase", 4), ("width", 4), ("penalty", 4), ("rank", 2)
_LONG_DECIMAL = re.compile(r"(?<![\w.])\d+\.\d{7,}(?:e[+-]?\d+)?")


def _without_rows(said: Finding | str) -> str:
    """A loaded fit has no rows to name, and its summary is to be the same."""
    return said if isinstance(said, str) else said.message


def summary(estimate: Estimate, told: Collection[str] = (), words: Wording = _without_rows) -> str:
    """What the reader has been `told` already is left out. `words` puts advice in the caller's own terms."""
    terms, coefficients = estimate.terms, coefficient_table(estimate, MOST_ROWS)
    found = review(Scene(estimate))
    doubts = [
        f"{WARNING if each.name == WARNING else 'Doubt'}: {words(each)}"
        for each in found.findings
        if not each.ok and each.message not in told
    ]
    sections = [_lines(doubts), _equation_lines(equation(estimate))]
    if estimate.params:
        sections.append(parameter_table(estimate.params, MOST_ROWS).text(WIDTH))
    if coefficients.rows:
        sections.append(replace(coefficients, header=("", *coefficients.header[1:])).text(WIDTH))
    # The terms are left out where they would only repeat the coefficients.
    several = estimate.design.strands or (len(terms) > 1 and len(estimate.coef) > len(terms) + 1)
    if several or any(_is_penalised(term) or term.amplitudes or term.rank is not None for term in terms):
        sections.append(term_table(estimate, MOST_ROWS, brief=True).text(WIDTH))
    sections.append(_lines([*quality(estimate, found), *map(words, remarks(estimate, told))]))
    return "\n\n".join(filter(None, sections))


def _lines(paragraphs: list[str]) -> str:
    return "\n".join(line for text in paragraphs for line in wrapped(printable(text), WIDTH, "  "))


def _equation_lines(text: str) -> str:
    """Broken before a sign outside brackets, so that a term stays whole."""
    terms, lines = [""], [""]
    for part in re.split("(?= [-+] )", text):
        if terms[-1].count("(") <= terms[-1].count(")"):
            terms.append("")
        terms[-1] += part
    for term in terms:
        if lines[-1] and len(wrapped(lines[-1] + term, WIDTH)) > 1:
            lines.append(" ")
        lines[-1] += term
    return _lines(lines)


def _shown_coefficients(estimate: Estimate) -> list[int]:
    """Those that mean something alone: not a penalised term's, very many levels', or those that selection left out."""
    design, approximation = estimate.design, estimate.facts.approximation
    if approximation and (approximation.kind == "interpolant" or len(estimate.coef) > MOST_APPROXIMATING):
        return []
    return [
        j
        for index, (piece, span) in enumerate(design.placed())
        if index not in design.strands or piece.size <= MOST_ROWS // 2
        if piece.term == INTERCEPT or not _is_penalised(estimate.terms[piece.term])
        for j in range(span.start, span.stop)
        if j not in estimate.params.covered and not is_offset(estimate.names[j])
        if not (estimate.facts.selection and estimate.coef[j] == 0 == estimate.stderr[j])
    ]


def _is_penalised(term: TermRecord) -> bool:
    return term.penalty is not None and any(np.any(part) for part in np.ravel(np.array(term.penalty, object)))


def coefficient_table(estimate: Estimate, most: int) -> Listing:
    shown = _shown_coefficients(estimate)
    if estimate.facts.noiseless:
        values = [(estimate.names[j], number(estimate.coef[j], 16)) for j in shown]
        return Listing(("column", "coefficient"), values)

    def row(j: int) -> tuple[str, ...]:
        value, error = float(estimate.coef[j]), float(estimate.stderr[j])
        half = two_sided(LEVEL, estimate.posterior().coef_dof(j)) * error
        ends = (value - half, value + half) if half > 1e-13 * abs(value) else ()
        return estimate.names[j], *estimate_cells(value, error, ends), probability(estimate.pvalues[j])

    header = "column", "coefficient", "std error", f"{LEVEL:.0%} interval", "p-value"
    return Listing.first_of(len(shown), header, list(map(row, shown[:most])))


def term_table(estimate: Estimate, most: int, brief: bool = False) -> Listing:
    """A `brief` one has the details of cycles and random terms only, under no heading."""

    def row(term: TermRecord) -> tuple[str, ...]:
        edf = f"{term.edf:.4g}" if term.edf < 1000 else f"{term.edf:,.0f}"
        return term.name, edf, probability(term.pvalue), _details(term, brief)

    terms = [term for term in estimate.terms if not is_offset(term.name)]
    header = "term", "edf", "p-value", "" if brief else "details"
    return Listing.first_of(len(terms), header, list(map(row, terms[:most])), (0, 3))


def _details(term: TermRecord, brief: bool) -> str:
    if term.sd is not None:
        return f"sd {number(term.sd, 5)}"
    if brief and term.amplitude is None:
        return ""
    return ", ".join(
        f"{name} {_measured(value, getattr(term, f'{name}_stderr', None), digits)}"
        for name, digits in _DETAILS
        if (value := getattr(term, name)) is not None
    )


def _measured(value: Any, error: Any, digits: int) -> str:
    """With its error, or else to so many digits. A product has a tuple of each."""
    if isinstance(value, tuple):
        errors = error if isinstance(error, tuple) else repeat(None)
        return f"({', '.join(map(_measured, value[:8], errors, repeat(digits)))}{', …' * (len(value) > 8)})"
    if error is None or not math.isfinite(error):
        return "-" if value is None else number(value, digits)
    return f"{to_error(value, error)} ± {to_error(error, error)}"


def quality(estimate: Estimate, found: Review) -> list[str]:
    """How well it fits, in a few lines."""
    facts, dof = estimate.facts, estimate.n - estimate.edf
    parts = [f"{estimate.n:,} rows"]
    if (approximation := facts.approximation) is not None:
        what = "error over the domain" if approximation.kind == "function" else "residual"
        tol = f" (tol {approximation.tol:g})" if approximation.tol else ""
        parts += [
            f"{len(estimate.coef):,} coefficients",
            f"largest {what} {number(estimate.max_error, 4)}{tol}",
        ]
    if facts.noiseless:
        return [", ".join(parts)]
    if facts.quantile is not None:
        return [
            f"{estimate.n:,} rows, pinball loss {number(estimate.loss)} on {_count(dof)} degrees of freedom",
            f"Share of the loss explained {_r2(estimate.r2)}{_criteria(estimate)}",
        ]
    if facts.family is not None:
        return _likelihood(estimate, facts.family)
    if facts.weighting != "sigma":
        parts.append(f"residual sd {number(estimate.residual_sd, 5)} on {_count(dof)} degrees of freedom")
    if found.rows and approximation is None:
        among = "" if found.rows == estimate.n else f" of {found.rows:,} looked at"
        parts.append(f"largest residual {number(found.largest_residual, 3)}{among}")
    lines = [", ".join(parts)]
    if facts.weighting == "sigma":
        lines.append(f"χ² {number(facts.rss, 5)} on {_count(dof)} degrees of freedom")
        if dof > 1e-6:
            chance = probability(tail(facts.rss, dof, math.inf))
            lines[-1] += f": {facts.rss / dof:.3g} per degree of freedom, with probability {chance}"
    if (test := found.lack_of_fit) is not None:
        freedoms = f"{_count(test.dof)} and {_count(test.replicate_dof)} degrees of freedom"
        lines.append(f"Lack of fit: F {test.ratio:.3g} on {freedoms}, p-value {probability(test.pvalue)}")
    origin = "about the mean" if estimate.design.has_intercept else "about zero (uncentred)"
    shares = f"R² {_r2(estimate.r2)} {origin}, adjusted {_r2(estimate.adjusted_r2)}"
    return [*lines, f"{shares}, loss {number(estimate.loss)}{_criteria(estimate)}"]


def _likelihood(estimate: Estimate, family: FamilyRecord) -> list[str]:
    dof, known = _count(estimate.n - estimate.edf), math.isinf(estimate.posterior().dof)
    spread = f", dispersion {number(estimate.dispersion, 4)}" * (not known)
    spread += "" if family.parameter is None else f", θ {number(family.parameter, 5)}"
    return [
        f"{estimate.n:,} rows, deviance {number(family.deviance)} on {dof} degrees of freedom{spread}",
        f"Deviance explained {_r2(estimate.r2)}, null deviance {number(family.null_deviance)}{_criteria(estimate)}",
    ]


def _criteria(estimate: Estimate) -> str:
    return f", AIC {estimate.aic:.2f}, BIC {estimate.bic:.2f}" if math.isfinite(estimate.aic) else ""


def _count(dof: float) -> str:
    return f"{dof:,.1f}".removesuffix(".0")


def _r2(value: float) -> str:
    """With digits enough to show how far it is from 1."""
    return number(value, 6 if not 1e-15 < 1 - value < 1e-4 else 2 - math.floor(math.log10(1 - value)))


def remarks(estimate: Estimate, told: Collection[str] = ()) -> list[str]:
    """The model as fitted, the method, and whatever else a reader must know."""
    facts = estimate.facts
    formula = _LONG_DECIMAL.sub(lambda match: f"{float(match[0]):.6g}", estimate.formula)
    lines = [f"Model: {formula if len(formula) < 400 else formula[:400] + '…'}", f"Method: {facts.method}"]
    if facts.family is not None:
        lines.append(
            f"Family: {estimate.family}, with the {estimate.link} link. Coefficients are of {curve_text(estimate)}, "
            f"and predictions are {meaning(estimate, scale_of(estimate, None))}."
        )
    if facts.quantile is not None:
        lines.append(
            f"Quantile: the curve is {meaning(estimate, scale_of(estimate, None))}, and not its mean."
        )
    if facts.weighting == "weights":
        taken = {"binomial": "trials", "gaussian": "relative"}.get(
            estimate.family, "each row's share of the likelihood"
        )
        lines.append(f"Weights: {estimate.recipe.weights}, taken as {taken}")
    if facts.weighting == "sigma":
        given = "a covariance matrix" if facts.covariance else estimate.recipe.weights
        taken, units = "known" if facts.quantile is None else "relative", sigma_units(estimate.recipe)
        lines.append(f"Sigma: {given}, taken as {taken}{units and ', '}{units}")
    lines += [f"Sigma of {name}: {x.title}" for name, x in estimate.recipe.sigma_x.items()]
    if can_undo(estimate):
        undone = meaning(estimate, scale_of(estimate, "original"))
        lines.append(f"Results are of {curve_text(estimate)}. Undoing that gives {undone}, not its mean.")
    lines += parameter_remarks(estimate)
    if facts.ridge is not None:
        lines.append(f"Ridge: {facts.ridge:.6g}")
    lines += [
        f"{name} counts in days from {'midnight' if origin.clock else origin}."
        for name, origin in estimate.recipe.origins.items()
    ]
    if facts.noise is not None:
        lines.append(_noise(facts.noise.words, () if facts.quantile else estimate.posterior().widening))
    if facts.incomplete:
        lines.append(incomplete_note(facts.incomplete))
    if facts.noiseless:
        lines.append("The residuals are not taken for noise, so there are no standard errors or intervals.")
    elif math.isnan(estimate.posterior().variance):
        lines.append(
            "The curve can pass through every row, so the noise and the standard errors are undefined."
        )
    return lines + [sentence(note) for note in facts.notes if note not in told]


def _noise(words: str, widening: tuple[float, ...]) -> str:
    factors = " to ".join(dict.fromkeys(f"{float(f'{factor:.2g}'):g}" for factor in widening))
    effect = f" That makes the standard errors {factors} times the textbook ones." if factors else ""
    return f'The noise is {words}.{effect} noise="independent" gives the textbook.'


def incomplete_note(count: int) -> str:
    return (
        "1 row was left out for a missing value."
        if count == 1
        else f"{count:,} rows were left out for missing values."
    )
