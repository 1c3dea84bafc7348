"""The rows on a panel: a dot for each, or a density where there are too many."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.jit import loop
from basisfit.core.record import record
from basisfit.data.batch import bounds
from basisfit.present.plot.axis import Ruler
from basisfit.present.scene import FittedRows, Scene
from basisfit.present.view import View
from basisfit.result.bands import noise_variances

#: From rows to their places on a panel.
Placement = Callable[[FittedRows], tuple[Vector, Vector]]

INK, ALERT = "#3d4652", "#d1400f"
CELLS = 300, 200
MOST_ERROR_BARS = 1_000
MOST_STRETCHES, LEAST_IN_STRETCH = 20, 30
_SHADES = LinearSegmentedColormap.from_list("rows", ["#c8ced6", "#5d6877"])


@record
class Density:
    """counts[i, j] rows lie between x[i] and x[i + 1], and between y[j] and y[j + 1]."""

    x: Vector
    y: Vector
    counts: Matrix


@record
class Cloud:
    """The places of the sample's rows, and the density of all the rows if they are more."""

    x: Vector
    y: Vector
    density: Density | None
    #: Which of the sample's rows a robust loss discounted.
    discounted: Vector | None

    def draw(
        self,
        ax: Axes,
        ruler: Ruler | None = None,
        colours: Any = INK,
        errors: Vector | None = None,
        faint: bool = False,
    ) -> list[tuple[Any, str]]:
        """Draw the rows, with a colour and an error bar for each if given. Returns entries for the legend."""
        drawn = ruler.drawn if ruler else np.asarray
        x, count = drawn(self.x), len(self.x)
        area = float(np.clip(260 / math.sqrt(count), 4, 26))
        alpha = float(np.clip(16 / math.sqrt(count), 0.2, 0.85)) * (0.7 if faint and count > 100 else 1)
        if self.density is not None:
            counts = np.ma.masked_equal(self.density.counts.T, 0)
            shading = LogNorm(1, max(2, counts.max()))
            edges = drawn(self.density.x), self.density.y
            mesh = ax.pcolormesh(*edges, counts, cmap=_SHADES, norm=shading, rasterized=True, zorder=1)
            del mesh.sticky_edges.x[:], mesh.sticky_edges.y[:]  # Keep the usual margins.
            # Drawing needs no path for each cell, but placing a legend would make them all, and ignore them.
            Collection.set_paths(mesh, [])
        else:
            if errors is not None and count <= MOST_ERROR_BARS:
                ax.vlines(
                    x, self.y - errors, self.y + errors, colours, linewidth=0.7, alpha=0.6 * alpha, zorder=1
                )
            ax.scatter(
                x,
                self.y,
                area,
                color=colours,
                alpha=alpha,
                linewidths=0,
                rasterized=count > 2000,
                zorder=3.5 if count <= 50 and not faint else 1,
            )
        if self.discounted is None:
            return []
        return ring(ax, x[self.discounted], self.y[self.discounted], 2.5 * area, count > 2000, zorder=1.5)

    def draw_shares(
        self, ax: Axes, scene: Scene, view: View, ruler: Ruler | None = None
    ) -> list[tuple[Any, str]]:
        """Rows of 0 and 1 say little to the eye, so this adds the share of 1 in each stretch of them."""
        count = min(MOST_STRETCHES, len(self.x) // LEAST_IN_STRETCH)
        if scene.sample is None or not view.scale.steps or count < 3 or not np.isin(self.y, (0, 1)).all():
            return []
        edges = np.quantile(self.x, np.arange(1, count) / count)
        stretches, weights = edges.searchsorted(self.x), scene.sample.batch.full_weights
        totals, x, y = (np.bincount(stretches, weights * each) for each in (1, self.x, self.y))
        at, shares = (each[totals > 0] / totals[totals > 0] for each in (x, y))
        marks = ax.scatter(
            ruler.drawn(at) if ruler else at, shares, 22, "white", marker="D", edgecolors=INK, zorder=3.4
        )
        return [(marks, "share among nearby rows")]


def ring(ax: Axes, x: Vector, y: Vector, area: float, crowded: bool, zorder: float) -> list[tuple[Any, str]]:
    """Mark the rows that a robust loss discounted. Returns entries for the legend."""
    rings = ax.scatter(x, y, area, facecolors="none", edgecolors=ALERT, zorder=zorder)
    rings.set(linewidth=0.4 if crowded else 0.9, rasterized=crowded)
    return [(rings, "discounted")]


def error_bars(scene: Scene) -> Vector | None:
    """One standard deviation of each of the sample's rows, where the user gave sigma or unequal weights."""
    estimate = scene.estimate
    if scene.sample is None or (batch := scene.sample.batch).weights is None or estimate.facts.family:
        return None
    if estimate.facts.weighting == "weights" and estimate.facts.common_weight is not None:
        return None
    if estimate.facts.quantile is not None:  # It has no noise level by which to scale relative weights.
        return 1 / batch.root_weights / scene.view.scale.rates(batch.y) if estimate.recipe.sigma else None
    return np.sqrt(noise_variances(estimate, batch)) / scene.view.scale.rates(batch.y)


def clouds(scene: Scene, placements: Sequence[Placement], logarithmic: Sequence[bool]) -> list[Cloud]:
    """A cloud for each placement. However many there are, their densities share two passes over the rows."""
    assert scene.sample is not None
    found = _densities(scene, placements, logarithmic) if scene.streams and placements else None
    return [
        Cloud(*project(scene.sample), found[index] if found else None, scene.discounted)
        for index, project in enumerate(placements)
    ]


def _densities(scene: Scene, placements: Sequence[Placement], logarithmic: Sequence[bool]) -> list[Density]:
    def places(seen: FittedRows) -> list[tuple[Vector, Vector]]:
        pairs = (project(seen) for project in placements)
        return [(np.log(x) if log else x, y) for (x, y), log in zip(pairs, logarithmic, strict=True)]

    def extents(seen: FittedRows) -> Matrix:
        """(panel, axis, end), with the low end negated so that both ends merge by their maximum."""
        return np.array([[bounds(x), bounds(y)] for x, y in places(seen)]) * [-1, 1]

    ends = scene.reduce(extents, lambda a, b: np.fmax(a, b)) * [-1, 1]
    lows, widths = ends[..., 0], ends[..., 1] - ends[..., 0]
    widths = np.where(widths > 0, widths, 1e-3 * np.abs(lows) + 1e-300)

    def counts(seen: FittedRows) -> Matrix:
        found = np.zeros((len(placements), *CELLS), np.int64)
        for (x, y), *rest in zip(places(seen), lows, widths, found, strict=True):
            _count(np.ascontiguousarray(x, float), np.ascontiguousarray(y, float), *rest)
        return found

    densities = []
    for low, width, total, log in zip(
        lows, widths, scene.reduce(counts, operator.add), logarithmic, strict=True
    ):
        x, y = (np.linspace(a, a + b, cells + 1) for a, b, cells in zip(low, width, CELLS, strict=True))
        densities.append(Density(np.exp(x) if log else x, y, total))
    return densities


@loop
def _count(x: Vector, y: Vector, lows: Vector, widths: Vector, counts: Matrix) -> None:
    """numpy.histogram2d for equal cells, which need no search."""
    across, up = counts.shape
    x_low, y_low, x_scale, y_scale = lows[0], lows[1], across / widths[0], up / widths[1]
    for row in range(len(x)):
        i, j = (x[row] - x_low) * x_scale, (y[row] - y_low) * y_scale
        if i >= 0 and j >= 0:  # Not so for NaN.
            counts[int(min(i, across - 1.0)), int(min(j, up - 1.0))] += 1
