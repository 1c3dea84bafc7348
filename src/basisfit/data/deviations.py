"""Standard deviations and weights that are computed from columns."""

import math

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch, bounds
from basisfit.data.expression import Expression
from basisfit.data.table import RowError
from basisfit.errors import BasisfitError


def sigma_key(column: str) -> str:
    """The key in a batch of an input's standard deviation."""
    return f"the sigma of {column}"


def positive_values(
    x: Expression, what: str, numbers: dict[str, Vector], batch: Batch, checked: bool, or_zero: bool = False
) -> Vector:
    """Values that must be above 0. In rows that are taken as `checked`, any other is NaN."""
    values = x.evaluate(numbers)
    values = values if x.columns else np.full(batch.size, values)
    low, high = bounds(values)
    if (low >= 0 if or_zero else low > 0) and high < math.inf:
        return values
    sound = (values >= 0 if or_zero else values > 0) & (values < math.inf)
    if checked:
        return np.where(sound, values, np.nan)
    row, rule = int(sound.argmin()), "0 or more" if or_zero else "above 0"
    if not x.columns:
        raise BasisfitError(f"{what} must be {rule}, and finite, not {values[row]:g}.")
    message = f"{x.arithmetic()} is {values[row]:g} in {{row}}. {what} must be {rule}, and finite."
    raise RowError(int(batch.positions()[row]), message)
