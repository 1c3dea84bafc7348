"""Derivatives along the columns of the data."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from basisfit.data.expression import quoted
from basisfit.data.jets import NO_JETS, Jets
from basisfit.data.table import listed
from basisfit.errors import BasisfitError
from basisfit.result.calculus.means import mean_derivative
from basisfit.result.curve import Curve
from basisfit.result.estimate import Estimate
from basisfit.result.prediction import at_new_rows
from basisfit.result.scale import mean_scale

MOST_ORDER = 50


def derivative(
    estimate: Estimate, new: Any, wrt: str | Sequence[str] | None, order: int, stderr: bool, scale: str | None
) -> Any:
    if isinstance(order, bool) or not isinstance(order, int | np.integer) or order < 0:
        raise BasisfitError(f"order must be a whole number, 0 or more, not {order!r}.")
    given = wrt if isinstance(wrt, list | tuple) and wrt else [wrt]
    counts = Counter(number_column(estimate, name) for name in given)
    if order * len(given) > MOST_ORDER:
        raise BasisfitError(f"a derivative may be of order {MOST_ORDER} at most, not {order * len(given)}.")
    jets = Jets(tuple(counts), tuple(int(order) * count for count in counts.values())) if order else NO_JETS
    if (mean := mean_scale(estimate, scale)) is not None and order:
        return mean_derivative(Curve(estimate, jets=jets), mean, new, stderr)
    return at_new_rows(Curve(estimate, jets=jets), new, stderr, scale)


def number_column(estimate: Estimate, name: Any) -> str:
    columns = estimate.recipe.number_columns
    if not columns:
        raise BasisfitError(f"{estimate.formula} has no number or date among its inputs, so it has no slope.")
    if len(columns) == 1 and (name is None or (name in ("x", "x1") and columns[0] in ("x", "x1"))):
        return columns[0]
    if name is None:
        raise BasisfitError(f"say which input to differentiate along, with wrt= one of: {listed(columns)}.")
    for column in columns:
        if isinstance(name, str) and name in (column, quoted(column)):
            return column
    raise BasisfitError(
        f"wrt={name!r} is not a number or date that the fit reads. Use one of: {listed(columns)}."
    )
