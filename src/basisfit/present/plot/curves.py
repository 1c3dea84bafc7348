"""The curves that a low-rank term multiplies: a panel for each input, with a line for each product."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from basisfit.basis.protocol import Space
from basisfit.core.arrays import Matrix
from basisfit.present.plot.axis import Ruler
from basisfit.present.plot.cloud import Cloud
from basisfit.present.plot.lettering import legend
from basisfit.present.plot.panel import PALETTE, Panel, baseline
from basisfit.present.variables import Variable
from basisfit.present.view import View

POINTS = 300


def curve_panels(view: View) -> list[Panel]:
    """None unless the view's term is a sum of products of curves."""
    margins = [margin for space in view.design.spaces for margin in space.margins()]
    if not margins or not view.theta.size:
        return []
    drawn = [_Curves(view, space, coefficients[1:]) for space, coefficients in margins]
    drawn = [each for each in drawn if each.along.range[0] < each.along.range[1]] or drawn
    max(drawn, key=lambda each: each.importance).named = True
    return [
        Panel(f"the curves of {each.along.label}", each.draw, importance=each.importance) for each in drawn
    ]


class _Curves:
    """Those of one input."""

    def __init__(self, view: View, space: Space, coefficients: Matrix) -> None:
        (key,), estimate = space.inputs, view.estimate
        x, factor = estimate.recipe.inputs[key], space.factors().get(key)
        span = estimate.facts.ranges[key] if factor is None else (0, space.size - 1)
        self.along = Variable(key, x.title, span, factor, estimate.recipe.origins.get(x.name))
        self.grid = np.linspace(span[0], span[1], POINTS if factor is None else space.size)
        self.values = coefficients @ space.evaluate([self.along.column(self.grid)])
        self.amplitudes = view.theta
        self.importance, self.named = float(np.abs(self.amplitudes) @ self.values.std(axis=1)), False

    def draw(self, ax: Axes, _: Cloud | None) -> None:
        ruler = Ruler(self.along, self.along.range)
        entries: list[tuple[Any, str]] = []
        style: dict[str, Any] = (
            {"marker": "o", "linestyle": "", "markersize": 4} if self.along.levels else {"linewidth": 1.5}
        )
        baseline(ax, 1)
        for values, amplitude, colour in zip(self.values, self.amplitudes, cycle(PALETTE), strict=False):
            (line,) = ax.plot(ruler.drawn(self.grid), values, color=colour, **style)
            entries.append((line, f"{amplitude:.3g} × product {len(entries) + 1}"))
        low, high = ax.get_ylim()
        ax.set_ylim(min(low, 0.95), max(high, 1.05))  # A flat curve is to look flat.
        ruler.mark(ax)
        ax.set_ylabel("multiplies by")
        if self.named:
            legend(ax, entries[: len(PALETTE)])
