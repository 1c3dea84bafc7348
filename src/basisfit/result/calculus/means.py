"""Slopes and areas of a family's mean, which its link makes of the curve. Their errors are by the delta method."""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.jets import NO_JETS, Jet, Jets
from basisfit.result.calculus.path import Path
from basisfit.result.calculus.segments import Segments, resolved
from basisfit.result.curve import Curve
from basisfit.result.functionals import Functional, variances
from basisfit.result.new_rows import each_row, inputs_only, open_new
from basisfit.result.prediction import checked_rows
from basisfit.result.scale import VALUE, MeanScale


def mean_derivative(curve: Curve, scale: MeanScale, new: Any, stderr: bool) -> Any:
    """`curve` is the same derivative of η."""
    estimate, jets = curve.estimate, curve.jets
    lower = {orders: _along(curve, orders) for orders in product(*(range(n + 1) for n in jets.orders))}

    def measured(batch: Batch) -> Matrix:
        series = {orders: each(batch) / _factorial(orders) for orders, each in lower.items()}
        whole = _factorial(jets.orders)
        values = _composed(scale, jets, series, 0)[jets.orders] * whole
        if not stderr:
            return values
        # As η moves by δ the mean moves by slope · δ, whose derivative is a sum by Leibniz's rule.
        slope, parts = _composed(scale, jets, series, 1), []
        for orders, each in lower.items():
            rest = tuple(np.subtract(jets.orders, orders).tolist())
            parts.append(Functional(each, batch, slope[rest][None] * whole / _factorial(orders)))
        return np.array([values, np.sqrt(variances(*parts))])

    table, recipe = open_new(estimate, new), inputs_only(estimate.recipe)
    with checked_rows(estimate, measured) as function:
        found = each_row(table, recipe, function, (2,) * stderr, estimate)
    return tuple(found) if stderr else found


def _factorial(orders: tuple[int, ...]) -> float:
    return float(math.prod(map(math.factorial, orders)))


def _along(curve: Curve, orders: tuple[int, ...]) -> Curve:
    used = {column: order for column, order in zip(curve.jets.columns, orders, strict=True) if order}
    return replace(curve, jets=Jets(tuple(used), tuple(used.values())) if used else NO_JETS)


def _composed(scale: MeanScale, jets: Jets, series: Jet, order: int) -> Jet:
    """The series of this derivative of the mean along η, given that of η."""
    mean = scale.steps[0].inverse

    def derivative(eta: Vector, count: int) -> Vector:
        along = Jets((VALUE.name,), (count + order,))
        held = eta.clip(-300, 300) if scale.family.link.unitless else eta  # Short of an overflow.
        return along.derivative(mean, {VALUE.name: held}) if count + order else scale.undone(eta)

    return jets.composed(series, derivative)


@record
class MeanPath(Path):
    """Its values are the mean."""

    scale: MeanScale

    def values(self, x: Vector, function: Any = None, shape: tuple[int, ...] = ()) -> Any:
        found = super().values(x, function, shape)
        return found if function else self.scale.undone(found)

    def segments(self, low: float, high: float) -> Segments:
        """Those of η are smooth, and are split until the mean is resolved too."""
        edges = np.unique(np.append(Path(self.curve, self.column, self.held).segments(low, high).lows, high))
        return resolved(self.values, edges, float(np.nanmax(np.abs(self.values(edges)))) or 1.0)

    def rates(self, rows: Batch) -> Any:
        return 1 / self.scale.rates(self.curve(rows))
