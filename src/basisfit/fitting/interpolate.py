"""The entry point for a curve or surface through every row."""

from typing import Any

from basisfit.core.keywords import refusing_unknown
from basisfit.errors import BasisfitError
from basisfit.fitted import Fit
from basisfit.fitting.fit import fit
from basisfit.model.vocabulary import interpolant


@refusing_unknown
def interpolate(data: Any, y: Any, shape: str | None = None) -> Fit:
    """The curve or surface through every row, as in interpolate(x, y) or interpolate("table.csv", "temp").

    One input or a grid gets a cubic spline, and scattered points get polyharmonic splines. To choose or compute
    the inputs, write the model, as in fit("y ~ interpolant(log(x))", data).

    Args:
        data: As for `fit`, or the arrays of a meshgrid. Every column but the response is an input.
        y: The response, as an array or a column's name.
        shape: For one input: "increasing", "decreasing", "positive", or "monotone", which turns only at rows.
    """
    if y is None:
        raise BasisfitError("interpolate needs y: the values to pass through, or the name of their column.")
    return fit(interpolant(".", shape=shape), data, y)
