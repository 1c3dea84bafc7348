"""The report's plots. Each panel is an image of its own, so that they can reflow on a narrow screen."""

from base64 import b64encode
from typing import NamedTuple

from basisfit.present.plot.figure import laid_out
from basisfit.present.plot.kinds import effect_panels, fit_panels
from basisfit.present.plot.panel import draw_panels, foremost
from basisfit.present.plot.residuals import residual_panels
from basisfit.present.scene import Scene

MOST_EFFECTS = 12
#: In inches, with the dots to each. The first picture is the largest, but must still read on a phone.
LARGE, SMALL, DPI = (5.6, 3.6), (4.2, 3.1), 190


class Image(NamedTuple):
    caption: str
    source: str


class Pictures(NamedTuple):
    fit: list[Image]
    effects: list[Image]
    residuals: list[Image]
    #: How many panels of effects there was no room for.
    more_effects: int


def pictures(scene: Scene) -> Pictures:
    inputs = len(scene.view.variables)
    effects = effect_panels(scene) if inputs > 2 or len(scene.estimate.term_names) > 1 else []
    fit = fit_panels(scene)
    groups = [
        fit if len(fit) == 1 else [],  # With many inputs and no rows, the effects are all there is to show.
        foremost(effects, MOST_EFFECTS),
        [] if scene.sample is None else residual_panels(scene),
    ]
    figures = {
        panel: laid_out([panel], LARGE if panel in fit else SMALL) for group in groups for panel in group
    }
    draw_panels(scene, {panel: ax for _, placed in figures.values() for panel, ax in placed.items()})
    images = {
        panel: Image(panel.caption, "data:image/png;base64," + b64encode(figure.png(DPI)).decode())
        for panel, (figure, _) in figures.items()
    }
    first, second, third = ([images[panel] for panel in group] for group in groups)
    return Pictures(first, second, third, len(effects) - len(second))
