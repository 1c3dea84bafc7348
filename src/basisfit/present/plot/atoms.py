"""The atoms of a dictionary."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from basisfit.core.files import FilePath
from basisfit.present.plot.figure import format_of, laid_out, write
from basisfit.present.plot.lettering import heading, legend
from basisfit.present.plot.panel import PALETTE, Panel, baseline
from basisfit.result.atom_set import AtomSet

#: More atoms than the first would tangle, so each gets a small panel.
MOST_TOGETHER, MOST_DRAWN = 5, 24
SMALL_PANEL = 2.6, 1.5


def plot_atoms(found: AtomSet, path: FilePath | None) -> Figure:
    file_format = None if path is None else format_of(path)
    count = min(found.size, MOST_DRAWN)
    if count <= MOST_TOGETHER:
        figure, placed = laid_out([_panel(found, range(count))])
    else:
        figure, placed = laid_out([_panel(found, range(j, j + 1)) for j in range(count)], SMALL_PANEL)
    for panel, ax in placed.items():
        panel.draw(ax, None)
    figure.supxlabel("x", fontsize="medium")
    if count < found.size:
        figure.suptitle(f"The {count} of {found.size:,} atoms that are used the most", fontsize="medium")
    if path is not None:
        write(figure, path, file_format)
    return figure


def _panel(found: AtomSet, shown: range) -> Panel:
    def draw(ax: Axes, _: object) -> None:
        order, names = np.argsort(found.x), [f"atom {j + 1}" for j in shown]
        ax.set_prop_cycle(color=PALETTE)
        lines = ax.plot(found.x[order], found.atoms[order][:, shown], linewidth=1.3)
        baseline(ax)
        if len(shown) == 1:
            heading(ax, names[0])
        else:
            legend(ax, list(zip(lines, names, strict=True)))

    return Panel("the atoms", draw)
