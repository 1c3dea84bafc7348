"""Pictures of a fit. A kind of plot is a list of panels, and each panel draws itself on one Axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from basisfit.core.files import FilePath
from basisfit.errors import BasisfitError
from basisfit.present.plot.figure import format_of, laid_out, write
from basisfit.present.plot.kinds import KINDS
from basisfit.present.plot.panel import draw_panels, foremost
from basisfit.present.scene import Scene
from basisfit.result.bands import sigma_follows_curve
from basisfit.result.estimate import Estimate
from basisfit.result.observations import check_observed
from basisfit.result.scale import scale_of

MOST_PANELS = 24


def plot(
    estimate: Estimate, path: FilePath | None, kind: str, data: Any, ax: Any, interval: str, scale: str | None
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
    _check_fit_options(estimate, kind, interval, scale)

    scene = Scene.of(estimate, data, scale, interval == "observation")
    panels = KINDS[kind](scene)
    shown = foremost(panels, MOST_PANELS if given is None else len(given))
    figure, placed = (
        laid_out(shown) if given is None else (given[0].figure.figure, dict(zip(shown, given, strict=False)))
    )
    draw_panels(scene, placed, note_each=given is not None)
    if given is None and len(shown) < len(panels):
        figure.suptitle(f"The {len(shown)} of {len(panels):,} panels that vary the most", fontsize="medium")
    if path is not None:
        write(figure, path, file_format)
    return figure


def _check_fit_options(estimate: Estimate, kind: str, interval: str, scale: str | None) -> None:
    if not isinstance(interval, str) or interval not in ("mean", "observation"):
        raise BasisfitError(f'interval must be "mean" or "observation", not {interval!r}.')
    check_observed(estimate, interval, scale_of(estimate, scale))
    if kind != "fit" and ((scale is not None and scale_of(estimate, scale).steps) or interval != "mean"):
        raise BasisfitError(f'scale= and interval= are for kind="fit". Leave them out with kind="{kind}".')
    if (
        interval == "observation"
        and estimate.facts.common_weight is None
        and not sigma_follows_curve(estimate)
    ):
        raise BasisfitError(
            f"the fitted rows had unequal {estimate.facts.weighting}, so a new observation has no one band. "
            "Leave out interval=: each row is drawn with its own error bar."
        )
