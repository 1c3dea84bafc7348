"""Making and writing figures, without pyplot and its global state."""

import io
import math
import os
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from basisfit.core.files import FilePath, replacing
from basisfit.errors import BasisfitError
from basisfit.present.plot.panel import Panel

FORMATS = ("png", "pdf", "svg", "jpg", "jpeg", "tif", "tiff", "webp", "eps", "ps")
FILE_DPI = 200
#: In inches: a figure of one panel, and each panel of a figure that has several.
ALONE, AMONG_OTHERS = (6.4, 4.2), (4.2, 3.2)
#: A strip of residuals is this share of its panel's height.
STRIP = 0.27


class Picture(Figure):
    """A Figure that shows itself, though pyplot does not know of it."""

    def png(self, dpi: float) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
        return buffer.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        width, height = self.get_size_inches() * self.dpi
        return self.png(2 * self.dpi), {"width": round(width), "height": round(height)}

    def show(self, warn: bool = True) -> None:
        """Hand the figure to pyplot, and open its window."""
        from matplotlib import pyplot

        if self.canvas.manager is None:
            adopt: Any = lambda **_: self  # noqa: E731
            pyplot.figure(FigureClass=adopt)
        pyplot.show()


def laid_out(
    panels: Sequence[Panel], size: tuple[float, float] | None = None
) -> tuple[Picture, dict[Panel, Axes]]:
    """A new figure, with an Axes for each panel. A panel that is alone has its strip below it."""
    count = len(panels)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    rows, strip = math.ceil(count / columns), panels[0].strip if count == 1 else None
    width, height = size or (ALONE if count == 1 else AMONG_OTHERS)
    figure = Picture(
        (width * columns, height * rows * (1 if strip is None else 1 + STRIP)), layout="constrained"
    )
    FigureCanvasAgg(figure)
    if strip is None:
        cells = figure.add_gridspec(rows, columns, wspace=0.05, hspace=0.05)
        placed = {panel: figure.add_subplot(cells[index]) for index, panel in enumerate(panels)}
    else:
        above, below = figure.subplots(2, sharex=True, height_ratios=[1, STRIP])
        above.xaxis.label.set_visible(False)
        placed = {panels[0]: above, strip: below}
    for ax in placed.values():
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[:].set_color("0.35")
        ax.tick_params(color="0.35", labelsize="small")
        ax.locator_params("x", nbins=round(1.6 * width))
    return figure, placed


def format_of(path: FilePath) -> str:
    """The format that a file's name asks for: PNG if it has no ending."""
    if not isinstance(path, str | os.PathLike):
        raise BasisfitError(
            f"the first argument of plot is a file's name, not {type(path).__name__}. Rows go in data=."
        )
    ending = os.path.splitext(path)[1][1:].lower() or "png"
    if ending not in FORMATS:
        raise BasisfitError(
            f"cannot write a plot as .{ending}. End the name with one of: {', '.join(FORMATS)}."
        )
    return ending


def write(figure: Figure, path: FilePath, file_format: str | None) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=file_format, dpi=FILE_DPI)
