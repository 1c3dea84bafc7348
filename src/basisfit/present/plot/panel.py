"""What every panel is, and drawing several of them from one reading of the rows."""

from collections.abc import Callable, Mapping, Sequence

from matplotlib.axes import Axes

from basisfit.core.record import record
from basisfit.present.plot.cloud import Cloud, Placement, clouds
from basisfit.present.plot.lettering import LONGEST_LABEL, footnote, literal
from basisfit.present.scene import Scene

CURVE = "#1763b8"
#: Okabe and Ito's colours, which stay apart for colour-blind readers, and then three more.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#222222"),
    *("#7b4fb3", "#8c6d31", "#9a9a1c"),
)


@record
class Panel:
    #: What it shows, in words.
    caption: str
    #: It is given the cloud of its `placement`, or None if it has none or there are no rows.
    draw: Callable[[Axes, Cloud | None], None]
    placement: Placement | None = None
    #: The horizontal axis is logarithmic.
    logarithmic: bool = False
    #: Where there is not room for every panel, those with the most are kept.
    importance: float = 0.0
    #: The residuals along the same horizontal axis.
    strip: "Panel | None" = None


def foremost(panels: Sequence[Panel], count: int) -> list[Panel]:
    """The most important panels, in their own order."""
    kept = sorted(panels, key=lambda panel: -panel.importance)[:count]
    return sorted(kept, key=panels.index)


def baseline(ax: Axes, height: float = 0) -> None:
    """A faint rule behind everything."""
    ax.axhline(height, color="0.75", linewidth=0.7, zorder=0)


def draw_panels(scene: Scene, placed: Mapping[Panel, Axes], note_each: bool = False) -> None:
    """Draw each panel on its Axes. If rows are left out, the first says so, or else each."""
    placing = {panel: panel.placement for panel in placed if panel.placement and scene.sample}
    found = clouds(scene, list(placing.values()), [p.logarithmic for p in placing]) if placing else []
    cloud_of = dict(zip(placing, found, strict=True))
    for panel, ax in placed.items():
        panel.draw(ax, cloud := cloud_of.get(panel))
        literal(ax.yaxis.label)
        literal(ax.xaxis.label, longest=2 * LONGEST_LABEL)
        if cloud is not None and scene.sampled and (note_each or cloud is found[0]):
            note = (
                f"density of {scene.n:,} rows" if cloud.density else f"{len(cloud.x):,} of {scene.n:,} rows"
            )
            footnote(ax, note)
