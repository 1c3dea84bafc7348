"""Each peak or decay of a fit on its own, standing on the rest of the curve."""

from dataclasses import replace

import numpy as np

from basisfit.core.arrays import Matrix
from basisfit.present.view import Point, View


def component_curves(view: View, point: Point) -> Matrix:
    """(curves × points): the curve without any component, and then with each. There are none if that says nothing."""
    estimate, design = view.estimate, view.estimate.design
    pieces = [(piece, span) for piece, span in design.placed() if len(piece.margins) == 1]
    sets = [
        span.start + own for piece, span in pieces for own in design.spaces[piece.margins[0]].components()
    ]
    if not sets or (len(sets) == 1 and len(sets[0]) + design.has_intercept == design.size):
        return np.empty((0, 0))
    rest = np.ones((1 + len(sets), design.size))
    rest[:, np.concatenate(sets)] = 0
    for row, columns in zip(rest[1:], sets, strict=True):
        row[columns] = 1
    return np.array(
        [replace(view, estimate=replace(estimate, theta=estimate.theta * row)).at(point) for row in rest]
    )
