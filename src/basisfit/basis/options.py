"""Checking and spelling the options that bases share."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from basisfit.data.dates import parse_duration
from basisfit.data.expression import Expression, number_text
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def whole_number(value: Any, what: str, least: int, most: int) -> int:
    if is_number(value) and value == int(value) and least <= value <= most:
        return int(value)
    raise BasisfitError(f"{what} must be a whole number from {least} to {most:,}, not {spelled(value)}.")


def positive(value: Any, what: str, or_zero: bool = False) -> float:
    if is_number(value) and (value > 0 or (or_zero and value == 0)):
        return float(value)
    raise BasisfitError(
        f"{what} must be a number {'of 0 or more' if or_zero else 'above 0'}, not {spelled(value)}."
    )


def numbers(value: Any, what: str) -> tuple[float, ...]:
    if is_list(value) and all(map(is_number, value)):
        return tuple(map(float, value))
    raise BasisfitError(f"{what} must be a list of numbers, such as [1, 2], not {spelled(value)}.")


def period_option(value: Any) -> float | str:
    """A period as written: a number, or a duration such as "7d"."""
    if isinstance(value, str):
        positive(parse_duration(value), "period")
        return value
    return positive(value, "period")


def period_length(period: float | str, x: Expression, survey: Survey) -> float:
    """A period in the units of x, which for dates are days."""
    if not isinstance(period, str):
        return period
    if not survey.is_date(x):
        raise BasisfitError(
            f'period="{period}" has a unit, but {x} is not a date column. Give a number in the units of {x}.'
        )
    return parse_duration(period)


def spelled(value: Any) -> str:
    """A value as model text."""
    if isinstance(value, str):
        return f'"{value}"'
    if is_list(value):
        return f"[{', '.join(map(spelled, value))}]"
    return number_text(value) if isinstance(value, float) else str(value)


def call_text(function: str, arguments: Iterable[Any], **options: Any) -> str:
    """function(a, b, option=value), leaving out whatever is None."""
    parts = [spelled(argument) for argument in arguments if argument is not None]
    parts += [f"{name}={spelled(value)}" for name, value in options.items() if value is not None]
    return f"{function}({', '.join(parts)})"
