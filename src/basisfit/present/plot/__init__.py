"""Pictures of a fit. A kind of plot is a list of panels, and each panel draws itself on one Axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from basisfit.core.files import FilePath
from basisfit.errors import BasisfitError
from basisfit.present.plot.figure import format_of, new_figure, write
from basisfit.present.plot.kinds import KINDS
from basisfit.present.plot.panel import draw_panels, foremost
from basisfit.present.scene import Scene
from basisfit.result.estimate import Estimate

MOST_PANELS = 24


def plot(
    estimate: Estimate, path: FilePath | None = None, kind: str = "fit", data: Any = None, ax: Any = None
) -> Any:
    """The Figure, which is also written to `path` if there is one. `ax` is one Axes or several."""
    if not isinstance(kind, str) or kind not in KINDS:
        raise BasisfitError(f"kind must be one of {', '.join(map(repr, KINDS))}, not {kind!r}.")
    if isinstance(path, str) and path in KINDS:
        raise BasisfitError(
            f'the first argument of plot is a file. For that kind of plot, write kind="{path}".'
        )
    file_format = None if path is None else format_of(path)
    given = None if ax is None else list(np.ravel(ax))
    if given is not None and not (given and all(isinstance(each, Axes) for each in given)):
        raise BasisfitError(f"ax takes a matplotlib Axes or a list of them, not {type(ax).__name__}.")

    scene = Scene.of(estimate, data)
    panels = KINDS[kind](scene)
    shown = foremost(panels, MOST_PANELS if given is None else len(given))
    figure, axes = new_figure(len(shown)) if given is None else (given[0].figure.figure, given)
    draw_panels(scene, shown, axes, note_each=given is not None)
    if given is None and len(shown) < len(panels):
        figure.suptitle(f"The {len(shown)} of {len(panels):,} panels that vary the most", fontsize="medium")
    if path is not None:
        write(figure, path, file_format)
    return figure
