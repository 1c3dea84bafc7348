"""Interpolating one input or a grid. Each input is one banded system, so the time is linear in the rows."""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import make_interp_spline

from basisfit.basis.interpolant.grid import GridSplines, Knots
from basisfit.core.arrays import Matrix, Vector


def on_grid(keys: tuple[str, ...], axes: Sequence[Vector], y: Matrix) -> tuple[GridSplines, Vector]:
    """The not-a-knot cubic spline along each axis. Two values give a line, and three a parabola."""
    found = []
    for x in axes:
        spline = make_interp_spline(x, y, min(3, len(x) - 1), check_finite=False)
        found.append(Knots(spline.t, spline.k))
        y = np.moveaxis(spline.c, 0, -1)
    return GridSplines(keys, tuple(found)), y.ravel()


def with_shape(keys: tuple[str, ...], x: Vector, y: Vector, shape: str) -> tuple[GridSplines, Vector]:
    """The cubics that have the spline's slopes at the rows, each limited just enough to keep the shape.

    The limits are those of Hyman, "Accurate monotonicity preserving cubic interpolation", 1983.
    """
    slopes, widths = make_interp_spline(x, y, min(3, len(x) - 1), check_finite=False)(x, 1), np.diff(x)
    if shape == "positive":
        least, most = np.append(-3 * y[:-1] / widths, -np.inf), np.append(np.inf, 3 * y[1:] / widths)
    else:
        secants = np.pad(3 * np.diff(y) / widths, 1, "edge")
        least = np.minimum(np.maximum(secants[:-1], secants[1:]), 0)
        most = np.maximum(np.minimum(secants[:-1], secants[1:]), 0)
    slopes = slopes.clip(least, most)
    # With every knot doubled, the coefficients are the two inner Bézier points of each cubic.
    inner = np.column_stack([y[:-1] + slopes[:-1] * widths / 3, y[1:] - slopes[1:] * widths / 3]).ravel()
    theta = np.concatenate([y[:1], inner.clip(0) if shape == "positive" else inner, y[-1:]])
    return GridSplines(keys, (Knots(np.pad(x.repeat(2), 2, "edge"), 3),)), theta
