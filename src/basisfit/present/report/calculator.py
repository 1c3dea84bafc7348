"""The curve as code on the page: a box that evaluates it, and the exports."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.data.expression import number_text, quoted
from basisfit.errors import BasisfitError
from basisfit.model.terms import MOST_COEFFICIENTS
from basisfit.present.arithmetic.arguments import Argument, arguments
from basisfit.present.export import export
from basisfit.present.export.excel import cell_of
from basisfit.present.scene import Scene
from basisfit.result.estimate import Estimate
from basisfit.result.new_rows import value_text


class Field(NamedTuple):
    argument: Argument
    #: What it holds at first, and the ends of the data as they would be typed. A periodic input has none.
    value: str
    ends: tuple[str, str] | None


class Export(NamedTuple):
    language: str
    code: str
    #: Why there is no code.
    refusal: str


def code_in(estimate: Estimate, language: str, longest: float = math.inf, scale: str | None = None) -> Export:
    if estimate.design.strands and estimate.design.size > MOST_COEFFICIENTS:
        return Export(
            language,
            "",
            f"With {estimate.design.size:,} coefficients it is too long for this page. Use export().",
        )
    try:
        code = export(estimate, language, scale)
    except BasisfitError as refusal:
        return Export(language, "", str(refusal)[0].upper() + str(refusal)[1:])
    too_long = f'At {len(code):,} characters it is too long for this page. Use export("{language.lower()}").'
    return Export(language, code, "") if len(code) <= longest else Export(language, "", too_long)


def undetermined_code(estimate: Estimate) -> str:
    """JavaScript for a curve that is 0 just where the data determine the fit. There is none if they do everywhere."""
    if not estimate.facts.deficient:
        return ""
    null = estimate.posterior().null
    theta = null @ np.random.default_rng(0).uniform(1, 2, null.shape[1])
    return code_in(replace(estimate, theta=theta), "JavaScript", scale="link").code


def excel_cells(estimate: Estimate) -> list[tuple[str, str]]:
    """Each cell that the Excel formula reads, and what goes in it."""
    return [(cell_of(position), argument.name) for position, argument in enumerate(arguments(estimate))]


def fields(scene: Scene) -> list[Field]:
    typical = scene.typical(scene.view.variables)
    levels = {variable.label: variable.text(value) for variable, value in typical.items() if variable.levels}
    numbers = {variable.key: value for variable, value in typical.items()}
    periodic = {variable.key for variable in typical if variable.period}
    found = []
    for argument in arguments(scene.estimate):
        key, origin = quoted(argument.name), argument.origin
        if argument.levels or key not in scene.estimate.facts.ranges:
            found.append(Field(argument, levels.get(argument.name, ""), None))
            continue
        low, high = scene.estimate.facts.ranges[key]
        value = numbers.get(key, (low + high) / 2)
        if origin is None:
            digits = 2 - math.floor(math.log10(high - low)) if high > low else 300
            texts = [number_text(each) for each in (min(max(round(value, digits), low), high), low, high)]
        else:
            texts = [
                value_text(each, origin) for each in (round(value) if high - low > 30 else value, low, high)
            ]
        found.append(Field(argument, texts[0], None if key in periodic else (texts[1], texts[2])))
    return found
