"""A contour map of a function of two numbers."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.data.batch import bounds
from basisfit.present.plot.axis import Ruler
from basisfit.present.plot.cloud import Cloud, ring
from basisfit.present.plot.lettering import heading, legend, literal
from basisfit.present.plot.panel import Panel
from basisfit.present.scene import Scene
from basisfit.present.view import View

SIDE = 120
#: As shares of its side, the map spans gaps of twice the reach between rows, and ends a margin beyond them.
REACH, MARGIN = 0.14, 0.02
MOST_DOTS = 1_500
EXTENSIONS = "neither", "min", "max", "both"


def is_surface(view: View) -> bool:
    return len(view.variables) == 2 and not view.variables[1].levels


def surface_panel(scene: Scene, view: View) -> Panel:
    first, second = view.variables
    across, up = (Ruler(variable, _widened(*scene.span(variable))) for variable in view.variables)
    x, y = first.spaced(across.span, SIDE), second.spaced(up.span, SIDE)
    heights = view.at({first: np.tile(x, SIDE), second: np.repeat(y, SIDE)}).reshape(SIDE, SIDE)
    rows = (
        None if scene.sample is None else [variable.read(scene.sample.batch) for variable in view.variables]
    )
    occupied = np.full((SIDE, SIDE), rows is None)
    if rows is not None:
        occupied[_cells(rows[1], y), _cells(rows[0], x)] = True
    remoteness = _remoteness(occupied)
    # The ragged edge that this leaves is painted over, along a smooth line.
    heights[remoteness > 1.25] = np.nan
    shown = heights[np.isfinite(heights)]
    # A surface can soar where there are no rows, which must not use up the colours.
    at_rows = heights[occupied & np.isfinite(heights)]
    low, high = bounds(at_rows if at_rows.size and np.ptp(at_rows) > 0 else shown)

    def draw(ax: Axes, _: Cloud | None) -> None:
        # A term is centred, so its colours part at 0.
        reach = max(-low, high)
        ends, colours = ((low, high), "viridis") if view.term is None else ((-reach, reach), "RdBu_r")
        levels = ticker.MaxNLocator(15, steps=[1, 2, 2.5, 5, 10]).tick_values(*ends)
        grid = across.drawn(x), up.drawn(y), np.ma.masked_invalid(heights)
        beyond = (shown < levels[0]).any() + 2 * (shown > levels[-1]).any()
        filled = ax.contourf(*grid, levels=levels, cmap=colours, extend=EXTENSIONS[beyond])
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
        _colour_bar(ax, filled, view.label)
        heading(ax, view.name)

    return Panel(
        f"{view.name or view.label} over {first.label} and {second.label}", draw, importance=high - low
    )


def residual_map(scene: Scene, residuals: Vector, name: str) -> Panel:
    """Each row of the sample in its place, coloured by its residual. A patch of one colour is something missed."""
    rulers = [Ruler(variable, scene.span(variable)) for variable in scene.view.variables]

    def draw(ax: Axes, _: Cloud | None) -> None:
        assert scene.sample is not None
        batch = scene.sample.batch
        reach = float(np.quantile(np.abs(residuals), 0.98)) or 1.0  # An outlier must not use up the colours.
        x, y = (ruler.drawn(ruler.variable.read(batch)) for ruler in rulers)
        area, few = np.clip(25_000 / batch.size, 3, 60), batch.size <= MOST_DOTS
        dots = ax.scatter(x, y, area, residuals, cmap="RdBu_r", vmin=-reach, vmax=reach, rasterized=not few)
        dots.set(edgecolor="0.5", linewidth=0.3 * few)
        for ruler, which in zip(rulers, "xy", strict=True):
            ruler.mark(ax, which)
        _colour_bar(ax, dots, name)

    return Panel(f"{name} over {' and '.join(ruler.variable.label for ruler in rulers)}", draw)


def _colour_bar(ax: Axes, colours: ScalarMappable, label: str) -> None:
    bar = ax.figure.colorbar(colours, ax=ax, pad=0.03, aspect=28)
    bar.ax.spines[:].set_visible(False)
    bar.ax.tick_params(labelsize="small", color="0.35")
    literal(bar.ax.set_ylabel(label))


def _draw_rows(ax: Axes, x: Vector, y: Vector, discounted: Vector | None) -> None:
    if len(x) <= MOST_DOTS:
        area = 14 if len(x) < 200 else 5
        ax.scatter(
            x, y, area, "white", edgecolors="0.15", linewidths=area / 28, alpha=0.8, clip_on=False, zorder=3
        )
    if discounted is not None:
        area = 40 if len(x) <= MOST_DOTS else 6
        legend(ax, ring(ax, x[discounted], y[discounted], area, crowded=False, zorder=3))


def _widened(low: float, high: float) -> tuple[float, float]:
    """A span with some width, even if the variable had one value."""
    return (low, high) if low < high else (low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10)


def _cells(values: Vector, grid: Vector) -> Indices:
    return np.interp(values, grid, np.arange(SIDE)).round().astype(np.intp)


def _remoteness(occupied: Matrix) -> Matrix:
    """How far each cell of the map is from the region of the rows. It is 1 where the map ends."""
    from scipy.ndimage import distance_transform_edt, gaussian_filter

    spacing = 1.5 / np.sqrt(np.count_nonzero(occupied))  # A few places each reach farther.
    reach, margin = SIDE * max(REACH, spacing), SIDE * max(MARGIN, spacing)
    near = distance_transform_edt(~occupied) <= reach
    # Growing the region and shrinking it again fills its gaps, but leaves its outline.
    region = near if near.all() else distance_transform_edt(near) > reach
    return gaussian_filter(distance_transform_edt(~region), margin / 2) / margin
