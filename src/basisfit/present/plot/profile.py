"""A curve with its band and its rows, along one variable and perhaps for each level of a factor."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import bounds
from basisfit.data.deviations import sigma_key
from basisfit.present.plot.axis import Ruler
from basisfit.present.plot.cloud import INK, MOST_ERROR_BARS, Cloud, Placement, error_bars
from basisfit.present.plot.components import component_curves
from basisfit.present.plot.lettering import footnote, heading, legend
from basisfit.present.plot.panel import CURVE, PALETTE, Panel, baseline
from basisfit.present.scene import FittedRows, Scene
from basisfit.present.variables import CURVE_CYCLES, TERM_CYCLES, Variable
from basisfit.present.view import LEVEL, View
from basisfit.result.scale import statistic

#: The share of the space between two levels that their rows are spread over.
LEVEL_WIDTH = 0.7


@record
class Profile:
    scene: Scene
    view: View
    along: Variable
    by: Variable | None = None
    #: The values of the view's other variables.
    held: Mapping[Variable, float] = field(default_factory=dict)

    def panel(self) -> Panel:
        caption = f"{self.view.name or self.view.label} against {self.along.label}" + (
            f", by {self.by.label}" if self.by else ""
        )
        low, high = bounds(np.nan_to_num(self.view.at(self._point(self._grids[0], 0))))
        logarithmic, strip = self.along.logarithmic, None
        if self.view.term is None and self.scene.sample is not None:
            strip = Panel("residuals", self._draw_strip, self._placement(residuals=True), logarithmic)
        return Panel(caption, self.draw, self._placement(), logarithmic, high - low, strip)

    @cached_property
    def ruler(self) -> Ruler:
        cycles = CURVE_CYCLES if self.view.term is None else TERM_CYCLES
        return Ruler.along(self.along, self.scene.span(self.along), cycles)

    @property
    def groups(self) -> int:
        return len(self.by.levels) if self.by else 1

    @cached_property
    def _grids(self) -> list[Vector]:
        """Where to draw each group's curve: only as far as its own rows go, if they are all at hand."""
        if self.along.levels:
            return [np.arange(len(self.along.levels))] * self.groups
        spans, sample = [self.ruler.span] * self.groups, self.scene.sample
        if self.by and sample and not self.scene.sampled and not self.ruler.folded:
            x, group = self.along.read(sample.batch), self.by.read(sample.batch)
            own = [bounds(x[group == index]) for index in range(self.groups)]
            spans = [span if span[0] < span[1] else self.ruler.span for span in own]
        return [self.view.grid(self.along, span) for span in spans]

    def _point(self, x: Vector, group: int) -> dict[Variable, Any]:
        return {**self.held, self.along: x, **({self.by: group} if self.by else {})}

    def _placement(self, residuals: bool = False) -> Placement:
        # It may travel to a cluster, so it must not hold the scene and its table.
        along, by, ruler, groups, held = self.along, self.by, self.ruler, self.groups, bool(self.held)
        effect = None if self.view.term is None else self.view.function(self.scene.reached)
        grid, scale = self._grids[0], self.view.scale
        section = self.view.at(self._point(grid, 0)) if held else grid

        def project(seen: FittedRows) -> tuple[Vector, Vector]:
            x = ruler.positions(along.read(seen.batch))
            if effect is None:
                y = seen.observed(scale) - scale.undone(seen.fitted) if residuals else seen.observed(scale)
            else:  # Partial residuals.
                y = (
                    seen.observed(scale)
                    - seen.fitted
                    + (np.interp(x, grid, section) if held else effect(seen.batch))
                )
            if along.levels:
                # A plain seed might be the one that made the user's data, and the jitter would then follow them.
                jitter = np.random.default_rng([seen.batch.start, 0x5EED]).uniform(-0.35, 0.35, len(x))
                x = x + _dodge((by.read(seen.batch) if by else 0) + jitter, groups)
            return x, y

        return project

    def draw(self, ax: Axes, cloud: Cloud | None) -> None:
        coloured = self._coloured
        colours = PALETTE[: self.groups] if coloured else (CURVE,) * self.groups
        marks = [] if cloud is None else self._draw_rows(ax, cloud)
        bands = [self.view.band(self._point(grid, group)) for group, grid in enumerate(self._grids)]
        if cloud is not None and not self.by and not self.along.levels:
            marks += cloud.draw_shares(ax, self.scene, self.view, self.ruler)
        if self.view.term is not None:
            baseline(ax)
        draw = self._draw_levels if self.along.levels else self._draw_curve
        drawn = [draw(ax, group, band, colours[group]) for group, band in enumerate(bands)]
        if self.view.term is None and not self.by and not self.along.levels:
            marks = [*self._draw_components(ax), *marks]
        if self.scene.observed and self.view.term is None:
            marks = [self._draw_observed(ax, colours), *marks]
        self.ruler.mark(ax, held=bool(self.held))
        ax.set_ylabel(self.view.label)
        heading(ax, self.view.name)
        if cloud is not None:
            _keep_rows_in_sight(ax, cloud)
            if self.view.term is not None:
                _keep_effect_in_sight(ax, cloud, np.hstack(bands))
        if self.by and coloured:
            legend(ax, [*zip(drawn, self.by.levels, strict=True), *marks], self.by.label)
        elif self.view.term is None and not self.by:
            banded = np.isfinite(bands[0][1]).any()
            estimate, scale = self.scene.estimate, self.view.scale
            name = statistic(estimate, scale) if scale.steps or estimate.facts.quantile else "fit"
            name += f"{',' if estimate.facts.quantile else ' with'} {LEVEL:.0%} interval" if banded else ""
            legend(ax, [(drawn[0], name), *marks])
        elif marks:
            legend(ax, marks)

    def _draw_components(self, ax: Axes) -> list[tuple[Any, str]]:
        """Returns entries for the legend. Components that cancel may be huge, so they do not set the scale."""
        if not len(curves := component_curves(self.view, self._point(self._grids[0], 0))):
            return []
        x = self.ruler.drawn(self._grids[0])
        style: dict[str, Any] = {"linewidth": 1, "zorder": 2.6, "scaley": False}
        for curve, colour in zip(curves[1:], cycle(PALETTE[1:]), strict=False):
            ax.plot(x, curve, color=colour, **style)
            shade = Polygon(
                np.column_stack([[*x, *x[::-1]], [*curve, *curves[0][::-1]]]),
                color=colour,
                alpha=0.15,
                linewidth=0,
            )
            ax.add_artist(shade)
        (rest,) = ax.plot(x, curves[0], color="0.45", linestyle="--", **style)
        return [(Line2D([], [], color=PALETTE[1], linewidth=1), "each component"), (rest, "background")]

    def _draw_strip(self, ax: Axes, cloud: Cloud | None) -> None:
        assert cloud is not None
        self._draw_rows(ax, cloud)
        ax.axhline(0, color=CURVE, linewidth=1, zorder=1.8)
        self.ruler.mark(ax)
        ax.set_ylabel("residual")
        ax.locator_params("y", nbins=4)
        ax.margins(y=0.15)

    def _draw_observed(self, ax: Axes, colours: Sequence[str]) -> tuple[Any, str]:
        """Where a new observation should fall. Returns an entry for the legend."""
        style: dict[str, Any] = {"linewidth": 0.9, "linestyle": ":", "zorder": 2.5}
        for group, grid in enumerate(self._grids):
            ends = self.view.band(self._point(grid, group), observed=True)[1:]
            if self.along.levels:
                x, half = self._places(group)
                ax.hlines(ends.ravel(), np.tile(x - half, 2), np.tile(x + half, 2), colours[group], **style)
            else:
                ax.plot(self.ruler.drawn(grid), ends.T, color=colours[group], **style)
        return Line2D([], [], color=INK if self.by else CURVE, **style), f"{LEVEL:.0%} of new observations"

    @property
    def _coloured(self) -> bool:
        return self.by is not None and self.groups <= len(PALETTE)

    def _places(self, group: int) -> tuple[Vector, float]:
        """The middle of a group's bar at each level, and half its width."""
        return self._grids[group] + _dodge(group, self.groups), 0.42 * LEVEL_WIDTH / self.groups

    def _draw_rows(self, ax: Axes, cloud: Cloud) -> list[tuple[Any, str]]:
        assert self.scene.sample is not None
        batch, coloured = self.scene.sample.batch, self._coloured
        colours: Any = np.array(PALETTE)[self.by.read(batch)] if self.by and coloured else INK
        errors, across = error_bars(self.scene), batch.values.get(sigma_key(self.along.label))
        if across is not None and cloud.density is None and batch.size <= MOST_ERROR_BARS:
            left, right = (self.ruler.drawn(cloud.x + way * across) for way in (-1, 1))
            ax.hlines(cloud.y, left, right, colours, linewidth=0.7, alpha=0.45, zorder=1)
        return cloud.draw(ax, self.ruler, colours, errors, faint=coloured or self.view.term is not None)

    def _draw_curve(self, ax: Axes, group: int, band: Matrix, colour: str) -> Any:
        grid, (curve, lower, upper) = self._grids[group], band
        x, few = self.ruler.drawn(grid), self.groups <= len(PALETTE)
        turns = np.count_nonzero(np.diff(np.diff(curve) > 0))
        width = 1.8 if few and turns < 30 else 0.9
        beyond = (grid < self.along.range[0]) | (grid > self.along.range[1])
        if beyond.any() and self.along.period is None:
            ax.plot(x, curve, color=colour, linewidth=width / 2, linestyle="--", zorder=3)
            curve = np.where(beyond, np.nan, curve)
        (line,) = ax.plot(x, curve, color=colour, linewidth=width, zorder=3)
        if not few or not np.isfinite(lower).any():
            return line
        shade = 0.16 if self.by else 0.24
        return ax.fill_between(x, lower, upper, color=colour, alpha=shade, linewidth=0, zorder=2), line

    def _draw_levels(self, ax: Axes, group: int, band: Matrix, colour: str) -> Any:
        (x, half), (mean, lower, upper) = self._places(group), band
        bars = ax.hlines(mean, x - half, x + half, colour, linewidth=1.8, zorder=3)
        if not np.isfinite(lower).any():
            return bars
        ends = np.column_stack([x - half, x + half, x + half]).ravel()
        gaps = np.tile([1, 1, np.nan], len(x))
        box = ax.fill_between(
            ends,
            lower.repeat(3) * gaps,
            upper.repeat(3) * gaps,
            color=colour,
            alpha=0.24,
            linewidth=0,
            zorder=2,
        )
        return box, bars


def _dodge(group: Any, groups: int) -> Any:
    """How far to the side of its level's tick a group stands."""
    return (group - (groups - 1) / 2) * LEVEL_WIDTH / groups


def _keep_rows_in_sight(ax: Axes, cloud: Cloud) -> None:
    """A band or an error bar that runs away must not flatten the rows."""
    low, high = bounds(cloud.y if cloud.density is None else cloud.density.y)
    (bottom, top), reach = ax.get_ylim(), high - low
    if reach > 0 and top - bottom > 4 * reach and ax.get_autoscaley_on():
        ax.set_ylim(max(bottom, low - reach), min(top, high + reach))


def _keep_effect_in_sight(ax: Axes, cloud: Cloud, band: Matrix) -> None:
    """Nor must partial residuals flatten an effect: with its band, it has a third of the height at least."""
    low, high = bounds(band[np.isfinite(band)])
    (bottom, top), reach = ax.get_ylim(), high - low
    if reach > 0 and top - bottom > 3 * reach:
        bottom, top = ax.set_ylim(max(bottom, low - reach), min(top, high + reach))
        if beyond := np.count_nonzero((cloud.y < bottom) | (cloud.y > top)) / len(cloud.y):
            footnote(ax, f"{max(beyond, 0.01):.0%} of the rows are off the scale", "left")
