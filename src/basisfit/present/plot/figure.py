"""Making and writing figures, without pyplot and its global state."""

import io
import math
import os
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from basisfit.core.files import FilePath, replacing
from basisfit.errors import BasisfitError

FORMATS = ("png", "pdf", "svg", "jpg", "jpeg", "tif", "tiff", "webp", "eps", "ps")
FILE_DPI = 200
#: In inches: a figure of one panel, and each panel of a figure that has several.
ALONE, AMONG_OTHERS = (6.4, 4.2), (4.2, 3.2)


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


def new_figure(panels: int, size: tuple[float, float] | None = None) -> tuple[Picture, list[Axes]]:
    columns = panels if panels <= 3 else 2 if panels == 4 else 3 if panels <= 9 else 4
    rows = math.ceil(panels / columns)
    width, height = size or (ALONE if panels == 1 else AMONG_OTHERS)
    figure = Picture((width * columns, height * rows), layout="constrained")
    FigureCanvasAgg(figure)
    cells = figure.add_gridspec(rows, columns, wspace=0.05, hspace=0.05)
    axes = [figure.add_subplot(cells[index]) for index in range(panels)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[:].set_color("0.35")
        ax.tick_params(color="0.35", labelsize="small")
        ax.locator_params("x", nbins=round(1.6 * width))
    return figure, axes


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
