"""Sobol's indices of a fit: the share of the curve's variance that is due to each input."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Vector
from basisfit.data.sample import SAMPLE_ROWS
from basisfit.errors import BasisfitError
from basisfit.result.curve import Curve, defined_rows
from basisfit.result.estimate import Estimate, response_spread
from basisfit.result.new_rows import all_rows, inputs_only, open_new
from basisfit.result.scale import Scale, scale_of
from basisfit.result.sensitivity.inputs import Inputs, fitted_marginals, marginals_of
from basisfit.result.sensitivity.products import as_products
from basisfit.solve.sobol import Variances, by_sampling, of_products

#: The draws are as many as take about this many values of functions, within these limits.
MOST_WORK, LEAST_DRAWS, MOST_DRAWS = 2.5e8, 2**10, 2**16
#: Where products cancel, exact sums are given up once rounding may be this share of the variance.
MOST_ROUNDING = 1e-4


class Sensitivity(NamedTuple):
    names: list[str]
    main: Vector
    total: Vector
    notes: list[str]


def sensitivity(estimate: Estimate, data: Any, scale_name: str | None) -> Sensitivity:
    curve, scale = Curve(estimate), scale_of(estimate, scale_name)
    if not estimate.design.spaces:
        raise BasisfitError(f"{estimate.formula} has no inputs to be sensitive to.")
    inputs, notes = _inputs(estimate, data), []
    products = None if scale.steps else as_products(curve, inputs)
    found = None if products is None else of_products(products, inputs.shares)
    if found is None or not found.error <= MOST_ROUNDING * found.whole:
        work = (len(inputs.shares) + 2) * (curve.design.size if curve.compact is None else 50)
        count = int(np.clip(2 ** round(math.log2(MOST_WORK / work)), LEAST_DRAWS, MOST_DRAWS))
        found = _sampled(curve, scale, inputs, count)
        notes = [
            f"They are from {count:,} quasi-random draws, and good to about {found.error / (found.whole or 1):.1g}."
        ]
    size = abs(found.mean) + (0.0 if scale.steps else response_spread(estimate))
    if not found.whole > (1e-13 * size) ** 2:
        none = np.zeros(len(inputs.shares))
        return Sensitivity(inputs.names, none, none, ["The curve is constant, so no input has any effect."])
    if estimate.facts.deficient:
        notes.append(
            "The fitted rows do not tell some inputs' effects apart, so how those are shared is arbitrary."
        )
    total = (found.total / found.whole).clip(0, 1)
    return Sensitivity(inputs.names, (found.main / found.whole).clip(0, total), total, notes)


def _inputs(estimate: Estimate, data: Any) -> Inputs:
    if data is None:
        if not (marginals := fitted_marginals(estimate)):
            raise BasisfitError("this fit was saved without the spread of its inputs. Give them with data=.")
        return Inputs(estimate, marginals)
    rows = all_rows(open_new(estimate, data), inputs_only(estimate.recipe), estimate, SAMPLE_ROWS)[0]
    if not rows.size:
        raise BasisfitError("data= has no row with every input.")
    return Inputs(estimate, marginals_of(estimate, rows))


def _sampled(curve: Curve, scale: Scale, inputs: Inputs, count: int) -> Variances:
    values = curve.for_rows(count * (len(inputs.shares) + 2))

    def function(positions: Sequence[Indices]) -> Vector:
        with np.errstate(all="ignore"):
            rows = inputs.rows(dict(enumerate(positions)))
            found = scale.undone(values(rows)) if defined_rows(rows).all() else np.full(1, np.nan)
        if not np.isfinite(found).all():
            raise BasisfitError(
                "the curve is undefined at some combinations of the inputs' values, so they cannot be drawn "
                "independently. Make each computed input, such as log(a - b), a column of its own."
            )
        return found

    return by_sampling(function, inputs.shares, count)
