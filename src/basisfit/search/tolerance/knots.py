"""Moving a spline's knots until every cell has the same error (de Boor, "A Practical Guide to Splines", 1978)."""

from collections.abc import Iterator

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.record import record
from basisfit.core.tree import shortest

#: One step changes a cell's share of the knots by no more than this factor.
MOST_CHANGE = 4
#: A knot goes on to a row if its cells hold fewer than this.
FEW_ROWS = 4


@record
class Spacing:
    """How knots are spread along an input: this share of them lies below each edge."""

    edges: Vector
    shares: Vector
    #: The worst cell's error where this was found.
    error: float

    @staticmethod
    def evening(edges: Vector, x: Vector, errors: Vector, degree: int, minimax: bool) -> "Spacing":
        """The spacing that would even out these errors. A cell's goes as its width to the power degree + 1."""
        above, below = np.zeros((2, len(edges) - 1))
        for side in ("left", "right"):  # A knot belongs to both its cells.
            cells = edges[1:-1].searchsorted(x, side)
            np.maximum.at(above, cells, errors)
            np.maximum.at(below, cells, -errors)
        # The errors are those of least squares, which a minimax fit would centre.
        worst = (above + below) / 2 if minimax else np.maximum(above, below)
        needs = (worst / (worst.max() or 1) + 1e-30) ** (1 / (degree + 1))
        # A cell with hardly a row has no error to show, but would have if it grew.
        needs[np.bincount(cells, minlength=len(needs)) <= 1] = 1.0
        total = np.append(0, np.maximum(needs, needs.mean() / MOST_CHANGE).cumsum())
        return Spacing(edges, total / total[-1], float(worst.max()))

    def knots(self, cells: int, degree: int, values: Vector | None) -> tuple[float, ...] | None:
        """The inner edges of this many cells. Among given `values` each cell has one, or else this is None."""
        targets = np.linspace(0, 1, cells + 1)
        if values is None:
            edges, on_rows = np.interp(targets, self.shares, self.edges), np.zeros(cells - 1, bool)
        else:
            # The end cells have the spline's spare functions, so they need more rows.
            values = values[degree // 2 : len(values) - degree // 2]
            if cells >= len(values) - 1:
                return None
            wanted = np.diff(np.interp(values, self.edges, self.shares))
            ranks = np.interp(targets, _at_most_one_each(wanted, cells), np.arange(len(values)))
            on_rows = np.minimum(np.diff(ranks)[:-1], np.diff(ranks)[1:]) < FEW_ROWS
            ranks[1:-1][on_rows] = np.floor(ranks[1:-1][on_rows] + 0.5)
            edges = np.interp(ranks, np.arange(len(values)), values)
        if not (widths := np.diff(edges)).min() > 1e-13 * np.abs(edges[[0, -1]]).min():
            return None
        room = np.where(on_rows, 0, np.minimum(widths[:-1], widths[1:]) / 2000)
        return tuple(map(shortest, edges[1:-1].tolist(), room.tolist()))


def _at_most_one_each(wanted: Vector, cells: int) -> Vector:
    """The running share of the cells, if the gaps get them in these proportions but no gap gets more than one."""
    ordered = np.sort(wanted)[::-1]
    scales = (cells - np.arange(cells)) / ordered[::-1].cumsum()[::-1][:cells]  # If 0, 1, 2, … gaps are full.
    total = np.append(0, np.minimum(wanted * scales.max(), 1).cumsum())
    return total / total[-1]


def cut_corners(edges: Vector, heights: Vector, slack: float) -> Iterator[tuple[float, ...]]:
    """Inner knots for polygons with fewer corners than this one, and within `slack` of it. The fewest come first.

    Evening out errors bunches knots round a corner. Here a run of them gives way to the point where the
    sides before and after it meet, or to none.
    """
    slopes, last = np.diff(heights) / np.diff(edges), len(edges) - 1
    for length in range(last - 1, 0, -1):
        for i in range(1, last - length + 1):
            j = i + length - 1
            options: list[tuple[list[float], list[float]]] = [([], [])]
            if length > 1 and (turn := slopes[i - 1] - slopes[j]):
                step = (heights[j] - heights[i] - slopes[j] * (edges[j] - edges[i])) / turn
                if edges[i - 1] < edges[i] + step < edges[j + 1]:
                    options.append(([edges[i] + step], [heights[i] + slopes[i - 1] * step]))
            for at, height in options:
                x, y = np.r_[edges[:i], at, edges[j + 1 :]], np.r_[heights[:i], height, heights[j + 1 :]]
                if len(x) > 2 and np.abs(np.interp(edges, x, y) - heights).max() <= slack:
                    yield tuple(x[1:-1].tolist())
