"""One model, fitted to each of many curves on the same rows."""

from typing import TYPE_CHECKING, Any

from basisfit.model.terms import Model

if TYPE_CHECKING:
    from basisfit.fitting.groups.results import Groups


def fit_many(model: str | Model, data: Any, Y: Any, **options: Any) -> "Groups":
    """Fit the model to each curve, as in fit_many("poly(x, 3)", x, Y).

    `Y` has a row for each row of the data and a column for each curve, or is a list of the data's columns.
    `options` are those of `fit`. The result maps each curve to its fit, as that of `fit_groups` does, and
    `.coef`, `.stderr` and `.predict(new)` cover them all. A curve that cannot be fitted is in `.failures`.
    """
    from basisfit.fitting.many.run import run

    return run(model, data, Y, options)
