"""The basis functions, and how their weighted sum makes the curve."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, product

import numpy as np
from matplotlib.axes import Axes

from basisfit.basis.factor import Levels
from basisfit.basis.protocol import Family
from basisfit.basis.spline import BSplines
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch, bounds
from basisfit.errors import BasisfitError
from basisfit.model.design import along as along_axis
from basisfit.model.design import row_products
from basisfit.present.plot.axis import Ruler
from basisfit.present.plot.cloud import Cloud
from basisfit.present.plot.lettering import legend
from basisfit.present.plot.panel import PALETTE, Panel
from basisfit.present.scene import Scene
from basisfit.present.variables import Variable, batch_at
from basisfit.present.view import View

MOST_DRAWN, MOST_NAMED, MOST_INPUTS = 120, 8, 24
MOST_POINTS = 2_000
COLOURS = [colour for colour in PALETTE if colour != "#222222"]


def basis_panels(scene: Scene) -> list[Panel]:
    view = View(scene.estimate)
    typical = scene.typical(view.variables)
    sections = [
        Section(scene, view, along, {other: value for other, value in typical.items() if other is not along})
        for along in view.variables
        if not along.levels
    ]
    if not sections:
        raise BasisfitError(f'{scene.estimate.formula} has no number to draw functions of. Use kind="fit".')
    if len(sections) > 1:
        return [section.weighted_panel() for section in sections]
    return [sections[0].plain_panel(), sections[0].weighted_panel()]


@dataclass(frozen=True, eq=False)
class Summands:
    """Along a section, the curve is constant + weights @ functions."""

    names: list[str]
    functions: Matrix
    weights: Vector
    constant: float


@dataclass(frozen=True, eq=False)
class Section:
    """The fit along one number, with any other inputs held still."""

    scene: Scene
    view: View
    along: Variable
    held: Mapping[Variable, float]

    @cached_property
    def ruler(self) -> Ruler:
        return Ruler.along(self.along, self.along.range, most_cycles=3)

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
        estimate, families = self.scene.estimate, self.view.design.families
        batch = batch_at(estimate, {**self.held, self.along: self.grid})
        names: list[str] = []
        blocks, weights, bumps = [np.empty((0, batch.size))], [np.empty(0)], None
        for margins, found in self._weights(batch).items():
            columns = [_columns(families[margin], batch) for margin in margins]
            if len(margins) == 1 and isinstance(families[margins[0]], BSplines):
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
        """For each product of families that vary along the section, the weights of their `_columns`."""
        estimate, design = self.scene.estimate, self.view.design
        varies = [_varies(family, batch) for family in design.families]
        found: dict[tuple[int, ...], Matrix] = {}
        for piece, span in zip(design.pieces, design.spans, strict=True):
            weights = estimate.coef[span].reshape(piece.shape)
            for axis, margin in enumerate(piece.margins):
                family = design.families[margin]
                still = family.textbook(batch[:1].take(family.inputs))
                if whole := len(still) < piece.shape[axis]:
                    still = family.textbook(batch[:1].take(family.inputs), whole)
                if not varies[margin]:
                    weights = along_axis(still.T, weights, axis)
                elif isinstance(family, BSplines) and not whole:
                    # Textbook column j is B-spline j + 1 less its mean, and the B-splines sum to 1.
                    means = family.textbook(batch[:1].take(family.inputs), True)[1:] - still
                    weights = along_axis(np.eye(len(still) + 1)[:, 1:] - means.T, weights, axis)
            if margins := tuple(margin for margin in piece.margins if varies[margin]):
                found[margins] = found.get(margins, 0) + weights.ravel()
        return found

    def plain_panel(self) -> Panel:
        def draw(ax: Axes, _: Cloud | None) -> None:
            functions = self.summands.functions
            peaks = np.abs(functions).max(axis=1, keepdims=True, initial=1e-300)
            scaled = peaks.max(initial=0) > 5 * peaks.min(initial=np.inf) and peaks.max() > 1.001
            entries = self._draw_functions(ax, functions / peaks if scaled else functions)
            ax.set_ylabel("basis function" + (", scaled to 1" if scaled else ""))
            if entries:
                legend(ax, entries)

        return Panel(f"the basis functions of {self.along.label}", draw, importance=-1)

    def weighted_panel(self) -> Panel:
        along, ruler = self.along, self.ruler

        def draw(ax: Axes, cloud: Cloud | None) -> None:
            summands, x = self.summands, ruler.drawn(self.grid)
            marks = [] if cloud is None else cloud.draw(ax, ruler, faint=True)
            entries = self._draw_functions(ax, summands.weights[:, None] * summands.functions)
            if abs(summands.constant) > 1e-9 * np.abs(self.curve).max():
                level = np.full(len(x), summands.constant)
                entries.append((ax.plot(x, level, color="0.5", linewidth=1, linestyle="--")[0], "constant"))
            (total,) = ax.plot(x, self.curve, color="black", linewidth=1.8, zorder=3)
            ax.set_ylabel(self.scene.response)
            if self.held:
                ax.set_title(
                    "other inputs held at typical values", loc="left", fontsize="x-small", color="0.4", pad=3
                )
            legend(
                ax,
                [
                    (total, "weighted sum"),
                    *(entries if self.held else entries[-1:] * bool(summands.constant)),
                    *marks,
                ],
            )

        return Panel(
            f"the weighted basis functions of {along.label}, and their sum",
            draw,
            None if self.held else lambda seen: (ruler.positions(along.read(seen.batch)), seen.batch.y),
            along.logarithmic,
            float(np.ptp(self.curve)),
        )

    def _draw_functions(self, ax: Axes, values: Matrix) -> list[tuple[object, str]]:
        """Draw those that count the most. Returns entries for the legend, if they are few enough to name."""
        summands, x = self.summands, self.ruler.drawn(self.grid)
        sizes = np.abs(summands.weights) * np.abs(summands.functions).max(axis=1)
        drawn = np.sort(np.argsort(-sizes)[:MOST_DRAWN])
        width = 1.2 if len(drawn) <= 30 else 0.6
        ax.axhline(0, color="0.75", linewidth=0.7, zorder=0)
        lines = [
            ax.plot(x, values[j], color=colour, linewidth=width, zorder=2)[0]
            for j, colour in zip(drawn, cycle(COLOURS), strict=False)
        ]
        self.ruler.mark(ax)
        if len(drawn) < len(values):
            note = f"the {len(drawn)} largest of {len(values):,} functions"
            ax.annotate(note, (0.01, 0.01), xycoords="axes fraction", fontsize="x-small", color="0.4")
        return list(zip(lines, summands.names, strict=True)) if len(values) <= MOST_NAMED else []


def _varies(family: Family, batch: Batch) -> bool:
    ranges = [] if isinstance(family, Levels) else map(bounds, batch.take(family.inputs))
    return any(low < high for low, high in ranges)


def _columns(family: Family, batch: Batch) -> tuple[tuple[str, ...], Matrix]:
    """A family's textbook functions and their names. B-splines come as they are, and not centred."""
    whole = isinstance(family, BSplines)
    return family.coding(whole).names, family.textbook(batch.take(family.inputs), whole)
