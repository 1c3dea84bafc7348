"""The basis functions, and how their weighted sum makes the curve."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from basisfit.basis.protocol import Space
from basisfit.basis.structure import Indicators, Piecewise
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch, bounds
from basisfit.data.sample import sample_positions
from basisfit.errors import BasisfitError
from basisfit.model.design import along as along_axis
from basisfit.model.design import row_products
from basisfit.present.plot.axis import Ruler
from basisfit.present.plot.cloud import Cloud
from basisfit.present.plot.curves import curve_panels
from basisfit.present.plot.lettering import heading, legend
from basisfit.present.plot.panel import PALETTE, Panel, baseline
from basisfit.present.scene import Scene
from basisfit.present.variables import TERM_CYCLES, Variable
from basisfit.present.view import View

MOST_DRAWN, MOST_NAMED = 120, 6
MOST_POINTS = 2_000
COLOURS = [colour for colour in PALETTE if colour != "#222222"]


def basis_panels(scene: Scene) -> list[Panel]:
    terms = [View(scene.estimate, term) for term in range(len(scene.estimate.term_names))]
    if curves := [panel for term in terms for panel in curve_panels(term)]:
        return curves
    sections = [
        Section(view, along, held)
        for view in _views(scene, terms)
        for along, held in scene.sections(view)
        if not along.levels
    ]
    if not sections:
        raise BasisfitError(f'{scene.estimate.formula} has no number to draw functions of. Use kind="fit".')
    if len(sections) > 2:
        return [section.weighted_panel() for section in sections]
    return [panel for section in sections for panel in (section.plain_panel(), section.weighted_panel())]


def _views(scene: Scene, terms: list[View]) -> list[View]:
    """The curved terms of an additive model, each apart. Anything else is clearer as a whole."""
    curved = [term for term in terms if term.design.size > 1 and not all(v.levels for v in term.variables)]
    additive = all(len(term.variables) == 1 for term in terms)
    return curved if additive and len(terms) > 1 and curved else [scene.view]


@record
class Summands:
    """Along a section, the curve is constant + weights @ functions."""

    names: list[str]
    functions: Matrix
    weights: Vector
    constant: float


@record
class Section:
    """The fit along one number, with any other inputs held still."""

    view: View
    along: Variable
    held: Mapping[Variable, float]

    @cached_property
    def ruler(self) -> Ruler:
        return Ruler.along(self.along, self.along.range, TERM_CYCLES)

    @cached_property
    def grid(self) -> Vector:
        points = self.view.grid(self.along, self.ruler.span)
        points = points[:: 1 + len(points) // MOST_POINTS] if self.view.design.size > MOST_DRAWN else points
        return points[np.isfinite(self.view.at({**self.held, self.along: points}))]

    @cached_property
    def curve(self) -> Vector:
        return self.view.at({**self.held, self.along: self.grid})

    @cached_property
    def summands(self) -> Summands:
        spaces, batch = self.view.design.spaces, self.view.rows({**self.held, self.along: self.grid})
        names: list[str] = []
        blocks, weights, bumps = [np.empty((0, batch.size))], [np.empty(0)], None
        for margins, found in self._weights(batch).items():
            columns = [_columns(spaces[margin], batch) for margin in margins]
            if len(margins) == 1 and _is_spline(spaces[margins[0]]):
                bumps = slice(len(names), len(names) + found.size)
            names += map(":".join, product(*(own for own, _ in columns)))
            blocks.append(row_products([values for _, values in columns]))
            weights.append(found.ravel())
        functions, weight = np.vstack(blocks), np.concatenate(weights)
        constant = float(np.mean(self.curve - weight @ functions))
        if bumps is not None:  # B-splines sum to 1, so they can carry the constant themselves.
            weight[bumps] += constant
            constant = 0.0
        return Summands(names, functions, weight, constant)

    def _weights(self, batch: Batch) -> dict[tuple[int, ...], Matrix]:
        """For each product of spaces that vary along the section, the weights of their `_columns`."""
        coef, design = self.view.estimate.coef[self.view.positions], self.view.design
        varies = [_varies(space, batch) for space in design.spaces]
        found: dict[tuple[int, ...], Matrix] = {}
        for piece, span in design.placed():
            weights = coef[span].reshape(piece.shape)
            for axis, margin in enumerate(piece.margins):
                space = design.spaces[margin]
                still = space.textbook(batch[:1].take(space.inputs))
                if whole := len(still) < piece.shape[axis]:
                    still = space.textbook(batch[:1].take(space.inputs), whole)
                if not varies[margin]:
                    weights = along_axis(still.T, weights, axis)
                elif _is_spline(space) and not whole:
                    # Textbook column j is B-spline j + 1 less its mean, and the B-splines sum to 1.
                    means = space.textbook(batch[:1].take(space.inputs), True)[1:] - still
                    weights = along_axis(np.eye(len(still) + 1)[:, 1:] - means.T, weights, axis)
            if margins := tuple(margin for margin in piece.margins if varies[margin]):
                found[margins] = found.get(margins, 0) + weights.ravel()
        return found

    def plain_panel(self) -> Panel:
        def draw(ax: Axes, _: Cloud | None) -> None:
            functions = self.summands.functions
            peaks = np.abs(functions).max(axis=1, keepdims=True, initial=1e-300)
            scaled = peaks.max(initial=0) > max(1.001, 5 * peaks.min(initial=np.inf))
            entries = self._draw_functions(ax, functions / peaks if scaled else functions)
            self.ruler.mark(ax)
            ax.set_ylabel("basis functions" + (", each scaled to 1" if scaled else ""))
            heading(ax, self.view.name)
            _legend_above(ax, entries)

        return Panel(f"the basis functions of {self.along.label}", draw, importance=-1)

    def weighted_panel(self) -> Panel:
        along, ruler, view = self.along, self.ruler, self.view

        def draw(ax: Axes, cloud: Cloud | None) -> None:
            summands, x = self.summands, ruler.drawn(self.grid)
            marks = [] if cloud is None else cloud.draw(ax, ruler, faint=True)
            entries = self._draw_functions(ax, summands.weights[:, None] * summands.functions)
            if abs(summands.constant) > 1e-3 * np.abs(self.curve).max():
                level = np.full(len(x), summands.constant)
                entries.append((ax.plot(x, level, color="0.5", linewidth=1, linestyle="--")[0], "constant"))
            (total,) = ax.plot(x, self.curve, color="black", linewidth=1.8, zorder=3)
            ruler.mark(ax, held=bool(self.held))
            ax.set_ylabel(view.label)
            heading(ax, view.name)
            _legend_above(ax, [(total, "weighted sum"), *entries, *marks])

        shows_rows = view.term is None and not self.held
        return Panel(
            f"the weighted basis functions of {along.label}, and their sum",
            draw,
            (lambda seen: (ruler.positions(along.read(seen.batch)), seen.batch.y)) if shows_rows else None,
            along.logarithmic,
            float(np.ptp(self.curve)),
        )

    def _draw_functions(self, ax: Axes, values: Matrix) -> list[tuple[Any, str]]:
        """Draw them, or an even share of them. Returns entries for the legend, if they are few enough to name."""
        x, drawn = self.ruler.drawn(self.grid), sample_positions(len(values), MOST_DRAWN)
        width = 1.2 if len(drawn) <= 30 else 0.6
        baseline(ax)
        lines = [
            ax.plot(x, values[j], color=colour, linewidth=width, zorder=2)[0]
            for j, colour in zip(drawn, cycle(COLOURS), strict=False)
        ]
        if len(drawn) < len(values):
            ax.set_title(f"{len(drawn)} of {len(values):,} functions", loc="right", size="x-small", c="0.35")
        return list(zip(lines, self.summands.names, strict=True)) if len(values) <= MOST_NAMED else []


def _legend_above(ax: Axes, entries: list[tuple[Any, str]]) -> None:
    """The functions fill the panel, so the legend gets room of its own."""
    if entries:
        columns = min(len(entries), 4 if max(len(name) for _, name in entries) < 7 else 2)
        bottom, top = ax.get_ylim()
        ax.set_ylim(bottom, top + (top - bottom) * (0.04 + 0.085 * math.ceil(len(entries) / columns)))
        legend(ax, entries, place="upper left", columns=columns)


def _is_spline(space: Space) -> bool:
    """Whether its functions are pieces that add up to 1."""
    return isinstance(space.structure(), Piecewise) and bool(space.constant().all())


def _varies(space: Space, batch: Batch) -> bool:
    ranges = [] if isinstance(space.structure(), Indicators) else map(bounds, batch.take(space.inputs))
    return any(low < high for low, high in ranges)


def _columns(space: Space, batch: Batch) -> tuple[Sequence[str], Matrix]:
    """A space's textbook functions and their names. B-splines come as they are, and not centred."""
    whole = _is_spline(space)
    values = space.textbook(batch.take(space.inputs), whole)
    return space.coding(whole).names if len(values) <= MOST_NAMED else ("",) * len(values), values
