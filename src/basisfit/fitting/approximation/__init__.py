"""The entry point for a fit of a Python function."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Matrix
from basisfit.core.keywords import refusing_unknown
from basisfit.data.expression import Expression
from basisfit.errors import BasisfitError
from basisfit.fitted import Fit
from basisfit.fitting.finish import finish
from basisfit.fitting.request import Request, checked_options, one_of, request
from basisfit.loop.inference import infer
from basisfit.model.binding import read_model
from basisfit.model.parser import parse_column
from basisfit.model.terms import Model

DEFAULT_MODEL = "poly(x)"
MOST_INPUTS = 3


@refusing_unknown
def approximate(
    f: Callable[..., Any],
    domain: Any,
    model: str | Model = DEFAULT_MODEL,
    tol: float | None = None,
    *,
    loss: str | None = None,
) -> Fit:
    """A fit of a function, as in approximate(np.exp, (0, 1), tol=1e-6). Its `max_error` is over the whole domain.

    Args:
        f: Takes one number or array for each input.
        domain: (a, b), or a list of up to three of them.
        model: Its inputs are x, or x1, x2 and x3, or x, y and z. By default it is one polynomial in all of them.
        tol: The largest error allowed. Sizes that the model leaves open are the smallest that keep within it,
            or with no `tol`, the smallest that leave only rounding error.
        loss: "max" or "squared". By default it is "max" in one input, unless a spline has a shape or a penalty.
    """
    if not callable(f):
        raise BasisfitError(
            f"approximate takes a function first, not {type(f).__name__}. For a table use fit."
        )
    box = _checked_domain(domain)
    asked = _request(model, box)
    held_back = any(basis.shapes() or basis.weight() for basis in asked.formula.bases())
    usual = "max" if len(box) == 1 and not held_back else "squared"
    options = checked_options(loss=one_of(loss, "loss", None, "max", "squared") or usual, tol=tol)
    from basisfit.fitting.approximation.target import closest

    trial = closest(f, box, asked, options)
    job = replace(trial.job, options=options)
    return finish(job, infer(job, trial.solved))


def _checked_domain(domain: Any) -> Matrix:
    """(inputs × 2)."""
    try:
        box = np.array(domain, float, ndmin=2)
    except (TypeError, ValueError):
        box = np.empty(0)
    if box.shape[1:] != (2,) or not 1 <= len(box) <= MOST_INPUTS:
        raise BasisfitError(
            f"domain must be (a, b), or a list of up to {MOST_INPUTS} of them, not {domain!r:.80}."
        )
    for low, high in box.tolist():
        if not (math.isfinite(high - low) and high - low > 1e-10 * max(abs(low), abs(high))):
            raise BasisfitError(
                f"each range of the domain must be finite, with a < b, not ({low:g}, {high:g})."
            )
    return box


def _request(model: str | Model, box: Matrix) -> Request:
    """The model matched with the domain's inputs, which are its columns in order."""
    count = len(box)
    if count > 1 and isinstance(model, str) and model == DEFAULT_MODEL:
        model = "poly(.)"
    response, terms = read_model(model)
    if response is not None and response.operation not in ("column", "text"):
        raise BasisfitError(
            f"approximate takes no computed left side. Make the function itself give {response}."
        )
    names = _input_names(terms, count)
    result = response.name if response is not None else "f" if "y" in names else "y"
    asked = request(terms, dict(zip(names, box, strict=True)) | {result: box[0]}, result, noise="independent")
    if set(asked.formula.columns) != set(names) or asked.recipe.labels:
        raise BasisfitError(
            f"the domain has {count} range{'s' * (count > 1)}, so the model must be of the numbers "
            f"{', '.join(names)}, as in poly({', '.join(names)}). {asked.formula} is not."
        )

    for basis in asked.formula.bases():
        if basis.interpolates or basis.jointly_smooth:
            raise BasisfitError(
                f"approximate takes polynomials, splines, Fourier series and rational functions, not {basis}. To "
                "use that, sample the function and fit the rows."
            )

    def over_the_domain(basis: Basis) -> Basis:
        """A Fourier series with no period goes once round the domain."""
        (x, *_), unset = basis.inputs, getattr(basis, "period", 0) is None and "harmonics" in basis.details()
        width = float(np.ptp(box[names.index(x.columns[0])]))
        return (
            basis.at({"period": width}) if unset and x.operation == "column" and width != math.tau else basis
        )

    return replace(asked, formula=asked.formula.mapped(over_the_domain), columns=tuple(names))


def _input_names(terms: Model, count: int) -> list[str]:
    """Those of the model in order of appearance, or in their own order if they are x1, x2, x3 or x, y, z."""
    usual = ["x"] if count == 1 else [f"x{i + 1}" for i in range(count)]
    written = list(
        dict.fromkeys(name for basis in terms.leaves() for x in basis.inputs for name in _columns(x))
    )
    if len(written) != count:
        return usual
    return sorted(written) if set(written) <= {*usual, "x", "y", "z"} else written


def _columns(x: Expression) -> tuple[str, ...]:
    return (parse_column(x.name) if x.operation == "text" and x.name != "." else x).columns
