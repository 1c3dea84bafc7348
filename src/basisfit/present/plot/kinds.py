"""Which panels each kind of plot has, for any shape of model."""

from collections.abc import Callable

from basisfit.basis.offset import is_offset
from basisfit.errors import BasisfitError
from basisfit.model.design import MANY_LEVELS
from basisfit.present.plot.functions import basis_panels
from basisfit.present.plot.panel import PALETTE, Panel
from basisfit.present.plot.profile import Profile
from basisfit.present.plot.ranked import ranked_panel
from basisfit.present.plot.residuals import agreement_panel, constant_panel, residual_panels
from basisfit.present.plot.surface import is_surface, surface_panel
from basisfit.present.scene import Scene
from basisfit.present.view import View

MOST_CURVES = 60


def fit_panels(scene: Scene) -> list[Panel]:
    view = scene.view
    if not view.variables:
        return [constant_panel(scene)]
    if (whole := _whole_panel(scene, view)) is not None:
        return [whole]
    return effect_panels(scene) if scene.sample is None else [agreement_panel(scene)]


def effect_panels(scene: Scene) -> list[Panel]:
    panels = []
    for term, name in enumerate(scene.estimate.term_names):
        if is_offset(name):  # It was given, and not fitted.
            continue
        view = View(scene.estimate, term)
        if crowded := [each for each in scene.sections(view) if len(each[0].levels) > MANY_LEVELS]:
            panels += [ranked_panel(view, along, held) for along, held in crowded]
        elif (whole := _whole_panel(scene, view)) is not None:
            panels.append(whole)
        else:
            panels += [Profile(scene, view, along, held=held).panel() for along, held in scene.sections(view)]
    if not panels:
        raise BasisfitError(f'{scene.estimate.formula} has no terms to show the effects of. Use kind="fit".')
    return panels


def _whole_panel(scene: Scene, view: View) -> Panel | None:
    """One panel that shows all there is to the view, if that can be."""
    match view.variables:
        case (only,) if len(only.levels) > MANY_LEVELS:
            return ranked_panel(view, only, {})
        case _ if any(len(variable.levels) > MANY_LEVELS for variable in view.variables):
            return None
        case (only,):
            return Profile(scene, view, only).panel()
        case _ if is_surface(view):
            return surface_panel(scene, view)
        case (first, second) if first.levels:
            by, along = sorted((second, first), key=lambda variable: len(variable.levels))
            return Profile(scene, view, along, by).panel() if len(by.levels) <= len(PALETTE) else None
        case (along, by) if len(by.levels) <= MOST_CURVES:
            return Profile(scene, view, along, by).panel()
    return None


KINDS: dict[str, Callable[[Scene], list[Panel]]] = {
    "fit": fit_panels,
    "effects": effect_panels,
    "residuals": residual_panels,
    "basis": basis_panels,
}
