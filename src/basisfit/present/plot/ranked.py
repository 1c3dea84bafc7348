"""A factor with too many levels to name: their values in rising order."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from basisfit.present.plot.cloud import Cloud
from basisfit.present.plot.lettering import LONGEST_LABEL, heading, legend, shortened
from basisfit.present.plot.panel import CURVE, Panel, baseline
from basisfit.present.variables import Variable
from basisfit.present.view import LEVEL, View

#: So many levels are drawn, evenly spread from the lowest to the highest.
DRAWN_LEVELS = 100


def ranked_panel(view: View, along: Variable, held: Mapping[Variable, float]) -> Panel:
    """With the view's other variables `held` at these values."""
    values = view.at({**held, along: np.arange(len(along.levels))})
    order = np.argsort(values, kind="stable")
    shares = np.linspace(0, 1, DRAWN_LEVELS)
    drawn = order[np.round(shares * (len(order) - 1)).astype(np.intp)]

    def draw(ax: Axes, cloud: Cloud | None) -> None:
        middle, lower, upper = view.band({**held, along: drawn})
        if view.term is not None:
            baseline(ax)
        bars = ax.vlines(100 * shares, lower, upper, CURVE, linewidth=1.2, alpha=0.3, zorder=2)
        (line,) = ax.plot(100 * shares, middle, color=CURVE, linewidth=1.8, zorder=3)
        ax.set_xlabel(f"% of the {len(order):,} levels of {shortened(along.label, LONGEST_LABEL)}, in order")
        where = "".join(f", {variable.label} = {_short(variable, value)}" for variable, value in held.items())
        ax.set_ylabel(view.label + where)
        heading(ax, view.name)
        legend(ax, [((bars, line), f"level with {LEVEL:.0%} interval")])

    caption = f"{view.name or view.label} at each level of {along.label}, in rising order"
    return Panel(caption, draw, importance=float(np.ptp(np.nan_to_num(values))))


def _short(variable: Variable, value: float) -> str:
    return variable.text(value) if variable.levels or variable.origin else f"{value:.3g}"
