"""Where a spline's knots go, and the B-splines that they give."""

import math
from typing import NamedTuple

import numpy as np

from basisfit.basis.structure import Piecewise
from basisfit.core.arrays import Matrix, Vector

#: So many of a sample's outermost values show how fast its tail falls off.
TAIL_VALUES = 20
#: Cells would lose their penalty to rounding between values as close as this share of the bulk's span, or of the range.
CLOSE_IN_BULK, CLOSE = 1e-9, 1e-14


def apart(distinct: Vector) -> Vector:
    """These sorted values, with one for any that differ only by rounding, as 0.3 and 3 * 0.1 do. The ends stay."""
    tail = len(distinct) // 20
    least = max(CLOSE_IN_BULK * (distinct[-1 - tail] - distinct[tail]), CLOSE * (distinct[-1] - distinct[0]))
    kept = distinct[np.diff(distinct, prepend=-np.inf) > least]
    kept[-1] = distinct[-1]
    return kept


def place_edges(distinct: Vector, cells: int, degree: int, periodic: bool) -> Vector:
    """The edges of `cells` cells from the first to the last of these sorted values.

    Half the knots follow the data and half the distance, so that a long tail gets some. No gap counts for
    more than one cell, so a stray value takes no more, and cells are not left empty.
    """
    gaps = np.diff(distinct)
    shares = np.linspace(0, 1, cells + 1)
    if 2 * (cells + degree) > len(distinct):
        # Nearly a function for each value: follow the values, and skip some at each end as interpolation does.
        skipped = 0 if periodic or cells + degree > len(distinct) else (degree - 1) / 2
        shares[1:-1] = (np.arange(1, cells) + skipped) / (cells + 2 * skipped)
        lengths = np.ones(len(gaps))
    else:
        capped = np.minimum(gaps, _longest_counted(gaps, cells))
        lengths = capped / capped.sum() + 1 / len(gaps)
    along = np.concatenate([[0], np.cumsum(lengths)])
    return np.interp(shares * along[-1], along, distinct)


def with_unseen_tails(distinct: Vector, multiple: float) -> Vector:
    """A sample's values, between the least and greatest of so many times its rows. Each end gap gets values as far
    as a tail that falls off as the sample's does would have rows there.

    Otherwise that gap would be one cell, with hundreds of rows, however many knots there were.
    """
    if multiple < 2 or len(distinct) < 10 * TAIL_VALUES:
        return distinct
    found = []
    for outward in (distinct[::-1], distinct):
        end, last, tail = outward[-1], outward[-2], outward[-TAIL_VALUES - 2 : -1]
        scale = np.mean(tail[1:] - tail[0])
        reach = min(math.log(multiple), (end - last) / scale - 0.25) if scale else 0.0
        found.append(last + scale * np.arange(0.25, reach, 0.25))
    return np.union1d(distinct, np.concatenate(found))


def _longest_counted(gaps: Vector, cells: int) -> float:
    """The cap c at which c = Σ min(gap, c) / cells."""
    ordered = np.sort(gaps)
    caps = np.cumsum(ordered)[::-1][:cells] / (cells - np.arange(cells))  # If 0, 1, 2, … gaps exceed it.
    return float(caps.min())


def bsplines(edges: Vector, degree: int, period: float | None) -> Piecewise:
    """The B-splines on these cells, by the Cox–de Boor recurrence on each cell's polynomials.

    Beyond the edges they go on as straight lines. Periodic ones are left unwrapped: the last `degree`
    continue the first.
    """
    cells, widths = len(edges) - 1, np.diff(edges)
    knots = _extended(edges - edges[0], degree, period)
    cell = np.arange(cells) + degree
    polynomials = np.zeros((cells, degree + 1, degree + 1))
    polynomials[:, 0, 0] = 1.0
    for level in range(1, degree + 1):
        lower, polynomials = polynomials, np.zeros_like(polynomials)
        for j in range(level):
            left, right = knots[cell - level + 1 + j], knots[cell + 1 + j]
            # The rising share (x − left) / (right − left), as a line in u.
            rising = lower[:, :, j] * ((knots[cell] - left) / (right - left))[:, None]
            rising[:, 1:] += lower[:, :-1, j] * (widths / (right - left))[:, None]
            polynomials[:, :, j] += lower[:, :, j] - rising
            polynomials[:, :, j + 1] += rising

    below, above = np.zeros((2, 1, degree + 1, degree + 1))
    below[0, :2] = polynomials[0, :2]
    above[0, :2] = polynomials[-1].sum(axis=0), np.arange(degree + 1) @ polynomials[-1]
    inner = np.arange(-1, cells + 1).clip(0, cells - 1)
    origins = np.concatenate([edges[:1], edges])
    return Piecewise(
        edges, origins, 1 / widths[inner], inner, np.concatenate([below, polynomials, above]), period
    )


class Bends(NamedTuple):
    """The changes of slope of a spline's control polygon. Σ bend² / length is close to ∫f″²."""

    #: (bends × B-splines), with x mapped to [0, 1].
    matrix: Matrix
    lengths: Vector
    #: Where each lies, in the units of x.
    places: Vector


def bends(edges: Vector, degree: int, periodic: bool) -> Bends:
    """One at the Greville point of each B-spline, but for those at the two ends."""
    span = edges[-1] - edges[0]
    knots = _extended((edges - edges[0]) / span, degree, 1.0 if periodic else None)
    points = np.convolve(knots[1:-1], np.ones(degree) / degree, "valid")
    vertices = np.eye(len(points))
    if periodic:
        cells = len(edges) - 1
        index = np.arange(cells + 2)
        points, vertices = points[index % cells] + index // cells, np.eye(cells)[index % cells]
    gaps = np.diff(points)
    matrix = np.diff(np.diff(vertices, axis=0) / gaps[:, None], axis=0)
    return Bends(matrix, (gaps[1:] + gaps[:-1]) / 2, edges[0] + span * points[1:-1])


def _extended(offsets: Vector, degree: int, period: float | None) -> Vector:
    """With `degree` more knots at each end: repeated ones, or those of the next cycle."""
    cells = len(offsets) - 1
    index = np.arange(-degree, cells + degree + 1)
    return (
        offsets[index.clip(0, cells)] if period is None else offsets[index % cells] + index // cells * period
    )
