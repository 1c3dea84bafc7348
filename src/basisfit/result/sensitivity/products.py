"""A curve as a sum of products of curves of one input each."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from basisfit.core.arrays import Matrix
from basisfit.model.design import space_coefficients
from basisfit.result.curve import Curve
from basisfit.result.sensitivity.inputs import Inputs
from basisfit.solve.sobol import Products

#: Beyond this many pairs of products times inputs, or this many values of one space, sampling is the quicker.
MOST_PAIRS, MOST_VALUES = 1e8, 2e7


def as_products(curve: Curve, inputs: Inputs) -> list[Products] | None:
    """None if it is no such sum, or too long a one."""
    design, along = curve.design, cache(inputs.along)
    if any(len(own) > 1 for own in inputs.positions.values()):
        return None
    read = [[inputs.positions[key][0] for key in space.inputs] for space in design.spaces]
    alone: dict[int, list[int]] = {}
    crossed = []
    for index, piece in enumerate(design.pieces):
        if len(used := {j for margin in piece.margins for j in read[margin]}) > 1:
            crossed.append(index)
        else:
            alone.setdefault(min(used, default=0), []).append(index)
    summands: list[Products] = [
        {j: replace(curve, pieces=tuple(own))(along(j))[None]} for j, own in alone.items()
    ]

    @cache
    def curves(margin: int) -> list[Matrix | None]:
        space, pairs = design.spaces[margin], zip(design.spaces[margin].inputs, read[margin], strict=True)
        return [space.factored(k, along(j).values[key]) for k, (key, j) in enumerate(pairs)]

    count = len(summands)
    for index in crossed:
        margins = design.pieces[index].margins
        sizes = [design.spaces[margin].size for margin in margins]
        # The coefficients are summed into the widest margin of one input, which leaves the fewest products.
        single = [axis for axis, margin in enumerate(margins) if len(read[margin]) == 1]
        last = max(single, key=sizes.__getitem__, default=None)
        count += math.prod(sizes) // (1 if last is None else sizes[last])
        values = sum(
            size * len(inputs.shares[j]) for size, m in zip(sizes, margins, strict=True) for j in read[m]
        )
        if count**2 * len(inputs.shares) > MOST_PAIRS or values > MOST_VALUES:
            return None
        if any(each is None for margin in margins for each in curves(margin)):
            return None
        tables = [list(zip(read[margin], curves(margin), strict=True)) for margin in margins]
        summands.append(_expanded(space_coefficients(design, index, curve.theta), tables, last))
    return summands


def _expanded(coefficients: Matrix, tables: list[list[tuple[int, Any]]], last: int | None) -> Products:
    """One product for each combination of the functions of the margins but the `last`."""
    if last is None:
        products = {tables[0][0][0]: coefficients.reshape(-1, 1)}
        shape = coefficients.shape
    else:
        ((j, table),) = tables.pop(last)
        summed = np.moveaxis(coefficients, last, -1) @ table
        products, shape = {j: summed.reshape(-1, table.shape[1])}, summed.shape[:-1]
    for functions, own in zip(np.indices(shape).reshape(len(shape), -1), tables, strict=True):
        for j, table in own:
            products[j] = products.get(j, 1.0) * table[functions]
    return products
