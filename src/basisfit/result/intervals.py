"""Intervals at new rows: for the curve, for the whole of it at once, or for a new observation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.data.recipe import Recipe
from basisfit.data.table import Table
from basisfit.errors import BasisfitError
from basisfit.io import with_columns
from basisfit.model.binding import bind_column
from basisfit.result.bands import Width, noise_variances, pointwise_width, sigma_follows_curve
from basisfit.result.curve import Curve, RowFunction
from basisfit.result.estimate import Estimate
from basisfit.result.new_rows import all_rows, each_row, inputs_only, open_new
from basisfit.result.observations import check_observed, check_sigma, observation_ends
from basisfit.result.prediction import with_variances
from basisfit.result.scale import Scale, scale_of, sigma_rates

#: A simultaneous band holds at this many of the rows asked for, beside the data's own domain.
MOST_ASKED = 2_000


def interval(
    estimate: Estimate,
    new: Any,
    kind: str,
    level: float,
    weights: Any,
    sigma: Any,
    simultaneous: bool,
    scale: str | None,
) -> tuple[Vector, Vector]:
    table, recipe = interval_source(estimate, open_new(estimate, new), kind, weights, sigma)
    shown, width = scale_of(estimate, scale), band_width(estimate, table, kind, level, simultaneous)
    with bounds_function(estimate, table, recipe, kind, width, shown) as bounds:
        _, lower, upper = each_row(table, recipe, bounds, (3,), estimate)
    return lower, upper


def check_kind(kind: str, weights: Any, sigma: Any) -> None:
    if not isinstance(kind, str) or kind not in ("mean", "observation"):
        raise BasisfitError(f'kind must be "mean" or "observation", not {kind!r}.')
    if weights is not None and sigma is not None:
        raise BasisfitError("give weights or sigma, not both.")
    if kind == "mean" and not (weights is None and sigma is None):
        raise BasisfitError('weights and sigma describe new observations: use them with kind="observation".')


def interval_source(
    estimate: Estimate, table: Table, kind: str, weights: Any, sigma: Any
) -> tuple[Table, Recipe]:
    """The table and recipe whose batches carry the weight of each new observation, where one is needed."""
    facts, fitted = estimate.facts, estimate.recipe
    check_kind(kind, weights, sigma)
    check_sigma(estimate, sigma)
    check_observed(estimate, kind, scale_of(estimate, None))
    recipe, (given, is_sigma) = inputs_only(fitted), (weights, False) if sigma is None else (sigma, True)
    if isinstance(given, str):
        recipe = recipe.weighted_by(bind_column(Expression("text", name=given), table), is_sigma)
    elif given is not None:
        table = with_columns(table, {"new weights": given})
        recipe = recipe.weighted_by(Expression.column("new weights"), is_sigma)
    elif kind == "observation" and facts.common_weight is None:
        if set(fitted.weight_columns) <= set(table.names):
            recipe = inputs_only(
                fitted, weights=fitted.weights, computed_weights=fitted.computed_weights, sigma=fitted.sigma
            )
        elif not sigma_follows_curve(estimate):
            raise unknown_noise(estimate, "the new rows")
    level = None if kind == "mean" or recipe.sigma else estimate.posterior().level
    return table, recipe if level is None else level.added_to(recipe)


def unknown_noise(estimate: Estimate, subject: str) -> BasisfitError:
    return BasisfitError(
        f"the fitted rows had unequal {estimate.facts.weighting}, so the noise of a new observation is not known. "
        f"Give {estimate.facts.weighting}= for {subject}."
    )


def band_width(estimate: Estimate, table: Table, kind: str, level: float, simultaneous: bool) -> Width:
    if not simultaneous:
        return pointwise_width(Curve(estimate), level)
    if kind != "mean":
        raise BasisfitError(
            "no band holds every new observation, so a simultaneous one is for the curve. Ask for the mean."
        )
    from basisfit.result.simultaneous import simultaneous_quantile

    asked, _ = all_rows(table, inputs_only(estimate.recipe), most=MOST_ASKED)
    return Width(simultaneous_quantile(estimate, level, asked))


@contextmanager
def bounds_function(
    estimate: Estimate, table: Table, recipe: Recipe, kind: str, width: Width, scale: Scale
) -> Iterator[RowFunction]:
    """The function that gives (3 × rows): the curve, and the lower and upper ends of its interval."""

    check_observed(estimate, kind, scale)

    def bounds(batch: Batch) -> Matrix:
        curve, variances = measured(batch)
        if kind == "observation" and estimate.facts.family is not None:
            return np.array(
                [scale.undone(curve), *observation_ends(estimate, batch, curve, variances, width)]
            )
        noise: Vector | float = 0.0
        if recipe.sigma:
            noise = sigma_rates(estimate, curve) ** 2 / batch.weights
        elif kind == "observation":
            noise = noise_variances(estimate, batch)
        half = width.half(batch, variances, noise)
        return np.array([scale.undone(curve), *scale.ends(curve - half, curve + half)])

    with with_variances(Curve(estimate), table.rows) as measured:
        yield bounds
