"""A contour map of a function of two numbers."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import bounds
from basisfit.present.plot.axis import Ruler
from basisfit.present.plot.cloud import ALERT, Cloud
from basisfit.present.plot.lettering import heading, legend, literal
from basisfit.present.plot.panel import Panel
from basisfit.present.scene import Scene
from basisfit.present.view import View

SIDE = 120
#: The map is left blank farther than this from every row, as a share of its side.
REACH = 0.12
MOST_DOTS = 1_500


def surface_panel(scene: Scene, view: View) -> Panel:
    first, second = view.variables
    across, up = (Ruler(variable, _widened(*scene.span(variable))) for variable in view.variables)
    x, y = first.spaced(across.span, SIDE), second.spaced(up.span, SIDE)
    heights = view.at({first: np.tile(x, SIDE), second: np.repeat(y, SIDE)}).reshape(SIDE, SIDE)
    rows = (
        None if scene.sample is None else [variable.read(scene.sample.batch) for variable in view.variables]
    )
    remoteness = np.zeros_like(heights)
    if rows is not None:
        remoteness = _remoteness(
            np.interp(rows[0], x, np.arange(SIDE)), np.interp(rows[1], y, np.arange(SIDE))
        )
    heights[remoteness > 1.25] = (
        np.nan
    )  # The ragged edge that this leaves is painted over, along a smooth line.
    low, high = bounds(heights[np.isfinite(heights)])

    def draw(ax: Axes, _: Cloud | None) -> None:
        # A term is centred, so its colours part at 0.
        reach = max(-low, high)
        ends, colours = ((low, high), "viridis") if view.term is None else ((-reach, reach), "RdBu_r")
        levels = ticker.MaxNLocator(15, steps=[1, 2, 2.5, 5, 10]).tick_values(*ends)
        grid = across.drawn(x), up.drawn(y), np.ma.masked_invalid(heights)
        filled = ax.contourf(*grid, levels=levels, cmap=colours)
        if high > low:
            ax.contour(*grid, levels=levels, colors="black", linewidths=0.4, linestyles="solid", alpha=0.35)
        if remoteness.max() > 1:
            ax.contourf(
                *grid[:2], remoteness, levels=[1, remoteness.max()], colors=[ax.get_facecolor()], zorder=2.1
            )
        if rows is not None:
            _draw_rows(ax, across.drawn(rows[0]), up.drawn(rows[1]), scene.discounted)
        across.mark(ax, "x")
        up.mark(ax, "y")
        bar = ax.figure.colorbar(filled, ax=ax, pad=0.03, aspect=28)
        bar.ax.spines[:].set_visible(False)
        bar.ax.tick_params(labelsize="small", color="0.35")
        literal(bar.ax.set_ylabel(view.label))
        heading(ax, view.name)

    return Panel(
        f"{view.name or view.label} over {first.label} and {second.label}", draw, importance=high - low
    )


def _draw_rows(ax: Axes, x: Vector, y: Vector, discounted: Vector | None) -> None:
    if len(x) <= MOST_DOTS:
        area = 14 if len(x) < 200 else 5
        ax.scatter(
            x, y, area, "white", edgecolors="0.15", linewidths=area / 28, alpha=0.8, clip_on=False, zorder=3
        )
    if discounted is not None:
        area = 40 if len(x) <= MOST_DOTS else 6
        rings = ax.scatter(
            x[discounted], y[discounted], area, facecolors="none", edgecolors=ALERT, linewidths=0.8, zorder=3
        )
        legend(ax, [(rings, "discounted")])


def _widened(low: float, high: float) -> tuple[float, float]:
    """A span with some width, even if the variable had one value."""
    return (low, high) if low < high else (low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10)


def _remoteness(columns: Vector, rows: Vector) -> Matrix:
    """How far each cell of the map is from these places, given in cells. It is 1 at their reach."""
    from scipy.ndimage import distance_transform_edt, gaussian_filter

    empty = np.ones((SIDE, SIDE), bool)
    empty[rows.round().astype(int), columns.round().astype(int)] = False
    reach = SIDE * max(REACH, 1.5 / np.sqrt(np.count_nonzero(~empty)))  # A few places each reach farther.
    return gaussian_filter(distance_transform_edt(empty), reach / 2) / reach
