"""One model, fitted to each group of rows apart."""

from typing import TYPE_CHECKING, Any

from basisfit.model.terms import Model

if TYPE_CHECKING:
    from basisfit.fitting.groups.results import Groups


def fit_groups(model: str | Model, data: Any, y: Any = None, *, by: Any, **options: Any) -> "Groups":
    """Fit the model to each group, as in fit_groups("y ~ poly(x, 3)", frame, by="sensor").

    `by` is a column's name, a list of names, or an array of labels, and `options` are those of `fit`. The
    result maps each group to its fit, and `.table()` lists them. A group that cannot be fitted is in
    `.failures`, and does not stop the rest.
    """
    from basisfit.fitting.groups.run import run

    return run(model, data, y, by, options)
